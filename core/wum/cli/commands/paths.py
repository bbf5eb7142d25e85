from typing import Annotated

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, SELECTION_FLAGS, add_flags

_PATTERN_ARGUMENT = typer.Argument(
    metavar="PATTERN", help="In single quotes, as '/pricing ... /signup'."
)
_FUNNEL_OPTION = typer.Option("--funnel", help="Print only the drop-off at each step.")


@add_flags(*EXPORT_FLAGS, "limit", *SELECTION_FLAGS)
def count_paths(
    workspace: "wum.Workspace",
    pattern: Annotated[list[str], _PATTERN_ARGUMENT],
    funnel: Annotated[bool, _FUNNEL_OPTION] = False,
) -> None:
    """Count the paths that match a pattern, and the drop-off at each step.

    \b
    /a /b          /a, and /b as the next step
    /a ... /b      any steps between
    /a ...!/x /b   any steps between, but not /x
    /docs/*        a glob; * alone is any page
    /a|/b          either page
    !/a            any other page
    (/a /b)+       repeated; also *, ?, {2} and {2,5}
    ^ /a $         the session's start and end
    "/a (b)"       a literal page name
    """
    from wum.output.exporter import Exporter

    exporter, result = Exporter(workspace.settings), workspace.paths(" ".join(pattern))
    if funnel:
        exporter.write([result.funnel])
    elif exporter.is_table_format:
        exporter.write([result.funnel], [result.matches])
    else:
        exporter.write([result.matches])
