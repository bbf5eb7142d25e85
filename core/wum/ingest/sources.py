"""Expanding log arguments to sources, and opening them."""

import codecs
import io
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from wum.errors import WumError
from wum.ingest.archives import (
    Archive,
    ArchiveMember,
    ExtractedFile,
    has_archive_header,
    has_document_header,
    is_archive,
)
from wum.ingest.decompression import CountingReader, check_compression_ratio, decompress_stream
from wum.ingest.globbing import FileFinder
from wum.output.files import list_store_files

Log = str | Path | BinaryIO


class InputError(WumError):
    """One input cannot be read."""


class NoLogError(InputError):
    """An input has lines, but is not an access log."""


@dataclass(frozen=True)
class Source:
    name: str
    location: Path | ArchiveMember | BinaryIO
    is_explicit: bool = True
    """False if it was found through a directory, a glob or an archive, which may have non-logs."""
    patterns: tuple[str, ...] = ()
    """The directory, glob and archive arguments that matched it."""
    error: str | None = None
    """The cause, if the file search already found it to be inaccessible."""

    @cached_property
    def file(self) -> Path | None:
        """The path if the source is a regular file, which can be read more than once."""
        path = self.location
        return path if isinstance(path, Path) and not self.error and path.is_file() else None

    @property
    def path(self) -> Path | None:
        """The path of a regular file, or of an archive followed by its member's name."""
        return self.location.path if isinstance(self.location, ArchiveMember) else self.file

    @property
    def size(self) -> int | None:
        """The number of bytes before decompression, or None for a stream."""
        if isinstance(self.location, ArchiveMember):
            return self.location.size
        return self.file.stat().st_size if self.file else None


def find_sources(logs: Iterable[Log], store_path: Path) -> list[Source]:
    """Expand `logs` to sources, with each file once and without the store's own files."""
    logs = list(logs)
    if "" in logs:
        raise WumError("a log argument is empty; expected a file, a directory, a glob or -")
    store_files = set(list_store_files(store_path))
    sources: dict[object, Source] = {}
    for log in logs:
        log_sources = [
            s for s in _expand_log(log) if not s.file or s.file.resolve() not in store_files
        ]
        if not log_sources:
            error = "it holds no log file"
            log_sources = [Source(str(log), Path(str(log)), is_explicit=False, error=error)]
        for source in log_sources:
            key = _get_identity(source)
            existing_source = sources.get(key, source)
            patterns = tuple(dict.fromkeys(existing_source.patterns + source.patterns))
            preferred_source = source if source.is_explicit else existing_source
            sources[key] = replace(preferred_source, patterns=patterns)
    return [member for source in sources.values() for member in _expand_archive(source)]


def _expand_archive(source: Source) -> list[Source]:
    """Return the members of an archive, which is read like a directory, or else `source`."""
    if not source.file or not is_archive(source.file):
        return [source]
    try:
        with convert_input_errors():
            members = Archive(source.file).list_members()
    except InputError as error:
        return [replace(source, error=str(error))]
    patterns = (*source.patterns, source.name) if source.is_explicit else source.patterns
    member_sources = [
        Source(str(member.path), member, is_explicit=False, patterns=patterns) for member in members
    ]
    return member_sources or [replace(source, error="the archive has no file")]


def _get_identity(source: Source) -> object:
    """Return a key that is equal for all paths and links to one file."""
    if source.file and (status := source.file.stat()).st_ino:
        return status.st_dev, status.st_ino
    return source.location


def _expand_log(log: Log) -> Iterator[Source]:
    if not isinstance(log, str | Path):
        yield Source("the stream", log)
    elif str(log) == "-":
        yield Source("standard input", sys.stdin.buffer)
    elif (path_status := FileFinder().get_status(Path(log))) and not Path(log).is_dir():
        yield Source(str(log), Path(log))
    else:
        finder = FileFinder()
        matches = [Path(log)] if path_status else finder.expand_pattern(str(log))
        if not matches and not finder.errors:
            raise WumError(f"no such file: {log}")
        # Oldest first, so that requests within the second of a rotation keep their order.
        files = sorted(finder.find_files(matches), key=lambda path: (path.stat().st_mtime, path))
        for path in [*files, *finder.errors]:
            error = finder.errors.get(path)
            yield Source(str(path), path, is_explicit=False, patterns=(str(log),), error=error)


@dataclass(frozen=True)
class TextStream:
    text: io.BufferedReader
    """The decompressed input, in UTF-8 or another superset of ASCII."""
    raw: CountingReader
    is_resumable: bool
    """Whether `text` is the unconverted input, so that reading can resume at a byte offset."""

    def check_text_size(self, size: int) -> None:
        """Raise InputError if `size` bytes of `text` exceed the limit on decompression."""
        with convert_input_errors():
            check_compression_ratio(size, self.raw.byte_count)
            if isinstance(file := self.raw.stream, ExtractedFile):
                file.member.archive.record_text_size(file.member.index, size)


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Raise exceptions as InputError. The decompressors' exceptions have no common base class."""
    try:
        yield
    except (EOFError, MemoryError, InputError):
        raise
    except Exception as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None


@contextmanager
def open_raw(source: Source) -> Iterator[BinaryIO]:
    if source.error:
        raise InputError(source.error)
    with ExitStack() as stack:
        with convert_input_errors():
            raw_file = source.location
            if isinstance(raw_file, Path):
                raw_file = stack.enter_context(raw_file.open("rb"))
            elif isinstance(raw_file, ArchiveMember):
                raw_file = stack.enter_context(ExtractedFile(raw_file)).extract_member()
        yield raw_file


@contextmanager
def open_text(raw_file: BinaryIO) -> Iterator[TextStream]:
    """Decompress `raw_file`, and convert Parquet to JSON lines and UTF-16 to UTF-8."""
    counting_reader = CountingReader(raw_file)
    buffered = io.BufferedReader(counting_reader)
    with ExitStack() as stack:
        with convert_input_errors():
            text: Any = decompress_stream(buffered)
            with suppress(EOFError):  # BlockReader reports the truncation.
                _refuse_container(text.peek(tarfile.BLOCKSIZE))
            magic = buffered.peek(4)[:4] if text is buffered else b""
            if magic == b"PAR1" or magic[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(buffered, spool)
                spool.seek(0)
                text = stack.enter_context(tempfile.TemporaryFile())
                if magic == b"PAR1":
                    pl.scan_parquet(spool).sink_ndjson(text)
                else:
                    text.writelines(map(str.encode, io.TextIOWrapper(spool, "utf-16", "replace")))
                text.seek(0)
        yield TextStream(text, counting_reader, is_resumable=text is buffered)


def _refuse_container(head: bytes) -> None:
    if has_archive_header(head):
        raise InputError("it is an archive in a pipe or in another archive. Unpack it.")
    if has_document_header(head):
        raise NoLogError("it is a spreadsheet or another office document. Save a table as CSV.")
