"""The change in traffic between two periods, measured on pairs of equal weekdays."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from wum.jit.types import IntArray
from wum_plugins.analyses.changes.period_counts import PeriodCounts

TREND_SCHEMA = pl.Schema(
    dict.fromkeys(["days", "before", "now"], pl.Int64())
    | {"change": pl.Float64(), "affected": pl.Int64()}
    | {"host": pl.String(), "host_before": pl.Int64(), "host_now": pl.Int64()}
    | {"page": pl.String(), "page_before": pl.Int64(), "page_now": pl.Int64()}
)

_MIN_DAYS = 3
_MIN_CHANGE = 0.1
_CRITICAL_Z = NormalDist().inv_cdf(0.995)
_MIN_ATTRIBUTED_SHARE = 0.5


def compute_trend(before: PeriodCounts, now: PeriodCounts) -> pl.DataFrame:
    """Return a row of TREND_SCHEMA. The `dates` of `before` and `now` must be in pairs.

    `change` is null unless sessions and visitors both changed by more than days vary.
    """
    sessions, visitors = (
        [period.daily_counts[column].to_numpy() for period in (before, now)]
        for column in ("sessions", "visitors")
    )
    before_count, now_count = (int(counts.sum()) for counts in sessions)
    row: dict[str, Any] = {"days": len(sessions[0]), "before": before_count, "now": now_count}
    if before_count and detect_change(*sessions) * detect_change(*visitors) > 0:
        row["change"] = now_count / before_count - 1
        row["affected"] = abs(now.visitor_count - before.visitor_count)
        row |= _attribute_change(before.sources, now.sources, before_count, now_count)
        if not before.is_pruned:
            row |= _attribute_change(before.entries, now.entries, before_count, now_count)
    return pl.DataFrame([row], TREND_SCHEMA)


def detect_change(before: IntArray, now: IntArray) -> int:
    """Return 1 if the paired daily counts rose significantly, -1 if they fell, and otherwise 0.

    This is a quasi-binomial score test at the 1% level. Its dispersion is estimated from how much
    the pairs disagree, so one exceptional day is not a change.
    """
    has_traffic = before + now > 0
    before, now = before[has_traffic], now[has_traffic]
    totals = before + now
    difference = int(now.sum() - before.sum())
    if len(totals) < _MIN_DAYS or abs(difference) < _MIN_CHANGE * before.sum():
        return 0
    share, freedom = now.sum() / totals.sum(), len(totals) - 1
    variances = totals * share * (1 - share)
    pearson = ((now - share * totals) ** 2 / variances).sum() if variances.all() else 0
    t_squared = difference**2 / (int(totals.sum()) * max(1, pearson / freedom))
    # The normal deviate with about the same tail probability as Student's t.
    z_score = math.sqrt((freedom - 0.5) * math.log1p(t_squared / freedom))
    return int(np.sign(difference)) if z_score >= _CRITICAL_Z else 0


def _attribute_change(
    before: pl.DataFrame, now: pl.DataFrame, before_total: int, now_total: int
) -> dict[str, Any]:
    """Return the group that carries the change in the totals, with its two counts, or {}.

    `before` and `now` have a group column and `sessions`. A group carries the change if it has most
    of it, and the other sessions changed at less than half the overall rate.
    """
    name, difference = before.columns[0], now_total - before_total
    groups = before.rename({"sessions": "before"}).join(
        now.rename({"sessions": "now"}), name, "full", coalesce=True
    )
    share = (pl.col("now") - pl.col("before")) / difference
    other_share = 1 - pl.col("before") / before_total
    carriers = groups.fill_null(0).filter(
        share > _MIN_ATTRIBUTED_SHARE, 1 - share < other_share * _MIN_ATTRIBUTED_SHARE
    )
    top_rows = carriers.sort(share, name, descending=[True, False]).head(1).rows()
    columns = [name, f"{name}_before", f"{name}_now"]
    return dict(zip(columns, top_rows[0], strict=True)) if top_rows else {}
