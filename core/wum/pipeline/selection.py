"""Selecting the stored run that a command reads, by `host`, `segment` and `period`."""

from dataclasses import replace
from functools import cache

from wum.config.settings import Settings
from wum.errors import MissingRunError, SettingsError
from wum.output.console import log
from wum.pipeline.recorded_settings import get_recorded_settings
from wum.plugin.run import Run
from wum.store.database import Store
from wum.store.runs import (
    RunRecord,
    RunTable,
    Scope,
    compute_digest,
    list_mined_hosts,
    list_scopes,
    select_newest_whole_period,
)


def select_run_id(store: Store, settings: Settings, or_whole_site: bool = False) -> int | None:
    """Return the id of the run that `settings` select, or None if no series has their `period`.

    Without `period`, that is the run of the scope that was mined last. If that run is part of a
    series, it is the newest whole period, since late lines may cause any period to be mined last.
    `or_whole_site` also accepts a run without a segment, for a caller that applies the segment.
    """
    if settings.per_host:
        hosts = ", ".join(sorted(list_mined_hosts(store))) or "none"
        raise SettingsError(f"per-host is set, so select a run with --host. Choices: {hosts}")
    scope = Scope.from_settings(settings)
    scopes = {scope, replace(scope, segment="")} if or_whole_site else {scope}
    records = [record for each in scopes for record in RunTable(store, each).list_records()]

    def is_foreign(record: RunRecord) -> bool:
        """Return True for a run of another config file, unless that has the same settings."""
        return record.has_other_config and record.series != get_own_series()

    get_own_series = cache(lambda: compute_digest(get_recorded_settings(settings, store)))
    records.sort(key=lambda record: (is_foreign(record), -record.id))
    if period := settings.calendar_period:
        return next((record.id for record in records if record.period == period.name), None)
    if not records:
        raise MissingRunError(_describe_missing_run(store, scope))
    if not records[0].period:
        return records[0].id
    last = next((r for r in records if r.period and r.unit == settings.every), records[0])
    series = [
        record for record in records if (record.series, record.unit) == (last.series, last.unit)
    ]
    return select_newest_whole_period(series).id


def require_run_id(store: Store, settings: Settings) -> int:
    """Like `select_run_id`, for a caller that needs a stored run."""
    if run_id := select_run_id(store, settings):
        return run_id
    raise MissingRunError(f"no series has the period {settings.period}. Run: wum report --every …")


def log_period(run: Run) -> Run:
    """Name the period of the selected `run`, if it has one, and return `run`."""
    if (about := run.about).period:
        host_clause = f" of {about.host}" if about.host else ""
        log.info("Using %s%s%s.", about.period, host_clause, ", which is partial" * about.partial)
    return run


def _describe_missing_run(store: Store, scope: Scope) -> str:
    command = f"wum mine {scope.format_flags()}".strip()
    if other_scopes := list_scopes(store):
        choices = "; ".join(other.format_flags() or "neither flag" for other in other_scopes)
        return (
            f"nothing has been mined for {scope.format_flags() or 'all hosts and sessions'}."
            f" Select a stored run ({choices}), or run: {command}"
        )
    return f"nothing has been mined yet. Run: {command}"
