"""Fitting components to the whole log, and persisting their lasting decisions."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self, TypeVar, cast

import polars as pl

from wum.config.options import format_toml, to_config_key
from wum.config.settings import Settings
from wum.partitions.executors import Partitions
from wum.partitions.partition import Partition
from wum.pipeline.history import VisitorHistory
from wum.pipeline.plan import Plan
from wum.pipeline.recorded_settings import get_recorded_settings
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.notes import Note
from wum.plugin.stages import Component, Decision, Learner, ViewFilter
from wum.store.database import Store
from wum.store.runs import RunTable, Scope, compute_digest

ComponentT = TypeVar("ComponentT", bound=Component)
LearnerT = TypeVar("LearnerT", bound=Learner)

MIN_ROWS_TO_PERSIST = 10_000
"""The minimum number of kept input rows for a lasting decision to be stored."""

_MAX_LISTED_VALUES = 50
_MAX_EARLIER_PAGES = 50_000
_DECISION_SCHEMA = pl.Schema(
    {"component": pl.String, "note": pl.String, "lasting": pl.Boolean, "config": pl.String}
)


class Fitter:
    """Fits the learners of a plan. A lasting decision is made once, and then reused."""

    def __init__(self, store: Store, settings: Settings, plan: Plan) -> None:
        self.history = VisitorHistory(store, settings)
        self._runs = RunTable(store, Scope.from_settings(settings))
        self._decision_keys = _compute_decision_keys(store, settings, plan)
        self._persistent_decisions = {} if settings.relearn else self._runs.load_decisions()
        self._fixed_decisions: dict[str, Decision] = {}
        for name, config_digest in self._decision_keys.values():
            # Store format 1 keyed a decision by the component's options alone.
            format_1_key = name, config_digest.partition("-")[0]
            if decision := self._persistent_decisions.pop(format_1_key, None):
                self._persistent_decisions[name, config_digest] = decision
            if (name, config_digest) in self._persistent_decisions:
                self._fixed_decisions[name] = self._persistent_decisions[name, config_digest]
        self._earlier_pages = pl.Series("page", dtype=pl.String)
        self._revisable_names = {
            component.name for component in plan.components if getattr(component, "revisable", None)
        }
        self.decisions: dict[str, Decision] = {}
        self.warnings: list[Note] = []

    def copy_for_next_period(self) -> Self:
        """Return a fitter that shares only the lasting decisions and `history` with this one."""
        fitter = copy(self)
        fitter.decisions, fitter.warnings = {}, []
        return fitter

    def add_earlier_pages(self, pages: pl.DataFrame) -> None:
        """Offer the most viewed `pages` of a finished period to the learners of later periods."""
        names = pages.sort("views", "page", descending=[True, False])["page"]
        names = pl.concat([names, self._earlier_pages]).unique(maintain_order=True)
        self._earlier_pages = names.head(_MAX_EARLIER_PAGES)

    def save_decisions(self) -> None:
        self._runs.replace_decisions(self._persistent_decisions)

    def get_fixed_options(self) -> list[Mapping[str, Any]]:
        fixed_names = sorted(self._fixed_decisions.keys() - self._revisable_names)
        return [self._fixed_decisions[name].options for name in fixed_names]

    def needs_lasting_decision(self, component: Component) -> bool:
        return component.name in self._decision_keys and component.name not in self._fixed_decisions

    def fit_component(self, component: ComponentT, partitions: Partitions) -> ComponentT:
        """Return `component` with a value for each undecided option."""
        if not isinstance(component, Learner):
            return component
        learner = self._fit_learner(component, partitions)
        with attribute_errors(learner):
            self.warnings += filter(None, [learner.get_warning()])
        return learner

    def _fit_learner(self, component: LearnerT, partitions: Partitions) -> LearnerT:
        if not component.get_undecided_options():
            return component
        decision = self._fixed_decisions.get(component.name)
        if decision is None or component.revisable:
            decision = self._make_decision(component, partitions)
        undecided_options = component.get_undecided_options()
        if decision.options and decision.options.keys().isdisjoint(undecided_options):
            return component  # Only an ordinary optional field was None.
        self.decisions[component.name] = decision
        with attribute_errors(component):
            return component.apply_decision(decision)

    def _make_decision(self, component: Learner, partitions: Partitions) -> Decision:
        def summarise_partition(partition: Partition) -> tuple[Any, int]:
            rows = partition.views if isinstance(component, ViewFilter) else partition.hits
            with attribute_errors(component):
                return component.summarise(rows), rows["dropped"].null_count()

        summaries, kept_counts = zip(*partitions.collect_results(summarise_partition), strict=True)
        with attribute_errors(component):
            earlier_summary = component.summarise_earlier_pages(self._earlier_pages)
            summaries += () if earlier_summary is None else (earlier_summary,)
            decision = component.decide(list(summaries))
            if unknown_options := decision.options.keys() - type(component).model_fields:
                raise ValueError(
                    f"`decide` set {min(unknown_options)!r}, which is not one of its options"
                )
        if component.lasting:
            fixed_decision = self._fixed_decisions.setdefault(component.name, decision)
            if fixed_decision is not decision and not decision.is_conclusive:
                return fixed_decision
            if sum(kept_counts) >= MIN_ROWS_TO_PERSIST:
                self._persistent_decisions[self._decision_keys[component.name]] = decision
        return decision

    def build_decision_table(self) -> pl.DataFrame:
        """Return each decision's note, and the lines of wum.toml that set the same options."""
        persistent_decisions = self._persistent_decisions.values()
        rows = [
            (name, decision.note, decision in persistent_decisions, _format_config(name, decision))
            for name, decision in self.decisions.items()
            if decision.note
        ]
        return pl.DataFrame(rows, _DECISION_SCHEMA, orient="row")


def _compute_decision_keys(
    store: Store, settings: Settings, plan: Plan
) -> dict[str, tuple[str, str]]:
    """Return the key of each lasting learner's decision, which covers all upstream components.

    The source of built-in components is excluded, so that decisions survive an upgrade of wum.
    """
    recorded_settings = get_recorded_settings(settings, store)
    upstream_config: list[object] = [
        recorded_settings["visitor"],
        recorded_settings["exclude_addresses"],
    ]
    keys, registrations = {}, plan.registrations
    for component in [*plan.hit_filters, plan.sessionizer, *plan.view_filters]:
        name, options = component.name, component.model_dump()
        if registration := registrations.get(name):
            source_key = registration.is_built_in or registration.source_digest
            upstream_config += [name, options, source_key]
        is_lasting = isinstance(component, Learner) and component.lasting
        if is_lasting and cast(Learner, component).get_undecided_options():
            keys[name] = name, f"{compute_digest(options)}-{compute_digest(upstream_config)}"
    return keys


def _format_config(component_name: str, decision: Decision) -> str:
    lines = (_format_option(name, value) for name, value in decision.options.items())
    return "\n".join([f"[plugins.{component_name}]", *lines])


def _format_option(name: str, value: Any) -> str:
    key = to_config_key(name)
    if isinstance(value, list | dict) and len(value) > _MAX_LISTED_VALUES:
        return f"{key} = {type(value)()}  # switches it off; {len(value):,} were learned"
    return f"{key} = {format_toml(value)}"
