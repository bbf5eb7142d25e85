"""Store format 1, released in 0.1.0.

References are declared for tools such as Datasette. Enforcing them would triple the time that it
takes to replace a run.
"""

from sqlite_utils import Database

_HITS_SQL = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE bookmarks (
    origin INTEGER PRIMARY KEY, head INTEGER NOT NULL, offset INTEGER NOT NULL,
    tail INTEGER NOT NULL, resumable INTEGER NOT NULL, previous INTEGER NOT NULL,
    directives TEXT NOT NULL
);
CREATE INDEX bookmarks_by_head ON bookmarks (head);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, origin INTEGER NOT NULL, format TEXT,
    ready_made INTEGER NOT NULL, first INTEGER, last INTEGER,
    previous INTEGER NOT NULL, opening INTEGER NOT NULL, partial INTEGER,
    hit INTEGER NOT NULL, blank INTEGER NOT NULL, header INTEGER NOT NULL,
    unreadable INTEGER NOT NULL
);
CREATE INDEX batches_by_time ON batches (last, first);
CREATE INDEX batches_by_previous ON batches (previous);
CREATE INDEX batches_by_opening ON batches (opening);
CREATE TABLE batch_data (
    batch INTEGER PRIMARY KEY REFERENCES batches (id),
    hours BLOB NOT NULL, kinds BLOB NOT NULL, fingerprints BLOB NOT NULL, hits BLOB NOT NULL
);
"""

_RESULTS_SQL = """
CREATE TABLE lasting_decisions (
    component TEXT NOT NULL, context TEXT NOT NULL, options TEXT NOT NULL, note TEXT NOT NULL,
    PRIMARY KEY (component, context)
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE,
    period TEXT, stamp TEXT, partial INTEGER NOT NULL, since TEXT, until TEXT,
    first TEXT, last TEXT, sessions INTEGER NOT NULL, visitors INTEGER NOT NULL,
    min_support INTEGER NOT NULL, settings TEXT NOT NULL, versions TEXT NOT NULL,
    notes TEXT NOT NULL, descriptions TEXT NOT NULL, simulated INTEGER NOT NULL
);
CREATE TABLE run_tables (
    run INTEGER NOT NULL REFERENCES runs (id), name TEXT NOT NULL,
    schema BLOB NOT NULL, PRIMARY KEY (run, name)
);
CREATE TABLE model_tables (
    run INTEGER NOT NULL, oldest INTEGER NOT NULL, predictor TEXT NOT NULL, stamp TEXT NOT NULL,
    name TEXT NOT NULL, parquet BLOB NOT NULL,
    FOREIGN KEY (run, oldest) REFERENCES sessions (run, id)
);
CREATE INDEX model_tables_by_session ON model_tables (run, oldest);
"""

_RESULT_TABLE_SQL = """
CREATE TABLE IF NOT EXISTS {name} (
    run INTEGER NOT NULL REFERENCES runs (id), id INTEGER NOT NULL, {columns}
    PRIMARY KEY (run, id)
) WITHOUT ROWID;
"""
_COLUMNS_BY_CORE_TABLE = {
    "pages": "page TEXT,",
    "sessions": "visitor INTEGER, start INTEGER, end INTEGER, pages TEXT,",
    "sequences": "pages TEXT, support INTEGER,",
    "rules": '"left" TEXT, "right" TEXT, support INTEGER, confidence REAL,',
}

_VIEWS_SQL = """
CREATE VIEW latest_run AS SELECT * FROM runs ORDER BY id DESC LIMIT 1;
CREATE VIEW readable_sessions AS
SELECT run, id, visitor, datetime(start / 1000000, 'unixepoch') AS start, (
    SELECT group_concat(coalesce(
        (SELECT page FROM pages WHERE run = sessions.run AND id = step.value), '…'
    ), ' → ') FROM json_each(sessions.pages) AS step
) AS path FROM sessions;
CREATE VIEW readable_sequences AS
SELECT run, id, (
    SELECT group_concat(
        (SELECT page FROM pages WHERE run = sequences.run AND id = step.value), ' → '
    ) FROM json_each(sequences.pages) AS step
) AS path, support FROM sequences;
CREATE VIEW readable_rules AS
SELECT (
    SELECT group_concat(
        (SELECT path FROM readable_sequences WHERE run = rules.run AND id = side.value), ' and '
    ) FROM json_each(rules."left") AS side
) AS visited, (
    SELECT group_concat(
        (SELECT path FROM readable_sequences WHERE run = rules.run AND id = side.value), ' and '
    ) FROM json_each(rules."right") AS side
) AS also_visited, * FROM rules;
"""


def migrate(db: Database) -> None:
    tables = (
        _RESULT_TABLE_SQL.format(name=name, columns=c) for name, c in _COLUMNS_BY_CORE_TABLE.items()
    )
    for statement in "".join([_HITS_SQL, _RESULTS_SQL, *tables, _VIEWS_SQL]).split(";"):
        db.execute(statement)
