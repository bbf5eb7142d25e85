"""Collecting the new alerts of each host from its stored runs and hits."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from wum.alerts.messages import build_alert_table
from wum.alerts.state import AlertState
from wum.alerts.stopped_logs import list_gap_alerts
from wum.config.settings import Settings
from wum.output.console import log
from wum.pipeline.selection import require_run_id
from wum.plugin.alerts import Alert
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.highlights import HIGHLIGHTS, Highlight
from wum.plugin.registry import ANALYSES, Registry
from wum.plugin.run import Run
from wum.plugin.stages import Analysis
from wum.store.database import Store
from wum.store.hit_batches import BatchTable
from wum.store.hosts import open_batch_table
from wum.store.runs import RunTable, Scope, list_scopes

_REFERENCE_DURATION = timedelta(weeks=10)
"""Analyses also receive the runs of this time before the horizon."""
_MAX_LIVE_LOG_AGE = timedelta(days=30)


def list_checked_hosts(store: Store, settings: Settings) -> list[str]:
    """Return `host`, or else all mined hosts if `per_host` is set or a host was mined last."""
    if settings.host:
        return [settings.host]
    (last_host,) = store.db.execute("SELECT (SELECT host FROM runs ORDER BY id DESC)").fetchone()
    if not (settings.per_host or last_host):
        return []
    segment = Scope.from_settings(settings).segment
    return [scope.host for scope in list_scopes(store) if scope.host and scope.segment == segment]


def load_series(store: Store, settings: Settings) -> list[Run]:
    """Return the selected run or, if it is a period, all periods of its series in order."""
    run_id = require_run_id(store, settings.model_copy(update={"period": None}))
    runs = RunTable(store, Scope.from_settings(settings))
    records = runs.list_records()
    (selected,) = (record for record in records if record.id == run_id)
    if not selected.period:
        return [runs.get_run(run_id)]
    series = [r for r in records if (r.series, r.unit) == (selected.series, selected.unit)]
    return [runs.get_run(r.id) for r in sorted(series, key=lambda r: str(r.period))]


def record_new_alerts(
    store: Store,
    settings: Settings,
    registry: Registry,
    series: Sequence[Run],
    dry_run: bool = False,
) -> pl.DataFrame:
    """Return the alerts that are new in `series`, and record them. Call it in a transaction.

    `series` is one run, or the periods of a series in order.
    """
    now, scope_name = datetime.now(UTC), Scope.from_settings(settings).format_flags()
    state = AlertState.load(store, scope_name)
    view_times = [min(run.about.last, now) for run in series if run.about.last]
    data_end = max(view_times, default=now).astimezone(UTC)
    horizon = state.get_horizon(data_end)
    runs = [
        run
        for run in series
        if (run.about.until or now) > horizon - _REFERENCE_DURATION or run is series[-1]
    ]
    analyses = list(_create_analyses(registry, runs[-1]))
    alerts = [
        *_list_analysis_alerts(analyses, runs),
        *_list_log_alerts(store, settings, state, now),
    ]
    new_alerts = [
        *state.record_alerts(alerts, horizon),
        *state.record_failures(_list_failures(analyses, runs)),
    ]
    state.checked_at, state.checked_until = now, data_end
    if not dry_run:
        state.save(store, scope_name)
    return build_alert_table(new_alerts, runs)


def _create_analyses(registry: Registry, run: Run) -> Iterator[Analysis]:
    """Yield the analyses that made `run`, which flags of another command may have selected."""
    for name in run.about.settings["analyses"]:
        if name in registry.get_classes(ANALYSES):
            yield registry.create_component(ANALYSES, name)
        else:
            log.warning("The analysis %s is not loaded, so only its highlights can alert.", name)


def _list_analysis_alerts(analyses: Sequence[Analysis], runs: Sequence[Run]) -> list[Alert]:
    alerts: list[Alert] = []
    for analysis in analyses:
        with attribute_errors(analysis):
            alerts += map(Alert.model_validate, analysis.list_alerts(runs))
    return alerts


def _list_failures(analyses: Sequence[Analysis], runs: Sequence[Run]) -> Iterator[Highlight]:
    """Yield the current failure highlights, except of the kinds that `list_alerts` covers.

    A period that has only begun may not show a fault yet, so the one before it counts too.
    """
    covered_kinds = {kind for analysis in analyses for kind in analysis.alert_kinds}
    for run in runs[-2:] if runs[-1].about.partial else runs[-1:]:
        failures = run.tables[HIGHLIGHTS].filter(level="failure") if HIGHLIGHTS in run else None
        for row in [] if failures is None else failures.drop("key").to_dicts():
            if row["kind"] not in covered_kinds:
                yield Highlight(**row)


def _list_log_alerts(
    store: Store, settings: Settings, state: AlertState, now: datetime
) -> Iterator[Alert]:
    """Yield the gaps in the log. The time in an archive of old logs ends with its newest hit."""
    store_hours = BatchTable(store).count_hits_by_hour()["hour"]
    host_hours = open_batch_table(store, settings.host).count_hits_by_hour()["hour"]
    newest_hour = max(store_hours.filter(store_hours <= now).tail(1), default=now)
    is_live = newest_hour > (state.checked_at or now) - _MAX_LIVE_LOG_AGE
    hours = host_hours.filter(host_hours <= now).to_list()
    return list_gap_alerts(hours, now if is_live else newest_hour, settings.max_log_gap)
