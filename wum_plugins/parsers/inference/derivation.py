"""Deriving the format string of one layout, and verifying it with the scanner."""

import re
from dataclasses import dataclass

import polars as pl

import wum
from wum_plugins.parsers.custom import FormatStringParser
from wum_plugins.parsers.engine.fields import NGINX_NAMES, Field
from wum_plugins.parsers.engine.rows import decode_agents
from wum_plugins.parsers.inference.assignment import FieldAssigner, InferenceError
from wum_plugins.parsers.inference.clients import PORT_REGEX, Networks
from wum_plugins.parsers.inference.layouts import Layout
from wum_plugins.parsers.inference.shapes import Column, Shape

_MAX_ERROR_RATE = 0.05
_MIN_AGREEMENT = 0.7  # Unescaping changes some values.

# The fields whose parsed value is the logged text. Each is a column of PARSED.
_VERBATIM_FIELDS = [
    *(Field.ADDRESS, Field.FORWARDED, Field.USER, Field.COOKIE, Field.HOST, Field.STATUS),
    *(Field.BYTES, Field.REFERRER, Field.AGENT, Field.CLIENT_COUNTRY),
]
# What a parser reads, in some lines only, where it takes or includes a neighbouring field.
_MISREAD_VALUE_REGEXES = {
    "address": '"',
    "referrer": r'^[\d.]+$|".*"',
    "agent": r'^\w+://|^[\d.]+$|.".*"',
}
_COMPARED_COLUMNS = [name for name in wum.PARSED if name not in ("line", "fault")]
_VARIABLES = {
    field: "$" + names.split()[0].replace("-", "_")
    for field, names in NGINX_NAMES.items()
    if names.strip()
}
_VARIABLES |= {Field.DATE: "$date", Field.LOGGER: "$logger"}


@dataclass(frozen=True)
class Derivation:
    format: str
    notes: list[str]
    rows: pl.DataFrame
    """A row of PARSED for each line of the sample that `format` reads."""
    corrected_columns: set[str]
    """The columns of PARSED that another format read from a field of the wrong shape."""

    def improves(self, previous_rows: pl.DataFrame) -> bool:
        """Return True if `rows` add to or correct `previous_rows`, and keep their other values."""
        max_error_count = _MAX_ERROR_RATE * len(self.rows)
        if previous_rows["is_final"].sum() > max_error_count:
            return False
        has_gain = False
        for name in _COMPARED_COLUMNS:
            old, new = (rows[name].cast(pl.String) for rows in (previous_rows, self.rows))
            # A log shipper may put the name of the log file under the key `path`.
            is_file_name = name == "path" and old.n_unique() == 1 and new.n_unique() > 2
            if name in self.corrected_columns or is_file_name:
                has_gain |= old.ne_missing(new).any()
                continue
            if name in _MISREAD_VALUE_REGEXES:
                old = old.set(old.str.contains(_MISREAD_VALUE_REGEXES[name]), None)
            if (old.ne_missing(new) & old.is_not_null()).sum() > _MAX_ERROR_RATE * old.count():
                return False
            has_gain |= new.count() - old.count() > (max_error_count if old.count() else 0)
        return has_gain


def derive_format(
    layout: Layout, sample: wum.Lines, rows: pl.DataFrame, proxies: Networks
) -> Derivation:
    """Return the format of `layout`. `rows` is how other formats read each line of `sample`."""
    previous = _find_previous_columns(layout, rows[layout.line_indexes])
    assigner = FieldAssigner(layout.columns, previous, proxies, sample.zone)
    assigner.assign_fields()
    fields = assigner.fields
    variables = {column: _get_variable(field, column, layout) for field, column in fields.items()}
    format_string = layout.render_format(variables)
    new_rows = _parse_sample(format_string, sample)
    # The fields after the last one that is read may vary in number.
    short_format = layout.render_format(variables, is_truncated=True)
    is_worth_trying = len(new_rows) < len(sample) and short_format != format_string
    if is_worth_trying and len(short_rows := _parse_sample(short_format, sample)) > len(new_rows):
        format_string, new_rows = short_format, short_rows
    _verify_rows(new_rows, layout, fields, sample)
    corrected = {
        field.name.lower() for field in previous if fields.get(field) is not previous[field]
    }
    return Derivation(format_string, assigner.notes, new_rows, corrected)


def _find_previous_columns(layout: Layout, rows: pl.DataFrame) -> dict[Field, Column]:
    """Return the first column that has the values of each field in `rows`."""
    previous: dict[Field, Column] = {}
    for field in _VERBATIM_FIELDS:
        values = rows[field.name.lower()].cast(pl.String).to_list()
        columns = [column for column in layout.columns if column not in previous.values()]
        if any(values) and columns:
            agreements = [column.get_agreement(values) for column in columns]
            if max(agreements) > _MIN_AGREEMENT:
                previous[field] = columns[agreements.index(max(agreements))]
    return previous


def _get_variable(field: Field, column: Column, layout: Layout) -> str:
    if field == Field.TIME:
        return _get_time_variable(column, layout)
    if field == Field.ADDRESS and column.get_match_share(PORT_REGEX) == 1:
        return "$remote_addr:$remote_port"
    if field == Field.URL and column.has_shape(Shape.HOST_AND_PATH):
        return "$host$request_uri"
    return _VARIABLES[field]


def _get_time_variable(column: Column, layout: Layout) -> str:
    time = column.value_counts.most_common(1)[0][0]
    if re.fullmatch(r"\S+/\S+:\S+ [+-]\d+", time):
        return "$time_local"
    if re.fullmatch(r"[\d.]+", time):
        return "$msec"
    if re.fullmatch(r"\S+T\S+", time):
        return "$time_iso8601"
    is_delimited = column.is_enclosed or column.index >= len(layout.literals) - 1
    return "$time" if is_delimited else re.sub(r"\S+", "$time", time)


def _parse_sample(format_string: str, sample: wum.Lines) -> pl.DataFrame:
    try:
        parser = FormatStringParser(format=format_string)
    except wum.SettingsError as error:
        raise InferenceError(error.args[0].removeprefix("bad format string: ")) from None
    rows = parser.parse(sample).to_frame(wum.PARSED)
    return rows.filter(pl.col("fault").is_null()).sort("line")


def _verify_rows(
    rows: pl.DataFrame, layout: Layout, fields: dict[Field, Column], sample: wum.Lines
) -> None:
    """Raise InferenceError if the scanner splits the lines differently from `layout`."""
    layout_rows = pl.DataFrame({"line": layout.line_indexes}, {"line": pl.UInt32}).join(
        rows, "line", "left", maintain_order="left"
    )
    has_agent = sample.texts().gather(rows["line"]).str.contains(r"Mozilla/\d")
    is_misread = has_agent & ~rows["agent"].cast(pl.String).str.contains("Mozilla/").fill_null(
        False
    )
    if agent := fields.get(Field.AGENT):
        logged_agents = decode_agents(pl.Series(agent.values, dtype=pl.String))
        is_equal = logged_agents.eq_missing(layout_rows["agent"].cast(pl.String))
        if is_equal.sum() < _MIN_AGREEMENT * len(is_equal):
            raise InferenceError(f"the user agent in {agent} needs quotes to show where it ends")
    if is_misread.sum() > _MAX_ERROR_RATE * len(rows):
        raise InferenceError("the user agent is not in a field of its own")
    read_counts = [
        layout_rows["time"].count(),
        layout_rows["path"].cast(pl.String).str.contains("^/").sum(),
    ]
    if (address := fields.get(Field.ADDRESS)) and address.fill_rate == 1:
        pairs = zip(address.values, layout_rows["address"], strict=True)
        read_counts.append(sum(bool(read and logged and read in logged) for logged, read in pairs))
    if min(read_counts) < _MIN_AGREEMENT * len(layout_rows):
        raise InferenceError("the delimiters between the fields vary")
