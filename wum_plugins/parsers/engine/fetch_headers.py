"""Merging the request headers that say why, and for what use, a browser fetched a URL."""

from functools import partial

import polars as pl

from wum import Coded
from wum_plugins.parsers.engine.fields import Field
from wum_plugins.parsers.engine.text_columns import coalesce_columns

# The headers of each output field, by descending priority. A header with a constant is a flag,
# whose presence implies that constant. The others supply their own value.
_SOURCE_HEADERS: dict[Field, dict[Field, str | None]] = {
    Field.PURPOSE: {
        Field.PURPOSE: None,
        Field.X_SEC_PURPOSE: None,
        Field.LEGACY_PURPOSE: None,
        Field.X_PURPOSE: None,
        Field.X_MOZ: None,
        Field.NEXT_ROUTER_PREFETCH: "prefetch",
        Field.NEXT_ROUTER_SEGMENT_PREFETCH: "prefetch",
    },
    Field.DESTINATION: {Field.DESTINATION: None, Field.HX_REQUEST: "empty"},
}


def merge_fetch_headers(fields: dict[Field, Coded]) -> None:
    """Replace the headers in `fields` by PURPOSE and DESTINATION. The first one set is used."""
    for output_field, headers in _SOURCE_HEADERS.items():
        columns = [
            fields.pop(header).map(partial(_normalize_values, constant))
            for header, constant in headers.items()
            if header in fields
        ]
        if columns:
            fields[output_field] = coalesce_columns(columns)


def _normalize_values(constant: str | None, values: pl.Series) -> pl.Series:
    # Where a format concatenates several headers, the server logs a dash for each unset one.
    values = values.str.strip_chars("-").replace("", None)
    return values.str.replace("(?s).+", constant) if constant else values
