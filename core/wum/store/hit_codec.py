"""Encoding tables as blobs. docs/store.md specifies the format of a blob of hits.

A Polars call costs as much for 100 rows as for thousands, so blobs are processed in bulk.
"""

import io
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import polars as pl
import zstandard

from wum.columnar.arrays import factorize, to_integer_array
from wum.columnar.dictionary_encoding import (
    NULL_INTEGER,
    Coded,
    CodedFrame,
    FrameColumn,
    get_code_dtype,
)
from wum.columnar.lines import split_utf8
from wum.errors import WumError
from wum.jit.types import ByteArray, IntArray
from wum.plugin.schemas import STORED, TEXT, TIME, extend_schema

_Section = tuple[IntArray, memoryview, IntArray]
"""One column of one blob: its integers (values or string lengths), its text and its codes."""

_BLOB_VERSION = 1
_SPECIAL_ENCODINGS = {"time": "time-deltas", "network": "integers-by-address"}
_INTEGER_DTYPE = np.dtype("<i8")
_NO_CODES = np.empty(0, np.uint32)
_EMPTY_SECTION: _Section = (np.empty(0, _INTEGER_DTYPE), memoryview(b""), _NO_CODES)


def encode_hits(hits: CodedFrame, bounds: Sequence[int]) -> Iterator[bytes]:
    return map(_compress_blob, encode_blobs(hits, bounds, extend_schema(STORED, hits.columns)))


def decode_hits(blobs: Sequence[bytes]) -> tuple[CodedFrame, list[int]]:
    raw_blobs = [_decompress_blob(blob) for blob in blobs]
    return decode_blobs(raw_blobs, extend_schema(STORED, list_blob_columns(raw_blobs)))


def list_blob_columns(blobs: Sequence[bytes]) -> list[str]:
    """Return the names of the columns that any of the uncompressed `blobs` has."""
    headers = dict.fromkeys(blob[: blob.index(b"\n") + 1] for blob in blobs)
    return list(dict.fromkeys(name for header in headers for name in _decode_header(header)))


def _compress_blob(blob: bytes) -> bytes:
    return zstandard.ZstdCompressor(1, write_checksum=True).compress(blob)


def _decompress_blob(blob: bytes) -> bytes:
    try:
        return zstandard.decompress(blob)
    except zstandard.ZstdError:
        raise WumError("the store is damaged. Restore it, or ingest into a new one.") from None


def encode_blobs(hits: CodedFrame, bounds: Sequence[int], schema: pl.Schema) -> Iterator[bytes]:
    """Yield a blob for each row range between consecutive `bounds`, with its own dictionaries."""
    row_bounds, columns, first_rows = np.array(bounds), [], dict[str, IntArray]()
    codes: IntArray
    for name, dtype in schema.items():
        if name not in hits.columns:
            columns.append([_EMPTY_SECTION] * (len(bounds) - 1))
            continue
        if name == "time":
            column = _encode_deltas(hits.get_column(name, TIME), row_bounds)
        else:
            column = hits.get_coded(name)
        if name == "network":
            codes, first_rows[name] = _NO_CODES, first_rows["address"]
        else:
            codes, first_rows[name] = _factorize_per_blob(column, row_bounds)
        columns.append(_encode_sections(column, dtype == TEXT, codes, first_rows[name], row_bounds))
    header = _encode_header(schema)
    for (start, end), *sections in zip(pairwise(bounds), *columns, strict=True):
        sizes = [end - start, *(len(part) for section in sections for part in section[:2])]
        parts = (part for section in sections for part in section)
        yield b"".join([header, np.array(sizes, _INTEGER_DTYPE).data, *parts])


def _encode_header(schema: pl.Schema) -> bytes:
    encodings = {
        name: _SPECIAL_ENCODINGS.get(name, "texts" if dtype == TEXT else "integers")
        for name, dtype in schema.items()
    }
    return json.dumps({"version": _BLOB_VERSION, "columns": encodings}).encode() + b"\n"


@lru_cache
def _decode_header(header: bytes) -> dict[str, str]:
    """Return the encoding of each column, in the order of the blob's sections."""
    fields = json.loads(header)
    if fields["version"] != _BLOB_VERSION:
        raise WumError(f"the store has hits in blob version {fields['version']}. Upgrade wum.")
    return dict(fields["columns"])


def _factorize_per_blob(column: Coded, bounds: IntArray) -> tuple[IntArray, IntArray]:
    """Return codes that are disjoint between blobs, and the first row of each code."""
    keys, value_count = column.codes, len(column.values)
    if len(bounds) > 2:
        dtype = np.promote_types(np.uint32, get_code_dtype(len(bounds) * value_count))
        keys = (np.arange(len(bounds) - 1, dtype=dtype) * value_count).repeat(np.diff(bounds))
        keys += column.codes
    return factorize(keys)


def _encode_sections(
    column: Coded, is_text: bool, codes: IntArray, first_rows: IntArray, row_bounds: IntArray
) -> list[_Section]:
    values = column.values[column.codes[first_rows]]
    code_bounds = first_rows.searchsorted(row_bounds)
    text = memoryview(values.str.join().cast(pl.Binary).item() if is_text else b"")
    integers = to_integer_array(values.str.len_bytes() if is_text else values)
    integers = integers.astype(_INTEGER_DTYPE)
    text_bounds = np.append(0, integers.cumsum())[code_bounds] if is_text else 0 * code_bounds
    if values.has_nulls():
        integers[values.is_null().to_numpy()] = NULL_INTEGER
    ranges = (pairwise(bounds.tolist()) for bounds in (code_bounds, text_bounds, row_bounds))
    return [
        (
            integers[start:end],
            text[slice(*text_range)],
            (codes[slice(*row_range)] - start).astype(get_code_dtype(end - start)),
        )
        for (start, end), text_range, row_range in zip(*ranges, strict=True)
    ]


def _encode_deltas(times: pl.Series, bounds: IntArray) -> Coded:
    """Return the differences between `times`. The first value of each blob is absolute."""
    timestamps, starts = to_integer_array(times), bounds[bounds < len(times)]
    deltas = np.diff(timestamps, prepend=0)
    deltas[starts] = timestamps[starts]
    return Coded.from_series(pl.Series(deltas))


def decode_blobs(blobs: Sequence[bytes], schema: pl.Schema) -> tuple[CodedFrame, list[int]]:
    """Return the hits of all `blobs`, and each blob's row count. A missing column is null."""
    names = schema.names()
    row_counts, blob_sections = zip(*(_parse_blob(blob, names) for blob in blobs), strict=True)
    columns = {
        name: _decode_column(name, schema[name], sections, row_counts)
        for name, sections in zip(schema, zip(*blob_sections, strict=True), strict=True)
        if any(len(integers) for integers, _, _ in sections)
    }
    return CodedFrame(sum(row_counts), columns), list(row_counts)


def _parse_blob(blob: bytes, names: list[str]) -> tuple[int, list[_Section]]:
    """Return the row count of `blob`, and its section for each of `names`."""
    header_size = blob.index(b"\n") + 1
    encodings, data = _decode_header(blob[:header_size]), memoryview(blob)[header_size:]
    sizes = np.frombuffer(data, _INTEGER_DTYPE, 1 + 2 * len(encodings))
    row_count, offset, sections = int(sizes[0]), sizes.nbytes, dict[str, _Section]()
    for name, (count, text_size) in zip(encodings, sizes[1:].reshape(-1, 2).tolist(), strict=True):
        integers = np.frombuffer(data, _INTEGER_DTYPE, count, offset)
        offset += integers.nbytes
        text, offset = data[offset : offset + text_size], offset + text_size
        if encodings[name] == "integers-by-address":
            _, _, codes = sections["address"]
        else:
            codes = np.frombuffer(data, get_code_dtype(count), row_count if count else 0, offset)
            offset += codes.nbytes
        sections[name] = integers, text, codes
    return row_count, [sections.get(name, _EMPTY_SECTION) for name in names]


def _decode_column(
    name: str, dtype: pl.DataType, sections: Sequence[_Section], row_counts: Sequence[int]
) -> FrameColumn:
    parts = [
        (integers, codes) if len(integers) else (np.array([NULL_INTEGER]), np.zeros(size, np.uint8))
        for (integers, _, codes), size in zip(sections, row_counts, strict=True)
    ]
    if name == "time":
        times = [deltas.take(codes).cumsum() for deltas, codes in parts]
        return pl.Series(name, np.concatenate(times)).cast(TIME)
    offsets = np.cumsum([0, *(len(integers) for integers, _ in parts)])
    offsets = offsets.astype(get_code_dtype(offsets[-1]))
    codes = np.concatenate([part[1] + offset for part, offset in zip(parts, offsets, strict=False)])
    integers = np.concatenate([integers for integers, _ in parts])
    null_indices = np.flatnonzero(integers == NULL_INTEGER)
    if dtype != TEXT:
        return Coded(pl.Series(name, integers).scatter(null_indices, None).cast(dtype), codes)
    texts = split_utf8(b"".join(text for _, text, _ in sections), integers.clip(0).cumsum())
    return Coded(texts.alias(name).scatter(null_indices, None), codes)


def encode_line_types(line_types: IntArray) -> bytes:
    return _compress_blob(line_types.astype(np.uint8).tobytes())


def decode_line_types(blob: bytes) -> ByteArray:
    return np.frombuffer(_decompress_blob(blob), np.uint8)


def to_parquet(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(
        buffer, compression_level=1, statistics=False, row_group_size=max(1, frame.height)
    )
    return buffer.getvalue()
