"""Likelihood-ratio tests and confidence intervals, as Polars expressions."""

from statistics import NormalDist

import polars as pl

SIGNIFICANCE_LEVEL = 0.05
Z_95 = NormalDist().inv_cdf(0.975)


def compute_g_statistic(
    successes: pl.Expr, trials: pl.Expr, other_successes: pl.Expr, other_trials: pl.Expr
) -> pl.Expr:
    """Return the G statistic if the first proportion exceeds the other, and otherwise 0."""
    a, n, b, m = (
        count.cast(pl.Float64) for count in (successes, trials, other_successes, other_trials)
    )
    separate_log_likelihood = _compute_log_likelihood(a, n) + _compute_log_likelihood(b, m)
    pooled_log_likelihood = _compute_log_likelihood(a + b, n + m)
    g_statistic = 2 * (separate_log_likelihood - pooled_log_likelihood)
    return pl.when(a * m > b * n).then(g_statistic).otherwise(0)


def _compute_log_likelihood(successes: pl.Expr, trials: pl.Expr) -> pl.Expr:
    return compute_g_term(successes, trials) + compute_g_term(trials - successes, trials)


def compute_g_term(observed: pl.Expr, expected: pl.Expr) -> pl.Expr:
    """Return `observed × ln(observed / expected)`, or 0 if `observed` is 0."""
    return pl.when(observed > 0).then(observed * (observed / expected).log()).otherwise(0)


def get_critical_value(test_count: int) -> float:
    """Return the critical G at the 5% level, Bonferroni-corrected for one-sided tests."""
    return NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / max(test_count, 1)) ** 2


def compute_wilson_interval(successes: pl.Expr, trials: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Return the bounds of the 95% Wilson score interval of a proportion."""
    centre = successes + Z_95**2 / 2
    margin = Z_95 * (successes * (1 - successes / trials) + Z_95**2 / 4).sqrt()
    low, high = ((centre + sign * margin) / (trials + Z_95**2) for sign in (-1, 1))
    return low.clip(0, successes / trials), high.clip(successes / trials, 1)
