import gzip
import os
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import wum
from support import make_visit, to_stream

NOBODY_UID = 65534


def test_new_files_have_owner_only_permissions(tmp_cwd):
    previous_umask = os.umask(0)
    try:
        with wum.Workspace(analyses=[]) as workspace:
            workspace.ingest(to_stream(make_visit(1, "/a")))
            workspace.mine()
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_cwd.iterdir()}
    finally:
        os.umask(previous_umask)
    assert modes == {f"wum.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", ".key", ".lock")}


def test_a_mode_that_the_owner_set_is_kept(workspace):
    workspace.ingest(to_stream(make_visit(1, "/a")))
    workspace.store.close()
    Path("wum.db").chmod(0o640)
    workspace.mine()
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("wum.db", "wum.db-wal")} == {0o640}


@pytest.mark.parametrize("key", ["", "\n", "short"])
def test_an_empty_or_short_key_is_rejected(workspace, key):
    Path("wum.db.key").write_text(key)
    with pytest.raises(wum.WumError, match="is empty or shorter"):
        workspace.ingest(to_stream(make_visit(1, "/a")))
    assert not Path("wum.db").exists()


def test_excluded_addresses_are_in_neither_store_nor_report(tmp_cwd):
    log = make_visit("203.0.113.77", "/a") + make_visit("198.51.100.9", "/a") + make_visit(1, "/b")
    for every in (None, "day"):
        excluded_addresses = ["203.0.113.77", "198.51.100.0/24"]
        with wum.Workspace(exclude_addresses=excluded_addresses, every=every) as workspace:
            workspace.run(to_stream(log))
            assert workspace.latest().about.sessions == 1
    contents = b"".join(path.read_bytes() for path in tmp_cwd.rglob("*") if path.is_file())
    assert b"203.0.113" not in contents
    assert b"198.51.100" not in contents


def test_changing_the_excluded_addresses_mines_a_period_again(tmp_cwd):
    log = make_visit("203.0.113.77", "/a") + make_visit("203.0.113.78", "/b")
    for address, page in (("203.0.113.77", "/b"), ("203.0.113.78", "/a")):
        with wum.Workspace(exclude_addresses=[address], every="day") as workspace:
            workspace.run(to_stream(log))
            assert workspace.latest()["pages"]["page"].to_list() == [page]


@pytest.fixture
def shared_store():
    """The path of a store with one mined session, which every account may read."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "wum.db")
        with wum.Workspace(db=path, analyses=[]) as workspace:
            workspace.ingest(to_stream(make_visit(1, "/a", "/b")))
            workspace.mine()
            # Triggers the reader's lazy imports while the source files are readable.
            workspace.table("sessions")
        path.chmod(0o644)
        path.parent.chmod(0o755)
        yield path


@contextmanager
def deny_writes(directory):
    is_root = os.getuid() == 0
    directory.chmod(0o555)
    if is_root:
        os.setresuid(NOBODY_UID, NOBODY_UID, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
        directory.chmod(0o755)


@pytest.mark.parametrize("writer_stays_open", [False, True])
def test_a_reader_without_write_access_sees_each_commit_atomically(shared_store, writer_stays_open):
    with wum.Workspace(db=shared_store) as reader, wum.Workspace(db=shared_store) as writer:
        with deny_writes(shared_store.parent):
            first_run = reader.latest()
        writer.ingest(
            to_stream(make_visit(visitor, "/c", start=visitor) for visitor in range(2, 500))
        )
        writer.mine()  # Replaces the first run.
        if not writer_stays_open:
            writer.store.close()
        with deny_writes(shared_store.parent):
            assert len(reader.table("sessions")) == 499
            assert first_run["sessions"]["pages"].to_list() == [["/a", "/b"]]


def test_a_reader_without_write_access_does_not_see_an_open_transaction(shared_store):
    with closing(sqlite3.connect(shared_store)) as writer, wum.Workspace(db=shared_store) as reader:
        writer.execute("PRAGMA cache_size = 1")
        writer.execute("DELETE FROM sessions")
        with deny_writes(shared_store.parent):
            assert len(reader.table("sessions")) == 1
            with pytest.raises(wum.WumError, match="no permission to write"):
                reader.mine()


def test_a_reader_without_write_access_opens_a_store_that_needs_migrating(shared_store):
    format_1_path = Path(__file__).with_name("format_1") / "whole.db.gz"
    shared_store.write_bytes(original_bytes := gzip.decompress(format_1_path.read_bytes()))
    with wum.Workspace(db=shared_store) as reader, deny_writes(shared_store.parent):
        assert len(reader.table("sessions")) == 150
    assert shared_store.read_bytes() == original_bytes
