"""The sites in a store, and the site of each input. The next ingest fills in both tables."""

from sqlite_utils import Database

_SCHEMA = """
CREATE TABLE sites (id INTEGER PRIMARY KEY, name TEXT NOT NULL, profile TEXT NOT NULL);
CREATE TABLE site_inputs (
    origin INTEGER PRIMARY KEY, site INTEGER NOT NULL REFERENCES sites (id), name_hash INTEGER,
    is_provisional INTEGER NOT NULL
);
"""


def migrate(db: Database) -> None:
    for statement in _SCHEMA.split(";"):
        db.execute(statement)
