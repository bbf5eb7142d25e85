"""Selecting the two periods to compare, and the days in them that are alike."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import polars as pl

import wum
from wum_plugins.analyses.changes.period_counts import PeriodCounts
from wum_plugins.common.coverage import Span, find_gaps
from wum_plugins.common.periods import (
    compute_span,
    count_covered_days,
    list_covered_dates,
    list_periods,
)

_MIN_SPAN_FOR_MONTHS = timedelta(days=120)
_PAIR_OFFSETS = {"day": timedelta(days=1), "week": timedelta(weeks=1), "month": timedelta(weeks=4)}


@dataclass(frozen=True)
class Period:
    counts: PeriodCounts
    unit: str
    is_partial: bool
    span: Span | None
    """The part of the period that lies between the start and the end of the log."""


@dataclass(frozen=True)
class Comparison:
    """Two adjacent periods. Nothing outside them is used, so a series and one run agree."""

    before: Period
    now: Period
    gaps: pl.DataFrame

    def pair_days(self) -> tuple[PeriodCounts, PeriodCounts]:
        """Return both periods' counts, limited to the pairs of days that the log covers."""
        offset = _PAIR_OFFSETS[self.now.unit]
        before_dates = set(self._list_dates(self.before))
        dates = [day for day in self._list_dates(self.now) if day - offset in before_dates]
        before = replace(self.before.counts, dates=[day - offset for day in dates])
        return before, replace(self.now.counts, dates=dates)

    def _list_dates(self, period: Period) -> list[date]:
        counts = period.counts
        if period.span is None or "days" not in counts.run:
            return []
        return list_covered_dates(counts.time_range, period.span, self.gaps, counts.timezone)

    def describe(self, period: Period) -> dict[str, Any]:
        """Return the row of the table `comparison` for `period`."""
        counts = period.counts
        return dict(zip(("since", "until"), counts.time_range, strict=True)) | {
            "unit": period.unit,
            "days": count_covered_days(period.span, self.gaps),
            "partial": period.is_partial,
            "pruned": counts.is_pruned,
            "sessions": counts.session_count,
            "visitors": counts.visitor_count,
        }


def select_comparison(run: wum.Run) -> Comparison | None:
    """Return `run` and its previous run, or else the last two whole periods of `run`."""
    hours = run["hours"]
    if not run.about.period:
        periods = _select_last_periods(run)
    elif run.previous is not None:
        periods = [_get_run_period(run.previous), _get_run_period(run)]
        hours = pl.concat([run.previous.tables.get("hours", hours.clear()), hours]).unique("hour")
    else:
        periods = []
    if not periods:
        return None
    before, now = periods
    span = (before.span or before.counts.time_range)[0], (now.span or now.counts.time_range)[1]
    if "hours" not in before.counts.run:  # Stored by wum 0.1.0, so its coverage is unknown.
        span = now.span or now.counts.time_range
    return Comparison(before, now, find_gaps(hours, span, now.counts.timezone))


def _select_last_periods(run: wum.Run) -> list[Period]:
    span = compute_span(run.about)
    if span is None:
        return []
    for unit in ["month"] if span[1] - span[0] >= _MIN_SPAN_FOR_MONTHS else ["week", "day"]:
        periods = list_periods(run.about, unit, run["hours"]).filter(~pl.col("partial"))
        if len(periods) >= 2:
            ranges = periods.tail(2).select("since", "until").rows()
            return [Period(PeriodCounts(run, bounds), unit, False, bounds) for bounds in ranges]
    return []


def _get_run_period(run: wum.Run) -> Period:
    about, name = run.about, run.about.period or ""
    assert about.since is not None
    assert about.until is not None
    unit = "week" if "W" in name else "day" if name.count("-") == 2 else "month"
    span = compute_span(about, run.tables.get("hours"))
    return Period(PeriodCounts(run, (about.since, about.until)), unit, about.partial, span)
