"""Significance and redundancy tests that need only a rule's support counts."""

import math

import numpy as np
import polars as pl

import wum
from wum.jit.types import UInt64Array
from wum_plugins.analyses.findings.rule_sides import SIDES, explode_pages
from wum_plugins.common.itemset_search import ItemsetMatches
from wum_plugins.common.session_arrays import SessionArrays, compute_offsets, flatten_ids
from wum_plugins.common.statistics import compute_g_statistic, get_critical_value

_SUPPORT_COLUMNS = ("support", "left_support", "right_support")
_JOINT_SUPPORT, _LEFT_SUPPORT, _RIGHT_SUPPORT = map(pl.col, _SUPPORT_COLUMNS)
_MIN_IMPROVEMENT_G = get_critical_value(20)


def compute_association_g(session_count: int, joint_count: pl.Expr = _JOINT_SUPPORT) -> pl.Expr:
    """Return the G statistic for the right side being more frequent given the left side.

    Only `joint_count` of the sessions that have both sides are counted.
    """
    return compute_g_statistic(
        joint_count,
        _LEFT_SUPPORT - _JOINT_SUPPORT + joint_count,
        _RIGHT_SUPPORT - _JOINT_SUPPORT,
        session_count - _LEFT_SUPPORT,
    )


def compute_min_g(run: wum.Run) -> float:
    """Return the critical G, with Bonferroni correction for every pair of mined sequences."""
    pair_count = math.comb(len(run.tables["sequences"]), 2)
    return get_critical_value(max(pair_count, len(run.tables["rules"])))


def add_rule_keys(run: wum.Run) -> pl.DataFrame:
    """Return the rules with a `rule_id`, a hash key per side, and a symmetric `pair_key`."""
    rules, hashes = run.tables["rules"].with_row_index("rule_id"), _hash_sequences(run)
    left_keys, right_keys = (_hash_sides(rules[side], hashes) for side in SIDES)
    return rules.with_columns(
        left_key=left_keys, right_key=right_keys, pair_key=left_keys * right_keys
    )


def _hash_sequences(run: wum.Run) -> UInt64Array:
    """Return a seeded random value for each sequence."""
    sequence_count = len(run.tables["sequences"])
    return np.random.default_rng(0).integers(2**64, size=sequence_count, dtype=np.uint64)


def _hash_sides(sides: pl.Series, hashes: UInt64Array) -> UInt64Array:
    """Return the sum of the `hashes` of each side's sequences, modulo 2**64."""
    offsets = compute_offsets(sides.list.len().to_numpy())
    return np.add.reduceat(hashes[flatten_ids(sides)], offsets[:-1])


def drop_rules_with_repeats(rules: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    """Drop rules that contain a page twice: overlapping sides, reloads and Back navigation.

    Add the columns `itemset`, which is the union of both sides, and `page_count`.
    """
    rules = rules.with_columns(itemset=pl.concat_list(SIDES))
    rows, pages = (column.to_numpy() for column in explode_pages(rules, "itemset", run))
    has_repeat = np.zeros(len(rules), bool)
    has_repeat[rows[wum.firsts(rows, pages) != np.arange(len(rows), dtype=np.uint32)]] = True
    page_counts = np.bincount(rows, minlength=len(rules))
    return rules.with_columns(page_count=page_counts).filter(~has_repeat)


def drop_single_visitor_rules(
    rules: pl.DataFrame, matches: ItemsetMatches, sessions: SessionArrays
) -> pl.DataFrame:
    """Drop rules that have over half of their support from the repeat sessions of one visitor."""

    def count_max_repeats(itemset_id: int) -> int:
        visitor_ids = sessions.visitor_ids[sessions.session_ids[matches.get_end_rows(itemset_id)]]
        return int(np.unique(visitor_ids, return_counts=True)[1].max()) - 1

    suspects = rules.filter(2 * pl.col("visitors") < _JOINT_SUPPORT).select("itemset_id", "support")
    dropped_ids = [
        itemset_id
        for itemset_id, support in suspects.iter_rows()
        if 2 * count_max_repeats(itemset_id) > support
    ]
    return rules.filter(~pl.col("itemset_id").is_in(dropped_ids))


def drop_redundant_rules(
    rules: pl.DataFrame, all_rules: pl.DataFrame, run: wum.Run
) -> pl.DataFrame:
    """Drop `rules` that do not significantly improve on one of `all_rules` with a shorter side."""
    shorter_rules = all_rules.select("pair_key", "left_key", *_SUPPORT_COLUMNS)
    shorter_rules = shorter_rules.select(pl.all().name.prefix("shorter_"))
    key, is_left = pl.col("key"), pl.col("key") == pl.col("shorter_left_key")
    shorter_side_support = (
        pl.when(is_left).then("shorter_left_support").otherwise("shorter_right_support")
    )
    key_deltas = _compute_key_deltas(run)
    for side, other_side in (SIDES, SIDES[::-1]):
        side_support = pl.col(f"{side}_support")
        improvement_g = compute_g_statistic(
            _JOINT_SUPPORT,
            side_support,
            pl.col("shorter_support") - _JOINT_SUPPORT,
            shorter_side_support - side_support,
        )
        redundant_rules = (
            rules.lazy()
            .explode(side, empty_as_null=False)
            .join(key_deltas.lazy(), left_on=side, right_on="sequence")
            .with_columns(key=pl.col(f"{side}_key") + pl.col("key_delta"))
            .join(
                shorter_rules.lazy(),
                left_on=key * pl.col(f"{other_side}_key"),
                right_on="shorter_pair_key",
            )
            .filter(improvement_g < _MIN_IMPROVEMENT_G)
            .select("rule_id")
            .collect()
        )
        rules = rules.filter(~np.isin(rules["rule_id"], redundant_rules["rule_id"], kind="table"))
    return rules


def _compute_key_deltas(run: wum.Run) -> pl.DataFrame:
    """Return the `key_delta` from removing each sequence's first page, last page or all pages."""
    hashes = _hash_sequences(run)
    hashed_sequences = run.tables["sequences"].select("pages").with_columns(hash=hashes)
    sequences, pages = hashed_sequences.with_row_index("sequence"), pl.col("pages").list
    trim_expressions = (pages.slice(1), pages.head(pages.len() - 1))
    trimmed_sequences = pl.concat(
        sequences.with_columns(expression) for expression in trim_expressions
    ).join(hashed_sequences, "pages")
    removed_sequences = sequences.with_columns(hash_right=pl.lit(0, pl.UInt64))
    key_delta = pl.col("hash_right") - pl.col("hash")
    return pl.concat([trimmed_sequences, removed_sequences]).select("sequence", key_delta=key_delta)
