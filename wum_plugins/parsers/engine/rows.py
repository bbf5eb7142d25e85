"""Converting a scanner's field spans to rows of PARSED."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

import wum
from wum import Coded, CodedFrame
from wum.jit.types import BoolArray, ByteArray, Int32Array, Int64Array
from wum_plugins.parsers.engine.durations import merge_durations
from wum_plugins.parsers.engine.escapes import unescape_backslashes
from wum_plugins.parsers.engine.fetch_headers import merge_fetch_headers
from wum_plugins.parsers.engine.field_encoding import TIMESTAMP_FIELDS, encode_fields
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.forwarded import move_forwarded_addresses
from wum_plugins.parsers.engine.scanner import MATCHED, Spans, trim_spans
from wum_plugins.parsers.engine.text_columns import Unescaper, coalesce_columns, decode_fields
from wum_plugins.parsers.engine.timestamps import (
    describe_time_errors,
    parse_times,
    resolve_repeated_hours,
)

NO_ROWS = CodedFrame(0, {})

_NUMERIC_DTYPES = {Field.STATUS: wum.PARSED["status"], Field.BYTES: wum.PARSED["bytes"]}
# An integer with optional thousands separators and an optional zero fraction.
_SPREADSHEET_NUMBER_REGEX = r"^\s*\+?(\d{1,3}(?:[\s,.'’]\d{3})+|\d+)(?:[,.]0*)?\s*$"
# The values of ClientRequestSource, WorkerSubrequest and ParentRayID for a visitor's request.
_VISITOR_SOURCE_REGEX = r"(?i)^\s*(?:eyeball|false|0+|-)?\s*$"

_IP_REGEX = r"[\w.:%\[\]-]+"
# During format detection, a line fails if a field does not match its regex.
_VALIDATION_REGEXES = {
    Field.ADDRESS: (
        rf'(?-u)^(?:{_IP_REGEX}|"?{_IP_REGEX}(?:, ?{_IP_REGEX})+"?(?: {_IP_REGEX})?'
        rf'|"{_IP_REGEX}" {_IP_REGEX})$'
    ),
    Field.HOST: r"^(?:[\w.*-]+|\[[\da-fA-F:.]+\]|[\da-fA-F:]+)(?::\d+)?$",
    Field.USER: r"^(?:[^ -]|-[^ ])[^ ]*(?: +[^ -][^ ]*)*$",
}


@dataclass(frozen=True)
class Dialect:
    """How a format encodes its values."""

    unescape: Unescaper = unescape_backslashes
    time_format: str | None = None
    zone: str | None = None
    """The time zone of timestamps without an offset, if the format defines one."""
    has_port: bool = False
    """Whether an address ends in a port. In IPv6, a port is indistinguishable from a last group."""
    has_dash_for_query: bool = False
    """Whether a dash follows a path without a query, as in nginx's `$uri$is_args$args`."""
    is_padded: bool = False
    """Whether a value may have spaces around it, as in manually edited CSV."""
    has_optional_quotes: bool = False
    """Whether a value may be in quotes that the format does not have, as in logfmt."""
    is_positional: bool = False
    """Whether fields are identified only by position, so that detection must validate them."""


def build_rows(
    lines: wum.Lines,
    spans: Spans,
    error_codes: Int32Array,
    error_messages: Sequence[str],
    dialect: Dialect,
) -> CodedFrame:
    """Return rows of PARSED. Each of `error_codes` is MATCHED or an index into `error_messages`."""
    if (is_internal := _find_internal_requests(lines, spans)) is not None:
        error_codes = np.where(is_internal, len(error_messages), error_codes)
        error_messages = [*error_messages, wum.HEADER]
    matched_indices = np.flatnonzero(error_codes == MATCHED)
    failed_indices = np.flatnonzero(error_codes != MATCHED)
    messages = pl.Series(error_messages, dtype=pl.String)
    faults = Coded(messages, error_codes[failed_indices].astype(np.uint32))
    failed_rows = CodedFrame(
        len(failed_indices), {"line": pl.Series(failed_indices), "fault": faults}
    )
    if not len(matched_indices):
        return failed_rows
    spans = spans.select(spans.fields, matched_indices) if len(failed_indices) else spans
    rows = _convert_spans(lines, spans, dialect).with_columns(line=pl.Series(matched_indices))
    return CodedFrame.concat([rows, failed_rows])


def _convert_spans(lines: wum.Lines, spans: Spans, dialect: Dialect) -> CodedFrame:
    if dialect.is_padded:
        trim_spans(lines.data, spans.bounds.reshape(-1, 2))
    if dialect.has_optional_quotes:
        _strip_quotes(lines.data, spans.bounds.reshape(-1, 2))
    truncate_times = not dialect.time_format
    encoded_fields, microseconds = encode_fields(lines, spans, truncate_times)
    fields = decode_fields(lines, encoded_fields, dialect.unescape)
    timestamps = _join_timestamps(*map(fields.pop, TIMESTAMP_FIELDS))
    zone = dialect.zone or lines.zone
    distinct_times = parse_times(timestamps.values, zone, dialect.time_format)

    # Each check is a column, a mask of its invalid distinct values, and an error message.
    checks = []
    if distinct_times.has_nulls():
        checks.append(
            (timestamps, distinct_times.is_null(), describe_time_errors(timestamps.values, zone))
        )
    if logger := fields.pop(Field.LOGGER, None):
        is_error_log = logger.values.str.contains(r"^http\.(?:log\.error|handlers)")
        checks.append((logger, is_error_log, pl.lit("not an access log entry")))
    is_detecting = dialect.is_positional and lines.is_detecting
    for field, regex in _VALIDATION_REGEXES.items():
        if is_detecting and field in fields:
            is_invalid = ~fields[field].values.str.contains(regex)
            checks.append((fields[field], is_invalid, pl.lit(f"invalid {field.name.lower()}")))
    faults = [
        Coded.from_series(pl.select(pl.when(is_invalid).then(message)).to_series())[column.codes]
        for column, is_invalid, message in checks
        if is_invalid.any()
    ]

    if dialect.has_port and (address := fields.get(Field.ADDRESS)):
        fields[Field.ADDRESS] = address.map(lambda texts: texts.str.replace(r":\d+$", ""))
    if is_detecting:
        move_forwarded_addresses(fields)
    if dialect.has_dash_for_query:
        fields[Field.URL] = _strip_query_dashes(fields[Field.URL], fields.get(Field.QUERY))
    if content_type := fields.get(Field.CONTENT_TYPE):  # Cloudflare logs "empty" and "unknown".
        fields[Field.CONTENT_TYPE] = content_type.map(
            lambda types: types.replace(["empty", "unknown"], None)
        )
    if not dialect.is_positional and (method := fields.get(Field.METHOD)):
        fields[Field.METHOD] = method.map(lambda names: names.str.strip_chars().str.to_uppercase())
    fields.pop(Field.REQUEST_SOURCE, None)
    if agent := fields.get(Field.AGENT):
        fields[Field.AGENT] = Coded(decode_agents(agent.values), agent.codes)
    merge_fetch_headers(fields)
    merge_durations(fields)
    columns = _split_absolute_urls(fields.pop(Field.URL), fields.pop(Field.HOST, None))
    if user := fields.pop(Field.USER, None):  # Apache logs an empty user name as "".
        columns["user"] = Coded(user.values.replace('""', None), user.codes)
    for field in fields.keys() & _NUMERIC_DTYPES:
        fields[field] = fields[field].map(partial(_parse_numbers, _NUMERIC_DTYPES[field]))
    columns |= {field.name.lower(): column for field, column in fields.items()}
    columns |= {"fault": coalesce_columns(faults)} if faults else {}
    row_times = _parse_row_times(
        timestamps, distinct_times, microseconds, zone, dialect.time_format
    )
    return CodedFrame(len(row_times), {**columns, "time": row_times})


def decode_agents(agents: pl.Series) -> pl.Series:
    """Restore the spaces of the agents in which a server wrote each as `+` or `%20`."""
    is_encoded = agents.str.contains(r"^[\w.-]+/[\d.]+(?:\+|%20)[^ ]*$")
    if not is_encoded.any():
        return agents
    return agents.str.replace_all(r"\+|%20", " ").zip_with(is_encoded.fill_null(False), agents)


def _strip_quotes(data: ByteArray, bounds: Int32Array) -> None:
    starts, ends = bounds.T
    is_quoted = (data[starts] == ord('"')) & (data[ends - 1] == ord('"')) & (ends - starts > 1)
    starts += is_quoted
    ends -= is_quoted


def _parse_numbers(dtype: pl.DataType, texts: pl.Series) -> pl.Series:
    numbers = texts.cast(pl.UInt64, strict=False)
    if numbers.null_count() > texts.null_count():
        digits = texts.str.extract(_SPREADSHEET_NUMBER_REGEX).str.replace_all(r"\D", "")
        numbers = digits.cast(pl.UInt64, strict=False)
    return numbers.cast(dtype, strict=False)


def _join_timestamps(dates: Coded, times: Coded, zones: Coded) -> Coded:
    """Return each timestamp as one string, with 00:00 for truncated minutes and seconds."""
    time_texts = times.values.str.replace(":$", ":00:00") + zones.values.fill_null("")
    if dates.values.null_count() == len(dates.values):
        return Coded(time_texts, times.codes)
    # A table may have both a date column and a full timestamp column.
    is_numeric_date = dates.values.str.contains(r"^[\d/.-]{8,10}$")
    is_full_timestamp = time_texts.str.contains(r"\d{4}\D\d|^\d{9}") & is_numeric_date
    date_texts = pl.when(~is_full_timestamp.fill_null(False)).then(dates.values)
    texts = pl.concat_str(date_texts, time_texts, separator=" ", ignore_nulls=True)
    return Coded(pl.select(texts.replace("", None)).to_series(), times.codes)


def _parse_row_times(
    timestamps: Coded,
    distinct_times: pl.Series,
    microseconds: Int64Array,
    zone: str,
    time_format: str | None,
) -> pl.Series:
    row_times = timestamps.decode_rows(distinct_times).to_physical() + pl.Series(microseconds)
    if zone != "UTC":
        latest_times = parse_times(timestamps.values, zone, time_format, ambiguous="latest")
        shifts = latest_times.to_physical() - distinct_times.to_physical()
        if shifts.max():
            row_times = resolve_repeated_hours(row_times, timestamps.decode_rows(shifts))
    return row_times.cast(distinct_times.dtype)


def _strip_query_dashes(url: Coded, query: Coded | None) -> Coded:
    values = pl.concat([url.values, url.values.str.strip_suffix("-")])
    offsets = np.uint32(len(url.values)) * (query.is_null() if query else True)
    return Coded(values, url.codes + offsets).compact()


def _find_internal_requests(lines: wum.Lines, spans: Spans) -> BoolArray | None:
    """Flag the requests that Cloudflare or its Workers made, which may have no client."""
    if Field.REQUEST_SOURCE not in spans.fields:
        return None
    bounds = spans.bounds[spans.fields.index(Field.REQUEST_SOURCE)]
    if not bounds.any():
        return None
    sources = wum.Lines(lines.data, *bounds.T.copy()).texts()
    return ~sources.str.contains(_VISITOR_SOURCE_REGEX).to_numpy()


def _split_absolute_urls(url: Coded, host: Coded | None) -> dict[str, Coded]:
    """Return `path` and `host`. An absolute URL, as in a proxy request, overrides `host`."""
    columns = {"host": host} if host else {}
    absolute_indices = url.values.str.contains(r"^(?i:https?)://").arg_true()
    if absolute_indices.is_empty():
        return columns | {"path": url}
    parts = wum.split_url(url.values.gather(absolute_indices))
    url_hosts = url.values.clear(len(url.values)).scatter(absolute_indices, parts["host"])
    return {
        "host": coalesce_columns([Coded.from_series(url_hosts)[url.codes], *columns.values()]),
        "path": Coded(url.values.clone().scatter(absolute_indices, parts["path"]), url.codes),
    }
