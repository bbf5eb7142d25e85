"""Entry pages, referrer hosts and totals."""

import polars as pl

import wum
from wum_plugins.common.traffic_views import extract_referrer_sites
from wum_plugins.common.url_types import is_document

_IS_DOCUMENT = pl.col("document")


def summarise_sessions(traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Return each session's entry `page`, and whether it `bounces`, goes `onward` or is `refined`.

    An `onward` session has a later page that is not a document.
    """
    is_document_view = wum.per_value(is_document, traffic_views["page"])
    classified_views = traffic_views.with_columns(document=is_document_view)
    return classified_views.group_by("session").agg(
        pl.first("visitor", "page", "document"),
        bounces=pl.len() == 1,
        onward=(~_IS_DOCUMENT & ~pl.col("entry")).any(),
        refined=(pl.len() == 1) & pl.first("refined"),
    )


def count_landings(sessions: pl.DataFrame) -> pl.DataFrame:
    return sessions.group_by("page", "document").agg(
        pl.len().alias("entries"),
        pl.sum("bounces", "onward", "refined"),
        visitors=pl.n_unique("visitor"),
    )


def count_document_visitors(sessions: pl.DataFrame) -> pl.DataFrame:
    """Count the visitors who entered on a document, and never went from one on to a page."""
    visitors = sessions.filter(_IS_DOCUMENT).group_by("visitor").agg(pl.col("onward").any())
    return visitors.select(document_visitors=(~pl.col("onward")).sum())


def count_sources(entries: pl.DataFrame) -> pl.DataFrame:
    """Count sessions by entry page and referrer `host`, which is null without a referrer."""
    sources = entries.select("page", host=extract_referrer_sites(entries))
    return wum.count_by(sources, "sessions")


def count_origins(traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Count internal clicks by the origin of their referrer, such as https://example.org."""
    referrers = traffic_views.select("referrer").filter(traffic_views["internal"])
    url = pl.col("referrer").str.to_lowercase()
    origin = url.str.extract(r"^(https?://[a-z0-9.:-]{1,100})(?:[/?#]|$)")
    return wum.count_by(referrers, "clicks").select(origin.alias("origin"), "clicks")


def find_main_origin(origins: pl.DataFrame, pages: pl.DataFrame) -> str | None:
    """Return the site's origin, or None if the log contains several sites."""
    if not pages["page"].head(1).str.starts_with("/").all():
        return None
    site = pl.col("origin").str.replace(r"^https?://(?:www\.)?", "")
    main_origins = origins.filter(site == site.first())
    min_clicks = 0.9 * int(origins["clicks"].sum())
    is_dominant = not main_origins.is_empty() and main_origins["clicks"].sum() >= min_clicks
    return main_origins["origin"][0] if is_dominant else None


def compute_totals(pages: pl.DataFrame, landings: pl.DataFrame) -> pl.DataFrame:
    return landings.select(
        sessions=pl.sum("entries"),
        views=pl.lit(pages["views"].sum(), pl.Int64),
        bounces=pl.sum("bounces"),
        document_entries=pl.col("entries").filter(_IS_DOCUMENT).sum(),
        document_onward=pl.col("onward").filter(_IS_DOCUMENT).sum(),
    )
