import gc
import json
import weakref
from datetime import timedelta
from typing import ClassVar

import pytest

import wum
from support import START, make_line, make_visit, to_stream
from wum.pipeline.pruning import prune_store

SECONDS_PER_DAY = 86_400


class SessionCountReporter(wum.Reporter):
    """Records each rendered period, and writes its session count."""

    name = "session-list"
    suffix = ".json"
    rendered_periods: ClassVar[list[str]] = []

    def render(self, run):
        self.rendered_periods.append(run.about.period)
        return json.dumps({"sessions": run.about.sessions, "partial": run.about.partial})

    def render_index(self, runs):
        return json.dumps([run.about.period for run in runs])


@pytest.fixture
def write_reports(tmp_cwd):
    def run_and_read_reports(log="", every="day", **settings):
        SessionCountReporter.rendered_periods.clear()
        with wum.Workspace(
            extra_plugins=[SessionCountReporter], reporter="session-list", every=every, **settings
        ) as workspace:
            workspace.run(to_stream(log))
        paths = (path for path in (tmp_cwd / "reports").iterdir() if path.stem != "latest")
        return {path.stem: json.loads(path.read_text()) for path in paths}

    return run_and_read_reports


def make_daily_visits(days):
    return [make_visit(day, "/a", "/b", start=day * SECONDS_PER_DAY) for day in days]


def test_each_period_has_a_report_and_the_first_and_last_are_partial(write_reports):
    reports = write_reports(make_daily_visits([0, 1, 2, 9]))
    assert reports.pop("index") == [
        "2024-03-04",
        "2024-03-05",
        "2024-03-06",
        "2024-03-07",
        "2024-03-13",
    ]
    assert [reports[name]["sessions"] for name in sorted(reports)] == [1, 1, 1, 0, 1]
    assert [reports[name]["partial"] for name in sorted(reports)] == [
        True,
        False,
        False,
        False,
        True,
    ]


def test_earlier_runs_are_garbage_collected(write_reports, monkeypatch):
    run_references, live_run_counts = [], []

    def render(self, run):
        run_references.append(weakref.ref(run))
        gc.collect()
        live_run_counts.append(sum(reference() is not None for reference in run_references))
        return "0"

    monkeypatch.setattr(SessionCountReporter, "render", render)
    write_reports(make_daily_visits(range(5)))
    assert live_run_counts == [1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("every", "timezone", "expected_names"),
    [
        ("week", "UTC", ["2024-W10", "2024-W11"]),
        ("month", "UTC", ["2024-03"]),
        ("day", "Pacific/Auckland", ["2024-03-05", "2024-03-06", "2024-03-12"]),
    ],
)
def test_periods_follow_the_calendar_of_the_timezone(
    write_reports, every, timezone, expected_names
):
    assert (
        write_reports(make_daily_visits([0, 7]), every, timezone=timezone)["index"]
        == expected_names
    )


def test_only_periods_that_changed_are_rendered_again(write_reports, tmp_cwd):
    write_reports(make_daily_visits(range(6)))
    write_reports()
    assert SessionCountReporter.rendered_periods == []

    reports = write_reports(make_visit(99, "/c", start=SECONDS_PER_DAY + 60))
    # The later periods have 2024-03-05 in their history.
    assert SessionCountReporter.rendered_periods == [f"2024-03-0{day}" for day in range(5, 10)]
    assert reports["2024-03-05"]["sessions"] == 2

    (tmp_cwd / "reports/2024-03-08.json").unlink()
    write_reports()
    assert SessionCountReporter.rendered_periods == ["2024-03-08"]
    write_reports(min_support=1)
    assert len(SessionCountReporter.rendered_periods) == 6


def test_repeated_pruning_neither_shrinks_a_period_nor_grows_the_store(write_reports):
    expected = write_reports(make_daily_visits(range(6)), "month")
    for days in (1, 2, 3):
        with wum.Workspace(analyses=[]) as workspace:
            prune_store(workspace.store, START + timedelta(days=days))
            workspace.mine()
            assert workspace.store.db.execute("SELECT count(*) FROM runs").fetchone() == (2,)
        assert write_reports(every="month") == expected


def test_pruned_periods_keep_their_reports(write_reports, tmp_cwd):
    expected = write_reports(make_daily_visits(range(6)))
    with wum.Workspace() as workspace:
        prune_store(workspace.store, START + timedelta(days=2, hours=1))
    (tmp_cwd / "reports/2024-03-05.json").unlink()
    assert (
        write_reports(
            [make_visit(99, "/late", start=SECONDS_PER_DAY), *make_daily_visits([5])], min_support=1
        )
        == expected
    )


@pytest.mark.parametrize("offset_days", [-10_000, 4700])
def test_a_bot_line_with_a_wrong_date_changes_no_period(write_reports, offset_days):
    expected = write_reports(make_daily_visits(range(3)))
    assert (
        write_reports(make_line(offset_days * SECONDS_PER_DAY, "/", agent="Googlebot/2.1"))
        == expected
    )


@pytest.mark.parametrize("offset_days", [-10_000, 4700])
def test_undeclared_bot_lines_in_consecutive_wrong_periods_change_no_period(
    write_reports, offset_days
):
    visits = [
        make_visit(visitor, "/a", "/b", start=visitor % 3 * SECONDS_PER_DAY)
        for visitor in range(15)
    ]
    expected = write_reports(visits)
    lines = [make_line((offset_days + day) * SECONDS_PER_DAY, "/", 99) for day in range(2)]
    assert write_reports(lines) == expected
