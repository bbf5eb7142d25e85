"""False alarms and detection rates of gaps and trends, on pairs of consecutive weeks.

Run as `python -m benchmarks.trends`, with tests/ on the Python path.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from support import capture_marked_rows, require_shared_data
from wum_plugins.analyses.changes.trend import detect_change
from wum_plugins.common.coverage import find_gaps, merge_hours, summarise_hours
from wum_plugins.common.periods import list_covered_dates

DAY, WEEK = timedelta(days=1), timedelta(weeks=1)
MONDAY = datetime(2024, 3, 4, tzinfo=UTC)
TRIAL_COUNT = 50
DAILY_SIGMA = 0.15
HOUR_WEIGHTS = np.array([0.03] * 7 + [1] * 11 + [0.4] * 6)
WEEKDAY_WEIGHTS = np.array([1] * 5 + [0.3] * 2)


def simulate_hits(rng, daily_visitors, daily_bots, growth=1):
    """Return two weeks of hits. A person makes a request, and two more that have it as parent."""

    def sample_seconds(daily_count, day_weights, hour_weights):
        day_rates = daily_count * day_weights * rng.lognormal(0, DAILY_SIGMA, 14)
        counts = rng.poisson(np.outer(day_rates, hour_weights / hour_weights.sum())).ravel()
        return np.repeat(np.arange(14 * 24) * 3600, counts) + rng.integers(0, 3600, counts.sum())

    day_weights = np.outer([1, growth], WEEKDAY_WEIGHTS / WEEKDAY_WEIGHTS.mean()).ravel()
    people = sample_seconds(daily_visitors, day_weights, HOUR_WEIGHTS)
    bots = sample_seconds(daily_bots, np.ones(14), np.ones(24))
    is_bot = pl.col("visitor") >= len(people)
    first_hit = pl.col("hit").min().over("visitor")
    return (
        pl.DataFrame({"second": np.append(people, bots)})
        .with_row_index("visitor")
        .select(pl.all().repeat_by(pl.when(is_bot).then(1).otherwise(3)).explode())
        .with_row_index("hit")
        .with_columns(
            time=pl.lit(MONDAY) + pl.duration(seconds="second"),
            internal=pl.col("hit") > first_hit,
            parent=pl.when(pl.col("hit") > first_hit).then(first_hit),
        )
        .with_columns(
            role=pl.when(is_bot).then(pl.lit("bot")).when("internal").then(pl.lit("asset"))
        )
    )


def remove_hits(hits, rng, start, fault):
    """Return `hits` with a `fault` on two consecutive days of the second week."""
    since = start + WEEK + DAY * int(rng.integers(6))
    is_affected = pl.col("time").is_between(since, since + 2 * DAY, closed="left")
    is_lost = {
        "none": pl.lit(False),
        "two days": pl.lit(True),
        "half the requests": pl.col("hit").hash(1) % 2 == 0,
        "half the visitors": pl.col("visitor").rank("dense").hash(1) % 2 == 0,
    }[fault]
    hits = hits.filter(~(is_affected & is_lost))
    parent = pl.col("parent")
    return hits.with_columns(pl.when(parent.is_in(pl.col("hit").implode())).then(parent))


def judge_weeks(hits, start):
    """Return whether the two weeks from `start` have a gap, and the sign of their trend."""
    span = start, start + 2 * WEEK
    gaps = find_gaps(merge_hours([summarise_hours(hits)]), span, "UTC")
    covered_dates = list_covered_dates(span, span, gaps, "UTC")
    dates = [day for day in covered_dates if day - WEEK in covered_dates]
    people = hits.filter(pl.col("role").is_null()).group_by(pl.col("time").dt.date())
    counts = dict(people.agg(pl.n_unique("visitor")).rows())
    before, now = (
        np.array([counts.get(day - offset, 0) for day in dates]) for offset in (WEEK, timedelta())
    )
    return len(gaps) > 0, detect_change(before, now)


def format_rates(name, samples, rng):
    """Return a row with the rates of gaps and of trends in `samples`, for each fault."""
    cells = []
    for fault in ("none", "two days", "half the requests", "half the visitors"):
        results = [
            judge_weeks(remove_hits(hits, rng, start, fault), start) for hits, start in samples
        ]
        cells.append(" / ".join(f"{rate:.0%}" for rate in np.abs(results).mean(axis=0)))
    return f"| {name} | {len(samples)} | {' | '.join(cells)} |"


def split_into_week_pairs(hits):
    starts = hits["time"].dt.truncate("1w").unique().sort()[1:-2]
    hits = hits.select("visitor", "time", "role", "internal", "parent", "hit")
    return [
        (hits.filter(pl.col("time").is_between(start - DAY, start + 2 * WEEK)), start)
        for start in starts
    ]


def main():
    rng = np.random.default_rng(0)
    print("Pairs with a gap / with a trend")
    print("| Log | Pairs | Intact | Two days cut | Half their requests | Half their visitors |")
    for visitor_count, bot_count in [(10, 0), (100, 0), (100, 100), (1000, 1000)]:
        samples = [
            (simulate_hits(rng, visitor_count, bot_count), MONDAY) for _ in range(TRIAL_COUNT)
        ]
        print(format_rates(f"{visitor_count} visitors, {bot_count} bots a day", samples, rng))
    hits, _ = capture_marked_rows(require_shared_data("logs/journal-2011.log.gz"))
    print(format_rates("journal-2011", split_into_week_pairs(hits), rng))
    print("Trends detected, by growth")
    for visitor_count in (10, 100):
        for growth in (1.25, 1.5, 2):
            samples = (simulate_hits(rng, visitor_count, 0, growth) for _ in range(TRIAL_COUNT))
            rate = np.mean([judge_weeks(hits, MONDAY)[1] > 0 for hits in samples])
            print(f"| {visitor_count} visitors a day | {growth} | {rate:.0%} |")


if __name__ == "__main__":
    main()
