import random

import polars as pl
import pytest

from wum_plugins.common import session_arrays
from wum_plugins.common.itemset_search import ItemsetSearch

ID_LIST_TYPE = pl.List(pl.UInt32)
SEQUENCES = [[0], [1], [2], [0, 1], [2, 1, 0]]
ITEMSETS = [[0], [3], [0, 2], [1, 2], [3, 4]]


def contains_itemset(pages, itemset):
    subsequences = [
        pages[start : start + size] for start in range(len(pages)) for size in (1, 2, 3)
    ]
    return all(SEQUENCES[member] in subsequences for member in itemset)


@pytest.mark.parametrize("rows_per_chunk", [1, 500, 10**6])
@pytest.mark.parametrize("visitor_count", [1, 3, 150])
def test_support_matches_brute_force_for_any_chunk_size(monkeypatch, rows_per_chunk, visitor_count):
    monkeypatch.setattr(session_arrays, "_ROWS_PER_CHUNK", rows_per_chunk)
    rng = random.Random(visitor_count)
    rows = [
        (rng.randrange(visitor_count), rng.choices([0, 1, 2, None], k=rng.randint(1, 6)), [])
        for _ in range(300)
    ]
    sessions = pl.DataFrame(
        rows, {"visitor": pl.Int64, "pages": ID_LIST_TYPE, "inferred": ID_LIST_TYPE}, orient="row"
    )
    search = ItemsetSearch(
        pl.Series(ITEMSETS, dtype=ID_LIST_TYPE), pl.Series(SEQUENCES, dtype=ID_LIST_TYPE), 3
    )
    support = search.count_support(session_arrays.SessionArrays.from_sessions(sessions))
    matching_visitors = [
        [visitor for visitor, pages, _ in rows if contains_itemset(pages, itemset)]
        for itemset in ITEMSETS
    ]
    assert support.session_counts.tolist() == [len(visitors) for visitors in matching_visitors]
    assert support.visitor_counts.tolist() == [len(set(visitors)) for visitors in matching_visitors]
