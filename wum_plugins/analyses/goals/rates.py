"""A goal's conversion rate over time and by channel."""

from datetime import timedelta

import polars as pl

import wum
from wum_plugins.common.periods import compute_span, list_periods

_MAX_SPAN_BY_UNIT = {
    "hour": timedelta(days=2),
    "day": timedelta(days=60),
    "week": timedelta(weeks=60),
}
_COUNTS = [
    pl.col("converted").sum().cast(pl.Int64).alias("sessions"),
    pl.len().cast(pl.Int64).alias("total"),
    pl.mean("converted").alias("rate"),
]


def count_by_period(run: wum.Run, is_converted: pl.Series) -> pl.DataFrame:
    """Return the converted `sessions` and their `rate` in each period. It is null without any."""
    span = compute_span(run.about)
    duration = span[1] - span[0] if span else timedelta()
    unit = next((unit for unit, limit in _MAX_SPAN_BY_UNIT.items() if duration <= limit), "month")
    periods = list_periods(run.about, unit)
    sessions = run.tables["sessions"].select("start", converted=is_converted).drop_nulls()
    indices = periods["since"].search_sorted(sessions["start"], "right").cast(pl.Int64) - 1
    counts = sessions.group_by(index=indices).agg(_COUNTS)
    return (
        periods.select("since", unit=pl.lit(unit), index=pl.int_range(pl.len()))
        .join(counts, "index", "left", maintain_order="left")
        .with_columns(pl.col("sessions", "total").fill_null(0))
        .drop("index")
    )


def count_by_channel(run: wum.Run, is_converted: pl.Series) -> pl.DataFrame:
    """Return the converted `sessions` and their `rate` in each known channel, largest first."""
    sessions = run.tables["sessions"]
    channel = pl.col("channel") if "channel" in sessions else pl.lit(None)
    rows = sessions.select(channel=channel.cast(pl.String), converted=is_converted).drop_nulls()
    return rows.group_by("channel").agg(_COUNTS).sort("total", "channel", descending=[True, False])
