"""Locating the lines in a buffer."""

import codecs

import numpy as np

from wum.jit.decorators import kernel
from wum.jit.intrinsics import find_byte, word_at
from wum.jit.types import ByteArray, Int32Array, int64

MAX_LINE_BYTES = 1 << 20

_LF, _CR, _SPACE, _HASH = b"\n\r #"
_BYTE_ORDER_MARK = int.from_bytes(codecs.BOM_UTF8, "little")


@kernel
def split_lines(
    data: ByteArray, offset: int, end: int, max_lines: int
) -> tuple[int, Int32Array, Int32Array, Int32Array]:
    """Return the next offset, the starts and ends of the trimmed lines, and the comment rows."""
    starts, ends = np.empty(max_lines, np.int32), np.empty(max_lines, np.int32)
    comment_rows = np.empty(max_lines, np.int32)
    line_count = comment_count = 0
    while offset < end and line_count < max_lines:
        start, stop = offset, find_byte(data, int64(_LF), offset, end)
        offset = stop + 1
        if stop - start >= 3 and word_at(data, start) & np.uint64(0xFFFFFF) == _BYTE_ORDER_MARK:
            start += 3
        stop = min(stop, start + MAX_LINE_BYTES + 1)
        while start < stop <= start + MAX_LINE_BYTES and data[stop - 1] in (_CR, _SPACE):
            stop -= 1
        while start < stop and data[start] == _SPACE:
            start += 1
        starts[line_count], ends[line_count] = start, stop
        comment_rows[comment_count] = line_count
        comment_count += data[start] == _HASH
        line_count += 1
    return offset, starts[:line_count], ends[:line_count], comment_rows[:comment_count]
