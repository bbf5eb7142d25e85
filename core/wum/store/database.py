"""The store: one SQLite file and its key file."""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlite_utils import Database

from wum.errors import WumError
from wum.output.console import log
from wum.output.files import write_atomically
from wum.store.migrations import migrations
from wum.store.snapshot import Snapshot

IN_MEMORY_PATH = Path(":memory:")

_LOCK_TIMEOUT_SECONDS = 600
_BUSY_TIMEOUT_SECONDS = 60
_OWNER_ONLY_MODE = 0o600
_MIN_KEY_BYTES = 16


class StoreWriteError(WumError):
    """A write transaction could not start, or was rolled back."""


class _Connection(sqlite3.Connection):
    snapshot: Snapshot | None = None
    """Keeps the snapshot file alive, since a lazily read run may outlive the Store's reference."""


class Store:
    """The connection opens on first use. Only `write_transaction` creates or changes the file."""

    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        """With IN_MEMORY_PATH, `is_temporary` lets SQLite page out to a file that has no name."""
        self.path, self.is_temporary = path, is_temporary
        self.key_path = Path(f"{path}.key")
        self._db: Database | None = None
        self._snapshot: Snapshot | None = None
        self._key: bytes | None = None
        self._has_committed = False

    @property
    def db(self) -> Database:
        if self._db is None:
            if not self.path.exists():
                raise WumError(f"there is no store at {self.path}. Start with: wum ingest LOG")
            if not os.access(self.path, os.R_OK):
                raise WumError(f"no permission to read {self.path}. Run wum as its owner.")
            if not self.is_writable:
                self._snapshot = Snapshot(self.path)
                self._db = self._open_database(self._snapshot.path)
                migrations.apply(self._db)
                return self._db
            self._db = self._open_database(self.path)
            if migrations.pending(self._db):
                try:
                    with self.write_transaction():
                        pass
                except BaseException:
                    self.close()
                    raise
        return self._db

    @property
    def is_writable(self) -> bool:
        """Whether the process may write the file, and create SQLite's journal beside it."""
        existing_paths = [path for path in (self.path, self.path.parent) if path.exists()]
        return self.path == IN_MEMORY_PATH or all(
            os.access(path, os.W_OK) for path in existing_paths
        )

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = self._snapshot = None

    def _open_database(self, path: Path) -> Database:
        location = "" if self.is_temporary else path
        connection = sqlite3.connect(
            location, _BUSY_TIMEOUT_SECONDS, check_same_thread=False, factory=_Connection
        )
        connection.snapshot = self._snapshot
        db = Database(connection, execute_plugins=False)
        try:
            applied_names = {migration.name for migration in migrations.applied(db)}
        except sqlite3.DatabaseError as error:
            raise WumError(f"cannot open the store {self.path}: {error}") from None
        if not applied_names and db.table_names() not in ([], [migrations.migrations_table]):
            raise WumError(f"{self.path} is a database, but not a wum store")
        known_names = {migration.name for migration in migrations.pending(Database(memory=True))}
        if applied_names - known_names:
            raise WumError(f"{self.path} was written by a newer wum. Upgrade wum to open it.")
        return db

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        """Hold the writer lock, apply pending migrations, and commit the block atomically."""
        if not self.is_writable:
            raise StoreWriteError(f"no permission to write {self.path} and its directory")
        with self.hold_lock(), self._create_if_missing():
            db = self._db = self._db or self._open_database(self.path)
            change_count = db.conn.total_changes
            try:
                db.execute("PRAGMA page_size = 16384")
                with db.atomic():
                    migrations.apply(db)
                    yield
            except sqlite3.DatabaseError as error:
                raise StoreWriteError(self._describe_rollback(error)) from None
            self._has_committed |= db.conn.total_changes > change_count
            # In WAL mode readers never block. Set earlier, it would double a first ingest's writes.
            with suppress(sqlite3.OperationalError):  # The next transaction tries again.
                db.execute("PRAGMA journal_mode = WAL")

    def _describe_rollback(self, error: sqlite3.DatabaseError) -> str:
        if not self._has_committed:
            return f"the store is as it was, because SQLite failed: {error}"
        return (
            f"SQLite failed: {error}. The step in progress was rolled back, and what the steps"
            f" before it wrote to {self.path} is stored."
        )

    @contextmanager
    def _create_if_missing(self) -> Iterator[None]:
        """Create the file with owner-only access, and delete it again if the first write fails."""
        if self.path == IN_MEMORY_PATH or self.path.exists():
            yield
            return
        new_files = [path for path in (self.path, self.key_path) if not path.exists()]
        self.path.touch(_OWNER_ONLY_MODE)  # SQLite gives its journal files the same mode.
        try:
            yield
        except BaseException:
            self.close()
            self._key = None
            for path in new_files:
                path.unlink(missing_ok=True)
            raise

    def update_transaction(self) -> AbstractContextManager[None]:
        """Return a `write_transaction`, but raise if the store does not exist."""
        _ = self.db
        return self.write_transaction()

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Give every read in the block the same consistent state of the store."""
        if self._snapshot and not self.db.conn.in_transaction and self._snapshot.is_stale:
            self._db = self._snapshot = None
        with self.db.atomic():
            yield

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Hold the file lock that excludes other writing wum processes."""
        if self.path == IN_MEMORY_PATH:
            yield
            return
        if not self.path.parent.is_dir():
            raise WumError(f"cannot create the store: there is no directory {self.path.parent}")
        lock_path = Path(f"{self.path}.lock")
        if not lock_path.exists():
            lock_path.touch(_OWNER_ONLY_MODE)
        lock = FileLock(lock_path)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another wum that is writing to %s.", self.path)
            try:
                lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
            except Timeout:
                raise WumError(f"another wum is still writing to {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def get_metadata(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def set_metadata(self, name: str, value: Any) -> None:
        self.db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])

    def get_key(self) -> bytes:
        """Return the secret key for hashing addresses. The first ingest creates it."""
        expected_checksum = self.get_metadata("key_check")
        if self._key is None:
            if self.path == IN_MEMORY_PATH:
                self._key = secrets.token_hex(32).encode()
            elif self.key_path.exists():
                self._key = self.key_path.read_bytes().strip()[:64]
            elif expected_checksum is None:
                self._key = secrets.token_hex(32).encode()
                with write_atomically(self.key_path, mode=_OWNER_ONLY_MODE) as file:
                    file.write(self._key + b"\n")
            else:
                raise WumError(
                    f"the store's key {self.key_path} is missing. Without it, new requests cannot"
                    " be matched to stored visitors. Restore it, or start a new store."
                )
        checksum = blake2b(b"key check", key=self._key, digest_size=8).hexdigest()
        if expected_checksum is None:
            if len(self._key) < _MIN_KEY_BYTES:
                self._key = None
                raise WumError(
                    f"the key file {self.key_path} is empty or shorter than {_MIN_KEY_BYTES} bytes,"
                    " so it would not protect the addresses. Delete it, and wum creates a new key."
                )
            self.set_metadata("key_check", checksum)
        elif checksum != expected_checksum:
            raise WumError(f"{self.key_path} is not the key of the store {self.path}")
        return self._key
