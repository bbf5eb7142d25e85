"""The components that the settings select, checked before any data is read."""

from dataclasses import dataclass, replace
from typing import Self

from wum.config.settings import Settings
from wum.errors import PluginError, SettingsError
from wum.output.console import log
from wum.pipeline.ready_made import GapFilter, VisitorSessionizer
from wum.plugin import registry as stage_types
from wum.plugin import stages
from wum.plugin.notes import Reason
from wum.plugin.registry import Registration, Registry
from wum.plugin.schemas import LABELS, PARSED, ROLE, STORED, VIEWS
from wum.store.database import Store
from wum.store.extra_columns import get_extra_columns
from wum.store.hit_batches import BatchTable

_CORE_COLUMNS = VIEWS.keys() - LABELS.keys()
_SESSION_COLUMNS = {"start", "end", "pages"}
_HitStage = stages.HitFilter | stages.Labeller | stages.VisitorMerger


@dataclass(frozen=True)
class Plan:
    hit_filters: list[_HitStage]
    sessionizer: stages.Sessionizer
    session_labellers: list[stages.SessionLabeller]
    view_filters: list[stages.ViewFilter]
    grammar: stages.Grammar
    miner: stages.Miner
    scorers: list[stages.Scorer]
    analyses: list[stages.Analysis]
    added_filter_names: list[str]
    registry: Registry

    @classmethod
    def from_settings(cls, settings: Settings, registry: Registry, store: Store) -> Self:
        create_component = registry.create_component
        for name in settings.skip_filter:
            create_component(stage_types.FILTERS, name)  # Raises for an unknown name.
        filters = [
            create_component(stage_types.FILTERS, name)
            for name in dict.fromkeys([*settings.filters, *settings.add_filter])
            if name not in settings.skip_filter
        ]
        # Noise is relative to the views that the other filters keep, so it is removed last.
        filters.sort(key=lambda component: type(component).role == "noise")
        plan = cls(
            hit_filters=[component for component in filters if isinstance(component, _HitStage)],
            sessionizer=create_component(stage_types.SESSIONIZERS, settings.sessionizer),
            session_labellers=[
                component for component in filters if isinstance(component, stages.SessionLabeller)
            ],
            view_filters=[
                component for component in filters if isinstance(component, stages.ViewFilter)
            ],
            grammar=create_component(stage_types.GRAMMARS, settings.grammar),
            miner=create_component(stage_types.MINERS, settings.miner),
            scorers=[create_component(stage_types.SCORERS, name) for name in settings.scorers],
            analyses=[create_component(stage_types.ANALYSES, name) for name in settings.analyses],
            added_filter_names=settings.add_filter,
            registry=registry,
        )
        if settings.pattern and "pattern" not in plan.grammar.get_setting_names().values():
            raise SettingsError(f"the grammar {plan.grammar.name} takes no pattern")
        analysis_settings = [analysis.get_setting_names().values() for analysis in plan.analyses]
        if settings.goals and not any("goals" in names for names in analysis_settings):
            raise SettingsError("goals are set, but `analyses` has no analysis that counts them")
        for component in filters:
            _validate_filter(type(component))
        if reserved_names := [n for n in settings.extra_fields if n in VIEWS or n in PARSED]:
            raise SettingsError(
                f"extra-fields: {reserved_names[0]!r} is a built-in column. Fields match in any"
                f" letter case, so write {reserved_names[0].upper()!r} to store it as well."
            )
        component_classes = [type(component) for component in plan.components]
        _validate_column_order(component_classes, settings.extra_fields, store)
        return plan

    def adapt_to_store(self, store: Store) -> Self:
        """Disable cleaning if `store` holds ready-made sessions."""
        return self.disable_cleaning() if BatchTable(store).holds_ready_made_sessions() else self

    def disable_cleaning(self) -> Self:
        return replace(
            self,
            hit_filters=[],
            sessionizer=VisitorSessionizer(),
            session_labellers=[],
            view_filters=[GapFilter(leave_gap=True)],
        )

    @property
    def filters(self) -> list[stages.Filter]:
        return [*self.hit_filters, *self.session_labellers, *self.view_filters]

    @property
    def attributes(self) -> list[str]:
        """The columns that the session labellers provide."""
        names = (name for labeller in self.session_labellers for name in labeller.provides)
        return list(dict.fromkeys(names))

    @property
    def components(self) -> list[stages.Component]:
        """All components, in execution order."""
        return [
            *(*self.hit_filters, self.sessionizer, *self.session_labellers, *self.view_filters),
            *(self.grammar, self.miner, *self.scorers, *self.analyses),
        ]

    @property
    def registrations(self) -> dict[str, Registration]:
        all_registrations = self.registry.registrations
        component_names = (component.name for component in self.components)
        return {
            name: all_registrations[name] for name in component_names if name in all_registrations
        }

    @property
    def case_insensitive_formats(self) -> list[str]:
        parsers = self.registry.get_classes(stage_types.PARSERS).items()
        return [name for name, parser in parsers if getattr(parser, "ignores_case", False)]


def _validate_filter(filter_class: type[stages.Filter]) -> None:
    if filter_class.role not in ROLE.categories:
        valid_roles = ", ".join(ROLE.categories)
        raise PluginError(
            f"plugin {filter_class.name}: role {filter_class.role!r} is not in: {valid_roles}"
        )
    if filter_class.name in list(Reason):
        raise PluginError(f"plugin {filter_class.name}: that name is reserved for the ledger")
    core_columns = _CORE_COLUMNS
    if issubclass(filter_class, stages.SessionLabeller):
        core_columns = VIEWS.keys() | _SESSION_COLUMNS
    if reserved_columns := core_columns.intersection(_get_provided_columns(filter_class)):
        raise PluginError(
            f"plugin {filter_class.name}: a labeller cannot set {min(reserved_columns)!r}"
        )


def _get_provided_columns(component_class: type[stages.Component]) -> tuple[str, ...]:
    if issubclass(component_class, stages.Labeller | stages.SessionLabeller):
        return component_class.provides
    return ()


def _validate_column_order(
    component_classes: list[type[stages.Component]], extra_fields: list[str], store: Store
) -> None:
    """Raise if a column in `requires` has no upstream provider. Warn for one in `uses`."""
    available_columns = {"page", *STORED, *_CORE_COLUMNS, *extra_fields}
    for index, component_class in enumerate(component_classes):
        for column in (*component_class.requires, *component_class.uses):
            if column in available_columns:
                continue
            provider_names = [
                later_class.name
                for later_class in component_classes[index + 1 :]
                if column in _get_provided_columns(later_class)
            ]
            message = f"{component_class.name} reads the column {column!r}, which " + (
                f"{provider_names[0]} provides only after it. Reorder `filters`."
                if provider_names
                else "no selected filter provides. Add a filter that does or, if the log has"
                " that field, add it to `extra-fields`."
            )
            if column in component_class.requires:
                if store.path.exists() and column in get_extra_columns(store):
                    continue
                raise SettingsError(message)
            if provider_names:
                log.warning("%s", message)
        available_columns.update(_get_provided_columns(component_class))
