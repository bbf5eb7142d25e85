"""A load balancer that ends every X-Forwarded-For list is learned, and a forged hop is not."""

import pytest

import wum
from support import BROWSER, make_line, read_hits, to_stream

BALANCER = "203.0.113.50"
CLIENTS = [f"192.0.2.{number}" for number in range(1, 6)]


def make_requests(routes, start=0):
    """Return a line for each peer and forwarded list in `routes`, with two agents in turn."""
    return [
        make_line(start + index, f"/{index}", peer, agent=f"{BROWSER}.{index % 2}").replace(
            "\n", f' "{forwarded}"\n'
        )
        for index, (peer, forwarded) in enumerate(routes)
    ]


def get_visitor_indexes(*logs, **settings):
    """Ingest `logs` in turn, and number each hit's address in the order of first appearance."""
    with wum.Workspace(db=":memory:", visitor="address", **settings) as workspace:
        for index, routes in enumerate(logs):
            workspace.ingest(to_stream(make_requests(routes, 10_000 * index)))
        visitors = read_hits(workspace)["visitor"].to_list()
    return [list(dict.fromkeys(visitors)).index(visitor) for visitor in visitors]


@pytest.mark.parametrize("network", ["35.191.8", "10.0.0", "198.51.100"])
def test_balancer_is_learned_and_applies_to_later_ingests(network):
    first_log = [(f"{network}.{n}", f"{client}, {BALANCER}") for n, client in enumerate(CLIENTS)]
    later_log = [(f"{network}.99", f"{CLIENTS[0]}, {CLIENTS[2]},{BALANCER}")]
    forged_log = [("2001:db8::6", f"{CLIENTS[0]}, {BALANCER}")]
    assert get_visitor_indexes(first_log, later_log, forged_log) == [0, 1, 2, 3, 4, 2, 5]


def test_site_may_move_behind_a_balancer_with_two_addresses():
    direct_log = [(client, "-") for client in CLIENTS]
    balanced_log = [
        ("130.211.0.9", f"{client}, {balancer}")
        for balancer in (BALANCER, "2001:db8::50")
        for client in CLIENTS
    ]
    health_checks = [("35.191.0.1", "-")]
    indexes = get_visitor_indexes(direct_log, balanced_log + health_checks)
    assert indexes == [0, 1, 2, 3, 4] * 3 + [5]


def test_list_may_be_logged_in_place_of_the_peer():
    assert get_visitor_indexes([(f"{c}, {BALANCER}", "-") for c in CLIENTS]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("visitor_route", "make_forged_route"),
    [
        ((CLIENTS[0], "-"), lambda hop: ("198.51.100.6", f"{hop}, {BALANCER}")),
        (("ann.example", "-"), lambda hop: ("198.51.100.6", f"{hop}, {BALANCER}")),
        (("10.0.0.1", CLIENTS[0]), lambda hop: ("10.0.0.1", f"{hop}, 198.51.100.6")),
    ],
    ids=["direct", "host name", "behind a proxy"],
)
def test_forged_lists_are_not_learned(visitor_route, make_forged_route):
    forged_log = [make_forged_route(client) for client in CLIENTS]
    flood = forged_log * 300
    # One visitor is enough evidence, in the same ingest or in an earlier one.
    assert get_visitor_indexes([*flood, visitor_route, *forged_log]) == [0] * 1500 + [1] + [0] * 5
    assert get_visitor_indexes([visitor_route], forged_log) == [0] + [1] * 5


def test_later_ingest_learns_no_second_balancer():
    first_log = [("10.0.0.1", f"{client}, {BALANCER}") for client in CLIENTS]
    forged_log = [("10.0.0.1", f"{client}, 198.51.100.6") for client in CLIENTS]
    assert get_visitor_indexes(first_log, forged_log) == [0, 1, 2, 3, 4] + [5] * 5


def test_nothing_is_learned_without_trusted_proxies():
    routes = [("10.0.0.1", f"{client}, {BALANCER}") for client in CLIENTS]
    assert get_visitor_indexes(routes, trusted_proxies=[]) == [0] * 5


def test_shared_address_space_is_trusted():
    assert get_visitor_indexes([("100.64.0.9", client) for client in CLIENTS[:2]]) == [0, 1]


def test_check_does_not_warn_of_a_balancer_that_is_learned(workspace):
    routes = [("35.191.8.1", f"{number}.1.1.1, {BALANCER}") for number in range(11, 120)]
    (diagnosis,) = workspace.check(to_stream(make_requests(routes)))
    assert not [warning for warning in diagnosis.warnings if "proxy" in warning]
