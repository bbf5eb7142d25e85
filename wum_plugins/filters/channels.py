"""The channel, source and campaign of each session."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import is_redirect
from wum_plugins.common.percent_encoding import decode_escapes
from wum_plugins.common.sources import (
    Source,
    classify_host,
    classify_tag,
    find_registrable_domain,
)

_CLICK_IDS = {
    **dict.fromkeys(["gclid", "gbraid", "wbraid", "dclid", "gad_source"], Source("google", "paid")),
    "msclkid": Source("bing", "paid"),
    "yclid": Source("yandex", "paid"),
    "ttclid": Source("tiktok", "paid"),
    "twclid": Source("x", "paid"),
    "li_fat_id": Source("linkedin", "paid"),
    "rdt_cid": Source("reddit", "paid"),
    # These three are also added to unpaid links.
    "fbclid": Source("facebook", "social"),
    "srsltid": Source("google", "search"),
    "mc_cid": Source("mailchimp", "email"),
}
_MEDIUM_REGEXES = {
    "paid": r"^(?:cp[acmv]|ppc|paid.*|ads?|display|banner|retargeting)$|[ _-](?:paid|cpc|ads?)$",
    "email": r"e[ _-]?mail|newsletter|^mail$",
    "social": r"social|^sm$",
}
_TAG_NAMES = ("utm_source", "utm_medium", "utm_campaign")
_PARAMETER_START = "(?i)(?:^|[&;?])"
_TAGGED_REGEX = f"{_PARAMETER_START}(?:{'|'.join([*_TAG_NAMES, *_CLICK_IDS])})="
_HASHED_VALUE_REGEX = "hash~[0-9a-f]+"  # Personal data that ingest has hashed.
_MAX_TAG_LENGTH = 100
_MAX_REDIRECTS, _MAX_REDIRECT_DELAY = 3, timedelta(seconds=10)
_SOURCE_SCHEMA = pl.Schema({"source": pl.String, "channel": pl.String})


class _Summary(NamedTuple):
    internal_hosts: list[str]
    formats: list[str]


class ChannelLabeller(wum.Learner, wum.SessionLabeller):
    """Where each session came from, by its campaign tags, click id or referrer."""

    name = "channels"
    provides = ("channel", "source", "campaign")
    uses = ("internal",)
    own_domains: wum.Learned[list[str]] = Field(
        None, description="Registrable domains that are never a source. Default: the site's own."
    )
    referrer_formats: wum.Learned[list[str]] = Field(
        None, description="Log formats in which no referrer means `direct`. Default: learn."
    )

    def label(self, entries: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
        codes, arrivals = wum.distinct(
            wum.per_value(_extract_hosts, entries["referrer"].set(~_is_external(entries), None)),
            _find_tagged_queries(entries, hits),
        )
        labels = self._classify_arrivals(*arrivals).cast(pl.Categorical)[codes]
        shows_referrers = entries["format"].is_in(self.referrer_formats or [])
        # Without `internal`, a referrer may be the site's own.
        is_unknown = entries["referrer"].is_not_null() & entries["internal"].is_null()
        default_channel = pl.when(shows_referrers & ~is_unknown).then(
            pl.lit("direct", pl.Categorical)
        )
        return labels.with_columns(pl.col("channel").fill_null(default_channel))

    def _classify_arrivals(self, hosts: pl.Series, queries: pl.Series) -> pl.DataFrame:
        """Return the labels for each pair of a referring host and a tagged query, or nulls."""
        tags = _parse_tags(queries)
        referred = self._look_up_sources(hosts, classify_host)
        tagged = self._look_up_sources(tags["utm_source"], classify_tag)
        clicked = self._look_up_sources(tags["click_id"], _CLICK_IDS.__getitem__)
        medium = tags["utm_medium"]
        medium_channels = (
            pl.when(medium.str.contains(regex)).then(pl.lit(channel))
            for channel, regex in _MEDIUM_REGEXES.items()
        )
        # Instagram and Threads also add `fbclid`, so a referrer of that channel is more exact.
        is_confirmed = clicked["channel"].eq_missing(referred["channel"])
        return pl.select(
            channel=pl.coalesce(
                pl.when(clicked["channel"] == "paid").then(clicked["channel"]),
                *medium_channels,
                pl.when(tagged["channel"] != "referral").then(tagged["channel"]),
                *(clicked["channel"], tagged["channel"], referred["channel"]),
            ),
            source=pl.coalesce(
                tagged["source"], pl.when(~is_confirmed).then(clicked["source"]), referred["source"]
            ),
            campaign=tags["utm_campaign"],
        )

    def _look_up_sources(
        self, keys: pl.Series, classify_key: Callable[[str], Source]
    ) -> pl.DataFrame:
        """Return the `source` and `channel` of each key. Both are null for the site itself."""
        codes, distinct_keys = wum.distinct(keys)
        own_domains = set(self.own_domains or ())
        rows = [
            (None, None)
            if key is None or ("." in key and find_registrable_domain(key) in own_domains)
            else tuple(classify_key(key))
            for key in distinct_keys.to_series()
        ]
        return pl.DataFrame(rows, _SOURCE_SCHEMA, orient="row")[codes]

    def summarise(self, rows: pl.DataFrame) -> _Summary:
        internal_referrers = rows["referrer"].filter(rows["internal"])
        origins = wum.distinct(internal_referrers)[1].to_series().str.extract("^[^/]*//[^/?#]*", 0)
        formats = rows["format"].filter(rows["referrer"].is_not_null())
        return _Summary(
            _extract_hosts(origins.unique()).drop_nulls().to_list(),
            wum.distinct(formats)[1].to_series().drop_nulls().to_list(),
        )

    def decide(self, summaries: list[_Summary]) -> wum.Decision:
        hosts = {host for summary in summaries for host in summary.internal_hosts}
        domains = set(filter(None, map(find_registrable_domain, hosts)))
        formats = {name for summary in summaries for name in summary.formats}
        return wum.Decision({"own_domains": sorted(domains), "referrer_formats": sorted(formats)})


def _is_external(entries: pl.DataFrame) -> pl.Series:
    return entries["internal"].eq_missing(False)


def _extract_hosts(urls: pl.Series) -> pl.Series:
    return wum.split_url(urls)["host"].replace("", None)


def _keep_tagged_queries(queries: pl.Series) -> pl.Series:
    return queries.set(~queries.str.contains(_TAGGED_REGEX).fill_null(False), None)


def _find_tagged_queries(entries: pl.DataFrame, hits: pl.DataFrame) -> pl.Series:
    """Return each entry's query if it has tags, or else that of a redirect that led to it.

    A link on the site itself starts no campaign, so its tags are ignored.
    """
    chains = entries.select("hit", "visitor", "time").with_row_index("entry")
    queries = wum.per_value(_keep_tagged_queries, entries["query"]).clone()
    for _ in range(_MAX_REDIRECTS):
        chains = chains.filter(pl.col("hit") > 0).with_columns(pl.col("hit") - 1)
        chains = chains.filter(is_redirect(hits["status"][chains["hit"]]))
        redirects = hits.select("visitor", "time", "query")[chains["hit"]]
        is_chained = redirects["visitor"] == chains["visitor"]
        is_chained &= chains["time"] - redirects["time"] <= _MAX_REDIRECT_DELAY
        chains, redirects = chains.filter(is_chained), redirects.filter(is_chained)
        if chains.is_empty():
            break
        redirect_queries = wum.per_value(_keep_tagged_queries, redirects["query"])
        queries.scatter(chains["entry"], queries[chains["entry"]].fill_null(redirect_queries))
    return queries.set(entries["internal"].fill_null(False), None)


def _parse_tags(queries: pl.Series) -> pl.DataFrame:
    """Return the values of _TAG_NAMES, and the name of the `click_id`. A hashed value is null."""
    tags = {}
    for name in _TAG_NAMES:
        values = queries.str.extract(f"{_PARAMETER_START}{name}=([^&?]*)")
        values = decode_escapes(values.str.replace_all("+", " ", literal=True)).str.strip_chars()
        is_unusable = (values == "") | values.str.contains(_HASHED_VALUE_REGEX)
        tags[name] = values.set(is_unusable.fill_null(False), None).str.head(_MAX_TAG_LENGTH)
    click_ids = queries.str.extract(f"{_PARAMETER_START}({'|'.join(_CLICK_IDS)})=[^&]")
    return pl.DataFrame(tags | {"click_id": click_ids}).with_columns(
        pl.exclude("utm_campaign").str.to_lowercase()
    )
