"""TextCache returns its function's results, and calls it once for each repeated string."""

import random

import polars as pl
import pytest

from wum.columnar import text_cache
from wum.columnar.text_cache import TextCache


def make_recording_cache():
    arguments = []

    def to_uppercase(texts):
        arguments.extend(texts)
        return texts.str.to_uppercase()

    return TextCache(to_uppercase), arguments


@pytest.mark.parametrize("max_entries", [0, 20, 1000])
def test_results_equal_those_without_a_cache(monkeypatch, max_entries):
    monkeypatch.setattr(text_cache, "_MAX_ENTRIES", max_entries)
    cache, _ = make_recording_cache()
    rng, values = random.Random(0), [None, "", *("é/a" * count for count in range(1, 40))]
    for _ in range(30):
        texts = rng.choices(values, k=rng.randrange(15))
        results = cache.map_texts(pl.Series(texts, dtype=pl.String))
        assert results.to_list() == [text and text.upper() for text in texts]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({}, "abc"), ({"_MAX_ENTRIES": 1}, "abbc"), ({"_MAX_BYTES": 1}, "abbc")],
)
def test_repeated_text_is_computed_again_only_after_a_limit(monkeypatch, limits, expected):
    for name, limit in limits.items():
        monkeypatch.setattr(text_cache, name, limit)
    cache, arguments = make_recording_cache()
    cache.map_texts(pl.Series(["a", "b", None]))
    cache.map_texts(pl.Series(["b", None, "c"]))
    assert arguments == list(expected)
