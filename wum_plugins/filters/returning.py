"""Whether each session's visitor has been to the site before."""

from datetime import timedelta

import polars as pl

import wum
from wum_plugins.common.hit_queries import SERVED_STATUSES, match_values, match_visitors
from wum_plugins.common.url_types import STATIC_EXTENSIONS, make_extension_regex

_MIN_ABSENCE = timedelta(minutes=30)
_STATIC_REGEX = make_extension_regex(STATIC_EXTENSIONS)


class ReturningLabeller(wum.HistoryReader, wum.SessionLabeller):
    """Whether the visitor was served a page between `lookback` and 30 minutes before the session.

    It reads stored hits and not sessions, so the answer does not depend on the mined period.
    """

    name = "returning"
    provides = ("returning",)

    def label(self, entries: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
        starts = entries.select("visitor", "time").with_row_index("entry")
        last_hours = starts.join(self.earlier_hours, "visitor", "left", maintain_order="left")[
            "hour"
        ]
        page_times = self._find_last_page_times(starts, hits)
        last_hours = page_times.dt.truncate("1h").fill_null(last_hours)
        is_returning = last_hours >= starts["time"] - self.lookback
        return is_returning.fill_null(False).to_frame("returning")

    def match_earlier_hits(self, hits: pl.DataFrame) -> pl.Series:
        is_served = hits["status"].is_in(SERVED_STATUSES).fill_null(True)
        return is_served & ~match_values(hits["path"], _STATIC_REGEX).fill_null(True)

    def _find_last_page_times(self, starts: pl.DataFrame, hits: pl.DataFrame) -> pl.Series:
        """Return the time of the visitor's last page at least _MIN_ABSENCE before each start."""
        first_rows = hits["visitor"].search_sorted(starts["visitor"], "left")
        limits = starts.with_columns(pl.col("time") - _MIN_ABSENCE)
        limits = limits.filter(pl.col("time") >= hits["time"][first_rows])
        requests = wum.rows_where(
            hits.select("visitor", "time", "path", "status"),
            match_visitors(hits, limits["visitor"]),
        )
        pages = wum.rows_where(
            requests.select("visitor", "time", page_time="time"), self.match_earlier_hits(requests)
        )
        matches = limits.join_asof(pages, on="time", by="visitor", check_sortedness=False)
        return starts["time"].clear(len(starts)).scatter(matches["entry"], matches["page_time"])
