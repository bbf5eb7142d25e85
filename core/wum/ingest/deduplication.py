"""Finding the lines of one source that are already stored, without modifying the store."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from wum.ingest.alignment import NO_MATCH, NO_TIME, InputLines, StoredLines, align_lines
from wum.ingest.blocks import Block
from wum.ingest.checkpoints import Checkpoint
from wum.ingest.sources import InputError
from wum.jit.types import BoolArray, ByteArray, Int64Array, UInt32Array
from wum.net.hashing import Hasher
from wum.store.hit_batches import PRUNED_LINE, Batch, BatchTable, LineType

_MIN_FILTERED_COPY_LINES = 8
_MIN_REORDERED_LINES = 20
_MIN_REORDERED_PATHS = 5


@dataclass(frozen=True, eq=False)
class FingerprintedBlock(Block):
    """A block with the values that deduplication needs for each line."""

    fingerprints: Int64Array
    line_types: ByteArray
    times: Int64Array
    path_ids: UInt32Array
    """0 for a line without a successfully served path."""


@dataclass(frozen=True)
class DeduplicationResult:
    """The duplicate lines of a block, and the changes that the caller must apply to the store."""

    is_duplicate: BoolArray
    superseded_batches: list[Batch] = field(default_factory=list)
    """Batches whose partial line is a prefix of a line in the block."""
    updated_line_types: dict[Batch, ByteArray] = field(default_factory=dict)
    """New line types for each batch with an UNREADABLE line that now parses as a HIT."""


class Deduplicator:
    """Call `find_duplicates` and then `advance_past` for each block of a source, in order."""

    def __init__(
        self, table: BatchTable, checkpoint: Checkpoint, hasher: Hasher, is_stream: bool
    ) -> None:
        self._table, self._origin = table, checkpoint.origin
        self._hasher, self._is_stream = hasher, is_stream
        self.last_fingerprint, self.last_time = checkpoint.last_fingerprint, NO_TIME
        self._is_last_duplicate = checkpoint.offset > 0
        self._is_next_stored = checkpoint.offset > 0 and self._has_successor(self.last_fingerprint)
        self._matched_by_batch: dict[int, BoolArray] = {}
        self.match_counts: Counter[int] = Counter()
        """For each origin, the number of its stored lines that the source has repeated."""

    def find_duplicates(self, block: FingerprintedBlock) -> DeduplicationResult:
        if block.is_partial and self._is_next_stored:
            # The source is an older copy, truncated within a line that is already stored.
            return DeduplicationResult(np.ones(1, bool))
        self._is_next_stored = False
        candidates = self._find_candidate_batches(block)
        superseded = [batch for batch in candidates if self._is_superseded(batch, block)]
        if batches := [batch for batch in candidates if batch not in superseded]:
            is_duplicate, updated_line_types = self._match_batches(batches, block)
            return DeduplicationResult(is_duplicate, superseded, updated_line_types)
        return DeduplicationResult(np.zeros(len(block.lines), bool), superseded)

    def advance_past(self, block: FingerprintedBlock, is_last_duplicate: bool) -> None:
        if not block.is_partial:
            self.last_fingerprint = int(block.fingerprints[-1])
            self.last_time = self.find_last_time(block.times)
            self._is_last_duplicate = is_last_duplicate

    def find_last_time(self, times: Int64Array) -> int:
        """Return the last of `times` that is not NO_TIME, or `last_time` if there is none."""
        return int(times[::-1][(times != NO_TIME)[::-1].argmax()]) or self.last_time

    def _has_successor(self, fingerprint: int) -> bool:
        """Return True if a complete batch of another source follows the line `fingerprint`."""
        condition = "previous = ? AND partial IS NULL AND origin != ?"
        is_comparable = fingerprint != PRUNED_LINE
        return is_comparable and self._table.has_batch(condition, int(fingerprint), self._origin)

    def _find_candidate_batches(self, block: FingerprintedBlock) -> list[Batch]:
        times = np.append(block.times, self.last_time)
        times = times[times != NO_TIME]
        min_time, max_time = (int(times.min()), int(times.max())) if len(times) else (None, None)
        batches = self._table.find_near(min_time, max_time, self.last_fingerprint)
        # A search by time misses the lines that were unreadable in one of the two ingests.
        batches += self._table.find_from_line(int(block.fingerprints[0]), len(block.lines))
        # This source's earlier complete lines cannot be duplicates of its later ones.
        return [b for b in dict.fromkeys(batches) if b.origin != self._origin or b.partial]

    def _is_superseded(self, batch: Batch, block: FingerprintedBlock) -> bool:
        """Return True if `batch` is a partial line and a prefix of its counterpart in `block`."""
        if batch.partial is None:
            return False
        is_candidate = np.append(self.last_fingerprint, block.fingerprints[:-1]) == batch.previous
        is_candidate |= batch.previous == PRUNED_LINE
        # After a broken pipe, the next stream may start at the partial line.
        is_candidate[0] |= self._is_stream and not self.last_fingerprint
        prefix_ends = block.lines.starts + batch.partial
        is_candidate &= prefix_ends + block.is_partial <= block.lines.ends
        prefixes = replace(block.lines, ends=prefix_ends).take(is_candidate)
        return self._table.read_fingerprints(batch)[0] in self._hasher.hash_lines(prefixes)

    def _match_batches(
        self, batches: list[Batch], block: FingerprintedBlock
    ) -> tuple[BoolArray, dict[Batch, ByteArray]]:
        """Return `is_duplicate` and `updated_line_types` for DeduplicationResult."""
        batch_fingerprints = [self._table.read_fingerprints(batch) for batch in batches]
        fingerprints = np.concatenate(batch_fingerprints)
        bounds = np.cumsum([0, *map(len, batch_fingerprints)])
        predecessors = np.roll(fingerprints, 1)
        predecessors[bounds[:-1]] = [batch.previous for batch in batches]
        is_batch_end = np.roll(fingerprints, -1) == PRUNED_LINE
        is_batch_end[bounds[1:] - 1] = True
        # The values of `matched_by_batch` are views of `is_matched`, which the alignment updates.
        is_matched = np.zeros(len(fingerprints), bool)
        batch_ids = [batch.id for batch in batches]
        matched_by_batch = dict(zip(batch_ids, np.split(is_matched, bounds[1:-1]), strict=True))
        for batch_id in matched_by_batch.keys() & self._matched_by_batch.keys():
            matched_by_batch[batch_id][:] = self._matched_by_batch[batch_id]
        self._matched_by_batch = matched_by_batch

        matches, has_equal = align_lines(
            StoredLines(fingerprints, predecessors, is_batch_end, is_matched),
            InputLines(block.fingerprints, block.times, block.path_ids),
            self.last_fingerprint,
            self._is_last_duplicate,
            self._is_stream,
        )
        is_aligned = matches != NO_MATCH
        batch_indexes = bounds.searchsorted(matches[is_aligned], "right") - 1
        for index, count in zip(*np.unique(batch_indexes, return_counts=True), strict=True):
            self.match_counts[batches[index].origin] += int(count)
        if is_aligned[-1] and block.times[-1] != NO_TIME:
            is_inside_batch = not is_batch_end[matches[-1]]
            self._is_next_stored = is_inside_batch or self._has_successor(block.fingerprints[-1])

        # A line that was stored as unreadable and now parses moves to the new batch.
        line_types = np.concatenate([self._table.read_line_types(batch) for batch in batches])
        was_unreadable = is_aligned & (line_types[matches] == LineType.UNREADABLE)
        is_recovered = was_unreadable & (block.line_types == LineType.HIT)
        line_types[matches[is_recovered]] = LineType.UNCOUNTED
        updated_line_types = {
            batches[index]: line_types[bounds[index] : bounds[index + 1]]
            for index in np.unique(np.searchsorted(bounds, matches[is_recovered], "right") - 1)
        }
        is_duplicate = _include_copied_lines(is_aligned, has_equal, block, batch_fingerprints)
        return is_duplicate & ~is_recovered, updated_line_types


def _include_copied_lines(
    is_aligned: BoolArray,
    has_equal: BoolArray,
    block: FingerprintedBlock,
    batch_fingerprints: list[Int64Array],
) -> BoolArray:
    """Extend `is_aligned` by the lines of a filtered or reordered copy.

    Raise InputError if such lines cannot be distinguished from new ones.
    """
    is_ambiguous = has_equal & ~is_aligned & (block.times != NO_TIME) & (block.path_ids != 0)
    if is_ambiguous.sum() < _MIN_FILTERED_COPY_LINES:
        return is_aligned
    if has_equal.all():
        return has_equal
    contained_batches = [
        batch
        for batch in (batch[batch != PRUNED_LINE] for batch in batch_fingerprints)
        if len(batch) >= _MIN_FILTERED_COPY_LINES and np.isin(batch, block.fingerprints).all()
    ]
    contained_fingerprints = np.concatenate([block.fingerprints[:0], *contained_batches])
    is_duplicate: BoolArray = is_aligned | np.isin(block.fingerprints, contained_fingerprints)
    path_ids = block.path_ids[is_ambiguous & ~is_duplicate]
    min_line_count = max(_MIN_REORDERED_LINES, (~is_duplicate).sum() / 2)
    if len(path_ids) >= min_line_count and len(set(path_ids)) >= _MIN_REORDERED_PATHS:
        raise InputError(
            f"{len(path_ids):,} of its lines are stored already, but in another order or among"
            " other lines. It appears to be a sorted, merged or filtered copy of a stored log."
        )
    return is_duplicate
