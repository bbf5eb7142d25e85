"""Selecting rows by time."""

from datetime import datetime, timedelta

import polars as pl

TimeRange = tuple[datetime | None, datetime | None]


def is_in_range(time: pl.Expr, time_range: TimeRange) -> pl.Expr:
    since, until = (bound and pl.lit(bound).dt.convert_time_zone("UTC") for bound in time_range)
    is_inside = pl.lit(True)
    if since is not None:
        is_inside &= time >= since
    if until is not None:
        is_inside &= time < until
    return is_inside.fill_null(True)


MARGIN = timedelta(hours=6)
"""The extra time loaded at each end of a period, so that boundary sessions are complete."""


def add_margin(time_range: TimeRange) -> TimeRange:
    since, until = time_range
    return since and since - MARGIN, until and until + MARGIN
