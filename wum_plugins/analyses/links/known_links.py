"""The links that the log shows to exist, in any period up to the end of the run's."""

import polars as pl

import wum
from wum_plugins.analyses.links.detours import ENDPOINTS
from wum_plugins.analyses.links.page_views import select_steps
from wum_plugins.common.url_types import is_document

_BUSY_PAGE_COUNT = 20
_MIN_MENU_SOURCES = 3


def collect_clicks(views: pl.DataFrame) -> pl.DataFrame:
    """Return the `time`, `target` and `source` of each click.

    If the source was not logged, as when it was cached, the click has a `referrer` URL instead.
    """
    steps = select_steps(views, "time", "referrer", "internal").filter(~pl.col("inferred"))
    clicks = steps.filter(pl.col("source").is_not_null() | pl.col("internal"))
    referrers = clicks.select(pl.when(pl.col("source").is_null()).then("referrer")).to_series()
    local_urls = wum.per_value(lambda urls: _join_urls(wum.split_url(urls)), referrers)
    return clicks.select("time", "source", target="page", referrer=local_urls)


def _join_urls(parts: pl.DataFrame) -> pl.Series:
    url = pl.concat_str("path", "query", separator="?", ignore_nulls=True)
    return parts.select(pl.when(pl.col("path").is_not_null()).then(url)).to_series()


def resolve_clicks(clicks: pl.DataFrame, pages: pl.DataFrame, urls: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct `clicks` between `pages`, as page ids. `urls` is `PageViews.urls`."""
    page_ids = pages.select(name="page").with_row_index("id")
    url_ids = urls.select(id="page", name=_join_urls(urls))

    def look_up(names: pl.Series, ids: pl.DataFrame = page_ids) -> pl.Series:
        ids = ids.group_by("name").min()
        return names.to_frame("name").join(ids, "name", "left", maintain_order="left")["id"]

    source = pl.coalesce(
        look_up(clicks["source"]),
        look_up(clicks["referrer"], url_ids),
        look_up(clicks["referrer"].str.replace(r"\?.*", "")),
    )
    links = clicks.select(source=source, target=look_up(clicks["target"]))
    return links.drop_nulls().unique(ENDPOINTS)


def find_menu_pages(links: pl.DataFrame, pages: pl.DataFrame, min_clicks: int) -> pl.Series:
    """Return the targets of `links` from at least half of the pages with the most clicks."""
    click_count = pl.col("views") - pl.col("exits")
    busy_pages = (
        pages.with_row_index()
        .filter(click_count >= min_clicks, ~is_document(pages["page"]))
        .sort(click_count, "index", descending=[True, False])
        .head(_BUSY_PAGE_COUNT)["index"]
    )
    busy_links = links.filter(pl.col("source").is_in(busy_pages.implode()))
    other_page_count = len(busy_pages) - pl.col("target").is_in(busy_pages.implode())
    source_counts = busy_links.filter(pl.col("source") != pl.col("target")).group_by("target").len()
    is_in_menu = pl.col("len") >= (other_page_count / 2).clip(_MIN_MENU_SOURCES)
    return source_counts.filter(is_in_menu)["target"]
