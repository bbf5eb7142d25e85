"""A block of log lines, stored as bytes and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import nanoarrow  # type: ignore[import-untyped]
import numpy as np
import polars as pl

from wum.jit.decorators import kernel
from wum.jit.intrinsics import VECTOR_BYTES
from wum.jit.types import BoolArray, ByteArray, Int32Array, IntArray

PADDING = bytes(VECTOR_BYTES)


@dataclass(frozen=True)
class Lines:
    """Line i is `data[starts[i] : ends[i]]`, without its line terminator and with no NUL."""

    data: ByteArray
    """The text, with at least `len(PADDING)` readable bytes after the end of each line."""

    starts: Int32Array
    ends: Int32Array

    head: bytes = b""
    """The start of the file, which includes the header of a CSV file."""

    directives: tuple[str, ...] = ()
    """The latest `#Name: value` line of each name before this block."""

    zone: str = "UTC"
    """The time zone of times that are logged without an offset."""

    is_detecting: bool = False
    """Whether the format is being detected, in which case a parser should be strict."""

    extra_fields: tuple[str, ...] = ()
    """The names of further fields that a parser should return, each as a text column."""

    lists_fields: bool = False
    """Whether a parser should return the column `other_fields`. True if `extra_fields` is set."""

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: IntArray | BoolArray) -> Self:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def request_fields(self, names: Sequence[str], lists_fields: bool = False) -> Self:
        return replace(self, extra_fields=tuple(names), lists_fields=lists_fields or bool(names))

    def starts_with_character(self, character: str) -> BoolArray:
        is_match: BoolArray = self.data.take(self.starts) == ord(character)
        return is_match & (self.starts < self.ends)

    def texts(self) -> pl.Series:
        """Return the lines as strings, with bytes that are not UTF-8 written as \\xhh."""
        return decode_joined(join_spans(self.data, self.starts, self.ends))

    @classmethod
    def of(cls, texts: pl.Series) -> Self:
        """Return a line for each of the strings `texts`. Null becomes an empty line."""
        ends = texts.str.len_bytes().fill_null(0).cum_sum().cast(pl.Int32).to_numpy(writable=True)
        data = np.frombuffer(bytearray(texts.str.join().cast(pl.Binary).item() + PADDING), np.uint8)
        return cls(data, np.append(np.int32(0), ends)[:-1], ends)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        block_offsets = np.cumsum([0, *(len(block.data) for block in blocks[:-1])], dtype=np.int32)
        line_offsets = block_offsets.repeat([len(block) for block in blocks])
        starts = np.concatenate([block.starts for block in blocks]) + line_offsets
        ends = np.concatenate([block.ends for block in blocks]) + line_offsets
        return cls(np.concatenate([block.data for block in blocks]), starts, ends)


def join_spans(data: ByteArray, starts: IntArray, ends: IntArray) -> bytes:
    """Concatenate the spans `data[start:end]`, each followed by a NUL."""
    if (
        starts.shape != ends.shape
        or not ((starts >= 0) & (starts <= ends) & (ends <= len(data))).all()
    ):
        raise ValueError("each line must have 0 <= start <= end <= len(data)")
    return _copy_spans(data, starts, ends, int((ends - starts).sum()) + len(starts)).tobytes()


def decode_joined(joined: bytes) -> pl.Series:
    """Return a string for each NUL-terminated span in `joined`, the result of `join_spans`."""
    text = joined if joined.isascii() else joined.decode(errors="backslashreplace").encode()
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)
    return split_utf8(text, np.column_stack([ends, ends + 1]).ravel()).gather_every(2)


def split_utf8(text: bytes, ends: IntArray) -> pl.Series:
    """Split `text` into strings that end at the offsets `ends`, without copying it."""
    buffers = [None, np.append(0, ends), text]
    array = nanoarrow.c_array_from_buffers(nanoarrow.large_binary(), len(ends), buffers)
    return pl.Series(array).cast(pl.String)


@kernel
def _copy_spans(data: ByteArray, starts: IntArray, ends: IntArray, byte_count: int) -> ByteArray:
    joined = np.empty(byte_count, np.uint8)
    output_offset = 0
    for row in range(len(starts)):
        source, target = data[starts[row] : ends[row]], joined[output_offset:]
        for offset in range(len(source)):
            target[offset] = source[offset]
        target[len(source)] = 0
        output_offset += len(source) + 1
    return joined
