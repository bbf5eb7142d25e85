"""Storing a run's frames as SQL tables, keyed by run id and row index."""

import polars as pl
from sqlite_utils import Database
from sqlite_utils.db import quote_identifier

from wum.columnar.frames import drop_null_columns
from wum.errors import PluginError

_MAX_VALUES_PER_STATEMENT = 8000
_ROWS_PER_CHUNK = 50_000

# `_ensure_columns` adds any further columns that a later run's plugins produce.
_CREATE_TABLE_SQL = """
CREATE TABLE IF NOT EXISTS {name} (
    run INTEGER NOT NULL REFERENCES runs (id), id INTEGER NOT NULL, {columns}
    PRIMARY KEY (run, id)
) WITHOUT ROWID;
"""
_SESSIONS_VIEW_SQL = """
CREATE VIEW readable_sessions AS
SELECT run, id, visitor, datetime(start / 1000000, 'unixepoch') AS start, (
    SELECT group_concat(coalesce(
        (SELECT page FROM pages WHERE run = sessions.run AND id = step.value), '…'
    ), ' → ') FROM json_each(sessions.pages) AS step
) AS path{attributes} FROM sessions
"""
_NON_ATTRIBUTE_COLUMNS = {"run", "id", "visitor", "start", "end", "pages", "inferred", "steps"}


def encode_json(column: str) -> pl.Expr:
    """Encode a `column` of any dtype as JSON text."""
    wrapped = pl.struct(pl.col(column).alias("v")).struct.json_encode()
    return wrapped.str.slice(len('{"v":')).str.strip_suffix("}").alias(column)


def _get_storage_types(dtype: pl.DataType) -> tuple[type[pl.DataType], str]:
    """Return the Polars and SQL types for storage: times as epoch microseconds, lists as JSON."""
    if dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean:
        return pl.Int64, "INTEGER"
    return (pl.Float64, "REAL") if dtype.is_numeric() else (pl.String, "TEXT")


def _ensure_columns(db: Database, name: str, schema: pl.Schema) -> None:
    """Create or alter the table `name`, so that it can hold a frame of `schema` unchanged."""
    quoted_table = quote_identifier(name)
    rows = db.execute(f"PRAGMA table_info({quoted_table})")
    declared_types = {column.lower(): sql_type for _, column, sql_type, *_ in rows}
    if list(declared_types)[:2] not in ([], ["run", "id"]):
        raise PluginError(f"the name {name!r} is reserved for one of the store's own tables")
    sql_types = {column: _get_storage_types(dtype)[1] for column, dtype in schema.items()}
    if not declared_types:
        columns = "".join(f"{quote_identifier(column)} {sql_types[column]}, " for column in schema)
        db.execute(_CREATE_TABLE_SQL.format(name=quoted_table, columns=columns))
        return
    for column, sql_type in sql_types.items():
        if column.lower() not in declared_types:
            db.execute(f"ALTER TABLE {quoted_table} ADD {quote_identifier(column)} {sql_type}")
        elif declared_types[column.lower()] not in (sql_type, ""):
            _remove_declared_type(db, quoted_table, quote_identifier(column))


def _ensure_session_columns(db: Database, schema: pl.Schema) -> None:
    """Like `_ensure_columns`, and give the view `readable_sessions` every attribute."""
    db.execute("DROP VIEW IF EXISTS readable_sessions")  # SQLite cannot drop a column of a view.
    _ensure_columns(db, "sessions", schema)
    names = [name for _, name, *_ in db.execute("PRAGMA table_info(sessions)")]
    attributes = (
        f", {quote_identifier(name)}" for name in names if name not in _NON_ATTRIBUTE_COLUMNS
    )
    db.execute(_SESSIONS_VIEW_SQL.format(attributes="".join(attributes)))


def _remove_declared_type(db: Database, quoted_table: str, column: str) -> None:
    """Make `column` untyped: SQLite coerces values to the declared type, which varies by run."""
    db.execute(f"ALTER TABLE {quoted_table} ADD wum_untyped")
    db.execute(f"UPDATE {quoted_table} SET wum_untyped = {column}")
    db.execute(f"ALTER TABLE {quoted_table} DROP {column}")
    db.execute(f"ALTER TABLE {quoted_table} RENAME wum_untyped TO {column}")


def write_table(db: Database, name: str, run_id: int, frame: pl.DataFrame) -> None:
    if {"run", "id"} & set(frame.columns):
        raise PluginError(
            f"the table {name!r} has a column 'run' or 'id'; those are the store's own key columns"
        )
    if name == "sessions":
        _ensure_session_columns(db, frame.schema)
    else:
        _ensure_columns(db, name, frame.schema)
    for chunk in frame.with_row_index("id").iter_slices(_ROWS_PER_CHUNK):
        _insert_rows(db, name, run_id, chunk)


def _insert_rows(db: Database, name: str, run_id: int, rows: pl.DataFrame) -> None:
    # Python's sqlite3 is slow to bind a null, so an all-null column is omitted.
    encoded = rows.select(
        encode_json(column.name)
        if column.dtype.is_nested()
        else pl.col(column.name).cast(_get_storage_types(column.dtype)[0])
        for column in drop_null_columns(rows)
    )
    column_count = encoded.width
    cells: list[object] = [None] * (len(encoded) * column_count)
    for index, column in enumerate(encoded):
        cells[index::column_count] = column.to_list()
    columns = ", ".join(map(quote_identifier, ["run", *encoded.columns]))
    # The whole transaction is rolled back on failure, so OR FAIL can skip the statement journal.
    insert_prefix = f"INSERT OR FAIL INTO {quote_identifier(name)} ({columns}) VALUES "
    # Once prepared, a multi-row statement takes half the time per row of a single-row one.
    rows_per_statement = max(1, min(_MAX_VALUES_PER_STATEMENT // column_count, len(encoded) // 50))
    batch_size, row_sql = rows_per_statement * column_count, f"({run_id}{', ?' * column_count})"
    for start in range(0, len(cells), batch_size):
        values = cells[start : start + batch_size]
        row_count = len(values) // column_count
        db.conn.execute(insert_prefix + ", ".join([row_sql] * row_count), values)


def read_table(db: Database, name: str, run_id: int, schema: pl.Schema) -> pl.DataFrame:
    columns = ", ".join(map(quote_identifier, schema))
    query = f"SELECT {columns} FROM {quote_identifier(name)} WHERE run = ? ORDER BY id"
    cursor = db.execute(query, [run_id])
    storage_schema = {column: _get_storage_types(dtype)[0] for column, dtype in schema.items()}
    frames = [pl.DataFrame(schema=storage_schema)]
    while rows := cursor.fetchmany(_ROWS_PER_CHUNK):
        values = {column: [row[index] for row in rows] for index, column in enumerate(schema)}
        frames.append(pl.DataFrame(values, storage_schema))
    return pl.concat(frames).select(
        pl.col(column).str.json_decode(dtype) if dtype.is_nested() else pl.col(column).cast(dtype)
        for column, dtype in schema.items()
    )
