"""The components that turn requests into sessions: filters and the sessionizer."""

from abc import abstractmethod
from typing import Any, ClassVar

import polars as pl
from pydantic import Field

from wum.columnar.distinct_values import per_value
from wum.plugin.schemas import Role
from wum.plugin.stages.component import Column, Component


class Filter(Component):
    """The base of HitFilter, Labeller, VisitorMerger, SessionLabeller and ViewFilter.

    Each call receives one partition, which has all rows of a subset of the visitors.
    """

    role: ClassVar[Role] = "other"
    """The category of the dropped rows. wum writes it to the column `role`."""

    keeps_lines: ClassVar[bool] = False
    """For the role `other`: True if `wum filter` should print the dropped rows of a person."""

    def match_undecided(self, rows: pl.DataFrame) -> Column | None:
        """Optional: return True for each of `rows` that may be either a person's or a bot's.

        Where `keep` drops such a row, its role is `undecided` instead of the filter's `role`.
        """
        return None


class HitFilter(Filter):
    """Drops requests, before sessionization."""

    @abstractmethod
    def keep(self, hits: pl.DataFrame) -> Column:
        """Return a Boolean for each row of `hits`, a frame of HITS. False drops the row.

        Null keeps the row, unlike in Polars' `filter`. To drop it, use `fill_null(False)`.
        """


class ValueFilter(HitFilter):
    """Drops requests by a Python predicate on one text column, called once per distinct value."""

    column: ClassVar[str] = "path"

    @abstractmethod
    def keep_value(self, value: str) -> bool:
        """Return False to drop the requests whose `column` is `value`. Null values are kept."""

    def keep(self, hits: pl.DataFrame) -> Column:
        def evaluate_values(values: pl.Series) -> pl.Series:
            results = [value is None or self.keep_value(value) for value in values]
            if None in results:
                raise TypeError("keep_value must return True or False, not None")
            return pl.Series(list(map(bool, results)), dtype=pl.Boolean)

        return per_value(evaluate_values, hits[self.column])


class Labeller(Filter):
    """Sets label columns, such as the page of a request or the hit that referred to it."""

    provides: ClassVar[tuple[str, ...]] = ()
    """The columns that `label` sets. A name that is not in LABELS is added to hits and views."""

    @abstractmethod
    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each row of `hits`, with columns from LABELS or `provides`."""


class VisitorMerger(Filter):
    """Finds the visitors who are one person, across all partitions.

    The earlier labellers that provide `parent` then run again on each merged visitor's hits.
    """

    @abstractmethod
    def summarise(self, hits: pl.DataFrame) -> Any:
        """Return a summary of one partition's `hits`, a frame of HITS."""

    @abstractmethod
    def pair_visitors(self, summaries: list[Any]) -> pl.DataFrame:
        """Return the visitor ids `earlier` and `later` of each pair to merge. Pairs may chain."""


class SessionLabeller(Filter):
    """Adds attributes to sessions, after sessionization and before the view filters."""

    provides: ClassVar[tuple[str, ...]] = ()
    """The attributes that `label` sets. Each becomes a column of the views and of `sessions`."""

    @abstractmethod
    def label(self, entries: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
        """Return the columns in `provides`, with a row for each row of `entries`.

        `entries` has each session's first row of VIEWS, and its `hit` is a row index in `hits`.
        """


class ViewFilter(Filter):
    """Drops page views, after sessionization."""

    leave_gap: bool = Field(
        True, description="Replace a dropped view by a gap, which no sequence spans."
    )

    @abstractmethod
    def keep(self, views: pl.DataFrame) -> Column:
        """Return a Boolean for each row of `views`, a frame of VIEWS. False drops the row.

        Null keeps the row, unlike in Polars' `filter`. To drop it, use `fill_null(False)`.
        """


class Sessionizer(Component):
    """Groups the kept hits into sessions."""

    @abstractmethod
    def sessionize(self, hits: pl.DataFrame) -> pl.DataFrame:
        """Return rows of STEPS in click order, from `hits`, a partition of HITS.

        The value of `session` changes where a visitor starts a new session.
        """
