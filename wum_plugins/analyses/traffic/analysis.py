"""Traffic statistics, counted per partition and then summed."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

import wum
from wum_plugins.analyses.traffic import (
    alerts,
    dead_ends,
    failures,
    highlights,
    journeys,
    pages,
    timeline,
)
from wum_plugins.common.coverage import merge_hours, summarise_hours
from wum_plugins.common.periods import compute_span, count_covered_days
from wum_plugins.common.traffic_views import IS_TRAFFIC

PartitionCounts = dict[str, pl.DataFrame]

_SESSION, _PAGE = pl.col("session"), pl.col("page")


class TrafficAnalysis(wum.Analysis):
    """Sessions over time, steps, journeys, entry pages, dead ends and failed requests."""

    name = "traffic"
    uses = ("internal", "parent")
    alert_kinds = tuple(alerts.FAILURE_TYPES)

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> PartitionCounts:
        traffic_views = _select_traffic_views(views)
        entries = traffic_views.filter("entry")
        sessions = pages.summarise_sessions(traffic_views)
        counts = {
            "starts": timeline.count_session_starts(entries),
            "hours": summarise_hours(hits),
            "steps": journeys.count_steps(traffic_views),
            "prefixes": journeys.count_prefixes(traffic_views),
            "landings": pages.count_landings(sessions),
            "documents": pages.count_document_visitors(sessions),
            "sources": pages.count_sources(entries),
            "origins": pages.count_origins(traffic_views),
            "stops": dead_ends.count_stops(hits, traffic_views),
            "exit_queries": dead_ends.count_exit_queries(traffic_views),
            "failures": failures.select_failures(hits, entries["visitor"]),
            "served": failures.summarise_served_urls(hits, traffic_views),
        }
        return {name: table.cast({pl.Categorical: pl.String}) for name, table in counts.items()}

    def analyse(self, run: wum.Run, summaries: list[PartitionCounts]) -> Mapping[str, pl.DataFrame]:
        counts = {name: pl.concat(summary[name] for summary in summaries) for name in summaries[0]}
        session_count = pl.sum("sessions").cast(pl.Int64)
        prefixes = counts["prefixes"].group_by(journeys.STEP_COLUMNS).agg(session_count)
        landings = _sum_counts(
            counts["landings"], "entries", "bounces", "onward", "refined", "visitors"
        )
        sources = _sum_counts(counts["sources"], "sessions")
        origins = _sum_counts(counts["origins"], "clicks")
        stops = _sum_counts(counts["stops"], "arrivals", "exits", "stops")
        if "goal_pages" in run:  # Visitors who stop at a goal have finished.
            stops = stops.join(
                run["goal_pages"].filter("final"), "page", "anti", maintain_order="left"
            )
        has_referrers = not origins.is_empty() or sources["host"].is_not_null().any()
        hours = merge_hours([counts["hours"]])
        gaps = timeline.find_run_gaps(run, hours)
        failed = failures.Failures(
            counts["failures"], counts["served"], has_referrers, run.about.last
        )
        totals = pages.compute_totals(run["pages"], landings).with_columns(
            referrers=has_referrers,
            origin=pl.lit(pages.find_main_origin(origins, run["pages"]), pl.String),
            document_visitors=pl.lit(counts["documents"].sum().item(), pl.Int64),
            days=count_covered_days(compute_span(run.about, hours), gaps),
        )
        tables = {
            "totals": totals,
            "timeline": timeline.build_timeline(counts["starts"], run.about, hours, gaps),
            "gaps": gaps,
            "steps": _sum_counts(counts["steps"], "clicks", "visitors"),
            "journeys": journeys.select_top_journeys(prefixes),
            "flows": journeys.count_flows(prefixes),
            "landings": landings,
            "sources": sources if has_referrers else sources.clear(),
            "dead_ends": dead_ends.find_dead_ends(stops, counts["exit_queries"]),
            "dead_entries": dead_ends.find_dead_entries(stops),
            "broken_links": failed.broken_links,
            "server_errors": failed.server_errors,
            "missing_assets": failed.missing_assets,
            "daily_failures": failed.count_by_day(run.about.settings["timezone"]),
        }
        return tables if run.about.has_reliable_journeys else _withhold_exits(tables)

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        yield from highlights.list_failures(run)
        yield from highlights.list_dead_ends(run)
        yield from highlights.list_facts(run)

    def list_alerts(self, runs: Sequence[wum.Run]) -> Iterator[wum.Alert]:
        return alerts.list_failure_alerts(runs)


def _withhold_exits(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Remove from `tables` every figure that depends on knowing where sessions end."""
    null = pl.lit(None, pl.Int64)
    return tables | {
        "totals": tables["totals"].with_columns(
            bounces=null, document_onward=null, document_visitors=null
        ),
        "landings": tables["landings"].with_columns(bounces=null, onward=null, refined=null),
        **{
            name: tables[name].clear()
            for name in ("journeys", "flows", "dead_ends", "dead_entries")
        },
    }


def _select_traffic_views(views: pl.DataFrame) -> pl.DataFrame:
    """Return the views that count as traffic, each with the `source` page of its click if known.

    An inferred view is not traffic, but it is the source of the next click. A view is `refined` if
    it is reloaded with another query string, as a search form does.
    """
    is_session_start = _SESSION.ne_missing(_SESSION.shift())
    is_reload = _PAGE.eq_missing(_PAGE.shift())
    is_segment_start = is_session_start | pl.col("gap") | ~(IS_TRAFFIC | is_reload)
    segment, query = pl.col("segment"), pl.col("query")
    has_reload_role = pl.col("role").eq_missing("reload")
    # The reloads of a dropped view must not count for the traffic view before it.
    reloads_traffic = (
        pl.when(~has_reload_role).then(IS_TRAFFIC & ~pl.col("inferred")).forward_fill()
    )
    is_query_change = query.is_not_null() & query.ne_missing(query.shift())
    is_refinement = has_reload_role & reloads_traffic.fill_null(False) & is_query_change
    return (
        views.lazy()
        .with_columns(segment=is_segment_start.cum_sum(), refinements=is_refinement.cum_sum())
        .with_columns(refinement_count=pl.max("refinements"))
        .filter(IS_TRAFFIC)
        .with_columns(source=pl.when(segment == segment.shift(), ~is_reload).then(_PAGE.shift()))
        .filter(~pl.col("inferred"))
        .select(
            *("hit", "visitor", "session", "time", "page", "query", "referrer", "internal"),
            entry=is_session_start,
            exit=_SESSION.ne_missing(_SESSION.shift(-1)),
            source=pl.when(~is_session_start).then("source"),
            refined=pl.col("refinements").shift(-1).fill_null(pl.col("refinement_count"))
            > pl.col("refinements"),
        )
        .collect(engine="in-memory")
    )


def _sum_counts(counts: pl.DataFrame, *count_columns: str) -> pl.DataFrame:
    """Sum `count_columns` by the other columns, and sort by the first count, then by key."""
    keys = [name for name in counts.columns if name not in count_columns]
    totals = counts.group_by(keys).agg(pl.col(count_columns).cast(pl.Int64).sum())
    return totals.sort(count_columns[0], *keys, descending=[True] + [False] * len(keys))
