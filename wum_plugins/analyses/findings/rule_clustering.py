"""Greedy clustering of rules that share pages or sessions."""

import numpy as np
import polars as pl

import wum
from wum.jit.types import IntArray
from wum_plugins.analyses.findings.rule_sides import SIDES, SideIndex
from wum_plugins.common.itemset_search import ItemsetMatches
from wum_plugins.common.session_arrays import SessionArrays

UNCLUSTERED = -1


def cluster_rules(
    rules: pl.DataFrame, matches: ItemsetMatches, sessions: SessionArrays, limit: int, run: wum.Run
) -> IntArray:
    """Return the row of each rule's cluster leader, for at most `limit` clusters.

    `rules` must be sorted by rank. A rule joins the cluster of a higher-ranked rule if they share a
    page on both sides, or at least half of their sessions.
    """
    itemset_ids, is_unexpected = rules["itemset_id"].to_numpy(), rules["unexpected"].to_numpy()
    supports = matches.session_counts[itemset_ids]
    left_index, right_index = (SideIndex(rules, side, run) for side in SIDES)
    leader_rows = np.full(len(rules), UNCLUSTERED)
    for _ in range(limit):
        if not (is_unclustered := leader_rows == UNCLUSTERED).any():
            break
        leader_row = int(is_unclustered.argmax())
        leader_sessions = sessions.session_ids[matches.get_end_rows(itemset_ids[leader_row])]
        overlap_counts = matches.count_in_sessions(leader_sessions)[itemset_ids]
        left_pages = left_index.get_pages(leader_row)
        right_pages = right_index.get_pages(leader_row)
        same_left, swapped_left = map(left_index.match_rules, (left_pages, right_pages))
        same_right, swapped_right = map(right_index.match_rules, (right_pages, left_pages))
        shares_pages = (same_left & same_right) | (swapped_left & swapped_right)
        # Overlap is relative to the smaller support if the rule is unexpected or shares a page, and
        # otherwise to the larger. An expected rule under an unexpected leader uses its own support.
        is_related = same_left | same_right | swapped_left | swapped_right | is_unexpected
        is_same_class = is_unexpected == is_unexpected[leader_row]
        min_supports = np.where(is_same_class, supports.clip(max=supports[leader_row]), supports)
        max_supports = supports.clip(min=supports[leader_row])
        shares_sessions = 2 * overlap_counts >= np.where(is_related, min_supports, max_supports)
        leader_rows[is_unclustered & (shares_pages | shares_sessions)] = leader_row
    return leader_rows
