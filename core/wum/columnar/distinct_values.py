"""Processing each distinct value once: a log repeats a few thousand values millions of times."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from wum.columnar.arrays import factorize
from wum.columnar.dictionary_encoding import Coded, decode_categorical
from wum.jit.types import IntArray


def distinct(*columns: pl.Series) -> tuple[IntArray, pl.DataFrame]:
    """Return a code per row of the text or integer `columns`, and the distinct rows by code."""
    codes, values = combine_codes([Coded.from_series(column) for column in columns])
    return codes, pl.DataFrame(values)


def combine_codes(columns: Sequence[Coded]) -> tuple[IntArray, list[pl.Series]]:
    """Return a code for each row's combination of codes, and each column's values by that code."""
    first_column, *other_columns = columns
    if not other_columns:
        return first_column.codes, [first_column.values]
    codes, code_count = first_column.codes, len(first_column.values)
    for other_column in other_columns:
        dtype = np.uint32 if code_count * len(other_column.values) < 2**32 else np.int64
        codes, first_rows = factorize(codes * dtype(len(other_column.values)) + other_column.codes)
        code_count = len(first_rows)
    return codes, [column.values[column.codes[first_rows]] for column in columns]


def count_by(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Like `rows.group_by(pl.all()).len(name)`, but several times faster. Text becomes String."""
    codes, values = distinct(*rows)
    return values.with_columns(pl.Series(name, np.bincount(codes), pl.UInt32))


def per_value(function: Callable[..., pl.Series], *columns: pl.Series) -> pl.Series:
    """Call `function` on the distinct rows of `columns`, and return its result for every row.

    `function` gets a Series per column, with text as String and with null as an ordinary value.
    Text in the result is Categorical.

        admin = per_value(lambda path: path.str.contains("/admin"), hits["path"])
    """
    codes, values = combine_codes([Coded.from_series_as_categorical(c) for c in columns])
    arguments = [decode_categorical(column) for column in values]
    result = function(*(argument.clone() for argument in arguments))  # `function` may mutate them.
    if len(result) != len(arguments[0]):
        raise ValueError(f"`function` returned {len(result)} rows; expected {len(arguments[0])}")
    if result.dtype == arguments[0].dtype == pl.String:
        # Casting to Categorical is slow, so only the changed values are cast.
        changed_rows = result.ne_missing(arguments[0]).arg_true()
        if changed_rows.is_empty():
            return columns[0].cast(pl.Categorical).alias(result.name)
        changed_values = result[changed_rows].cast(pl.Categorical)
        result = values[0].alias(result.name).scatter(changed_rows, changed_values)
    return Coded(result, codes).decode_rows()
