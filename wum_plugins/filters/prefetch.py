"""Pages that a browser fetched in advance and never showed.

A fetch is `opened` if a later request names it as its referrer. An unopened fetch is either a
prefetch or a last page whose assets were cached, so wum learns which browsers prefetch on the site.
"""

from datetime import timedelta
from typing import Literal, get_args

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    compute_delays,
    has_prefetch_header,
    is_asset,
    is_referrer,
    make_row_mask,
    select_kept_hits,
)
from wum_plugins.common.url_types import is_document
from wum_plugins.common.wording import format_list

Browser = Literal["mobile", "Firefox", "Chromium", "other"]
_BROWSER_REGEXES = dict(zip(get_args(Browser), ["Mobi", "Firefox/", "Chrome/", ""], strict=True))
_DECLARED = "declared"  # The group of requests with a prefetch header, from any browser.

_MAX_DELAY = timedelta(seconds=2)
_MIN_BACK_TIME = timedelta(seconds=8)  # To look at a page, go back and click another link.
_MAX_NEXT_LINK_DELAY = timedelta(seconds=30)  # Firefox prefetches after the page has loaded.
_MIN_NEXT_LINK_VISITORS, _MIN_NEXT_LINK_RATE_RATIO = 20, 2
_MAX_FETCHES_PER_VISITOR = 20  # Limits the weight of one visitor in the decision.
_MIN_REPEATS, _MIN_REPEATED_SHARE = 10, 0.75
_MIN_CONCLUSIVE_FETCHES = 200

# Verdicts on the rows of `_total_by_group`. In recordings of web frameworks, rendered / expected
# is at most 0.3 with prefetching, and about 1 without. It is unknown if pages load no assets.
_FETCHES, _RENDERED, _EXPECTED = pl.col("fetches"), pl.col("rendered"), pl.col("expected")
_LACKS_ASSETS = _RENDERED.lt(_EXPECTED / 2) & (_EXPECTED - _RENDERED).gt(3 * _EXPECTED.sqrt())
_LOADS_ASSETS = _RENDERED.gt(pl.max_horizontal(3, _EXPECTED / 2))
_IS_OFTEN_SUPERSEDED = pl.col("superseded") >= pl.max_horizontal(10, 0.15 * _FETCHES)
_IS_OFTEN_OPENED = pl.col("opened") >= pl.max_horizontal(10, _FETCHES / 3)
_IS_PROVEN = _LACKS_ASSETS | (_IS_OFTEN_SUPERSEDED & ~_LOADS_ASSETS)
_IS_REFUTED = _LOADS_ASSETS | (_IS_OFTEN_OPENED & (pl.col("superseded") < 0.075 * _FETCHES))


class PrefetchFilter(wum.Learner, wum.HitFilter):
    """Pages that the browser fetched ahead of time, and that nobody then opened."""

    name = "prefetch"
    keeps_lines = True
    uses = ("parent", "routed", "evidence")
    lasting = True
    revisable = True
    browsers: wum.Learned[list[Browser]] = Field(
        None, description="Browsers that prefetch this site's links. Default: learn."
    )
    clicks_repeat: wum.Learned[bool] = Field(
        None, description="Whether a click requests the prefetched page again. Default: learn."
    )
    trust_header: wum.Learned[bool] = Field(
        None, description="False if requests marked as prefetches are clicks. Default: learn."
    )
    next_links: wum.Learned[bool] = Field(
        None,
        description="Whether pages have a rel=next link, which Firefox prefetches. Default: learn.",
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        group, evidence = pl.col("group"), pl.col("evidence")
        is_link = pl.col("parent").is_not_null() & ~pl.col("document")
        is_click = pl.col("repeated") & bool(self.clicks_repeat)
        is_speculative = (
            pl.col("automatic")
            | (group.is_in(self.browsers or []) & is_link & ~is_click)
            | ((group == _DECLARED) & (~is_link | bool(self.trust_header)))
            | ((group == "Firefox") & pl.col("after_load") & bool(self.next_links))
        )
        # If clicks repeat, a request that names an automatic fetch follows Back or is just late.
        is_unopened = ~pl.col("opened") | (
            pl.col("automatic") & ~pl.col("repeated") & bool(self.clicks_repeat)
        )
        is_prefetch = (evidence == "prefetch").fill_null(is_unopened & is_speculative)
        return ~make_row_mask(hits, _compute_features(hits).filter(is_prefetch)["hit"])

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
        """Return counts of the fetches that may be clicks, and those for `_has_next_links`."""
        fetches = _compute_features(rows)
        is_clicked = make_row_mask(rows, fetches["parent"])[fetches["hit"]]
        candidates = fetches.with_columns(
            clicked=is_clicked,
            superseded=pl.col("evidence").eq_missing("prefetch")
            | (_is_followed_by_sibling(1, _MIN_BACK_TIME) & ~is_clicked),
        ).filter(
            pl.col("parent").is_not_null(),
            ~pl.col("document") & ~pl.col("automatic"),
            pl.col("evidence").ne_missing("referrer"),
        )
        row_indices = np.arange(len(candidates))
        is_first_row = wum.run_starts(candidates["visitor"].to_numpy())
        ranks = row_indices - np.maximum.accumulate(row_indices * is_first_row)
        counts = (
            candidates.filter(ranks < _MAX_FETCHES_PER_VISITOR)
            .group_by("group", "page", "clicked")
            .agg(
                pl.sum("rendered", "superseded", "opened"),
                fetches=pl.len(),
                repeated=(pl.col("repeated") & pl.col("opened")).sum(),
            )
        )
        is_firefox = fetches["group"] == "Firefox"
        is_late_fetch = fetches["after_load"] & ~fetches["opened"] & ~fetches["automatic"]
        masks = [is_firefox, is_firefox & is_late_fetch, ~is_firefox, ~is_firefox & is_late_fetch]
        visitor_counts = [
            int(wum.run_starts(fetches["visitor"].filter(mask).to_numpy()).sum()) for mask in masks
        ]
        return counts.cast({pl.Categorical: pl.String}), visitor_counts

    def decide(self, summaries: list[tuple[pl.DataFrame, list[int]]]) -> wum.Decision:
        counts, visitor_counts = zip(*summaries, strict=True)
        totals = _total_by_group(pl.concat(counts))
        site_totals = totals.filter(pl.col("group") != _DECLARED).sum()
        repeated_count, opened_count = totals.select(pl.sum("repeated", "opened")).row(0)
        clicks_repeat = repeated_count >= max(_MIN_REPEATS, _MIN_REPEATED_SHARE * opened_count)
        is_site_wide = clicks_repeat or bool(site_totals.select(_IS_PROVEN).item())
        # A group with too few fetches for a verdict follows the site, or else its header.
        prefetches = dict.fromkeys(get_args(Browser), is_site_wide) | {_DECLARED: True}
        verdicts = totals.filter(_IS_PROVEN | (_LOADS_ASSETS if clicks_repeat else _IS_REFUTED))
        prefetches |= verdicts.select("group", _IS_PROVEN).rows()
        trust_header = prefetches.pop(_DECLARED)
        browsers = [browser for browser, is_prefetching in prefetches.items() if is_prefetching]
        next_links = _has_next_links(*np.sum(visitor_counts, axis=0).tolist())

        notes = []
        if browsers:
            scope = "" if all(prefetches.values()) else f" ({format_list(browsers)})"
            notes.append(
                f"Browsers{scope} fetch pages before the click, so such a page counts as viewed"
                " only if a later request names it."
            )
        if not trust_header:
            notes.append("Requests that are marked as prefetches are clicks on this site.")
        if next_links:
            notes.append(
                "Took pages that Firefox fetched after another, and never showed, for prefetches."
            )
        options = {"browsers": browsers, "clicks_repeat": clicks_repeat}
        return wum.Decision(
            options | {"trust_header": trust_header, "next_links": next_links},
            " ".join(notes),
            is_conclusive=bool(notes) or totals["fetches"].sum() >= _MIN_CONCLUSIVE_FETCHES,
        )


def _total_by_group(counts: pl.DataFrame) -> pl.DataFrame:
    """Compare the fetches from which no link was `clicked` with those of the page that were shown.

    `rendered` counts those that loaded an asset, and `expected` is that count if all were shown.
    """
    is_clicked = pl.col("clicked")
    rendered_rate = _RENDERED.filter(is_clicked).sum() / _FETCHES.filter(is_clicked).sum()
    is_compared = ~is_clicked & pl.col("rate").is_not_nan()
    return (
        counts.with_columns(rate=rendered_rate.over("group", "page"))
        .group_by("group")
        .agg(
            pl.sum("fetches", "superseded", "opened", "repeated"),
            rendered=_RENDERED.filter(is_compared).sum(),
            expected=(pl.col("rate") * _FETCHES).filter(is_compared).sum().round(6),
        )
    )


def _has_next_links(
    firefox_count: int, firefox_late_count: int, other_count: int, other_late_count: int
) -> bool:
    """Return whether far more of Firefox's visitors than of others have a late, unopened fetch."""
    return (
        min(firefox_late_count, other_count) >= _MIN_NEXT_LINK_VISITORS
        and firefox_late_count * other_count
        >= _MIN_NEXT_LINK_RATE_RATIO * other_late_count * firefox_count
    )


def _is_followed_by_sibling(offset: int, max_delay: timedelta) -> pl.Expr:
    """Return whether the row `offset` later is another page of the parent, within `max_delay`."""
    parent, visitor = pl.col("parent"), pl.col("visitor")
    # A router's requests come from a page, even if a Referrer-Policy hides which.
    is_routed_for_same_visitor = pl.col("routed") & (visitor == visitor.shift(-offset))
    has_same_parent = parent.eq_missing(parent.shift(-offset)) & (
        parent.is_not_null() | is_routed_for_same_visitor
    )
    is_other_page = pl.col("page") != pl.col("page").shift(-offset)
    is_soon = pl.col("time").shift(-offset) - pl.col("time") < max_delay
    return (has_same_parent & is_other_page & is_soon).fill_null(False)


def _classify_browsers(agents: pl.Series) -> pl.Series:
    matches = (
        pl.when(agents.fill_null("").str.contains(regex)).then(pl.lit(browser))
        for browser, regex in _BROWSER_REGEXES.items()
    )
    return pl.select(pl.coalesce(matches)).to_series()


def _find_display_times(hits: pl.DataFrame, rows: pl.Series) -> pl.Series:
    """Return when each of `rows` was shown. If it was prefetched, that is when its assets load."""
    pages = hits.select("time", "parent")[rows]
    prefetch_rows = rows.filter(compute_delays(hits, pages) < _MAX_DELAY)
    is_prefetch_asset = is_asset(hits) & make_row_mask(hits, prefetch_rows)[hits["parent"]]
    assets = wum.rows_where(hits.select("time", "parent"), is_prefetch_asset.fill_null(False))
    first_assets = assets.unique("parent", keep="first")
    return hits["time"].clone().scatter(first_assets["parent"], first_assets["time"])[rows]


def _compute_features(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the kept hits with the evidence of prefetching.

    A fetch is `automatic` if it is too fast for a click: one of three within _MAX_DELAY, or within
    _MAX_DELAY of its parent. Documents are exempt, since a download manager fetches many at once.
    """
    fetches = select_kept_hits(
        hits, "visitor", "time", "parent", "page", "query", "routed", "evidence", "purpose", "agent"
    )
    has_assets = make_row_mask(hits, hits["parent"].filter(is_asset(hits)))
    is_declared = has_prefetch_header(fetches)
    browsers = wum.per_value(_classify_browsers, fetches["agent"])
    is_page = ~wum.per_value(is_document, fetches["page"])
    # If the parent loaded no asset either, the fetch may be a quick click with a warm cache.
    follows_load = is_page & (has_assets[fetches["parent"]] | fetches["routed"] | is_declared)
    delays = fetches["time"] - _find_display_times(hits, fetches["parent"])
    is_burst_start = _is_followed_by_sibling(2, _MAX_DELAY)
    is_in_burst = is_burst_start | is_burst_start.shift(1) | is_burst_start.shift(2)
    url_codes, _ = wum.distinct(fetches["page"], fetches["query"])
    first_rows = wum.firsts(fetches["parent"].fill_null(fetches["hit"]).to_numpy(), url_codes)
    return fetches.with_columns(
        # A router may fetch one page in several parts.
        repeated=~fetches["routed"].fill_null(False)
        & pl.Series(first_rows != np.arange(len(fetches))),
        opened=is_referrer(hits, fetches),
        rendered=has_assets[fetches["hit"]] | pl.col("evidence").eq_missing("beacon"),
        document=~is_page,
        group=pl.when(is_declared).then(pl.lit(_DECLARED, pl.Categorical)).otherwise(browsers),
        automatic=(is_in_burst & is_page | follows_load & (delays < _MAX_DELAY)).fill_null(False),
        after_load=(follows_load & (delays <= _MAX_NEXT_LINK_DELAY)).fill_null(False),
    )
