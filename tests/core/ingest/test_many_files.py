"""Concatenating and prefetching small files gives the same result as reading each separately."""

import gzip
import random
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import wum
from samples import SAMPLES
from support import get_ledger, ingest_hits, make_line, read_hits
from wum.ingest import preparation
from wum.ingest.dispatch import ParserDispatcher

W3C_PREFIX = "#Version: 1.0\n#Fields: date time c-ip"
EDGE_CASE_LOGS = [
    f"{W3C_PREFIX} cs-uri-stem cs(Referer)\n2024-03-05 01:00:00 10.0.0.1 /first /second\n",
    f"{W3C_PREFIX} cs(Referer) cs-uri-stem\n2024-03-05 02:00:00 10.0.0.1 /first /second\n",
    "2024-03-05 03:00:00 10.0.0.1 /no /header\n",
    "#Version: 1.0\n2024-03-05 03:30:00 10.0.0.1 /no /fields\n",
    "time,ip,url,referrer\n2024-03-05T04:00:00Z,10.0.0.1,/first,/second\n",
    "time,ip,referrer,url\n2024-03-05T05:00:00Z,10.0.0.1,/first,/second\n",
    "No log at all.\n",
    "",
    "\n\n",
    make_line(9000, "/cut").rstrip(),
    make_line(9100, "/before") + "junk\n" + make_line(9101, "/after"),
]


def ingest_directory(directory, db):
    with wum.Workspace(db=db, analyses=[]) as workspace:
        stats = workspace.ingest(directory)
        assert workspace.ingest(directory).new_count == 0
        return (
            read_hits(workspace).drop("visitor"),
            stats.new_count,
            set(stats.format_counts),
            get_ledger(workspace.mine()),
        )


@pytest.mark.parametrize(
    "extra_logs", [EDGE_CASE_LOGS, EDGE_CASE_LOGS[:4], [f"{t}\n" for _, t, _ in SAMPLES]]
)
def test_concatenated_parsing_equals_separate_parsing(tmp_cwd, monkeypatch, extra_logs):
    texts = ["".join(make_line(n * 20 + k, f"/{n}/{k}", n) for k in range(12)) for n in range(30)]
    texts += [*extra_logs, *texts[:3], texts[4] + texts[5]]
    (logs := tmp_cwd / "logs").mkdir()
    for index, text in enumerate(texts):
        data = text.encode()
        (logs / f"{index:02}").write_bytes(gzip.compress(data) if index % 3 else data)

    concatenated = ingest_directory(logs, "concatenated.db")
    monkeypatch.setattr(preparation, "_MAX_SMALL_BLOCK_BYTES", 0)
    separate = ingest_directory(logs, "separate.db")
    assert_frame_equal(concatenated[0], separate[0])
    assert concatenated[1:] == separate[1:]


def test_forwarded_field_position_is_detected_per_file(workspace):
    proxied_lines = (
        make_line(n, "/a", "10.0.0.1").replace("\n", f' "198.51.{n}.8"\n') for n in range(10)
    )
    Path("a.log").write_text("".join(f"example.com {text}" for text in proxied_lines))
    Path("b.log").write_text("203.0.113.7 " + make_line(20, "/b", "10.0.0.1"))
    workspace.ingest("a.log", "b.log")
    assert read_hits(workspace)["visitor"].n_unique() == 11


@pytest.mark.parametrize("partition_hits", [200, 10_000])
def test_network_ids_are_preserved_across_many_files(workspace, partition_hits):
    for index in range(30):
        addresses = ["host.example", *(f"203.{index}.{n % 4}.{n}" for n in range(20))]
        lines = (make_line(index, "/", address) for address in addresses[: 1 + 20 * bool(index)])
        Path(f"{index}.log").write_text("".join(lines))
    workspace.ingest("*.log")
    settings = {"exclude_addresses": "203.29.2.0/24", "partition_hits": partition_hits}
    with wum.Workspace(analyses=[], **settings) as configured_workspace:
        assert get_ledger(configured_workspace.mine())["excluded address"] == 5


def test_small_files_are_parsed_in_one_call(workspace, tmp_cwd, monkeypatch):
    parse, calls = ParserDispatcher.parse, []
    monkeypatch.setattr(
        ParserDispatcher, "parse", lambda self, lines: calls.append(1) or parse(self, lines)
    )
    for index in range(200):
        Path(f"{index}.log").write_text(make_line(index, f"/{index}"))
    assert workspace.ingest("*.log").new_count == 200
    assert len(calls) == 2  # The first call parses a sample, to look for a proxy.


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_an_appended_file_are_deduplicated_in_one_ingest(workspace, seed):
    lines = [make_line(n, f"/{n}") for n in range(300)]
    Path("log").write_text("".join(lines[:100]))
    workspace.ingest("log")
    names = ["log", "log", "copy", "older"]
    for name, end in zip(names, (300, 300, 300, 200), strict=True):
        Path(name).write_text("".join(lines[:end]))
    assert workspace.ingest(*random.Random(seed).sample(names, 4)).new_count == 200
    assert workspace.ingest(*names).new_count == 0
    assert len(read_hits(workspace)) == 300


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet"])
def test_hits_export_in_a_log_directory_is_skipped(workspace, tmp_cwd, suffix):
    Path("access.log").write_text("".join(make_line(n, f"/{n}") for n in range(9)))
    workspace.ingest(tmp_cwd)
    with wum.Workspace(export_to=f"hits.{suffix}") as configured_workspace:
        configured_workspace.export("hits")
    assert workspace.ingest(tmp_cwd).new_count == 0
    assert len(ingest_hits(Path(f"hits.{suffix}"))) == 9
