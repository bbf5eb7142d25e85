import os
import random

import pytest

import wum
from support import make_line, make_visit, to_stream
from wum.store.runs import RunTable

DAY_SECONDS = 86_400
NOON_SECONDS = 43_200
"""Log timestamps are offsets in seconds from noon on a Monday."""


@pytest.fixture(scope="session")
def analyses():
    return ["traffic", "findings", "links", "changes"]


@pytest.fixture(scope="session")
def shop_log():
    """Two complete weeks of a shop's log. The second adds /sale, and a link from / to /prices."""
    rng, lines = random.Random(0), []
    for visitor in range(1400):
        start, is_second_week = visitor * 14 * DAY_SECONDS // 1400 - NOON_SECONDS, visitor >= 700
        pages = rng.choice(
            [
                ["/", "/prices"]
                if is_second_week and visitor % 5
                else ["/", "/products", "/prices"],
                ["/", "/products", f"/products/{rng.randrange(15)}", "/cart", "/thanks"],
                ["/blog", f"/blog/{rng.randrange(8)}", "/", "/about"][: rng.randint(1, 4)],
                ["/sale" if is_second_week else "/about", "/", "/blog"][: rng.randint(1, 3)],
                ["/manual.pdf"],
            ]
        )
        if pages == ["/manual.pdf"]:
            lines.append(make_line(start, pages[0], visitor, "https://search.example/?q=manual"))
            continue
        interval = 5 if pages[-1] in ("/prices", "/about") else 20  # These visitors seek a page.
        lines.append(make_visit(visitor, *pages, start=start, interval=interval))
        if pages[-1] == "/about":
            lines.append(make_line(start + 100, "/team", visitor, "/about", status=404))
    return "".join(lines)


@pytest.fixture(scope="session")
def write_report(tmp_path_factory, analyses):
    """A function that runs wum on a log's text or path, and returns the output path."""

    def run_workspace(log, name="report.html", **settings):
        output_path = tmp_path_factory.mktemp("report") / name
        settings = {"analyses": analyses, "db": ":memory:", "output": output_path} | settings
        with wum.Workspace(**settings) as workspace:
            workspace.run(log if isinstance(log, os.PathLike) else to_stream(log))
        return output_path

    return run_workspace


@pytest.fixture(scope="session")
def mine_series(tmp_path_factory):
    """A function that returns a log's run for each period, oldest first."""

    def mine_periods(log, every, **settings):
        settings |= {"every": every, "output": tmp_path_factory.mktemp("series")}
        with wum.Workspace(db=":memory:", reporter="markdown", **settings) as workspace:
            workspace.run(to_stream(log))
            table = RunTable(workspace.store)
            records = table.get_series(every, settings["output"] / "index.md").values()
            runs = (table.get_run(record.id) for record in records)
            return [wum.Run(run.about, dict(run.tables)) for run in runs]

    return mine_periods


@pytest.fixture(scope="session")
def shop_run(shop_log, analyses):
    return wum.analyse(to_stream(shop_log), analyses=analyses)


@pytest.fixture(scope="session")
def shop_report(write_report, shop_log):
    return write_report(shop_log)


@pytest.fixture(scope="session")
def weekly_reports(write_report, shop_log):
    """The directory of weekly reports for `shop_log` and the first day of a third week."""
    third_week_visits = [
        make_visit(2000 + visitor, "/", "/blog", start=14 * DAY_SECONDS + visitor * 900)
        for visitor in range(60)
    ]
    return write_report(shop_log + "".join(third_week_visits), "site", every="week")
