from dataclasses import replace
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wum
from support import ingest_hits, to_stream
from wum.columnar import decode_joined
from wum.config.proxy_ranges import PRIVATE_RANGES
from wum_plugins.parsers.web_servers import CombinedParser

REQUEST_FIELDS = '[04/Mar/2024:12:00:05 +0000] "GET / HTTP/1.1" 200 512'
HEADER_FIELDS = '"https://example.com/" "Mozilla/5.0 Chrome/132.0.0.0"'
CLIENT_ADDRESSES = ["192.0.2.1", "2001:db8::1", "2001:db8:0:1:2:3:4:5", "172.32.0.9"]


def parse_forwarded(trailing_fields):
    lines = wum.Lines.of(
        decode_joined(f"10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} {trailing_fields}\0".encode())
    )
    rows = CombinedParser().parse(replace(lines, is_detecting=True))
    return rows.get_column("forwarded", wum.PARSED["forwarded"]).item()


@pytest.mark.parametrize(
    "template",
    [
        f"10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} CLIENT",
        f"10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} 198.51.100.7, CLIENT, 10.0.0.9 0.003",
        f'10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} 0.497 "CLIENT"',
        f'10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} "example.com" "CLIENT"',
        f'10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} "198.51.100.7:443" 10.0.0.2 xff="CLIENT"',
        f'10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS} "CLIENT" 198.51.100.7',
        f'10.0.0.1 - - {REQUEST_FIELDS} 0.497 {HEADER_FIELDS} "CLIENT"',
        f"10.0.0.1 - - {REQUEST_FIELDS} CLIENT",
        f'10.0.0.1 - - {REQUEST_FIELDS} "CLIENT"',
        f'10.0.0.1 - - {REQUEST_FIELDS} "-" "CLIENT" "Mozilla/5.0"',
        f"10.0.0.1 - CLIENT {REQUEST_FIELDS} {HEADER_FIELDS}",
        f"CLIENT 10.0.0.1 - - {REQUEST_FIELDS} {HEADER_FIELDS}",
        '{"time": 1709553605, "path": "/", "remote_addr": "", "x_forward_for": "CLIENT"}',
    ],
)
def test_forwarded_address_is_detected_at_any_position(template):
    direct_lines = [
        f"{client} - - {REQUEST_FIELDS} {HEADER_FIELDS}\n" for client in CLIENT_ADDRESSES
    ]
    proxied_lines = [template.replace("CLIENT", client) + "\n" for client in CLIENT_ADDRESSES]
    with wum.Workspace(db=":memory:", visitor="address") as workspace:
        workspace.ingest(to_stream(direct_lines + proxied_lines))
        hits = workspace.table("hits")
    assert hits["visitor"].n_unique() == len(CLIENT_ADDRESSES)
    assert (
        hits["visitor"][: len(CLIENT_ADDRESSES)].to_list()
        == hits["visitor"][len(CLIENT_ADDRESSES) :].to_list()
    )
    assert not any(client in hits.write_csv() for client in CLIENT_ADDRESSES)


@pytest.mark.parametrize(
    "trailing_fields",
    [
        "80 0.001 [app-80] [] 10.0.0.2:80 512 0.001 200 4c7d20",
        "10.0.0.2 192.168.0.2 172.31.0.2 127.0.0.1 fd00::2 ::1",
        "198.51.100.7:443 12:00:05 2024:12:00:05 TLSv1.3 1.25.3 App/1.2.3.4",
        '"10.0.0.2:80"',
    ],
)
def test_server_and_upstream_addresses_are_ignored(trailing_fields):
    assert parse_forwarded(trailing_fields) is None


@given(
    st.ip_addresses(v=4) | st.ip_addresses(network="2000::/4") | st.ip_addresses(network="fc00::/7")
)
def test_only_public_addresses_are_detected_in_later_fields(address):
    is_private = any(address in ip_network(network) for network in [*PRIVATE_RANGES, "0.0.0.0/8"])
    assert parse_forwarded(f"0.1 {address} 7") == (None if is_private else str(address))


@pytest.mark.parametrize("token", ["10.999.0.1", f"10.{'9' * 19}.0.1", f"127.{'9' * 25}.0.1"])
def test_octets_above_255_stay_within_the_private_range_table(token):
    assert parse_forwarded(f"0.1 {token} 7") is None


@pytest.mark.parametrize(
    ("trailing_fields", "referrer", "agent"),
    [
        ('"spam" "-" "192.0.2.1"', "spam", None),
        ('"spam" "curl/8.0" "-" "4c7d20"', "spam", "curl/8.0"),
        ('"-" "360Spider" "-" "-"', None, "360Spider"),
        ('- "Wget" "-"', None, "Wget"),
        ('0.1 "example.com" "4c7d20"', None, None),
        ('"-" "192.0.2.1" "Mozilla/5.0 Chrome/132.0.0.0"', None, "Mozilla/5.0 Chrome/132.0.0.0"),
        ('"http://a/" "-" "curl/8.0" 0.1', "http://a/", "curl/8.0"),
        ('"-" "-" "example.com"', None, None),
    ],
)
def test_referrer_and_agent_fields_are_not_skipped(trailing_fields, referrer, agent):
    hits = ingest_hits(f"192.0.2.1 - - {REQUEST_FIELDS} {trailing_fields}\n")
    assert hits.select("referrer", "agent").rows() == [(referrer, agent)]
