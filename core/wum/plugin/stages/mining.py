"""The components that turn sessions into scored rules."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from wum.plugin.stages.component import Column, Component


@dataclass(frozen=True)
class Language:
    """The frequent sequences, and where they occur."""

    sequences: pl.DataFrame
    """Rows of SEQUENCES. A sequence's id is its row number."""

    occurrences: pl.DataFrame
    """Rows of OCCURRENCES: one for each session that contains a sequence."""


class Grammar(Component):
    """Defines the sequences of pages that a session contains."""

    @abstractmethod
    def sequences(
        self, clicks: pl.DataFrame, pages: pl.Series, min_support: int, max_length: int
    ) -> Language:
        """Return the sequences of up to `max_length` pages in at least `min_support` sessions.

        `clicks` is a frame of CLICKS, and `pages` has the name of each page id.
        """

    def compute_measures(self, clicks: pl.DataFrame) -> Mapping[str, float]:
        """Optional: return figures by name, such as the entropy of the grammar of `clicks`."""
        return {}

    def describe_sessions(
        self, sessions: Sequence[Sequence[str]], max_length: int
    ) -> Iterable[str]:
        """Optional: return the lines that `wum grammar` prints for `sessions` of page names."""
        return []


@dataclass(frozen=True)
class MiningTask:
    """A miner's input. Each sequence id is an item."""

    occurrences: pl.DataFrame
    """Rows of OCCURRENCES."""

    contained: pl.DataFrame
    """Pairs of sequences, `outer` and `inner`, that no itemset may contain together."""

    min_support: int
    max_items: int

    limit: int
    """Raise TooManyError if there are more itemsets than this."""

    passes: list[dict[str, Any]] = field(default_factory=list)
    """A miner may append a record of each pass here, to be stored with the run."""


class Miner(Component):
    """Finds the sets of sequences that frequently occur in the same session."""

    @abstractmethod
    def mine(self, task: MiningTask) -> pl.DataFrame:
        """Return a row of ITEMSETS for each frequent set in `task` of 2 to `max_items` items."""


class Scorer(Component):
    """Adds a column to the rules, under its own name."""

    @abstractmethod
    def score(self, rules: pl.DataFrame, sessions: int) -> Column:
        """Return a number for each row of `rules`, given the total number of `sessions`.

        `rules` has the session counts `support`, `left_support` and `right_support`.
        """
