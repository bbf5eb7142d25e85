"""The first and last time of a run."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

# Without page views, a longer gap splits hits into clusters. All but the largest are outliers.
_MAX_CLUSTER_GAP = timedelta(days=31)


def summarise_times(view_times: pl.Series, hit_times: pl.Series) -> pl.DataFrame:
    """Return the `first` and `last` of one partition's `view_times`.

    If there are none, return a row for each day of `hit_times`, with its `hit_count`.
    """
    bounds = {"first": pl.min("time"), "last": pl.max("time")}
    if not view_times.is_empty():
        return view_times.to_frame("time").select(**bounds, hit_count=pl.lit(None, pl.UInt32))
    days = hit_times.drop_nulls().to_frame("time").group_by(day=pl.col("time").dt.date())
    return days.agg(**bounds, hit_count=pl.len()).drop("day")


def compute_span(summaries: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the `first` and `last` page view or, with none, the bounds of the largest cluster."""
    rows = pl.concat(summaries).sort("first")
    selected_rows = rows.filter(pl.col("hit_count").is_null())
    if selected_rows.is_empty():
        is_gap = pl.col("first") - pl.col("last").cum_max().shift() > _MAX_CLUSTER_GAP
        clusters = rows.group_by(cluster=is_gap.fill_null(False).cum_sum()).agg(
            pl.min("first"), pl.max("last"), pl.sum("hit_count")
        )
        selected_rows = clusters.top_k(1, by=["hit_count", "first"])
    return selected_rows.select(pl.min("first"), pl.max("last"))
