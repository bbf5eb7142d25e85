import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from polars import col

from wum.simulator import Site, format_log, simulate

VISIT_COUNT = 30_000  # More than one batch.
COMBINED_LINE_PATTERN = re.compile(
    r'(\S+) - - \[([^]]+)\] "([A-Z]+) (/\S*) HTTP/1\.1" (\d{3}) (\d+|-) "([^" ]+)" "([^"]+)"'
)


def simulate_requests(site: Site, visit_count: int, seed: int = 0) -> pl.DataFrame:
    return pl.concat(simulate(site, visit_count, seed))


def select_clicks(requests: pl.DataFrame) -> pl.DataFrame:
    return requests.drop_nulls("clicked_from")


def find_visits_with_step(requests: pl.DataFrame, step: tuple[str, ...]) -> set[int]:
    return set(requests.filter(clicked_from=step[0], page=step[1])["visit"])


@pytest.fixture(scope="module")
def site() -> Site:
    return Site.generate(habits=10)


@pytest.fixture(scope="module")
def requests(site: Site) -> pl.DataFrame:
    return simulate_requests(site, VISIT_COUNT)


@pytest.fixture(scope="module")
def people(requests: pl.DataFrame) -> pl.DataFrame:
    return requests.filter(actor="person")


def test_the_seed_determines_the_output_in_any_process() -> None:
    command = [sys.executable, "-m", "wum.simulator", "--visits", "500", "--seed", "3"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    site = Site.generate(seed=3)
    assert output == format_log(simulate_requests(site, 500, seed=3))
    assert output != format_log(simulate_requests(site, 500, seed=4))


@pytest.mark.parametrize("page_count", [20, 121, 5_000])
def test_every_page_is_distinct_and_reachable_and_only_pdfs_are_dead_ends(page_count: int) -> None:
    site = Site.generate(pages=page_count, habits=0)
    reachable_pages = {"/"}
    while (
        frontier := {target for source, target in site.links if source in reachable_pages}
        - reachable_pages
    ):
        reachable_pages |= frontier
    assert len(reachable_pages) == len(site.pages) == page_count
    dead_ends = reachable_pages - {source for source, _ in site.links}
    assert dead_ends == {page for page in site.pages if page.endswith(".pdf")} != set()


@pytest.mark.parametrize(("page_count", "habit_count"), [(5, 0), (120, -1), (20, 10)])
def test_an_impossible_site_is_refused(page_count: int, habit_count: int) -> None:
    with pytest.raises(ValueError, match="site"):
        Site.generate(pages=page_count, habits=habit_count)


@pytest.mark.parametrize("visit_count", [0, 1, 2, 7])
def test_small_logs_stay_within_their_period(site: Site, visit_count: int) -> None:
    start = datetime(2020, 2, 29, 6, 30, tzinfo=UTC)
    batches = list(simulate(site, visit_count, start=start, days=1))
    assert sum(batch.filter(actor="person")["visit"].n_unique() for batch in batches) == visit_count
    for batch in batches:
        assert batch["time"].is_between(start, start + timedelta(days=1), closed="left").all()


def test_requests_are_in_time_order_across_batches(requests: pl.DataFrame) -> None:
    assert (requests["time"].dt.epoch("ms").diff().drop_nulls() >= 0).all()


def test_log_lines_match_the_requests(requests: pl.DataFrame) -> None:
    sample = requests.gather_every(97)
    lines = format_log(sample).decode().splitlines()
    for line, row in zip(lines, sample.iter_rows(named=True), strict=True):
        match = COMBINED_LINE_PATTERN.fullmatch(line)
        assert match, line
        time = row["time"].strftime("%d/%b/%Y:%H:%M:%S %z")
        fields = row["address"], time, row["method"], row["url"], row["status"], row["bytes"]
        expected = (*fields, row["referrer"], row["agent"])
        assert match.groups() == tuple(str(value or "-") for value in expected)


def test_addresses_are_reserved(requests: pl.DataFrame) -> None:
    networks = {4: ip_network("100.64.0.0/10"), 6: ip_network("2001:db8::/32")}
    for address in map(ip_address, requests["address"].unique()):
        assert address in networks[address.version]


def test_every_click_follows_a_link_and_names_its_source(site: Site, people: pl.DataFrame) -> None:
    click_rows = select_clicks(people)
    assert set(click_rows.select("clicked_from", "page").iter_rows()) <= site.links
    referrer_urls = click_rows["referrer"].str.replace(r"\?.*", "")
    assert (referrer_urls == f"https://{site.host}" + click_rows["clicked_from"]).all()


def test_habits_occur_and_have_no_direct_link(site: Site, people: pl.DataFrame) -> None:
    assert len(site.habits) == 10
    for habit in site.habits:
        assert (habit.left[-1], habit.right[0]) not in site.links
        left_visits, right_visits = (
            find_visits_with_step(people, habit.left),
            find_visits_with_step(people, habit.right),
        )
        assert 30 < len(left_visits & right_visits) < 200
        assert len(left_visits & right_visits) / len(left_visits) > max(
            0.35, 5 * len(right_visits) / VISIT_COUNT
        )


@pytest.mark.parametrize("habit_count", [0, 10])
def test_only_habits_make_a_click_depend_on_the_previous_click(habit_count: int) -> None:
    click_rows = select_clicks(simulate_requests(Site.generate(habits=habit_count), 20_000))
    # Prefetched clicks are logged out of order.
    click_rows = click_rows.filter(~col("agent").str.contains("Firefox")).with_columns(
        before=col("clicked_from").shift().over("visit"), last=col("page").shift().over("visit")
    )
    contingency_cells = (
        click_rows.filter(col("last") == col("clicked_from"))
        .group_by("before", "last", "page")
        .len()
    )
    row_total, column_total, grand_total = (
        col("len").sum().over("last", *group_columns)
        for group_columns in (["before"], ["page"], [])
    )
    expected = row_total * column_total / grand_total
    max_residual = contingency_cells.select(
        ((col("len") - expected) / (expected + 1).sqrt()).max()
    ).item()
    assert (max_residual > 4.5) == (habit_count > 0)


def test_back_and_tabs_hide_the_source_of_many_clicks(people: pl.DataFrame) -> None:
    views = people.filter(kind="page").with_columns(last=col("page").shift().over("visit"))
    assert (
        0.2 < select_clicks(views).select((col("last") != col("clicked_from")).mean()).item() < 0.35
    )


def test_a_redirect_is_followed_with_the_same_referrer(people: pl.DataFrame) -> None:
    next_request_columns = col("kind", "referrer").shift(-1).over("visit").name.prefix("next_")
    redirects = (
        people.filter(col("kind") != "asset")
        .with_columns(next_request_columns)
        .filter(kind="redirect")
    )
    assert (redirects["next_kind"] == "page").all()
    assert redirects["next_referrer"].eq_missing(redirects["referrer"]).all()


def test_a_prefetch_holds_the_click_only_if_one_followed(people: pl.DataFrame) -> None:
    prefetches = people.filter(kind="prefetch")
    assert 0 < len(select_clicks(prefetches)) < len(prefetches) / 2
    assert (select_clicks(prefetches)["page"] == select_clicks(prefetches)["url"]).all()


def test_some_people_return_and_a_few_load_no_asset(people: pl.DataFrame) -> None:
    assert people["visit"].n_unique() == VISIT_COUNT
    assert people.n_unique(["address", "agent"]) == 0.75 * VISIT_COUNT
    html_visit_count = people.filter(~col("page").str.ends_with(".pdf"))["visit"].n_unique()
    assert 0.85 < people.filter(kind="asset")["visit"].n_unique() / html_visit_count < 0.98


def test_human_traffic_has_daily_and_weekly_cycles(people: pl.DataFrame) -> None:
    hour, weekday = people["time"].dt.hour(), people["time"].dt.weekday()
    assert (hour == 14).sum() > 3 * (hour == 2).sum()
    assert (weekday == 3).sum() > 1.3 * (weekday == 7).sum()


def test_a_third_of_the_lines_are_not_from_people(requests: pl.DataFrame) -> None:
    non_human_requests = requests.filter(col("actor") != "person")
    assert 0.28 < len(non_human_requests) / len(requests) < 0.4
    assert select_clicks(non_human_requests).is_empty()
    disguised_bot_requests = non_human_requests.filter(actor="disguised-bot")
    assert set(disguised_bot_requests["kind"]) == {"page"}
    assert set(disguised_bot_requests["agent"]) == set(requests.filter(actor="person")["agent"])
