"""Habits: injected navigation patterns that the link graph does not explain."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wum.simulator.graph import LinkGraph

LEFT_CLICKS_PER_VISIT = 0.005
DETOUR_COUNT = 3


@dataclass(frozen=True)
class Habit:
    """A pattern in which `right` (C D) often follows `left` (A B), though B has no link to C."""

    left: tuple[str, ...]
    right: tuple[str, ...]
    detours: tuple[tuple[str, ...], ...]
    """The alternative paths from B to C, each as its intermediate pages."""


def find_habits(
    pages: list[str], graph: LinkGraph, menu_page_ids: range, rng: np.random.Generator
) -> Iterator[Habit]:
    """Yield habits on moderately used links, no two with a page of `left` or `right` in common."""

    def to_paths(*page_ids: int) -> tuple[str, ...]:
        return tuple(pages[page_id] for page_id in page_ids)

    excluded_pages = {*menu_page_ids, *np.flatnonzero(graph.is_dead_end).tolist()}
    deviations = abs(graph.estimate_clicks_per_visit() - LEFT_CLICKS_PER_VISIT)
    for link_index in np.argsort(deviations, kind="stable"):
        left_source, left_target = int(graph.source[link_index]), int(graph.target[link_index])
        if left_source in excluded_pages or left_target in excluded_pages:
            continue
        for right_source, detours in _sample_detours(graph, left_source, left_target, rng).items():
            unusable_pages = excluded_pages.union([left_source, left_target], *detours)
            targets = graph.get_targets(right_source).tolist()
            next_pages = [page for page in targets if page not in unusable_pages]
            if right_source not in unusable_pages and next_pages and len(detours) == DETOUR_COUNT:
                right_target = rng.choice(next_pages)
                excluded_pages |= {left_source, left_target, right_source, right_target}
                yield Habit(
                    to_paths(left_source, left_target),
                    to_paths(right_source, right_target),
                    tuple(to_paths(*route) for route in detours),
                )
                break


def _sample_detours(
    graph: LinkGraph, left_source: int, left_target: int, rng: np.random.Generator
) -> dict[int, list[list[int]]]:
    """Sample routes of two to four clicks from `left_target` to pages it does not link to."""
    linked_pages = set(graph.get_targets(left_target).tolist())
    detours_by_target: dict[int, list[list[int]]] = defaultdict(list)
    for walk in graph.sample_walks(np.full(1000, left_target), 4, rng).tolist():
        *intermediate_pages, right_source = route = walk[1 : rng.integers(3, 6)]
        has_no_loop = len({left_source, left_target, *route}) == len(route) + 2
        if has_no_loop and right_source not in linked_pages:
            detours = detours_by_target[right_source]
            if len(detours) < DETOUR_COUNT and intermediate_pages not in detours:
                detours.append(intermediate_pages)
    return detours_by_target
