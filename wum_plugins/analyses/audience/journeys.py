"""The sessions and traffic views that segments are compared on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs

import wum
from wum_plugins.common.hit_queries import MIN_READING_TIME
from wum_plugins.common.traffic_views import IS_TRAFFIC


@dataclass(frozen=True)
class Journeys:
    """The traffic of one partition or of all. A visitor's rows are adjacent and in time order."""

    sessions: pl.DataFrame
    """`visitor`, `address`, `start`, the `entry` page and the number of logged `views`."""

    attributes: pl.DataFrame
    """The attributes of each row of `sessions`."""

    views: pl.DataFrame
    """`session` (an index in `sessions`), `page`, `inferred`, `follows_gap`, `depth` (the view's
    index in its session), and `instant` if it came too soon after the previous one for a click."""

    @classmethod
    def from_partition(cls, hits: pl.DataFrame, views: pl.DataFrame) -> Self:
        is_traffic = views.select(IS_TRAFFIC).to_series()
        is_break = views["gap"] | ~(is_traffic | views["role"].eq_missing("reload"))
        is_start = wum.run_starts(views["session"].to_numpy())
        session_ids = is_start.cumsum(dtype=np.uint32) - 1
        is_logged = (is_traffic & ~views["inferred"]).to_numpy()
        view_counts = np.bincount(session_ids[is_logged], minlength=int(is_start.sum()))
        has_traffic = view_counts > 0
        rows = np.flatnonzero(is_traffic.to_numpy() & has_traffic[session_ids])
        is_entry = wum.run_starts(session_ids[rows])
        entry_indices, new_ids = np.flatnonzero(is_entry), is_entry.cumsum(dtype=np.uint32) - 1
        break_counts = is_break.to_numpy().cumsum(dtype=np.uint32)[rows]
        is_early = pl.col("time").diff() < MIN_READING_TIME
        traffic_views = views.select("page", "inferred", "time")[rows].select(
            *("page", "inferred"),
            instant=(is_early & ~pl.col("inferred").shift()).fill_null(False)
            & ~pl.Series(is_entry),
            session=new_ids,
            depth=(np.arange(len(rows)) - entry_indices[new_ids]).astype(np.uint32),
            follows_gap=wum.run_starts(break_counts) & ~is_entry,
        )
        start_rows = np.flatnonzero(is_start)[has_traffic]
        sessions = views.select("visitor", "address", start="time")[start_rows].with_columns(
            entry=traffic_views["page"][entry_indices], views=view_counts[has_traffic]
        )
        attributes = views.drop(*hits.columns, *wum.STEPS, strict=False).select(
            cs.categorical() | cs.enum() | cs.boolean() | cs.integer()
        )
        return cls(
            sessions, pl.DataFrame([column[start_rows] for column in attributes]), traffic_views
        )

    @classmethod
    def merge_partitions(cls, parts: Sequence[Self]) -> Self:
        offsets = np.cumsum([0, *(len(part.sessions) for part in parts)]).tolist()
        views = (
            part.views.with_columns(pl.col("session") + offset)
            for part, offset in zip(parts, offsets, strict=False)
        )
        return cls(
            pl.concat([part.sessions for part in parts], rechunk=True),
            pl.concat([part.attributes for part in parts], rechunk=True),
            pl.concat(views, rechunk=True),
        )

    def find_run_sessions(self, run: wum.Run) -> pl.Series:
        """Return the index of each of `sessions` in those of `run`, or null if it is not mined."""
        keys = ["visitor", "start"]
        indices = run.tables["sessions"].select(keys).with_row_index().unique(keys, keep="first")
        return self.sessions.select(keys).join(indices, keys, "left", maintain_order="left")[
            "index"
        ]
