import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from zoneinfo import ZoneInfo

import pytest
from polars.testing import assert_frame_equal

import wum
from support import START, analyse_text, make_line, make_visit, to_stream

PAGES = ["/", *(f"/{letter}" for letter in "abcdefghijk"), "/x.pdf"]


def analyse_traffic(log, **settings):
    return analyse_text(log, analyses=["traffic"], **settings)


def index_counts(table, *keys, count_column):
    return {row[:-1]: row[-1] for row in table.select(*keys, count_column).rows()}


@pytest.fixture(scope="module")
def simulated_traffic():
    """A log with clicks, Back navigation and typed URLs, and its true sessions and click counts."""
    rng, lines, sessions, clicks = random.Random(1), [], [], Counter()
    for visitor in range(300):
        viewed_pages = []
        for step, page in enumerate(rng.sample(PAGES, rng.randint(1, 7))):
            sources = [p for p in viewed_pages if p != "/x.pdf"]
            source = rng.choice([*sources, *sources[-1:] * 4, None])
            second = visitor * 500 + step * 30
            lines.append(make_line(second, page, visitor, source or "-"))
            lines.append(make_line(second, "/logo.png", visitor, page))
            viewed_pages.append(page)
            clicks.update([(source, page)] if source else [])
        sessions.append(viewed_pages)
    return "".join(lines), sessions, clicks


def test_steps_match_simulated_clicks(simulated_traffic):
    log, _, clicks = simulated_traffic
    assert (
        index_counts(analyse_traffic(log)["steps"], "source", "target", count_column="clicks")
        == clicks
    )


def test_landings_and_flows_match_simulated_sessions(simulated_traffic):
    log, sessions, _ = simulated_traffic
    run = analyse_traffic(log)
    for row in run["landings"].to_dicts():
        entry_sessions = [pages for pages in sessions if pages[0] == row["page"]]
        assert row["entries"] == len(entry_sessions)
        assert row["bounces"] == sum(len(pages) == 1 for pages in entry_sessions)
        assert row["onward"] == sum(bool(set(pages[1:]) - {"/x.pdf"}) for pages in entry_sessions)
    assert run["totals"]["document_entries"].item() == sum(s[0] == "/x.pdf" for s in sessions)
    for step in range(1, 5):
        flows = run["flows"].filter(step=step)
        step_sessions = [pages for pages in sessions if len(pages) >= max(step, 2)]
        assert flows["sessions"].sum() == len(step_sessions)
        assert flows.filter("ended")["sessions"].sum() == sum(len(s) == step for s in step_sessions)
        for page, next_page, count in flows.drop_nulls().select("page", "next", "sessions").rows():
            assert count == sum(
                pages[step - 1 : step + 1] == [page, next_page] for pages in step_sessions
            )


def test_journeys_are_complete_sessions():
    sessions = [["a", "b"]] * 4 + [["a", "b", "c"]] * 3 + [list("abcde")] * 9 + [["b", "a"]]
    run = wum.analyse(sessions, analyses=["traffic"])
    assert run["journeys"].rows() == [(["a", "b"], 4), (["a", "b", "c"], 3)]
    assert run["timeline"].is_empty()


def test_results_are_independent_of_partitioning(shop_log):
    unpartitioned_run, partitioned_run = (
        analyse_text(shop_log, analyses=["traffic", "changes"], partition_hits=partition_hits)
        for partition_hits in (10**6, 2500)
    )
    for name in unpartitioned_run.about.descriptions:
        assert_frame_equal(unpartitioned_run[name], partitioned_run[name])


def test_steps_include_noise_pages(simulated_traffic):
    log, _, clicks = simulated_traffic
    run = analyse_traffic(log, plugins={"noise": {"pages": ["/a"]}})
    assert ["/a"] not in run["sequences"]["pages"].to_list()
    assert index_counts(run["steps"], "source", "target", count_column="clicks") == clicks


def test_no_step_spans_an_excluded_page():
    log = [make_visit(visitor, "/", "/secret", "/b", "/c") for visitor in range(5)]
    run = analyse_traffic(log, plugins={"paths": {"exclude": ["/secret"]}})
    assert run["steps"].rows() == [("/b", "/c", 5, 5)]


@pytest.mark.parametrize(
    ("timezone", "first_day"),
    [
        ("Asia/Kathmandu", "2024-03-04"),
        ("Europe/Paris", "2024-10-20"),
        ("America/Santiago", "2024-09-01"),  # The DST transition skips a midnight.
        ("America/Havana", "2024-10-28"),  # The DST transition repeats a midnight.
    ],
)
def test_the_timeline_counts_local_days(timezone, first_day):
    first_timestamp = datetime.fromisoformat(first_day).replace(hour=15, tzinfo=UTC)
    timestamps = [first_timestamp + timedelta(hours=5 * n) for n in range(60)]
    log = [
        make_visit(n, "/", start=(visit_time - START).total_seconds())
        for n, visit_time in enumerate(timestamps)
    ]
    timeline = analyse_text(log, analyses=["traffic", "changes"], timezone=timezone)["timeline"]
    days = groupby(timestamp.astimezone(ZoneInfo(timezone)).date() for timestamp in timestamps)
    actual = timeline.select("since", "sessions").rows()
    assert [
        (bucket_start.astimezone(ZoneInfo(timezone)).date(), n) for bucket_start, n in actual
    ] == [(day, len(list(group))) for day, group in days]
    assert timeline["partial"][:-1].to_list() == [True] + [False] * (len(timeline) - 2)


def test_timeline_has_every_hour_across_a_dst_transition():
    start = (datetime(2024, 10, 26, 12, tzinfo=UTC) - START).total_seconds()
    log = [make_visit(n, "/", start=start + n * 7200) for n in range(13)]
    timeline = analyse_traffic(log, timezone="Europe/Paris")["timeline"]
    assert {later - earlier for earlier, later in pairwise(timeline["since"])} == {
        timedelta(hours=1)
    }
    assert timeline["sessions"].to_list() == [1, 0] * 12 + [1]


def test_page_with_a_high_exit_rate_is_a_dead_end(shop_run):
    dead_ends = {row["page"]: row for row in shop_run["dead_ends"].to_dicts()}
    assert dead_ends["/thanks"]["stops"] == dead_ends["/thanks"]["arrivals"]
    assert not {"/", "/products", "/cart", "/manual.pdf"} & set(dead_ends)


@pytest.mark.parametrize(
    ("later_requests", "field_overrides", "is_dead_end"),
    [
        ({}, {}, True),
        ({90: "/large.jpg"}, {}, False),
        ({90: "/large.jpg"}, {"referrer": "-", "agent": "-"}, False),
        ({90: "/large.jpg", 91: "/favicon.ico"}, {}, False),
        ({90: "/film.mp4", 91: "/film.mp4"}, {"status": 206}, False),
        ({90: "/lazy-1.jpg", 91: "/lazy-2.jpg"}, {}, True),
        ({90: "/late.js"}, {}, True),
        ({9000: "/large.jpg"}, {}, True),
        ({90: "/large.jpg"}, {"status": 404}, True),
        ({90: "/large.jpg"}, {"referrer": "https://elsewhere.example/post"}, True),
        ({90: "/apple-touch-icon.png"}, {"referrer": "-"}, True),
        ({60: "/ping.gif?t=1", 75: "/ping.gif?t=2"}, {"size": 43}, True),
    ],
)
def test_page_followed_by_a_media_click_is_not_a_dead_end(
    later_requests, field_overrides, is_dead_end
):
    log = [
        make_visit(visitor, "/", "/a", "/b", "/c", "/d", f"/end-{visitor}")
        for visitor in range(100)
    ]
    fields = {"referrer": "/gallery", "size": 90_000} | field_overrides
    for visitor in range(100, 140):
        log.append(make_visit(visitor, "/", "/gallery"))
        log += [make_line(second, url, visitor, **fields) for second, url in later_requests.items()]
    assert (
        "/gallery" in analyse_traffic(log, visitor="address")["dead_ends"]["page"]
    ) == is_dead_end


def test_broken_links_include_only_clicks_by_human_visitors():
    def make_404_line(visitor, url, referrer="/a", second=60, **options):
        return make_line(second, url, visitor, referrer, status=404, **options)

    log = [make_visit(visitor, "/", "/a") for visitor in range(20)] + [
        make_404_line(1, "/gone"),
        make_404_line(2, "/gone"),
        make_404_line(2, "/gone", second=70),
        make_404_line(3, "/moved", "https://other.example/list?secret=1"),
        make_404_line(4, "/photo.jpg"),
        make_404_line(5, "/feed"),
        make_404_line(6, "/widget", second=20),
        make_404_line(7, "/typo", "-"),
        make_404_line(8, "/mended"),
        make_visit(9, "/mended", start=500),
        make_404_line(10, "/forged", "/never-opened"),
        make_404_line(50, "/scanned"),
        make_404_line(51, "/crawled", agent="Googlebot/2.1"),
    ]
    assert analyse_traffic(log)["broken_links"].drop("last", "ongoing").rows() == [
        ("/a", "/gone", True, 3, 2),
        ("other.example/list", "/moved", False, 1, 1),
    ]


@pytest.mark.parametrize("site", ["", "example.com"])
def test_broken_links_include_api_documentation_but_not_api_calls(site):
    urls = ["/", "/api/v2/index.html", "/api/arrays", "/api/maps"]
    log = [make_visit(visitor, *urls) for visitor in range(20)]
    log += [make_line(90, url, 1, "/api/maps", status=404) for url in ("/api/sets", "/api/v2/user")]
    if site:
        other_site_log = "".join(make_visit(visitor, "/") for visitor in range(20, 40)).replace(
            "www.example.com", "b.org"
        )
        log_by_host = {site: "".join(log), "b.org": other_site_log}
        log = [
            f"{host} {text}\n" for host in log_by_host for text in log_by_host[host].splitlines()
        ]
    links = wum.analyse(to_stream(log), analyses=["traffic"])["broken_links"]
    assert links.select("source", "target").rows() == [(f"{site}/api/maps", f"{site}/api/sets")]


def test_without_referrers_a_broken_link_has_no_source():
    log = make_line(0, "/") + make_line(30, "/gone", status=404)
    run = wum.analyse(to_stream(log), analyses=["traffic"])
    assert run["broken_links"].select("source", "target").rows() == [(None, "/gone")]
