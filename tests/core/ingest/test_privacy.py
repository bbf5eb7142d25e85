import sqlite3
from ipaddress import ip_address
from pathlib import Path

import polars as pl
import pytest
import zstandard
from hypothesis import example, given
from hypothesis import strategies as st

import wum
from support import analyse_text, get_ledger, ingest_hits, make_line, make_visit, to_stream
from wum.columnar.address_scanner import scan_network_ids
from wum.net.addresses import get_network_id

LOG_FORMAT = (
    '$remote_addr $remote_user [$time_local] "$request" "$http_cookie" "$http_x_forwarded_for"'
)


def make_request(address, user="-", cookie="-", forwarded="-"):
    return (
        f'{address} {user} [04/Mar/2024:12:00:00 +0000] "GET / HTTP/1.1" "{cookie}" "{forwarded}"\n'
    )


def read_store_bytes(store_path):
    """Return the bytes of the store's files, followed by its decompressed hits."""
    blobs = sqlite3.connect(store_path).execute("SELECT hits FROM batch_data")
    files = b"".join(path.read_bytes() for path in Path().glob(f"{store_path}*"))
    return files + b"".join(zstandard.decompress(blob) for (blob,) in blobs)


def test_no_address_user_or_cookie_is_stored(tmp_cwd):
    with wum.Workspace(format=LOG_FORMAT) as workspace:
        workspace.run(
            to_stream(make_request("10.1.2.3", "marguerite", "sid=swordfish", "203.0.113.77"))
        )
    stored_bytes = read_store_bytes("wum.db") + Path("report.html").read_bytes()
    for secret in (b"10.1.2.3", b"203.0.113.77", b"marguerite", b"swordfish"):
        assert secret not in stored_bytes
    assert Path("wum.db.key").stat().st_mode & 0o777 == 0o600
    assert Path("wum.db.key").read_bytes().strip() not in Path("wum.db").read_bytes()


def test_each_store_hashes_with_its_own_key():
    assert (
        ingest_hits(make_line(0, "/"))["visitor"][0] != ingest_hits(make_line(0, "/"))["visitor"][0]
    )


def test_leading_forwarded_address_is_not_stored_as_the_host():
    hits = ingest_hits(f"203.0.113.{index} " + make_line(0, "/", "10.0.0.1") for index in range(3))
    assert (hits["host"].null_count(), hits["visitor"].n_unique()) == (3, 3)


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("10.0.0.1", "-", "10.0.0.1"),
        ("10.0.0.1", "203.0.113.5", "203.0.113.5"),
        ("10.0.0.1", "6.6.6.6, 203.0.113.5:4711, 198.51.100.9", "203.0.113.5"),
        ("198.51.100.9", "2001:DB8:0::1", "2001:db8::1"),
        ("203.0.113.5", "6.6.6.6", "203.0.113.5"),  # Not a proxy, so its header is forged.
        ("10.0.0.1", "203.0.113.5:555,+10.0.0.3", "203.0.113.5"),
        ("10.0.0.1", "unknown", "10.0.0.1"),
        ("::ffff:203.0.113.5", "-", "203.0.113.5"),
    ],
)
def test_the_forwarded_list_is_read_from_the_right(peer, forwarded, client):
    log = make_request(peer, forwarded=forwarded) + make_request(client) + make_request("192.0.2.1")
    visitors = ingest_hits(
        log, format=LOG_FORMAT, trusted_proxies=["10.0.0.0/8", "198.51.100.0/24"]
    )["visitor"]
    assert visitors[0] == visitors[1] != visitors[2]


@pytest.mark.parametrize(
    ("excluded", "expected_count"),
    [
        ("203.0.113.5", 1),
        ("203.0.113.0/29", 2),
        ("203.0.0.0/16", 4),
        ("2001:db8:1::/48", 2),
        ("2001:db8:1::1", 1),
    ],
)
def test_addresses_can_be_excluded_after_they_are_hashed(excluded, expected_count):
    addresses = [
        "203.0.113.5",
        "203.0.113.6",
        "203.0.113.9",
        "203.0.7.1",
        "192.0.2.1",
        "host.example",
    ]
    addresses += ["2001:db8:1::1", "2001:db8:1:2::1", "2001:db8:2::1"]
    run = analyse_text(
        [make_line(0, "/", address) for address in addresses], exclude_addresses=excluded
    )
    assert get_ledger(run)["excluded address"] == expected_count


@pytest.mark.parametrize(
    ("visitor", "expected_count"), [("address+agent", 3), ("user", 2), ("cookie", 2)]
)
def test_user_or_cookie_can_identify_the_visitor(visitor, expected_count):
    log = (
        make_request("192.0.2.1", "ann", "t=1; sid=x")
        + make_request("192.0.2.2", "ann", "sid=x; t=2")
        + make_request("192.0.2.3")
    )
    assert (
        analyse_text(log, format=LOG_FORMAT, visitor=visitor, visitor_cookie="sid").about.visitors
        == expected_count
    )


def test_store_without_its_key_can_be_mined_but_rejects_ingest(tmp_cwd):
    with wum.Workspace() as workspace:
        workspace.ingest(to_stream(make_visit(1, "/a")))
    Path("wum.db.key").unlink()
    with wum.Workspace() as workspace:
        assert workspace.mine().about.sessions == 1
        with pytest.raises(wum.WumError, match=r"key wum\.db\.key is missing"):
            workspace.ingest(to_stream(make_visit(2, "/b")))
    Path("wum.db.key").write_text("another")
    with wum.Workspace() as workspace, pytest.raises(wum.WumError, match="is not the key"):
        workspace.ingest(to_stream(make_visit(2, "/b")))


ADDRESS_GROUPS = st.sampled_from(
    ["", "0", "1", "00", "01", "9", "255", "256", "a", "A", "ffff", "10000"]
)
ADDRESS_LIKE_TEXTS = st.builds(
    str.join, st.sampled_from(".:"), st.lists(ADDRESS_GROUPS, max_size=9)
)


@given(st.lists(ADDRESS_LIKE_TEXTS | st.ip_addresses().map(str) | st.text("1f.: ", max_size=9)))
@example(
    ["1:2:3::", "1:2:3::4", "1:2:3::4:5:6:7", "1:2:3::4::5", "1:2:3:::4", "1.2.3.4.", "1:2::3"]
)
def test_address_scanner_agrees_with_ipaddress(texts):
    lines = wum.Lines.of(pl.Series(texts, dtype=str))
    for text, network_id in zip(texts, scan_network_ids(lines), strict=True):
        if network_id:
            assert str(ip_address(text)) == text
            assert network_id == get_network_id(ip_address(text).packed)


def test_address_scanner_accepts_canonical_addresses():
    addresses = ["0.0.0.0", "203.0.113.255", "2001:db8:a::1", "2001:db8:1:2:a:b:c:ffff"]
    assert scan_network_ids(wum.Lines.of(pl.Series(addresses))).min() > 0
