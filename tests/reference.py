"""Generates docs/reference.md from the code. Run as `python tests/reference.py`."""

from pathlib import Path

from wum.config.options import format_toml, to_config_key
from wum.config.settings import Settings
from wum.plugin.registry import STAGES, Registry

REFERENCE_PATH = Path(__file__).parents[1] / "docs/reference.md"

_MAX_DEFAULT_CHARACTERS = 50
_INTRODUCTION = """\
# Reference

This page lists every setting, and then every built-in component with its options. Put a component's
options under `[plugins.NAME]` in [`wum.toml`](commands.md#settings). `wum config` prints the
defaults as a config file. `python tests/reference.py` generates this page from the code.

## Settings

Every key except `plugins` has a flag that overrides it. The flag has the same name as the key,
except that `extra-fields` is `--extra-field`, `goals` is `--goal`, `export-as` is `--as` and
`export-to` is `-o`.
"""


def format_default(value):
    if value is None:
        return ""
    toml = format_toml(value)
    return "see `wum config`" if len(toml) > _MAX_DEFAULT_CHARACTERS else f"`{toml}`"


def format_option_table(options_class):
    yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for name, field in options_class.model_fields.items():
        description = (field.description or "").replace("*", r"\*")
        yield f"| `{to_config_key(name)}` | {format_default(field.default)} | {description} |"


def render_reference():
    registry = Registry(Settings())
    lines = [_INTRODUCTION, *format_option_table(Settings)]
    for stage in STAGES:
        lines += ["", f"## {stage.hook.removeprefix('wum_').capitalize()}"]
        for name, component in registry.get_classes(stage).items():
            lines += ["", f"**{name}**: {component.get_summary()}"]
            if component.model_fields:
                lines += ["", *format_option_table(component)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
