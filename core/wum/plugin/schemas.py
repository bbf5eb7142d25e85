"""The columns that pass between stages. docs/plugins.md describes each one."""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

import polars as pl

from wum.columnar.frames import add_missing_columns

TIME = pl.Datetime("us", "UTC")
TEXT = pl.Categorical()
IDS = pl.List(pl.UInt32)

Role = Literal["asset", "error", "reload", "bot", "undecided", "noise", "other"]
ROLE = pl.Enum(get_args(Role))

_REQUEST_COLUMNS = {
    "method": TEXT,
    "host": TEXT,
    "path": TEXT,
    "query": TEXT,
    "status": pl.UInt16(),
    "bytes": pl.Int64(),
    "referrer": TEXT,
    "agent": TEXT,
    "content_type": TEXT,
    "purpose": TEXT,
    "destination": TEXT,
    "duration_ms": pl.UInt32(),
    "client_country": TEXT,
}

# The output of a parser.
PARSED = pl.Schema(
    {"line": pl.UInt32(), "fault": TEXT, "other_fields": TEXT, "time": TIME}
    | dict.fromkeys(["address", "forwarded", "user", "cookie"], TEXT)
    | _REQUEST_COLUMNS
)

# The stored columns of a request.
STORED = pl.Schema(
    {"time": TIME}
    | dict.fromkeys(["address", "network", "user", "cookie"], pl.Int64())
    | _REQUEST_COLUMNS
)

# The columns that a labeller may set.
LABELS = pl.Schema(
    {"page": TEXT, "routed": pl.Boolean(), "internal": pl.Boolean(), "parent": pl.UInt32()}
    | {"public": pl.Boolean(), "evidence": TEXT, "submitted": pl.Boolean()}
    | dict.fromkeys(["path", "query", "referrer"], TEXT)
)

# The input of filters and sessionizers, sorted by visitor and time.
HITS = pl.Schema(
    {"hit": pl.UInt32(), "visitor": pl.Int64(), "format": TEXT, "ignores_case": pl.Boolean()}
    | {"dropped": TEXT, "role": ROLE}
    | STORED
    | LABELS
)

# The columns of `wum export hits`.
EXPORTED = pl.Schema({"time": TIME, "visitor": pl.Int64()} | _REQUEST_COLUMNS)

# The hits that a HistoryReader accepted.
VISITOR_HOURS = pl.Schema({"visitor": pl.Int64(), "hour": TIME})

# The output of a sessionizer.
STEPS = pl.Schema(
    {"hit": pl.UInt32(), "session": pl.UInt32(), "gap": pl.Boolean(), "inferred": pl.Boolean()}
)
VIEWS = pl.Schema(HITS | STEPS)

# The input and output of a grammar.
CLICKS = pl.Schema({"session": pl.UInt32(), "page": pl.UInt32()})
SEQUENCES = pl.Schema({"pages": IDS})
OCCURRENCES = pl.Schema({"session": pl.UInt32(), "sequence": pl.UInt32()})

# The output of a miner.
ITEMSETS = pl.Schema({"items": IDS, "support": pl.UInt32()})

KEPT = pl.col("dropped").is_null()
IS_TRAFFIC = KEPT | pl.col("role").eq_missing("noise")
"""Whether a view counts in the traffic figures."""

# The columns that hits and views have only in `wum filter`.
LINE_ID = "_line_id"
"""The index of the hit's line among the lines of all inputs."""
IS_EXCLUDED = "_is_excluded"
"""Whether any filter that excludes lines rejected the row, even if another dropped it first."""


def extend_schema(schema: Mapping[str, pl.DataType], names: Iterable[str]) -> pl.Schema:
    """Return `schema` followed by the extra columns among `names`, which are not built in."""
    extra_names = (name for name in names if name not in VIEWS and name not in PARSED)
    extra_columns = {name: pl.Int64() if name == LINE_ID else TEXT for name in extra_names}
    return pl.Schema({**schema, **extra_columns})


def conform_frame(frame: object, schema: Mapping[str, pl.DataType], *required: str) -> pl.DataFrame:
    """Return a plugin's `frame` with exactly the columns of `schema`. Missing ones are null."""
    columns = validate_columns(frame, schema, *required)
    return add_missing_columns(columns, schema, len(columns[0]) if columns else 0)


def validate_columns(
    frame: object, schema: Mapping[str, pl.DataType], *required: str
) -> list[pl.Series]:
    """Return the columns of `frame` cast to `schema`. The `required` ones must have no nulls."""
    if not isinstance(frame, pl.DataFrame):
        raise TypeError(f"it returned {type(frame).__name__}; expected polars.DataFrame")
    if unknown_columns := [name for name in frame.columns if name not in schema]:
        raise ValueError(f"it returned the columns {unknown_columns}; expected only {list(schema)}")
    for name in required:
        if name not in frame.columns or frame[name].has_nulls():
            raise ValueError(f"it must return the column {name!r}, without nulls")
    return [
        column if column.dtype == schema[column.name] else column.cast(schema[column.name])
        for column in frame
    ]
