import random
from datetime import timedelta

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import wum
from support import START, make_line, make_visit, to_stream
from wum_plugins.analyses.changes.trend import detect_change
from wum_plugins.reporters.html import HtmlReporter
from wum_plugins.reporters.markdown import MarkdownReporter

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400
MONDAY = START - timedelta(hours=12)
ANALYSES = ["traffic", "changes"]


def build_traffic(daily_counts, pages=("/", "/a"), hours=(0, 24), referrer=None, first_visitor=0):
    """Return a visit per count, evenly spread over `hours`. Day 0 is MONDAY."""
    visits = []
    for day, count in enumerate(daily_counts):
        for index in range(count):
            hour = hours[0] + (hours[1] - hours[0]) * index / count
            start = day * DAY_SECONDS + (hour - 12) * HOUR_SECONDS
            visit = make_visit(first_visitor + len(visits), *pages, start=start)
            visits.append(visit.replace('"-"', f'"{referrer}"', 1) if referrer else visit)
    return visits


def analyse_traffic(log, **settings):
    return wum.analyse(to_stream(log), analyses=ANALYSES, **settings)


def list_gaps(run):
    """Return each gap's bounds in days from MONDAY, and whether it is empty."""
    return [
        (*((bound - MONDAY) / timedelta(days=1) for bound in bounds), is_empty)
        for *bounds, is_empty in run["gaps"].rows()
    ]


def test_missing_days_are_a_gap_and_not_a_trend():
    run = analyse_traffic(build_traffic([48] * 8 + [0] * 4 + [48] * 2))
    assert list_gaps(run) == [(8, 12, True)]
    assert run["timeline"]["gap"].arg_true().to_list() == [8, 9, 10, 11]
    assert run["trend"].select("days", "before", "now", "change").row(0) == (3, 144, 144, None)
    assert run["comparison"]["days"].to_list() == [7, 3]
    report = HtmlReporter().render(run)
    assert "no requests from 12 Mar 2024 until 16 Mar 2024" in report
    assert report.partition("</section>")[0].count('<rect class="zone"') == 4


def test_a_week_without_a_log_is_not_compared(mine_series):
    runs = mine_series(build_traffic([48] * 7 + [0] * 7 + [48] * 7), "week", analyses=ANALYSES)
    assert [list_gaps(run) for run in runs] == [[], [(7, 14, True)], []]
    assert [len(run["trend"]) + len(run["changes"]) for run in runs] == [0, 0, 0]


@pytest.mark.parametrize("daily_count", [3, 60])
def test_quiet_nights_and_weekends_are_not_gaps(daily_count):
    daily_counts = ([daily_count] * 5 + [0, 0]) * 2 + [daily_count]
    assert list_gaps(analyse_traffic(build_traffic(daily_counts, hours=(9, 17)))) == []


def test_the_pauses_between_bursts_are_not_gaps():
    rng = random.Random(0)
    hours = [hour for hour in range(72) if rng.random() < 0.6]
    log = [
        make_line(hour * HOUR_SECONDS, "/", 100 * hour + index, agent="Googlebot/2.1")
        for hour in hours
        for index in range(90)
    ]
    assert list_gaps(analyse_traffic(log)) == []


def test_the_quiet_time_before_a_launch_is_not_a_gap():
    assert list_gaps(analyse_traffic(build_traffic([1, 0, 0] * 3 + [96] * 5))) == []


@pytest.mark.parametrize("balanced_unit", ["requests", "visitors", None])
def test_a_missing_server_is_a_gap_but_a_fall_in_people_is_a_trend(balanced_unit):
    rng, day_count = random.Random(0), 14
    bots = [
        make_line(index * 400 - 12 * HOUR_SECONDS, "/", 20_000 + index, agent="Googlebot/2.1")
        for index in range(216 * day_count)
    ]
    visits = build_traffic([72] * day_count)
    lost_visits, lost_bots = visits[7 * 72 :], bots[7 * 216 :]
    remainder = {
        "requests": [
            line for line in "".join(lost_visits).splitlines(keepends=True) if rng.random() < 0.5
        ]
        + lost_bots[::2],
        "visitors": lost_visits[::2] + lost_bots[::2],
        None: lost_visits[::2] + lost_bots,
    }[balanced_unit]
    run = analyse_traffic(visits[: 7 * 72] + bots[: 7 * 216] + remainder)
    assert [(since, is_empty) for since, _, is_empty in list_gaps(run)] == [(7, False)] * bool(
        balanced_unit
    )
    assert run["trend"]["change"].to_list() == ([] if balanced_unit else [-0.5])


def test_a_saturday_that_differs_from_the_friday_is_no_highlight():
    log = build_traffic([0] * 4 + [96, 24]) + build_traffic(
        [0] * 5 + [24], ["/b"], first_visitor=900
    )
    run = analyse_traffic(log)
    assert run["comparison"]["sessions"].to_list() == [96, 48]
    assert len(run["changes"])
    assert not {"trend", "change"} & set(run["highlights"]["kind"])


@pytest.mark.parametrize("code", [wum.NoteCode.HIDDEN_CLICKS, wum.NoteCode.MERGED_VISITORS])
def test_a_share_of_merged_visitors_is_no_highlight(monkeypatch, code):
    note = wum.Note(level="warning", code=code, text="Journeys are unreliable.")
    monkeypatch.setattr("wum.pipeline.run.generate_notes", lambda *_: [note])
    log = build_traffic([24] * 7) + build_traffic(
        [0] * 7 + [24] * 7, ["/", "/b"], first_visitor=900
    )
    kinds = analyse_traffic(log)["highlights"]["kind"]
    assert ("change" in kinds) == (code != wum.NoteCode.MERGED_VISITORS)


def test_a_partial_week_is_compared_with_the_same_weekdays(mine_series):
    log = build_traffic([72] * 5 + [24] * 2 + [72] * 4 + [0]) + build_traffic(
        [0] * 11 + [12], hours=(0, 4), first_visitor=9000
    )
    trend = mine_series(log, "week", analyses=ANALYSES)[1]["trend"]
    assert trend.select("days", "before", "now", "change").row(0) == (4, 288, 288, None)


@pytest.mark.parametrize(
    ("now", "expected_sign"),
    [
        ([150, 160, 140, 155, 150, 70, 80], 1),
        ([60, 70, 65, 60, 62, 30, 28], -1),
        ([100, 100, 900, 100, 100, 50, 50], 0),  # One exceptional day.
        ([105, 105, 105, 105, 105, 52, 53], 0),
        ([200, 60, 180, 70, 150, 40, 90], 0),
    ],
)
def test_a_change_must_exceed_the_variation_between_days(now, expected_sign):
    assert detect_change(np.array([100] * 5 + [50] * 2), np.array(now)) == expected_sign


def test_varying_days_seldom_give_a_false_trend():
    rng = np.random.default_rng(0)
    counts = rng.poisson(5000 * rng.lognormal(0, 0.2, (1000, 2, 7)))
    assert np.mean([detect_change(before, now) != 0 for before, now in counts]) < 0.02


def test_one_regular_visitor_is_not_a_trend():
    rng = random.Random(0)
    starts = [6.5 * DAY_SECONDS + index * 4000 + rng.randrange(2000) for index in range(150)]
    run = analyse_traffic(
        build_traffic([24] * 14) + [make_visit(9000, "/", "/a", start=start) for start in starts]
    )
    assert run["trend"].select("before", "now", "change").row(0) == (168, 318, None)


def test_a_change_is_attributed_only_to_a_source_that_carries_it():
    search = "https://search.example/"
    forum_visits = build_traffic(
        [0] * 7 + [24] * 7, ["/news"], referrer="https://forum.example/t", first_visitor=5000
    )
    run = analyse_traffic(build_traffic([24] * 14, referrer=search) + forum_visits)
    assert run["trend"].row(0)[3:] == (1, 168, "forum.example", 0, 168, "/news", 0, 168)
    assert "Sessions from `forum.example` went from 0 to 168" in MarkdownReporter().render(run)
    other_visits = build_traffic([6] * 7 + [12] * 7, ["/b"], first_visitor=5000)
    run = analyse_traffic(build_traffic([24] * 7 + [48] * 7, referrer=search) + other_visits)
    assert run["trend"].select("change", "host", "page").row(0) == (1, None, None)


@pytest.mark.parametrize(
    ("every", "daily_counts", "timezone"),
    [
        ("week", [30] * 9 + [0] * 2 + [30] * 4, "UTC"),
        ("week", [30] * 15, "Asia/Kolkata"),
        ("month", [6] * 121, "UTC"),
    ],
)
def test_a_single_run_and_a_series_give_the_same_figures(
    mine_series, every, daily_counts, timezone
):
    first_day = {"week": 7, "month": 89}[every]
    sale_counts = [count * (day >= first_day) for day, count in enumerate(daily_counts)]
    log = build_traffic(daily_counts) + build_traffic(
        sale_counts, ["/sale", "/", "/b"], referrer="https://forum.example/", first_visitor=9000
    )
    settings = {"analyses": ANALYSES, "timezone": timezone}
    single_run = wum.analyse(to_stream(log), **settings)
    periodic_run = mine_series(log, every, **settings)[-2]
    assert single_run["trend"]["change"].item() > 0.9
    for name in ("comparison", "trend", "changes"):
        assert len(single_run[name])
        assert_frame_equal(periodic_run[name], single_run[name])
