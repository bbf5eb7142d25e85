"""Format strings that are JSON objects, in which one value may be composed of several variables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from wum import Lines
from wum.jit.types import BoolArray, Int32Array
from wum_plugins.parsers.engine.delimited import build_specs
from wum_plugins.parsers.engine.fields import Field, FieldNames
from wum_plugins.parsers.engine.scanner import MATCHED, FieldSpec, scan_delimited

ValueSpecs = Mapping[Field, Sequence[FieldSpec]]
"""The specs of each composed value, by the field that the JSON scanner stores the value in."""


def compile_json_template(
    literals: list[str], fields: list[Field], samples: list[str]
) -> tuple[FieldNames, ValueSpecs]:
    """Return the keys of the fields, and the specs. The parameters are as for `build_specs`."""
    field_names: FieldNames = {}
    value_specs: dict[Field, list[FieldSpec]] = {}
    keys = list(_iterate_keys(literals))
    value_starts = [index for index in range(len(fields)) if '"' in literals[index]]
    for start, stop in pairwise([*value_starts, len(fields)]):
        first_field = next((f for f in fields[start:stop] if f != Field.OTHER), None)
        if first_field is None:
            continue
        field_names[first_field] = keys[start]
        prefix, suffix = literals[start].rpartition('"')[2], literals[stop].partition('"')[0]
        is_string = "".join(literals[: start + 1]).count('"') % 2 == 1
        inner_literals = literals[start + 1 : stop]
        if is_string and all(inner_literals) and (prefix or suffix or inner_literals):
            value_specs[first_field] = build_specs(
                [prefix, *inner_literals, suffix], fields[start:stop], samples[start:stop]
            )
    return field_names, value_specs


def split_composed_values(lines: Lines, bounds: Int32Array, value_specs: ValueSpecs) -> BoolArray:
    """Replace each composed value in `bounds` by its fields. Return the lines where one fails."""
    has_failed = np.zeros(len(lines), bool)
    for first_field, specs in value_specs.items():
        rows = np.flatnonzero(bounds[first_field, :, 1])
        values = Lines(lines.data, *bounds[first_field, rows].T.copy())
        spans, error_codes = scan_delimited(values, specs)
        has_failed[rows] |= error_codes != MATCHED
        for field in {spec.field for spec in specs}:
            bounds[field, rows] = spans.bounds[spans.fields.index(field)]
    return has_failed


def _iterate_keys(literals: list[str]) -> Iterator[str]:
    """Yield the key in effect after each literal, prefixed with the keys of its parent objects."""
    parent_keys: list[str] = []
    key = ""
    for literal in literals:
        for matched_key, brace in re.findall(r'"([^"]*)"\s*:|([{}])', literal):
            if brace == "{":
                parent_keys.append(key)
            elif brace:
                parent_keys = parent_keys[:-1]
            else:
                key = matched_key
        yield "".join("".join([*parent_keys, key]).split())
