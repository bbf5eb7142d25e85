"""Each default filter, on minimal synthetic logs."""

import random
from itertools import accumulate

import pytest

import wum
from benchmarks.cleaning import compute_dropped_search_visitor_share, measure_simulated_site
from support import (
    analyse_text,
    get_ledger,
    get_session_paths,
    make_line,
    make_visit,
    require_shared_data,
    to_stream,
)
from wum import testing
from wum.pipeline import fitting
from wum_plugins.filters.prefetch import PrefetchFilter
from wum_plugins.filters.static_files import StaticFileFilter

BASELINE_LOG = "".join(make_visit(1000 + visitor, "/", "/about") for visitor in range(30))


def count_page_views(log, **settings):
    """Return the view count per page, excluding the views of BASELINE_LOG."""
    view_counts = dict(
        analyse_text(BASELINE_LOG + "".join(log), **settings)["pages"]
        .select("page", "views")
        .rows()
    )
    view_counts["/"], view_counts["/about"] = view_counts["/"] - 30, view_counts["/about"] - 30
    return {page: count for page, count in view_counts.items() if count}


def test_cleaning_is_accurate_on_a_simulated_site():
    shares = measure_simulated_site(seed=3, visits=6000)
    assert shares["steps that are real clicks"] >= 0.98
    assert shares["clicks kept"] >= 0.95
    assert shares["bot views dropped"] >= 0.95
    assert shares["browser bot views dropped"] >= 0.85


def test_search_visitors_are_not_classified_as_bots():
    log = require_shared_data("logs/journal-2011.log.gz")
    assert compute_dropped_search_visitor_share(log) <= 0.03


def test_content_type_overrides_extension():
    content_types = {
        "/photo/7": "image/webp",
        "/about/node.js": "text/html",
        "/a.css": None,
        "/b.woff": "application/octet-stream",
        "/c": "application/pdf",
    }
    hits = testing.hits(
        *({"path": path, "content_type": media_type} for path, media_type in content_types.items())
    )
    assert testing.kept(StaticFileFilter(), hits)["path"].to_list() == ["/about/node.js", "/c"]


def test_assetless_visitors_are_dropped_unless_referred_to_a_document():
    log = [
        make_visit(1, "/bot", assets=False),
        make_line(0, "/direct.pdf", 2),
        make_line(0, "/found.pdf", 3, "https://www.google.com/"),
    ]
    assert count_page_views(log) == {"/found.pdf": 1}


def test_assetless_is_disabled_if_a_cdn_serves_assets():
    log = [
        make_visit(visitor, "/", "/about", assets=visitor < 4)
        + make_line(1, "/favicon.ico", visitor, "/")
        for visitor in range(30)
    ]
    run = analyse_text(log)
    assert run.about.sessions == 30
    assert "Too few visitors load assets" in run["decisions"]["note"].str.join().item()


def test_scanners_are_dropped_but_broken_link_visitors_are_kept():
    scanner_log = make_visit(1, "/x") + "".join(
        make_line(index, f"/.env{index}", 1, status=404) for index in range(3)
    )
    broken_link_log = make_visit(2, "/y") + "".join(
        make_line(9 + index, f"/gone{index}", 2, "/y", 404) for index in range(3)
    )
    assert count_page_views([scanner_log, broken_link_log]) == {"/y": 1}


def test_fast_sessions_and_repeated_crawls_are_dropped():
    paths = [f"/{number}" for number in range(25)]
    log = (
        make_visit(1, *paths, interval=1)
        + "".join(make_visit(visitor, *reversed(paths)) for visitor in range(2, 5))
        + make_visit(5, *paths)
    )
    ledger = get_ledger(analyse_text(BASELINE_LOG + log, skip_filter="noise"))
    assert (ledger["speed"], ledger["crawls"], ledger["mined"]) == (25, 75, 60 + 25)


def test_repeated_path_with_irregular_intervals_is_not_a_crawl():
    def make_tutorial_visit(visitor):
        interval_seconds = (rng.lognormvariate(4, 0.8) for _ in range(30))
        return "".join(
            make_line(second, f"/lesson-{index}", visitor, f"/lesson-{index - 1}")
            + make_line(second, "/a.png", visitor)
            for index, second in enumerate(accumulate(interval_seconds))
        )

    rng = random.Random(0)
    assert (
        get_ledger(analyse_text(BASELINE_LOG + "".join(map(make_tutorial_visit, range(10)))))[
            "mined"
        ]
        == 60 + 300
    )


def test_feeds_and_apis_are_dropped_but_api_documentation_is_kept():
    api_lines = [
        make_line(30 + index * 9, url, 1)
        for index, url in enumerate(["/feed/", "/?feed=rss2", "/api/v1/cart", "/robots.txt"])
    ]
    assert count_page_views([make_visit(1, "/api/guide"), *api_lines]) == {"/api/guide": 1}


def test_sign_in_pages_leave_a_gap_and_staff_sessions_are_dropped():
    log = make_visit(1, "/a", "/login", "/b") + make_visit(2, "/draft", "/wp-admin/edit.php")
    assert get_session_paths(analyse_text(log, skip_filter="noise")) == [["/a", None, "/b"]]


def test_prefetched_page_is_kept_only_if_opened():
    def make_prefetch(visitor):
        return make_visit(visitor, "/post") + make_line(1, "/next", visitor, "/post")

    assert count_page_views(
        [make_prefetch(1), make_prefetch(2), make_line(40, "/photo.jpg", 2, "/next")]
    ) == {
        "/post": 2,
        "/next": 1,
    }
    declared_hits = testing.hits("/a", {"path": "/b", "purpose": "prefetch;prerender"})
    assert testing.kept(PrefetchFilter(), declared_hits)["path"].to_list() == ["/a"]


@pytest.mark.parametrize("loads_assets", [True, False])
def test_sub_resources_are_dropped_by_shape_and_exit_pages_are_kept(loads_assets):
    log = [
        make_visit(visitor, "/", "/shop", assets=loads_assets)
        + make_line(21, f"/image/{visitor}/200x200", visitor, "/shop")
        + make_line(50, "/thanks.html" if loads_assets else "/thanks", visitor, "/shop")
        for visitor in range(30)
    ]
    run = analyse_text(log)
    assert get_session_paths(run)[0] == [
        "/",
        "/shop",
        "/thanks.html" if loads_assets else "/thanks",
    ]
    config = run["decisions"].filter(component="sub-resources")["config"].item()
    assert config == '[plugins.sub-resources]\nshapes = ["/image/*/*"]'


def make_cached_visit(visitor, *urls, interval=20):
    """Return a visit that loads assets only for its first page."""
    return make_visit(visitor, *urls, interval=interval, assets=False) + make_line(
        0, "/logo.png", visitor, urls[0]
    )


@pytest.mark.parametrize(
    "urls",
    [
        ["/", "/about", "/contact"],
        ["/", "/wiki/Node.js", "/wiki/Atom", "/wiki/Pom.xml", "/shop/feed", "/end"],
        ["/", "/docs/sso/okta", "/docs/cli/login", "/admin/install.html"],
        ["/", "/docs/api/client/"],
        ["/", "/blog/ajax-tutorial/"],
    ],
)
def test_pages_with_endpoint_like_names_or_cached_assets_are_kept(urls):
    assert (
        get_session_paths(analyse_text(make_cached_visit(visitor, *urls) for visitor in range(25)))
        == [urls] * 25
    )


def test_click_after_redirect_or_lazy_image_is_not_a_prefetch():
    redirect_log = (
        make_visit(1, "/a") + make_line(15, "/b", 1, "/a", 301) + make_line(15, "/b/", 1, "/a")
    )
    lazy_image_log = (
        make_visit(2, "/a") + make_line(18, "/late.png", 2, "/a") + make_line(20, "/b/", 2, "/a")
    )
    assert count_page_views([redirect_log, lazy_image_log]) == {"/a": 2, "/b/": 2}


def test_late_firefox_prefetches_are_detected_relative_to_other_browsers():
    firefox_log = [
        make_visit(visitor, "/post") + make_line(12, "/next", visitor, "/post")
        for visitor in range(60)
    ]
    chrome_log = BASELINE_LOG.replace("Firefox/", "Chrome/")
    assert get_ledger(analyse_text([*firefox_log, chrome_log]))["prefetch"] == 60
    assert "prefetch" not in get_ledger(analyse_text(firefox_log))


def test_beacon_shape_does_not_match_articles_with_numbers():
    log = [
        make_visit(visitor, "/x", "/top-10-tips") + make_line(1, f"/t{visitor}x", visitor, "/x")
        for visitor in range(30)
    ]
    assert count_page_views(log) == {"/x": 30, "/top-10-tips": 30}


def test_referred_visitor_with_cached_assets_is_kept_after_a_click():
    log = make_line(0, "/x", 1, "https://www.google.com/") + make_line(20, "/y", 1, "/x")
    assert count_page_views([log]) == {"/x": 1, "/y": 1}


def test_sub_resources_are_detected_by_timing_without_referrers():
    log = [
        make_visit(visitor, "/", "/shop") + make_line(21, f"/image/{visitor}/200x200", visitor)
        for visitor in range(30)
    ]
    common_format_log = [
        text.partition(' "-"')[0].partition(' "https')[0] + "\n"
        for text in "".join(log).splitlines()
    ]
    assert get_session_paths(analyse_text(common_format_log))[0] == ["/", "/shop"]


def test_url_variants_merge_into_the_most_frequent():
    urls = [
        "/docs/",
        "/docs/",
        "/docs",
        "/docs/index.html",
        "//docs/",
        "/caf%C3%A9",
        "/caf%c3%a9",
        "/café",
        "/Docs/",
        "/a%2Fb",
    ]
    assert count_page_views(make_visit(visitor, url) for visitor, url in enumerate(urls)) == {
        "/docs/": 5,
        "/café": 3,
        "/Docs/": 1,
        "/a%2Fb": 1,
    }


@pytest.mark.parametrize(
    ("url", "expected_page"),
    [
        ("/%E6%97%A5%e6%9c%ac%F0%9F%98%80%41", "/日本😀A"),
        ("/%D9%85%d9%20%D9", "/م%D9%20%D9"),  # A truncated UTF-8 sequence stays encoded.
        ("/%e6%97%E6%97%A5%c0%80", "/%E6%97日%C0%80"),
        ("/%2541%e2%80%ae%zz%4", "/%2541%E2%80%AE%zz%4"),
    ],
)
def test_only_complete_unreserved_characters_are_decoded(url, expected_page):
    assert count_page_views([make_visit(1, url)]) == {expected_page: 1}


def test_letter_case_is_ignored_on_iis():
    rows = [
        f"2024-03-04 12:00:00 10.0.0.{index} {path} 0\n"
        for index, path in enumerate(["/Docs", "/Docs", "/docs"])
    ]
    run = analyse_text(["#Fields: date time c-ip cs-uri-stem sc-substatus\n", *rows])
    assert run["pages"].select("page", "views").rows() == [("/Docs", 3)]


def make_article_lines(first_visitor=0):
    return [
        make_line(
            visitor,
            f"/?theme={visitor % 3}&p={visitor % 2}&fbclid={visitor}",
            visitor,
            size=9000 + 2000 * (visitor % 2),
        )
        for visitor in range(first_visitor, first_visitor + 24)
    ]


def test_parameters_that_determine_response_size_are_kept():
    assert set(analyse_text(make_article_lines())["pages"]["page"]) == {"/?p=0", "/?p=1"}
    overridden_run = analyse_text(
        make_article_lines(), plugins={"parameters": {"drop": ["p"], "keep": ["theme"]}}
    )
    assert set(overridden_run["pages"]["page"]) == {"/?theme=0", "/?theme=1", "/?theme=2"}


@pytest.mark.parametrize(("query", "visitors_per_value"), [("q=node/{}", 5), ("p={}", 1)])
def test_route_and_low_traffic_parameters_are_kept(query, visitors_per_value):
    log = [
        make_line(0, f"/?{query.format(visitor % 3)}", visitor, size=900 + visitor % 3 * 99)
        for visitor in range(3 * visitors_per_value)
    ]
    assert len(analyse_text(log)["pages"]) == 3


def test_lasting_decision_persists_until_relearn(workspace, monkeypatch):
    monkeypatch.setattr(fitting, "MIN_ROWS_TO_PERSIST", 20)
    workspace.ingest(to_stream([make_line(visitor, "/", visitor) for visitor in range(20)]))
    workspace.mine()
    workspace.ingest(to_stream(make_article_lines(first_visitor=100)))
    assert len(workspace.mine()["pages"]) == 1
    with wum.Workspace(relearn=True) as relearn_workspace:
        assert len(relearn_workspace.mine()["pages"]) == 3
    assert len(workspace.mine()["pages"]) == 3


@pytest.mark.parametrize("partition_hits", [10, 10_000])
def test_rarely_logged_hosts_do_not_override_the_inferred_site(partition_hits):
    log = [make_visit(visitor, "/") for visitor in range(40)]
    log += [f"{host} {make_line(0, '/', 99)}" for host in ("a.example", "b.example")]
    run = analyse_text(log, partition_hits=partition_hits)
    assert run["pages"].select("page", "views").rows() == [("/", 40)]


@pytest.mark.parametrize("is_host_logged", [True, False])
def test_pages_of_several_sites_get_host_prefixes(is_host_logged):
    def make_site_visit(host, visitor):
        lines = make_visit(visitor, "/").replace("www.example.com", host).splitlines(keepends=True)
        return "".join(f"{host} " * is_host_logged + text for text in lines)

    log = [
        make_site_visit(host, visitor)
        for visitor, host in enumerate(["a.example", "www.a.example", "b.example"] * 3)
    ]
    assert analyse_text(log)["pages"].select("page", "views").rows() == [
        ("a.example/", 6),
        ("b.example/", 3),
    ]


def test_view_without_site_merges_into_the_only_site_with_its_path():
    log = make_visit(1, "/post") + make_visit(2, "/").replace("example.com", "other.example")
    hostless_log = make_line(0, "/post", 3) + make_line(0, "/logo.png", 3)
    assert dict(analyse_text(log + hostless_log)["pages"][:, :2].rows()) == {
        "example.com/post": 2,
        "other.example/": 1,
    }


def test_groups_merge_pages_and_exclusions_leave_gaps():
    options = {"groups": {"patterns": ["/product/*"]}, "paths": {"exclude": ["/private/*"]}}
    log = make_visit(1, "/product/1", "/cart", "/private/x", "/product/2")
    assert get_session_paths(analyse_text(log, plugins=options, skip_filter="noise")) == [
        ["/product/*", "/cart", None, "/product/*"]
    ]


def test_different_path_in_a_group_is_not_a_reload():
    run = analyse_text(
        make_visit(1, "/p/1", "/p/2", "/p/2"), plugins={"groups": {"patterns": ["/p/*"]}}
    )
    assert (get_ledger(run)["mined"], get_ledger(run)["reloads"]) == (2, 1)


def test_low_human_traffic_adds_a_note():
    run = wum.analyse(require_shared_data("logs/crawled-2025.log.gz"))
    assert any("Little human traffic" in note for note in run.about.notes)
    assert run["rules"].is_empty()
