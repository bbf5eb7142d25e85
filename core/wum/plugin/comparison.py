"""The question that `wum compare` passes to the analyses."""

from dataclasses import dataclass
from datetime import date

import polars as pl


@dataclass(frozen=True)
class ComparisonTask:
    """Two ranges of local dates, and what to compare between them."""

    before: list[date]
    after: list[date]
    """Consecutive dates in ascending order. All are later than those of `before`."""

    goal: str | None = None
    """The name of the only goal to compare."""

    matches: pl.Series | None = None
    """For a path pattern, whether each session matches it. The name of the Series is its text."""
