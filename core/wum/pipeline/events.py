"""Page views as a stream of events, for export."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from wum.config.settings import Settings
from wum.partitions.partition import Partition
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.plan import Plan
from wum.plugin.schemas import IS_TRAFFIC
from wum.store.database import Store


def iterate_events(store: Store, settings: Settings, plan: Plan) -> Iterator[pl.DataFrame]:
    """Yield one row per page view, with the column names that Retentioneering expects."""
    plan = plan.adapt_to_store(store)
    fitter = Fitter(store, settings, plan)
    with open_filtered_partitions(store, settings, plan, settings.time_range, fitter) as partitions:
        yield from partitions.iterate_results(partial(_select_events, plan.attributes))


def _select_events(attributes: list[str], partition: Partition) -> pl.DataFrame:
    views = partition.views.filter(IS_TRAFFIC, ~pl.col("inferred"))
    return views.select(
        user_id=pl.col("visitor").cast(pl.String),
        session_id=pl.format("{}_{}", "visitor", pl.col("session").rank("dense").over("visitor")),
        event="page",
        timestamp="time",
    ).hstack(views.select(attributes))
