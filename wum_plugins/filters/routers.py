"""Rewriting of requests as the page requests that they stand for."""

from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum.jit.types import BoolArray, IntArray
from wum_plugins.common.hit_queries import split_referrers
from wum_plugins.common.url_types import is_likely_machine_path
from wum_plugins.common.wording import format_list
from wum_plugins.filters import page_tracking as tracking
from wum_plugins.filters.data_urls import (
    DATA_FILE_REGEX,
    KNOWN_TEMPLATES,
    extract_routes,
    learn_templates,
)

# The `evidence` label of each outcome of page tracking.
_EVIDENCE = pl.Series([None, "prefetch", None, "referrer", "beacon", "beacon"])
_MIN_VISITORS = 3
_MIN_CONCLUSIVE_VISITORS = 50
_MIN_UNFETCHED_SHARE = 0.4

Template = Annotated[str, Field(pattern=r"\{\}")]


class RouterLabeller(wum.Learner, wum.Labeller):
    """Finds the page views of sites that change pages by script, from data requests and referrers.

    It also reads the requests of `wum beacon`.
    """

    name = "routers"
    provides = ("page", "path", "query", "referrer", "routed", "evidence")
    lasting = True
    revisable = True
    hosts: wum.Learned[list[str]] = Field(
        None, description="Hosts on which a change of referrer is a click. Default: learn."
    )
    data_urls: wum.Learned[list[Template]] = Field(
        None, description="URLs of a page's data, with {} for the page's path. Default: learn."
    )
    visitor: Annotated[str, wum.Setting("visitor")] = Field(
        "address+agent", description="What identifies a visitor. A beacon may lack the user."
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        templates = [*KNOWN_TEMPLATES, *(self.data_urls or [])]
        if not (self.hosts or _has_router_requests(hits, templates)):
            return pl.repeat(False, len(hits), eager=True).to_frame("routed")
        return _rewrite_requests(hits, self._track_hits(hits, templates, self.hosts or [], False))

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return click counts by referrer `host`, and the samples for `learn_templates`.

        `unfetched` sums, over visitors, the share of their clicks that no page request explains.
        """
        tracked_hits = self._track_hits(rows, KNOWN_TEMPLATES, [], True)
        outcomes, naming_rows, _ = tracked_hits.views
        view_rows = np.flatnonzero(naming_rows != tracking.NO_ROW)
        clicks = rows.select("hit", "visitor", "path", "referrer")[naming_rows[view_rows]]
        url_codes, urls = split_referrers(clicks)
        is_api_call = wum.per_value(_match_data_paths, clicks["path"]).to_numpy()
        clicks = clicks.with_columns(
            host=wum.Coded(urls["site"], url_codes).decode_rows(),
            route=wum.Coded(urls["path"].str.replace("(.)/$", "$1"), url_codes).decode_rows(),
            # If only the next page request names a page, a cache may be the cause.
            unfetched=(outcomes[view_rows] == tracking.FROM_REFERRER)
            & ~_match_fetched_pages(rows, tracked_hits.requests, naming_rows[view_rows])
            & (is_api_call | (tracked_hits.requests.types[view_rows] != tracking.HTML_FETCH)),
        ).drop("path")
        # A Referrer-Policy may cut every referrer down to `/`.
        clicks = clicks.filter(pl.col("route") != "/")
        counts = (
            clicks.group_by("host", "visitor")
            .agg(pl.mean("unfetched"))
            .group_by(pl.col("host").cast(pl.String))
            .agg(pl.sum("unfetched"), visitors=pl.len())
        )
        return counts, _sample_data_requests(rows, clicks)

    def decide(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame]]) -> wum.Decision:
        counts, samples = (pl.concat(frames) for frames in zip(*summaries, strict=True))
        totals = counts.group_by("host").sum().drop_nulls().sort("host")
        hosts = totals.filter(
            pl.col("unfetched").round(6)
            >= pl.max_horizontal(_MIN_VISITORS, _MIN_UNFETCHED_SHARE * pl.col("visitors"))
        )["host"].to_list()
        templates, note = [], ""
        if hosts:
            templates = learn_templates(samples)
            note = f"On {format_list(hosts)}, pages change without a page request"
            note += ", so a change of referrer counts as a click."
        if templates:
            note += f" Took {format_list(templates)} for the data of the page at {{}}."
        is_conclusive = bool(hosts) or totals["visitors"].sum() >= _MIN_CONCLUSIVE_VISITORS
        options = {"hosts": hosts, "data_urls": templates}
        return wum.Decision(options, note, is_conclusive=is_conclusive)

    def _track_hits(
        self, hits: pl.DataFrame, templates: list[str], hosts: list[str], follows_referrers: bool
    ) -> tracking.TrackedHits:
        # The server answers a beacon before authentication, so it has another visitor id.
        reads_beacons = "user" not in self.visitor
        return tracking.TrackedHits.from_hits(
            hits, templates, hosts, follows_referrers, reads_beacons
        )


def _has_router_requests(hits: pl.DataFrame, templates: list[str]) -> bool:
    paths, queries = (wum.distinct(hits[name])[1].to_series() for name in ("page", "query"))
    return (
        paths.str.starts_with(wum.BEACON_PREFIX).any()
        or extract_routes(paths, templates).count() > 0
        or queries.str.contains(tracking.SERVER_COMPONENT_REGEX).any()
    )


def _match_fetched_pages(
    hits: pl.DataFrame, requests: tracking.Requests, rows: IntArray
) -> BoolArray:
    """Return whether the visitor of each of `rows` ever requested the HTML of its referrer.

    If timestamps are inexact, a page's assets may be logged long before the page.
    """
    visitor_keys = wum.run_starts(hits["visitor"].to_numpy()).cumsum(dtype=np.int64) << 32
    is_html = requests.types == tracking.HTML_FETCH
    fetch_keys = pl.Series(visitor_keys[is_html] + requests.pages[is_html])
    referrer_keys = pl.Series(visitor_keys[rows] + requests.referring_pages[rows])
    return referrer_keys.is_in(fetch_keys.implode()).to_numpy()


def _match_data_paths(paths: pl.Series) -> pl.Series:
    is_api_path = is_likely_machine_path(paths)
    return is_api_path | paths.str.contains(f"{DATA_FILE_REGEX}|/wp-json/")


def _sample_data_requests(hits: pl.DataFrame, clicks: pl.DataFrame) -> pl.DataFrame:
    """Count visitors by the `route` of a click and the `path` of the data request before it."""
    data_requests = hits.select("hit", "path", data_visitor="visitor").filter(
        wum.per_value(_match_data_paths, hits["path"])
    )
    return (
        clicks.sort("hit")
        .join_asof(data_requests, on="hit", allow_exact_matches=False)
        .filter(pl.col("visitor") == pl.col("data_visitor"))
        .group_by(pl.col("path", "route").cast(pl.String))
        .agg(visitors=pl.n_unique("visitor"))
    )


def _rewrite_requests(hits: pl.DataFrame, tracked_hits: tracking.TrackedHits) -> pl.DataFrame:
    """Give each request that stands for a page that page's URL, and its source as `referrer`."""
    outcomes, naming_rows, source_rows = tracked_hits.views
    is_data_fetch = tracked_hits.requests.types == tracking.DATA_FETCH
    is_routed = pl.Series(is_data_fetch | (outcomes == tracking.FROM_BEACON))
    routes = tracked_hits.routes.fill_null(hits["page"])
    pages, queries = routes.zip_with(is_routed, hits["page"]), hits["query"].clone()

    unfetched_rows = np.flatnonzero(outcomes == tracking.FROM_REFERRER)
    is_routed.scatter(unfetched_rows, True)
    # A referrer has the page's exact path and query, which a data request may lack.
    named_rows = np.flatnonzero(is_routed.to_numpy() & (naming_rows != tracking.NO_ROW))
    urls = wum.Coded.from_series(hits["referrer"][naming_rows[named_rows]])
    url_parts = wum.split_url(urls.values)
    pages.scatter(named_rows, urls.decode_rows(url_parts["path"]))
    queries.scatter(named_rows, urls.decode_rows(url_parts["query"]))

    source_urls = wum.per_value(
        lambda url, path: url.str.extract(r"^[^/]*//[^/]*", 0).fill_null("") + path,
        hits["referrer"][unfetched_rows],
        pages[pl.Series(source_rows[unfetched_rows]).replace(tracking.NO_ROW, None)],
    )
    return pl.DataFrame(
        {
            "page": pages,
            "path": pages.zip_with(is_routed, hits["path"]),
            "query": queries,
            "referrer": hits["referrer"].clone().scatter(unfetched_rows, source_urls),
            "routed": is_routed,
            "evidence": wum.Coded(_EVIDENCE, outcomes).decode_rows(),
        }
    )
