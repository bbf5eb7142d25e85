"""Filtering by the globs in the options `include` and `exclude`."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.url_types import match_globs


class ExcludedPathFilter(wum.ViewFilter):
    """Pages that the settings leave out."""

    name = "paths"
    include: list[str] = Field(
        [], description="Patterns of the only pages to keep, if any. * matches any text."
    )
    exclude: list[str] = Field([], description="Patterns of the pages to drop.")

    def keep(self, views: pl.DataFrame) -> wum.Column:
        if not (self.include or self.exclude):
            return pl.lit(True)
        return wum.per_value(self._is_selected, views["page"], views["path"])

    def _is_selected(self, pages: pl.Series, paths: pl.Series) -> pl.Series:
        is_included, is_excluded = (
            match_globs(pages, globs) | match_globs(paths, globs)
            for globs in (self.include or ["*"], self.exclude)
        )
        return is_included & ~is_excluded
