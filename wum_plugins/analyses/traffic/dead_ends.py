"""Pages where visitors stop. Every count is of distinct visitors."""

from datetime import timedelta

import polars as pl

import wum
from wum_plugins.analyses.traffic.failures import is_page_url
from wum_plugins.analyses.traffic.media import find_clicked_media
from wum_plugins.common.hit_queries import MIN_CLICK_DELAY, is_redirect
from wum_plugins.common.url_types import SEARCH_PAGE_REGEX, SEARCH_QUERY_REGEX, is_document

_MAX_CLICK_DELAY = timedelta(minutes=30)
_MIN_ARRIVALS = 20
_MIN_Z_SCORE = 3
_MIN_ODDS_RATIO = 3
_MIN_STOP_SHARE = 2 / 3
_MIN_ENTRY_STOP_SHARE = 0.9
_HOME_REGEX = r"^[^/]*/(?:index\.\w+)?$"

_SEARCH_REGEX = f"{SEARCH_PAGE_REGEX}|{SEARCH_QUERY_REGEX}"
_MIN_QUERIES_PER_ARRIVAL = 0.2

_ARRIVALS, _STOPS, _USUAL_RATE = pl.col("arrivals"), pl.col("stops"), pl.col("usual")


def count_stops(hits: pl.DataFrame, traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Count the visitors who arrived at each page, apart for those whose arrival was an `entry`.

    `exits` counts those who never opened another page after it, and `stops` those among them who
    did nothing else there either. A return from another site within a session is no arrival.
    """
    exits = traffic_views.select("hit", "visitor", "time", "page").filter(traffic_views["exit"])
    active_hits = pl.concat([_find_continued_exits(hits, exits), _find_form_responses(hits, exits)])
    is_stop = pl.col("exit") & ~pl.col("refined") & ~pl.col("hit").is_in(active_hits.implode())
    is_arrival = pl.col("entry") | pl.col("source").is_not_null() | pl.col("internal")
    return (
        traffic_views.filter(is_arrival)
        .select("page", "entry", "visitor", exits="exit", stops=is_stop)
        .group_by("page", "entry", "visitor")
        .agg(pl.col("exits", "stops").all())
        .group_by("page", "entry")
        .agg(pl.len().alias("arrivals"), pl.sum("exits", "stops"))
    )


def _find_continued_exits(hits: pl.DataFrame, exits: pl.DataFrame) -> pl.Series:
    """Return each `hit` of `exits` that is followed by a click which gave no page view.

    That click opened a media file, submitted a form, was redirected elsewhere or failed.
    """
    is_attempt = pl.col("role").eq_missing("error") | pl.col("method").eq_missing("POST")
    columns = hits.select("hit", "visitor", "time", "path", "query", "agent", "internal", "parent")
    attempts = wum.rows_where(columns, hits.select(is_attempt).to_series())
    clicks = pl.concat([attempts.filter(is_page_url(attempts)), columns[find_clicked_media(hits)]])
    clicks = clicks.with_columns(source=hits["page"].gather(clicks["parent"])).sort("hit")
    clicks = clicks.join_asof(exits.sort("hit"), on="hit", suffix="_exit", coalesce=False)
    # A line with no agent is in a format that has no referrer either.
    lacks_referrer_field = pl.col("agent").is_null() & pl.col("internal").is_null()
    return clicks.filter(
        pl.col("visitor") == pl.col("visitor_exit"),
        (pl.col("time") - pl.col("time_exit")).is_between(MIN_CLICK_DELAY, _MAX_CLICK_DELAY),
        (pl.col("source") == pl.col("page")) | lacks_referrer_field,
    )["hit_exit"]


def _find_form_responses(hits: pl.DataFrame, exits: pl.DataFrame) -> pl.Series:
    """Return each `hit` of `exits` that directly follows a redirected POST."""
    previous = hits.select("visitor", "method", "status")[exits["hit"].clip(1) - 1]
    is_redirected_post = previous["method"].eq_missing("POST") & is_redirect(previous["status"])
    return exits["hit"].filter(is_redirected_post & (previous["visitor"] == exits["visitor"]))


def count_exit_queries(traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Count the `exits` that are not entries, by `page` and `query`."""
    is_exit = pl.col("exit") & ~pl.col("entry") & pl.col("query").is_not_null()
    return wum.count_by(traffic_views.filter(is_exit).select("page", "query"), "exits")


def _drop_search_results(pages: pl.DataFrame, exit_queries: pl.DataFrame) -> pl.DataFrame:
    """Drop the `pages` that are mostly opened with a search, or with many different queries."""
    url = pl.col("page") + "?" + pl.col("query")
    query_counts = (
        exit_queries.join(pages, "page", "semi")
        .group_by("page")
        .agg(
            queries=pl.n_unique("query"),
            searches=pl.col("exits").filter(url.str.contains(_SEARCH_REGEX)).sum(),
        )
    )
    return pages.join(query_counts, "page", "left", maintain_order="left").filter(
        pl.col("queries").fill_null(0) < _MIN_QUERIES_PER_ARRIVAL * _ARRIVALS,
        pl.col("searches").fill_null(0) < _STOPS / 2,
    )[pages.columns]


def find_dead_ends(stop_counts: pl.DataFrame, exit_queries: pl.DataFrame) -> pl.DataFrame:
    """Return the pages where far more visitors stop after an internal click than is `usual`.

    The home page is not one: people return to it when they have finished.
    """
    pages = _select_outliers(stop_counts.filter(~pl.col("entry"))).filter(
        _STOPS >= _MIN_STOP_SHARE * _ARRIVALS, ~pl.col("page").str.contains(_HOME_REGEX)
    )
    return _drop_search_results(pages, exit_queries)


def find_dead_entries(stop_counts: pl.DataFrame) -> pl.DataFrame:
    """Return the entry pages where nearly all visitors stop, and far more than is `usual`.

    If those who come from other pages do go on, the cause is the referrer and not the page.
    """
    is_final = _STOPS >= _MIN_ENTRY_STOP_SHARE * _ARRIVALS
    final_pages = stop_counts.group_by("page").agg(pl.sum("arrivals", "stops")).filter(is_final)
    pages = _select_outliers(stop_counts.filter("entry")).filter(is_final)
    return pages.join(final_pages, "page", "semi", maintain_order="left")


def _select_outliers(stop_counts: pl.DataFrame) -> pl.DataFrame:
    """Return the pages whose rate of `stops` far exceeds the `usual` rate of all pages.

    Documents are expected exits. `usual` is the rate of `exits`, not of `stops`, so that galleries
    and forms do not lower the baseline for other pages.
    """
    pages = stop_counts.filter(~is_document(stop_counts["page"]))
    pages = pages.select("page", "arrivals", "stops", usual=pl.sum("exits") / _ARRIVALS.sum())
    residual = _STOPS - _ARRIVALS * _USUAL_RATE
    return pages.filter(
        _ARRIVALS >= _MIN_ARRIVALS,
        _STOPS * (1 - _USUAL_RATE) >= _MIN_ODDS_RATIO * (_ARRIVALS - _STOPS) * _USUAL_RATE,
        residual > _MIN_Z_SCORE * (_ARRIVALS * _USUAL_RATE * (1 - _USUAL_RATE)).sqrt(),
        ~pl.col("page").str.contains(_SEARCH_REGEX),
    ).sort(residual, "page", descending=[True, False])
