"""Replacing stored runs, and rejecting incompatible files."""

import sqlite3

import pytest

import wum
from support import make_visit, to_stream


def test_a_run_replaces_only_one_with_the_same_period_and_settings(workspace):
    workspace.ingest(to_stream(make_visit(1, "/a", "/b")))
    for settings in [{}, {}, {"min_support": 1}, {"since": "2024-01-01"}, {"min_support": 1}]:
        with wum.Workspace(analyses=[], **settings) as other_workspace:
            other_workspace.mine()
    db = sqlite3.connect("wum.db")
    assert db.execute("SELECT count(*) FROM runs").fetchone() == (3,)
    assert db.execute("SELECT count(*) FROM sessions").fetchone() == (3,)
    assert db.execute("SELECT visited, also_visited FROM readable_rules").fetchall() == [
        ("/a", "/b"),
        ("/b", "/a"),
    ]
    assert db.execute("PRAGMA foreign_key_check").fetchall() == []


def test_readable_sessions_has_the_attributes_and_goals(workspace):
    workspace.ingest(to_stream(make_visit(1, "/a?utm_source=chatgpt.com", "/b")))
    with wum.Workspace(analyses=["goals"], goals={"b": "/b"}) as other_workspace:
        other_workspace.mine()
    query = "SELECT channel, browser, goals FROM readable_sessions WHERE path LIKE '%→ /b'"
    assert workspace.store.db.execute(query).fetchall() == [("ai", "firefox", '["b"]')]


def test_a_store_from_a_newer_wum_is_rejected(workspace):
    workspace.ingest(to_stream(make_visit(1, "/a")))
    workspace.store.db.execute(
        "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('wum', 'm999')"
    )
    with (
        pytest.raises(wum.WumError, match="written by a newer wum"),
        wum.Workspace() as other_workspace,
    ):
        other_workspace.mine()


def test_a_foreign_database_is_not_modified(tmp_cwd):
    sqlite3.connect("wum.db").execute("CREATE TABLE customers (name)")
    original_bytes = (tmp_cwd / "wum.db").read_bytes()
    with pytest.raises(wum.WumError, match="not a wum store"), wum.Workspace() as workspace:
        workspace.ingest(to_stream(make_visit(1, "/a")))
    assert (tmp_cwd / "wum.db").read_bytes() == original_bytes
