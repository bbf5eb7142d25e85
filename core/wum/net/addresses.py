"""Parsing IP addresses, and matching stored hits against address ranges.

A network id is an integer: a 1 byte, which separates the two address families, followed by the
/24 prefix of an IPv4 address or the /48 prefix of an IPv6 address.
"""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network

import polars as pl

from wum.errors import SettingsError
from wum.net.hashing import Hasher

Network = IPv4Network | IPv6Network

_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_PREFIX_BYTES_BY_ADDRESS_BYTES = {4: 3, 16: 6}
_MIN_IPV6_NETWORK_ID = 1 << 48
_MAX_ENUMERATED_ADDRESSES = 1 << 16


def parse_address(text: str) -> bytes | None:
    """Return the address as 4 or 16 bytes, ignoring its port and zone, or None for a host name."""
    try:
        if text.count(":") < 2:
            return socket.inet_pton(socket.AF_INET, text.partition(":")[0])
        address = text.lstrip("[").partition("]")[0].partition("%")[0]
        return socket.inet_pton(socket.AF_INET6, address).removeprefix(_IPV4_MAPPED_PREFIX)
    except (OSError, ValueError):
        return None


def normalize_address(text: str) -> tuple[str, int | None]:
    """Return the canonical form of `text` and its network id, which is None for a host name."""
    if address := parse_address(text):
        family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
        return socket.inet_ntop(family, address), get_network_id(address)
    return text.lower(), None


def get_network_id(address: bytes) -> int:
    return int.from_bytes(b"\1" + address[: _PREFIX_BYTES_BY_ADDRESS_BYTES[len(address)]])


def get_supernet_ids(network_ids: pl.Series) -> pl.Series:
    """Shorten `network_ids` to /16 prefixes for IPv4 and /32 prefixes for IPv6."""
    is_ipv4 = network_ids < _MIN_IPV6_NETWORK_ID
    return (network_ids // (1 << 8)).zip_with(is_ipv4, network_ids // (1 << 16))


def is_network_id_range(network: Network) -> bool:
    """Return True if `network` consists of complete /24 or /48 prefixes."""
    return network.prefixlen <= 8 * _PREFIX_BYTES_BY_ADDRESS_BYTES[network.max_prefixlen // 8]


def get_address_bounds(network: Network) -> tuple[bytes, bytes]:
    return network.network_address.packed, network.broadcast_address.packed


def match_networks(networks: Iterable[Network], hasher: Hasher) -> pl.Expr:
    """Return an expression that is true for the stored hits from any of `networks`."""
    conditions = []
    for network in networks:
        if is_network_id_range(network):
            first_id, last_id = map(get_network_id, get_address_bounds(network))
            conditions.append(pl.col("network").is_between(first_id, last_id))
        elif network.num_addresses <= _MAX_ENUMERATED_ADDRESSES:
            addresses = pl.Series([normalize_address(str(address))[0] for address in network])
            conditions.append(pl.col("address").is_in(hasher.hash_texts(addresses).implode()))
        else:
            raise SettingsError(
                f"exclude-addresses: the store keeps only the /48 of an IPv6 address, so it cannot"
                f" match {network}. Use {network.supernet(new_prefix=48)}, or single addresses."
            )
    return pl.any_horizontal(conditions).fill_null(False)
