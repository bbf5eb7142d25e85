"""Sessionization by an inactivity timeout, as in the papers."""

from datetime import timedelta

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import select_kept_hits


class WindowSessionizer(wum.Sessionizer):
    """Splits a visitor's views, in log order, wherever the interval exceeds the timeout."""

    name = "window"
    timeout: wum.Duration = Field(
        timedelta(minutes=30), description="Maximum interval between two views of a session."
    )

    def sessionize(self, hits: pl.DataFrame) -> pl.DataFrame:
        views = select_kept_hits(hits, "visitor", "time")
        is_session_start = wum.run_starts(views["visitor"].to_numpy())
        if views["time"].count():
            is_session_start[1:] |= np.diff(views["time"].to_numpy()) > np.timedelta64(self.timeout)
        return views.select("hit", session=is_session_start.cumsum(dtype=np.uint32))
