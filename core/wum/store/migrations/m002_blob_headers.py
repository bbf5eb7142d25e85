"""Store format 2: blobs of hits describe themselves, and runs record when they were pruned."""

import json
from contextlib import suppress

import zstandard
from sqlite_utils import Database

_FORMAT_1_ENCODINGS = {
    "time": "time-deltas",
    "address": "integers",
    "network": "integers-by-address",
    "user": "integers",
    "cookie": "integers",
    "method": "texts",
    "host": "texts",
    "path": "texts",
    "query": "texts",
    "status": "integers",
    "bytes": "integers",
    "referrer": "texts",
    "agent": "texts",
    "content_type": "texts",
    "purpose": "texts",
}


def migrate(db: Database) -> None:
    db.execute("PRAGMA secure_delete = ON")  # Overwrites the addresses that are removed below.
    _add_blob_headers(db)
    _mark_pruned_runs(db)
    _remove_excluded_addresses(db)


def _add_blob_headers(db: Database) -> None:
    header = json.dumps({"version": 1, "columns": _FORMAT_1_ENCODINGS}).encode() + b"\n"
    compressor = zstandard.ZstdCompressor(1, write_checksum=True)
    for (batch,) in db.execute("SELECT batch FROM batch_data").fetchall():
        (blob,) = db.execute("SELECT hits FROM batch_data WHERE batch = ?", [batch]).fetchone()
        with suppress(zstandard.ZstdError):  # One damaged blob must not block access to the rest.
            blob = compressor.compress(header + zstandard.decompress(blob))
            db.execute("UPDATE batch_data SET hits = ? WHERE batch = ?", [blob, batch])


def _mark_pruned_runs(db: Database) -> None:
    """Set `retention_cutoff` to 0, as these runs lost hits but still have their private URLs."""
    db.execute("ALTER TABLE runs ADD retention_cutoff INTEGER")
    db.execute(
        "UPDATE runs SET retention_cutoff = 0"
        " WHERE coalesce(strftime('%s', since), 0) * 1000000"
        " < (SELECT value FROM facts WHERE name = 'sealed_before')"
    )


def _remove_excluded_addresses(db: Database) -> None:
    """The `key` and `stamp` are unkeyed digests of the settings, so they are replaced too."""
    db.execute(
        "UPDATE runs SET stamp = NULL, key = iif(period IS NULL, hex(randomblob(16)), key),"
        " settings = json_set(settings, '$.exclude_addresses', json_array('removed'))"
        " WHERE json_array_length(settings, '$.exclude_addresses')"
    )
