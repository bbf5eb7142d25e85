"""Each session's progress towards a goal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

import wum

_MIN_REQUIRED_SHARE = 0.9
_MIN_REQUIRED_VISITORS = 5

_SESSION, _PAGE = pl.col("session"), pl.col("page")


@dataclass(frozen=True)
class GoalProgress:
    step_texts: list[str]
    actions: pl.DataFrame
    """The result of `PathPattern.trace_sessions` up to each session's first conversion.

    It also has `visitor`, `converts` for the row that completes the last step, and `converted`,
    which is True in every row of a session that converts.
    """

    @classmethod
    def from_run(cls, run: wum.Run, pattern: wum.PathPattern) -> Self:
        step_texts, visitors = pattern.list_steps(), run.tables["sessions"]["visitor"]
        actions = pattern.trace_sessions(run).with_columns(
            converts=pl.col("step") == len(step_texts)
        )
        is_after_goal = pl.col("converts").shift() & (_SESSION.shift() == _SESSION)
        actions = actions.filter(~is_after_goal.fill_null(False))
        session_ids = actions["session"].to_numpy()
        is_converted = np.zeros(len(visitors), bool)
        is_converted[session_ids[actions["converts"].to_numpy()]] = True
        actions = actions.with_columns(
            _SESSION.set_sorted(), visitors[session_ids], converted=is_converted[session_ids]
        )
        return cls(step_texts, actions)

    @cached_property
    def last_actions(self) -> pl.DataFrame:
        """The last row of each session."""
        return self.actions.filter(_SESSION.ne_missing(_SESSION.shift(-1)))

    @cached_property
    def conversions(self) -> pl.DataFrame:
        return self.last_actions.filter("converts")

    @cached_property
    def required_pages(self) -> pl.Series:
        """The pages that nearly all converting visitors view first, in their usual order."""
        visitor_count = self.conversions["visitor"].n_unique()
        views = self.actions.filter("converted", ~pl.col("converts"), _PAGE.is_not_null())
        pages = (
            views.with_columns(distance=pl.int_range(pl.len(), 0, -1).over("session"))
            .group_by("page", "visitor")
            .agg(pl.min("distance"))
            .group_by(_PAGE.cast(pl.String))
            .agg(pl.mean("distance"), visitors=pl.len())
            .filter(
                pl.col("visitors")
                >= max(_MIN_REQUIRED_SHARE * visitor_count, _MIN_REQUIRED_VISITORS)
            )
        )
        return pages.sort("distance", "page", descending=[True, False])["page"]

    def match_pages(self, pages: pl.Series) -> pl.Series:
        """Return whether the page of each action is in `pages`."""
        return self.actions["page"].is_in(pages.cast(pl.Categorical).implode()).fill_null(False)
