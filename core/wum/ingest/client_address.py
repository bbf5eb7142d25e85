"""Resolving each request's client address from its peer address and X-Forwarded-For list."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from wum.columnar.address_scanner import scan_network_ids
from wum.columnar.dictionary_encoding import Coded
from wum.columnar.lines import Lines
from wum.jit.types import BoolArray, Int64Array, IntArray
from wum.net.addresses import (
    Network,
    get_address_bounds,
    get_network_id,
    is_network_id_range,
    normalize_address,
    parse_address,
)

LOCAL_PEERS = ("localhost", "unix:")
_IS_HOP_BYTE = np.ones(256, bool)
_IS_HOP_BYTE[list(b'\0\t ",+')] = False  # IIS writes a space as +.


class Clients(NamedTuple):
    """Request k came from `addresses[codes[k]]`. A host name has a null network id."""

    addresses: pl.Series
    network_ids: pl.Series
    codes: IntArray


class ClientResolver:
    def __init__(self, trusted_proxies: Sequence[Network]) -> None:
        self._network_id_ranges: list[tuple[int, int]] = []
        self._address_ranges: list[tuple[bytes, bytes]] = []
        for network in trusted_proxies:
            first, last = get_address_bounds(network)
            if is_network_id_range(network):
                self._network_id_ranges.append((get_network_id(first), get_network_id(last)))
            else:
                self._address_ranges.append((first, last))

    def resolve_clients(self, peers: Coded, forwarded: Coded) -> Clients:
        """Return the rightmost hop that is not a trusted proxy. Hops left of it may be forged."""
        hops, sentinels, last_hops = _split_hops(pl.concat([peers.values, forwarded.values]))
        network_ids = scan_network_ids(hops)
        is_address, is_proxy = self._classify_hops(hops, network_ids)
        # A trusted proxy is skipped only if the hop to its left is an address.
        is_skipped = is_proxy & np.roll(is_address, 1)
        client_hops = np.maximum.accumulate(np.arange(len(hops)) * ~is_skipped)[last_hops]
        clients = Coded(pl.Series(client_hops), peers.codes)
        if forwarded.values.count():
            list_codes = forwarded.codes + np.uint32(len(peers.values))
            has_no_peer = (sentinels == last_hops).take(peers.codes)
            is_trusted = (is_proxy[client_hops] & (client_hops == sentinels + 1)).take(peers.codes)
            uses_list = has_no_peer | (is_trusted & is_address[last_hops].take(list_codes))
            clients = Coded(clients.values, np.where(uses_list, list_codes, peers.codes)).compact()
        rows = clients.values.to_numpy()
        return Clients(*_normalize_hops(hops.take(rows), network_ids[rows]), clients.codes)

    def _classify_hops(self, hops: Lines, network_ids: Int64Array) -> tuple[BoolArray, BoolArray]:
        """Return whether each hop is an address, and whether it is a trusted proxy.

        A hop is parsed in Python only if its network id is 0 or is only partly trusted.
        """
        ambiguous_ids = [0, *(get_network_id(first) for first, _ in self._address_ranges)]
        is_ambiguous = np.isin(network_ids, ambiguous_ids, kind="sort")
        rows = np.flatnonzero(is_ambiguous & (hops.starts < hops.ends))
        network_ids, is_proxy = network_ids.copy(), np.zeros(len(hops), bool)
        for row, text in zip(rows.tolist(), hops.take(rows).texts().to_list(), strict=True):
            if address := parse_address(text):
                network_ids[row] = get_network_id(address)
            is_proxy[row] = self._is_in_address_range(address) if address else text in LOCAL_PEERS
        for first_id, last_id in self._network_id_ranges:
            is_proxy |= (first_id <= network_ids) & (network_ids <= last_id)
        return network_ids > 0, is_proxy

    def _is_in_address_range(self, address: bytes) -> bool:
        return any(
            len(first) == len(address) and first <= address <= last
            for first, last in self._address_ranges
        )


def _split_hops(hop_lists: pl.Series) -> tuple[Lines, IntArray, IntArray]:
    """Return the hops of all lists, and the indexes of each list's sentinel and last hop.

    A sentinel is an empty hop that is inserted before each list.
    """
    lists = Lines.of(" - " + hop_lists.fill_null(""))
    boundaries = np.flatnonzero(np.diff(_IS_HOP_BYTE.take(lists.data), prepend=False))
    hops = Lines(lists.data, *boundaries.reshape(-1, 2).T.astype(np.int32, order="C"))
    sentinels = hops.starts.searchsorted(lists.starts)
    hops.ends[sentinels] = hops.starts[sentinels]
    return hops, sentinels, np.append(sentinels, len(hops))[1:] - 1


def _normalize_hops(hops: Lines, network_ids: Int64Array) -> tuple[pl.Series, pl.Series]:
    """Return canonical addresses and network ids. Only hops whose id is 0 are parsed in Python."""
    addresses, rows = hops.texts(), np.flatnonzero(network_ids == 0)
    normalized = pl.DataFrame(
        [normalize_address(text) for text in addresses[rows].to_list()],
        {"address": pl.String, "network_id": pl.Int64},
        orient="row",
    )
    return (
        addresses.scatter(rows, normalized["address"].replace("", None)),
        pl.Series(network_ids).scatter(rows, normalized["network_id"]),
    )
