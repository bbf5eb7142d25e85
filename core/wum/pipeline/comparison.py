"""`wum compare`: validating the periods, and collecting the analyses' answers."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from wum.errors import SettingsError, WumError
from wum.paths.pattern import PathPattern
from wum.plugin.comparison import ComparisonTask
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.run import Run
from wum.plugin.stages import Analysis

DEFAULT_DAYS = 28

_MAX_DAYS = 3660
_MIN_YEAR, _MAX_YEAR = 1970, 2200
_DAY = timedelta(days=1)

Dates = list[date]


def resolve_periods(
    at: str | date | None, before: str | None, after: str | None, days: int | None, timezone: str
) -> tuple[Dates, Dates]:
    """Return the dates of both periods: `days` on each side of `at`, or `before` and `after`."""
    if at is not None and before is None and after is None:
        days = DEFAULT_DAYS if days is None else days
        if not 1 <= days <= _MAX_DAYS:
            raise SettingsError(f"days = {days}: expected 1 to {_MAX_DAYS}")
        timestamp = _parse_timestamp("at", str(at))
        timestamp = timestamp.astimezone(ZoneInfo(timezone)) if timestamp.tzinfo else timestamp
        # The day of a change after midnight belongs to neither period.
        first_day = timestamp.date() + _DAY * (timestamp.time() != time())
        return _list_dates(timestamp.date() - days * _DAY, days), _list_dates(first_day, days)
    if at is not None or days is not None or before is None or after is None:
        raise SettingsError("give either --at, optionally with --days, or --before and --after")
    before_dates, after_dates = _parse_range("before", before), _parse_range("after", after)
    if before_dates[-1] >= after_dates[0]:
        raise SettingsError(f"before = {before!r} must end before after = {after!r} starts")
    return before_dates, after_dates


def _parse_timestamp(name: str, text: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        timestamp = None
    if timestamp is None or not _MIN_YEAR <= timestamp.year <= _MAX_YEAR:
        raise SettingsError(f"{name} = {text!r}: write a date, such as 2024-01-31")
    return timestamp


def _parse_range(name: str, text: str) -> Dates:
    bounds = [_parse_timestamp(name, bound).date() for bound in text.split("..")]
    day_count = (bounds[-1] - bounds[0]).days + 1
    if len(bounds) != 2 or not 1 <= day_count <= _MAX_DAYS:
        raise SettingsError(
            f"{name} = {text!r}: write the first and last day, such as 2024-01-01..2024-01-28"
        )
    return _list_dates(bounds[0], day_count)


def _list_dates(first_day: date, day_count: int) -> Dates:
    return [first_day + index * _DAY for index in range(day_count)]


def compare_periods(
    run: Run,
    analyses: Sequence[Analysis],
    periods: tuple[Dates, Dates],
    goal: str | None,
    pattern: str | None,
) -> pl.DataFrame:
    """Return the rows of `measure_changes` from each of `analyses`."""
    if goal is not None and pattern is not None:
        raise SettingsError("give either a goal or a pattern, not both")
    matches = None if pattern is None else PathPattern(pattern).match_sessions(run).alias(pattern)
    task, tables = ComparisonTask(*periods, goal, matches), []
    for analysis in analyses:
        with attribute_errors(analysis):
            if (table := analysis.measure_changes(run, task)) is not None:
                tables.append(table)
    if not tables:
        raise WumError("none of the selected `analyses` compares periods")
    return pl.concat(tables, how="diagonal_relaxed")
