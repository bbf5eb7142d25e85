"""Writing reports: one file, or a directory with a page for each period or each host."""

import os
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from wum.config import defaults
from wum.config.period_calendar import PERIOD_PATTERNS
from wum.config.settings import Settings
from wum.errors import SettingsError, WumError, make_unknown_name_error
from wum.output import provenance
from wum.output.console import format_count, log
from wum.output.files import STANDARD_STREAM, has_content, refuse_store_as_output, write_atomically
from wum.plugin.error_attribution import attribute_errors
from wum.plugin.registry import REPORTERS, Registry
from wum.plugin.run import Run
from wum.plugin.stages import Reporter
from wum.store.database import Store
from wum.store.runs import RunRecord, RunTable, Scope, compute_digest, select_newest_whole_period

_DEFAULT_DIRECTORY = Path("reports")
_INDEX_STEM, _LATEST_STEM = "index", "latest"
_MAX_COMPARED_BYTES = 64 << 20


class ReportWriter:
    """Validates the output path and the reporter on construction, before any data is read."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self.path = settings, settings.output
        self._registry, self._is_directory = registry, bool(settings.every or settings.per_host)
        if self._is_directory and "output" not in settings.model_fields_set:
            self.path = _DEFAULT_DIRECTORY
        is_wrong_type = self.path.exists() and self.path.is_dir() != self._is_directory
        if is_wrong_type or (settings.per_host and self.path == STANDARD_STREAM):
            expected_type = "a directory with" if self._is_directory else "a file without"
            raise SettingsError(
                f"the output {self.path} must be {expected_type} --every or --per-host"
            )
        existing_path = next(
            path for path in (self.path, *self.path.absolute().parents) if path.exists()
        )
        if self.path != STANDARD_STREAM and not os.access(existing_path, os.W_OK):
            raise SettingsError(f"cannot write to {existing_path}")
        refuse_store_as_output(self.path, settings.db)
        reporter_name = self._select_reporter(registry)
        self._reporter = registry.create_component(REPORTERS, reporter_name)
        self._reporter_key = registry.registrations[reporter_name].cache_key
        self._refuse_unrecognised_files()

    def _select_reporter(self, registry: Registry) -> str:
        """Return the reporter whose name or suffix is in `reporter`, or else in the output path."""
        reporters, requested_name = registry.get_classes(REPORTERS), self._settings.reporter
        if requested_name and requested_name in reporters:
            return requested_name
        suffix = f".{requested_name}" if requested_name else self.path.suffix.lower()
        for name in sorted(reporters, key=defaults.FALLBACK_REPORTERS.__contains__):
            if reporters[name].suffix == suffix:
                return name
        if requested_name:
            raise make_unknown_name_error(REPORTERS.noun, requested_name, reporters)
        if self._is_directory or suffix in ("", ".htm"):
            return defaults.REPORTER
        formatted_choices = ", ".join(
            f"{reporters[name].suffix} ({name})" for name in sorted(reporters)
        )
        raise SettingsError(
            f"no reporter writes {suffix} files. Choices: {formatted_choices}. Change the suffix of"
            f" {self.path} or name a --reporter. For data, use `wum export`."
        )

    def select_host(self, host: str) -> "ReportWriter":
        """Return the writer for the directory of `host`, which is a valid host name."""
        output = self.path / host
        if not self._settings.every:
            output /= _INDEX_STEM + self._reporter.suffix
        overrides = {"output": output, "reporter": self._reporter.name}
        return ReportWriter(
            self._settings.select_host(host).model_copy(update=overrides), self._registry
        )

    @property
    def index_path(self) -> Path:
        return self.path / f"{_INDEX_STEM}{self._reporter.suffix}"

    def _list_output_paths(self) -> list[Path]:
        """Return the files that may be written. A series' periods are unknown until mining."""
        reporter_class = type(self._reporter)
        if self._settings.per_host:
            has_index = reporter_class.render_host_index is not Reporter.render_host_index
            return [self.index_path] if has_index else []
        if not self._settings.every:
            return [self.path]
        stem_patterns = [PERIOD_PATTERNS[self._settings.every], _LATEST_STEM]
        if reporter_class.render_index is not Reporter.render_index:
            stem_patterns.append(_INDEX_STEM)
        pattern = f"({'|'.join(stem_patterns)}){re.escape(self._reporter.suffix)}"
        return sorted(path for path in self.path.glob("*") if re.fullmatch(pattern, path.name))

    def _refuse_unrecognised_files(self) -> None:
        with closing(Store(self._settings.db)) as store:
            for path in filter(has_content, self._list_output_paths()):
                if not self._is_wum_report(path, store if store.path.exists() else None):
                    raise SettingsError(
                        f"{path} exists and is not recognised as a report that wum wrote."
                        " Choose another --output, or delete the file to have it replaced."
                    )

    def _is_wum_report(self, path: Path, store: Store | None) -> bool:
        """Return whether wum wrote `path`, by the checks in `wum.output.provenance`."""
        if provenance.has_signature(path) or provenance.matches_recorded_hash(path, store):
            return True
        if not store or path.stat().st_size > _MAX_COMPARED_BYTES:
            return False
        return self._is_unhashed_custom_page(path, store) or self._matches_stored_run(path, store)

    def _is_unhashed_custom_page(self, path: Path, store: Store) -> bool:
        """Return True for a period's page from wum 0.1.0, whose `templates` may have changed."""
        is_recorded = self._settings.templates and store.get_metadata(_get_page_key(path))
        return bool(is_recorded) and not provenance.get_stored_hash(path, store)

    def _matches_stored_run(self, path: Path, store: Store) -> bool:
        with suppress(WumError), store.read_transaction():
            if expected_content := self._render_stored_run(path, store):
                return _mask_numbers(expected_content) == _mask_numbers(path.read_bytes())
        return False

    def _render_stored_run(self, path: Path, store: Store) -> bytes | None:
        """Return what the reporter would write to `path` from the runs in `store`."""
        runs = self._get_runs(store)
        if not self._settings.every:
            records = runs.list_records()
            return self.render(runs.get_run(records[0].id)) if records else None
        if record := self._get_series(store).get(path.stem):
            return self.render(runs.get_run(record.id))
        return self._render_index(store)

    def _get_runs(self, store: Store) -> RunTable:
        return RunTable(store, Scope.from_settings(self._settings))

    def _get_series(self, store: Store) -> dict[str, RunRecord]:
        return self._get_runs(store).get_series(str(self._settings.every), self.index_path)

    def get_latest_run(self, store: Store) -> Run | None:
        """Return the run of the series' `latest` page, which is its newest whole period."""
        if records := list(self._get_series(store).values()):
            return self._get_runs(store).get_run(select_newest_whole_period(records).id)
        return None

    def _render_index(self, store: Store) -> bytes | None:
        runs = [self._get_runs(store).get_run(r.id) for r in self._get_series(store).values()]
        with attribute_errors(self._reporter):
            index_page = self._reporter.render_index(runs)
        return None if index_page is None else index_page.encode()

    def render(self, run: Run) -> bytes:
        with attribute_errors(self._reporter):
            return self._reporter.render(run).encode()

    def write(self, content: bytes) -> None:
        self._write_single_file(self.path, content)

    def write_host_index(self, runs: Sequence[Run]) -> None:
        """Write the index of the hosts of `runs`, if the reporter has one."""
        with attribute_errors(self._reporter):
            index_page = self._reporter.render_host_index(runs)
        if index_page is not None:
            self._write_single_file(self.index_path, index_page.encode())

    def _write_single_file(self, path: Path, content: bytes) -> None:
        self._write_file(path, content)
        if has_content(path) and not provenance.has_signature(path):
            # The caller may hold a read transaction, and the store may be read-only.
            with (
                suppress(OSError, sqlite3.Error, WumError),
                closing(Store(self._settings.db)) as store,
                store.update_transaction(),
            ):
                provenance.store_hash(path, store)
        if path != STANDARD_STREAM:
            log.info("Wrote %s", path)

    def write_series(self, runs: Iterable[tuple[str, Run, list[str]]], store: Store) -> None:
        """Write the stale pages, the index and `latest`.

        `runs` is a result of `run_periodic_pipeline`.
        """
        suffix, written_count = self._reporter.suffix, 0
        reporter_digest = self._compute_reporter_digest()
        for run_key, run, period_names in runs:
            path = self.path / f"{run.about.period}{suffix}"
            index, padded_names = period_names.index(path.stem), [None, *period_names, None]
            previous_period, _, next_period = padded_names[index : index + 3]
            digest = compute_digest([run_key, reporter_digest, previous_period, next_period])
            if not path.exists() or store.get_metadata(_get_page_key(path)) != digest:
                with attribute_errors(self._reporter):
                    page = self._reporter.render_period(run, previous_period, next_period)
                self._write_file(path, page.encode(), store)
                store.set_metadata(_get_page_key(path), digest)
                written_count += 1
        if (index_page := self._render_index(store)) is not None:
            self._write_file(self.index_path, index_page, store)
        self._copy_latest_page(store)
        log.info("Wrote %s in %s", format_count(written_count, "page"), self.path)

    def _copy_latest_page(self, store: Store) -> None:
        """Copy the newest whole period's page to a path that is the same for every period."""
        suffix, run = self._reporter.suffix, self.get_latest_run(store)
        path = self.path / f"{_LATEST_STEM}{suffix}"
        # A symbolic link is the user's own, and writing to it would replace the page that it names.
        if run is not None and not path.is_symlink():
            content = (self.path / f"{run.about.period}{suffix}").read_bytes()
            if not path.exists() or path.read_bytes() != content:
                self._write_file(path, content, store)

    def _compute_reporter_digest(self) -> str:
        """Return a digest of the reporter's code, its options, and the files that they name."""
        options = self._reporter.model_dump()
        roots = [
            path for path in [self._settings.templates, *options.values()] if isinstance(path, Path)
        ]
        reports = set(self._list_output_paths())  # They may be inside `site`.
        file_versions = [
            (path, path.stat().st_mtime_ns, path.stat().st_size)
            for path in sorted({path for root in roots for path in (root, *root.rglob("*"))})
            if path.is_file() and path not in reports
        ]
        return compute_digest([options, self._reporter_key, file_versions])

    def _write_file(self, path: Path, content: bytes, store: Store | None = None) -> None:
        """Write `content` so that it is recognised later, with its hash in `store` if given."""
        if path != STANDARD_STREAM:
            content = provenance.add_signature(content, self._reporter.suffix)
        with write_atomically(path) as file:
            file.write(content)
        if has_content(path):
            provenance.set_hash_attribute(path)
            if store:
                provenance.store_hash(path, store)


def _get_page_key(path: Path) -> str:
    return f"page {path.resolve()}"


def _mask_numbers(content: bytes) -> bytes:
    """Replace each number by 0, since reports of two runs may differ only in their numbers."""
    return re.sub(rb"\d[\d,.]*", b"0", content)
