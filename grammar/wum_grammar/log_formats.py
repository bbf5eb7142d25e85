"""Parsing the format strings of Apache, nginx, GoAccess and Envoy."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args

from lark import Lark, Token, Tree, UnexpectedInput

from wum_grammar.errors import convert_lark_error

Dialect = Literal["apache", "nginx", "goaccess", "envoy"]

_TERMINAL_LABELS = {
    "APACHE_SPECIFIER": "an Apache format specifier",
    "APACHE_ARGUMENT": "a {name} in braces",
    "APACHE_TEXT": "text or a % variable",
    "NGINX_NAME": "a variable name",
    "RBRACE": "a closing brace",
    "GOACCESS_SPECIFIER": "a GoAccess format specifier",
    "ENVOY_OPERATOR": "an Envoy command operator",
    "ENVOY_ARGUMENT": "an argument in parentheses",
    "ENVOY_MAX_LENGTH": "a maximum length",
    "PERCENT": "a percent sign",
}
_QUOTED_STRING_REGEX = r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')"""
_ESCAPES = {"t": "\t", "n": "\n", '"': '"', "'": "'", "\\": "\\"}


@dataclass(frozen=True)
class Variable:
    name: str
    argument: str
    position: int


@dataclass(frozen=True)
class LogFormat:
    dialect: Dialect
    text: str
    """The format string without its directive and enclosing quotes."""
    parts: list[str | Variable]
    escape: str | None
    """The `escape` parameter of an nginx directive."""


def parse_log_format(source: str, dialect: Dialect | None = None) -> LogFormat:
    """Parse `source`: a format string, or the configuration directive that defines one."""
    dialect = dialect or _detect_dialect(source)
    text = _strip_directive(source.strip())
    text = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)
    if dialect == "envoy":  # The string ends in its line terminator, and YAML may fold it.
        text = re.sub(r" *\r?\n *", " ", text.rstrip("\r\n"))
    try:
        tree = _load_parser().parse(text, start=dialect)
    except UnexpectedInput as error:
        raise convert_lark_error(error, text, _TERMINAL_LABELS) from None
    escape = re.match(r"\s*log_format\s+\S+\s+escape=(\w+)", source)
    parts = [_convert_node(child, dialect) for child in tree.children]
    return LogFormat(dialect, text, parts, escape[1] if escape else None)


def _detect_dialect(source: str) -> Dialect:
    if re.search(r"%[A-Z][A-Z_]{2,}[%(:]", source):
        return "envoy"
    if re.search(r"\$\{?\w", source) and not re.search(r"%[{>^h]", source):
        return "nginx"
    # Apache and GoAccess use many of the same specifiers, but only GoAccess has these.
    outside_braces = re.sub(r"%\{[^}]*\}(?:\^t)?.", "", source)
    return "goaccess" if re.search(r"%[\^dx~]|~h\{|^log-format", outside_braces) else "apache"


def _strip_directive(source: str) -> str:
    source = re.sub(r"\\\r?\n", "", source)  # Apache's line continuations.
    if apache_directive := re.fullmatch(
        rf"(?i:LogFormat\s+|CustomLog\s+\S+\s+){_QUOTED_STRING_REGEX}.*|{_QUOTED_STRING_REGEX}\s+\w+",
        source,
        re.S,
    ):
        return "".join(filter(None, apache_directive.groups()))
    source = re.sub(
        rf"({_QUOTED_STRING_REGEX};?)|(?<=\s)#\s.*", lambda match: match[1] or "", source
    ).strip()
    if nginx_directive := re.match(r"log_format\s+\S+\s+(?:escape=\w+\s+)?", source):
        source = source[nginx_directive.end() :]
    source = re.sub(
        r"^(?:log-format|(?:inline_string|text_format|format):(?: [|>]-?)?)\s+", "", source
    )
    is_quoted = re.fullmatch(rf"(?:{_QUOTED_STRING_REGEX}\s*)+;?", source)
    # `"$a" "$b"` is two quoted fields. A directive, `'` or `\"` marks strings to concatenate.
    if is_quoted and (nginx_directive or source[0] == "'" or '\\"' in source):
        return "".join(map("".join, re.findall(_QUOTED_STRING_REGEX, source)))
    return source.removesuffix(";") if nginx_directive else source


def _convert_node(node: Tree[Token] | Token, dialect: Dialect) -> str | Variable:
    if isinstance(node, Token):
        return node.replace("%%", "%") if dialect in ("apache", "envoy") else str(node)
    if dialect == "envoy":
        tokens = {token.type: str(token) for token in node.children if isinstance(token, Token)}
        argument = tokens.get("ENVOY_ARGUMENT", "")[1:-1]
        return Variable(tokens["ENVOY_OPERATOR"], argument, node.meta.start_pos)
    *modifiers, name = (token for token in node.children if isinstance(token, Token))
    argument = next((token[1:-1] for token in modifiers if token.type == "APACHE_ARGUMENT"), "")
    prefix = ">" if any(">" in token for token in modifiers) and name == "s" else ""
    return Variable("~h" if name.startswith("~h") else prefix + name, argument, node.meta.start_pos)


@cache
def _load_parser() -> Lark:
    start_rules = list(get_args(Dialect))
    return Lark.open_from_package(
        __package__, "log_formats.lark", parser="lalr", start=start_rules, propagate_positions=True
    )
