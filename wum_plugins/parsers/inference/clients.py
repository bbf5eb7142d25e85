"""Choosing the columns of the client's address among those that hold addresses."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.inference.shapes import Column

Networks = Sequence[IPv4Network | IPv6Network]

PORT_REGEX = r"^(?:[\d.]+|\[.*\]):\d+$"
# A client's port has 5 digits, so an address with a shorter one is a server's.
_SERVER_PORT_REGEX = r"^(?:[\d.]+|\[.*\]):\d{1,4}(?:,|$)"
_MIN_SCORE_RATIO = 2


class AmbiguousClientError(Exception):
    """Several columns may hold the client's address. They are the exception's arguments."""


def choose_client_columns(
    candidates: list[Column], agent: Column | None, proxies: Networks
) -> dict[Field, Column]:
    """Return the ADDRESS and FORWARDED columns among `candidates`, which are in line order."""
    candidates = [c for c in candidates if c.get_match_share(_SERVER_PORT_REGEX) < 0.5]
    # A header may be absent or have several addresses. The peer is always one address.
    headers = [c for c in candidates if c.fill_rate < 1 or c.get_match_share(",")]
    peers = [column for column in candidates if column not in headers]
    external_peers = [column for column in peers if _has_external_address(column, proxies)]
    headers.sort(key=lambda c: (_has_external_address(c, proxies), c.fill_rate), reverse=True)
    if not peers:
        return {Field.ADDRESS: headers[0]} if headers else {}
    if external_peers:
        client = _choose_visitor_column(external_peers, agent)
    else:
        client = max(peers, key=lambda column: len(column.value_counts))
    if headers and (_has_external_address(headers[0], proxies) or not external_peers):
        return {Field.ADDRESS: client, Field.FORWARDED: headers[0]}
    if peers[0] not in external_peers and peers[0] is not client:
        return {Field.ADDRESS: peers[0], Field.FORWARDED: client}
    return {Field.ADDRESS: client}


def _choose_visitor_column(columns: list[Column], agent: Column | None) -> Column:
    """Return the column whose addresses best identify an agent. A server's has many agents."""
    agents = agent.values if agent else [None] * len(columns[0].values)

    def compute_score(column: Column) -> float:
        pair_count = len(set(zip(column.values, agents, strict=True)))
        return len(column.value_counts) / (pair_count if agent else 1)

    best_column = max(columns, key=compute_score)
    rivals = [
        column
        for column in columns
        if compute_score(column) * _MIN_SCORE_RATIO > compute_score(best_column)
        and not len(column.value_counts) == 1 < len(best_column.value_counts)
    ]
    if any(column.get_agreement(best_column.values) < 0.9 for column in rivals):
        raise AmbiguousClientError(*rivals)
    return rivals[0]


def _has_external_address(column: Column, proxies: Networks) -> bool:
    hops = (hop.strip() for value in column.value_counts for hop in value.split(","))
    addresses = filter(None, map(_parse_hop, hops))
    return any(all(address not in network for network in proxies) for address in addresses)


@lru_cache(maxsize=1024)
def _parse_hop(hop: str) -> IPv4Address | IPv6Address | None:
    """Return the address in `hop`, which may have a port, or None."""
    for text in (hop, hop.rpartition(":")[0]):
        try:
            return ip_address(text.strip("[]").removeprefix("::ffff:"))
        except ValueError:
            continue
    return None
