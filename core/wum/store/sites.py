"""The sites in a store: the profile that identifies each, and the inputs that belong to it."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from sqlite_utils import Database

from wum.config.host_names import parse_host_name

FIRST_SITE_ID = 1
PLACEHOLDER_SUFFIX = ".invalid"
"""Ends the name of a site whose host is unknown."""
MAX_PROFILE_ENTRIES = 4000
"""The limit on each counter of a stored profile, which outlives a prune."""

_MIN_MAIN_HOST_SHARE = 0.9
_COUNTER_NAMES = ("logged_hosts", "referrer_hosts", "features")


@dataclass
class SiteProfile:
    """Evidence of which site served some hits. Values are client counts, summed over blocks."""

    logged_hosts: Counter[str] = field(default_factory=Counter)
    referrer_hosts: Counter[str] = field(default_factory=Counter)
    """Referrer hosts that were identified as internal."""
    features: Counter[int] = field(default_factory=Counter)
    """Keyed hashes of site-specific pages, and of URLs with their approximate response size."""
    visitor_count: int = 0
    """The number of clients that browsed the site, as opposed to crawling or probing it."""

    def merge(self, other: "SiteProfile") -> None:
        """Add `other`. The least recently added keys are evicted, so a profile follows its site."""
        self.visitor_count += other.visitor_count
        for name in _COUNTER_NAMES:
            counter = getattr(self, name)
            for key, count in getattr(other, name).items():
                counter[key] = counter.pop(key, 0) + count
            for key in list(islice(counter, max(0, len(counter) - MAX_PROFILE_ENTRIES))):
                del counter[key]

    @property
    def has_host_field(self) -> bool:
        """Whether the lines log a host. Otherwise only requests for absolute URLs have one."""
        return 2 * self.logged_hosts.total() > self.visitor_count

    def get_referrer_host(self) -> str | None:
        """Return the host that nearly all internal referrers name, if there is one."""
        for host, client_count in self.referrer_hosts.most_common(1):
            if client_count >= _MIN_MAIN_HOST_SHARE * self.referrer_hosts.total():
                return parse_host_name(host)
        return None

    def to_json(self) -> str:
        counters = {name: list(getattr(self, name).items()) for name in _COUNTER_NAMES}
        return json.dumps(counters | {"visitor_count": self.visitor_count})

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        counters = {name: Counter(dict(values[name])) for name in _COUNTER_NAMES}
        return cls(**counters, visitor_count=values["visitor_count"])


@dataclass(eq=False)
class Site:
    id: int
    name: str
    """The host of the site's hits that have no logged host, if the store has several sites."""
    profile: SiteProfile


class SiteTable:
    def __init__(self, db: Database) -> None:
        self._db = db

    def load_sites(self) -> list[Site]:
        rows = self._db.execute("SELECT id, name, profile FROM sites ORDER BY id")
        return [Site(site_id, name, SiteProfile.from_json(text)) for site_id, name, text in rows]

    def save_site(self, site: Site) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO sites VALUES (?, ?, ?)",
            [site.id, site.name, site.profile.to_json()],
        )

    def add_inputs(
        self,
        site: Site,
        origins: Iterable[int],
        name_hash: int | None = None,
        is_provisional: bool = False,
        host: str | None = None,
    ) -> None:
        """Assign `origins` to `site`. A later call replaces only a provisional assignment."""
        self._db.conn.executemany(
            "INSERT INTO site_inputs VALUES (?, ?, ?, ?, ?) ON CONFLICT (origin) DO UPDATE SET"
            " site = iif(is_provisional, excluded.site, site),"
            " name_hash = coalesce(name_hash, excluded.name_hash),"
            " host = coalesce(host, excluded.host),"
            " is_provisional = is_provisional AND excluded.is_provisional",
            [(origin, site.id, name_hash, is_provisional, host) for origin in origins],
        )

    def get_site_id(self, origin: int) -> int | None:
        """Return the site of `origin`, or None if it has none or only a provisional one."""
        query = "SELECT site FROM site_inputs WHERE origin = ? AND NOT is_provisional"
        return next((site_id for (site_id,) in self._db.execute(query, [origin])), None)

    def get_name_hashes(self) -> set[tuple[int, int]]:
        """Return each pair of a site id and the name hash of one of its inputs."""
        query = "SELECT DISTINCT site, name_hash FROM site_inputs WHERE name_hash IS NOT NULL"
        return set(self._db.execute(query))

    def get_log_host(self, site: Site, name_hash: int | None) -> str | None:
        """Return the host of the earlier inputs of `site` that have `name_hash`."""
        query = "SELECT min(host) FROM site_inputs WHERE site = ? AND name_hash = ?"
        host: str | None = self._db.execute(query, [site.id, name_hash]).fetchone()[0]
        return host

    def get_hosts_by_origin(self) -> dict[int, str]:
        """Return the host of each origin's hits that have no logged host, if they have one.

        That is the input's own host, or else that of its confirmed site, if that logs no hosts.
        """
        site_hosts: dict[int | None, str | None] = {
            site.id: site.profile.get_referrer_host() or parse_host_name(site.name)
            for site in self.load_sites()
            if not site.profile.has_host_field
        }
        rows = self._db.execute(
            "SELECT origin, host, iif(is_provisional, NULL, site) FROM site_inputs"
        )
        hosts = {origin: host or site_hosts.get(site_id) for origin, host, site_id in rows}
        return {origin: host for origin, host in hosts.items() if host}

    def get_single_host_origins(self) -> set[int]:
        """Return the origins whose own host applies to every hit, as their site logs no hosts."""
        site_ids = {site.id for site in self.load_sites() if not site.profile.has_host_field}
        query = "SELECT origin, site FROM site_inputs WHERE host NOT NULL AND NOT is_provisional"
        return {origin for origin, site_id in self._db.execute(query) if site_id in site_ids}

    def get_site_names_by_origin(self) -> dict[int, str]:
        """Return each origin's site name. The result is empty for a single-site store."""
        if self._db.table("sites").count < 2:
            return {}
        query = "SELECT origin, name FROM site_inputs JOIN sites ON sites.id = site"
        return dict(self._db.execute(query))
