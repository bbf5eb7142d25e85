"""Reading the fields in `Lines.extra_fields`, and listing the fields that are not read.

Each extra field takes a separate scan, so that the main scan costs the same without them.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from wum import Coded, CodedFrame, Lines
from wum.columnar import decode_joined, join_spans
from wum_plugins.parsers.engine.fields import Field, FieldNames, normalize_name, resolve_fields
from wum_plugins.parsers.engine.json_scanner import extract_values
from wum_plugins.parsers.engine.scanner import FieldSpec, scan_delimited
from wum_plugins.parsers.engine.text_columns import Unescaper

# The prefixes of a request header in format strings, W3C logs, Caddy and Cloudflare.
_HEADER_PREFIXES = ("http", "cs", "requestheaders")
_MAX_SAMPLE_LINES = 1000


def add_delimited_fields(
    rows: CodedFrame,
    lines: Lines,
    specs: Sequence[FieldSpec],
    names: Sequence[str],
    unescape: Unescaper,
) -> CodedFrame:
    """Add the extra fields to `rows`. `names` has the logged name of each of the first `specs`."""

    def extract_field(name: str) -> Lines:
        logged_name, field = _find_logged_name(name, names), Field(0)
        if logged_name is None:
            return replace(lines, ends=lines.starts)
        single_field_specs = [
            replace(spec, field=field if index == names.index(logged_name) else Field.OTHER)
            for index, spec in enumerate(specs)
        ]
        spans, _ = scan_delimited(lines, single_field_specs)
        return Lines(lines.data, *spans.bounds[spans.fields.index(field)].T.copy())

    named_fields = [(name, spec.field) for name, spec in zip(names, specs, strict=False)]
    return _add_columns(rows, lines, named_fields, extract_field, unescape)


def add_json_fields(
    rows: CodedFrame, lines: Lines, field_names: FieldNames, unescape: Unescaper
) -> CodedFrame:
    """Add the extra fields to `rows`. The other keys are listed from a sample of the lines."""

    def extract_field(name: str) -> Lines:
        # The scanner ignores the bytes of a key that are not ASCII, and does not unescape keys.
        keys = [*_list_variants(name), normalize_name(json.dumps(name))]
        return extract_values(lines, " ".join(keys).encode("ascii", "ignore").decode())

    line_indices = rows.get_column("line", pl.Int64()).to_numpy()[rows.get_coded("fault").is_null()]
    sample = lines.take(line_indices[:: len(line_indices) // _MAX_SAMPLE_LINES + 1])
    named_fields = [
        named_field
        for keys in dict.fromkeys(map(_parse_keys, sample.texts()))
        for named_field in zip(keys, resolve_fields(list(keys), field_names), strict=True)
    ]
    return _add_columns(rows, lines, named_fields, extract_field, unescape)


def _add_columns(
    rows: CodedFrame,
    lines: Lines,
    named_fields: list[tuple[str, Field]],
    extract_field: Callable[[str], Lines],
    unescape: Unescaper,
) -> CodedFrame:
    """Add `other_fields`, and a column for each name in `lines.extra_fields`."""
    line_indices = rows.get_column("line", pl.Int64()).to_numpy()
    columns = {
        name: _decode_values(extract_field(name).take(line_indices), unescape)
        for name in lines.extra_fields
    }
    logged_names = [name for name, _ in named_fields]
    matches = {name: _find_logged_name(name, logged_names) for name in lines.extra_fields}
    other_names = [name for name, match in matches.items() if match]
    other_names += [
        name
        for name, field in named_fields
        if field == Field.OTHER and normalize_name(name) and name not in matches.values()
    ]
    name_list = pl.Series(["\n".join(dict.fromkeys(other_names))])
    columns["other_fields"] = Coded(name_list, np.zeros(rows.height, np.uint32))
    return rows.with_columns(**columns)


def _list_variants(name: str) -> list[str]:
    """Return the normalized names that `name` matches, from the highest priority to the lowest."""
    header = normalize_name(name.removeprefix("http_"))
    return [normalize_name(name), *(prefix + header for prefix in _HEADER_PREFIXES)]


def _find_logged_name(name: str, logged_names: Iterable[str]) -> str | None:
    names_by_variant = {normalize_name(logged_name): logged_name for logged_name in logged_names}
    return next(filter(None, map(names_by_variant.get, _list_variants(name))), None)


def _decode_values(values: Lines, unescape: Unescaper) -> Coded:
    """Return `values` as text. An empty value or a single dash becomes null."""
    texts = decode_joined(unescape(join_spans(values.data, values.starts, values.ends)))
    return Coded.from_series(texts).map(
        lambda distinct_texts: distinct_texts.str.strip_chars().replace(["", "-"], None)
    )


def _parse_keys(line: str) -> tuple[str, ...]:
    """Return the dotted path of each value in the JSON object `line`."""
    with suppress(ValueError):
        text = line[line.index("{") :].replace(r"\x", r"\u00")  # nginx's escapes are not JSON.
        return tuple(_iterate_paths(json.JSONDecoder(strict=False).raw_decode(text)[0], ""))
    return ()


def _iterate_paths(json_object: dict[str, object], prefix: str) -> Iterator[str]:
    for key, value in json_object.items():
        if isinstance(value, dict):
            yield from _iterate_paths(value, f"{prefix}{key}.")
        else:
            yield prefix + key
