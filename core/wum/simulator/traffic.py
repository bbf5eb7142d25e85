"""All of a site's traffic, in order of time."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import polars as pl

from wum.jit.types import FloatArray
from wum.simulator.browser import simulate_browsers
from wum.simulator.log import COLUMNS
from wum.simulator.robots import simulate_robots
from wum.simulator.site import Site

START = datetime(2025, 3, 3, tzinfo=UTC)
VISITS_PER_BATCH = 25_000
SECONDS_PER_HOUR = 3600


def simulate(
    site: Site, visits: int, seed: int = 0, start: datetime = START, days: int = 28
) -> Iterator[pl.DataFrame]:
    """Yield the requests of `visits` visits by people, and those of robots, in time order.

    Batches hold the log's fields and the ground truth:

    - `actor`: person, declared-bot, disguised-bot, browser-bot, scanner, feed-reader or editor.
      A disguised bot has a browser's agent. A browser bot also loads assets.
    - `kind`: page, asset, redirect, prefetch, reload, broken, robots-txt, probe, feed or admin.
      With a checkout, also conversion, form-error, and spam, whose actor is spam-bot.
    - `visit`: people's are numbered from 0, and all others after them.
    - `page`: the canonical path of a page view.
    - `clicked_from`: the page whose link a person followed to `page`; null for an entry.
    - `channel` and `device`: those of a person's visit.

    A click on a prefetched page is served from the cache, so its prefetch carries its `page` and
    `clicked_from`. As in a real log, visits in progress at the end are truncated.
    """
    if visits < 0 or days < 1:
        raise ValueError("a log needs 0 or more visits, and 1 or more days")
    rng = np.random.default_rng(seed)
    hours = np.arange(24 * days + 1, dtype=np.float64)
    hour_timestamps = start.timestamp() + SECONDS_PER_HOUR * hours
    visits_by_hour = visits * _compute_cumulative_arrivals(hour_timestamps)
    pending_requests = pl.DataFrame(schema=COLUMNS)
    for start_index in range(0, visits, VISITS_PER_BATCH):
        end_index = min(start_index + VISITS_PER_BATCH, visits)
        window_start, window_end = np.interp(
            [start_index, end_index], visits_by_hour, hour_timestamps
        )
        visit_ids = np.arange(start_index, end_index)
        arrivals = np.sort(rng.uniform(start_index, end_index, len(visit_ids)))
        start_times = np.interp(arrivals, visits_by_hour, hour_timestamps)
        human_requests = simulate_browsers(site, visit_ids, start_times, rng)
        robot_requests = simulate_robots(
            site, visits, (hour_timestamps[0], hour_timestamps[-1]), (window_start, window_end), rng
        )
        requests = pl.concat([pending_requests, *human_requests, *robot_requests])
        requests = requests.sort("time", maintain_order=True)
        # Buffer the requests after `window_end`, since the next batch may have earlier ones.
        ready_count = int((requests["time"].dt.epoch("ms") < int(window_end * 1000)).sum())
        pending_requests = requests[ready_count:]
        yield requests[:ready_count]


def _compute_cumulative_arrivals(hour_timestamps: FloatArray) -> FloatArray:
    """Return the cumulative share of visits. The rate peaks at 14:00 and is lower at weekends."""
    day, hour = np.divmod(hour_timestamps[:-1] / SECONDS_PER_HOUR, 24)
    is_weekend = (day + 3) % 7 >= 5  # The epoch was a Thursday.
    rate = (1 + 0.75 * np.cos((hour - 14) * np.pi / 12)) * np.where(is_weekend, 0.6, 1)
    cumulative: FloatArray = np.concatenate([[0], rate.cumsum()])
    return cumulative / float(cumulative.max())
