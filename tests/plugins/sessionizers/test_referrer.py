import pytest

from support import analyse_text, get_session_paths, make_line, make_visit

GOOGLE_REFERRER = "https://www.google.com/"
BASELINE_LOG = "".join(
    make_visit(100 + visitor, "/x", "/y", start=90_000, assets=False) for visitor in range(3)
)


def sessionize_clicks(*clicks, **settings):
    """Return one visitor's sessions, from (url, referrer[, status]) tuples 60 seconds apart."""
    log = "".join(
        make_line(60 * index, url, 1, *fields) for index, (url, *fields) in enumerate(clicks)
    )
    run = analyse_text(log + BASELINE_LOG, skip_filter=["noise", "scanners"], **settings)
    return run["sessions"].head(-3).select("pages", "inferred").rows()


def test_back_navigation_infers_the_referring_page():
    clicks = ("/list", GOOGLE_REFERRER), ("/a.pdf", "/list"), ("/b.pdf", "/list")
    assert sessionize_clicks(*clicks) == [(["/list", "/a.pdf", None, "/list", "/b.pdf"], [3])]
    assert sessionize_clicks(*clicks, sessionizer="window") == [(["/list", "/a.pdf", "/b.pdf"], [])]


@pytest.mark.parametrize("referrer", [GOOGLE_REFERRER, "-", "/never-seen"])
def test_unknown_step_is_a_gap(referrer):
    assert sessionize_clicks(("/", "-"), ("/b", referrer)) == [(["/", None, "/b"], [])]


@pytest.mark.parametrize("referrer", ["/a", "/old"])
def test_redirects_are_followed(referrer):
    assert sessionize_clicks(("/a", "-"), ("/old", "/a", 301), ("/new", referrer)) == [
        (["/a", "/new"], [])
    ]


def test_reload_keeps_the_following_step():
    clicks = (
        ("/a?utm_source=x", GOOGLE_REFERRER),
        ("/a?utm_source=x", GOOGLE_REFERRER),
        ("/b", "/a"),
    )
    assert sessionize_clicks(*clicks) == [(["/a", "/b"], [])]


def test_click_after_timeout_starts_a_session_with_its_referrer():
    log = make_line(0, "/a") + make_line(7200, "/b", referrer="/a") + BASELINE_LOG
    run = analyse_text(log, skip_filter="noise")
    assert get_session_paths(run)[:2] == [["/a"], ["/a", "/b"]]
    assert run["pages"].filter(page="/a")["views"].item() == 1


def test_cross_origin_referrer_is_not_the_home_page():
    main_site_log = "".join(
        f"www.example.com {text}" for text in make_visit(1, "/", "/pricing").splitlines(True)
    )
    run = analyse_text(
        main_site_log + "shop.example.com " + make_line(60, "/buy", 1, "/"),
        skip_filter=["hosts", "noise"],
    )
    assert get_session_paths(run) == [["/", "/pricing", None, "/buy"]]


def test_hub_page_is_not_mistaken_for_a_referrer_policy():
    log = [
        make_line(0, "/", visitor)
        + make_line(20, "/a", visitor, "/")
        + make_line(40, "/b", visitor, "/")
        for visitor in range(80)
    ]
    assert get_session_paths(analyse_text(log))[0] == ["/", "/a", None, "/", "/b"]


def test_origin_only_referrers_are_not_followed():
    def make_origin_only_visit(visitor):
        pages = enumerate(["/", "/a", "/b"])
        return "".join(
            make_line(60 * index, url, visitor, "/" if index else "-")
            + make_line(60 * index, "/i.png", visitor, "/")
            for index, url in pages
        )

    assert get_session_paths(analyse_text(map(make_origin_only_visit, range(60))))[0] == [
        "/",
        "/a",
        "/b",
    ]


@pytest.mark.parametrize(("status", "delay_seconds"), [(200, 9), (302, 0), (303, 0)])
def test_self_posting_form_is_the_parent_of_the_next_page(status, delay_seconds):
    def make_order_visit(visitor):
        post_line = make_line(60, "/order", visitor, "/order", status, method="POST")
        return (
            make_visit(visitor, "/", "/order")
            + post_line
            + make_line(60 + delay_seconds, "/thanks", visitor, "/order")
        )

    assert (
        get_session_paths(analyse_text(map(make_order_visit, range(30))))
        == [["/", "/order", "/thanks"]] * 30
    )


def test_back_navigation_infers_a_page_that_sent_a_post():
    log = make_visit(1, "/list") + make_line(9, "/list", 1, "/list", method="POST")
    log += make_line(20, "/a", 1, "/list") + make_line(40, "/b", 1, "/list")
    run = analyse_text(log + BASELINE_LOG, skip_filter="noise")
    assert get_session_paths(run)[0] == ["/list", "/a", None, "/list", "/b"]
