"""Splitting lines into columns, and writing the format string that reads those columns."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from wum_plugins.parsers.engine.fields import Field, resolve_fields
from wum_plugins.parsers.engine.named_fields import NamedFieldParser
from wum_plugins.parsers.inference.shapes import (
    AGENT_REGEX,
    TIME_REGEX,
    Column,
    Shape,
    classify_value,
)

_WHITESPACE = " "
"""The separator that stands for any run of spaces, tabs and bars."""
_CELL_SEPARATORS = "\t|;,"
_MIN_CELL_COUNT = 4
_MIN_KEY_COUNT = 4
"""The number of keys from which a line counts as key-value pairs."""

# A colon ends a key, except in a URL, an IPv6 address, a socket or a host with a port.
_KEY_REGEX = r"[A-Za-z_@][\w.-]*=|(?!unix:|[\da-f]{1,4}:[\da-f]*:)[A-Za-z_][\w-]*:(?!//)"
_ENCLOSED_REGEX = (
    r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\[[^\]]*+\]|\([^()]*+\)|\{[^{}]*+\}|<[^<>]*+>)"""
)
_COMPOUND_START_SHAPES = Shape.METHOD, Shape.PROTOCOL, Shape.ADDRESS, Shape.HOST, Shape.INTEGER
_LABEL_REGEX = re.compile(r"[A-Za-z][\w-]*(?::? |=)")


class _Token(NamedTuple):
    gap: str
    """The separators before the token."""
    key: str
    opener: str
    value: str
    closer: str


class _SplitLine(NamedTuple):
    tokens: list[_Token]
    suffix: str
    record: dict[tuple[str, ...], str]
    """The values of the JSON object that ends the line, by their path of keys."""


@dataclass(frozen=True)
class Layout:
    """The columns of lines that have the same delimiters."""

    line_indexes: list[int]
    columns: list[Column]
    """The delimited columns, then those of `key_paths`."""
    literals: list[str]
    """The text before each delimited column, and after the last one."""
    key_paths: list[tuple[str, ...]]

    def render_format(self, variables: Mapping[Column, str], is_truncated: bool = False) -> str:
        """Return an nginx format string. `is_truncated` ends it after the last of `variables`."""
        *prefixes, suffix = self.literals
        column_count = max(column.index for column in variables) + 1
        if is_truncated and column_count < len(prefixes):
            closer, gap = re.split(r"([ \t|,;])", prefixes[column_count] + " ", maxsplit=1)[:2]
            # The scanner ignores what follows a closing quote or bracket and a space.
            suffix = closer if closer and gap == " " else f"{closer}{gap}$_"
            prefixes = prefixes[:column_count]
        parts = []
        for prefix, column in zip(prefixes, self.columns, strict=False):
            parts += [prefix, variables.get(column) or _name_skipped_column(column)]
        template: dict[str, Any] = {}
        for path, column in zip(self.key_paths, self.columns[len(prefixes) :], strict=False):
            if column in variables:
                *parent_keys, key = (re.sub(r"[^\w.@-]", "", key) for key in path)
                parent = template
                for parent_key in parent_keys:
                    parent = parent.setdefault(parent_key, {})
                parent[key] = variables[column]
        text = "".join([*parts, suffix]).replace("\t", r"\t").replace("'", r"\'")
        return text + (json.dumps(template, separators=(",", ":")) if template else "")


def _name_skipped_column(column: Column) -> str:
    """Return a variable with the key of `column`, unless that would make it a field."""
    name = re.sub(r"[^a-z0-9]+", "_", column.name.lower())
    (field,) = resolve_fields([name], NamedFieldParser.default_names)
    is_usable = name and field == Field.OTHER and not name.startswith("cookie_")
    return f"${name}" if is_usable else f"$field_{column.index + 1}"


def find_layouts(texts: Mapping[int, str]) -> list[Layout]:
    """Return the most common layout for each separator, ordered by descending number of values.

    `texts` is keyed by line index.
    """
    layouts = []
    for separator in _CELL_SEPARATORS + _WHITESPACE:
        min_count = 0 if separator == _WHITESPACE else _MIN_CELL_COUNT - 1
        groups: dict[object, dict[int, _SplitLine]] = defaultdict(dict)
        for index, text in texts.items():
            if text.count(separator) >= min_count and (line := _split_line(text, separator)):
                groups[_get_skeleton(line, separator)][index] = line
        if groups:
            layouts.append(_build_layout(max(groups.values(), key=len)))
    return sorted(layouts, key=lambda layout: -len(layout.line_indexes) * len(layout.columns))


def _split_line(text: str, separator: str) -> _SplitLine | None:
    json_start = text.find("{")
    if record := json_start >= 0 and _parse_record(text[json_start:]):
        text = text[:json_start]
    tokens, suffix = _tokenize(text, separator)
    if separator != _WHITESPACE and len(tokens) < _MIN_CELL_COUNT:
        return None
    if record and tokens and not tokens[-1].value and not tokens[-1].opener:
        suffix = tokens[-1].gap + tokens.pop().key + suffix
    return _SplitLine(tokens, suffix, record or {})


def _tokenize(text: str, separator: str) -> tuple[list[_Token], str]:
    """Return the tokens of `text`, and the separators after the last one."""
    # Some servers keep the quotes that enclose the format in their configuration.
    if is_quoted := bool(re.fullmatch(r'"[^"]* "[^" ].*"', text)):
        text = text[1:-1]
    tokens, suffix = [], ""
    for gap, key, enclosed, bare in _compile_tokenizer(separator).findall(text):
        if enclosed:
            tokens.append(_Token(gap, key, enclosed[0], enclosed[1:-1], enclosed[-1]))
        elif key or bare or separator != _WHITESPACE:
            tokens.append(_Token(gap, key, "", bare.strip(" "), ""))
        else:
            suffix += gap
    if is_quoted and tokens:
        return [tokens[0]._replace(gap='"'), *tokens[1:]], suffix + '"'
    return tokens, suffix


@cache
def _compile_tokenizer(separator: str) -> re.Pattern[str]:
    """Return a regex whose groups are a gap, a key, and an enclosed or a bare value."""
    if separator != _WHITESPACE:
        end = rf"(?=[{separator}]|$)"
        return re.compile(
            rf"(^|[{separator}] ?)((?:{_KEY_REGEX}) ?)?"
            rf"(?:({_ENCLOSED_REGEX}){end}|({AGENT_REGEX}{end}|[^{separator}]*))"
        )
    end = r"(?=[,;:]?(?:[ \t|]|$))"
    word = r"(?:unix:|::|[^ \t|,;:]|[,;](?![ \t|]|$)|:(?![ \t|]))++"
    list_item = r", (?=[\d-]|[\da-f]*:[\da-f]*:)"
    # nginx joins the strings of a log_format without a space, so a field may touch a quote.
    adjacent_field = r"""(?<=")(?=["\[\d]|\w+=)"""
    return re.compile(
        rf"((?:[,;:]?[ \t|]++|[,;]$)?)((?:{_KEY_REGEX})(?:(?<=:) )?)?"
        rf"(?:({_ENCLOSED_REGEX})(?:{end}|{adjacent_field})"
        rf"""|((?:{TIME_REGEX}|{AGENT_REGEX}|[\d.]++ [nuµm]?s){end}|(?:[\d.]++|-)(?="[^ ])"""
        rf"|{word}(?:(?:{list_item}| : (?=\d)){word})*+))?"
    )


def _parse_record(text: str) -> dict[tuple[str, ...], str]:
    """Return the flattened JSON object in `text`, or an empty dict if there is none."""
    try:
        record = json.loads(
            text.replace("\\x", "\\u00"), parse_int=str, parse_float=str, strict=False
        )
        return dict(_flatten_json(record, ()))
    except (ValueError, RecursionError):
        return {}


def _flatten_json(node: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each string in `node` with its path. Like the scanner, take an array's first item."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _flatten_json(child, (*path, key))
    elif isinstance(node, list):
        yield from _flatten_json(node[0], path) if node else ()
    else:
        yield path, node if isinstance(node, str) else ""


def _get_skeleton(line: _SplitLine, separator: str) -> object:
    """Return what all lines of one layout have in common."""
    has_keys = sum(bool(token.key) for token in line.tokens) >= _MIN_KEY_COUNT
    if separator in ",;":  # A table quotes only the cells that need it.
        return len(line.tokens), has_keys and tuple(token.key for token in line.tokens)
    delimiters = (
        (token.gap.strip(" "), token.key if has_keys and token.key else token.opener)
        for token in line.tokens
    )
    return *delimiters, line.suffix, bool(line.record)


def _build_layout(lines: dict[int, _SplitLine]) -> Layout:
    token_columns = [
        part
        for tokens in zip(*(line.tokens for line in lines.values()), strict=True)
        for part in _split_compound_tokens(tokens)
    ]
    has_keys = sum(bool(tokens[0].key) for tokens in token_columns) >= _MIN_KEY_COUNT
    columns, literals = [], [""]
    for index, tokens in enumerate(token_columns):
        column, prefix, suffix = _build_column(index, tokens, has_keys)
        columns.append(column)
        gaps = {token.gap for token in tokens}
        gap = min(sorted(gaps), key=len)
        literals[-1] += (
            re.sub(" +", " ", gap) if len(gaps) > 1 else gap
        ) + prefix  # Padding varies.
        literals.append(suffix)
    literals[-1] += next(iter(lines.values())).suffix
    key_paths = list(Counter(path for line in lines.values() for path in line.record))
    for index, path in enumerate(key_paths, len(columns)):
        values = [line.record.get(path, "") for line in lines.values()]
        columns.append(Column(index, ".".join(path), _nullify_blanks(values)))
    return Layout(list(lines), columns, literals, key_paths)


def _split_compound_tokens(tokens: Sequence[_Token]) -> list[Sequence[_Token]]:
    """Split a column such as `(HTTP/1.1 200)`, whose enclosed words are separate fields."""
    _, _, opener, first_value, closer = tokens[0]
    first_words = first_value.split(" ")
    if (
        len(first_words) < 2
        or not opener
        or classify_value(first_value) != Shape.OTHER
        or classify_value(first_words[0]) not in _COMPOUND_START_SHAPES
    ):
        return [tokens]
    # Pad a malformed value, to keep the columns aligned.
    word_rows = [(token.value.split(" ") + [""] * len(first_words)) for token in tokens]
    gaps = [tokens[0].gap + tokens[0].key + opener, *" " * (len(first_words) - 1)]
    closers = [*[""] * (len(first_words) - 1), closer]
    return [
        [_Token(gap, "", "", words[index], word_closer) for words in word_rows]
        for index, (gap, word_closer) in enumerate(zip(gaps, closers, strict=True))
    ]


def _build_column(index: int, tokens: Sequence[_Token], has_keys: bool) -> tuple[Column, str, str]:
    """Return the column of `tokens`, and the text that all of them have before and after it."""
    _, key, opener, _, closer = tokens[0]
    values = [token.value for token in tokens]
    if any(token.opener != opener for token in tokens):  # logfmt and tables quote some values.
        opener = closer = ""
    is_key = has_keys or opener or not key.endswith(":")
    if not is_key or any(token.key != key for token in tokens):
        key, values = "", [token.key + token.value for token in tokens]
    # A bracket may hold a label before its value, as in [client 192.0.2.1].
    label = _LABEL_REGEX.match(values[0]) if opener == "[" else None
    is_unclassified = classify_value(values[0]) in (Shape.OTHER, Shape.QUERY)
    if label and is_unclassified and all(value.startswith(label[0]) for value in values):
        opener, values = opener + label[0], [value[label.end() :] for value in values]
    name = re.sub(r"^\W+|\W+$", "", key or opener)
    return Column(index, name, _nullify_blanks(values), bool(opener)), key + opener, closer


def _nullify_blanks(values: list[str]) -> list[str | None]:
    return [None if value in ("", "-") else value for value in values]
