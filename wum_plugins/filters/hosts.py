"""Host prefixes for the pages of a log that covers several sites."""

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum.jit.types import BoolArray, Int64Array, IntArray, UInt32Array
from wum_plugins.common.hit_queries import select_kept_hits, split_referrers, strip_www
from wum_plugins.common.wording import format_list

_NO_PARENT = 2**32 - 1
_MIN_MAIN_SITE_SHARE = 0.9
_FIRST_SITE_HOST = "site-1.invalid"
"""In a store with several sites, the `host` of the first site's hits if none was logged."""


class HostLabeller(wum.Learner, wum.Labeller):
    """Keeps several sites in one log apart, by putting the host before the path."""

    name = "hosts"
    uses = ("internal", "parent")
    provides = ("page",)
    lasting = True
    main: wum.Learned[str] = Field(
        None, description='The host whose pages get no prefix, or "" for none. Default: learn.'
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        def add_prefix(pages: pl.Series, sites: pl.Series) -> pl.Series:
            return sites.replace(self.main, None).fill_null("") + pages

        # If `main` is set, other referrer hosts are mostly its aliases, so use only logged hosts.
        sites = _get_logged_sites(hits) if self.main else _resolve_sites(hits, hits)
        if sites.null_count() == len(sites):
            return pl.DataFrame()
        return wum.per_value(add_prefix, hits["page"], sites).to_frame("page")

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        pages = select_kept_hits(rows, "visitor", "host")
        is_first_site = pages["host"].eq_missing(_FIRST_SITE_HOST).cast(pl.UInt32)
        sites = pages.select(
            "visitor", site=_resolve_sites(rows, pages), is_first_site=is_first_site
        )
        return wum.count_by(sites, "views").group_by("site", "is_first_site").len("visitors")

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        # Some of the first site's pages may have no prefix, so no other site can be `main`.
        site_counts = pl.concat(summaries).filter(is_first_site=pl.max("is_first_site"))
        sites = site_counts.drop_nulls().group_by("site").sum()
        sites = sites.sort("visitors", "site", descending=[True, False])
        visitor_count = int(sites["visitors"].sum())
        if sites.is_empty() or sites["visitors"][0] >= _MIN_MAIN_SITE_SHARE * visitor_count:
            return wum.Decision({"main": sites["site"][0] if visitor_count else ""})
        note = f"Kept the pages of several sites apart: {format_list(sites['site'].to_list())}."
        return wum.Decision({"main": ""}, note)


def _get_logged_sites(rows: pl.DataFrame) -> pl.Series:
    def normalize_hosts(hosts: pl.Series) -> pl.Series:
        return strip_www(hosts.str.replace(r"^[^.]*$", "")).replace(["", _FIRST_SITE_HOST], None)

    return wum.per_value(normalize_hosts, rows["host"])


def _resolve_sites(hits: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return the site of each of `rows`: its logged host, or one inferred from referrers."""
    logged_sites = _get_logged_sites(rows)
    if not logged_sites.has_nulls() or not hits["internal"].any():
        return logged_sites
    referrer_codes, referrers = split_referrers(hits)
    sites = wum.Coded.from_series(strip_www(referrers["host"]))
    is_internal = hits["internal"].eq_missing(True).to_numpy()
    if (is_first_site := hits["host"].eq_missing(_FIRST_SITE_HOST).to_numpy()).any():
        is_internal = _exclude_other_sites(is_internal, is_first_site, sites[referrer_codes])
    site_codes = _infer_site_codes(
        hits["visitor"].to_numpy(),
        is_internal,
        hits["parent"].fill_null(_NO_PARENT).to_numpy(),
        (referrer_codes, sites.codes),
        len(sites.values),
    )
    if rows is not hits:
        site_codes = site_codes.take(rows["hit"].to_numpy())
    inferred_sites = wum.Coded(sites.values.extend_constant(None, 1), site_codes).decode_rows()
    return logged_sites.zip_with(logged_sites.is_not_null(), inferred_sites)


def _exclude_other_sites(
    is_internal: BoolArray, is_first_site: BoolArray, referrer_sites: wum.Coded
) -> BoolArray:
    """Narrow `is_internal` to the first site's hits whose referrer names the first site.

    A referrer host belongs to the first site if most hits with that host have `is_first_site`.
    """
    site_codes, host_count = referrer_sites.codes, len(referrer_sites.values)
    first_site_counts, other_site_counts = (
        np.bincount(site_codes[is_internal & mask], minlength=host_count)
        for mask in (is_first_site, ~is_first_site)
    )
    is_first_site_internal: BoolArray = (
        is_internal & is_first_site & (first_site_counts > other_site_counts).take(site_codes)
    )
    # Numba compiles the kernel separately for writable and read-only arrays.
    is_first_site_internal.flags.writeable = is_internal.flags.writeable
    return is_first_site_internal


@wum.kernel
def _infer_site_codes(
    visitor_ids: Int64Array,
    is_internal: BoolArray,
    parent_rows: UInt32Array,
    referrers: tuple[IntArray, IntArray],
    unknown_code: int,
) -> UInt32Array:
    referrer_codes, site_by_referrer = referrers
    site_codes = np.empty(len(visitor_ids), np.uint32)
    # Assign each hit its referrer's site, then override it with the site in a child's referrer.
    for row in range(len(visitor_ids)):
        site_codes[row] = (
            site_by_referrer[referrer_codes[row]] if is_internal[row] else unknown_code
        )
    for row in range(len(visitor_ids)):
        if is_internal[row] and parent_rows[row] != _NO_PARENT:
            site_codes[parent_rows[row]] = site_by_referrer[referrer_codes[row]]
    # Fill the remaining hits forward, then backward, within each visitor.
    for row in range(1, len(visitor_ids)):
        if site_codes[row] == unknown_code and visitor_ids[row] == visitor_ids[row - 1]:
            site_codes[row] = site_codes[row - 1]
    for row in range(len(visitor_ids) - 2, -1, -1):
        if site_codes[row] == unknown_code and visitor_ids[row] == visitor_ids[row + 1]:
            site_codes[row] = site_codes[row + 1]
    return site_codes
