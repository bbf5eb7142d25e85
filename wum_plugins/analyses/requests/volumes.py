"""Requests and bytes, by status and by URL."""

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, Int64Array, IntArray, UInt32Array

_MAX_URLS = 1000
_COUNT_COLUMNS = ["requests", "bytes", "bot_requests", "bot_bytes"]


def sum_by_code(requests: pl.DataFrame, codes: IntArray, code_count: int) -> pl.DataFrame:
    """Return the _COUNT_COLUMNS of `requests` for each of their `codes` below `code_count`."""
    sizes, is_bot = requests["size"].to_numpy(), requests["is_bot"].to_numpy()
    totals = _sum_volumes(codes.astype(np.uint32, copy=False), sizes, is_bot, code_count)
    return pl.DataFrame(totals, _COUNT_COLUMNS, orient="row")


@wum.kernel
def _sum_volumes(
    codes: UInt32Array, sizes: Int64Array, is_bot: BoolArray, code_count: int
) -> Int64Array:
    totals = np.zeros((code_count, 4), np.int64)
    for row, code in enumerate(codes):
        totals[code, 0] += 1
        totals[code, 1] += sizes[row]
        totals[code, 2] += is_bot[row]
        totals[code, 3] += is_bot[row] * sizes[row]
    return totals


def count_volumes(requests: pl.DataFrame, key: str) -> pl.DataFrame:
    codes, values = wum.distinct(requests[key])
    return values.hstack(sum_by_code(requests, codes, len(values)))


def count_url_volumes(requests: pl.DataFrame) -> pl.DataFrame:
    """Count by `page` and `routed`, since a routed request's page is not the URL it fetched."""
    rows, is_routed = requests.select("page", "size", "is_bot"), requests["routed"]
    groups = {False: rows}
    if is_routed.any():
        groups = {flag: wum.rows_where(rows, is_routed == flag) for flag in (False, True)}
    counts = pl.concat(
        count_volumes(group, "page").with_columns(routed=flag) for flag, group in groups.items()
    )
    return counts.cast({"page": pl.Categorical})  # Every partition repeats most URLs.


def build_statuses(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("status").agg(pl.sum(*_COUNT_COLUMNS)).sort("status", nulls_last=True)


def build_bandwidth(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the _MAX_URLS URLs with the most bytes."""
    totals = counts.group_by("page", "routed").agg(pl.sum(*_COUNT_COLUMNS))
    totals = totals.filter(pl.col("bytes") > 0, pl.col("page").is_not_null())
    totals = totals.cast({"page": pl.String})
    order, is_ascending = ["bytes", "page", "routed"], [False, True, True]
    return (
        totals.top_k(_MAX_URLS, by=order, reverse=is_ascending)
        .sort(order, descending=[not flag for flag in is_ascending])
        .select(
            pl.col("page").alias("url"),
            *("bytes", "requests", "bot_bytes"),
            "routed",
        )
    )
