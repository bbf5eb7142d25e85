"""Test helpers for writing logs, running wum and finding the shared data."""

import io
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic, sleep

import polars as pl
import pytest

import wum

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("WUM_SHARED", ROOT.parent / "shared")) / "data"
LOGS = ["nasa-1995", "journal-2011", "blogs-2016", "shop-2019", "proxied-2025", "crawled-2025"]

START = datetime(2024, 3, 4, 12, tzinfo=UTC)
SITE = "https://www.example.com"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


def require_shared_data(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the shared data: {name}")
    return SHARED / name


def require_program(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail in CI."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not path and not os.environ.get("CI"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


def wait_until(condition):
    deadline = monotonic() + 20
    while not condition():
        assert monotonic() < deadline
        sleep(0.02)


def make_line(
    second, url, visitor=1, referrer="-", status=200, size=1000, agent=BROWSER, method="GET"
):
    """Return a combined-format line. `visitor` is an id or an address; `referrer` may be a path."""
    address = (
        visitor
        if isinstance(visitor, str)
        else f"100.{64 + visitor // 65536}.{visitor // 256 % 256}.{visitor % 256}"
    )
    time = (START + timedelta(seconds=second)).strftime("%d/%b/%Y:%H:%M:%S +0000")
    referrer = SITE + referrer if referrer.startswith("/") else referrer
    request = f"{method} {url} HTTP/1.1"
    return f'{address} - - [{time}] "{request}" {status} {size} "{referrer}" "{agent}"\n'


def make_visit(visitor, *urls, start=0, interval=20, assets=True):
    """Return the lines of a visit to `urls` in order, with an image per page if `assets`."""
    lines, referrer = [], "-"
    for index, url in enumerate(urls):
        lines.append(make_line(start + index * interval, url, visitor, referrer))
        lines += [make_line(start + index * interval, "/logo.png", visitor, url)] * assets
        referrer = url
    return "".join(lines)


def to_stream(text):
    return io.BytesIO(text if isinstance(text, bytes) else "".join(text).encode())


def analyse_text(text, **settings):
    return wum.analyse(to_stream(text), **{"analyses": []} | settings)


def ingest_hits(log, **settings):
    """Return the stored hits of `log`, which is a Path or text."""
    with wum.Workspace(db=":memory:", **settings) as workspace:
        workspace.ingest(log if isinstance(log, Path) else to_stream(log))
        return read_hits(workspace)


def read_hits(workspace):
    return pl.concat(workspace.hits()).cast({pl.Categorical: pl.String})


def get_ledger(run):
    return dict(run["ledger"].select("reason", "lines").rows())


def get_session_paths(run):
    return run["sessions"]["pages"].to_list()


def make_plugin(hook, *components):
    """Return a plugin object whose `hook` yields `components`."""
    return type("Plugin", (), {hook: wum.hookimpl(lambda self: components)})()


def capture_marked_rows(data, **settings):
    """Return the hits and views that analyses receive, with globally unique session ids."""
    frames = []

    class RowCapture(wum.Analysis):
        name = "row-capture"

        def summarise(self, hits, views):
            return hits, views

        def analyse(self, run, summaries):
            frames.extend(
                pl.concat(parts).cast({pl.Categorical: pl.String})
                for parts in zip(*summaries, strict=True)
            )
            return {}

    wum.analyse(data, extra_plugins=[RowCapture], analyses=["row-capture"], **settings)
    hits, views = frames
    return hits, views.with_columns(session=pl.struct("visitor", "session").rle_id())


def run_wum(*arguments, **options):
    """Run the `wum` command in a subprocess."""
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run(
        [sys.executable, "-m", "wum", *map(str, arguments)], check=False, **options
    )
