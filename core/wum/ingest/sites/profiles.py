"""Extracting from hits the evidence of which site served them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from wum.columnar.dictionary_encoding import CodedFrame
from wum.columnar.distinct_values import combine_codes
from wum.jit.types import IntArray
from wum.net.hashing import Hasher
from wum.net.urls import split_url
from wum.store.sites import SiteProfile

_SAMPLE_ROWS = 8192
_MAX_KEYS = 1000  # For each counter of one profile.
# Sizes within about 4% are equal, since a dynamic page varies slightly between responses.
_SIZE_CLASSES_PER_DOUBLING = 16
# Of the clients with a given referrer host, the share that must confirm that host as internal.
_MIN_CONFIRMED_SHARE = 0.1
_MIN_REPEATING_CLIENTS = 3
_MIN_REFERRER_PAGES = 3

_ASSET_PATH = r"(?i-u:\.(?:css|m?js|png|jpe?g|gif|svg|webp|avif|woff2?))$"
_GENERIC_NAMES = (
    "index|default|home|about(?:-?us)?|contact(?:-?us)?|privacy(?:-policy)?|terms|legal|imprint"
    "|impressum|faq|help|support|search|blog|news|docs|pricing|products?|services|shop|store|cart"
    "|basket|checkout|account|my-account|profile|dashboard|settings|(?:log|sign)-?(?:in|out|up)"
    "|register|feeds?|rss2?|atom|comments|page|api|v[0-9]|graphql|healthz?|status|ping|metrics"
    "|server-status|xmlrpc|robots|ads|humans|security|license|readme|manifest|browserconfig"
    "|crossdomain|logo|icons?"
    "|banner|hero|static|assets|images?|img|users?|author|category|uncategorized|hello-world"
    "|sample-page|team|careers|jobs|gallery|events|portfolio|[a-z]{2}|[0-9]{1,4}"
)
_GENERIC_PATH = rf"(?i-u:^(?:/+(?:{_GENERIC_NAMES}))*(?:\.[a-z]+)*/*$|\.css$)"
# The sites that use one framework, theme or library serve these paths with equal sizes too.
_THIRD_PARTY_PATH = (
    r"(?i-u:\.(?:min\.css|m?js|map|woff2?|ttf|otf|eot|ico|webmanifest)$"
    r"|sitemap|favicon|apple-touch-icon|/robots\.txt|/xmlrpc\.php"
    r"|/wp-(?:[a-z-]+\.php|admin|includes|json|content/[a-tv-z])"  # WordPress, except its uploads.
    r"|^/(?:\.|_|admin|cdn-cgi/|core/|misc/|modules/|themes/|skins/|media/system/|icons/))"
)
# A browser's agent starts with Mozilla or Opera, and is "compatible" only with MSIE. An undetected
# bot only makes the site check stricter, so a list of crawlers is not worth loading.
_BOT_AGENT = r"^[^MO]|(?i-u:bot|crawl|spider|scan|http)|compatible(?:; [^M]|;?\))"
_TRACKING_PARAMETER = r"(?:^|&)(?:utm_[a-z]+|[a-z]+clid|ref|v|ver)=[^&]*"


def _normalize_hosts(hosts: pl.Series) -> pl.Series:
    """Strip `www.`. A host without a dot, such as `localhost` or `_`, becomes null."""
    return hosts.str.strip_prefix("www.").str.replace(r"^[^.]*$", "").replace("", None)


def extract_profiles(hits: CodedFrame, bounds: Sequence[int], hasher: Hasher) -> list[SiteProfile]:
    """Return a profile for each row range in `bounds`, from a sample of their clients."""
    profiles = [SiteProfile() for _ in bounds[1:]]
    if not hits.height or not {"time", "path"} <= hits.columns.keys():
        return profiles
    rows = _sample_served_rows(hits, np.array(bounds), hasher)
    internal_referrals = pl.concat([_match_client_requests(rows), _match_served_pages(rows)])
    features = [rows.select("profile", "client", feature=name) for name in ("page", "response")]
    frames_by_counter = {
        "logged_hosts": _count_clients(rows, "host"),
        "referrer_hosts": _count_clients(internal_referrals, "referrer_host"),
        "features": _count_clients(pl.concat(features), "feature"),
    }
    for name, frame in frames_by_counter.items():
        counters = [getattr(profile, name) for profile in profiles]
        for index, key, client_count in frame.iter_rows():
            counters[index][key] = client_count
    for index, visitor_count in _count_visitors(rows).iter_rows():
        profiles[index].visitor_count = visitor_count
    return profiles


def _sample_served_rows(hits: CodedFrame, bounds: IntArray, hasher: Hasher) -> pl.DataFrame:
    """Return the successful requests of every nth address, so no client is sampled partially."""
    row_counts = np.diff(bounds)
    strides = (row_counts // _SAMPLE_ROWS + 1).astype(np.uint32).repeat(row_counts)
    status = hits.get_coded("status")
    # Redirects are excluded: some servers redirect every path, including the probes of scanners.
    is_served = ((status.values < 300) | (status.values == 304)).fill_null(True).to_numpy()
    is_sampled = (hits.get_coded("address").codes % strides == 0) & is_served.take(status.codes)
    indexes = np.flatnonzero(is_sampled)[: 2 * _SAMPLE_ROWS * len(row_counts)]
    host, path, query, referrer, address, agent = (
        hits.get_coded(name)[indexes].compact()
        for name in ("host", "path", "query", "referrer", "address", "agent")
    )
    referrers = split_url(referrer.values.cast(pl.String))
    url_codes, (url_paths, url_queries) = combine_codes([path, query])
    urls = _classify_urls(url_paths.cast(pl.String), url_queries.cast(pl.String), hasher)
    size = hits.get_coded("bytes")[indexes]
    # A log without sizes has one size class, so its URLs are compared by name alone.
    sizes = size.values.cast(pl.Int64).fill_null(int("bytes" not in hits.columns))
    size_classes = (sizes.log(2) * _SIZE_CLASSES_PER_DOUBLING + 1).cast(pl.Int64, strict=False)
    is_complete = (status.values.cast(pl.Int64) == 200).fill_null(True)[status.codes[indexes]]
    return urls[url_codes].with_columns(
        profile=bounds.searchsorted(indexes, "right") - 1,
        client=combine_codes([address, agent])[0],
        is_bot=agent.values.cast(pl.String).str.contains(_BOT_AGENT).fill_null(False)[agent.codes],
        response=pl.when(is_complete).then(pl.col("url") ^ size_classes[size.codes]),
        host=_normalize_hosts(host.values.cast(pl.String))[host.codes],
        referrer_host=_normalize_hosts(referrers["host"])[referrer.codes],
        referrer_path=referrers["path"][referrer.codes],
        referrer_query=referrers["query"][referrer.codes],
    )


def _classify_urls(paths: pl.Series, queries: pl.Series, hasher: Hasher) -> pl.DataFrame:
    """Return a row for each URL. `url` and `page` are its hash, or null if not site-specific."""
    is_first_party = paths.str.starts_with("/") & ~paths.str.contains(_THIRD_PARTY_PATH)
    is_specific = is_first_party & ~paths.str.contains(_GENERIC_PATH)
    is_asset = paths.str.contains(_ASSET_PATH)
    routes = queries.fill_null("").str.replace_all(_TRACKING_PARAMETER, "").str.strip_prefix("&")
    hashes = hasher.hash_texts(paths + "?" + routes)
    return pl.select(
        path=paths,
        query=queries,
        is_specific=is_specific.fill_null(False),
        is_asset=is_asset,
        url=pl.when(is_first_party).then(hashes),
        page=pl.when(is_specific & ~is_asset).then(hashes),
    )


def _count_clients(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return each profile's _MAX_KEYS most frequent values of `column`, with client counts."""
    counts = (
        rows.select("profile", column, "client")
        .drop_nulls()
        .unique(maintain_order=True)
        .group_by("profile", column, maintain_order=True)
        .len()
    )
    rank = pl.col("len").rank("ordinal", descending=True).over("profile")
    return counts.filter(rank <= _MAX_KEYS)


def _count_visitors(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each profile's number of browsers that were served a specific page or two paths.

    A scanner with a browser's user agent is usually served only `/`.
    """
    clients = (
        rows.filter(~pl.col("is_bot"), pl.coalesce("page", "response").is_not_null())
        .group_by("profile", "client")
        .agg(is_visitor=pl.col("page").is_not_null().any() | (pl.col("path").n_unique() > 1))
    )
    return clients.group_by("profile").agg(pl.sum("is_visitor"))


def _match_client_requests(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose referrer names a URL that was served to the same client.

    A client that arrived from the host does not count. Other sites have `/` and `/search` too, so
    a generic path counts only as an asset's referrer or, except `/`, for several clients.
    """
    host, client_columns = pl.col("referrer_host"), ["profile", "client"]
    requests = rows.select(
        *client_columns,
        referrer_path="path",
        referrer_query="query",
        has_specific_referrer="is_specific",
    ).unique()
    is_repeated = (pl.col("referrer_path") != "/") & (
        pl.col("client").n_unique().over("profile", host, "referrer_path") >= _MIN_REPEATING_CLIENTS
    )
    request_columns = [*client_columns, "referrer_path", "referrer_query"]
    matches = (
        rows.with_columns(total_clients=pl.col("client").n_unique().over("profile", host))
        .filter(host.is_not_null(), host.ne_missing(host.first().over(client_columns)))
        .filter(pl.col("path") != pl.col("referrer_path"))
        .join(requests, request_columns, nulls_equal=True, maintain_order="left")
        .filter(pl.col("has_specific_referrer") | pl.col("is_asset") | is_repeated)
    )
    share = pl.col("client").n_unique().over("profile", host) / pl.col("total_clients")
    return matches.filter(share >= _MIN_CONFIRMED_SHARE).select(*client_columns, host)


def _match_served_pages(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose referrer host has several of the served pages.

    This holds for crawlers too, and behind a proxy whose address changes between requests.
    """
    pages = rows.filter("is_specific").select("profile", referrer_path="path")
    page_count = pl.col("referrer_path").n_unique().over("profile", "referrer_host")
    return (
        rows.drop_nulls("referrer_host")
        .join(pages, ["profile", "referrer_path"], "semi", maintain_order="left")
        .filter(page_count >= _MIN_REFERRER_PAGES)
        .select("profile", "client", "referrer_host")
    )
