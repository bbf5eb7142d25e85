"""`wum compare`, on logs with a known change and on simulated daily measures."""

import json
from datetime import date

import numpy as np
import pytest

import wum
from benchmarks.compare import run_trials
from support import make_visit, run_wum, to_stream

DAY_SECONDS = 86_400
MIDNIGHT = -12 * 3600  # Of Monday, 4 March 2024.
CHANGE_DATE = "2024-03-18"


def make_log(count_signups, day_count=28, daily_visitors=24, missing_days=()):
    """Return visits at even intervals, of which `count_signups(day)` a day reach /signup."""
    visits = []
    for day in set(range(day_count)) - set(missing_days):
        for index in range(daily_visitors):
            start = MIDNIGHT + day * DAY_SECONDS + index * DAY_SECONDS // daily_visitors
            pages = ["/", "/pricing", "/signup"][: 3 if index < count_signups(day) else 2]
            visits.append(make_visit(day * 100 + index, *pages, start=start))
    return visits


def open_workspace(log, **settings):
    workspace = wum.Workspace(**{"db": ":memory:", "goals": {"signup": "/signup"}} | settings)
    workspace.ingest(to_stream(log))
    workspace.mine()
    return workspace


@pytest.fixture(scope="module")
def workspace():
    with open_workspace(make_log(lambda day: 3 if day < 14 else 9)) as workspace:
        yield workspace


def test_site_comparison_finds_only_the_planted_change(workspace):
    table = workspace.compare(CHANGE_DATE)
    assert table["measure", "verdict", "before", "after", "days"].rows() == [
        ("visitors a day", "no clear difference", 24, 24, 14),
        ("more than one page", "too few visits to tell", 1, 1, 14),
        ("goal signup", "higher", 3 / 24, 9 / 24, 14),
    ]
    margin = 1.96 * np.sqrt((3 / 24 * 21 / 24 + 9 / 24 * 15 / 24) / (14 * 24))
    assert table["low", "high"].row(2) == pytest.approx((0.25 - margin, 0.25 + margin), 1e-3)
    assert "from 12.5% to 37.5% of daily visitors" in table["summary"][2]


def test_goal_pattern_and_explicit_periods_agree(workspace):
    periods = {"before": "2024-03-04..2024-03-17", "after": "2024-03-18..2024-03-31"}
    by_goal = workspace.compare(date(2024, 3, 18), goal="signup")
    by_pattern = workspace.compare(**periods, pattern="/pricing /signup")
    assert by_pattern["measure"].to_list() == ["path /pricing /signup"]
    assert by_goal.drop("measure", "summary").equals(by_pattern.drop("measure", "summary"))


@pytest.mark.parametrize(
    ("arguments", "day_count", "verdict"),
    [
        ({"at": "2024-03-18T15:00"}, 13, "higher"),
        ({"at": CHANGE_DATE, "days": 2}, 0, "too few days to tell"),
        ({"at": "2024-03-30"}, 2, "too few days to tell"),
        ({"at": "2024-03-25", "days": 7}, 7, "no clear difference"),
    ],
)
def test_only_whole_days_on_equal_weekdays_count(workspace, arguments, day_count, verdict):
    table = workspace.compare(**arguments, goal="signup")
    assert table["days", "verdict"].row(0) == (day_count, verdict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give either --at"),
        ({"at": CHANGE_DATE, "before": "2024-03-04..2024-03-05"}, "give either --at"),
        ({"at": "last week"}, "write a date"),
        ({"at": "0001-01-01"}, "write a date"),
        ({"at": CHANGE_DATE, "days": 0}, "expected 1 to"),
        ({"before": "2024-03-04", "after": "2024-03-18"}, "first and last day"),
        ({"before": "2024-03-04..2024-03-18", "after": "2024-03-18..2024-03-31"}, "must end"),
        ({"at": "2025-01-01"}, "from 2024-03-04 to 2024-03-31"),
        ({"at": CHANGE_DATE, "goal": "order"}, "Its goals: signup"),
        ({"at": CHANGE_DATE, "goal": "signup", "pattern": "/"}, "not both"),
    ],
)
def test_invalid_question_is_rejected(workspace, arguments, message):
    with pytest.raises(wum.WumError, match=message):
        workspace.compare(**arguments)


def test_missing_days_are_not_a_decline():
    with open_workspace(make_log(lambda _: 6, missing_days=range(16, 21))) as workspace:
        row = workspace.compare(CHANGE_DATE).row(0, named=True)
    assert (row["verdict"], row["days"], row["after"]) == ("no clear difference", 9, 24)


def test_one_visitor_who_converts_every_day_is_not_a_change():
    log = make_log(lambda _: 1)
    for day in range(14, 28):
        for hour in (1, 5, 9):
            log.append(make_visit(9999, "/", "/signup", start=day * DAY_SECONDS + hour * 3600))
    with open_workspace(log) as workspace:
        assert workspace.compare(CHANGE_DATE, goal="signup")["verdict"][0] == "no clear difference"


def test_command_prints_sentences_or_json(tmp_path):
    with open_workspace(make_log(lambda day: 9 if day < 14 else 3), db=tmp_path / "wum.db"):
        arguments = ["compare", "--at", CHANGE_DATE, "--db", tmp_path / "wum.db"]
    result = run_wum(*arguments)
    assert "Goal signup: lower." in result.stderr
    assert "does not show its cause" in result.stderr
    (row,) = json.loads(run_wum(*arguments, "--as", "json", "/signup").stdout)
    assert (row["verdict"], row["difference"]) == ("lower", -0.25)


@pytest.mark.parametrize("variation", ["steady", "days vary"])
def test_intervals_cover_the_truth_and_detect_a_large_change(variation):
    rng = np.random.default_rng(1)
    _, false_alarm_rates = run_trials(rng, 200, 100, 28, variation, 1)
    coverages, detection_rates = run_trials(rng, 200, 100, 28, variation, 1.5)
    assert false_alarm_rates.max() <= 0.08
    assert coverages.min() >= 0.92
    assert detection_rates.min() >= 0.85


def test_a_drift_is_no_change_without_earlier_days():
    _, false_alarm_rates = run_trials(np.random.default_rng(1), 200, 200, 28, "days drift", 1)
    assert false_alarm_rates.max() <= 0.07


def test_steady_growth_is_no_change():
    with open_workspace(make_log(lambda day: 4 + day, daily_visitors=40)) as workspace:
        row = workspace.compare(CHANGE_DATE, goal="signup").row(0, named=True)
    assert (row["verdict"], row["basis"]) == ("no clear difference", "days")
