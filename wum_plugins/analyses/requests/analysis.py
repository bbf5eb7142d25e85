"""Counts of all requests, made per partition and then summed."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.analyses.requests import bots, search_terms, sign_in_floods, slow_pages, volumes
from wum_plugins.common.hit_queries import make_row_mask, match_labels, match_visitors
from wum_plugins.common.traffic_views import IS_TRAFFIC
from wum_reports.formatting import format_percent

PartitionCounts = dict[str, pl.DataFrame]

_IGNORED_REASONS = [wum.Reason.OUTSIDE_PERIOD.value, wum.Reason.EXCLUDED_ADDRESS.value]
_MIN_SLOW_MEDIAN_MS, _MIN_SLOW_VISITORS = 3000, 10
_MIN_UNREFUSED_ATTEMPTS = 100
_MAX_FLOOD_AGE = timedelta(days=7)


class RequestsAnalysis(wum.Analysis):
    """Bots, status codes, bandwidth, slow pages, sign-in floods and site searches."""

    name = "requests"
    uses = ("internal", "routed")
    search_parameters: list[str] = Field(
        search_terms.SEARCH_PARAMETERS,
        description="Query parameters that hold the terms of the site's search box.",
    )

    def summarise(self, hits: pl.DataFrame, views: pl.DataFrame) -> PartitionCounts:
        is_logged = ~views["inferred"]
        is_traffic = views.select(IS_TRAFFIC).to_series() & is_logged
        human_visitors = views["visitor"].filter(is_traffic)
        requests = _select_requests(hits, views, human_visitors)
        # A search from a page of results is a reload with another query.
        is_reload = views["role"].eq_missing("reload") & match_visitors(views, human_visitors)
        return {
            "statuses": volumes.count_volumes(requests, "status"),
            "referred": hits.select(pl.col("referrer").count()),
            "urls": volumes.count_url_volumes(requests),
            "attempts": sign_in_floods.count_attempts(requests, human_visitors),
            "searches": search_terms.select_searches(
                views, is_traffic | (is_reload & is_logged), self.search_parameters
            ),
            **bots.summarise_bots(requests),
            **slow_pages.summarise_durations(views, is_traffic),
        }

    def analyse(self, run: wum.Run, summaries: list[PartitionCounts]) -> Mapping[str, pl.DataFrame]:
        counts = {name: pl.concat(summary[name] for summary in summaries) for name in summaries[0]}
        bot_table = bots.build_bots(counts["bots"], counts["bot_pages"], counts["bot_clients"])
        has_referrers = counts["referred"].sum().item() > 0
        floods = sign_in_floods.build_floods(counts["attempts"])
        # Only a name from the list can have a dot. A report would mask it as a private host.
        host_like_names = bot_table["name"].filter(bot_table["name"].str.contains(r"\."))
        public_urls = pl.concat([host_like_names, sign_in_floods.select_public_urls(floods)])
        return {
            "bots": bot_table,
            "bot_referrals": bots.build_referrals(bot_table, run.tables["sessions"], has_referrers),
            "statuses": volumes.build_statuses(counts["statuses"]),
            "bandwidth": volumes.build_bandwidth(counts["urls"]),
            "response_times": slow_pages.build_slow_pages(
                counts["durations"], counts["timed_pages"]
            ),
            "sign_in_floods": floods,
            "search_terms": search_terms.build_search_terms(counts["searches"]),
            "public_urls": public_urls.to_frame("url"),
        }

    def describe_run(self, run: wum.Run) -> Iterator[str]:
        # A pruned period keeps the run that an earlier version stored.
        if "statuses" in run and (bot_count := run["statuses"]["bot_requests"].sum()):
            share = format_percent(int(bot_count), int(run["statuses"]["requests"].sum()))
            yield f"Detected bots made {share} of the requests."

    def list_highlights(self, run: wum.Run) -> Iterator[wum.Highlight]:
        pages = run["response_times"].filter(
            pl.col("median_ms") >= _MIN_SLOW_MEDIAN_MS, pl.col("visitors") >= _MIN_SLOW_VISITORS
        )
        for page, visitors in pages["page", "visitors"].rows():
            yield wum.Highlight(
                kind="slow page", pages=(page,), visitors=visitors, table="response_times"
            )
        for flood in run["sign_in_floods"].to_dicts():
            is_recent = run.about.last and run.about.last - flood["last"] <= _MAX_FLOOD_AGE
            unrefused_count = flood["requests"] - flood["refused"]
            if is_recent and unrefused_count >= max(_MIN_UNREFUSED_ATTEMPTS, flood["refused"]):
                yield wum.Highlight(
                    kind="sign-in flood", pages=(flood["url"],), visitors=0, table="sign_in_floods"
                )


def _select_requests(
    hits: pl.DataFrame, views: pl.DataFrame, human_visitors: pl.Series
) -> pl.DataFrame:
    """Return the hits of the period, with their `size` in bytes and `is_bot`.

    Filters drop a bot's errors and assets under other roles, so every request counts as a bot's if
    its visitor has a row with the role `bot`, and is not among `human_visitors`.
    """
    bot_views = views["hit"].filter(views["role"].eq_missing("bot"))
    is_marked = hits["role"].eq_missing("bot") | make_row_mask(hits, bot_views)
    is_bot_visitor = match_visitors(hits, hits["visitor"].filter(is_marked))
    requests = hits.select(
        *("visitor", "address", "time", "method", "path", "page", "status", "agent"),
        routed=pl.col("routed").fill_null(False),
        size=pl.col("bytes").fill_null(0),
        is_bot=is_marked | (is_bot_visitor & ~match_visitors(hits, human_visitors)),
    )
    is_ignored = match_labels(hits["dropped"], _IGNORED_REASONS)
    return wum.rows_where(requests, ~is_ignored) if is_ignored.any() else requests
