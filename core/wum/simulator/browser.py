"""The requests that a person's browser sends for each page view."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from polars import col

from wum.jit.types import FloatArray, Int64Array
from wum.simulator.checkout import make_checkout_requests
from wum.simulator.log import make_requests
from wum.simulator.people import simulate_walks
from wum.simulator.site import Site
from wum.simulator.visitors import BROWSERS, DEVICES, assign_clients

RETURN_INTERVAL = 4  # Every fourth visit is by a returning visitor.
STYLESHEET = "/static/site.css?v=7"
SHARED_ASSETS = {STYLESHEET: 31_204, "/static/app.js?v=7": 88_145, "/static/logo.svg": 4_120}
# Rows of (share of visits, entry referrer, tracking query, channel).
TRAFFIC_SOURCES = [
    (0.28, None, "", "direct"),
    (0.45, "https://www.google.com/", "", "search"),
    (0.05, "https://www.bing.com/", "", "search"),
    (0.02, "https://duckduckgo.com/", "", "search"),
    (0.02, "https://chatgpt.com/", "", "ai"),
    (0.01, "https://www.reddit.com/", "", "social"),
    (0.02, "https://forum.example.net/", "", "referral"),
    (0.02, "https://t.co/", "", "social"),
    (0.05, None, "?utm_source=newsletter&utm_medium=email", "email"),
    (0.04, "https://www.google.com/", "?gclid=Cj0KCQ{:x}", "paid"),
    (0.04, "https://l.facebook.com/", "?fbclid=IwAR{:x}", "social"),
]


def simulate_browsers(
    site: Site, visit_ids: Int64Array, start_times: FloatArray, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    """Yield the unsorted requests of `visit_ids`, which begin at `start_times`."""
    views = _simulate_views(site, _simulate_arrivals(visit_ids, start_times, rng), rng)
    if site.checkout:
        [checkout_rng] = rng.spawn(1)
        views = site.checkout.select_departures(views, checkout_rng)
        departures = views.filter("departs")
        yield from make_checkout_requests(site.checkout, site.origin, departures, checkout_rng)
    yield from _make_page_requests(site, views, rng)
    yield from _make_asset_requests(site, views.filter(col("section") != "files"), rng)


def _simulate_arrivals(
    visit_ids: Int64Array, start_times: FloatArray, rng: np.random.Generator
) -> pl.DataFrame:
    is_returning = visit_ids % RETURN_INTERVAL == RETURN_INTERVAL - 1
    # A visitor's id is the index of their first visit. The skew gives a few of them many visits.
    earlier_visit = (visit_ids * rng.random(len(visit_ids)) ** 1.5).astype(np.int64)
    earlier_visit -= earlier_visit % RETURN_INTERVAL == RETURN_INTERVAL - 1
    shares, referrers, queries, channels = zip(*TRAFFIC_SOURCES, strict=True)
    source_indices = rng.choice(len(TRAFFIC_SOURCES), len(visit_ids), p=shares)
    query = [
        queries[source_index].format(visit_id)
        for source_index, visit_id in zip(source_indices, visit_ids, strict=True)
    ]
    return assign_clients(np.where(is_returning, earlier_visit, visit_ids), BROWSERS).with_columns(
        visit=visit_ids,
        start=start_times,
        entry_referrer=pl.Series(referrers).gather(source_indices),
        channel=pl.Series(channels).gather(source_indices),
        device=col("agent").replace_strict(DEVICES),
        query=pl.Series(query, dtype=pl.String),
        # The probability that a page's images are cached. If above 0, shared assets are too.
        cache_probability=is_returning
        * rng.choice([0, 0.5, 1], len(visit_ids), p=[0.25, 0.6, 0.15]),
        prefetches=col("agent").str.contains("Firefox", literal=True),
    )


def _simulate_views(site: Site, arrivals: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Return a row per page view of `arrivals`, with the fields of its request."""
    steps = simulate_walks(site, arrivals, rng)
    pages = site.catalogue.drop("number")[steps["number"]]
    views = steps.hstack(arrivals[steps["visit_index"]]).hstack(pages)
    referrer_query = pl.when(depth=1).then("query").otherwise(pl.lit(""))
    internal_referrer = site.origin + col("clicked_from") + referrer_query
    return views.with_columns(
        seconds=col("start") + col("elapsed"),
        method=pl.lit("GET"),
        url=col("path") + pl.when(depth=0).then("query").otherwise(pl.lit("")),
        status=200,
        bytes="size",
        actor=pl.lit("person"),
        page="path",
        clicked_from=site.catalogue["path"].gather(steps["source"]),
        is_first_view=(col("visit_index") * len(site.pages) + col("number")).is_first_distinct(),
    ).with_columns(
        location=site.origin + col("url"),
        referrer=pl.when(depth=0).then("entry_referrer").otherwise(internal_referrer),
    )


def _make_page_requests(
    site: Site, views: pl.DataFrame, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    def sample_mask(share: float) -> pl.Series:
        return pl.Series(rng.random(len(views)) < share)

    def make_extra_requests(
        rows: pl.DataFrame, request_type: str, **fields: pl.Expr | int
    ) -> pl.DataFrame:
        delay = col("dwell") * rng.uniform(0.3, 0.9, len(rows))
        delayed_rows = rows.with_columns(col("seconds") + delay)
        return make_requests(
            delayed_rows, kind=request_type, page=None, clicked_from=None, **fields
        )

    source_next_post = site.catalogue["next_post"].gather(views["source"])
    is_prefetched = col("prefetches") & col("is_first_view") & col("number").eq(source_next_post)
    views = views.with_columns(is_prefetched=is_prefetched.fill_null(False))
    yield _make_prefetch_requests(site, views, rng)

    # Whether a link is outdated depends only on its source and target.
    is_stale = ((col("source") * 31 + col("number")) % 29 == 0).fill_null(pl.lit(sample_mask(0.05)))
    is_redirected = is_stale & (col("path") != "/") & (col("section") != "files")
    old_suffix = pl.when(col("number") % 3 == 0).then(pl.lit(".html")).otherwise(pl.lit(""))
    query = col("url").str.strip_prefix(col("path"))
    yield make_requests(
        views.filter(is_redirected & ~col("is_prefetched")),
        url=col("path").str.strip_suffix("/") + old_suffix + query,
        status=301,
        bytes=245,
        kind="redirect",
        page=None,
        clicked_from=None,
    )
    yield make_requests(views.filter(~col("is_prefetched")), kind="page")
    yield make_extra_requests(views.filter(sample_mask(0.03)), "reload")

    has_broken_link = (col("number") % 23 == 10) & (col("section") != "files")
    yield make_extra_requests(
        views.filter(has_broken_link & sample_mask(0.1)),
        "broken",
        url=pl.format("/offers/spring-sale-{}/", "number"),
        status=404,
        bytes=1_830,
        referrer=col("location"),
    )


def _make_prefetch_requests(
    site: Site, views: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Return a prefetch of each post's `rel=next` URL. A later click on it logs no request."""
    clicks = views.filter("is_prefetched").select("visit", "page", "clicked_from", number="source")
    posts = (
        views.filter("prefetches", "is_first_view", col("next_post").is_not_null())
        .drop("page", "clicked_from")
        .join(clicks, on=["visit", "number"], how="left", maintain_order="left")
    )
    next_posts = site.catalogue[posts["next_post"]]
    return make_requests(
        posts.with_columns(col("seconds") + rng.uniform(0.3, 1, len(posts))),
        url=pl.lit(next_posts["path"]),
        bytes=pl.lit(next_posts["size"]),
        referrer=col("location"),
        kind="prefetch",
    )


def _make_asset_requests(
    site: Site, views: pl.DataFrame, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    def make_asset_requests(
        rows: pl.DataFrame, url: pl.Expr | str, size: pl.Expr | int
    ) -> pl.DataFrame:
        delayed_rows = rows.with_columns(col("seconds") + 0.05 + rng.exponential(0.4, len(rows)))
        return make_requests(
            delayed_rows, url=url, bytes=size, kind="asset", page=None, clicked_from=None
        )

    views = views.with_columns(referrer="location")
    uncached_entries = views.filter(depth=0, cache_probability=0)
    for url, size in (SHARED_ASSETS | {"/favicon.ico": 1_150}).items():
        yield make_asset_requests(uncached_entries, url, size)
    font_requests = uncached_entries.with_columns(
        col("seconds") + 1, referrer=pl.lit(site.origin + STYLESHEET)
    )
    yield make_asset_requests(font_requests, "/static/fonts/inter.woff2", 48_256)

    uncached_views = views.filter(
        "is_first_view", col("cache_probability") <= pl.Series(rng.random(len(views)))
    )
    views_with_photo = uncached_views.filter(col("section") != "docs")
    photo_url = pl.format("/media/photo-{}.jpg", "number")
    yield make_asset_requests(views_with_photo, photo_url, col("size") * 3)
    uncached_products = uncached_views.filter(section="products")
    for dimensions, size_divisor in {"200x200": 4, "800x800": 1}.items():
        image_url = pl.format("/image/{}/" + dimensions, "number")
        yield make_asset_requests(uncached_products, image_url, col("size") // size_divisor)
    stock_url = pl.format("/stock/{}", "number")
    yield make_asset_requests(views.filter(section="products"), stock_url, 61)
