"""Finding the visitors whose hits before a period matter to a HistoryReader."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import TypeVar

import polars as pl

from wum.columnar.frames import rows_where
from wum.columnar.threads import threaded
from wum.config.settings import Settings
from wum.partitions.hit_loader import BatchGroup, iterate_batch_groups
from wum.partitions.time_range import TimeRange, is_in_range
from wum.pipeline.marking import evaluate_column
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import HITS, STORED, VISITOR_HOURS, extend_schema
from wum.plugin.stages import Component, HistoryReader
from wum.store.database import Store
from wum.store.extra_columns import get_extra_columns
from wum.store.hit_batches import Batch
from wum.store.hosts import open_batch_table

_ComponentT = TypeVar("_ComponentT", bound=Component)

_MIN_GROUP_HITS = 250_000
_INPUT_SCHEMA = pl.Schema(STORED | {"visitor": HITS["visitor"]})


class VisitorHistory:
    """Reads stored hits, not earlier runs, so the order in which periods are mined is irrelevant.

    Each batch is decoded at most once per reader, however many periods need it.
    """

    def __init__(self, store: Store, settings: Settings) -> None:
        self._table, self._identity = open_batch_table(store, settings.host), settings.visitor
        extra_columns = get_extra_columns(store, settings.extra_fields)
        self._schema = extend_schema(_INPUT_SCHEMA, extra_columns)
        self._matches_by_reader: dict[str, pl.DataFrame] = {}
        self._scanned_batches: set[tuple[str, int]] = set()

    def add_earlier_visitors(self, component: _ComponentT, until: datetime | None) -> _ComponentT:
        """Return `component`, with its `earlier_visitors` before `until` if it reads history."""
        if not isinstance(component, HistoryReader) or until is None:
            return component
        name = component.name
        new_batches = [
            batch
            for batch in self._find_batches(component, until)
            if (name, batch.id) not in self._scanned_batches
        ]
        groups = iterate_batch_groups(self._table, new_batches, _MIN_GROUP_HITS)
        new_matches = threaded(partial(self._match_hits, component), groups)
        old_matches = self._matches_by_reader.get(name, VISITOR_HOURS.to_frame())
        matches = self._matches_by_reader[name] = pl.concat([old_matches, *new_matches])
        self._scanned_batches.update((name, batch.id) for batch in new_batches)
        is_recent = is_in_range(pl.col("hour"), (until - component.lookback, until))
        return component.with_earlier_hours(matches.filter(is_recent).group_by("visitor").max())

    def find_late_batch(self, components: Iterable[Component], time_range: TimeRange) -> int | None:
        """Return the newest batch that extended the history of `time_range` after it had hits.

        The id belongs in a period's cache key. Unlike a count of earlier hits, it survives pruning.
        """
        first_id = min((batch.id for batch in self._table.find_between(*time_range)), default=0)
        readers = [component for component in components if isinstance(component, HistoryReader)]
        batches = (b for reader in readers for b in self._find_batches(reader, time_range[0]))
        return max((batch.id for batch in batches if batch.id > first_id), default=None)

    def _find_batches(self, reader: HistoryReader, until: datetime | None) -> list[Batch]:
        return self._table.find_between(until - reader.lookback, until) if until else []

    def _match_hits(self, reader: HistoryReader, group: BatchGroup) -> pl.DataFrame:
        """Return each `visitor` and `hour` in which `reader` accepts a hit of `group`."""
        hits = group.decode_hits(self._identity).to_frame(self._schema)
        with attribute_errors(reader):
            is_match = evaluate_column(hits, reader.match_earlier_hits(hits))
            matches = rows_where(hits.select("visitor", "time"), is_match)
        return matches.select("visitor", hour=pl.col("time").dt.truncate("1h")).unique()
