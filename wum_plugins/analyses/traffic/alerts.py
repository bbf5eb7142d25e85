"""Alerts on failed requests. A fault's days are joined across runs, so periods do not matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from statistics import median

import polars as pl

import wum
from wum_plugins.analyses.traffic.highlights import (
    MIN_ASSET_FAILURE_SHARE,
    MIN_ERROR_SHARE,
    MIN_FAILURE_VISITORS,
)
from wum_plugins.common.periods import count_days

_DETECTION_WINDOW = "7d"
_FALSE_RECOVERY_PROBABILITY = 1e-4
_MAX_RECOVERY_DAYS = 60


@dataclass(frozen=True)
class _FailureType:
    table: str
    description: str
    max_daily_evidence: int
    """Visitors come in bursts, so a day counts as at most this many independent failures."""


FAILURE_TYPES = {
    "server error": _FailureType("server_errors", "a server error", 20),
    "missing asset": _FailureType("missing_assets", '"not found"', 20),
    "broken link": _FailureType("broken_links", '"not found"', 5),
}


def list_failure_alerts(runs: Sequence[wum.Run]) -> Iterator[wum.Alert]:
    """Yield an alert for each episode of failures that affected enough visitors in one week."""
    runs = [run for run in runs if "daily_failures" in run]
    if not runs:
        return
    traffic = _Traffic(runs)
    failures = (
        pl.concat(run["daily_failures"] for run in runs)
        .filter(~pl.col("page").str.ends_with(wum.PRIVATE_SUFFIX))
        .group_by("kind", "page", "date")
        .agg(pl.sum("requests"), pl.max("visitors"), pl.min("first"), pl.max("last"))
        .sort("kind", "page", "date")
    )
    for kind, failure_type in FAILURE_TYPES.items():
        sources = _find_sources(runs, failure_type.table)
        rows = failures.filter(pl.col("page").is_in(list(sources)), kind=kind)
        for (page,), days in rows.group_by("page", maintain_order=True):
            min_visitors = _compute_min_daily_visitors(kind, page, traffic)
            days = days.filter(pl.col("visitors") >= min_visitors)
            for episode, timeout in _split_episodes(days, failure_type, traffic):
                weekly_visitors = pl.col("visitors").rolling_sum_by("date", _DETECTION_WINDOW)
                threshold = max(MIN_FAILURE_VISITORS, 7 * min_visitors)
                if episode.select(weekly_visitors.max() >= threshold).item():
                    yield _build_alert(kind, page, sources[page], episode, timeout)


class _Traffic:
    """The usual traffic of consecutive `runs`."""

    def __init__(self, runs: Sequence[wum.Run]) -> None:
        self._runs = runs

    @cached_property
    def _day_count(self) -> float:
        return max(1.0, float(pl.concat(run["totals"]["days"] for run in self._runs).sum()))

    @cached_property
    def daily_visitors(self) -> float:
        return sum(run.about.visitors for run in self._runs) / self._day_count

    @cached_property
    def daily_page_visitors(self) -> dict[str, float]:
        pages = pl.concat(run["pages"].select("page", "visitors") for run in self._runs)
        return dict(pages.group_by("page").agg(pl.sum("visitors") / self._day_count).rows())

    @cached_property
    def _day_weights(self) -> dict[date, float]:
        """Each date's sessions as a fraction of the median day's, up to 1."""
        # The table `days`, if another analysis made it, also counts the sessions that were pruned.
        days = pl.concat(run["days"] if "days" in run else count_days(run) for run in self._runs)
        counts = dict(days["date", "sessions"].rows())
        median_count = median(counts.values() or [1])
        return {day: min(1, count / median_count) for day, count in counts.items()}

    def count_days_between(self, start: date, end: date) -> float:
        """Count the dates strictly between, so that a weekend or a gap in the log counts less."""
        dates = (start + timedelta(offset) for offset in range(1, (end - start).days))
        return sum(self._day_weights.get(day, 0) for day in dates)


def _find_sources(runs: Sequence[wum.Run], table: str) -> dict[str, str | None]:
    """Return the latest main `source` of each target that failed for enough distinct visitors."""
    rows = pl.concat(run[table].select("target", "source", "visitors").reverse() for run in runs)
    return dict(rows.filter(pl.col("visitors") >= MIN_FAILURE_VISITORS)["target", "source"].rows())


def _compute_min_daily_visitors(kind: str, page: str, traffic: _Traffic) -> float:
    """Return the affected visitors a day below which failures are background noise."""
    if kind == "server error":
        return MIN_ERROR_SHARE * traffic.daily_page_visitors.get(page, 0)
    return MIN_ASSET_FAILURE_SHARE * traffic.daily_visitors if kind == "missing asset" else 0


def _split_episodes(
    days: pl.DataFrame, failure_type: _FailureType, traffic: _Traffic
) -> Iterator[tuple[pl.DataFrame, timedelta]]:
    """Split `days` where the fault was absent for too long to be chance.

    Yield each episode with the time after which it counts as fixed.
    """
    dates = days["date"].to_list()
    evidence = days["visitors"].clip(1, failure_type.max_daily_evidence).to_list()
    start_index, duration, failure_count = 0, 0.0, 0
    for index, day in enumerate(dates):
        duration, failure_count = duration + 1, failure_count + evidence[index]
        recovery_days = _compute_recovery_days(duration, failure_count)
        is_last = index + 1 == len(dates)
        idle_days = 0 if is_last else traffic.count_days_between(day, dates[index + 1])
        duration += idle_days
        if is_last or idle_days >= recovery_days:
            yield days[start_index : index + 1], timedelta(recovery_days)
            start_index, duration, failure_count = index + 1, 0, 0


def _compute_recovery_days(duration: float, failure_count: int) -> float:
    """Return the days without a failure that rule out the rate of `failure_count` in `duration`.

    A Poisson process with an unknown rate has no event in the next t days with the probability
    (duration / (duration + t)) ** failure_count.
    """
    factor = float(_FALSE_RECOVERY_PROBABILITY ** (-1 / failure_count))
    return min(duration * (factor - 1), _MAX_RECOVERY_DAYS)


def _build_alert(
    kind: str, page: str, source: str | None, episode: pl.DataFrame, timeout: timedelta
) -> wum.Alert:
    failure_type = FAILURE_TYPES[kind]
    requests_text = wum.format_count(int(episode["requests"].sum()), "request")
    source_text = f" It is linked from {source}." if source and kind == "broken link" else ""
    return wum.Alert(
        kind=kind,
        pages=(page,),
        visitors=max(episode["visitors"]),
        table=failure_type.table,
        text=f"{requests_text} got {failure_type.description}.{source_text}",
        first=episode["first"][0],
        last=episode["last"][-1],
        timeout=timeout,
    )
