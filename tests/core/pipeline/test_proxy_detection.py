"""Journeys count as unreliable only if the log cannot tell visitors apart."""

import pytest

from support import BROWSER, analyse_text, make_line


def make_log(get_address):
    """Return 60 visits of four requests. `get_address` takes the visitor and the request index."""
    requests = [("/", "-"), ("/a.png", "/"), ("/about", "/"), ("/b.png", "/about")]
    return [
        make_line(
            4000 * visitor + 20 * (index // 2),
            url,
            get_address(visitor, index),
            referrer,
            agent=f"{BROWSER}.{visitor}",
        )
        for visitor in range(60)
        for index, (url, referrer) in enumerate(requests)
    ]


@pytest.mark.parametrize(
    ("get_address", "expected_warning_count", "is_reliable"),
    [
        pytest.param(lambda visitor, _: f"81.{visitor}.0.1", 0, True, id="internet"),
        pytest.param(lambda visitor, _: f"10.1.0.{visitor}", 1, True, id="intranet"),
        pytest.param(lambda *_: "10.1.0.1", 1, False, id="reverse proxy"),
        pytest.param(
            lambda visitor, index: f"172.68.{visitor}.{max(index, 1)}", 1, False, id="CDN"
        ),
    ],
)
def test_reliability_depends_on_the_addresses(get_address, expected_warning_count, is_reliable):
    about = analyse_text(make_log(get_address), filters=["static", "referrers"]).about
    assert len(about.warnings) == expected_warning_count
    assert about.has_reliable_journeys == is_reliable


@pytest.mark.parametrize(("is_split", "is_reliable"), [(True, False), (False, True)])
def test_private_routers_in_many_networks_are_detected_in_a_small_log(is_split, is_reliable):
    log = make_log(lambda visitor, index: f"10.{visitor}.{index * is_split}.1")[: 4 * 12]
    log = [line.replace(".png", ".css") for line in log]
    about = analyse_text(log, filters=["static", "referrers"]).about
    assert about.has_reliable_journeys == is_reliable
