"""Lookup between rules and the pages on their sides."""

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, IntArray

SIDES = ("left", "right")


def explode_pages(rules: pl.DataFrame, column: str, run: wum.Run) -> pl.DataFrame:
    """Return each `page` of the sequences in `column`, with the `row` of its rule."""
    members = rules.select(column).with_row_index("row").explode(column, empty_as_null=False)
    pages = run.tables["sequences"]["pages"].gather(members[column])
    return members.select("row", page=pages).explode("page", empty_as_null=False)


class SideIndex:
    """The pages on one side of every rule, indexed by rule and by page."""

    def __init__(self, rules: pl.DataFrame, side: str, run: wum.Run) -> None:
        self._rule_count = len(rules)
        self._rows, self._pages = explode_pages(rules, side, run).to_numpy().T
        self._offsets, order = wum.group(self._pages, len(run.tables["pages"]))
        self._rows_by_page = self._rows[order]

    def get_pages(self, row: int) -> IntArray:
        start, end = np.searchsorted(self._rows, np.array([row, row + 1], np.uint32))
        pages: IntArray = self._pages[start:end]
        return pages

    def match_rules(self, pages: IntArray) -> BoolArray:
        """Return whether each rule has any of `pages` on this side."""
        mask = np.zeros(self._rule_count, bool)
        for page in pages:
            mask[self._rows_by_page[self._offsets[page] : self._offsets[page + 1]]] = True
        return mask
