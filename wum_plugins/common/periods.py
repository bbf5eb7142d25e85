"""Calendar periods in the report's time zone, and the log's coverage of each."""

from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl

import wum
from wum_plugins.common.coverage import Span, compute_gap_duration

_FIXED_DURATIONS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1)}
_CALENDAR_INTERVALS = {"day": "1d", "week": "1w", "month": "1mo", "year": "1y"}
_PERIOD_SCHEMA = pl.Schema(
    {"since": wum.HITS["time"], "until": wum.HITS["time"], "partial": pl.Boolean()}
)
# Below 1, because a log that is rotated at midnight has its first request shortly after it.
_MIN_COVERAGE = 0.95
# A longer interval between requests counts as the end of the log.
_MAX_REQUEST_GAP = timedelta(days=1)


def compute_span(about: wum.About, hours: pl.DataFrame | None = None) -> Span | None:
    """Return the time range for which a run has data.

    That is all of a complete period. Otherwise it is the range of the page views, extended by the
    adjacent requests in `hours`, which comes from `merge_hours`.
    """
    if about.period and not about.partial and about.since and about.until:
        return about.since, about.until
    if not (about.first and about.last):
        return None
    first, last = about.first, about.last
    timestamps = []
    if hours is not None:
        times = pl.concat([hours["first"], hours["last"]])
        is_inside = times.is_between(first.astimezone(UTC), last.astimezone(UTC))
        timestamps = times.filter(~is_inside).sort().to_list()
    for timestamp in timestamps:
        if last < timestamp <= last + _MAX_REQUEST_GAP:
            last = timestamp
    for timestamp in reversed(timestamps):
        if first - _MAX_REQUEST_GAP <= timestamp < first:
            first = timestamp
    # Clamp to the period, because requests are loaded from some hours beyond it.
    return max(first, about.since or first), max(min(last, about.until or last), about.last)


def get_local_date(time_column: str, run: wum.Run) -> pl.Expr:
    return pl.col(time_column).dt.convert_time_zone(run.about.settings["timezone"]).dt.date()


def count_days(run: wum.Run) -> pl.DataFrame:
    """Count the `sessions` that start on each local `date`, and their `visitors`."""
    sessions = run.tables["sessions"].select("visitor", date=get_local_date("start", run))
    days = sessions.drop_nulls().group_by("date")
    return days.agg(
        sessions=pl.len().cast(pl.Int64), visitors=pl.col("visitor").n_unique().cast(pl.Int64)
    ).sort("date")


def count_covered_days(span: Span | None, gaps: pl.DataFrame) -> float:
    """Return the length of `span` in days, without the `empty` ones among `gaps`."""
    if span is None:
        return 0.0
    duration = span[1].astimezone(UTC) - span[0].astimezone(UTC)
    return (duration - compute_gap_duration(gaps.filter("empty"), span)) / timedelta(days=1)


def list_periods(about: wum.About, unit: str, hours: pl.DataFrame | None = None) -> pl.DataFrame:
    """Return `since`, `until` and `partial` for each period that overlaps the run's span."""
    span, view_span = compute_span(about, hours), compute_span(about)
    if not (span and view_span):
        return _PERIOD_SCHEMA.to_frame()
    zone = ZoneInfo(about.settings["timezone"])
    first, last = (bound.astimezone(zone) for bound in view_span)
    rows = [
        (*period, not is_covered(period, span))
        for period in pairwise(_list_boundaries(first, last, unit))
        if period[0] <= last.astimezone(UTC) and period[0] != about.until
    ]
    return pl.DataFrame(rows, _PERIOD_SCHEMA, orient="row")


def is_covered(period: Span, span: Span, gap_duration: timedelta = timedelta()) -> bool:
    """Return whether `span`, less `gap_duration`, covers nearly all of the UTC `period`."""
    (since, until), (start, end) = period, (bound.astimezone(UTC) for bound in span)
    return min(until, end) - max(since, start) - gap_duration >= _MIN_COVERAGE * (until - since)


def list_covered_dates(period: Span, span: Span, gaps: pl.DataFrame, timezone: str) -> list[date]:
    """Return the local dates of `period` that `span` covers, and that have no gap."""
    zone = ZoneInfo(timezone)
    since, until = (bound.astimezone(zone) for bound in period)
    return [
        day[0].astimezone(zone).date()
        for day in pairwise(_list_boundaries(since, until, "day"))
        if day[0] < until.astimezone(UTC) and is_covered(day, span, compute_gap_duration(gaps, day))
    ]


def _list_boundaries(first: datetime, last: datetime, unit: str) -> list[datetime]:
    """Return the UTC start of each period, from the one that contains `first` to after `last`."""
    if step := _FIXED_DURATIONS.get(unit):
        start = first.replace(minute=first.minute * (unit == "minute"), second=0, microsecond=0)
        start = start.astimezone(UTC)
        return [start + index * step for index in range((last - start) // step + 2)]
    # Iterate over dates, because in some time zones a day has no midnight.
    interval = _CALENDAR_INTERVALS[unit]
    bounds = pl.lit(first.date()).dt.truncate(interval), pl.lit(last.date()).dt.offset_by(interval)
    dates = pl.select(pl.date_range(*bounds, interval)).to_series()
    return [datetime.combine(day, time(), first.tzinfo).astimezone(UTC) for day in dates]
