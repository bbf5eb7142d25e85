"""The stages that replace cleaning for ready-made sessions, which are mined unfiltered."""

import polars as pl

from wum.plugin import stages
from wum.plugin.schemas import KEPT

GAP_TOKEN = "…"
"""The page that marks a gap in a ready-made session."""


class VisitorSessionizer(stages.Sessionizer):
    """One session for each visitor."""

    name = "ready-made sessions"

    def sessionize(self, hits: pl.DataFrame) -> pl.DataFrame:
        return hits.select("hit", session=0).filter(hits.select(KEPT).to_series())


class GapFilter(stages.ViewFilter):
    """Gap markers."""

    name = "ready-made gaps"

    def keep(self, views: pl.DataFrame) -> stages.Column:
        return pl.col("page") != GAP_TOKEN
