import random
from dataclasses import replace
from math import comb

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wum
from support import analyse_text, make_visit
from wum_plugins.analyses.changes.analysis import ChangesAnalysis
from wum_plugins.analyses.changes.fisher_test import COUNT_COLUMNS, select_significant_rows
from wum_plugins.analyses.changes.period_counts import count_rule_visitors

DAY_SECONDS = 86_400
PROPORTION_STRATEGY = st.integers(1, 80).flatmap(
    lambda total: st.tuples(st.integers(0, total), st.just(total))
)


def index_changes(changes):
    rows = changes.select("kind", "left", "right", "change").rows()
    return {
        (change_type, *(path_page for path in left + right for path_page in path)): change
        for change_type, left, right, change in rows
    }


@pytest.fixture(scope="module")
def weekly_runs(mine_series, shop_log):
    return mine_series(shop_log, "week")


def compare_runs(previous_run, run):
    """Return the tables of the comparison, from the stored tables of both runs."""
    return ChangesAnalysis().compare_periods(replace(run, previous=previous_run))


@given(PROPORTION_STRATEGY, PROPORTION_STRATEGY)
def test_p_value_matches_fishers_exact_test(before, now):
    successes, trials = before[0] + now[0], before[1] + now[1]
    probabilities = [
        comb(now[1], k) * comb(before[1], successes - k) / comb(trials, successes)
        for k in range(successes + 1)
    ]
    expected = min(1, 2 * sum(probabilities[: now[0] + 1]), 2 * sum(probabilities[now[0] :]))
    table = pl.DataFrame([before + now], COUNT_COLUMNS, orient="row")
    assert select_significant_rows(table, test_count=0)["p_value"].item() == pytest.approx(expected)
    assert len(select_significant_rows(table, test_count=7)) == (expected * 7 <= 0.05)


def test_single_run_compares_its_last_two_complete_weeks(shop_run):
    assert [(unit, f"{since:%a %d}") for unit, since in shop_run["comparison"][:, :2].rows()] == [
        ("week", "Mon 04"),
        ("week", "Mon 11"),
    ]
    changes = index_changes(shop_run["changes"])
    assert changes["page", "/sale"] == changes["step", "/", "/prices"] == "new"
    assert changes["page", "/about"] == changes["step", "/products", "/prices"] == "down"
    assert not {("page", page) for page in ("/", "/blog", "/manual.pdf", "/prices")} & set(changes)


def test_higher_volume_with_the_same_distribution_is_not_a_change():
    rng, pages = random.Random(2), [f"/{n}" for n in range(25)]
    start_times = [n * DAY_SECONDS / 300 for n in range(300)] + [
        DAY_SECONDS + n * DAY_SECONDS / 900 for n in range(900)
    ]
    log = [
        make_visit(n, *rng.sample(pages, 3), start=start - DAY_SECONDS / 2)
        for n, start in enumerate(start_times)
    ]
    run = analyse_text(log, analyses=["changes"])
    assert run["comparison"]["sessions"].to_list() == [300, 900]
    assert run["comparison"]["tested"][0] >= 25
    assert run["changes"].is_empty()


def test_repeated_sessions_of_one_visitor_are_not_a_change():
    log = [
        make_visit(n, "/", "/a", start=n * DAY_SECONDS / 100 - DAY_SECONDS / 2) for n in range(200)
    ]
    log += [
        make_visit(999, "/", "/b", start=DAY_SECONDS / 2 + n * 2000 + n % 2 * 99) for n in range(40)
    ]
    run = analyse_text(log, analyses=["changes"])
    assert run["comparison"]["sessions"].to_list() == [100, 140]
    assert run["changes"].is_empty()


def test_recounted_rules_match_mined_support():
    rng = random.Random(3)
    sessions = [rng.choices("abcd", k=rng.randint(1, 8)) for _ in range(80)]
    run = wum.analyse(sessions, analyses=[], min_support=6, max_length=3, max_items=3)
    rules = run["rules"]
    assert rules["left"].list.len().max() == 2
    assert (
        count_rule_visitors(run, run.tables["sessions"], rules).rows()
        == rules.select("support", "left_support").rows()
    )


def test_adopted_link_has_detour_counts_for_both_periods(weekly_runs):
    def count_sessions(run, *pages):
        return run["sessions"]["pages"].to_list().count(list(pages))

    adopted_links = weekly_runs[1]["adopted_links"]
    assert adopted_links.select(
        "source", "target", "now", "detour_before", "detour_now"
    ).rows() == [
        (
            "/",
            "/prices",
            count_sessions(weekly_runs[1], "/", "/prices"),
            *(count_sessions(run, "/", "/products", "/prices") for run in weekly_runs),
        )
    ]


def test_pages_are_still_compared_after_pruning(weekly_runs):
    pruned_run = replace(
        weekly_runs[0],
        tables={**weekly_runs[0].tables, "sessions": weekly_runs[0].tables["sessions"][:0]},
    )
    tables = compare_runs(pruned_run, weekly_runs[1])
    assert set(tables["changes"]["kind"]) == {"page"}
    assert index_changes(tables["changes"])["page", "/sale"] == "new"
    assert tables["comparison"]["pruned"].to_list() == [True, False]
    assert tables["adopted_links"].select("target", "detour_before").rows() == [("/prices", None)]
    assert tables["trend"].equals(weekly_runs[1]["trend"])
