import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from wum import HITS, CodedFrame
from wum.columnar.threads import threaded
from wum.partitions.sorting import sort_hits, split_sorted_hits

COLUMN_STRATEGIES = {
    "visitor": st.sampled_from([-(2**63) + 1, -1, 3, 2**63 - 1]),
    "time": st.integers(0, 9),
    "path": st.sampled_from(["/a", "/b", None]),
    "status": st.sampled_from([200, 65535, None]),
    "bytes": st.sampled_from([0, 2**40, None]),
}
CHUNK_STRATEGY = st.lists(st.lists(st.tuples(*COLUMN_STRATEGIES.values()), max_size=40), max_size=4)


def make_chunk(rows):
    schema = {name: HITS[name] for name in COLUMN_STRATEGIES}
    return CodedFrame.from_frame(pl.DataFrame(rows, schema, orient="row"))


@given(CHUNK_STRATEGY, st.integers(1, 5))
def test_partitions_hold_whole_visitors_stably_sorted_by_time(chunks, max_count):
    partitions = split_sorted_hits(sort_hits(map(make_chunk, chunks), threaded), max_count)
    partition_rows = [
        hits.select(*COLUMN_STRATEGIES).cast({"time": pl.Int64}).rows() for hits in partitions
    ]

    input_rows = [row for rows in chunks for row in rows]
    assert [row for rows in partition_rows for row in rows] == sorted(
        input_rows, key=lambda row: row[:2]
    )
    assert 1 <= len(partition_rows) <= max_count
    assert sum(len({row[0] for row in rows}) for rows in partition_rows) == len(
        {row[0] for row in input_rows}
    )
