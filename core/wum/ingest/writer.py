"""Storing the new lines of one source."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from wum.columnar.dictionary_encoding import Coded
from wum.ingest.alignment import NO_TIME
from wum.ingest.checkpoints import Checkpoint
from wum.ingest.deduplication import Deduplicator
from wum.ingest.extra_fields import LoggedFields
from wum.ingest.preparation import PreparedBlock
from wum.ingest.sources import InputError
from wum.jit.types import BoolArray, Int64Array
from wum.net.hashing import Hasher
from wum.store.database import Store
from wum.store.hit_batches import PRUNED_LINE, Batch, BatchPayload, BatchTable, LineType


@dataclass
class IngestStats:
    """Line counts of an ingest."""

    new_count: int = 0
    unreadable_count: int = 0
    """The number of unreadable lines included in `new_count`."""
    duplicate_count: int = 0
    pruned_count: int = 0
    """The number of previously unread lines before the retention cutoff."""
    reread_pruned_count: int = 0
    """The number of previously read lines before the retention cutoff."""
    format_counts: Counter[str] = field(default_factory=Counter)

    @property
    def reread_count(self) -> int:
        """The number of previously read lines, whether still stored or pruned."""
        return self.duplicate_count + self.reread_pruned_count

    def merge(self, other: "IngestStats") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


class BatchWriter:
    def __init__(
        self, store: Store, checkpoint: Checkpoint, hasher: Hasher, is_stream: bool
    ) -> None:
        self._table, self._origin = BatchTable(store), checkpoint.origin
        self._retention_cutoff = store.get_metadata("sealed_before")
        self.deduplicator = Deduplicator(self._table, checkpoint, hasher, is_stream)
        self.stats, self.logged_fields = IngestStats(), LoggedFields()
        self._line_count = 0

    def write_block(self, block: PreparedBlock, known_line_count: int) -> None:
        """Store the new lines of `block`, and update the stored batches that it supersedes.

        An earlier ingest read the first `known_line_count` lines of the source.
        """
        if block.format_counts:
            is_store_ready_made = self._table.holds_ready_made_sessions()
            if is_store_ready_made not in (None, block.is_ready_made):
                raise InputError("one store cannot hold both requests and ready-made sessions")
        result = self.deduplicator.find_duplicates(block)
        for batch in result.superseded_batches:
            self._table.delete_batch(batch)
        for batch, line_types in result.updated_line_types.items():
            self._table.replace_line_types(batch, line_types)
        is_pruned = self._find_pruned_lines(block.times)
        is_new = ~(result.is_duplicate | is_pruned)
        if is_pruned.any():
            fingerprints = np.where(is_pruned, PRUNED_LINE, block.fingerprints)
            block = replace(block, fingerprints=fingerprints)
        if is_new.any():
            self._add_batch(block, is_new)
        is_unreadable = block.line_types == LineType.UNREADABLE.value
        self.stats.new_count += int(np.count_nonzero(is_new))
        self.stats.unreadable_count += int(np.count_nonzero(is_new & is_unreadable))
        self.stats.duplicate_count += int(np.count_nonzero(result.is_duplicate & ~is_pruned))
        known_end = max(0, known_line_count - self._line_count)
        self.stats.reread_pruned_count += int(np.count_nonzero(is_pruned[:known_end]))
        self.stats.pruned_count += int(np.count_nonzero(is_pruned[known_end:]))
        self._line_count += len(block.lines)
        self.stats.format_counts += block.format_counts
        self.logged_fields.merge(block.logged_fields)
        self.deduplicator.advance_past(block, is_last_duplicate=not is_new[-1])

    def _find_pruned_lines(self, times: Int64Array) -> BoolArray:
        """Flag the lines before the retention cutoff. A line without a time uses the next time."""
        if self._retention_cutoff is None:
            return np.zeros(len(times), bool)
        filled_times = pl.Series(times).replace(NO_TIME, None).backward_fill().forward_fill()
        default_time = self.deduplicator.last_time or self._retention_cutoff
        return filled_times.fill_null(default_time).lt(int(self._retention_cutoff)).to_numpy()

    def _add_batch(self, block: PreparedBlock, is_new: BoolArray) -> None:
        start, end = is_new.argmax(), len(is_new) - is_new[::-1].argmax()
        times = block.times[is_new & (block.times != NO_TIME)]
        default_time = self.deduplicator.find_last_time(block.times[:end]) or None
        predecessor = block.fingerprints[start - 1] if start else self.deduplicator.last_fingerprint
        batch = Batch(
            origin=self._origin,
            format=max(block.format_counts, key=block.format_counts.__getitem__, default=None),
            ready_made=block.is_ready_made,
            first=int(times.min()) if len(times) else default_time,
            last=int(times.max()) if len(times) else default_time,
            previous=int(predecessor),
            partial=int(block.lines.ends[0] - block.lines.starts[0]) if block.is_partial else None,
        )
        if block.payload and is_new.all():
            self._table.insert_batch(batch, block.payload)
            return
        rows = np.flatnonzero(is_new[block.hit_line_indexes])
        hits = block.hits[rows]
        if block.is_ready_made:  # Each line is a separate visitor.
            line_indexes = Coded.from_series(pl.Series(block.hit_line_indexes[rows]))
            first_id = self._table.count_lines()[LineType.HIT]
            visitor_ids = first_id + np.arange(len(line_indexes.values))
            hits = hits.with_columns(address=Coded(pl.Series(visitor_ids), line_indexes.codes))
        line_types = np.where(is_new, block.line_types, LineType.UNCOUNTED.value)[start:end]
        payload = BatchPayload.from_lines(line_types, block.fingerprints[start:end], hits)
        self._table.insert_batch(batch, payload)
