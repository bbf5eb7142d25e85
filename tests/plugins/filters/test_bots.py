"""Which visitors are people, which are bots, and which a log cannot decide."""

import random
from itertools import accumulate

import polars as pl
import pytest
from crawlerdetect import CrawlerDetect
from crawleruseragents import CRAWLER_USER_AGENTS_DATA, is_crawler

import wum
from support import (
    BROWSER,
    analyse_text,
    get_ledger,
    ingest_hits,
    make_line,
    make_visit,
    require_shared_data,
)
from wum import testing
from wum_plugins.filters.known_bots import KnownBotFilter

SEARCH = "https://www.google.com/"
CHROME = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"
    " Safari/537.36"
)
WEB_VIEW = (
    "Mozilla/5.0 (Linux; Android 15; CPH2557 Build/AP3A.240617.008; wv) AppleWebKit/537.36"
    " (KHTML, like Gecko) Version/4.0 Chrome/140.0.0.0 Mobile Safari/537.36"
)
PATHS = [f"/page-{letter}" for letter in "abcdefghijkl"]


def make_timed_visit(visitor, paths, seconds, referrers=None):
    """Return a request for each of `paths`, with an image. By default, each links to the next."""
    return "".join(
        make_line(second, path, visitor, referrer) + make_line(second, "/logo.png", visitor, path)
        for path, second, referrer in zip(
            paths, seconds, referrers or ["-", *paths[:-1]], strict=True
        )
    )


PEOPLE_LOG = "".join(
    make_timed_visit(1000 + visitor, ["/", "/about", "/team"], [0, 10, 30 + visitor])
    for visitor in range(40)
)


def count_outcomes(*logs):
    """Return the ledger's rows for the page requests of `logs`, when added to PEOPLE_LOG."""
    ledger = get_ledger(analyse_text([PEOPLE_LOG, *logs], skip_filter="noise"))
    ledger["mined"] -= 120
    ignored_reasons = ("static", "status", "machinery", "reloads")
    return {name: count for name, count in ledger.items() if count and name not in ignored_reasons}


def get_kept_agents(agents):
    hits = testing.hits(*({"agent": agent} for agent in agents))
    return set(testing.kept(KnownBotFilter(also=[]), hits)["agent"])


def test_known_bots_match_the_libraries_on_real_agents():
    agents = ingest_hits(require_shared_data("logs/blogs-2016.log.gz"))["agent"].drop_nulls()
    agents = agents.filter(~agents.str.contains("Fluid/"))  # A browser that one list includes.
    agents = {*agents, "Mozilla/5.0 (Linux) YandexSearch/7.5"}
    detector, kept_agents = CrawlerDetect(), get_kept_agents(agents)
    unlisted_agents = {
        agent for agent in agents if not (detector.is_crawler(agent) or is_crawler(agent))
    }
    assert kept_agents <= unlisted_agents
    assert all("compatible" in agent or "+http" in agent for agent in unlisted_agents - kept_agents)


def test_every_listed_ai_agent_and_monitor_is_dropped():
    agents = [
        agent
        for entry in CRAWLER_USER_AGENTS_DATA
        if {"ai-crawler", "monitoring"} & set(entry["tags"])
        for agent in entry["instances"]
    ]
    agents += [f"{WEB_VIEW} DatadogSynthetics", f"{CHROME} (compatible; Unlisted/1.0)"]
    assert len(agents) > 200
    assert get_kept_agents(agents) == set()


def test_in_app_browsers_are_people_but_their_link_fetchers_are_not():
    apps = ["MetaIAB Facebook", "Viber/22.1", "WhatsApp/2.25", "SogouMobileBrowser/5", "Feedly/9"]
    browsers = {f"{WEB_VIEW} {app}" for app in apps} | {f"{CHROME} Code/1.99 Electron/34.3"}
    assert get_kept_agents([*browsers, "WhatsApp/2.25", f"{WEB_VIEW} BingPreview/1.0"]) == browsers


@pytest.mark.parametrize("status", [301, 403, 404, 503])
def test_visitors_whose_assets_fail_are_kept(status):
    def make_failed_visit(visitor):
        return make_line(0, "/", visitor) + make_line(1, "/app.4f2a.js", visitor, "/", status)

    assert count_outcomes(*map(make_failed_visit, range(5))) == {"mined": 5}
    assert count_outcomes(make_failed_visit(1)) == {"undecided": 1}


@pytest.mark.parametrize("has_referrers", [True, False])
def test_assets_that_fail_with_an_html_error_page_count_as_assets(has_referrers):
    def make_requests(visitor, status):
        paths = ["/", "/a.css", "/b.js", "/c.png", "/about"]
        for path, second in zip(paths, [0, 1, 1, 1, 30], strict=True):
            is_asset = "." in path
            yield {
                "time": f"2024-03-04T12:00:{second:02}Z",
                "address": f"100.64.0.{visitor}",
                "url": path,
                "status": status if is_asset else 200,
                "content_type": "text/css" if is_asset and status == 200 else "text/html",
                "referrer": "https://example.com/" if has_referrers and second else None,
            }

    rows = [
        row for visitor in range(30) for row in make_requests(visitor, 404 if visitor < 5 else 200)
    ]
    assert wum.analyse(pl.DataFrame(rows), analyses=[]).about.visitors == 30


@pytest.mark.parametrize(
    ("referrer", "probes"),
    [
        ("-", ["/config.js", "/backup.json"]),
        ("/", ["/config.js", "/.env"]),
        ("/", ["/favicon.ico"]),
        ("/", ["/backup-{}.js"]),
    ],
)
def test_assets_that_no_page_names_make_no_scanner_a_person(referrer, probes):
    log = [
        make_line(0, "/", visitor)
        + "".join(make_line(1, path.format(visitor), visitor, referrer, 404) for path in probes)
        for visitor in range(5)
    ]
    assert "mined" not in count_outcomes(*log)


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([("/", "-", 200)], {"undecided": 1}),
        ([("/old", "-", 301), ("/", SEARCH, 200), ("/favicon.ico", "/", 404)], {"undecided": 1}),
        ([("/a", "-", 200), ("/b", "-", 200), ("/c", "-", 200)], {"assetless": 3}),
        ([("/", "-", 200), ("/.env", "-", 404)], {"assetless": 1}),
        ([("/a.pdf", "/a.pdf", 200)], {"assetless": 1}),
        ([("/a.pdf", "http://mirror.example/a.pdf", 200)], {"assetless": 1}),
        ([("/a.pdf", SEARCH, 200), ("/a.pdf", "/a.pdf", 200)], {"mined": 1}),
        ([("/a.pdf", "-", 200), ("/a.pdf", "/a.pdf", 206)], {"mined": 1}),
    ],
)
def test_outcome_of_a_visitor_without_assets(requests, expected):
    lines = (make_line(0, path, 1, referrer, status) for path, referrer, status in requests)
    assert count_outcomes(*lines) == expected


def test_one_request_without_a_browser_agent_is_a_bot():
    assert count_outcomes(make_line(0, "/", agent="qx/1.2")) == {"assetless": 1}


def test_self_referring_scrapers_are_dropped_if_a_cdn_serves_assets():
    log = [make_visit(visitor, "/", "/about", assets=False) for visitor in range(20)]
    log += [make_line(0, "/a.pdf", 50, "/a.pdf"), make_line(0, "/", 51, SEARCH)]
    assert get_ledger(analyse_text(log, skip_filter="noise")) == {"mined": 41, "assetless": 1}


@pytest.mark.parametrize(
    ("seconds", "referrers", "expected"),
    [
        (range(8), None, {"speed": 8}),
        (range(8), ["-"] * 8, {"speed": 8}),
        ([0, *range(2, 9)], ["-", *PATHS[:1] * 7], {"speed": 8}),
        ([0, *range(20, 29)], ["-", *PATHS[:1] * 9], {"mined": 10}),
        (range(0, 16, 2), None, {"mined": 8}),
    ],
    ids=["links", "list", "one source", "tabs", "skimming"],
)
def test_eight_pages_in_eight_seconds_are_a_bot_unless_tabs(seconds, referrers, expected):
    assert (
        count_outcomes(make_timed_visit(1, PATHS[: len(seconds)], seconds, referrers)) == expected
    )


def test_automated_browsers_are_dropped_and_similar_people_are_kept():
    rng = random.Random(0)
    varied_seconds = list(accumulate(rng.lognormvariate(3.3, 0.7) for _ in PATHS))
    even_seconds = [20.3 * index for index in range(len(PATHS))]
    robots_txt = make_line(0, "/robots.txt")
    assert count_outcomes(make_timed_visit(1, PATHS, even_seconds)) == {"automation": 12}
    assert count_outcomes(make_timed_visit(1, PATHS, varied_seconds)) == {"mined": 12}
    unlinked_visit = make_timed_visit(1, PATHS, varied_seconds, ["-"] * 12)
    assert count_outcomes(unlinked_visit) == {"automation": 12}
    private_visit = "".join(
        make_line(second, path) + make_line(second, "/logo.png")
        for path, second in zip(PATHS, varied_seconds, strict=True)
    )
    assert count_outcomes(private_visit) == {"mined": 12}
    reading_lines = (
        make_line(varied_seconds[-1] + 10 * index, "/a.pdf", 1, "/a.pdf", 206)
        for index in range(99)
    )
    reader_visit = make_timed_visit(1, PATHS, varied_seconds)
    assert count_outcomes(reader_visit, *reading_lines) == {"mined": 13}
    assert count_outcomes(robots_txt, make_visit(1, "/a", start=1)) == {"automation": 1}
    assert count_outcomes(make_visit(1, "/a", start=-5), robots_txt) == {"mined": 1}


def test_an_even_pace_is_kept_where_most_visits_have_it():
    slide_shows = (make_visit(visitor, *PATHS) for visitor in range(50))
    assert count_outcomes(*slide_shows) == {"mined": 600}


@pytest.mark.parametrize(
    ("agent", "expected"), [(CHROME, {"undecided": 30, "mined": 2}), (WEB_VIEW, {"mined": 32})]
)
def test_a_desktop_agent_that_never_clicks_is_undecided(agent, expected):
    log = [make_visit(visitor, "/offer") for visitor in range(30)] + [make_visit(30, "/", "/offer")]
    assert count_outcomes("".join(log).replace(BROWSER, agent)) == expected


@pytest.mark.parametrize("directory", ["/admin", "/administrator", "/docs/phpmyadmin"])
@pytest.mark.parametrize(
    ("first_paths", "is_public"), [(["/"], True), (["/", "/login"], False), ([], False)]
)
def test_an_admin_directory_is_public_if_people_follow_links_into_it(
    directory, first_paths, is_public
):
    paths = [*first_paths, f"{directory}/install", f"{directory}/backup"]
    run = analyse_text(make_visit(visitor, *paths) for visitor in range(5))
    assert (f"{directory}/backup" in run["pages"]["page"]) == is_public


@pytest.mark.parametrize(
    ("first_paths", "reader_count", "is_back_end"),
    [
        (["/desk/login"], 60, True),
        (["/", "/desk/login"], 60, False),
        ([], 60, False),
        (["/desk/login"], 10, False),
    ],
    ids=["staff", "linked account", "no sign-in", "application"],
)
def test_a_back_end_is_found_by_how_it_is_used(first_paths, reader_count, is_back_end):
    paths = [*first_paths, *(f"/desk/{name}" for name in "abcdefghijkl")]
    log = [make_visit(visitor, "/", "/about") for visitor in range(reader_count)]
    run = analyse_text([*log, make_visit(100, *paths), make_visit(101, *paths)])
    assert ("/desk/a" in run["pages"]["page"]) != is_back_end


def test_a_sign_in_pattern_that_the_user_sets_applies_to_a_manual():
    log = [make_visit(visitor, "/", "/admin/install") for visitor in range(5)]
    run = analyse_text(log, plugins={"admin": {"sign-in": ["^/admin/"]}})
    assert run["pages"]["page"].to_list() == ["/"]
