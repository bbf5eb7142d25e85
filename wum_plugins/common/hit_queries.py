"""Queries on a partition's hits and views, which are sorted by visitor and time."""

from datetime import timedelta

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, Int64Array, IntArray

MIN_CLICK_DELAY = timedelta(seconds=2)
MIN_READING_TIME = timedelta(seconds=3)
SERVED_STATUSES = [200, 206, 304]
FORM_REDIRECT_STATUSES = [302, 303]
"""A POST that gets 301, 307 or 308 went to the wrong URL, so its form was not processed."""


def is_asset(hits: pl.DataFrame) -> pl.Series:
    return hits["role"].eq_missing("asset")


def is_redirect(statuses: pl.Series) -> pl.Series:
    return statuses.is_in([301, 302, 303, 307, 308]).fill_null(False)


def has_prefetch_header(hits: pl.DataFrame) -> pl.Series:
    return match_values(hits["purpose"], "(?i)prefetch|prerender|preview").fill_null(False)


def is_referrer(hits: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return whether any of `hits` names each of `rows` as the page on screen."""
    is_shown = hits["evidence"][rows["hit"]].is_in(["referrer", "beacon"]).fill_null(False)
    return make_row_mask(hits, hits["parent"])[rows["hit"]] | is_shown


def select_kept_hits(hits: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Return `hit` and `columns` of the hits that no filter has dropped yet."""
    return wum.rows_where(hits.select("hit", *columns), hits["dropped"].is_null())


def select_logged_views(views: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Return `session` and `columns` of the views that are neither dropped nor inferred."""
    is_logged = views["dropped"].is_null() & ~views["inferred"]
    return wum.rows_where(views.select("session", *columns), is_logged)


def make_row_mask(rows: pl.DataFrame, indices: pl.Series) -> pl.Series:
    """Return a mask over `rows` that is True at each non-null index in `indices`."""
    mask = np.zeros(len(rows), bool)
    mask[indices.drop_nulls().to_numpy().astype(np.intp)] = True
    return pl.Series(mask)


def find_first_rows(groups: pl.Series, values: pl.Series) -> IntArray:
    """Return the index of the first row with each row's group and value."""
    return wum.firsts(groups.to_numpy(), wum.Coded.from_series(values).codes)


def match_values(column: pl.Series, regex: str) -> pl.Series:
    """Return whether each row of a categorical `column` contains a match of `regex`."""
    return wum.per_value(lambda values: values.str.contains(regex), column)


def match_labels(column: pl.Series, labels: list[str]) -> pl.Series:
    """Return whether each row of a categorical `column` is one of a few `labels`, by its code."""
    codes = column.to_physical()
    label_codes = pl.Series(labels, dtype=column.dtype).to_physical()
    return pl.select(pl.any_horizontal(codes.eq_missing(code) for code in label_codes)).to_series()


def match_visitors(hits: pl.DataFrame, visitors: pl.Series) -> pl.Series:
    """Return whether each hit's visitor is in `visitors`."""
    if visitors.is_empty():  # An empty array is writable, which would recompile the kernel.
        return make_row_mask(hits, visitors)
    visitor_ids = visitors.filter(wum.run_starts(visitors.to_numpy()))
    return pl.Series(_match_sorted(hits["visitor"].to_numpy(), np.sort(visitor_ids.to_numpy())))


def match_visitor_paths(hits: pl.DataFrame, paths: pl.Series, pairs: pl.DataFrame) -> pl.Series:
    """Return whether `pairs` has a row with each hit's `visitor` and its entry in `paths`."""
    rows = hits.select("hit", "visitor", path=paths).filter(match_visitors(hits, pairs["visitor"]))
    return make_row_mask(hits, rows.join(pairs, ["visitor", "path"], "semi")["hit"])


@wum.kernel
def _match_sorted(values: Int64Array, search_values: Int64Array) -> BoolArray:
    """Return whether each of `values` is in `search_values`. Both must be sorted."""
    mask, row = np.zeros(len(values), np.bool_), 0
    for value in search_values:
        while row < len(values) and values[row] <= value:
            mask[row] = values[row] == value
            row += 1
    return mask


def compute_delays(hits: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return the duration from each row's `parent` in `hits` to the row's `time`."""
    return rows["time"] - hits["time"][rows["parent"]]


def compute_interval_quartiles(rows: pl.DataFrame, key: str) -> tuple[pl.Series, pl.Series]:
    """Return Q1 and Q3 of the seconds between rows, per value of the sorted column `key`."""
    interval = pl.when(pl.col(key).diff() == 0).then(pl.col("time").diff().dt.total_seconds())
    quartiles = (
        rows.select(pl.col(key).set_sorted(), interval=interval)
        .group_by(key, maintain_order=True)
        .agg(lower=pl.quantile("interval", 0.25), upper=pl.quantile("interval", 0.75))
    )
    return quartiles["lower"], quartiles["upper"]


def strip_www(hosts: pl.Series) -> pl.Series:
    return hosts.str.strip_prefix("www.")


def extract_referrer_paths(hits: pl.DataFrame) -> pl.Series:
    return wum.per_value(lambda urls: wum.split_url(urls)["path"], hits["referrer"])


def split_referrers(hits: pl.DataFrame) -> tuple[IntArray, pl.DataFrame]:
    """Return each hit's referrer code, and each code's `host`, `site`, `path` and `query`."""
    codes, referrers = wum.distinct(hits["referrer"])
    parts = wum.split_url(referrers.to_series())
    # For a referrer that is not a URL, `site` is the raw text, so that it counts as external.
    site = strip_www(parts["host"]).fill_null(referrers.to_series())
    return codes, parts.with_columns(site=site)
