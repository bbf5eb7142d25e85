"""One run per day, week or month. A period is mined again only if its cache key changes."""

from collections.abc import Generator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from wum.config.period_calendar import CalendarPeriod, Interval, PeriodCalendar
from wum.config.settings import Settings
from wum.errors import MissingRunError, WumError
from wum.output.console import format_count, log, show_progress
from wum.partitions.time_range import TimeRange, add_margin, is_in_range
from wum.pipeline.filtering import open_filtered_partitions
from wum.pipeline.fitting import Fitter
from wum.pipeline.outliers import find_traffic_span
from wum.pipeline.plan import Plan
from wum.pipeline.recorded_settings import get_recorded_settings
from wum.pipeline.run import RunPeriod, compute_run, run_pipeline
from wum.plugin.run import About, Run
from wum.store.database import Store
from wum.store.hosts import open_batch_table
from wum.store.retention import get_retention_cutoff
from wum.store.runs import RunTable, Scope, compute_digest

_MIN_FITTING_HITS = 1_000_000
_MAX_UNCOVERED_FRACTION = 0.05
"""A period is partial if the log misses more than this fraction at either end."""


def run_periodic_pipeline(
    store: Store, settings: Settings, plan: Plan, output: Path
) -> Generator[tuple[str, Run, list[str]]]:
    """Update the series of `output`, and yield each period's cache key, its run and all names.

    The periods come oldest first. At most two consecutive runs are in memory at a time.
    """
    runs = RunTable(store, Scope.from_settings(settings))
    calendar = PeriodCalendar(str(settings.every), ZoneInfo(settings.timezone))
    hourly_hits = _count_hits_by_hour(store, settings)
    fitter = _fit_lasting_decisions(store, settings, plan, hourly_hits)
    plugin_keys = {
        name: registration.cache_key for name, registration in plan.registrations.items()
    }
    recorded_settings = get_recorded_settings(settings, store)
    configuration = [recorded_settings, plugin_keys, fitter.get_fixed_options()]
    span = find_traffic_span(store, settings, plan, fitter, calendar, hourly_hits)
    cutoff = get_retention_cutoff(store)
    periods = _list_periods(calendar, span, hourly_hits, settings.time_range, cutoff)
    runs.assign_series(calendar.unit, output, recorded_settings)
    records = runs.get_series(calendar.unit, output)
    for name, record in list(records.items()):
        if not record.is_pruned and _is_outlying(runs.get_run(record.id).about, span):
            runs.remove_run(records.pop(name).id)

    period_names, mined_count = sorted(records.keys() | periods.keys()), 0
    previous_run: Run | None = None
    previous_key = ""
    with show_progress("Mining", len(period_names)) as advance_progress:
        for name in period_names:
            stored, period = records.get(name), periods.get(name)
            cache_key, run = (stored.cache_key, runs.get_run(stored.id)) if stored else ("", None)
            would_lose_sessions = stored and stored.is_pruned and run and run.about.sessions
            if period and not would_lose_sessions:
                loaded_range = add_margin(period.time_range)
                inputs = [configuration, fitter.history.find_late_batch(plan.filters, loaded_range)]
                expected_key = _compute_cache_key(period, hourly_hits, inputs, previous_key)
                if cache_key != expected_key:
                    cache_key = expected_key
                    period = _link_previous_run(replace(period, cache_key=cache_key), previous_run)
                    run = run_pipeline(store, settings, plan, period, fitter.copy_for_next_period())
                    mined_count += 1
            if run is not None:
                yield cache_key, run, period_names
                previous_key, previous_run = cache_key, run
                fitter.add_earlier_pages(run.tables["pages"])
            advance_progress(1)
    log.info("Mined %s of %s.", f"{mined_count:,}", format_count(len(period_names), calendar.unit))


def compute_period_run(store: Store, settings: Settings, plan: Plan, period: CalendarPeriod) -> Run:
    """Return the run of one `period`, compared with the previous one, without storing either."""
    hourly_hits, calendar = _count_hits_by_hour(store, settings), period.calendar
    fitter = _fit_lasting_decisions(store, settings, plan, hourly_hits)
    span = find_traffic_span(store, settings, plan, fitter, calendar, hourly_hits)
    time_range = period.previous.bounds[0], period.bounds[1]
    periods = _list_periods(calendar, span, hourly_hits, time_range, get_retention_cutoff(store))
    if period.name not in periods:
        message = f"the store has no hits{f' of {settings.host}' * bool(settings.host)}"
        dates = [f"{time.astimezone(calendar.timezone):%Y-%m-%d}" for time in span or ()]
        raise MissingRunError(
            f"{message} in {period.name}." + f" They are from {' to '.join(dates)}." * bool(dates)
        )
    previous_run = None
    if previous_period := periods.get(period.previous.name):
        period_fitter = fitter.copy_for_next_period()
        previous_run = compute_run(store, settings, plan, previous_period, period_fitter)
        fitter.add_earlier_pages(previous_run.tables["pages"])
    run_period = _link_previous_run(periods[period.name], previous_run)
    return compute_run(store, settings, plan, run_period, fitter.copy_for_next_period())


def _count_hits_by_hour(store: Store, settings: Settings) -> pl.DataFrame:
    batches = open_batch_table(store, settings.host)
    if batches.holds_ready_made_sessions():
        raise WumError("ready-made sessions have no times, so they cannot be split into periods")
    return batches.count_hits_by_hour()


def _link_previous_run(period: RunPeriod, run: Run | None) -> RunPeriod:
    is_adjacent = run is not None and run.about.until == period.time_range[0]
    return replace(period, previous_run=run) if is_adjacent else period


def _compute_cache_key(
    period: RunPeriod, hourly_hits: pl.DataFrame, other_inputs: object, previous_key: str | None
) -> str:
    """Return a digest of the inputs of `period`, joined to the digest in `previous_key`.

    A run is compared with the previous one, so it is stale if either digest changes.
    """
    is_loaded = is_in_range(pl.col("hour"), add_margin(period.time_range))
    hit_counts = hourly_hits.filter(is_loaded).to_numpy().tolist()
    inputs = [period.name, hit_counts, period.is_partial, other_inputs]
    return f"{compute_digest(inputs)}-{str(previous_key).partition('-')[0]}"


def _fit_lasting_decisions(
    store: Store, settings: Settings, plan: Plan, hourly_hits: pl.DataFrame
) -> Fitter:
    """Make the lasting decisions from the latest hits, so that all periods share them."""
    fitter, filters = Fitter(store, settings, plan), plan.hit_filters
    # Filters after the last one that needs a decision do not affect any decision.
    while filters and not fitter.needs_lasting_decision(filters[-1]):
        filters = filters[:-1]
    if filters:
        fitting_plan = replace(plan.disable_cleaning(), hit_filters=filters)
        has_min_hits = pl.col("hits").cum_sum(reverse=True) >= _MIN_FITTING_HITS
        start_hours = hourly_hits.filter(has_min_hits)["hour"]
        since = start_hours[-1] if len(start_hours) else None
        with open_filtered_partitions(store, settings, fitting_plan, (since, None), fitter):
            fitter.save_decisions()
    return fitter


def _list_periods(
    calendar: PeriodCalendar,
    span: Interval | None,
    hourly_hits: pl.DataFrame,
    requested_range: TimeRange,
    retention_cutoff: datetime | None,
) -> dict[str, RunPeriod]:
    """Return, by name, the periods that have hits and the first empty period of each gap."""
    if span is None:
        return {}
    starts, periods = calendar.list_starts(span, hourly_hits["hour"]), {}
    requested_since, requested_until = requested_range
    for start in sorted({*starts, *map(calendar.get_next_start, starts[:-1])}):
        name, (since, until) = calendar.format_name(start), calendar.get_bounds(start)
        if until > (requested_since or since) and since < (requested_until or until):
            tolerance = (until - since) * _MAX_UNCOVERED_FRACTION
            first_time, last_time = retention_cutoff or span[0], span[1]
            is_partial = first_time > since + tolerance or last_time < until - tolerance
            periods[name] = RunPeriod((since, until), name, is_partial)
    return periods


def _is_outlying(about: About, span: Interval | None) -> bool:
    """Return True for a period that has no sessions and lies outside `span`."""
    since, until = about.since, about.until
    is_outside = span and since and until and (since > span[1] or until <= span[0])
    return bool(is_outside) and not about.sessions
