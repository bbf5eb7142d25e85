"""The expected support of rules under a first-order Markov model, estimated by simulation.

A simulated session keeps the structure of a real one: its length, its gaps and its revisits. Only
the pages change. Each is sampled from the real clicks on its source page, so the baseline already
accounts for long sessions and for the Back button.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

import wum
from wum.columnar import GAP_ID
from wum.jit.types import FloatArray, Int32Array, Int64Array, IntArray
from wum_plugins.analyses.findings.rule_sides import SIDES
from wum_plugins.common.itemset_search import ItemsetSearch
from wum_plugins.common.session_arrays import SessionArrays, pack_ids
from wum_plugins.common.statistics import compute_g_statistic

_MAX_FITTED_VIEWS = 2_000_000
_TARGET_SIMULATED_VIEWS = 1_000_000
_MAX_REPLICATES = 16
_MAX_OUT_DEGREE = 2
_STRATUM_COUNT = 2 * (_MAX_OUT_DEGREE + 1)
_MAX_SAMPLING_ATTEMPTS = 4
_MAX_LAG = 4
_LAG_PRIORS = 0.4 ** np.arange(_MAX_LAG)
_EM_ITERATIONS = 8


class MarkovBaseline:
    """A first-order model that is fitted to `sessions`, or to a sample of them."""

    def __init__(self, sessions: SessionArrays, run: wum.Run) -> None:
        self._sessions, self._run, self._rng = sessions, run, np.random.default_rng(0)
        view_count = max(int(sessions.lengths @ sessions.weights), 1)
        self._stride = math.ceil(view_count / _MAX_FITTED_VIEWS)
        self._replicate_count = min(max(_TARGET_SIMULATED_VIEWS // view_count, 1), _MAX_REPLICATES)
        self._sample = sessions.sample_sessions(self._stride)
        self._rows = np.flatnonzero(self._sample.is_first_view)
        self._source_rows = _find_source_rows(self._sample, self._rows, self._rng)

    def count_links(self) -> pl.DataFrame:
        """Return the number of `sessions` that first opened each `target` from each `source`."""
        pages, has_source = self._sample.pages, self._source_rows != GAP_ID
        sources, targets = pages[self._source_rows[has_source]], pages[self._rows[has_source]]
        link_ids, first_rows = wum.factorize(pack_ids(sources, targets))
        counts = np.bincount(link_ids) * self._stride
        return pl.DataFrame(
            {"source": sources[first_rows], "target": targets[first_rows], "sessions": counts}
        )

    def add_expected_support(self, rules: pl.DataFrame) -> pl.DataFrame:
        """Add the `expected` support, and the `simulated_support` from which it is estimated."""
        sides = pl.concat(rules.select(side=side, key=f"{side}_key") for side in SIDES)
        side_ids, first_rows = wum.factorize(sides["key"].to_numpy())
        distinct_sides = sides["side"].gather(first_rows)
        search = ItemsetSearch.from_run(self._run, pl.concat([distinct_sides, rules["itemset"]]))
        simulated_counts = sum(
            search.count_support(replicate).session_counts
            for replicate in self._simulate_sessions()
        )
        side_counts, rule_counts = np.split(simulated_counts, [len(distinct_sides)])

        # Scale up `expected` if the model underestimates a side, or all its rules would exceed it.
        side_search = ItemsetSearch.from_run(self._run, distinct_sides)
        observed_counts = side_search.count_support(self._sessions).session_counts
        sample_ratio = self._replicate_count / self._stride
        side_ratios = (observed_counts + 1) / (side_counts / sample_ratio + 1)
        corrections = side_ratios[side_ids].reshape(2, -1).clip(1).prod(axis=0)
        expected_counts = (rule_counts + 1) * corrections / sample_ratio
        return rules.with_columns(expected=expected_counts, simulated_support=rule_counts)

    def compute_excess_g(self) -> pl.Expr:
        """Return the G statistic for `visitors` exceeding `expected`."""
        session_count, simulated = int(self._sessions.weights.sum()), pl.col("simulated_support")
        simulated_session_count = session_count * (simulated + 1) / pl.col("expected")
        return compute_g_statistic(
            pl.col("visitors"), pl.lit(session_count), simulated, simulated_session_count
        )

    def _simulate_sessions(self) -> Iterator[SessionArrays]:
        """Yield replicates of the sample in which each page depends only on its source page."""
        sample, rows, source_rows = self._sample, self._rows, self._source_rows
        page_count, has_source = len(self._run.tables["pages"]), source_rows != GAP_ID
        # Exit pages, transit pages and hubs differ, so stratify views by their outgoing clicks.
        out_degrees = np.bincount(source_rows[has_source], minlength=len(sample.pages))
        is_after_gap = sample.pages[rows - 1] == GAP_ID
        strata = np.minimum(out_degrees[rows], _MAX_OUT_DEGREE) * 2 + is_after_gap
        source_pages = np.where(has_source, sample.pages[source_rows], page_count)
        offsets, order = wum.group(
            source_pages * _STRATUM_COUNT + strata, (page_count + 1) * _STRATUM_COUNT
        )
        page_pool, views = sample.pages[rows][order], (rows, source_rows, strata)
        for _ in range(self._replicate_count):
            pages = np.full(len(sample.pages), GAP_ID, np.int32)
            random_values = self._rng.random(len(rows))
            _sample_pages(
                pages, views, sample.session_ids, offsets, page_pool, page_count, random_values
            )
            yield replace(sample, pages=pages[sample.first_view_rows])


def _find_source_rows(
    sessions: SessionArrays, rows: IntArray, rng: np.random.Generator
) -> IntArray:
    """Return the row of the page that led to each of `rows`, or GAP_ID for an entry.

    A gap may hide a link, such as a download that sends no referrer. So the source of the page
    after a gap is the page before it.
    """
    is_click = sessions.pages[rows - 1] != GAP_ID
    click_rows = rows[is_click]
    lags = np.full(len(rows), 2)
    is_lag_known = sessions.is_inferred.any() or not len(click_rows)
    lags[is_click] = 1 if is_lag_known else _estimate_lags(sessions.pages, click_rows, rng)
    previous_rows = np.maximum(rows - lags, 0)
    has_source = (rows >= lags) & (sessions.pages[previous_rows] != GAP_ID)
    has_source &= sessions.session_ids[previous_rows] == sessions.session_ids[rows]
    return np.where(has_source, sessions.first_view_rows[previous_rows].astype(np.int64), GAP_ID)


def _estimate_lags(pages: Int32Array, click_rows: IntArray, rng: np.random.Generator) -> Int64Array:
    """Sample the distance in views from each click to its source, for a log without referrers.

    The Back button is seldom logged, so in `A B C` the link to C may be on A. Link probabilities
    are fitted by expectation maximisation (Raftery's mixture transition model).
    """
    link_keys = np.empty((len(click_rows), _MAX_LAG), np.int64)
    sources = targets = pages[click_rows]
    for lag in range(_MAX_LAG):  # Stop at GAP_ID. Index -1 wraps to the final GAP_ID row.
        sources = np.where(sources == GAP_ID, GAP_ID, pages.take(click_rows - lag - 1, mode="wrap"))
        link_keys[:, lag] = pack_ids(sources, targets)
    link_ids, first_rows = wum.factorize(link_keys.ravel())
    link_sources = (link_keys.ravel()[first_rows] >> 32) + 1
    probabilities, random_values = (link_sources > 0).astype(float), rng.random(len(click_rows))
    link_ids = link_ids.reshape(-1, _MAX_LAG)
    for _ in range(_EM_ITERATIONS + 1):
        click_counts, lags = _run_e_step(link_ids, probabilities, random_values)
        source_counts = np.bincount(link_sources, click_counts).clip(1e-9)
        probabilities = click_counts / source_counts[link_sources]
    return lags


@wum.kernel
def _run_e_step(
    link_ids: IntArray, probabilities: FloatArray, random_values: FloatArray
) -> tuple[FloatArray, Int64Array]:
    """Return each link's expected click count, and a lag sampled from each click's posterior."""
    click_counts, lags = np.zeros(len(probabilities)), np.empty(len(link_ids), np.int64)
    for click in range(len(link_ids)):
        total_weight = 0.0
        for lag in range(_MAX_LAG):
            total_weight += probabilities[link_ids[click, lag]] * _LAG_PRIORS[lag]
        cumulative_weight, sampled_lag, scale = 0.0, 1, 1 / total_weight
        for lag in range(_MAX_LAG):
            weight = probabilities[link_ids[click, lag]] * _LAG_PRIORS[lag]
            click_counts[link_ids[click, lag]] += weight * scale
            cumulative_weight += weight
            sampled_lag += cumulative_weight < random_values[click] * total_weight
        lags[click] = sampled_lag
    return click_counts, lags


@wum.kernel
def _sample_pages(
    pages: Int32Array,
    views: tuple[IntArray, IntArray, IntArray],
    session_ids: Int32Array,
    offsets: IntArray,
    page_pool: Int32Array,
    page_count: int,
    random_values: FloatArray,
) -> None:
    """Sample `pages` for `views`, from the `page_pool` bucket of each source page and stratum.

    Fall back to any stratum, then to the whole pool. An entry view has source id `page_count`.
    """
    rows, source_rows, strata = views
    last_session_ids = np.empty(page_count, np.int64)
    for page in range(page_count):
        last_session_ids[page] = -1
    for index in range(len(rows)):
        row = rows[index]
        source = page_count if source_rows[index] == GAP_ID else pages[source_rows[index]]
        first_bucket = source * _STRATUM_COUNT
        bucket = first_bucket + strata[index]
        pool_start, pool_end = offsets[bucket], offsets[bucket + 1]
        if pool_start == pool_end:
            pool_start, pool_end = offsets[first_bucket], offsets[first_bucket + _STRATUM_COUNT]
        if pool_start == pool_end:
            pool_start, pool_end = 0, len(page_pool)
        random_value = random_values[index]
        # The real row is a first view, so reject a revisit.
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            pages[row] = page_pool[pool_start + int(random_value * (pool_end - pool_start))]
            if last_session_ids[pages[row]] != session_ids[row]:
                break
            random_value *= 1021  # The low-order digits serve as a new random value.
            random_value -= int(random_value)
        last_session_ids[pages[row]] = session_ids[row]
