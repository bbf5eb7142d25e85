"""Gaps in a log: time ranges for which all or some of the requests are missing."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, FloatArray, Int64Array, IntArray, UInt32Array
from wum_plugins.common.statistics import compute_g_statistic

Span = tuple[datetime, datetime]

GAPS = pl.Schema({"since": wum.HITS["time"], "until": wum.HITS["time"], "empty": pl.Boolean()})

# `clients` counts visitors, including bots. The next three count the clients that are bots, that
# sent an internal referrer, and that sent one for a page whose request is not in the log.
_COUNT_COLUMNS = ["requests", "clients", "bots", "referred", "unresolved"]

_HOUR = timedelta(hours=1)
_HOUR_MICROSECONDS = _HOUR // timedelta(microseconds=1)
_DAY_HOURS, _WEEK_HOURS = 24, 168
_REFERENCE_HOURS = 2 * _WEEK_HOURS
_ADJACENT_DAYS = 3  # More than a weekend.
# Far above a Poisson threshold, because the clients of one hour are not independent.
_MIN_EXPECTED_CLIENTS = 40
_MAX_RUN_PROBABILITY = 1e-5

_REFERENCE_WEEKS = [-4, -3, -2, -1, 1, 2, 3, 4]
_MIN_USUAL_PEOPLE = 50  # With fewer, one crawl or one scraper can give either sign.
_MAX_INCOMPLETE_RATIO = 0.75
_MIN_UNRESOLVED_INCREASE = 0.15
_MAX_BOT_SHARE_CHANGE = 1.25
_MIN_G_STATISTIC = 16
_MIN_BOT_DEVIATIONS = 4


def summarise_hours(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the `first` and `last` time and the _COUNT_COLUMNS of each UTC `hour` of `hits`."""
    rows = hits.select("visitor", "time", "role", "internal", "parent")
    rows = rows.drop_nulls("time") if rows["time"].has_nulls() else rows
    is_referred = rows["internal"].fill_null(False)
    masks = rows["role"].eq_missing("bot"), is_referred, is_referred & rows["parent"].is_null()
    timestamps = rows["time"].to_physical().to_numpy()
    hour_codes, first_rows = wum.factorize((timestamps // _HOUR_MICROSECONDS).astype(np.uint32))
    table = _count_hours(
        rows["visitor"].to_numpy(),
        timestamps,
        hour_codes,
        tuple(mask.to_numpy() for mask in masks),
        len(first_rows),
    )
    hours = pl.DataFrame(table, ["first", "last", *_COUNT_COLUMNS], orient="row")
    hours = hours.with_columns(pl.col("first", "last").cast(wum.HITS["time"]))
    return hours.with_columns(hour=pl.col("first").dt.truncate("1h"))


@wum.kernel
def _count_hours(
    visitors: IntArray,
    timestamps: Int64Array,
    hour_codes: UInt32Array,
    masks: tuple[BoolArray, ...],
    hour_count: int,
) -> Int64Array:
    """Return each hour's first and last timestamp, requests, clients, and clients in each mask."""
    table = np.zeros((hour_count, 4 + len(masks)), np.int64)
    is_counted = np.zeros(len(masks), np.bool_)
    for row, hour in enumerate(hour_codes):
        timestamp, is_first = timestamps[row], table[hour, 2] == 0
        table[hour, 0] = timestamp if is_first else min(table[hour, 0], timestamp)
        table[hour, 1] = timestamp if is_first else max(table[hour, 1], timestamp)
        table[hour, 2] += 1
        if row == 0 or visitors[row] != visitors[row - 1] or hour != hour_codes[row - 1]:
            table[hour, 3] += 1
            is_counted[:] = False
        for index, mask in enumerate(masks):
            table[hour, 4 + index] += mask[row] and not is_counted[index]
            is_counted[index] |= mask[row]
    return table


def merge_hours(summaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Merge the results of `summarise_hours` for all partitions."""
    hours = pl.concat(summaries).group_by("hour")
    return hours.agg(pl.min("first"), pl.max("last"), pl.sum(*_COUNT_COLUMNS)).sort("hour")


def select_hours(hours: pl.DataFrame, span: Span) -> pl.DataFrame:
    """Return the `hours` that overlap `span`."""
    since, until = (bound.astimezone(UTC) for bound in span)
    return hours.filter(pl.col("hour").is_between(since - _HOUR, until, closed="none"))


def find_gaps(hours: pl.DataFrame, span: Span, timezone: str) -> pl.DataFrame:
    """Return rows of GAPS within `span`, judged only by the `hours` that overlap it.

    An `empty` gap has no requests. Any other is a range of days that lack one server's requests.
    """
    since, until = (bound.astimezone(UTC) for bound in span)
    start = since.replace(minute=0, second=0, microsecond=0)
    grid = pl.datetime_range(start, until, "1h", closed="left", eager=True).to_frame("hour")
    counts = hours.select("hour", *_COUNT_COLUMNS)
    grid = grid.join(counts, "hour", "left", maintain_order="left").fill_null(0)
    grid = grid.with_columns(
        date=pl.col("hour").dt.convert_time_zone(timezone).dt.date(),
        empty=_mark_empty_gaps(grid["clients"].to_numpy().astype(np.float64)),
    )
    is_incomplete = pl.col("date").is_in(_find_incomplete_dates(grid).implode())
    return (
        grid.with_columns(gap=pl.col("empty") | is_incomplete)
        .group_by("gap", "empty", index=pl.struct("gap", "empty").rle_id())
        .agg(since=pl.min("hour"), until=pl.max("hour") + _HOUR)
        .filter("gap")
        .select(GAPS.names())
        .sort("since")
    )


def _mark_empty_gaps(clients: FloatArray) -> pl.Series:
    """Mark each run of hours without `clients` in which many were to be expected.

    Where traffic comes in bursts, empty hours are common despite a high mean. So the run must also
    be too long for the share of empty hours around it.
    """
    is_empty, is_gap = clients == 0, np.zeros(len(clients), bool)
    edges = np.flatnonzero(np.diff(is_empty, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2).tolist():
        window, length = (
            is_empty[max(start - _REFERENCE_HOURS, 0) : end + _REFERENCE_HOURS],
            end - start,
        )
        empty_share = (np.count_nonzero(window) - length) / max(len(window) - length, 1)
        if empty_share**length <= _MAX_RUN_PROBABILITY:
            is_gap[start:end] = _estimate_clients(clients, start, end) >= _MIN_EXPECTED_CLIENTS
    return pl.Series(is_gap)


def _estimate_clients(clients: FloatArray, start: int, end: int) -> float:
    """Return a low estimate of the sum of `clients[start:end]`, from the hours around that range.

    Each hour gets the lower of the means for its hour of the day and its hour of the week, so that
    quiet nights and weekends are expected. The total is scaled to the quieter side of the range, so
    that growth or a burst does not raise it.
    """
    sides = [
        np.arange(max(start - _REFERENCE_HOURS, 0), start)[::-1],
        np.arange(end, min(end + _REFERENCE_HOURS, len(clients))),
    ]
    side_means = [_estimate_level(clients[side]) for side in sides if len(side) >= _DAY_HOURS]
    if not side_means:
        return 0
    indices, gap_indices = np.concatenate(sides), np.arange(start, end)
    counts = clients[indices]
    daily_means, weekly_means = (
        np.bincount(indices % cycle, counts, cycle)
        / np.bincount(indices % cycle, minlength=cycle).clip(1)
        for cycle in (_DAY_HOURS, _WEEK_HOURS)
    )
    means = np.minimum(
        daily_means[gap_indices % _DAY_HOURS], weekly_means[gap_indices % _WEEK_HOURS]
    )
    # The quietest hour of the day is the estimate where no equal weekday was logged.
    total = means.clip(daily_means.min()).sum()
    return float(total * min(side_means) / counts.mean()) if total else 0


def _estimate_level(clients: FloatArray) -> float:
    """Return the mean of `clients`, or that of the busiest of its first days if that is lower."""
    day_count = min(len(clients) // _DAY_HOURS, _ADJACENT_DAYS)
    adjacent_days = clients[: day_count * _DAY_HOURS].reshape(day_count, _DAY_HOURS)
    return float(min(clients.mean(), adjacent_days.mean(axis=1).max()))


def _find_incomplete_dates(grid: pl.DataFrame) -> pl.Series:
    """Return the dates on which one of several servers' requests seem to be missing.

    Such a date has fewer requests than equal weekdays nearby, and one of two further signs. If
    requests are balanced across servers, more referrers name pages that are not in the log. If
    visitors are, bots decline in the same proportion as people, and by more than they usually vary.
    """
    days = (
        grid.group_by("date")
        .agg(pl.sum(*_COUNT_COLUMNS), is_whole=(~pl.col("empty")).sum() >= _DAY_HOURS - 1)
        .filter("is_whole")
        .with_columns(people=pl.col("clients") - pl.col("bots"))
        .sort("date")
    )
    references = pl.concat(
        days.with_columns(pl.col("date") + timedelta(weeks=offset)) for offset in _REFERENCE_WEEKS
    )
    usual_counts = references.group_by("date").agg(
        pl.col("people", *_COUNT_COLUMNS).quantile(0.5, "higher").name.prefix("usual_")
    )
    request_ratio, bot_ratio, people_ratio = (
        pl.col(name) / pl.col(f"usual_{name}") for name in ("requests", "bots", "people")
    )
    unresolved, referred, usual_unresolved, usual_referred = (
        pl.col(prefix + name) for prefix in ("", "usual_") for name in ("unresolved", "referred")
    )
    lacks_referring_pages = (
        unresolved / referred - usual_unresolved / usual_referred >= _MIN_UNRESOLVED_INCREASE
    ) & (
        compute_g_statistic(unresolved, referred, usual_unresolved, usual_referred)
        >= _MIN_G_STATISTIC
    )
    # The median absolute difference of two normal variables is about their standard deviation.
    bot_deviation = pl.max_horizontal(
        pl.col("bots").log1p().diff().abs().median(), (2 / pl.col("usual_bots")).sqrt()
    )
    lacks_bots = (-bot_ratio.log() >= _MIN_BOT_DEVIATIONS * bot_deviation) & (
        (bot_ratio / people_ratio).log().abs() <= np.log(_MAX_BOT_SHARE_CHANGE)
    )
    # A ratio is NaN if its counts are 0, and NaN compares as greater than any number.
    has_sign = (lacks_referring_pages & (usual_referred > 0)) | (lacks_bots & (pl.col("bots") > 0))
    days = days.join(usual_counts, "date", maintain_order="left")
    return days.filter(
        pl.col("usual_people") >= _MIN_USUAL_PEOPLE,
        request_ratio <= _MAX_INCOMPLETE_RATIO,
        has_sign,
    )["date"]


def compute_gap_duration(gaps: pl.DataFrame, span: Span) -> timedelta:
    """Return the total time that `gaps` have in common with `span`."""
    since, until = (bound.astimezone(UTC) for bound in span)
    overlaps = (
        min(end, until) - max(start, since) for start, end in gaps.select("since", "until").rows()
    )
    return sum((overlap for overlap in overlaps if overlap > timedelta()), timedelta())
