"""Moving each visitor's hits into one partition, as blobs that a file or a network can carry."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from wum.columnar.arrays import group
from wum.columnar.dictionary_encoding import CodedFrame
from wum.partitions.partition import Partition
from wum.partitions.sorting import sort_hits
from wum.plugin.schemas import HITS, STORED, VIEWS, extend_schema
from wum.store.hit_codec import decode_blobs, encode_blobs, list_blob_columns

_CHUNK_SCHEMA = pl.Schema(STORED | {name: HITS[name] for name in ("visitor", "format")})


def encode_chunks(hits: CodedFrame, partition_count: int) -> list[bytes]:
    """Hash-partition `hits` by visitor, and return one chunk per partition."""
    schema = extend_schema(_CHUNK_SCHEMA, hits.columns)
    if partition_count == 1 or not hits.height:
        return list(encode_blobs(hits, [0] * partition_count + [hits.height], schema))
    visitors = hits.get_coded("visitor")
    hashes = visitors.values.to_numpy().astype(np.uint32) >> 1  # Keyed hashes are odd.
    bounds, order = group((hashes % partition_count).take(visitors.codes), partition_count)
    hits = hits[order.astype(np.intp)]
    return list(encode_blobs(hits, bounds.tolist(), schema))


def merge_chunks(chunks: Sequence[bytes]) -> Partition:
    """Return the partition with the hits of `chunks`, which must be in the order of the log."""
    schema = extend_schema(_CHUNK_SCHEMA, list_blob_columns(chunks))
    frames = [decode_blobs(chunks, schema)[0]] if chunks else []
    return Partition.from_sorted(sort_hits(frames), VIEWS.to_frame())
