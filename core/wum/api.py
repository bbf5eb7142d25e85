"""The Python API: a Workspace has a method for each command."""

import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, cast
from urllib.parse import quote

import polars as pl

from wum.alerts.detection import list_checked_hosts, load_series, record_new_alerts
from wum.columnar.threads import threaded
from wum.config.defaults import FRAME_PARSER, SESSION_LIST_PARSER
from wum.config.period_calendar import CalendarPeriod
from wum.config.settings import Settings
from wum.errors import MissingRunError, SettingsError, WumError
from wum.ingest.check import Diagnosis, check_source
from wum.ingest.line_spool import LineSpool
from wum.ingest.log_detection import refuse_log_as_output
from wum.ingest.pipeline import ingest_logs
from wum.ingest.sites.hosts import list_hosts, require_host, update_host_index
from wum.ingest.sources import Log, find_sources
from wum.ingest.writer import IngestStats
from wum.output.console import format_count, log, show_progress
from wum.output.exporter import Exporter
from wum.output.reports import ReportWriter
from wum.partitions.hit_loader import BatchGroup, iterate_batch_groups
from wum.partitions.time_range import is_in_range
from wum.paths.pattern import PathPattern, Paths
from wum.pipeline.comparison import compare_periods, resolve_periods
from wum.pipeline.events import iterate_events
from wum.pipeline.fitting import Fitter
from wum.pipeline.line_selection import select_lines
from wum.pipeline.periodic import compute_period_run, run_periodic_pipeline
from wum.pipeline.plan import Plan
from wum.pipeline.preview import Preview, preview_filter
from wum.pipeline.pruning import apply_retention, prune_store
from wum.pipeline.ready_made import GAP_TOKEN
from wum.pipeline.run import RunPeriod, run_pipeline
from wum.pipeline.segments import match_segment, restrict_run
from wum.pipeline.selection import log_period, require_run_id, select_run_id
from wum.pipeline.summary import format_summary
from wum.plugin.registry import FILTERS, PREDICTORS, Registry
from wum.plugin.run import Run
from wum.plugin.schemas import EXPORTED, extend_schema
from wum.prediction.evaluation import Evaluation, evaluate_predictors
from wum.prediction.model import Model
from wum.prediction.model_cache import load_or_train_model
from wum.prediction.speculation import build_speculation_rules
from wum.store.database import IN_MEMORY_PATH, Store
from wum.store.extra_columns import get_extra_columns
from wum.store.hosts import HostIndex, open_batch_table
from wum.store.runs import RunTable

_EXPORT_CHUNK_HITS = 100_000


class Workspace:
    """A store with its settings and plugin registry.

    Keyword arguments are settings, and override those in the config file. `extra_plugins` are
    modules or objects with hooks, or component classes.
    """

    def __init__(
        self,
        config: str | Path | None = None,
        extra_plugins: Iterable[object] = (),
        **settings: Any,
    ) -> None:
        self.settings = Settings.load(Path(config) if config else None, **settings)
        self.registry = Registry(self.settings, *extra_plugins)
        self.settings = self.registry.remove_hidden_defaults(self.settings)
        self.store = Store(self.settings.db)
        self.plan = Plan.from_settings(self.settings, self.registry, self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def run(self, *logs: Log) -> None:
        """Ingest, mine and report, and then prune if `older_than` is set."""
        report_writer = ReportWriter(self.settings, self.registry)
        match_segment(self.settings.segment, self.plan.attributes)  # Raises for an unknown name.
        self.ingest(*logs)
        for run in self._write_reports(report_writer, should_mine=True):
            log.info("%s", format_summary(run, self.plan))
        apply_retention(self.store, self.settings, self.list_hosts() if self.settings.host else [])

    def ingest(self, *logs: Log) -> IngestStats:
        """Store the new lines of files, directories, globs or binary streams."""
        return ingest_logs(logs, self.store, self.settings, self.registry)

    def list_hosts(self) -> list[str]:
        """Return the hosts that `per_host` reports on, in alphabetical order."""
        with self.store.read_transaction():
            is_indexed = not HostIndex(self.store).find_missing_batches()
        with self.store.read_transaction() if is_indexed else self.store.update_transaction():
            if not is_indexed:
                update_host_index(self.store)
            return list_hosts(self.store)

    def select_host(self, host: str) -> Self:
        """Return a workspace for `host` alone, which shares this one's store and plugins."""
        workspace = copy(self)
        workspace.settings = self.settings.select_host(str(Settings.load(host=host).host))
        return workspace

    def mine(self) -> Run:
        """Compute and store the sessions, rules and findings of the stored hits.

        With `per_host`, mine each host, and return the run that has the most sessions.
        """
        if self.settings.per_host:
            runs = (self.select_host(host).mine() for host in self._require_hosts())
            return max(runs, key=lambda run: run.about.sessions)
        run = self._run_pipeline()
        host_prefix = f"{run.about.host}: " if run.about.host else ""
        log.info("%s%s", host_prefix, " ".join(run.about.notes))
        return run

    def _require_hosts(self) -> list[str]:
        if hosts := self.list_hosts():
            return hosts
        raise WumError(
            f"{self.store.path} has no host that people visited. Log the host, or put it in each"
            " file's name, as in shop.example.access.log."
        )

    @contextmanager
    def _mining_transaction(self) -> Iterator[None]:
        """Hold a write transaction in which the hits of `host`, if it is set, are indexed."""
        with self.store.update_transaction():
            if host := self.settings.host:
                update_host_index(self.store)
                require_host(self.store, host)
            yield

    def _run_pipeline(self) -> Run:
        settings, store = self.settings, self.store
        with self._mining_transaction(), show_progress("Mining"):
            fitter = Fitter(store, settings, self.plan)
            return run_pipeline(store, settings, self.plan, RunPeriod(settings.time_range), fitter)

    def _compute_period_run(self, period: CalendarPeriod) -> Run:
        with self._mining_transaction(), show_progress("Mining"):
            return compute_period_run(self.store, self.settings, self.plan, period)

    def latest(self) -> Run:
        """Return the run that `host`, `segment` and `period` select, with lazily loaded tables.

        That is the run that was mined last or, in a series, the newest whole period.
        """
        with self._open_run() as run:
            return run

    @contextmanager
    def _open_run(self, or_whole_site: bool = False) -> Iterator[Run]:
        """Yield the selected run in a read transaction. Mine a `period` that no series has."""
        with self.store.read_transaction():
            if run_id := select_run_id(self.store, self.settings, or_whole_site):
                yield log_period(RunTable(self.store).get_run(run_id))
                return
        period = cast(CalendarPeriod, self.settings.calendar_period)
        yield log_period(self._compute_period_run(period))

    def report(self) -> None:
        """Write the `latest` run to `output`. With `every`, mine and write each stale period."""
        report_writer = ReportWriter(self.settings, self.registry)
        self._write_reports(report_writer, should_mine=False)

    def _write_reports(self, report_writer: ReportWriter, should_mine: bool) -> list[Run]:
        """Write the reports, and return the run or newest whole period of each host."""
        if self.settings.per_host:
            return self._write_host_reports(report_writer, should_mine)
        if self.settings.every:
            output = report_writer.index_path
            series = run_periodic_pipeline(self.store, self.settings, self.plan, output)
            with self._mining_transaction(), closing(series):
                report_writer.write_series(series, self.store)
            latest_run = report_writer.get_latest_run(self.store)
            return [] if latest_run is None else [latest_run]
        if should_mine:
            period = self.settings.calendar_period
            run = self._compute_period_run(period) if period else self._run_pipeline()
            report_writer.write(report_writer.render(run))
            return [run]
        with self._open_run() as run:
            report_writer.write(report_writer.render(run))
        return [run]

    def _write_host_reports(self, report_writer: ReportWriter, should_mine: bool) -> list[Run]:
        # A host that is named like the index file cannot have a directory.
        hosts = [host for host in self._require_hosts() if host != report_writer.index_path.name]
        host_writers = {host: report_writer.select_host(host) for host in hosts}
        runs: list[Run] = []
        errors: dict[str, MissingRunError] = {}
        for host, host_writer in host_writers.items():
            try:
                runs += self.select_host(host)._write_reports(host_writer, should_mine)
            except MissingRunError as error:
                errors[host] = error
        if errors and not runs:
            raise next(iter(errors.values()))
        for host, host_error in errors.items():
            log.warning("No report for %s: %s", host, host_error)
        report_writer.write_host_index(runs)
        return runs

    def alerts(
        self, send: Callable[[pl.DataFrame], object] | None = None, dry_run: bool = False
    ) -> pl.DataFrame:
        """Return the faults that are new since the last call, and record them unless `dry_run`.

        If there are any, `send` is called with them first. If it raises, they stay new.
        """
        store = self.store
        if hosts := list_checked_hosts(store, self.settings):
            self.list_hosts()  # Indexes the hits that were ingested since the last run.
        with store.read_transaction() if dry_run else store.update_transaction():
            alerts = pl.concat(
                record_new_alerts(
                    store, settings, self.registry, load_series(store, settings), dry_run
                )
                for settings in [*map(self.settings.select_host, hosts)] or [self.settings]
            )
            if send and len(alerts):
                send(alerts)
        return alerts

    def hits(self) -> Iterator[pl.DataFrame]:
        """Iterate over frames of the stored hits, or of those of `host` and `period`."""
        settings, period = self.settings, self.settings.calendar_period
        batches = open_batch_table(self.store, settings.host)
        schema = extend_schema(EXPORTED, get_extra_columns(self.store, settings.extra_fields))
        if not (stored_batches := batches.find_between(*period.bounds if period else (None, None))):
            return iter([pl.DataFrame(schema=schema)])

        def decode_group(group: BatchGroup) -> pl.DataFrame:
            hits = group.decode_hits(settings.visitor).to_frame(schema)
            return hits.filter(is_in_range(pl.col("time"), period.bounds)) if period else hits

        groups = iterate_batch_groups(batches, stored_batches, _EXPORT_CHUNK_HITS)
        return threaded(decode_group, groups)

    def table(self, name: str) -> pl.DataFrame:
        """Return the rows that `export(name)` would write."""
        with self._open_rows(Exporter(self.settings), name) as rows:
            return pl.concat(rows)

    def export(self, name: str) -> None:
        """Write the hits, the page views (`events`) or a table of the `latest` run."""
        refuse_log_as_output(self.settings.export_to, self.settings, self.registry)
        exporter = Exporter(self.settings)
        with self._open_rows(exporter, name) as rows:
            exporter.write(rows)

    @contextmanager
    def _open_rows(self, exporter: Exporter, name: str) -> Iterator[Iterator[pl.DataFrame]]:
        streams: dict[str, Callable[[], Iterable[pl.DataFrame]]] = {
            "hits": self.hits,
            "events": lambda: iterate_events(self.store, self.settings, self.plan),
        }
        if name in streams:
            with self.store.read_transaction():
                yield exporter.limit_rows(self._warn_of_missing_host(streams[name]()))
            return
        with self._open_run() as run:
            if name == "speculation-rules":
                yield exporter.limit_rows([build_speculation_rules(run, self.settings)])
            else:
                yield exporter.select_rows(run, name)

    def _warn_of_missing_host(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        row_count = 0
        for frame in frames:
            row_count += len(frame)
            yield frame
        if self.settings.host and not row_count:
            period = self.settings.calendar_period
            period_clause = f" in {period.name}" if period else ""
            log.warning("No row%s has the host %s.", period_clause, self.settings.host)

    def paths(self, pattern: str) -> Paths:
        """Return up to `limit` paths of the latest run that match `pattern`, and its funnel."""
        path_pattern = PathPattern(pattern)
        with self._open_run(or_whole_site=True) as selected_run:
            run = restrict_run(selected_run, self.settings.segment)
            paths = path_pattern.paths(run, self.settings.limit)
            pruned_count = selected_run.about.sessions - len(selected_run.tables["sessions"])
        if pruned_count:
            log.warning("That run has lost %s to pruning.", format_count(pruned_count, "session"))
        sessions_text = format_count(run.about.sessions, "session")
        if segment := dict.fromkeys(
            [*run.about.settings.get("segment", []), *self.settings.segment]
        ):
            sessions_text += f" with {', '.join(segment)}"
        log.info("Matched %s of %s.", f"{paths.funnel['sessions'][-1]:,}", sessions_text)
        return paths

    def compare(
        self,
        at: str | date | None = None,
        *,
        days: int | None = None,
        before: str | None = None,
        after: str | None = None,
        goal: str | None = None,
        pattern: str | None = None,
    ) -> pl.DataFrame:
        """Return a verdict on each measure of the site, or on one `goal` or `pattern`.

        The periods are up to `days` on each side of `at`, or else the ranges `before` and `after`,
        each written as `2024-01-01..2024-01-28`. They must be in the latest run.
        """
        with self._open_run() as run:
            periods = resolve_periods(at, before, after, days, run.about.settings["timezone"])
            for warning in run.about.warnings:
                log.warning("%s", warning)
            return compare_periods(run, self.plan.analyses, periods, goal, pattern)

    def model(self) -> Model:
        """Return the `predictor`'s model of the latest run, training it if none is stored."""
        get_run_id = partial(require_run_id, self.store, self.settings)
        return load_or_train_model(self.store, self.registry, self.settings.predictor, get_run_id)

    def evaluate(self) -> Evaluation:
        """Train `predictor` and `baselines` on the earlier sessions, and score the later ones."""
        predictor_names = dict.fromkeys([self.settings.predictor, *self.settings.baselines])
        predictors = [self.registry.create_component(PREDICTORS, name) for name in predictor_names]
        with self._open_run() as run, show_progress("Evaluating"):
            return evaluate_predictors(run, predictors)

    def preview(self, name: str) -> Preview:
        """Return the effect of adding the filter `name`, without changing the store."""
        component = self.registry.create_component(FILTERS, name)
        overrides = {
            "add_filter": [*self.settings.add_filter, name],
            "skip_filter": [skipped for skipped in self.settings.skip_filter if skipped != name],
        }
        settings = self.settings.model_copy(update=overrides)
        plan = Plan.from_settings(settings, self.registry, self.store)
        with self.store.read_transaction():
            return preview_filter(self.store, settings, plan, component)

    def check(self, *logs: Log) -> Iterator[Diagnosis]:
        """Diagnose how each of `logs` would be parsed, without changing the store."""
        sources = find_sources(logs, self.store.path)
        return (check_source(source, self.settings, self.registry) for source in sources)

    def filter(
        self, *logs: Log, views: bool = False, invert: bool = False
    ) -> Generator[bytes, None, None]:
        """Yield the original lines of the people in `logs` in chunks, without using the store.

        `views` selects only page views, and `invert` selects the lines that are otherwise omitted.
        """
        settings = self.settings
        with closing(LineSpool()) as spool:
            with closing(Store(IN_MEMORY_PATH, is_temporary=True)) as store:
                plan = Plan.from_settings(settings, self.registry, store)
                ingest_logs(logs, store, settings, self.registry, spool)
                if settings.host and spool.id_count:
                    with store.write_transaction():
                        update_host_index(store)
                        require_host(store, settings.host)
                with show_progress("Filtering"):
                    is_selected = select_lines(store, settings, plan, spool.id_count, views)
            noun = "page view" if views else "request"
            log.info("Found %s by people.", format_count(int(is_selected.sum()), noun))
            yield from spool.iterate_text(is_selected, invert)

    def prune(self, dry_run: bool = False, force: bool = False) -> None:
        """Permanently remove the hits and sessions that are older than `older_than`.

        `dry_run` only logs what would be removed. Removing every hit requires `force`.
        """
        if self.settings.older_than is None:
            raise SettingsError(
                "older-than is required: say how much to keep, as in --older-than 90d"
            )
        cutoff = datetime.now(UTC).replace(microsecond=0) - self.settings.older_than
        prune_store(self.store, cutoff, dry_run, force)


def analyse(
    data: Log | pl.DataFrame | Sequence[Log] | Sequence[Sequence[object]] | Any, **settings: Any
) -> Run:
    """Mine logs, a Polars or pandas frame of clicks, or lists of pages, with no store on disk."""
    logs: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if serialized := _serialize_table(data):
        text, log_format = serialized
        logs, settings = [io.BytesIO(text.encode())], {"format": log_format} | settings
    settings["db"] = IN_MEMORY_PATH
    with Workspace(**settings) as workspace:
        workspace.ingest(*logs)
        return workspace.mine()


def _serialize_table(data: Any) -> tuple[str, str] | None:
    """Return `data` as text and the name of its parser, or None if `data` is logs."""
    if isinstance(data, pl.DataFrame):
        return data.write_ndjson(), FRAME_PARSER
    if hasattr(data, "to_json"):  # A pandas frame.
        text = data.to_json(orient="records", lines=True, date_format="iso", date_unit="us")
        return text, FRAME_PARSER
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple):
        lines = (" ".join(map(_encode_page, pages)) + "\n" for pages in data)
        return "".join(lines), SESSION_LIST_PARSER
    return None


def _encode_page(page: object) -> str:
    if page is None:
        return GAP_TOKEN
    return re.sub(r"\s", lambda space: quote(space[0]), str(page))
