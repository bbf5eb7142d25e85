"""Simulated sites that differ in their links, their dwell times and their seekers."""

from dataclasses import replace

import numpy as np

from wum.simulator import Site


def replace_links(site, links, rng):
    """Return `site` with the `links` between page ids, except those on its PDFs."""
    is_file = (site.catalogue["section"] == "files").to_numpy()
    source, target = np.array(sorted(links)).T
    is_kept = (source != target) & ~is_file[source]
    weights = rng.lognormal(0, 0.8, is_kept.sum())
    return replace(site, graph=site.graph.replace_links(source[is_kept], target[is_kept], weights))


def list_tree_links(page_count, branching, menu_size):
    """Return the links between parents and children, and to the first `menu_size` pages."""
    down_links = {((page - 1) // branching, page) for page in range(1, page_count)}
    menu_links = {(page, item) for page in range(page_count) for item in range(menu_size)}
    return down_links | {(child, parent) for parent, child in down_links} | menu_links


def vary_dwell_times(site, rng, index_page_count):
    """Give each page and each visit its own dwell time. Everyone leaves an index page sooner."""
    factors = rng.lognormal(0, 0.4, len(site.pages))
    factors[:index_page_count] *= 0.5
    return replace(site, dwell_factors=factors, pace_deviation=0.4)


def make_shop(seed):
    """The simulator's own site: a menu, listings and related pages."""
    return Site.generate(seed, habits=0).add_seekers(seed=seed)


def make_manual(seed):
    """A tree with four children per page."""
    rng = np.random.default_rng(seed)
    site = replace_links(Site.generate(seed, habits=0), list_tree_links(120, 4, 1), rng)
    return vary_dwell_times(site, rng, 30).add_seekers(seed=seed)


def make_wiki(seed):
    """150 pages with random cross-references, many goals, and seekers who often get lost."""
    rng = np.random.default_rng(seed)
    references = {(page, int(other)) for page in range(150) for other in rng.choice(150, 3)}
    site = Site.generate(seed, pages=150, habits=0)
    site = replace_links(site, references | list_tree_links(150, 10, 1), rng)
    site = vary_dwell_times(site, rng, 1).add_seekers(25, 0.4, seed)
    return replace(site, seekers=replace(site.seekers, accuracy=0.6, give_up_probability=0.1))


def make_council(seed):
    """A wide tree with a menu, on which most visitors seek and seekers are hardly faster."""
    rng = np.random.default_rng(seed)
    site = replace_links(Site.generate(seed, 150, habits=0), list_tree_links(150, 7, 8), rng)
    site = vary_dwell_times(site, rng, 22).add_seekers(20, 0.6, seed)
    return replace(site, seekers=replace(site.seekers, dwell_factor=0.6, goal_dwell_factor=1))


def make_brochure(seed):
    """40 pages in a tree with a small menu, and few seekers."""
    rng = np.random.default_rng(seed)
    site = replace_links(Site.generate(seed, 40, habits=0), list_tree_links(40, 3, 4), rng)
    return vary_dwell_times(site, rng, 13).add_seekers(8, 0.15, seed)


TUNING_SHAPES = {"shop": make_shop, "manual": make_manual, "wiki": make_wiki}
HELD_OUT_SHAPES = {"council": make_council, "brochure": make_brochure}
