"""Mixins for the filters and sessionizers that depend on more than one partition."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar

import polars as pl
from pydantic import Field, PrivateAttr

from wum.config.options import Duration
from wum.plugin.notes import Note
from wum.plugin.schemas import VISITOR_HOURS
from wum.plugin.stages.component import Column, Component

_Value = TypeVar("_Value")
_LEARNED_MARKER = "learned"

Learned: TypeAlias = Annotated[_Value | None, _LEARNED_MARKER]
"""The type of an option that a Learner decides if the user leaves it as None."""


@dataclass(frozen=True)
class Decision:
    """The option values that a Learner fitted to the whole log."""

    options: Mapping[str, Any]
    """Values for the options that the user left as None."""

    note: str = ""
    """A sentence that explains the decision to the site's owner."""

    pages: pl.DataFrame | None = None
    """Columns to join to the run's `pages` table on `page`."""

    is_conclusive: bool = field(default=False, compare=False)
    """For a `revisable` Learner: whether this decision replaces the stored one."""


class Learner(Component):
    """A mixin for a filter or sessionizer whose options depend on the whole log.

    If a Learned option is None, wum calls `summarise` on each partition, and then `decide` once.
    """

    lasting: ClassVar[bool] = False
    """True to store the decision for later runs, so that all periods have the same pages."""

    revisable: ClassVar[bool] = False
    """True to decide in every run. A conclusive decision then overrides the lasting one."""

    def get_undecided_options(self) -> list[str]:
        """Return the options that are None, among the Learned ones if the class marks any."""
        fields = type(self).model_fields
        learned_names = [
            name for name, field_info in fields.items() if _LEARNED_MARKER in field_info.metadata
        ]
        return [name for name in learned_names or fields if getattr(self, name) is None]

    def apply_decision(self, decision: Decision) -> Self:
        """Return a copy with the values that `decision` has for the undecided options."""
        option_names = [name for name in self.get_undecided_options() if name in decision.options]
        decided_options = {name: decision.options[name] for name in option_names}
        return self.model_validate(dict(self) | decided_options)

    @abstractmethod
    def summarise(self, rows: pl.DataFrame) -> Any:
        """Return a summary of one partition's `rows`: VIEWS for a ViewFilter, or HITS."""

    def summarise_earlier_pages(self, pages: pl.Series) -> Any:
        """Optional: return one more summary, from the page names of a series' earlier periods.

        `pages` is distinct, and lists later periods first.
        """

    @abstractmethod
    def decide(self, summaries: list[Any]) -> Decision:
        """Return values for the undecided options, from the `summaries` of all partitions."""

    def get_warning(self) -> Note | None:
        """Optional: return a note for the run, from the options after the decision."""
        return None


class HistoryReader(Component):
    """A mixin for a filter that depends on what a visitor requested before the mined period."""

    lookback: Duration = Field(
        timedelta(days=90), description="How far before the period earlier requests count."
    )
    _earlier_hours: pl.DataFrame = PrivateAttr(default_factory=VISITOR_HOURS.to_frame)

    @property
    def earlier_visitors(self) -> pl.Series:
        """The visitors with a hit within `lookback` that `match_earlier_hits` accepted."""
        return self._earlier_hours["visitor"]

    @property
    def earlier_hours(self) -> pl.DataFrame:
        """Each `visitor` of `earlier_visitors`, and the `hour` of the last accepted hit."""
        return self._earlier_hours

    def with_earlier_hours(self, hours: pl.DataFrame) -> Self:
        component = self.model_copy()
        component._earlier_hours = hours
        return component

    @abstractmethod
    def match_earlier_hits(self, hits: pl.DataFrame) -> Column:
        """Return a Boolean for each row of `hits`, which must depend on that row alone.

        `hits` has `visitor` and the stored columns, in any order. No filter has run on it.
        """
