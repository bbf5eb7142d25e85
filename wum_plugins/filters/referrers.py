"""Detection of the site's hosts, and resolution of each referrer to a parent hit."""

from typing import NamedTuple, cast

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum.jit.types import BoolArray, Int32Array, Int64Array, IntArray, UInt32Array
from wum_plugins.common.hit_queries import (
    is_asset,
    make_row_mask,
    match_values,
    select_kept_hits,
    split_referrers,
    strip_www,
)
from wum_plugins.common.percent_encoding import normalize_encoding, normalize_paths
from wum_plugins.common.url_types import is_document
from wum_plugins.common.wording import format_list

_NO_ROW = -1
_NULL_CODE = 2**32 - 1
_MAX_SEARCH_ROWS = 32
_MAX_LOG_DELAY_MICROSECONDS = 2_000_000

_STYLE_OR_SCRIPT_REGEX = r"(?i)\.(?:css|m?js)$"

# Per referrer host, the visitors who sent it:
# - `visitors`: with any hit.
# - `styled`: with a style sheet or a script.
# - `resolved`: in a URL that they had requested, unless they arrived with that same referrer.
# - `resolved_path`: as `resolved`, with a path other than `/`, which every site has.
# - `rendered`: as `resolved`, with an asset within _MAX_RENDER_DELAY_MICROSECONDS of its parent.
_VISITOR_COLUMNS = ("visitors", "styled", "resolved", "resolved_path", "rendered")
_MAX_RENDER_DELAY_MICROSECONDS = 5_000_000
_MIN_VISITOR_SHARE, _MIN_RESOLVED_PATH_SHARE = 0.3, 0.02
_MIN_SERVED_PATHS = 3

# Per referrer host: `hits` counts the hits that directly follow a page other than `/`, `assets` the
# assets among them, and `with_path` those whose referrer path is not `/`. A low `with_path` means
# that a Referrer-Policy truncates referrers to the origin.
_HIT_COLUMNS = ("hits", "assets", "with_path")
_MIN_HITS, _MIN_ASSETS, _MIN_WITH_PATH_SHARE = 1000, 10, 0.01


class _Summary(NamedTuple):
    site_counts: pl.DataFrame
    """_VISITOR_COLUMNS and _HIT_COLUMNS per `site`, and the kept hits `logged` with that host."""
    referrer_paths: pl.DataFrame
    """The distinct `site` and hashed `path`, other than `/`, of the kept hits' referrers."""
    served_paths: pl.Series
    """The distinct hashed paths of the kept hits."""


class ReferrerLabeller(wum.Learner, wum.Labeller):
    """Works out the site's own host names, and which request each referrer names."""

    name = "referrers"
    provides = ("internal", "parent")
    own_hosts: wum.Learned[list[str]] = Field(
        None, description="The site's host names. Default: learn."
    )
    whole_urls: wum.Learned[bool] = Field(
        None, description="False if a Referrer-Policy sends only the origin. Default: learn."
    )

    def _normalize_own_hosts(self) -> pl.Series:
        return strip_www(pl.Series(self.own_hosts, dtype=pl.String).str.to_lowercase())

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        referrer_codes, referrers = split_referrers(hits)
        is_internal = referrers["site"].is_in(self._normalize_own_hosts().implode())
        resolvable_referrers = referrers.with_columns(
            pl.when(is_internal & bool(self.whole_urls)).then("path")
        )
        parent_rows = _find_parents(hits, referrer_codes, resolvable_referrers)
        if hits["host"].null_count() < len(hits):
            # A cross-origin referrer is only the origin, so its `/` is not the home page.
            sites = wum.per_value(strip_www, hits["host"])
            is_origin = wum.Coded(referrers["path"] == "/", referrer_codes).decode_rows()
            parent_rows.scatter(((sites != sites[parent_rows]) & is_origin).arg_true(), None)
        is_internal_hit = wum.Coded(is_internal, referrer_codes).decode_rows()
        return pl.DataFrame({"internal": is_internal_hit, "parent": parent_rows})

    def summarise(self, rows: pl.DataFrame) -> _Summary:
        referrer_codes, referrers = split_referrers(rows)
        pages = select_kept_hits(rows, "page", "host")
        logged_sites = wum.count_by(pages.select(site="host"), "logged")
        site_counts = [
            _count_by_site(rows, referrer_codes, referrers),
            logged_sites.with_columns(strip_www(logged_sites["site"])),
        ]
        page_counts = np.bincount(referrer_codes.take(pages["hit"].to_numpy()))
        page_referrers = referrers[np.flatnonzero(page_counts)]
        page_referrers = page_referrers.filter(pl.col("path") != "/", pl.col("host").is_not_null())
        return _Summary(
            pl.concat(site_counts, how="diagonal").drop_nulls("site"),
            page_referrers.select("site", path=normalize_paths(page_referrers["path"]).hash()),
            normalize_paths(pages["page"].unique().cast(pl.String)).hash(),
        )

    def decide(self, summaries: list[_Summary]) -> wum.Decision:
        is_internal = _classify_sites()
        if self.own_hosts is not None:
            is_internal = pl.col("site").is_in(self._normalize_own_hosts().implode())
        sites = _merge_summaries(summaries).filter(is_internal)
        hosts = sites.sort("visitors", "site", descending=[True, False])["site"].to_list()
        # Origin-only referrers would attribute every click to the home page.
        hit_count, asset_count, with_path_count = sites.select(pl.sum(*_HIT_COLUMNS)).row(0)
        is_small_sample = asset_count < _MIN_ASSETS and hit_count < _MIN_HITS
        whole_urls = is_small_sample or with_path_count >= _MIN_WITH_PATH_SHARE * hit_count
        note = f"Took referrers from {format_list(hosts)} to be the site's own pages."
        note += "" if whole_urls else " They name only the host, so they cannot show clicks."
        return wum.Decision({"own_hosts": hosts, "whole_urls": whole_urls}, note if hosts else "")


def _merge_summaries(summaries: list[_Summary]) -> pl.DataFrame:
    """Sum the counts per `site`. Add its referrers' distinct `paths`, and those also `served`."""
    site_counts, referrer_paths, served_paths = zip(*summaries, strict=True)
    is_served = pl.col("path").is_in(pl.concat(served_paths).implode())
    paths = pl.concat(referrer_paths).unique().select("site", paths=1, served=is_served)
    count_frames: list[pl.DataFrame] = [*site_counts, paths]
    return pl.concat(count_frames, how="diagonal").group_by("site").sum()


def _classify_sites() -> pl.Expr:
    """Return whether each row of `_merge_summaries` is one of the site's own hosts."""
    visitor_count, served_count = pl.col("visitors"), pl.col("served")
    min_visitor_count = _MIN_VISITOR_SHARE * visitor_count
    is_certain = pl.any_horizontal(
        # A scanner that tests for an open proxy gets a few hits logged under an external host.
        pl.col("logged") > min_visitor_count,
        pl.col("resolved_path") > _MIN_RESOLVED_PATH_SHARE * visitor_count,
        pl.col("rendered") > min_visitor_count,
        # These two also hold behind a CDN, which caches pages and changes a visitor's address.
        2 * pl.col("styled") > pl.sum("styled"),
        (served_count >= _MIN_SERVED_PATHS) & (2 * served_count > pl.col("paths")),
    )
    # A host that resolves only to `/` counts if the certain hosts are at most its rare aliases.
    is_dominant = min_visitor_count > (visitor_count * is_certain).max()
    return is_certain | ((pl.col("resolved") > min_visitor_count) & is_dominant)


def _count_by_site(
    hits: pl.DataFrame, referrer_codes: IntArray, referrers: pl.DataFrame
) -> pl.DataFrame:
    """Return _VISITOR_COLUMNS and _HIT_COLUMNS for each `site` in `referrers`."""
    sites = wum.Coded.from_series(referrers["site"])
    pages = select_kept_hits(hits, "path")
    is_inner_page = wum.per_value(lambda path: (path != "/") & ~is_document(path), pages["path"])
    masks = [
        is_asset(hits),
        is_asset(hits) & match_values(hits["path"], _STYLE_OR_SCRIPT_REGEX).fill_null(False),
        make_row_mask(hits, pages["hit"].filter(is_inner_page)),
    ]
    count_tables = _count_site_evidence(
        hits["visitor"].to_numpy(),
        hits["time"].to_physical().to_numpy(),
        _find_parents(hits, referrer_codes, referrers).fill_null(_NULL_CODE).to_numpy(),
        (referrer_codes, sites.codes, (referrers["path"] != "/").fill_null(False).to_numpy()),
        tuple(mask.to_numpy() for mask in masks),
        len(sites.values),
    )
    counts = pl.DataFrame(np.hstack(count_tables), _VISITOR_COLUMNS + _HIT_COLUMNS, orient="row")
    return counts.with_columns(site=sites.values)


@wum.kernel
def _count_site_evidence(
    visitor_ids: Int64Array,
    timestamps: Int64Array,
    parent_rows: UInt32Array,
    referrers: tuple[IntArray, IntArray, BoolArray],
    masks: tuple[BoolArray, ...],
    site_count: int,
) -> tuple[Int64Array, Int64Array]:
    """Return tables of _VISITOR_COLUMNS and _HIT_COLUMNS, with a row per referring site."""
    referrer_codes, site_by_referrer, referrer_has_path = referrers
    is_asset_hit, is_style_or_script, is_inner_page = masks
    visitor_counts = np.zeros((site_count, len(_VISITOR_COLUMNS)), np.int64)
    hit_counts = np.zeros((site_count, len(_HIT_COLUMNS)), np.int64)
    # For each cell of `visitor_counts`, `first_row + 1` of the last visitor counted in it.
    last_counted_visitor = np.zeros(visitor_counts.shape, np.int64)
    first_row = 0
    for row in range(len(visitor_ids)):
        first_row = first_row if visitor_ids[row] == visitor_ids[first_row] else row
        referrer, parent_row = referrer_codes[row], parent_rows[row]
        site, has_path = site_by_referrer[referrer], referrer_has_path[referrer]
        # Some bots send the same referrer with every request.
        is_resolved = (
            parent_row != _NULL_CODE
            and referrer != referrer_codes[first_row]
            and referrer != referrer_codes[parent_row]
        )
        is_rendered = (
            is_resolved
            and is_asset_hit[row]
            and timestamps[row] - timestamps[parent_row] <= _MAX_RENDER_DELAY_MICROSECONDS
        )
        signals = (True, is_style_or_script[row], is_resolved, is_resolved & has_path, is_rendered)
        for column, is_counted in enumerate(signals):
            if is_counted & (last_counted_visitor[site, column] <= first_row):
                visitor_counts[site, column] += 1
                last_counted_visitor[site, column] = first_row + 1
        if row > first_row and is_inner_page[row - 1]:
            for column, is_counted in enumerate((True, is_asset_hit[row], has_path)):
                hit_counts[site, column] += is_counted
    return visitor_counts, hit_counts


def _find_parents(
    hits: pl.DataFrame, referrer_codes: IntArray, referrers: pl.DataFrame
) -> pl.Series:
    """Return the row of each hit's parent, or null. `referrer_codes` index `referrers`."""
    if referrers["path"].null_count() == len(referrers):
        return pl.repeat(None, len(hits), dtype=pl.UInt32, eager=True)
    # A prefetch that was never shown is no parent.
    requests = hits.select(pl.when(pl.col("evidence").ne_missing("prefetch")).then("page"), "query")
    # Equal categorical values have equal codes, for as long as a column references them.
    request_urls, referrer_urls = (
        pl.select(
            page=wum.per_value(normalize_paths, paths),
            query=wum.per_value(normalize_encoding, queries),
        )
        for paths, queries in (requests, referrers.select("path", "query"))
    )
    path_codes, query_codes, referrer_paths, referrer_queries = (
        frame[column_name].to_physical().fill_null(_NULL_CODE).to_numpy()
        for frame in (request_urls, referrer_urls)
        for column_name in ("page", "query")
    )
    max_codes = (frame["page"].to_physical().max() or 0 for frame in (request_urls, referrer_urls))
    parent_rows = _match_referrers(
        hits["visitor"].to_numpy(),
        hits["time"].to_physical().to_numpy(),
        (path_codes, query_codes, hits["method"].eq_missing("POST").to_numpy()),
        (referrer_paths, referrer_queries, referrer_codes),
        1 + max(cast(int, code) for code in max_codes),
    )
    return pl.Series(parent_rows.view(np.uint32)).set(pl.Series(parent_rows == _NO_ROW), None)


@wum.kernel
def _match_referrers(
    visitor_ids: Int64Array,
    timestamps: Int64Array,
    requests: tuple[UInt32Array, UInt32Array, BoolArray],
    referrers: tuple[UInt32Array, UInt32Array, IntArray],
    path_count: int,
) -> Int32Array:
    """Return, for each hit, the row of the same visitor's latest request for its referrer's URL."""
    path_codes, query_codes, is_post = requests
    referrer_paths, referrer_queries, referrer_codes = referrers
    parent_rows = np.full(len(path_codes), _NO_ROW, np.int32)
    latest_row_by_path = np.full(path_count, _NO_ROW, np.int32)
    # Linked lists of the rows with the same path.
    previous_row = np.empty(len(path_codes), np.int32)
    first_row = 0
    for row in range(len(path_codes)):
        first_row = first_row if visitor_ids[row] == visitor_ids[first_row] else row
        target_path = referrer_paths[referrer_codes[row]]
        target_query = referrer_queries[referrer_codes[row]]
        is_self_referred = target_path == path_codes[row] and target_query == query_codes[row]
        if is_self_referred and is_post[row]:  # The form's GET remains the parent of later hits.
            continue
        if target_path != _NULL_CODE and not is_self_referred:
            candidate_row = latest_row_by_path[target_path]
            # A script may strip the query from the address bar, and so from the next referrer.
            if candidate_row >= first_row and target_query == _NULL_CODE:
                parent_rows[row] = candidate_row
            for _ in range(_MAX_SEARCH_ROWS):
                if candidate_row < first_row:
                    break
                if query_codes[candidate_row] == target_query:
                    parent_rows[row] = candidate_row
                    break
                candidate_row = previous_row[candidate_row]
            # A slow page is logged after its first assets.
            for later_row in range(row + 1, min(len(path_codes), row + _MAX_SEARCH_ROWS)):
                is_too_late = timestamps[later_row] - timestamps[row] > _MAX_LOG_DELAY_MICROSECONDS
                is_other_visitor = visitor_ids[later_row] != visitor_ids[row]
                if parent_rows[row] != _NO_ROW or is_too_late or is_other_visitor:
                    break
                if path_codes[later_row] == target_path and query_codes[later_row] == target_query:
                    parent_rows[row] = later_row
        if path_codes[row] != _NULL_CODE:
            previous_row[row] = latest_row_by_path[path_codes[row]]
            latest_row_by_path[path_codes[row]] = row
    return parent_rows
