"""Detection of the site's own hosts, and matching of referrers to logged requests."""

import tomllib

import pytest

from support import analyse_text, get_session_paths, make_line, make_visit

GOOGLE_REFERRER = "https://www.google.com/"
PATHS = ["/teas", "/shops", "/journal", "/about"]
BASELINE_LOG = "".join(make_visit(1000 + visitor, "/", *PATHS) for visitor in range(20))


def get_own_hosts(log, **settings):
    configs = analyse_text(log, **settings)["decisions"].filter(component="referrers")["config"]
    return tomllib.loads(configs.item())["plugins"]["referrers"]["own-hosts"]


@pytest.mark.parametrize("url", ["/favicon.ico", "/photo.jpg", "/about"])
def test_external_origin_is_not_the_home_page(url):
    log = [
        make_visit(visitor, "/") + make_line(300, url, visitor, "https://l.social.example/")
        for visitor in range(30)
    ]
    assert get_own_hosts([BASELINE_LOG, *log]) == ["example.com"]


def test_constant_referrer_of_a_bot_is_external():
    log = [
        make_line(0, "/about", visitor)
        + "".join(make_line(9, url, visitor, GOOGLE_REFERRER) for url in ["/", "/a.css", "/a.png"])
        for visitor in range(30)
    ]
    styled_log = BASELINE_LOG.replace("logo.png", "a.css")
    styled_log += "".join(make_visit(2000 + visitor, "/") for visitor in range(20))
    assert get_own_hosts([styled_log.replace("logo.png", "a.css"), *log]) == ["example.com"]


def test_host_of_a_proxy_probe_is_external():
    log = [make_line(0, "/teas", visitor, GOOGLE_REFERRER) for visitor in range(30)]
    probe_line = make_line(0, "http://www.google.com/", 99)
    assert get_own_hosts([BASELINE_LOG, probe_line, *log]) == ["example.com"]


@pytest.mark.parametrize("partition_hits", [10, 10_000])
@pytest.mark.parametrize("urls", [PATHS, ["/site.css"] * 4])
def test_site_behind_a_cdn_is_found_beside_its_alias(urls, partition_hits):
    """Each request arrives from another edge address, so no referrer has a parent."""
    log = [make_line(index, urls[index % 4], index, PATHS[(index + 1) % 4]) for index in range(100)]
    alias_log = make_visit(999, "/", "/teas", "/shops").replace("www.example", "origin.example")
    own_hosts = get_own_hosts([*log, alias_log], partition_hits=partition_hits)
    assert own_hosts == ["example.com", "origin.example.com"]


def test_external_site_with_some_equal_paths_is_external():
    log = [
        make_line(0, "/", visitor, f"https://partner.example{path}")
        for visitor, path in enumerate(PATHS + [f"/news/{number}" for number in range(6)])
    ]
    assert get_own_hosts([BASELINE_LOG, *log]) == ["example.com"]


@pytest.mark.parametrize(
    "requests",
    [
        [("/", GOOGLE_REFERRER), ("/a.png", "/")],
        [("/", "-"), ("/about", "/")],
        [("/a", GOOGLE_REFERRER), ("/b", "/a")],
        [("/b", "/a"), ("/b.png", "/b")],  # The log starts during the visit.
        [("/", GOOGLE_REFERRER), ("/a.js", "/routed"), ("/b.js", "/routed/too")],
    ],
)
def test_one_short_visit_shows_the_own_host(requests):
    log = [make_line(index, url, 1, referrer) for index, (url, referrer) in enumerate(requests)]
    assert get_own_hosts(log) == ["example.com"]


@pytest.mark.parametrize(
    ("logged_url", "referrer"),
    [
        ("/café", "/caf%C3%A9"),
        ("/caf%C3%A9", "/café"),
        ("/caf%c3%a9", "/caf%C3%A9"),
        ("/caf%E9", "/caf%e9"),
        ("/my+page", "/my%20page"),
        ("/q&a", "/q%26a"),
        ("/100%", "/100%25"),
        ("/a?title=%c3%a9", "/a?title=%C3%A9"),
        ("/docs/index.html", "/docs/"),
    ],
)
def test_referrer_matches_a_request_in_another_encoding(logged_url, referrer):
    log = make_line(0, logged_url) + make_line(0, "/a.png", 1, referrer)
    log += make_line(20, "/contact", 1, referrer)
    session = get_session_paths(analyse_text(log + BASELINE_LOG, skip_filter="noise"))[0]
    assert session[1:] == ["/contact"]
