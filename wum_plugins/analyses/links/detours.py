"""Detours: the ways from one page to another that take several clicks."""

import numpy as np
import polars as pl

from wum.jit.types import Int32Array
from wum_plugins.analyses.links.page_series import find_series_traversals

ENDPOINTS = ["source", "target"]
MAX_LISTED_DETOURS = 5

_MAX_DETOUR_CLICKS = 7
_MAX_GATEWAYS = 2
"""A route through more gateways is a tour, such as a slide show, which people read in order."""


def find_detours(views: pl.DataFrame, series_positions: Int32Array) -> pl.DataFrame:
    """Return a row per detour in `views`, from `classify_views` with `is_source` and `is_target`.

    A detour may include going Back, but not to a page from before its source. It ends on the
    session's first view of the target. Reading a series of pages in order is no detour.

    `row` is the index of the source's view, and `saved` the number of views before the target's.
    `visitor` and `is_stop` are those of the target's view.
    """
    pages, lookbacks, is_source = (
        views[name].to_numpy() for name in ("page", "lookback", "is_source")
    )
    positions, frames = series_positions[pages], []
    ends = np.flatnonzero(views["is_target"] & views["is_first_view"]).astype(np.int32)
    # Detours grow backwards from their `ends`. `earliest` is the first row that their clicks need.
    earliest = ends - lookbacks[ends]
    for length in range(2, _MAX_DETOUR_CLICKS + 1):
        earliest = np.minimum(earliest, ends - length + 1 - lookbacks[ends - length + 1])
        is_short = earliest >= ends - _MAX_DETOUR_CLICKS
        ends, earliest = ends[is_short], earliest[is_short]
        starts = earliest[(earliest == ends - length) & is_source[ends - length]]
        is_traversal = np.isin(starts, find_series_traversals(positions, length), kind="table")
        starts = starts[~is_traversal]
        frames.append(
            pl.DataFrame({"source": pages[starts], "row": starts, "end": starts + length})
        )
    # If the visitor went back to the source, the detour starts at the earliest view of it.
    detours = pl.concat(reversed(frames)).unique(["source", "end"], keep="first")
    targets = views.select("visitor", "is_stop", target="page")[detours["end"]]
    saved = (pl.col("end") - pl.col("row") - 1).cast(pl.Int64)
    return targets.hstack(detours.select("source", "row", saved=saved))


def describe_detours(detours: pl.DataFrame, views: pl.DataFrame) -> pl.DataFrame:
    """Add columns to `detours` about the `views` between each one's source and target.

    - `dwell_deficit` is their mean, and `baseline_error` the standard error of its baseline.
    - `is_gateway` is True if it is for all of them.
    - `is_pass` is True if none is a stop, they are no tour, and their geometric mean dwell time
      is at most the site's median.
    """
    return pl.concat(
        _describe_length(detours.filter(saved=view_count), views, view_count)
        for view_count in range(1, _MAX_DETOUR_CLICKS)
    )


def _describe_length(detours: pl.DataFrame, views: pl.DataFrame, view_count: int) -> pl.DataFrame:
    def get_via_values(name: str) -> list[pl.Series]:
        return [views[name].gather(detours["row"] + 1 + offset) for offset in range(view_count)]

    def compute_mean(name: str) -> pl.Expr:
        return pl.mean_horizontal(get_via_values(name))

    is_quick = ~pl.any_horizontal(get_via_values("is_stop")) & (compute_mean("log_dwell") <= 0)
    gateway_count = pl.sum_horizontal(get_via_values("is_gateway"))
    return detours.with_columns(
        is_pass=is_quick & (gateway_count <= _MAX_GATEWAYS),
        is_gateway=gateway_count == view_count,
        dwell_deficit=compute_mean("dwell_deficit"),
        baseline_error=(compute_mean("baseline_variance") / view_count).sqrt(),
    )


def count_routes(detours: pl.DataFrame, view_pages: pl.Series, names: pl.Series) -> pl.DataFrame:
    """Return the most frequent `detours` of each page pair, and its `detour_count`.

    `view_pages` has the page id of each view, and `names` the name of each page id.
    """
    via_rows = pl.int_ranges(pl.col("row") + 1, pl.col("row") + 1 + pl.col("saved"))
    steps = detours.select(*ENDPOINTS, "row", via=via_rows).explode("via")
    return (
        steps.with_columns(via=names.gather(view_pages.gather(steps["via"])))
        .group_by(*ENDPOINTS, "row")
        .agg("via")
        .group_by(*ENDPOINTS, "via")
        .len("sessions")
        .sort("sessions", "via", descending=[True, False])
        .group_by(ENDPOINTS)
        .agg(detours=pl.struct("via", "sessions").head(MAX_LISTED_DETOURS), detour_count=pl.len())
    )
