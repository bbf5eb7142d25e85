import random
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from benchmarks.findings import (
    ADVICE,
    analyse_log_halves,
    count_recovered_habits,
    evaluate_held_out,
    simulate_first_order_walks,
    simulate_site,
)
from support import analyse_text, make_visit, require_shared_data, to_stream
from wum.simulator import Site, format_log, simulate
from wum_plugins.analyses.findings import markov_baseline


def run_advice_analyses(sessions, **settings):
    return wum.analyse(sessions, **{"analyses": ADVICE} | settings)


def join_notes(run, topic="findings"):
    return " ".join(run["advice_notes"].filter(topic=topic)["note"])


def generate_random_walks(seed, lengths, back_probability=0.0, logs_back=True, session_count=6000):
    """Yield random walks on a link graph, with Back navigation at `back_probability`."""
    rng = random.Random(seed)
    links = {page: rng.sample([p for p in range(40) if p != page], 4) for page in range(40)}
    for _ in range(session_count):
        stack, length = [rng.randrange(40)], rng.choice(lengths)
        session = stack.copy()
        while len(session) < length:
            if len(stack) > 1 and rng.random() < back_probability:
                stack.pop()
                session += stack[-1:] * logs_back
            stack.append(rng.choice(links[stack[-1]]))
            session.append(stack[-1])
        yield [f"/{page}" for page in session]


def build_sessions_with_planted_rule():
    planted_sessions = [["/a", "/b", f"/{n % 5}", "/c", "/d"] for n in range(60)]
    background_sessions = [["/b", f"/{n % 40}"] for n in range(200)] + [
        [f"/{n}", "/c"] for n in range(40)
    ] * 5
    return [
        *generate_random_walks(0, [2, 4, 6], session_count=2000),
        *planted_sessions,
        *background_sessions,
    ]


def find_end_position(side, session):
    """Return the length of the shortest prefix of `session` that contains `side`, or None."""
    end_positions = [
        next(
            (
                start + len(sequence)
                for start in range(len(session))
                if session[start : start + len(sequence)] == sequence
            ),
            None,
        )
        for sequence in side
    ]
    return None if None in end_positions else max(end_positions)


@pytest.mark.parametrize("settings", [{}, {"max_length": 1, "max_items": 3}, {"scorers": []}])
def test_statistics_match_brute_force_counts(settings):
    sessions = build_sessions_with_planted_rule()
    run = run_advice_analyses(sessions, min_support=20, **settings)
    assert len(run["findings"]) >= 10
    rules = run["rules"].select("left", "right", "support").rows()
    for finding in run["findings"].head(10).iter_rows(named=True):
        end_positions = [
            [find_end_position(finding[side], session) for side in ("left", "right")]
            for session in sessions
        ]
        matching_sessions = [
            session
            for session, side_ends in zip(sessions, end_positions, strict=True)
            if None not in side_ends
        ]
        pages = {page for sequence in finding["left"] + finding["right"] for page in sequence}
        orders = Counter(
            tuple(p for p in dict.fromkeys(session) if p in pages) for session in matching_sessions
        )
        left_first_count = sum(left < right for left, right in end_positions if left and right)

        assert finding["support"] == finding["visitors"] == len(matching_sessions)
        assert finding["left_support"] == sum(left is not None for left, _ in end_positions)
        assert finding["left_first"] == pytest.approx(left_first_count / len(matching_sessions))
        assert {tuple(order["pages"]): order["sessions"] for order in finding["orders"]} == orders
        assert finding["confidence_low"] < finding["confidence"] <= finding["confidence_high"]
        assert all(
            (variant["left"], variant["right"], variant["support"]) in rules
            for variant in finding["variants"]
        )


def test_planted_rule_ranks_first_with_its_mirror_as_a_variant():
    findings = run_advice_analyses(build_sessions_with_planted_rule(), min_support=20)["findings"]
    [planted_finding] = findings.filter("unexpected").rows(named=True)
    assert findings["unexpected"][0]
    assert (
        planted_finding["left"][0][0],
        planted_finding["right"][0][-1],
        planted_finding["left_first"],
    ) == (
        "/a",
        "/d",
        1,
    )
    assert (planted_finding["right"], planted_finding["left"]) in [
        (variant["left"], variant["right"]) for variant in planted_finding["variants"]
    ]


def test_confidence_interval_matches_wilson_reference_values():
    sessions = [["/a", "/b"]] * 81 + [["/a"]] * 182 + [["/c"]] * 1000
    [finding] = run_advice_analyses(sessions)["findings"].rows(named=True)
    # Newcombe (1998) gives these limits for 81 of 263.
    confidence_bounds = (finding["confidence_low"], finding["confidence_high"])
    assert confidence_bounds == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_redundant_longer_rules_are_dropped():
    sessions = [[start, "/b", "/c"] for start in ("/x", "/y", "/z")] * 50 + [["/other"]] * 900
    findings = run_advice_analyses(sessions)["findings"]
    rules = findings.rows(named=True) + findings["variants"].explode().drop_nulls().to_list()
    assert {len(rule[side][0]) for rule in rules for side in ("left", "right")} == {1}


@pytest.mark.parametrize(
    "walk_options",
    [
        {"lengths": [1, 2, 2, 2, 2, 25]},
        {"lengths": [3, 8], "back_probability": 0.4},
        {"lengths": [3, 8], "back_probability": 0.4, "logs_back": False},
    ],
    ids=["short and long visits", "going Back", "going Back unlogged"],
)
def test_random_walks_produce_no_unexpected_findings(walk_options):
    run = run_advice_analyses(list(generate_random_walks(1, **walk_options)))
    assert len(run["findings"]) >= 10
    assert not run["findings"]["unexpected"].any()
    assert "Nothing is unexpected" in join_notes(run)


def test_sampled_baseline_approximates_observed_support(monkeypatch):
    monkeypatch.setattr(markov_baseline, "_MAX_FITTED_VIEWS", 10_000)
    findings = run_advice_analyses(list(generate_random_walks(2, [3, 8])))["findings"]
    assert not findings["unexpected"].any()
    assert findings["expected"].sum() == pytest.approx(findings["support"].sum(), rel=0.2)


@pytest.mark.parametrize("habit_count", [10, 0])
def test_planted_rules_are_recovered_with_few_false_positives(habit_count):
    site, logs = simulate_site(seed=0, habits=habit_count)
    counts = count_recovered_habits(site.habits, run_advice_analyses(logs["referrers"])["findings"])
    assert counts["exactly"] >= 0.9 * habit_count
    assert counts["unexpected"] <= 1 + 1.5 * habit_count


@pytest.mark.parametrize("is_adjacent", [True, False])
def test_planted_rules_are_recovered_from_first_order_walks(is_adjacent):
    habits, sessions = simulate_first_order_walks(0, 10, is_adjacent)
    findings = wum.analyse(sessions, analyses=["findings"])["findings"]
    counts = count_recovered_habits(habits, findings)
    assert counts["exactly"] >= 9
    assert counts["unexpected"] <= 10


def test_journal_findings_are_significant_on_held_out_data():
    require_shared_data("logs/journal-2011.log.gz")
    counts = evaluate_held_out(*analyse_log_halves("journal-2011"))
    assert counts["hold"] >= 0.8 * counts["findings"] > 0


@pytest.mark.parametrize(("visitor_count", "expected"), [(4, []), (12, [12])])
def test_finding_requires_min_visitors(visitor_count, expected):
    repeat_visits = [make_visit(n % visitor_count, "/a", "/b", start=n * 4000) for n in range(48)]
    background_sessions = [make_visit(100 + n, f"/{n % 3}", start=n * 400) for n in range(500)]
    run = analyse_text(repeat_visits + background_sessions, analyses=ADVICE, filters=["static"])
    assert run["findings"]["visitors"].to_list() == expected
    assert ("too few people" in join_notes(run)) == (not expected)


@pytest.mark.parametrize(
    ("sessions", "expected_note"),
    [([["/a"]], "no rule was mined"), ([["/a", "/b"]] * 9, "no rule is stronger than chance")],
)
def test_empty_result_has_the_full_schema_and_a_note(sessions, expected_note):
    run, nonempty_run = (
        run_advice_analyses(sessions),
        run_advice_analyses(build_sessions_with_planted_rule(), min_support=20),
    )
    assert run["findings"].is_empty()
    assert expected_note in join_notes(run)
    assert "No links" in join_notes(run, "links")
    assert all(run[name].schema == nonempty_run[name].schema for name in ADVICE)


@pytest.mark.parametrize("option", ["limit", "max-matches"])
def test_truncation_note_names_the_option(option):
    run = run_advice_analyses(
        build_sessions_with_planted_rule(), min_support=20, plugins={"findings": {option: 1}}
    )
    assert len(run["findings"]) == 1
    assert f"raise {option}" in join_notes(run)


def test_stored_results_are_independent_of_partitioning():
    site = Site.generate(1, habits=3).add_seekers(3, seed=1)
    log = format_log(pl.concat(simulate(site, 3000, 1)))
    expected = analyse_text(log, analyses=ADVICE)
    with wum.Workspace(db=":memory:", analyses=ADVICE, partition_hits=20_000) as workspace:
        workspace.ingest(to_stream(log))
        workspace.mine()
        for name in [*ADVICE, "advice_notes"]:
            assert len(expected[name])
            assert_frame_equal(workspace.latest()[name], expected[name])
