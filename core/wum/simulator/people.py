"""People's navigation: a random walk over the links, with Back, tabs, habits and goals."""

import numpy as np
import polars as pl

from wum.jit.types import Int64Array
from wum.simulator.seekers import GoalTracker
from wum.simulator.segments import SegmentOverrides
from wum.simulator.site import Site

MAX_VIEWS_PER_VISIT = 60
BACKTRACK_PROBABILITY = 0.33  # The probability that the next click is on an earlier page.
TAB_SHARE = 0.3  # The share of backtracks that use a tab instead of the Back button.
HABIT_PROBABILITY = 0.5
MAX_DWELL_SECONDS = 20 * 60
NO_PAGE = -1


def simulate_walks(site: Site, arrivals: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Simulate all `arrivals` in lockstep, and return their page views, each visit's in order.

    `visit_index` numbers the visit from 0, `number` is the page and `source` the page clicked on.
    `depth` counts the clicks from the entry, less those undone. `elapsed` and `dwell` are seconds.
    """
    graph, visit_count = site.graph, len(arrivals)
    scripted_pages, triggers = _build_habit_script(site)
    history = np.empty((visit_count, MAX_VIEWS_PER_VISIT + 1), np.int64)
    visit_index, elapsed_seconds = np.arange(visit_count), np.zeros(visit_count)
    depth, cursor = np.zeros((2, visit_count), np.int64)
    page = rng.choice(len(site.pages), visit_count, p=graph.entry_probability)
    source = np.full(visit_count, NO_PAGE)
    # With a separate generator, these draws do not affect a site that has no seekers.
    [seeker_rng] = rng.spawn(1)
    paces = seeker_rng.lognormal(0, site.pace_deviation, visit_count)
    page_factors = np.ones(len(site.pages)) if site.dwell_factors is None else site.dwell_factors
    goals = GoalTracker(site.seekers, graph, visit_count, seeker_rng)
    goals.choose_entries(page)
    segments = SegmentOverrides(site.differences, site.pages, arrivals, rng)
    segments.override_entries(page)
    steps = []
    for _ in range(MAX_VIEWS_PER_VISIT):
        active_count = len(visit_index)
        history[visit_index, depth] = page
        is_unscripted, is_dead_end = scripted_pages[cursor] == NO_PAGE, graph.is_dead_end[page]
        was_seeking = goals.is_seeking
        goal_factors, seeker_exits, seeker_goes_back = goals.view_pages(page)
        is_seeking = goals.is_seeking
        chooses_backtrack = rng.random(active_count) < BACKTRACK_PROBABILITY
        chooses_backtrack[is_seeking] = seeker_goes_back[is_seeking]
        is_backtracking = is_unscripted & (depth > 0) & (is_dead_end | chooses_backtrack)
        opens_tab = is_backtracking & (rng.random(active_count) < TAB_SHARE)
        dwell_factors = goal_factors * page_factors[page] * paces[visit_index]
        reading_seconds = 1 + dwell_factors * rng.lognormal(3.1, 1.1, active_count)
        reading_seconds = np.minimum(reading_seconds, MAX_DWELL_SECONDS)
        dwell_seconds = np.where(opens_tab, rng.uniform(1, 6, active_count), reading_seconds)
        view = {"visit_index": visit_index, "number": page, "source": source, "depth": depth}
        steps.append(pl.DataFrame(view | {"elapsed": elapsed_seconds, "dwell": dwell_seconds}))

        chooses_exit = rng.random(active_count) < graph.exit_probability[page]
        chooses_exit[was_seeking] = seeker_exits[was_seeking]
        is_exiting = chooses_exit | (is_dead_end & ~is_backtracking)
        is_continuing = ~(is_unscripted & is_exiting) & ~segments.sample_exits(visit_index, page)
        if not is_continuing.any():
            break
        backtrack_depth = np.where(opens_tab | is_seeking, 1, rng.geometric(0.8, active_count))
        backtrack_depth *= is_backtracking
        visit_index = visit_index[is_continuing]
        cursor = cursor[is_continuing]
        is_unscripted = is_unscripted[is_continuing]
        depth = np.maximum(depth - backtrack_depth, 0)[is_continuing]
        elapsed_seconds = (elapsed_seconds + dwell_seconds)[is_continuing]

        previous_page = np.where(is_backtracking, NO_PAGE, source)[is_continuing]
        source = history[visit_index, depth]
        page = np.where(is_unscripted, graph.sample_clicks(source, rng), scripted_pages[cursor])
        goals.choose_clicks(is_continuing, source, page)
        segments.override_clicks(visit_index, previous_page, source, page)
        depth, cursor = depth + 1, cursor + ~is_unscripted
        may_start = is_unscripted & (rng.random(len(visit_index)) < HABIT_PROBABILITY)
        may_start &= ~goals.is_seeking
        for left_source, left_target, route_offsets in triggers:
            is_starting = may_start & (source == left_source) & (page == left_target)
            cursor[is_starting] = rng.choice(route_offsets, is_starting.sum())
    return pl.concat(steps, rechunk=True).with_columns(pl.col("source").replace(NO_PAGE, None))


def _build_habit_script(site: Site) -> tuple[Int64Array, list[tuple[int, int, list[int]]]]:
    """Return all habits' routes concatenated, and their offsets for each triggering step."""
    scripted_pages, triggers = [NO_PAGE], []
    for habit in site.habits:
        route_offsets = []
        for detour in habit.detours:
            route_offsets.append(len(scripted_pages))
            scripted_pages += [*map(site.pages.index, detour + habit.right), NO_PAGE]
        left_source, left_target = map(site.pages.index, habit.left)
        triggers.append((left_source, left_target, route_offsets))
    return np.array(scripted_pages), triggers
