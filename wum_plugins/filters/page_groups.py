"""Grouping of pages by user-defined globs."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.url_types import match_globs


class PageGroupLabeller(wum.Labeller):
    """Counts all pages that match a pattern, such as /product/*, as one."""

    name = "groups"
    provides = ("page",)
    patterns: list[str] = Field(
        [], description="Page patterns, in which * matches any text. The first match applies."
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        if not self.patterns:
            return pl.DataFrame()
        return wum.per_value(self._assign_groups, hits["page"]).to_frame("page")

    def _assign_groups(self, pages: pl.Series) -> pl.Series:
        group_expressions = (
            pl.when(match_globs(pages, [glob])).then(pl.lit(glob)) for glob in self.patterns
        )
        return pl.select(pl.coalesce(*group_expressions, pages)).to_series()
