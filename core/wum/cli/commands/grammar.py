from itertools import groupby
from typing import Annotated

import typer

import wum
from wum.cli.flags import add_flags
from wum.errors import SettingsError
from wum.output.console import escape_control_characters

_SESSION_SEPARATOR = ","
_PAGES_ARGUMENT = typer.Argument(
    metavar="PAGE...", help="A session's pages, in order. A lone comma starts another session."
)


@add_flags("grammar", "max_length")
def print_grammar(workspace: "wum.Workspace", pages: Annotated[list[str], _PAGES_ARGUMENT]) -> None:
    """Print the grammar of a session, and its language."""
    from wum.plugin.error_attribution import attribute_errors
    from wum.plugin.registry import GRAMMARS

    groups = groupby(pages, lambda page: page == _SESSION_SEPARATOR)
    sessions = [list(group) for is_separator, group in groups if not is_separator]
    if not sessions:
        raise SettingsError("expected at least one page")
    grammar = workspace.registry.create_component(GRAMMARS, workspace.settings.grammar)
    with attribute_errors(grammar):
        lines = list(grammar.describe_sessions(sessions, workspace.settings.max_length))
    if not lines:
        raise SettingsError(f"the grammar {grammar.name} does not implement `describe_sessions`")
    typer.echo("\n".join(map(escape_control_characters, lines)))
