"""Undeclared bots, detected by their lack of asset requests."""

from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    FORM_REDIRECT_STATUSES,
    MIN_READING_TIME,
    compute_delays,
    extract_referrer_paths,
    is_asset,
    is_redirect,
    match_values,
    match_visitors,
    select_kept_hits,
)
from wum_plugins.common.url_types import STATIC_EXTENSIONS, is_document, make_extension_regex

_MIN_VISITORS = 3
_MAX_UNDECIDED_REQUESTS = 2
_MAX_ASSET_DELAY = timedelta(seconds=10)
_STATIC_REGEX = make_extension_regex(STATIC_EXTENSIONS)
_ICON_REGEX = r"(?i)icon|\.ico$|manifest"
_BROWSER_REGEX = r"^(?:Mozilla|Opera)/\S+ .*\("
_VIEWER_STATUSES = [206, 304]
# Signals of a human visitor, most reliable first. `paused` needs no referrers.
_HUMAN_SIGNALS = ("clicked", "rendered", "paused")


class AssetlessVisitorFilter(wum.Learner, wum.HistoryReader, wum.HitFilter):
    """Visitors who never load an image, style or script, unless links show them to be people."""

    name = "assetless"
    role = "bot"
    uses = ("internal", "parent", "routed")
    applies: wum.Learned[bool] = Field(
        None, description="Enable the filter. Default: if most human visitors load assets."
    )
    spare_clickers: wum.Learned[bool] = Field(
        None, description="Keep all visitors who click a link. Default: if most are human."
    )
    missing_assets: wum.Learned[list[str]] = Field(
        None, description="Paths that count as assets even if the request fails. Default: learn."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        is_assetless = self._match_assetless_visitors(hits)
        pages = _select_pages(hits, is_assetless)
        if not self.applies:
            return ~match_visitors(hits, _find_self_referring_visitors(pages))
        # A visitor with every asset cached still has an external referrer and clicks a link.
        referred_visitors, direct_visitors = _find_clicking_visitors(hits, pages)
        human_visitors = [
            *(_find_document_readers(pages), _find_submitting_visitors(hits, pages)),
            referred_visitors,
        ]
        if self.spare_clickers:
            human_visitors.append(direct_visitors)
        return ~is_assetless | match_visitors(hits, pl.concat(human_visitors))

    def match_undecided(self, rows: pl.DataFrame) -> wum.Column:
        """Match the visitors whose few requests a browser with cached assets would also send."""
        is_assetless = self._match_assetless_visitors(rows)
        # Redirects and failed assets, such as a missing icon, are evidence of neither.
        requests = wum.rows_where(
            rows.select("visitor", "dropped", "status", "agent"), is_assetless & ~is_asset(rows)
        )
        requests = requests.filter(~is_redirect(requests["status"]))
        visitor = pl.col("visitor")
        is_excess = visitor == visitor.shift(_MAX_UNDECIDED_REQUESTS)
        is_script = ~match_values(requests["agent"], _BROWSER_REGEX).fill_null(True)
        bot_requests = requests.filter(is_excess | pl.col("dropped").is_not_null() | is_script)
        scrapers = _find_self_referring_visitors(_select_pages(rows, is_assetless))
        return ~match_visitors(rows, pl.concat([bot_requests["visitor"], scrapers]))

    def match_earlier_hits(self, hits: pl.DataFrame) -> wum.Column:
        return match_values(hits["path"], _STATIC_REGEX) & ~_is_failed(hits)

    def _match_assetless_visitors(self, hits: pl.DataFrame) -> pl.Series:
        """Return whether each hit's visitor has a kept hit, and no asset now or earlier."""
        is_loaded = is_asset(hits) & ~_is_failed(hits)
        if self.missing_assets:
            missing_paths = pl.Series(self.missing_assets, dtype=pl.Categorical)
            is_loaded |= hits["path"].is_in(missing_paths.implode())
        # A browser's asset request has an internal referrer, or none. A routed hit ran a script.
        is_browser_request = is_loaded & hits["internal"].fill_null(True)
        is_browser_request |= hits["routed"] & hits["internal"]
        browsers = pl.concat([hits["visitor"].filter(is_browser_request), self.earlier_visitors])
        kept_visitors = hits["visitor"].filter(hits["dropped"].is_null())
        return match_visitors(hits, kept_visitors) & ~match_visitors(hits, browsers)

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        return _count_human_signals(rows), _count_failed_assets(rows)

    def decide(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame]]) -> wum.Decision:
        signal_counts, failure_counts = map(pl.concat, zip(*summaries, strict=True))
        totals = signal_counts.group_by("signal").sum()
        visitor_counts = dict(totals.select("signal", "visitor_count").rows())
        asset_visitor_counts = dict(totals.select("signal", "asset_visitor_count").rows())
        signal = next(
            (name for name in _HUMAN_SIGNALS if visitor_counts[name] >= _MIN_VISITORS), ""
        )
        applies = bool(signal) and asset_visitor_counts[signal] >= visitor_counts[signal] / 2
        # Estimate the direct visitors with every asset cached, from the rate among referred ones.
        cached_count = asset_visitor_counts["direct"] * (
            visitor_counts["referred"] / max(asset_visitor_counts["referred"], 1) - 1
        )
        assetless_count = visitor_counts["direct"] - asset_visitor_counts["direct"]
        spare_clickers = cached_count >= max(assetless_count / 2, _MIN_VISITORS)
        if signal != "paused":  # The log has referrers, so a page's assets have one.
            failure_counts = failure_counts.filter("internal")
        failure_totals = failure_counts.group_by("path").agg(pl.sum("visitor_count"))
        missing_assets = failure_totals.filter(pl.col("visitor_count") >= _MIN_VISITORS)["path"]
        note = "Too few visitors load assets here to tell bots by that, so some may remain."
        if applies:
            note = "Took visitors who load no images, styles or scripts for bots"
            note += ", unless they click on a link." if spare_clickers else "."
        options = {
            "applies": applies,
            "spare_clickers": spare_clickers,
            "missing_assets": missing_assets.sort().to_list(),
        }
        return wum.Decision(options, note if any(visitor_counts.values()) else "")


def _is_failed(hits: pl.DataFrame) -> pl.Series:
    return ((hits["status"] >= 300) & (hits["status"] != 304)).fill_null(False)


def _select_pages(hits: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Return the kept hits where `mask` is True, and whether each is `self_referred`."""
    pages = wum.rows_where(
        hits.select("hit", "visitor", "time", "path", "status", "referrer", "internal", "parent"),
        mask & hits["dropped"].is_null(),
    )
    is_own_path = extract_referrer_paths(pages) == pages["path"]
    # Every site has the path `/`, so an external referrer with that path is another page.
    is_own_site = pages["internal"] | (pages["path"] != "/")
    return pages.with_columns(
        self_referred=(is_own_path & is_own_site & pages["parent"].is_null()).fill_null(False)
    )


def _find_self_referring_visitors(pages: pl.DataFrame) -> pl.Series:
    """Return the visitors whose every page is its own referrer, which no link can cause.

    A PDF viewer also sends the document's URL, but for a range or to revalidate its copy.
    """
    is_forged = pages["self_referred"] & ~pages["status"].is_in(_VIEWER_STATUSES).fill_null(False)
    return pages["visitor"].filter(~match_visitors(pages, pages["visitor"].filter(~is_forged)))


def _find_document_readers(pages: pl.DataFrame) -> pl.Series:
    """Return the visitors whom a link led to a document, or whose PDF viewer read it in ranges."""
    is_linked = pages["referrer"].is_not_null() & ~pages["self_referred"]
    is_viewed = pages["self_referred"] & pages["status"].is_in(_VIEWER_STATUSES)
    is_read = wum.per_value(is_document, pages["path"]) & (is_linked | is_viewed)
    return pages["visitor"].filter(is_read)


def _find_clicking_visitors(hits: pl.DataFrame, pages: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Return the visitors who click after MIN_READING_TIME: externally referred, and direct."""
    is_click = compute_delays(hits, pages) > MIN_READING_TIME
    clicking_visitors = pages["visitor"].filter(is_click).unique()
    referred_visitors = pages["visitor"].filter(pages["internal"].eq_missing(False))
    is_referred = clicking_visitors.is_in(referred_visitors.implode())
    return clicking_visitors.filter(is_referred), clicking_visitors.filter(~is_referred)


def _find_submitting_visitors(hits: pl.DataFrame, pages: pl.DataFrame) -> pl.Series:
    """Return the visitors who click a link to a form, submit it and follow its redirect.

    The submission and some other click each take MIN_READING_TIME. A spam bot opens the form
    directly, or without a pause.
    """
    clicks = pages.filter(compute_delays(hits, pages) > MIN_READING_TIME)
    linked_hits = pages.drop_nulls("parent")["hit"].implode()
    responses = clicks.filter(
        pl.col("parent").is_in(linked_hits), pl.col("visitor") == pl.col("visitor").shift()
    )
    previous_hits = hits.select("visitor", "method", "status")[responses["hit"] - 1]
    is_submitted = match_values(previous_hits["method"], "(?i)^POST$")
    is_submitted &= previous_hits["status"].is_in(FORM_REDIRECT_STATUSES)
    return responses["visitor"].filter(
        is_submitted & (previous_hits["visitor"] == responses["visitor"])
    )


def _count_human_signals(hits: pl.DataFrame) -> pl.DataFrame:
    """Count the visitors with each signal of being human, and those who also load assets."""
    pages = select_kept_hits(hits, "visitor", "time", "parent", "internal")
    assets = wum.rows_where(hits.select("visitor", "path", "parent"), is_asset(hits))
    # A site whose assets a CDN serves may still log its icons.
    is_icon = match_values(assets["path"], _ICON_REGEX)
    asset_visitors = assets["visitor"].filter(~is_icon).unique().implode()
    referred_visitors, direct_visitors = _find_clicking_visitors(hits, pages)
    visitors_by_signal = {
        "referred": referred_visitors,
        "direct": direct_visitors,
        "clicked": pl.concat([referred_visitors, direct_visitors]),
        "rendered": assets["visitor"].filter(assets["parent"].is_not_null() & ~is_icon),
        "paused": pages["visitor"].filter(
            (pages["time"].diff() > MIN_READING_TIME) & (pages["visitor"].diff() == 0)
        ),
    }
    asset_masks = {
        signal: visitor_ids.unique().is_in(asset_visitors)
        for signal, visitor_ids in visitors_by_signal.items()
    }
    signal_counts = [(signal, len(mask), mask.sum()) for signal, mask in asset_masks.items()]
    return pl.DataFrame(
        signal_counts, ["signal", "visitor_count", "asset_visitor_count"], orient="row"
    )


def _count_failed_assets(hits: pl.DataFrame) -> pl.DataFrame:
    """Count, by `path` and `internal`, the visitors for whom an asset failed just after a page.

    A visitor counts only if its other requests were served, which excludes scanners.
    """
    is_failed = _is_failed(hits) & (is_asset(hits) | (hits["role"] == "error"))
    failures = wum.rows_where(
        hits.select("hit", "visitor", "time", "path", "status", "internal"), is_failed
    )
    is_static = match_values(failures["path"], _STATIC_REGEX)
    scanners = failures["visitor"].filter(~is_static & (failures["status"] >= 400))
    # Bots guess the paths of icons, and so do browsers.
    is_icon = match_values(failures["path"], _ICON_REGEX)
    failures = failures.filter(is_static & ~is_icon & ~match_visitors(failures, scanners))
    pages = select_kept_hits(hits, "visitor", "time").rename({"visitor": "page_visitor"})
    return (
        failures.join_asof(pages, on="hit", suffix="_of_page")
        .filter(
            pl.col("visitor") == pl.col("page_visitor"),
            pl.col("time") - pl.col("time_of_page") <= _MAX_ASSET_DELAY,
            pl.col("internal").ne_missing(False),
        )
        .group_by("path", pl.col("internal").fill_null(False))
        .agg(visitor_count=pl.n_unique("visitor"))
        .cast({"path": pl.String})
    )
