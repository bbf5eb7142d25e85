"""Measure the suggested links: the clicks that they save, and whether they were really missing.

Run as `python -m benchmarks.links`, with tests/ on the Python path.
"""

import io
from dataclasses import replace

import numpy as np
import polars as pl

import wum
from benchmarks.site_shapes import HELD_OUT_SHAPES, TUNING_SHAPES
from support import SHARED
from wum.simulator import format_log, simulate
from wum.simulator.people import simulate_walks

SEEDS = range(200, 203)
LINK_COUNT = 5
LOGGED_VISITS, MEASURED_SEEKERS = 20_000, 100_000
SHORTLIST_SIZE = 8


def suggest_links(site, seed, visit_count=LOGGED_VISITS):
    log = io.BytesIO(format_log(pl.concat(simulate(site, visit_count, seed))))
    run = wum.analyse(log, analyses=["links"], max_length=1)
    return run["links"].select("source", "target").rows()


def count_seeker_clicks(site, seeker_count):
    """Simulate only the seekers of `site`, and count their clicks until they arrive or give up."""
    shares = site.seekers.visit_shares
    seekers = replace(site.seekers, visit_shares=shares / shares.sum(), goal_exit_probability=1)
    arrivals = pl.DataFrame(height=seeker_count)
    views = simulate_walks(replace(site, seekers=seekers), arrivals, np.random.default_rng(0))
    return views["source"].count()


def make_transition_matrix(graph):
    matrix = np.zeros((len(graph.entry_probability),) * 2)
    matrix[graph.source, graph.target] = graph.click_probability
    return matrix


def solve_goals(site):
    """Solve the seekers' Markov chain for each goal. A state is the page of the next click.

    Yield, by page, the distance, the expected clicks on it per visit, and the remaining clicks.
    """
    graph, seekers = site.graph, site.seekers
    random_clicks = make_transition_matrix(graph)
    stay_probability = 1 - seekers.give_up_probability
    goal_rows = zip(seekers.goals, seekers.visit_shares, seekers.entry_probability, strict=True)
    for goal, share, entry_probability in goal_rows:
        distances = graph.compute_distances(goal)
        accurate_clicks = make_transition_matrix(graph.select_approaching_links(distances))
        clicks = seekers.accuracy * accurate_clicks + (1 - seekers.accuracy) * random_clicks
        clicks[:, goal] = 0
        back_probability = seekers.back_probability * (distances >= distances[:, None])
        back_clicks = clicks * np.maximum(back_probability, graph.is_dead_end)
        transitions = stay_probability * (clicks - back_clicks + np.diag(back_clicks.sum(1)))
        fundamental_matrix = np.linalg.inv(np.eye(len(clicks)) - transitions)
        remaining_clicks = fundamental_matrix.sum(1)
        remaining_clicks[goal] = 0
        page_clicks = share * stay_probability * entry_probability @ fundamental_matrix
        yield distances, page_clicks, remaining_clicks


def compute_expected_clicks(site):
    """Return the expected clicks of seekers per visit."""
    return sum(page_clicks.sum() for _, page_clicks, _ in solve_goals(site))


def find_best_link(site):
    """Estimate the gain of every pair of pages, and solve the model for the most promising."""
    gains = sum(
        page_clicks[:, None]
        * (remaining_clicks[:, None] - 1 - remaining_clicks).clip(0)
        * (distances < distances[:, None])
        for distances, page_clicks, remaining_clicks in solve_goals(site)
    )
    gains[site.graph.source, site.graph.target] = 0
    pairs = (divmod(index, len(gains)) for index in np.argsort(-gains, None)[:SHORTLIST_SIZE])
    links = [(site.pages[source], site.pages[target]) for source, target in pairs]
    return min(links, key=lambda link: compute_expected_clicks(site.add_links([link])))


def find_best_links(site):
    """Choose LINK_COUNT links greedily, and then choose each again given the others."""
    links = []
    for _ in range(2 * LINK_COUNT):
        links = links[1 - LINK_COUNT :]
        links.append(find_best_link(site.add_links(links)))
    return links


def measure_savings(site, links, seeker_count=MEASURED_SEEKERS):
    """Return the clicks that the top `links` save, as a share of what the best links save."""
    clicks_before, clicks_with_top, clicks_with_best = (
        count_seeker_clicks(site.add_links(added_links), seeker_count)
        for added_links in ([], links[:LINK_COUNT], find_best_links(site))
    )
    return (clicks_before - clicks_with_top) / (clicks_before - clicks_with_best)


def measure_intervention(site, seed):
    links = suggest_links(site, seed)
    return {
        "share of best": measure_savings(site, links),
        "suggested": len(links),
        "existing": len(site.links.intersection(links)),
        "not a goal": sum(site.pages.index(page) not in site.seekers.goals for _, page in links),
        "if all browse": len(suggest_links(replace(site, seekers=None), seed)),
    }


def measure_half_split(name):
    """Return the links suggested from the first half of the sessions, and those clicked later."""
    if name == "nasa-july":
        run = wum.analyse(SHARED / "sessions/nasa-july.txt.gz", format="sessions", analyses=[])
        sessions = run["sessions"]["pages"].to_list()
        first_half = wum.analyse(sessions[: len(sessions) // 2], analyses=["links"])
        second_half = wum.analyse(sessions[len(sessions) // 2 :], analyses=["traffic"])
    else:
        log = SHARED / f"logs/{name}.log.gz"
        middle = wum.analyse(log, analyses=[])["sessions"]["start"].median()
        first_half = wum.analyse(log, until=middle, analyses=["links"])
        second_half = wum.analyse(log, since=middle, analyses=["traffic"])
    links = first_half["links"].select(pl.concat_list("source", "other_sources"), "target")
    links = links.explode("source")
    return len(links), len(links.join(second_half["steps"], ["source", "target"], "semi"))


def main():
    for shape, make_site in (HELD_OUT_SHAPES | TUNING_SHAPES).items():
        for seed in SEEDS:
            print(shape, seed, measure_intervention(make_site(seed), seed), flush=True)
    for name in ["journal-2011", "nasa-1995", "nasa-july"]:
        print("{}: {} suggested, {} clicked later".format(name, *measure_half_split(name)))


if __name__ == "__main__":
    main()
