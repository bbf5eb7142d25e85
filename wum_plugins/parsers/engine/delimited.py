"""Parsing formats whose fields are in a fixed order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import ClassVar

import wum
from wum_plugins.parsers.engine.durations import DURATION_UNITS, add_trailing_durations
from wum_plugins.parsers.engine.extra_fields import add_delimited_fields
from wum_plugins.parsers.engine.fields import NGINX_NAMES, Field, resolve_fields
from wum_plugins.parsers.engine.forwarded import narrow_forwarded_spans
from wum_plugins.parsers.engine.rows import Dialect, build_rows
from wum_plugins.parsers.engine.scanner import END_OF_LINE, FieldSpec, Syntax, scan_delimited

EXTRA_FIELDS = FieldSpec(" ", optional=True)

_VARIABLE = re.compile(r"\$(\w+)")
_FIELD_SYNTAX = dict.fromkeys([Field.STATUS, Field.BYTES], Syntax.NUMBER)
_FIELD_SYNTAX |= dict.fromkeys([Field.ADDRESS, Field.FORWARDED, Field.OTHER], Syntax.LIST)
_FIELD_SYNTAX |= dict.fromkeys(DURATION_UNITS, Syntax.LIST)  # nginx logs one for each upstream.
_SYNTAX_HINTS = {
    Syntax.NUMBER: " as a number",
    Syntax.QUOTED: " in quotes",
    Syntax.REFERRER: " in quotes",
}


class DelimitedParser(wum.Parser):
    """Base class for formats defined by an nginx `log_format`, in which `$_` skips a field."""

    joins_files = True

    log_format: ClassVar[str]
    trailing_specs: ClassVar[Sequence[FieldSpec]] = (EXTRA_FIELDS,)
    dialect: ClassVar[Dialect] = Dialect()

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        specs = [*_compile_log_format(self.log_format), *self.trailing_specs]
        if not lines.is_detecting and specs[-1].syntax == Syntax.NO_REFERRER:
            specs[-1] = EXTRA_FIELDS  # An explicitly selected format accepts any trailing fields.
        names = _VARIABLE.findall(self.log_format)
        return parse_delimited(lines, specs, replace(self.dialect, is_positional=True), names)


def parse_delimited(
    lines: wum.Lines, specs: Sequence[FieldSpec], dialect: Dialect, names: Sequence[str] = ()
) -> wum.CodedFrame:
    """Return rows of PARSED. `names` has the logged name of each of the first `specs`."""
    error_messages = [
        _format_error(*spec_pair) for spec_pair in pairwise([*specs, END_OF_LINE, END_OF_LINE])
    ]
    spans, error_codes = scan_delimited(lines, specs)
    if dialect.is_positional and specs[-1].field == Field.FORWARDED:
        spans = add_trailing_durations(lines, spans)
        narrow_forwarded_spans(lines, spans)
    rows = build_rows(lines, spans, error_codes, error_messages, dialect)
    if lines.lists_fields:
        rows = add_delimited_fields(rows, lines, specs, names, dialect.unescape)
    return rows


def build_specs(
    literals: list[str], fields: list[Field], samples: list[str] | None = None
) -> list[FieldSpec]:
    """Return the specs for n `fields` between n + 1 `literals`.

    `samples` has an example value per field, to count the delimiters inside that value.
    """
    literals = [*literals]
    specs: list[FieldSpec] = []
    for index, field in enumerate(fields):
        prefix, suffix = literals[index : index + 2]
        syntax = _FIELD_SYNTAX.get(field, Syntax.TEXT)
        if field == Field.URL and prefix == "/":
            syntax = Syntax.PATH
        is_last = index + 1 == len(fields)
        if prefix in (",", ";") and suffix in (prefix, "") and syntax != Syntax.NUMBER:
            syntax = Syntax.CELL
        is_delimited = (len(prefix) > 1 or not index) and (len(suffix) > 1 or is_last)
        # Only the opening quote of this field shows where an unquoted user agent ends.
        ends_agent = specs and (specs[-1].field, specs[-1].syntax) == (Field.AGENT, Syntax.TEXT)
        is_delimited &= not (ends_agent and prefix == ' "')
        if prefix.endswith('"') and suffix.startswith('"') and is_delimited:
            prefix, literals[index + 1], syntax = prefix[:-1], suffix[1:], Syntax.QUOTED
        # The quote that opens the next value is not part of the delimiter.
        delimiter = suffix.removesuffix('"') if suffix.endswith(' "') else suffix
        skip_count = samples[index].count(delimiter) if samples and delimiter else 0
        specs.append(FieldSpec(prefix, field, syntax, skip_count=skip_count))
    return specs + ([FieldSpec(literals[-1], syntax=Syntax.EMPTY)] if literals[-1] else [])


@cache
def _compile_log_format(log_format: str) -> list[FieldSpec]:
    parts = _VARIABLE.split(log_format)
    return build_specs(parts[::2], resolve_fields(parts[1::2], NGINX_NAMES))


def _format_error(spec: FieldSpec, next_spec: FieldSpec) -> str:
    if spec.syntax == Syntax.EMPTY:
        return f"expected {spec.prefix!r}" if spec.prefix else "expected the end of the line"
    field_description = "a field" if spec.field == Field.OTHER else f"the {spec.field.name.lower()}"
    delimiter_hint = f", then {next_spec.prefix!r}" if next_spec.prefix.strip() else ""
    return f"expected {field_description}{_SYNTAX_HINTS.get(spec.syntax, '')}{delimiter_hint}"
