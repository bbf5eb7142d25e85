"""AprioriHybrid, from Agrawal and Srikant, "Fast Algorithms for Mining Association Rules".

The frequent itemsets form a prefix tree, with a level per size. Each has an `id`, the `parent`
that it extends, and the `item` that it adds. A TID list holds the itemset ids of each session.
"""

import time
from collections.abc import Iterator

import polars as pl
from pydantic import Field

import wum

_PAIRS_PER_CHUNK = 4_000_000
_EDGE_COLUMNS = ["parent", "item"]


class AprioriHybridMiner(wum.Miner):
    """The algorithm of the paper: Apriori, then AprioriTid once its lists fit in memory."""

    name = "apriori-hybrid"
    max_entries: int = Field(
        20_000_000, description="Maximum number of list entries at which AprioriTid is used."
    )

    def mine(self, task: wum.MiningTask) -> pl.DataFrame:
        levels: list[pl.DataFrame] = []
        chunks = _split_into_chunks(task.occurrences.rename({"sequence": "item"}))
        session_count = task.occurrences["session"].n_unique()
        tid_lists: list[pl.DataFrame] | None = None
        nested_pairs = task.contained.select(
            parent=pl.min_horizontal("*"), item=pl.max_horizontal("*")
        )
        use_tid_lists = False
        for itemset_size in range(1, task.max_items + 1):
            start_time = time.perf_counter()
            algorithm = "apriori" if tid_lists is None else "apriori-tid"
            if itemset_size > 2:
                candidates = _generate_candidates(levels[-1], itemset_size)
            if tid_lists is None:
                batches: Iterator[pl.DataFrame] = (_descend_tree(chunk, levels) for chunk in chunks)
            else:
                batches = (_join_siblings(tid_list, levels[-1]) for tid_list in tid_lists)
            support_counts: list[pl.DataFrame] = []
            edge_batches = []
            for edges in batches:
                # Every pair is a candidate, unless one sequence contains the other.
                if itemset_size == 2:
                    edges = edges.join(nested_pairs, _EDGE_COLUMNS, "anti")
                elif itemset_size > 2:
                    edges = edges.join(candidates, _EDGE_COLUMNS, "semi")
                support_counts.append(edges.group_by(_EDGE_COLUMNS).len("support"))
                support_counts = [pl.concat(support_counts).group_by(_EDGE_COLUMNS).sum()]
                if use_tid_lists:
                    edge_batches.append(edges)

            frequent_edges = support_counts[0].filter(pl.col("support") >= task.min_support)
            level = _build_level(frequent_edges, levels)
            if use_tid_lists:
                tid_lists = [
                    edges.join(level, _EDGE_COLUMNS).select("session", "id")
                    for edges in edge_batches
                ]
            # The paper's criterion: the TID lists fit, and the frequent itemset count is falling.
            entry_count = support_counts[0]["support"].cast(pl.Int64).sum() + session_count
            if entry_count <= self.max_entries and levels and len(level) < len(levels[-1]):
                use_tid_lists = True
            levels.append(level)
            task.passes.append(
                {
                    "size": itemset_size,
                    "algorithm": algorithm,
                    "frequent": len(level),
                    "seconds": time.perf_counter() - start_time,
                }
            )
            if sum(map(len, levels[1:])) > task.limit:
                raise wum.TooManyError
            if level.is_empty():
                break
        itemsets = [level.select("items", "support") for level in levels[1:]]
        return pl.concat([wum.ITEMSETS.to_frame(), *itemsets])


def _split_into_chunks(occurrences: pl.DataFrame) -> list[pl.DataFrame]:
    """Split `occurrences` between sessions, into chunks of about _PAIRS_PER_CHUNK item pairs."""
    sorted_occurrences = occurrences.sort("session")
    rows = sorted_occurrences.with_columns(chunk=pl.len().over("session").cast(pl.Int64).cum_sum())
    rows = rows.with_columns(pl.col("chunk").first().over("session") // _PAIRS_PER_CHUNK)
    return rows.partition_by("chunk", include_key=False) or [sorted_occurrences]


def _generate_candidates(level: pl.DataFrame, itemset_size: int) -> pl.DataFrame:
    """Join itemsets that differ in their last item, and prune those with an infrequent subset."""
    siblings = level.select("parent", added="item")
    sibling_pairs = level.join(siblings, "parent").filter(pl.col("item") < pl.col("added"))
    candidates = sibling_pairs.select(
        parent="id", item="added", items=pl.concat_list("items", "added")
    )
    items = pl.col("items")
    for index in range(itemset_size - 2):
        subset = pl.concat_list(items.list.head(index), items.list.slice(index + 1))
        candidates = candidates.join(level, left_on=subset, right_on="items", how="semi")
    return candidates


def _descend_tree(chunk: pl.DataFrame, levels: list[pl.DataFrame]) -> pl.DataFrame:
    """Apriori: return the edges that extend each session's itemsets in the last of `levels`."""
    edges = chunk.select("session", parent=pl.lit(0, pl.UInt32), item="item")
    for level in levels:
        nodes = edges.join(level, _EDGE_COLUMNS).select("session", parent="id", last="item")
        edges = nodes.join(chunk, "session").filter(pl.col("item") > pl.col("last")).drop("last")
    return edges


def _join_siblings(tid_list: pl.DataFrame, level: pl.DataFrame) -> pl.DataFrame:
    """AprioriTid: return an edge for each two sibling itemsets that a session contains."""
    nodes = tid_list.join(level.select("id", *_EDGE_COLUMNS), "id")
    pairs = nodes.join(nodes.select("session", "parent", added="item"), ["session", "parent"])
    ordered_pairs = pairs.filter(pl.col("item") < pl.col("added"))
    return ordered_pairs.select("session", parent="id", item="added")


def _build_level(frequent_edges: pl.DataFrame, levels: list[pl.DataFrame]) -> pl.DataFrame:
    sorted_edges = frequent_edges.sort(_EDGE_COLUMNS).with_row_index("id")
    if not levels:  # The id of a 1-itemset is its item.
        return sorted_edges.with_columns(id="item", items=pl.concat_list("item"))
    parents = levels[-1].select("items", parent="id")
    return sorted_edges.join(parents, "parent").with_columns(items=pl.concat_list("items", "item"))
