"""Splitting inputs whose records do not correspond to lines.

These are JSON arrays and indented JSON, tables with line breaks in cells, and container logs in
which a long line is cut into parts. A record is one span of the input, line breaks included.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from wum.ingest.line_scanner import MAX_LINE_BYTES, split_lines
from wum.jit.types import ByteArray, Int32Array, IntArray

_LF, _QUOTE, _SPACE = b'\n" '

_JSON_START = re.compile(rb"(?:\s*(?://|#|```).*\n){0,9}\s*(?:\[\s*\{\s*\"|\{[ \t]*\r?\n\s*\")")
_JSON_SEPARATORS = re.compile(r"(?:[\s,\]]++|\[(?=\s*(?:[{\]]|\Z))|\xef\xbb\xbf)*+", re.ASCII)
_JSON_OBJECT_START = re.compile(r'\{\s*"')
_TERMINATED_LINE = re.compile(r"[^\r\n]++(?=[\r\n])")
_TYPICAL_OBJECT_BYTES = 8 << 10

_CRI_START = re.compile(rb"\d{4}-\S+ std(?:out|err) [PF] ")
_CRI_MARKERS = re.compile(rb" std(?:out|err) P ")
_CRI_RECORD = re.compile(rb"\S+ (std\w+) P .*(?:\n\S+ \1 P .*)*+(?:\n\S+ \1 F.*|\n?.*\Z)")
_DOCKER_START = re.compile(rb'\{"log": ?"')
_DOCKER_PART_BYTES = 16 << 10
_DOCKER_PART = rb'\{"log": ?"(?:[^"\\\n]++|\\[^n\n]|\\n(?!"))*+", ?"stream": ?'
_DOCKER_RECORD = re.compile(
    rb'%s("\w+").*(?:\n%s\1.*)*+(?:\n\{"log".*"stream": ?\1.*|\n?.*\Z)' % ((_DOCKER_PART,) * 2)
)

_MAX_HEADER_LINES = 50
_COLUMN_NAME = rb'(?> *(?:"[^"\d][^"]{0,200}"|[^"\d#{,;\t|][^",;\t|]{0,200})? *)'
_TABLE_HEADER = re.compile(rb"%s([,;\t|])%s(?:\1%s)+" % ((_COLUMN_NAME,) * 3))
_QUOTED_TEXT = rb'"(?:[^"]++|"")*+'


class Records(NamedTuple):
    starts: Int32Array
    ends: Int32Array
    consumed_bytes: int
    """The offset at which an unfinished record starts, or else the length of the text."""


RecordSplitter = Callable[[ByteArray, int, bool], Records]
"""Takes padded data, its size, and whether the input ends there."""

_SpanFinder = Callable[[bytes, bool], Iterator[tuple[int, int]]]
"""Yields the bounds of the records that may have several lines, without the last terminator."""


def starts_with_json_objects(head: bytes) -> bool:
    """Return True for a JSON array and for indented JSON objects, but not for JSON lines."""
    return bool(_JSON_START.match(head.removeprefix(codecs.BOM_UTF8)))


def select_record_splitter(head: bytes) -> RecordSplitter | None:
    """Return the splitter for an input that starts with `head`, or None if lines are records."""
    head = head.removeprefix(codecs.BOM_UTF8)
    if starts_with_json_objects(head):
        return _split_json_objects
    if _CRI_START.match(head):
        return partial(_join_lines, _find_cri_spans)
    if _DOCKER_START.match(head):
        return partial(_join_lines, _find_docker_spans)
    if header := _find_table_header(head):
        return partial(_join_lines, partial(_find_table_spans, header[1], header[0]))
    return None


def _find_table_header(head: bytes) -> re.Match[bytes] | None:
    """Return the widest line of column names above the first cell with a line break."""
    first_lines = head.split(b"\n", _MAX_HEADER_LINES)[:_MAX_HEADER_LINES]
    lines = takewhile(lambda line: line.count(_QUOTE) % 2 == 0, first_lines)
    headers = filter(None, (_TABLE_HEADER.fullmatch(line.rstrip(b"\r")) for line in lines))
    return max(headers, key=lambda header: header[0].count(header[1]), default=None)


def _split_json_objects(data: ByteArray, size: int, _: bool) -> Records:
    """Return the top-level objects, or the items of top-level arrays."""
    text = data[:size].tobytes().decode("latin-1")  # Offsets stay the same.
    decoder, bounds, offset = json.JSONDecoder(parse_int=str), [], 0
    while (offset := _skip_separators(text, offset)) < size:
        if text[offset] == "{":
            end = _find_object_end(decoder, text, offset)
        else:  # A line in another format.
            end = line.end() if (line := _TERMINATED_LINE.match(text, offset)) else None
        if end is None and size - offset <= MAX_LINE_BYTES:
            break
        end = end or size
        bounds.append((offset, min(end, offset + MAX_LINE_BYTES + 1)))
        offset = end
    starts, ends = np.array(bounds, np.int32).reshape(-1, 2).T.copy()
    return Records(starts, ends, offset)


def _skip_separators(text: str, offset: int) -> int:
    separators = _JSON_SEPARATORS.match(text, offset)
    return separators.end() if separators else offset


def _find_object_end(decoder: json.JSONDecoder, text: str, start: int) -> int | None:
    """Return None if the object is unfinished. An invalid one extends to the next object."""
    error_offset = start + 1
    # Decode a slice, since the cost of an error is proportional to its offset.
    for size in (_TYPICAL_OBJECT_BYTES, MAX_LINE_BYTES):
        try:
            return start + decoder.raw_decode(text[start : start + size])[1]
        except json.JSONDecodeError as error:
            error_offset = start + error.pos
        except RecursionError:
            error_offset = start + size
    next_object = _JSON_OBJECT_START.search(text, max(error_offset, start + 1))
    return next_object.start() if next_object else None


def _join_lines(find_spans: _SpanFinder, data: ByteArray, size: int, is_final: bool) -> Records:
    """Return the lines of `data`, with those in each span from `find_spans` as one."""
    text = data[:size].tobytes()
    joined_data, end = data, text.rfind(_LF) + 1
    for start, stop in find_spans(text, is_final):
        if stop == size:
            end = start
        else:
            joined_data = data.copy() if joined_data is data else joined_data
            joined_data[start:stop] = np.where(data[start:stop] == _LF, _SPACE, data[start:stop])
    _, starts, ends, _ = split_lines(joined_data, 0, end, text.count(_LF))
    return Records(starts, ends, end)


def _match_records(
    record_regex: re.Pattern[bytes], text: bytes, line_starts: list[int]
) -> Iterator[re.Match[bytes]]:
    """Yield the matches at `line_starts` that do not overlap and are within the line limit."""
    end = 0
    for start in line_starts:
        if start >= end and (match := record_regex.match(text, start, start + MAX_LINE_BYTES)):
            end = match.end()
            if end - start < MAX_LINE_BYTES:
                yield match


def _find_line_bounds(text: bytes) -> IntArray:
    """Return the start of each line, and then the length of `text`."""
    line_feeds = np.flatnonzero(np.frombuffer(text, np.uint8) == _LF)
    return np.concatenate([[0], line_feeds + 1, [len(text)]])


def _find_cri_spans(text: bytes, _: bool) -> Iterator[tuple[int, int]]:
    """CRI tags each part of a line with P, and the last with F."""
    starts = [text.rfind(_LF, 0, marker.start()) + 1 for marker in _CRI_MARKERS.finditer(text)]
    return (match.span() for match in _match_records(_CRI_RECORD, text, starts))


def _find_docker_spans(text: bytes, _: bool) -> Iterator[tuple[int, int]]:
    """Docker ends the `log` value of only the last part of a line with a line feed."""
    bounds = _find_line_bounds(text)
    starts = bounds[:-1][np.diff(bounds) > _DOCKER_PART_BYTES].tolist()
    return (match.span() for match in _match_records(_DOCKER_RECORD, text, starts))


def _find_table_spans(
    separator: bytes, header: bytes, text: bytes, is_final: bool
) -> Iterator[tuple[int, int]]:
    """Find rows with a line break in a quoted cell.

    A row must be valid by RFC 4180 and have no more cells than `header`, so that a truncated row
    does not consume the rows after it.
    """
    quotes = np.flatnonzero(np.frombuffer(text, np.uint8) == _QUOTE)
    bounds = _find_line_bounds(text)
    starts = bounds[:-1][np.diff(quotes.searchsorted(bounds)) % 2 == 1].tolist()
    separator_regex = re.escape(separator)
    cell_end = rb'" *' if is_final else rb'(?:" *|\Z)'
    cell = rb'(?: *%s%s|[^"\r\n%s]*+)' % (_QUOTED_TEXT, cell_end, separator_regex)
    row = rb"%s(?:%s%s){0,%d}\r?$" % (cell, separator_regex, cell, header.count(separator))
    return (match.span() for match in _match_records(re.compile(row, re.MULTILINE), text, starts))
