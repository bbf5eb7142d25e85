"""The array algorithms and encodings, compared with pure Python."""

from collections import Counter

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import wum
from wum.columnar.arrays import count_rows_and_groups
from wum.columnar.dictionary_encoding import CodedFrame
from wum.net.hashing import Hasher
from wum.store.hit_codec import decode_hits, encode_hits

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=100)
find_byte = wum.kernel(wum.find_byte)
TEXT_STRATEGY = st.none() | st.text("ab\0é", max_size=3)
INTEGER_STRATEGY = st.none() | st.sampled_from([0, 1, 200, 65_535])


@PROPERTY_SETTINGS
@given(st.lists(st.sampled_from([0, 1, 2, 99, 2**32 - 1])), st.sampled_from([np.uint32, np.int64]))
def test_factorize_numbers_keys_in_order_of_appearance(keys, dtype):
    codes, first_rows = wum.factorize(np.array(keys, dtype))
    distinct_keys = list(dict.fromkeys(keys))
    assert codes.tolist() == list(map(distinct_keys.index, keys))
    assert first_rows.tolist() == list(map(keys.index, distinct_keys))


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2, 3, 2**32 - 2]))))
def test_firsts_finds_the_first_equal_row(rows):
    rows.sort(key=lambda row: -row[0])
    groups, items = np.array(rows, int).reshape(-1, 2).T
    assert wum.firsts(groups, items).tolist() == list(map(rows.index, rows))


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(TEXT_STRATEGY, INTEGER_STRATEGY, TEXT_STRATEGY)))
def test_count_by_counts_distinct_rows(rows):
    frame = pl.DataFrame(rows, {"a": pl.Categorical, "b": pl.UInt16, "c": pl.String}, orient="row")
    assert {row[:-1]: row[-1] for row in wum.count_by(frame, "n").rows()} == Counter(rows)


@PROPERTY_SETTINGS
@given(st.text("ab", max_size=100), st.integers(0, 100), st.integers(0, 100))
def test_find_byte_returns_the_first_offset_or_the_end(text, start, size):
    start, end = min(start, len(text)), min(start + size, len(text))
    offset = find_byte(wum.Lines.of(pl.Series([text])).data, ord("b"), start, end)
    assert offset == (text[:end] + "b").index("b", start)


def test_a_hash_depends_on_every_byte_of_its_text_and_on_no_other():
    texts = ["a" * size for size in range(70)]
    texts += [f"{text[:index]}b{text[index + 1 :]}" for text in texts for index in range(len(text))]
    hash_texts = Hasher(b"key").hash_texts
    assert hash_texts(pl.Series(texts)).n_unique() == len(texts)
    assert hash_texts(pl.Series(texts[::-1])).reverse().equals(hash_texts(pl.Series(texts)))


def test_no_two_of_four_million_addresses_share_a_hash():
    address_index = pl.int_range(1 << 22)
    addresses = pl.select(
        pl.format(
            "10.{}.{}.{}", address_index // 65536, address_index // 256 % 256, address_index % 256
        )
    )
    assert Hasher(b"key").hash_texts(addresses.to_series()).n_unique() == len(addresses)


def test_hashes_match_those_in_existing_stores():
    hashes = Hasher(b"key").hash_texts(pl.Series(["192.0.2.1", "x" * 40, None]))
    assert hashes.to_list() == [-1078774855955035439, 1061528101697381301, None]


@PROPERTY_SETTINGS
@given(
    st.lists(st.lists(st.tuples(TEXT_STRATEGY, TEXT_STRATEGY), min_size=1), min_size=1, max_size=4)
)
def test_encoded_batches_round_trip(batches):
    schema = dict.fromkeys(["path", "query"], pl.Categorical())
    frames = [
        pl.DataFrame(rows, schema, orient="row").with_columns(
            time=(pl.row_index().hash() % 10**15).cast(wum.HITS["time"])
        )
        for rows in batches
    ]
    blobs = [
        blob
        for batch_frame in frames
        for blob in encode_hits(CodedFrame.from_frame(batch_frame), [0, len(batch_frame)])
    ]
    bounds = np.cumsum([0, 0, *map(len, frames), 0]).tolist()
    combined_hits, row_counts = decode_hits(
        [*encode_hits(CodedFrame.from_frame(pl.concat(frames)), bounds)]
    )
    assert row_counts == [0, *map(len, frames), 0]
    assert_frame_equal(combined_hits.to_frame(frames[0].schema), pl.concat(frames))
    decoded_hits = decode_hits(blobs)[0]
    assert_frame_equal(decoded_hits.to_frame(frames[0].schema), pl.concat(frames))
    with_empty_prefix = CodedFrame.concat([decoded_hits[:0].compact(), decoded_hits])
    assert_frame_equal(with_empty_prefix.to_frame(frames[0].schema), pl.concat(frames))


@PROPERTY_SETTINGS
@given(st.lists(TEXT_STRATEGY, min_size=1), st.sampled_from([pl.String, pl.Boolean, pl.Int64]))
def test_decoding_many_rows_equals_gather(texts, dtype):
    values = pl.Series(texts, dtype=pl.String)
    values = values if dtype == pl.String else values.str.len_bytes().cast(dtype)
    codes = np.arange(150_000, dtype=np.uint32) * 7 % len(values)
    assert wum.Coded(values, codes).decode_rows().cast(dtype).equals(values.gather(codes))


@PROPERTY_SETTINGS
@given(st.lists(st.lists(st.integers(0, 5), min_size=1)))
def test_rows_and_groups_are_counted_per_item(groups):
    group_ids = np.arange(len(groups)).repeat([len(group) for group in groups])
    row_counts, group_counts = count_rows_and_groups(
        group_ids, np.array([item for group in groups for item in group], "u4"), 6
    )
    assert row_counts.tolist() == [sum(group.count(item) for group in groups) for item in range(6)]
    assert group_counts.tolist() == [sum(item in group for group in groups) for item in range(6)]
