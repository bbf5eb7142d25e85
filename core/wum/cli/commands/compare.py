from typing import Annotated

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, SELECTION_FLAGS, add_flags
from wum.output.console import log

_PATTERN_ARGUMENT = typer.Argument(
    metavar="[PATTERN]", help="Compare only this path pattern, as in `wum paths`."
)
_AT_OPTION = typer.Option("--at", metavar="TIME", help="The date or time of the change.")
_DAYS_OPTION = typer.Option(
    "--days", metavar="N", help="Maximum days on each side of --at. Default: 28."
)
_BEFORE_OPTION = typer.Option(
    "--before", metavar="FIRST..LAST", help="The days of the earlier period, instead of --at."
)
_AFTER_OPTION = typer.Option("--after", metavar="FIRST..LAST", help="The days of the later period.")
_GOAL_OPTION = typer.Option("--goal", metavar="NAME", help="Compare only this goal.")


@add_flags(*EXPORT_FLAGS, *SELECTION_FLAGS)
def compare_periods(
    workspace: "wum.Workspace",
    pattern: Annotated[list[str] | None, _PATTERN_ARGUMENT] = None,
    at: Annotated[str | None, _AT_OPTION] = None,
    days: Annotated[int | None, _DAYS_OPTION] = None,
    before: Annotated[str | None, _BEFORE_OPTION] = None,
    after: Annotated[str | None, _AFTER_OPTION] = None,
    goal: Annotated[str | None, _GOAL_OPTION] = None,
) -> None:
    """Test whether the site's traffic, a goal or a path differs before and after a change."""
    from wum.output.exporter import Exporter

    exporter = Exporter(workspace.settings)
    pattern_text = " ".join(pattern) if pattern else None
    table = workspace.compare(
        at, days=days, before=before, after=after, goal=goal, pattern=pattern_text
    )
    if not exporter.is_table_format:
        exporter.write([table])
        return
    exporter.write([table.drop("summary")])
    for summary in table["summary"]:
        log.info("%s", summary)
    log.info("A difference does not show its cause: anything else may have changed too.")
