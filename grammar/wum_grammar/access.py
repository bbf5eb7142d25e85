"""The access grammar of a session: definition 2 of Wang Shi, Gao Wen and Li Jin-tao.

For a session a1 … am it is the right-linear grammar with `S → Ai` for every i, and
`Ai → ai | ai A(i+1)`. Its language is every contiguous subsequence of the session.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from lark import Lark, UnexpectedInput
from lark.grammar import NonTerminal, Symbol


class AccessGrammar:
    def __init__(self, session: Sequence[str]) -> None:
        # A page may contain any character, so Lark's terminals are page ids.
        self._page_ids = {page: page_id for page_id, page in enumerate(dict.fromkeys(session))}
        self._pages = {f"PAGE{page_id}": page for page, page_id in self._page_ids.items()}
        steps = range(1, len(session) + 1)
        grammar_lines = ["s: " + " | ".join(f"a{step}" for step in steps)]
        for step, page in zip(steps, session, strict=True):
            terminal = f"PAGE{self._page_ids[page]}"
            continuation = f" | {terminal} a{step + 1}" if step < len(session) else ""
            grammar_lines.append(f"a{step}: {terminal}{continuation}")
        grammar_lines += [f'PAGE{page_id}: "{page_id};"' for page_id in self._page_ids.values()]
        # A repeated page makes the grammar ambiguous, which the Earley parser supports.
        self._parser = Lark("\n".join(grammar_lines), start="s", parser="earley", lexer="basic")
        self._expansions: dict[Symbol, list[Sequence[Symbol]]] = {}
        for rule in self._parser.rules:
            self._expansions.setdefault(rule.origin, []).append(rule.expansion)

    def format_productions(self) -> Iterator[str]:
        for origin, expansions in self._expansions.items():
            alternatives = (" ".join(map(self._format_symbol, symbols)) for symbols in expansions)
            yield f"{self._format_symbol(origin)} → {' | '.join(alternatives)}"

    def derive_language(self) -> list[tuple[str, ...]]:
        """Return every sequence that the productions derive, sorted by length."""
        derivations: dict[Symbol, list[tuple[str, ...]]] = {}

        def get_derivations(symbol: Symbol) -> list[tuple[str, ...]]:
            return [(self._pages[symbol.name],)] if symbol.is_term else derivations[symbol]

        # A nonterminal refers only to later ones, so reverse order is topological.
        for origin, expansions in reversed(self._expansions.items()):
            derivations[origin] = [
                sum(parts, ())
                for symbols in expansions
                for parts in product(*map(get_derivations, symbols))
            ]
        return sorted(dict.fromkeys(derivations[NonTerminal("s")]), key=len)

    def accepts_sequence(self, sequence: Sequence[str]) -> bool:
        try:
            self._parser.parse("".join(f"{self._page_ids.get(page)};" for page in sequence))
        except UnexpectedInput:
            return False
        return True

    def _format_symbol(self, symbol: Symbol) -> str:
        return self._pages[symbol.name] if symbol.is_term else symbol.name.upper()
