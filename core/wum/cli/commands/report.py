import typer

import wum
from wum.cli.flags import (
    FILTERING_FLAGS,
    HOST_FLAGS,
    MINING_FLAGS,
    REPORT_FLAGS,
    add_flags,
    reject_flags,
)


@add_flags(*REPORT_FLAGS, *HOST_FLAGS, "period", *FILTERING_FLAGS, *MINING_FLAGS)
def write_report(workspace: "wum.Workspace", context: typer.Context) -> None:
    """Write a report of the latest run. With --every, mine and report each period."""
    if not workspace.settings.every:
        unused_flags = (
            name
            for name in (*FILTERING_FLAGS, *MINING_FLAGS)
            if name not in ("timezone", "segment")
        )
        reject_flags(
            context, unused_flags, "`report --every`. For one report, pass it to `wum mine`"
        )
    workspace.report()
