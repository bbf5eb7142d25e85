import subprocess
import sys

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

import wum

TEXT_STRATEGY = st.none() | st.sampled_from(["", "a", "b", "ab", "é"])


@given(st.lists(st.tuples(TEXT_STRATEGY, TEXT_STRATEGY)))
def test_per_value_equals_calling_the_function_on_all_rows(rows):
    def join_texts(left, right):
        return left + right.replace("b", "")

    columns = pl.DataFrame(rows, {"left": pl.String, "right": pl.String}, orient="row")
    result = wum.per_value(join_texts, *columns.cast(pl.Categorical))
    assert result.to_list() == join_texts(*columns).to_list()


def test_a_function_may_mutate_its_argument():
    column = pl.Series(["a", "b", "a"], dtype=pl.Categorical)
    result = wum.per_value(lambda values: values.scatter(0, "c"), column)
    assert (result.to_list(), column.to_list()) == (["c", "b", "c"], ["a", "b", "a"])


def test_polars_binds_numpy_before_any_thread_starts():
    script = "import numpy, polars._dependencies as lazy, wum.columnar.threads"
    script += "; assert lazy.numpy is numpy"
    subprocess.run([sys.executable, "-c", script], check=True)
