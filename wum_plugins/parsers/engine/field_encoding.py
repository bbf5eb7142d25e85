"""Dictionary-encoding field spans, so that each distinct value is decoded only once."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import wum
from wum import Lines, byte_at, find_byte, hash_bytes, inlined, kernel, word_at
from wum.jit.types import BoolArray, ByteArray, Int32Array, Int64Array, UInt32Array, int64
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.scanner import TILE_SIZE, Spans, get_tile_range, to_byte_codes

TIMESTAMP_FIELDS = [Field.DATE, Field.TIME, Field.ZONE]
_REQUEST_FIELDS = [Field.REQUEST, Field.METHOD, Field.URL, Field.QUERY]
_REQUEST, _METHOD, _URL, _QUERY = map(int64, range(len(_REQUEST_FIELDS)))

_SPACE, _QUESTION_MARK, _DASH, _DOT, _SLASH, _COLON = to_byte_codes(" ?-./:")
_ZERO, _NINE, _LOWER_A, _LOWER_Z = to_byte_codes("09az")
_HTTP_WORD = int.from_bytes(b"HTTP", "little")
_MAX_METHOD_LENGTH = 24

# Values are compared by hash only. A secret seed prevents crafted collisions in the log.
_HASH_SEED = np.uint64(secrets.randbits(64))


class EncodedField(NamedTuple):
    """The value of line k has the start and end offsets `bounds[codes[k]]`."""

    bounds: Int32Array
    codes: UInt32Array


def encode_fields(
    lines: Lines, spans: Spans, truncate_times: bool
) -> tuple[dict[Field, EncodedField], Int64Array]:
    """Encode URL, TIMESTAMP_FIELDS (with shared codes) and each field that has a value.

    Also return the microseconds that `truncate_times` removed from each line's time.
    """
    hashes, microseconds = _hash_fields(lines, spans, truncate_times)
    single_fields = [[field] for field in hashes if field not in TIMESTAMP_FIELDS + _REQUEST_FIELDS]
    encoded_fields = {}
    for fields in [TIMESTAMP_FIELDS, *single_fields]:
        distinct_spans, codes = _factorize_spans(spans, hashes, fields)
        for field, bounds in zip(fields, distinct_spans.bounds, strict=True):
            encoded_fields[field] = EncodedField(bounds, codes)
    encoded_fields |= _encode_requests(lines, *_factorize_spans(spans, hashes, _REQUEST_FIELDS))
    return encoded_fields, microseconds


def _encode_requests(
    lines: Lines, requests: Spans, request_codes: UInt32Array
) -> dict[Field, EncodedField]:
    """Encode METHOD, URL and QUERY. Most requests repeat, so split only the distinct ones."""
    _split_requests(lines.data, requests.bounds)
    part_spans = Spans(_REQUEST_FIELDS[1:], requests.bounds[1:])
    hashes, _ = _hash_fields(lines, part_spans, truncate_times=False)
    encoded_fields, request_indices = {}, request_codes.astype(np.intp)
    for field in sorted({Field.URL, *hashes}):
        distinct_spans, codes = _factorize_spans(part_spans, hashes, [field])
        encoded_fields[field] = EncodedField(distinct_spans.bounds[0], codes.take(request_indices))
    return encoded_fields


def _factorize_spans(
    spans: Spans, hashes: dict[Field, Int64Array], fields: Sequence[Field]
) -> tuple[Spans, UInt32Array]:
    """Return the distinct value combinations of `fields`, and each line's index into them."""
    keys = [hashes[field] for field in fields if field in hashes]
    first_keys, *other_keys = keys or [np.zeros(spans.bounds.shape[1], np.int64)]
    codes, first_lines = wum.factorize(sum(other_keys, first_keys))
    return spans.select(fields, first_lines), codes


def _hash_fields(
    lines: Lines, spans: Spans, truncate_times: bool
) -> tuple[dict[Field, Int64Array], Int64Array]:
    """Return the per-line hashes of each field with a value, and the truncated microseconds."""
    index_by_field = {
        field: index for index, field in enumerate(spans.fields) if field != Field.OTHER
    }
    truncation_options = (
        truncate_times and Field.TIME in index_by_field,
        index_by_field.get(Field.TIME, 0),
        index_by_field.get(Field.ZONE, 0),
    )
    field_count, line_count, _ = spans.bounds.shape
    hashes, is_present = np.empty((field_count, line_count), np.int64), np.zeros(field_count, bool)
    microseconds = np.zeros(line_count, np.int64)
    field_indices = np.array(list(index_by_field.values()), np.int64)
    _hash_spans(
        lines.data,
        spans.bounds,
        field_indices,
        truncation_options,
        _HASH_SEED,
        hashes,
        is_present,
        microseconds,
    )
    return {field: hashes[i] for field, i in index_by_field.items() if is_present[i]}, microseconds


@kernel
def _hash_spans(
    data: ByteArray,
    bounds: Int32Array,
    field_indices: Int64Array,
    truncation_options: tuple[bool, int, int],
    seed: np.uint64,
    hashes: Int64Array,
    is_present: BoolArray,
    microseconds: Int64Array,
) -> None:
    """Fill `hashes`, `is_present` and `microseconds`."""
    line_count, (truncate_times, time_index, zone_index) = bounds.shape[1], truncation_options
    for tile_start in range(0, line_count, TILE_SIZE):
        for line in get_tile_range(tile_start, line_count * truncate_times):
            microseconds[line] = _truncate_time(data, bounds, time_index, zone_index, line)
        for field_index in field_indices:
            spans, field_hashes = bounds[field_index], hashes[field_index]
            # Each field has a different salt, so that sums of their hashes do not collide.
            salt = seed + np.uint64(field_index << 32)
            if not is_present[field_index]:  # An unwritten row of `hashes` uses no physical memory.
                if not _has_values(data, spans, tile_start):
                    continue
                field_hashes[:tile_start] = hash_bytes(data, 0, 0, salt)
                is_present[field_index] = True
            for line in get_tile_range(tile_start, line_count):
                start, end = int64(spans[line, 0]), int64(spans[line, 1])
                field_hashes[line] = hash_bytes(data, start, end, salt)


@inlined
def _has_values(data: ByteArray, spans: Int32Array, tile_start: int) -> bool:
    for line in get_tile_range(tile_start, len(spans)):
        start, end = int64(spans[line, 0]), int64(spans[line, 1])
        if end > start + 1 or (end > start and byte_at(data, start) != _DASH):
            return True
    return False


@inlined
def _get_span(bounds: Int32Array, field_index: int, line: int) -> tuple[int, int]:
    return int64(bounds[field_index, line, 0]), int64(bounds[field_index, line, 1])


@inlined
def _set_span(bounds: Int32Array, field_index: int, line: int, start: int, end: int) -> None:
    bounds[field_index, line, 0], bounds[field_index, line, 1] = start, end


@kernel
def _split_requests(data: ByteArray, bounds: Int32Array) -> None:
    for line in range(bounds.shape[1]):
        _split_request(data, bounds, line)


@inlined
def _split_request(data: ByteArray, bounds: Int32Array, line: int) -> None:
    """Find the method and URL in the request line, and the query in the URL."""
    start, end = _get_span(bounds, _REQUEST, line)
    url_start, url_end = _get_span(bounds, _URL, line)
    offset = start
    while offset < min(end, start + _MAX_METHOD_LENGTH) and (
        _LOWER_A <= byte_at(data, offset) | 32 <= _LOWER_Z
        or (offset > start and byte_at(data, offset) == _DASH)
    ):
        offset += 1
    if start < offset < end and byte_at(data, offset) == _SPACE:
        _set_span(bounds, _METHOD, line, start, offset)
        token_start = end  # The last token may be the protocol, or a dash instead of it.
        while byte_at(data, token_start - 1) != _SPACE:
            token_start -= 1
        is_protocol = word_at(data, token_start) & np.uint64(0xFFFFFFFF) == _HTTP_WORD
        is_dash = token_start + 1 == end and byte_at(data, token_start) == _DASH
        if (is_protocol and end - token_start <= 12) or is_dash:
            end = token_start
        while offset < end and byte_at(data, offset) == _SPACE:
            offset += 1
        while offset < end and byte_at(data, end - 1) == _SPACE:
            end -= 1
        url_start, url_end = offset, end
    elif start < end and byte_at(data, start) == _SLASH and url_start == url_end:  # No method.
        url_start, url_end = start, end

    path_end = find_byte(data, _QUESTION_MARK, url_start, url_end)
    _set_span(bounds, _URL, line, url_start, path_end)
    start, end = (path_end, url_end) if path_end < url_end else _get_span(bounds, _QUERY, line)
    if start < end:
        _set_span(bounds, _QUERY, line, start + (byte_at(data, start) == _QUESTION_MARK), end)


@inlined
def _truncate_time(
    data: ByteArray, bounds: Int32Array, time_index: int, zone_index: int, line: int
) -> int:
    """Remove the minutes and seconds from TIME, and return them as microseconds.

    TIME is set to the text before the minutes and ZONE to the text after the seconds, which
    reduces the number of distinct strings to parse.
    """
    start, end = _get_span(bounds, time_index, line)
    for offset in range(find_byte(data, _COLON, start + 1, end) + 1, end - 4):
        # Find the last pair of colons that are 3 bytes apart, as in 2000:13:55:36.
        if (
            byte_at(data, offset - 1) != _COLON
            or byte_at(data, offset + 2) != _COLON
            or (offset + 5 < end and byte_at(data, offset + 5) == _COLON)
        ):
            continue
        minute_tens, minute_ones = byte_at(data, offset) - _ZERO, byte_at(data, offset + 1) - _ZERO
        second_ones = byte_at(data, offset + 4) - _ZERO
        seconds = 10 * (byte_at(data, offset + 3) - _ZERO) + second_ones
        is_valid_minute = 0 <= minute_tens < 6 and 0 <= minute_ones < 10
        if not (is_valid_minute and 0 <= second_ones < 10 and 0 <= seconds <= 60):
            break
        microseconds: int = (600 * minute_tens + 60 * minute_ones + seconds) * 1_000_000
        stop, digit_microseconds = offset + 5, 100_000
        if stop < end and byte_at(data, stop) == _DOT:
            stop += 1
            while stop < end and _ZERO <= byte_at(data, stop) <= _NINE:
                microseconds += digit_microseconds * (byte_at(data, stop) - _ZERO)
                stop, digit_microseconds = stop + 1, digit_microseconds // 10
        _set_span(bounds, time_index, line, start, offset)
        _set_span(bounds, zone_index, line, stop, end)
        return microseconds
    return 0
