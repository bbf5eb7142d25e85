from pathlib import Path
from typing import Annotated

import typer

import wum
from wum.cli.flags import FILTERING_FLAGS, MINING_FLAGS, add_flags
from wum.errors import WumError
from wum.output.console import log
from wum.output.files import write_atomically

_DEFAULT_SETTINGS = {
    "db": Path("wum-demo/wum.db"),
    "output": Path("wum-demo/report.html"),
    "goals": {"order": "POST:/checkout/"},
}


@add_flags("output", "reporter", "templates", *FILTERING_FLAGS, *MINING_FLAGS, **_DEFAULT_SETTINGS)
def run_demo(
    workspace: "wum.Workspace",
    visits: Annotated[int, typer.Option(min=1, help="Number of visits to simulate.")] = 20_000,
    seed: Annotated[int, typer.Option(min=0, help="Random seed of the site and visits.")] = 0,
) -> None:
    """Simulate a site and its visitors in ./wum-demo, and report on them."""
    from wum.output.reports import ReportWriter
    from wum.simulator import Checkout, Site, format_log, simulate

    ReportWriter(workspace.settings, workspace.registry)  # Checks the output before any change.
    store = workspace.store
    if store.path.exists():
        if not store.get_metadata("simulated"):
            raise WumError(f"{store.path} contains real data. Choose another --db for the demo.")
        store.close()
        store.path.unlink()
    log_path = store.path.with_name("simulated-access.log")
    site = Site.generate(seed).add_seekers(seed=seed)
    site = site.add_checkout(Checkout(drivers={("/pricing/",): 3, ("/docs/",): 0.4}))
    with write_atomically(log_path) as file:
        file.writelines(map(format_log, simulate(site, visits, seed)))
    log.info("Simulated %s visits in %s", f"{visits:,}", log_path)
    with store.write_transaction():
        store.set_metadata("simulated", True)
    workspace.run(log_path)
