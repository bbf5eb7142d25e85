"""Finding the steps, paths, exits and funnel steps where a segment differs from the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from wum.jit.types import BoolArray, FloatArray, IntArray
from wum_plugins.analyses.audience.segments import ENUMERATED_ATTRIBUTES
from wum_plugins.analyses.audience.trials import (
    DEPTH_CLASS_COUNT,
    FunnelStep,
    GroupSums,
    Trials,
    ViewIndex,
)
from wum_plugins.common.statistics import get_critical_value

_MIN_TRIALS = 20
_MIN_OUTCOMES = 10
_MIN_DIFFERENCE = 0.05
_PRIOR_WEIGHT = 5
# A model of session length is rejected if its chi-squared statistic is this far above the best.
_MAX_EXCESS_MISFIT, _MAX_MISFIT_PER_GROUP = 10, 9
_MIN_GROUPS_TO_REJECT_MODEL = 30
# Overlapping segments show the same difference. This factor on the squared z-score credits the
# minority over its complement, `channel=search` over `source=google`, and a path over a longer one.
_OVERLAP_FACTOR = 0.8
_PATH = pl.col("pages").list.join("\n")

SCHEMA = pl.Schema(
    dict.fromkeys(["attribute", "value", "kind", "goal"], pl.String())
    | {"pages": pl.List(pl.String), "visitors": pl.Int64()}
    | dict.fromkeys(["rate", "other_rate", "expected_rate", "z"], pl.Float64())
)


class Segment(NamedTuple):
    attribute: str
    value: str
    is_member: BoolArray
    """Indexed by session."""


class _ExitBaseline:
    """How much more often a segment leaves, and goes on, at the pages other than a given one."""

    def __init__(self, trials: Trials, sums: GroupSums, page_count: int) -> None:
        def scatter(values: FloatArray, is_selected: BoolArray) -> FloatArray:
            table = np.zeros((page_count, DEPTH_CLASS_COUNT))
            table.ravel()[trials.test_groups[is_selected]] = values[is_selected]
            return table

        # Indexed by [outcome, is the rest, page, depth class].
        self._sums = np.array(
            [
                [
                    scatter(values, trials.test_outcomes == outcome)
                    for values in (sums.successes, sums.other_successes)
                ]
                for outcome in (0, 1)
            ]
        )
        is_loss = (trials.test_outcomes == 1) & (sums.variance > 0)
        residuals = sums.successes - self._apply_models(trials.test_groups, sums, 1)
        group_misfits = residuals[:, is_loss] ** 2 / sums.variance[is_loss]
        misfits = np.minimum(group_misfits, _MAX_MISFIT_PER_GROUP).sum(1)
        self._is_plausible = misfits <= misfits.min() + _MAX_EXCESS_MISFIT
        self._is_plausible |= is_loss.sum() < _MIN_GROUPS_TO_REJECT_MODEL

    def estimate_exits(
        self, groups: IntArray, sums: GroupSums, click_count: float = 1
    ) -> FloatArray:
        """Return the weighted exits with no difference, and then by each plausible model."""
        estimates = self._apply_models(groups, sums, click_count)[self._is_plausible]
        return np.vstack([sums.other_successes, estimates])

    def _apply_models(self, groups: IntArray, sums: GroupSums, click_count: float) -> FloatArray:
        """Return the weighted exits that the segment's session length explains, by six models.

        Shorter sessions may scale the exit rate, its odds or the rate of going on, by a factor
        that is estimated at the same depth or at any depth.
        """
        pages, depth_classes = np.divmod(groups, DEPTH_CLASS_COUNT)
        same_depth = self._sums.sum(2)[..., depth_classes] - self._sums[..., pages, depth_classes]
        any_depth = self._sums.sum((2, 3))[..., None] - self._sums[:, :, pages].sum(3)
        estimates = []
        for totals in (same_depth + _PRIOR_WEIGHT, any_depth + _PRIOR_WEIGHT):
            onward_ratio, exit_ratio = totals[:, 0] / totals[:, 1]
            onward = (sums.weight - sums.other_successes) * onward_ratio**click_count
            exits = sums.other_successes * exit_ratio
            exit_share = exits / np.maximum(exits + onward, np.finfo(float).tiny)
            estimates += [exits, sums.weight * exit_share, sums.weight - onward]
        clipped_estimates: FloatArray = np.clip(np.array(estimates), 0, sums.weight)
        return clipped_estimates


def find_contrasts(
    index: ViewIndex, funnel_steps: Sequence[FunnelStep], segments: Sequence[Segment]
) -> pl.DataFrame:
    """Return the most significant difference at each page and funnel step, largest first."""
    tester = _SegmentTester(index, funnel_steps)
    results = [
        tests.with_columns(
            attribute=pl.lit(segment.attribute),
            value=pl.lit(segment.value),
            is_majority=bool(segment.is_member.mean() > 0.5),
            order=order,
        )
        for order, segment in enumerate(segments)
        for tests in tester.test_segment(segment.is_member)
    ]
    if not results:
        return SCHEMA.to_frame()
    tests = pl.concat(results)
    excess = (pl.col("rate") - pl.col("expected_rate")).abs()
    contrasts = tester.name_tests(_select_significant(tests).filter(excess >= _MIN_DIFFERENCE))
    contrasts = _keep_strongest(contrasts, pl.col("is_majority"), "location", "attribute")
    is_detailed = ~pl.col("attribute").is_in(ENUMERATED_ATTRIBUTES)
    contrasts = _keep_strongest(contrasts, is_detailed, "location")
    effect = (excess * pl.col("visitors")).round(6)
    return contrasts.sort(-effect, "kind", "goal", _PATH).select(*SCHEMA)


def _select_significant(tests: pl.DataFrame) -> pl.DataFrame:
    """Apply a weighted Bonferroni correction to the two-sided `tests`.

    Each kind gets an equal share of the level, and divides it among its tests by their `weight`.
    """
    weight, statistic = pl.col("weight"), pl.col("z") ** 2
    divisor = 2 * pl.n_unique("kind") * weight.sum().over("kind") / weight
    candidates = tests.with_columns(divisor=divisor).filter(statistic >= get_critical_value(2))
    critical_values = [get_critical_value(round(value)) for value in candidates["divisor"]]
    return candidates.filter(statistic >= pl.Series(critical_values, dtype=pl.Float64))


def _keep_strongest(contrasts: pl.DataFrame, is_penalised: pl.Expr, *keys: str) -> pl.DataFrame:
    penalty = is_penalised.cast(pl.Int64) + (pl.col("pages").list.len().clip(2) - 2)
    # Rounding makes equivalent segments tie, whatever the order of summation.
    strength = (pl.col("z") ** 2 * _OVERLAP_FACTOR**penalty).round(6)
    ranked = contrasts.sort(-strength, pl.col("z") < 0, "order", _PATH)
    return ranked.unique(keys, keep="first", maintain_order=True)


class _SegmentTester:
    def __init__(self, index: ViewIndex, funnel_steps: Sequence[FunnelStep]) -> None:
        self._page_names, self._funnel_steps = index.page_names, funnel_steps
        self._clicks, self._exits = index.select_clicks(), index.select_exits()
        self._path_clicks, self._paths = index.select_path_clicks()
        self._funnels = []
        for step in funnel_steps:
            # The step's commonest page, which its baseline must leave out.
            page = np.bincount(index.pages[step.rows]).argmax()
            groups = page * DEPTH_CLASS_COUNT + index.depth_classes[step.rows]
            outcomes = step.is_lost.astype(np.int64)
            self._funnels.append(Trials.from_views(index, step.rows, groups, outcomes))

    def test_segment(self, is_member: BoolArray) -> Iterator[pl.DataFrame]:
        """Yield a row for each comparison that has enough trials."""
        if not len(self._exits.cells):
            return
        for kind, trials in (("step", self._clicks), ("path", self._path_clicks)):
            if len(trials.cells):
                sums = trials.sum_strata(is_member)
                groups, outcomes = trials.test_groups, trials.test_outcomes
                yield _evaluate_tests(kind, groups, outcomes, sums, sums.other_successes[None])

        sums = self._exits.sum_strata(is_member)
        baseline = _ExitBaseline(self._exits, sums, len(self._page_names))
        estimates = baseline.estimate_exits(self._exits.test_groups, sums)
        yield _evaluate_losses("exit", self._exits, sums, estimates)

        for number, (step, trials) in enumerate(
            zip(self._funnel_steps, self._funnels, strict=True)
        ):
            sums = trials.sum_strata(is_member)
            estimates = baseline.estimate_exits(trials.test_groups, sums, step.click_count)
            tests = _evaluate_losses("funnel", trials, sums, estimates)
            yield tests.with_columns(group=pl.lit(number, pl.Int64))

    def name_tests(self, tests: pl.DataFrame) -> pl.DataFrame:
        """Add the `goal` and `pages` of each of `tests`, and the `location` of the decision.

        All steps and paths whose last click is on the same page have the same location.
        """
        rows: list[tuple[str | None, list[str], str]] = []
        for kind, group, outcome in tests.select("kind", "group", "outcome").rows():
            if kind == "funnel":
                step = self._funnel_steps[group]
                rows.append((step.goal, step.labels, f"funnel {group}"))
            elif kind == "exit":
                rows.append((None, [self._page_names[group]], f"exit {group}"))
            else:
                path = self._paths[group] if kind == "path" else [group]
                pages = self._page_names[[*path, outcome]].to_list()
                rows.append((None, pages, f"click {path[-1]}"))
        schema = {name: SCHEMA[name] for name in ("goal", "pages")} | {"location": pl.String()}
        return tests.hstack(pl.DataFrame(rows, schema, orient="row"))


def _evaluate_losses(
    kind: str, trials: Trials, sums: GroupSums, estimates: FloatArray
) -> pl.DataFrame:
    """Add up the depth classes of each page, and test its share of outcome 1."""
    is_loss = trials.test_outcomes == 1
    pages, page_indices = np.unique(trials.test_groups // DEPTH_CLASS_COUNT, return_inverse=True)
    # A group in which nobody is lost has only the test of outcome 0, with the table mirrored.
    is_lossless = ~is_loss & ~np.isin(trials.test_groups, trials.test_groups[is_loss])

    def sum_pages(values: FloatArray, lossless_values: FloatArray | float = 0) -> FloatArray:
        totals = np.zeros((len(pages), *values.shape[:-1]))
        selected = values * is_loss + lossless_values * is_lossless
        np.add.at(totals, page_indices, np.moveaxis(selected, -1, 0))
        return np.moveaxis(totals, 0, -1)

    page_sums = GroupSums(
        weight=sum_pages(sums.weight, sums.weight),
        successes=sum_pages(sums.successes),
        other_successes=sum_pages(sums.other_successes),
        variance=sum_pages(sums.variance),
        counts=sum_pages(sums.counts, sums.counts[:, ::-1]),
    )
    return _evaluate_tests(kind, pages, np.ones_like(pages), page_sums, sum_pages(estimates))


def _evaluate_tests(
    kind: str, groups: IntArray, outcomes: IntArray, sums: GroupSums, estimates: FloatArray
) -> pl.DataFrame:
    """Test each of `sums` against the nearest of its `estimates`, which has a row per model."""
    is_testable = (sums.counts.sum(1).min(0) >= _MIN_TRIALS) & (sums.variance > 0)
    is_testable &= sums.counts.sum(0).min(0) >= _MIN_OUTCOMES
    sums = GroupSums(*(values[..., is_testable] for values in sums))
    estimates = estimates[:, is_testable]
    expected = np.clip(sums.successes, estimates.min(0), estimates.max(0))
    return pl.DataFrame(
        {
            "group": groups[is_testable],
            "outcome": outcomes[is_testable],
            "visitors": sums.counts[0].sum(0).astype(np.int64),
            "weight": sums.weight,
            "rate": sums.successes / sums.weight,
            "other_rate": sums.other_successes / sums.weight,
            "expected_rate": expected / sums.weight,
            "z": _compute_z_scores(sums.successes - expected, sums),
        }
    ).with_columns(kind=pl.lit(kind))


def _compute_z_scores(excess: FloatArray, sums: GroupSums) -> FloatArray:
    """Return `excess` in standard deviations, corrected for continuity and for small counts.

    The normal approximation overstates a rise in a small cell of the table. So the squared excess
    is replaced by the Poisson deviance of the smaller of the two cells that it raises.
    """
    (hits, misses), (other_hits, other_misses) = sums.counts
    observed = np.where(excess > 0, np.minimum(hits, other_misses), np.minimum(misses, other_hits))
    observed = np.maximum(observed, 1)
    corrected_excess = np.maximum(np.abs(excess) - 0.5, 0)
    expected = np.maximum(observed - corrected_excess, 0.5)
    deviance = np.maximum(2 * (observed * np.log(observed / expected) - observed + expected), 0)
    z_scores: FloatArray = np.sign(excess) * np.sqrt(deviance * expected / sums.variance)
    return z_scores
