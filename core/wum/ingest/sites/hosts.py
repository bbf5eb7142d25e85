"""The hosts in a store: indexing the logged ones, and telling real ones from forged headers."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from wum.columnar.arrays import group, to_integer_array
from wum.columnar.threads import threaded
from wum.errors import make_unknown_name_error
from wum.ingest.sites.profiles import extract_profiles
from wum.net.hashing import Hasher
from wum.partitions.hit_loader import BatchGroup, group_by_host, iterate_batch_groups
from wum.plugin.schemas import TIME
from wum.store.database import Store
from wum.store.hit_batches import BatchTable, encode_hourly_counts
from wum.store.hit_codec import decode_hits
from wum.store.hosts import HostBatchTable, HostEntry, HostIndex
from wum.store.runs import list_mined_hosts
from wum.store.sites import PLACEHOLDER_SUFFIX

_MIN_GROUP_HITS = 250_000
_MIN_VISITORS = 3
# Where other hosts have referrals, a host without any is more likely forged than `no-referrer`.
_MIN_VISITORS_WITHOUT_REFERRALS = 20


def update_host_index(store: Store) -> None:
    """Index the batches that are new or were pruned. Call it in a write transaction."""
    index = HostIndex(store)
    if batches := index.find_missing_batches():
        groups = iterate_batch_groups(BatchTable(store), batches, _MIN_GROUP_HITS)
        build_entries = partial(_build_entries, Hasher(store.get_key()))
        for entries in threaded(lambda batch_group: list(build_entries(batch_group)), groups):
            index.add_entries(entries)


def _build_entries(hasher: Hasher, batch_group: BatchGroup) -> Iterator[HostEntry]:
    hits, row_counts = decode_hits(batch_group.blobs)
    codes, keys = group_by_host(hits, row_counts)
    bounds, order = group(codes, len(keys[0]))
    hits = hits[order.astype(np.intp)]
    times = to_integer_array(hits.get_column("time", TIME))
    profiles = extract_profiles(hits, bounds.tolist(), hasher)
    for batch_index, host, profile, (start, end) in zip(
        *keys, profiles, pairwise(bounds.tolist()), strict=True
    ):
        if len(host_times := times[start:end]):
            yield HostEntry(
                batch_group.batches[batch_index].id,
                host,
                hit_count=len(host_times),
                first=int(host_times.min()),
                last=int(host_times.max()),
                visitor_count=profile.visitor_count,
                referral_count=profile.referrer_hosts[host],
                hourly_counts=encode_hourly_counts(host_times),
            )


def list_hosts(store: Store) -> list[str]:
    """Return, in order, the hosts that people browsed, that name an input or that have a run.

    The others come from forged Host headers, which a default virtual host answers too.
    """
    index = HostIndex(store)
    client_counts = index.count_clients()
    has_referrals = any(referral_count for _, _, referral_count in client_counts)
    min_visitors = _MIN_VISITORS_WITHOUT_REFERRALS if has_referrals else _MIN_VISITORS
    browsed_hosts = {
        host
        for host, visitor_count, referral_count in client_counts
        if referral_count or visitor_count >= min_visitors
    }
    input_hosts = {
        host
        for host, visitor_count in index.count_input_visitors().items()
        if visitor_count >= _MIN_VISITORS or not host.endswith(PLACEHOLDER_SUFFIX)
    }
    return sorted(browsed_hosts | input_hosts | list_mined_hosts(store))


def require_host(store: Store, host: str) -> None:
    """Raise SettingsError if `host` has neither indexed hits nor runs."""
    if host not in list_mined_hosts(store) and not HostBatchTable(store, host).get_time_span():
        raise make_unknown_name_error("host", host, list_hosts(store))
