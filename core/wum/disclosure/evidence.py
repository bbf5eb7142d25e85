"""Building the table PUBLIC_URLS: the URLs that visitors share, or that a labeller marked."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from wum.columnar.arrays import count_rows_and_groups, to_integer_array, to_read_only_array
from wum.columnar.dictionary_encoding import Coded
from wum.columnar.distinct_values import per_value
from wum.columnar.frames import rows_where
from wum.disclosure.urls import (
    MAX_DIRECTORY_DEPTH,
    MIN_VISITORS,
    PUBLIC_URLS,
    compute_keys,
    extract_directories,
    strip_scheme,
)
from wum.jit.decorators import kernel
from wum.jit.types import Int64Array, UInt32Array
from wum.net.urls import split_url
from wum.plugin.run import Run

# Visitors at one address may be one person's browsers. This count implies a proxy or a NAT.
_MIN_VISITORS_AT_ONE_ADDRESS = 20
_CLIENT_COLUMNS = [f"client_{index}" for index in range(MIN_VISITORS)]


def summarise_urls(hits: pl.DataFrame, visitors: pl.Series, identity: str) -> pl.DataFrame:
    """Return a row for each URL of one partition, with the evidence that it is public.

    Only the hits of `visitors` count as sharing a URL. `identity` is the `visitor` setting.
    """
    client = pl.coalesce("address", "visitor") if identity == "address+agent" else pl.col("visitor")
    rows = rows_where(
        hits.select("visitor", "page", "path", "referrer", "internal", client=client),
        hits["visitor"].is_in(visitors.implode()),
    )
    is_renamed, is_external = rows["path"] != rows["page"], rows["internal"].ne_missing(True)
    renamed_rows = rows_where(rows.select("visitor", "client", "path"), is_renamed)
    external_rows = rows_where(rows.select("visitor", "client", "referrer"), is_external)
    external_urls = per_value(_extract_host_and_path, external_rows["referrer"])
    marked_pages = hits["page"].filter(hits["public"]).unique().cast(pl.String)
    summaries = [
        _count_visitors(rows, rows["page"]),
        _count_visitors(renamed_rows, renamed_rows["path"]),
        _count_visitors(external_rows, external_urls),
        _count_visitors(rows, per_value(_extract_origin, rows["referrer"]), is_origin=True),
        _mark_public(marked_pages),
    ]
    return pl.concat(summaries, how="diagonal").drop_nulls("url")


def _mark_public(urls: pl.Series) -> pl.DataFrame:
    return urls.to_frame("url").with_columns(is_public=True)


def _extract_origin(referrers: pl.Series) -> pl.Series:
    return referrers.str.extract(r"^[^/]*//[^/?#]*", 0)


def _extract_host_and_path(referrers: pl.Series) -> pl.Series:
    parts = split_url(referrers)
    return parts["host"] + parts["path"]


def _count_visitors(rows: pl.DataFrame, urls: pl.Series, is_origin: bool = False) -> pl.DataFrame:
    """For each of `urls`, return its number of visitors and its first MIN_VISITORS clients."""
    coded = Coded.from_series(urls)
    _, visitor_counts = count_rows_and_groups(
        rows["visitor"].to_numpy(), coded.codes, len(coded.values)
    )
    clients = _sample_clients(
        to_read_only_array(coded.codes, np.uint32),
        to_read_only_array(to_integer_array(rows["client"]), np.int64),
        len(coded.values),
    )
    values = coded.values.cast(pl.String)
    summary = pl.DataFrame(clients, _CLIENT_COLUMNS, orient="row").with_columns(
        url=split_url(values)["host"] if is_origin else values, visitors=visitor_counts
    )
    return summary.filter(pl.col("visitors") > 0)


@kernel
def _sample_clients(codes: UInt32Array, clients: Int64Array, code_count: int) -> Int64Array:
    """Return the first MIN_VISITORS distinct `clients` of each code. Pad with the last one."""
    samples = np.zeros((code_count, MIN_VISITORS), np.int64)
    sample_counts = np.zeros(code_count, np.uint8)
    for row, code in enumerate(codes):
        is_new = sample_counts[code] < MIN_VISITORS
        for index in range(sample_counts[code] if is_new else 0):
            is_new &= samples[code, index] != clients[row]
        if is_new:
            for index in range(sample_counts[code], MIN_VISITORS):
                samples[code, index] = clients[row]
            sample_counts[code] += 1
    return samples


def add_public_urls(run: Run, summaries: Sequence[pl.DataFrame], previous: Run | None) -> Run:
    """Return `run` with the table PUBLIC_URLS, from the `summaries` of `summarise_urls`.

    URLs that analyses returned in a table of that name are public too, and so are the pages that
    were shared in `previous`, since a comparison names pages that no longer occur.
    """
    declared_urls = [run.tables[PUBLIC_URLS]["url"].cast(pl.String)] if PUBLIC_URLS in run else []
    if previous is not None:
        pages, keys = _get_shared_pages(previous), get_public_urls(previous)["url"]
        declared_urls.append(pages.filter(compute_keys(strip_scheme(pages)).is_in(keys.implode())))
    table = _combine_summaries([*summaries, *map(_mark_public, declared_urls)])
    descriptions = {
        name: text for name, text in run.about.descriptions.items() if name != PUBLIC_URLS
    }
    about = run.about.model_copy(update={"descriptions": descriptions})
    core_tables = {name: run.tables[name] for name in run if name not in run.about.descriptions}
    added_tables = {name: run.tables[name] for name in descriptions}
    return Run(about, core_tables | {PUBLIC_URLS: table} | added_tables)


def _combine_summaries(summaries: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(summaries, how="diagonal")
    # A total at the threshold implies threshold / len(summaries) in some summary: prefilter on it.
    frequent_rows = rows.filter(pl.col("visitors") * len(summaries) >= _MIN_VISITORS_AT_ONE_ADDRESS)
    candidates = rows.filter(pl.col("url").is_in(frequent_rows["url"].implode()))
    totals = candidates.group_by("url").agg(pl.sum("visitors"))
    popular_urls = totals.filter(pl.col("visitors") >= _MIN_VISITORS_AT_ONE_ADDRESS)["url"]
    is_public = pl.col("is_public").fill_null(False) | pl.col("url").is_in(popular_urls.implode())
    rows = rows.with_columns(url=strip_scheme(rows["url"]), is_public=is_public)
    return _select_public_keys(rows)


def _select_public_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the key of each URL and directory with MIN_VISITORS clients, or an `is_public` row."""
    keys = [_find_shared_values(rows, rows["url"])]
    for depth in range(1, MAX_DIRECTORY_DEPTH + 1):
        directories = extract_directories(rows["url"], depth)
        keys.append(_find_shared_values(rows, directories))
        if keys[-1].is_empty():
            break
        rows = rows.filter(directories.is_in(keys[-1].implode()))
    return compute_keys(pl.concat(keys)).unique().sort().to_frame("url")


def _find_shared_values(rows: pl.DataFrame, values: pl.Series) -> pl.Series:
    """Return those `values` whose rows together have MIN_VISITORS clients, or are `is_public`."""
    samples = rows.select("is_public", *_CLIENT_COLUMNS, url=values).drop_nulls("url")
    # Three distinct clients exist if one lies strictly between the extremes.
    min_client = pl.min_horizontal(_CLIENT_COLUMNS).min().over("url")
    max_client = pl.max_horizontal(_CLIENT_COLUMNS).max().over("url")
    samples_with_bounds = samples.with_columns(min_client=min_client, max_client=max_client)
    is_between = pl.col(_CLIENT_COLUMNS).is_between("min_client", "max_client", closed="none")
    return samples_with_bounds.filter(pl.any_horizontal("is_public", is_between))["url"].unique()


def get_public_urls(run: Run) -> pl.DataFrame:
    """Return the table PUBLIC_URLS of `run`. If it has none, derive it from its visitor counts."""
    if PUBLIC_URLS in run:
        return run.tables[PUBLIC_URLS]
    urls = [_get_shared_pages(run)]
    for name in run.about.descriptions:
        urls += _infer_shared_urls(run.tables[name], run)
    public_urls = strip_scheme(pl.concat(column.cast(pl.String) for column in urls).drop_nulls())
    no_clients = dict.fromkeys(_CLIENT_COLUMNS, pl.lit(None, pl.Int64))
    return _select_public_keys(_mark_public(public_urls).with_columns(**no_clients))


def _infer_shared_urls(table: pl.DataFrame, run: Run) -> list[pl.Series]:
    """Return the URLs in an analysis's `table` whose counts imply at least MIN_VISITORS."""
    columns = set(table.columns)
    if {"source", "target", "visitors"} <= columns:
        links = table.filter(pl.col("visitors") >= MIN_VISITORS)
        return [links["source"], links["target"]]
    if {"left", "right", "before", "now"} <= columns:
        patterns = table.filter(pl.max_horizontal("before", "now") >= MIN_VISITORS)
        return [patterns[side].explode().explode() for side in ("left", "right")]
    if columns == {"page", "host", "sessions"}:
        hosts = table.group_by("host").agg(pl.sum("sessions"))
        return [hosts.filter(pl.col("sessions") > _compute_max_private_sessions(run))["host"]]
    if {"origin", "referrers"} <= columns and run.about.visitors >= MIN_VISITORS:
        return [table["origin"]]
    return []


def _get_shared_pages(run: Run) -> pl.Series:
    return run.tables["pages"].filter(pl.col("visitors") >= MIN_VISITORS)["page"]


def _compute_max_private_sessions(run: Run) -> int:
    """Return an upper bound on the sessions of any MIN_VISITORS - 1 visitors of `run`."""
    visitors = run.tables["sessions"]["visitor"]
    deleted_count = run.about.sessions - len(visitors)
    top_session_count = int(visitors.unique_counts().top_k(MIN_VISITORS - 1).sum())
    return min(
        top_session_count + deleted_count,
        run.about.sessions - run.about.visitors + MIN_VISITORS - 1,
    )
