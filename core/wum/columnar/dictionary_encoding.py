"""Dictionary-encoded columns: the distinct values, and an integer code for each row.

A log repeats a few thousand values millions of times, so this form is the smallest, and the fastest
to filter, store and reorder.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self, cast

import numpy as np
import polars as pl

from wum.columnar.arrays import factorize
from wum.columnar.frames import add_missing_columns, drop_null_columns, gather, gather_repeated_rows
from wum.jit.types import BoolArray, IntArray

NULL_INTEGER = -(2**63)
"""The sentinel for null in an int64 array."""


@dataclass(frozen=True)
class Coded:
    """A column whose row i is `values[codes[i]]`. `values` may have duplicates."""

    values: pl.Series
    codes: IntArray

    @classmethod
    def from_series(cls, column: pl.Series) -> Self:
        """Encode a `column` of text or integers, with distinct values. Null gets a code too."""
        coded = cls.from_series_as_categorical(column)
        return cls(decode_categorical(coded.values), coded.codes)

    @classmethod
    def from_series_as_categorical(cls, column: pl.Series) -> Self:
        """Like `from_series`, but text values are Categorical instead of String."""
        is_text = not column.dtype.is_integer()
        column = column.cast(pl.Categorical) if is_text else column
        if column.null_count() == len(column):
            return cls(column[:1], np.zeros(len(column), np.uint32))
        keys = column.to_physical()
        if keys.has_nulls() and is_text:
            keys = keys.fill_null(cast(int, keys.max()) + 1)
        elif keys.has_nulls():
            keys = keys.cast(pl.Int64).fill_null(NULL_INTEGER)
        codes, first_rows = factorize(keys.to_numpy())
        return cls(column[first_rows], codes)

    def map(self, function: Callable[[pl.Series], pl.Series]) -> "Coded":
        return Coded(function(self.values), self.codes)

    def __getitem__(self, rows: IntArray | slice) -> "Coded":
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)
        return Coded(self.values, codes)

    def compact(self) -> "Coded":
        """Return the column without unused values."""
        codes, first_rows = factorize(self.codes)
        if len(first_rows) == len(self.values):
            return self
        return Coded(self.values[pl.Series(self.codes[first_rows].astype(np.uint32))], codes)

    def is_null(self) -> BoolArray:
        return self.values.is_null().to_numpy().take(self.codes)

    def downcast_codes(self) -> "Coded":
        return Coded(self.values, self.codes.astype(get_code_dtype(len(self.values)), copy=False))

    def to_categorical(self) -> "Coded":
        is_text = self.values.dtype == pl.String
        return Coded(self.values.cast(pl.Categorical), self.codes) if is_text else self

    def decode_rows(self, values: pl.Series | None = None) -> pl.Series:
        """Return each row's entry in `values` (default: `self.values`), as Categorical if text."""
        column = self if values is None else Coded(values, self.codes)
        return gather_repeated_rows(column.to_categorical().values, self.codes)


def decode_categorical(values: pl.Series) -> pl.Series:
    return values.cast(pl.String) if values.dtype == pl.Categorical else values


@lru_cache(maxsize=1024)  # Called many times for each blob, which matters for small files.
def get_code_dtype(value_count: int) -> np.dtype[np.unsignedinteger]:
    """Return the smallest little-endian unsigned type that can hold `value_count`."""
    return np.min_scalar_type(value_count).newbyteorder("<")


FrameColumn = Coded | pl.Series


@dataclass(frozen=True)
class CodedFrame:
    """A table of Coded and Series columns. An absent column is all null."""

    height: int
    columns: Mapping[str, FrameColumn]

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Encode the Categorical columns of `frame`, and omit its all-null columns."""
        columns = {
            column.name: Coded.from_series(column) if column.dtype == pl.Categorical else column
            for column in drop_null_columns(frame)
        }
        return cls(len(frame), columns)

    @classmethod
    def concat(cls, frames: Sequence[Self]) -> Self:
        """Concatenate `frames`. A column must be Coded in all frames that have it, or in none."""
        frames = [frame for frame in frames if frame.height] or frames[:1]
        names = dict.fromkeys(name for frame in frames for name in frame.columns)
        height = sum(frame.height for frame in frames)
        return cls(height, {name: _concat_column(frames, name) for name in names})

    def __getitem__(self, rows: IntArray | slice) -> "CodedFrame":
        height = len(range(self.height)[rows] if isinstance(rows, slice) else rows)
        columns = {
            name: column[rows] if isinstance(column, Coded) else gather(column, rows)
            for name, column in self.columns.items()
        }
        return CodedFrame(height, columns)

    def with_columns(self, /, **columns: FrameColumn) -> "CodedFrame":
        return CodedFrame(self.height, {**self.columns, **columns})

    def get_coded(self, name: str) -> Coded:
        if (column := self.columns.get(name)) is None:
            return Coded(pl.Series(name, [None], pl.String), np.zeros(self.height, np.uint8))
        return column if isinstance(column, Coded) else Coded.from_series(column)

    def compact(self) -> "CodedFrame":
        """Return the frame without unused values and all-null columns."""
        return self.map_coded_columns(Coded.compact).drop_null_columns()

    def drop_null_columns(self) -> "CodedFrame":
        columns = {name: column for name, column in self.columns.items() if _has_values(column)}
        return CodedFrame(self.height, columns)

    def map_coded_columns(self, function: Callable[[Coded], Coded]) -> "CodedFrame":
        mapped_columns = {
            name: function(column)
            for name, column in self.columns.items()
            if isinstance(column, Coded)
        }
        return self.with_columns(**mapped_columns)

    def copy_to_polars(self) -> "CodedFrame":
        """Return a copy in Polars' allocator, since many small arrays fragment NumPy's heap."""
        columns = {name: _copy_column(column) for name, column in self.columns.items()}
        return CodedFrame(self.height, columns)

    def get_column(self, name: str, dtype: pl.DataType) -> pl.Series:
        if (column := self.columns.get(name)) is None:
            return pl.Series(name, dtype=dtype).clear(self.height)
        return (column.decode_rows() if isinstance(column, Coded) else column).alias(name)

    def to_frame(self, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        present_columns = [
            self.get_column(name, dtype) for name, dtype in schema.items() if name in self.columns
        ]
        return add_missing_columns(present_columns, schema, self.height)


def _copy_column(column: FrameColumn) -> FrameColumn:
    if isinstance(column, pl.Series):
        return _copy_buffer(column)
    return Coded(column.values, _copy_buffer(pl.Series(column.downcast_codes().codes)).to_numpy())


def _copy_buffer(column: pl.Series) -> pl.Series:
    """Copy a numeric or temporal `column`. Polars' `clone` would share its buffer."""
    return (column.to_physical() + 0).cast(column.dtype)


def _has_values(column: FrameColumn) -> bool:
    values = column.values if isinstance(column, Coded) else column
    return values.null_count() < len(values)


def _concat_column(frames: Sequence[CodedFrame], name: str) -> FrameColumn:
    """Concatenate the column `name` of `frames`, at least one of which must have it."""
    first_column = next(frame.columns[name] for frame in frames if name in frame.columns)
    if len(frames) == 1:
        return first_column
    if isinstance(first_column, pl.Series):
        columns = (frame.get_column(name, first_column.dtype) for frame in frames)
        return pl.concat(columns, rechunk=True)
    values = [first_column.values.clear(1)]
    codes = np.zeros(sum(frame.height for frame in frames), np.uint32)
    row_offset, code_offset = 0, 1
    for frame in frames:
        if isinstance(column := frame.columns.get(name), Coded):
            frame_codes = codes[row_offset : row_offset + frame.height]
            np.add(column.codes, np.uint32(code_offset), out=frame_codes)
            values.append(column.values)
            code_offset += len(column.values)
        row_offset += frame.height
    return Coded(pl.concat(values, rechunk=True), codes)
