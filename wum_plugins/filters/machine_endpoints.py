"""Successful requests for feeds, APIs and other endpoints that are not pages."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    is_referrer,
    make_row_mask,
    match_values,
    select_kept_hits,
)
from wum_plugins.common.option_types import Regex
from wum_plugins.common.url_types import (
    LIKELY_MACHINE_PATHS,
    MACHINE_PATHS,
    MACHINE_QUERY,
    extract_api_directories,
    is_likely_machine_path,
    match_regexes,
)
from wum_plugins.common.wording import format_list

# An API endpoint is never a referrer, so a directory that meets both minimums is documentation.
_MIN_REFERRING_VISITORS = 3
_MIN_REFERRING_SHARE = 0.1


class MachineEndpointFilter(wum.Learner, wum.HitFilter):
    """Feeds, APIs, health checks and files meant for machines."""

    name = "machinery"
    keeps_lines = True
    uses = ("parent",)
    lasting = True
    paths: list[Regex] = Field(MACHINE_PATHS, description="Regular expressions for paths to drop.")
    likely_paths: list[Regex] = Field(
        LIKELY_MACHINE_PATHS,
        description="Regular expressions for paths to drop unless the hit is later a referrer.",
    )
    manuals: wum.Learned[list[str]] = Field(
        None, description="Directories under /api/ whose paths are pages. Default: learn."
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        kept_hits = select_kept_hits(hits, "page", "query")
        path_flags = wum.per_value(self._classify_paths, kept_hits["page"]).struct
        is_endpoint = (
            path_flags["certain"]
            | match_values(kept_hits["query"], MACHINE_QUERY)
            | (path_flags["likely"] & ~is_referrer(hits, kept_hits))
        )
        return ~make_row_mask(hits, kept_hits["hit"].filter(is_endpoint))

    def _classify_paths(self, paths: pl.Series) -> pl.Series:
        is_likely = is_likely_machine_path(paths, self.likely_paths, self.manuals or [])
        is_certain = match_regexes(paths, self.paths)
        return pl.DataFrame({"certain": is_certain, "likely": is_likely}).to_struct()

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count each API directory's visitors, and those who sent one of its URLs as a referrer."""
        pages = select_kept_hits(rows, "visitor", "page")
        directories = wum.per_value(extract_api_directories, pages["page"])
        pages = pages.with_columns(directory=directories).drop_nulls()
        pages = pages.with_columns(referring=is_referrer(rows, pages))
        visitors = pages.group_by("directory", "visitor").agg(pl.any("referring"))
        return visitors.group_by(pl.col("directory").cast(pl.String)).agg(
            pl.sum("referring"), visitor_count=pl.len()
        )

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        totals = pl.concat(summaries).group_by("directory").sum().sort("directory")
        directories = totals.filter(
            pl.col("referring") >= _MIN_REFERRING_VISITORS,
            pl.col("referring") >= _MIN_REFERRING_SHARE * pl.col("visitor_count"),
        )["directory"].to_list()
        note = f"Took {format_list(directories)} for a manual, since people click on its pages."
        return wum.Decision({"manuals": directories}, note if directories else "")
