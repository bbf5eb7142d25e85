"""Linear-time algorithms on integer arrays."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from wum.jit.decorators import kernel
from wum.jit.intrinsics import HASH_MULTIPLIER
from wum.jit.types import BoolArray, Int32Array, Int64Array, IntArray, UInt32Array

GAP_ID = -1
"""The value of a gap in an array of page ids. In a frame, a gap is null."""

_MAX_INDEX_COUNT = 2**32 - 1
_MAX_SLOTS_PER_ROW = 4  # Up to this, a table indexed by key is faster than a hash table.
_MAX_ITEM_SLOTS = 1 << 26  # Beyond this, `firsts` renumbers the items to limit its memory.


def to_integer_array(column: pl.Series) -> NDArray[Any]:
    """Return integers, or times as microseconds, with 0 for null. Copy only if necessary."""
    column = column.cast(pl.Int64) if column.dtype.is_temporal() else column
    return (column.fill_null(0) if column.has_nulls() else column).to_numpy()


def to_id_array(ids: pl.Series) -> Int32Array:
    """Return `ids` as a writable int32 array, with GAP_ID for null."""
    return ids.cast(pl.Int32).fill_null(GAP_ID).to_numpy(writable=True)


def to_read_only_array(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `array` contiguous and read-only, since Numba compiles once per array layout."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _validate_integers(name: str, values: IntArray) -> IntArray:
    values = np.asarray(values)  # The `max` of a masked array would skip values that kernels read.
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iub"):
        raise TypeError(f"`{name}` must be a one-dimensional array of integers")
    return values


def _validate_indices(name: str, indices: IntArray, size: int) -> UInt32Array:
    """Return `indices` as read-only uint32. Raise ValueError unless all are in [0, `size`)."""
    indices = _validate_integers(name, indices)
    if not 0 <= size <= _MAX_INDEX_COUNT:
        raise ValueError(f"the size for `{name}` is {size}; expected 0 to {_MAX_INDEX_COUNT}")
    has_negative = indices.dtype.kind == "i" and indices.min(initial=0) < 0
    if has_negative or (len(indices) and indices.max() >= size):
        raise ValueError(f"`{name}` must be at least 0 and less than {size}")
    return to_read_only_array(indices, np.uint32)


def factorize(keys: IntArray) -> tuple[UInt32Array, UInt32Array]:
    """Return each row's code and each code's first row, with codes in order of appearance."""
    keys = _validate_integers("keys", keys)
    size = int(keys.max(initial=0)) + 1 if keys.dtype.kind == "u" else None
    if size and size < _MAX_SLOTS_PER_ROW * len(keys):
        return _factorize_dense_keys(to_read_only_array(keys, np.uint32), size)
    signed_keys = keys.view(np.int64) if keys.dtype == np.uint64 else keys
    return _factorize_sparse_keys(to_read_only_array(signed_keys, np.int64))


@kernel
def _factorize_dense_keys(keys: UInt32Array, slot_count: int) -> tuple[UInt32Array, UInt32Array]:
    codes = np.empty(len(keys), np.uint32)
    first_rows = np.empty(min(len(keys), slot_count), np.uint32)
    slots = np.zeros(slot_count, np.uint32)  # A key's code plus 1, or 0 if empty.
    code_count = 0
    for row, key in enumerate(keys):
        if not slots[key]:
            first_rows[code_count] = row
            code_count += 1
            slots[key] = code_count
        codes[row] = slots[key] - 1
    return codes, first_rows[:code_count]


@kernel
def _factorize_sparse_keys(keys: Int64Array) -> tuple[UInt32Array, UInt32Array]:
    """Use a hash table with linear probing, which quadruples whenever it is 25% full."""
    codes = np.empty(len(keys), np.uint32)
    first_rows = np.empty(len(keys), np.uint32)
    distinct_keys = np.empty(len(keys), np.int64)
    row = code_count = 0
    slot_bits = 10
    while row < len(keys):
        slot_bits += 2
        slots = np.zeros(1 << slot_bits, np.uint32)  # A key's code plus 1, or 0 if empty.
        shift, mask = np.uint64(64 - slot_bits), (1 << slot_bits) - 1
        for code in range(code_count):
            slot = np.int64(np.uint64(distinct_keys[code]) * HASH_MULTIPLIER >> shift)
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = code + 1
        while row < len(keys) and code_count < mask >> 2:
            key = keys[row]
            slot = np.int64(np.uint64(key) * HASH_MULTIPLIER >> shift)
            while slots[slot] and distinct_keys[slots[slot] - 1] != key:
                slot = (slot + 1) & mask
            if not slots[slot]:
                distinct_keys[code_count], first_rows[code_count] = key, row
                code_count += 1
                slots[slot] = code_count
            codes[row] = slots[slot] - 1
            row += 1
    return codes, first_rows[:code_count]


def group(keys: IntArray, size: int) -> tuple[Int64Array, UInt32Array]:
    """Return `starts` and `order`: key k < `size` is in rows `order[starts[k] : starts[k + 1]]`."""
    return _sort_by_counting(_validate_indices("keys", keys, size), size)


@kernel
def _sort_by_counting(keys: UInt32Array, key_count: int) -> tuple[Int64Array, UInt32Array]:
    starts = np.zeros(key_count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(key_count):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.uint32)
    for row, key in enumerate(keys):
        order[starts[key + 1]] = row
        starts[key + 1] += 1
    return starts[:-1], order


def run_starts(keys: NDArray[Any]) -> BoolArray:
    """Return True for the first of `keys`, and for each that differs from the previous one."""
    is_run_start = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_run_start[1:])
    return is_run_start


def _find_group_starts(groups: IntArray, items: IntArray) -> BoolArray:
    if len(groups) != len(items):
        raise ValueError(f"`groups` has {len(groups)} rows, but `items` has {len(items)}")
    return run_starts(groups)


def firsts(groups: IntArray, items: IntArray) -> UInt32Array:
    """Return, per row, the index of the first row with the same `groups` and `items` values.

    Equal values of `groups` must be contiguous.
    """
    item_count = int(items.max(initial=0)) + 1
    codes = _validate_indices("items", items, item_count)
    if item_count > _MAX_ITEM_SLOTS:
        codes, item_count = factorize(codes)[0], len(codes)
    return _find_first_rows(_find_group_starts(groups, codes), codes, item_count)


@kernel
def _find_first_rows(is_group_start: BoolArray, items: UInt32Array, item_count: int) -> UInt32Array:
    first_rows = np.empty(len(items), np.uint32)
    slots = np.zeros(item_count, np.uint32)  # An item's first row in its latest group, plus 1.
    group_start = 0
    for row, item in enumerate(items):
        group_start = row if is_group_start[row] else group_start
        slots[item] = slots[item] if slots[item] > group_start else row + 1
        first_rows[row] = slots[item] - 1
    return first_rows


def count_rows_and_groups(
    groups: IntArray, items: IntArray, size: int
) -> tuple[Int64Array, Int64Array]:
    """Count the rows and the groups of each item below `size`. Groups must be contiguous."""
    is_group_start = _find_group_starts(groups, items)
    return _count_items(is_group_start, _validate_indices("items", items, size), size)


@kernel
def _count_items(
    is_group_start: BoolArray, items: UInt32Array, item_count: int
) -> tuple[Int64Array, Int64Array]:
    row_counts, group_counts = np.zeros(item_count, np.int64), np.zeros(item_count, np.int64)
    latest_groups, group_number = np.zeros(item_count, np.int64), 0  # Groups are numbered from 1.
    for row, item in enumerate(items):
        group_number += is_group_start[row]
        row_counts[item] += 1
        group_counts[item] += latest_groups[item] != group_number
        latest_groups[item] = group_number
    return row_counts, group_counts


def to_list_series(ids: IntArray) -> pl.Series:
    """Return a list for each row of the two-dimensional array `ids`."""
    if not len(ids):
        return pl.Series(dtype=pl.List(pl.UInt32))
    return pl.Series(ids.ravel(), dtype=pl.UInt32).reshape(ids.shape).arr.to_list()


def resolve_id_lists(ids: pl.Series, values: pl.Series) -> pl.Series:
    """Replace each id in the list column `ids` by `values[id]`."""
    lookup = pl.element().map_batches(values.__getitem__, values.dtype, is_elementwise=True)
    return ids.list.eval(lookup)
