"""Corrections to the Markov baseline, for two effects of links that a first-order model misses.

- Visitors who read through a menu, list or series open many pairs of its pages.
- Pages that are linked only for a time, such as news, share sessions with their contemporaries.

Each is measured by stratifying the sessions, as in the Cochran-Mantel-Haenszel test.
"""

import math
from functools import reduce

import numpy as np
import polars as pl

import wum
from wum.columnar import GAP_ID
from wum.jit.types import Int32Array, IntArray
from wum_plugins.analyses.findings.rule_clustering import UNCLUSTERED
from wum_plugins.analyses.findings.rule_sides import SIDES, SideIndex
from wum_plugins.common.session_arrays import compute_offsets, flatten_ids

_TIME_STRATUM_COUNT = 32
_MIN_LINK_SESSIONS = 2
_MIN_SERIES_PAGES = 4
_MIN_SERIES_SHARE = 0.5
_MIN_EXPLAINED_SHARE = 2 / 3
_MAX_SAMPLED_SESSIONS = 200


def correct_expected_support(
    rules: pl.DataFrame, leader_rows: IntArray, links: pl.DataFrame, run: wum.Run
) -> pl.DataFrame:
    """Raise `expected` by the strongest confounder's factor. Set it to null if UNCLUSTERED.

    A cluster describes one behaviour, so the factor of its leader applies to all its rules.
    `links` is the result of `MarkovBaseline.count_links`.
    """
    stratifier = _Stratifier(run, links)
    left_index, right_index = (SideIndex(rules, side, run) for side in SIDES)
    inflations = {
        row: stratifier.compute_inflation(left_index.get_pages(row), right_index.get_pages(row))
        for row in set(leader_rows.tolist()) - {UNCLUSTERED}
    }
    inflation = pl.Series(map(inflations.get, leader_rows.tolist()), dtype=pl.Float64)
    # The model's estimate vanishes for distant pages of a series, so independence is the minimum.
    independent = pl.col("left_support") / run.about.sessions * pl.col("right_support")
    expected = pl.max_horizontal("expected", independent) * inflation
    return rules.with_columns(expected=expected.clip(upper_bound=pl.col("support")))


class _Stratifier:
    """The sessions of two or more views, indexed by session and by page."""

    def __init__(self, run: wum.Run, links: pl.DataFrame) -> None:
        sessions = run.tables["sessions"].select("start", "pages")
        sessions = sessions.filter(pl.col("pages").list.len() > 1)
        self._page_count, self._session_count = len(run.tables["pages"]), len(sessions)
        # Sessions are sorted by start time. Those without a time form one stratum.
        stratum_count = _TIME_STRATUM_COUNT if sessions["start"].count() else 1
        self._time_strata = np.arange(len(sessions)) * stratum_count // len(sessions)
        pages = flatten_ids(sessions["pages"])
        session_ids = np.arange(len(sessions), dtype=np.int32).repeat(sessions["pages"].list.len())
        is_first_view = wum.firsts(session_ids, pages + 1) == np.arange(len(pages))
        is_first_view &= pages != GAP_ID
        self._pages, session_ids = pages[is_first_view], session_ids[is_first_view]
        self._session_offsets = compute_offsets(np.bincount(session_ids, minlength=len(sessions)))
        self._page_offsets, order = wum.group(self._pages, self._page_count)
        self._sessions_by_page = session_ids[order]
        links = links.filter(pl.col("sessions") >= _MIN_LINK_SESSIONS)
        self._sources, self._targets, self._link_counts = (column.to_numpy() for column in links)

    def compute_inflation(self, left_pages: IntArray, right_pages: IntArray) -> float:
        """Return the factor, at least 1, by which a confounder raises a rule's expected support."""
        left, right = self._find_sessions(left_pages), self._find_sessions(right_pages)
        rule_pages, joint = (
            np.append(left_pages, right_pages),
            self._intersect_sessions(left, right),
        )
        stratifications = [
            self._count_viewed_pages(np.setdiff1d(pages, rule_pages))
            for pages in (
                self._find_menu_entries(rule_pages),
                self._find_series_pages(rule_pages, joint),
            )
            if len(pages)
        ]
        if self._time_strata[-1]:
            stratifications.append(self._time_strata)
        lift = max([1.0, *(_compute_lift(strata, left, right) for strata in stratifications)])
        # If the pages share sessions for that reason, their order is only the order of the menu.
        explained_share = lift * len(left) * len(right) / self._session_count / len(joint)
        return math.inf if lift > 1 and explained_share >= _MIN_EXPLAINED_SHARE else lift

    def _find_menu_entries(self, rule_pages: IntArray) -> IntArray:
        """Return the link targets of the page whose weakest link to `rule_pages` is strongest."""
        link_counts = np.zeros((len(rule_pages), self._page_count))
        for index, page in enumerate(rule_pages):
            is_inlink = self._targets == page
            link_counts[index, self._sources[is_inlink]] = self._link_counts[is_inlink]
            link_counts[index, page] = np.inf  # The menu may be on one of `rule_pages`.
        strengths = link_counts.min(axis=0)
        entries: IntArray = self._targets[(self._sources == strengths.argmax()) & strengths.any()]
        return entries

    def _find_series_pages(self, rule_pages: IntArray, session_ids: Int32Array) -> IntArray:
        """Return the other pages that most of `session_ids` view, if there are enough of them."""
        sample = session_ids[:: math.ceil(len(session_ids) / _MAX_SAMPLED_SESSIONS)]
        offsets = self._session_offsets
        viewed_pages = [self._pages[offsets[session] : offsets[session + 1]] for session in sample]
        pages, counts = np.unique(np.concatenate(viewed_pages), return_counts=True)
        pages = np.setdiff1d(pages[counts >= _MIN_SERIES_SHARE * len(sample)], rule_pages)
        return pages if len(pages) >= _MIN_SERIES_PAGES else pages[:0]

    def _get_sessions(self, page: int) -> Int32Array:
        start, end = self._page_offsets[page : page + 2]
        session_ids: Int32Array = self._sessions_by_page[start:end]
        return session_ids

    def _find_sessions(self, pages: IntArray) -> Int32Array:
        """Return the sorted ids of the sessions that view all of `pages`."""
        return reduce(self._intersect_sessions, map(self._get_sessions, pages))

    def _intersect_sessions(self, first: Int32Array, second: Int32Array) -> Int32Array:
        is_in_first = np.zeros(self._session_count, bool)
        is_in_first[first] = True
        return second[is_in_first[second]]

    def _count_viewed_pages(self, pages: IntArray) -> IntArray:
        """Return how many of `pages` each session views."""
        session_ids = np.concatenate([np.empty(0, np.int32), *map(self._get_sessions, pages)])
        return np.bincount(session_ids, minlength=self._session_count)


def _compute_lift(strata: IntArray, left: Int32Array, right: Int32Array) -> float:
    """Return the lift of two sets of session ids, if they were independent within each stratum."""
    sizes = np.bincount(strata)
    left_shares, right_shares = (
        np.bincount(strata[session_ids], minlength=len(sizes)) / len(session_ids)
        for session_ids in (left, right)
    )
    return float(len(strata) * (left_shares * right_shares / sizes.clip(1)).sum())
