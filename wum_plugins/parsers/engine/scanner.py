"""The scanner for all delimited formats. It interprets a program compiled from field specs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np

from wum import Lines, byte_at, find_byte, inlined, kernel, word_at
from wum.jit.types import BoolArray, ByteArray, Int32Array, Int64Array, IntArray, int64
from wum_plugins.parsers.engine.fields import Field

MATCHED = -1
TILE_SIZE = 128
"""Lines per loop tile. A tile stays in the CPU cache between passes over it."""

_INVALID_OFFSET = -1
_MAX_INNER_DELIMITERS = 20
_END_REGEX_BYTES = 8

_Literal = tuple[int, int, int]
"""Up to 8 bytes packed into a word, their count, and whether the literal is optional."""


def to_byte_codes(characters: str) -> Int64Array:
    """Return NumPy integers, because Numba recompiles a function for each Python constant."""
    return np.array(list(characters.encode()), np.int64)


_SPACE, _COMMA, _QUOTE, _BACKSLASH, _DASH, _PLUS, _ZERO, _NINE = to_byte_codes(' ,"\\-+09')
_SLASH, _COLON = to_byte_codes("/:")
_QUOTED_URL_LITERAL = int.from_bytes(b'"http', "little"), 5, 0
_IS_NUMBER_START = np.isin(np.arange(256), to_byte_codes(" +-0123456789"))


class Syntax(IntEnum):
    TEXT = 0
    """Any bytes up to the next spec's prefix."""
    LIST = auto()
    """TEXT that continues after a comma and a space."""
    PATH = auto()
    """TEXT that includes the trailing slash of its prefix."""
    NUMBER = auto()
    """Digits, or a dash."""
    QUOTED = auto()
    """Quoted text with backslash escapes, or an unquoted dash."""
    CELL = auto()
    """TEXT, or quoted text with inner quotes doubled."""
    EMPTY = auto()
    REFERRER = auto()
    """QUOTED, but skips extra fields if a referrer and a user agent follow them."""
    NO_REFERRER = auto()
    """The rest of the line, unless it matches REFERRER."""


_IS_QUOTED = np.isin(list(Syntax), [Syntax.QUOTED, Syntax.REFERRER])
_ALLOWS_PADDING = np.isin(list(Syntax), [Syntax.NUMBER, Syntax.CELL]) | _IS_QUOTED


@dataclass(frozen=True)
class FieldSpec:
    """A literal prefix, and the value that follows it."""

    prefix: str
    field: Field = Field.OTHER
    syntax: Syntax = Syntax.TEXT
    optional: bool = False
    """Whether a line that ends before this spec still matches."""
    skip_count: int = 0
    """How many times the next spec's prefix occurs inside this value."""
    end_regex: str | None = None
    """If set, the value extends over delimiters until the line matches and this regex follows."""


END_OF_LINE = FieldSpec("", syntax=Syntax.EMPTY)


@dataclass(frozen=True)
class Spans:
    """`bounds[i, k]` has the start and end offsets of `fields[i]` in line k."""

    fields: Sequence[Field]
    bounds: Int32Array

    def select(self, fields: Sequence[Field], line_indices: IntArray) -> "Spans":
        """Return `fields` at `line_indices`. A field that is not in `self` gets empty spans."""
        bounds = np.zeros((len(fields), len(line_indices), 2), np.int32)
        for field, field_bounds in zip(fields, bounds, strict=True):
            if field in self.fields:
                field_bounds[:] = self.bounds[self.fields.index(field)].take(line_indices, axis=0)
        return Spans(fields, bounds)


def scan_delimited(lines: Lines, specs: Sequence[FieldSpec]) -> tuple[Spans, Int32Array]:
    """Return the field spans, and per line MATCHED or the index of the spec that failed."""
    spans, error_codes = _scan_once(lines, specs)
    for index, spec in enumerate(specs):
        if spec.end_regex is None:
            continue
        rows = np.flatnonzero(~_match_value_ends(lines, spans, error_codes, spec))
        for skip_count in range(1, _MAX_INNER_DELIMITERS + 1):
            if not len(rows):
                break
            retried_specs = [
                *specs[:index],
                replace(spec, skip_count=skip_count),
                *specs[index + 1 :],
            ]
            retried_spans, retried_codes = _scan_once(lines.take(rows), retried_specs)
            is_match = _match_value_ends(lines.take(rows), retried_spans, retried_codes, spec)
            spans.bounds[:, rows[is_match]] = retried_spans.bounds[:, is_match]
            error_codes[rows[is_match]] = MATCHED
            rows = rows[~is_match]
    return spans, error_codes


def _match_value_ends(
    lines: Lines, spans: Spans, error_codes: Int32Array, spec: FieldSpec
) -> BoolArray:
    """Return whether each line has matched, with `spec.end_regex` after the value of `spec`."""
    is_match: BoolArray = error_codes == MATCHED
    if spec.end_regex:
        starts = spans.bounds[spans.fields.index(spec.field), :, 1].copy()
        texts = Lines(lines.data, starts, np.minimum(starts + _END_REGEX_BYTES, lines.ends)).texts()
        is_match &= texts.str.contains(spec.end_regex).to_numpy()
    return is_match


def _scan_once(lines: Lines, specs: Sequence[FieldSpec]) -> tuple[Spans, Int32Array]:
    fields, program = sorted({Field.ZONE, Field.OTHER, *(spec.field for spec in specs)}), []
    for spec_index, spec in enumerate([*specs, END_OF_LINE]):
        # Literals are compared as 64-bit words, so a long prefix compiles to several instructions.
        prefix = spec.prefix.encode()
        for start in range(0, len(prefix) or 1, 8):
            chunk, is_last = prefix[start : start + 8], start + 8 >= len(prefix)
            field, syntax = (spec.field, spec.syntax) if is_last else (Field.OTHER, Syntax.EMPTY)
            word = int.from_bytes(chunk.ljust(8, b"\0"), "little", signed=True)
            literal = word, len(chunk), spec.optional
            program.append((*literal, fields.index(field), syntax, spec.skip_count, spec_index))
    bounds = np.zeros((len(fields), len(lines), 2), np.int32)
    instructions = np.array(program, np.int64)
    error_codes = _run_program(lines.data, lines.starts, lines.ends, instructions, bounds)
    return Spans(fields, bounds), error_codes


@kernel
def trim_spans(data: ByteArray, bounds: IntArray) -> None:
    """Shrink each span in place to exclude leading and trailing spaces and control characters."""
    for row in range(len(bounds)):
        while bounds[row, 0] < bounds[row, 1] and data[bounds[row, 1] - 1] <= _SPACE:
            bounds[row, 1] -= 1
        while bounds[row, 0] < bounds[row, 1] and data[bounds[row, 0]] <= _SPACE:
            bounds[row, 0] += 1


@inlined
def get_tile_range(tile_start: int, line_count: int) -> range:
    """Return unsigned line indices, for which Numba omits the negative-index check."""
    return range(np.uint64(tile_start), np.uint64(min(tile_start + TILE_SIZE, line_count)))


@inlined
def find_quote(data: ByteArray, start: int, end: int, skip_escaped: bool) -> int:
    """Return the offset of the next quote, or `end`. `skip_escaped` ignores backslashed quotes."""
    while True:
        offset = escape_start = find_byte(data, _QUOTE, start, end)
        while (
            skip_escaped and escape_start > start and byte_at(data, escape_start - 1) == _BACKSLASH
        ):
            escape_start -= 1
        if offset == end or (offset - escape_start) % 2 == 0:
            return offset
        start = offset + 1


@inlined
def _has_prefix(word: np.uint64, bytes_left: int, literal: _Literal) -> bool:
    """Return True if `word`, limited to its first `bytes_left` bytes, starts with `literal`."""
    expected, size, _ = literal
    return size == 0 or (
        size <= bytes_left and (word ^ np.uint64(expected)) << np.uint64(64 - 8 * size) == 0
    )


@inlined
def _is_value_end(word: np.uint64, bytes_left: int, delimiter: _Literal) -> bool:
    """Return True if a value can end before `word`. An empty `delimiter` means the end of line."""
    _, size, is_optional = delimiter
    if bytes_left == 0:
        return size == 0 or is_optional != 0
    return size > 0 and _has_prefix(word, bytes_left, delimiter)


@kernel
def _run_program(
    data: ByteArray, starts: IntArray, ends: IntArray, program: Int64Array, bounds: Int32Array
) -> Int32Array:
    """Run each instruction on a whole tile, so that the CPU can pipeline independent lines."""
    error_codes, offsets = np.full(len(starts), MATCHED, np.int32), starts.copy()
    for tile_start in range(0, len(starts), TILE_SIZE):
        for index in range(len(program) - 1):
            prefix = program[index, 0], program[index, 1], program[index, 2]
            delimiter = program[index + 1, 0], program[index + 1, 1], program[index + 1, 2]
            field_index, syntax = program[index, 3], program[index, 4]
            skip_count, spec_index = program[index, 5], program[index, 6]
            precedes_number, spans = program[index + 1, 4] == Syntax.NUMBER, bounds[field_index]
            for line in get_tile_range(tile_start, len(starts)):
                offset, end = int64(offsets[line]), int64(ends[line])
                if offset == _INVALID_OFFSET:
                    continue
                start = stop = _INVALID_OFFSET
                is_optional = prefix[2] != 0
                if _has_prefix(word_at(data, offset), end - offset, prefix):
                    offset += prefix[1]
                    is_optional &= _IS_QUOTED[syntax] and (
                        offset == end or byte_at(data, offset) != _QUOTE
                    )
                    start, stop, offset = _scan_value(
                        data, offset, end, syntax, skip_count, delimiter, precedes_number
                    )
                if stop == _INVALID_OFFSET:
                    offsets[line] = _INVALID_OFFSET
                    error_codes[line] = MATCHED if is_optional else spec_index
                else:
                    offsets[line], spans[line, 0], spans[line, 1] = offset, start, stop
    return error_codes


@inlined
def _scan_value(
    data: ByteArray,
    offset: int,
    end: int,
    syntax: int,
    skip_count: int,
    delimiter: _Literal,
    precedes_number: bool,
) -> tuple[int, int, int]:
    """Return the value's start, its stop (or _INVALID_OFFSET), and the next spec's offset."""
    while _ALLOWS_PADDING[syntax] and offset < end and byte_at(data, offset) == _SPACE:
        offset += 1
    if syntax == Syntax.REFERRER or syntax == Syntax.NO_REFERRER:
        referrer_offset, search_end = _find_referrer(data, offset, end), min(end, offset + 3)
        if syntax == Syntax.NO_REFERRER:
            is_valid = (
                referrer_offset == end and find_byte(data, _QUOTE, offset, search_end) == search_end
            )
            return offset, end if is_valid else _INVALID_OFFSET, offset
        offset = referrer_offset if referrer_offset < end else offset
    start, first_byte = offset, byte_at(data, offset) if offset < end else 0
    if syntax == Syntax.NUMBER:
        offset += first_byte in (_DASH, _PLUS)
        while offset < end and _ZERO <= byte_at(data, offset) <= _NINE:
            offset += 1
        is_valid = _is_value_end(word_at(data, offset), end - offset, delimiter)
        return start, offset if is_valid else _INVALID_OFFSET, offset
    if first_byte == _QUOTE and (_IS_QUOTED[syntax] or syntax == Syntax.CELL):
        is_cell = syntax == Syntax.CELL
        stop = _find_closing_quote(data, offset + 1, end, is_cell, delimiter, precedes_number)
        return start + 1, stop, stop + 1
    if _IS_QUOTED[syntax]:
        is_valid = first_byte == _DASH and _is_value_end(
            word_at(data, offset + 1), end - offset - 1, delimiter
        )
        return start, offset if is_valid else _INVALID_OFFSET, offset + 1
    if syntax == Syntax.EMPTY:
        return start, offset, offset
    while offset <= end:
        offset = find_byte(data, delimiter[0] & 0xFF, offset, end)
        follows_comma = (
            syntax == Syntax.LIST and start < offset < end and byte_at(data, offset - 1) == _COMMA
        )
        if _is_value_end(word_at(data, offset), end - offset, delimiter) and not (
            follows_comma and byte_at(data, offset) == _SPACE
        ):
            if not skip_count:
                return start - (syntax == Syntax.PATH), offset, offset
            skip_count -= 1
        offset += 1
    return start, _INVALID_OFFSET, offset


@inlined
def _find_referrer(data: ByteArray, offset: int, end: int) -> int:
    """Return the offset of the first quoted URL or dash before a quoted user agent, or `end`."""
    if _has_prefix(word_at(data, offset), end - offset, _QUOTED_URL_LITERAL):
        return offset
    offset = find_byte(data, _QUOTE, offset, end)
    while offset < end:
        stop = find_quote(data, offset + 1, end, True)
        slash_offset = find_byte(data, _SLASH, offset, stop)
        is_url = slash_offset < stop and byte_at(data, slash_offset - 1) == _COLON
        if stop - offset <= 2 or is_url:
            precedes_quote = stop + 3 < end and byte_at(data, stop + 2) == _QUOTE
            precedes_agent = precedes_quote and not _ZERO <= byte_at(data, stop + 3) <= _NINE
            return offset if precedes_agent else end
        # A value with a slash that is not a URL is the user agent.
        if slash_offset < stop or stop == end:
            break
        offset = find_byte(data, _QUOTE, stop + 1, end)
    return end


@inlined
def _find_closing_quote(
    data: ByteArray,
    offset: int,
    end: int,
    is_cell: bool,
    delimiter: _Literal,
    precedes_number: bool,
) -> int:
    while True:
        offset = find_quote(data, offset, end, not is_cell) + 1
        if offset > end:
            return _INVALID_OFFSET
        if is_cell and offset < end and byte_at(data, offset) == _QUOTE:
            offset += 1
        # Old servers do not escape quotes, so check that the next spec matches after this one.
        elif _is_value_end(word_at(data, offset), end - offset, delimiter) and (
            not precedes_number or _IS_NUMBER_START[byte_at(data, min(offset + delimiter[1], end))]
        ):
            return offset - 1
