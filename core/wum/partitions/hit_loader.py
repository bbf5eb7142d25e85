"""Loading stored hits into partitions, with the visitor and the site of each hit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from wum.columnar.dictionary_encoding import Coded, CodedFrame
from wum.columnar.distinct_values import combine_codes
from wum.columnar.threads import get_thread_count, threaded
from wum.config.host_names import parse_host_name
from wum.config.settings import Settings
from wum.jit.intrinsics import HASH_MULTIPLIER
from wum.jit.types import IntArray
from wum.partitions.cluster import ClusterPartitions, connect_cluster
from wum.partitions.executors import MemoryPartitions, Partitions
from wum.partitions.shuffle import encode_chunks
from wum.partitions.spill import DiskPartitions, create_spill_directory
from wum.partitions.time_range import TimeRange, is_in_range
from wum.plugin.schemas import TIME
from wum.store.database import Store
from wum.store.hit_batches import Batch, BatchTable
from wum.store.hit_codec import decode_hits
from wum.store.hosts import UNLOGGED, HostBatchTable, HostSelector, open_batch_table
from wum.store.sites import SiteTable

_MIN_GROUP_HITS = 250_000
_GROUPS_PER_PARTITION = 2  # Splitting a group takes twice the memory per hit of filtering.
_MIN_HITS_PER_THREAD = 250_000
_MAX_PARTITION_HITS = 3_000_000  # Large, as each partition processes nearly all distinct strings.


@dataclass(frozen=True)
class BatchGroup:
    """Batches that are already fetched from the store, so that any thread can decode them."""

    batches: list[Batch]
    blobs: list[bytes]
    site_names: list[str | None]
    """The name of each batch's site, or None in a single-site store and with a `host_selector`."""

    host_selector: HostSelector | None = None
    """Restricts the hits of `decode_hits` to one host."""

    def decode_hits(self, identity: str) -> CodedFrame:
        """Decode the stored columns, and add `visitor` and `format`."""
        hits, row_counts = decode_hits(self.blobs)
        format_names = [batch.format for batch in self.batches]
        formats = Coded.from_series(pl.Series(format_names, dtype=pl.String))
        if any(self.site_names):
            hosts = _fill_hosts(hits.get_coded("host"), self.site_names, row_counts)
            hits = hits.with_columns(host=hosts)
        identity = "address" if self.batches[0].ready_made else identity
        format_codes = formats.downcast_codes().codes.repeat(row_counts)
        hits = hits.with_columns(format=Coded(formats.values, format_codes))
        if self.host_selector:
            codes, (batch_indexes, names) = group_by_host(hits, row_counts)
            origins = (self.batches[index].origin for index in batch_indexes)
            is_accepted = np.array(list(map(self.host_selector.accepts, names, origins)), bool)
            hits = hits[np.flatnonzero(is_accepted.take(codes))].compact()
        return hits.with_columns(visitor=_compute_visitor_ids(hits, identity))


@contextmanager
def open_partitions(
    store: Store, settings: Settings, time_range: TimeRange
) -> Iterator[Partitions]:
    """Yield the hits in `time_range`: on the cluster, in memory or, if too many, on disk."""
    table = open_batch_table(store, settings.host)
    batches = table.find_between(*time_range)
    hit_count, thread_count = sum(table.get_hit_counts(batches)), get_thread_count()
    hit_capacity = min(
        settings.partition_hits,
        settings.memory_limit.compute_hit_capacity(table.sum_hit_bytes(batches) / (hit_count or 1)),
    )
    decode_group = partial(_decode_group, settings.visitor, time_range)

    def count_partitions(parallelism: int, max_hits: int) -> int:
        """Return a multiple of `parallelism`, so that no thread is idle in the last round."""
        return parallelism * max(1, math.ceil(hit_count / max_hits / parallelism))

    def split_group(group: BatchGroup) -> list[bytes]:
        return encode_chunks(decode_group(group), partition_count)

    def load_group(group: BatchGroup) -> CodedFrame:
        # The copy releases the string buffers of the batches.
        return decode_group(group).map_coded_columns(Coded.to_categorical).copy_to_polars()

    max_hits = min(_MAX_PARTITION_HITS, math.ceil(hit_capacity / thread_count))
    parallelism = min(thread_count, 1 + hit_count // _MIN_HITS_PER_THREAD)
    partition_count = count_partitions(parallelism, max_hits)
    if settings.cluster:
        with connect_cluster(settings.cluster) as cluster:
            partition_count = count_partitions(len(cluster.thread_workers), _MAX_PARTITION_HITS)
            groups = iterate_batch_groups(table, batches, math.ceil(hit_count / partition_count))
            yield ClusterPartitions(cluster, split_group, groups, partition_count)
    elif hit_count <= hit_capacity:
        groups = iterate_batch_groups(table, batches, _MIN_GROUP_HITS)
        yield MemoryPartitions(threaded(load_group, groups), partition_count)
    else:
        with create_spill_directory() as directory:
            groups = iterate_batch_groups(table, batches, max_hits // _GROUPS_PER_PARTITION)
            yield DiskPartitions(threaded(split_group, groups), partition_count, directory)


def _decode_group(identity: str, time_range: TimeRange, group: BatchGroup) -> CodedFrame:
    hits = group.decode_hits(identity)
    if not any(time_range):
        return hits
    is_inside = hits.to_frame({"time": TIME}).select(is_in_range(pl.col("time"), time_range))
    return hits[is_inside.to_series().arg_true().to_numpy()].compact()


def iterate_batch_groups(
    table: BatchTable, batches: list[Batch], min_hits: int
) -> Iterator[BatchGroup]:
    """Yield `batches` in order. Each group except the last has at least `min_hits` hits."""
    hit_counts, start, group_hit_count = table.get_hit_counts(batches), 0, 0
    selector = table.selector if isinstance(table, HostBatchTable) else None
    site_names = {} if selector else SiteTable(table.db).get_site_names_by_origin()
    for end, hit_count in enumerate(hit_counts, 1):
        group_hit_count += hit_count
        if group_hit_count >= min_hits or end == len(hit_counts):
            group = batches[start:end]
            blobs = [table.read_blob(batch, "hits") for batch in group]
            names = [site_names.get(batch.origin) for batch in group]
            yield BatchGroup(group, blobs, names, selector)
            start, group_hit_count = end, 0


def group_by_host(hits: CodedFrame, row_counts: list[int]) -> tuple[IntArray, list[pl.Series]]:
    """Return a code for each hit, and each code's batch index and logged host name or UNLOGGED."""
    hosts = hits.get_coded("host")
    names = {text: parse_host_name(text) or UNLOGGED for text in hosts.values.unique()}
    name_column = Coded.from_series(pl.Series([names[t] for t in hosts.values], dtype=pl.String))
    indexes = np.arange(len(row_counts), dtype=np.uint32)
    batch_column = Coded(pl.Series(indexes), indexes.repeat(row_counts))
    return combine_codes([batch_column, name_column[hosts.codes]])


def _fill_hosts(hosts: Coded, site_names: list[str | None], row_counts: list[int]) -> Coded:
    """Replace each host that is null or has no dot, such as `localhost`, by its site's name."""
    has_dot = hosts.values.str.contains(".", literal=True).fill_null(False).to_numpy()
    names = Coded.from_series(pl.Series(site_names, dtype=pl.String))
    name_codes = (names.codes + len(hosts.values)).astype(np.uint32).repeat(row_counts)
    codes = np.where(has_dot.take(hosts.codes), hosts.codes, name_codes)
    return Coded(pl.concat([hosts.values, names.values], rechunk=True), codes).compact()


def _compute_visitor_ids(hits: CodedFrame, identity: str) -> Coded:
    """Hash the columns that `identity` names into one integer, which is stable across runs."""
    if identity in ("user", "cookie"):  # These columns may be null.
        fallback = _compute_visitor_ids(hits, "address+agent")
        codes, (ids, fallback_ids) = combine_codes([hits.get_coded(identity), fallback])
        return Coded(ids.cast(pl.Int64).fill_null(fallback_ids), codes)
    hashed_columns = [hits.get_coded(name).map(_hash_values) for name in identity.split("+")]
    codes, (addresses, *other_columns) = combine_codes(hashed_columns)
    multiplier = int(HASH_MULTIPLIER >> 1 | 1)
    return Coded(sum((column * multiplier for column in other_columns), addresses), codes)


def _hash_values(values: pl.Series) -> pl.Series:
    """Return an integer for each of `values`. Integer columns are already hashed."""
    if values.dtype != pl.String:
        return values.fill_null(0)
    hashes = [xxh3_64_intdigest(text.encode()) >> 1 if text else 0 for text in values.to_list()]
    return pl.Series(hashes, dtype=pl.Int64)
