"""Stored hits: batches, each with the fingerprints of the lines that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import polars as pl

from wum.columnar.arrays import to_integer_array
from wum.columnar.dictionary_encoding import CodedFrame
from wum.jit.types import BoolArray, ByteArray, Int64Array, IntArray
from wum.plugin.schemas import TIME
from wum.store.database import Store
from wum.store.hit_codec import decode_hits, decode_line_types, encode_hits, encode_line_types

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS_PER_HOUR = 3_600_000_000

PRUNED_LINE = 2
"""Replaces the fingerprint of a line before the retention cutoff. Real fingerprints are odd."""


class LineType(IntEnum):
    """The outcome of reading a line. Each of the first four has a count column in `batches`."""

    HIT = 0
    BLANK = 1
    HEADER = 2
    UNREADABLE = 3
    UNCOUNTED = 4
    """Counted in another batch, or pruned."""


_COUNTED_LINE_TYPES = list(LineType)[: LineType.UNCOUNTED]


@dataclass(frozen=True)
class Batch:
    """Consecutive lines of one input."""

    origin: int
    """The id of the input. Batches of lines appended to the same file share it."""

    format: str | None
    ready_made: bool
    first: int | None
    last: int | None

    previous: int
    """The fingerprint of the line before the batch, or 0 at the start of the input."""

    partial: int | None
    """The length of the last line, if it had no line terminator yet."""

    id: int = 0
    """Assigned by the store."""


def to_microseconds(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // timedelta(microseconds=1)


def from_microseconds(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


@dataclass(frozen=True)
class BatchPayload:
    """The contents of a batch, encoded for the table `batch_data`."""

    line_types: IntArray
    fingerprints: IntArray
    hourly_counts: bytes
    hits: bytes

    @classmethod
    def from_lines(cls, line_types: IntArray, fingerprints: IntArray, hits: CodedFrame) -> Self:
        line_bounds, row_bounds = [0, len(line_types)], [0, hits.height]
        return cls.from_slices(line_types, fingerprints, hits, line_bounds, row_bounds)[0]

    @classmethod
    def from_slices(
        cls,
        line_types: IntArray,
        fingerprints: IntArray,
        hits: CodedFrame,
        line_bounds: list[int],
        row_bounds: list[int],
    ) -> list[Self]:
        """Return a payload per range of `line_bounds`. `row_bounds` delimits the ranges' hits."""
        times = _get_timestamps(hits)
        slices = (starmap(slice, pairwise(bounds)) for bounds in (line_bounds, row_bounds))
        return [
            cls(line_types[lines], fingerprints[lines], encode_hourly_counts(times[rows]), blob)
            for lines, rows, blob in zip(*slices, encode_hits(hits, row_bounds), strict=True)
        ]


class BatchTable:
    def __init__(self, store: Store) -> None:
        self.db = store.db

    def insert_batch(self, batch: Batch, payload: BatchPayload) -> None:
        line_types, fingerprints = payload.line_types, payload.fingerprints
        row = vars(batch) | _count_line_types(line_types)
        row |= {"id": None, "opening": int(fingerprints[0])}
        query = f"INSERT INTO batches ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        batch_id = self.db.execute(query, row).lastrowid
        encoded_line_types = encode_line_types(line_types)
        blobs = payload.hourly_counts, encoded_line_types, fingerprints.data, payload.hits
        self.db.execute("INSERT INTO batch_data VALUES (?, ?, ?, ?, ?)", [batch_id, *blobs])

    def delete_batch(self, batch: Batch) -> None:
        self.db.execute("DELETE FROM batch_hosts WHERE batch = ?", [batch.id])
        self.db.execute("DELETE FROM batch_data WHERE batch = ?", [batch.id])
        self.db.execute("DELETE FROM batches WHERE id = ?", [batch.id])

    def replace_line_types(self, batch: Batch, line_types: IntArray) -> None:
        self.db.table("batches").update(batch.id, _count_line_types(line_types))
        self.db.table("batch_data").update(batch.id, {"kinds": encode_line_types(line_types)})

    def replace_hits(self, batch: Batch, hits: CodedFrame) -> None:
        self.db.execute("DELETE FROM batch_hosts WHERE batch = ?", [batch.id])
        min_time = hits.get_column("time", TIME).to_physical().min()
        self.db.table("batches").update(batch.id, {"hit": hits.height, "first": min_time})
        (blob,) = encode_hits(hits, [0, hits.height])
        hourly_counts = encode_hourly_counts(_get_timestamps(hits))
        self.db.table("batch_data").update(batch.id, {"hours": hourly_counts, "hits": blob})

    def erase_lines(self, batch: Batch, is_erased: BoolArray) -> None:
        """Overwrite the fingerprints of the flagged lines, and stop counting those lines."""
        fingerprints = np.where(is_erased, PRUNED_LINE, self.read_fingerprints(batch))
        line_types = np.where(is_erased, LineType.UNCOUNTED.value, self.read_line_types(batch))
        self.replace_line_types(batch, line_types)
        self.db.table("batches").update(batch.id, {"opening": int(fingerprints[0])})
        self.db.table("batch_data").update(batch.id, {"fingerprints": fingerprints.tobytes()})

    def select_batches(self, condition: str, *values: Any) -> list[Batch]:
        """Return the batches that match `condition`, oldest file first, in any ingest order."""
        rows = self.db.execute(
            f"SELECT {', '.join(field.name for field in fields(Batch))} FROM batches"
            f" WHERE {condition} WINDOW file AS (PARTITION BY origin)"
            " ORDER BY min(first) OVER file, min(id) OVER file, id",
            values,
        )
        return [Batch(*row) for row in rows]

    def has_batch(self, condition: str, *values: Any) -> bool:
        return bool(self.db.execute(f"SELECT 1 FROM batches WHERE {condition}", values).fetchone())

    def holds_ready_made_sessions(self) -> bool | None:
        """Return True for ready-made sessions, False for requests, and None without hits."""
        row = self.db.execute("SELECT ready_made FROM batches WHERE hit LIMIT 1").fetchone()
        return row and bool(row[0])

    def get_formats(self) -> set[str]:
        return {name for (name,) in self.db.execute("SELECT DISTINCT format FROM batches")}

    def find_near(self, first: int | None, last: int | None, previous: int) -> list[Batch]:
        """Return the batches that may overlap `first` to `last`, or follow the line `previous`."""
        condition = "last >= ?1 AND first <= ?2 OR last IS NULL OR previous = ?3 AND ?3"
        return self.select_batches(condition, first, last, previous)

    def find_from_line(self, fingerprint: int, line_count: int) -> list[Batch]:
        """Return one file's batches that cover `line_count` lines, starting at `fingerprint`."""
        head_query = (
            "SELECT id, origin FROM batches WHERE opening = ? ORDER BY unreadable DESC LIMIT 1"
        )
        line_offset = "sum(hit + unreadable) OVER (ORDER BY b.id) - hit - unreadable"
        successors_clause = f"batches b, ({head_query}) head USING (origin) WHERE b.id >= head.id"
        offsets_query = f"SELECT b.id, {line_offset} AS line_offset FROM {successors_clause}"
        condition = f"id IN (SELECT id FROM ({offsets_query}) WHERE line_offset < ?)"
        return self.select_batches(condition, fingerprint, line_count)

    def find_between(self, since: datetime | None, until: datetime | None) -> list[Batch]:
        since_us = to_microseconds(since or EPOCH)
        until_us = to_microseconds(until) if until else 2**62
        condition = "hit AND (ready_made OR last >= ? AND first < ?)"
        return self.select_batches(condition, since_us, until_us)

    def count_hits_by_hour(self) -> pl.DataFrame:
        """Return the number of `hits` in each non-empty `hour`, in order."""
        rows = self.db.execute("SELECT hours FROM batch_data")
        return decode_hourly_counts(blob for (blob,) in rows)

    def get_time_span(self) -> tuple[datetime, datetime] | None:
        query = "SELECT min(first), max(last) FROM batches WHERE hit"
        first, last = self.db.execute(query).fetchone()
        return (from_microseconds(first), from_microseconds(last)) if first else None

    def read_fingerprints(self, batch: Batch) -> Int64Array:
        return np.frombuffer(self.read_blob(batch, "fingerprints"), np.int64)

    def read_line_types(self, batch: Batch) -> ByteArray:
        return decode_line_types(self.read_blob(batch, "kinds"))

    def read_hits(self, batch: Batch) -> CodedFrame:
        return decode_hits([self.read_blob(batch, "hits")])[0]

    def get_hit_counts(self, batches: list[Batch]) -> list[int]:
        counts = dict(self.db.execute("SELECT id, hit FROM batches"))
        return [counts[batch.id] for batch in batches]

    def sum_hit_bytes(self, batches: list[Batch]) -> int:
        """Return the compressed size of the hits of `batches`."""
        sizes = dict(self.db.execute("SELECT batch, length(hits) FROM batch_data"))
        return sum(sizes[batch.id] for batch in batches)

    def count_lines(self) -> dict[LineType, int]:
        sums = ", ".join(f"coalesce(sum({line_type.name}), 0)" for line_type in _COUNTED_LINE_TYPES)
        counts = self.db.execute(f"SELECT {sums} FROM batches").fetchone()
        return dict(zip(_COUNTED_LINE_TYPES, counts, strict=True))

    def read_blob(self, batch: Batch, column: str) -> bytes:
        query = f"SELECT {column} FROM batch_data WHERE batch = ?"
        return bytes(self.db.execute(query, [batch.id]).fetchone()[0])


def _get_timestamps(hits: CodedFrame) -> IntArray:
    """Return the times in microseconds. The result is empty for ready-made sessions."""
    return to_integer_array(hits.get_column("time", TIME).drop_nulls())


def encode_hourly_counts(times: IntArray) -> bytes:
    """Return int32 pairs of an hour since the epoch and its number of `times`."""
    hours = times // _MICROSECONDS_PER_HOUR
    first_hour = hours.min(initial=2**31)
    counts = np.bincount(hours - first_hour)
    offsets = np.flatnonzero(counts)
    return np.column_stack([offsets + first_hour, counts[offsets]]).astype("<i4").tobytes()


def decode_hourly_counts(blobs: Iterable[bytes]) -> pl.DataFrame:
    """Return the total `hits` of `blobs` in each `hour`, in order."""
    hour, hits = np.frombuffer(b"".join(blobs), "<i4").reshape(-1, 2).T.astype(np.int64)
    times = pl.Series(hour * _MICROSECONDS_PER_HOUR).cast(TIME)
    return pl.DataFrame({"hour": times, "hits": hits}).group_by("hour").sum().sort("hour")


def _count_line_types(line_types: IntArray) -> dict[str, int]:
    return {
        line_type.name.lower(): int(np.count_nonzero(line_types == line_type.value))
        for line_type in _COUNTED_LINE_TYPES
    }
