"""Reading a store that the process cannot write.

SQLite opens a database in WAL mode only if its -wal and -shm files exist or can be created, and a
migration needs write access. Opening the file as immutable would skip locking, and so could return
a mixture of two states while another account writes. Such a reader works on a private copy.
"""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wum.errors import WumError

_MAX_ATTEMPTS = 10
_RETRY_DELAY_SECONDS = 0.2


class Snapshot:
    """A consistent copy of the store at `source`. It is deleted with this object."""

    def __init__(self, source: Path) -> None:
        self._source = source.resolve()
        self._directory = TemporaryDirectory(prefix="wum-", ignore_cleanup_errors=True)
        self.path = Path(self._directory.name, source.name)
        for _ in range(_MAX_ATTEMPTS):
            self._signature = self._get_signature()
            if self._try_copy_store():
                return
            time.sleep(_RETRY_DELAY_SECONDS)
        raise WumError(
            f"cannot read the store {source} consistently without write access to its directory"
        )

    @property
    def is_stale(self) -> bool:
        return self._get_signature() != self._signature

    def _get_signature(self) -> dict[str, tuple[int, int]]:
        """Return the size and modification time of the database and of its journals, by suffix."""
        signature = {}
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                status = Path(f"{self._source}{suffix}").stat()
                signature[suffix] = status.st_size, status.st_mtime_ns
        return signature

    def _try_copy_store(self) -> bool:
        """Copy the store to `path`. Return False if a concurrent write prevented that."""
        self.path.unlink(missing_ok=True)
        if list(self._signature) == [""]:  # Without a journal, no writer is active.
            shutil.copyfile(self._source, self.path)
            return not self.is_stale
        try:
            with (
                closing(sqlite3.connect(f"{self._source.as_uri()}?mode=ro", uri=True)) as source,
                closing(sqlite3.connect(self.path)) as target,
            ):
                source.execute("BEGIN")
                source.execute("PRAGMA schema_version")  # Takes the read lock, or times out.
                source.backup(target)
        except sqlite3.OperationalError:
            return False
        return True
