"""Planted differences in how a segment of the visits behaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from wum.jit.types import BoolArray, Int64Array


@dataclass(frozen=True)
class SegmentDifference:
    """With `probability`, a visit whose `attribute` is `value` goes from `source` to `target`.

    A `source` of None is the entry, and `*` is every page. A `target` of None ends the visit.
    """

    attribute: str
    value: str
    source: str | None
    target: str | None
    probability: float
    previous: str | None = None
    """If set, the click changes only when the visit has just come to `source` from this page."""


class SegmentOverrides:
    """Overrides the choices of `arrivals`. Without `differences`, it draws nothing."""

    def __init__(
        self,
        differences: Sequence[SegmentDifference],
        page_names: list[str],
        arrivals: pl.DataFrame,
        rng: np.random.Generator,
    ) -> None:
        self._differences, self._page_names = differences, page_names
        self._arrivals, self._rng = arrivals, rng

    def override_entries(self, pages: Int64Array) -> None:
        for difference in self._differences:
            if difference.source is None and difference.target:
                is_affected = self._sample_visits(difference, np.arange(len(pages)), pages)
                pages[is_affected] = self._page_names.index(difference.target)

    def sample_exits(self, visit_indices: Int64Array, pages: Int64Array) -> BoolArray:
        is_exiting = np.zeros(len(pages), bool)
        for difference in self._differences:
            if difference.target is None:
                is_exiting |= self._sample_visits(difference, visit_indices, pages)
        return is_exiting

    def override_clicks(
        self,
        visit_indices: Int64Array,
        previous_pages: Int64Array,
        sources: Int64Array,
        targets: Int64Array,
    ) -> None:
        for difference in self._differences:
            if difference.source and difference.target:
                is_affected = self._sample_visits(difference, visit_indices, sources)
                if difference.previous:
                    is_affected &= previous_pages == self._page_names.index(difference.previous)
                targets[is_affected] = self._page_names.index(difference.target)

    def _sample_visits(
        self, difference: SegmentDifference, visit_indices: Int64Array, pages: Int64Array
    ) -> BoolArray:
        is_member = (self._arrivals[difference.attribute] == difference.value).to_numpy()
        is_affected: BoolArray = is_member[visit_indices]
        is_affected &= self._rng.random(len(pages)) < difference.probability
        if difference.source and difference.source != "*":
            is_affected &= pages == self._page_names.index(difference.source)
        return is_affected
