"""Vectorized splitting and normalization of URLs."""

import polars as pl


def split_url(urls: pl.Series) -> pl.DataFrame:
    """Return the `host`, `path` and `query` of String `urls`. A relative URL has a null host."""
    rows = urls.str.contains("#", literal=True).arg_true()
    urls = urls.clone().scatter(rows, urls[rows].str.split_exact("#", 1).struct[0])
    parts = urls.str.splitn("?", 2).struct
    origin = parts[0].str.extract(r"^[A-Za-z][\w+.-]*://[^/]*", 0)
    path = parts[0].str.strip_prefix(origin.fill_null(""))
    origins = origin.drop_nulls().unique()
    hosts = normalize_hosts(origins.str.replace(r"^.*(?://|@)", ""))
    host = origin.replace_strict(origins, hosts, default=None, return_dtype=pl.String)
    query = parts[1].replace("", None)
    return pl.DataFrame({"host": host, "path": path.replace("", "/"), "query": query})


def normalize_hosts(hosts: pl.Series) -> pl.Series:
    """Return `hosts` in lower case, without a port or a trailing dot."""
    return hosts.str.to_lowercase().str.replace(r"^([^:]*?|\[.*\])\.?(?::\d*-?)?$", "$1")
