"""Parsing timestamps. Month names are English in every locale."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import product
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

_UTC_DTYPE = pl.Datetime("us", "UTC")
_COMMON_LOG_FORMAT = "%d/%b/%Y:%H:%M:%S"

# Pairs of a regex and a strftime format. Ambiguous dates, such as 01/02/2024, are not detected.
_TIME_FORMATS = [
    (r"^\d\d?/\w{3}/\d{4}:[\d:.]+ [+-]", f"{_COMMON_LOG_FORMAT}%.f %#z"),
    (r"^\d{4}-\d\d-\d\dT[\d:.]{8,}(?:[Zz]|[+-][\d:]+)$", "%Y-%m-%dT%H:%M:%S%.f%#z"),
    (r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$", "%Y-%m-%d %H:%M:%S"),
    (r"^\d\d?/\w{3}/\d{4}:[\d:.]+$", f"{_COMMON_LOG_FORMAT}%.f"),
    (r"^\w{3}, \d\d? \w{3} \d{4} [\d:]+ GMT$", "%a, %d %b %Y %H:%M:%S GMT"),
    (r"^\w{3}, \d\d? \w{3} \d{4} [\d:]+ [+-]", "%a, %d %b %Y %H:%M:%S %z"),
    (r"^\w{3} \w{3} +\d\d? [\d:.]+ \d{4}$", "%a %b %e %H:%M:%S%.f %Y"),
    (r"^\d\d?\.\d\d?\.\d{4} [\d:]+$", "%d.%m.%Y %H:%M:%S"),
    (r"^\d\d?/[A-Za-z]{3}/\d{4} [\d:]+$", "%d/%b/%Y %H:%M:%S"),
    (r"^\d\d?-[A-Za-z]{3}-\d{4} [\d:]+$", "%d-%b-%Y %H:%M:%S"),
    (r"^\d\d? [A-Za-z]{3} \d{4} [\d:]+$", "%d %b %Y %H:%M:%S"),
]
_YEAR_FIRST_REGEX = (
    r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T _\t]| - )(\d\d?:\d\d)(?::(\d\d)(?:[.,](\d+))?)?"
    r" *(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?(?: UTC)?$"
)
# Some zones have no abbreviation, so %Z gives their offset.
_ZONE_NAME_REGEX = r" ([A-Z]{3,5}|[+-][01]\d(?:[0-5]\d)?)($| \d{4}$)"
_UTC_NAMES = "UTC", "GMT"
_MIN_CLOCK_STEP_MICROSECONDS = 10 * 60 * 1_000_000

Ambiguity = Literal["earliest", "latest"]


def parse_times(
    texts: pl.Series, zone: str, time_format: str | None = None, ambiguous: Ambiguity = "earliest"
) -> pl.Series:
    """Return UTC times, or null where invalid. Without a strftime `time_format`, detect it.

    `ambiguous` applies to a local time in the hour that repeats when daylight saving time ends.
    """
    if time_format and "%Z" in time_format and "%z" not in time_format:
        return _parse_named_zone(texts, zone, re.sub(r" ?%Z", "", time_format))
    parse_with_format = partial(_parse_times_with_format, zone=zone, ambiguous=ambiguous)
    if time_format:
        return parse_with_format(texts, time_format)
    texts = texts.str.strip_chars("[]")  # Apache's %t includes brackets.
    times = pl.Series(dtype=_UTC_DTYPE).clear(len(texts))
    parsers: list[tuple[str, Callable[[pl.Series], pl.Series]]] = [
        (r"^\d{9,19}(?:\.\d+)?$", _parse_epoch),
        *(
            (regex, partial(parse_with_format, time_format=candidate_format))
            for regex, candidate_format in _TIME_FORMATS
        ),
        (_YEAR_FIRST_REGEX, partial(_parse_year_first, parse_with_format)),
        (r"^[^+]*:\d\d(?:\.\d+)? [A-Z]{3,5}(?: \d{4})?$", partial(_parse_named_zone, zone=zone)),
    ]
    for regex, parse_texts in parsers:
        if times.null_count() == texts.null_count():
            break
        unparsed_indices = (times.is_null() & texts.str.contains(regex)).arg_true()
        if len(unparsed_indices):
            times.scatter(unparsed_indices, parse_texts(texts.gather(unparsed_indices)))
    return times


def describe_time_errors(texts: pl.Series, zone: str) -> pl.Expr:
    """Return the cause for each of `texts` that `parse_times` did not read."""
    excerpt = pl.lit(texts).str.head(10).str.replace_all(r"[^\w/.: -]", "?")
    suffix = "…' is ambiguous or unknown: set time-format, or write it as 2024-01-31T12:00:00Z"
    format_error = ("the format of timestamp '" + excerpt + suffix).fill_null("missing timestamp")
    names = texts.str.extract(r":\d\d ([A-Z]{3,5})\b")
    year = datetime.now(UTC).year
    unknown_names = [n for n in names.drop_nulls().unique() if _get_offset(n, year, zone) is None]
    zone_error = "the time zone '" + pl.lit(names) + "' is ambiguous or unknown: set log-timezone"
    return pl.when(names.is_in(unknown_names)).then(zone_error).otherwise(format_error)


def resolve_repeated_hours(earliest_times: pl.Series, shifts: pl.Series) -> pl.Series:
    """Add `shifts`, which is 0 outside a repeated hour, to the rows after the clock stepped back.

    The rows are in log order, which may also be from the newest to the oldest.
    """
    times, is_repeated = earliest_times.fill_null(0).to_numpy(), shifts.fill_null(0).to_numpy() > 0
    unambiguous_times = earliest_times.filter(~is_repeated).drop_nulls()
    is_descending = len(unambiguous_times) > 1 and unambiguous_times[0] > unambiguous_times[-1]
    rows = np.flatnonzero(is_repeated)[:: -1 if is_descending else 1]
    is_shifted = np.zeros(len(times), bool)
    for run in np.split(rows, np.flatnonzero(np.abs(np.diff(rows)) > 1) + 1):
        # A slow request is also earlier than the row before it, but the next row is not.
        run_times = times[run]
        steps = run_times[:-1] - np.maximum(run_times[1:], np.append(run_times[2:], 0))
        if len(steps) and steps.max() > _MIN_CLOCK_STEP_MICROSECONDS:
            is_shifted[run[steps.argmax() + 1 :]] = True
    return earliest_times + shifts * pl.Series(is_shifted)


def _parse_times_with_format(
    texts: pl.Series, time_format: str, zone: str, ambiguous: Ambiguity
) -> pl.Series:
    times = texts.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
    if times.dtype != _UTC_DTYPE:
        zone = "UTC" if time_format.endswith("GMT") or "%s" in time_format else zone
        times = times.dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")
    return times.dt.convert_time_zone("UTC")


def _parse_named_zone(texts: pl.Series, zone: str, time_format: str | None = None) -> pl.Series:
    """Parse times with an abbreviation such as CET, which Polars would skip."""
    local_times = parse_times(texts.str.replace(_ZONE_NAME_REGEX, "$2"), "UTC", time_format)
    keys = zip(texts.str.extract(_ZONE_NAME_REGEX), local_times.dt.year(), strict=True)
    offsets = [_get_offset(name, year, zone) if name and year else None for name, year in keys]
    return local_times - pl.Series(offsets, dtype=pl.Duration("us"))


@cache
def _get_offset(abbreviation: str, year: int, zone: str) -> timedelta | None:
    """Return the UTC offset that `abbreviation` has in `zone`, or else in all zones that use it."""
    if abbreviation in _UTC_NAMES:
        return timedelta(0)
    if abbreviation[0] in "+-":
        return datetime.strptime(abbreviation.ljust(5, "0"), "%z").utcoffset()
    offsets = _find_offsets([zone], year)[abbreviation] or _find_all_offsets(year)[abbreviation]
    return next(iter(offsets)) if len(offsets) == 1 else None


@cache
def _find_all_offsets(year: int) -> dict[str | None, set[timedelta | None]]:
    return _find_offsets(available_timezones(), year)


def _find_offsets(zones: Iterable[str], year: int) -> dict[str | None, set[timedelta | None]]:
    offsets = defaultdict(set)
    for zone, month in product(map(ZoneInfo, zones), (1, 7)):
        time = datetime(year, month, 1, tzinfo=zone)
        offsets[time.tzname()].add(time.utcoffset())
    return offsets


def _parse_epoch(texts: pl.Series) -> pl.Series:
    """Parse Unix time. The digit count selects the unit: s, ms, µs or ns."""
    seconds_digit_count = (texts.str.split(".").list.first().str.len_bytes() - 9) % 3 + 9
    digits = texts.str.replace(".", "", literal=True) + "000000"
    microseconds = pl.select(pl.lit(digits).str.head(pl.lit(seconds_digit_count) + 6)).to_series()
    return microseconds.cast(pl.Int64, strict=False).cast(_UTC_DTYPE)


def _parse_year_first(
    parse_with_format: Callable[[pl.Series, str], pl.Series], texts: pl.Series
) -> pl.Series:
    """Parse the variants of ISO 8601 that databases and spreadsheets write."""
    texts = texts.str.replace(_YEAR_FIRST_REGEX, "$1-$2-$3 $4:0$5.${6}0$7")
    texts = texts.str.replace(r":0(\d\d)", ":$1")
    times = parse_with_format(texts.str.replace("UTC|GMT", "Z"), "%Y-%m-%d %H:%M:%S%.f%#z")
    return times.fill_null(parse_with_format(texts, "%Y-%m-%d %H:%M:%S%.f"))
