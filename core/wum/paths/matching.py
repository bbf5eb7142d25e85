"""Matching a path pattern against clicks, in time linear in the number of clicks.

Sessions are concatenated into one symbol sequence. A symbol's entry mask has a bit for each state
that the symbol can enter. A backward pass finds the live states, from which an accepting state is
reachable, so that the forward pass never backtracks.
"""

import re
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl

from wum.columnar.arrays import GAP_ID, to_id_array
from wum.jit.decorators import kernel
from wum.jit.intrinsics import HASH_MULTIPLIER
from wum.jit.types import BoolArray, Int32Array, Int64Array, IntArray, UInt64Array
from wum.paths.steps import SUBMISSION_PREFIX
from wum_grammar.pattern_automata import ACCEPT, Automaton
from wum_grammar.patterns import Disjunction, Glob, Marker, Negation, Predicate

_ACCEPT_MASK = 1 << ACCEPT
_MAX_WARNINGS = 10

# A page's symbol is its id. The other symbols are negative, so they index a table from its end.
_MARKER_SYMBOLS = {Marker.GAP: GAP_ID, Marker.START: -2, Marker.END: -3}
_GAP_SYMBOL, _START_SYMBOL, _END_SYMBOL = _MARKER_SYMBOLS.values()
_SEPARATOR = -4  # Enters no state, so a match cannot span two sessions.


class Matches(NamedTuple):
    sessions: IntArray
    starts: Int64Array
    stops: Int64Array
    hashes: UInt64Array
    """The hash of each match's pages and gaps."""


class SymbolSequence:
    """Rows of CLICKS as one searchable array of symbols. `pages` maps page ids to names."""

    def __init__(self, clicks: pl.DataFrame, pages: pl.Series) -> None:
        self._pages = pages.cast(pl.String)
        self._alphabet_size = len(pages) - _SEPARATOR
        self._glob_cache: dict[Glob, BoolArray] = {}
        session_runs = clicks["session"].rle()
        self._sessions: IntArray = session_runs.struct.field("value").to_numpy()
        session_lengths = session_runs.struct.field("len").to_numpy().astype(np.int64)
        # A session is encoded as _START_SYMBOL, its page ids, _END_SYMBOL and _SEPARATOR.
        self._separator_offsets = np.cumsum(session_lengths + 3) - 1
        marker_counts = np.repeat(np.arange(len(session_runs)) * 3 + 1, session_lengths)
        self._click_offsets = np.arange(len(clicks)) + marker_counts
        self._symbols = np.full(len(clicks) + 3 * len(session_runs), _START_SYMBOL, np.int32)
        page_ids = to_id_array(clicks["page"])
        if not ((page_ids >= GAP_ID) & (page_ids < len(pages))).all():
            raise ValueError(f"`clicks` has a page id that is not among the {len(pages)} `pages`")
        self._symbols[self._click_offsets] = page_ids
        self._symbols[self._separator_offsets - 1] = _END_SYMBOL
        self._symbols[self._separator_offsets] = _SEPARATOR

    def find_sessions(self, automaton: Automaton) -> IntArray:
        """Return the ids of the sessions that contain a match."""
        entry_masks, follow_masks = self._build_masks(automaton)
        start_masks = _find_live_states(self._symbols, entry_masks, follow_masks) & follow_masks[0]
        starts = np.flatnonzero(start_masks)
        match_counts = np.diff(np.searchsorted(starts, self._separator_offsets), prepend=0)
        has_match: BoolArray = match_counts > 0
        return self._sessions[has_match]

    def find_matches(self, automaton: Automaton) -> Matches:
        """Return matches from left to right. They can overlap only if `automaton` has no loop."""
        live_masks = _find_live_states(self._symbols, *self._build_masks(automaton))
        successors = np.zeros((len(automaton.successors),) * 2, np.int64)
        for row, states in zip(successors, automaton.successors, strict=True):
            next_states = [state for state in states if state != ACCEPT]
            row[: len(next_states)] = next_states
        starts, stops, hashes = _trace_matches(
            self._symbols, live_masks, successors, not automaton.loop_count
        )
        sessions = self._sessions[np.searchsorted(self._separator_offsets, starts)]
        return Matches(sessions, starts, stops, hashes)

    def get_last_rows(self, matches: Matches) -> IntArray:
        """Return the index in `clicks` of the last click of each of `matches`."""
        rows: IntArray = self._click_offsets.searchsorted(matches.stops - 1)
        return rows

    def match_ranges(self, automaton: Automaton, rows: IntArray, length: int) -> BoolArray:
        """Return whether the `length` clicks that start at each of `rows` are a full match."""
        entry_masks, follow_masks = self._build_masks(automaton)
        starts = self._click_offsets[rows]
        if length < 0 or (starts >= len(self._symbols) - length).any():
            raise ValueError(f"a range of {length} clicks does not fit in the sessions")
        return _match_ranges(self._symbols, entry_masks, follow_masks, starts, length)

    def get_pages(self, starts: IntArray, stops: IntArray) -> pl.Series:
        """Return the list of page names in each offset range, with null for a gap."""
        ranges = pl.DataFrame({"start": starts, "stop": stops}).with_row_index()
        offsets = ranges.select("index", offset=pl.int_ranges("start", "stop")).explode("offset")
        page_ids = pl.Series(self._symbols[offsets["offset"].to_numpy()]).replace(_GAP_SYMBOL, None)
        pages = offsets.select("index", pages=self._pages.gather(page_ids))
        return pages.group_by("index", maintain_order=True).agg("pages")["pages"]

    def describe_unmatched_globs(self, automaton: Automaton, noun: str) -> Iterator[str]:
        """Yield a warning for each glob that matches no symbol. `noun` is "session" or "rule"."""
        is_present = np.zeros(self._alphabet_size, np.bool_)
        is_present[self._symbols] = True
        if not is_present[:_SEPARATOR].any():
            return
        predicates = reversed(automaton.predicates.values())
        globs = dict.fromkeys(glob for predicate in predicates for glob in _iter_globs(predicate))
        unmatched_globs = [
            glob for glob in globs if not (self._match_symbols(glob) & is_present).any()
        ]
        for glob in unmatched_globs[:_MAX_WARNINGS]:
            if self._match_symbols(glob).any():
                yield f"{glob.text} matches a page, but no {noun} contains it."
            else:
                yield f"No page matches {glob.text}. {_suggest_page(glob, self._pages)}"
        if remaining_globs := [glob.text for glob in unmatched_globs[_MAX_WARNINGS:]]:
            yield f"These also match no {noun}: {', '.join(remaining_globs)}."

    def _build_masks(self, automaton: Automaton) -> tuple[Int64Array, Int64Array]:
        """Return the entry mask of each symbol, and the bitmask of each state's successors."""
        entry_masks = np.zeros(self._alphabet_size, np.int64)
        for state, predicate in automaton.predicates.items():
            entry_masks[self._match_symbols(predicate)] |= 1 << state
        follow_masks = [sum(1 << state for state in states) for states in automaton.successors]
        return entry_masks, np.array(follow_masks, np.int64)

    def _match_symbols(self, predicate: Predicate) -> BoolArray:
        """Return whether each symbol of the alphabet matches `predicate`."""
        is_match = np.zeros(self._alphabet_size, np.bool_)
        match predicate:
            case Marker():
                is_match[_MARKER_SYMBOLS[predicate]] = True
            case Glob():
                if predicate not in self._glob_cache:
                    regex = _translate_glob(predicate)
                    self._glob_cache[predicate] = self._pages.str.contains(regex).to_numpy()
                is_match[:_SEPARATOR] = self._glob_cache[predicate]
            case Negation(operand):
                is_match[:_SEPARATOR] = ~self._match_symbols(operand)[:_SEPARATOR]
            case Disjunction(operands):
                is_match = reduce(np.logical_or, map(self._match_symbols, operands))
        return is_match


def match_unnamed_submissions(automaton: Automaton, names: pl.Series) -> pl.Series:
    """Return whether each of `names` is a submission that no glob with its prefix matches."""
    regexes = [
        _translate_glob(glob)
        for predicate in automaton.predicates.values()
        for glob in _iter_globs(predicate)
        if glob.literals[0].startswith(SUBMISSION_PREFIX)
    ]
    is_named = names.str.contains("|".join(["$^", *regexes]))
    return names.str.starts_with(SUBMISSION_PREFIX) & ~is_named


def _iter_globs(predicate: Predicate) -> Iterator[Glob]:
    match predicate:
        case Glob():
            yield predicate
        case Negation(operand):
            yield from _iter_globs(operand)
        case Disjunction(operands):
            for operand in operands:
                yield from _iter_globs(operand)


def _translate_glob(glob: Glob) -> str:
    """Return a regex in which spaces and non-ASCII text match with or without percent-encoding."""

    def to_regex(character: str) -> str:
        if character.isascii() and character != " ":
            return pl.escape_regex(character)
        return f"(?:{character}|(?i:%{character.encode().hex('%')}))"

    def decode_literal(literal: str) -> str:
        return re.sub(r"(?i)(%20|%[89a-f][0-9a-f])+", lambda match: unquote(match[0]), literal)

    variants = dict.fromkeys([glob.literals, tuple(map(decode_literal, glob.literals))])
    regexes = (".*".join("".join(map(to_regex, part)) for part in parts) for parts in variants)
    return f"(?s)^(?:{'|'.join(regexes)})$"


def _suggest_page(glob: Glob, pages: pl.Series) -> str:
    """Return a hint with the page most similar to `glob` by bigrams. Ties go to the most viewed."""
    text = f"\n{''.join(glob.literals).lower()}\n"
    bigrams = list({text[index : index + 2] for index in range(len(text) - 1)})
    padded_pages = "\n" + pages.str.to_lowercase() + "\n"
    shared_counts = padded_pages.str.extract_many(bigrams, overlapping=True).list.n_unique()
    similarities = shared_counts / (padded_pages.str.len_chars() + len(text))
    hint = f"The closest match is {pages[similarities.arg_max() or 0]}"
    if glob.text[-1] in "+?" and len(glob.text) > 1:
        return f"To repeat a page, write ({glob.text[:-1]}){glob.text[-1]}. {hint}"
    return hint


@kernel
def _find_predecessors(live_mask: int, entry_mask: int, follow_masks: Int64Array) -> int:
    """Return the states in `entry_mask` that have a successor in `live_mask`."""
    predecessors = 0
    if entry_mask:
        for state in range(1, len(follow_masks)):
            predecessors |= (follow_masks[state] & live_mask != 0) << state
    return predecessors & entry_mask


@kernel
def _find_live_states(
    symbols: Int32Array, entry_masks: Int64Array, follow_masks: Int64Array
) -> Int64Array:
    """Return, per offset, the states that its symbol enters and that can reach acceptance."""
    live_masks = np.empty(len(symbols), np.int64)
    mask = 0
    for offset in range(len(symbols) - 1, -1, -1):
        mask = _find_predecessors(mask | _ACCEPT_MASK, entry_masks[symbols[offset]], follow_masks)
        live_masks[offset] = mask
    return live_masks


@kernel
def _trace_matches(
    symbols: Int32Array, live_masks: Int64Array, successors: Int64Array, allow_overlap: bool
) -> tuple[Int64Array, Int64Array, UInt64Array]:
    """From each offset, follow the highest-priority live successor until there is none."""
    starts, stops = np.empty(len(symbols), np.int64), np.empty(len(symbols), np.int64)
    hashes = np.empty(len(symbols), np.uint64)
    match_count = start = 0
    while start < len(symbols):
        offset, state, rank, length, path_hash = start, 0, 0, 0, HASH_MULTIPLIER
        while successors[state, rank]:
            if not live_masks[offset] >> successors[state, rank] & 1:
                rank += 1
                continue
            state, rank = successors[state, rank], 0
            if symbols[offset] >= _GAP_SYMBOL:
                path_hash = (path_hash + np.uint64(symbols[offset] + 2)) * HASH_MULTIPLIER
                path_hash ^= path_hash >> np.uint64(32)
                length += 1
            offset += 1
        if length:
            starts[match_count] = start + (symbols[start] == _START_SYMBOL)
            stops[match_count], hashes[match_count] = starts[match_count] + length, path_hash
            match_count += 1
        start = start + 1 if allow_overlap else max(offset, start + 1)
    return starts[:match_count], stops[:match_count], hashes[:match_count]


@kernel
def _match_ranges(
    symbols: Int32Array,
    entry_masks: Int64Array,
    follow_masks: Int64Array,
    starts: IntArray,
    length: int,
) -> BoolArray:
    is_match = np.empty(len(starts), np.bool_)
    for row, start in enumerate(starts):
        live_mask = _ACCEPT_MASK
        if symbols[start + length] == _END_SYMBOL:
            live_mask |= _find_predecessors(live_mask, entry_masks[_END_SYMBOL], follow_masks)
        for offset in range(start + length - 1, start - 1, -1):
            live_mask = _find_predecessors(live_mask, entry_masks[symbols[offset]], follow_masks)
        if symbols[start - 1] == _START_SYMBOL:
            live_mask |= _find_predecessors(live_mask, entry_masks[_START_SYMBOL], follow_masks)
        is_match[row] = live_mask & follow_masks[0] != 0
    return is_match
