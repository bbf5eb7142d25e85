"""Sorting hits by visitor, then time, then position in the log.

A general sort would take far longer, since a visitor's hits are nearly always in order already.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wum.columnar.arrays import group, to_integer_array, to_read_only_array
from wum.columnar.dictionary_encoding import Coded, CodedFrame, FrameColumn
from wum.columnar.frames import add_missing_columns
from wum.columnar.merge_sort import sort_groups
from wum.jit.decorators import kernel
from wum.jit.types import IntArray
from wum.plugin.schemas import HITS, TEXT, TIME, extend_schema

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""The built-in `map`, or a multi-threaded equivalent."""

_VISITORS_PER_TASK = 20_000


def sort_hits(chunks: Iterable[CodedFrame], map_function: MapFunction = map) -> pl.DataFrame:
    """Return `chunks` as one sorted frame of HITS, with the `hit` column not yet numbered."""
    chunks = [chunk.drop_null_columns() for chunk in chunks if chunk.height]
    if not chunks:
        return HITS.to_frame()
    ranks = _compute_ranks(chunks, map_function)
    chunk_ranks = np.split(ranks, np.cumsum([chunk.height for chunk in chunks[:-1]]))
    schema = extend_schema(HITS, (name for chunk in chunks for name in chunk.columns))
    column_names = [name for name in schema if any(name in chunk.columns for chunk in chunks)]
    parts_by_name = {name: [chunk.columns.get(name) for chunk in chunks] for name in column_names}
    del chunks  # Each input column is then freed as soon as it has been scattered.
    columns = map_function(
        lambda name: _scatter_column(name, schema[name], parts_by_name.pop(name), chunk_ranks),
        column_names,
    )
    hits = add_missing_columns([], HITS, len(ranks)).with_columns(*columns)
    return hits.with_columns(page="path")


def split_sorted_hits(hits: pl.DataFrame, max_count: int) -> list[pl.DataFrame]:
    """Split `hits` at visitor boundaries into at most `max_count` slices of similar size."""
    visitors = hits["visitor"].to_numpy()
    starts = visitors.searchsorted(visitors[:: len(hits) // max_count + 1])
    bounds = [*sorted({0, *starts.tolist()}), len(hits)]
    return [hits[start:end] for start, end in pairwise(bounds)]


def _compute_ranks(chunks: list[CodedFrame], map_function: MapFunction) -> IntArray:
    """Return the output index of each row of the concatenated `chunks`."""
    visitors = [chunk.get_coded("visitor") for chunk in chunks]
    chunk_ids = [to_integer_array(column.values.cast(pl.Int64)) for column in visitors]
    unique_ids, id_ranks = np.unique(np.concatenate(chunk_ids), return_inverse=True)
    lookups = np.split(id_ranks.astype(np.uint32), np.cumsum([len(ids) for ids in chunk_ids[:-1]]))
    visitor_ranks = np.concatenate(
        [lookup.take(column.codes) for lookup, column in zip(lookups, visitors, strict=True)]
    )
    starts, order = group(visitor_ranks, len(unique_ids))
    times = [chunk.get_column("time", TIME) for chunk in chunks if "time" in chunk.columns]
    if times and not pl.concat(times).is_sorted():
        timestamps = np.concatenate([to_integer_array(column) for column in times])
        offsets = range(0, len(unique_ids), _VISITORS_PER_TASK)
        tasks = (starts[offset : offset + _VISITORS_PER_TASK + 1] for offset in offsets)
        list(map_function(lambda task_starts: sort_groups(task_starts, order, timestamps), tasks))
    return _invert_permutation(order, out=visitor_ranks)


@kernel
def _invert_permutation(order: IntArray, out: IntArray) -> IntArray:
    for index, row in enumerate(order):
        out[row] = index
    return out


def _scatter_column(
    name: str,
    dtype: pl.DataType,
    parts: Sequence[FrameColumn | None],
    chunk_ranks: Sequence[IntArray],
) -> pl.Series | pl.Expr:
    """Build the column `name` by writing each of `parts` directly to its output indices."""
    row_count = sum(map(len, chunk_ranks))
    if (constant := _get_constant_value(parts)) is not None:
        return pl.lit(constant, dtype).alias(name)  # A literal column allocates no memory.
    physical_dtype = to_integer_array(pl.Series(dtype=dtype).to_physical()).dtype
    output, is_null = np.empty(row_count, physical_dtype), np.zeros(row_count, bool)
    for part, ranks in zip(parts, chunk_ranks, strict=True):
        if part is None:
            part = Coded(pl.Series([None], dtype=dtype), np.zeros(len(ranks), np.uint32))
        elif isinstance(part, pl.Series):
            part = Coded(part, np.arange(len(ranks), dtype=np.uint32))
        values, codes = part.values.cast(dtype), to_read_only_array(part.codes, np.uint32)
        integers = to_read_only_array(to_integer_array(values.to_physical()), physical_dtype)
        _scatter_values(integers, codes, ranks, output)
        if values.has_nulls():
            null_flags = to_read_only_array(values.is_null().to_numpy(), bool)
            _scatter_values(null_flags, codes, ranks, is_null)
    column = pl.Series(name, output)
    column = column.cat.to(dtype) if dtype == TEXT else column.cast(dtype)
    return column.set(pl.Series(is_null), None) if is_null.any() else column


def _get_constant_value(parts: Sequence[FrameColumn | None]) -> object:
    """Return the value that every row of `parts` has, or None."""
    values = {
        part.values[0] if isinstance(part, Coded) and len(part.values) == 1 else None
        for part in parts
    }
    return values.pop() if len(values) == 1 else None


@kernel
def _scatter_values(
    values: NDArray[Any], codes: IntArray, ranks: IntArray, out: NDArray[Any]
) -> None:
    for row in range(len(ranks)):
        out[ranks[row]] = values[codes[row]]
