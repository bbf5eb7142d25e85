"""The pipeline: hits → filters → sessionizer → filters → grammar → miner → scorers → analyses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from wum.config.settings import Settings
from wum.disclosure.evidence import add_public_urls
from wum.partitions.partition import Partition
from wum.partitions.time_range import TimeRange
from wum.pipeline.analyses import run_analyses
from wum.pipeline.fact_history import FactsByAnalysis, HistoryUpdater, collect_facts
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.grammar_measures import add_grammar_measures
from wum.pipeline.itemsets import MiningResult, mine_sessions
from wum.pipeline.ledger import build_ledger
from wum.pipeline.notes import generate_notes
from wum.pipeline.plan import Plan
from wum.pipeline.recorded_settings import get_recorded_settings
from wum.pipeline.rules import derive_rules, score_rules
from wum.pipeline.segments import match_segment, restrict_partition
from wum.pipeline.sessions import Traffic, merge_traffic, summarise_traffic
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.notes import Note
from wum.plugin.run import About, Run
from wum.store.database import Store
from wum.store.retention import get_retention_cutoff
from wum.store.runs import RunTable, Scope

_NOISE_COLUMN_DTYPES = {"importance_gap": pl.Float64, "interest": pl.Float64, "noise": pl.Boolean}


@dataclass(frozen=True)
class RunPeriod:
    """The time range of a run. The other fields are set only for a run in a periodic series."""

    time_range: TimeRange
    name: str | None = None
    is_partial: bool = False
    cache_key: str | None = None
    previous_run: Run | None = None


def run_pipeline(
    store: Store, settings: Settings, plan: Plan, requested_period: RunPeriod, fitter: Fitter
) -> Run:
    """Compute the run of `requested_period`, and store it."""
    run = compute_run(store, settings, plan, requested_period, fitter)
    # The key differs if pruning truncated the period, so the run from before pruning is kept.
    is_truncated = run.about.since != requested_period.time_range[0]
    # A `since` without an `until` is usually a rolling one, even if a shell computed the date.
    is_open_ended = isinstance(settings.since, datetime) and not settings.until
    bounds = "since" if is_open_ended else [settings.period, settings.since, settings.until]
    runs = RunTable(store, Scope.from_settings(settings))
    runs.save_run(run, [bounds, is_truncated], requested_period.cache_key)
    return run


def compute_run(
    store: Store, settings: Settings, plan: Plan, requested_period: RunPeriod, fitter: Fitter
) -> Run:
    """Run every stage from the stored hits to the analyses."""
    plan, period = plan.adapt_to_store(store), _apply_retention_cutoff(requested_period, store)

    traffic, summaries, facts = _filter_and_sessionize(
        store, settings, plan, period.time_range, fitter
    )
    histories = HistoryUpdater(store, settings, plan, fitter).update_histories(
        period.time_range, facts
    )
    sessions, page_names = traffic.sessions, traffic.pages["page"]
    mining_result = mine_sessions(sessions, page_names, plan.grammar, plan.miner, settings)
    sequence_supports = mining_result.sequences["support"]
    rules = derive_rules(mining_result.itemsets, sequence_supports, settings.min_confidence)
    rules = score_rules(rules, plan.scorers, len(sessions))

    notes = [*generate_notes(traffic, mining_result, len(rules), settings), *fitter.warnings]
    about = _build_about(store, settings, plan, period, traffic, mining_result, notes)
    tables = _build_tables(store, settings, plan, fitter, traffic, mining_result, rules)
    run = add_grammar_measures(Run(about, tables, period.previous_run), plan.grammar)
    run = run_analyses(run, plan.analyses, summaries, histories)
    fitter.save_decisions()
    return add_public_urls(run, traffic.url_summaries, period.previous_run)


def _apply_retention_cutoff(period: RunPeriod, store: Store) -> RunPeriod:
    (since, until), cutoff = period.time_range, get_retention_cutoff(store)
    return replace(period, time_range=(max(since or cutoff, cutoff), until)) if cutoff else period


def _filter_and_sessionize(
    store: Store, settings: Settings, plan: Plan, time_range: TimeRange, fitter: Fitter
) -> tuple[Traffic, Sequence[Iterable[Any]], Sequence[FactsByAnalysis]]:
    """Return the traffic in `time_range`, each analysis's summaries, and each partition's facts."""
    with open_filtered_partitions(store, settings, plan, time_range, fitter) as partitions:
        summarise_partition = partial(_summarise_partition, plan, settings)
        # One list for each analysis, so that only its own summaries are in memory when it runs.
        result_lists = [partitions.create_result_list() for _ in range(2 + len(plan.analyses))]
        for results in partitions.iterate_results(summarise_partition):
            for result_list, result in zip(result_lists, results, strict=True):
                result_list.append(result)
    del partitions  # Frees the hits before the merge allocates.
    partition_traffic, facts, *summaries = result_lists
    return merge_traffic(list(partition_traffic)), summaries, list(facts)


def _summarise_partition(
    plan: Plan, settings: Settings, partition: Partition
) -> tuple[Traffic, FactsByAnalysis, *tuple[Any, ...]]:
    # Facts such as the site's links hold for every segment, so they come from all sessions.
    facts = collect_facts(plan.analyses, partition)
    if settings.segment:
        partition = restrict_partition(partition, match_segment(settings.segment, plan.attributes))
    summaries = []
    for analysis in plan.analyses:
        with attribute_errors(analysis):
            summaries.append(analysis.summarise(partition.hits, partition.views))
    traffic = summarise_traffic(partition, plan.view_filters, settings.visitor, plan.attributes)
    return traffic, facts, *summaries


def _build_about(
    store: Store,
    settings: Settings,
    plan: Plan,
    period: RunPeriod,
    traffic: Traffic,
    mining_result: MiningResult,
    notes: list[Note],
) -> About:
    return About(
        period=period.name,
        partial=period.is_partial,
        since=period.time_range[0],
        until=period.time_range[1],
        **traffic.span.row(0, named=True),
        sessions=len(traffic.sessions),
        visitors=traffic.sessions["visitor"].n_unique(),
        min_support=mining_result.min_support,
        simulated=bool(store.get_metadata("simulated")),
        settings=get_recorded_settings(settings, store),
        versions={name: registration.origin for name, registration in plan.registrations.items()},
        note_records=notes,
        host=settings.host,
    )


def _build_tables(
    store: Store,
    settings: Settings,
    plan: Plan,
    fitter: Fitter,
    traffic: Traffic,
    mining_result: MiningResult,
    rules: pl.DataFrame,
) -> dict[str, pl.DataFrame]:
    return {
        "ledger": build_ledger(store, settings.host, traffic, plan),
        "decisions": fitter.build_decision_table(),
        "pages": _add_page_measures(traffic.pages, fitter),
        "sessions": traffic.sessions,
        "sequences": mining_result.sequences,
        "rules": rules,
    } | ({"passes": pl.DataFrame(mining_result.passes)} if mining_result.passes else {})


def _add_page_measures(pages: pl.DataFrame, fitter: Fitter) -> pl.DataFrame:
    """Join the per-page columns of each decision. Those of _NOISE_COLUMN_DTYPES always exist."""
    for name, decision in fitter.decisions.items():
        if decision.pages is not None:
            with attribute_errors(name):
                pages = pages.join(
                    decision.pages, "page", "left", maintain_order="left", validate="m:1"
                )
    missing_columns = {
        name: pl.lit(None, dtype)
        for name, dtype in _NOISE_COLUMN_DTYPES.items()
        if name not in pages
    }
    return pages.with_columns(**missing_columns).with_columns(pl.col("noise").fill_null(False))
