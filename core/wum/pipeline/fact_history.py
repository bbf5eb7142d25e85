"""`Run.history`: the facts that an analysis collects from all hits up to the end of a period.

A run adds the facts of its own period. Earlier hits are filtered only if no run has covered them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from wum.config.settings import Settings
from wum.disclosure.evidence import get_public_urls
from wum.disclosure.masking import UrlMasker
from wum.partitions.partition import Partition
from wum.partitions.time_range import MARGIN, TimeRange, is_in_range
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.plan import Plan
from wum.pipeline.recorded_settings import get_recorded_settings
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import TIME
from wum.plugin.stages import Analysis
from wum.store.database import Store
from wum.store.histories import (
    PRUNED_CONTEXT,
    History,
    HistoryTable,
    list_history_hosts,
    merge_facts,
)
from wum.store.hit_batches import BatchTable
from wum.store.hosts import open_batch_table
from wum.store.retention import get_retention_cutoff
from wum.store.runs import RunTable, compute_digest, list_scopes

FactsByAnalysis = Mapping[str, pl.DataFrame]

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


def collect_facts(analyses: Sequence[Analysis], partition: Partition) -> FactsByAnalysis:
    """Return the distinct facts in `partition`, for those `analyses` that collect any."""
    facts = {}
    for analysis in analyses:
        with attribute_errors(analysis):
            rows = analysis.collect_facts(partition.hits, partition.views)
            if rows is not None:
                time = pl.col("time").cast(TIME)
                rows = rows.group_by(pl.exclude("time")).agg(first=time.min(), last=time.max())
                facts[analysis.name] = rows.cast({pl.Categorical: pl.String})
    return facts


@dataclass(frozen=True)
class HistoryUpdater:
    """Extends the stored histories to the end of a run's period."""

    store: Store
    settings: Settings
    plan: Plan
    fitter: Fitter

    def update_histories(
        self, time_range: TimeRange, partition_facts: Sequence[FactsByAnalysis]
    ) -> FactsByAnalysis:
        """Store the `partition_facts` of `time_range`, and return all facts up to its end."""
        histories = {}
        for analysis in self.plan.analyses:
            if analysis.name in partition_facts[0]:
                facts = merge_facts(part[analysis.name] for part in partition_facts)
                # Ready-made sessions have no times, so every run covers all of them.
                if not BatchTable(self.store).holds_ready_made_sessions():
                    facts = self._update_history(analysis, time_range, facts)
                histories[analysis.name] = facts.drop("first", "last")
        return histories

    def _update_history(
        self, analysis: Analysis, time_range: TimeRange, period_facts: pl.DataFrame
    ) -> pl.DataFrame:
        table, (since, until) = HistoryTable(self.store, self.settings.host), time_range
        history = self._load_valid_history(analysis, period_facts.clear())
        earlier_facts = self._collect_earlier_facts(analysis, history.until, since)
        facts = merge_facts([period_facts, history.facts, *earlier_facts])
        covered_until = max(history.until, until or _END_OF_TIME)
        table.save_history(replace(history, facts=facts, until=covered_until))
        if pruned := table.load_history(analysis.name, PRUNED_CONTEXT):
            facts = merge_facts([facts, pruned.facts]).select(facts.columns)
        if until is None:
            return facts
        past_facts = facts.filter(is_in_range(pl.col("first"), (None, until)))
        return merge_facts([past_facts, period_facts])  # A session may end after `until`.

    def _load_valid_history(self, analysis: Analysis, no_facts: pl.DataFrame) -> History:
        """Return the history of `analysis`, with `until` before any hit that it lacks."""
        components = [*self.plan.filters, self.plan.sessionizer, analysis]
        settings = get_recorded_settings(self.settings, self.store)
        options = [(component.name, component.model_dump()) for component in components]
        context = compute_digest([settings["visitor"], settings["exclude_addresses"], options])
        plugin_keys = [self.plan.registrations[name].cache_key for name, _ in options]
        cache_key = compute_digest([plugin_keys, self.fitter.get_fixed_options()])

        name = analysis.name
        history = HistoryTable(self.store, self.settings.host).load_history(name, context)
        hourly_hits = open_batch_table(self.store, self.settings.host).count_hits_by_hour()
        if history is None or history.cache_key != cache_key:
            history = History(name, context, no_facts, cache_key, _END_OF_TIME, hourly_hits.clear())
        hours = hourly_hits.join(history.hourly_hits, "hour", "left", maintain_order="left")
        new_hours = hours.filter(pl.col("hits") > pl.col("hits_right").fill_null(0))["hour"]
        # A new hit may extend a session that started up to MARGIN earlier.
        until = min([history.until, *(new_hours.head(1) - MARGIN)])
        return replace(history, until=until, hourly_hits=hourly_hits)

    def _collect_earlier_facts(
        self, analysis: Analysis, since: datetime, until: datetime | None
    ) -> list[pl.DataFrame]:
        """Filter the hits between `since` and `until`, and return the facts of each partition."""
        since = max(since, get_retention_cutoff(self.store) or since)
        if until is None or until <= since:
            return []
        fitter = self.fitter.copy_for_next_period()
        with open_filtered_partitions(
            self.store, self.settings, self.plan, (since, until), fitter
        ) as partitions:
            results = partitions.collect_results(partial(collect_facts, [analysis]))
        return [facts[analysis.name] for facts in results]


def prune_histories(store: Store, cutoff: datetime) -> None:
    """Move the facts from before `cutoff` to PRUNED_CONTEXT, except those with a private URL."""
    for host in list_history_hosts(store):
        _prune_host_histories(store, host, cutoff)


def _prune_host_histories(store: Store, host: str, cutoff: datetime) -> None:
    table = HistoryTable(store, host)

    def load_public_keys() -> pl.Series:
        run_tables = [RunTable(store, scope) for scope in list_scopes(store) if scope.host == host]
        runs = (runs.get_run(record.id) for runs in run_tables for record in runs.list_records())
        keys = (get_public_urls(run)["url"] for run in runs)
        return pl.concat([pl.Series(dtype=pl.String), *keys]).unique()

    masker = UrlMasker(load_public_keys, keep=())
    for name, context in table.list_keys():
        if context == PRUNED_CONTEXT or not (history := table.load_history(name, context)):
            continue
        is_expired = is_in_range(pl.col("first"), (None, cutoff))
        expired_facts = history.facts.filter(is_expired)
        public_facts = expired_facts.filter(
            *(column.eq_missing(masker.mask_column(column, ())) for column in expired_facts)
        )
        pruned = table.load_history(name, PRUNED_CONTEXT)
        pruned_facts = merge_facts([public_facts, pruned.facts]) if pruned else public_facts
        table.save_history(History(name, PRUNED_CONTEXT, pruned_facts))
        remaining_facts = history.facts.filter(is_in_range(pl.col("last"), (cutoff, None)))
        table.save_history(replace(history, facts=remaining_facts))
