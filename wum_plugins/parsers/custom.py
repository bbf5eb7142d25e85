"""Compiling a server's format string to a parse function."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic

import wum
from wum_plugins.parsers.engine.delimited import EXTRA_FIELDS, build_specs, parse_delimited
from wum_plugins.parsers.engine.fields import (
    NGINX_NAMES,
    Field,
    merge_names,
    resolve_fields,
)
from wum_plugins.parsers.engine.json_templates import compile_json_template
from wum_plugins.parsers.engine.rows import Dialect
from wum_plugins.parsers.engine.scanner import FieldSpec, Syntax
from wum_plugins.parsers.envoy import translate_operator
from wum_plugins.parsers.json_lines import parse_json

if TYPE_CHECKING:
    from wum_grammar.log_formats import LogFormat, Variable

# The format specifiers common to Apache and GoAccess, and their nginx variable names.
_SHARED_VARIABLES = {
    "h": "remote_addr",
    "r": "request",
    "m": "request_method",
    "U": "uri",
    "q": "args",
    "b": "body_bytes_sent",
    "t": "time_local",
    "D": "duration_us",
    "T": "request_time",
    "H": "server_protocol",
}
_APACHE_VARIABLES = _SHARED_VARIABLES | {
    "a": "remote_addr",
    "q": "prefixed_args",
    "p": "remote_port",
    "u": "remote_user",
    "s": "first_status",
    ">s": "status",
    "v": "server_name",
    "V": "host",
    "B": "body_bytes_sent",
    "O": "bytes_sent",
    "I": "request_length",
    "A": "server_addr",
    "f": "request_filename",
    "k": "connection_requests",
    "L": "request_id",
    "P": "pid",
}
_APACHE_PREFIXES = {"i": "http_", "o": "sent_http_", "C": "cookie_"}
_APACHE_NAMED_VALUES = ("e", "n", "x")  # Environment variables, notes and mod_ssl's variables.
_APACHE_TIME_FORMATS = {"sec": "%s", "msec_frac": "%3f", "usec_frac": "%6f"}
_GOACCESS_VARIABLES = _SHARED_VARIABLES | {
    "~h": "remote_addr",
    "e": "remote_user",
    "s": "status",
    "v": "host",
    "R": "http_referer",
    "u": "http_user_agent",
    "M": "sent_http_content_type",
    "d": "date",
    "x": "time_local",
    "L": "duration_ms",
    "n": "duration_ns",
    "C": "upstream_cache_status",
    "K": "ssl_protocol",
    "k": "ssl_cipher",
}
_GOACCESS_PRESETS = {"COMMON": '%h %^ %e [%d:%t %^] "%r" %s %b'}
_GOACCESS_PRESETS["COMBINED"] = _GOACCESS_PRESETS["COMMON"] + ' "%R" "%u"'

_FIELD_NAMES = merge_names(
    NGINX_NAMES,
    {Field.DATE: "date", Field.TIME: "time", Field.LOGGER: "logger"},
    {Field.STATUS: "first_status", Field.QUERY: "prefixed_args"},
)
_QUERY_NAMES = _FIELD_NAMES[Field.QUERY].split()
_HOST_NAMES, _URL_NAMES = NGINX_NAMES[Field.HOST].split(), NGINX_NAMES[Field.URL].split()
_REQUIRED_FIELDS = {
    "time": {Field.TIME},
    "request or URL": {Field.REQUEST, Field.URL},
    "client address": {Field.ADDRESS, Field.USER, Field.COOKIE},
}
_DATETIME_PREFIX = "date+time"
"""The name prefix of a merged date and time of unknown format. Their separator follows it."""
_JOINED_QUERY = re.compile(r"\$\{?is_args\}?\$\{?(?:args|query_string)\b")
_SAMPLE_VALUES = {"time_local": "10/Oct/2000:13:55:36 -0700", "request": "GET / HTTP/1.1"}
_SAMPLE_TIME = datetime(2000, 10, 10, 13, 55, 36, tzinfo=UTC)
# What follows a path and a space, by the next variable. Apache's %q starts with `?` or is empty.
_PATH_END_REGEXES = {
    "server_protocol": r'^ (?:HTTP/|[-" ]|$)',
    "prefixed_args": r'^(?: \?| [" ]| ?$)',
}


@dataclass(frozen=True)
class _NginxVariable:
    """A variable of any dialect, translated to nginx's name."""

    name: str
    position: int
    value_format: str = ""
    """For a time, its strftime format. For an address with a port, `:0`."""
    label: str = ""
    """The name in `extra-fields` of a variable that has no equivalent in nginx."""
    space_count: int = 0
    """The number of spaces in a time of unknown format."""


class FormatStringParser(wum.Parser):
    """An Apache LogFormat, nginx log_format, GoAccess log-format or Envoy format string."""

    name = "custom"
    format: str = pydantic.Field(
        "", description="The format string, or the path of a goaccess.conf. Also set by --format."
    )
    dialect: Literal["apache", "nginx", "goaccess", "envoy"] | None = pydantic.Field(
        None, description="Syntax of `format`: apache, nginx, goaccess or envoy. Default: detect."
    )
    date_format: str = pydantic.Field("", description="GoAccess's date-format setting.")
    time_format: str = pydantic.Field("", description="GoAccess's time-format setting.")
    visitor_cookie: Annotated[str | None, wum.Setting("visitor_cookie")] = pydantic.Field(
        None, description="Name of the cookie that identifies a visitor. Set by --visitor-cookie."
    )

    def model_post_init(self, _: object) -> None:
        if self.format:
            _compile_format(self)

    def parse(self, lines: wum.Lines) -> wum.CodedFrame:
        return _compile_format(self)(lines)


@cache
def _compile_format(options: FormatStringParser) -> Callable[[wum.Lines], wum.CodedFrame]:
    from wum_grammar.errors import ParseError
    from wum_grammar.log_formats import parse_log_format

    if options.format.endswith(".conf"):
        options = options.model_copy(update=_read_goaccess_conf(options.format))
    try:
        log_format = parse_log_format(options.format, options.dialect)
        literals, variables = _normalize_format(log_format, options)
        fields = _assign_fields(variables, options.visitor_cookie)
        json_index = _find_json_template(literals)
        is_json = json_index is not None
        for literal, variable in zip(literals[1:-1], variables[1:], strict=True):
            if not literal and not is_json:
                message = "expected a delimiter between two variables"
                raise ParseError(message, log_format.text, variable.position)
    except ParseError as error:
        raise wum.SettingsError(f"bad format string: {error.lines[0]}", *error.lines[1:]) from None

    value_formats = {
        field: variable.value_format for field, variable in zip(fields, variables, strict=True)
    }
    time_formats = [
        value_formats[field] for field in (Field.DATE, Field.TIME) if field in value_formats
    ]
    is_utc = log_format.dialect == "envoy" and "START_TIME_LOCAL" not in log_format.text
    escape = log_format.escape or ("json" if is_json else "default")
    dialect = Dialect(
        time_format=" ".join(time_formats) if all(time_formats) else None,
        zone="UTC" if is_utc else None,
        has_dash_for_query=escape == "default" and bool(_JOINED_QUERY.search(log_format.text)),
        has_port=bool(value_formats.get(Field.ADDRESS)),
        is_padded=any("|" in literal for literal in literals),
        has_optional_quotes=any(literal.endswith("=") for literal in literals),
    )
    sample_values = [_make_sample_value(variable, log_format.dialect) for variable in variables]
    if (index := json_index) is not None:
        keys, values = compile_json_template(
            literals[index:], fields[index:], sample_values[index:]
        )
        prefix_specs = []
        if index or not literals[0].lstrip().startswith("{"):
            prefix_literals = [*literals[:index], literals[index].partition("{")[0] + "{", ""]
            prefix_specs = build_specs(
                prefix_literals, [*fields[:index], Field.OTHER], sample_values
            )
        return partial(
            parse_json, names=keys, dialect=dialect, value_specs=values, prefix_specs=prefix_specs
        )
    specs = _allow_spaces_in_path(build_specs(literals, fields, sample_values), variables)
    if specs[-1].syntax not in (Syntax.TEXT, Syntax.LIST, Syntax.PATH):
        specs.append(EXTRA_FIELDS)
    names = [variable.label or variable.name for variable in variables]
    return partial(parse_delimited, specs=specs, dialect=dialect, names=names)


def _allow_spaces_in_path(
    specs: list[FieldSpec], variables: list[_NginxVariable]
) -> list[FieldSpec]:
    """Let a path contain spaces, if it is logged decoded and the format has a space after it."""
    for index, (variable, next_variable) in enumerate(pairwise(variables)):
        is_decoded = variable.name in ("uri", "document_uri") and specs[index].field == Field.URL
        if is_decoded and specs[index + 1].prefix == " " and specs[index].syntax != Syntax.QUOTED:
            end_regex = _PATH_END_REGEXES.get(next_variable.name, "")
            specs[index] = replace(specs[index], end_regex=end_regex)
    return specs


def _read_goaccess_conf(path: str) -> dict[str, str]:
    """Return the parser options that the goaccess.conf at `path` sets."""
    try:
        text = Path(path).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise wum.SettingsError(f"{path}: {error.strerror}") from None
    format_settings = dict(re.findall(r"(?m)^\s*(log|date|time)-format\s+(.*\S)", text))
    log_format = format_settings.get("log", "")
    log_format = _GOACCESS_PRESETS.get(log_format, log_format)
    if "%" not in log_format:
        raise wum.SettingsError(
            f"{path} has no log-format string. For GoAccess's other predefined formats,"
            " omit --format: wum detects them."
        )
    options = {f"{name}_format": format_settings.get(name, "") for name in ("date", "time")}
    return options | {"format": log_format, "dialect": "goaccess"}


def _normalize_format(
    log_format: "LogFormat", options: FormatStringParser
) -> tuple[list[str], list[_NginxVariable]]:
    """Return n + 1 literals and the n variables between them, merging parts of one time or URL."""
    literals: list[str] = [""]
    variables: list[_NginxVariable] = []
    for part in log_format.parts:
        if isinstance(part, str):
            literals[-1] += part
            continue
        variable = _translate_variable(part, log_format.dialect, options)
        is_bracketed = log_format.dialect == "apache" and part.name == "t" and not part.argument
        if is_bracketed:
            literals[-1] += "["
        follows_host = variables and not literals[-1] and variables[-1].name in _HOST_NAMES
        if follows_host and variable.name in _URL_NAMES:
            literals[-1] = "/"
        merged_variable = variables and _merge_variables(variables[-1], literals[-1], variable)
        if merged_variable:
            variables[-1], literals[-1] = merged_variable, ""
        elif part.name != "~":
            variables.append(variable)
            literals.append("]" if is_bracketed else "")
    return literals, variables


def _translate_variable(
    variable: "Variable", dialect: str, options: FormatStringParser
) -> _NginxVariable:
    name, argument, value_format = variable.name, variable.argument, ""
    if dialect == "goaccess":
        value_format = {"d": options.date_format, "t": options.time_format}.get(name, "")
        value_format = "" if value_format in ("%s", "%f", "%*") else value_format
        name = _GOACCESS_VARIABLES.get(name, "_")
    elif dialect == "envoy":
        name, value_format = translate_operator(name, argument)
    elif dialect == "apache":
        if name == "t":
            argument = re.sub(r"^(?:begin|end):?", "", argument)
            if argument in ("msec", "usec"):
                return _NginxVariable("msec", variable.position)
            value_format = _APACHE_TIME_FORMATS.get(argument, argument)
        if name == "T" and argument in ("ms", "us"):
            return _NginxVariable(f"duration_{argument}", variable.position)
        if name in ("a", "h") and argument == "c":  # The peer address, which may be a proxy's.
            return _NginxVariable("realip_remote_addr", variable.position)
        if name in _APACHE_NAMED_VALUES:
            return _NginxVariable("_", variable.position, label=argument)
        prefix = _APACHE_PREFIXES.get(name)
        name = prefix + argument if prefix else _APACHE_VARIABLES.get(name, "_")
    return _NginxVariable(name.lower(), variable.position, value_format)


def _merge_variables(
    first: _NginxVariable, separator: str, second: _NginxVariable
) -> _NginxVariable | None:
    """Return one variable for `first` and `second`, or None if they are separate values."""
    variable_names = first.name, second.name
    if not separator:
        if first.name in ("uri", "document_uri", "_") and second.name in (
            "is_args",
            *_QUERY_NAMES,
            "_",
        ):
            return first
        if all(name.endswith("purpose") for name in variable_names):
            return first  # A request has at most one purpose header.
    value_format = ""
    if first.value_format and second.value_format:
        value_format = first.value_format + separator + second.value_format
    if variable_names == ("time_local", "time_local") and value_format:
        return replace(first, value_format=value_format)
    if variable_names == ("time", "time") and separator.isspace():  # The words of one timestamp.
        return replace(first, space_count=first.space_count + len(separator))
    if variable_names == ("remote_addr", "remote_port") and separator == ":":
        return replace(first, value_format=":0")
    if variable_names == ("date", "time_local"):
        name = "time_local" if value_format else f"{_DATETIME_PREFIX}{separator}"
        return _NginxVariable(name, second.position, value_format)
    # GoAccess's `[%d:%t %^]` skips the UTC offset, which wum needs.
    has_common_log_date = first.value_format.startswith("%d/%b/%Y:")
    is_common_log_time = has_common_log_date or first.name == f"{_DATETIME_PREFIX}:"
    skips_offset = separator == " " and second.name == "_" and "%z" not in first.value_format
    if is_common_log_time and skips_offset:
        return _NginxVariable("time_local", first.position)
    return None


def _assign_fields(variables: list[_NginxVariable], visitor_cookie: str | None) -> list[Field]:
    cookie_regex = f"^cookie_{re.escape(visitor_cookie.lower()) if visitor_cookie else '.*'}$"
    variable_names = [re.sub(cookie_regex, "http_cookie", variable.name) for variable in variables]
    variable_names = [
        "time_local" if name.startswith(_DATETIME_PREFIX) else name for name in variable_names
    ]
    fields = resolve_fields(variable_names, _FIELD_NAMES)
    if Field.ADDRESS not in fields and Field.FORWARDED in fields:
        fields[fields.index(Field.FORWARDED)] = Field.ADDRESS
    for description, alternatives in _REQUIRED_FIELDS.items():
        if alternatives.isdisjoint(fields):
            raise wum.SettingsError(f"bad format string: no variable for the {description}")
    return fields


def _make_sample_value(variable: _NginxVariable, dialect: str) -> str:
    """Return a value that contains the same delimiters as a real value of `variable`."""
    if variable.space_count:
        return " " * variable.space_count
    if variable.value_format:
        return _SAMPLE_TIME.strftime(re.sub(r"%[\d.:]+.", "0", variable.value_format))
    if variable.name.startswith(_DATETIME_PREFIX):
        return f"0{variable.name.removeprefix(_DATETIME_PREFIX)}0:0:0"
    return "" if dialect == "goaccess" else _SAMPLE_VALUES.get(variable.name, "")


def _find_json_template(literals: list[str]) -> int | None:
    """Return the index of the literal in which a JSON object starts that ends the format."""
    if literals[0].lstrip().startswith("{"):
        return 0
    indexes = (i for i, literal in enumerate(literals) if re.search(r'\{\s*"[^"]*"\s*:', literal))
    return next(indexes, None) if literals[-1].endswith("}") else None
