"""Decoding field spans to dictionary-encoded string columns."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import numpy as np
import polars as pl

from wum import Coded, Lines
from wum.columnar import decode_joined, join_spans
from wum_plugins.parsers.engine.field_encoding import EncodedField
from wum_plugins.parsers.engine.fields import Field

Unescaper = Callable[[bytes], bytes]


def decode_fields(
    lines: Lines, fields: Mapping[Field, EncodedField], unescape: Unescaper
) -> dict[Field, Coded]:
    """Return a string column per field. An empty value, a dash or REDACTED becomes null."""
    starts, ends = np.concatenate([bounds for bounds, _ in fields.values()]).T.copy()
    texts = decode_joined(unescape(join_spans(lines.data, starts, ends)))
    short_indices = np.flatnonzero(ends - starts < 2)
    is_empty = ends[short_indices] == starts[short_indices]
    is_dash = lines.data[starts[short_indices]] == ord("-")
    texts.scatter(short_indices[is_empty | is_dash], None)
    texts.scatter((texts == "REDACTED").arg_true(), None)  # A header that Traefik or Caddy hides.
    offsets = accumulate((len(bounds) for bounds, _ in fields.values()), initial=0)
    return {
        field: Coded(texts.slice(offset, len(bounds)), codes)
        for (field, (bounds, codes)), offset in zip(fields.items(), offsets, strict=False)
    }


def coalesce_columns(columns: list[Coded]) -> Coded:
    """Return each row's first non-null value among `columns`."""
    if len(columns) == 1:
        return columns[0]
    values = pl.coalesce(column.decode_rows() for column in columns)
    return Coded.from_series(pl.select(values).to_series())
