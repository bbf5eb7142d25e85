"""Atomic writes, and checks that protect the store's files."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from wum.errors import SettingsError

STANDARD_STREAM = Path("-")


def list_store_files(store_path: Path) -> list[Path]:
    """Return the resolved paths of the store at `store_path`, its key and its auxiliary files."""
    suffixes = ("", "-wal", "-shm", "-journal", ".key", ".lock")
    base_paths = (store_path, store_path.resolve())
    return [
        Path(f"{base_path}{suffix}").resolve() for base_path in base_paths for suffix in suffixes
    ]


def refuse_store_as_output(path: Path, store_path: Path) -> None:
    """Raise SettingsError if `path` is a file of the store, whether or not it exists yet."""
    if path.resolve() in list_store_files(store_path):
        raise SettingsError(f"the output {path} would overwrite a file of the store {store_path}")


def has_content(path: Path) -> bool:
    """Return True if writing to `path` would replace a regular file that is not empty."""
    return path != STANDARD_STREAM and path.is_file() and path.stat().st_size > 0


@contextmanager
def write_atomically(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write `path` so that readers see its old or its complete new content, even after a crash."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    if path.exists() and not path.is_file():  # Renaming would replace a device or pipe.
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
