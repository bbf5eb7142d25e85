"""Any sequence of ingests stores the same hits as a single ingest of the complete log."""

import bz2
import gzip
import json
import lzma
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal
from xopen import xopen

import wum
from support import (
    get_ledger,
    get_session_paths,
    ingest_hits,
    make_line,
    make_visit,
    read_hits,
    run_wum,
    to_stream,
)
from wum.ingest import blocks
from wum.ingest.deduplication import Deduplicator
from wum.ingest.writer import BatchWriter

W3C_HEADER = "#Software: IIS\n#Version: 1.0\n#Fields: date time c-ip cs-uri-stem sc-status\n"


@pytest.fixture
def workspace(tmp_cwd):
    """Each line of `make_lines` has a new page, so two ranges have no evidence of one site."""
    with wum.Workspace(analyses=[], same_site=True) as open_workspace:
        yield open_workspace


def make_lines(start, stop):
    """Return distinct lines, three per second."""
    return "".join(make_line(n // 3, f"/page/{n}", visitor=n % 7) for n in range(start, stop))


def assert_stored_hits(workspace, text):
    assert_frame_equal(read_hits(workspace).drop("visitor"), ingest_hits(text).drop("visitor"))
    assert workspace.mine()["ledger"]["lines"].sum() == len(text.splitlines())


def write_file(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize("line_count", [1, 5, 400])
def test_rerun_append_rename_and_compression_store_no_duplicates(workspace, line_count):
    initial_text, appended_text = make_lines(0, line_count), make_lines(line_count, 2 * line_count)
    assert workspace.ingest(write_file("access.log", initial_text)).new_count == line_count
    assert workspace.ingest("access.log").new_count == 0
    assert (
        workspace.ingest(write_file("access.log", initial_text + appended_text)).new_count
        == line_count
    )
    Path("access.log").rename("access.log.1")
    assert (
        workspace.ingest(
            "access.log.1",
            write_file("copy.gz", gzip.compress((initial_text + appended_text).encode())),
        ).new_count
        == 0
    )
    assert (
        workspace.ingest(
            to_stream(initial_text + appended_text),
            to_stream(initial_text),
            write_file("older", initial_text),
        ).new_count
        == 0
    )
    assert_stored_hits(workspace, initial_text + appended_text)


def test_copytruncate_between_ingests_loses_no_lines(workspace):
    workspace.ingest(write_file("access.log", make_lines(0, 100)))
    workspace.ingest(
        write_file("access.log", "\0" * 9000 + make_lines(150, 170)),
        write_file("access.log.1", make_lines(0, 150)),
    )
    assert_stored_hits(workspace, make_lines(0, 170))


def test_older_file_can_be_ingested_after_a_newer_one(workspace):
    workspace.ingest(write_file("new", make_lines(100, 200)))
    workspace.ingest(write_file("old", make_lines(0, 100)))
    assert_stored_hits(workspace, make_lines(0, 200))


def test_session_spans_two_files(workspace):
    log = make_visit(1, "/a", "/b", "/c").splitlines(keepends=True)
    workspace.ingest(write_file("2", "".join(log[3:])), write_file("1", "".join(log[:3])))
    assert get_session_paths(workspace.mine()) == [["/a", "/b", "/c"]]


@pytest.mark.parametrize("terminator", ["\n", ""])
def test_files_with_the_same_header_are_not_duplicates(workspace, terminator):
    for number in range(3):
        workspace.ingest(
            write_file(
                f"{number}.log",
                f"{W3C_HEADER}2024-03-04 12:00:00 10.0.0.1 /{number} 200{terminator}",
            )
        )
    assert read_hits(workspace)["path"].sort().to_list() == ["/0", "/1", "/2"]


def test_identical_consecutive_lines_are_all_stored(workspace):
    repeated_line = make_line(5, "/same")
    workspace.ingest(write_file("1", make_lines(0, 9) + repeated_line * 2))
    workspace.ingest(write_file("1", make_lines(0, 9) + repeated_line * 3))
    # The log was rotated within the second of `repeated_line`.
    workspace.ingest(write_file("2", repeated_line + make_lines(18, 30)))
    workspace.ingest("1", "2", to_stream(make_lines(0, 9) + repeated_line * 4 + make_lines(18, 30)))
    assert_stored_hits(workspace, make_lines(0, 9) + repeated_line * 4 + make_lines(18, 30))


def test_health_checks_on_two_servers_are_not_duplicates(workspace):
    def make_server_log(name):
        return "".join(
            make_line(n, "/health", 9) + make_line(n, f"/{name}/{n}") * (n % 20 == 19)
            for n in range(200)
        )

    assert (
        workspace.ingest(
            write_file("a", make_server_log("a")), write_file("b", make_server_log("b"))
        ).new_count
        == 420
    )


@pytest.mark.parametrize("line_count", [0, 300])
@pytest.mark.parametrize("partial_length", [1, 30, 74, 77, -1])
def test_partial_line_is_replaced_when_it_grows(workspace, line_count, partial_length):
    prefix, last_line = make_lines(0, line_count + 1), make_line(500, "/last")
    workspace.ingest(write_file("log", prefix + last_line[:partial_length]))
    assert workspace.ingest("log").new_count == 0
    assert workspace.mine()["ledger"]["lines"].sum() == line_count + 2
    workspace.ingest(write_file("log", prefix + last_line + make_line(501, "/next")))
    workspace.ingest(write_file("older copy", prefix + last_line[:partial_length]))
    assert_stored_hits(workspace, prefix + last_line + make_line(501, "/next"))


@pytest.mark.parametrize("partial_length", [74, -1])
@pytest.mark.parametrize("resume_index", [8, 9])
def test_stream_can_resume_at_a_partial_line(workspace, partial_length, resume_index):
    workspace.ingest(to_stream(make_lines(0, 9) + make_lines(9, 10)[:partial_length]))
    workspace.ingest(to_stream(make_lines(resume_index, 20)))
    assert_stored_hits(workspace, make_lines(0, 20))


@pytest.mark.parametrize(
    ("stored_ranges", "piped_range"),
    [
        ([(0, 100)], (60, 160)),  # Overlapping windows of a journal.
        ([(0, 100)], (99, 160)),
        ([(60, 160)], (0, 100)),
        ([(0, 160)], (50, 53)),
        ([(40, 44), (90, 130)], (0, 160)),  # zcat of all files, some already stored.
        ([(0, 40), (80, 160)], (20, 100)),
    ],
)
def test_overlapping_streams_are_deduplicated(workspace, stored_ranges, piped_range):
    workspace.ingest(*(to_stream(make_lines(*bounds)) for bounds in [*stored_ranges, piped_range]))
    assert sorted(read_hits(workspace)["path"]) == sorted(f"/page/{n}" for n in range(160))


def test_deduplication_ignores_envelope_fields(workspace):
    def make_journal(text, **fields):
        return to_stream(
            json.dumps(fields | {"MESSAGE": entry}) + "\n" for entry in text.splitlines()
        )

    text = make_lines(0, 5) + "Reloading\n" + make_lines(5, 9)
    workspace.ingest(
        make_journal(text, PRIORITY="6"), make_journal(text, _PID="1"), to_stream(text)
    )
    assert_stored_hits(workspace, text)


def test_stream_without_requests_is_accepted_if_the_store_has_hits(workspace):
    with pytest.raises(wum.WumError, match="no line of it is a request"):
        workspace.ingest(to_stream("-- No entries --\n"))
    assert (
        workspace.ingest(to_stream(make_lines(0, 3)), to_stream("-- No entries --\n")).new_count
        == 3
    )


@pytest.mark.parametrize("order", [1, -1])
def test_filtered_copy_is_deduplicated(workspace, order):
    subset = "".join(make_lines(0, 200).splitlines(keepends=True)[::7])
    workspace.ingest(
        *[write_file("log", make_lines(0, 200)), write_file("subset", subset)][::order]
    )
    assert len(read_hits(workspace)) == 200


def test_scanner_requests_on_two_sites_are_not_duplicates(workspace):
    scanner_lines = "".join(make_line(n // 5, f"/probe{n}", 9, status=404) for n in range(40))
    logs = (
        write_file(name, make_line(0, f"/{name}") + scanner_lines + make_line(99, f"/{name}"))
        for name in "ab"
    )
    assert workspace.ingest(*logs).new_count == 84


def test_reordered_copy_is_rejected_with_the_cause(workspace):
    workspace.ingest(write_file("log", make_lines(0, 200)))
    shuffled = random.Random(0).sample(make_lines(20, 220).splitlines(keepends=True), 200)
    with pytest.raises(wum.WumError, match="stored already, but in another order"):
        workspace.ingest(to_stream(shuffled))
    assert_stored_hits(workspace, make_lines(0, 200))


def test_unreadable_lines_are_parsed_once_their_format_is_given(workspace):
    custom_lines = "".join(f"2024-03-04T13:00:{n:02}Z|10.0.0.1|/odd/{n}\n" for n in range(40))
    workspace.ingest(write_file("log", make_lines(0, 60) + custom_lines))
    assert get_ledger(workspace.mine())["unreadable"] == 40
    with wum.Workspace(format="$time_iso8601|$remote_addr|$uri", analyses=[]) as custom_workspace:
        assert custom_workspace.ingest("log").new_count == 40
        assert custom_workspace.ingest(to_stream(make_lines(0, 60) + custom_lines)).new_count == 0
        assert (
            len(read_hits(custom_workspace))
            == custom_workspace.mine()["ledger"]["lines"].sum()
            == 100
        )


def test_deduplicator_does_not_modify_the_store(workspace, monkeypatch):
    find_duplicates, results = Deduplicator.find_duplicates, []

    def find_without_changes(self, block):
        connection = workspace.store.db.conn
        change_count = connection.total_changes
        results.append(find_duplicates(self, block))
        assert connection.total_changes == change_count
        return results[-1]

    text = make_lines(0, 9) + "2024-03-04T13:00:00Z|10.0.0.1|/custom\n" + make_lines(9, 10)
    workspace.ingest(write_file("log", text[:-9]))
    monkeypatch.setattr(Deduplicator, "find_duplicates", find_without_changes)
    with wum.Workspace(format="$time_iso8601|$remote_addr|$uri", analyses=[]) as workspace:
        workspace.ingest(write_file("log", text))
    (result,) = results
    assert len(result.superseded_batches) == len(result.updated_line_types) == 1


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_compression_is_detected_from_content(workspace, compression):
    with xopen("log", "wt", format=compression, threads=0) as file:
        file.write(make_lines(0, 50))
    assert workspace.ingest("log", to_stream(Path("log").read_bytes())).new_count == 50


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_truncated_archive_is_completed_without_duplicates(workspace, compress, caplog):
    archive = compress(make_lines(0, 9000).encode())
    workspace.ingest(write_file("log.z", archive[: len(archive) * 2 // 3]))
    assert "is truncated" in caplog.text
    workspace.ingest(write_file("log.z", archive))
    assert_stored_hits(workspace, make_lines(0, 9000))


def test_corrupt_archive_in_a_directory_is_skipped(workspace, tmp_cwd, caplog):
    corrupted = bytearray(gzip.compress(make_lines(0, 500).encode()))
    corrupted[-6] ^= 1
    write_file("a.gz", bytes(corrupted))
    write_file("b.log", make_lines(500, 510))
    assert workspace.ingest(tmp_cwd).new_count == 10
    assert "Skipped" in caplog.text
    assert_stored_hits(workspace, make_lines(500, 510))


class SimulatedKillError(BaseException):
    pass


@pytest.mark.parametrize("seed", range(5))
def test_random_appends_rotations_and_kills_store_each_line_once(
    workspace, tmp_cwd, monkeypatch, seed
):
    rng, logs = random.Random(seed), tmp_cwd / "logs"
    logs.mkdir()
    monkeypatch.setattr(blocks, "MAX_BLOCK_LINES", rng.choice([16, 50, 1000]))
    requests = [
        make_line(n // 2, f"/{rng.randrange(9)}", rng.randrange(3)) * rng.choice([1, 1, 2])
        for n in range(900)
    ]
    text = "".join(entry + "junk\n" * (rng.random() < 0.02) for entry in requests).encode()
    active_log, offset, write_block = logs / "access.log", 0, BatchWriter.write_block

    def append_until(end_offset):
        nonlocal offset
        with active_log.open("ab") as file:
            file.write(text[offset:end_offset])
        offset = end_offset

    def write_or_raise(self, block, known_line_count):
        write_block(self, block, known_line_count)
        if rng.random() < 0.15:
            raise SimulatedKillError

    for iteration in range(25):
        append_until(min(len(text), offset + rng.randrange(2000, 9000)))
        if rng.random() < 0.3:
            append_until(text.index(b"\n", offset - 1) + 1)
            rotated_log = logs / f"{iteration:02}.log"
            if rng.random() < 0.5:
                active_log.rename(rotated_log)
            else:
                rotated_log.write_bytes(active_log.read_bytes())
                active_log.write_bytes(b"")
        for uncompressed_log in logs.glob("[0-9]*.log"):
            if rng.random() < 0.3:
                uncompressed_log.with_suffix(".gz").write_bytes(
                    gzip.compress(uncompressed_log.read_bytes())
                )
                uncompressed_log.unlink()
        with monkeypatch.context() as patch:
            patch.setattr(BatchWriter, "write_block", write_or_raise)
            try:
                workspace.ingest(logs if rng.random() < 0.8 else to_stream(text[:offset]))
            except SimulatedKillError:
                workspace.store.close()
    append_until(len(text))
    workspace.ingest(logs)
    columns = ["time", "path"]
    assert_frame_equal(
        read_hits(workspace).select(columns),
        ingest_hits(text).select(columns),
        check_row_order=False,
    )
    assert workspace.mine()["ledger"]["lines"].sum() == text.count(b"\n")


def start_ingest(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "wum", "ingest", *arguments], stderr=subprocess.PIPE, **options
    )


def test_sigkill_rolls_back_the_transaction(workspace):
    text = make_lines(0, 200_000)
    workspace.ingest(write_file("log", make_lines(0, 1000)))
    with start_ingest("-", stdin=subprocess.PIPE) as process:
        process.stdin.write(text.encode() * 5)  # Blocks until most of it has been read.
        assert len(read_hits(workspace)) == 1000  # A reader sees the last commit at once.
        process.send_signal(signal.SIGKILL)
    assert workspace.ingest(write_file("log", text)).new_count == 199_000


def test_full_disk_leaves_the_store_unchanged(workspace):
    workspace.ingest(write_file("log", make_lines(0, 100)))
    workspace.store.close()
    write_file("log", make_lines(0, 60_000))
    result = run_wum(
        "ingest",
        "log",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000,) * 2),
    )
    assert result.returncode == 1
    assert "the store is as it was" in result.stderr
    assert workspace.ingest("log").new_count == 59_900


def test_concurrent_ingests_are_serialized(workspace):
    write_file("log", make_lines(0, 5000))
    with workspace.store.write_transaction():
        processes = [start_ingest("log") for _ in range(2)]
        assert all(b"Waiting for another wum" in process.stderr.readline() for process in processes)
    messages = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sum(b"Nothing new" in message for message in messages) == 1
    assert len(read_hits(workspace)) == 5000


@pytest.mark.parametrize(
    "make_variant",
    [
        lambda text: text.partition(' "-" ')[0] + "\n",
        lambda text: text.replace("/health", "http://example.com/health"),
        lambda text: text.replace("/health", r"/h\x65alth"),
    ],
)
def test_variants_of_one_path_do_not_count_as_distinct_paths(workspace, make_variant):
    health_check_lines = [
        make_line(n, "/health") if n % 2 else make_variant(make_line(n, "/health"))
        for n in range(1, 11)
    ]
    for server in (1, 2):
        text = "".join(
            [
                make_line(0, f"/first-{server}"),
                *health_check_lines,
                make_line(11, f"/last-{server}"),
            ]
        )
        Path(f"{server}.log").write_text(text)
        assert workspace.ingest(f"{server}.log").new_count == 12
