"""Malformed and oversized input."""

import lzma
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import wum
from support import get_ledger, ingest_hits, make_line, read_hits, to_stream
from wum.ingest.line_scanner import MAX_LINE_BYTES
from wum_plugins.parsers.engine.json_scanner import MAX_DEPTH

MAX_RSS_MEGABYTES = 1000


# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
MEASURE_RSS_SCRIPT = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, "-m", "wum", *sys.argv[1:]])
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def run_and_measure_rss(*arguments, **options):
    """Run wum, and return its exit status, its stderr and its peak RSS in megabytes."""
    result = subprocess.run(
        [sys.executable, "-c", MEASURE_RSS_SCRIPT, *arguments],
        capture_output=True,
        text=True,
        check=True,
        **options,
    )
    status, rss_megabytes = map(int, result.stdout.split())
    return status, result.stderr, rss_megabytes


@pytest.mark.parametrize("size", [MAX_LINE_BYTES + 1, 70 * MAX_LINE_BYTES])
def test_oversized_line_is_unreadable_and_other_lines_are_kept(workspace, size):
    log = make_line(0, "/a") + make_line(1, "/" + "x" * size) + make_line(2, "/" + "b" * 60_000)
    workspace.ingest(to_stream(log), to_stream(log))
    assert get_ledger(workspace.mine()) == {"mined": 2, "unreadable": 1}


@pytest.mark.parametrize("source", ["cat /dev/zero", "yes | tr -d '\\n'"])
def test_unterminated_stream_is_rejected_in_bounded_memory(tmp_cwd, source):
    with subprocess.Popen(source, shell=True, stdout=subprocess.PIPE) as producer:
        status, stderr, rss_megabytes = run_and_measure_rss("ingest", "-", stdin=producer.stdout)
    assert (status, "no line end in 1 GiB" in stderr) == (1, True)
    assert rss_megabytes < MAX_RSS_MEGABYTES
    assert not Path("wum.db").exists()


@pytest.mark.parametrize("pattern", [b"\0", b"\n", b"x\n", make_line(0, "/").encode()])
def test_decompression_bomb_is_rejected_in_bounded_memory(tmp_cwd, pattern):
    Path("bomb").write_bytes(lzma.compress(pattern * ((16 << 20) // len(pattern)), preset=1) * 1000)
    status, stderr, rss_megabytes = run_and_measure_rss("ingest", "bomb")
    assert status == 1
    assert "expands more than" in stderr or "no line of it is a request" in stderr
    assert rss_megabytes < MAX_RSS_MEGABYTES


def test_json_depth_is_limited():
    def make_nested_line(depth):
        arrays = "[" * (depth - 1) + "]" * (depth - 1)
        return f'{{"time":1709553600,"ip":"10.0.0.1","path":"/{depth}","x":{arrays}}}\n'

    log = make_nested_line(MAX_DEPTH) + make_nested_line(MAX_DEPTH + 1) + make_nested_line(400_000)
    assert ingest_hits(log)["path"].to_list() == [f"/{MAX_DEPTH}"]


def test_binary_file_is_rejected_with_its_name(workspace):
    Path("photo.jpg").write_bytes(random.Random(0).randbytes(100_000))
    with pytest.raises(wum.WumError, match=r"cannot read photo\.jpg: no line of it is a request"):
        workspace.ingest("photo.jpg")


def test_fuzzer_finds_no_errors():
    result = subprocess.run(
        [sys.executable, "-m", "fuzz", "3"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr


def test_corruption_of_stored_hits_is_detected(tmp_cwd):
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(make_line(second, f"/{second}", second) for second in range(9)))
        expected, db = read_hits(workspace), workspace.store.db
        (blob,) = db.execute("SELECT hits FROM batch_data").fetchone()
        for offset in range(len(blob)):
            corrupted = blob[:offset] + bytes([blob[offset] ^ 1]) + blob[offset + 1 :]
            db.execute("UPDATE batch_data SET hits = ?", [corrupted])
            try:
                is_detected_or_harmless = read_hits(workspace).equals(expected)
            except wum.WumError as error:
                is_detected_or_harmless = "damaged" in str(error)
            assert is_detected_or_harmless, offset
