"""Selecting rows by index, with the fastest method for each column type."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from wum.columnar.arrays import to_integer_array
from wum.jit.types import IntArray

_FAST_PATH_MIN_ROWS = 100_000


def is_numpy_compatible(column: pl.Series) -> bool:
    """Return True if `column` converts to a NumPy integer array without loss."""
    return (column.dtype.is_integer() or column.dtype.is_temporal()) and not column.has_nulls()


def gather(column: pl.Series, rows: IntArray | slice) -> pl.Series:
    if isinstance(rows, slice):
        return column[rows]
    if not is_numpy_compatible(column):
        return column[rows.astype(np.uint32, copy=False)]
    # NumPy's arrays reuse the memory that ingest has freed. Polars uses a separate allocator.
    return pl.Series(column.name, to_integer_array(column).take(rows)).cast(column.dtype)


def gather_repeated_rows(values: pl.Series, rows: IntArray) -> pl.Series:
    """Return `values[rows]` for many `rows`. Polars is 4 times slower on nulls and Booleans."""
    if len(values) == 1:
        return values.new_from_index(0, len(rows))
    is_all_null = values.null_count() == len(values)
    if len(rows) < _FAST_PATH_MIN_ROWS or values.dtype.is_nested() or is_all_null:
        return gather(values, rows)
    if values.has_nulls():
        is_null = values.is_null()
        null_indices = is_null.arg_true()
        null_mask = (
            rows == null_indices[0]
            if len(null_indices) == 1
            else gather_repeated_rows(is_null, rows)
        )
        filled_values = values.zip_with(~is_null, values.drop_nulls()[:1])
        return gather_repeated_rows(filled_values, rows).set(pl.Series(null_mask), None)
    if values.dtype == pl.Boolean:
        if values.n_unique() == 1:
            return values.new_from_index(0, len(rows))
        return values.cast(pl.UInt8)[rows.astype(np.uint32, copy=False)].cast(pl.Boolean)
    return gather(values, rows)


def drop_null_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the all-null columns without accessing them, which would materialize them."""
    null_counts = frame.null_count().row(0, named=True) if frame.width else {}
    return frame.drop(name for name, count in null_counts.items() if count == len(frame))


def take_rows(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Return `frame[rows]`, without a copy if `rows` is all rows in order."""
    if len(rows) == len(frame) and (rows.to_numpy() == np.arange(len(rows), dtype="u4")).all():
        return frame
    columns = [gather(column, rows.to_numpy()) for column in drop_null_columns(frame)]
    return add_missing_columns(columns, frame.schema, len(rows))


def rows_where(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Return `frame.filter(mask)`, in a third of the time if each thread has its own frame."""
    return pl.DataFrame([column.filter(mask) for column in frame])


def add_missing_columns(
    columns: list[pl.Series], schema: Mapping[str, pl.DataType], height: int
) -> pl.DataFrame:
    """Return a frame of `schema`. Columns not in `columns` are null, and use no memory."""
    frame = pl.DataFrame(columns or None, height=height)
    return frame.select(
        name if name in frame else pl.repeat(None, height, dtype=dtype).alias(name)
        for name, dtype in schema.items()
    )
