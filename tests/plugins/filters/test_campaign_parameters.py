"""Parameters that only arrive from other sites, although they correlate with response size."""

import pytest

from support import analyse_text, make_line, make_visit

CLICK_IDS = ["0AAAAef41DD0eb", "0AAAAb7Cd9xQ2z", "0AAAAk3Lm8Np5r"]
STORIES = ["oolong", "sencha", "assam"]
BASELINE_LOG = "".join(make_visit(1000 + visitor, "/", "/about") for visitor in range(10))


def is_learned(url_template, values, make_extra_lines=lambda visitor, url: "", **settings):
    """Return whether the parameter is kept if 30 visitors arrive with `values` from outside."""
    log = [BASELINE_LOG]
    for visitor in range(30):
        url, size = url_template.format(values[visitor % 3]), 9000 + 2000 * (visitor % 3)
        log.append(make_line(0, url, visitor, "https://ads.example/", size=size))
        log.append(make_line(0, "/logo.png", visitor, url) + make_extra_lines(visitor, url))
    return analyse_text(log, **settings)["pages"]["page"].str.contains(r"\?").any()


@pytest.mark.parametrize("partition_hits", [10, 10_000])
@pytest.mark.parametrize(
    ("url_template", "values"),
    [("/?zx={}", CLICK_IDS), ("/offer?zx={}", CLICK_IDS), ("/about?promo={}", STORIES)],
)
def test_parameter_that_no_link_carries_is_dropped(url_template, values, partition_hits):
    assert not is_learned(url_template, values, partition_hits=partition_hits)


def test_parameter_that_links_copy_from_the_landing_page_is_dropped():
    def make_click(visitor, url):
        return make_line(
            20, url.replace("/", "/about"), visitor, url, size=3000 * (1 + visitor % 3)
        )

    assert not is_learned("/?zx={}", CLICK_IDS, make_click)


def test_linked_parameter_is_kept():
    def make_click(visitor, url):
        return make_line(20, "/?story=assam", visitor, url, size=13_000) * (visitor == 0)

    assert is_learned("/?story={}", STORIES, make_click)


def test_crawled_parameter_is_kept():
    def make_crawl(visitor, url):
        return make_line(20, url, 999, agent="Googlebot/2.1")

    assert is_learned("/?story={}", STORIES, make_crawl)


@pytest.mark.parametrize("url_template", ["/read?story={}", "/?title={}"])
def test_required_or_conventional_parameter_is_kept(url_template):
    assert is_learned(url_template, STORIES)
