"""A temporary copy of the input of an ingest, from which `wum filter` prints lines.

A pipe cannot be read twice, and a file may be rotated between two reads. The copy has no name in
the file system, so it disappears with the process.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO, cast

import numpy as np
import zstandard

from wum.columnar.lines import Lines, join_spans
from wum.errors import WumError
from wum.ingest.archives import ArchiveMember
from wum.ingest.blocks import HEAD_BYTES, Block, has_cr_terminators
from wum.ingest.preparation import PreparedBlock
from wum.ingest.reader import SourceReader
from wum.ingest.records import starts_with_json_objects
from wum.ingest.sources import TextStream
from wum.jit.types import BoolArray, IntArray
from wum.store.hit_batches import LineType

_LF, _CR = b"\n\r"
_NUL_TO_LF = bytes.maketrans(b"\0", b"\n")
_COMPRESSION_LEVEL = -1


class LineSpool:
    """The text of all sources. Each line has an id, and the ids are consecutive from 0."""

    def __init__(self) -> None:
        # If TMPDIR is unusable, `tempfile` falls back to a directory that may be RAM-backed.
        self._directory = os.environ.get("TMPDIR") or tempfile.gettempdir()
        with self._convert_errors():
            self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        self._readers: list[SpoolingReader] = []
        self._header_ids: list[IntArray] = []

    @property
    def id_count(self) -> int:
        return self._readers[-1].line_ids.stop if self._readers else 0

    def close(self) -> None:
        self._file.close()

    def create_reader(self, *arguments: Any) -> SourceReader:
        """Return a SourceReader for `arguments`. The previous reader must have finished."""
        self._readers.append(SpoolingReader(self, *arguments))
        return self._readers[-1]

    def record_headers(self, blocks: Iterable[PreparedBlock]) -> Iterator[PreparedBlock]:
        """Yield `blocks`, and remember their header lines."""
        for block in blocks:
            line_ids = cast(IntArray, block.line_ids)
            self._header_ids.append(line_ids[block.line_types == LineType.HEADER.value])
            yield block

    def write_chunk(self, text: bytes | bytearray | memoryview) -> tuple[int, int]:
        """Append `text`, and return the offset and the size of its compressed form."""
        frame, offset = zstandard.compress(text, _COMPRESSION_LEVEL), self._file.tell()
        with self._convert_errors():
            self._file.write(frame)
            self._file.flush()
        return offset, len(frame)

    def iterate_text(self, is_selected: BoolArray, invert: bool) -> Iterator[bytes]:
        """Yield the headers and the lines whose id `is_selected`, or with `invert` is not."""
        is_printed = is_selected ^ invert
        for line_ids in self._header_ids:
            is_printed[line_ids] = True
        missing_terminator = b""
        for reader in _sort_archive_members(r for r in self._readers if not r.is_cancelled):
            for first_id, end_id in reader.multi_line_records:
                is_printed[first_id:end_id] = is_printed[first_id]
            flags = is_printed[reader.line_ids.start : reader.line_ids.stop]
            terminator = bytes([reader.terminator])
            for chunk in map(self._read_chunk, reader.chunks):
                text, line_count = _select_lines(chunk, reader.terminator, flags, invert)
                flags = flags[line_count:]
                if text:
                    yield missing_terminator + text
                    missing_terminator = b"" if text.endswith(terminator) else b"\n"

    def _read_chunk(self, location: tuple[int, int]) -> bytes:
        offset, size = location
        self._file.seek(offset)
        return zstandard.decompress(self._file.read(size))

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WumError(
                f"cannot copy the input to {self._directory}: {error.strerror}."
                " Set TMPDIR to a directory with enough free space."
            ) from None


class SpoolingReader(SourceReader):
    """Reads a whole source, copies its text to `spool`, and sets each block's `line_ids`."""

    def __init__(self, spool: LineSpool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._spool, self._unwritten_text = spool, bytearray()
        self.line_ids = range(spool.id_count, spool.id_count)
        self.terminator = _LF
        self.chunks: list[tuple[int, int]] = []
        """The location in `spool` of each chunk of whole lines."""
        self.multi_line_records: list[tuple[int, int]] = []
        """The range of line ids of each record that has several lines."""

    def _resume_file(self, raw_file: BinaryIO) -> Iterator[Block]:
        """Ignore checkpoints, which would skip the lines that an earlier source also has."""
        return self._read_stream(raw_file, b"")

    @contextmanager
    def _open_text(self, raw_file: BinaryIO) -> Iterator[TextStream]:
        with super()._open_text(raw_file) as stream:
            yield replace(stream, text=cast(Any, _TeeReader(stream.text, self._unwritten_text)))

    def _read_stream(self, raw_file: BinaryIO, head: bytes) -> Iterator[Block]:
        has_json_objects = False
        for block in super()._read_stream(raw_file, head):
            has_json_objects = starts_with_json_objects(block.lines.head)
            line_ids = self._copy_objects(block) if has_json_objects else self._copy_lines(block)
            yield replace(block, line_ids=line_ids)
        if self._unwritten_text and not has_json_objects:
            self.chunks.append(self._spool.write_chunk(self._unwritten_text))
        self._unwritten_text.clear()

    def _copy_lines(self, block: Block) -> IntArray:
        """Write the complete lines that were read so far, and return the ids of `block`."""
        text, numbers = self._unwritten_text, block.line_numbers
        if not self.chunks and has_cr_terminators(bytes(text[:HEAD_BYTES])):
            self.terminator = _CR
        if size := text.rfind(self.terminator) + 1:
            self.chunks.append(self._spool.write_chunk(memoryview(text)[:size]))
            del text[:size]
        if isinstance(numbers, range):
            line_ids = self.line_ids.start - 1 + np.arange(numbers.start, numbers.stop)
            end_ids = line_ids[-1:] + 1
        else:
            line_ids = self.line_ids.start - 1 + numbers.astype(np.int64)
            end_ids = line_ids + _count_line_feeds(block.lines) + 1
            ranges = np.column_stack([line_ids, end_ids])[end_ids - line_ids > 1]
            self.multi_line_records += ranges.tolist()
        self.line_ids = range(self.line_ids.start, end_ids[-1])
        return line_ids

    def _copy_objects(self, block: Block) -> IntArray:
        """Write each JSON object of `block` as a line, since an array has no lines to select."""
        lines, first_id = block.lines, self.line_ids.stop
        text = join_spans(lines.data, lines.starts, lines.ends).translate(_NUL_TO_LF, b"\r\n")
        self.chunks.append(self._spool.write_chunk(text))
        self._unwritten_text.clear()
        self.line_ids = range(self.line_ids.start, first_id + len(lines))
        return np.arange(first_id, self.line_ids.stop)


class _TeeReader:
    """Appends the bytes that BlockReader reads from `stream` to `copy`."""

    def __init__(self, stream: Any, copy: bytearray) -> None:
        self._stream, self._copy = stream, copy

    def readinto1(self, buffer: memoryview) -> int:
        size: int = self._stream.readinto1(buffer)
        self._copy += buffer[:size]
        return size


def _sort_archive_members(readers: Iterable[SpoolingReader]) -> Iterator[SpoolingReader]:
    """Yield `readers` with each archive's members oldest first, like the files of a directory.

    The members are read in the archive's order, because a compressed tar has no index.
    """
    for archive, group in groupby(readers, lambda r: getattr(r.source.location, "archive", None)):
        grouped_readers = list(group)
        if archive:
            grouped_readers.sort(key=lambda r: cast(ArchiveMember, r.source.location).modified_at)
        yield from grouped_readers


def _count_line_feeds(lines: Lines) -> IntArray:
    offsets = np.flatnonzero(lines.data == _LF)
    return offsets.searchsorted(lines.ends) - offsets.searchsorted(lines.starts)


def _select_lines(
    text: bytes, terminator: int, flags: BoolArray, default_flag: bool
) -> tuple[bytes, int]:
    """Return the lines of `text` whose flag is True, and the number of lines in `text`.

    Lines beyond `flags`, such as the last one of a truncated archive, have `default_flag`.
    """
    line_ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == terminator) + 1
    bounds = np.concatenate([[0], line_ends, [len(text)]])
    line_count = len(bounds) - 1
    flags = np.append(flags[:line_count], np.full(max(0, line_count - len(flags)), default_flag))
    run_bounds = bounds[np.flatnonzero(np.diff(flags, prepend=False, append=False))]
    view, runs = memoryview(text), run_bounds.reshape(-1, 2).tolist()
    return b"".join([view[start:end] for start, end in runs]), line_count
