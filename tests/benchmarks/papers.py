"""Repeats the two papers' experiments on the shared data, and draws docs/experiments.png.

Run as `uv run --group benchmark python -m benchmarks.papers`, with tests/ on the Python path.
"""

import time

import matplotlib.pyplot as plt
import polars as pl

import wum
from support import ROOT, SHARED

MINERS = ["apriori-hybrid", "projection"]
MIN_SUPPORTS = [100, 150, 200, 300, 500, 1000]
PASS_PLOT_MIN_SUPPORT = 600
IDLE_MINUTES = [10, 20, 30, 40, 50, 60]


def time_miner(miner, min_support, max_items):
    """Return the seconds spent in `miner` on nasa-july, and its passes."""
    seconds = []

    class TimedMiner(wum.Workspace().registry.registrations[miner].component):
        name = "timed"

        def mine(self, task):
            start_time = time.perf_counter()
            itemsets = super().mine(task)
            seconds.append(time.perf_counter() - start_time)
            return itemsets

    settings = {
        "min_support": min_support,
        "max_items": max_items,
        "min_confidence": 1,
        "analyses": [],
    }
    sessions_path = SHARED / "sessions/nasa-july.txt.gz"
    run = wum.analyse(
        sessions_path, format="sessions", extra_plugins=[TimedMiner], miner="timed", **settings
    )
    return seconds[0], run.get("passes")


def compute_removed_shares(idle_minutes):
    """Return the percentage of nasa-1995's views removed by all thresholds, and by interest."""
    options = {"noise": {"min_idle": f"{idle_minutes}m"}}
    log = SHARED / "logs/nasa-1995.log.gz"
    pages = wum.analyse(log, preset="paper", plugins=options, analyses=[])["pages"]
    predicates = pl.col("noise"), pl.col("interest") < pl.mean("interest")
    return [
        100 * pages.filter(predicate)["views"].sum() / pages["views"].sum()
        for predicate in predicates
    ]


def main():
    time_miner("projection", 1000, 3)  # Loads the compiled code.
    figure, (pass_axes, support_axes, idle_axes) = plt.subplots(
        1, 3, figsize=(13, 3.8), layout="constrained"
    )

    passes = time_miner("apriori-hybrid", PASS_PLOT_MIN_SUPPORT, 10)[1]
    pass_axes.plot(passes["size"], passes["seconds"], "o-", label="apriori-hybrid")
    tid_passes = passes.filter(algorithm="apriori-tid")
    pass_axes.plot(
        tid_passes["size"],
        tid_passes["seconds"],
        "ks",
        fillstyle="none",
        markersize=11,
        label="as AprioriTid",
    )
    itemset_sizes = passes["size"][1:]
    total_seconds = [
        time_miner("projection", PASS_PLOT_MIN_SUPPORT, size)[0] for size in itemset_sizes
    ]
    pass_axes.plot(itemset_sizes, total_seconds, "o-", label="projection, all sizes up to this")
    pass_axes.set(
        title=f"Time per pass (support {PASS_PLOT_MIN_SUPPORT})",
        xlabel="Sequences in a set",
        ylabel="Seconds",
    )

    pass_axes.set_ylim(0, 1.4 * passes["seconds"].max())  # Leaves space for the legend.

    for miner in MINERS:
        seconds = [time_miner(miner, support, 4)[0] for support in MIN_SUPPORTS]
        support_axes.plot(MIN_SUPPORTS, seconds, "o-", label=miner)
    support_axes.set(
        title="Time against support (4 items)", xlabel="Sessions", ylabel="Seconds", yscale="log"
    )

    labels = ["gap, interest and idle time", "interest alone"]
    idle_axes.plot(
        IDLE_MINUTES, list(map(compute_removed_shares, IDLE_MINUTES)), "o-", label=labels
    )
    idle_axes.set(
        title="Page views removed as noise", xlabel="minTIM, in minutes", ylabel="%", ylim=(0, 30)
    )

    for axes in (pass_axes, support_axes, idle_axes):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/experiments.png", dpi=110)


if __name__ == "__main__":
    main()
