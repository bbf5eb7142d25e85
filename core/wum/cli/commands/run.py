import wum
from wum.cli.flags import (
    FILTERING_FLAGS,
    HOST_FLAGS,
    MINING_FLAGS,
    READING_FLAGS,
    REPORT_FLAGS,
    SITE_FLAGS,
    LogsArgument,
    add_flags,
)


@add_flags(
    *REPORT_FLAGS,
    *HOST_FLAGS,
    "period",
    "older_than",
    *READING_FLAGS,
    *SITE_FLAGS,
    *FILTERING_FLAGS,
    *MINING_FLAGS,
)
def run_all_stages(workspace: "wum.Workspace", logs: LogsArgument) -> None:
    """Read logs, mine them and write a report."""
    workspace.run(*logs)
