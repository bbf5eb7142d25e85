"""Merged visitors, visitors' history before a period, and undecided requests."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wum
from benchmarks.cleaning import measure_address_changes
from support import (
    BROWSER,
    START,
    analyse_text,
    get_ledger,
    get_session_paths,
    make_line,
    make_visit,
    run_wum,
    to_stream,
)
from wum import testing
from wum.partitions.hit_loader import BatchGroup
from wum.pipeline.pruning import prune_store
from wum_plugins.filters.address_changes import AddressChangeMerger

HOUR, DAY = 3600, 86_400


def make_roaming_visit(addresses, start=0):
    """Return a visit whose four clicks come from `addresses`. The last one follows Back."""
    clicks = [("/", "-"), ("/pricing", "/"), ("/signup", "/pricing"), ("/help", "/")]
    lines = [
        make_line(start + 40 * index, path, address, referrer)
        for index, (address, (path, referrer)) in enumerate(zip(addresses, clicks, strict=True))
    ]
    return "".join([lines[0], make_line(start, "/logo.png", addresses[0], "/"), *lines[1:]])


@pytest.mark.parametrize("partition_hits", [40, 10_000], ids=["disk", "memory"])
def test_changed_addresses_give_the_results_of_unchanged_ones(partition_hits):
    routes = [(0, 0, 0, 0), (0, 0, 1, 1), (0, 1, 2, 2), (0, 1, 0, 0)] * 8
    expected, actual = (
        analyse_text(
            [
                make_roaming_visit([index + step * hop for hop in route], index * HOUR)
                for index, route in enumerate(routes)
            ],
            partition_hits=partition_hits,
        )
        for step in (0, 1000)
    )
    assert actual.about.visitors == 32
    assert get_session_paths(actual) == get_session_paths(expected)
    for table in ("ledger", "pages", "rules"):
        assert_frame_equal(actual[table], expected[table])


@pytest.mark.parametrize(
    ("other_lines", "is_merged"),
    [
        (make_line(60, "/b", 2, "/a"), True),
        (make_line(60, "/b", 2, "/a", agent=BROWSER.replace("128", "129")), False),
        (make_line(2 * HOUR, "/b", 2, "/a"), False),
        (make_line(60, "/b", 2, "https://other.example/a"), False),
        (make_line(60, "/b", 2, "/a") + make_line(90, "/c", 1, "/a"), False),
        (
            make_line(60, "/b", 2, "/a")
            + "".join(make_visit(10 + index, "/a", start=-index) for index in range(1, 20)),
            False,
        ),
    ],
    ids=["same", "other agent", "too late", "other site", "visit continues", "ambiguous"],
)
def test_visitors_merge_only_if_one_visit_fits(other_lines, is_merged):
    log = make_visit(1, "/", "/a") + other_lines
    paths = get_session_paths(analyse_text(log, skip_filter="noise"))
    assert any(path[0] == "/" and "/b" in path for path in paths) == is_merged


def test_merges_match_the_simulated_truth():
    shares = measure_address_changes(seed=3, visits=3000, days=4)
    assert shares["address changes merged"] >= 0.7
    assert shares["merges that are correct"] >= 0.95


def test_the_merger_meets_the_contract():
    testing.check(AddressChangeMerger)


def make_day(day):
    """Return a day of new visitors. Visitor 1 loads assets on day 0, and visitor 2 never does."""
    log = [make_visit(100 * day + 10 + index, "/", "/a", start=day * DAY) for index in range(9)]
    log += [make_visit(1, "/news", start=day * DAY, assets=day == 0)]
    return "".join(log) + make_line(day * DAY, "/unknown", 2)


@pytest.mark.parametrize(("day", "is_kept"), [(30, True), (100, False)])
def test_assets_before_since_count_within_the_lookback(day, is_kept):
    run = analyse_text([make_day(0), make_day(day)], since=START + timedelta(days=day - 1))
    assert ("/news" in run["pages"]["page"]) == is_kept
    assert get_ledger(run)["undecided"] == 2 - is_kept


def count_daily_visitors(*logs):
    """Ingest and mine each of `logs` in turn, and return the visitor count of each period."""
    with wum.Workspace(every="day", analyses=[], reporter="markdown") as workspace:
        for log in logs:
            workspace.run(to_stream(log))
        query = "SELECT visitors FROM runs ORDER BY period"
        return [count for (count,) in workspace.store.db.execute(query)]


@pytest.mark.parametrize("ingests", [[[0], [1, 2, 3]], [[1, 2, 3], [0]]])
def test_history_does_not_depend_on_the_order_of_mining(tmp_cwd, ingests):
    assert count_daily_visitors(*(list(map(make_day, days)) for days in ingests)) == [10] * 4


def test_pruning_history_leaves_later_periods_unchanged(tmp_cwd):
    count_daily_visitors(make_day(0), [make_day(1), make_day(2)])
    with wum.Workspace() as workspace:
        prune_store(workspace.store, START + timedelta(hours=2))
    assert count_daily_visitors("") == [10] * 3


def test_history_is_decoded_once_for_a_series(tmp_cwd, monkeypatch):
    with wum.Workspace() as workspace:
        for day in range(4):
            workspace.ingest(to_stream(make_day(day)))
    decoded_batches, decode_hits = [], BatchGroup.decode_hits

    def record_batches(group, identity):
        decoded_batches.extend(group.batches)
        return decode_hits(group, identity)

    monkeypatch.setattr(BatchGroup, "decode_hits", record_batches)
    assert count_daily_visitors("") == [10] * 4
    # Once each for the lasting decisions and its own period, and once for each of the two filters
    # that read the history of all later periods.
    assert max(map(decoded_batches.count, decoded_batches)) == 4


@pytest.mark.parametrize("base", [wum.HitFilter, wum.ViewFilter])
def test_a_plugin_can_leave_some_of_its_rows_undecided(base):
    class TrapFilter(base):
        """Requests for hidden pages."""

        name = "trap"
        role = "bot"

        def keep(self, rows):
            return pl.col("path") == "/"

        def match_undecided(self, rows):
            return pl.col("path") != "/trap"

    log = make_visit(1, "/", "/trap", "/maybe", "/maybe-not")
    run = analyse_text(log, extra_plugins=[TrapFilter], add_filter="trap", skip_filter="noise")
    assert get_ledger(run) == {"static": 4, "undecided": 2, "mined": 1, "trap": 1}


def test_run_and_the_report_show_the_undecided_requests(tmp_cwd):
    Path("log").write_text(make_day(0))
    assert run_wum("run", "log").stderr.splitlines()[-1] == (
        "10 visitors in 10 sessions. Undecided between person and bot: 1 request."
    )
    assert ">undecided<" in Path("report.html").read_text()


def test_simultaneous_visits_are_not_merged_with_a_later_address():
    log = make_visit(1, "/", "/pricing") + make_line(40, "/signup", 3, "/pricing")
    log += make_line(40, "/photo.png", 3, "/signup")
    assert analyse_text(log).about.visitors == 1
    assert analyse_text(log + make_visit(2, "/", "/pricing")).about.visitors == 3
