import textwrap
from collections.abc import Iterator

import typer

import wum
from wum.cli.flags import add_flags
from wum.config.options import Options, format_toml, to_config_key
from wum.config.settings import Settings


@add_flags()
def print_config(workspace: "wum.Workspace") -> None:
    """Print a wum.toml that has every setting and option, commented out at its default."""
    lines = list(_format_options(Settings))
    for name, registration in workspace.registry.registrations.items():
        if (component_class := registration.component).model_fields:
            lines += ["", f"[plugins.{name}]", *_wrap_comment(component_class.get_summary()), ""]
            lines += _format_options(component_class)
    typer.echo("\n".join(lines))


def _format_options(options_class: type[Options]) -> Iterator[str]:
    for name, field in options_class.model_fields.items():
        if name != "plugins":
            is_unset = field.default is None or field.is_required()
            yield from _wrap_comment(field.description or "")
            formatted_default = "" if is_unset else f" {format_toml(field.default)}"
            yield from (f"# {to_config_key(name)} ={formatted_default}", "")


def _wrap_comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="## ", subsequent_indent="## ")
