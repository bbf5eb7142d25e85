"""Decompressing a stream, and the limit on how much it may expand."""

import io
from typing import Any, BinaryIO, cast

from xopen import xopen

# With xz, a log of health checks compresses about 1,000 times, and a run of one byte 7,000 times.
MAX_COMPRESSION_RATIO = 3000
_MIN_RATIO_CHECK_BYTES = 64 << 20


class CountingReader(io.RawIOBase):
    """Counts the bytes read from a stream."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = cast(io.BufferedIOBase, stream)
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.stream.readinto(buffer)
        self.byte_count += size
        return size


def decompress_stream(stream: "io.BufferedReader[Any]") -> io.BufferedReader:
    """Return the content of `stream`, which is `stream` itself unless it is compressed."""
    return cast(io.BufferedReader, xopen(stream, "rb", threads=0))


def check_compression_ratio(text_bytes: int, compressed_bytes: int) -> None:
    if text_bytes > max(_MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise ValueError(f"it expands more than {MAX_COMPRESSION_RATIO:,} times on decompression")
