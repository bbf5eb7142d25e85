"""Analyses run in order, and can be interrupted."""

import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import wum
from support import make_visit, to_stream

BLOCKING_PLUGIN = """
import threading
import wum

class BlockingAnalysis(wum.Analysis):
    name = "blocking"

    def analyse(self, run, summaries):
        print("started", flush=True)
        threading.Event().wait()

@wum.hookimpl
def wum_analyses():
    yield BlockingAnalysis
"""


def test_an_analysis_sees_earlier_tables_and_shares_derived_values():
    calls = []

    def count_sessions(run):
        calls.append("first" in run)
        return len(run["sessions"])

    class FirstAnalysis(wum.Analysis):
        name = "first"

        def analyse(self, run, summaries):
            assert "second" not in run
            return {"first": pl.DataFrame({"sessions": [run.shared(count_sessions)]})}

    class SecondAnalysis(wum.Analysis):
        name = "second"

        def analyse(self, run, summaries):
            session_count = run.shared(count_sessions)
            return {"second": run["first"] + session_count}

    run = wum.analyse(
        [["/a"]] * 3, extra_plugins=[FirstAnalysis, SecondAnalysis], analyses=["first", "second"]
    )
    assert (run["second"].item(), list(run)[-2:], calls) == (6, ["first", "second"], [False])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_interrupts_a_blocked_analysis_and_stores_nothing(workspace, signal_number):
    workspace.ingest(to_stream(make_visit(1, "/a", "/b")))
    Path("plugins").mkdir()
    Path("plugins/blocking.py").write_text(BLOCKING_PLUGIN)
    Path("wum.toml").write_text('plugins-dir = "plugins"\nanalyses = ["blocking"]')
    with subprocess.Popen(
        [sys.executable, "-m", "wum", "mine"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),  # A shell may ignore it.
    ) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            process.send_signal(signal_number)
            assert process.wait(60) == 128 + signal_number
        finally:
            process.kill()
    assert workspace.store.db.execute("SELECT count(*) FROM sessions").fetchone() == (0,)
