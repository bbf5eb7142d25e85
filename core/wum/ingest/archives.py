"""Listing and extracting the files in zip and tar archives.

A member is extracted to a temporary file without a name, so its path is never used for writing.
"""

import io
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple, cast

from wum.ingest.decompression import CountingReader, check_compression_ratio, decompress_stream

MAX_ENTRIES = 100_000
_MAX_TAR_HEADER_BYTES = 4 << 20
_MAX_IN_MEMORY_BYTES = 16 << 20
_TAR_BUFFER_BYTES = 64 << 10
_ZIP_MAGIC = b"PK\3\4"
_ZIP_ENCRYPTED_FLAG = 1
# A zip whose first entry is a part of Office Open XML or OpenDocument.
_OFFICE_DOCUMENT = re.compile(
    rb"(?s)PK\x03\x04.{26}(?:\[Content_Types]|_rels/|docProps/|xl/|mimetype)"
)
_TAR_MAGIC_OFFSET = 257

_ModificationTime = tuple[float, ...]
"""Comparable within one archive: a Unix time in a tar, and calendar fields in a zip."""


class _Entry(NamedTuple):
    name: str
    size: int
    is_file: bool
    modified_at: _ModificationTime
    open_content: Callable[[], Any]
    """Returns a binary file. In a tar, it is valid until the next entry is read."""


def has_document_header(head: bytes) -> bool:
    return bool(_OFFICE_DOCUMENT.match(head))


def has_archive_header(head: bytes) -> bool:
    if head.startswith(_ZIP_MAGIC):
        return not has_document_header(head)
    tar_magics = tarfile.POSIX_MAGIC, tarfile.GNU_MAGIC
    return head.startswith(tar_magics, _TAR_MAGIC_OFFSET)


def is_archive(path: Path) -> bool:
    """Return True for a zip or tar file. An error is left for the file's reader to report."""
    with suppress(Exception), path.open("rb") as file:
        content = decompress_stream(io.BufferedReader(CountingReader(file)))
        return has_archive_header(content.read(tarfile.BLOCKSIZE))
    return False


class Archive:
    """A compressed tar has no index, so extracting the members in order takes one pass."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path, path.stat().st_size
        self._cursor: Iterator[tuple[int, _Entry]] = iter(())
        self._last_index = 0
        self._text_sizes: dict[int, int] = {}
        self._total_text_size = 0

    def list_members(self) -> list["ArchiveMember"]:
        """Verify the archive, and return its regular files, except for the hidden ones."""
        members, total_size = [], 0
        for index, entry in enumerate(self._iterate_entries()):
            if index == MAX_ENTRIES:
                raise ValueError(f"the archive has more than {MAX_ENTRIES:,} entries")
            total_size += entry.size
            check_compression_ratio(total_size, self._size)
            parts = [p for p in PurePosixPath(entry.name).parts if p.strip("/") not in ("", "..")]
            if entry.is_file and not any(part.startswith(".") for part in parts):
                path = self.path.joinpath(*parts)
                members.append(ArchiveMember(self, index, path, entry.size, entry.modified_at))
                self._last_index = index
        return members

    def copy_entry(self, index: int, output: IO[bytes]) -> None:
        entry = self._advance_cursor(index)
        if entry is None:
            self._cursor = enumerate(self._iterate_entries())
            entry = self._advance_cursor(index)
        if entry is None:
            raise ValueError("the archive changed while it was read")
        with entry.open_content() as content:
            shutil.copyfileobj(content, output)
        if index == self._last_index:
            self._cursor = iter(())  # Closes the archive's file.

    def record_text_size(self, index: int, size: int) -> None:
        """Limit the decompressed size of all members, which may be compressed once more."""
        self._total_text_size += size - self._text_sizes.get(index, 0)
        self._text_sizes[index] = size
        check_compression_ratio(self._total_text_size, self._size)

    def _advance_cursor(self, index: int) -> _Entry | None:
        """Return the entry at `index`, or None if the cursor is past it."""
        for entry_index, entry in self._cursor:
            if entry_index >= index:
                return entry if entry_index == index else None
        return None

    def _iterate_entries(self) -> Iterator[_Entry]:
        with self.path.open("rb") as file:
            try:
                is_zip = file.peek().startswith(_ZIP_MAGIC)
                yield from _iterate_zip(file) if is_zip else _iterate_tar(file)
            except (EOFError, tarfile.TarError, zipfile.BadZipFile):
                raise ValueError("the archive is truncated or corrupt") from None


@dataclass(frozen=True)
class ArchiveMember:
    archive: Archive
    index: int
    path: Path
    """The archive's path followed by the member's name. No such file exists."""
    size: int
    modified_at: _ModificationTime


class ExtractedFile(SpooledTemporaryFile[bytes]):
    """A seekable copy of `member`, so that checkpoints apply as they do to a regular file."""

    def __init__(self, member: ArchiveMember) -> None:
        super().__init__(_MAX_IN_MEMORY_BYTES)
        self.member = member

    def extract_member(self) -> BinaryIO:
        self.member.archive.copy_entry(self.member.index, self)
        self.seek(0)
        return cast(BinaryIO, self)


def _iterate_zip(file: BinaryIO) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise ValueError("the archive is encrypted; expected one without a password")
            open_content = partial(archive.open, info)
            yield _Entry(
                info.filename, info.file_size, not info.is_dir(), info.date_time, open_content
            )


class _BoundedReader(CountingReader):
    """Limits a tar's extended headers, which `tarfile` reads into memory whatever their size."""

    max_bytes = _MAX_TAR_HEADER_BYTES

    def readinto(self, buffer: Any) -> int:
        if self.byte_count > self.max_bytes:
            raise tarfile.ReadError
        return super().readinto(buffer)


def _iterate_tar(file: BinaryIO) -> Iterator[_Entry]:
    reader = _BoundedReader(decompress_stream(io.BufferedReader(CountingReader(file))))
    with tarfile.open(fileobj=reader, mode="r|", bufsize=_TAR_BUFFER_BYTES) as archive:
        for info in archive:
            reader.max_bytes = archive.offset + _MAX_TAR_HEADER_BYTES
            open_content = partial(archive.extractfile, info)
            yield _Entry(info.name, info.size, info.isfile(), (info.mtime,), open_content)
        # `tarfile` takes a corrupt or missing header for the end, after which only zeros follow.
        if set(archive.fileobj.read(2 * _MAX_TAR_HEADER_BYTES)) != {0}:
            raise tarfile.ReadError
