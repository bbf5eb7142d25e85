"""The stored hits of one host, and the index of the hosts in each batch."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import Any

import polars as pl

from wum.store.database import Store
from wum.store.hit_batches import (
    Batch,
    BatchTable,
    LineType,
    decode_hourly_counts,
    from_microseconds,
)
from wum.store.sites import SiteTable

UNLOGGED = ""
"""The host of the hits whose line has no valid host name. They belong to their input's host."""


@dataclass(frozen=True)
class HostEntry:
    """The hits of one batch that have one logged `host`."""

    batch_id: int
    host: str
    hit_count: int
    first: int
    last: int
    visitor_count: int
    referral_count: int
    """The number of clients that followed a link or loaded an asset within the host."""
    hourly_counts: bytes


class HostIndex:
    """A cache of the hosts in each batch. Only the commands that select a host fill it in."""

    def __init__(self, store: Store) -> None:
        self._db, self._batches = store.db, BatchTable(store)

    def find_missing_batches(self) -> list[Batch]:
        condition = "hit AND NOT ready_made AND id NOT IN (SELECT batch FROM batch_hosts)"
        return self._batches.select_batches(condition)

    def add_entries(self, entries: Iterable[HostEntry]) -> None:
        query = "INSERT INTO batch_hosts VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._db.conn.executemany(query, map(astuple, entries))

    def count_clients(self) -> list[tuple[str, int, int]]:
        """Return each logged host with its visitor and referral counts, summed over batches."""
        origins = json.dumps(list(SiteTable(self._db).get_single_host_origins()))
        query = (
            "SELECT host, sum(visitors), sum(referrals) FROM batch_hosts JOIN batches ON id = batch"
            " WHERE host != ? AND origin NOT IN (SELECT value FROM json_each(?)) GROUP BY host"
        )
        return self._db.execute(query, [UNLOGGED, origins]).fetchall()

    def count_input_visitors(self) -> Counter[str]:
        """Return the visitors without a logged host, by the host of their input."""
        hosts, counts = SiteTable(self._db).get_hosts_by_origin(), Counter[str]()
        query = "SELECT origin, visitors FROM batch_hosts JOIN batches ON id = batch WHERE host = ?"
        for origin, visitor_count in self._db.execute(query, [UNLOGGED]):
            if origin in hosts:
                counts[hosts[origin]] += visitor_count
        return counts


@dataclass(frozen=True)
class HostSelector:
    """Decides which hits belong to `host`."""

    host: str
    origins: set[int]
    """The inputs whose own host is `host`."""
    single_host_origins: set[int]
    """The inputs, of any host, whose hits all belong to that host."""

    def accepts(self, logged_host: str, origin: int) -> bool:
        if logged_host == UNLOGGED or origin in self.single_host_origins:
            return origin in self.origins
        return logged_host == self.host


class HostBatchTable(BatchTable):
    """Describes the store as if it had only the lines of `host`.

    The counts and times require a complete HostIndex. A batch may also have other hosts' hits,
    which `BatchGroup.decode_hits` removes.
    """

    def __init__(self, store: Store, host: str) -> None:
        super().__init__(store)
        sites = SiteTable(self.db)
        origins = {origin for origin, name in sites.get_hosts_by_origin().items() if name == host}
        self.selector = HostSelector(host, origins, sites.get_single_host_origins())

    def _select_entries(self, *columns: str) -> list[tuple[Any, ...]]:
        rows = self.db.execute(
            f"SELECT host, origin, {', '.join(columns)} FROM batch_hosts AS entry JOIN batches"
            " ON id = batch WHERE host = ? OR origin IN (SELECT value FROM json_each(?))",
            [self.selector.host, json.dumps(list(self.selector.origins))],
        )
        return [row[2:] for row in rows if self.selector.accepts(*row[:2])]

    def find_between(self, since: datetime | None, until: datetime | None) -> list[Batch]:
        indexed_ids = self.db.execute("SELECT DISTINCT batch FROM batch_hosts")
        other_ids = set(indexed_ids).difference(self._select_entries("batch"))
        return [b for b in super().find_between(since, until) if (b.id,) not in other_ids]

    def count_hits_by_hour(self) -> pl.DataFrame:
        return decode_hourly_counts(blob for (blob,) in self._select_entries("hours"))

    def get_time_span(self) -> tuple[datetime, datetime] | None:
        times = [time for row in self._select_entries("entry.first", "entry.last") for time in row]
        return (from_microseconds(min(times)), from_microseconds(max(times))) if times else None

    def count_lines(self) -> dict[LineType, int]:
        """A line that is not a hit has no host, so it counts only in an input of `host`."""
        query = "SELECT origin, sum(blank), sum(header), sum(unreadable) FROM batches GROUP BY 1"
        rows = [
            counts for origin, *counts in self.db.execute(query) if origin in self.selector.origins
        ]
        line_types = LineType.BLANK, LineType.HEADER, LineType.UNREADABLE
        counts = {key: sum(row[index] for row in rows) for index, key in enumerate(line_types)}
        return counts | {LineType.HIT: sum(count for (count,) in self._select_entries("hits"))}


def open_batch_table(store: Store, host: str | None) -> BatchTable:
    """Return the batches of `host`, or of all hosts if it is None."""
    return HostBatchTable(store, host) if host else BatchTable(store)
