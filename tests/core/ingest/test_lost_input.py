import gzip
import logging
import os
from datetime import timedelta
from pathlib import Path

import pytest

import wum
from support import START, make_line, to_stream
from wum.store.hit_batches import to_microseconds

ERROR_LOG = '2024/03/04 12:00:00 [error] 7#7: open() failed, request: "GET /a HTTP/1.1"\n' * 50


def make_requests(start, stop):
    return "".join(make_line(index, f"/page/{index}") for index in range(start, stop))


def make_unreadable_lines(count, start=0):
    return "".join(f"10.0.0.1|{index}|/changed\n" for index in range(start, start + count))


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())


def append_text(name, text):
    with Path(name).open("a") as file:
        file.write(text)


@pytest.fixture
def ingest_warnings(workspace, caplog):
    """Ingest, and return the messages that --quiet would show."""

    def ingest_logs(*logs):
        caplog.clear()
        workspace.ingest(*logs)
        return [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]

    return ingest_logs


@pytest.fixture
def deny_listing(monkeypatch):
    """Make directories fail as with mode 000, which has no effect on root."""
    denied_names, iterdir = set(), Path.iterdir

    def list_unless_denied(path):
        if path.resolve().name in denied_names:
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", list_unless_denied)
    return denied_names.add


@pytest.mark.parametrize("method", ["ingest", "run", "check"])
@pytest.mark.parametrize(("argument", "expected"), [("", "is empty"), ("/", "whole file system")])
def test_empty_or_root_argument_is_rejected_without_listing(
    workspace, monkeypatch, method, argument, expected
):
    monkeypatch.setattr(Path, "iterdir", lambda path: pytest.fail(f"listed {path}"))
    with pytest.raises(wum.WumError, match=expected):
        getattr(workspace, method)(argument)


@pytest.mark.parametrize("argument", ["logs", "logs/**", "logs/**/*.log", "logs/**/**/*.log"])
def test_symlink_cycles_terminate_and_each_file_is_read_once(workspace, argument):
    write_files({"logs/a/x.log": make_requests(0, 3), "linked/y.log": make_requests(3, 5)})
    write_files({"outside.log": make_requests(5, 9), "logs/.hidden.log": make_requests(9, 19)})
    links = {"one": ".", "two": ".", "a/up": "..", "top": "..", "loop": "loop", "b": "../linked"}
    for name, target in (links | {"same.log": "a/x.log"}).items():
        Path("logs", name).symlink_to(target)
    os.link("logs/a/x.log", "logs/hard.log")
    stats = workspace.ingest(argument, "logs/a/x.log")
    assert (stats.new_count, stats.duplicate_count) == (5, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (make_requests(0, 100) + make_unreadable_lines(900), "900 of 1,000"),
        (make_requests(0, 2000) + make_unreadable_lines(3), "3 of 2,003"),
        (make_unreadable_lines(5) + make_requests(0, 95), "5 of 100"),
        (make_unreadable_lines(5) + make_requests(0, 2000), None),
        (make_requests(0, 2) + make_unreadable_lines(1), None),
        (make_requests(0, 2) + make_unreadable_lines(2) + "100.64.0.1 - - [04/M", None),
    ],
    ids=["most", "trailing", "fraction", "rare", "stray", "partial"],
)
def test_unreadable_lines_warn_from_a_threshold(ingest_warnings, text, expected):
    write_files({"site.log": text})
    warnings = ingest_warnings("site.log")
    assert len(warnings) == bool(expected)
    if expected:
        assert warnings[0].startswith(f"site.log: {expected}")
        assert "expected the address" in warnings[0]
    assert ingest_warnings("site.log") == []


@pytest.mark.parametrize("request_count", [2, 200])
def test_unreadable_lines_accumulate_across_ingests(ingest_warnings, request_count):
    write_files({"site.log": make_requests(0, request_count)})
    warning_counts = [len(ingest_warnings("site.log"))]
    for index in range(4):
        append_text("site.log", make_unreadable_lines(1, index))
        warning_counts.append(len(ingest_warnings("site.log")))
    assert warning_counts == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("shop.log.2.gz", "shop.log"),
        ("shop.log", "shop.log-20240304.gz"),
        ("2024/03/u_ex240304.log", "2024/04/u_ex240401.log"),
        ("shop.log", "blog.access.log.1"),
    ],
)
def test_an_unreadable_rotation_warns_and_an_error_log_does_not(
    ingest_warnings, old_name, new_name
):
    write_files({f"logs/{old_name}": make_requests(0, 9), "logs/error.log": ERROR_LOG})
    assert ingest_warnings("logs") == []
    write_files({f"logs/{new_name}": make_unreadable_lines(9)})
    (warning,) = ingest_warnings("logs")
    assert f"logs/{new_name}: no line of it is a request" in warning


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"logs/error.log": ERROR_LOG},
        {"logs/shop.log": make_unreadable_lines(9), "logs/error.log": ""},
        {"logs/shop.log.1": make_unreadable_lines(9), "logs/shop.log": ""},
    ],
)
def test_a_directory_without_a_readable_file_is_lost_input(ingest_warnings, files):
    Path("logs").mkdir()
    write_files(files | {"good.log": make_requests(0, 9)})
    with pytest.raises(wum.WumError, match=r"nothing was read.*logs"):
        ingest_warnings("logs")
    assert not Path("wum.db").exists()
    (warning,) = ingest_warnings("logs", "good.log")
    assert "logs" in warning


@pytest.mark.parametrize("text", ["", "100.64.0.1 - - [04/M"])
@pytest.mark.parametrize("argument", ["logs", "logs/access.log"])
def test_a_freshly_rotated_log_causes_no_warning(ingest_warnings, text, argument):
    write_files({"logs/access.log": text, "logs/error.log": ERROR_LOG})
    ingest_warnings(to_stream(make_requests(0, 9)))
    assert ingest_warnings(argument) == []


@pytest.mark.parametrize("argument", ["logs", "logs/*/*.log", "logs/**/*.log"])
def test_an_unlistable_directory_is_lost_input(ingest_warnings, deny_listing, argument):
    write_files({"logs/private/a.log": make_requests(0, 9)})
    deny_listing("private")
    expected = "logs/private: the directory cannot be listed: Permission denied"
    with pytest.raises(wum.WumError, match=expected):
        ingest_warnings(argument)
    write_files({"logs/public/a.log": make_requests(9, 19)})
    assert ingest_warnings(argument) == [f"Skipped {expected}"]


def test_a_dangling_symlink_warns(ingest_warnings):
    write_files({"logs/a.log": make_requests(0, 9)})
    Path("logs/b.log").symlink_to("unmounted/b.log")
    assert "logs/b.log: it is a symlink" in ingest_warnings("logs")[0]


def test_a_pipe_may_be_idle_but_not_unreadable(ingest_warnings):
    ingest_warnings(to_stream(make_requests(0, 9)))
    assert ingest_warnings(to_stream("-- No entries --\n")) == []
    with pytest.raises(wum.WumError, match="nothing was read"):
        ingest_warnings(to_stream(make_unreadable_lines(9)))


def test_lines_from_pruned_periods_are_lost_input(workspace, ingest_warnings):
    with workspace.store.write_transaction():
        workspace.store.set_metadata(
            "sealed_before", to_microseconds(START + timedelta(seconds=20))
        )
    write_files({"old.log": make_requests(0, 9), "both.log": make_requests(10, 30)})
    with pytest.raises(wum.WumError, match=r"nothing was read. old.log: refused 9 lines"):
        ingest_warnings("old.log")
    assert "both.log: refused 10 lines" in ingest_warnings("both.log")[0]
    assert ingest_warnings("both.log") == []


@pytest.mark.parametrize("read_count", [10, 100, 9000])
@pytest.mark.parametrize("unread_count", [0, 5])
def test_compressed_file_loses_only_its_unread_pruned_lines(
    workspace, ingest_warnings, read_count, unread_count
):
    write_files({"access.log.1": make_requests(0, read_count)})
    ingest_warnings("access.log.1")
    with workspace.store.write_transaction():
        workspace.store.set_metadata("sealed_before", to_microseconds(START + timedelta(days=1)))
    write_files({"access.log.2.gz": make_requests(0, read_count + unread_count)})
    warnings = ingest_warnings("access.log.2.gz")
    assert ["refused 5 lines" in warning for warning in warnings] == [True] * bool(unread_count)
    write_files({"late.log.gz": make_requests(20_000, 20_100)})
    with pytest.raises(wum.WumError, match=r"nothing was read. late.log.gz: refused 100 lines"):
        ingest_warnings("late.log.gz")
