"""Applying a path pattern to sessions, to candidate sequences and to the sides of rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from wum.columnar.arrays import factorize, run_starts
from wum.errors import SettingsError
from wum.jit.types import BoolArray, IntArray
from wum.output.console import log
from wum.paths.steps import load_steps, remove_steps
from wum.plugin.run import Run, explode_pages

if TYPE_CHECKING:
    from wum.paths.matching import Matches, SymbolSequence

_SIDE_DTYPE = pl.List(pl.List(pl.String))


@dataclass(frozen=True)
class Paths:
    """The result of matching a pattern against a run's sessions."""

    funnel: pl.DataFrame
    """Per `step`: the `sessions` that reached it, their `share` of the first step's sessions, and
    the sessions `lost` since the previous step, also as the fraction `drop_off`."""

    matches: pl.DataFrame
    """Per matching path: `sessions`, their `share` of all matching sessions, `visitors` and
    `pages`. Sorted by `sessions`, descending."""


class PathPattern:
    """A pattern over pages, such as `/pricing ... /signup`. docs/paths.md gives the syntax."""

    def __init__(self, text: str) -> None:
        # Lark is slow to import, and most commands have no pattern.
        from wum_grammar.errors import ParseError
        from wum_grammar.pattern_automata import Automaton
        from wum_grammar.patterns import parse_pattern

        try:
            self._steps = parse_pattern(text.encode(errors="replace").decode())
        except ParseError as error:
            raise SettingsError(f"bad pattern: {error.lines[0]}", *error.lines[1:]) from None
        self._automaton = Automaton(self._steps)

    @staticmethod
    def quote_page(page: str) -> str:
        """Return a pattern that matches only `page`."""
        if re.fullmatch(r"(?:(?!\.\.\.)[\w/.?=&%+,~-])+", page):
            return page
        return '"' + re.sub(r'(["\\])', r"\\\1", page) + '"'

    def paths(self, run: Run, limit: int | None = None) -> Paths:
        """Search the sessions of `run`. Return the funnel and at most `limit` paths."""
        from wum_grammar.pattern_automata import build_funnel

        clicks, _, symbols = self._encode_sessions(run)
        self._warn_unmatched_globs(symbols, "session")
        *earlier_steps, (last_text, _) = build_funnel(self._steps)
        step_counts = [
            (text, len(symbols.find_sessions(automaton))) for text, automaton in earlier_steps
        ]
        full_matches = self._find_full_matches(symbols, clicks)
        step_counts.append((last_text, int(run_starts(full_matches.sessions).sum())))
        path_counts = _count_paths(full_matches, run.tables["sessions"]["visitor"])[:limit]
        pages = symbols.get_pages(path_counts["start"].to_numpy(), path_counts["stop"].to_numpy())
        share = pl.col("sessions") / step_counts[-1][1]
        matches = path_counts.select("sessions", share.alias("share"), "visitors", pages=pages)
        return Paths(_build_funnel_table(step_counts), matches)

    def match_sessions(self, run: Run) -> pl.Series:
        """Return whether each session of `run` contains a match."""
        clicks, _, symbols = self._encode_sessions(run)
        self._warn_unmatched_globs(symbols, "session")
        has_match = np.zeros(len(run.tables["sessions"]), np.bool_)
        has_match[self._find_full_matches(symbols, clicks).sessions] = True
        return pl.Series(has_match)

    def trace_sessions(self, run: Run) -> pl.DataFrame:
        """Return the `session`, `page` and `inferred` of each step of `run`. A gap's page is null.

        `step` is the number of the funnel's steps that the session has completed with that row.
        """
        from wum_grammar.pattern_automata import build_funnel

        clicks, names, symbols = self._encode_sessions(run)
        *earlier_steps, _ = build_funnel(self._steps)
        step_matches = [symbols.find_matches(automaton) for _, automaton in earlier_steps]
        step_matches.append(self._find_full_matches(symbols, clicks))
        # Offsetting by session makes one running maximum restart in each session.
        offsets = clicks["session"].to_numpy().astype(np.int64) * (len(step_matches) + 1)
        steps = offsets.copy()
        for step, rows in enumerate(map(symbols.get_last_rows, step_matches), 1):
            steps[rows] = offsets[rows] + step
        return clicks.with_columns(
            page=names.cast(pl.Categorical)[clicks["page"]],
            step=(np.maximum.accumulate(steps) - offsets).astype(np.uint8),
        )

    def describe_unmatched_pages(self, run: Run) -> list[str]:
        """Return a sentence for each name or glob of the pattern that no session of `run` has."""
        *_, symbols = self._encode_sessions(run)
        return list(symbols.describe_unmatched_globs(self._automaton, "session"))

    def list_steps(self) -> list[str]:
        """Return the text of each step of the funnel."""
        from wum_grammar.pattern_automata import build_funnel

        return [text for text, _ in build_funnel(self._steps)]

    def make_run_matcher(
        self, clicks: pl.DataFrame, pages: pl.Series
    ) -> Callable[[IntArray, int], BoolArray]:
        """Return a function of `rows`, which index `clicks`, and `length`.

        It returns whether the `length` clicks from each row are a full match. They must all be in
        one session.
        """
        return partial(self._encode_clicks(clicks, pages, "session").match_ranges, self._automaton)

    def match_side(self, run: Run, table: str, side: str) -> pl.Series:
        """Return, per row of `table`, whether a sequence in the column `side` contains a match."""
        pages, rows = run.tables["pages"]["page"], run.tables[table]
        if run.resolve_ids(table, rows.clear()).schema.get(side) != _SIDE_DTYPE:
            raise SettingsError(f"the table {table!r} has no {side} side to match")
        members = rows.select(side).with_row_index().explode(side, empty_as_null=False)
        if table == "rules":
            sequences, sequence_ids = run.tables["sequences"], members[side].to_numpy()
        else:
            page_ids = pl.element().replace_strict(pages, np.arange(len(pages)), default=None)
            sequences = members.select(pages=pl.col(side).list.eval(page_ids))
            sequence_ids = np.arange(len(members))
        symbols = self._encode_clicks(explode_pages(sequences), pages, "rule")
        matching_ids = symbols.find_sessions(self._automaton)
        has_match = np.zeros(len(rows), np.bool_)
        has_match[members["index"].to_numpy()[np.isin(sequence_ids, matching_ids)]] = True
        return pl.Series(side, has_match)

    def _encode_sessions(self, run: Run) -> tuple[pl.DataFrame, pl.Series, "SymbolSequence"]:
        """Return the steps of `run` for this pattern, the name of each id, and their symbols."""
        from wum.paths.matching import SymbolSequence, match_unnamed_submissions

        clicks, names = load_steps(run)
        is_removed = match_unnamed_submissions(self._automaton, names)
        # In ready-made sessions, a page's name may have the prefix.
        is_removed &= pl.Series(np.arange(len(names)) >= len(run.tables["pages"]))
        clicks = remove_steps(clicks, is_removed)
        return clicks, names, SymbolSequence(clicks, names)

    def _find_full_matches(self, symbols: "SymbolSequence", clicks: pl.DataFrame) -> "Matches":
        """Omit a match of only an inferred view, which may repeat a view of an earlier session."""
        matches = symbols.find_matches(self._automaton)
        is_inferred = clicks["inferred"].to_numpy()[symbols.get_last_rows(matches)]
        is_kept = ~is_inferred | (matches.stops - matches.starts > 1)
        return type(matches)(*(values[is_kept] for values in matches))

    def _encode_clicks(self, clicks: pl.DataFrame, pages: pl.Series, noun: str) -> "SymbolSequence":
        from wum.paths.matching import SymbolSequence

        symbols = SymbolSequence(clicks, pages)
        self._warn_unmatched_globs(symbols, noun)
        return symbols

    def _warn_unmatched_globs(self, symbols: "SymbolSequence", noun: str) -> None:
        for warning in symbols.describe_unmatched_globs(self._automaton, noun):
            log.warning("%s", warning)


def _count_paths(matches: "Matches", visitors: pl.Series) -> pl.DataFrame:
    """Return each distinct path's session and visitor counts, and its first match's offsets."""
    path_ids, first_rows = factorize(matches.hashes.view(np.int64))

    def count_distinct(ids: IntArray) -> pl.Series:
        distinct_rows = factorize(path_ids.astype(np.int64) << 32 | ids)[1]
        counts = np.bincount(path_ids[distinct_rows], minlength=len(first_rows))
        return pl.Series(counts, dtype=pl.UInt32)

    columns = {
        "sessions": count_distinct(matches.sessions),
        "visitors": count_distinct(factorize(visitors.to_numpy())[0][matches.sessions]),
        "start": matches.starts[first_rows],
        "stop": matches.stops[first_rows],
    }
    length = pl.col("stop") - pl.col("start")
    paths = pl.DataFrame(columns)
    return paths.sort("sessions", length, descending=[True, False], maintain_order=True)


def _build_funnel_table(step_counts: list[tuple[str, int]]) -> pl.DataFrame:
    steps = pl.DataFrame(step_counts, {"step": pl.String, "sessions": pl.UInt32}, orient="row")
    session_count = pl.col("sessions")
    lost_count = session_count.shift() - session_count
    return steps.with_columns(
        share=session_count / session_count.first(),
        lost=lost_count,
        drop_off=lost_count / session_count.shift(),
    ).fill_nan(None)
