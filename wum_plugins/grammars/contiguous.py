"""The language of the access grammar: frequent n-grams of pages, over all sessions at once."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum.columnar import to_list_series
from wum.jit.types import BoolArray, IntArray, UInt32Array, UInt64Array

_NO_SESSION = -1


class ContiguousGrammar(wum.Grammar):
    """Every contiguous run of a session's pages is a sequence."""

    name = "contiguous"
    pattern: Annotated[str | None, wum.Setting("pattern")] = Field(
        None, description="A path pattern that sequences must match in full. Set by --pattern."
    )

    def model_post_init(self, _: object) -> None:
        if self.pattern is not None:
            wum.PathPattern(self.pattern)

    def sequences(
        self, clicks: pl.DataFrame, pages: pl.Series, min_support: int, max_length: int
    ) -> wum.Language:
        row_sessions = clicks["session"].to_numpy()
        row_pages = clicks["page"].fill_null(0).to_numpy()
        starts = np.flatnonzero(clicks["page"].is_not_null()).astype(np.uint32)
        keys = clicks["page"].drop_nulls().to_numpy()
        matcher = self.pattern and wum.PathPattern(self.pattern).make_run_matcher(clicks, pages)
        sequences, occurrences = [wum.SEQUENCES.to_frame()], [wum.OCCURRENCES.to_frame()]
        # An n-gram can be frequent only if its prefix and suffix of length n - 1 both are.
        for length in range(1, max_length + 1):
            ngram_ids, first_rows = wum.factorize(keys)
            ngram_count = len(first_rows)
            is_frequent, session_ids, sequence_ids, next_starts, keys = _find_frequent_ngrams(
                ngram_ids, ngram_count, starts, row_sessions, min_support
            )
            if matcher:  # Other n-grams are still extended, since a longer one may match.
                is_match = matcher(starts, length)
                is_frequent, session_ids, sequence_ids, _, _ = _find_frequent_ngrams(
                    ngram_ids[is_match], ngram_count, starts[is_match], row_sessions, min_support
                )
            id_offset = np.uint32(sum(map(len, sequences)))
            page_ids = row_pages[starts[first_rows[is_frequent], None] + np.arange(length)]
            sequences.append(pl.DataFrame({"pages": to_list_series(page_ids)}))
            occurrences.append(
                pl.DataFrame({"session": session_ids.copy(), "sequence": sequence_ids + id_offset})
            )
            if not len(starts := next_starts):
                break
        return wum.Language(pl.concat(sequences), pl.concat(occurrences))

    def describe_sessions(
        self, sessions: Sequence[Sequence[str]], max_length: int
    ) -> Iterator[str]:
        from wum_grammar.access import AccessGrammar

        for index, grammar in enumerate(map(AccessGrammar, sessions)):
            yield from ("", "Productions") if index else ("Productions",)
            yield from (f"  {production}" for production in grammar.format_productions())
            yield from ("", "Language")
            yield from (f"  {' '.join(sequence)}" for sequence in grammar.derive_language())


@wum.kernel
def _find_frequent_ngrams(
    ngrams: IntArray,
    ngram_count: int,
    starts: UInt32Array,
    row_sessions: UInt32Array,
    min_support: int,
) -> tuple[BoolArray, UInt32Array, UInt32Array, UInt32Array, UInt64Array]:
    """Count the support of `ngrams`, which begin at the rows `starts` of `row_sessions`.

    Return whether each n-gram is frequent, the session and sequence ids of their occurrences, and
    the starts and keys of the candidates of length n + 1.
    """
    support = np.zeros(ngram_count, np.int64)
    last_session = np.full(ngram_count, _NO_SESSION, np.int64)
    is_first = np.empty(len(ngrams), np.bool_)
    for row, ngram in enumerate(ngrams):
        is_first[row] = last_session[ngram] != row_sessions[starts[row]]
        support[ngram] += is_first[row]
        last_session[ngram] = row_sessions[starts[row]]

    is_frequent, frequent_ids = support >= min_support, np.empty(ngram_count, np.int64)
    frequent_count = 0
    for ngram in range(ngram_count):
        frequent_ids[ngram] = frequent_count
        frequent_count += is_frequent[ngram]

    session_ids, sequence_ids = np.empty(len(ngrams), np.uint32), np.empty(len(ngrams), np.uint32)
    next_starts, keys = np.empty(len(ngrams), np.uint32), np.empty(len(ngrams), np.uint64)
    occurrence_count = candidate_count = 0
    for row, ngram in enumerate(ngrams):
        if not is_frequent[ngram]:
            continue
        start = starts[row]
        session_ids[occurrence_count] = row_sessions[start]
        sequence_ids[occurrence_count] = frequent_ids[ngram]
        occurrence_count += is_first[row]
        has_next = row + 1 < len(ngrams) and starts[row + 1] == start + 1
        is_same_session = has_next and row_sessions[start + 1] == row_sessions[start]
        if is_same_session and is_frequent[ngrams[row + 1]]:
            prefix_id, suffix_id = frequent_ids[ngram], frequent_ids[ngrams[row + 1]]
            next_starts[candidate_count] = start
            keys[candidate_count] = prefix_id * frequent_count + suffix_id
            candidate_count += 1
    session_ids, sequence_ids = session_ids[:occurrence_count], sequence_ids[:occurrence_count]
    next_starts, keys = next_starts[:candidate_count], keys[:candidate_count]
    return is_frequent, session_ids, sequence_ids, next_starts, keys
