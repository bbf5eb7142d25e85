"""Crawlers that use a real browser, detected by repeated page sequences."""

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    MIN_READING_TIME,
    compute_interval_quartiles,
    select_logged_views,
)

_MAX_QUARTILE_RATIO = 2


class CrawlFilter(wum.Learner, wum.ViewFilter):
    """Sessions that repeat one long path, page for page, at an even pace."""

    name = "crawls"
    role = "bot"
    pages: int = Field(
        25,
        ge=2,
        description="Minimum session length in pages. Halved if one visitor repeats the path.",
    )
    repeats: int = Field(3, ge=2, description="Minimum number of sessions with the same path.")
    paths: wum.Learned[list[int]] = Field(
        None, description="Hashes of the paths to drop. Default: learn."
    )

    def keep(self, views: pl.DataFrame) -> wum.Column:
        if not self.paths:
            return pl.lit(True)
        crawl_sessions = self._find_regular_sessions(views).filter(pl.col("path").is_in(self.paths))
        return ~pl.col("session").is_in(crawl_sessions["session"].implode())

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        sessions = self._find_regular_sessions(rows)
        return sessions.group_by("path", "length", "visitor").len("sessions")

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        is_long = pl.first("length") >= self.pages
        repeat_count = pl.when(is_long).then(pl.sum("sessions")).otherwise(pl.max("sessions"))
        path_counts = pl.concat(summaries).group_by("path").agg(repeats=repeat_count)
        crawl_paths = path_counts.filter(pl.col("repeats") >= self.repeats)
        return wum.Decision({"paths": crawl_paths["path"].to_list()})

    def _find_regular_sessions(self, views: pl.DataFrame) -> pl.DataFrame:
        """Return the `length` and `path` hash of each long session with regular intervals."""
        logged_views = select_logged_views(views, "visitor", "page", "time")
        session_ids = logged_views["session"].to_numpy()
        is_long = pl.Series(np.bincount(session_ids) >= self.pages // 2)
        logged_views = wum.rows_where(logged_views, is_long[session_ids])
        # Readers of a tutorial also repeat a path, but their intervals vary more.
        lower_quartile, upper_quartile = compute_interval_quartiles(logged_views, "session")
        max_interval = _MAX_QUARTILE_RATIO * lower_quartile + MIN_READING_TIME.total_seconds()
        sessions = logged_views.group_by("session", maintain_order=True).agg(
            pl.first("visitor"), path=pl.col("page").cast(pl.String)
        )
        return sessions.filter(upper_quartile < max_interval).with_columns(
            length=pl.col("path").list.len(), path=(pl.col("path").hash() // 2).cast(pl.Int64)
        )
