"""Assigning each input of an ingest to a site, and refusing a command with no stored site."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from wum.config.settings import Settings
from wum.errors import WumError
from wum.ingest.reader import SourceReader
from wum.ingest.sites.file_names import find_directory_host, find_file_host, remove_rotation_parts
from wum.ingest.sites.matching import (
    Match,
    compare_profiles,
    compute_overlap,
    drop_rare_hosts,
    get_confirmed_hosts,
    get_hosts,
)
from wum.ingest.sites.profiles import extract_profiles
from wum.ingest.writer import BatchWriter
from wum.net.hashing import Hasher
from wum.net.urls import normalize_hosts
from wum.output.console import log
from wum.store.database import Store
from wum.store.hit_batches import BatchTable
from wum.store.sites import FIRST_SITE_ID, PLACEHOLDER_SUFFIX, Site, SiteProfile, SiteTable

# Fewer duplicate lines do not identify a site: a monitor may request two sites at once.
_MIN_STORED_LINES = 8
_MAX_DERIVATION_BATCHES = 64


@dataclass(eq=False)
class _InputGroup:
    """A stream, or the rotated files of one log."""

    label: str
    name_hash: int | None
    """The hash of the files' path without dates and rotation suffixes."""
    path: Path | None
    """The path of one of the files."""
    profile: SiteProfile = field(default_factory=SiteProfile)
    origins: list[int] = field(default_factory=list)
    has_new_lines: bool = False
    source_site: Site | None = None
    """The stored site that has lines of these inputs."""


class SiteAssigner:
    """Assigns inputs to sites by their profiles. Use it within the ingest's write transaction."""

    def __init__(self, store: Store, settings: Settings, hasher: Hasher) -> None:
        if settings.add_site and settings.same_site:
            raise WumError("--add-site and --same-site contradict each other. Give only one.")
        self._store, self._settings, self._hasher = store, settings, hasher
        self._table = SiteTable(store.db)
        self._sites = self._table.load_sites() or self._derive_sites()
        self._stored_sites = list(self._sites)
        self._name_hashes = self._table.get_name_hashes()
        self._groups: dict[str | SourceReader, _InputGroup] = {}

    def get_own_hosts(self) -> set[str]:
        """Return the hosts of the stored sites, and those in any component's `own-hosts`."""
        configured_hosts = [
            str(host)
            for options in self._settings.plugins.values()
            for key, hosts in options.items()
            if key.replace("-", "_") == "own_hosts" and isinstance(hosts, list | tuple)
            for host in hosts
        ]
        own_hosts = normalize_hosts(pl.Series(configured_hosts, dtype=pl.String))
        stored_hosts = (get_confirmed_hosts(site.profile) for site in self._sites)
        return set(own_hosts.str.strip_prefix("www.")).union(*stored_hosts)

    def add_input(self, reader: SourceReader, writer: BatchWriter, profile: SiteProfile) -> None:
        """Register an input that was read without an error."""
        file_name = _normalize_file_name(reader)
        if not (group := self._groups.get(file_name or reader)):
            name_hash = self._hasher.hash_texts(pl.Series([file_name], dtype=pl.String))[0]
            group = _InputGroup(reader.source.name, name_hash, reader.source.path)
            self._groups[file_name or reader] = group
        group.source_site = group.source_site or self._find_source_site(reader, writer)
        if writer.stats.new_count or reader.checkpoint.offset:
            group.origins.append(reader.checkpoint.origin)
        if writer.stats.new_count:
            group.has_new_lines = True
            drop_rare_hosts(profile)
            group.profile.merge(profile)

    def assign_inputs(self) -> None:
        """Store each input's site. Raise WumError if none has evidence of a stored site."""
        groups = [g for g in self._groups.values() if g.has_new_lines or g.source_site]
        groups.sort(key=lambda group: -group.profile.visitor_count)
        pending_groups = self._assign_matches(groups)
        if len(pending_groups) == len(groups):
            self._refuse_unknown_site([g for g in groups if not self._is_separated_by_host(g)])
        while group := next(filter(self._is_new_site, pending_groups), None):
            pending_groups.remove(group)
            self._assign_group(group, self._create_site(group))
            pending_groups = self._assign_matches(pending_groups)
        for group in pending_groups:
            site = self._find_closest_site(group, self._sites)
            if self._settings.same_site:
                self._assign_group(group, site)
            else:  # Without evidence, the group must not make later logs match `site`.
                host = self._get_host(group, site)
                self._table.add_inputs(site, group.origins, is_provisional=True, host=host)
        if any(group.has_new_lines for group in groups):
            self._save_sites()

    def _derive_sites(self) -> list[Site]:
        """Record the hits of a store that has no site records as one site."""
        batch_table = BatchTable(self._store)
        batches = batch_table.select_batches("hit AND NOT ready_made")
        if not batches:
            return []
        site = Site(FIRST_SITE_ID, _make_placeholder_name(FIRST_SITE_ID), SiteProfile())
        hit_counts = dict(zip(batches, batch_table.get_hit_counts(batches), strict=True))
        largest_batches = sorted(batches, key=hit_counts.__getitem__)[-_MAX_DERIVATION_BATCHES:]
        for batch in dict.fromkeys(largest_batches + batches[-_MAX_DERIVATION_BATCHES:]):
            hits = batch_table.read_hits(batch)
            site.profile.merge(*extract_profiles(hits, [0, hits.height], self._hasher))
        drop_rare_hosts(site.profile)
        self._table.save_site(site)
        self._table.add_inputs(site, (batch.origin for batch in batches))
        return [site]

    def _find_source_site(self, reader: SourceReader, writer: BatchWriter) -> Site | None:
        """Return the stored site whose file `reader` resumed, or whose lines it repeated."""
        min_count = min(_MIN_STORED_LINES, writer.stats.new_count)
        counts = writer.deduplicator.match_counts.most_common()
        origins = [reader.checkpoint.origin, *(o for o, count in counts if count >= min_count)]
        site_id = next(filter(None, map(self._table.get_site_id, origins)), None)
        return next((site for site in self._sites if site.id == site_id), None)

    def _assign_matches(self, groups: list[_InputGroup]) -> list[_InputGroup]:
        """Assign the groups that match a site, and return the others.

        Each assignment extends a site's profile, so unmatched groups are compared again.
        """
        while True:
            unmatched_groups = []
            for group in groups:
                if sites := [site for site in self._sites if self._is_match(group, site)]:
                    self._assign_group(group, self._find_closest_site(group, sites))
                else:
                    unmatched_groups.append(group)
            if len(unmatched_groups) == len(groups):
                return unmatched_groups
            groups = unmatched_groups

    def _is_match(self, group: _InputGroup, site: Site) -> bool:
        if group.source_site:
            return site is group.source_site
        match = compare_profiles(group.profile, site.profile)
        if self._has_known_path(group, site):
            return match != Match.DIFFERENT
        if self._settings.add_site and site in self._stored_sites:
            return match == Match.SAME_HOST
        has_visitors = any(site.profile.visitor_count for site in self._sites)
        return match >= (Match.SAME_CONTENT if has_visitors else Match.UNKNOWN)

    def _has_known_path(self, group: _InputGroup, site: Site) -> bool:
        return (site.id, group.name_hash) in self._name_hashes

    def _find_closest_site(self, group: _InputGroup, sites: list[Site]) -> Site:
        def get_rank(site: Site) -> tuple[bool, bool, float, Match]:
            match = compare_profiles(group.profile, site.profile)
            overlap = compute_overlap(group.profile, site.profile)
            return match == Match.SAME_HOST, self._has_known_path(group, site), overlap, match

        return max(sites, key=get_rank) if len(sites) > 1 else sites[0]

    def _is_new_site(self, group: _InputGroup) -> bool:
        """Return True if the unmatched `group` differs from each site that it may belong to."""
        if self._settings.same_site:
            return not self._sites
        sites = self._sites[len(self._stored_sites) :] if self._settings.add_site else self._sites
        return all(compare_profiles(group.profile, s.profile) == Match.DIFFERENT for s in sites)

    def _create_site(self, group: _InputGroup) -> Site:
        site_id = FIRST_SITE_ID + len(self._sites)
        host = _get_main_host(group.profile.logged_hosts or get_hosts(group.profile))
        can_use_host_name = self._sites and all(site.name != host for site in self._sites)
        name = host if host and can_use_host_name else _make_placeholder_name(site_id)
        self._sites.append(site := Site(site_id, name, SiteProfile()))
        return site

    def _assign_group(self, group: _InputGroup, site: Site) -> None:
        # The URLs that only bots requested must not evict those of visitors.
        if group.profile.visitor_count or not site.profile.visitor_count:
            site.profile.merge(group.profile)
        self._table.add_inputs(
            site, group.origins, group.name_hash, host=self._get_host(group, site)
        )
        has_flag = self._settings.add_site or self._settings.same_site
        is_new_site = site not in self._stored_sites and site.id != FIRST_SITE_ID
        if is_new_site and not self._store.is_temporary:
            log.info("Stored %s as a new site, named %s.", group.label, site.name)
        elif has_flag and site in self._stored_sites:
            log.info("%s belongs to the stored site %s.", group.label, site.name)

    def _get_host(self, group: _InputGroup, site: Site) -> str | None:
        """Return the host of the hits in `group` that have no logged host."""
        file_host = find_file_host(group.path) if group.path else None
        if file_host or group.profile.has_host_field:
            return file_host
        if host := self._table.get_log_host(site, group.name_hash) or _find_own_host(group):
            return host
        # A quiet hour in a pipe has no evidence, whereas an unknown file may be a default host's.
        is_only_site = len(self._sites) == 1 and not site.profile.has_host_field
        return site.profile.get_referrer_host() if is_only_site and not group.path else None

    def _is_separated_by_host(self, group: _InputGroup) -> bool:
        """Return True if the settings keep hosts apart, and the hits of `group` have a host."""
        separates_hosts = self._settings.host or self._settings.per_host
        return bool(separates_hosts and (group.profile.has_host_field or _find_own_host(group)))

    def _refuse_unknown_site(self, groups: list[_InputGroup]) -> None:
        """Raise WumError if the unmatched `groups` have visitors, unless a flag accepts them."""
        has_flag = self._settings.add_site or self._settings.same_site
        if self._sites and groups and groups[0].profile.visitor_count and not has_flag:
            input_hosts = _format_hosts([groups[0].profile])
            stored_hosts = _format_hosts([site.profile for site in self._sites])
            raise WumError(
                f"{groups[0].label} matches no site in {self._store.path} by its lines, hosts"
                f" (input: {input_hosts}; store: {stored_hosts}) or pages. Nothing was stored."
                " If it is another site, give it its own store with --db FILE, or add it to this"
                " store with --add-site. If it is a stored site, for example after a domain move,"
                " add --same-site."
            )

    def _save_sites(self) -> None:
        # Hits from before the log format had a host belong to the host that it logs now.
        if len(self._stored_sites) < 2:
            first_site = self._sites[0]
            first_site.name = _get_main_host(first_site.profile.logged_hosts) or first_site.name
        for site in self._sites:
            self._table.save_site(site)


def _find_own_host(group: _InputGroup) -> str | None:
    """Return the host in the file's name, the referrers or a directory's name, in that order."""
    path, referrer_host = group.path, group.profile.get_referrer_host()
    if path is None:
        return referrer_host
    return find_file_host(path) or referrer_host or find_directory_host(path)


def _make_placeholder_name(site_id: int) -> str:
    return f"site-{site_id}{PLACEHOLDER_SUFFIX}"


def _normalize_file_name(reader: SourceReader) -> str | None:
    file = reader.source.path
    return ascii(remove_rotation_parts(file)) if file else None


def _get_main_host(hosts: Counter[str]) -> str | None:
    return max(hosts, key=hosts.__getitem__, default=None)


def _format_hosts(profiles: list[SiteProfile]) -> str:
    hosts = [host for profile in profiles for host, _ in get_hosts(profile).most_common()]
    return ", ".join(hosts[:3]) + ", …" * (len(hosts) > 3) or "no known host"
