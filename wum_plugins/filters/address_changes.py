"""Visits that continue from another IP address, as when a phone leaves a Wi-Fi network."""

from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    SERVED_STATUSES,
    extract_referrer_paths,
    select_kept_hits,
)

_CLIENT_COLUMNS = ["agent", "user", "cookie"]
_MATCH_COLUMNS = [*_CLIENT_COLUMNS, "path"]
# Nothing tells apart two visits with the same time, browser and page, so neither is paired.
_IS_TIED = pl.struct("time", *_MATCH_COLUMNS).is_duplicated()
_TYPICAL_READING_TIME = timedelta(seconds=30)
_MAX_COINCIDENCE_PROBABILITY = 0.25


class AddressChangeMerger(wum.VisitorMerger):
    """Joins the parts of a visit whose IP address changed."""

    name = "address-changes"
    uses = ("internal", "parent")
    within: wum.Duration = Field(
        timedelta(minutes=30), description="Maximum interval across a change of address."
    )

    def summarise(self, hits: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the last page of each visit, and each first hit with an internal referrer.

        The `path` of a first hit is that of its referrer.
        """
        identifiers = pl.col("user", "cookie").fill_null(0)  # Null keys would not join.
        columns = ["visitor", "address", "time", *_MATCH_COLUMNS]
        pages = select_kept_hits(hits, "visitor", "time", "internal", "parent")
        is_orphan = pl.col("internal") & pl.col("parent").is_null()
        # After an orphan, the visit may have been at another address in between.
        is_last = (self._is_visit_start() | is_orphan).shift(-1, fill_value=True)
        last_pages = hits.select(columns)[pages.filter(is_last)["hit"]]

        is_served = pl.col("status").is_in(SERVED_STATUSES).fill_null(True)
        first_hits = hits.select(*columns, "referrer", "status", "role")[
            hits.select(pl.arg_where(self._is_visit_start() & is_orphan)).to_series()
        ]
        first_hits = first_hits.with_columns(source=extract_referrer_paths(first_hits)).filter(
            is_served, pl.col("role").ne_missing("bot"), pl.col("source") != pl.col("path")
        )
        first_hits = first_hits.with_columns(identifiers, path="source").select(columns)
        return last_pages.with_columns(identifiers), first_hits

    def pair_visitors(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame]]) -> pl.DataFrame:
        """Pair each first hit with the latest visit that ended on its referrer, in that browser."""
        last_pages = pl.concat(summary[0] for summary in summaries)
        first_hits = pl.concat(summary[1] for summary in summaries)
        candidates = (
            last_pages.join(first_hits, _MATCH_COLUMNS, "semi")
            .sort("time", "visitor")
            .select(
                *("time", *_MATCH_COLUMNS),
                earlier="visitor",
                earlier_address="address",
                earlier_time="time",
                is_tied=_IS_TIED,
                rank=pl.int_range(1, pl.len() + 1).over(_MATCH_COLUMNS),
            )
        )
        expiry_ranks = candidates.select(
            pl.col("time") + self.within, *_MATCH_COLUMNS, expired_count="rank"
        )
        matches = first_hits.filter(~_IS_TIED).sort("time", "visitor")
        for table in (candidates, expiry_ranks):
            matches = matches.join_asof(table, on="time", by=_MATCH_COLUMNS, check_sortedness=False)
        # Other people with the same browser also leave from that page. Their rate gives the
        # probability that one of them left as recently as the match did.
        rival_count = pl.col("rank") - pl.col("expired_count").fill_null(0) - 1
        delay = pl.max_horizontal(pl.col("time") - pl.col("earlier_time"), _TYPICAL_READING_TIME)
        pairs = matches.filter(
            ~pl.col("is_tied"),
            rival_count >= 0,
            rival_count * (delay / self.within) <= _MAX_COINCIDENCE_PROBABILITY,
            pl.col("address") != pl.col("earlier_address"),
        )
        # One visit continues at most once.
        pairs = pairs.unique(["earlier", "earlier_time"], keep="first", maintain_order=True)
        return pairs.select("earlier", later="visitor")

    def _is_visit_start(self) -> pl.Expr:
        is_new_visitor = pl.col("visitor").ne_missing(pl.col("visitor").shift())
        return is_new_visitor | (pl.col("time").diff() > self.within)
