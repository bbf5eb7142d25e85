"""Learning a load balancer that appends its own address to X-Forwarded-For, as Google Cloud's does.

A visitor can add hops to the left of their own address, but cannot make other visitors' lists end
in it. So a hop is a proxy only if no request on the same route ends in a client, however many
requests suggest it. One such request rules the route out for all later ingests.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, partial
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl

from wum.columnar.lines import Lines
from wum.ingest.client_address import LOCAL_PEERS
from wum.ingest.dispatch import ParserDispatcher
from wum.ingest.reader import SourceReader
from wum.net.addresses import Network, parse_address
from wum.output.console import log
from wum.plugin.schemas import PARSED
from wum.store.database import Store
from wum.store.hit_batches import BatchTable

CLIENT_SCHEMA = {name: PARSED[name] for name in ("address", "forwarded", "agent")}

_METADATA_KEY = "proxy_evidence"
_MAX_SAMPLE_BYTES, _MAX_SAMPLE_BLOCKS = 8 << 20, 200
_PROBE_LINES = 200
_MAX_PROXIES = 4
_MIN_CLIENTS, _MIN_AGENTS = 3, 2
_PEER_PREFIX_LENGTHS = {4: 16, 16: 32}
_HOP = re.compile(r'[^\s",+]+')


class _Route(StrEnum):
    TRUSTED_PEER = "trusted peer"
    OTHER_PEER = "other peer"


@dataclass
class _Candidate:
    """The requests whose list has the same rightmost untrusted hop."""

    clients: set[bytes] = field(default_factory=set)
    agents: set[str | None] = field(default_factory=set)
    peer_networks: set[Network] = field(default_factory=set)
    """The networks of the untrusted peers."""


class ProxyLearner:
    def __init__(
        self, trusted_proxies: Sequence[Network], known_proxies: Sequence[Network] = ()
    ) -> None:
        self.excluded_routes: set[_Route] = set() if trusted_proxies else set(_Route)
        """The routes on which some request ended in its client."""
        self._candidates: dict[_Route, dict[bytes, _Candidate]] = defaultdict(
            lambda: defaultdict(_Candidate)
        )
        self._is_trusted = cache(partial(_is_in_networks, trusted_proxies))
        self._is_known = cache(partial(_is_in_networks, [*trusted_proxies, *known_proxies]))
        self._known_address_bits = {proxy.max_prefixlen for proxy in known_proxies}

    @property
    def has_candidates(self) -> bool:
        return any(len(candidates) <= _MAX_PROXIES for candidates in self._candidates.values())

    def observe_requests(self, requests: pl.DataFrame) -> None:
        """Take the evidence in `requests`, which has the columns of CLIENT_SCHEMA."""
        for address, forwarded, agent in requests.unique().iter_rows():
            if not self.excluded_routes.issuperset(_Route if forwarded else [_Route.OTHER_PEER]):
                self._observe_request(address, forwarded, agent)

    def get_proxies(self) -> list[Network]:
        """Return the hops that end all lists of their route, and the networks of their peers."""
        proxies: list[Network] = []
        for candidates in self._candidates.values():
            for hop, candidate in candidates.items() if len(candidates) <= _MAX_PROXIES else ():
                if len(candidate.clients) >= _MIN_CLIENTS and len(candidate.agents) >= _MIN_AGENTS:
                    proxies += [ip_network(hop), *candidate.peer_networks]
        return sorted(set(proxies), key=str)

    def _observe_request(
        self, address: str | None, forwarded: str | None, agent: str | None
    ) -> None:
        hops, peers = _parse_hops(forwarded), _parse_hops(address)
        if address and not peers and address not in LOCAL_PEERS:  # A client's host name.
            self._exclude_route(_Route.OTHER_PEER)
            return
        # Some formats log the list in place of the peer.
        peer = peers.pop() if hops and peers else None
        untrusted_peer = peer if peer and not self._is_trusted(peer) else None
        route = _Route.TRUSTED_PEER if hops and not untrusted_peer else _Route.OTHER_PEER
        hops += peers
        while hops and self._is_trusted(hops[-1]):
            hops.pop()
        if len(hops) == 1 or (untrusted_peer and not hops):
            self._exclude_route(route)
        elif hops and route not in self.excluded_routes and self._may_learn(hops[-1], peer):
            candidate = self._candidates[route][hops[-1]]
            candidate.clients.add(hops[-2])
            candidate.agents.add(agent)
            if untrusted_peer:
                candidate.peer_networks.add(_get_peer_network(untrusted_peer))

    def _may_learn(self, hop: bytes, peer: bytes | None) -> bool:
        """Return True for the first proxy of an IP version, and for a known proxy's new peer."""
        if self._is_known(hop):
            return bool(peer and not self._is_known(peer))
        return 8 * len(hop) not in self._known_address_bits

    def _exclude_route(self, route: _Route) -> None:
        self.excluded_routes.add(route)
        self._candidates.pop(route, None)


def learn_proxies(
    store: Store, readers: Iterable[SourceReader], trusted_proxies: Sequence[Network]
) -> list[Network]:
    """Return `trusted_proxies` and those that this or an earlier ingest has learned."""
    if not trusted_proxies:
        return []
    stored_evidence = store.get_metadata(_METADATA_KEY)
    # A store from before this evidence was kept has probably seen its visitors directly.
    default_routes = [_Route.OTHER_PEER] if BatchTable(store).has_batch("hit") else []
    names, routes = json.loads(stored_evidence) if stored_evidence else ([], default_routes)
    proxies = [ip_network(name) for name in names]
    learner = ProxyLearner(trusted_proxies, proxies)
    learner.excluded_routes.update(map(_Route, routes))
    if learner.excluded_routes != set(_Route):
        _observe_sample(learner, list(_peek_sample(readers)))
    if new_proxies := [proxy for proxy in learner.get_proxies() if proxy not in proxies]:
        text = ", ".join(map(str, new_proxies))
        log.info("Trusting %s as a proxy: it follows every client in X-Forwarded-For.", text)
    proxies += new_proxies
    evidence = json.dumps([list(map(str, proxies)), sorted(learner.excluded_routes)])
    if evidence != stored_evidence:
        store.set_metadata(_METADATA_KEY, evidence)
    return [*trusted_proxies, *proxies]


def _peek_sample(readers: Iterable[SourceReader]) -> Iterator[tuple[Lines, ParserDispatcher]]:
    byte_count = block_count = 0
    for reader in readers:
        for block in reader.peek_blocks():
            if not block.is_partial:
                yield block.lines, reader.dispatcher
            byte_count, block_count = byte_count + len(block.lines.data), block_count + 1
            if byte_count > _MAX_SAMPLE_BYTES or block_count == _MAX_SAMPLE_BLOCKS:
                return


def _observe_sample(learner: ProxyLearner, sample: list[tuple[Lines, ParserDispatcher]]) -> None:
    """Parse a few lines of the largest block, and then all blocks while a candidate remains."""
    if not sample:
        return
    largest_lines, largest_dispatcher = max(sample, key=lambda item: len(item[0]))
    rows = np.arange(len(largest_lines))
    is_probed = (rows < _PROBE_LINES) | (rows % (1 + len(rows) // _PROBE_LINES) == 0)
    for lines, dispatcher in [(largest_lines.take(is_probed), largest_dispatcher), *sample]:
        learner.observe_requests(dispatcher.parse(lines).requests.to_frame(CLIENT_SCHEMA))
        if not learner.has_candidates:
            return


def _parse_hops(text: str | None) -> list[bytes]:
    """Return the addresses in `text` after the last hop that is not an address."""
    hops: list[bytes] = []
    for address in map(parse_address, _HOP.findall(text or "")):
        if address:
            hops.append(address)
        else:
            hops.clear()
    return hops


def _get_peer_network(peer: bytes) -> Network:
    return ip_network((peer, _PEER_PREFIX_LENGTHS[len(peer)]), strict=False)


def _is_in_networks(networks: Sequence[Network], hop: bytes) -> bool:
    address = ip_address(hop)
    return any(address in network for network in networks)
