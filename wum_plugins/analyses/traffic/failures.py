"""Requests of people that failed: broken links, server errors and missing assets."""

from datetime import datetime, timedelta
from functools import cached_property

import polars as pl

import wum
from wum_plugins.common.hit_queries import (
    MIN_CLICK_DELAY,
    SERVED_STATUSES,
    compute_delays,
    has_prefetch_header,
    is_asset,
    is_redirect,
    match_values,
    match_visitors,
)
from wum_plugins.common.url_types import (
    MACHINE_PATHS,
    MACHINE_QUERY,
    STATIC_EXTENSIONS,
    extract_api_directories,
    is_likely_machine_path,
    make_extension_regex,
    match_regexes,
)

_NOT_FOUND_STATUSES = [404, 410]
_LINK_COLUMNS = ["source", "target", "internal"]
_IGNORED_REASONS = [
    wum.Reason.OUTSIDE_PERIOD.value,
    wum.Reason.OUTSIDE_SEGMENT.value,
    wum.Reason.EXCLUDED_ADDRESS.value,
]
_ASSET_REGEX = make_extension_regex(STATIC_EXTENSIONS)
# Browsers request these on their own, and no page looks different without them.
_OPTIONAL_ASSET_REGEX = (
    r"(?i)favicon|touch-icon|manifest|/\.well-known/|\.(?:map|ico)$"
    r"|(?:android-chrome|icon|mstile|pwa)-\d+x\d+"
)
# A browser serialises a referrer with a scheme and a path.
_BROWSER_REFERRER_REGEX = r"^(?:https?://[^/]+/|android-app://)"

_MAX_MISSING_PAGES_PER_VISITOR = 5
_MAX_PATHS_PER_REFERRER = 2
_MIN_ASSET_VISITOR_SHARE = 1 / 3
_MIN_RECOVERY_TIME = timedelta(days=7)
_MIN_RECOVERY_INTERVALS = 5

_VISITOR_COUNT = pl.col("visitor").n_unique()
_IS_SERVER_ERROR = pl.col("status") >= 500
_IS_KNOWN_PAGE = pl.col("served").is_not_null()
# Most requests that follow their parent at once are for sub-resources.
_IS_MOSTLY_CLICKED = pl.col("is_delayed").mean() > 0.5


def select_failures(hits: pl.DataFrame, visitors: pl.Series) -> pl.DataFrame:
    """Return a row for each failed request of `visitors`, who are those with a page view.

    An outage leaves its visitors without a view, so it also returns the server errors of any other
    visitor who sent a referrer and is not a known bot.
    """
    is_failure = pl.col("status").is_in(_NOT_FOUND_STATUSES) | _IS_SERVER_ERROR
    failed_hits = hits[hits.select(is_failure.arg_true()).to_series()]
    failed_hits = failed_hits.filter(
        ~pl.col("dropped").is_in(_IGNORED_REASONS),
        pl.col("role") != "bot",
        ~has_prefetch_header(failed_hits),
    ).with_columns(has_views=pl.col("visitor").is_in(visitors.implode()))
    failed_hits = failed_hits.filter(
        pl.col("has_views") | (_IS_SERVER_ERROR & pl.col("referrer").is_not_null())
    )
    visitor_hits = wum.rows_where(
        hits.select("hit", "visitor", "time", "role", "path", "status", "referrer", "internal"),
        match_visitors(hits, failed_hits["visitor"]),
    )
    bot_visitors, asset_visitors = (
        visitor_hits.filter(role=role)["visitor"].unique().implode() for role in ("bot", "asset")
    )
    failed_hits = failed_hits.filter(pl.col("has_views") | ~pl.col("visitor").is_in(bot_visitors))
    referrer_names = wum.per_value(
        _name_referrers, failed_hits["referrer"], failed_hits["internal"].cast(pl.UInt8)
    )
    return failed_hits.select(
        *("visitor", "time", "status", "role", "internal", "has_views"),
        source=hits["page"].gather(failed_hits["parent"]).fill_null(referrer_names),
        target="page",
        is_page=is_page_url(failed_hits),
        is_asset=match_values(failed_hits["path"], _ASSET_REGEX),
        is_delayed=compute_delays(hits, failed_hits) > MIN_CLICK_DELAY,
        is_forged=~match_values(failed_hits["referrer"], _BROWSER_REFERRER_REGEX).fill_null(True)
        | pl.col("hit").is_in(_find_reused_referrers(visitor_hits).implode()),
        loads_assets=pl.col("visitor").is_in(asset_visitors),
    )


def _find_reused_referrers(hits: pl.DataFrame) -> pl.Series:
    """Return each `hit` whose visitor sent its outside referrer for many paths, or two at once.

    A scanner sends one referrer throughout. A bare origin is exempt, as search engines send that.
    """
    external_hits = hits.filter(
        ~pl.col("internal"), pl.col("role").ne_missing("asset"), ~is_redirect(hits["status"])
    )
    external_hits = external_hits.filter(match_values(external_hits["referrer"], r"//[^/]+/."))
    path = pl.col("path")
    is_immediate = (path != path.shift()) & (pl.col("time").diff() < MIN_CLICK_DELAY)
    is_reused = (path.n_unique() > _MAX_PATHS_PER_REFERRER) | is_immediate.any()
    return external_hits.filter(is_reused.over("visitor", "referrer"))["hit"]


def _name_referrers(referrers: pl.Series, is_internal: pl.Series) -> pl.Series:
    parts = wum.split_url(referrers)
    return parts["path"].zip_with(is_internal.eq_missing(1), parts["host"] + parts["path"])


def is_page_url(hits: pl.DataFrame) -> pl.Series:
    """Return False for assets and endpoints, by URL: an error's content type is uninformative."""

    def is_page(paths: pl.Series, queries: pl.Series) -> pl.Series:
        # Heuristic matches need the whole log, so `_drop_machine_endpoints` applies them later.
        return ~(
            paths.str.contains(_ASSET_REGEX)
            | match_regexes(paths, MACHINE_PATHS)
            | queries.str.contains(MACHINE_QUERY).fill_null(False)
        )

    return wum.per_value(is_page, hits["path"], hits["query"])


def summarise_served_urls(hits: pl.DataFrame, traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Return when each page or asset was last `served`, and its number of `requests`."""
    is_served = pl.any_horizontal(pl.col("status") == status for status in SERVED_STATUSES)
    assets = wum.rows_where(
        hits.select("page", "time"), hits.select(is_served & is_asset(hits)).to_series()
    )
    return pl.concat(
        rows.group_by(target="page").agg(served=pl.max("time"), requests=pl.len(), is_asset=flag)
        for rows, flag in [(traffic_views, False), (assets, True)]
    )


class Failures:
    """The tables of failed requests, from the summaries of all partitions."""

    def __init__(
        self,
        requests: pl.DataFrame,
        served_urls: pl.DataFrame,
        has_referrers: bool,
        end_time: datetime | None,
    ) -> None:
        self._has_referrers, self._end_time = has_referrers, end_time
        served_pages = served_urls.filter(~pl.col("is_asset"))
        self._has_assets = served_urls["requests"].sum() > 2 * served_pages["requests"].sum()
        served_urls = served_urls.join(requests, "target", "semi")
        served_times = served_urls.group_by("target").agg(pl.max("served"))
        requests = requests.join(served_times, "target", "left")
        self._asset_requests = requests.filter("is_asset")
        self._page_requests = _drop_machine_endpoints(
            requests.filter("is_page"), served_pages["target"]
        )

    @cached_property
    def _link_requests(self) -> pl.DataFrame:
        return _drop_probes(self._page_requests.filter(~_IS_SERVER_ERROR, role="error"))

    @cached_property
    def broken_links(self) -> pl.DataFrame:
        """The links whose target has not been served since their last failure."""
        links = self._aggregate(
            self._link_requests,
            _LINK_COLUMNS,
            is_clicked=_IS_MOSTLY_CLICKED,
            asset_share=pl.mean("loads_assets"),
        )
        # An internal referrer without a parent hit may be forged.
        is_followed = pl.col("is_clicked") | pl.col("internal").ne_missing(True)
        return links.filter(
            ~pl.col("served_since"),
            pl.col("source").is_not_null() & is_followed if self._has_referrers else True,
            pl.col("asset_share") >= _MIN_ASSET_VISITOR_SHARE * self._has_assets,
        ).select(*_LINK_COLUMNS, pl.col("requests").alias("clicks"), "visitors", "last", "ongoing")

    @cached_property
    def _error_requests(self) -> pl.DataFrame:
        return self._page_requests.filter(
            _IS_SERVER_ERROR,
            ~pl.col("is_forged"),
            pl.col("has_views") | _IS_KNOWN_PAGE,
            # Other methods than GET are dropped under another role, and count only from a page.
            (pl.col("role") == "error") | pl.col("is_delayed"),
        )

    @cached_property
    def server_errors(self) -> pl.DataFrame:
        """The pages that answered people's clicks with a status of 500 or more."""
        errors = self._aggregate(
            self._error_requests,
            ["target"],
            source=_select_mode("source"),
            status=_select_mode("status"),
            is_clicked=_IS_MOSTLY_CLICKED.fill_null(True) | _IS_KNOWN_PAGE.any(),
        )
        return errors.filter("is_clicked").select(
            *("target", "source", "status", pl.col("requests").alias("clicks")),
            *("visitors", "last", "ongoing"),
        )

    @cached_property
    def _missing_asset_requests(self) -> pl.DataFrame:
        return self._asset_requests.filter(
            ~_IS_SERVER_ERROR,
            ~pl.col("is_forged"),
            ~pl.col("target").str.contains(_OPTIONAL_ASSET_REGEX),
            pl.col("internal") if self._has_referrers else True,
        )

    @cached_property
    def missing_assets(self) -> pl.DataFrame:
        """The assets that the site's pages request, and that were not served since."""
        requests = self._missing_asset_requests
        assets = self._aggregate(requests, ["target"], source=_select_mode("source"))
        return assets.filter(~pl.col("served_since")).select(
            "target", "source", "requests", "visitors", "last", "ongoing"
        )

    def count_by_day(self, timezone: str) -> pl.DataFrame:
        """Count the requests behind the three tables by `kind`, `page` and local `date`."""
        requests_by_kind = {
            "server error": self._error_requests.join(self.server_errors, "target", "semi"),
            "missing asset": self._missing_asset_requests.join(
                self.missing_assets, "target", "semi"
            ),
            "broken link": self._link_requests.join(
                self.broken_links, _LINK_COLUMNS, "semi", nulls_equal=True
            ),
        }
        requests = pl.concat(
            rows.select("visitor", "time", page="target").with_columns(kind=pl.lit(kind))
            for kind, rows in requests_by_kind.items()
        )
        date = pl.col("time").dt.convert_time_zone(timezone).dt.date()
        counts = requests.group_by("kind", "page", date=date).agg(
            requests=pl.len(), visitors=_VISITOR_COUNT, first=pl.min("time"), last=pl.max("time")
        )
        return counts.sort("kind", "page", "date")

    def _aggregate(self, requests: pl.DataFrame, keys: list[str], **extra: pl.Expr) -> pl.DataFrame:
        """Count `requests` by `keys`, and sort by descending `visitors`.

        A failure is `ongoing` unless it has been absent for several of its usual intervals.
        """
        last = pl.max("time")
        interval = (last - pl.min("time")) / (_VISITOR_COUNT - 1).clip(1)
        idle_time = pl.lit(self._end_time).cast(wum.HITS["time"]) - last
        counts = requests.group_by(keys).agg(
            requests=pl.len(),
            visitors=_VISITOR_COUNT,
            last=last,
            ongoing=(idle_time <= _MIN_RECOVERY_TIME)
            | (idle_time <= _MIN_RECOVERY_INTERVALS * interval),
            served_since=(pl.max("served") >= last).fill_null(False),
            **extra,
        )
        return counts.sort(
            "visitors", "requests", *keys, descending=[True, True] + [False] * len(keys)
        )


def _select_mode(column: str) -> pl.Expr:
    return pl.col(column).drop_nulls().mode().min()


def _drop_machine_endpoints(requests: pl.DataFrame, served_pages: pl.Series) -> pl.DataFrame:
    """Drop feeds and APIs, except in a directory that has similar paths in `served_pages`."""
    # A cheap prefilter.
    api_pages = served_pages.filter(served_pages.str.contains("/api/", literal=True))
    targets = requests["target"].unique()
    missing_paths, api_paths = (pages.str.extract(r"/[^?]*", 0) for pages in (targets, api_pages))
    directories = extract_api_directories(api_paths.filter(is_likely_machine_path(api_paths)))
    exempt_directories = directories.drop_nulls().unique().to_list()
    is_endpoint = is_likely_machine_path(missing_paths, manual_directories=exempt_directories)
    return requests.filter(~pl.col("target").is_in(targets.filter(is_endpoint).implode()))


def _drop_probes(requests: pl.DataFrame) -> pl.DataFrame:
    """Drop the `requests` of scanners, and all those for a target that mostly scanners request.

    A scanner sends a referrer that no browser would, or tries many pages without following a link.
    """
    is_forged = pl.col("is_forged") | pl.col("source").eq_missing(pl.col("target"))
    requests = requests.with_columns(is_unlinked=pl.col("is_delayed").is_null())
    unlinked_count = pl.col("target").filter("is_unlinked").n_unique()
    is_scanner = is_forged.any() | (unlinked_count > _MAX_MISSING_PAGES_PER_VISITOR)
    requests = requests.with_columns(is_scanner=is_scanner.over("visitor"))
    scanner_count = pl.col("visitor").filter("is_scanner").n_unique()
    return requests.filter(
        ~pl.col("is_scanner"), (2 * scanner_count <= _VISITOR_COUNT).over("target")
    )
