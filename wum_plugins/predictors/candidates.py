"""The candidate outcomes of each history, and their features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

import wum
from wum.jit.types import IntArray
from wum_plugins.predictors.counts import DISTANCE_WEIGHTS, ORDER, Histories, hash_contexts

OTHER = -1
"""The candidate that aggregates all pages that are not candidates."""

_MAX_HISTORY_PAGES = 100
_POPULAR_PAGE_COUNT = 30
_RECENCY_BIN_EDGES = [1, 2, 3, 4, 6, 10, 20, 40, _MAX_HISTORY_PAGES]
_MIN_PROBABILITY = 1e-9

_Float32Array = NDArray[np.float32]


@dataclass(frozen=True)
class Candidates:
    """Sorted by `history`, the index of the queried row. Each history's first page is OTHER."""

    history: IntArray
    page: IntArray
    starts: IntArray
    features: _Float32Array
    """A row per feature. The first is the logarithm of the Kneser-Ney probability."""

    markov_probability: _Float32Array


def count_unigrams(outcomes: IntArray) -> dict[str, pl.DataFrame]:
    """Return each page's share of `outcomes`, plus a row for unseen pages, and the top pages."""
    counts = np.r_[np.bincount(outcomes, minlength=wum.GAP + 1), 0]
    shares = (counts + 1 / len(counts)) / (counts.sum() + 1)
    popular_count = min(_POPULAR_PAGE_COUNT, np.count_nonzero(counts))
    popular_pages = np.argsort(-counts, kind="stable")[:popular_count]
    return {
        "shares": pl.DataFrame({"share": shares}),
        "popular": pl.DataFrame({"page": popular_pages}),
    }


def build_candidates(
    model: Mapping[str, pl.DataFrame], histories: Histories, rows: IntArray
) -> Candidates:
    """Return the followers of each row's contexts, its visited pages and the popular pages."""
    recent_pages = histories.get_recent_pages(rows, _MAX_HISTORY_PAGES)
    context_tables = hash_contexts(recent_pages[:, :ORDER])
    keys = np.hstack(context_tables)
    key_rows, key_columns, follower_pages, follower_shares = _look_up_followers(
        model["followers"], keys
    )
    visited_rows, distances = np.nonzero(recent_pages > wum.GAP)
    visited_pages = recent_pages[visited_rows, distances]
    default_outcomes = np.r_[OTHER, wum.LEAVE, wum.GAP, model["popular"]["page"].to_numpy()]
    history_ids, page_ids, candidate_indices = _deduplicate_pairs(
        np.r_[key_rows, visited_rows, np.arange(len(rows)).repeat(len(default_outcomes))],
        np.r_[follower_pages, visited_pages, np.tile(default_outcomes, len(rows))],
    )
    starts = np.flatnonzero(page_ids == OTHER)

    shares = np.zeros((keys.shape[1], len(page_ids)), np.float32)
    shares[key_columns, candidate_indices[: len(follower_pages)]] = follower_shares
    backoff_weights = (1 - np.add.reduceat(shares, starts, axis=1)).take(history_ids, axis=1)
    recency = np.full(len(page_ids), _MAX_HISTORY_PAGES)
    np.minimum.at(recency, candidate_indices[len(follower_pages) :][: len(distances)], distances)

    unigram = model["shares"]["share"].to_numpy().take(page_ids, mode="clip").astype(np.float32)
    unigram[starts] = 0
    unigram[starts] = np.maximum(1 - np.add.reduceat(unigram, starts), _MIN_PROBABILITY)

    split_indices = np.cumsum([table.shape[1] for table in context_tables[:-1]])
    contexts = np.stack([shares, backoff_weights], axis=1)
    ngrams, steps, skip_grams, pairs = np.split(contexts, split_indices)
    kneser_ney = reduce(_interpolate_estimate, ngrams, unigram)
    markov = _interpolate_estimate(unigram, steps[0])
    distance_estimates = [_interpolate_estimate(unigram, context) for context in skip_grams]
    pair_mean = np.mean([_interpolate_estimate(markov, context) for context in pairs], axis=0)
    skip_gram_mean = np.average(distance_estimates, axis=0, weights=DISTANCE_WEIGHTS)
    estimates = [kneser_ney, markov, unigram, pair_mean, skip_gram_mean, *distance_estimates]
    features = _build_features(page_ids, estimates, recency, histories.offsets[rows][history_ids])
    return Candidates(history_ids, page_ids, starts, features, markov)


def _interpolate_estimate(lower_order: _Float32Array, context: _Float32Array) -> _Float32Array:
    """Return a context's shares, with its remaining probability distributed as `lower_order`."""
    shares, backoff_weights = context
    return np.asarray(shares + backoff_weights * lower_order)


def _look_up_followers(
    followers: pl.DataFrame, keys: IntArray
) -> tuple[IntArray, IntArray, IntArray, _Float32Array]:
    """Return the row and column in `keys`, the page and the share of each context's followers."""
    contexts, pages, shares = (column.to_numpy() for column in followers)
    starts = contexts.searchsorted(keys.ravel())
    follower_counts = contexts.searchsorted(keys.ravel(), "right") - starts
    row_shifts = starts - follower_counts.cumsum() + follower_counts
    follower_rows = np.arange(follower_counts.sum()) + row_shifts.repeat(follower_counts)
    key_rows, key_columns = (
        index.ravel().repeat(follower_counts) for index in np.indices(keys.shape)
    )
    return key_rows, key_columns, pages[follower_rows], shares[follower_rows]


def _deduplicate_pairs(histories: IntArray, pages: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the sorted distinct pairs, and the index among them of each input pair."""
    keys = (histories << 32) + pages
    codes, first_rows = wum.factorize(keys)
    order = keys[first_rows].argsort()
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return histories[first_rows[order]], pages[first_rows[order]], ranks[codes]


def _build_features(
    page_ids: IntArray, estimates: list[_Float32Array], recency: IntArray, session_offsets: IntArray
) -> _Float32Array:
    """Return each estimate's log ratio to the first, and interactions with recency and offset."""
    kneser_ney, markov, unigram, *_ = estimates
    log_kneser_ney = np.log(kneser_ney)
    markov_ratio, unigram_ratio, *other_ratios = np.log(estimates[1:]) - log_kneser_ney
    log_offset, is_entry = np.log1p(session_offsets, dtype=np.float32), session_offsets == 0
    bin_by_recency = np.searchsorted(_RECENCY_BIN_EDGES, np.arange(_MAX_HISTORY_PAGES + 1), "right")
    recency_bins = bin_by_recency[recency]
    page_features = [
        *(markov_ratio, unigram_ratio, *other_ratios),
        *(3 * np.sqrt([np.square(kneser_ney), kneser_ney, markov, unigram])),
        *(recency_bins == index for index in range(len(_RECENCY_BIN_EDGES))),
        *(
            factor * estimate
            for factor in (recency < _MAX_HISTORY_PAGES, is_entry, log_offset)
            for estimate in (log_kneser_ney, markov_ratio, unigram_ratio)
        ),
    ]
    non_page_features = [
        is_outcome * feature
        for is_outcome in (page_ids == wum.LEAVE, page_ids == wum.GAP, page_ids == OTHER)
        for feature in (True, log_kneser_ney, markov_ratio, is_entry, log_offset)
    ]
    is_page = page_ids > wum.GAP
    masked_features = (is_page * feature for feature in page_features)
    return np.array([log_kneser_ney, *masked_features, *non_page_features], np.float32)
