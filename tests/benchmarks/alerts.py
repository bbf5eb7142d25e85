"""False alerts on real and simulated logs, and the rates at which drops are detected.

Run as `python -m benchmarks.alerts`, with tests/ on the Python path.
"""

from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import wum
from support import LOGS, require_shared_data
from wum.alerts.detection import load_series, record_new_alerts
from wum_plugins.analyses.changes.drops import find_drops

TRIAL_COUNT = 50
DAILY_SIGMA = 0.15
WEEKDAY_WEIGHTS = np.array([1.25] * 5 + [0.375] * 2)
MONDAY = date(2024, 1, 1)


def print_weekly_alerts(log_name: str, directory: Path) -> None:
    """Mine the log by week, and check for alerts as if each week in turn were the newest."""
    with wum.Workspace(
        db=directory / f"{log_name}.db",
        output=directory / log_name,
        every="week",
        reporter="prometheus",
        analyses=["goals", "traffic", "changes"],
        goals={"home": "/"},
    ) as workspace:
        workspace.run(require_shared_data(f"logs/{log_name}.log.gz"))
        store, settings = workspace.store, workspace.settings
        with store.update_transaction():
            series = load_series(store, settings)
            print(f"{log_name}: {wum.format_count(len(series), 'week')}")
            for end in range(1, len(series) + 1):
                alerts = record_new_alerts(store, settings, workspace.registry, series[:end])
                for message in alerts["message"]:
                    print(f"    {message}")


def find_drop_days(rng: np.random.Generator, means: np.ndarray) -> list[int]:
    """Return the index of each day on which a drop is evident in counts with these `means`."""
    noise = rng.lognormal(0, DAILY_SIGMA, len(means))
    rates = means * np.resize(WEEKDAY_WEIGHTS, len(means)) * noise
    counts = {MONDAY + timedelta(day): int(n) for day, n in enumerate(rng.poisson(rates))}
    return [(drop.dates[-1] - MONDAY).days for drop in find_drops(counts)]


def format_detection(rng: np.random.Generator, mean: int, ratio: float) -> str:
    """Return the share of lasting drops to `ratio` that are found, and the median days needed."""
    delays = []
    for trial in range(TRIAL_COUNT):
        start = 35 + trial % 7
        means = mean * np.where(np.arange(start + 21) < start, 1, ratio)
        delays += [day - start + 1 for day in find_drop_days(rng, means) if day >= start][:1]
    return f"{len(delays) / TRIAL_COUNT:.0%}" + (f", {np.median(delays):.0f} d" if delays else "")


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"| A day | Of {TRIAL_COUNT} years, with a false drop | Half | A quarter | None |")
    for mean in (2, 10, 100, 1000):
        false_count = sum(bool(find_drop_days(rng, np.full(364, mean))) for _ in range(TRIAL_COUNT))
        cells = [format_detection(rng, mean, ratio) for ratio in (0.5, 0.25, 0)]
        print(f"| {mean} | {false_count} | {' | '.join(cells)} |", flush=True)
    with TemporaryDirectory() as directory:
        for log_name in LOGS:
            print_weekly_alerts(log_name, Path(directory))


if __name__ == "__main__":
    main()
