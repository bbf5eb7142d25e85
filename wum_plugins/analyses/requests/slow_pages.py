"""How long the server took to answer people's page views."""

import polars as pl

import wum
from wum_plugins.common.url_types import is_document

_MIN_VISITORS = 5
_MAX_PAGES = 1000
_QUANTILES = {"median_ms": 0.5, "p95_ms": 0.95}


def summarise_durations(views: pl.DataFrame, is_counted: pl.Series) -> dict[str, pl.DataFrame]:
    """Count the views where `is_counted` by `page` and duration, and each page's visitors."""
    rows = views.select("visitor", "page", "path", "routed", "duration_ms")
    rows = wum.rows_where(rows, is_counted & rows["duration_ms"].is_not_null())
    # A download's duration depends on the connection, and a routed request is for another URL.
    rows = rows.filter(~wum.per_value(is_document, rows["path"]), pl.col("routed").ne_missing(True))
    return {
        "durations": wum.count_by(rows.select("page", "duration_ms"), "views"),
        "timed_pages": wum.count_by(rows["visitor", "page"].unique().select("page"), "visitors"),
    }


def build_slow_pages(durations: pl.DataFrame, visitor_counts: pl.DataFrame) -> pl.DataFrame:
    """Return the pages with _MIN_VISITORS, by descending median duration."""
    pages = visitor_counts.group_by("page").agg(pl.sum("visitors").cast(pl.Int64))
    pages = pages.filter(pl.col("visitors") >= _MIN_VISITORS)
    view_count = pl.col("views").cast(pl.Int64)
    quantiles = {
        name: pl.col("duration_ms").filter(view_count.cum_sum() >= share * view_count.sum()).first()
        for name, share in _QUANTILES.items()
    }
    return (
        durations.join(pages, "page", "semi")
        .sort("duration_ms")
        .group_by("page")
        .agg(**quantiles, views=view_count.sum())
        .join(pages, "page")
        .sort(*_QUANTILES, "page", descending=[True, True, False])
        .head(_MAX_PAGES)
    )
