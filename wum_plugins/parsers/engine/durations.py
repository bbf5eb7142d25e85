"""Reading the time that a server took to answer, in whichever unit it was logged."""

from functools import partial

import numpy as np
import polars as pl

import wum
from wum import Coded, Lines, byte_at, inlined, kernel
from wum.jit.types import ByteArray, Int32Array, int64
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.scanner import Spans, to_byte_codes
from wum_plugins.parsers.engine.text_columns import coalesce_columns

# The unit of a number without a suffix in each field, by descending priority.
DURATION_UNITS = {
    Field.DURATION_NS: "ns",
    Field.DURATION_US: "us",
    Field.DURATION_MS: "ms",
    Field.DURATION_S: "s",
    Field.DURATION: None,
}

_MILLISECONDS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
_DURATION_REGEX = r"^\+?(?<number>\d+(?:\.\d+)?(?:[eE][+-]?\d+)?) ?(?<unit>[nuµm]?s)?$"
# Remove a thousands separator, and then a decimal comma. `1,200` is ambiguous, and stays unread.
_SPREADSHEET_REWRITES = {
    r"^(\d{1,3})(?:\s(\d{3})|,(\d{3}\.)|\.(\d{3},))": "${1}${2}${3}${4}",
    r"^(0),(\d+)$|^(\d+),(\d\d?|\d{4,})$": "${1}${3}.${2}${4}",
}

_SPACE, _DOT, _BRACKET, _ZERO, _NINE, _LOWER_M, _LOWER_S = to_byte_codes(" .[09ms")


def merge_durations(fields: dict[Field, Coded]) -> None:
    """Replace the durations in `fields` by DURATION_MS, in whole milliseconds."""
    columns = [
        fields.pop(field).map(partial(_parse_milliseconds, unit))
        for field, unit in DURATION_UNITS.items()
        if field in fields
    ]
    if columns:
        fields[Field.DURATION_MS] = coalesce_columns(columns)


def _parse_milliseconds(default_unit: str | None, texts: pl.Series) -> pl.Series:
    """Return null for a negative value, and for one with neither a suffix nor a `default_unit`."""
    if texts.str.contains(r"[,\s]").any():
        for regex, replacement in _SPREADSHEET_REWRITES.items():
            texts = texts.str.replace(regex, replacement)
    parts = texts.str.extract_groups(_DURATION_REGEX).struct
    units = parts["unit"].fill_null(default_unit or "")
    factors = units.replace_strict(_MILLISECONDS_PER_UNIT, default=None, return_dtype=pl.Float64)
    milliseconds = (parts["number"].cast(pl.Float64) * factors).round()
    return milliseconds.cast(wum.PARSED["duration_ms"], strict=False)


def add_trailing_durations(lines: Lines, spans: Spans) -> Spans:
    """Add the durations that Traefik and ingress-nginx log after the combined format.

    The FORWARDED span of `spans` must still be the rest of each line.
    """
    trailing_bounds = spans.bounds[spans.fields.index(Field.FORWARDED)]
    if not trailing_bounds.any():
        return spans
    bounds = np.zeros((1, *trailing_bounds.shape), np.int32)
    if not _find_durations(lines.data, trailing_bounds, bounds[0]):
        return spans
    return Spans([*spans.fields, Field.DURATION_S], np.concatenate([spans.bounds, bounds]))


@kernel
def _find_durations(data: ByteArray, trailing_bounds: Int32Array, bounds: Int32Array) -> bool:
    """Fill `bounds`, and return True if any line has a duration."""
    has_durations = False
    for line in range(len(bounds)):
        start, end = int64(trailing_bounds[line, 0]), int64(trailing_bounds[line, 1])
        counter_end = _skip_digits(data, start, end)
        if not start < counter_end < end or byte_at(data, counter_end) != _SPACE:
            continue
        if byte_at(data, end - 2) == _LOWER_M and byte_at(data, end - 1) == _LOWER_S:
            start = end - 2  # Traefik: 7 "router" "server" 12ms
            while byte_at(data, start - 1) != _SPACE:
                start -= 1
        else:  # ingress-nginx: 512 0.012 [upstream] …
            start = counter_end + 1
            dot = _skip_digits(data, start, end)
            if dot + 5 >= end or byte_at(data, dot) != _DOT or byte_at(data, dot + 5) != _BRACKET:
                continue
            end = dot + 4
        bounds[line, 0], bounds[line, 1], has_durations = start, end, True
    return has_durations


@inlined
def _skip_digits(data: ByteArray, offset: int, end: int) -> int:
    while offset < end and _ZERO <= byte_at(data, offset) <= _NINE:
        offset += 1
    return offset
