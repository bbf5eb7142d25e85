"""The notes of a run become records with a level and a code."""

import json

from sqlite_utils import Database

_WARNING_PREFIX = "Warning: "
_CODES_BY_PREFIX = {
    "Mined ": "summary",
    "Nothing to mine": "no-sessions",
    "Little human traffic": "little-traffic",
    _WARNING_PREFIX: "likely-proxy",
}


def migrate(db: Database) -> None:
    db.execute("ALTER TABLE runs RENAME COLUMN notes TO note_records")
    for run_id, notes in db.execute("SELECT id, note_records FROM runs").fetchall():
        records = list(map(_convert_note, json.loads(notes)))
        db.execute("UPDATE runs SET note_records = ? WHERE id = ?", [json.dumps(records), run_id])


def _convert_note(note: str) -> dict[str, str]:
    codes = (code for prefix, code in _CODES_BY_PREFIX.items() if note.startswith(prefix))
    return {
        "level": "warning" if note.startswith(_WARNING_PREFIX) else "info",
        "code": next(codes, "no-rules"),
        "text": note.removeprefix(_WARNING_PREFIX),
    }
