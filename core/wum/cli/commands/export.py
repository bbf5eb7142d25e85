from typing import Annotated

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, FILTERING_FLAGS, SELECTION_FLAGS, add_flags, reject_flags

_TABLE_ARGUMENT = typer.Argument(
    metavar="TABLE",
    help="hits, events, speculation-rules, or a table of the latest run:"
    " findings, links, rules, pages, sessions, …",
)
_VISITOR_FLAGS = ("visitor", "preset")


@add_flags(
    *EXPORT_FLAGS,
    *SELECTION_FLAGS,
    "limit",
    "left",
    "right",
    "min_probability",
    "never_prefetch",
    *FILTERING_FLAGS,
)
def export_table(
    workspace: "wum.Workspace", context: typer.Context, table: Annotated[str, _TABLE_ARGUMENT]
) -> None:
    """Print stored hits or results. Only `events` runs the filters and takes their flags."""
    if table not in ("hits", "events"):
        reject_flags(context, _VISITOR_FLAGS, "`export hits` and `export events`")
    else:
        reject_flags(context, ["segment"], "the tables of a run")
    if table != "events":
        unused_flags = (name for name in FILTERING_FLAGS if name not in _VISITOR_FLAGS)
        reject_flags(context, unused_flags, "`export events`")
    workspace.export(table)
