"""Deleting the hits and sessions before a cutoff, including their bytes in the file."""

import sqlite3
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from wum.columnar.arrays import to_integer_array
from wum.errors import WumError
from wum.jit.types import Int64Array
from wum.plugin.schemas import TIME
from wum.store.database import Store
from wum.store.hit_batches import (
    PRUNED_LINE,
    Batch,
    BatchTable,
    LineType,
    from_microseconds,
    to_microseconds,
)

READER_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ExpiredCounts:
    """The numbers of stored rows before `cutoff`, and of the hits after it."""

    cutoff: datetime
    hit_count: int
    session_count: int
    remaining_hit_count: int


def get_retention_cutoff(store: Store) -> datetime | None:
    """Return the time before which hits were pruned and new hits are rejected."""
    cutoff = store.get_metadata("sealed_before")
    return from_microseconds(cutoff) if cutoff else None


def requires_first_prune(store: Store) -> bool:
    """Return True for a store from before `wum run` pruned, until `wum prune` is run on it."""
    return bool(store.get_metadata("manual_retention")) and not get_retention_cutoff(store)


def get_host_retention(store: Store, host: str) -> timedelta | None:
    """Return the `older_than` of the last `wum run` for `host`."""
    seconds = store.get_metadata(f"retention {host}")
    return timedelta(seconds=seconds) if seconds else None


def set_host_retention(store: Store, host: str, age: timedelta | None) -> None:
    store.set_metadata(f"retention {host}", age and age.total_seconds())


def count_pruned_lines(store: Store, host: str | None) -> int:
    """Return the number of lines that were pruned from `host`, or from all hosts if it is None."""
    return store.get_metadata(_get_pruned_lines_key(host)) or 0


def add_pruned_lines(store: Store, host: str | None, line_count: int) -> None:
    store.set_metadata(_get_pruned_lines_key(host), count_pruned_lines(store, host) + line_count)


def _get_pruned_lines_key(host: str | None) -> str:
    return f"pruned_lines {host}" if host else "pruned_lines"


def count_expired_rows(store: Store, cutoff: datetime) -> ExpiredCounts:
    batch_table, cutoff_us = BatchTable(store), to_microseconds(cutoff)
    hit_count = sum(batch_table.get_hit_counts(batch_table.select_batches("last < ?", cutoff_us)))
    for batch in batch_table.select_batches("first < ?1 AND last >= ?1", cutoff_us):
        timestamps = to_integer_array(batch_table.read_hits(batch).get_column("time", TIME))
        hit_count += int((timestamps < cutoff_us).sum())
    query = "SELECT count(*) FROM sessions WHERE start < ?"
    (session_count,) = store.db.execute(query, [cutoff_us]).fetchone()
    remaining_hit_count = batch_table.count_lines()[LineType.HIT] - hit_count
    return ExpiredCounts(cutoff, hit_count, session_count, remaining_hit_count)


def delete_expired_rows(store: Store, cutoff: datetime) -> None:
    """Delete the lines, sessions and models before `cutoff`, within a write transaction."""
    batch_table, cutoff_us = BatchTable(store), to_microseconds(cutoff)
    line_count = sum(batch_table.count_lines().values())
    query = "SELECT previous FROM batches UNION SELECT previous FROM bookmarks"
    predecessors = np.array([value for (value,) in store.db.execute(query)], np.int64)
    for batch in batch_table.select_batches("first < ?", cutoff_us):
        deleted_fingerprints = _delete_expired_lines(batch_table, batch, cutoff_us)
        _erase_predecessors(store, predecessors[np.isin(predecessors, deleted_fingerprints)])
    deleted_count = line_count - sum(batch_table.count_lines().values())
    store.db.execute("DELETE FROM sessions WHERE start < ?", [cutoff_us])
    store.db.execute(
        "DELETE FROM model_tables WHERE (run, oldest) NOT IN (SELECT run, id FROM sessions)"
    )
    add_pruned_lines(store, None, deleted_count)
    store.set_metadata("sealed_before", max(store.get_metadata("sealed_before") or 0, cutoff_us))


def _delete_expired_lines(batch_table: BatchTable, batch: Batch, cutoff_us: int) -> Int64Array:
    """Delete the lines of `batch` before `cutoff_us`, and return their fingerprints."""
    hits, line_types = batch_table.read_hits(batch), batch_table.read_line_types(batch)
    fingerprints = batch_table.read_fingerprints(batch)
    is_expired = to_integer_array(hits.get_column("time", TIME)) < cutoff_us
    if is_expired.all():
        batch_table.delete_batch(batch)
        return fingerprints
    hit_line_indexes = np.flatnonzero(line_types == LineType.HIT.value)
    is_erased = np.zeros(len(line_types), bool)
    # Format 1 did not record which lines it pruned. Those stay until the whole batch expires.
    if len(hit_line_indexes) == hits.height:
        # A line without a time expires with the next request, as it does at ingest.
        expiry_flags = pl.Series(dtype=pl.Boolean).clear(len(line_types))
        expiry_flags.scatter(hit_line_indexes, is_expired)
        is_erased = expiry_flags.backward_fill().forward_fill().to_numpy()
        batch_table.erase_lines(batch, is_erased)
    batch_table.replace_hits(batch, hits[np.flatnonzero(~is_expired)])
    return fingerprints[is_erased]


def _erase_predecessors(store: Store, fingerprints: Int64Array) -> None:
    """Erase `fingerprints` from the `previous` column of batches and checkpoints."""
    for table in ("batches", "bookmarks"):
        store.db.conn.executemany(
            f"UPDATE {table} SET previous = {PRUNED_LINE} WHERE previous = ?",
            fingerprints.reshape(-1, 1).tolist(),
        )


def compact_store(store: Store) -> None:
    """Rewrite the file and empty the write-ahead log, where deleted rows would stay readable."""
    db = store.db
    with store.hold_lock():
        (busy_timeout,) = db.execute("PRAGMA busy_timeout").fetchone()
        db.execute(f"PRAGMA busy_timeout = {round(READER_TIMEOUT_SECONDS * 1000)}")
        try:
            db.execute("VACUUM")
            is_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            cause = "another program has a transaction open on it" if is_blocked else None
        except sqlite3.DatabaseError as error:
            cause = f"SQLite failed: {error}"
        finally:
            db.execute(f"PRAGMA busy_timeout = {busy_timeout}")
    if cause:
        raise WumError(
            f"the pruned data is deleted from the tables, but may still be recovered from"
            f" {store.path}, which could not be rewritten because {cause}. Run `wum prune` again"
            " once that is resolved."
        )
