"""What `wum alerts` has reported for one host. It holds keys and times, and no URL."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Self

from pydantic import BaseModel

from wum.plugin.alerts import Alert
from wum.plugin.highlights import Highlight
from wum.store.database import Store

_LOOKBACK = timedelta(days=7)
_RETENTION = timedelta(days=365)


class _Episode(BaseModel):
    last: datetime
    until: datetime
    """A recurrence up to this time belongs to the episode."""


class AlertState(BaseModel):
    checked_at: datetime | None = None
    """The clock time of the last check."""
    checked_until: datetime | None = None
    """The time of the newest page view that a check has seen."""
    episodes: dict[str, _Episode] = {}
    """The latest reported episode of each alert's key."""
    failure_keys: list[str] = []
    """The keys of the failure highlights at the last check."""

    @classmethod
    def load(cls, store: Store, scope_name: str) -> Self:
        return cls.model_validate_json(store.get_metadata(f"alerts {scope_name}") or "{}")

    def save(self, store: Store, scope_name: str) -> None:
        store.set_metadata(f"alerts {scope_name}", self.model_dump_json())

    def get_horizon(self, data_end: datetime) -> datetime:
        """Return the time before which a fault is no news. The margin allows for late lines."""
        return min(self.checked_until or data_end, data_end) - _LOOKBACK

    def record_alerts(self, alerts: Iterable[Alert], horizon: datetime) -> list[Alert]:
        """Record the `alerts` that reach `horizon`, and return those that begin an episode."""
        new_alerts = []
        for alert in sorted(alerts, key=lambda alert: alert.last):
            episode = self.episodes.get(alert.key)
            if alert.last < horizon or (episode and alert.last < episode.last):
                continue
            if not episode or alert.first > episode.until:
                new_alerts.append(alert)
            self.episodes[alert.key] = _Episode(last=alert.last, until=alert.last + alert.timeout)
        self.episodes = {
            key: episode
            for key, episode in self.episodes.items()
            if episode.until > horizon - _RETENTION
        }
        return new_alerts

    def record_failures(self, highlights: Iterable[Highlight]) -> list[Highlight]:
        """Record the current `highlights`, and return those that the last check did not have."""
        highlights_by_key = {highlight.key: highlight for highlight in highlights}
        known_keys, self.failure_keys = set(self.failure_keys), list(highlights_by_key)
        return [item for key, item in highlights_by_key.items() if key not in known_keys]
