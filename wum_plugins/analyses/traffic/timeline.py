"""Session counts over time, and the gaps in the log."""

from datetime import UTC, timedelta

import polars as pl

import wum
from wum_plugins.common.coverage import GAPS, compute_gap_duration, find_gaps, select_hours
from wum_plugins.common.periods import compute_span, is_covered, list_periods

_TIMELINE_SCHEMA = pl.Schema(
    {
        "since": wum.HITS["time"],
        "unit": pl.String(),
        "sessions": pl.Int64(),
        "partial": pl.Boolean(),
        "gap": pl.Boolean(),
    }
)
_MAX_SPAN_BY_UNIT = {
    "minute": timedelta(hours=2),
    "hour": timedelta(days=4),
    "day": timedelta(days=120),
    "week": timedelta(weeks=120),
    "month": timedelta(days=3650),
}


def count_session_starts(entries: pl.DataFrame) -> pl.DataFrame:
    """Count sessions per minute, which aligns with the hours of every time zone."""
    return entries.group_by(pl.col("time").dt.truncate("1m")).len("sessions").drop_nulls()


def find_run_gaps(run: wum.Run, hours: pl.DataFrame) -> pl.DataFrame:
    """Return the gaps in the span of `run`. In a series, the previous period is evidence too."""
    span = compute_span(run.about, hours)
    if span is None:
        return GAPS.to_frame()
    start, end = (bound.astimezone(UTC) for bound in span)
    hours = select_hours(hours, span)
    if run.previous and len(previous_hours := run.previous.tables.get("hours", hours.clear())):
        span = previous_hours["first"][0], end
        hours = pl.concat([previous_hours, hours]).unique("hour")
    gaps = find_gaps(hours, span, run.about.settings["timezone"])
    gaps = gaps.with_columns(pl.col("since", "until").clip(start, end))
    return gaps.filter(pl.col("since") < pl.col("until"))


def build_timeline(
    starts: pl.DataFrame, about: wum.About, hours: pl.DataFrame, gaps: pl.DataFrame
) -> pl.DataFrame:
    """Count sessions per period, including empty ones. The unit gives at most about 120 periods."""
    span = compute_span(about)
    if span is None or starts.is_empty():
        return _TIMELINE_SCHEMA.to_frame()
    duration = span[1] - span[0]
    unit = next(
        (unit for unit, max_span in _MAX_SPAN_BY_UNIT.items() if duration <= max_span), "year"
    )
    bins = list_periods(about, unit, hours)
    has_gap = [
        not is_covered(period, period, compute_gap_duration(gaps, period))
        for period in bins.select("since", "until").rows()
    ]
    bin_indices = bins["since"].search_sorted(starts["time"], "right") - 1
    session_counts = starts.with_columns(bin=bin_indices).group_by("bin").agg(pl.sum("sessions"))
    return (
        bins.with_row_index("bin")
        .join(session_counts, "bin", "left", maintain_order="left")
        .select("since", pl.lit(unit).alias("unit"), pl.col("sessions").fill_null(0), "partial")
        .with_columns(gap=pl.Series(has_gap))
        .cast(_TIMELINE_SCHEMA)
    )
