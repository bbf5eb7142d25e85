"""The grammar and miner stages: frequent sequences and their frequent itemsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np
import polars as pl

from wum.config.settings import Settings
from wum.errors import TooManyError, WumError
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.run import explode_pages
from wum.plugin.schemas import ITEMSETS, OCCURRENCES, SEQUENCES, conform_frame
from wum.plugin.stages import Grammar, Language, Miner, MiningTask

# Limits on the pairs of frequent sequences within sessions, which any miner must count.
_MAX_PAIRS = 10**11
_DEFAULT_MAX_PAIRS = 10**9
_DEFAULT_MAX_PAIRS_PER_CLICK = 200

_DEFAULT_MAX_RULES = 60_000

SIZE_ADVICE = "A higher support leaves none, so lower --max-length or --max-items."


@dataclass(frozen=True)
class MiningResult:
    min_support: int
    sequences: pl.DataFrame
    itemsets: pl.DataFrame
    passes: list[dict[str, Any]]
    exceeds_limits: bool = False
    """True if `itemsets` is empty because every support that has any has too many."""


def mine_sessions(
    sessions: pl.DataFrame, pages: pl.Series, grammar: Grammar, miner: Miner, settings: Settings
) -> MiningResult:
    """Mine at `settings.min_support` or, if unset, at the lowest support within the limits."""
    clicks, requested_support = explode_pages(sessions), settings.compute_min_support(len(sessions))
    initial_support = requested_support or _compute_default_support(len(sessions))
    with attribute_errors(grammar):
        language = _sort_by_support(
            grammar.sequences(clicks, pages, initial_support, settings.max_length)
        )
    max_rules, max_pairs = settings.max_rules, _MAX_PAIRS
    if not requested_support:
        max_rules = min(max_rules, _DEFAULT_MAX_RULES)
        max_pairs = max(_DEFAULT_MAX_PAIRS, _DEFAULT_MAX_PAIRS_PER_CLICK * len(clicks))
    oversized_result = None
    for support in _iterate_supports(initial_support):
        language = _filter_by_support(language, support)
        try:
            result = _run_miner(language, miner, support, settings.max_items, max_rules, max_pairs)
            break
        except TooManyError:
            no_itemsets = pl.DataFrame(schema=ITEMSETS)
            oversized_result = MiningResult(
                support, language.sequences, no_itemsets, [], exceeds_limits=True
            )
    if oversized_result is None:
        return result
    if requested_support:
        advice = (
            SIZE_ADVICE if result.itemsets.is_empty() else f"This fits: --min-support {support}"
        )
        raise WumError(
            f"a support of {requested_support:,} would exceed the limit of {max_rules:,} rules"
            f" or {max_pairs:.0e} pairs to count. {advice}"
        )
    return oversized_result if result.itemsets.is_empty() else result


def _compute_default_support(session_count: int) -> int:
    """Return about `session_count` / 2,000, but at least 5, or 2 to 4 below 100 sessions."""
    candidates = takewhile(lambda number: number <= session_count / 2000, _iterate_round_numbers())
    return max(2, min(5, session_count // 20), *candidates)


def _iterate_round_numbers() -> Iterator[int]:
    return (digit * 10**power for power in count() for digit in (1, 2, 3, 5, 7))


def _iterate_supports(initial_support: int) -> Iterator[int]:
    yield initial_support
    yield from (number for number in _iterate_round_numbers() if number > initial_support)


def _sort_by_support(language: Language) -> Language:
    """Validate a grammar's result, and renumber its sequences by descending support."""
    sequences = conform_frame(language.sequences, SEQUENCES, "pages")
    occurrences = conform_frame(language.occurrences, OCCURRENCES, "session", "sequence")
    support = np.bincount(occurrences["sequence"].to_numpy(), minlength=len(sequences))
    sequences = sequences.with_columns(support=pl.Series(support, dtype=pl.UInt32))
    sequences = sequences.with_row_index().sort(
        "support", pl.col("pages").list.len(), descending=[True, False], maintain_order=True
    )
    new_ids = sequences["index"].arg_sort().gather(occurrences["sequence"])
    return Language(sequences.drop("index"), occurrences.with_columns(sequence=new_ids))


def _filter_by_support(language: Language, min_support: int) -> Language:
    sequences = language.sequences.filter(pl.col("support") >= min_support)
    if len(sequences) == len(language.sequences):
        return language
    return Language(sequences, language.occurrences.filter(pl.col("sequence") < len(sequences)))


def _run_miner(
    language: Language,
    miner: Miner,
    min_support: int,
    max_items: int,
    max_rules: int,
    max_pairs: int,
) -> MiningResult:
    """Raise TooManyError if mining at `min_support` exceeds `max_rules` or `max_pairs`."""
    sequence_counts = np.bincount(language.occurrences["session"].to_numpy()).astype(float)
    if (sequence_counts * (sequence_counts - 1)).sum() / 2 > max_pairs:
        raise TooManyError
    subsequences = _find_subsequences(language.sequences)
    task = MiningTask(
        language.occurrences, subsequences, min_support, max_items, limit=max_rules // 2
    )
    with attribute_errors(miner):
        itemsets = conform_frame(miner.mine(task), ITEMSETS, "items", "support")
    if (2 ** itemsets["items"].list.len().cast(pl.Int64) - 2).sum() > max_rules:
        raise TooManyError
    return MiningResult(min_support, language.sequences, itemsets, task.passes)


def _find_subsequences(sequences: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of ids where `inner` is a contiguous proper subsequence of `outer`."""
    length = pl.col("pages").list.len()
    indexed_sequences = sequences.select("pages").with_row_index("id")
    pairs = [pl.DataFrame(schema={"outer": pl.UInt32, "inner": pl.UInt32})]
    for window_length in range(1, sequences.select(length.max()).item() or 0):
        windows = (
            indexed_sequences.filter(length > window_length)
            .with_columns(offset=pl.int_ranges(length - window_length + 1))
            .explode("offset")
            .select(outer="id", pages=pl.col("pages").list.slice(pl.col("offset"), window_length))
        )
        inner_sequences = indexed_sequences.filter(length == window_length)
        matches = windows.join(inner_sequences, "pages")
        pairs.append(matches.select("outer", inner="id").unique())
    return pl.concat(pairs)
