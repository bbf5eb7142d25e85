"""Outcome counts per context. A context is a hash of a context type and some recent pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

import wum
from wum.jit.types import FloatArray, Int64Array, IntArray

ORDER = 5
"""The maximum number of pages in a context."""

DISTANCE_WEIGHTS = 1 / np.arange(1, ORDER + 1, dtype=np.float32)
"""The weights of the current page and of each earlier one."""

_PADDING = -1  # The page id before a session's first row.
_DISCOUNT = 0.8
_PSEUDOCOUNT = 1.0
_MAX_FOLLOWERS = 64
_HASH_MULTIPLIER = np.int64(0x2545F4914F6CDD1D)
_NGRAM_SEED, _STEP_SEED, _SKIP_GRAM_SEED, _PAIR_SEED = range(1, 5)


@dataclass(frozen=True)
class Histories:
    pages: Int64Array
    offsets: IntArray
    """The index of each row within its session."""

    @classmethod
    def from_clicks(cls, clicks: pl.DataFrame) -> Self:
        session_ids, rows = clicks["session"].to_numpy(), np.arange(len(clicks))
        starts = np.maximum.accumulate(rows * (session_ids != np.roll(session_ids, 1)))
        return cls(clicks["page"].to_numpy().astype(np.int64), rows - starts)

    def get_recent_pages(self, rows: IntArray, depth: int) -> Int64Array:
        """Return the last `depth` pages up to each of `rows`, the latest first."""
        distances = np.arange(depth)
        pages = self.pages.take(rows[:, None] - distances, mode="clip")
        return np.where(distances <= self.offsets[rows, None], pages, _PADDING)


def hash_contexts(recent_pages: IntArray) -> list[Int64Array]:
    """Return four context tables, each with a row per history of ORDER pages in `recent_pages`.

    They hold its n-gram of each length, its current page, each of its pages regardless of
    distance, and the current page paired with each earlier one.
    """
    ngrams = [_combine_hash(_NGRAM_SEED, recent_pages[:, 0])]
    for distance in range(1, ORDER):
        ngrams.append(_combine_hash(ngrams[-1], recent_pages[:, distance]))
    current_pages, earlier_pages = recent_pages[:, :1], recent_pages[:, 1:]
    steps = _combine_hash(_STEP_SEED, current_pages)
    skip_grams = _combine_hash(_SKIP_GRAM_SEED, recent_pages)
    pairs = _combine_hash(_combine_hash(_PAIR_SEED, current_pages), earlier_pages)
    return [np.column_stack(ngrams), steps, skip_grams, pairs]


def count_followers(recent_pages: IntArray, outcomes: IntArray) -> pl.DataFrame:
    """Return the `share` of each of the top next `page`s per `context`, sorted by context.

    A context's shares sum to less than 1. The remainder is reserved for unseen outcomes.
    """
    ngrams, steps, skip_grams, pairs = hash_contexts(recent_pages)
    is_page = recent_pages > wum.GAP
    tables = [
        *_count_ngrams(ngrams, recent_pages, outcomes),
        _count_weighted_contexts(steps, np.ones(steps.shape), outcomes),
        _count_weighted_contexts(skip_grams, is_page * DISTANCE_WEIGHTS, outcomes),
        _count_weighted_contexts(pairs, is_page[:, 1:] * 1.0, outcomes),
    ]
    followers = pl.concat(tables).drop("total").sort("context", -pl.col("share"), "page")
    return followers.filter(pl.col("context").ne_missing(pl.col("context").shift(_MAX_FOLLOWERS)))


def _count_ngrams(
    ngrams: IntArray, recent_pages: IntArray, outcomes: IntArray
) -> Iterator[pl.DataFrame]:
    """Yield the shares per n-gram length, by Kneser-Ney smoothing with power-law discounts.

    An n-gram and outcome with count c contribute c ** _DISCOUNT to the next lower order.
    """
    rows, weights = np.arange(len(ngrams)), np.ones(len(ngrams))
    for length in range(ORDER, 0, -1):
        is_complete = recent_pages[rows, max(length - 2, 0)] != _PADDING
        complete_rows = rows[is_complete]
        contexts, pages = ngrams[complete_rows, length - 1], outcomes[complete_rows]
        first_rows, counts = _sum_pair_weights(contexts, pages, weights[is_complete])
        lower_counts = counts**_DISCOUNT
        discounts = _DISCOUNT * lower_counts
        table = _compute_shares(contexts[first_rows], pages[first_rows], counts, discounts)
        # Prune long n-grams that occur once: they are most of the model but add little accuracy.
        yield table.filter(pl.col("total") > int(length > 2))
        rows = np.r_[complete_rows[first_rows], rows[~is_complete]]
        weights = np.r_[lower_counts, weights[~is_complete]]


def _count_weighted_contexts(
    context_table: IntArray, weights: NDArray[np.floating], outcomes: IntArray
) -> pl.DataFrame:
    cells = np.nonzero(weights)
    contexts, pages = context_table[cells], outcomes[cells[0]]
    first_rows, counts = _sum_pair_weights(contexts, pages, weights[cells])
    discounts = np.minimum(counts, 1) / 2
    return _compute_shares(contexts[first_rows], pages[first_rows], counts, discounts)


def _combine_hash(seed: IntArray | int, pages: IntArray) -> Int64Array:
    hashes = (np.multiply(seed, _HASH_MULTIPLIER) + pages) * _HASH_MULTIPLIER
    return np.asarray(hashes ^ (hashes >> 32))


def _sum_pair_weights(
    contexts: IntArray, pages: IntArray, weights: NDArray[np.floating]
) -> tuple[IntArray, FloatArray]:
    """Return the first row and the total weight of each distinct pair of context and page."""
    codes, first_rows = wum.factorize(_combine_hash(contexts, pages))
    return first_rows, np.asarray(np.bincount(codes, weights), np.float64)


def _compute_shares(
    contexts: IntArray, pages: IntArray, counts: FloatArray, discounts: FloatArray
) -> pl.DataFrame:
    codes, _ = wum.factorize(contexts)
    totals = np.bincount(codes, counts)[codes]
    shares = (counts - discounts) / (totals + _PSEUDOCOUNT)
    return pl.DataFrame(
        {"context": contexts, "page": pages, "share": shares, "total": totals},
        {"context": pl.Int64, "page": pl.UInt32, "share": pl.Float32, "total": pl.Float64},
    )
