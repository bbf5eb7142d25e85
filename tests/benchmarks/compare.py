"""False alarms of `wum compare`, and the coverage of its intervals.

Run as `python -m benchmarks.compare`, with tests/ on the Python path.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta

import numpy as np
import polars as pl

import wum
from support import require_shared_data
from wum_plugins.analyses.changes.before_after import measure_changes
from wum_plugins.analyses.changes.intervals import DailyMeasure, estimate_difference

DAY = timedelta(days=1)
WEEKDAY_WEIGHTS = np.array([1] * 5 + [0.5] * 2)
BASE_RATE = 0.1
REGULAR_SHARE = 0.2
# The standard deviation and the autocorrelation of the logarithms of each day's traffic and rate.
VARIATIONS = {
    "steady": (0, 0),
    "days vary": (0.15, 0),
    "days drift": (0.15, 0.7),
    "slow drift": (0.25, 0.97),
}
# The variation, the visitors a day, the days of a period, and the earlier days.
SCENARIOS = [
    *(("steady", 30, 28, 0), ("steady", 200, 28, 0)),
    *(("days vary", 200, 7, 0), ("days vary", 200, 28, 0)),
    *(("days drift", 30, 28, 0), ("days drift", 200, 28, 0), ("days drift", 200, 28, 168)),
    *(("slow drift", 200, 28, 0), ("slow drift", 200, 28, 168)),
]


def simulate_measures(rng, daily_visitors, day_count, variation, factors=1):
    """Return a count and a share. Regulars come on most days, and convert always or never."""
    sigma, correlation = VARIATIONS[variation]
    noise = rng.normal(0, sigma, (day_count, 2))
    for day in range(1, day_count):
        noise[day] = correlation * noise[day - 1] + np.sqrt(1 - correlation**2) * noise[day]
    volumes, rates = np.exp(noise - sigma**2 / 2).T * factors
    weights = np.resize(WEEKDAY_WEIGHTS / WEEKDAY_WEIGHTS.mean(), day_count)
    counts = rng.poisson(daily_visitors * volumes * weights)
    days = np.repeat(np.arange(day_count), counts)
    visitors, thresholds = np.arange(len(days)), rng.random(len(days))
    # A regular visit continues the visitor of the same rank on the previous day.
    for row in np.flatnonzero((rng.random(len(days)) < REGULAR_SHARE) & (days > 0)):
        if (earlier_row := row - counts[days[row] - 1]) >= 0:
            visitors[row], thresholds[row] = visitors[earlier_row], thresholds[earlier_row]
    count = DailyMeasure(visitors, days, None, np.ones(day_count, bool))
    return count, replace(count, outcomes=thresholds < BASE_RATE * rates[days])


def run_trials(rng, trial_count, daily_visitors, period_days, variation, factor, history_days=0):
    """Return, for the count and the share, the rates of covering the truth and of excluding 0."""
    days = np.arange(2 * period_days).reshape(2, -1) + history_days
    day_count = days.max() + 1
    factors = np.where(np.arange(day_count) >= days[1, 0], factor, 1)
    results = []
    for _ in range(trial_count):
        measures = simulate_measures(rng, daily_visitors, day_count, variation, factors)
        for measure, level in zip(measures, (daily_visitors, BASE_RATE), strict=True):
            estimate = estimate_difference(measure, days)
            difference = estimate.after - estimate.before
            error = difference - (factor - 1) * level
            results.append([abs(error) <= estimate.margin, abs(difference) > estimate.margin])
    return np.reshape(results, (trial_count, 2, 2)).mean(axis=0).T


def print_simulations():
    rng = np.random.default_rng(0)
    print("variation, visitors, days, history: false alarms | +30%: coverage, found")
    for variation, visitors, days, history in SCENARIOS:
        _, alarms = run_trials(rng, 200, visitors, days, variation, 1, history)
        coverage, found = run_trials(rng, 200, visitors, days, variation, 1.3, history)
        print(variation, visitors, days, history, alarms, "|", coverage, found, flush=True)


def print_journal(run):
    """Compare at every tenth date: with the whole log, and with only the compared days."""
    pdf_matches = wum.PathPattern("*.pdf").match_sessions(run).alias("*.pdf")
    first_day, last_day = run.about.first.date(), run.about.last.date()
    verdicts = defaultdict(list)
    for at in pl.date_range(first_day + 30 * DAY, last_day - 30 * DAY, "10d", eager=True):
        for day_count in (7, 28):
            dates = [at + offset * DAY for offset in range(-day_count, day_count)]
            since, until = (datetime.combine(d, time(), UTC) for d in (dates[0], dates[-1] + DAY))
            bounds = {"since": since, "first": since, "until": until, "last": until}
            short_run = replace(run, about=run.about.model_copy(update=bounds))
            for scope, scoped_run in [("whole log", run), ("no history", short_run)]:
                for matches in (None, pdf_matches):
                    task = wum.ComparisonTask(dates[:day_count], dates[day_count:], None, matches)
                    for measure, verdict in measure_changes(scoped_run, task)[:, :2].rows():
                        verdicts[scope, day_count, measure].append(verdict)
    for key, values in sorted(verdicts.items()):
        judged = [value for value in values if not value.startswith("too few")]
        print(*key, sum(value in ("higher", "lower") for value in judged), "of", len(judged))


if __name__ == "__main__":
    print_simulations()
    print_journal(wum.analyse(require_shared_data("logs/journal-2011.log.gz")))
