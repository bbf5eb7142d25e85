"""Merging the visitors that a VisitorMerger pairs, by moving hits between partitions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from wum.columnar.frames import add_missing_columns, drop_null_columns, take_rows
from wum.partitions.executors import Partitions
from wum.partitions.partition import Partition
from wum.pipeline.marking import filter_hits
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.schemas import HITS, conform_frame
from wum.plugin.stages import Labeller, VisitorMerger

_PAIR_SCHEMA = dict.fromkeys(["earlier", "later"], HITS["visitor"])


def merge_visitors(
    merger: VisitorMerger, partitions: Partitions, labellers: Sequence[Labeller]
) -> None:
    """Give paired visitors one id, and let `labellers` set the `parent` of their hits again."""

    def summarise_partition(partition: Partition) -> Any:
        with attribute_errors(merger):
            return merger.summarise(partition.hits)

    summaries = partitions.collect_results(summarise_partition)
    with attribute_errors(merger):
        pairs = conform_frame(merger.pair_visitors(summaries), _PAIR_SCHEMA, *_PAIR_SCHEMA)
    if not (new_ids := _assign_ids(pairs)):
        return
    old_ids = pl.Series(list(new_ids), dtype=pl.Int64)
    moved_hits = pl.concat(partitions.collect_results(partial(_select_hits, old_ids)))
    # The old id is the tie-breaker among hits of one timestamp, whatever the partitioning.
    moved_hits = moved_hits.sort("visitor", maintain_order=True)
    moved_hits = moved_hits.with_columns(pl.col("visitor").replace_strict(new_ids))
    partitions.add_step(partial(_replace_hits, old_ids, moved_hits, labellers))


def _assign_ids(pairs: pl.DataFrame) -> dict[int, int]:
    """Map each visitor that loses its id to the root of its connected component (union-find)."""
    parents: dict[int, int] = {}

    def find_root(visitor: int) -> int:
        while visitor in parents:
            parents[visitor] = parents.get(parents[visitor], parents[visitor])  # Path halving.
            visitor = parents[visitor]
        return visitor

    for earlier, later in pairs.iter_rows():
        if (earlier_root := find_root(earlier)) != (later_root := find_root(later)):
            parents[later_root] = earlier_root
    return {visitor: find_root(visitor) for visitor in parents}


def _select_hits(visitors: pl.Series, partition: Partition) -> pl.DataFrame:
    rows = partition.hits["visitor"].is_in(visitors.implode()).arg_true()
    return take_rows(partition.hits, rows)


def _replace_hits(
    old_ids: pl.Series,
    moved_hits: pl.DataFrame,
    labellers: Sequence[Labeller],
    partition: Partition,
) -> Partition:
    """Remove the visitors in `old_ids`, and add the `moved_hits` of the remaining visitors."""
    hits, new_ids = partition.hits, moved_hits["visitor"].unique()
    if hits.is_empty():
        return partition
    own_hits = _select_hits(new_ids, partition)
    added_hits = moved_hits.filter(pl.col("visitor").is_in(own_hits["visitor"].implode()))
    merged_hits = pl.concat([own_hits, added_hits]).sort("visitor", "time", maintain_order=True)
    merged_hits = merged_hits.rechunk().with_columns(parent=pl.lit(None, HITS["parent"]))
    merged_partition = Partition.from_sorted(merged_hits, partition.views)
    for labeller in labellers:
        merged_partition = filter_hits(labeller, merged_partition)

    spliced_hits = _splice_hits(hits, pl.concat([old_ids, new_ids]), merged_partition.hits)
    return Partition.from_sorted(spliced_hits, partition.views)


def _splice_hits(hits: pl.DataFrame, visitors: pl.Series, added: pl.DataFrame) -> pl.DataFrame:
    """Return `hits` with the rows of each of `visitors` replaced by its rows in `added`, if any."""
    schema, visitors = hits.schema, visitors.sort()
    # A visitor's rows move together, so the offset from each hit to its parent is constant.
    parent_offset = pl.col("parent").cast(pl.Int32) - pl.col("hit").cast(pl.Int32)
    hits, added = (rows.with_columns(parent=parent_offset).drop("hit") for rows in (hits, added))
    names = list(
        dict.fromkeys([*drop_null_columns(hits).columns, *drop_null_columns(added).columns])
    )
    hits, added = hits.select(names), added.select(names)
    slices, offset = [], 0
    for old_rows, new_rows in zip(
        _find_rows(hits, visitors), _find_rows(added, visitors), strict=True
    ):
        if old_rows.start < old_rows.stop:
            slices += [hits[offset : old_rows.start], added[new_rows]]
            offset = old_rows.stop
    columns = pl.concat([*slices, hits[offset:]], rechunk=True).get_columns()
    spliced_hits = add_missing_columns(columns, schema, len(columns[0]))
    return spliced_hits.with_columns((pl.col("parent") + pl.int_range(pl.len())).cast(pl.UInt32))


def _find_rows(hits: pl.DataFrame, visitors: pl.Series) -> Iterator[slice]:
    """Return the row range of each of `visitors` in `hits`, which are sorted by visitor."""
    starts = hits["visitor"].search_sorted(visitors, "left")
    return map(slice, starts, hits["visitor"].search_sorted(visitors, "right"))
