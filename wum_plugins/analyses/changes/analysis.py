"""Significant changes since the previous period."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl
from pydantic import Field

import wum
from wum_plugins.analyses.changes import before_after, drops
from wum_plugins.analyses.changes.fisher_test import COUNT_COLUMNS, select_significant_rows
from wum_plugins.analyses.changes.period_counts import PeriodCounts, count_rule_visitors
from wum_plugins.analyses.changes.periods import select_comparison
from wum_plugins.analyses.changes.trend import TREND_SCHEMA, compute_trend
from wum_plugins.common.coverage import merge_hours, select_hours, summarise_hours
from wum_plugins.common.periods import compute_span, count_days, get_local_date
from wum_plugins.common.traffic_views import IS_TRAFFIC, extract_referrer_sites

Summary = tuple[pl.DataFrame, pl.DataFrame]

_SIDE_TYPE = pl.List(pl.List(pl.String))
_TIMESTAMP_TYPE = wum.HITS["time"]
_PATTERN_SCHEMA = pl.Schema(
    {"kind": pl.String(), "left": _SIDE_TYPE, "right": _SIDE_TYPE}
    | dict.fromkeys(COUNT_COLUMNS, pl.Int64())
)
_COMPARISON_SCHEMA = pl.Schema(
    {"unit": pl.String(), "since": _TIMESTAMP_TYPE, "until": _TIMESTAMP_TYPE, "days": pl.Float64()}
    | {"partial": pl.Boolean(), "pruned": pl.Boolean()}
    | dict.fromkeys(["sessions", "visitors", "tested"], pl.Int64())
)
_ADOPTED_SCHEMA = pl.Schema(
    dict.fromkeys(["source", "target"], pl.String())
    | dict.fromkeys([*COUNT_COLUMNS, "detour_before", "detour_now"], pl.Int64())
)
_LINK_COLUMNS = ["source", "target"]

_MIN_VISITORS = 10
_MAX_FINDINGS = 100
_MAX_NOISE_VISITORS = 5

_IS_TESTABLE = pl.col("before") + pl.col("now") >= _MIN_VISITORS
_SHARE_BEFORE, _SHARE_NOW = (pl.col(name) / pl.col(f"{name}_of") for name in ("before", "now"))
_AFFECTED_VISITORS = (_SHARE_NOW - _SHARE_BEFORE).abs() * pl.min_horizontal("before_of", "now_of")


class ChangesAnalysis(wum.Analysis):
    """The trend in traffic, and the pages, steps and findings whose share of visitors changed."""

    name = "changes"
    uses = ("internal", "parent")
    min_ratio: float = Field(
        1.25, ge=1, description="Minimum factor by which a share of visitors must change."
    )

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> Summary:
        return summarise_hours(hits), _count_referred_sessions(views)

    def analyse(self, run: wum.Run, summaries: list[Summary]) -> Mapping[str, pl.DataFrame]:
        volumes = _build_volume_tables(run, summaries)
        if "goals" in run.tables["sessions"]:
            volumes["daily_goals"] = drops.count_daily_goals(run)
        return self.compare_periods(replace(run, tables={**run.tables, **volumes})) | volumes

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        for visitors in run["trend"]["affected"].drop_nulls():
            yield wum.Highlight(kind="trend", visitors=visitors, table="trend", level="fact")
        for link in run["adopted_links"].to_dicts():
            yield wum.Highlight(
                kind="adopted link",
                pages=(link["source"], link["target"]),
                visitors=link["now"],
                table="adopted_links",
                level="fact",
            )
        if run["trend"].is_empty():  # No equal weekdays were compared.
            return
        if any(note.code == wum.NoteCode.MERGED_VISITORS for note in run.about.note_records):
            return  # A share of merged visitors also changes with the number of people per visitor.
        changes = run["changes"].head(1).with_columns(visitors=_AFFECTED_VISITORS)
        reported_pages = {*run["trend"]["page"], *run["adopted_links"]["target"]}
        for change in changes.to_dicts():
            pages = tuple(page for path in change["left"] + change["right"] for page in path)
            if pages[-1] not in reported_pages:
                visitors = round(change["visitors"])
                yield wum.Highlight(
                    kind="change", pages=pages, visitors=visitors, table="changes", level="fact"
                )

    def list_alerts(self, runs: Sequence[wum.Run]) -> Iterator[wum.Alert]:
        return drops.list_drop_alerts(runs)

    def measure_changes(self, run: wum.Run, task: wum.ComparisonTask) -> pl.DataFrame:
        return before_after.measure_changes(run, task)

    def compare_periods(self, run: wum.Run) -> dict[str, pl.DataFrame]:
        """Return the tables of the comparison. `run` must have those of `_build_volume_tables`."""
        tables = {
            "comparison": _COMPARISON_SCHEMA.to_frame(),
            "trend": TREND_SCHEMA.to_frame(),
            "changes": self._select_changes(_PATTERN_SCHEMA.to_frame()),
            "adopted_links": _ADOPTED_SCHEMA.to_frame(),
        }
        if (comparison := select_comparison(run)) is None:
            return tables
        whole_periods = comparison.before.counts, comparison.now.counts
        before, now = comparison.pair_days()
        if now.dates and comparison.now.unit != "day":  # Adjacent days are different weekdays.
            tables["trend"] = compute_trend(before, now)
        if before.is_pruned:
            before, now = whole_periods
        patterns = _drop_generalised_pages(_count_patterns(before, now), before.run)
        about = now.run.about
        if about.period and about.has_reliable_journeys and "links" in before.run:
            tables["adopted_links"] = _find_adopted_links(*whole_periods)
        rows = [
            comparison.describe(period) | {"tested": len(patterns)}
            for period in (comparison.before, comparison.now)
        ]
        tables["comparison"] = pl.DataFrame(rows, _COMPARISON_SCHEMA)
        return tables | {"changes": self._select_changes(patterns)}

    def _select_changes(self, patterns: pl.DataFrame) -> pl.DataFrame:
        """Return the large and significant changes, by descending number of affected visitors."""
        shares = _SHARE_BEFORE, _SHARE_NOW
        is_large = pl.max_horizontal(shares) >= self.min_ratio * pl.min_horizontal(shares)
        change_type = (
            pl.when(pl.col("before") == 0)
            .then(pl.lit("new"))
            .when(pl.col("now") == 0)
            .then(pl.lit("gone"))
            .when(_SHARE_NOW > _SHARE_BEFORE)
            .then(pl.lit("up"))
            .otherwise(pl.lit("down"))
        )
        changes = select_significant_rows(patterns.filter(is_large), len(patterns))
        changes = changes.with_columns(change=change_type)
        return changes.sort(_AFFECTED_VISITORS, descending=True, maintain_order=True)


def _count_referred_sessions(views: pl.DataFrame) -> pl.DataFrame:
    """Count sessions by external referrer `host` and quarter hour, which suits every time zone."""
    is_logged = views.select(IS_TRAFFIC & ~pl.col("inferred")).to_series()
    rows = wum.rows_where(views.select("session", "time", "referrer", "internal"), is_logged)
    entries = rows.filter(
        pl.col("session").diff().ne_missing(0), pl.col("internal").ne_missing(True)
    )
    sources = entries.select(
        pl.col("time").dt.truncate("15m"), host=extract_referrer_sites(entries)
    )
    return sources.drop_nulls().group_by("time", "host").len("sessions")


def _build_volume_tables(run: wum.Run, summaries: list[Summary]) -> dict[str, pl.DataFrame]:
    """Return the tables from which this run, or the next of its series, measures a trend."""
    hour_summaries, source_summaries = zip(*summaries, strict=True)
    hours = merge_hours(hour_summaries)
    span = compute_span(run.about, hours)
    sources = pl.concat(summary.cast({"host": pl.String}) for summary in source_summaries)
    daily_sources = sources.group_by(date=get_local_date("time", run), host="host").agg(
        pl.sum("sessions").cast(pl.Int64)
    )
    return {
        "hours": select_hours(hours, span) if span else hours.clear(),
        "days": count_days(run),
        "daily_sources": daily_sources.sort("date", "host"),
    }


def _count_patterns(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Return the patterns with at least _MIN_VISITORS, with their counts in both periods."""
    frames = [_compare_pages(before, now)]
    has_journeys = all(period.run.about.has_reliable_journeys for period in (before, now))
    if has_journeys and not before.is_pruned:
        frames += [_compare_steps(before, now), _compare_findings(before, now)]
    patterns = pl.concat(frame[_PATTERN_SCHEMA.names()].cast(_PATTERN_SCHEMA) for frame in frames)
    # A finding with the same pages and counts as a step duplicates that step.
    patterns = patterns.unique(["left", "right", *COUNT_COLUMNS], keep="first", maintain_order=True)
    return patterns.filter(_IS_TESTABLE, pl.col("before_of") > 0, pl.col("now_of") > 0)


def _drop_generalised_pages(patterns: pl.DataFrame, previous_run: wum.Run) -> pl.DataFrame:
    """Drop the `patterns` that contain a private-URL label, or a page it may have replaced."""
    page_names = previous_run.tables["pages"]["page"]
    private_labels = page_names.filter(page_names.str.ends_with(wum.PRIVATE_SUFFIX))
    if private_labels.is_empty():
        return patterns
    directories = tuple(private_labels.str.strip_suffix(wum.PRIVATE_SUFFIX))
    pages = _explode_pages(patterns)["page"]
    absent_pages = pages.filter(~pages.is_in(page_names.implode())).unique()
    replaced_pages = [page for page in absent_pages if page.startswith(directories)]
    return _drop_patterns_with_pages(patterns, [*private_labels, *replaced_pages])


def _drop_patterns_with_pages(patterns: pl.DataFrame, pages: list[str] | pl.Series) -> pl.DataFrame:
    rows = _explode_pages(patterns).filter(pl.col("page").is_in(pages))["index"]
    return patterns.filter(~pl.row_index().is_in(rows.implode()))


def _explode_pages(patterns: pl.DataFrame) -> pl.DataFrame:
    """Return each `page` on either side of `patterns`, with the `index` of its row."""
    pages = patterns.select(pl.row_index(), page=pl.concat_list("left", "right"))
    return pages.explode("page").explode("page")


def _join_periods(before: pl.DataFrame, now: pl.DataFrame, *keys: str) -> pl.DataFrame:
    before, now = before.rename({"visitors": "before"}), now.rename({"visitors": "now"})
    return before.join(now, keys, "full", coalesce=True).fill_null(0)


def _to_rule_side(page_column: str) -> pl.Expr:
    return pl.col(page_column).reshape((-1, 1, 1)).cast(_SIDE_TYPE)


def _compare_pages(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Count each page's visitors, out of all visitors."""
    # Only a rare noise page can be compared, because its count is not limited to the paired days.
    is_comparable = ~pl.col("page").is_in(_list_noise_pages(before, now, _MAX_NOISE_VISITORS))
    pages = _join_periods(before.pages, now.pages, "page").filter(is_comparable)
    pages = pages.with_columns(
        kind=pl.lit("page"),
        left=pl.lit([], _SIDE_TYPE),
        right=_to_rule_side("page"),
        # A noise page's visitor count can exceed `visitor_count`.
        before_of=pl.max("before").clip(before.visitor_count),
        now_of=pl.max("now").clip(now.visitor_count),
    )
    return pages.filter(_IS_TESTABLE).sort("page")


def _add_source_visitors(
    links: pl.DataFrame, before: PeriodCounts, now: PeriodCounts
) -> pl.DataFrame:
    """Add `before_of` and `now_of`: the visitor counts of each link's source page.

    Each is at least the link's own count, because page counts exclude inferred views.
    """
    source_counts = _join_periods(before.pages, now.pages, "page").rename({"page": "source"})
    link_counts = links.join(source_counts, "source", "left", suffix="_of").fill_null(0)
    return link_counts.with_columns(
        pl.max_horizontal(f"{column}_of", column) for column in ("before", "now")
    ).sort(_LINK_COLUMNS)


def _list_noise_pages(before: PeriodCounts, now: PeriodCounts, min_visitors: int = 0) -> pl.Series:
    """Return the pages that either run dropped from its sessions, which cannot be recounted."""
    is_noise = pl.col("noise") & (pl.col("visitors").fill_null(0) >= min_visitors)
    pages = pl.concat(period.run["pages"].filter(is_noise)["page"] for period in (before, now))
    return pages.implode()


def _compare_steps(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Count each step's visitors, out of the visitors of its source page."""
    has_noise = pl.any_horizontal(pl.col(_LINK_COLUMNS).is_in(_list_noise_pages(before, now)))
    steps = _join_periods(before.steps, now.steps, *_LINK_COLUMNS).filter(_IS_TESTABLE, ~has_noise)
    return _add_source_visitors(steps, before, now).with_columns(
        kind=pl.lit("step"), left=_to_rule_side("source"), right=_to_rule_side("target")
    )


def _compare_findings(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Count the visitors of each top finding of both runs, and of its left side."""
    runs = [period.run for period in (now, before) if "findings" in period.run]
    top_findings = [run["findings"].select("left", "right").head(_MAX_FINDINGS) for run in runs]
    if not sum(map(len, top_findings)):
        return _PATTERN_SCHEMA.to_frame()
    rules = pl.concat(top_findings).unique(maintain_order=True)
    counts = [
        column
        for period in (before, now)
        for column in count_rule_visitors(period.run, period.sessions, rules)
    ]
    rules = rules.with_columns(*map(pl.Series, COUNT_COLUMNS, counts), kind=pl.lit("finding"))
    return _drop_patterns_with_pages(rules, _list_noise_pages(before, now))


def _find_adopted_links(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Return the previously suggested links that now have clicks, with their detour counts."""
    links = before.run["links"].select(_LINK_COLUMNS)
    # `before` is 0, because only a link without clicks is suggested.
    clicked_links = now.steps.join(links, _LINK_COLUMNS).select(
        *_LINK_COLUMNS, before=0, now="visitors"
    )
    link_counts = _add_source_visitors(clicked_links, before, now)
    adopted_links = select_significant_rows(link_counts, len(clicked_links))
    for column, period in (("detour_before", before), ("detour_now", now)):
        detours = period.count_detour_visitors(adopted_links)
        detours = adopted_links.join(detours, _LINK_COLUMNS, "left", maintain_order="left")
        visitor_counts = pl.lit(None) if period.is_pruned else detours["visitors"].fill_null(0)
        adopted_links = adopted_links.with_columns(visitor_counts.alias(column))
    adopted_links = adopted_links.select(_ADOPTED_SCHEMA.names()).cast(_ADOPTED_SCHEMA)
    return adopted_links.sort("now", descending=True, maintain_order=True)
