"""Measures of a rule, as expressions over its three supports. Logarithms are to base 10."""

import polars as pl

_JOINT_SUPPORT, _LEFT_SUPPORT, _RIGHT_SUPPORT = (
    pl.col(name).cast(pl.Float64) for name in ("support", "left_support", "right_support")
)

CONFIDENCE = _JOINT_SUPPORT / _LEFT_SUPPORT


def compute_lift(
    session_count: int,
    joint: pl.Expr = _JOINT_SUPPORT,
    left: pl.Expr = _LEFT_SUPPORT,
    right: pl.Expr = _RIGHT_SUPPORT,
) -> pl.Expr:
    return joint * session_count / (left * right)


def compute_emi(session_count: int) -> pl.Expr:
    """Return the expected mutual information, summed over the four cells of the 2×2 table."""
    joint, left, right = _JOINT_SUPPORT, _LEFT_SUPPORT, _RIGHT_SUPPORT
    cells = [
        (joint, left, right),
        (left - joint, left, session_count - right),
        (right - joint, session_count - left, right),
        (session_count - left - right + joint, session_count - left, session_count - right),
    ]
    return pl.sum_horizontal(
        pl.when(count > 0).then(
            count / session_count * compute_lift(session_count, count, *marginals).log10()
        )
        for count, *marginals in cells
    )
