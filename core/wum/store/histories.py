"""Stored histories: the facts that an analysis has collected from the hits of all periods."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from wum.store.database import Store
from wum.store.hit_batches import EPOCH, from_microseconds, to_microseconds

PRUNED_CONTEXT = "pruned"
"""The context of the facts from pruned hits. They cannot be recomputed, so all runs read them."""


@dataclass(frozen=True)
class History:
    analysis: str
    context: str
    """A digest of the settings under which the facts were collected."""

    facts: pl.DataFrame
    """Distinct rows, each with the `first` and `last` time at which it was seen."""

    cache_key: str = ""
    """A digest of the other inputs. If it changes, the facts are collected again."""

    until: datetime = EPOCH
    hourly_hits: pl.DataFrame = field(default_factory=pl.DataFrame)
    """`facts` covers the sessions before `until`, as of when the store had `hourly_hits`."""


def merge_facts(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the distinct facts of `frames`, each with its overall `first` and `last` time."""
    facts = pl.concat(frames, how="diagonal_relaxed")
    return facts.group_by(pl.exclude("first", "last")).agg(pl.min("first"), pl.max("last"))


def list_history_hosts(store: Store) -> list[str]:
    return [host for (host,) in store.db.execute("SELECT DISTINCT host FROM histories")]


class HistoryTable:
    """The histories of one `host`, or of all hits if it is empty. Its segments share them."""

    def __init__(self, store: Store, host: str | None) -> None:
        self._db, self._host = store.db, host or ""

    def list_keys(self) -> list[tuple[str, str]]:
        """Return the analysis and the context of every history."""
        query = "SELECT analysis, context FROM histories WHERE host = ?"
        return self._db.execute(query, [self._host]).fetchall()

    def load_history(self, analysis: str, context: str) -> History | None:
        query = "SELECT * FROM histories WHERE analysis = ? AND context = ? AND host = ?"
        for row in self._db.query(query, [analysis, context, self._host]):
            facts, hourly_hits = map(pl.read_ipc_stream, (row["facts"], row["hourly_hits"]))
            until = from_microseconds(row["until"])
            return History(analysis, context, facts, row["cache_key"], until, hourly_hits)
        return None

    def save_history(self, history: History) -> None:
        # Arrow's newer string views would also write the text of the rows that a prune removed.
        compat_level = pl.CompatLevel.oldest()
        blobs = (
            frame.write_ipc_stream(None, compression="zstd", compat_level=compat_level).getvalue()
            for frame in (history.hourly_hits, history.facts)
        )
        key = history.analysis, history.context
        self._db.execute(
            "INSERT OR REPLACE INTO histories VALUES (?, ?, ?, ?, ?, ?, ?)",
            [*key, history.cache_key, to_microseconds(history.until), *blobs, self._host],
        )
