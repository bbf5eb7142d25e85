"""The links between numbered pages, as a first-order Markov chain."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wum.jit.types import BoolArray, FloatArray, Int64Array


@dataclass(frozen=True, eq=False)
class LinkGraph:
    # One value per link, sorted by source. The click probabilities of a source sum to 1.
    source: Int64Array
    target: Int64Array
    click_probability: FloatArray
    # One value per page.
    entry_probability: FloatArray
    exit_probability: FloatArray

    @cached_property
    def is_dead_end(self) -> BoolArray:
        return np.isin(np.arange(len(self.entry_probability)), self.source, invert=True)

    @cached_property
    def _cumulative_probability(self) -> FloatArray:
        return np.concatenate([[0], np.cumsum(self.click_probability)])

    def get_targets(self, page: int) -> Int64Array:
        start_index, end_index = np.searchsorted(self.source, [page, page + 1])
        return self.target[start_index:end_index]

    def replace_links(self, source: Int64Array, target: Int64Array, weight: FloatArray) -> Self:
        """Return a graph of these links, whose click probabilities are proportional to `weight`."""
        order = np.lexsort([target, source])
        probability = weight / np.bincount(source, weight)[source]
        return replace(
            self, source=source[order], target=target[order], click_probability=probability[order]
        )

    def add_link(self, source: int, target: int) -> Self:
        """Return a graph with this link, which has the mean click probability of its source."""
        targets = self.get_targets(source)
        if target in targets:
            return self
        return self.replace_links(
            np.append(self.source, source),
            np.append(self.target, target),
            np.append(self.click_probability, 1 / max(len(targets), 1)),
        )

    def compute_distances(self, goal: int) -> FloatArray:
        """Return the fewest clicks from each page to `goal`, or infinity if there is no path."""
        distances = np.full(len(self.entry_probability), np.inf)
        frontier, distance = np.array([goal]), 0
        while len(frontier):
            distances[frontier] = distance
            is_next = (distances[self.target] == distance) & np.isinf(distances[self.source])
            frontier, distance = self.source[is_next], distance + 1
        return distances

    def select_approaching_links(self, distances: FloatArray) -> Self:
        """Return the graph of the links that reduce `distances`."""
        is_kept = distances[self.target] < distances[self.source]
        return self.replace_links(
            self.source[is_kept], self.target[is_kept], self.click_probability[is_kept]
        )

    def sample_clicks(self, pages: Int64Array, rng: np.random.Generator) -> Int64Array:
        """Return the target of one random link on each of `pages`. Each must have a link."""
        start_index, end_index = np.searchsorted(self.source, [pages, pages + 1])
        boundaries = self._cumulative_probability
        random_values = boundaries[start_index] + rng.random(len(pages))
        link_indices = np.searchsorted(boundaries, random_values, side="right") - 1
        link_indices = np.minimum(link_indices, end_index - 1)  # Rounding may overshoot.
        targets: Int64Array = self.target[link_indices]
        return targets

    def sample_walks(
        self, pages: Int64Array, click_count: int, rng: np.random.Generator
    ) -> Int64Array:
        """Return a row with a random walk from each of `pages`. Walks never enter a dead end."""
        steps = [pages]
        for _ in range(click_count):
            next_pages = self.sample_clicks(steps[-1], rng)
            steps.append(np.where(self.is_dead_end[next_pages], steps[-1], next_pages))
        return np.column_stack(steps)

    def estimate_clicks_per_visit(self) -> FloatArray:
        """Estimate how often a visit takes each link, from its first twenty clicks."""
        transition_probability = (1 - self.exit_probability[self.source]) * self.click_probability
        expected_clicks = np.zeros(len(transition_probability))
        page_probability = self.entry_probability
        for _ in range(20):
            flow = page_probability[self.source] * transition_probability
            expected_clicks += flow
            page_probability = np.bincount(self.target, flow, len(page_probability)).astype(float)
        return expected_clicks
