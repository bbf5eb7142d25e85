"""Stores written by released versions open without data loss. `format_1/generate.py` wrote them."""

import gzip
import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import zstandard

import wum
from support import read_hits, run_wum, to_stream
from wum.pipeline.pruning import prune_store
from wum.plugin.schemas import STORED
from wum.store.hit_codec import decode_blobs, encode_blobs

FORMAT_1 = Path(__file__).with_name("format_1")
LOG = gzip.decompress((FORMAT_1 / "access.log.gz").read_bytes())


def install_store(store_name):
    """Copy a released store to wum.db, and return what that release exported from it."""
    Path("wum.db").write_bytes(gzip.decompress((FORMAT_1 / f"{store_name}.db.gz").read_bytes()))
    shutil.copy(FORMAT_1 / f"{store_name}.db.key", "wum.db.key")
    return json.loads(gzip.decompress((FORMAT_1 / f"{store_name}.expected.json.gz").read_bytes()))


def assert_exports_equal(expected):
    with wum.Workspace() as workspace:
        for table_name, rows in expected.items():
            new_names = ["destination", "duration_ms", "client_country"] * (table_name == "hits")
            new_columns = dict.fromkeys(new_names)
            actual_rows = json.loads(workspace.table(table_name).write_json())
            assert actual_rows == [row | new_columns for row in rows], table_name


def dump_store():
    with closing(sqlite3.connect("wum.db")) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("store_name", ["whole", "pruned"])
def test_migration_preserves_every_hit_session_and_result(tmp_cwd, store_name):
    expected = install_store(store_name)
    assert min(len(expected[table]) for table in ("hits", "sessions", "rules", "steps")) > 10
    assert_exports_equal(expected)
    with wum.Workspace() as workspace:
        query = "SELECT sessions FROM runs ORDER BY id"
        assert workspace.store.db.execute(query).fetchall() == [(33,), (38,), (33,), (42,), (150,)]
        workspace.report()
        assert workspace.model().predict([["/"]])["next"].list.len().item() > 0


@pytest.mark.parametrize("store_name", ["whole", "pruned"])
def test_the_same_log_is_not_stored_twice(tmp_cwd, store_name):
    expected = install_store(store_name)
    Path("access.log").write_bytes(LOG)
    with wum.Workspace() as workspace:
        assert (
            workspace.ingest("access.log", to_stream(LOG), FORMAT_1 / "access.log.gz").new_count
            == 0
        )
    assert_exports_equal(expected)


def test_later_requests_belong_to_the_same_visitors(tmp_cwd):
    expected = install_store("whole")
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(LOG.replace(b"/2025:", b"/2026:")))
        visitors = read_hits(workspace)["visitor"].to_list()
    assert visitors == 2 * [hit["visitor"] for hit in expected["hits"]]


def test_pruned_periods_keep_their_results(tmp_cwd):
    install_store("pruned")
    with wum.Workspace(every="week") as workspace:
        workspace.report()
        query = "SELECT sessions FROM runs WHERE period < '2025-W12' ORDER BY period"
        assert workspace.store.db.execute(query).fetchall() == [(33,), (38,)]


def test_a_batch_that_format_1_pruned_can_be_pruned_further(tmp_cwd):
    install_store("pruned")
    with wum.Workspace() as workspace:
        times = read_hits(workspace)["time"]
        cutoff = times.min() + timedelta(days=2)
        prune_store(workspace.store, cutoff)
        assert workspace.ingest(to_stream(LOG)).new_count == 0
        assert read_hits(workspace)["time"].equals(times.filter(times >= cutoff))
        query = "SELECT min(visitors) FROM pages WHERE run = 1 AND page NOT LIKE '%…'"
        assert workspace.store.db.execute(query).fetchone() == (3,)
        assert workspace.mine()["ledger"]["lines"].sum() == LOG.count(b"\n")


def test_excluded_addresses_are_removed_from_earlier_runs(tmp_cwd):
    install_store("pruned")
    assert b"203.0.113.77" in Path("wum.db").read_bytes()
    with wum.Workspace() as workspace:
        workspace.report()
    assert b"203.0.113.77" not in Path("wum.db").read_bytes() + Path("report.html").read_bytes()


KILL_BEFORE_COMMIT_SCRIPT = """
import os, signal, wum
from wum.store.migrations import migrations

def apply_and_kill(db, apply=migrations.apply):
    db.execute("PRAGMA cache_size = 1")  # Forces uncommitted pages to the disk.
    apply(db)
    os.kill(os.getpid(), signal.SIGKILL)

migrations.apply = apply_and_kill
wum.Workspace().latest()
"""


def test_a_killed_migration_leaves_the_old_store_intact(tmp_cwd):
    expected, original_dump = install_store("whole"), dump_store()
    result = subprocess.run([sys.executable, "-c", KILL_BEFORE_COMMIT_SCRIPT], check=False)
    assert result.returncode == -signal.SIGKILL
    assert Path("wum.db-wal").stat().st_size > 0
    assert dump_store() == original_dump
    assert_exports_equal(expected)


def test_a_migration_on_a_full_disk_leaves_the_old_store_intact(tmp_cwd):
    expected, original_dump = install_store("whole"), dump_store()
    result = run_wum(
        "export",
        "ledger",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000,) * 2),
    )
    assert result.returncode == 1
    assert "the store is as it was" in result.stderr
    assert dump_store() == original_dump
    assert_exports_equal(expected)


def test_migrated_and_new_blobs_declare_their_version_and_columns(tmp_cwd):
    install_store("whole")
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(LOG.replace(b"/2025:", b"/2026:")))
        blobs = workspace.store.db.execute("SELECT hits FROM batch_data").fetchall()
    old_header, new_header = (
        json.loads(zstandard.decompress(blob).split(b"\n")[0]) for (blob,) in blobs
    )
    assert old_header["version"] == new_header["version"] == 1
    assert list(new_header["columns"]) == STORED.names()
    assert old_header["columns"].items() <= new_header["columns"].items()


def test_a_blob_is_read_by_its_own_column_list():
    hits = pl.DataFrame({"status": [200, 404], "path": ["/a", "/b"]}).cast(
        {name: STORED[name] for name in ("status", "path")}
    )
    (blob,) = encode_blobs(wum.CodedFrame.from_frame(hits), [0, 2], hits.schema)
    later_schema = pl.Schema({"path": STORED["path"], "country": STORED["path"]})
    rows, _ = decode_blobs([blob], later_schema)
    assert rows.to_frame(later_schema).rows() == [("/a", None), ("/b", None)]
    with pytest.raises(wum.WumError, match="blob version 2"):
        decode_blobs([blob.replace(b'"version": 1', b'"version": 2')], later_schema)


@pytest.mark.parametrize("store_name", ["whole", "pruned"])
def test_run_prunes_a_released_store_only_if_its_owner_has_pruned_it(tmp_cwd, store_name, caplog):
    install_store(store_name)
    with wum.Workspace() as workspace:
        times = read_hits(workspace)["time"]
    age = datetime.now(UTC) - times.min() - timedelta(days=3)
    with wum.Workspace(older_than=age, analyses=[]) as workspace:
        workspace.run(to_stream(LOG))
        if store_name == "whole":
            assert len(read_hits(workspace)) == len(times)
            assert "run once: wum prune" in caplog.text
            prune_store(workspace.store, times.min())
            workspace.run(to_stream(LOG))
        assert 0 < len(read_hits(workspace)) < len(times)


def test_released_periods_are_selected_and_continued(tmp_cwd):
    install_store("whole")
    with wum.Workspace(period="2025-W11") as workspace:
        assert workspace.latest().about.sessions == 38
    with wum.Workspace(every="week", analyses=[]) as workspace:
        workspace.report()
        assert workspace.store.db.table("runs").count == 5
