"""Decoding the backslash escapes of Apache, nginx and JSON."""

import numpy as np

from wum import Lines, byte_at, find_byte, inlined, kernel
from wum.columnar import PADDING
from wum.jit.types import BoolArray, ByteArray, Int32Array, IntArray, int64
from wum_plugins.parsers.engine.scanner import to_byte_codes

_BACKSLASH, _X, _U = to_byte_codes("\\xu")
_SIMPLE_ESCAPES = np.zeros(256, np.int64)
_SIMPLE_ESCAPES[to_byte_codes('"\\/bfnrtv')] = to_byte_codes('"\\/\b\f\n\r\t\v')
_HEX_DIGITS = np.array([b"0123456789abcdef".find(bytes([byte]).lower()) for byte in range(256)])
_UTF8_LEAD_BITS = np.array([0, 0xC0, 0xE0, 0xF0])  # Indexed by the number of continuation bytes.
_HIGH_SURROGATE, _LOW_SURROGATE, _SURROGATES_END = 0xD800, 0xDC00, 0xE000


def unescape_lines(lines: Lines, is_escaped: BoolArray) -> Lines:
    """Decode escapes in the lines where `is_escaped` is set. Keep invalid and NUL escapes."""
    output = np.empty(int((lines.ends - lines.starts).sum()) + len(PADDING), np.uint8)
    offsets = _unescape_spans(lines.data, lines.starts, lines.ends, is_escaped, output)
    return Lines(output, offsets[:-1], offsets[1:])


def unescape_backslashes(text: bytes) -> bytes:
    if b"\\" not in text:
        return text
    start, end = np.array([[0], [len(text)]], np.int32)
    line = Lines(np.frombuffer(bytearray(text + PADDING), np.uint8), start, end)
    decoded = unescape_lines(line, np.ones(1, bool))
    return decoded.data[: decoded.ends[0]].tobytes()


@kernel
def _unescape_spans(
    data: ByteArray, starts: IntArray, ends: IntArray, is_escaped: BoolArray, output: ByteArray
) -> Int32Array:
    offsets, output_size = np.zeros(len(starts) + 1, np.int32), int64(0)
    for line in range(len(starts)):
        offset, end = int64(starts[line]), int64(ends[line])
        while offset < end:
            stop = find_byte(data, _BACKSLASH, offset, end) if is_escaped[line] else end
            source, target = data[offset:stop], output[output_size:]
            for index in range(len(source)):
                target[index] = source[index]
            offset, output_size = stop, output_size + len(source)
            if offset < end:
                code, continuation_count, escape_length = _decode_escape(data, offset, end)
                shift = 6 * continuation_count
                output[output_size] = _UTF8_LEAD_BITS[continuation_count] | code >> shift
                for index in range(1, continuation_count + 1):
                    output[output_size + index] = 0x80 | code >> (shift - 6 * index) & 0x3F
                offset, output_size = offset + escape_length, output_size + continuation_count + 1
        offsets[line + 1] = output_size
    return offsets


@inlined
def _decode_escape(data: ByteArray, offset: int, end: int) -> tuple[int, int, int]:
    """Return the escape's code, its number of UTF-8 continuation bytes, and its input length."""
    character = _SIMPLE_ESCAPES[byte_at(data, offset + 1)]
    if character and offset + 1 < end:
        return character, 0, 2
    byte, code = _parse_hex(data, offset, end, _X), _parse_hex(data, offset, end, _U)
    if byte:
        return byte, 0, 4
    next_code = _parse_hex(data, offset + 6, end, _U)
    if _HIGH_SURROGATE <= code < _LOW_SURROGATE <= next_code < _SURROGATES_END:
        return 0x10000 + ((code - _HIGH_SURROGATE) << 10) + next_code - _LOW_SURROGATE, 3, 12
    if code and not _HIGH_SURROGATE <= code < _SURROGATES_END:
        return code, (code >= 0x80) + (code >= 0x800), 6
    return _BACKSLASH, 0, 1


@inlined
def _parse_hex(data: ByteArray, offset: int, end: int, escape_letter: int) -> int:
    """Return the value of the \\xhh or \\uhhhh escape at `offset`, or 0 if there is none."""
    value, stop = int64(0), offset + (4 if escape_letter == _X else 6)
    if (
        stop > end
        or byte_at(data, offset) != _BACKSLASH
        or byte_at(data, offset + 1) != escape_letter
    ):
        return 0
    for index in range(offset + 2, stop):
        value = value << 4 | _HEX_DIGITS[byte_at(data, index)]  # Negative after a non-hex byte.
    return max(value, 0)
