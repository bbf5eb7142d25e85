"""The effect of one filter on the stored hits, computed without storing a run."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from wum.config.settings import Settings
from wum.partitions.executors import Partitions
from wum.partitions.partition import Partition
from wum.partitions.time_range import TimeRange, is_in_range
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.marking import evaluate_column, filter_hits
from wum.pipeline.plan import Plan
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import KEPT
from wum.plugin.stages import Component, Filter, HitFilter, Labeller, ViewFilter
from wum.store.database import Store


@dataclass(frozen=True)
class Preview:
    """The rows that a filter would drop or rename."""

    verb: str
    row_count: int
    visitor_count: int
    pages: pl.DataFrame
    """The affected pages by descending `rows`, each with a sample request."""

    null_count: int
    """The number of rows that are kept only because `keep` returned null."""


def preview_filter(store: Store, settings: Settings, plan: Plan, component: Filter) -> Preview:
    plan, null_counts = plan.adapt_to_store(store), [0]
    summaries: list[tuple[int, pl.DataFrame]] = []

    def inspect_input(fitted_filter: Component, partitions: Partitions) -> None:
        if fitted_filter.name != component.name:
            return
        if isinstance(fitted_filter, Labeller):  # Later labellers may rename the same hits again.
            summarise_partition = partial(
                _summarise_renamed_hits, fitted_filter, settings.time_range
            )
            summaries.extend(partitions.collect_results(summarise_partition))
        elif isinstance(fitted_filter, HitFilter | ViewFilter):
            count_nulls = partial(_count_null_results, fitted_filter)
            null_counts.extend(partitions.collect_results(count_nulls))

    fitter = Fitter(store, settings, plan)
    with open_filtered_partitions(
        store, settings, plan, settings.time_range, fitter, inspect_input
    ) as partitions:
        if not summaries:
            summaries += partitions.collect_results(partial(_summarise_dropped_rows, component))
    visitor_counts, page_tables = zip(*summaries, strict=True)
    pages = (
        pl.concat(page_tables)
        .sort("time")
        .group_by("page")
        .agg(pl.sum("rows"), pl.exclude("rows").last())
        .sort("rows", "page", descending=[True, False])
    )
    verb = "rename" if isinstance(component, Labeller) else "drop"
    return Preview(verb, int(pages["rows"].sum()), sum(visitor_counts), pages, sum(null_counts))


def _summarise_renamed_hits(
    labeller: Labeller, time_range: TimeRange, partition: Partition
) -> tuple[int, pl.DataFrame]:
    hits = filter_hits(labeller, partition).hits
    is_renamed = hits["page"] != partition.hits["page"]
    return _summarise_rows(hits.filter(is_renamed, KEPT, is_in_range(pl.col("time"), time_range)))


def _summarise_dropped_rows(component: Filter, partition: Partition) -> tuple[int, pl.DataFrame]:
    rows = partition.hits
    if isinstance(component, ViewFilter):
        rows = partition.views.filter(~pl.col("inferred"))
    return _summarise_rows(rows.filter(pl.col("dropped") == component.name))


def _summarise_rows(rows: pl.DataFrame) -> tuple[int, pl.DataFrame]:
    """Return the number of visitors in `rows`, and each page's row count and a sample."""
    sample = pl.col("time", "path", "referrer", "agent").last()
    pages = rows.group_by("page").agg(pl.len().alias("rows"), sample)
    return rows["visitor"].n_unique(), pages.cast({pl.Categorical: pl.String})


def _count_null_results(component: HitFilter | ViewFilter, partition: Partition) -> int:
    rows = partition.views if isinstance(component, ViewFilter) else partition.hits
    with attribute_errors(component):
        results = evaluate_column(rows, component.keep(rows))
    return int((results.is_null() & rows["dropped"].is_null()).sum())
