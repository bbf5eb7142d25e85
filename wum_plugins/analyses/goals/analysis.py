"""The analysis that counts goals."""

import logging
from collections.abc import Iterator
from typing import Annotated

import polars as pl
from pydantic import Field

import wum
from wum_plugins.analyses.goals import funnels, rates
from wum_plugins.analyses.goals.drivers import DRIVERS, find_drivers
from wum_plugins.analyses.goals.progress import GoalProgress
from wum_plugins.analyses.goals.suggestions import suggest_goals

_LOG = logging.getLogger("wum")


class GoalsAnalysis(wum.Analysis):
    """How many sessions reach each goal, by which paths, and where the others drop out."""

    name = "goals"
    uses = ("submitted",)

    goals: Annotated[dict[str, str], wum.Setting("goals")] = Field(
        {}, description="The path pattern of each goal, by name."
    )

    def model_post_init(self, context: object) -> None:
        """Parse the patterns now, so that an invalid one is reported before any log is read."""
        self._parse_patterns()

    def _parse_patterns(self) -> dict[str, wum.PathPattern]:
        return {name: wum.PathPattern(text) for name, text in self.goals.items()}

    def analyse(self, run: wum.Run, summaries: list[None]) -> dict[str, pl.DataFrame]:
        if not self.goals:
            return {"goal_suggestions": suggest_goals(run)}
        results, step_texts, reached_names = {}, [], []
        for name, pattern in self._parse_patterns().items():
            progress = GoalProgress.from_run(run, pattern)
            results[name] = _analyse_goal(run, name, progress)
            step_texts += progress.step_texts
            reached_names.append(pl.when(progress.last_actions["converts"]).then(pl.lit(name)))
            # A series reports a misspelt name in its first period, not in each quiet one.
            if progress.conversions.is_empty() and run.previous is None:
                for sentence in pattern.describe_unmatched_pages(run):
                    _LOG.warning("Goal %s: %s", name, sentence)
        tables = {
            table: pl.concat(
                result[table].select(pl.repeat(name, pl.len()).alias("goal"), pl.all())
                for name, result in results.items()
            )
            for table in next(iter(results.values()))
        }
        tables["sessions"] = pl.select(goals=pl.concat_list(reached_names).list.drop_nulls())
        # The owner wrote the patterns, so a report may quote them.
        return tables | {"public_urls": pl.DataFrame({"url": step_texts})}

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        """Yield the first goal that any visitor reached."""
        if self.goals:
            for visitors in run["goals"].filter(pl.col("visitors") > 0)["visitors"][:1]:
                yield wum.Highlight(kind="goal", visitors=visitors, table="goals", level="fact")


def _analyse_goal(run: wum.Run, name: str, progress: GoalProgress) -> dict[str, pl.DataFrame]:
    """Return the rows of each table for the goal `name`."""
    conversion_count, session_count = len(progress.conversions), len(progress.last_actions)
    totals = {
        "sessions": conversion_count,
        "rate": conversion_count / max(session_count, 1),
        "visitors": progress.conversions["visitor"].n_unique(),
    }
    funnel = funnels.build_funnel(progress)
    is_reliable = run.about.has_reliable_journeys
    is_converted = progress.last_actions["converts"]
    if not is_reliable:
        funnel = funnel.with_columns(lost=pl.lit(None, pl.Int64))
    return {
        "goals": pl.DataFrame([totals]),
        "goal_funnels": funnel,
        "goal_pages": funnels.list_goal_pages(progress),
        "goal_paths": funnels.count_paths(progress),
        "goal_timeline": rates.count_by_period(run, is_converted),
        "goal_channels": rates.count_by_channel(run, is_converted),
        "goal_drivers": find_drivers(progress) if is_reliable else DRIVERS.to_frame(),
    }
