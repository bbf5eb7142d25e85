"""Choosing the page pairs whose detours are not browsing, and folding them by target."""

import math

import polars as pl

import wum
from wum_plugins.analyses.links.detours import ENDPOINTS
from wum_plugins.analyses.links.intent import is_majority
from wum_plugins.common.statistics import Z_95, get_critical_value

IS_SEEKING = pl.col("is_pass") & pl.col("is_stop")
"""Whether a detour's visitor passed through the pages in between, and stopped on the target."""

_BUSY_PAIR_COUNT = 20
_MAX_SOURCES = 10
_MIN_MENU_SOURCES = 3
_PACE_CORRELATION = 0.3
"""The assumed correlation between the dwell times of one visitor."""

_SEEKER_CLICKS = pl.col("saved") * IS_SEEKING
# The total of a compound Poisson process, whose variance is estimated by the sum of squares.
_MIN_CLICKS_SAVED = _SEEKER_CLICKS.sum() - Z_95 * (_SEEKER_CLICKS**2).sum().sqrt()


def select_sources(detours: pl.DataFrame, min_visitors: int) -> pl.DataFrame:
    """Return the page pairs that deserve a link, with each target's best source first.

    A pair's visitors must have been faster than others on the same pages, or have gone through
    gateways. A further source is tested without the visitors of the better ones.
    """
    trials = _select_first_detours(detours, *ENDPOINTS)
    pairs, seekers, passes = (
        _summarise_trials(trials, *ENDPOINTS),
        pl.col("seekers"),
        pl.col("passes"),
    )
    is_faster = _build_dwell_test(pairs, trials)
    uses_gateways = (pl.col("gateway_seekers") >= min_visitors) & is_majority(seekers, passes)
    selected_pairs = []
    for _ in range(_MAX_SOURCES):
        pairs = pairs.filter(
            seekers >= min_visitors, 2 * seekers >= passes, is_faster | uses_gateways
        )
        ranked_pairs = pairs.sort("score", "source", descending=[True, False])
        best_pairs = ranked_pairs.unique("target", keep="first").select(ENDPOINTS)
        selected_pairs.append(best_pairs)
        if best_pairs.is_empty():
            break
        served_trials = trials.join(best_pairs, ENDPOINTS, "semi")
        trials = trials.join(pairs, ENDPOINTS, "semi")
        trials = trials.join(served_trials, ["visitor", "target"], "anti")
        pairs = _summarise_trials(trials, *ENDPOINTS)
    return pl.concat(selected_pairs)


def _build_dwell_test(pairs: pl.DataFrame, trials: pl.DataFrame) -> pl.Expr:
    """Return whether a row of `pairs` has visitors who were significantly faster than others.

    The test is corrected for the number of pairs. It is not if the target passes as a whole, nor
    for the busiest pairs once any target has: where many visitors seek, they lower the baselines.
    """
    targets = _summarise_trials(_select_first_detours(trials, "target"), "target")
    sought_targets = targets.filter(_is_significant(len(targets)))["target"]
    is_likely = pl.col("target").is_in(sought_targets.implode())
    if len(sought_targets):
        is_likely |= pl.col("volume") >= pairs["volume"].top_k(_BUSY_PAIR_COUNT).min()
    return _is_significant(len(pairs)) | (is_likely & (pl.col("z_score") >= Z_95))


def _is_significant(test_count: int) -> pl.Expr:
    """Test `z_score`. The tests of pairs and those of targets each get half of the error rate."""
    return pl.col("z_score") >= math.sqrt(get_critical_value(2 * test_count))


def _select_first_detours(detours: pl.DataFrame, *key: str) -> pl.DataFrame:
    """Return each visitor's first detour for each `key`, so that no visitor counts twice."""
    return detours.sort("row").unique(["visitor", *key], keep="first")


def _summarise_trials(trials: pl.DataFrame, *key: str) -> pl.DataFrame:
    """Return each `key`'s counts and `score`, and the `z_score` of its stops' `dwell_deficit`.

    Visitors are weighted by inverse variance. They share a baseline, so its errors do not cancel.
    """
    weight = pl.col("is_stop") / (_PACE_CORRELATION + (1 - _PACE_CORRELATION) / pl.col("saved"))
    variance = weight.sum() + (weight * pl.col("baseline_error")).sum() ** 2
    return trials.group_by(key).agg(
        volume=(pl.col("saved") * pl.col("is_stop")).sum(),
        passes=pl.sum("is_pass"),
        seekers=IS_SEEKING.sum(),
        gateway_seekers=(IS_SEEKING & pl.col("is_gateway")).sum(),
        z_score=((weight * pl.col("dwell_deficit")).sum() / variance.sqrt()).fill_nan(0),
        score=_MIN_CLICKS_SAVED,
    )


def fold_links(pairs: pl.DataFrame, detours: pl.DataFrame) -> pl.DataFrame:
    """Return one link for each target of `pairs`, best first, with the totals of its `detours`."""
    source = pl.col("source")
    links = pairs.group_by("target").agg(
        source.first(), other_sources=source.slice(1), menu=pl.len() >= _MIN_MENU_SOURCES
    )
    totals = (
        _select_first_detours(detours, "target")
        .group_by("target")
        .agg(score=_MIN_CLICKS_SAVED.clip(0), visitors=pl.len(), clicks_saved=pl.sum("saved"))
    )
    # A session has one first view of the target, on which all its detours end.
    sessions = detours.group_by("target").agg(sessions=(pl.col("row") + pl.col("saved")).n_unique())
    links = links.join(totals, "target").join(sessions, "target")
    return links.sort("score", "target", descending=[True, False])


def promote_goal_links(links: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    """Move first the `links` whose target is a `goal`, or a page that one requires."""
    if "goal_pages" not in run:
        return links.with_columns(goal=pl.lit(None, pl.String))
    page_ids = run.tables["pages"].select("page").with_row_index("target")
    goals = run["goal_pages"].unique("page", keep="first").join(page_ids, "page")
    links = links.join(goals.select("target", "goal"), "target", "left", maintain_order="left")
    return links.sort(pl.col("goal").is_null(), maintain_order=True)
