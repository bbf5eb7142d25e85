"""Registering component classes, and instantiating them by name."""

import inspect
import sys
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import pluggy

from wum.config import defaults
from wum.config.settings import Settings
from wum.errors import PluginError, make_unknown_name_error
from wum.output.console import log
from wum.plugin import hookspecs, stages
from wum.plugin.discovery import (
    DIRECTORY_MODULE_PREFIX,
    load_directory_plugins,
    load_installed_plugins,
)
from wum.plugin.error_attribution import attribute_errors

ComponentT = TypeVar("ComponentT", bound=stages.Component)


@dataclass(frozen=True)
class Stage(Generic[ComponentT]):
    """A hook, and the base classes of the components that it yields."""

    hook: str
    noun: str
    bases: tuple[type[ComponentT], ...]


PARSERS = Stage[stages.Parser | stages.Envelope | stages.Inferrer](
    "wum_parsers", "parser", (stages.Parser, stages.Envelope, stages.Inferrer)
)
FILTERS = Stage[stages.Filter](
    "wum_filters",
    "filter",
    (
        stages.HitFilter,
        stages.Labeller,
        stages.ViewFilter,
        stages.VisitorMerger,
        stages.SessionLabeller,
    ),
)
SESSIONIZERS = Stage("wum_sessionizers", "sessionizer", (stages.Sessionizer,))
GRAMMARS = Stage("wum_grammars", "grammar", (stages.Grammar,))
MINERS = Stage("wum_miners", "miner", (stages.Miner,))
SCORERS = Stage("wum_scorers", "scorer", (stages.Scorer,))
ANALYSES = Stage("wum_analyses", "analysis", (stages.Analysis,))
PREDICTORS = Stage("wum_predictors", "predictor", (stages.Predictor,))
REPORTERS = Stage("wum_reporters", "reporter", (stages.Reporter,))

STAGES: tuple[Stage[Any], ...] = (
    *(PARSERS, FILTERS, SESSIONIZERS, GRAMMARS, MINERS),
    *(SCORERS, ANALYSES, PREDICTORS, REPORTERS),
)
HOOK_NAMES = [stage.hook for stage in STAGES]

_NAME_LIST_SETTINGS = {"formats", "filters", "scorers", "analyses", "baselines"}


@dataclass(frozen=True)
class Registration:
    """A component class, and the plugin that it came from."""

    component: type[stages.Component]
    stage: Stage[Any]
    origin: str
    """A distribution's name and version, a file's path, or a module's name."""

    @property
    def is_built_in(self) -> bool:
        return self.origin.startswith("wum ")

    @cached_property
    def source_digest(self) -> str:
        """A hash of the component's module or, in `plugins-dir`, of every module beside it."""
        module = sys.modules.get(self.component.__module__)
        paths = [Path(file) for file in [getattr(module, "__file__", None)] if file]
        if self.component.__module__.startswith(DIRECTORY_MODULE_PREFIX):
            paths = sorted(paths[0].parent.glob("*.py"))
        sources = (path.read_bytes() for path in paths if path.is_file())
        return sha256(b"\0".join(sources)).hexdigest()

    @property
    def cache_key(self) -> str:
        """A string that changes with the component's origin or source code."""
        return f"{self.origin} {self.source_digest}"


class Registry:
    """The components of the installed plugins, of `plugins-dir`, and of `extra_plugins`."""

    def __init__(self, settings: Settings, *extra_plugins: object) -> None:
        self._settings = settings
        self.registrations: dict[str, Registration] = {}
        self._hidden_names: set[str] = set()
        component_classes = [
            plugin
            for plugin in extra_plugins
            if inspect.isclass(plugin) and issubclass(plugin, stages.Component)
        ]
        modules = (
            (getattr(plugin, "__name__", repr(plugin)), plugin)
            for plugin in extra_plugins
            if plugin not in component_classes
        )
        self._call_hooks(
            [*load_installed_plugins(), *load_directory_plugins(settings.plugins_dir), *modules]
        )
        for component in component_classes:
            matching_stages = (stage for stage in STAGES if issubclass(component, stage.bases))
            stage = next(matching_stages, FILTERS)
            with attribute_errors(component.__name__):
                self._register_component(Registration(component, stage, component.__module__))
        for name in settings.plugins:
            if name not in self.registrations:
                raise make_unknown_name_error("plugin", name, self.registrations)
            self._instantiate_class(self.registrations[name].component)

    def _call_hooks(self, plugins: list[tuple[str, object]]) -> None:
        """Register the components of `plugins`, which are pairs of an origin and a module."""
        manager = pluggy.PluginManager("wum")
        manager.add_hookspecs(hookspecs)
        origins = {}
        for origin, plugin in plugins:
            with attribute_errors(origin):
                origins[manager.register(plugin)] = origin
                _validate_hook_names(manager, plugin)
        for stage in STAGES:
            for implementation in getattr(manager.hook, stage.hook).get_hookimpls():
                origin = origins[implementation.plugin_name]
                with attribute_errors(origin):
                    for component in implementation.function():
                        self._register_component(Registration(component, stage, origin))

    def _register_component(self, registration: Registration) -> None:
        component_class, stage = registration.component, registration.stage
        if not (inspect.isclass(component_class) and issubclass(component_class, stage.bases)):
            base_names = " or ".join(f"wum.{base.__name__}" for base in stage.bases)
            raise TypeError(
                f"{stage.hook} must yield subclasses of {base_names}, not {component_class!r}"
            )
        missing_members = set(component_class.__abstractmethods__)
        if not hasattr(component_class, "name"):
            missing_members.add("name")
        if missing_members:
            member_names = ", ".join(sorted(missing_members))
            raise TypeError(f"{component_class.__name__} lacks {member_names}")
        name = component_class.name
        existing_registration = self.registrations.setdefault(name, registration)
        if existing_registration is registration:
            return
        built_in, other = sorted(
            [existing_registration, registration], key=lambda entry: not entry.is_built_in
        )
        if built_in.is_built_in == other.is_built_in or name in defaults.REQUIRED_NAMES:
            origins = f"{existing_registration.origin} and {registration.origin}"
            raise PluginError(f"{origins} both register {name!r}")
        # A new built-in must not break the plugin that already had its name.
        log.warning(
            "%s registers %r, which disables the built-in %s of that name. To use both, rename it.",
            other.origin,
            name,
            built_in.stage.noun,
        )
        self.registrations[name] = other
        self._hidden_names.add(name)

    def remove_hidden_defaults(self, settings: Settings) -> Settings:
        """Return `settings` with no default that names a built-in which a plugin has hidden."""
        name_lists = {
            key: [name for name in getattr(settings, key) if name not in self._hidden_names]
            for key in _NAME_LIST_SETTINGS - settings.model_fields_set
        }
        return settings.model_copy(update=name_lists) if self._hidden_names else settings

    def get_classes(self, stage: Stage[ComponentT]) -> dict[str, type[ComponentT]]:
        return {
            name: cast(type[ComponentT], registration.component)
            for name, registration in self.registrations.items()
            if registration.stage is stage
        }

    def create_component(self, stage: Stage[ComponentT], name: str, **options: Any) -> ComponentT:
        """Return the component `name` with the user's options, which `options` override."""
        component_classes = self.get_classes(stage)
        if name not in component_classes:
            raise make_unknown_name_error(stage.noun, name, component_classes)
        return self._instantiate_class(component_classes[name], **options)

    def _instantiate_class(self, component_class: type[ComponentT], **options: Any) -> ComponentT:
        with attribute_errors(component_class):
            inherited_options = {
                option: value
                for option, setting in component_class.get_setting_names().items()
                if (value := getattr(self._settings, setting)) is not None
            }
            user_options = self._settings.plugins.get(component_class.name, {})
            values = inherited_options | user_options | options
            return component_class.from_user_values(values, f"plugins.{component_class.name}.")


def _validate_hook_names(manager: pluggy.PluginManager, plugin: object) -> None:
    """Raise PluginError for a misspelt or undecorated hook, which pluggy would silently ignore."""
    for name in dir(plugin):
        function = getattr(plugin, name)
        if name.startswith("wum_") and inspect.isroutine(function):
            code = inspect.unwrap(function).__code__
            location = f"{code.co_filename}, line {code.co_firstlineno}"
            if name not in HOOK_NAMES:
                error = make_unknown_name_error("hook", name, HOOK_NAMES)
                raise PluginError(f"{location}: {error}")
            if manager.parse_hookimpl_opts(plugin, name) is None:
                raise PluginError(f"{location}: {name} lacks the @wum.hookimpl decorator")
