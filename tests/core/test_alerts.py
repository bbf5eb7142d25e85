"""`wum alerts`: each fault is reported once, again if it returns, and never lost."""

import json
import os
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pytest
from typer.testing import CliRunner

import wum
from support import BROWSER, START, make_line, make_visit, run_wum, to_stream
from wum.alerts.stopped_logs import list_gap_alerts
from wum.cli.app import app
from wum_plugins.analyses.changes.drops import find_drops

DAY_SECONDS, HOUR = 86_400, timedelta(hours=1)
MONDAY = START - 12 * HOUR
ANALYSES = ["goals", "traffic", "changes"]


def make_day(day, visitor_count=60, error=None, converts=True):
    """Return a day of visits. `error` is the URL and status that every third visitor gets."""
    lines = []
    for index in range(visitor_count):
        visitor = day * 100 + index
        start = int((day - 0.5 + (index + 0.9) / visitor_count) * DAY_SECONDS)
        pages = ["/", "/shop", "/thanks"][: 3 if converts and index % 2 else 2]
        lines.append(make_visit(visitor, *pages, start=start))
        if error and index % 3 == 0:
            lines.append(make_line(start + 70, error[0], visitor, "/shop", status=error[1]))
    return "".join(lines)


def make_days(days, **options):
    return "".join(make_day(day, **options) for day in days)


def check_log(workspace, log):
    """Add `log` to the store, and return the kind and pages of each new alert."""
    workspace.run(to_stream(log))
    return [(kind, *pages) for kind, pages in workspace.alerts()["kind", "pages"].rows()]


def open_workspace(**settings):
    defaults = {"analyses": ANALYSES, "goals": {"order": "/thanks"}, "reporter": "prometheus"}
    return wum.Workspace(**defaults | {"output": "out"} | settings)


@pytest.fixture
def faulty_workspace(tmp_cwd):
    with open_workspace() as workspace:
        workspace.run(to_stream(make_day(0, error=("/cart", 503))))
        yield workspace


@pytest.mark.parametrize(
    ("every", "status", "kind"), [(None, 500, "server error"), ("week", 404, "broken link")]
)
def test_a_fault_alerts_once_and_again_when_it_returns(tmp_cwd, every, status, kind):
    error, alert = ("/cart", status), (kind, "/cart")
    with open_workspace(every=every) as workspace:
        assert check_log(workspace, make_days(range(5)) + make_day(5, error=error)) == [alert]
        assert check_log(workspace, make_days([6, 7], error=error)) == []  # A new week begins.
        assert check_log(workspace, make_days(range(8, 12)) + make_day(12, error=error)) == [alert]
        assert workspace.alerts().is_empty()


def test_a_gap_in_the_log_is_neither_a_fix_nor_a_drop(tmp_cwd):
    error = "/cart", 500
    with open_workspace() as workspace:
        assert len(check_log(workspace, make_days(range(9), error=error))) == 1
        assert check_log(workspace, make_days([14, 15], error=error)) == [("stopped log",)]


def test_the_first_check_omits_faults_that_ended_long_ago(tmp_cwd):
    with open_workspace() as workspace:
        assert (
            check_log(workspace, make_day(0, error=("/cart", 500)) + make_days(range(1, 9))) == []
        )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"converts": False}, "Goal drop: order - 0 visitors a day reached it, against 30 "),
        ({"visitor_count": 20}, "Traffic drop: 20 visitors a day came, against 60 "),
    ],
)
def test_a_drop_alerts_once(tmp_cwd, fault, message):
    with open_workspace() as workspace:
        workspace.run(to_stream(make_days(range(14)) + make_days([14, 15, 16], **fault)))
        (actual,) = workspace.alerts()["message"]
        assert actual.startswith(message)
        assert check_log(workspace, make_days(range(17, 30), **fault)) == []


@pytest.mark.parametrize("mean", [3, 30, 3000])
def test_weekends_holidays_and_bursts_are_no_drop(mean):
    weights = np.tile([1, 1, 1, 1, 1, 0.2, 0.2], 52)
    weights[[70, 144]], weights[200:203] = 0.2, 10
    counts = np.random.default_rng(0).poisson(mean * weights)
    days = (MONDAY.date() + timedelta(offset) for offset in count())
    assert list(find_drops(dict(zip(days, counts.tolist(), strict=False)))) == []


def test_a_live_log_that_stops_alerts_once(tmp_cwd):
    today = (datetime.now(UTC) - MONDAY).days
    with open_workspace() as workspace:
        assert check_log(workspace, make_days([today - 4, today - 3])) == [("stopped log",)]
        assert workspace.alerts().is_empty()


def test_an_idle_weekend_is_no_gap_unless_the_limit_is_set():
    all_hours = (MONDAY + index * HOUR for index in range(14 * 24))
    hours = [hour for hour in all_hours if hour.weekday() < 5 and 8 <= hour.hour < 18]
    monday = MONDAY + timedelta(days=14)
    assert list(list_gap_alerts(hours, monday, None)) == []
    assert len(list(list_gap_alerts(hours, monday + timedelta(days=6), None))) == 1
    assert len(list(list_gap_alerts(hours, monday, 24 * HOUR))) == 2


class LastPageAnalysis(wum.Analysis):
    """A failure while the last session starts on /down."""

    name = "last-page"

    def analyse(self, run, summaries):
        return {"last_page": run["sessions"].sort("start").tail(1).select("pages")}

    def list_highlights(self, run):
        if run["last_page"]["pages"][0][0] == "/down":
            yield wum.Highlight(kind="outage", visitors=1, table="last_page", level="failure")


def test_a_plugins_failure_highlight_alerts_when_it_appears(tmp_cwd):
    with wum.Workspace(extra_plugins=[LastPageAnalysis], analyses=["last-page"]) as workspace:
        alerts = [
            check_log(workspace, make_visit(index, page, start=index * 60))
            for index, page in enumerate(["/", "/down", "/down", "/", "/down"])
        ]
    assert alerts == [[], [("outage",)], [], [], [("outage",)]]


def test_messages_name_no_private_url_and_hold_only_text(tmp_cwd):
    lines = [make_day(0, error=("/a\\x1b[2J\\x0aBcc:" + "x/" * 600, 500))]
    for version in range(3):  # Three visitors, but one address.
        agent, start = BROWSER.replace("128", f"12{version}"), version * 7200
        lines += [
            make_line(start, "/", 999, agent=agent),
            make_line(start, "/logo.png", 999, "/", agent=agent),
            make_line(start + 30, "/ann-lee", 999, "/", status=500, agent=agent),
        ]
    with open_workspace() as workspace:
        workspace.run(to_stream(lines))
        alerts = workspace.alerts()
    assert len(alerts) == 2
    assert "ann-lee" not in alerts.write_json()
    assert all(message.isprintable() and len(message) < 400 for message in alerts["message"])


def test_the_command_exits_with_3_only_for_new_alerts(faulty_workspace):
    dry_run, first, second = (
        CliRunner().invoke(app, ["alerts", *flags], catch_exceptions=False)
        for flags in (["--dry-run"], ["--as", "json"], ["--as", "json"])
    )
    assert (dry_run.exit_code, first.exit_code, second.exit_code) == (3, 3, 0)
    assert dry_run.stdout == (
        "Server error: /cart - 20 requests got a server error."
        " From 2024-03-04 00:22 to 2024-03-04 23:10 UTC.\n"
    )
    (alert,) = json.loads(first.stdout)
    assert (alert["pages"], alert["visitors"]) == (["/cart"], 20)
    assert json.loads(second.stdout) == []


def test_alerts_stay_new_if_the_pipe_is_closed(faulty_workspace):
    reader, writer = os.pipe()
    os.close(reader)
    result = run_wum("alerts", capture_output=False, stdout=writer)
    os.close(writer)
    assert result.returncode == 1
    assert len(faulty_workspace.alerts()) == 1


def test_every_mined_host_is_checked_on_its_own(tmp_cwd):
    for host in ("a.example", "b.example"):
        log = make_day(0, visitor_count=12, error=("/cart", 500))
        (tmp_cwd / f"{host}.access.log").write_text(log.replace("www.example.com", host))
    with open_workspace(per_host=True) as workspace:
        workspace.run("*.access.log")
    with open_workspace(host="b.example") as workspace:
        assert workspace.alerts()["host"].to_list() == ["b.example"]
    with open_workspace() as workspace:
        (message,) = workspace.alerts()["message"]
    assert message.startswith("Server error on a.example: /cart")
    assert 'wum_visitors{host="a.example"} 12' in next(tmp_cwd.glob("out/a.*/*.prom")).read_text()
