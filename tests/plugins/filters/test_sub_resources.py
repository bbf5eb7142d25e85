"""Captchas, image scripts and embedded PDFs, in logs without a content type or a destination."""

import pytest

from support import analyse_text, make_line, make_visit

BASELINE_LOG = "".join(make_visit(1000 + visitor, "/", "/a", "/index.php") for visitor in range(9))


def count_views(log):
    """Return the views per page, other than those of BASELINE_LOG and `/form`."""
    pages = analyse_text([BASELINE_LOG, *log])["pages"]
    view_counts = dict(pages.select("page", "views").rows())
    assert (view_counts.pop("/"), view_counts.pop("/a")) == (18, 9)
    del view_counts["/form"]
    return view_counts


@pytest.mark.parametrize(
    "url",
    [
        "/captcha/image/5f{}e0a/",
        "/securimage/securimage_show.php?sid={}",
        "/CaptchaImage.aspx",
        "/index.php?action=captcha&r=0.{}",
        "/?captcha={}",
        "/timthumb.php?w={}",
        "/file.php?name=tea{}.jpg",
    ],
)
def test_generated_image_is_dropped_with_few_visitors(url):
    log = [
        make_visit(visitor, "/form") + make_line(1, url.format(visitor), visitor, "/form")
        for visitor in range(2)
    ]
    assert count_views(log) == {}


def test_unnamed_resource_of_a_front_controller_is_dropped():
    log = [
        make_visit(visitor, "/form")
        + make_line(1, f"/index.php?r=pixel&t={visitor}", visitor, "/form")
        for visitor in range(6)
    ]
    assert count_views(log) == {}


def test_frame_that_loads_late_amid_assets_is_dropped():
    log = [
        make_visit(visitor, "/form")
        + make_line(6, "/seal.png", visitor, "/form")
        + make_line(7, "/seal", visitor, "/form")
        for visitor in range(6)
    ]
    assert count_views(log) == {}


@pytest.mark.parametrize("url", ["/images/7", "/blog/how-a-captcha-works", "/wiki?file=tea.jpg"])
def test_clicked_page_with_an_image_name_is_kept(url):
    log = [
        make_visit(visitor, "/form") + make_line(20, url, visitor, "/form") for visitor in (1, 2)
    ]
    assert count_views(log) == {url.partition("?")[0]: 2}


def test_embedded_pdf_counts_only_where_it_is_opened():
    def make_embedding_visit(visitor):
        range_lines = (
            make_line(second, "/menu.pdf", visitor, referrer, 206)
            for second, referrer in [(2, "/menu.pdf"), (20, "/form"), (30, "/form")]
        )
        embedding_line = make_line(1, "/menu.pdf", visitor, "/form")
        return make_visit(visitor, "/form") + embedding_line + "".join(range_lines)

    log = [
        *map(make_embedding_visit, range(10)),
        make_line(60, "/menu.pdf", 0, "/form"),
        make_line(0, "/menu.pdf", 20, "https://www.google.com/"),
    ]
    assert count_views(log) == {"/menu.pdf": 2}


def test_linked_pdf_is_kept_despite_some_fast_clicks():
    log = [
        make_visit(visitor, "/form")
        + make_line(2 if visitor < 4 else 15, "/a.pdf", visitor, "/form")
        for visitor in range(20)
    ]
    assert count_views(log) == {"/a.pdf": 20}


def test_framed_script_does_not_hide_its_pages_with_a_query():
    log = [
        make_visit(visitor, "/form")
        + make_line(1, "/shop/index.php", visitor, "/form")
        + make_line(20, "/shop/index.php?view=cart", visitor, "/form")
        for visitor in range(25)
    ]
    assert count_views(log)["/shop/index.php"] == 25
