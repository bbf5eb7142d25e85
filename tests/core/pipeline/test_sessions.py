"""Session boundaries, periods, and input that is not a log."""

import pandas
import polars as pl
import pytest

import wum
from support import (
    START,
    analyse_text,
    get_ledger,
    get_session_paths,
    make_line,
    make_visit,
    to_stream,
)
from wum.partitions import hit_loader


@pytest.mark.parametrize(
    ("idle_seconds", "expected"), [(1800, [["/a", "/b"]]), (1801, [["/a"], ["/b"]])]
)
def test_a_session_ends_after_more_than_the_timeout(idle_seconds, expected):
    run = analyse_text([make_line(idle_seconds, "/b"), make_line(0, "/a")], skip_filter="noise")
    assert get_session_paths(run) == expected


def test_paper_preset_keeps_reloads_and_identifies_visitors_by_address():
    lines = [make_line(0, "/a"), make_line(5, "/a"), make_line(9, "/b", agent="Opera/9.80")]
    assert get_session_paths(analyse_text(lines)) == [["/a"], ["/b"]]
    assert get_session_paths(analyse_text(lines, preset="paper")) == [["/a", "/a", "/b"]]


def test_a_session_belongs_to_the_period_in_which_it_starts():
    midnight_seconds = 12 * 3600
    log = make_visit(1, "/a", "/b", start=midnight_seconds - 10) + make_visit(
        2, "/c", start=midnight_seconds + 5
    )
    first_run, second_run = (
        analyse_text(log, until="2024-03-05"),
        analyse_text(log, since="2024-03-05"),
    )
    assert (get_session_paths(first_run), get_session_paths(second_run)) == (
        [["/a", "/b"]],
        [["/c"]],
    )
    assert first_run["ledger"]["lines"].sum() == second_run["ledger"]["lines"].sum() == 6
    assert get_session_paths(analyse_text(log, since="2024-03-05", timezone="Europe/Paris")) == [
        ["/a", "/b"],
        ["/c"],
    ]


def test_ready_made_sessions_are_not_filtered():
    run = analyse_text(
        "a a.png\ta\n\n  /robots.txt  b\r\na a.png a", format="sessions", min_support=2
    )
    assert get_session_paths(run) == [
        ["a", "a.png", "a"],
        ["/robots.txt", "b"],
        ["a", "a.png", "a"],
    ]
    assert get_ledger(run) == {"mined": 3, "blank": 1}
    assert run.about.visitors == 3


def test_analyse_accepts_polars_and_pandas_frames():
    clicks = pl.DataFrame(
        {
            "user_id": [7, 7, 8],
            "page": ["home", "cart", "home"],
            "timestamp": [START.replace(minute=minute) for minute in range(3)],
        }
    )

    for frame in (clicks, pandas.DataFrame(clicks.to_dicts())):
        run = wum.analyse(frame)
        assert get_session_paths(run) == [["home", "cart"], ["home"]]
        assert run.about.first == START
    assert "2 sessions" in repr(run)
    assert "cart" in run._repr_html_()


@pytest.mark.parametrize("partition_hits", [4, 20, 50, 1000])
def test_batches_may_leave_a_partition_or_the_period_without_hits(
    workspace, monkeypatch, partition_hits
):
    monkeypatch.setattr(hit_loader, "_MIN_GROUP_HITS", 1)
    monkeypatch.setattr(hit_loader, "_MIN_HITS_PER_THREAD", 1)
    outside_visits = make_visit(1, "/x") + make_visit(1, "/y", start=9 * 86_400)
    inside_visits = (
        make_visit(visitor, "/a", "/b", "/c", start=4 * 86_400) for visitor in range(20)
    )
    workspace.ingest(
        to_stream(outside_visits),
        to_stream(make_visit(99, *["/a", "/b"] * 15, start=3 * 86_400)),
        to_stream(inside_visits),
    )
    period_settings = {"since": "2024-03-07", "until": "2024-03-10"}
    with wum.Workspace(partition_hits=partition_hits, **period_settings) as period_workspace:
        view_counts = dict(period_workspace.mine()["pages"].select("page", "views").rows())
    assert view_counts == {"/a": 35, "/b": 35, "/c": 20}


@pytest.mark.parametrize("partition_hits", [4, 1000])
def test_a_period_may_fall_between_the_hits_of_a_batch(monkeypatch, partition_hits):
    monkeypatch.setattr(hit_loader, "_MIN_HITS_PER_THREAD", 1)
    log = [make_visit(visitor, "/", "/a", start=visitor % 2 * 20 * 86_400) for visitor in range(10)]
    run = analyse_text(log, since="2024-03-10", until="2024-03-12", partition_hits=partition_hits)
    assert (run.about.sessions, get_ledger(run)) == (0, {"outside the period": 40})
