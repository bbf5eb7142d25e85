"""Filtering of sessions whose request rate indicates a bot."""

from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import MIN_READING_TIME, select_logged_views


class SpeedFilter(wum.ViewFilter):
    """Sessions that take pages faster than a person can."""

    name = "speed"
    role = "bot"
    uses = ("internal", "parent")
    pages: int = Field(
        15,
        ge=2,
        description="Minimum number of page views in a burst."
        " Half as many at the same rate are a burst too, unless they were opened in tabs.",
    )
    within: wum.Duration = Field(timedelta(seconds=15), description="Maximum duration of a burst.")

    def keep(self, views: pl.DataFrame) -> wum.Column:
        logged_views = select_logged_views(views, "time", "parent", "internal", "agent")
        short_count = max(2, (self.pages + 1) // 2)
        is_short_burst = _is_burst_end(short_count, self.within * short_count / self.pages)
        is_long_burst = _is_burst_end(self.pages, self.within)
        sessions = logged_views.filter(is_short_burst | is_long_burst)["session"]
        logged_views = logged_views.filter(pl.col("session").is_in(sessions.implode()))
        fast_sessions = [
            logged_views.filter(is_long_burst)["session"],
            logged_views.filter(~_match_tabs(logged_views)).filter(is_short_burst)["session"],
        ]
        return ~pl.col("session").is_in(pl.concat(fast_sessions).implode())


def _is_burst_end(view_count: int, duration: timedelta) -> pl.Expr:
    session, time = pl.col("session"), pl.col("time")
    is_same_session = session == session.shift(view_count - 1)
    return is_same_session & (time - time.shift(view_count - 1) <= duration)


def _match_tabs(views: pl.DataFrame) -> pl.Series:
    """Return whether each view repeats the previous one's source, in a run that follows a pause.

    A person reads a list before opening its links. If the log cannot name the source, as with
    origin-only referrers or none logged, all such views count as having the same one.
    """
    has_source = pl.col("internal").fill_null(pl.col("agent").is_null())
    follows_view = pl.col("session").eq_missing(pl.col("session").shift())
    is_sibling = (
        follows_view
        & has_source
        & has_source.shift()
        & pl.col("parent").eq_missing(pl.col("parent").shift())
    )
    follows_pause = follows_view & (pl.col("time").diff() >= MIN_READING_TIME)
    flags = views.select(sibling=is_sibling, paused=follows_pause, run=(~is_sibling).cum_sum())
    return flags.select(pl.col("sibling") & pl.col("paused").cum_max().over("run")).to_series()
