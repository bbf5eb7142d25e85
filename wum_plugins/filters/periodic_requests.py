"""Monitors and scheduled jobs that use a real browser."""

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    compute_interval_quartiles,
    find_first_rows,
    make_row_mask,
    select_logged_views,
)

# The maximum interquartile range of the intervals: in seconds, and relative to the upper quartile.
_MAX_JITTER_SECONDS = 60.0
_MAX_JITTER_SHARE = 0.1


class PeriodicRequestFilter(wum.ViewFilter):
    """Pages that one visitor opens over and over, at even intervals."""

    name = "clockwork"
    role = "bot"
    views: int = Field(20, ge=3, description="Minimum number of one visitor's views of a page.")

    def keep(self, views: pl.DataFrame) -> wum.Column:
        logged_views = select_logged_views(
            views.with_columns(row=pl.row_index()), "row", "visitor", "page", "time"
        )
        group_ids = find_first_rows(logged_views["visitor"], logged_views["page"])
        repeated_views = logged_views.with_columns(group=group_ids).filter(
            np.bincount(group_ids)[group_ids] >= self.views
        )
        repeated_views = repeated_views.sort("group", maintain_order=True)
        lower_quartile, upper_quartile = compute_interval_quartiles(repeated_views, "group")
        max_jitter = (_MAX_JITTER_SHARE * upper_quartile).clip(0, _MAX_JITTER_SECONDS)
        is_periodic = upper_quartile - lower_quartile < max_jitter
        periodic_rows = repeated_views["row"].filter(is_periodic[repeated_views["group"].rle_id()])
        return ~make_row_mask(views, periodic_rows)
