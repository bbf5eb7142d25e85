"""Flags, generated from the settings so that each shares its config key's name and description."""

import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

import wum
from wum.cli.memory_guard import guard_memory
from wum.cli.runtime_tuning import import_sqlite_utils_without_pandas, tune_allocators
from wum.config.options import to_config_key
from wum.config.settings import DEFAULT_CONFIG, PATH_SETTINGS, IngestSettings, Settings
from wum.errors import SettingsError
from wum.output.console import log

Command = Callable[..., None]
LogsArgument = Annotated[
    list[str],
    typer.Argument(metavar="LOG", help="Files, directories or globs, or - for standard input."),
]

READING_FLAGS = tuple(IngestSettings.model_fields)
SITE_FLAGS = ("add_site", "same_site")
FILTERING_FLAGS = (
    *("since", "until", "timezone", "preset", "visitor", "exclude_addresses", "filters"),
    *("add_filter", "skip_filter", "sessionizer", "site", "relearn", "partition_hits", "cluster"),
    "country_database",
)
MINING_FLAGS = (
    *("min_support", "min_confidence", "max_length", "max_items", "max_rules", "pattern"),
    *("grammar", "miner", "scorers", "analyses", "segment", "goals"),
)
REPORT_FLAGS = ("output", "every", "reporter", "templates", "titles")
HOST_FLAGS = ("host", "per_host")
SELECTION_FLAGS = ("host", "segment", "period")
EXPORT_FLAGS = ("export_as", "export_to")
_GLOBAL_FLAGS = ("db", "plugins_dir", "quiet", "max_memory")

_HELP_PANELS = {
    "Reading logs": (*READING_FLAGS, *SITE_FLAGS),
    "Filtering and sessions": FILTERING_FLAGS,
    "Mining": MINING_FLAGS,
}
_FLAG_NAMES = {
    "output": ["--output", "-o"],
    "export_to": ["--output", "-o"],
    "export_as": ["--as"],
    "extra_fields": ["--extra-field"],
    "goals": ["--goal"],
    "quiet": ["--quiet", "-q"],
}
_METAVARS = {
    "": ("quiet", "relearn", "per_host", *SITE_FLAGS),
    "PATH": PATH_SETTINGS,
    "TIME": ("since", "until"),
    "N": ("min_support", "max_length", "max_items", "max_rules", "partition_hits", "limit"),
    "SHARE": ("min_confidence", "min_probability"),
    "RANGE": ("trusted_proxies", "exclude_addresses"),
    "PATTERN": ("pattern", "left", "right", "never_prefetch"),
    "NAME=PATTERN": ("goals",),
    "NAME=VALUE": ("segment",),
    "PERIOD": ("period",),
    "SIZE": ("max_memory",),
    "AGE": ("older_than",),
    "DURATION": ("max_log_gap",),
    "ADDRESS": ("cluster",),
}
_LIST_FLAGS = {
    name
    for name, field in Settings.model_fields.items()
    if get_origin(field.annotation) in (list, dict)
}
_COMMA_SEPARATED_FLAGS = _LIST_FLAGS - {"goals", "never_prefetch"}  # A URL may contain a comma.
_CONFIG_OPTION = typer.Option(
    "--config", metavar="FILE", help="The config file. Default: wum.toml, if it exists."
)


def add_flags(*setting_names: str, **command_defaults: Any) -> Callable[[Command], Command]:
    """Give a command a flag for each of `setting_names`, and a Workspace as its first argument.

    A command with `command_defaults` reads wum.toml only if `--config` names it.
    """
    setting_names = (*setting_names, *_GLOBAL_FLAGS)

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(config: Path | None, **arguments: Any) -> None:
            flags = {
                name: value for name in setting_names if (value := arguments.pop(name)) is not None
            }
            for name in _COMMA_SEPARATED_FLAGS & flags.keys():
                flags[name] = [item for text in flags[name] for item in text.split(",") if item]
            if not config and not command_defaults and DEFAULT_CONFIG.exists():
                config = DEFAULT_CONFIG
            with _open_workspace(config, command_defaults | flags) as workspace:
                if workspace.settings.quiet:
                    log.setLevel(logging.WARNING)
                _validate_outputs(workspace, config, is_export="export_as" in setting_names)
                try:
                    command(workspace, **arguments)
                    sys.stdout.flush()
                except BrokenPipeError:  # The reader closed the pipe, as `head` does.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

        parameters = list(inspect.signature(command).parameters.values())[1:]
        parameters += map(_make_flag_parameter, setting_names)
        parameters.append(_make_parameter("config", Annotated[Path | None, _CONFIG_OPTION]))
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command


@contextmanager
def _open_workspace(config: Path | None, flags: dict[str, Any]) -> Iterator["wum.Workspace"]:
    """Prepare the process for the memory limit, and only then import the large libraries."""
    memory_limit = Settings.load(config, **flags).memory_limit
    tune_allocators(memory_limit.byte_count)
    import_sqlite_utils_without_pandas()
    from wum.api import Workspace

    if sys.platform != "win32":  # Polars sets SA_RESTART, so blocking calls ignore Ctrl-C.
        signal.siginterrupt(signal.SIGINT, True)
    with guard_memory(memory_limit), Workspace(config, **flags) as workspace:
        yield workspace


def reject_flags(context: typer.Context, setting_names: Iterable[str], required_usage: str) -> None:
    """Raise SettingsError if a flag in `setting_names` was given, since it has no effect."""
    for name in setting_names:
        if context.params[name]:
            raise SettingsError(f"--{to_config_key(name)} applies only to {required_usage}")


def _validate_outputs(
    workspace: "wum.Workspace", config_path: Path | None, is_export: bool
) -> None:
    """Raise SettingsError if the output is `config_path` or, if `is_export`, a log."""
    from wum.ingest.log_detection import refuse_log_as_output

    settings = workspace.settings
    output_paths = (settings.output, settings.export_to)
    if config_path and config_path.resolve() in map(Path.resolve, output_paths):
        raise SettingsError(f"the output would overwrite the config {config_path}")
    if is_export:
        refuse_log_as_output(settings.export_to, settings, workspace.registry)


def _make_flag_parameter(name: str) -> inspect.Parameter:
    """Return the flag for the setting `name`. Its value stays text, for Settings to validate."""
    field = Settings.model_fields[name]
    text_type: Any = list[str] if name in _LIST_FLAGS else str
    metavar = next(
        (key for key, setting_names in _METAVARS.items() if name in setting_names), "NAME"
    )
    option = typer.Option(
        *_FLAG_NAMES.get(name, [f"--{to_config_key(name)}"]),
        help=field.description,
        metavar=f"{metavar},..." if name in _COMMA_SEPARATED_FLAGS else metavar,
        show_default=False,
        rich_help_panel=next(
            (key for key, setting_names in _HELP_PANELS.items() if name in setting_names), None
        ),
    )
    value_type = bool if field.annotation is bool else text_type
    return _make_parameter(name, Annotated[value_type | None, option])


def _make_parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
