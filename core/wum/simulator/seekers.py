"""Seekers: visitors who look for one page, with wrong turns, Back navigation and giving up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wum.jit.types import BoolArray, FloatArray, Int64Array
from wum.simulator.graph import LinkGraph

NO_GOAL = -1


@dataclass(frozen=True, eq=False)
class Seekers:
    """The pages that seekers look for, and how they navigate. At its goal, a seeker may browse."""

    goals: Int64Array
    """The page of each goal."""
    visit_shares: FloatArray
    """The share of all visits that seek each goal."""
    entry_probability: FloatArray
    """A row per goal, and a column per page."""

    accuracy: float = 0.75
    """The probability of choosing a link on a shortest path. Otherwise the click is a browser's."""
    back_probability: float = 0.7
    """The probability of going Back after a click that led no closer to the goal."""
    give_up_probability: float = 0.06
    """The probability of leaving the site, on each page before the goal."""
    goal_exit_probability: float = 0.5
    dwell_factor: float = 0.45
    goal_dwell_factor: float = 1.5
    """The dwell times before the goal and on it, relative to a browsing visitor's on that page."""

    @classmethod
    def generate(cls, graph: LinkGraph, goal_count: int, share: float, seed: int) -> Self:
        """Draw goals of Zipf-distributed demand, which together have `share` of the visits.

        Up to 70% of a goal's seekers enter on one page, such as a search engine's top result.
        """
        rng, page_count = np.random.default_rng([seed, goal_count]), len(graph.entry_probability)
        goals = rng.choice(np.arange(1, page_count), goal_count, replace=False)
        entry_weights = np.tile(graph.entry_probability * ~graph.is_dead_end, (goal_count, 1))
        for weights, goal in zip(entry_weights, goals, strict=True):
            weights[goal] = 0
            weights /= weights.sum()
            main_entry, main_share = rng.choice(page_count, p=weights), rng.uniform(0, 0.7)
            weights *= 1 - main_share
            weights[main_entry] += main_share
        demand = 1 / np.arange(2, goal_count + 2)
        return cls(goals, share * (demand / demand.sum()), entry_weights)


class GoalTracker:
    """The goal of each active visit in a lockstep simulation. Without `seekers`, none has one."""

    def __init__(
        self, seekers: Seekers | None, graph: LinkGraph, visit_count: int, rng: np.random.Generator
    ) -> None:
        self._seekers = seekers = seekers or Seekers.generate(graph, goal_count=0, share=0, seed=0)
        self._graph, self._rng = graph, rng
        self._distances = np.array([graph.compute_distances(goal) for goal in seekers.goals])
        shares = [max(1 - seekers.visit_shares.sum(), 0), *seekers.visit_shares]
        self._goal_indices = rng.choice(len(shares), visit_count, p=shares) + NO_GOAL
        self._is_wrong_turn = np.zeros(visit_count, bool)

    @property
    def is_seeking(self) -> BoolArray:
        is_seeking: BoolArray = self._goal_indices != NO_GOAL
        return is_seeking

    def choose_entries(self, pages: Int64Array) -> None:
        """Overwrite the entry `pages` of the seekers."""
        for index, probabilities in enumerate(self._seekers.entry_probability):
            rows = np.flatnonzero(self._goal_indices == index)
            pages[rows] = self._rng.choice(len(probabilities), len(rows), p=probabilities)

    def view_pages(self, pages: Int64Array) -> tuple[FloatArray, BoolArray, BoolArray]:
        """Return each visit's dwell factor on `pages`, whether it exits, and whether it goes Back.

        A visit that is on its goal stops seeking.
        """
        seekers, was_seeking = self._seekers, self.is_seeking
        is_goal = pages == np.append(seekers.goals, NO_GOAL)[self._goal_indices]
        self._goal_indices[is_goal] = NO_GOAL
        states = [is_goal, was_seeking]
        dwell_factors = np.select(states, [seekers.goal_dwell_factor, seekers.dwell_factor], 1)
        exit_rates = np.select(states, [seekers.goal_exit_probability, seekers.give_up_probability])
        exit_values, back_values = self._rng.random((2, len(pages)))
        goes_back = self._is_wrong_turn & (back_values < seekers.back_probability)
        return dwell_factors, exit_values < exit_rates, goes_back

    def choose_clicks(
        self, is_continuing: BoolArray, sources: Int64Array, pages: Int64Array
    ) -> None:
        """Keep the visits that continue, and overwrite the `pages` that accurate seekers click."""
        self._goal_indices = self._goal_indices[is_continuing]
        self._is_wrong_turn = np.zeros(len(pages), bool)
        is_accurate = self._rng.random(len(pages)) < self._seekers.accuracy
        for index, distances in enumerate(self._distances):
            has_goal = self._goal_indices == index
            rows = np.flatnonzero(has_goal & is_accurate)
            shortest_paths = self._graph.select_approaching_links(distances)
            pages[rows] = shortest_paths.sample_clicks(sources[rows], self._rng)
            self._is_wrong_turn |= has_goal & (distances[pages] >= distances[sources])
