"""The requests that the same visits cause on a site that prefetches pages or routes by script."""

from typing import Literal

import numpy as np
import polars as pl
from polars import col

from wum.net.beacon import BEACON_PREFIX
from wum.simulator.log import COLUMNS
from wum.simulator.site import Site

Navigation = Literal["plain", "hover", "viewport", "client"]

_HOVERS_PER_VIEW = 0.65
_MAX_HOVER_MILLISECONDS = 20_000


def apply_navigation(
    site: Site,
    requests: pl.DataFrame,
    navigation: Navigation,
    beacon_share: float = 0,
    seed: int = 0,
) -> pl.DataFrame:
    """Return the log of a batch of `simulate`. The batch remains the ground truth.

    - `hover`: a page is also fetched when the pointer rests on a link to it.
    - `client`: a click requests no page, but only the assets that are not cached.
    - `viewport`: as `client`, and each page prefetches the data of the pages that it links to.

    A `beacon_share` of the visits also send the requests of `wum beacon`.
    """
    rng = np.random.default_rng(seed)
    is_person = col("actor") == "person"
    is_view = is_person & col("page").is_not_null() & ~col("page").str.ends_with(".pdf")
    # Firefox's prefetch of a rel=next link holds the click's truth, but not its time.
    views = requests.filter(is_view, kind="page")
    links = pl.DataFrame(sorted(site.links), ["page", "target"], orient="row")
    links = links.filter(~col("target").str.ends_with(".pdf"))
    parts = [requests]
    if navigation == "hover":
        parts.append(_make_hover_requests(site, views, links, rng))
    elif navigation != "plain":
        is_click = is_view & col("clicked_from").is_not_null()
        parts = [
            requests.filter(~is_click.fill_null(False), ~(is_person & col("kind").eq("prefetch")))
        ]
    if navigation == "viewport":
        prefetches = views.join(links, "page", maintain_order="left_right")
        prefetches = prefetches.unique(["visit", "target"], keep="first", maintain_order=True)
        parts.append(_make_prefetches(site, prefetches, col("target") + "?_rsc=1", pl.lit(600)))
    has_beacon = col("visit").hash(seed) % 1000 < 1000 * beacon_share
    parts.append(_make_beacons(site, requests.filter(is_view, has_beacon)))
    return pl.concat(part.select(COLUMNS.names()) for part in parts).sort(
        "time", maintain_order=True
    )


def _make_hover_requests(
    site: Site, views: pl.DataFrame, links: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    dwell = (col("time").shift(-1).over("visit") - col("time")).dt.total_milliseconds()
    views = views.with_columns(dwell=pl.min_horizontal(dwell, _MAX_HOVER_MILLISECONDS))
    hovers = views[np.repeat(np.arange(len(views)), rng.poisson(_HOVERS_PER_VIEW, len(views)))]
    targets = links.group_by("page", maintain_order=True).agg("target")
    hovers = hovers.join(targets, "page", maintain_order="left")
    target_index = (col("target").list.len() * rng.random(len(hovers))).cast(pl.Int64)
    delay = col("dwell") * rng.uniform(0.2, 0.95, len(hovers))
    return _make_prefetches(site, hovers, col("target").list.get(target_index), delay)


def _make_prefetches(site: Site, views: pl.DataFrame, url: pl.Expr, delay: pl.Expr) -> pl.DataFrame:
    return views.with_columns(
        time=col("time") + pl.duration(milliseconds=delay.cast(pl.Int64), time_unit="ms"),
        url=url,
        referrer=site.origin + col("page"),
        kind=pl.lit("prefetch"),
        page=pl.lit(None, pl.String),
        clicked_from=pl.lit(None, pl.String),
    )


def _make_beacons(site: Site, views: pl.DataFrame) -> pl.DataFrame:
    return views.with_columns(
        time=col("time") + pl.duration(milliseconds=300, time_unit="ms"),
        url=f"{BEACON_PREFIX}view" + col("url"),
        status=pl.lit(204, pl.Int64),
        bytes=pl.lit(0, pl.Int64),
        referrer=site.origin + col("clicked_from"),
        kind=pl.lit("beacon"),
    )
