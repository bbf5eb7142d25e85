from typing import Annotated

import typer

import wum
from wum.cli.flags import add_flags

_DRY_RUN_OPTION = typer.Option("--dry-run", help="Print what would be removed, and change nothing.")
_FORCE_OPTION = typer.Option("--force", help="Prune even if that removes every hit.")


@add_flags("older_than")
def prune_store(
    workspace: "wum.Workspace",
    dry_run: Annotated[bool, _DRY_RUN_OPTION] = False,
    force: Annotated[bool, _FORCE_OPTION] = False,
) -> None:
    """Permanently remove old hits and sessions. Aggregate results stay."""
    workspace.prune(dry_run, force)
