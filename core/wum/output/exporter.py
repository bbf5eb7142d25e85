"""Selecting the rows to export, and writing them."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from wum.config.settings import Settings
from wum.errors import SettingsError, make_unknown_name_error
from wum.output import provenance
from wum.output.console import format_count, log
from wum.output.files import has_content, refuse_store_as_output, write_atomically
from wum.output.formats import WRITERS, Chunks
from wum.paths.pattern import PathPattern
from wum.plugin.run import Run

_CHUNK_ROWS = 100_000
_HEAD_BYTES = 4096
_HEADERLESS_EXPORT_PATTERN = re.compile(rb"PAR1|digraph site {|@CONVERTED_FROM_TEXT|\[]\n")


class Exporter:
    """Validates the format, output and patterns on construction, before any data is read."""

    def __init__(self, settings: Settings) -> None:
        if settings.export_as not in WRITERS:
            raise make_unknown_name_error("export format", settings.export_as, WRITERS)
        export_format, suffix = settings.export_as, settings.export_to.suffix[1:].lower()
        if "export_as" not in settings.model_fields_set and suffix in WRITERS:
            export_format = suffix
        self._settings, self._write_chunks = settings, WRITERS[export_format]
        refuse_store_as_output(settings.export_to, settings.db)
        pattern_texts = {"left": settings.left, "right": settings.right}
        self._side_patterns = {
            side: PathPattern(text) for side, text in pattern_texts.items() if text is not None
        }

    @property
    def is_table_format(self) -> bool:
        return self._write_chunks is WRITERS["table"]

    def select_rows(self, run: Run, name: str) -> Iterator[pl.DataFrame]:
        """Return in chunks the rows of the table `name` that match `left`, `right` and `limit`."""
        if name not in run:
            if name.startswith("goal") and not run.about.settings.get("goals"):
                raise SettingsError(
                    f"the latest run has no table {name!r}, because it was mined without goals."
                    " Run: wum mine --goal NAME=PATTERN"
                )
            table_names = ["hits", "events", "speculation-rules", *run]
            error = make_unknown_name_error("table", name, table_names)
            stored_names = run.about.settings["analyses"]
            if missing_names := [key for key in self._settings.analyses if key not in stored_names]:
                raise SettingsError(
                    f"{error}. The latest run was mined without the analyses"
                    f" {', '.join(missing_names)}. To add them, run: wum mine"
                )
            raise error
        table = run.tables[name]
        if self._side_patterns:
            formatted_row_count = format_count(len(table), "row")
            masks = [
                pattern.match_side(run, name, side) for side, pattern in self._side_patterns.items()
            ]
            table = table.filter(*masks)
            log.info("Matched %s of %s.", f"{len(table):,}", formatted_row_count)
        table = table[: self._settings.limit]
        chunks = list(table.iter_slices(_CHUNK_ROWS)) or [table]
        return (run.resolve_ids(name, chunk) for chunk in chunks)

    def limit_rows(self, chunks: Chunks) -> Iterator[pl.DataFrame]:
        """Yield the first `limit` rows of `chunks`, and at least one chunk for the schema."""
        if self._side_patterns:
            raise SettingsError("these rows have no left or right side to match")
        remaining_count = self._settings.limit
        for chunk in chunks:
            yield chunk[:remaining_count]
            if remaining_count is not None:
                remaining_count -= len(chunk)
                if remaining_count <= 0:
                    return

    def write(self, first_table: Chunks, *other_tables: Chunks) -> None:
        path, chunks = self._settings.export_to, iter(first_table)
        first_chunk = next(chunks)
        has_export_suffix = path.suffix[1:].lower() in WRITERS
        if has_content(path) and not has_export_suffix:
            _refuse_foreign_file(path, first_chunk.columns)
        with write_atomically(path) as file:
            for index, table in enumerate([chain([first_chunk], chunks), *other_tables]):
                file.write(b"\n" * bool(index))
                self._write_chunks(table, file)
        if has_content(path) and not has_export_suffix:
            provenance.set_hash_attribute(path)


def _refuse_foreign_file(path: Path, column_names: list[str]) -> None:
    """Raise SettingsError unless wum wrote `path` or its header holds `column_names`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    escaped_names = [re.escape(name.encode()) for name in column_names]
    header_pattern = rb" *" + rb"(?:,| +)".join(escaped_names) + rb"\n"
    json_pattern = rb"\[?{" + b"".join(rb'(?>.*?"%s":)' % name for name in escaped_names)
    patterns = (_HEADERLESS_EXPORT_PATTERN, header_pattern, json_pattern)
    has_export_head = any(re.match(pattern, head) for pattern in patterns)
    if not (has_export_head or provenance.matches_recorded_hash(path, None)):
        raise SettingsError(
            f"{path} exists and is not recognised as an export."
            " Choose another --output, or delete the file to have it replaced."
        )
