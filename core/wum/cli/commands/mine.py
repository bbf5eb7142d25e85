import wum
from wum.cli.flags import FILTERING_FLAGS, HOST_FLAGS, MINING_FLAGS, add_flags


@add_flags(*HOST_FLAGS, *FILTERING_FLAGS, *MINING_FLAGS)
def mine_hits(workspace: "wum.Workspace") -> None:
    """Find sessions and rules in the stored hits."""
    workspace.mine()
