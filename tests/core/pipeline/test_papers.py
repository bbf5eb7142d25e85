"""The numbers in the two papers, with the corrections that docs/method.md lists."""

from fractions import Fraction

import polars as pl
import pytest

import wum
from support import analyse_text, get_session_paths, make_line
from wum import testing
from wum.pipeline.rules import score_rules
from wum_grammar.access import AccessGrammar
from wum_plugins import scorers
from wum_plugins.filters.information import compute_importance, compute_information

TABLE_1_SEQUENCES = {
    "A1 A2 A3": ["A1 A2", "A2 A3", "A1 A2 A3"],
    "A4 A2 A3 A5": ["A4 A2", "A2 A3", "A3 A5", "A4 A2 A3", "A2 A3 A5", "A4 A2 A3 A5"],
    "A2 A3 A5": ["A2 A3", "A3 A5", "A2 A3 A5"],
    "A3 A5 A7": ["A3 A5", "A5 A7", "A3 A5 A7"],
}
VIEW_COUNTS = [[0, 2, 0, 1, 1], [1, 0, 0, 2, 0], [2, 2, 0, 3, 0], [1, 1, 1, 1, 1], [1, 0, 0, 2, 0]]
PAGES = ["/P1", "/P2", "/P3", "/P4", "/P5"]
INTEREST_SCORES = dict(zip(PAGES, [69.58, 59.27, 12.26, 83.12, 16.75], strict=True))


@pytest.mark.parametrize(("session", "longer_sequences"), TABLE_1_SEQUENCES.items())
def test_sequences_match_table_1(session, longer_sequences):
    expected = session.split() + longer_sequences
    assert [
        " ".join(pages) for pages in AccessGrammar(session.split()).derive_language()
    ] == expected
    run = wum.analyse([session.split()], min_support=1)
    assert sorted(map(" ".join, run["sequences"]["pages"])) == sorted(expected)


@pytest.mark.parametrize(
    ("right_support", "support", "confidence", "mi", "emi"),
    [
        (125, 107, 0.052, 0.638348, 0.005364),
        (312, 281, 0.137, 0.660425, 0.015790),
        (407, 309, 0.151, 0.586238, 0.013204),
        (550, 533, 0.260, 0.692238, 0.035739),
    ],
)
def test_scores_match_table_4(right_support, support, confidence, mi, emi):
    sessions = (
        [["s", "t"]] * support + [["s"]] * (2047 - support) + [["t"]] * (right_support - support)
    )
    sessions += [["u"]] * (10_399 - len(sessions))
    rules = wum.analyse(sessions, max_length=1, min_support=5, analyses=[])["rules"]
    (rule,) = (rule for rule in rules.to_dicts() if rule["left"] == [["s"]])
    assert (rule["left_support"], rule["right_support"], rule["support"]) == (
        2047,
        right_support,
        support,
    )
    assert rule["confidence"] == pytest.approx(confidence, abs=5e-4)
    assert (rule["mi"], rule["emi"]) == pytest.approx((mi, emi), abs=1e-6)
    assert rule["lift"] == pytest.approx(10**mi, rel=1e-5)


def test_an_empty_cell_adds_nothing_to_emi():
    rules = pl.DataFrame({"support": [5], "left_support": [5], "right_support": [5]})
    scored_rules = score_rules(rules, [scorer() for scorer in scorers.COMPONENTS], session_count=10)
    assert scored_rules["emi"].item() == pytest.approx(0.30103, abs=1e-5)


def mine_worked_example(last_page="/P4", **options):
    """Mine VIEW_COUNTS with views 60 s apart, delaying the visitor of `last_page` by 3600 s."""
    lines = []
    for visitor, counts in enumerate(VIEW_COUNTS):
        views = [page for page, count in zip(PAGES, counts, strict=True) for _ in range(count)]
        delay_seconds = 3600 * (visitor == 4 if last_page == "/P4" else visitor == 3)
        lines += [
            make_line(delay_seconds + 60 * index, page, visitor) for index, page in enumerate(views)
        ]
    return analyse_text(
        lines, preset="paper", plugins={"noise": {"scores": INTEREST_SCORES} | options}
    )


def test_noise_measures_match_the_worked_example():
    pages = mine_worked_example()["pages"].sort("page")
    assert pages["importance_gap"].to_list() == pytest.approx(
        [4 / 25, 2 / 25, 10 / 25, 2 / 25, 6 / 25]
    )
    assert pages.filter("noise")["page"].to_list() == ["/P3", "/P5"]
    assert pages["interest"].mean() == pytest.approx(48.196)


def test_a_recently_viewed_page_is_not_noise():
    assert not mine_worked_example(last_page="/P5")["pages"]["noise"].any()


def test_the_paper_preset_deletes_noise_and_the_default_leaves_a_gap():
    assert ["/P1", "/P2", "/P4"] in get_session_paths(mine_worked_example())
    assert ["/P1", "/P2", None, "/P4", None] in get_session_paths(
        mine_worked_example(leave_gap=True)
    )


def test_pages_that_reach_spare_visitors_are_kept():
    pages = mine_worked_example(spare_visitors=2)["pages"]
    assert pages.filter("noise")["page"].to_list() == ["/P3"]


def test_information_and_importance_match_the_worked_example():
    sessions = [
        [page for page, count in zip(PAGES, row, strict=True) for _ in range(count)]
        for row in VIEW_COUNTS
    ]
    views = testing.views(*sessions)
    assert compute_information(views, PAGES) == Fraction(18, 25)
    assert compute_information(views, ["/P3"]) == Fraction(8, 25)
    assert compute_importance(views, "/P1", given=["/P3"]) == Fraction(10, 25)
