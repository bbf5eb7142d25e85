import textwrap
from collections.abc import Iterator
from typing import Any

import typer

import wum
from wum.cli.flags import add_flags
from wum.config import defaults
from wum.config.options import format_toml, to_config_key


@add_flags(
    *("preset", "format", "formats", "filters", "add_filter", "skip_filter", "sessionizer"),
    *("grammar", "miner", "scorers", "analyses", "predictor", "reporter"),
)
def list_components(workspace: "wum.Workspace") -> None:
    """List the components of each stage, with their origins and options."""
    from wum.plugin.registry import STAGES

    settings = workspace.settings
    active_names = {component_class.name for component_class in workspace.plan.components}
    active_names.update([settings.format] if settings.format else settings.formats)
    active_names.update([settings.predictor, settings.reporter or defaults.REPORTER])
    typer.echo("* is active")
    for stage in STAGES:
        typer.secho(f"\n{stage.hook.removeprefix('wum_')}", bold=True)
        for name, component_class in workspace.registry.get_classes(stage).items():
            origin = workspace.registry.registrations[name].origin
            typer.echo(f"{'*' if name in active_names else ' '} {name}  ({origin})")
            for line in _describe_component(component_class, settings.plugins.get(name, {})):
                typer.echo(f"      {line}")


def _describe_component(
    component_class: "type[wum.Component]", options: dict[str, Any]
) -> Iterator[str]:
    yield component_class.get_summary()
    for name, field in component_class.model_fields.items():
        value = options.get(name, options.get(to_config_key(name), field.default))
        is_unset = value is None or (field.is_required() and value is field.default)
        assignment = "" if is_unset else f" = {textwrap.shorten(format_toml(value), 60)}"
        yield f"  {to_config_key(name)}{assignment}: {field.description or ''}".rstrip(": ")
