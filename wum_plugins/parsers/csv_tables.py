"""CSV and other delimited tables with a header row."""

import csv
import re
from dataclasses import replace

import polars as pl

import wum
from wum_plugins.parsers.engine.delimited import parse_delimited
from wum_plugins.parsers.engine.fields import Field, FieldNames, resolve_fields
from wum_plugins.parsers.engine.named_fields import IDENTITY_FIELDS, NamedFieldParser
from wum_plugins.parsers.engine.rows import NO_ROWS, Dialect
from wum_plugins.parsers.engine.scanner import FieldSpec, Syntax
from wum_plugins.parsers.w3c import W3C_NAME_REGEX, select_w3c_parser

_SEPARATORS = ",;\t|"
_MAX_HEADER_LINES = 50
_TIME_FIELDS = {Field.TIME, Field.DATE}
_URL_FIELDS = {Field.URL, Field.REQUEST}


class CsvParser(NamedFieldParser):
    """A table with a header row, delimited by commas, semicolons, tabs or pipes."""

    name = "csv"
    example = "time,ip,url\n2024-03-04 12:00:05,192.0.2.1,/a"

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        first_lines = lines.head.decode("utf-8-sig", "backslashreplace").splitlines()
        for line_count, header in enumerate(first_lines[:_MAX_HEADER_LINES], 1):
            for separator in _SEPARATORS:
                if (rows := self._parse_table(lines, header, separator)) is not None:
                    return _mark_headers(rows, lines, first_lines[:line_count])
        return NO_ROWS

    def _parse_table(self, lines: wum.Lines, header: str, separator: str) -> wum.CodedFrame | None:
        """Return None if `header` lacks a time, URL or identity column."""
        if separator not in header or header.startswith(("{", "#Fields")):
            return None
        names = [name.strip() for name in next(csv.reader([header], delimiter=separator))]
        dialect = Dialect(_unescape_quotes, self.time_format, is_padded=True)
        if fields := _resolve_columns(names, self.get_field_names()):
            return parse_delimited(lines, _build_specs(fields, separator), dialect, names)
        # An export of a W3C log, as from Athena or Log Parser, has that log's times and encoding.
        w3c_parser = select_w3c_parser(header) if re.search(W3C_NAME_REGEX, header) else None
        if w3c_parser and (fields := _resolve_columns(names, w3c_parser.get_field_names())):
            specs, dialect = _build_specs(fields, separator), replace(dialect, zone="UTC")
            return w3c_parser.decode_values(parse_delimited(lines, specs, dialect, names))
        return None


def _resolve_columns(names: list[str], field_names: FieldNames) -> list[Field] | None:
    fields = resolve_fields(names, field_names)
    if Field.HOST in fields and set(fields).isdisjoint(IDENTITY_FIELDS):
        fields[fields.index(Field.HOST)] = Field.ADDRESS
    required_fields = _TIME_FIELDS, _URL_FIELDS, IDENTITY_FIELDS
    return None if any(map(set(fields).isdisjoint, required_fields)) else fields


def _build_specs(fields: list[Field], separator: str) -> list[FieldSpec]:
    # Spreadsheets omit trailing empty cells.
    required_fields = (_TIME_FIELDS | _URL_FIELDS).intersection(fields)
    last_required_index = max(map(fields.index, required_fields))
    specs = [
        FieldSpec(separator if index else "", field, Syntax.CELL, index > last_required_index)
        for index, field in enumerate(fields)
    ]
    return [*specs, FieldSpec(separator, optional=True)]


def _mark_headers(rows: wum.CodedFrame, lines: wum.Lines, headers: list[str]) -> wum.CodedFrame:
    """Set `fault` to HEADER for failed lines that are in `headers` or have only empty cells."""
    faults = rows.get_column("fault", wum.PARSED["fault"]).cast(pl.String)
    failed_rows = faults.is_not_null().arg_true()
    failed_lines = lines.take(rows.get_column("line", pl.Int64())[failed_rows].to_numpy()).texts()
    is_header = failed_lines.is_in([header.strip(" ") for header in headers])
    is_empty = failed_lines.str.contains(rf'^[{_SEPARATORS}" ]*$')
    header_rows = failed_rows.filter(is_header | is_empty)
    return rows.with_columns(fault=faults.scatter(header_rows, wum.HEADER))


def _unescape_quotes(text: bytes) -> bytes:
    return text.replace(b'""', b'"')
