"""The hypertext probabilistic grammar of Borges and Levene.

It is a right-linear grammar with a nonterminal for each state, which is the last `history` pages
of a trail. A production `A → b B` is a click, and `A → ε` is the end of a session.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lark import Lark
from lark.grammar import Rule

Trail = tuple[str, ...]


class HypertextGrammar:
    """`alpha` is the weight of views, as opposed to entries, in the start productions."""

    def __init__(self, sessions: Sequence[Sequence[str]], alpha: float, history: int) -> None:
        probabilities = _estimate_probabilities(sessions, alpha, history)
        # A page may contain any character, so Lark's symbols are ids.
        pages = dict.fromkeys(page for session in sessions for page in session)
        terminals = {page: f"PAGE{page_id}" for page_id, page in enumerate(pages)}
        nonterminals = {state: f"a{state_id}" for state_id, state in enumerate(probabilities)}
        grammar_lines = [f'{terminal}: "{terminal};"' for terminal in terminals.values()]
        for state, outcomes in probabilities.items():
            alternatives = (
                ""
                if page is None
                else f"{terminals[page]} {nonterminals[(*state, page)[-history:]]}"
                for page in outcomes
            )
            grammar_lines.append(f"{nonterminals[state]}: {' | '.join(alternatives)}")
        parser = Lark("\n".join(grammar_lines), start=nonterminals[()], parser="lalr")

        self._pages = {terminal: page for page, terminal in terminals.items()}
        self._states = {nonterminal: state for state, nonterminal in nonterminals.items()}
        self._productions: dict[Trail, list[tuple[Rule, float]]] = defaultdict(list)
        for rule in parser.rules:
            state = self._states[rule.origin.name]
            page = self._pages[rule.expansion[0].name] if rule.expansion else None
            self._productions[state].append((rule, probabilities[state][page]))

    def format_productions(self) -> Iterator[str]:
        for state, productions in self._productions.items():
            alternatives = (
                f"{self._format_expansion(rule)} ({probability:.3g})"
                for rule, probability in productions
            )
            yield f"{_format_state(state)} → {' | '.join(alternatives)}"

    def derive_trails(self, cut_point: float, max_length: int) -> Iterator[tuple[Trail, float]]:
        """Yield the trails above `cut_point` with their probabilities, in breadth-first order.

        The trails of one length are exclusive events, so there are fewer than 1 / `cut_point`.
        """
        frontier: list[tuple[Trail, Trail, float]] = [((), (), 1.0)]
        for _ in range(max_length):
            frontier = [
                (
                    (*trail, self._pages[rule.expansion[0].name]),
                    self._states[rule.expansion[1].name],
                    trail_probability * probability,
                )
                for trail, state, trail_probability in frontier
                for rule, probability in self._productions[state]
                if rule.expansion and trail_probability * probability > cut_point
            ]
            yield from ((trail, probability) for trail, _, probability in frontier)

    def _format_expansion(self, rule: Rule) -> str:
        if not rule.expansion:
            return "ε"
        terminal, nonterminal = rule.expansion
        return f"{self._pages[terminal.name]} {_format_state(self._states[nonterminal.name])}"


def _format_state(state: Trail) -> str:
    return f"<{' '.join(state)}>" if state else "S"


def _estimate_probabilities(
    sessions: Sequence[Sequence[str]], alpha: float, history: int
) -> dict[Trail, dict[str | None, float]]:
    """Return the probability of each next page, or None for the end, per state. The start is ()."""
    counts: dict[Trail, Counter[str | None]] = defaultdict(Counter)
    for session in sessions:
        for end, outcome in enumerate([*session, None]):
            for start in range(max(end - history, 0), end):
                counts[tuple(session[start:end])][outcome] += 1
    views = Counter(page for session in sessions for page in session)
    entries = Counter(session[0] for session in sessions)
    start_probabilities: dict[str | None, float] = {
        page: alpha * count / views.total() + (1 - alpha) * entries[page] / entries.total()
        for page, count in views.items()
        if alpha or entries[page]
    }
    return {(): start_probabilities} | {
        state: {outcome: count / outcomes.total() for outcome, count in outcomes.items()}
        for state, outcomes in counts.items()
    }
