"""Fisher's exact test for the difference between two proportions."""

import numpy as np
import polars as pl

from wum.jit.types import FloatArray, IntArray
from wum_plugins.common.statistics import SIGNIFICANCE_LEVEL

COUNT_COLUMNS = ["before", "before_of", "now", "now_of"]


def select_significant_rows(rows: pl.DataFrame, test_count: int) -> pl.DataFrame:
    """Add `p_value`, and keep the `rows` that pass with Bonferroni correction for `test_count`."""
    contingency_tables = rows.select(COUNT_COLUMNS).to_numpy().astype(np.int64)
    max_total = (contingency_tables[:, 1] + contingency_tables[:, 3]).max(initial=0)
    log_factorials = np.concatenate([[0], np.log(np.arange(1, max_total + 1)).cumsum()])
    p_values = [_compute_p_value(log_factorials, *table) for table in contingency_tables]
    rows = rows.with_columns(p_value=pl.Series(p_values, dtype=pl.Float64))
    return rows.filter(pl.col("p_value") * test_count <= SIGNIFICANCE_LEVEL)


def _compute_p_value(
    log_factorials: FloatArray, before: int, before_of: int, now: int, now_of: int
) -> float:
    """Return twice the smaller tail of the hypergeometric distribution."""

    def compute_log_binomial(n: int, k: IntArray | int) -> FloatArray:
        return np.asarray(log_factorials[n] - log_factorials[k] - log_factorials[n - k])

    success_count = before + now
    outcomes = np.arange(max(0, success_count - before_of), min(success_count, now_of) + 1)
    probabilities = np.exp(
        compute_log_binomial(now_of, outcomes)
        + compute_log_binomial(before_of, success_count - outcomes)
        - compute_log_binomial(before_of + now_of, success_count)
    )
    tails = probabilities[outcomes <= now].sum(), probabilities[outcomes >= now].sum()
    return float(min(1, 2 * min(tails)))
