"""The facts that analyses keep from run to run. The next run fills in the table."""

from sqlite_utils import Database

_SCHEMA = """
CREATE TABLE histories (
    analysis TEXT NOT NULL, context TEXT NOT NULL, cache_key TEXT NOT NULL, until INTEGER NOT NULL,
    hourly_hits BLOB NOT NULL, facts BLOB NOT NULL, PRIMARY KEY (analysis, context)
)
"""


def migrate(db: Database) -> None:
    db.execute(_SCHEMA)
