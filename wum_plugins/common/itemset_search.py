"""Search for the sessions that contain given itemsets. An itemset is a set of page sequences."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

import wum
from wum.columnar import GAP_ID
from wum.jit.types import Int32Array, Int64Array, IntArray, UInt32Array, int64
from wum_plugins.common.session_arrays import SessionArrays, compute_offsets, flatten_ids, pack_ids

_Trie = tuple[int, IntArray, IntArray]
"""The page count, the offset of each node's edges, and the page id of each edge."""

_ItemsetIndex = tuple[IntArray, IntArray, IntArray, IntArray]
"""The offsets and ids of each trie node's itemsets, then those of each itemset's trie nodes."""


@dataclass(frozen=True)
class SupportCounts:
    """The number of sessions and of visitors that contain each itemset."""

    session_counts: Int64Array
    visitor_counts: Int64Array


@dataclass(frozen=True)
class ItemsetMatches(SupportCounts):
    """Every occurrence of an itemset. Session k has the matches `offsets[k] : offsets[k + 1]`."""

    session_weights: UInt32Array
    offsets: Int64Array
    itemset_ids: UInt32Array
    end_rows: UInt32Array
    """The row of the SessionArrays at which each match is complete."""

    def get_end_rows(self, itemset_id: int) -> UInt32Array:
        """Return the `end_rows` of one itemset: one for each session that contains it."""
        offsets, order = self._by_itemset
        return self.end_rows[order[offsets[itemset_id] : offsets[itemset_id + 1]]]

    @cached_property
    def _by_itemset(self) -> tuple[IntArray, IntArray]:
        return wum.group(self.itemset_ids[: self.offsets[-1]], len(self.session_counts))

    def count_in_sessions(self, session_ids: Int32Array) -> Int64Array:
        """Return the weighted support of each itemset among `session_ids`."""
        counts = np.zeros(len(self.session_counts), np.int64)
        _count_matches(session_ids, self.session_weights, self.offsets, self.itemset_ids, counts)
        return counts


class ItemsetSearch:
    """Matches many `itemsets` in one pass. Each is a list of row indices of `sequences`."""

    def __init__(self, itemsets: pl.Series, sequences: pl.Series, page_count: int) -> None:
        self._itemset_count = len(itemsets)
        sequence_ids, members = np.unique(flatten_ids(itemsets), return_inverse=True)
        edges, end_nodes = _build_trie(sequences.gather(sequence_ids), page_count)
        node_count = page_count + len(edges)
        edge_offsets = np.searchsorted(edges >> 32, np.arange(node_count + 1))
        member_offsets = compute_offsets(itemsets.list.len().to_numpy())
        # Index each itemset by its rarest sequence. Sequence ids ascend as support descends.
        rarest_nodes = end_nodes[np.maximum.reduceat(members, member_offsets[:-1])]
        self._trie = (page_count, edge_offsets, edges & 0xFFFFFFFF)
        self._index = (*wum.group(rarest_nodes, node_count), member_offsets, end_nodes[members])

    @classmethod
    def from_run(cls, run: wum.Run, itemsets: pl.Series) -> Self:
        return cls(itemsets, run.tables["sequences"]["pages"], len(run.tables["pages"]))

    def count_support(self, sessions: SessionArrays) -> SupportCounts:
        chunks = wum.threaded(partial(self._scan_sessions, capacity=0), sessions.split_chunks())
        counts = [(chunk.session_counts, chunk.visitor_counts) for chunk in chunks]
        return SupportCounts(*np.sum(counts, axis=0))

    def find_matches(self, sessions: SessionArrays, capacity: int) -> ItemsetMatches:
        """Return all matches. Scan a second time if their count exceeds `capacity`."""
        matches = self._scan_sessions(sessions, capacity)
        match_count = matches.offsets[-1]
        return matches if match_count <= capacity else self._scan_sessions(sessions, match_count)

    def _scan_sessions(self, sessions: SessionArrays, capacity: int) -> ItemsetMatches:
        counts = np.zeros((self._itemset_count, 3), np.int64)
        matches = np.empty((2, capacity), np.uint32)
        offsets = np.zeros(len(sessions.weights) + 1, np.int64)
        session_columns = sessions.lengths, sessions.visitor_ids, sessions.weights
        _match_sessions(
            sessions.pages, session_columns, self._trie, self._index, counts, offsets, matches
        )
        return ItemsetMatches(counts[:, 0], counts[:, 1], sessions.weights, offsets, *matches)


def _build_trie(sequences: pl.Series, page_count: int) -> tuple[Int64Array, Int64Array]:
    """Return the sorted edges, as packed (node, page) pairs, and the end node of each sequence.

    The nodes below `page_count` are the single pages. Edge k leads to node `page_count + k`.
    """
    pages, lengths = flatten_ids(sequences), sequences.list.len().to_numpy()
    starts = compute_offsets(lengths)[:-1]
    end_nodes, edges = pages[starts].astype(np.int64), np.empty(0, np.int64)
    for depth in range(1, lengths.max(initial=0)):
        is_longer = lengths > depth
        keys = pack_ids(end_nodes[is_longer], pages[starts[is_longer] + depth])
        new_edges, edge_indices = np.unique(keys, return_inverse=True)
        end_nodes[is_longer] = page_count + len(edges) + edge_indices
        edges = np.concatenate([edges, new_edges])
    return edges, end_nodes


@wum.kernel
def _count_matches(
    session_ids: Int32Array,
    weights: UInt32Array,
    offsets: Int64Array,
    itemset_ids: UInt32Array,
    counts: Int64Array,
) -> None:
    for session in session_ids:
        for itemset in itemset_ids[offsets[session] : offsets[session + 1]]:
            counts[itemset] += weights[session]


@wum.kernel
def _match_sessions(
    pages: Int32Array,
    session_columns: tuple[IntArray, UInt32Array, UInt32Array],
    trie: _Trie,
    index: _ItemsetIndex,
    counts: Int64Array,
    offsets: Int64Array,
    matches: UInt32Array,
) -> None:
    """Fill `counts`, `offsets` and as many `matches` as fit.

    A row of `counts` holds an itemset's session count, visitor count and last visitor id.
    """
    lengths, visitor_ids, weights = session_columns
    end_rows, nodes = np.full(len(trie[1]), -1), np.empty(len(trie[1]), np.int64)
    match_buffer = np.empty((len(counts) + 1, 2), np.int64)
    start = match_count = 0
    for session, length in enumerate(lengths):
        node_count = _traverse_trie(pages, start, start + length, trie, end_rows, nodes)
        itemset_count = _match_itemsets(nodes[:node_count], start, index, end_rows, match_buffer)
        for match in range(itemset_count):
            itemset = match_buffer[match, 0]
            if match_count < matches.shape[1]:
                matches[0, match_count], matches[1, match_count] = itemset, match_buffer[match, 1]
            match_count += 1
            counts[itemset, 0] += weights[session]
            counts[itemset, 1] += weights[session] * (counts[itemset, 2] != visitor_ids[session])
            counts[itemset, 2] = visitor_ids[session]
        offsets[session + 1], start = match_count, start + length


@wum.inlined
def _traverse_trie(
    pages: Int32Array, start: int, end: int, trie: _Trie, end_rows: Int64Array, nodes: Int64Array
) -> int:
    """Fill `nodes` with the trie nodes matched in `pages[start:end]`, and return their count.

    Set `end_rows[node]` to the last row of the node's first occurrence in the session.
    """
    page_count, edge_offsets, edge_pages = trie
    node_count = 0
    for first_row in range(start, end):
        node, row = int64(pages[first_row]), first_row
        while node != GAP_ID:
            if end_rows[node] < start:
                end_rows[node], nodes[node_count] = row, node
                node_count += 1
            row += 1
            low, high, edge_end = edge_offsets[node], edge_offsets[node + 1], edge_offsets[node + 1]
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if edge_pages[middle] < pages[row] else (low, middle)
            node = page_count + low if low < edge_end and edge_pages[low] == pages[row] else GAP_ID
    return node_count


@wum.inlined
def _match_itemsets(
    nodes: Int64Array,
    start: int,
    index: _ItemsetIndex,
    end_rows: Int64Array,
    match_buffer: Int64Array,
) -> int:
    """Fill `match_buffer` with the session's (itemset, end row) pairs, and return their count."""
    itemset_offsets, itemset_ids, member_offsets, member_nodes = index
    match_count = 0
    for node in nodes:
        for itemset in itemset_ids[itemset_offsets[node] : itemset_offsets[node + 1]]:
            min_row = max_row = end_rows[node]
            for member in range(member_offsets[itemset], member_offsets[itemset + 1]):
                row = end_rows[member_nodes[member]]
                min_row, max_row = min(min_row, row), max(max_row, row)
            match_buffer[match_count, 0], match_buffer[match_count, 1] = itemset, max_row
            match_count += min_row >= start
    return match_count
