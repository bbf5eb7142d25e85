"""The columns of the `findings` table: confidence interval, page orders and variants."""

import numpy as np
import polars as pl

import wum
from wum.jit.types import BoolArray, Int32Array, Int64Array, UInt32Array, int64
from wum_plugins.analyses.findings.rule_sides import SIDES, SideIndex
from wum_plugins.common.itemset_search import ItemsetMatches
from wum_plugins.common.rule_measures import CONFIDENCE
from wum_plugins.common.session_arrays import SessionArrays
from wum_plugins.common.statistics import compute_wilson_interval

MAX_LIST_LENGTH = 10
"""The maximum number of variants, and of page orders, in one finding."""

_ORDER_TYPE = pl.Struct({"pages": pl.List(pl.String), "sessions": pl.UInt32})
_ORDERS_SCHEMA = pl.Schema(
    {"orders": pl.List(_ORDER_TYPE), "order_count": pl.UInt32(), "left_first": pl.Float64()}
)
_HASH_MULTIPLIER = 0x5851F42D4C957F2D


def build_findings(
    clustered_rules: pl.DataFrame,
    all_rules: pl.DataFrame,
    matches: ItemsetMatches,
    sessions: SessionArrays,
    run: wum.Run,
) -> pl.DataFrame:
    """Return one row per cluster, with page names instead of ids."""
    ranked_rules = clustered_rules.with_row_index("rank")
    leaders = ranked_rules.filter(pl.col("cluster") == pl.col("rank"))
    leaders = leaders.hstack(_count_page_orders(leaders, matches, sessions, run))
    # The join with `all_rules` restores mirrored rules. The more frequent direction sorts first.
    left_first, is_leader = pl.col("left_first"), pl.col("rule_id") == pl.col("leader_id")
    members = (
        ranked_rules.select("pair_key", "cluster", "rank")
        .join(leaders.select("cluster", "left_first", leader_id="rule_id"), "cluster")
        .join(all_rules, "pair_key")
        .with_columns(
            confidence=CONFIDENCE,
            left_first=pl.when(is_leader).then(left_first).otherwise(1 - left_first),
        )
        .sort("rank", "left_first", "rule_id", descending=[False, True, False])
    )
    is_finding = pl.col("cluster").is_first_distinct()
    # One visitor's sessions are not independent, so the effective sample size is smaller.
    visitors = pl.lit(leaders["visitors"])
    lower_bound, upper_bound = compute_wilson_interval(visitors, visitors / CONFIDENCE)
    findings = members.filter(is_finding).select(
        *dict.fromkeys([*run.tables["rules"].columns, "confidence"]),
        *leaders.select("unexpected", "score", "expected", "visitors"),
        lower_bound.alias("confidence_low"),
        upper_bound.alias("confidence_high"),
        "left_first",
        *leaders.select("orders", "order_count"),
        *_list_variants(leaders, members.filter(~is_finding), run),
    )
    return run.resolve_ids("rules", findings)


def _count_page_orders(
    rules: pl.DataFrame, matches: ItemsetMatches, sessions: SessionArrays, run: wum.Run
) -> pl.DataFrame:
    """Return the orders in which sessions first viewed each rule's pages, most frequent first."""
    page_names, rows = run.tables["pages"]["page"], []
    left_index, right_index = (SideIndex(rules, side, run) for side in SIDES)
    for rule_row, itemset_id in enumerate(rules["itemset_id"]):
        end_rows, right_pages = matches.get_end_rows(itemset_id), right_index.get_pages(rule_row)
        rule_pages = np.append(left_index.get_pages(rule_row), right_pages)
        is_in_rule = np.zeros(len(page_names), bool)
        is_in_rule[rule_pages] = True
        orders, hashes = _extract_page_orders(
            sessions.pages, sessions.is_first_view, end_rows, is_in_rule, len(rule_pages)
        )
        order_ids, first_rows = wum.factorize(hashes)
        weights = sessions.weights[sessions.session_ids[end_rows]]
        orders, counts = orders[first_rows], np.bincount(order_ids, weights)
        top_orders = [
            {
                "pages": [page_names[int(page)] for page in orders[index]],
                "sessions": int(counts[index]),
            }
            for index in np.lexsort((*orders.T[::-1], -counts))[:MAX_LIST_LENGTH]
        ]
        # The sides are disjoint, so the page that completes a match identifies the later side.
        left_first = np.average(np.isin(sessions.pages[end_rows], right_pages), weights=weights)
        rows.append((top_orders, len(orders), left_first))
    return pl.DataFrame(rows, _ORDERS_SCHEMA, orient="row")


@wum.kernel
def _extract_page_orders(
    pages: Int32Array,
    is_first_view: BoolArray,
    end_rows: UInt32Array,
    is_in_rule: BoolArray,
    page_count: int,
) -> tuple[Int32Array, Int64Array]:
    """Return the rule's pages in first-view order for each of `end_rows`, and each order's hash."""
    orders = np.empty((len(end_rows), page_count), np.int32)
    hashes = np.zeros(len(end_rows), np.int64)
    for index, end_row in enumerate(end_rows):
        row, remaining_count = int64(end_row), page_count
        while remaining_count:
            if is_first_view[row] and is_in_rule[pages[row]]:
                remaining_count -= 1
                orders[index, remaining_count] = pages[row]
                hashes[index] = (hashes[index] + pages[row]) * _HASH_MULTIPLIER
            row -= 1
    return orders, hashes


def _list_variants(leaders: pl.DataFrame, variants: pl.DataFrame, run: wum.Run) -> pl.DataFrame:
    variants = variants.with_columns(variant_count=pl.len().over("cluster"))
    variants = variants.filter(pl.int_range(pl.len()).over("cluster") < MAX_LIST_LENGTH)
    variant_lists = (
        run.resolve_ids("rules", variants)
        .group_by("cluster")
        .agg(pl.first("variant_count"), variants=pl.struct(*SIDES, "support", "confidence"))
    )
    return leaders.join(variant_lists, "cluster", "left", maintain_order="left").select(
        pl.col("variants").fill_null([]), pl.col("variant_count").fill_null(0)
    )
