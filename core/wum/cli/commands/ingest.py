import wum
from wum.cli.flags import HOST_FLAGS, READING_FLAGS, SITE_FLAGS, LogsArgument, add_flags


@add_flags(*READING_FLAGS, *SITE_FLAGS, *HOST_FLAGS)
def ingest_logs(workspace: "wum.Workspace", logs: LogsArgument) -> None:
    """Read logs, and store the lines that are not stored yet."""
    workspace.ingest(*logs)
