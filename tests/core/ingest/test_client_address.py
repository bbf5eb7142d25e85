import re
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import analyse_text, get_session_paths, make_line
from wum.columnar.dictionary_encoding import Coded
from wum.ingest.client_address import ClientResolver

TRUSTED_PROXIES = [*map(ip_network, ["10.0.0.0/8", "198.51.100.8/30", "::1", "2001:db8:7::/48"])]

# The canonical address of each hop variant.
ADDRESSES = {
    **{address: address for address in ["10.0.0.1", "11.0.0.1", "198.51.100.9", "198.51.100.12"]},
    **{address: address for address in ["::1", "::2", "2001:db8:7::1", "2001:db8:8::1"]},
    "10.1.1.1:443": "10.1.1.1",
    "192.0.2.1:4711": "192.0.2.1",
    "::ffff:198.51.100.11": "198.51.100.11",
    "[2001:DB8:7:0::2]:80": "2001:db8:7::2",
}
HOPS = st.lists(st.sampled_from([*ADDRESSES, "unknown", "-", "unix:", "Cache.example"]), max_size=4)
HOP_LISTS = st.none() | st.builds(str.join, st.sampled_from([", ", ",", ",+", '" "']), HOPS)


def resolve_client(peer, forwarded):
    """Return the client by skipping trusted hops from the right: the reference implementation."""

    def is_trusted(hop):
        if hop not in ADDRESSES:
            return hop == "unix:"
        return any(ip_address(ADDRESSES[hop]) in network for network in TRUSTED_PROXIES)

    *hops, client = re.findall(r'[^ ",+]+', f"{forwarded or ''} {peer or ''}") or [None]
    while hops and is_trusted(client) and hops[-1] in ADDRESSES:
        client = hops.pop()
    return client and ADDRESSES.get(client, client.lower())


@given(st.lists(st.tuples(HOP_LISTS, HOP_LISTS), min_size=1, max_size=30))
def test_resolved_clients_match_the_reference_implementation(routes):
    columns = pl.DataFrame(routes, {"peer": pl.String, "forwarded": pl.String}, orient="row")
    addresses, network_ids, codes = ClientResolver(TRUSTED_PROXIES).resolve_clients(
        *map(Coded.from_series, columns)
    )
    assert addresses[codes].to_list() == [resolve_client(*route) for route in routes]
    is_address = addresses.is_in([*ADDRESSES.values()]).fill_null(False)
    assert network_ids.is_not_null().to_list() == is_address.to_list()


@pytest.mark.parametrize(
    "edge_addresses",
    [("172.70.1.2", "162.158.3.4"), ("2400:cb00:1::1", "2a06:98c0::7"), ("167.82.0.9",) * 2],
)
def test_well_known_cdns_are_trusted_by_default(edge_addresses):
    clicks = [("192.0.2.1", "/"), ("192.0.2.2", "/b"), ("192.0.2.2", "/c"), ("192.0.2.1", "/a")]
    log = [
        make_line(20 * step, url, edge_addresses[step % 2]).replace("\n", f' "{client}"\n')
        for step, (client, url) in enumerate(clicks)
    ]
    assert get_session_paths(analyse_text(log)) == [["/", "/a"], ["/b", "/c"]]
