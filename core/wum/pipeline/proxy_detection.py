"""Detection of logs in which the client address is that of a proxy or CDN."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Self

import polars as pl

from wum.columnar.arrays import run_starts
from wum.config.proxy_ranges import CDN_RANGES, PRIVATE_RANGES
from wum.net.addresses import get_address_bounds, get_network_id
from wum.partitions.partition import Partition
from wum.plugin.notes import Note, NoteCode

_MAX_PROXY_COUNT = 5
_MIN_VISITORS = 50
_MIN_VIEWS = 300
_MIN_REFERRED_VISITORS = 5
_REMEDY = "log X-Forwarded-For and list its ranges in trusted-proxies."


@dataclass(frozen=True)
class ClientSummary:
    viewers: pl.DataFrame
    """The `address` and the `network`, a /16 or /40, of each visitor with page views."""

    referred_count: int
    """The number of visitors who sent an internal referrer."""

    linked_count: int
    """The number of visitors with a referrer that names one of their own requests."""

    @classmethod
    def from_partition(cls, partition: Partition) -> Self:
        hits, views = partition.hits, partition.views
        viewers = views.select("address", "network").filter(run_starts(views["visitor"].to_numpy()))
        referred_count, linked_count = (
            int(run_starts(hits["visitor"].filter(mask).to_numpy()).sum())
            for mask in (hits["internal"], hits["parent"].is_not_null())
        )
        viewers = viewers.drop_nulls().with_columns(pl.col("network") // 256)
        return cls(viewers, referred_count, linked_count)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            pl.concat(part.viewers for part in parts),
            sum(part.referred_count for part in parts),
            sum(part.linked_count for part in parts),
        )


def detect_proxy(clients: ClientSummary, view_count: int) -> Iterator[Note]:
    """Yield a warning if most visitors come from _MAX_PROXY_COUNT networks or fewer.

    An intranet has few networks too. So the note is MERGED_VISITORS only if the visitors also share
    a few addresses, or if the requests for one page come from different addresses. In that case,
    private and CDN addresses are enough evidence, however many networks they span.
    """
    has_split_visits = 2 * clients.linked_count < clients.referred_count
    if (network_share := _compute_top_share(clients.viewers["network"], view_count)) > 0.5:
        text = f"{network_share:.0%} of visitors come from {_MAX_PROXY_COUNT} networks or fewer."
    elif (
        has_split_visits
        and clients.referred_count >= _MIN_REFERRED_VISITORS
        and (proxy_share := _compute_proxy_share(clients.viewers["network"])) > 0.5
    ):
        text = f"{proxy_share:.0%} of visitors come from private networks or those of a CDN."
    else:
        return
    text += f" If those are a proxy or CDN, visitors and steps are miscounted until you {_REMEDY}"
    shares_addresses = _compute_top_share(clients.viewers["address"], view_count) > 0.5
    if shares_addresses or has_split_visits:
        text += " Visitors cannot be told apart, so there is no advice on their journeys."
        yield Note(level="warning", code=NoteCode.MERGED_VISITORS, text=text)
    else:
        yield Note(level="warning", code=NoteCode.LIKELY_PROXY, text=text)


def _compute_proxy_share(networks: pl.Series) -> float:
    """Return the share of `networks`, as in ClientSummary, that overlap a private or CDN range."""
    is_proxy = pl.repeat(False, len(networks), eager=True)
    for network in map(ip_network, [*PRIVATE_RANGES, *CDN_RANGES]):
        first_id, last_id = map(get_network_id, get_address_bounds(network))
        is_proxy |= networks.is_between(first_id // 256, last_id // 256)
    return int(is_proxy.sum()) / max(1, len(networks))


def _compute_top_share(values: pl.Series, view_count: int) -> float:
    """Return the share of the _MAX_PROXY_COUNT commonest `values`, or 0 for a small sample."""
    top_count = int(values.value_counts()["count"].top_k(_MAX_PROXY_COUNT).sum())
    # Behind one proxy, clients with equal user agents are one visitor, so there are few values.
    has_min_sample = len(values) >= _MIN_VISITORS or (
        0 < top_count == len(values) and view_count >= _MIN_VIEWS
    )
    return top_count / len(values) if has_min_sample else 0
