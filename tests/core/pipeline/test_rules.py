"""Compare the grammar with Lark, and the miners with a brute-force search."""

import random
from collections import Counter
from fractions import Fraction
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import wum
from support import require_shared_data
from wum_grammar.access import AccessGrammar

SESSION_STRATEGY = st.lists(st.sampled_from("abcd"), min_size=1, max_size=7)
MINERS = ["projection", "apriori-hybrid"]


def mine_sessions(sessions, **options):
    return wum.analyse(sessions, analyses=[], **options)


def get_rule_counts(run):
    def to_itemset(sequences):
        return frozenset(map("".join, sequences))

    rows = run["rules"].select("left", "right", "support", "left_support", "right_support").rows()
    assert len({(to_itemset(left), to_itemset(right)) for left, right, *_ in rows}) == len(rows)
    return {(to_itemset(left), to_itemset(right)): tuple(counts) for left, right, *counts in rows}


def mine_by_brute_force(sessions, min_support, min_confidence, max_length, max_items):
    supports = Counter()
    for session in map("".join, sessions):
        starts, lengths = range(len(session)), range(1, max_length + 1)
        sequences = {session[start : start + length] for start in starts for length in lengths}
        for size in range(1, max_items + 1):
            supports.update(map(frozenset, combinations(sequences, size)))
    return {
        (left, itemset - left): (support, supports[left], supports[itemset - left])
        for itemset, support in supports.items()
        if support >= min_support and not any(a in b or b in a for a, b in combinations(itemset, 2))
        for size in range(1, len(itemset))
        for left in map(frozenset, combinations(itemset, size))
        if Fraction(support, supports[left]) >= Fraction(str(min_confidence))
    }


@given(SESSION_STRATEGY)
@settings(max_examples=25)
def test_the_fast_grammar_finds_what_lark_accepts(session):
    grammar = AccessGrammar(session)
    sequences = {
        tuple(pages)
        for pages in mine_sessions([session], min_support=1, max_length=7)["sequences"]["pages"]
    }
    short_sequences = {pages for length in (1, 2, 3) for pages in product("abcd", repeat=length)}
    extensions = {(*pages, page) for pages in sequences for page in "abcd"}
    assert {
        pages
        for pages in short_sequences | extensions | sequences
        if grammar.accepts_sequence(pages)
    } == sequences
    assert set(grammar.derive_language()) == sequences


@pytest.mark.parametrize("miner", MINERS)
@given(
    sessions=st.lists(SESSION_STRATEGY, min_size=1, max_size=14),
    min_support=st.integers(1, 3),
    min_confidence=st.sampled_from([0, 0.3, 0.5, 1]),
    max_length=st.integers(1, 3),
    max_items=st.integers(2, 4),
)
@settings(max_examples=40)
def test_miners_equal_brute_force(miner, sessions, **limits):
    assert get_rule_counts(mine_sessions(sessions, miner=miner, **limits)) == mine_by_brute_force(
        sessions, **limits
    )


def test_apriori_switches_to_tid_lists_only_within_max_entries():
    rng = random.Random(1)
    sessions = [rng.sample("abcdefg", rng.randint(3, 7)) for _ in range(60)]
    limits = {"min_support": 2, "min_confidence": 0, "max_length": 1, "max_items": 7}
    hybrid_run = mine_sessions(sessions, miner="apriori-hybrid", **limits)
    apriori_run = mine_sessions(
        sessions, miner="apriori-hybrid", plugins={"apriori-hybrid": {"max_entries": 0}}, **limits
    )
    # With seven pages, the candidate count falls from pass 5. Pass 6 builds the TID lists.
    assert hybrid_run["passes"]["algorithm"].to_list() == ["apriori"] * 6 + ["apriori-tid"]
    assert set(apriori_run["passes"]["algorithm"]) == {"apriori"}
    assert (hybrid_run["passes"]["seconds"] > 0).all()
    assert (
        get_rule_counts(hybrid_run)
        == get_rule_counts(apriori_run)
        == mine_by_brute_force(sessions, **limits)
    )


def test_both_miners_give_equal_rules_on_a_real_log():
    runs = [
        mine_sessions(
            require_shared_data("logs/nasa-1995.log.gz"), miner=miner, max_items=6, min_support=12
        )
        for miner in MINERS
    ]
    assert "apriori-tid" in runs[1]["passes"]["algorithm"]
    assert_frame_equal(runs[0]["rules"], runs[1]["rules"])


@given(st.lists(SESSION_STRATEGY, min_size=2, max_size=10))
@settings(max_examples=15)
def test_single_page_rules_are_a_subset_of_sequence_rules(sessions):
    limits = {"min_support": 2, "max_items": 4}
    assert (
        get_rule_counts(mine_sessions(sessions, max_length=1, **limits)).items()
        <= get_rule_counts(mine_sessions(sessions, **limits)).items()
    )


def test_thresholds_are_inclusive_despite_floating_point():
    sessions = [["a", "b"]] * 7 + [["a"]] * 93
    rules = get_rule_counts(mine_sessions(sessions, min_support="7%", min_confidence="7%"))
    assert (frozenset("a"), frozenset("b")) in rules
    assert not get_rule_counts(mine_sessions(sessions, min_support="7.1%"))


def test_the_default_support_rises_until_the_rule_limit_is_met():
    crawl_session = [f"/{page_index}" for page_index in range(500)]
    run = wum.analyse([crawl_session] * 40 + [["/a", "/b"]] * 200)
    assert run.about.min_support == 50
    assert len(run["rules"]) == 2
    assert "50 sessions, chosen to suit the data" in run.about.notes[0]


@pytest.mark.parametrize(
    ("short_session_count", "expected_advice"),
    [(200, "This fits: --min-support 50"), (0, "lower --max-length or --max-items")],
)
def test_a_support_that_exceeds_the_limit_is_rejected_with_advice(
    short_session_count, expected_advice
):
    sessions = [[f"/{page_index}" for page_index in range(500)]] * 40
    sessions += [["/a", "/b"]] * short_session_count
    with pytest.raises(wum.WumError, match=expected_advice):
        mine_sessions(sessions, min_support=5, max_items=3, max_rules=100_000)


def test_the_default_support_never_exceeds_the_sessions():
    sessions = [[f"/lesson-{page_index}" for page_index in range(50)]] * 10
    run = wum.analyse(sessions, analyses=[])
    assert run.about.min_support == 10
    assert run.about.notes[1].startswith("Too much to mine: the paths that 10 sessions share")
    assert not wum.analyse(sessions, analyses=[], max_items=2, max_length=2)["rules"].is_empty()
