"""The rows of `wum compare`: a verdict on each measure, from like days of two periods."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, IntArray
from wum_plugins.analyses.changes.intervals import DailyMeasure, estimate_difference
from wum_plugins.common.coverage import find_gaps
from wum_plugins.common.periods import compute_span, get_local_date, list_covered_dates

_SCHEMA = pl.Schema(
    dict.fromkeys(["measure", "verdict"], pl.String())
    | dict.fromkeys(["before", "after", "difference", "low", "high"], pl.Float64())
    | dict.fromkeys(["days", "visitors_before", "visitors_after"], pl.Int64())
    | dict.fromkeys(["basis", "summary"], pl.String())
)

_MIN_DAYS = 3
_MIN_PERIOD_VISITORS = 10
_MIN_OUTCOME_VISITORS = 20
_TOO_FEW_DAYS, _TOO_FEW_VISITS = "too few days to tell", "too few visits to tell"
_NO_DIFFERENCE = "no clear difference"


def measure_changes(run: wum.Run, task: wum.ComparisonTask) -> pl.DataFrame:
    """Return a row of _SCHEMA for each measure that `task` selects."""
    covered_dates = run.shared(_list_covered_dates)
    _validate_overlap(run, task, covered_dates)
    origin = covered_dates[0]
    is_covered = np.zeros((covered_dates[-1] - origin).days + 1, bool)
    is_covered[[(day - origin).days for day in covered_dates]] = True
    date_pairs = _pair_dates(task, set(covered_dates))
    days = np.array([[(day - origin).days for day in pair] for pair in date_pairs], np.int64)

    day = (get_local_date("start", run) - origin).dt.total_days()
    sessions = run.tables["sessions"].select("visitor", day=day)
    rows = []
    for name, outcomes in _list_measures(run, task):
        visitor_days = (
            sessions.with_columns(outcome=False if outcomes is None else outcomes)
            .filter(pl.col("day").is_between(0, len(is_covered) - 1))
            .group_by("visitor", "day", maintain_order=True)
            .agg(pl.any("outcome"))
        )
        measure = DailyMeasure(
            wum.factorize(visitor_days["visitor"].to_numpy())[0],
            visitor_days["day"].to_numpy(),
            None if outcomes is None else visitor_days["outcome"].to_numpy(),
            is_covered,
        )
        row = {"measure": name} | _judge_measure(measure, days.reshape(-1, 2).T)
        rows.append(row | {"summary": _format_summary(row, is_share=outcomes is not None)})
    return pl.DataFrame(rows, _SCHEMA)


def _list_covered_dates(run: wum.Run) -> list[date]:
    """Return the whole days of `run` that have no gap."""
    starts = run.tables["sessions"]["start"].drop_nulls()
    if starts.is_empty():
        raise wum.WumError("the latest run has no sessions with times, so there are no periods")
    if "hours" not in run or not (span := compute_span(run.about, run["hours"])):
        raise wum.WumError("the latest run does not record the log's coverage. Run: wum mine")
    if len(starts) < run.about.sessions:  # The earlier sessions were pruned.
        span = starts[0], span[1]
    timezone = run.about.settings["timezone"]
    return list_covered_dates(span, span, find_gaps(run["hours"], span, timezone), timezone)


def _validate_overlap(run: wum.Run, task: wum.ComparisonTask, dates: list[date]) -> None:
    if not dates or task.before[-1] < dates[0] or task.after[0] > dates[-1]:
        coverage = f"the whole days from {dates[0]} to {dates[-1]}" if dates else "no whole day"
        hint = ". To use all stored days, run: wum mine" if run.about.period else ""
        raise wum.WumError(
            f"the latest run covers {coverage}; expected some up to {task.before[-1]}"
            f" and some from {task.after[0]}{hint}"
        )


def _pair_dates(task: wum.ComparisonTask, covered_dates: set[date]) -> list[tuple[date, date]]:
    """Pair equal weekdays. If one period has more, those nearest to the other one are used."""
    pairs: list[tuple[date, date]] = []
    for weekday in range(7):
        before, after = (
            [day for day in dates if day in covered_dates and day.weekday() == weekday]
            for dates in (task.before, task.after)
        )
        pairs += zip(before[-len(after) :], after, strict=False)
    return sorted(pairs)


def _list_measures(
    run: wum.Run, task: wum.ComparisonTask
) -> Iterator[tuple[str, pl.Series | None]]:
    """Yield each measure's name and each session's outcome. None stands for a count of visitors."""
    if task.matches is not None:
        yield f"path {task.matches.name}", task.matches
        return
    sessions = run.tables["sessions"]
    goals = run["goals"]["goal"].to_list() if "goal_funnels" in run else []
    if task.goal is None:
        yield "visitors a day", None
        if run.about.has_reliable_journeys:
            yield "more than one page", sessions["pages"].list.len() > 1
    elif task.goal not in goals:
        raise wum.SettingsError(
            f"the latest run has no goal {task.goal!r}. Its goals: {', '.join(goals) or 'none'}"
        )
    for goal in goals if task.goal is None else [task.goal]:
        yield f"goal {goal}", sessions["goals"].list.contains(goal).fill_null(False)


def _judge_measure(measure: DailyMeasure, days: IntArray) -> dict[str, Any]:
    """Return the verdict and the figures. There is no interval if there is too little data."""

    def count_visitors(mask: BoolArray) -> int:
        return len(np.unique(measure.visitors[mask]))

    before_count, after_count = (count_visitors(np.isin(measure.days, side)) for side in days)
    row: dict[str, Any] = {"days": days.shape[1]}
    row |= {"visitors_before": before_count, "visitors_after": after_count}
    if days.shape[1] < _MIN_DAYS:
        return row | {"verdict": _TOO_FEW_DAYS}
    is_compared = np.isin(measure.days, days)
    if measure.outcomes is None:
        groups = [is_compared]
    elif min(before_count, after_count) >= _MIN_PERIOD_VISITORS:
        groups = [is_compared & measure.outcomes, is_compared & ~measure.outcomes]
    else:
        return row | {"verdict": _TOO_FEW_VISITS}
    estimate = estimate_difference(measure, days)
    row |= {"before": estimate.before, "after": estimate.after}
    if min(map(count_visitors, groups)) < _MIN_OUTCOME_VISITORS:
        return row | {"verdict": _TOO_FEW_VISITS}
    difference = estimate.after - estimate.before
    low, high = difference - estimate.margin, difference + estimate.margin
    verdict = "higher" if low > 0 else "lower" if high < 0 else _NO_DIFFERENCE
    row |= {"verdict": verdict, "difference": difference, "low": low, "high": high}
    return row | {"basis": estimate.basis, "has_history": estimate.has_history}


def _format_summary(row: dict[str, Any], is_share: bool) -> str:
    opening = f"{row['measure'][0].upper()}{row['measure'][1:]}: {row['verdict']}."
    if row["verdict"] == _TOO_FEW_DAYS:
        return f"{opening} Both periods need {_MIN_DAYS} whole days on the same weekdays."
    if "difference" not in row:
        return opening
    scale = 100 if is_share else 1
    before, after, low, high = (scale * row[name] for name in ("before", "after", "low", "high"))
    digits = 2 if high - low < 1 else 1
    unit, noun, points = ("%", " of daily visitors", " points") if is_share else ("", "", "")
    summary = (
        f"{opening} It went from {before:,.{digits}f}{unit} to {after:,.{digits}f}{unit}{noun},"
        f" on {row['days']} like days each. The difference is between {low:+,.{digits}f} and"
        f" {high:+,.{digits}f}{points}, with 95% confidence."
    )
    if row["basis"] == "history":
        summary += " That allows for how much it drifts at other dates."
    elif row["verdict"] != _NO_DIFFERENCE and not row["has_history"]:
        summary += " The log is too short to rule out a slow drift."
    return summary
