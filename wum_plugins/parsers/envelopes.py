"""The envelopes that syslog, journald and container runtimes add to a line."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

import wum
from wum.columnar import PADDING, decode_joined, join_spans
from wum.jit.types import IntArray
from wum_plugins.parsers.engine.escapes import unescape_lines
from wum_plugins.parsers.engine.json_scanner import extract_values
from wum_plugins.parsers.engine.scanner import trim_spans

_TIMESTAMP_REGEX = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)"
_ANSI_COLOUR_REGEX = r"(?:\x1b\[[\d;]*m)?"
# The times of syslog, and of journalctl's outputs short, -iso, -full, -unix and -monotonic.
_SYSLOG_TIME_REGEX = (
    rf"(?:\w{{3,12}} +\d\d? [\d:.]+|{_TIMESTAMP_REGEX}|\w{{3}} [\d-]{{10}} [\d:]{{8}} [\w+-]+"
    r"|\d{10}\.\d{6}|\[ *\d+\.\d{6}[ <\d.>*]*\])"
)
_PREFIX_PATTERNS = [
    rf"(?:<\d+>)?{_SYSLOG_TIME_REGEX} (?:\S+ )?[^\s:]+: ",
    rf"(?:<\d+>)?1 {_TIMESTAMP_REGEX} \S+ \S+ \S+ \S+ (?:-|(?:\[[^\]]*\])+) ",  # RFC 5424
    r"<\d+>[^\s:]+: ",
    rf"{_TIMESTAMP_REGEX} (?:std(?:out|err) [FP] )?",  # CRI, docker logs --timestamps
    # Docker Compose, Swarm
    (
        rf"{_ANSI_COLOUR_REGEX}[\w.@-]+ +\|{_ANSI_COLOUR_REGEX} "
        rf"{_ANSI_COLOUR_REGEX}(?:{_TIMESTAMP_REGEX} )?"
    ),
    rf"\[pod/[^\]]+\] (?:{_TIMESTAMP_REGEX} )?",  # kubectl logs --prefix
    r"[\w.-]+\[\d+\]: ",
]
_PREFIX_REGEX = f"^(?:{'|'.join(_PREFIX_PATTERNS)})"
_ASCII_TRANSLATION = bytes(range(128)).ljust(256, b"x")

# The text between two parts of a line that a container runtime has split.
_CRI_PART_BOUNDARY = re.compile(rb"\r?\n\S+ std(?:out|err) [PF] ?")
_DOCKER_PART_BOUNDARY = re.compile(rb'", ?"stream": ?"\w+".*\n\{"log": ?"')
_DOCKER_PART_BYTES = 16 << 10
_BYTE_ARRAY_MESSAGE = re.compile(rb'"MESSAGE"\s*:\s*\[([\d,\s]+)\]')


class PrefixEnvelope(wum.Envelope):
    """Lines in any other format, after a syslog, journalctl or container prefix."""

    name = "prefixed"
    example = "Mar  4 12:00:06 web nginx: LINE"

    def unwrap(self, lines: wum.Lines) -> wum.Lines:
        joined_lines = join_spans(lines.data, lines.starts, lines.ends)
        # Decoding invalid UTF-8 would change byte offsets, so replace the non-ASCII bytes.
        if not joined_lines.isascii():
            joined_lines = joined_lines.translate(_ASCII_TRANSLATION)
        prefixes = decode_joined(joined_lines).str.extract(_PREFIX_REGEX, 0)
        prefix_lengths = prefixes.str.len_bytes().cast(pl.Int32)
        starts = (prefix_lengths + pl.Series(lines.starts)).fill_null(pl.Series(lines.ends))
        payloads = replace(lines, starts=starts.to_numpy(writable=True))
        split_rows = prefixes.str.ends_with(" P ").arg_true().to_numpy()
        return _join_parts(payloads, split_rows, _CRI_PART_BOUNDARY)


class JsonEnvelope(wum.Envelope):
    """Lines in any other format, wrapped in the JSON of Docker, journald or Vector."""

    name = "json-envelope"
    example = '{"log": "LINE"}'

    def unwrap(self, lines: wum.Lines) -> wum.Lines:
        if not lines.starts_with_character("{").any():
            return replace(lines, starts=lines.ends)
        long_rows = np.flatnonzero(lines.ends - lines.starts > _DOCKER_PART_BYTES)
        lines = _join_parts(lines, long_rows, _DOCKER_PART_BOUNDARY)
        values = extract_values(lines, "log message")
        is_string = lines.data.take(values.starts - 1) == ord('"')
        payloads = unescape_lines(values, is_escaped=is_string)
        # The value of an array is its first item.
        array_rows = np.flatnonzero(~is_string & np.isin(values.ends - values.starts, (1, 2, 3)))
        messages = map(_decode_byte_array, _extract_lines(lines, array_rows))
        payloads = _replace_lines(payloads, array_rows, list(messages))
        bounds = np.column_stack([payloads.starts, payloads.ends])
        trim_spans(payloads.data, bounds)
        return wum.Lines(payloads.data, *bounds.T.copy())

    def describe_faults(self, lines: wum.Lines) -> pl.Series | None:
        if not lines.starts_with_character("{").any():
            return None
        is_omitted = lines.texts().str.contains(r'"MESSAGE"\s*:\s*null')
        cause = pl.lit("journalctl omitted this long message: run it with --all")
        return pl.select(pl.when(is_omitted).then(cause)).to_series()


def _join_parts(lines: wum.Lines, rows: IntArray, boundary: re.Pattern[bytes]) -> wum.Lines:
    texts = [boundary.sub(b"", text) for text in _extract_lines(lines, rows)]
    return _replace_lines(lines, rows, texts)


def _decode_byte_array(entry: bytes) -> bytes:
    """Return the message of a journal `entry`, which has an array if it is not printable UTF-8."""
    array = _BYTE_ARRAY_MESSAGE.search(entry)
    numbers = map(int, re.findall(rb"\d{1,3}", array[1])) if array else ()
    return bytes(number for number in numbers if 0 < number < 256)


def _extract_lines(lines: wum.Lines, rows: IntArray) -> list[bytes]:
    return [lines.data[lines.starts[row] : lines.ends[row]].tobytes() for row in rows]


def _replace_lines(lines: wum.Lines, rows: IntArray, texts: list[bytes]) -> wum.Lines:
    """Return a copy of `lines` that has `texts` at `rows`."""
    if not texts:
        return lines
    bounds = np.cumsum([len(lines.data), *map(len, texts)])
    starts, ends = lines.starts.copy(), lines.ends.copy()
    starts[rows], ends[rows] = bounds[:-1], bounds[1:]
    data = np.append(lines.data, np.frombuffer(b"".join(texts) + PADDING, np.uint8))
    return replace(lines, data=data, starts=starts, ends=ends)
