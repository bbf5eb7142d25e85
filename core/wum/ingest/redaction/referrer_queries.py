"""Removing the query and fragment of external referrers, which may hold a visitor's search."""

from collections.abc import Collection

import numpy as np
import polars as pl

from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.columnar.distinct_values import combine_codes
from wum.jit.types import BoolArray, IntArray
from wum.net.urls import split_url


def strip_external_queries(hits: CodedFrame, own_hosts: Collection[str]) -> CodedFrame:
    """Return `hits` with each external referrer truncated at its first `?` or `#`.

    A referrer is internal if it is relative, or if its host is in `own_hosts` or is the hit's
    logged host. A referrer also keeps its query if `hits` has a request for that path and query.
    """
    if "referrer" not in hits.columns:
        return hits
    referrers = hits.get_coded("referrer")
    indexes = referrers.values.str.contains("[?#]").arg_true()
    if indexes.is_empty():
        return hits
    urls = referrers.values[indexes]
    host, text = pl.col("host").str.strip_prefix("www."), pl.col("url")
    is_relative = text.str.contains("^/(?:[^/]|$)")
    external_referrers = (
        split_url(urls)
        .with_columns(index=indexes, url=urls)
        .filter(~is_relative, ~host.is_in(list(own_hosts)).fill_null(False))
        .with_columns(host)
    )
    if external_referrers.is_empty():
        return hits
    is_requested = pl.concat_str("path", "query", separator="?").is_in(
        _find_requested_urls(hits, external_referrers["query"]).implode()
    )
    without_fragment, without_query = (text.str.replace(f"(?s){c}.*", "") for c in ("#", "[?#]"))
    stripped_urls = external_referrers.select(
        pl.when(is_requested).then(without_fragment).otherwise(without_query)
    ).to_series()
    # The original values stay, for the rows whose logged host is the referrer's.
    value_count = len(referrers.values)
    new_codes = np.arange(value_count, dtype=np.uint32)
    new_codes[external_referrers["index"].to_numpy()] = value_count + np.arange(len(stripped_urls))
    codes = new_codes.take(referrers.codes)
    rows = np.flatnonzero(codes >= value_count)
    rows = rows[_is_logged_host(hits, rows, external_referrers["host"][codes[rows] - value_count])]
    codes[rows] = referrers.codes[rows]
    values = pl.concat([referrers.values, stripped_urls], rechunk=True)
    return hits.with_columns(referrer=Coded(values, codes))


def _find_requested_urls(hits: CodedFrame, queries: pl.Series) -> pl.Series:
    """Return `path?query` for the hits whose query is in `queries`."""
    query = hits.get_coded("query")
    is_match = query.values.is_in(queries.implode()).fill_null(False).to_numpy()
    rows = np.flatnonzero(is_match.take(query.codes))
    _, (paths, matches) = combine_codes([hits.get_coded("path")[rows], query[rows]])
    return paths + "?" + matches


def _is_logged_host(hits: CodedFrame, rows: IntArray, hosts: pl.Series) -> BoolArray:
    host_column = hits.get_coded("host")
    logged_hosts = host_column.values.str.strip_prefix("www.")[host_column.codes[rows]]
    return (logged_hosts == hosts).fill_null(False).to_numpy()
