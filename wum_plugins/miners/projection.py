"""The default miner: recursive pair counting on projected databases.

For each item, count the co-occurring items with a lower id (`co_items`). Larger itemsets come from
recursing on the item's sessions, projected onto its frequent `co_items`. A pair of nested sequences
is skipped, so no itemset contains both. Sessions with equal items are merged, with a weight.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

import wum
from wum.columnar import to_list_series
from wum.jit.types import Int64Array, IntArray, UInt32Array

_SHARD_COUNT = 16
_SPARSE_RESET_COST = 16  # The cost of zeroing a counter by index, relative to a slice fill.

_Sessions = tuple[UInt32Array, Int64Array, UInt32Array]
"""The concatenated, ascending items of sessions; each session's start offset; and its weight."""

_Database = tuple[IntArray, UInt32Array, Int64Array, UInt32Array]
"""Sessions with an inverted index: `sequence_ids`, `items`, `posting_offsets` and `postings`.

Item i is the task's sequence `sequence_ids[i]`. Its postings start at `posting_offsets[i]`.
A posting is the session's start in `items`, the item's offset in `items`, and the session's weight.
"""


class ProjectionMiner(wum.Miner):
    """Counts co-occurrences within the sessions that contain each sequence. Fast."""

    name = "projection"

    def mine(self, task: wum.MiningTask) -> pl.DataFrame:
        if task.occurrences.is_empty():
            return wum.ITEMSETS.to_frame()
        session_ids = task.occurrences["session"].to_numpy()
        item_ids = task.occurrences["sequence"].to_numpy()
        item_count = int(item_ids.max()) + 1
        sessions = _merge_sessions(session_ids, item_ids, item_count)
        database = _build_database(np.arange(item_count), sessions)

        nested_pairs = np.sort(task.contained.to_numpy(), axis=1)
        nested_offsets, order = wum.group(nested_pairs[:, 1], item_count)
        search = _ItemsetSearch(task, (nested_offsets, nested_pairs[order, 0]))
        tables_by_width: dict[int, list[UInt32Array]] = {}
        for tables in wum.threaded(partial(search.mine_shard, database), range(_SHARD_COUNT)):
            for table in tables:
                tables_by_width.setdefault(table.shape[1], []).append(table)
        return pl.concat(
            pl.DataFrame({"items": to_list_series(table[:, :-1]), "support": table[:, -1]})
            for table in map(np.concatenate, tables_by_width.values())
        )


class _ItemsetSearch:
    def __init__(self, task: wum.MiningTask, nested_pairs: tuple[IntArray, IntArray]) -> None:
        self._task, self._nested_pairs = task, nested_pairs
        self._itemset_counts = [0] * _SHARD_COUNT

    def mine_shard(self, database: _Database, shard: int) -> list[UInt32Array]:
        """Return the itemsets whose highest item is in `shard`, as rows of items and support."""
        return list(self._extend_prefix(database, (), shard, first_item=shard, step=_SHARD_COUNT))

    def _extend_prefix(
        self,
        database: _Database,
        prefix: tuple[int, ...],
        shard: int,
        first_item: int = 0,
        step: int = 1,
    ) -> Iterator[UInt32Array]:
        sequence_ids, items, posting_offsets, postings = database
        item_range = (first_item, len(sequence_ids), step)
        max_pairs = len(range(*item_range)) * len(sequence_ids)
        capacity = max(0, min(self._task.limit - sum(self._itemset_counts), max_pairs))
        pairs = _count_pairs(
            database, self._nested_pairs, item_range, self._task.min_support, capacity
        )
        self._itemset_counts[shard] += len(pairs)
        if sum(self._itemset_counts) > self._task.limit:
            raise wum.TooManyError
        table = np.empty((len(pairs), len(prefix) + 3), np.uint32)
        table[:, :-3] = prefix
        table[:, -3:-1] = sequence_ids[pairs[:, :2]]
        table[:, -1] = pairs[:, 2]
        yield table

        if len(prefix) + 2 >= self._task.max_items:
            return
        for item_pairs in np.split(pairs, np.flatnonzero(np.diff(pairs[:, 0])) + 1):
            if len(item_pairs) > 1:
                item, co_items = item_pairs[0, 0], np.sort(item_pairs[:, 1])
                item_postings = postings[posting_offsets[item] : posting_offsets[item + 1]]
                sessions = _project_sessions(items, item_postings, co_items)
                projection = _build_database(sequence_ids[co_items], sessions)
                yield from self._extend_prefix(projection, (*prefix, sequence_ids[item]), shard)


def _merge_sessions(session_ids: IntArray, item_ids: IntArray, item_count: int) -> _Sessions:
    """Merge sessions with equal items, which are identified by a sum of random item hashes."""
    item_hashes = np.random.default_rng(0).integers(2**63, size=item_count)
    hashes = np.zeros(int(session_ids.max()) + 1, np.int64)
    np.add.at(hashes, session_ids, item_hashes.take(item_ids))
    codes, first_rows = wum.factorize(hashes)
    is_first = np.zeros(len(hashes), bool)
    is_first[first_rows] = True
    is_kept = is_first.take(session_ids)
    kept_codes = codes.take(session_ids[is_kept])
    keys = kept_codes.astype(np.int64) << 32 | item_ids[is_kept]
    keys.sort()
    starts = np.append(0, np.bincount(kept_codes, minlength=len(first_rows)).cumsum())
    return keys.astype(np.uint32), starts, np.bincount(codes).astype(np.uint32)


def _build_database(sequence_ids: IntArray, sessions: _Sessions) -> _Database:
    return sequence_ids, sessions[0], *_build_postings(*sessions, len(sequence_ids))


@wum.kernel
def _build_postings(
    items: UInt32Array, starts: Int64Array, weights: UInt32Array, item_count: int
) -> tuple[Int64Array, UInt32Array]:
    posting_offsets = np.zeros(item_count + 2, np.int64)
    for item in items:
        posting_offsets[item + 2] += 1
    for item in range(item_count):
        posting_offsets[item + 2] += posting_offsets[item + 1]
    postings = np.empty((len(items), 3), np.uint32)
    for session, weight in enumerate(weights):
        for offset in range(starts[session], starts[session + 1]):
            row = posting_offsets[items[offset] + 1]
            postings[row, 0], postings[row, 1], postings[row, 2] = starts[session], offset, weight
            posting_offsets[items[offset] + 1] += 1
    return posting_offsets[:-1], postings


@wum.kernel
def _count_pairs(
    database: _Database,
    nested_pairs: tuple[IntArray, IntArray],
    item_range: tuple[int, int, int],
    min_support: int,
    capacity: int,
) -> Int64Array:
    """Return at most `capacity + 1` rows of (item, co-occurring lower item, support)."""
    sequence_ids, items, posting_offsets, postings = database
    nested_offsets, nested_ids = nested_pairs
    pairs = np.empty((capacity + 1, 3), np.int64)
    pair_supports = np.zeros(len(sequence_ids), np.uint32)
    co_items = np.empty(len(sequence_ids), np.uint32)
    pair_count = 0
    for item in range(*item_range):
        co_item_count = update_count = 0
        for row in range(posting_offsets[item], posting_offsets[item + 1]):
            update_count = update_count + postings[row, 1] - postings[row, 0]
            weight = postings[row, 2]
            for offset in range(postings[row, 0], postings[row, 1]):
                other_item = items[offset]
                previous_count = pair_supports[other_item]
                pair_supports[other_item] = previous_count + weight
                if previous_count < min_support <= previous_count + weight:
                    co_items[co_item_count] = other_item
                    co_item_count += 1
        sequence_id = sequence_ids[item]
        excluded_ids = nested_ids[nested_offsets[sequence_id] : nested_offsets[sequence_id + 1]]
        for other_item in co_items[:co_item_count]:
            is_nested = False
            for excluded_id in excluded_ids:
                is_nested |= excluded_id == sequence_ids[other_item]
            if not is_nested:
                pairs[pair_count, 0], pairs[pair_count, 1] = item, other_item
                pairs[pair_count, 2] = pair_supports[other_item]
                pair_count += 1
                if pair_count > capacity:
                    return pairs
        if update_count * _SPARSE_RESET_COST > item:
            pair_supports[:item] = 0
        else:
            for row in range(posting_offsets[item], posting_offsets[item + 1]):
                for offset in range(postings[row, 0], postings[row, 1]):
                    pair_supports[items[offset]] = 0
    return pairs[:pair_count]


@wum.kernel
def _project_sessions(items: UInt32Array, postings: UInt32Array, co_items: Int64Array) -> _Sessions:
    """Project the sessions in `postings` onto `co_items`. An item's new id is its index there."""
    new_ids = np.zeros(co_items[-1] + 2, np.uint32)  # The index plus 1, or 0 for other items.
    for index, co_item in enumerate(co_items):
        new_ids[co_item] = index + 1
    capacity = 1
    for row in range(len(postings)):
        capacity += postings[row, 1] - postings[row, 0]
    projected_items, starts = np.empty(capacity, np.uint32), np.zeros(len(postings) + 1, np.int64)
    weights = np.empty(len(postings), np.uint32)
    item_count = session_count = 0
    for row in range(len(postings)):
        for offset in range(postings[row, 0], postings[row, 1]):
            new_id = new_ids[min(items[offset], len(new_ids) - 1)]
            projected_items[item_count] = new_id - 1
            item_count += new_id > 0
        if item_count - starts[session_count] > 1:
            weights[session_count] = postings[row, 2]
            session_count += 1
            starts[session_count] = item_count
        item_count = starts[session_count]
    return projected_items[:item_count], starts[: session_count + 1], weights[:session_count]
