"""Stored runs, and the lasting decisions that later runs reuse."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, cast

import polars as pl
from sqlite_utils.db import quote_identifier

from wum.columnar.lazy_tables import LazyTables
from wum.config.period_calendar import get_period_unit
from wum.config.settings import Settings
from wum.plugin.run import About, Run
from wum.plugin.stages import Decision
from wum.store.database import Store
from wum.store.hit_batches import to_microseconds
from wum.store.result_tables import read_table, write_table

_JSON_FIELDS = ("settings", "versions", "note_records", "descriptions")
_IN_SCOPE = "host = :host AND segment = :segment"


def compute_digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Scope:
    """The traffic that a run covers. An empty `host` or `segment` stands for all of it."""

    host: str = ""
    segment: str = ""

    config: str | None = field(default=None, compare=False)
    """The path of the config file in use. Its runs take precedence over other files' runs."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        segment = ",".join(sorted({condition.lower() for condition in settings.segment}))
        return cls(settings.host or "", segment, _format_path(settings.config_path))

    def format_flags(self) -> str:
        values = {"host": self.host, "segment": self.segment}
        return " ".join(f"--{name} {value}" for name, value in values.items() if value)


@dataclass(frozen=True)
class RunRecord:
    """The columns of a stored run by which it is selected."""

    id: int
    period: str | None
    series: str
    """A digest of the run's settings. It is empty if wum 0.1.0 mined the run."""
    cache_key: str
    is_whole: bool
    """Whether the period has ended, and the logs cover it."""
    is_pruned: bool
    """Whether the run counts hits that the store no longer has."""
    has_other_config: bool
    """Whether the run was mined with a config file, and the scope has a different one."""

    @property
    def unit(self) -> str | None:
        return get_period_unit(self.period or "")


def select_newest_whole_period(series: Sequence[RunRecord]) -> RunRecord:
    """Return the newest whole period of `series` or, if none is whole, the newest period."""
    return max(series, key=lambda record: (record.is_whole, record.period))


def list_scopes(store: Store) -> list[Scope]:
    rows = store.db.execute("SELECT DISTINCT host, segment FROM runs ORDER BY host, segment")
    return [Scope(host, segment) for host, segment in rows]


def list_mined_hosts(store: Store) -> set[str]:
    return {scope.host for scope in list_scopes(store) if scope.host}


def _format_path(path: Path | None) -> str | None:
    """Return `path` as a URI, which is valid text even if the name is not UTF-8."""
    return path.resolve().as_uri() if path else None


class RunTable:
    """The runs and lasting decisions of one scope."""

    def __init__(self, store: Store, scope: Scope | None = None) -> None:
        self._db, self._scope = store.db, scope or Scope()

    def _execute(self, query: str, **parameters: object) -> list[Any]:
        """Execute `query`, which may also use the fields of the scope as named parameters."""
        return self._db.execute(query, vars(self._scope) | parameters).fetchall()

    def save_run(self, run: Run, request_key: object, cache_key: str | None) -> None:
        """Store `run`, replacing that of the same settings and period or `request_key`."""
        row = run.about.model_dump(mode="json") | vars(self._scope) | {"stamp": cache_key}
        row["series"] = series = compute_digest(run.about.settings)
        row["key"] = self._compute_key(series, run.about.period or request_key)
        for (run_id,) in self._execute("SELECT id FROM runs WHERE key = :key", key=row["key"]):
            self.remove_run(run_id)
        self._insert_run(row, run.tables)

    def _compute_key(self, series: str, period: object) -> str:
        return compute_digest([self._scope.host, series, period])

    def _insert_run(self, row: dict[str, Any], tables: Mapping[str, pl.DataFrame]) -> None:
        self._write_tables(cast(int, self._db.table("runs").insert(row).last_pk), tables)

    def list_records(self) -> list[RunRecord]:
        """Return the scope's runs, last mined first."""
        rows = self._execute(
            "SELECT id, period, series, stamp, NOT partial AND strftime('%s', until) + 0 <= :now,"
            " retention_cutoff NOT NULL, coalesce(config != :config, 0)"
            f" FROM runs WHERE {_IN_SCOPE} ORDER BY id DESC",
            now=datetime.now(UTC).timestamp(),
        )
        return [RunRecord(*row) for row in rows]

    def get_series(self, unit: str, output: Path) -> dict[str, RunRecord]:
        """Return the periods of the series whose index is `output`, by name and in order."""
        return self._get_periods(unit, self._get_series_ids(unit).get(_format_path(output), ""))

    def _get_periods(self, unit: str, series: str) -> dict[str, RunRecord]:
        records = (r for r in self.list_records() if (r.unit, r.series) == (unit, series))
        return dict(sorted((str(record.period), record) for record in records))

    def _get_series_ids(self, unit: str) -> dict[str | None, str]:
        query = f"SELECT output, series FROM series_outputs WHERE {_IN_SCOPE} AND unit = :unit"
        return dict(self._execute(query, unit=unit))

    def assign_series(self, unit: str, output: Path, settings: Mapping[str, Any]) -> None:
        """Record that `output` gets the series of `settings`.

        If it had other settings, the series inherits their periods, since a pruned period cannot
        be mined again. They are copied if another output still has those settings.
        """
        series, series_ids = compute_digest(settings), self._get_series_ids(unit)
        previous_series = series_ids.pop(output_uri := _format_path(output), "")
        if series == previous_series:
            return
        own_periods = self._get_periods(unit, series)
        is_shared = previous_series in series_ids.values()
        for name, record in self._get_periods(unit, previous_series).items():
            columns = {"series": series, "key": self._compute_key(series, name)}
            if name in own_periods:
                if not is_shared:
                    self.remove_run(record.id)
            elif is_shared:
                row = self._db.table("runs").get(record.id) | columns | {"id": None}
                self._insert_run(row, dict(self.get_run(record.id).tables))
            else:
                self._db.table("runs").update(record.id, columns)
        self._execute(
            "REPLACE INTO series_outputs VALUES (:host, :segment, :unit, :output, :series)",
            unit=unit,
            output=output_uri,
            series=series,
        )

    def find_overlapping_runs(self, previous_cutoff: datetime, cutoff: datetime) -> list[int]:
        """Return the ids of the runs of all scopes that overlap the time between two cutoffs."""
        query = (
            "SELECT id FROM runs WHERE coalesce(strftime('%s', since), 0) + 0 < ?"
            " AND (until IS NULL OR strftime('%s', until) + 0 > ?)"
        )
        rows = self._db.execute(query, [cutoff.timestamp(), previous_cutoff.timestamp()])
        return [run_id for (run_id,) in rows]

    def find_runs_pruned_by_format_1(self) -> list[int]:
        rows = self._db.execute("SELECT id FROM runs WHERE retention_cutoff = 0")
        return [run_id for (run_id,) in rows]

    def get_run(self, run_id: int) -> Run:
        return self._load_run(self._db.table("runs").get(run_id))

    def replace_pruned_run(self, run_id: int, run: Run, cutoff: datetime) -> None:
        """Overwrite the tables and notes of `run_id` with those of `run`, and record `cutoff`."""
        tables = dict(run.tables)  # They may be computed lazily, from the rows deleted below.
        self._remove_tables(run_id)
        self._write_tables(run_id, tables)
        row = run.about.model_dump(mode="json", include=set(_JSON_FIELDS))
        self._db.table("runs").update(run_id, row | {"retention_cutoff": to_microseconds(cutoff)})

    def remove_run(self, run_id: int) -> None:
        self._remove_tables(run_id)
        self._db.execute("DELETE FROM model_tables WHERE run = ?", [run_id])
        self._db.execute("DELETE FROM runs WHERE id = ?", [run_id])

    def _write_tables(self, run_id: int, tables: Mapping[str, pl.DataFrame]) -> None:
        for name, frame in tables.items():
            write_table(self._db, name, run_id, frame)
            schema = frame.clear().write_ipc_stream(None).getvalue()
            self._db.execute("INSERT INTO run_tables VALUES (?, ?, ?)", [run_id, name, schema])

    def _remove_tables(self, run_id: int) -> None:
        names = self._db.execute("SELECT name FROM run_tables WHERE run = ?", [run_id]).fetchall()
        for (name,) in [*names, ("run_tables",)]:
            self._db.execute(f"DELETE FROM {quote_identifier(name)} WHERE run = ?", [run_id])

    def _load_run(self, row: dict[str, Any]) -> Run:
        json_values = {name: json.loads(row[name]) for name in _JSON_FIELDS}
        about = About(**row | json_values | {"host": row["host"] or None})
        query = "SELECT name, schema FROM run_tables WHERE run = ? ORDER BY rowid"
        schemas = dict(self._db.execute(query, [row["id"]]))

        def load_table(name: str) -> pl.DataFrame:
            return read_table(self._db, name, row["id"], pl.read_ipc_stream(schemas[name]).schema)

        return Run(about, LazyTables(schemas, load_table))

    def load_decisions(self) -> dict[tuple[str, str], Decision]:
        """Return the lasting decisions, by component name and digest of their inputs.

        A host's segments share its decisions, because all of its hits are cleaned together.
        """
        rows = self._execute(
            "SELECT component, context, options, note FROM lasting_decisions WHERE host = :host"
        )
        return {
            (name, context): Decision(json.loads(options), note)
            for name, context, options, note in rows
        }

    def replace_decisions(self, decisions: Mapping[tuple[str, str], Decision]) -> None:
        self._execute("DELETE FROM lasting_decisions WHERE host = :host")
        self._db.conn.executemany(
            "INSERT INTO lasting_decisions VALUES (?, ?, ?, ?, ?)",
            [
                (*key, json.dumps(value.options), value.note, self._scope.host)
                for key, value in decisions.items()
            ],
        )
