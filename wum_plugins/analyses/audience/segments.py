"""The size, bounce rate, depth and goal rates of each segment."""

from collections.abc import Mapping

import numpy as np
import polars as pl

import wum
from wum.jit.types import IntArray
from wum_plugins.analyses.audience.journeys import Journeys

POOLED_VALUE = "(other)"

# The thresholds by which a report names a URL. Many visitors at one address imply a proxy.
_MIN_ADDRESSES, _MIN_VISITORS_AT_ONE_ADDRESS = 3, 20
# These take a few fixed values, which are not text from the log.
ENUMERATED_ATTRIBUTES = ("channel", "device", "returning")

_SCHEMA = pl.Schema(
    {"attribute": pl.String, "value": pl.String, "sessions": pl.Int64, "visitors": pl.Int64}
    | dict.fromkeys(["share", "bounce_rate", "depth"], pl.Float64)
)


def encode_attributes(journeys: Journeys) -> dict[str, wum.Coded]:
    """Return each attribute that has a value, as text. Values that few share are pooled."""
    attributes = {}
    for column in journeys.attributes:
        if column.null_count() < len(column):
            text = column if column.dtype == pl.Categorical else column.cast(pl.String)
            codes, values = wum.distinct(text)
            coded = wum.Coded(values.to_series(), codes)
            if column.name not in ENUMERATED_ATTRIBUTES:
                coded = _pool_rare_values(coded, journeys.sessions)
            attributes[column.name] = coded
    return attributes


def _pool_rare_values(attribute: wum.Coded, sessions: pl.DataFrame) -> wum.Coded:
    is_rare = _count_visitors(attribute, sessions) < _MIN_VISITORS_AT_ONE_ADDRESS
    rows = np.flatnonzero(is_rare[attribute.codes])
    clients = sessions[rows].select(pl.coalesce("address", "visitor"), code=attribute.codes[rows])
    is_rare &= np.bincount(clients.unique()["code"], minlength=len(is_rare)) < _MIN_ADDRESSES
    values = attribute.values.set(pl.Series(is_rare) & attribute.values.is_not_null(), POOLED_VALUE)
    new_codes, new_values = wum.distinct(values)
    return wum.Coded(new_values.to_series(), new_codes[attribute.codes])


def _count_visitors(attribute: wum.Coded, sessions: pl.DataFrame) -> IntArray:
    first_rows = wum.firsts(sessions["visitor"].to_numpy(), attribute.codes)
    is_first = first_rows == np.arange(len(first_rows))
    return np.bincount(attribute.codes[is_first], minlength=len(attribute.values))


def compare_segments(
    sessions: pl.DataFrame,
    attributes: Mapping[str, wum.Coded],
    conversions: Mapping[str, pl.Series],
) -> pl.DataFrame:
    """Return a row per attribute and value. `conversions` has a mask over `sessions` per goal."""
    measures = {"bounce_rate": sessions["views"] == 1, "depth": sessions["views"]}
    measures |= {f"goal_{goal}_rate": mask for goal, mask in conversions.items()}
    weights = {name: column.cast(pl.Float64).to_numpy() for name, column in measures.items()}
    schema = _SCHEMA | dict.fromkeys(measures, pl.Float64())
    tables = [pl.DataFrame(schema=schema)]
    for name, attribute in attributes.items():
        codes, value_count = attribute.codes.astype(np.intp), len(attribute.values)
        table = pl.DataFrame(
            {
                "attribute": name,
                "value": attribute.values,
                "sessions": np.bincount(codes, minlength=value_count),
                "visitors": _count_visitors(attribute, sessions),
                **{key: np.bincount(codes, value, value_count) for key, value in weights.items()},
            }
        )
        table = table.filter(pl.col("sessions") > 0).with_columns(
            pl.col(*measures) / pl.col("sessions"), share=pl.col("sessions") / len(sessions)
        )
        tables.append(table.select(*schema).sort("sessions", "value", descending=[True, False]))
    return pl.concat(tables)
