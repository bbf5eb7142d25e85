"""Steps are real clicks however the site navigates, and wum says so where the log misses clicks."""

import gzip
import json
import re
from collections import Counter
from functools import cache

import polars as pl
import pytest

import wum
from support import (
    analyse_text,
    get_ledger,
    get_session_paths,
    make_line,
    make_visit,
    require_shared_data,
    to_stream,
)
from wum.simulator import Site, apply_navigation, format_log, simulate

SITE = Site.generate(3, pages=40, habits=0)
PATHS = ["/", "/pricing", "/docs", "/signup"]
HEADER_FORMAT = '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" "%{Sec-Purpose}i"'


@cache
def simulate_people(seed=3):
    """Return the requests of people, with a photo on every page and no rel=next links."""
    requests = pl.concat(simulate(SITE, 1200, seed, days=7)).filter(actor="person")
    return requests.filter(~pl.col("agent").str.contains("Firefox"))


def make_log(navigation, beacon_share=0):
    return format_log(apply_navigation(SITE, simulate_people(), navigation, beacon_share))


def compute_scores(run, true_steps, normalize=str):
    steps = Counter()
    for source, target, click_count in run["steps"].select("source", "target", "clicks").rows():
        steps[normalize(source), normalize(target)] += click_count
    match_count = (steps & true_steps).total()
    return match_count / steps.total(), match_count / true_steps.total()


def score_simulation(log):
    run = analyse_text(log, analyses=["traffic"])
    clicks = simulate_people().select("clicked_from", "page").drop_nulls()
    return run, *compute_scores(run, Counter(clicks.rows()))


def get_decided_components(run):
    return set(run["decisions"]["component"])


@pytest.mark.parametrize(
    ("navigation", "beacon_share", "min_precision", "min_recall", "is_reliable"),
    [
        ("plain", 0, 0.995, 0.95, True),
        ("hover", 0, 0.95, 0.88, True),
        ("client", 0, 0.75, 0.55, False),
        ("viewport", 0, 0.8, 0.7, False),
        ("plain", 0.5, 0.995, 0.95, True),
        ("hover", 1, 0.99, 0.97, True),
        ("client", 1, 0.99, 0.97, True),
        ("viewport", 1, 0.99, 0.97, True),
        ("viewport", 0.5, 0.85, 0.8, False),
    ],
)
def test_steps_match_the_simulated_clicks(
    navigation, beacon_share, min_precision, min_recall, is_reliable
):
    run, precision, recall = score_simulation(make_log(navigation, beacon_share))
    assert precision >= min_precision
    assert recall >= min_recall
    assert run.about.has_reliable_journeys == is_reliable
    assert ("wum beacon" in "".join(run.about.warnings)) != is_reliable


@pytest.mark.parametrize(("navigation", "is_reliable"), [("plain", True), ("hover", False)])
def test_hover_is_detected_on_a_site_without_images(navigation, is_reliable):
    requests = apply_navigation(SITE, simulate_people(), navigation)
    log = format_log(requests.filter(~pl.col("url").str.contains("^/(?:media|image|stock)/")))
    run, precision, _ = score_simulation(log)
    assert precision >= 0.95
    assert run.about.has_reliable_journeys == is_reliable


@pytest.mark.parametrize("referrer", [None, f"{SITE.origin}/"])
def test_router_prefetches_are_dropped_without_usable_referrers(referrer):
    requests = apply_navigation(SITE, simulate_people(), "viewport")
    run = analyse_text(format_log(requests.with_columns(referrer=pl.lit(referrer, pl.String))))
    visit_count = simulate_people()["visit"].n_unique()
    assert 0.7 * visit_count < run.about.sessions <= visit_count
    assert run["pages"]["views"].sum() < simulate_people()["page"].count()
    assert not run.about.has_reliable_journeys


def test_plain_site_gets_no_navigation_decision():
    navigation_filters = {"routers", "prefetch", "fragments", "script-redirects", "hidden-clicks"}
    assert not get_decided_components(analyse_text(make_log("plain"))) & navigation_filters


@pytest.mark.parametrize("navigation", ["hover", "viewport"])
def test_result_is_the_same_with_spilled_partitions(navigation):
    log = make_log(navigation, 0.3)
    runs = [analyse_text(log, **settings) for settings in ({}, {"partition_hits": 10_000})]
    assert log.count(b"\n") > 10_000  # Otherwise nothing would spill.
    assert get_session_paths(runs[0]) == get_session_paths(runs[1])
    assert get_ledger(runs[0]) == get_ledger(runs[1])


# The recordings' figures for a prototype, to two digits, where some clicks make no request.
RECORDING_MINIMUMS = {"next": (0.92, 0.81), "vitepress": (0.88, 0.785), "nuxt": (0.885, 0.8)}


@pytest.mark.parametrize(
    "name",
    [
        *("mkdocs", "wordpress", "htmx", "speculation-moderate", "sveltekit", "astro", "turbo"),
        *RECORDING_MINIMUMS,
    ],
)
def test_steps_match_the_recorded_clicks_and_headers_do_no_harm(name):
    def normalize_path(path):
        return re.sub(r"(/index)?(\.html)?/?$", "", path, count=1) or "/"

    directory = require_shared_data(f"frameworks/{name}")
    visits = map(
        json.loads, gzip.decompress((directory / "truth.jsonl.gz").read_bytes()).splitlines()
    )
    true_steps = Counter(
        tuple(map(normalize_path, click)) for visit in visits for click in visit["clicks"]
    )
    header_format = (directory.parent / "headers.format").read_text().strip()
    runs = [
        wum.analyse(directory / "access.log.gz", analyses=["traffic"]),
        wum.analyse(
            directory / "access-headers.log.gz", analyses=["traffic"], format=header_format
        ),
    ]
    scores, header_scores = (compute_scores(run, true_steps, normalize_path) for run in runs)
    minimums = RECORDING_MINIMUMS.get(name, (0.95, 0.9))
    for minimum, score, header_score in zip(minimums, scores, header_scores, strict=True):
        assert minimum <= score <= header_score
    assert runs[0].about.has_reliable_journeys == (name not in RECORDING_MINIMUMS)


@pytest.mark.parametrize(
    "data_url",
    [
        "/page-data{}/page-data.json",
        "{}/_payload.json?0a1b2c",
        "{}.data",
        "{}.txt?_rsc=1abcd",
        "/_next/data/build1/en{}.json",
        "/api/content/v2{}",
    ],
)
def test_data_url_template_is_learned(data_url):
    log = [
        make_visit(visitor, "/")
        + "".join(
            make_line(20 * index, data_url.format(PATHS[index]), visitor, PATHS[index - 1])
            for index in (1, 2, 3)
        )
        for visitor in range(20)
    ]
    run = analyse_text(log, skip_filter="noise")
    assert get_session_paths(run) == [PATHS] * 20
    assert run.about.has_reliable_journeys


@pytest.mark.parametrize(("method", "url"), [("GET", "/api/v1/items"), ("POST", "/graphql")])
def test_api_call_shows_the_page_on_screen(method, url):
    def make_app_visit(visitor):
        referrers = ["/", "/pricing?plan=2", "/docs", "/pricing?plan=2", "/signup"]
        calls = (
            make_line(20 * index, url, visitor, referrer, method=method)
            for index, referrer in enumerate(referrers)
        )
        return make_visit(visitor, "/") + "".join(calls)

    run = analyse_text(map(make_app_visit, range(20)), skip_filter="noise")
    assert get_session_paths(run) == [["/", "/pricing", "/docs", None, "/pricing", "/signup"]] * 20


@pytest.mark.parametrize("referrer", ["https://forum.example/thread", "/"])
def test_hotlinks_and_truncated_referrers_are_no_clicks(referrer):
    log = [
        make_line(0, "/about", visitor)
        + make_line(0, "/a.png", visitor, "/" if referrer == "/" else "/about")
        + make_line(30, "/b.png", visitor, referrer)
        for visitor in range(30)
    ]
    assert get_session_paths(analyse_text(log)) == [["/about"]] * 30


@pytest.mark.parametrize("loads_assets", [True, False])
def test_header_does_not_drop_clicks_that_prefetch_on_pointer_down(loads_assets):
    def make_pointer_down_visit(visitor):
        lines = make_visit(visitor, *PATHS[: 2 + visitor % 3], assets=False).splitlines()
        asset_line = make_line(0, "/a.png", visitor, "/").strip()
        headers = ["-", *["prefetch"] * (len(lines) - 1), "-"]
        rows = zip([*lines, asset_line][: len(lines) + loads_assets], headers, strict=False)
        return "".join(f'{line} "{header}"\n' for line, header in rows)

    log = map(make_pointer_down_visit, range(30))
    run = analyse_text(log, format=HEADER_FORMAT, skip_filter="noise")
    assert sorted(get_session_paths(run)) == sorted(
        PATHS[: 2 + visitor % 3] for visitor in range(30)
    )


def test_second_request_is_the_click_where_clicks_repeat_the_prefetch():
    def make_repeating_visit(visitor):
        log = make_visit(visitor, *PATHS[:3])
        for second, page, source in [(15, 1, 0), (35, 2, 1), (44, 3, 2), (47, 0, 2), (50, 1, 2)]:
            log += make_line(second, PATHS[page], visitor, PATHS[source])
        log += make_line(60, PATHS[3], visitor, PATHS[2], status=304)
        return log + make_line(60, "/photo.png", visitor, PATHS[3]) * (visitor < 10)

    log = map(make_repeating_visit, range(30))
    assert get_session_paths(analyse_text(log, skip_filter="noise")) == [PATHS] * 30


def test_pages_that_differ_by_query_are_no_repeated_requests():
    log = [
        make_visit(visitor, "/")
        + "".join(
            make_line(20 * index, url := f"/item?id={index}", visitor, "/")
            + make_line(20 * index, "/photo.png", visitor, url)
            for index in range(1, 7)
        )
        for visitor in range(30)
    ]
    assert "prefetch" not in get_decided_components(analyse_text(log))


@pytest.mark.parametrize(
    ("logged_path", "referrer_path"), [("/café", "/caf%C3%A9"), ("/docs/index.html", "/docs/")]
)
def test_path_that_the_server_rewrites_in_its_log_is_no_client_route(logged_path, referrer_path):
    log = [
        make_visit(visitor, "/")
        + make_line(20, logged_path, visitor, "/")
        + make_line(20, "/photo.png", visitor, referrer_path)
        for visitor in range(30)
    ]
    assert "routers" not in get_decided_components(analyse_text(log))


def make_beacon(second, path, visitor, referrer="-", status=204):
    return make_line(second, f"{wum.BEACON_PREFIX}view{path}", visitor, referrer, status)


@pytest.mark.parametrize("status", [204, 200, 404])
def test_beacon_counts_without_the_server_lines(status):
    log = [
        make_visit(visitor, "/")
        + make_beacon(0, "/", visitor, status=status)
        + make_beacon(20, "/docs", visitor, "/", status)
        for visitor in range(10)
    ]
    run = analyse_text(log, analyses=["traffic"])
    assert get_session_paths(run) == [["/", "/docs"]] * 10
    assert run["broken_links"].is_empty()


@pytest.mark.parametrize("has_beacon", [True, False])
def test_error_page_is_no_view(has_beacon):
    log = [
        make_visit(visitor, "/")
        + make_line(20, "/gone", visitor, "/", 404)
        + make_line(20, "/error.png", visitor, "/gone")
        + (make_beacon(0, "/", visitor) + make_beacon(21, "/gone", visitor, "/")) * has_beacon
        for visitor in range(10)
    ]
    run = analyse_text(log, analyses=["traffic"])
    assert get_session_paths(run) == [["/"]] * 10
    assert run["broken_links"]["target"].to_list() == ["/gone"]


def test_beacon_counts_once_if_referrers_have_only_the_origin():
    log = [
        make_line(20 * index, path, visitor, referrer := "/" if index else "-")
        + make_line(20 * index, "/logo.png", visitor, "/")
        + make_beacon(20 * index, path, visitor, referrer)
        for visitor in range(20)
        for index, path in enumerate(PATHS)
    ]
    assert get_session_paths(analyse_text(log, skip_filter="noise")) == [PATHS] * 20


def test_client_that_sends_only_beacons_adds_no_page():
    log = [make_visit(visitor, *PATHS) for visitor in range(30)]
    log += [make_beacon(20 * index, f"/spam-{index}", 99) for index in range(5)]
    assert set(analyse_text(log)["pages"]["page"]) == set(PATHS)


def test_beacons_count_where_a_cookie_identifies_visitors():
    log = [
        f'{line} "id={visitor}"\n'
        for visitor in range(10)
        for line in (
            make_visit(0, "/") + make_beacon(0, "/", 0) + make_beacon(20, "/docs", 0, "/")
        ).splitlines()
    ]
    log_format = HEADER_FORMAT.replace("Sec-Purpose", "Cookie")
    run = analyse_text(log, format=log_format, visitor="cookie", skip_filter="assetless")
    assert get_session_paths(run) == [["/", "/docs"]] * 10


def test_beacons_are_no_second_visitor_where_a_user_name_identifies_visitors():
    log = [
        make_visit(visitor, "/", "/docs").replace(" - - ", f" - user{visitor} ")
        + make_beacon(0, "/", visitor)
        + make_beacon(20, "/docs", visitor, "/")
        for visitor in range(10)
    ]
    run = analyse_text(log, visitor="user", skip_filter="assetless")
    assert get_session_paths(run) == [["/", "/docs"]] * 10


def test_prefetch_from_a_prefetched_page_is_no_click():
    log = make_visit(1, "/post-1") + make_line(1, "/post-2", 1, "/post-1")
    log += make_line(40, "/photo.png", 1, "/post-2") + make_line(41, "/post-3", 1, "/post-2")
    assert get_session_paths(analyse_text(log)) == [["/post-1", "/post-2"]]


def test_assets_logged_before_their_page_are_no_client_side_routing():
    log = [
        make_visit(visitor, "/")
        + make_line(20, "/photo.png", visitor, "/docs")
        + make_line(45, "/docs", visitor, "/")
        for visitor in range(30)
    ]
    run = analyse_text(log)
    assert "routers" not in get_decided_components(run)
    assert run.about.has_reliable_journeys


def test_logged_destination_drops_a_frame():
    log = make_visit(1, "/", "/embed", assets=False).splitlines()
    log = [f'{line} "{name}"\n' for line, name in zip(log, ["document", "iframe"], strict=True)]
    log_format = HEADER_FORMAT.replace("Sec-Purpose", "Sec-Fetch-Dest")
    assert get_session_paths(analyse_text(log, format=log_format)) == [["/"]]


@pytest.mark.parametrize(("is_crawled", "expected_drop_count"), [(False, 30), (True, None)])
def test_fragment_is_dropped_unless_it_is_also_requested_directly(is_crawled, expected_drop_count):
    log = [
        make_visit(visitor, "/", post := f"/post-{'abcdefghij'[visitor % 10]}", "/about")
        + make_line(30, f"{post}/comments", visitor, post)
        + make_line(900, f"{post}/comments", 99, agent="Googlebot/2.1") * is_crawled
        for visitor in range(30)
    ]
    assert get_ledger(analyse_text(log)).get("fragments") == expected_drop_count


@pytest.mark.parametrize(
    ("target_asset_time", "expected_path"),
    [(1, ["/mobile", "/docs"]), (15, ["/", "/mobile", "/docs"])],
    ids=["redirect", "prefetch"],
)
def test_script_redirect_is_no_click(target_asset_time, expected_path):
    log = [
        make_visit(visitor, "/")
        + make_line(1, "/mobile", visitor, "/")
        + make_line(target_asset_time, "/b.png", visitor, "/mobile")
        + make_line(30, "/docs", visitor, "/mobile")
        for visitor in range(30)
    ]
    assert get_session_paths(analyse_text(log, skip_filter="noise")) == [expected_path] * 30


@pytest.mark.parametrize("has_one_file", [True, False])
def test_single_page_app_without_any_further_request_is_detected(has_one_file):
    log = [
        make_line(0, path := PATHS[visitor % 4], visitor, size=900 + len(path) * (not has_one_file))
        + make_line(0, "/bundle.js", visitor, path)
        for visitor in range(40)
    ]
    assert analyse_text(log).about.has_reliable_journeys != has_one_file


def test_small_period_reuses_the_decision_and_a_conclusive_one_revises_it(tmp_cwd):
    def get_router_note(**settings):
        with wum.Workspace(analyses=[], **settings) as workspace:
            return workspace.mine()["decisions"].filter(component="routers")["note"].to_list()

    requests = simulate_people()
    plain_requests = requests.with_columns(pl.col("time") + pl.duration(days=14))
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(make_log("viewport")))
        (note,) = get_router_note()
        workspace.ingest(to_stream(format_log(plain_requests)))
    assert "a change of referrer counts as a click" in note
    assert get_router_note(since="2025-03-12", until="2025-03-14") == [note]
    assert get_router_note(since="2025-03-16") == []
