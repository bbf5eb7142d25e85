"""The syntax of path patterns. tests/core/paths/test_patterns.py tests matching."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wum_grammar.errors import ParseError
from wum_grammar.pattern_automata import Automaton, build_funnel
from wum_grammar.patterns import MAX_STATES, Glob, count_states, parse_pattern


def compile_pattern(text):
    automaton = Automaton(parse_pattern(text))
    return automaton.predicates, automaton.successors


@pytest.mark.parametrize(
    "page",
    [
        *("17", "/", "/a.php?x=1&y=2,3", "/c++", "/why?", "/100%25", "/商品/詳細", "/کفش"),
        *("/item/{id}", "/o'brien", "/a$b", "/wow!", "/a^b", "/a-b", "/..", "/a[0]", "not"),
    ],
)
def test_typical_pages_parse_unquoted(page):
    assert [step.node for step in parse_pattern(f"{page} {page}")] == [Glob(page, (page,))] * 2


@pytest.mark.parametrize(
    ("text", "literals"),
    [
        ("/docs/*.pdf", ("/docs/", ".pdf")),
        ('"/a (b)|*"', ("/a (b)|*",)),
        ('"/my docs/"*', ("/my docs/", "")),
        (r'"say \"hi\" \\ \d"', (r'say "hi" \ \d',)),
    ],
)
def test_asterisk_is_a_wildcard_unless_quoted(text, literals):
    assert [step.node for step in parse_pattern(text)] == [Glob(text, literals)]


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("a -> b > c → d", "a b c d"),
        ("^a->b...c$", "^ a b ... c $"),
        ("a → … → b", "a ... b"),
        ("a|b c", "(a | b) c"),
        ("a b | c", "(a b) | c"),
        ("!a{2}", "(!a) (!a)"),
        ("!(a|b)+", "(!(a|b))+"),
        ("(a) *", "a *"),
        ("a{2,}", "a (a)+"),
    ],
)
def test_equivalent_patterns_compile_to_the_same_automaton(text, equivalent):
    assert compile_pattern(text) == compile_pattern(equivalent)


@pytest.mark.parametrize(
    ("text", "expected_message", "position"),
    [
        ("", "expected a page", 0),
        ("a |", "expected a page", 3),
        ("a () b", "expected a page", 3),
        ("(a b", "expected a closing parenthesis", 4),
        ("a b)", "unmatched closing parenthesis", 3),
        ('a "b', "expected a closing quote", 4),
        ("/wiki/Go_(game)", "double quotes", 9),
        ("!(a b)", "a page or an alternation of pages", 1),
        ("a{3,2}", "at least 3", 4),
        ("a{0}", "at least 1", 2),
        ("((a b){9}){9999999999}", "exceeds 60 steps", 21),
        ("(" * 21 + "a" + ")" * 21, "depth exceeds 20", 20),
    ],
)
def test_parse_error_has_a_caret_at_its_position(text, expected_message, position):
    with pytest.raises(ParseError) as error_info:
        parse_pattern(text)
    message, excerpt, caret = error_info.value.lines
    assert expected_message in message
    assert (excerpt, caret) == (f"  {text}", f"  {' ' * position}^")


def test_overlong_pattern_is_rejected_before_parsing():
    with pytest.raises(ParseError, match="exceeds 2,000 characters"):
        parse_pattern("(" * 10**6)


def test_alternation_of_pages_compiles_to_one_state():
    predicates, _ = compile_pattern("|".join(map(str, range(400))))
    assert len(predicates) == 1


def test_funnel_merges_steps_that_cannot_fail():
    steps = build_funnel(parse_pattern("^ a ... (b c)+ (d)? e|f ..."))
    assert [text for text, _ in steps] == ["^ a", "... (b c)+", "(d)? e|f ..."]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*'ab ()|!^$*+?"\\\n>', "...", "{2}", "{0,9}"]), max_size=12))
def test_any_input_compiles_within_max_states_or_raises_parse_error(tokens):
    with suppress(ParseError):
        steps = parse_pattern("".join(tokens))
        state_count = sum(count_states(step.node) for step in steps)
        assert len(Automaton(steps).predicates) == state_count <= MAX_STATES
