"""Parsing path patterns to syntax trees."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import pairwise

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput

from wum_grammar.errors import ParseError, convert_lark_error

MAX_CHARACTERS = 2000
MAX_DEPTH = 20
MAX_STATES = 60

_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_SEGMENT_REGEX = re.compile(r'"((?:[^"\\]|\\.)*)"|(.)')


class Marker(Enum):
    """A symbol in a session that is not a page."""

    GAP = "…"
    START = "^"
    END = "$"


@dataclass(frozen=True)
class Glob:
    text: str
    literals: tuple[str, ...]
    """The substrings before, between and after the `*` wildcards."""


@dataclass(frozen=True)
class Negation:
    """Matches any page that `operand` does not match."""

    operand: "Predicate"


@dataclass(frozen=True)
class Disjunction:
    operands: tuple["Predicate", ...]


Predicate = Marker | Glob | Negation | Disjunction
"""A node that matches exactly one symbol."""


@dataclass(frozen=True)
class Concatenation:
    children: tuple["Node", ...]


@dataclass(frozen=True)
class Alternation:
    children: tuple["Node", ...]


@dataclass(frozen=True)
class Repetition:
    body: "Node"
    min_count: int
    max_count: int | None
    is_lazy: bool = False


Node = Predicate | Concatenation | Alternation | Repetition


@dataclass(frozen=True)
class Step:
    """An element of a pattern's top-level concatenation."""

    text: str
    node: Node


def parse_pattern(text: str) -> list[Step]:
    """Return the steps of the pattern `text`, or raise ParseError."""
    if len(text) > MAX_CHARACTERS:
        raise ParseError(f"length exceeds {MAX_CHARACTERS:,} characters", text, MAX_CHARACTERS)
    try:
        _validate_parentheses(list(_load_parser().lex(text)), text)
        tree = _load_parser().parse(text)
    except UnexpectedCharacters:  # Every character but an unclosed quote starts a token.
        raise ParseError("expected a closing quote", text, len(text)) from None
    except UnexpectedInput as error:
        raise convert_lark_error(error, text, {"PAGE": "a page"}) from None
    _convert_tree(tree, text)  # MAX_STATES applies to the whole pattern, not only to each step.
    subtrees = _get_subtrees(tree) if tree.data == "concatenation" else [tree]
    return [
        Step(text[subtree.meta.start_pos : subtree.meta.end_pos], _convert_tree(subtree, text))
        for subtree in subtrees
    ]


def count_states(node: Node) -> int:
    """Return the number of automaton states that `node` compiles to."""
    match node:
        case Concatenation(children) | Alternation(children):
            return sum(map(count_states, children))
        case Repetition(body, min_count, max_count):
            return count_states(body) * (max_count or min_count or 1)
    return 1


def _validate_parentheses(tokens: list[Token], text: str) -> None:
    for previous_token, next_token in pairwise(tokens):
        token_types = previous_token.type, next_token.type
        needs_space = token_types in [("PAGE", "_LPAREN"), ("_RPAREN", "PAGE")]
        if needs_space and previous_token.end_pos == next_token.start_pos:
            message = "expected a space, or double quotes around a page that contains parentheses"
            raise ParseError(message, text, next_token.start_pos or 0)
    depth = 0
    for token in tokens:
        depth += (token.type == "_LPAREN") - (token.type == "_RPAREN")
        if depth < 0:
            raise ParseError("unmatched closing parenthesis", text, token.start_pos or 0)
        if depth > MAX_DEPTH:
            raise ParseError(f"nesting depth exceeds {MAX_DEPTH}", text, token.start_pos or 0)
    if depth:
        raise ParseError("expected a closing parenthesis", text, len(text))


def _convert_tree(tree: Tree[Token], text: str) -> Node:
    node = _build_node(tree, [_convert_tree(child, text) for child in _get_subtrees(tree)], text)
    if count_states(node) > MAX_STATES:
        message = f"length exceeds {MAX_STATES} steps after expanding repetitions"
        raise ParseError(message, text, tree.meta.end_pos - 1)
    return node


def _build_node(tree: Tree[Token], children: list[Node], text: str) -> Node:
    tokens = [child for child in tree.children if isinstance(child, Token)]
    match tree.data:
        case "page":
            return _parse_glob(tokens[0])
        case "anchor":
            return Marker(tokens[0].value)
        case "negation":
            return _negate_node(children[0], tokens[0], text)
        case "ellipsis":
            page = _negate_node(children[0], tokens[0], text) if children else _parse_glob("*")
            return Repetition(Disjunction((page, Marker.GAP)), 0, None, is_lazy=True)
        case "repetition":
            return Repetition(children[0], *_parse_quantifier(tokens[0], text))
        case "group":
            return children[0]
        case "concatenation":
            return Concatenation(tuple(children))
    operands = tuple(child for child in children if isinstance(child, Predicate))
    return Disjunction(operands) if len(operands) == len(children) else Alternation(tuple(children))


def _negate_node(node: Node, operator: Token, text: str) -> Negation:
    if not isinstance(node, Predicate) or isinstance(node, Marker):
        message = "expected a page or an alternation of pages after !"
        raise ParseError(message, text, operator.end_pos or 0)
    return Negation(node)


def _parse_quantifier(token: Token, text: str) -> tuple[int, int | None]:
    if token in _QUANTIFIERS:
        return _QUANTIFIERS[token]
    counts = token[1:-1].split(",")
    min_count, max_count = int(counts[0]), int(counts[-1]) if counts[-1] else None
    if max_count is not None and max_count < max(min_count, 1):
        message = f"expected a count of at least {max(min_count, 1)}"
        raise ParseError(message, text, (token.end_pos or 0) - 2)
    return min_count, max_count


def _parse_glob(text: str) -> Glob:
    literals = [""]
    for quoted, unquoted in _SEGMENT_REGEX.findall(text):
        if unquoted == "*":
            literals.append("")
        else:
            literals[-1] += unquoted or re.sub(r'\\(["\\])', r"\1", quoted)
    return Glob(str(text), tuple(literals))


def _get_subtrees(tree: Tree[Token]) -> list[Tree[Token]]:
    return [child for child in tree.children if isinstance(child, Tree)]


@cache
def _load_parser() -> Lark:
    return Lark.open_from_package(
        __package__, "patterns.lark", parser="lalr", lexer="basic", propagate_positions=True
    )
