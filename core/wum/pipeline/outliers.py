"""The time span of a series, excluding periods that contain only misdated requests."""

from datetime import date, timedelta
from functools import partial

import polars as pl

from wum.config.period_calendar import Interval, PeriodCalendar
from wum.config.settings import Settings
from wum.partitions.partition import Partition
from wum.partitions.time_range import is_in_range
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.plan import Plan
from wum.plugin.schemas import KEPT
from wum.store.database import Store
from wum.store.hosts import open_batch_table

_MAX_OUTLIER_HITS = 1000
_HOUR, _MICROSECOND = timedelta(hours=1), timedelta(microseconds=1)


def find_traffic_span(
    store: Store,
    settings: Settings,
    plan: Plan,
    fitter: Fitter,
    calendar: PeriodCalendar,
    hourly_hits: pl.DataFrame,
) -> Interval | None:
    """Return the first and last time of the stored hits, without outliers.

    An outlier is a first or last group of consecutive periods that has few hits and no page view.
    """

    def get_bounds(starts: list[date]) -> Interval:
        return calendar.get_bounds(min(starts))[0], calendar.get_bounds(max(starts))[1]

    def is_outlier(period_group: list[date], nearest_start: date) -> bool:
        bounds = get_bounds(period_group)
        if _select_hours(hourly_hits, bounds)["hits"].sum() > _MAX_OUTLIER_HITS:
            return False
        # Filters need ordinary traffic to recognise a bot, so the nearest period is loaded too.
        time_range = get_bounds([*period_group, nearest_start])
        period_fitter = fitter.copy_for_next_period()
        with open_filtered_partitions(
            store, settings, plan, time_range, period_fitter
        ) as partitions:
            return not any(partitions.collect_results(partial(_has_page_views, bounds)))

    span = open_batch_table(store, settings.host).get_time_span()
    if span is None:
        return None
    period_starts = calendar.list_starts(span, hourly_hits["hour"])
    period_groups = _group_consecutive_periods(calendar, period_starts)
    while len(period_groups) > 1 and is_outlier(period_groups[-1], period_groups[-2][-1]):
        del period_groups[-1]
    while len(period_groups) > 1 and is_outlier(period_groups[0], period_groups[1][0]):
        del period_groups[0]
    since, until = bounds = get_bounds([*period_groups[0], *period_groups[-1]])
    hours = _select_hours(hourly_hits, bounds)["hour"]
    return (
        span[0] if span[0] >= since else max(since, hours[0]),
        span[1] if span[1] < until else min(until, hours[-1] + _HOUR) - _MICROSECOND,
    )


def _group_consecutive_periods(calendar: PeriodCalendar, starts: list[date]) -> list[list[date]]:
    period_groups: list[list[date]] = []
    for start in starts:
        if not period_groups or calendar.get_next_start(period_groups[-1][-1]) != start:
            period_groups.append([])
        period_groups[-1].append(start)
    return period_groups


def _select_hours(hourly_hits: pl.DataFrame, bounds: Interval) -> pl.DataFrame:
    """Return the `hourly_hits` that overlap `bounds`, which may not be aligned to UTC hours."""
    since, until = bounds
    return hourly_hits.filter(is_in_range(pl.col("hour"), (since - _HOUR + _MICROSECOND, until)))


def _has_page_views(bounds: Interval, partition: Partition) -> bool:
    return not partition.views.filter(KEPT, is_in_range(pl.col("time"), bounds)).is_empty()
