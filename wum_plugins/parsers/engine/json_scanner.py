"""Locating values by key in JSON lines, without building objects.

The scanner also accepts the invalid JSON that servers write: `\\x22`, raw bytes and missing values.
"""

from functools import cache

import numpy as np

from wum import Lines, kernel
from wum.jit.types import ByteArray, Int32Array, Int64Array, IntArray, int64
from wum_plugins.parsers.engine.fields import Field, FieldNames, rank_names
from wum_plugins.parsers.engine.scanner import MATCHED, find_quote

MAX_DEPTH = 32
ERROR_MESSAGES = ["expected a JSON object", f"JSON nesting depth exceeds {MAX_DEPTH}"]

_NOT_JSON, _TOO_DEEP = range(2)
_QUOTE, _COLON, _COMMA, _SPACE, _DASH, _LOWER_N = b'":, -n'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_ITEM_TERMINATORS = _COMMA, _CLOSE_ARRAY
_VALUE_TERMINATORS = _COMMA, _CLOSE_OBJECT, _CLOSE_ARRAY
_HASH_MULTIPLIER = 1_000_003
_SLOT_COUNT = 4096

# Each byte in lower case, or 0 if the key hash skips it. This must agree with `rank_names`.
_NORMALIZED_BYTES = np.array(
    [bytes([byte]).lower()[0] * bytes([byte]).isalnum() for byte in range(256)]
)


def scan_json(lines: Lines, names: FieldNames) -> tuple[Int32Array, Int32Array]:
    """Return the bounds of each Field, and per line MATCHED or an index into ERROR_MESSAGES."""
    bounds = np.zeros((len(Field), len(lines), 2), np.int32)
    key_table = _build_key_table(tuple(names.items()))
    return bounds, _scan_lines(lines.data, lines.starts, lines.ends, key_table, False, bounds)


def extract_values(lines: Lines, keys: str) -> Lines:
    """Return each line's value for the first of the space-separated `keys` that it has.

    A value that is an object has lower priority than any other value.
    """
    bounds = np.zeros((1, len(lines), 2), np.int32)
    key_table = _build_key_table(((Field(0), keys),))
    error_codes = _scan_lines(lines.data, lines.starts, lines.ends, key_table, True, bounds)
    bounds[0, error_codes != MATCHED] = 0
    return Lines(lines.data, *bounds[0].T.copy())


@cache
def _build_key_table(names: tuple[tuple[Field, str], ...]) -> Int64Array:
    """Return a hash table of (hash, field, rank). A nested key is hashed after its parent keys."""
    table = np.zeros((_SLOT_COUNT, 3), np.int64)
    for name, (field, rank) in rank_names(dict(names)).items():
        key_hash = 0
        for byte in name.encode():
            key_hash = (key_hash * _HASH_MULTIPLIER + byte) % 2**64
        slot = key_hash % _SLOT_COUNT
        while table[slot, 0]:
            slot = (slot + 1) % _SLOT_COUNT
        table[slot] = key_hash - (key_hash >> 63 << 64), field, rank
    return table


@kernel
def _scan_lines(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    key_table: Int64Array,
    include_objects: bool,
    bounds: Int32Array,
) -> Int32Array:
    error_codes = np.full(len(starts), _NOT_JSON, np.int32)
    parent_hashes, in_array = np.zeros(MAX_DEPTH + 1, np.int64), np.zeros(MAX_DEPTH + 1, np.bool_)
    best_ranks = np.empty(len(bounds), np.int64)
    for line in range(len(starts)):
        offset, end = int64(starts[line]), int64(ends[line])
        offset += offset < end and data[offset] == _OPEN_ARRAY  # An array with one item per line.
        if offset == end or data[offset] != _OPEN_OBJECT:
            continue
        best_ranks[:] = _SLOT_COUNT
        depth = key_hash = object_start = 0
        expects_key = False
        while offset < end:
            byte = data[offset]
            start = stop = offset = offset + 1
            if byte == _QUOTE:
                stop = find_quote(data, offset, end, True)
                offset = stop + 1
                if stop == end:
                    break
                if expects_key:
                    key_hash, expects_key = parent_hashes[depth], False
                    for index in range(start, stop):
                        normalized_byte = _NORMALIZED_BYTES[data[np.uint64(index)]]
                        key_hash = (
                            key_hash * _HASH_MULTIPLIER + normalized_byte
                            if normalized_byte
                            else key_hash
                        )
                    continue
            elif byte == _COMMA:
                expects_key = not in_array[depth]
            elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
                if depth == MAX_DEPTH:
                    error_codes[line] = _TOO_DEEP
                    break
                depth, object_start = depth + 1, offset - 1 if depth == 1 else object_start
                parent_hashes[depth], in_array[depth] = key_hash, byte == _OPEN_ARRAY
                expects_key = byte == _OPEN_OBJECT
            elif byte in (_CLOSE_OBJECT, _CLOSE_ARRAY):
                key_hash, depth = parent_hashes[depth], depth - 1
                if include_objects and depth == 1 and byte == _CLOSE_OBJECT:
                    start = object_start
                if depth == 0:
                    if offset == end or (offset + 1 == end and data[offset] in _ITEM_TERMINATORS):
                        error_codes[line] = MATCHED
                    break
            elif byte > _SPACE and byte != _COLON:
                while (
                    offset < end
                    and data[offset] > _SPACE
                    and data[offset] not in _VALUE_TERMINATORS
                ):
                    offset += 1
                if byte != _LOWER_N:
                    start, stop = start - 1, offset

            if stop - start > 1 or (stop > start and data[start] != _DASH):
                slot = key_hash & (_SLOT_COUNT - 1)
                while key_table[slot, 0] and key_table[slot, 0] != key_hash:
                    slot = (slot + 1) & (_SLOT_COUNT - 1)
                field = key_table[slot, 1]
                rank = key_table[slot, 2] + (byte == _CLOSE_OBJECT) * _SLOT_COUNT // 2
                if key_table[slot, 0] and rank < best_ranks[field]:
                    best_ranks[field], bounds[field, line, 0], bounds[field, line, 1] = (
                        rank,
                        start,
                        stop,
                    )
    return error_codes
