"""Filters on sites with client-side routing, and on human visitors that resemble bots."""

import pytest

from support import analyse_text, get_ledger, get_session_paths, make_line, make_visit

GOOGLE_REFERRER = "https://www.google.com/"
PATHS = ["/", "/plugins", "/about", "/install"]


def get_common_session(make_log, *skipped_filters):
    """Return the session that each of 30 visitors gets from `make_log(visitor)`."""
    paths = get_session_paths(
        analyse_text(map(make_log, range(30)), skip_filter=["noise", *skipped_filters])
    )
    assert paths == paths[:1] * 30
    return paths[0]


@pytest.mark.parametrize(
    "data_url",
    ["{}?_rsc=1wn0g", "/_next/data/7vG2xet{}.json", "{}/__data.json?x-sveltekit-invalidated=01"],
)
def test_router_clicks_are_kept_and_router_prefetches_are_dropped(data_url):
    def make_log(visitor):
        log = make_visit(visitor, "/")
        for step in range(1, 4):
            click_time, referrer = 20 * step, PATHS[step - 1]
            for second, page in [
                (click_time - 19, "/a"),
                (click_time - 18, "/b"),
                (click_time - 9, "/c"),
                (click_time, PATHS[step]),
            ]:
                log += make_line(second, data_url.format(page), visitor, referrer)
        return log + make_line(61, "/photo.png", visitor, PATHS[-1])

    assert get_common_session(make_log) == PATHS


@pytest.mark.parametrize(
    "data_url", ["{}/?_rsc=1wn0g", "/_next/data/7vG2xet{}.json", "{}/__data.json"]
)
def test_router_pages_keep_their_trailing_slash(data_url):
    pages = [page.rstrip("/") + "/" for page in PATHS]

    def make_log(visitor):
        clicks = (
            make_line(20 * index, data_url.format(PATHS[index]), visitor, pages[index - 1])
            for index in (1, 2, 3)
        )
        return make_visit(visitor, "/") + "".join(clicks)

    *leading_pages, last_page = get_common_session(make_log)
    assert leading_pages == pages[:-1]
    assert last_page in (
        "/install",
        "/install/",
    )  # It is never a referrer, so its slash is unknown.


def test_external_referrer_does_not_add_a_trailing_slash():
    def make_log(visitor):
        log = make_line(0, "/", visitor, "https://other.example/plugins/") + make_line(
            0, "/a.png", visitor, "/"
        )
        clicks = (
            make_line(20 * index, f"{PATHS[index]}/__data.json", visitor, PATHS[index - 1])
            for index in (1, 2, 3)
        )
        return log + "".join(clicks)

    assert get_common_session(make_log) == PATHS


@pytest.mark.parametrize("other_header", ["", "%{Sec-Purpose}i"])
def test_turbo_hover_prefetches_are_dropped_by_header(other_header):
    def make_log(visitor):
        clicks = make_visit(visitor, "/", "/about", assets=False).replace("\n", ' "-"\n')
        return clicks + make_line(9, "/plugins", visitor, "/").replace("\n", ' "prefetch"\n')

    log_format = '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" "'
    log_format += other_header + '%{X-Sec-Purpose}i"'
    run = analyse_text(map(make_log, range(30)), format=log_format, skip_filter="noise")
    assert get_session_paths(run) == [["/", "/about"]] * 30


@pytest.mark.parametrize("data_url", ["/_next/data/7vG2xet/index.json", "/__data.json"])
def test_root_data_url_maps_to_the_home_page(data_url):
    assert get_common_session(
        lambda visitor: make_visit(visitor, "/a") + make_line(9, data_url, visitor, "/a")
    ) == [
        "/a",
        "/",
    ]


def test_self_referred_pages_follow_log_order():
    def make_log(visitor):
        return make_visit(visitor, "/") + "".join(
            make_line(20 * index, PATHS[index], visitor, PATHS[index]) for index in (1, 2, 3)
        )

    assert get_common_session(make_log) == PATHS


def test_isolated_self_referred_page_leaves_a_gap():
    assert get_common_session(
        lambda visitor: make_visit(visitor, *PATHS) + make_line(99, "/a", visitor, "/a")
    ) == [
        *PATHS,
        None,
        "/a",
    ]


def test_request_burst_is_a_prefetch_despite_cached_assets():
    def make_log(visitor):
        burst_lines = "".join(
            make_line(29 + index // 2, f"/{name}", visitor, "/plugins")
            for index, name in enumerate("abc")
        )
        return make_visit(visitor, "/") + make_line(20, "/plugins", visitor, "/") + burst_lines

    assert get_common_session(make_log, "sub-resources") == ["/", "/plugins"]


def test_polled_url_is_dropped():
    def make_log(visitor):
        poll_lines = (
            make_line(10 * index, "/notifications/count", visitor, "/") for index in range(1, 5)
        )
        return (
            make_visit(visitor, "/") + "".join(poll_lines) + make_line(60, "/about", visitor, "/")
        )

    assert get_common_session(make_log) == ["/", "/about"]


def test_exit_page_in_api_documentation_is_kept():
    def make_log(visitor):
        log = make_visit(visitor, "/api/cache/") + make_line(
            9, "/api/v1/search", visitor, "/api/cache/"
        )
        return log + make_line(20, "/api/maps/", visitor, "/api/cache/")

    assert get_common_session(make_log) == ["/api/cache/", "/api/maps/"]


@pytest.mark.parametrize(("cached_count", "is_kept"), [(0, False), (10, True)])
def test_direct_assetless_visitors_are_kept_if_caching_explains_them(cached_count, is_kept):
    def make_log(visitor, referrer, assets):
        landing_lines = (
            make_line(0, "/", visitor, referrer) + make_line(0, "/a.png", visitor, "/") * assets
        )
        return landing_lines + make_line(30, "/about", visitor, "/")

    log = [make_log(visitor, GOOGLE_REFERRER, visitor >= cached_count) for visitor in range(40)]
    log += [make_log(100 + visitor, "-", visitor >= 10) for visitor in range(40)]
    assert len(get_session_paths(analyse_text(log))) == 70 + 10 * is_kept


@pytest.mark.parametrize(
    ("interval", "jitter", "expected_drop_count"), [(300, 9, 90), (86_400, 900, 0)]
)
def test_periodic_monitor_is_dropped_but_daily_reader_is_kept(
    interval, jitter, expected_drop_count
):
    start_times = (interval * index + index * index % 7 * jitter // 7 for index in range(30))
    log = [make_visit(1, "/", "/about", "/install", start=start) for start in start_times]
    assert (
        get_ledger(analyse_text(log, skip_filter="noise")).get("clockwork", 0)
        == expected_drop_count
    )


def test_private_link_parameter_is_dropped():
    log = (
        make_line(
            0, url := f"/invoice?id=x{visitor * 7919**5:x}k2", visitor, size=1000 + 99 * visitor
        )
        + make_line(0, "/a.png", visitor, url)
        for visitor in range(1, 30)
    )
    assert analyse_text(log)["pages"]["page"].to_list() == ["/invoice"]
