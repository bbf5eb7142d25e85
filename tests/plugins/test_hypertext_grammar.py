"""The `hpg` grammar, against brute force in exact arithmetic and against its Lark definition."""

import math
import random
from fractions import Fraction
from itertools import groupby, product

import pytest

import wum
from support import run_wum
from wum_grammar.hypertext import HypertextGrammar
from wum_plugins.reporters.html import HtmlReporter

SESSIONS = ["1234", "15341", "5246", "523", "5236", "4153"]


def count_occurrences(trail, sessions):
    return sum(text.startswith(trail, start) for text in sessions for start in range(len(text)))


def compute_step_probability(state, outcome, sessions):
    """Return the probability of `outcome` after `state`. The outcome $ is the end of a session."""
    step_count = count_occurrences(state + outcome, [f"{text}$" for text in sessions])
    return Fraction(step_count, count_occurrences(state, sessions) or 1)


def compute_trail_probability(trail, sessions, alpha, history):
    view_share = Fraction(count_occurrences(trail[0], sessions), sum(map(len, sessions)))
    entry_share = Fraction(sum(text[0] == trail[0] for text in sessions), len(sessions))
    return (alpha * view_share + (1 - alpha) * entry_share) * math.prod(
        compute_step_probability(trail[:end][-history:], trail[end], sessions)
        for end in range(1, len(trail))
    )


def compute_entropy(sessions, history):
    states = [text[: end + 1][-history:] for text in sessions for end in range(len(text))]
    probabilities = [
        compute_step_probability(state, outcome, sessions)
        for state, outcome in product(states, {*"".join(sessions), "$"})
    ]
    return -sum(value * math.log2(value) for value in probabilities if value) / len(states)


def mine_trails(sessions, max_length=4, **options):
    settings = {"min_support": 1, "max_length": max_length, "analyses": []}
    return wum.analyse(sessions, grammar="hpg", plugins={"hpg": options}, **settings)


@pytest.mark.parametrize(("alpha", "history"), [(0, 1), (0.5, 1), (1, 2), (0.25, 3)])
def test_trails_and_entropy_match_brute_force(alpha, history):
    rng = random.Random(history)
    walks = [rng.choices("abcd", [4, 3, 2, 1], k=rng.randint(1, 7)) for _ in range(30)]
    texts = ["".join(page for page, _ in groupby(walk)) for walk in walks]
    trails = ["".join(pages) for size in range(1, 5) for pages in product("abcd", repeat=size)]
    expected = {
        trail: probability
        for trail in trails
        if (probability := compute_trail_probability(trail, texts, Fraction(alpha), history))
        > Fraction(1, 40)
    }
    derived = HypertextGrammar(texts, alpha, history).derive_trails(1 / 40 + 1e-12, 4)
    assert {"".join(trail): value for trail, value in derived} == pytest.approx(expected)

    run = mine_trails(list(map(list, texts)), alpha=alpha, history=history)
    supports = {trail: sum(trail in text for text in texts) for trail in expected}
    assert {"".join(pages): support for pages, support in run["sequences"].rows()} == {
        trail: support for trail, support in supports.items() if support
    }
    assert run["grammar_measures"]["value"].item() == pytest.approx(compute_entropy(texts, history))


def test_gap_ends_a_trail():
    with_gap, split = (
        mine_trails([["a", "b", None, "b", "c"]]),
        mine_trails([["a", "b"], ["b", "c"]]),
    )
    assert sorted(with_gap["sequences"]["pages"].to_list()) == sorted(
        split["sequences"]["pages"].to_list()
    )
    assert with_gap["grammar_measures"]["value"].item() == 0.5


def test_cycle_is_bounded_by_max_length():
    session = ["a", "b"] * 500
    assert len(list(HypertextGrammar([session], 1, 1).derive_trails(1e-9, 6))) == 12
    assert len(mine_trails([session], max_length=6, support=1e-9)["sequences"]) == 12


def test_command_prints_productions_trails_and_entropy():
    output = run_wum("grammar", "--grammar", "hpg", *",".join(SESSIONS)).stdout
    # Page 1 has 4 of 24 views and 2 of 6 entries. Page 4 leads to page 1 in 2 of its 4 views.
    assert "S → 1 <1> (0.25) | " in output
    assert "<4> → ε (0.25) | 1 <1> (0.5) | 6 <6> (0.25)" in output
    assert "  1 5 (0.125)\n" in output
    assert f"Entropy in bits per step: {compute_entropy(SESSIONS, 1):.4g}" in output


def test_report_shows_rules_and_entropy():
    run = wum.analyse(list(map(list, SESSIONS)) * 5, grammar="hpg")
    assert len(run["rules"])
    assert f"bits per step is {compute_entropy(SESSIONS, 1):.4g}" in HtmlReporter().render(run)
