"""Locating X-Forwarded-For, which sites add to the common formats at varying positions."""

import numpy as np
import polars as pl

from wum import Coded, Lines, byte_at, inlined, kernel
from wum.jit.types import ByteArray, Int32Array, int64
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.scanner import Spans, find_quote, to_byte_codes
from wum_plugins.parsers.engine.text_columns import coalesce_columns

# The leading octets of private and loopback addresses. Kernels look them up in _IS_PRIVATE.
_PRIVATE_PREFIXES = [(10,), (127,), (192, 168), *((172, octet) for octet in range(16, 32))]
_PRIVATE_REGEX = r"^(?:{})\.".format(
    "|".join(r"\.".join(map(str, octets)) for octets in _PRIVATE_PREFIXES)
)
_IS_PRIVATE = np.zeros((256, 256), np.bool_)
for _prefix in _PRIVATE_PREFIXES:
    _IS_PRIVATE[_prefix] = True

_ADDRESS_REGEX = r"(?:\d+(?:\.\d+){3}|\[?[\da-f]*:[\da-f]*:[\da-f:]*\]?)"
# Accept only a 5-digit port, which is a client's ephemeral port. Server ports are shorter.
_ADDRESS_LIST_REGEX = rf"(?-u)^{_ADDRESS_REGEX}(?:, ?{_ADDRESS_REGEX})*(?::\d{{5}})?$"
_UPSTREAM_REGEX = rf"{_PRIVATE_REGEX}[\d.]+:\d+$"
_AGENT_REGEX = r"^[A-Za-z][\w .-]*/\d"

_QUOTE, _COMMA, _SPACE, _DOT, _COLON, _ZERO, _TWO, _NINE = to_byte_codes('", .:029')
_IS_DELIMITER = np.isin(np.arange(256), to_byte_codes(' \t"=,;|()[]'))


def narrow_forwarded_spans(lines: Lines, spans: Spans) -> None:
    """Narrow each FORWARDED span from the rest of the line to the address list in it."""
    bounds = spans.bounds[spans.fields.index(Field.FORWARDED)]
    if bounds.any():
        _narrow_spans(lines.data, bounds)


def move_forwarded_addresses(columns: dict[Field, Coded]) -> None:
    """Move the addresses in the HOST, USER, REFERRER and AGENT `columns` to FORWARDED.

    If AGENT has an address, the user agent is in the next field, which was scanned as FORWARDED.
    """
    address_columns = []
    if trailing_column := columns.pop(Field.FORWARDED, None):
        has_address = trailing_column.values.str.contains(rf"(?i-u)(?:^|[ ,+]){_ADDRESS_REGEX}")
        is_upstream = trailing_column.values.str.contains(_UPSTREAM_REGEX)
        address_columns.append(_keep_values(trailing_column, has_address & ~is_upstream))
    for field in (Field.HOST, Field.USER, Field.REFERRER, Field.AGENT):
        column = columns.get(field)
        if column and (is_address := column.values.str.contains(_ADDRESS_LIST_REGEX)).any():
            columns[field] = _keep_values(column, ~is_address)
            is_public = is_address & ~column.values.str.contains(_PRIVATE_REGEX)
            index = 0 if field == Field.HOST else len(address_columns)
            address_columns.insert(index, _keep_values(column, is_public))
    if address_columns:
        columns[Field.FORWARDED] = coalesce_columns(address_columns)
    if trailing_column and (is_agent := trailing_column.values.str.contains(_AGENT_REGEX)).any():
        agent_columns = [columns[Field.AGENT]] if Field.AGENT in columns else []
        agent_columns.append(_keep_values(trailing_column, is_agent))
        columns[Field.AGENT] = coalesce_columns(agent_columns)


def _keep_values(column: Coded, mask: pl.Series) -> Coded:
    """Return `column` with null for each distinct value where `mask` is false."""
    return Coded(pl.select(pl.when(mask).then(column.values)).to_series(), column.codes)


@kernel
def _narrow_spans(data: ByteArray, bounds: Int32Array) -> None:
    """Narrow `bounds` to the list at the first public address, or to a leading quoted field."""
    for line in range(len(bounds)):
        start, end = int64(bounds[line, 0]), int64(bounds[line, 1])
        is_quoted = start < end and byte_at(data, start) == _QUOTE
        closing_quote = find_quote(data, start + 1, end, True) if is_quoted else start
        bounds[line, 0], bounds[line, 1] = start + is_quoted, closing_quote
        while start < end and closing_quote + 1 < end:
            stop = _find_token_end(data, start, end)
            if _is_public_address(data, start, stop):
                while stop + 1 < end and byte_at(data, stop) == _COMMA:
                    item_start = stop + 1 + (byte_at(data, stop + 1) == _SPACE)
                    stop = _find_token_end(data, item_start, end)
                if start >= closing_quote:
                    bounds[line, 0], bounds[line, 1] = start, stop
                break
            start = stop + 1


@inlined
def _find_token_end(data: ByteArray, offset: int, end: int) -> int:
    while offset < end and not _IS_DELIMITER[byte_at(data, offset)]:
        offset += 1
    return offset


@inlined
def _is_public_address(data: ByteArray, start: int, stop: int) -> bool:
    """Reject private addresses, which may be the server's, and upstreams (IPv4 with a port)."""
    if stop - start > 5 and byte_at(data, start + 4) == _COLON:
        colon_count = 0  # A full IPv6 address has 7 colons, and `::` replaces any number of them.
        for offset in range(start, stop):
            colon_weight = 7 if byte_at(data, offset - 1) == _COLON else 1
            colon_count += (byte_at(data, offset) == _COLON) * colon_weight
        return bool(byte_at(data, start) == _TWO and colon_count >= 7)
    dot_count = first_octet = second_octet = 0
    for offset in range(start, stop):
        byte = byte_at(data, offset)
        if byte == _DOT:
            dot_count += 1
        elif not _ZERO <= byte <= _NINE:
            return False
        elif dot_count == 0:  # Octets saturate at 255, because they index _IS_PRIVATE.
            first_octet = min(10 * first_octet + byte - _ZERO, 255)
        elif dot_count == 1:
            second_octet = min(10 * second_octet + byte - _ZERO, 255)
    return dot_count == 3 and first_octet != 0 and not _IS_PRIVATE[first_octet, second_octet]
