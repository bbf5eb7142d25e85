"""Which run a command reads, and which runs the store keeps."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import wum
from support import BROWSER, START, make_visit, read_hits, run_wum, to_stream
from wum.config.settings import Settings
from wum.pipeline.pruning import prune_store

SECONDS_PER_DAY = 86_400
TODAY = (datetime.now(UTC) - START).days
PHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Version/17.5 Mobile Safari/604.1"


def make_visits(days, *pages):
    """Return a visit on each of `days` after Monday 4 March 2024, which starts 2024-W10."""
    pages = pages or ("/a", "/b")
    return [make_visit(day, *pages, start=day * SECONDS_PER_DAY) for day in days]


def open_workspace(config=None, **settings):
    defaults = {"analyses": [], "filters": ["static", "paths", "devices"], "reporter": "markdown"}
    return wum.Workspace(config, **defaults | settings)


def run_logs(log=(), config=None, **settings):
    with open_workspace(config, **settings) as workspace:
        workspace.run(to_stream(log))


def select_run(config=None, **settings):
    with open_workspace(config, **settings) as workspace:
        run = workspace.latest()
        return wum.Run(run.about, dict(run.tables))


def count_runs():
    with open_workspace() as workspace:
        return workspace.store.db.table("runs").count


def test_the_default_is_the_newest_whole_period_even_after_a_late_line(tmp_cwd):
    run_logs(make_visits(range(24)), every="week")
    run_logs(make_visit(99, "/late", start=SECONDS_PER_DAY), every="week", until="2024-03-11")
    assert select_run().about.period == "2024-W12"
    assert Path("reports/latest.md").read_text() == Path("reports/2024-W12.md").read_text()
    assert "Using 2024-W12." in run_wum("export", "pages").stderr
    result = run_wum("paths", "/late", "--period", "2024-W10")
    assert "Using 2024-W10, which is partial.\nMatched 1 of 8 sessions" in result.stderr

    run_logs(make_visits(range(24, 30)), every="week")
    assert Path("reports/latest.md").read_text() == Path("reports/2024-W13.md").read_text()


def test_without_a_whole_period_the_newest_is_selected(tmp_cwd):
    run_logs(make_visits(range(3, 9)), every="week")
    assert select_run().about.period == "2024-W11"


def test_a_users_latest_link_is_left_alone(tmp_cwd):
    run_logs(make_visits(range(16)), every="week")
    Path("reports/latest.md").unlink()
    Path("reports/latest.md").symlink_to("2024-W10.md")
    expected = Path("reports/2024-W10.md").read_text()
    run_logs(every="week")
    assert Path("reports/2024-W10.md").read_text() == expected


def test_a_period_outside_any_series_is_mined_like_one_in_a_series(tmp_cwd):
    settings = {"analyses": ["traffic", "changes"]}
    log = [*make_visits(range(24)), *make_visits(range(14, 21), "/c")]
    run_logs(log, db="series.db", every="week", **settings)
    run_logs(log, **settings)
    with open_workspace(period="2024-W12", output="week.md", **settings) as workspace:
        workspace.report()
        assert len(read_hits(workspace)) == 7 * 6
    assert Path("week.md").read_text() == Path("reports/2024-W12.md").read_text()
    assert (count_runs(), select_run().about.period) == (1, None)
    with pytest.raises(wum.WumError, match=r"no hits in 2023-12\. They are from 2024-03-04 to"):
        select_run(period="2023-12")


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("last-week", "2021-01-04 00:30", "2020-W53"),
        ("last-week", "2021-01-03 23:30", "2020-W52"),
        ("last-month", "2024-01-31 12:00", "2023-12"),
        ("yesterday", "2024-03-01 00:30", "2024-02-29"),
    ],
)
def test_relative_periods_follow_the_local_calendar(text, now, expected, monkeypatch):
    class FixedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromisoformat(f"{now}+09:00").astimezone(tz)

    monkeypatch.setattr("wum.config.period_calendar.datetime", FixedDatetime)
    assert Settings.load(period=text, timezone="Asia/Tokyo").calendar_period.name == expected


@pytest.mark.parametrize(
    "settings",
    [
        *({"period": text} for text in ["2024-W54", "2024-13", "2024", "0001-01", "last-year"]),
        {"since": "6m"},
        {"since": "1d", "until": "2d"},
        {"period": "2024-03", "every": "week"},
        {"host": "a.example", "per_host": True},
        {"host": "../a"},
    ],
)
def test_invalid_selections_are_rejected(settings):
    with pytest.raises(wum.SettingsError, match=next(iter(settings))):
        Settings.load(**settings)


def test_a_flag_overrides_the_config_key_that_it_excludes(tmp_cwd):
    Path("wum.toml").write_text('every = "week"\nper-host = true')
    settings = Settings.load(Path("wum.toml"), period="2024-03", host="a.example")
    assert (settings.every, settings.per_host) == (None, False)


def test_runs_with_a_rolling_since_replace_each_other(tmp_cwd):
    run_logs(make_visits([TODAY - 9, TODAY - 6, TODAY - 1]), since="1w")
    assert select_run().about.sessions == 2
    for hours in range(3):
        run_logs(since="7d")
        run_logs(since=datetime.now(UTC) - timedelta(days=7, hours=hours))
    assert count_runs() == 2


def test_a_segment_has_its_own_series_and_is_read_only_on_request(tmp_cwd):
    phone_visits = [visit.replace(BROWSER, PHONE) for visit in make_visits([8, 9], "/phone")]
    run_logs([*make_visits(range(16)), *phone_visits], every="week")
    run_logs(every="week", segment="device=mobile", output="phones")
    assert select_run().about.sessions == 9
    assert select_run(segment="device=Mobile").about.sessions == 2
    with open_workspace(segment="device=desktop") as workspace:
        assert workspace.paths("/a").funnel["sessions"].to_list() == [7]


def write_section_config(name):
    path = Path(f"{name}.toml")
    path.write_text(f'every = "week"\noutput = "{name}"\n[plugins.paths]\ninclude = ["/{name}/*"]')
    return path


def test_two_configs_keep_their_own_series_after_pruning(tmp_cwd):
    configs = {name: write_section_config(name) for name in ("shop", "blog")}
    log = [visit for name in configs for visit in make_visits(range(22), f"/{name}/a")]
    for config in configs.values():
        run_logs(log, config)
    with open_workspace() as workspace:
        prune_store(workspace.store, START + timedelta(days=15))
    for name, config in configs.items():
        run_logs(config=config)
        for period in (None, "2024-W10"):
            assert select_run(config, period=period)["pages"]["page"].to_list() == [f"/{name}/a"]
    assert count_runs() == 8


def test_a_config_reads_the_run_of_another_config_with_the_same_settings(tmp_cwd):
    for name in ("first.toml", "second.toml"):
        Path(name).touch()
    run_logs(make_visits([0]), "first.toml", min_support=9)
    run_logs(make_visits([1]), "second.toml")
    assert select_run("first.toml").about.sessions == 2


def test_changed_settings_inherit_pruned_periods_without_taking_them_from_another_output(tmp_cwd):
    run_logs(make_visits(range(22)), every="week", output="first")
    run_logs(every="week", output="second")
    with open_workspace() as workspace:
        prune_store(workspace.store, START + timedelta(days=15))
    for output, expected_run_count in [("second", 8), ("first", 4)]:
        run_logs(every="week", output=output, min_support=2)
        assert count_runs() == expected_run_count
        assert "2024-W10" in Path(output, "index.md").read_text()
