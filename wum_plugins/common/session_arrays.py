"""Sessions as flat NumPy arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

import wum
from wum.columnar import GAP_ID, to_id_array
from wum.jit.types import BoolArray, Int32Array, Int64Array, IntArray, UInt32Array

_ROWS_PER_CHUNK = 100_000
_MAX_CHUNKS = 8


@dataclass(frozen=True)
class SessionArrays:
    """One row per view, and a GAP_ID row after each session. A visitor's sessions are adjacent.

    Visitors with identical sessions are deduplicated, and `weights` holds the duplicate count.
    """

    pages: Int32Array
    session_ids: Int32Array
    is_inferred: BoolArray
    """Whether the view was not logged, but inferred from the referrer of the next one."""

    visitor_ids: UInt32Array
    """The visitor id of each session, starting at 1. `weights` is also indexed by session."""

    weights: UInt32Array

    @classmethod
    def from_run(cls, run: wum.Run) -> Self:
        """Return the sessions of `run` that have at least two views."""
        return cls.from_sessions(run.tables["sessions"], min_length=2)

    @classmethod
    def from_sessions(cls, sessions: pl.DataFrame, min_length: int = 1) -> Self:
        rows = np.flatnonzero(sessions["pages"].list.len() >= min_length)
        session_hash = (pl.col("pages").hash() + pl.col("inferred").hash(1)).hash()
        session_hashes = sessions.select(session_hash).to_series().to_numpy()[rows]
        visitor_codes, first_rows = wum.factorize(sessions["visitor"].to_numpy()[rows])
        visitor_hashes = np.zeros(len(first_rows), np.uint64)
        np.add.at(visitor_hashes, visitor_codes, session_hashes)
        visitor_groups, representatives = wum.factorize(visitor_hashes)
        session_groups = visitor_groups[visitor_codes]
        kept_indices = np.flatnonzero(representatives[session_groups] == visitor_codes)
        # Sort by hash, not by store-specific visitor id, so that random sampling is reproducible.
        sort_keys = session_hashes[kept_indices], visitor_hashes[visitor_codes[kept_indices]]
        kept_indices = kept_indices[np.lexsort(sort_keys)]
        session_groups = session_groups[kept_indices]
        return cls(
            *_flatten_views(sessions.select("pages", "inferred")[rows[kept_indices]]),
            visitor_ids=wum.run_starts(session_groups).cumsum(dtype=np.uint32),
            weights=np.bincount(visitor_groups).astype(np.uint32)[session_groups],
        )

    @cached_property
    def lengths(self) -> IntArray:
        """The row count of each session."""
        return np.bincount(self.session_ids, minlength=len(self.weights))

    @cached_property
    def first_view_rows(self) -> UInt32Array:
        """For each row, the first row of its session that has the same page."""
        return wum.firsts(self.session_ids, self.pages + 1)

    @cached_property
    def is_first_view(self) -> BoolArray:
        """Whether each row is the first view of a page in its session."""
        is_first: BoolArray = self.first_view_rows == np.arange(len(self.pages), dtype=np.uint32)
        is_first &= self.pages != GAP_ID
        return is_first

    def sample_sessions(self, stride: int) -> Self:
        """Expand the weights, and return one session in `stride`, each with its own visitor id."""
        sampled_ids = np.arange(len(self.weights)).repeat(self.weights)[::stride]
        lengths = self.lengths[sampled_ids]
        row_shifts = compute_offsets(self.lengths)[sampled_ids] - compute_offsets(lengths)[:-1]
        new_ids = np.arange(len(sampled_ids), dtype=np.uint32)
        return replace(
            self.select_rows(np.arange(lengths.sum()) + row_shifts.repeat(lengths)),
            session_ids=new_ids.astype(np.int32).repeat(lengths),
            visitor_ids=new_ids + 1,
            weights=np.ones_like(new_ids),
        )

    def split_chunks(self) -> Iterator[Self]:
        """Yield chunks of whole visitors, each large enough to justify a thread."""
        offsets, visitor_ids = compute_offsets(self.lengths), self.visitor_ids
        chunk_count = min(1 + len(self.pages) // _ROWS_PER_CHUNK, _MAX_CHUNKS)
        split_rows = np.arange(1, chunk_count) * len(self.pages) // chunk_count
        split_visitors = visitor_ids[offsets.searchsorted(split_rows) - 1]
        boundaries = [0, *visitor_ids.searchsorted(split_visitors), len(visitor_ids)]
        for start, end in pairwise(boundaries):
            chunk = self.select_rows(slice(offsets[start], offsets[end]))
            yield replace(
                chunk,
                session_ids=chunk.session_ids - np.int32(start),
                visitor_ids=visitor_ids[start:end],
                weights=self.weights[start:end],
            )

    def select_rows(self, rows: IntArray | slice) -> Self:
        return replace(
            self,
            pages=self.pages[rows],
            session_ids=self.session_ids[rows],
            is_inferred=self.is_inferred[rows],
        )


def _flatten_views(sessions: pl.DataFrame) -> tuple[Int32Array, Int32Array, BoolArray]:
    """Return the `pages`, `session_ids` and `is_inferred` of SessionArrays."""
    clicks, lengths = wum.flatten_sessions(sessions), sessions["pages"].list.len().to_numpy() + 1
    is_view = np.ones(len(clicks) + len(sessions), bool)
    is_view[compute_offsets(lengths)[1:] - 1] = False
    pages, is_inferred = np.full(len(is_view), GAP_ID, np.int32), np.zeros(len(is_view), bool)
    pages[is_view] = to_id_array(clicks["page"])
    is_inferred[is_view] = clicks["inferred"].to_numpy()
    return pages, np.arange(len(lengths), dtype=np.int32).repeat(lengths), is_inferred


def pack_ids(high: IntArray, low: IntArray) -> Int64Array:
    """Pack pairs of 32-bit ids into 64-bit keys."""
    keys = high.astype(np.int64)
    keys <<= 32
    keys |= low
    return keys


def flatten_ids(id_lists: pl.Series) -> Int32Array:
    """Concatenate a column of id lists."""
    return to_id_array(id_lists.explode(empty_as_null=False))


def compute_offsets(lengths: IntArray) -> Int64Array:
    """Return the prefix sums of `lengths`, from 0 to their total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
