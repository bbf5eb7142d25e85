"""Deriving association rules from any miner's frequent itemsets, and the scorer stage."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations

import polars as pl

from wum.columnar.arrays import to_list_series
from wum.pipeline.marking import evaluate_column
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import IDS
from wum.plugin.stages import Scorer

_RULE_SCHEMA = pl.Schema(
    {"left": IDS, "right": IDS}
    | dict.fromkeys(["support", "left_support", "right_support"], pl.UInt32())
)


def derive_rules(
    itemsets: pl.DataFrame, sequence_supports: pl.Series, min_confidence: float
) -> pl.DataFrame:
    """Return every split of an itemset that reaches `min_confidence`, by descending support."""
    # Integer arithmetic, so that 7 of 100 is not lost to rounding at a threshold of 7%.
    numerator, denominator = Fraction(min_confidence).limit_denominator(10**9).as_integer_ratio()
    itemsets_by_size = _group_by_size(itemsets)

    def get_supports(subsets: pl.DataFrame) -> pl.Series:
        if subsets.width == 1:
            return sequence_supports.gather(subsets.to_series())
        table = itemsets_by_size[subsets.width]
        keys = subsets.rename(dict(zip(subsets.columns, table.columns[:-1], strict=True)))
        return keys.join(table, keys.columns, "left", maintain_order="left")["support"]

    rules = [_RULE_SCHEMA.to_frame()]
    for size, table in itemsets_by_size.items():
        member_columns = table.columns[:-1]
        sides = [
            side for side_size in range(1, size) for side in combinations(member_columns, side_size)
        ]
        supports = {side: get_supports(table.select(side)) for side in sides}
        for left in sides:
            right = tuple(member for member in member_columns if member not in left)
            splits = table.with_columns(left_support=supports[left], right_support=supports[right])
            confident_rules = splits.filter(
                pl.col("support").cast(pl.Int64) * denominator
                >= pl.col("left_support").cast(pl.Int64) * numerator
            )
            side_lists = {
                name: to_list_series(confident_rules.select(side).to_numpy())
                for name, side in [("left", left), ("right", right)]
            }
            rules.append(confident_rules.with_columns(**side_lists).select(_RULE_SCHEMA.names()))
    return pl.concat(rules).sort(
        "support", "left_support", descending=[True, False], maintain_order=True
    )


def _group_by_size(itemsets: pl.DataFrame) -> dict[int, pl.DataFrame]:
    """Return a table per itemset size, with a column per member, in a miner-independent order."""
    tables = {}
    for (size,), group in sorted(itemsets.group_by(size=pl.col("items").list.len())):
        member_columns = [f"member_{index}" for index in range(size)]
        matrix = group["items"].list.to_array(size).to_numpy(writable=True)
        matrix.sort(axis=1)
        table = pl.DataFrame(matrix, member_columns, orient="row")
        tables[size] = table.with_columns(group["support"]).sort(member_columns)
    return tables


def score_rules(rules: pl.DataFrame, scorers: Sequence[Scorer], session_count: int) -> pl.DataFrame:
    for scorer in scorers:
        with attribute_errors(scorer):
            scores = evaluate_column(rules, scorer.score(rules, session_count)).cast(pl.Float64)
        rules = rules.with_columns(scores.alias(scorer.name))
    return rules
