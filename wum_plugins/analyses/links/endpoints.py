"""The pages that can hold a new link, and those that one can lead to."""

import polars as pl

from wum_plugins.analyses.links.page_views import NO_CLICK, PageViews
from wum_plugins.common.url_types import SEARCH_PAGE_REGEX, SEARCH_QUERY_REGEX, is_document

# The form that leads to such a page may be posted to another host.
_CONFIRMATION_PAGE_REGEX = (
    r"(?i)/(?:thanks|thank[-_]?you|success|confirmation|order[-_]received)(?:/?(?:\?|$)|\.)"
)


def classify_pages(pages: pl.DataFrame, views: PageViews, menu_pages: pl.Series) -> pl.DataFrame:
    """Return `is_document`, `is_in_menu`, `is_source` and `is_target` for each of `pages`.

    Search results are neither a source nor a target. A target must also have one URL that most
    clicks on it request, and must not usually be the response to a form or a redirect.
    """
    name = pl.col("name")
    page_types = pages.select("noise", name="page").with_row_index("page")
    page_types = page_types.join(_summarise_clicks(views), "page", "left", maintain_order="left")
    # A parameter that is part of the page's name, as in Drupal's ?q=node/1, is no search term.
    has_search_term = pl.col("has_search_term").fill_null(False) & ~name.str.contains(r"[?&][qs]=")
    is_endpoint = ~(has_search_term | name.str.contains(SEARCH_PAGE_REGEX) | pl.col("noise"))
    is_download = is_document(pages["page"].str.replace(r"\?.*", ""))
    is_in_menu = pl.col("page").is_in(menu_pages.implode())
    is_group_or_confirmation = name.str.contains(rf"\*|{_CONFIRMATION_PAGE_REGEX}")
    is_linkable = pl.col("is_linkable").fill_null(False) & ~is_group_or_confirmation
    return page_types.select(
        is_document=is_download,
        is_in_menu=is_in_menu,
        is_source=is_endpoint & ~is_download,
        is_target=is_endpoint & is_linkable & ~is_in_menu,
    )


def _summarise_clicks(views: PageViews) -> pl.DataFrame:
    """Return `has_search_term` and `is_linkable` for each page, from the clicks that led to it."""
    clicks = views.rows.select("page", "url", "is_response").filter(
        views.rows["lookback"] != NO_CLICK
    )
    url_counts = clicks.group_by("page", "url").agg(pl.len(), pl.sum("is_response"))
    has_term = views.urls["query"].str.contains(SEARCH_QUERY_REGEX).gather(url_counts["url"])
    half_count = pl.sum("len") / 2
    return (
        url_counts.with_columns(searches=pl.when(has_term).then("len"))
        .group_by("page")
        .agg(
            has_search_term=pl.sum("searches") > half_count,
            is_linkable=(pl.max("len") >= half_count) & (pl.sum("is_response") < half_count),
        )
    )
