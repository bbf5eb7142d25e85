"""The analysis that compares segments."""

from collections.abc import Iterator, Mapping

import polars as pl

import wum
from wum_plugins.analyses.audience import contrasts
from wum_plugins.analyses.audience.journeys import Journeys
from wum_plugins.analyses.audience.segments import (
    POOLED_VALUE,
    compare_segments,
    encode_attributes,
)
from wum_plugins.analyses.audience.trials import FunnelStep, ViewIndex

_MIN_SEGMENT_VISITORS = 30
_MAX_SEGMENTS_PER_ATTRIBUTE = 8
_MIN_HIGHLIGHT_DIFFERENCE, _MIN_HIGHLIGHT_RATIO = 0.15, 1.5
_MIN_HIGHLIGHT_VISITORS, _MIN_HIGHLIGHT_SHARE = 20, 0.002


class AudienceAnalysis(wum.Analysis):
    """Who comes, and where a segment behaves differently from the other sessions."""

    name = "audience"

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> Journeys:
        return Journeys.from_partition(hits, views)

    def analyse(self, run: wum.Run, summaries: list[Journeys]) -> dict[str, pl.DataFrame]:
        journeys = Journeys.merge_partitions(summaries)
        attributes = encode_attributes(journeys)
        goals = run["goals"]["goal"].to_list() if "goal_funnels" in run else []
        conversions = {}
        if goals:
            reached_goals = run.tables["sessions"]["goals"][journeys.find_run_sessions(run)]
            conversions = {
                goal: reached_goals.list.contains(goal).fill_null(False) for goal in goals
            }
        segments = compare_segments(journeys.sessions, attributes, conversions)
        contrast_table = contrasts.SCHEMA.to_frame()
        if not run.about.has_reliable_journeys:
            segments = segments.with_columns(
                pl.lit(None, pl.Float64).alias(name) for name in ("bounce_rate", "depth")
            )
        elif tested_segments := list(_select_segments(segments, attributes)):
            index = ViewIndex(journeys)
            funnel_steps = list(_iterate_funnel_steps(run, journeys, index, goals))
            contrast_table = contrasts.find_contrasts(index, funnel_steps, tested_segments)
        # Rare values are pooled, so a report may name the remaining domains.
        domains = segments.filter(pl.col("value").str.contains(r"^[^/]+\.[^/]+$"))
        return {
            "segments": segments,
            "contrasts": contrast_table,
            "public_urls": domains.select(url="value"),
        }

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        """Yield the largest contrast in which a segment gives up, if it affects many visitors."""
        rate, expected_rate = pl.col("rate"), pl.col("expected_rate")
        lost_count = ((rate - expected_rate) * pl.col("visitors")).round().cast(pl.Int64)
        large_losses = run["contrasts"].filter(
            pl.col("kind").is_in(["exit", "funnel"]),
            rate - expected_rate >= _MIN_HIGHLIGHT_DIFFERENCE,
            (rate >= _MIN_HIGHLIGHT_RATIO * expected_rate)
            | (1 - expected_rate >= _MIN_HIGHLIGHT_RATIO * (1 - rate)),
            lost_count >= max(_MIN_HIGHLIGHT_VISITORS, _MIN_HIGHLIGHT_SHARE * run.about.visitors),
        )
        for row in large_losses.head(1).with_columns(lost=lost_count).iter_rows(named=True):
            yield wum.Highlight(
                kind="segment contrast",
                pages=tuple(row["pages"]),
                visitors=row["lost"],
                table="contrasts",
                level="fact",
            )


def _select_segments(
    segments: pl.DataFrame, attributes: Mapping[str, wum.Coded]
) -> Iterator[contrasts.Segment]:
    """Yield the largest segments of each attribute."""
    candidates = segments.filter(
        pl.col("value") != POOLED_VALUE,
        pl.col("visitors") >= _MIN_SEGMENT_VISITORS,
        pl.col("share") < 1,
    ).filter(pl.int_range(pl.len()).over("attribute") < _MAX_SEGMENTS_PER_ATTRIBUTE)
    for name, value in candidates.select("attribute", "value").rows():
        attribute = attributes[name]
        yield contrasts.Segment(name, value, attribute.codes == attribute.values.index_of(value))


def _iterate_funnel_steps(
    run: wum.Run, journeys: Journeys, index: ViewIndex, goals: list[str]
) -> Iterator[FunnelStep]:
    for goal in goals:
        labels = run["goal_funnels"].filter(goal=goal)["page"].to_list()
        if len(labels) > 1:
            pattern = wum.PathPattern(run.about.settings["goals"][goal])
            trace = index.add_view_rows(
                pattern.trace_sessions(run), journeys.find_run_sessions(run)
            )
            step_count = len(pattern.list_steps())
            # The labels before those of the pattern's steps are pages that the goal requires.
            conditions = [pl.col("page") == page for page in labels[:-step_count]]
            conditions += [pl.col("step") > step for step in range(step_count)]
            step_rows = [trace.filter(is_met)["row"].to_numpy() for is_met in conditions]
            yield from index.iterate_funnel_steps(goal, labels, step_rows)
