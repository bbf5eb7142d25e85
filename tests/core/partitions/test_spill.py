import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import make_visit, run_wum, to_stream

SLOW_PLUGIN = """
import time
import wum

class SlowFilter(wum.HitFilter):
    name = "slow"

    def keep(self, hits):
        print("started", flush=True)
        time.sleep(0.5)
        return hits["path"].is_not_null()

@wum.hookimpl
def wum_filters():
    yield SlowFilter
"""


@pytest.fixture
def spill_environment(workspace, tmp_cwd):
    """The environment in which `wum mine` spills the hits to disk."""
    workspace.ingest(to_stream(make_visit(visitor, f"/{visitor}", "/b") for visitor in range(100)))
    Path("wum.toml").write_text("partition-hits = 20")
    Path("spill").mkdir()
    return os.environ | {"TMPDIR": str(tmp_cwd / "spill")}


def test_a_terminated_run_leaves_no_files(spill_environment):
    Path("plugins").mkdir()
    Path("plugins/slow.py").write_text(SLOW_PLUGIN)
    command = [sys.executable, "-m", "wum", "mine", "--plugins-dir=plugins", "--add-filter=slow"]
    with subprocess.Popen(command, env=spill_environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"started")
        assert any(Path("spill").iterdir())
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not any(Path("spill").iterdir())


def test_a_missing_tmpdir_is_an_error_only_when_spilling(spill_environment):
    Path("spill").rmdir()
    assert (
        "spill: No such file or directory. Set TMPDIR"
        in run_wum("mine", env=spill_environment).stderr
    )
    Path("wum.toml").unlink()
    assert run_wum("mine", env=spill_environment).returncode == 0
