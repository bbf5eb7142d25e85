"""W3C extended logs, whose `#Fields` directives name the columns."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import ClassVar
from urllib.parse import unquote

import numpy as np
import polars as pl

import wum
from wum.jit.types import IntArray
from wum_plugins.common.hit_queries import match_values
from wum_plugins.parsers.engine.delimited import parse_delimited
from wum_plugins.parsers.engine.fields import (
    Field,
    FieldNames,
    format_header_names,
    merge_names,
    resolve_fields,
)
from wum_plugins.parsers.engine.rows import NO_ROWS, Dialect
from wum_plugins.parsers.engine.scanner import FieldSpec, Syntax
from wum_plugins.parsers.json_lines import parse_json

W3C_NAME_REGEX = "cs[-_]uri[-_]stem"

_FIELD_NAMES = merge_names(
    {
        Field.ADDRESS: "c-ip c-dns",
        Field.USER: "cs-username",
        Field.DATE: "date date-local",
        Field.TIME: "timestamp(ms) time time-local timestamp",
        Field.METHOD: "cs-method",
        Field.HOST: "x-host-header",
        Field.URL: "cs-uri-stem cs-uri",
        Field.QUERY: "cs-uri-query",
        Field.STATUS: "sc-status c-status",
        Field.BYTES: "sc-bytes",
        Field.CONTENT_TYPE: "sc-content-type",
        Field.CLIENT_COUNTRY: "c-country",
    },
    format_header_names("cs({})"),
    format_header_names("{}"),
)
_FIELDS_DIRECTIVE = "#fields:"
_IIS_DEFAULT_SPECS = [
    FieldSpec("", Field.DATE),
    *(FieldSpec(" ", f) for f in (Field.TIME, Field.OTHER, Field.METHOD, Field.URL, Field.QUERY)),
    FieldSpec(" ", syntax=Syntax.NUMBER),
    *(FieldSpec(" ", f) for f in (Field.USER, Field.ADDRESS, Field.AGENT, Field.REFERRER)),
    FieldSpec(" ", Field.STATUS, Syntax.NUMBER),
    *(FieldSpec(" ", f, Syntax.NUMBER) for f in (Field.OTHER, Field.OTHER, Field.DURATION_MS)),
]


class W3cParser(wum.Parser):
    """W3C extended logs."""

    name = "w3c"
    example = "#Fields: date time c-ip cs-uri-stem\n2024-03-04 12:00:05 192.0.2.1 /a"
    joins_files = True
    signature: ClassVar[str | None] = None
    """Regex for the column names that are specific to this server."""
    duration_field: ClassVar[Field] = Field.DURATION
    """The field of `time-taken`, whose unit depends on the server."""

    @classmethod
    def get_field_names(cls) -> FieldNames:
        return merge_names(_FIELD_NAMES, {cls.duration_field: "time-taken"})

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        comment_indices = np.flatnonzero(lines.starts_with_character("#"))
        directives = [(0, text) for text in lines.directives]
        comments = lines.take(comment_indices).texts()
        directives += zip(comment_indices.tolist(), comments, strict=True)
        # IIS repeats the header at each restart. Only a changed header starts a new line range.
        headers: list[tuple[int, str]] = []
        for index, text in directives:
            is_repeated = headers and headers[-1][1] == text
            if text.lower().startswith(_FIELDS_DIRECTIVE) and not is_repeated:
                headers.append((index, text))
        frames = []
        for (start, header), (end, _) in pairwise([*headers, (len(lines), "")]):
            if self._accepts_header(header, lines):
                indices = np.setdiff1d(np.arange(start, end), comment_indices, assume_unique=True)
                frames.append(self._parse_range(lines, indices, header))
        return wum.CodedFrame.concat([*frames, self._parse_objects(lines)])

    def _accepts_header(self, header: str, lines: wum.Lines) -> bool:
        return not lines.is_detecting or select_w3c_parser(header).signature == self.signature

    def _parse_objects(self, lines: wum.Lines) -> wum.CodedFrame:
        """Parse the JSON lines whose keys are W3C names, as in CloudFront's JSON and Parquet."""
        indices = np.flatnonzero(lines.starts_with_character("{"))
        if not len(indices):
            return NO_ROWS
        first_line = lines.take(indices[:1]).texts().item()
        header = " ".join(re.findall(r'"([^"]*)"\s*:', first_line))
        if not re.search(W3C_NAME_REGEX, header) or not self._accepts_header(header, lines):
            return NO_ROWS
        rows = parse_json(lines.take(indices), self.get_field_names(), Dialect(zone="UTC"))
        return _remap_lines(self.decode_values(rows), indices)

    def _parse_range(self, lines: wum.Lines, line_indices: IntArray, header: str) -> wum.CodedFrame:
        column_names = header[len(_FIELDS_DIRECTIVE) :].split()
        # A line that starts with a bracketed time is in another format.
        if column_names[:1] == ["date"]:
            line_indices = line_indices[~lines.take(line_indices).starts_with_character("[")]
        if not len(line_indices) or not column_names:
            return NO_ROWS
        lines = lines.take(line_indices)
        sample_bytes = lines.data[lines.starts[0] : lines.ends[:50][-1]]
        tab_count = np.count_nonzero(sample_bytes == ord("\t"))
        separator = "\t" if tab_count >= len(column_names) - 1 else " "
        field_names = self.get_field_names()
        specs = [
            FieldSpec(separator if index else "", field, Syntax.CELL)
            for index, field in enumerate(resolve_fields(column_names, field_names))
        ]
        dialect = Dialect(bytes, zone=None if "time-local" in column_names else "UTC")
        specs.append(FieldSpec(separator, optional=True))
        rows = parse_delimited(lines, specs, dialect, column_names)
        return _remap_lines(self.decode_values(rows), line_indices)

    @classmethod
    def decode_values(cls, rows: wum.CodedFrame) -> wum.CodedFrame:
        """Decode `+` as a space, only in `agent`: in other columns it may be a literal `+`."""
        return _map_columns(rows, lambda agent: agent.str.replace_all(r"\+|%20", " "), "agent")


class IisParser(W3cParser):
    """Microsoft IIS."""

    name = "iis"
    ignores_case = True
    signature = "sc.substatus|sc.win32.status|s.sitename"
    duration_field = Field.DURATION_MS

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        """Retry lines that match no header, as in `tail` output, with IIS's default columns."""
        rows = super().parse(lines)
        if not rows.height and (any(lines.directives) or lines.starts_with_character("#").any()):
            return rows
        failed_lines = np.arange(len(lines))
        if rows.height:
            has_fault = ~rows.get_coded("fault").is_null()
            failed_lines = rows.get_column("line", pl.Int64()).to_numpy()[has_fault]
        dialect = Dialect(bytes, zone="UTC", is_positional=True)
        retried_rows = parse_delimited(lines.take(failed_lines), _IIS_DEFAULT_SPECS, dialect)
        retried_rows = self.decode_values(retried_rows)
        # Without a header, any table of a date and some numbers has the right number of columns.
        has_path = match_values(retried_rows.get_column("path", pl.Categorical()), r"^[/*]")
        is_valid = retried_rows.get_coded("fault").is_null() & has_path.fill_null(False).to_numpy()
        valid_rows = retried_rows[np.flatnonzero(is_valid)]
        return wum.CodedFrame.concat([rows, _remap_lines(valid_rows, failed_lines)])


class CloudFrontParser(W3cParser):
    """Amazon CloudFront's standard logs."""

    name = "cloudfront"
    signature = (
        r"x.edge.|x.host.header|timestamp.ms|time.to.first.byte|sc.content.len|sc.range.start"
        r"|fle.status|cache.behavior|origin.[fl]bl|DistributionId"
    )
    duration_field = Field.DURATION_S

    @classmethod
    def decode_values(cls, rows: wum.CodedFrame) -> wum.CodedFrame:
        """Undo CloudFront's extra percent-encoding. Older logs encode `agent` twice."""
        column_names = "path", "query", "referrer", "agent", "cookie", "forwarded"
        rows = _map_columns(rows, _unquote_values, *column_names)
        return _map_columns(rows, lambda agent: agent.str.replace_all("%20", " "), "agent")


_SERVER_PARSERS = CloudFrontParser, IisParser


def select_w3c_parser(header: str) -> type[W3cParser]:
    """Return the parser of the server that has the column names in `header`."""
    parsers = (p for p in _SERVER_PARSERS if p.signature and re.search(p.signature, header))
    return next(parsers, W3cParser)


def _remap_lines(rows: wum.CodedFrame, indices: IntArray) -> wum.CodedFrame:
    """Convert `line` from an index into `lines.take(indices)` to an index into `lines`."""
    line_indices = indices[rows.get_column("line", pl.Int64()).to_numpy()]
    return rows.with_columns(line=pl.Series(line_indices))


def _unquote_values(texts: pl.Series) -> pl.Series:
    decoded_texts = [text and unquote(text, errors="backslashreplace") for text in texts.to_list()]
    return pl.Series(decoded_texts, dtype=pl.String)


def _map_columns(
    rows: wum.CodedFrame, transform: Callable[[pl.Series], pl.Series], *column_names: str
) -> wum.CodedFrame:
    columns = ((name, rows.columns.get(name)) for name in column_names)
    return rows.with_columns(
        **{name: column.map(transform) for name, column in columns if isinstance(column, wum.Coded)}
    )
