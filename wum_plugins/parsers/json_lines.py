"""Logs with one JSON object per line."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import wum
from wum.jit.types import Int32Array
from wum_plugins.parsers.engine.extra_fields import add_json_fields
from wum_plugins.parsers.engine.fields import Field, FieldNames, merge_names
from wum_plugins.parsers.engine.json_scanner import ERROR_MESSAGES, scan_json
from wum_plugins.parsers.engine.json_templates import ValueSpecs, split_composed_values
from wum_plugins.parsers.engine.named_fields import (
    CADDY_NAMES,
    CLOUDFLARE_NAMES,
    IDENTITY_FIELDS,
    TRAEFIK_NAMES,
    NamedFieldParser,
)
from wum_plugins.parsers.engine.rows import NO_ROWS, Dialect, build_rows
from wum_plugins.parsers.engine.scanner import MATCHED, FieldSpec, Spans, scan_delimited

_ADDRESS_REGEX = r"^(?:[\d.]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*)$"
_REQUIRED_FIELDS = {
    "no known JSON key for the URL": [Field.URL, Field.REQUEST, Field.STATUS],
    "no known JSON key for the address or visitor": [*IDENTITY_FIELDS, Field.FORWARDED],
}


class JsonParser(NamedFieldParser):
    """JSON lines or Parquet, with nginx's variable names or other common field names."""

    name = "json"
    example = '{"time": "2024-03-04T12:00:05Z", "ip": "192.0.2.1", "url": "/a"}'
    joins_files = True
    is_generic = True

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        return parse_json(lines, self.get_field_names(), Dialect(time_format=self.time_format))


class CaddyParser(JsonParser):
    """Caddy's JSON access log."""

    name = "caddy"
    is_generic = False
    example = '{"ts": 1709553605.0, "request": {"client_ip": "192.0.2.1", "uri": "/a"}}'
    # Servers use this key with different units, so it is not among the generic names.
    default_names = merge_names(CADDY_NAMES, {Field.DURATION_S: "duration"})


class TraefikJsonParser(JsonParser):
    """Traefik's JSON access log."""

    name = "traefik-json"
    is_generic = False
    example = '{"StartUTC": "2024-03-04T12:00:05Z", "ClientHost": "::1", "RequestPath": "/a"}'
    default_names = merge_names(TRAEFIK_NAMES, {Field.DURATION_NS: "Duration"})


class CloudflareParser(JsonParser):
    """Cloudflare Logpush."""

    name = "cloudflare"
    is_generic = False
    example = '{"EdgeStartTimestamp": 1709553605, "ClientIP": "::1", "ClientRequestURI": "/a"}'
    default_names = CLOUDFLARE_NAMES


def parse_json(
    lines: wum.Lines,
    names: FieldNames,
    dialect: Dialect,
    value_specs: ValueSpecs | None = None,
    prefix_specs: Sequence[FieldSpec] = (),
) -> wum.CodedFrame:
    """Return rows of PARSED. The last of `prefix_specs` ends in the object's opening brace."""
    if prefix_specs:
        prefix_spans, prefix_error_codes = scan_delimited(lines, prefix_specs)
        *prefix_fields, _, _ = prefix_spans.fields  # ZONE and OTHER, which is the object, are last.
        object_starts = prefix_spans.bounds[-1, :, 0] - 1
        is_matched = prefix_error_codes == MATCHED
        lines = replace(lines, starts=np.where(is_matched, object_starts, lines.ends))
    if lines.is_detecting and not lines.starts_with_character("{").any():
        return NO_ROWS
    bounds, error_codes = scan_json(lines, names)
    if value_specs:
        error_codes[split_composed_values(lines, bounds, value_specs)] = len(ERROR_MESSAGES) + len(
            _REQUIRED_FIELDS
        )
    if prefix_specs:
        bounds[prefix_fields] = prefix_spans.bounds[: len(prefix_fields)]
    if (error_codes == MATCHED).any():
        _move_client_hosts(lines, bounds)
        for error_code, fields in enumerate(_REQUIRED_FIELDS.values(), len(ERROR_MESSAGES)):
            error_codes[(error_codes == MATCHED) & ~bounds[fields, :, 1].any(axis=0)] = error_code
    error_messages = [*ERROR_MESSAGES, *_REQUIRED_FIELDS, "a value does not fit the format string"]
    rows = build_rows(lines, Spans(list(Field), bounds), error_codes, error_messages, dialect)
    return add_json_fields(rows, lines, names, dialect.unescape) if lines.lists_fields else rows


def _move_client_hosts(lines: wum.Lines, bounds: Int32Array) -> None:
    """Make an address in HOST the missing ADDRESS. Vector uses Apache's name for `%h`."""
    rows = np.flatnonzero((bounds[Field.ADDRESS, :, 1] == 0) & (bounds[Field.HOST, :, 1] > 0))
    hosts = wum.Lines(lines.data, *bounds[Field.HOST, rows].T.copy()).texts()
    rows = rows[hosts.str.contains(_ADDRESS_REGEX).to_numpy()]
    bounds[Field.ADDRESS, rows], bounds[Field.HOST, rows] = bounds[Field.HOST, rows], 0
