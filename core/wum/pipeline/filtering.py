"""The cleaning stages: stored hits → filters → sessionizer → filters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from wum.config.settings import Settings
from wum.net.addresses import match_networks
from wum.net.hashing import Hasher
from wum.partitions.executors import Partitions
from wum.partitions.hit_loader import open_partitions
from wum.partitions.time_range import TimeRange, add_margin
from wum.pipeline import marking
from wum.pipeline.fitting import ComponentT, Fitter
from wum.pipeline.merging import merge_visitors
from wum.pipeline.plan import Plan
from wum.plugin.schemas import HITS, extend_schema
from wum.plugin.stages import Component, Labeller, VisitorMerger
from wum.store.database import Store
from wum.store.extra_columns import get_extra_columns
from wum.store.hit_batches import BatchTable


@contextmanager
def open_filtered_partitions(
    store: Store,
    settings: Settings,
    plan: Plan,
    time_range: TimeRange,
    fitter: Fitter,
    before_filter: Callable[[Component, Partitions], None] = lambda *_: None,
) -> Iterator[Partitions]:
    """Yield the partitions of `time_range`, with every filter and the sessionizer applied.

    `before_filter` is called with each fitted filter and its input partitions.
    """
    loaded_range = add_margin(time_range)

    def prepare_filter(component: ComponentT, partitions: Partitions) -> ComponentT:
        component = fitter.fit_component(component, partitions)
        component = fitter.history.add_earlier_visitors(component, loaded_range[0])
        before_filter(component, partitions)
        return component

    with open_partitions(store, settings, loaded_range) as partitions:
        if extra_columns := get_extra_columns(store, settings.extra_fields):
            schema = extend_schema(HITS, extra_columns)
            partitions.add_step(partial(marking.complete_columns, schema))
        is_excluded = None
        if settings.exclude_addresses:
            is_excluded = match_networks(settings.exclude_addresses, Hasher(store.get_key()))
        stored_formats = BatchTable(store).get_formats()
        case_insensitive_formats = [
            name for name in plan.case_insensitive_formats if name in stored_formats
        ]
        partitions.add_step(partial(marking.prepare_hits, is_excluded, case_insensitive_formats))
        parent_labellers: list[Labeller] = []
        for hit_filter in plan.hit_filters:
            hit_filter = prepare_filter(hit_filter, partitions)
            if isinstance(hit_filter, VisitorMerger):
                merge_visitors(hit_filter, partitions, tuple(parent_labellers))
            else:
                partitions.add_step(partial(marking.filter_hits, hit_filter))
            if isinstance(hit_filter, Labeller) and "parent" in type(hit_filter).provides:
                parent_labellers.append(hit_filter)
        sessionizer = fitter.fit_component(plan.sessionizer, partitions)
        partitions.add_step(partial(marking.sessionize_hits, sessionizer, time_range))
        for labeller in plan.session_labellers:
            labeller = prepare_filter(labeller, partitions)
            partitions.add_step(partial(marking.label_sessions, labeller, extra_columns))
        for view_filter in plan.view_filters:
            view_filter = prepare_filter(view_filter, partitions)
            partitions.add_step(partial(marking.filter_views, view_filter))
        yield partitions
