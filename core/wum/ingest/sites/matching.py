"""Deciding whether two profiles describe the same site."""

from collections import Counter
from enum import IntEnum

from wum.net.addresses import parse_address
from wum.store.sites import SiteProfile

# A host with a smaller share of an input's clients may be a forged Host header.
_MIN_HOST_SHARE = 0.02
_MIN_HOST_CLIENTS = 3
_FEATURES_PER_PAGE = 2  # Its URL alone, and its URL with its size.
_MIN_OVERLAP = 0.05
# Two logs of one site that each have this many visitors are expected to have common content.
_MIN_VISITORS = 5


class Match(IntEnum):
    """The result of comparing two profiles, from the weakest match to the strongest."""

    DIFFERENT = 0
    UNKNOWN = 1
    SAME_CONTENT = 2
    SAME_HOST = 3


def compare_profiles(new: SiteProfile, stored: SiteProfile) -> Match:
    """Apply the evidence in order of strength. A `new` without visitors is never DIFFERENT."""
    hosts = get_hosts(new), get_hosts(stored)
    if hosts[0].keys() & hosts[1].keys():
        return Match.SAME_HOST
    if all(hosts):  # Common content is no evidence here, since two sites may share a theme.
        is_different = min(max(counts.values()) for counts in hosts) >= _MIN_HOST_CLIENTS
    elif (overlap := compute_overlap(new, stored)) >= _MIN_OVERLAP:
        return Match.SAME_CONTENT
    else:
        is_different = not overlap and min(new.visitor_count, stored.visitor_count) >= _MIN_VISITORS
    return Match.DIFFERENT if is_different and new.visitor_count else Match.UNKNOWN


def compute_overlap(first: SiteProfile, second: SiteProfile) -> float:
    """Return the share of requests with a common feature, in the profile where it is larger."""
    counters = first.features, second.features
    common_features = first.features.keys() & second.features.keys()
    # One common feature may be a coincidence, unless `first` is a single page.
    min_count = 1 if len(first.features) <= _FEATURES_PER_PAGE else 2
    if len(common_features) < min_count:
        return 0
    return max(sum(map(c.__getitem__, common_features)) / c.total() for c in counters)


def get_hosts(profile: SiteProfile) -> Counter[str]:
    """Return the client count of each host of the site, whether logged or named by referrers.

    An IP address is left out, since the sites on one server share it.
    """
    hosts = profile.logged_hosts | profile.referrer_hosts
    return Counter({host: count for host, count in hosts.items() if not parse_address(host)})


def get_confirmed_hosts(profile: SiteProfile) -> set[str]:
    """Return the hosts whose referrers keep their queries in later ingests."""
    hosts = {host for host, count in profile.logged_hosts.items() if count >= _MIN_HOST_CLIENTS}
    return hosts | profile.referrer_hosts.keys()


def drop_rare_hosts(profile: SiteProfile) -> None:
    """Remove from the `profile` of one input the hosts below _MIN_HOST_SHARE."""
    hosts = get_hosts(profile)
    threshold = _MIN_HOST_SHARE * max(hosts.values(), default=0)
    for host in (host for host, count in hosts.items() if count < threshold):
        del profile.logged_hosts[host], profile.referrer_hosts[host]
