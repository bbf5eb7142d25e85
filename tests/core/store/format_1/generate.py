"""Write the stores in this directory. Run it with wum 0.1.0 (commit a7a49b7) installed.

`whole.db` holds the simulated `access.log.gz`, a run per week, a run of everything and a model.
`pruned.db` was mined with an excluded address, and then pruned in the middle of a batch.
`*.expected.json.gz` holds what that version exported from each.
"""

import gzip
import json
import shutil
from datetime import timedelta
from pathlib import Path

from wum.store.prune import prune

import wum
from wum.simulator import Site, log_lines, simulate

OUTPUT = Path("/var/www/wum")  # The store records this path.


def write_expected(workspace, name):
    run = workspace.latest()
    tables = {table: workspace.table(table).write_json() for table in ["hits", *run]}
    expected = {table: json.loads(rows) for table, rows in tables.items()}
    Path(f"{name}.expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode()))
    workspace.store.db.execute("VACUUM")


log = b"".join(
    map(log_lines, simulate(Site.generate(seed=1, pages=25, habits=2), visits=150, seed=1))
)
Path("access.log.gz").write_bytes(gzip.compress(log))

with wum.Workspace(db="whole.db", every="week", output=OUTPUT) as workspace:
    workspace.run("access.log.gz")
    workspace.mine()
    workspace.model()
    write_expected(workspace, "whole")

with wum.Workspace(
    db="pruned.db", every="week", output=OUTPUT, exclude_addresses=["203.0.113.77"]
) as workspace:
    workspace.run("access.log.gz")
    prune(workspace.store, workspace.mine().about.first + timedelta(days=10))
    write_expected(workspace, "pruned")

shutil.rmtree(OUTPUT)
for lock in Path().glob("*.lock"):
    lock.unlink()
for database in Path().glob("*.db"):
    Path(f"{database}.gz").write_bytes(gzip.compress(database.read_bytes()))
    database.unlink()
