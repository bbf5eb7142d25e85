import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count

import pytest

import wum
from benchmarks import links as benchmark
from benchmarks.site_shapes import make_manual, make_shop
from support import analyse_text, make_line, to_stream

WEEK_SECONDS = 7 * 86_400
MENU = ["/", "/teas", "/about", "/shops", "/journal", "/contact"]
DETOUR = ["/", "/trade", "/prices"]
VISITOR_IDS = count(1)


def make_timed_visit(urls, dwell_times, start=0, visitor=None):
    visitor, lines, referrer = visitor or next(VISITOR_IDS), [], "-"
    for url, dwell_time in zip(urls, [*dwell_times, 0], strict=True):
        lines += [
            make_line(start, url, visitor, referrer),
            make_line(start, "/a.png", visitor, url),
        ]
        start, referrer = start + dwell_time, url
    return "".join(lines)


def make_browsing(start=0):
    """Return 200 visits that click at random in MENU, with a median dwell time of about 60 s."""
    rng = random.Random(0)
    return [
        make_timed_visit(rng.sample(MENU, 3), rng.choices(range(15, 105), k=2), start + index * 60)
        for index in range(200)
    ]


def make_detours(urls=DETOUR, dwell_time=5, visitor_count=20, start=0):
    dwell_times = [30] + [dwell_time] * (len(urls) - 2)
    return [make_timed_visit(urls, dwell_times, start + n * 60) for n in range(visitor_count)]


def analyse_links(log, **settings):
    return analyse_text([*make_browsing(), *log], analyses=["links"], **settings)


def get_endpoints(run):
    return run["links"].select("source", "target").rows()


def run_links_analysis(sessions, **options):
    return wum.analyse(sessions, analyses=["links"], **options)


def test_link_counts_each_visitor_who_passed_through_once():
    regular_visits = [make_timed_visit(DETOUR, [30, 5], n * 9000, 60_000) for n in range(3)]
    longer_detours = make_detours(["/", "/teas", "/trade", "/prices"], visitor_count=4)
    readers = make_detours(dwell_time=100, visitor_count=3)
    run = analyse_links([*make_detours(), *regular_visits, *longer_detours, *readers])
    [link] = run["links"].to_dicts()
    home_sessions = [pages for pages in run["sessions"]["pages"] if "/" in pages]
    assert link == {
        "source": "/",
        "target": "/prices",
        "other_sources": [],
        "menu": False,
        "sessions": 27,
        "visitors": 25,
        "clicks_saved": 21 + 4 * 2,
        "score": pytest.approx(29 - 1.96 * math.sqrt(21 + 4 * 2**2), abs=0.01),
        "detours": [
            {"via": ["/trade"], "sessions": 23},
            {"via": ["/teas", "/trade"], "sessions": 4},
        ],
        "detour_count": 2,
        "left": [["/"]],
        "right": [["/prices"]],
        "unexpected": False,
        "confidence": 30 / len(home_sessions),
        "evidence": "no direct click seen",
        "goal": None,
    }


def test_counts_match_a_brute_force_search():
    rng, log, routes = random.Random(1), [], defaultdict(Counter)
    for target in ["/x", "/y", "/z"]:
        for _ in range(rng.randint(40, 80)):
            via = tuple(f"{target}/{name}" for name in rng.sample("abcdef", rng.randint(1, 3)))
            dwell_times = rng.choices([4, 8, 600], [5, 5, 1], k=len(via))
            log.append(make_timed_visit(["/", *via, target], [30, *dwell_times]))
            routes[target][via] += max(dwell_times) < 600
        for name in "abcdef":
            log += make_detours(["/shops", f"{target}/{name}", "/about"], 60, visitor_count=30)
    links = analyse_links(log)["links"]
    assert sorted(links["target"]) == sorted(routes)
    assert links["score"].is_sorted(descending=True)
    for link in links.iter_rows(named=True):
        expected = +routes[link["target"]]
        assert (link["visitors"], link["detour_count"]) == (expected.total(), len(expected))
        assert link["clicks_saved"] == sum(len(via) * count for via, count in expected.items())
        assert all(expected[tuple(route["via"])] == route["sessions"] for route in link["detours"])


def test_pages_that_are_read_in_turn_are_no_detour():
    rng = random.Random(0)
    urls = ["/intro", "/story", "/team", "/jobs"]
    run = analyse_links(make_timed_visit(urls, rng.choices(range(15, 105), k=3)) for _ in range(99))
    assert get_endpoints(run) == []
    assert "cannot be told from browsing" in run["advice_notes"]["note"][0]


def test_index_page_that_everyone_leaves_quickly_is_no_evidence():
    log = [visit for name in "abcd" for visit in make_detours(["/", "/list", f"/{name}"])]
    assert get_endpoints(analyse_links(log)) == []


def test_visitors_who_are_faster_than_the_others_on_a_page_are_evidence():
    readers = [visit for name in "abc" for visit in make_detours(["/", "/list", f"/{name}"], 50)]
    run = analyse_links([*readers, *make_detours(["/", "/list", "/d"], visitor_count=40)])
    assert get_endpoints(run) == [("/", "/d")]


def test_one_regular_visitor_is_no_evidence():
    run = analyse_links(make_timed_visit(DETOUR, [30, 5], n * 9000, 60_000) for n in range(70))
    assert get_endpoints(run) == []
    assert "no detour was taken by 5 visitors" in run["advice_notes"]["note"][0]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/part-8 /part-9 /part-10", []),
        ("/vol-1-no-2 /vol-1-no-3 /vol-2-no-1", []),
        ("/part-8 /part-10 /part-9", [("/part-8", "/part-9")]),
        ("/part-8 /part-9 /quiz-1", [("/part-8", "/quiz-1")]),
        ("/a.PDF /x /b", []),
        ("/a /x.pdf /b", []),
        ("/a /x /b.pdf", [("/a", "/b.pdf")]),
        ("/a /x /search", []),
        ("/a /x /find?q=tea", []),
        ("/search?q=tea /x /b", []),
        ("/a /search?q=tea /b", [("/a", "/b")]),
        ("/a /x /research", [("/a", "/research")]),
        ("/a /x /thank-you/", []),
        ("/a /x /b?utm_source=nav", [("/a", "/b")]),
    ],
)
def test_series_documents_searches_and_confirmations(path, expected):
    assert get_endpoints(analyse_links(make_detours(path.split()))) == expected


def test_slide_show_is_not_skipped():
    run = analyse_links(make_detours(["/intro", "/red", "/green", "/blue", "/end"]))
    assert ("/intro", "/end") not in get_endpoints(run)


def test_target_whose_query_varies_is_not_suggested():
    log = [make_timed_visit(["/", "/trade", f"/quote?kg={n}"], [30, 5]) for n in range(20)]
    assert get_endpoints(analyse_links(log)) == []


@pytest.mark.parametrize(
    ("url", "method", "status", "second", "expected"),
    [
        ("/send", "POST", 303, 35, []),
        ("/api/send", "POST", 200, 34, []),
        ("/trade", "POST", 200, 32, []),
        ("/login", "GET", 302, 35, []),
        ("/Prices.html", "GET", 301, 35, [("/", "/prices")]),
        ("/collect", "POST", 204, 35, [("/", "/prices")]),
        ("/api/event", "POST", 200, 31, [("/", "/prices")]),
    ],
)
def test_response_to_a_form_or_redirect_is_not_a_target(url, method, status, second, expected):
    log = []
    for visitor in range(60_000, 60_020):
        log += [make_line(second, url, visitor, "/trade", status, method=method)]
        log += [make_timed_visit(DETOUR, [30, 5], visitor=visitor)]
    assert get_endpoints(analyse_links(log)) == expected


@pytest.mark.parametrize("dwell_times", [[1, 5], [30, 1]])
def test_no_link_crosses_a_script_redirect(dwell_times):
    log = [make_timed_visit(DETOUR, dwell_times) for _ in range(20)]
    assert get_endpoints(analyse_links(log, filters=["static", "referrers"])) == []


@pytest.mark.parametrize(
    ("referrer", "expected"),
    [("/", [("/", ["/wrong", "/trade"])]), ("https://search.example/", [])],
)
def test_detour_spans_back_navigation_but_no_other_gap(referrer, expected):
    log = []
    for visitor in range(60_000, 60_030):
        log += [make_timed_visit(["/", "/wrong"], [30], visitor=visitor)]
        log += [make_line(35, "/trade", visitor, referrer)]
        log += [make_line(40, "/prices", visitor, "/trade")]
    links = analyse_links(log)["links"]
    assert [(link["source"], link["detours"][0]["via"]) for link in links.to_dicts()] == expected


@pytest.mark.parametrize(("source_count", "expected"), [(2, [("/", "/prices")]), (4, [])])
def test_target_that_half_of_the_busy_pages_link_to_is_in_the_menu(source_count, expected):
    clicks = [make_timed_visit([page, "/prices"], [60]) for page in MENU[1:source_count]]
    assert get_endpoints(analyse_links([*make_detours(), *clicks])) == expected


@pytest.mark.parametrize(("source_count", "menu"), [(2, False), (3, True)])
def test_suggestions_that_share_a_target_are_folded(source_count, menu):
    log = []
    for index, source in enumerate(MENU[:source_count]):
        log += make_detours([source, "/trade", "/prices"], visitor_count=20 - index)
    [link] = analyse_links(log)["links"].to_dicts()
    assert (link["source"], link["other_sources"], link["menu"]) == (
        "/",
        MENU[1:source_count],
        menu,
    )
    assert link["visitors"] == link["clicks_saved"] == len(log)


def test_limits_keep_the_top_links_and_add_a_note():
    log = [
        visit
        for index, name in enumerate("abcd")
        for visit in make_detours(["/", f"/{name}/", f"/{name}/x"], visitor_count=9 + index)
    ]
    run = analyse_links(log, plugins={"links": {"per_page": 3, "limit": 2}})
    assert get_endpoints(run) == [("/", "/d/x"), ("/", "/c/x")]
    per_page_note, limit_note = run["advice_notes"]["note"]
    assert "Left out 1 weaker link" in per_page_note
    assert "Kept the best 2 of 3 links" in limit_note


def test_link_that_only_a_referrer_shows_exists():
    """The source was cached, so the visitor never requested it."""
    click = make_line(0, "/prices", 60_000, "/?from=mail") + make_line(
        0, "/a.png", 60_000, "/prices"
    )
    assert get_endpoints(analyse_links([*make_detours(), click])) == []


def test_link_that_was_clicked_before_the_period_is_not_suggested(tmp_cwd):
    log = [*make_browsing(), make_timed_visit(["/", "/prices"], [60])]
    for week in (1, 2):
        log += make_browsing(week * WEEK_SECONDS) + make_detours(start=week * WEEK_SECONDS)
        log += make_detours(["/", "/help", "/returns"], start=week * WEEK_SECONDS)
    expected = [("/", "/returns")]
    assert get_endpoints(analyse_text(log, analyses=["links"], since="2024-03-18")) == expected
    with wum.Workspace(every="week", analyses=["links"]) as workspace:
        workspace.run(to_stream(log))
        assert get_endpoints(workspace.latest()) == expected


def test_unreliable_journeys_give_no_links(monkeypatch):
    monkeypatch.setattr(wum.About, "has_reliable_journeys", False)
    run = analyse_links(make_detours())
    assert get_endpoints(run) == []
    assert "does not show each visitor's clicks" in run["advice_notes"]["note"][0]


@pytest.mark.parametrize(("other_count", "expected"), [(5, [("/a", "/b")]), (20, [])])
def test_without_times_the_routes_must_agree(other_count, expected):
    other_routes = [["/a", "/hub", f"/{n}"] for n in range(other_count)]
    assert get_endpoints(run_links_analysis([["/a", "/hub", "/b"]] * 20 + other_routes)) == expected


def test_seeker_model_matches_the_simulation():
    site = make_manual(0).add_links([("/", "/contact/")])
    expected = benchmark.compute_expected_clicks(site) / site.seekers.visit_shares.sum()
    assert benchmark.count_seeker_clicks(site, 20_000) / 20_000 == pytest.approx(expected, rel=0.02)


def test_top_links_save_most_of_what_the_best_links_save():
    site = make_shop(0)
    links = benchmark.suggest_links(site, seed=0)
    assert not site.links.intersection(links)
    assert benchmark.measure_savings(site, links, seeker_count=50_000) >= 0.8


def test_at_most_one_link_is_suggested_where_everyone_browses():
    assert len(benchmark.suggest_links(replace(make_manual(0), seekers=None), 0, 10_000)) <= 1


def test_link_in_the_site_html_is_not_suggested(site_directory):
    sessions = [["/", "/docs/", "/café"]] * 5
    assert get_endpoints(run_links_analysis(sessions)) == [("/", "/café")]
    assert get_endpoints(run_links_analysis(sessions, site=site_directory)) == []


@pytest.fixture
def site_directory(tmp_path):
    files = {
        "index.html": """<a href="docs/">1</a> <A HREF='https://example.com/café.html#top'>2</A>
            <a href="https://elsewhere.org/">3</a> <a href="https://elsewhere.org/wiki">4</a>
            <a href="mailto:a@b.c">5</a> <a href="http://[">6</a> <a href="#top">7</a>
            <a href="/logo.png">8</a> <!-- <a href="/docs/setup"> -->
            <a href="lonely.html">9</a>""",
        "docs/index.html": '<a href="setup.html?from=docs">1</a> <a href="../caf%C3%A9">2</a>',
        "docs/setup.html": '<base href="/"> <a href="index.html">1</a>',
        "café.html": "",
        "lonely.html": '<a href="/">1</a>',
    }
    for name, html in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(html, "utf-8")
    return tmp_path


def test_site_html_determines_existing_and_unused_links(site_directory):
    sessions = [["/", "/docs/", "/docs/setup"]] * 4 + [["/docs/", "/café"], ["/app", "/", "/docs/"]]
    run = run_links_analysis(sessions * 5, site=site_directory)
    assert sorted(run["links"].select("source", "target", "evidence").rows()) == [
        ("/", "/docs/setup", "no link in the site's HTML"),
        ("/app", "/docs/", "no direct click seen"),
    ]
    assert run["unused_links"].rows() == [
        ("/", "/café", 25),
        ("/", "/lonely.html", 25),
        ("/docs/setup", "/", 20),
    ]
    assert "Found the HTML of 4 of 5 viewed pages." in run["advice_notes"]["note"]


def test_missing_site_directory_raises_settings_error(tmp_path):
    with pytest.raises(wum.SettingsError, match="site"):
        run_links_analysis([["/"]], site=tmp_path / "absent")
