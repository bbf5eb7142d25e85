"""The memory limit: where it comes from, and what happens at it."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from support import analyse_text, make_visit, run_wum, to_stream
from wum.config import memory
from wum.config.settings import Settings
from wum.simulator import Site, format_log, simulate

MIB = 1 << 20

GREEDY_PLUGIN = """
import time
import wum

class GreedyFilter(wum.HitFilter):
    name = "greedy"

    def keep(self, hits):
        {}

@wum.hookimpl
def wum_filters():
    yield GreedyFilter
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [("512M", 512), ("512 mb", 512), ("1.5G", 1536), ("2GiB", 2048), (512 * MIB, 512)],
)
def test_max_memory_takes_a_size(text, expected):
    assert Settings.load(max_memory=text).memory_limit.byte_count == expected * MIB


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("100M", "at least 450M"), ("512", "at least 450M"), ("half", "such as 512M")],
)
def test_an_unusable_limit_is_refused(text, expected_message):
    with pytest.raises(wum.WumError, match=expected_message):
        Settings.load(max_memory=text)


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "statistics"),
    [
        ("0::/system.slice/wum.service", "system.slice/wum.service", "memory.max", "anon"),
        ("0::/system.slice/wum.service", "system.slice", "memory.max", "anon"),
        ("0::/", "", "memory.max", "anon"),
        ("5:cpu:/\n4:memory:/docker/0a1b\n0::/", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
    ids=["service", "slice", "container", "version 1"],
)
def test_the_default_is_what_the_cgroup_has_free(
    tmp_cwd, monkeypatch, membership, directory, limit_file, statistics
):
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", Path("root"))
    monkeypatch.setattr(memory, "get_private_bytes", lambda: 30 * MIB)
    Path("cgroup").write_text(membership)
    Path("root", directory).mkdir(parents=True)
    Path("root", directory, "memory.stat").write_text(f"{statistics} {130 * MIB}\nfile 999\n")
    Path("root", directory, limit_file).write_text("max\n")
    assert not Settings.load().memory_limit.is_strict
    Path("root", directory, limit_file).write_text(f"{300 * MIB}\n")
    assert Settings.load().memory_limit == memory.MemoryLimit(200 * MIB, is_strict=True)


def test_a_low_limit_gives_the_same_results(tmp_cwd, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    monkeypatch.setattr(memory, "_BASE_BYTES", 440 * MIB)
    monkeypatch.setattr(memory, "_MIN_BLOCK_BYTES", 0)
    monkeypatch.setattr(memory, "_MIN_HIT_CAPACITY", 1)
    Path("access.log").write_bytes(b"".join(map(format_log, simulate(Site.generate(), 4000))))
    expected = wum.analyse("access.log")
    assert expected["ledger"]["lines"].sum() > 10 * MIB / 180
    actual = wum.analyse("access.log", max_memory="450M")
    for table in expected:
        assert_frame_equal(expected[table], actual[table])
    monkeypatch.setenv("TMPDIR", "absent")
    with pytest.raises(wum.WumError, match="cannot spill"):
        wum.analyse("access.log", max_memory="450M")


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        (
            "data = b'x' * (900 << 20); [time.sleep(0.1) for _ in range(2000)]",
            "wum: this needs more than the memory limit of 900M. Mine a shorter period",
        ),
        ("bytearray(1 << 60)", "wum: out of memory. Mine a shorter period"),
    ],
)
def test_too_little_memory_is_one_line(workspace, statement, expected_message):
    workspace.ingest(to_stream(make_visit(1, "/a", "/b")))
    Path("plugins").mkdir()
    Path("plugins/greedy.py").write_text(GREEDY_PLUGIN.format(statement))
    flags = ["--plugins-dir=plugins", "--add-filter=greedy", "--max-memory=900M", "--quiet"]
    result = run_wum("mine", *flags)
    assert result.returncode == 1
    assert result.stderr.startswith(expected_message)
    assert result.stderr.count("\n") == 1
    assert workspace.mine().about.sessions == 1


def test_the_command_line_knows_the_limit_before_it_imports_polars():
    code = (
        "import sys, wum.cli.app; wum.cli.flags.Settings.load().memory_limit; print(*sys.modules)"
    )
    assert "polars" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_summary_that_cannot_be_pickled_survives_spilling():
    class CountAnalysis(wum.Analysis):
        name = "count"

        def summarise(self, hits, views):
            return defaultdict(lambda: 0, views=len(views))

        def analyse(self, run, summaries):
            return {"count": pl.DataFrame({"views": [sum(s["views"] for s in summaries)]})}

    log = [make_visit(visitor, "/a", "/b") for visitor in range(10)]
    run = analyse_text(log, extra_plugins=[CountAnalysis], analyses="count", partition_hits=10)
    assert run["count"].item() == 20
