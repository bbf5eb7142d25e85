"""Alerts on a drop in visitors, or in the visitors who reach a goal.

The last days are compared with the same weekdays of earlier weeks, whichever runs hold them.
"""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from statistics import median_low
from zoneinfo import ZoneInfo

import polars as pl

import wum
from wum_plugins.common.coverage import find_gaps
from wum_plugins.common.periods import get_local_date, list_covered_dates

DailyCounts = Mapping[date, int]
"""A count for each date that the log covers."""

_WINDOW_DAYS = (1, 3, 7, 14)
_REFERENCE_COUNT = 4
_MAX_RATIO = 0.55
_MIN_DEVIANCE = 25
"""Five standard deviations of a Poisson count, because every day is tested."""
_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class _Drop:
    dates: list[date]
    count: int
    expected_count: float


def count_daily_goals(run: wum.Run) -> pl.DataFrame:
    """Count the `visitors` who reached each `goal` on each local `date`. It outlives a prune."""
    sessions = run.tables["sessions"].select(
        "visitor", goal="goals", date=get_local_date("start", run)
    )
    conversions = sessions.explode("goal", empty_as_null=False).drop_nulls()
    counts = conversions.group_by("goal", "date").agg(visitors=pl.n_unique("visitor"))
    return counts.sort("goal", "date")


def list_drop_alerts(runs: Sequence[wum.Run]) -> Iterator[wum.Alert]:
    """Yield an alert for each day on which a drop is evident. Those that overlap are one fault."""
    runs = [run for run in runs if "days" in run]
    if not runs:
        return
    zone = ZoneInfo(runs[-1].about.settings["timezone"])
    counts = dict(pl.concat(run["days"] for run in runs)["date", "visitors"].rows())
    visitors = {day: counts.get(day, 0) for day in _list_logged_dates(runs, zone)}
    for drop in find_drops(visitors):
        yield _build_alert(drop, zone, "traffic drop", "days")
    for goal in runs[-1].about.settings.get("goals", {}):
        for drop in find_drops(_get_conversions(runs, goal, visitors), visitors):
            yield _build_alert(drop, zone, "goal drop", "goals", goal)


def _list_logged_dates(runs: Sequence[wum.Run], zone: ZoneInfo) -> list[date]:
    """Return the whole days that have requests. Missing logs are no drop."""
    hours = pl.concat(run["hours"] for run in runs).unique("hour", keep="last").sort("hour")
    if hours.is_empty():
        return []
    span = hours["first"][0], hours["last"][-1]
    empty_gaps = find_gaps(hours, span, zone.key).filter("empty")
    dates_with_requests = set(hours.select(get_local_date("first", runs[-1])).to_series())
    dates = list_covered_dates(span, span, empty_gaps, zone.key)
    return [day for day in dates if day in dates_with_requests]


def _get_conversions(runs: Sequence[wum.Run], goal: str, dates: Container[date]) -> DailyCounts:
    """Return the visitors who reached `goal` on `dates`, in the runs with its latest pattern."""
    counts: dict[date, int] = {}
    pattern = runs[-1].about.settings["goals"][goal]
    for run in runs:
        if "daily_goals" in run and run.about.settings["goals"].get(goal) == pattern:
            counts |= dict.fromkeys(run["days"]["date"], 0)
            counts |= dict(run["daily_goals"].filter(goal=goal)["date", "visitors"].rows())
    return {day: count for day, count in counts.items() if day in dates}


def find_drops(counts: DailyCounts, visitors: DailyCounts | None = None) -> Iterator[_Drop]:
    """Yield, for each date that is low itself, the shortest significant drop that ends on it."""
    for end in sorted(counts):
        if counts[end] > _MAX_RATIO * _estimate_count(counts, [end], visitors):
            continue
        for length in _WINDOW_DAYS:
            dates = [end - timedelta(offset) for offset in reversed(range(length))]
            if counts.keys() >= set(dates):
                expected_count = _estimate_count(counts, dates, visitors)
                if length < 7:  # A holiday is like a day of the weekend.
                    expected_count = min(
                        expected_count, length * _get_quiet_count(counts, dates[0])
                    )
                count = sum(counts[day] for day in dates)
                if _is_drop(count, expected_count):
                    yield _Drop(dates, count, expected_count)
                    break


def _estimate_count(counts: DailyCounts, dates: list[date], visitors: DailyCounts | None) -> float:
    """Return the low median of the totals on the same weekdays before `dates`, or 0 if unknown.

    With `visitors`, the result is at most what the earlier rate per visitor would give, so that
    neither less traffic nor a burst of visitors who never convert is a drop.
    """
    step = timedelta(weeks=math.ceil(len(dates) / 7))
    windows = ([day - step * index for day in dates] for index in range(1, _REFERENCE_COUNT + 1))
    totals = []
    for window in (window for window in windows if counts.keys() >= set(window)):
        total: float = sum(counts[day] for day in window)
        if visitors and total:
            now, before = (sum(visitors[day] for day in days) for days in (dates, window))
            total *= min(1, now / before)
        totals.append(total)
    return median_low(totals) if totals else 0


def _get_quiet_count(counts: DailyCounts, end: date) -> int:
    """Return the second lowest count of the seven days before `end`."""
    return sorted(counts.get(end - timedelta(offset), 0) for offset in range(1, 8))[1]


def _is_drop(count: int, expected_count: float) -> bool:
    if count >= _MAX_RATIO * expected_count:
        return False
    log_term = count * math.log(count / expected_count) if count else 0
    return 2 * (log_term + expected_count - count) >= _MIN_DEVIANCE


def _build_alert(drop: _Drop, zone: ZoneInfo, kind: str, table: str, goal: str = "") -> wum.Alert:
    day_count = len(drop.dates)
    actual, expected = (
        f"{n / day_count:,.1f}".removesuffix(".0") for n in (drop.count, drop.expected_count)
    )
    action = "reached it" if goal else "came"
    return wum.Alert(
        kind=kind,
        subject=goal,
        visitors=round((drop.expected_count - drop.count) / day_count),
        table=table,
        text=f"{actual} visitors a day {action}, against {expected} expected from earlier weeks.",
        first=datetime.combine(drop.dates[0], time.min, zone),
        last=datetime.combine(drop.dates[-1], time.max, zone),
        timeout=_TIMEOUT,
    )
