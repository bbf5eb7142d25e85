import sys
from contextlib import closing
from typing import Annotated

import typer

import wum
from wum.cli.flags import FILTERING_FLAGS, READING_FLAGS, LogsArgument, add_flags
from wum.output.console import escape_control_characters

_VIEWS_OPTION = typer.Option("--views", help="Print only page views.")
_INVERT_OPTION = typer.Option("--invert", help="Print the other lines instead.")


@add_flags(
    "host", "period", *READING_FLAGS, *(name for name in FILTERING_FLAGS if name != "relearn")
)
def filter_logs(
    workspace: "wum.Workspace",
    logs: LogsArgument,
    views: Annotated[bool, _VIEWS_OPTION] = False,
    invert: Annotated[bool, _INVERT_OPTION] = False,
) -> None:
    """Print the original lines of human visitors, for another tool to read. Stores nothing."""
    with closing(workspace.filter(*logs, views=views, invert=invert)) as chunks:
        if not sys.stdout.isatty():
            sys.stdout.buffer.writelines(chunks)
            return
        for line in (line for chunk in chunks for line in chunk.splitlines()):
            typer.echo(escape_control_characters(line.decode(errors="backslashreplace")))
