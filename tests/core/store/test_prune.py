import resource
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wum
from support import START, make_line, make_visit, read_hits, run_wum, to_stream
from wum.config.settings import Settings
from wum.net.hashing import Hasher
from wum.pipeline.pruning import prune_store
from wum.store import retention

SECONDS_PER_DAY = 86_400
NOW_SECONDS = int((datetime.now(UTC) - START).total_seconds())


def read_store_files():
    return b"".join(path.read_bytes() for path in Path().glob("wum.db*"))


@pytest.mark.parametrize(
    ("text", "expected_days"),
    [("6mo", 182.625), ("1d", 1), ("36h", 1.5), ("2w", 14), ("1y", 365.25)],
)
def test_retention_periods_are_parsed(text, expected_days):
    assert Settings.load(older_than=text).older_than == timedelta(days=expected_days)


@pytest.mark.parametrize(
    "value", ["6m", "6M", "90000m", "23h", "0d", "90", 90, "PT6M", timedelta(hours=1)]
)
def test_minutes_and_periods_under_a_day_are_rejected(value):
    with pytest.raises(wum.SettingsError, match="older-than"):
        Settings.load(older_than=value)


def test_dry_run_deletes_nothing_and_deleting_every_hit_requires_force(workspace):
    workspace.ingest(
        to_stream(
            make_visit(1, "/a", "/b") + make_visit(2, "/a", start=NOW_SECONDS - 5 * SECONDS_PER_DAY)
        )
    )
    workspace.mine()

    dry_run_result = run_wum("prune", "--older-than", "1mo", "--dry-run")
    assert "Would remove 4 hits and 1 session" in dry_run_result.stderr
    assert "leaving 2 hits" in dry_run_result.stderr
    rejected_result = run_wum("prune", "--older-than", "1d")
    assert rejected_result.returncode == 1
    assert "--force" in rejected_result.stderr
    assert workspace.ingest(to_stream(make_visit(3, "/a"))).new_count == 2  # Neither set a cutoff.
    assert len(read_hits(workspace)) == 8

    assert "Removed 8 hits" in run_wum("prune", "--older-than", "1d", "--force").stderr
    assert read_hits(workspace).is_empty()


def count_weekly_sessions(log):
    with wum.Workspace(every="week") as workspace:
        workspace.run(to_stream(log))
        query = "SELECT sessions FROM runs WHERE period NOT NULL ORDER BY period"
        return [count for (count,) in workspace.store.db.execute(query)]


def make_visits(days):
    return [make_visit(day, "/a", "/b", start=day * SECONDS_PER_DAY) for day in days]


def test_an_open_period_is_kept_until_a_later_one_is_reported(workspace):
    cutoff = START + timedelta(days=10, hours=1)
    assert count_weekly_sessions(make_visits(range(12))) == [7, 5]
    prune_store(workspace.store, cutoff)
    assert read_hits(workspace)["time"].min() == START + timedelta(days=7)
    assert count_weekly_sessions(make_visits([12])) == [7, 6]

    assert count_weekly_sessions(make_visits([14])) == [7, 6, 1]
    prune_store(workspace.store, cutoff)
    assert read_hits(workspace)["time"].min() == START + timedelta(days=11)
    assert count_weekly_sessions(make_visits([13, 15])) == [7, 6, 2]


def test_pruning_does_not_mine_the_next_period_again(workspace):
    count_weekly_sessions(make_visits(range(21)))
    expected = workspace.store.db.execute("SELECT id, stamp FROM runs").fetchall()
    prune_store(workspace.store, START + timedelta(days=5))
    count_weekly_sessions([])
    assert workspace.store.db.execute("SELECT id, stamp FROM runs").fetchall() == expected


def test_pruning_is_permanent_and_keeps_aggregates(workspace):
    old_log = "".join(
        make_visit(visitor, "/?q=forget-me", "/b", start=visitor) + "junk\n"
        for visitor in range(50)
    )
    new_log = "".join(
        make_visit(visitor, "/c", "/d", start=90_000 + visitor) for visitor in range(50)
    )
    Path("old").write_text(old_log[: len(old_log) // 2].rpartition("junk\n")[0])
    Path("log").write_text(old_log + new_log)
    workspace.ingest("old", "log")
    rule_count = len(workspace.mine()["rules"])

    prune_store(workspace.store, START + timedelta(hours=12))
    assert not any("forget-me" in str(query) for query in read_hits(workspace)["query"])
    assert len(workspace.latest()["rules"]) == rule_count
    assert len(workspace.latest()["sessions"]) == 50

    stats = workspace.ingest(
        "log", to_stream(old_log + new_log), to_stream(make_visit(99, "/late"))
    )
    assert (stats.new_count, len(read_hits(workspace))) == (0, 200)
    assert workspace.mine()["ledger"]["lines"].sum() == 450
    assert workspace.store.db.execute("SELECT count(*) FROM runs").fetchone() == (2,)


def find_stored_fingerprints(store, lines):
    """Return those of `lines` whose fingerprint is anywhere in the store's files."""
    hashes = (
        Hasher(store.get_key()).hash_texts(pl.Series([line.rstrip() for line in lines])).to_list()
    )
    contents = read_store_files()
    return [
        line
        for line, fingerprint in zip(lines, hashes, strict=True)
        if any(np.array(fingerprint, dtype).tobytes() in contents for dtype in ("<i8", ">i8"))
    ]


def test_no_fingerprint_of_a_pruned_line_remains(workspace):
    lines = [make_line(second, f"/{second}") for second in (0, 1, 2, 100, 3, 101, 4, 102, 5, 103)]
    for end in (2, 7):  # The first batch expires completely, and the second partially.
        Path("log").write_text("".join(lines[:end]))
        workspace.ingest("log")
    assert find_stored_fingerprints(workspace.store, lines) == lines[:7]

    prune_store(workspace.store, START + timedelta(seconds=50))
    Path("log").write_text("".join(lines))
    workspace.ingest("log")
    assert find_stored_fingerprints(workspace.store, lines) == lines[3::2]


@given(st.lists(st.booleans(), max_size=12), st.integers(0, 12))
def test_lines_around_the_cutoff_are_not_stored_twice(is_old, split_index):
    seconds = [
        index + (0 if is_expired else 1000) for index, is_expired in enumerate([*is_old, False])
    ]
    lines = [make_line(second, f"/{second}") for second in seconds]
    with wum.Workspace(db=":memory:") as workspace:
        workspace.ingest(to_stream(lines[:split_index]), to_stream(lines))
        prune_store(workspace.store, START + timedelta(seconds=500))
        workspace.ingest(to_stream([*lines, make_line(2000, "/2000")]))
        expected = [f"/{second}" for second in [*seconds, 2000] if second >= 1000]
        assert sorted(read_hits(workspace)["path"]) == expected


def test_a_reader_that_blocks_compaction_is_reported(workspace, monkeypatch):
    monkeypatch.setattr(retention, "READER_TIMEOUT_SECONDS", 0.1)
    old_line = make_line(0, "/a")
    workspace.ingest(to_stream([old_line, make_line(2 * SECONDS_PER_DAY, "/b")]))
    with closing(sqlite3.connect("wum.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM batches").fetchall()
        with pytest.raises(wum.WumError, match=r"may still be recovered.*transaction open"):
            prune_store(workspace.store, START + timedelta(days=1))
        assert find_stored_fingerprints(workspace.store, [old_line])
        reader.rollback()
        prune_store(workspace.store, START + timedelta(days=1))
        assert not find_stored_fingerprints(workspace.store, [old_line])


def limit_file_size(max_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def test_a_full_disk_after_the_delete_is_reported_with_the_committed_state(workspace):
    recent_lines = [
        make_line(NOW_SECONDS + second, f"/{second}", second) for second in range(30_000)
    ]
    workspace.ingest(to_stream(make_line(0, "/old")), to_stream(recent_lines))
    workspace.store.close()
    result = run_wum("prune", "--older-than", "9d", preexec_fn=limit_file_size(400_000))
    assert result.returncode == 1
    assert "is deleted from the tables, but may still be recovered" in result.stderr
    assert len(read_hits(workspace)) == 30_000


def test_a_full_disk_after_the_ingest_of_a_run_is_reported_with_the_committed_state(workspace):
    Path("log").write_text("".join(make_visits(range(3))))
    with wum.Workspace(db="probe.db") as reference_workspace:
        reference_workspace.ingest("log")
    result = run_wum("run", "log", preexec_fn=limit_file_size(Path("probe.db").stat().st_size))
    assert result.returncode == 1
    assert "what the steps before it wrote to wum.db is stored" in result.stderr
    assert len(read_hits(workspace)) == 12


def make_private_visit(visitor, user_name, start):
    page = f"/users/{user_name}/profile"
    return "".join(
        [
            make_line(start, "/", visitor, referrer=f"https://{user_name}.intranet.example.net/"),
            make_visit(visitor, "/", page, "/about", start=start + 10),
            make_line(start + 90, f"/invoices/{user_name}", visitor, referrer="/about", status=404),
        ]
    )


@pytest.mark.parametrize("every", [None, "day"])
def test_no_url_of_a_single_pruned_visitor_remains_in_the_results(tmp_cwd, every):
    public_visits = [
        make_visit(visitor, "/", "/about", start=visitor % 2 * 3 * SECONDS_PER_DAY + visitor)
        for visitor in range(10, 40)
    ]
    log = [
        make_private_visit(1, "xyzzy", 0),
        *public_visits,
        make_private_visit(2, "plugh", 3 * SECONDS_PER_DAY),
    ]
    with wum.Workspace(every=every) as workspace:
        workspace.run(to_stream(log))
        workspace.model()
        query = "SELECT run, sum(views), sum(entries), sum(exits) FROM pages GROUP BY run"
        totals = workspace.store.db.execute(query).fetchall()
        assert b"xyzzy" in read_store_files()

        prune_store(workspace.store, START + timedelta(days=1))
        assert b"xyzzy" not in read_store_files()
        assert workspace.store.db.execute(query).fetchall() == totals
        with wum.Workspace(period=every and "2024-03-07") as reader:
            sessions = reader.latest()["sessions"]["pages"].to_list()
        assert len(sessions) == 16
        assert ["/", "/users/plugh/profile", "/about"] in sessions
        workspace.report()

        prune_store(workspace.store, START + timedelta(days=9), force=True)
        assert b"plugh" not in read_store_files()
        workspace.report()


FUTURE_SECONDS = NOW_SECONDS + 3650 * 86_400


def test_a_hit_in_the_future_does_not_replace_force(workspace):
    workspace.ingest(to_stream([*make_visits(range(3)), make_line(FUTURE_SECONDS, "/")]))
    with pytest.raises(wum.WumError, match="--force"):
        prune_store(workspace.store, START + timedelta(days=30))


def test_a_session_in_the_future_does_not_close_the_open_period(workspace):
    future_visit = make_visit(99, "/a", "/b", start=FUTURE_SECONDS)
    assert count_weekly_sessions([*make_visits(range(12)), future_visit])[:2] == [7, 5]
    prune_store(workspace.store, START + timedelta(days=10, hours=1))
    assert count_weekly_sessions(make_visits([12]))[:2] == [7, 6]


TODAY = NOW_SECONDS // SECONDS_PER_DAY


def run_and_count_hits(log=(), **settings):
    with wum.Workspace(
        analyses=[], filters=["static"], reporter="markdown", **settings
    ) as workspace:
        workspace.run(to_stream(log))
    with wum.Workspace() as workspace:
        return len(read_hits(workspace))


def test_run_prunes_after_reporting_and_then_leaves_the_file_alone(tmp_cwd, monkeypatch):
    Path("wum.toml").write_text('older-than = "10d"\nevery = "day"')
    log = make_visits([TODAY - 20, TODAY - 5, TODAY - 1])
    assert run_and_count_hits(log, config="wum.toml") == 8
    assert "1 session" in Path(f"reports/{START + timedelta(TODAY - 20):%F}.md").read_text()
    monkeypatch.setattr("wum.pipeline.pruning.compact_store", pytest.fail)
    assert run_and_count_hits(config="wum.toml") == 8


def test_run_never_prunes_every_hit(tmp_cwd, caplog):
    assert run_and_count_hits(make_visits(range(2)), older_than="10d") == 8
    assert "wum prune --force" in caplog.text


def test_a_hosts_run_keeps_the_hits_for_as_long_as_any_host_needs_them(tmp_cwd, caplog):
    lines = "".join(make_visits([TODAY - 30, TODAY - 20, TODAY - 1])).splitlines(keepends=True)
    log = [
        f"{host}:443 {line.replace('www.example.com', host)}"
        for line in lines
        for host in ("a.example", "b.example")
    ]
    assert run_and_count_hits(log, host="a.example", older_than="10d") == 24
    assert "no `wum run` has set it for b.example" in caplog.text
    assert run_and_count_hits(host="b.example", older_than="25d") == 16
    assert run_and_count_hits(host="a.example", older_than="10d") == 16
