"""Vulnerability scanners."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import match_values, match_visitors, select_kept_hits
from wum_plugins.common.url_types import STATIC_EXTENSIONS, make_extension_regex


class ScannerFilter(wum.HitFilter):
    """Visitors who mostly ask for things that are not there, with no link to them."""

    name = "scanners"
    role = "bot"
    uses = ("internal",)
    misses: int = Field(3, ge=1, description="Minimum number of distinct paths with a 4xx status.")

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        is_client_error = (
            (pl.col("role") == "error")
            & pl.col("status").is_between(400, 499)
            & ~pl.col("internal").fill_null(False)
        )
        errors = hits.select("visitor", "path", is_error=is_client_error).filter("is_error")
        # A missing asset has the role `error` if the log has the content type of the error page.
        errors = errors.filter(
            ~match_values(errors["path"], make_extension_regex(STATIC_EXTENSIONS))
        )
        error_counts = errors.group_by("visitor").agg(error_path_count=pl.n_unique("path"))
        kept_counts = select_kept_hits(hits, "visitor").group_by("visitor").len("kept_count")
        visitor_counts = error_counts.join(kept_counts, "visitor", "left").fill_null(0)
        scanners = visitor_counts.filter(
            pl.col("error_path_count") >= self.misses,
            pl.col("error_path_count") > pl.col("kept_count"),
        )
        return ~match_visitors(hits, scanners["visitor"])
