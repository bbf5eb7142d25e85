"""The components that work on a run: analyses, predictors and reporters."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from wum.jit.types import IntArray
from wum.plugin.alerts import Alert
from wum.plugin.comparison import ComparisonTask
from wum.plugin.highlights import Highlight
from wum.plugin.run import Run
from wum.plugin.stages.component import Component


class Analysis(Component):
    """Adds tables to a run."""

    alert_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of highlight that `list_alerts` covers. Any other failure is an alert as it is."""

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> Any:
        """Optional: return a summary of one partition's `hits` and `views` in the period."""

    def collect_facts(self, hits: pl.DataFrame, views: pl.DataFrame) -> pl.DataFrame | None:
        """Optional: return facts about one partition, as rows with a `time`, for `run.history`.

        It is also called for earlier hits that no run has covered.
        """
        return None

    @abstractmethod
    def analyse(self, run: Run, summaries: list[Any]) -> Mapping[str, pl.DataFrame]:
        """Return tables by name, from `run` and the `summaries` of all partitions.

        `run` includes the tables of earlier analyses. Reusing a table's name appends rows to it.
        A table `sessions`, with a row for each session, adds its columns to that of the run.
        """

    def list_highlights(self, run: Run) -> Iterable[Highlight]:
        """Optional: return the items for the report's first screen, from the finished `run`."""
        return []

    def describe_run(self, run: Run) -> Iterable[str]:
        """Optional: return sentences for the last line of `wum run`, from the finished `run`."""
        return []

    def list_alerts(self, runs: Sequence[Run]) -> Iterable[Alert]:
        """Optional: return the faults in `runs`, which are one run or recent periods in order."""
        return []

    def measure_changes(self, run: Run, task: ComparisonTask) -> pl.DataFrame | None:
        """Optional: return rows for `wum compare`, each with a `measure` and a `summary`."""
        return None


class Predictor(Component):
    """Predicts a session's next page. Pages and the outcomes LEAVE and GAP are integer ids."""

    @abstractmethod
    def train(self, trails: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
        """Return the model as tables by name, from `trails`: non-empty TRAILS, oldest first."""

    @abstractmethod
    def predict(
        self, model: Mapping[str, pl.DataFrame], clicks: pl.DataFrame, rows: IntArray, limit: int
    ) -> pl.DataFrame:
        """Return GUESSES from `model` for the outcome after each index in `rows` of `clicks`.

        `clicks` is a frame of CLICKS, and a prediction may use its session only up to that index.
        Include at least LEAVE and the `limit` most probable known outcomes, in any order.
        """


class Reporter(Component):
    """Renders a run as a report."""

    suffix: ClassVar[str]

    @abstractmethod
    def render(self, run: Run) -> str:
        """Return the complete report of `run`."""

    def render_period(self, run: Run, previous_period: str | None, next_period: str | None) -> str:
        """Optional: return the report of `run` in a series, given the adjacent reports' periods."""
        return self.render(run)

    def render_index(self, runs: Sequence[Run]) -> str | None:
        """Optional: return an index page for `runs`. Each report's file is named by its period."""
        return None

    def render_host_index(self, runs: Sequence[Run]) -> str | None:
        """Optional: return an index page for `runs`, one per host. Each host has a directory."""
        return None
