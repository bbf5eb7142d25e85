"""What each visitor did after a page, a path or a funnel step, grouped into comparable strata."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, FloatArray, IntArray
from wum_plugins.analyses.audience.journeys import Journeys

# The class of each depth: the entry page, and then ranges that double.
_DEPTH_CLASSES = np.array([0, 1, 1, 2, 2, 2, 2, 3])
DEPTH_CLASS_COUNT = 4

_MAX_GROUPS = 200
_MIN_GROUP_VISITORS = 60
_MAX_PATH_LENGTH = 3
_MIN_ENTRY_TRIALS = 8
_MAX_INSTANT_SHARE = 0.2


class GroupSums(NamedTuple):
    """The Cochran–Mantel–Haenszel sums of a segment against the rest, by group and outcome.

    Rates are weighted by stratum, so `successes / weight` and `other_successes / weight` refer to
    the same mix of entry pages and depths.
    """

    weight: FloatArray
    successes: FloatArray
    other_successes: FloatArray
    variance: FloatArray
    """The variance of `successes - other_successes` if the segment does not differ."""

    counts: FloatArray
    """The unweighted table, indexed by [is the rest, is a failure, test]."""


@dataclass(frozen=True)
class Trials:
    """One trial per visitor and group. A group is a page, a path or a step of a funnel.

    A stratum has the trials of one group, entry page and depth class. A cell has those of one
    stratum and outcome, and a test has the cells of one group and outcome.
    """

    sessions: IntArray
    cells: IntArray
    """Both are indexed by trial."""

    cell_strata: IntArray
    cell_tests: IntArray
    cell_sizes: IntArray
    stratum_groups: IntArray
    test_groups: IntArray
    test_outcomes: IntArray

    @classmethod
    def from_views(
        cls, index: "ViewIndex", rows: IntArray, groups: IntArray, outcomes: IntArray
    ) -> Self:
        """Return a trial for each of the `rows` of `index`."""
        sessions, page_count = index.sessions[rows], len(index.page_names)
        origins, _ = wum.factorize(groups * page_count + index.entry_pages[sessions])
        # A stratum of one trial has no information, so a group's rare entry pages are pooled.
        origins = np.where(np.bincount(origins)[origins] < _MIN_ENTRY_TRIALS, -1 - groups, origins)
        strata, stratum_rows = wum.factorize(
            origins * DEPTH_CLASS_COUNT + index.depth_classes[rows]
        )
        cells, cell_rows = wum.factorize(strata.astype(np.int64) << 32 | outcomes)
        tests, test_cells = wum.factorize(groups[cell_rows] << 32 | outcomes[cell_rows])
        test_rows = cell_rows[test_cells]
        return cls(
            sessions=sessions,
            cells=cells.astype(np.intp),
            cell_strata=strata[cell_rows].astype(np.intp),
            cell_tests=tests.astype(np.intp),
            cell_sizes=np.bincount(cells),
            stratum_groups=groups[stratum_rows],
            test_groups=groups[test_rows],
            test_outcomes=outcomes[test_rows],
        )

    def sum_strata(self, is_member: BoolArray) -> GroupSums:
        """Compare the trials of the sessions where `is_member` is True with the others."""
        hits = np.bincount(self.cells[is_member[self.sessions]], minlength=len(self.cell_sizes))
        sizes = np.bincount(self.cell_strata, self.cell_sizes)
        member_sizes = np.bincount(self.cell_strata, hits)
        member_shares = member_sizes / sizes
        weights = member_sizes * (1 - member_shares)

        cells = np.flatnonzero((weights > 0)[self.cell_strata])
        strata, tests = self.cell_strata[cells], self.cell_tests[cells]
        hits, totals, size = hits[cells], self.cell_sizes[cells], sizes[strata]

        def sum_cells(values: FloatArray | IntArray) -> FloatArray:
            return np.bincount(tests, values, len(self.test_groups)).astype(np.float64)

        def sum_groups(values: FloatArray | IntArray) -> FloatArray:
            sums = np.bincount(self.stratum_groups, values * (weights > 0))
            return sums[self.test_groups].astype(np.float64)

        successes = np.array([sum_cells(hits), sum_cells(totals - hits)])
        trial_counts = np.array([sum_groups(member_sizes), sum_groups(sizes - member_sizes)])
        return GroupSums(
            weight=sum_groups(weights),
            successes=sum_cells(hits * (1 - member_shares[strata])),
            other_successes=sum_cells((totals - hits) * member_shares[strata]),
            variance=sum_cells(weights[strata] * totals * (size - totals) / (size * (size - 1))),
            counts=np.stack([successes, trial_counts - successes], axis=1),
        )


class FunnelStep(NamedTuple):
    goal: str
    labels: list[str]
    """The texts of this step and of the next one."""

    rows: IntArray
    """The view with which each visitor first reached this step."""

    is_lost: BoolArray
    click_count: float
    """The mean number of clicks to the next step."""


class ViewIndex:
    """The views of `journeys` as arrays, from which the trials are selected."""

    def __init__(self, journeys: Journeys) -> None:
        self._views = views = journeys.views
        codes, names = wum.distinct(views["page"])
        self.page_names, self.pages = names.to_series(), codes.astype(np.int64)
        self.sessions = views["session"].to_numpy().astype(np.intp)
        depths = views["depth"].to_numpy()
        self.depth_classes = _DEPTH_CLASSES.take(depths, mode="clip")
        self.entry_pages = self.pages[depths == 0]
        self._is_last = np.roll(depths == 0, -1)
        self._visitors = journeys.sessions["visitor"].to_numpy()[self.sessions]
        self._is_instant = views["instant"].to_numpy()
        self._is_logged = ~views["inferred"].to_numpy()

        first_rows = wum.firsts(self._visitors, self.pages)
        self._first_rows = np.flatnonzero((first_rows == np.arange(len(views))) & self._is_logged)
        counts = np.bincount(self.pages[self._first_rows], minlength=len(names))
        # A prefetched page is logged before it is viewed, so what follows it is uncertain.
        self._is_tested = _match_common(counts)[self.pages] & ~self._is_instant[first_rows]

    def select_exits(self) -> Trials:
        """Return each first view of a page. Its outcome is 1 if the session ends there.

        A group is a page and a depth class.
        """
        rows = self._first_rows[self._is_tested[self._first_rows]]
        groups = self.pages[rows] * DEPTH_CLASS_COUNT + self.depth_classes[rows]
        return Trials.from_views(self, rows, groups, self._is_last[rows].astype(np.int64))

    def select_clicks(self) -> Trials:
        """Return each first click on a page. Its outcome is the page that it leads to."""
        rows = self._click_rows
        rows = rows[wum.firsts(self._visitors[rows], self.pages[rows]) == np.arange(len(rows))]
        return Trials.from_views(self, rows, self.pages[rows], self.pages[rows + 1])

    def select_path_clicks(self) -> tuple[Trials, list[list[int]]]:
        """Return each first click after a common path, and the page ids of each group's path.

        A path has from two to _MAX_PATH_LENGTH pages, and the click is on the last one.
        """
        rows, codes = self._click_rows, self.pages[self._click_rows]
        trial_rows, groups, paths = [], [], list[list[int]]()
        for length in range(2, _MAX_PATH_LENGTH + 1):
            # Row -1 is a session's last, so it has no link.
            is_extended = self._has_link[rows - length + 1]
            rows = rows[is_extended]
            keys = codes[is_extended] << 32 | self.pages[rows - length + 1]
            codes = wum.factorize(keys)[0].astype(np.int64)
            is_first = wum.firsts(self._visitors[rows], codes) == np.arange(len(rows))
            is_common = _match_common(np.bincount(codes[is_first]))[codes]
            rows, codes, is_first = rows[is_common], codes[is_common], is_first[is_common]
            path_ids, first_indices = wum.factorize(codes[is_first])
            trial_rows.append(rows[is_first])
            groups.append(path_ids.astype(np.int64) + len(paths))
            ends = trial_rows[-1][first_indices] + 1
            paths += [self.pages[end - length : end].tolist() for end in ends]
        rows = np.concatenate(trial_rows)
        return Trials.from_views(self, rows, np.concatenate(groups), self.pages[rows + 1]), paths

    @cached_property
    def _has_link(self) -> BoolArray:
        """Whether each view leads to the next one, by a link that is not prefetched.

        The log misplaces the click on a link that some browsers prefetch.
        """
        has_link = ~np.roll(self._views["follows_gap"].to_numpy(), -1) & ~self._is_last
        has_link &= self.pages != np.roll(self.pages, -1)
        rows = np.flatnonzero(has_link & np.roll(self._is_logged, -1))
        links, _ = wum.factorize(self.pages[rows] << 32 | self.pages[rows + 1])
        instant_shares = np.bincount(links, self._is_instant[rows + 1]) / np.bincount(links)
        has_link[rows] = (instant_shares <= _MAX_INSTANT_SHARE)[links]
        return np.asarray(has_link)

    @cached_property
    def _click_rows(self) -> IntArray:
        return np.flatnonzero(self._has_link & np.roll(self._is_logged, -1) & self._is_tested)

    def add_view_rows(self, trace: pl.DataFrame, run_sessions: pl.Series) -> pl.DataFrame:
        """Return the result of `trace_sessions`, sorted by the `row` of each step in this index.

        The row of a gap or a submission is that of the view before it. `run_sessions` is the result
        of `Journeys.find_run_sessions`.
        """
        starts = np.flatnonzero(np.roll(self._is_last, 1))
        bounds = pl.DataFrame(
            {"session": run_sessions, "first": starts, "last": np.flatnonzero(self._is_last)}
        )
        is_submission = wum.per_value(
            lambda pages: pages.str.starts_with(wum.SUBMISSION_PREFIX), trace["page"]
        )
        trace = trace.with_columns(is_view=~is_submission.fill_null(True))
        trace = bounds.join(trace, "session", maintain_order="left_right")
        view_count = pl.col("is_view").cum_sum().cast(pl.Int64)
        is_start = pl.Series(wum.run_starts(trace["session"].to_numpy()))
        earlier_count = pl.when(is_start).then(view_count - pl.col("is_view")).forward_fill()
        row = pl.col("first") + view_count - earlier_count - 1
        return trace.with_columns(row=row.clip("first", "last"))

    def iterate_funnel_steps(
        self, goal: str, labels: list[str], step_rows: list[IntArray]
    ) -> Iterator[FunnelStep]:
        """Yield each step but the last. `step_rows` has the sorted views that reach each step."""
        # For each session, the row at which it reaches a later step.
        next_rows = np.full(len(self.entry_pages), -1)
        for step, ends in reversed(list(enumerate(step_rows))):
            rows = ends[wum.run_starts(self.sessions[ends])]
            first_rows = rows[wum.run_starts(self._visitors[rows])]
            later_rows = next_rows[self.sessions[first_rows]]
            if not (is_lost := later_rows < 0).all():
                click_count = max(1, float((later_rows - first_rows)[~is_lost].mean()))
                yield FunnelStep(goal, labels[step : step + 2], first_rows, is_lost, click_count)
            next_rows[self.sessions[rows]] = rows


def _match_common(visitor_counts: IntArray) -> BoolArray:
    """Return whether each count is among the _MAX_GROUPS largest, and large enough to test."""
    min_count = max([_MIN_GROUP_VISITORS, *np.sort(visitor_counts)[-_MAX_GROUPS:][:1]])
    is_common: BoolArray = visitor_counts >= min_count
    return is_common
