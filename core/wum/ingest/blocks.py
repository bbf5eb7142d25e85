"""Splitting an input into blocks of complete lines, in bounded memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from wum.columnar.lines import PADDING, Lines
from wum.ingest.line_scanner import MAX_LINE_BYTES, split_lines
from wum.ingest.records import select_record_splitter
from wum.ingest.sources import InputError, TextStream, convert_input_errors
from wum.jit.types import ByteArray, Int32Array, IntArray

MAX_BLOCK_LINES = 250_000
_FIRST_BLOCK_BYTES = 1 << 20  # Holds a small file, and starts the threads early on a large one.
HEAD_BYTES = 64 << 10

_MAX_UNTERMINATED_BYTES = 1 << 30

_DIRECTIVE = re.compile(rb"(#[A-Za-z-]{1,20}):.{0,8000}")
_MAX_DIRECTIVES = 32
_LF = ord("\n")
_SWAP_CR_AND_LF = bytes.maketrans(b"\r\n", b"\n\r")


@dataclass(frozen=True, eq=False)
class Block:
    lines: Lines
    """A record of several lines, such as an indented JSON object, is one of `lines`."""
    is_partial: bool
    """Whether the block is a single last line that has no line terminator yet."""
    line_numbers: range | IntArray = field(default=range(0), kw_only=True)
    """The number of the line in the stream on which each of `lines` starts."""
    line_ids: IntArray | None = field(default=None, kw_only=True)
    """The value of LINE_ID for each of `lines`, if the hits store that column."""


class BlockReader:
    """Iterates over the blocks of `stream`. A resumed file passes its `head` and `directives`."""

    def __init__(
        self,
        stream: TextStream,
        head: bytes = b"",
        directives: tuple[str, ...] = (),
        block_bytes: int = _FIRST_BLOCK_BYTES,
    ) -> None:
        self._stream, self._block_bytes = stream, block_bytes
        self._detect_layout(head)
        self._directives = {line.partition(":")[0].lower(): line for line in directives}
        self._bytes_read, self._line_count, self._is_exhausted = 0, 0, False
        self.complete_bytes = 0
        """The offset after the last complete record."""
        self.buffer_offset = 0
        """The offset in `stream` of the current block's `lines.data`."""
        self.is_truncated = False
        """Whether compressed data ended before its end-of-stream marker."""

    @property
    def directives(self) -> tuple[str, ...]:
        return tuple(self._directives.values())

    def __iter__(self) -> Iterator[Block]:
        remainder, capacity = np.empty(0, np.uint8), _FIRST_BLOCK_BYTES
        while not self._is_exhausted:
            data = np.empty(len(remainder) + capacity + len(PADDING), np.uint8)
            data[: len(remainder)] = remainder
            size = len(remainder) + self._fill_buffer(data[len(remainder) : -len(PADDING)].data)
            if size < _FIRST_BLOCK_BYTES:  # Shrink the buffer: many small files may be queued.
                data = _add_padding(data[:size])
            if not self._head:
                self._detect_layout(_remove_nul_bytes(data[:size])[:HEAD_BYTES].tobytes())
            if self._has_cr_terminators:
                new_text = data[len(remainder) : size]
                new_text[:] = np.frombuffer(_SWAP_CR_AND_LF, np.uint8).take(new_text)
            end, blocks = self._split_buffer(data, size)
            # Truncate an oversized line to a length that still exceeds MAX_LINE_BYTES.
            remainder = _remove_nul_bytes(data[end:size])[: 2 * MAX_LINE_BYTES].copy()
            if end:
                self.complete_bytes = self._bytes_read - (size - end)
            self._check_limits()
            self.buffer_offset = self._bytes_read - size
            yield from blocks
            capacity = self._block_bytes
        if len(remainder) and not self.is_truncated:
            self.buffer_offset = self.complete_bytes
            yield from self._split_remainder(remainder)

    def _detect_layout(self, head: bytes) -> None:
        self._has_cr_terminators = has_cr_terminators(head)
        self._head = head.translate(_SWAP_CR_AND_LF) if self._has_cr_terminators else head
        self._split_records = select_record_splitter(self._head)

    def _fill_buffer(self, buffer: memoryview) -> int:
        size = 0
        try:
            with convert_input_errors():
                while size < len(buffer) and not self._is_exhausted:
                    # Start with small reads: a decompressor that fails discards the current read.
                    max_bytes = 4096 + self._bytes_read // 8
                    byte_count = self._stream.text.readinto1(buffer[size:][:max_bytes])
                    size, self._bytes_read = size + byte_count, self._bytes_read + byte_count
                    self._is_exhausted = not byte_count
        except EOFError:
            self.is_truncated = self._is_exhausted = True
        return size

    def _check_limits(self) -> None:
        if self._bytes_read - self.complete_bytes > _MAX_UNTERMINATED_BYTES:
            raise InputError(f"it has no line end in {_MAX_UNTERMINATED_BYTES >> 30} GiB")
        self._stream.check_text_size(self._bytes_read)

    def _split_buffer(self, data: ByteArray, size: int) -> tuple[int, Iterator[Block]]:
        """Return the offset after the last complete record in `data`, and the blocks before it."""
        if not self._split_records:
            end = _find_last_line_end(data[:size])
            return end, self._split_lines(data, end, is_partial=False)
        text = _remove_nul_bytes(data[:size])
        buffer = _add_padding(text) if len(text) < size else data
        starts, ends, end = self._split_records(buffer, len(text), self._is_exhausted)
        blocks = self._group_records(buffer, starts, ends, end, is_partial=False)
        if end and len(text) < size:
            end = int(np.flatnonzero(data[:size])[end - 1]) + 1
        return end, blocks

    def _split_remainder(self, remainder: ByteArray) -> Iterator[Block]:
        data = _add_padding(remainder)
        if not self._split_records or _LF not in remainder:
            return self._split_lines(data, len(remainder), is_partial=True)
        end = min(len(remainder.tobytes().rstrip()), MAX_LINE_BYTES + 1)
        starts, ends = np.array([[0], [end]], np.int32)
        return self._group_records(data, starts, ends, len(remainder), is_partial=True)

    def _split_lines(self, data: ByteArray, end: int, is_partial: bool) -> Iterator[Block]:
        if len(text := _remove_nul_bytes(data[:end])) < end:
            data, end = _add_padding(text), len(text)
        offset = 0
        while offset < end:
            max_lines = min(MAX_BLOCK_LINES, end - offset)
            offset, starts, ends, comment_rows = split_lines(data, offset, end, max_lines)
            lines = Lines(data, starts, ends, self._head, self.directives)
            line_numbers = range(self._line_count + 1, self._line_count + len(lines) + 1)
            self._line_count += len(lines)
            yield Block(lines, is_partial, line_numbers=line_numbers)
            for row in comment_rows if not is_partial else ():
                self._record_directive(data[starts[row] : ends[row]].tobytes())

    def _group_records(
        self, data: ByteArray, starts: Int32Array, ends: Int32Array, end: int, is_partial: bool
    ) -> Iterator[Block]:
        line_feeds = np.flatnonzero(data[:end] == _LF)
        line_numbers = self._line_count + 1 + line_feeds.searchsorted(starts)
        self._line_count += len(line_feeds)
        for first_row in range(0, len(starts), MAX_BLOCK_LINES):
            rows = slice(first_row, first_row + MAX_BLOCK_LINES)
            lines = Lines(data, starts[rows], ends[rows], self._head)
            yield Block(lines, is_partial, line_numbers=line_numbers[rows])

    def _record_directive(self, line: bytes) -> None:
        if match := _DIRECTIVE.fullmatch(line):
            name = match[1].decode().lower()
            if name in self._directives or len(self._directives) < _MAX_DIRECTIVES:
                self._directives[name] = line.decode(errors="replace")


def has_cr_terminators(head: bytes) -> bool:
    """Return True if lines end in CR alone. A table from Excel for Mac still has LF in cells."""
    head = head[:HEAD_BYTES]
    return head[:-1].count(b"\r") - head.count(b"\r\n") > head.count(b"\n")


def _find_last_line_end(text: ByteArray) -> int:
    """Return the offset after the last line feed, or 0."""
    for start in (max(0, len(text) - HEAD_BYTES), 0):
        if (index := text[start:].tobytes().rfind(_LF)) >= 0:
            return start + index + 1
    return 0


def _remove_nul_bytes(text: ByteArray) -> ByteArray:
    """Remove the runs of NUL that IIS and logrotate's copytruncate leave."""
    return text if text.min(initial=1) else text[text != 0]


def _add_padding(text: ByteArray) -> ByteArray:
    return np.append(text, np.frombuffer(PADDING, np.uint8))
