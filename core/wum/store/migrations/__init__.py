"""The store's schema, as a module per migration. Never edit a released one: add another."""

from sqlite_utils import Migrations

from wum.store.migrations import (
    m001_first_version,
    m002_blob_headers,
    m003_sites,
    m004_note_records,
    m005_histories,
    m006_scopes,
)

migrations = Migrations("wum")

for _module in (
    m001_first_version,
    m002_blob_headers,
    m003_sites,
    m004_note_records,
    m005_histories,
    m006_scopes,
):
    migrations(name=_module.__name__.rpartition(".")[2])(_module.migrate)
