"""Pages that have a file in the site directory."""

from functools import cached_property
from typing import Annotated

import polars as pl
from pydantic import DirectoryPath, Field

import wum
from wum_plugins.common.site_files import list_site_files, normalize_url


class SitePageLabeller(wum.Labeller):
    """Marks the pages that have a file in `site` as public."""

    name = "site-pages"
    provides = ("public",)
    site: Annotated[DirectoryPath | None, wum.Setting("site")] = Field(
        None, description="The directory of the site's files."
    )

    @cached_property
    def _site_urls(self) -> set[str]:
        return {normalize_url(url) for url in list_site_files(self.site)} if self.site else set()

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        def has_file(pages: pl.Series) -> pl.Series:
            matches = [bool(page) and normalize_url(page) in self._site_urls for page in pages]
            return pl.Series(matches, dtype=pl.Boolean)

        if not self.site:
            return pl.DataFrame()
        return (hits["public"] | wum.per_value(has_file, hits["page"])).to_frame("public")
