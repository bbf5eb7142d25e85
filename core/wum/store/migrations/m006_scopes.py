"""Results are keyed by host and segment, and a series by its settings too.

The existing results are those of all hosts and sessions, which is the empty host and segment.
`manual_retention` marks a store with hits, whose owner does not expect `wum run` to prune it.
"""

from sqlite_utils import Database

_SCHEMA = """
ALTER TABLE runs ADD host TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD segment TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD series TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD config TEXT;
ALTER TABLE site_inputs ADD host TEXT;
CREATE TABLE series_outputs (
    host TEXT NOT NULL, segment TEXT NOT NULL, unit TEXT NOT NULL, output TEXT NOT NULL,
    series TEXT NOT NULL, PRIMARY KEY (host, segment, unit, output)
);
CREATE TABLE batch_hosts (
    batch INTEGER NOT NULL REFERENCES batches (id), host TEXT NOT NULL, hits INTEGER NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, visitors INTEGER NOT NULL,
    referrals INTEGER NOT NULL, hours BLOB NOT NULL, PRIMARY KEY (batch, host)
);
CREATE INDEX batch_hosts_by_host ON batch_hosts (host);
INSERT INTO facts SELECT 'manual_retention', 1 FROM batches LIMIT 1
"""

_PRIMARY_KEYS = {
    "lasting_decisions": ("host", "component", "context"),
    "histories": ("host", "analysis", "context"),
}


def migrate(db: Database) -> None:
    for statement in _SCHEMA.split(";"):
        db.execute(statement)
    for name, primary_key in _PRIMARY_KEYS.items():
        db.execute(f"ALTER TABLE {name} ADD host TEXT NOT NULL DEFAULT ''")
        db.table(name).transform(pk=primary_key)
