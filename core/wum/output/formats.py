"""A writer for each export format, which takes a table in chunks."""

import io
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl
import polars.selectors as cs
from rich.cells import cell_len

from wum.columnar.distinct_values import per_value
from wum.columnar.threads import threaded
from wum.errors import SettingsError
from wum.output.console import CONTROL_CHARACTERS, escape_control_characters
from wum.store.result_tables import encode_json

Chunks = Iterable[pl.DataFrame]

_MAX_COLUMN_WIDTH = 60
_ID_COLUMNS = ["visitor", "user_id", "session_id"]


def _format_times_and_visitors(chunk: pl.DataFrame) -> pl.DataFrame:
    """Format times in ISO 8601, and visitor ids as text, which JavaScript does not round."""
    return chunk.with_columns(
        cs.datetime().dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
        cs.by_name("visitor", require_all=False).cast(pl.String),
    )


def _map_texts(chunk: pl.DataFrame, function: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    return chunk.with_columns(
        (per_value(function, column) if column.dtype == pl.Categorical else function(column)).alias(
            column.name
        )
        for column in chunk.select(cs.string(include_categorical=True))
    )


def _escape_texts(texts: pl.Series) -> pl.Series:
    rows = texts.str.contains(CONTROL_CHARACTERS.pattern).arg_true()
    escaped_texts = pl.Series(map(escape_control_characters, texts[rows]), dtype=pl.String)
    return texts.clone().scatter(rows, escaped_texts)


def _format_column(column: str, dtype: pl.DataType) -> pl.Expr:
    """Return `column` as text, with sequences as `/a → /b`, and sets of them joined by `and`."""
    value = pl.col(column)
    if dtype == pl.List(pl.List(pl.String)):
        return value.list.eval(pl.element().list.join(" → ")).list.join(" and ")
    if dtype == pl.List(pl.String):
        return value.list.eval(pl.element().fill_null("…")).list.join(" → ")
    if dtype.is_float():
        return value.round_sig_figs(4).cast(pl.String)
    return encode_json(column) if dtype.is_nested() else value.cast(pl.String)


def write_table(chunks: Chunks, file: BinaryIO) -> None:
    """Write aligned columns. The first chunk determines their widths; no value is truncated."""
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    header = pl.DataFrame({name: [name] for name in first_chunk.columns})
    head = pl.concat([header, _format_cells(first_chunk)])
    widths = {
        column.name: min(_MAX_COLUMN_WIDTH, cast(int, _measure_widths(column).max()))
        for column in head
    }
    numeric_columns = _format_times_and_visitors(first_chunk).select(cs.numeric()).columns

    def align_cells(cells: pl.DataFrame) -> bytes:
        padded_columns = []
        for column in cells:
            length = column.str.len_chars() + widths[column.name] - _measure_widths(column)
            pad = column.str.pad_start if column.name in numeric_columns else column.str.pad_end
            padded_columns.append(pad(pl.lit(length.clip(0))))
        line = pl.concat_str(padded_columns, separator="  ").str.strip_chars_end() + "\n"
        return cast(str, pl.select(line.str.join()).item()).encode()

    file.write(align_cells(head))
    file.writelines(threaded(lambda chunk: align_cells(_format_cells(chunk)), remaining_chunks))


def _format_cells(chunk: pl.DataFrame) -> pl.DataFrame:
    chunk = _format_times_and_visitors(chunk)
    cells = chunk.select(_format_column(*column) for column in chunk.schema.items())
    return _map_texts(cells.fill_null(""), _escape_texts)


def _measure_widths(texts: pl.Series) -> pl.Series:
    """Return the width of each of `texts` in terminal cells."""
    rows = texts.str.contains("[^ -~→…]").arg_true()
    widths = pl.Series(map(cell_len, texts[rows]), dtype=pl.Int64)
    return texts.str.len_chars().cast(pl.Int64).scatter(rows, widths)


def write_csv(chunks: Chunks, file: BinaryIO) -> None:
    """Write lists as JSON, and prefix `'` to text that a spreadsheet would run as a formula."""

    def escape_formulas(texts: pl.Series) -> pl.Series:
        return _escape_texts(texts).str.replace(r"^(\s*[=+@-]|\t)", "'$1")

    def encode_chunk(indexed_chunk: tuple[int, pl.DataFrame]) -> bytes:
        index, chunk = indexed_chunk
        flat_chunk = chunk.with_columns(
            encode_json(column.name) for column in chunk if column.dtype.is_nested()
        )
        escaped_texts = _map_texts(flat_chunk.drop(_ID_COLUMNS, strict=False), escape_formulas)
        formatted_chunk = _format_times_and_visitors(flat_chunk.with_columns(escaped_texts))
        buffer = io.BytesIO()
        formatted_chunk.write_csv(buffer, include_header=not index)
        return buffer.getvalue()

    file.writelines(threaded(encode_chunk, enumerate(chunks)))


def _encode_json_lines(chunk: pl.DataFrame) -> bytes:
    """Also escape the control characters U+0080 to U+009F, which JSON does not require."""
    text = _format_times_and_visitors(chunk).write_ndjson()
    if not text.isascii():
        text = text.translate({code: f"\\u{code:04x}" for code in range(0x80, 0xA0)})
    return text.encode()


def write_jsonl(chunks: Chunks, file: BinaryIO) -> None:
    file.writelines(threaded(_encode_json_lines, chunks))


def write_json(chunks: Chunks, file: BinaryIO) -> None:
    file.write(b"[")
    for index, lines in enumerate(filter(None, threaded(_encode_json_lines, chunks))):
        file.write((b",\n" if index else b"") + lines[:-1].replace(b"\n", b",\n"))
    file.write(b"]\n")


def write_parquet(chunks: Chunks, file: BinaryIO) -> None:
    with tempfile.TemporaryDirectory(prefix="wum-") as directory:
        paths = []
        for index, chunk in enumerate(chunks):
            paths.append(Path(directory, str(index)))
            chunk.cast({cs.categorical(): pl.String}).write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths).sink_parquet(file)


def write_dot(chunks: Chunks, file: BinaryIO) -> None:
    """Write a Graphviz graph with an edge from each row's `source` to its `target`."""
    edges = pl.concat(chunks)
    if not {"source", "target"} <= set(edges.columns):
        raise SettingsError("--as dot needs a table with a source and a target: steps or links")
    edges = _map_texts(edges.drop_nulls(["source", "target"]), _escape_texts)
    escaped_endpoints = pl.col("source", "target").str.replace_all(r'["\\]', r"\$0")
    line = pl.format('  "{}" -> "{}"', "source", "target")
    if weight_column := next((name for name in ("sessions", "clicks") if name in edges), None):
        weight = pl.col(weight_column).cast(pl.Int64)
        pen_width = (1 + 7 * weight / weight.max()).round(1)
        line = pl.format("{} [label={}, penwidth={}]", line, weight, pen_width)
    lines = ["digraph site {", "  rankdir=LR", "  node [shape=box]"]
    lines += [*edges.with_columns(escaped_endpoints).select(line).to_series(), "}"]
    file.write("".join(f"{text}\n" for text in lines).encode())


def write_spmf(chunks: Chunks, file: BinaryIO) -> None:
    """Write SPMF's sequence format, in which items are integers and gaps cannot be represented."""
    rows = pl.concat(chunks)
    if rows.schema.get("pages") != pl.List(pl.String):
        raise SettingsError("--as spmf needs a table of paths: sessions or sequences")
    clicks = rows.select("pages").with_row_index().explode("pages").drop_nulls()
    clicks = _map_texts(clicks, _escape_texts).with_columns(item=pl.col("pages").rank("dense"))
    declaration = pl.format("@ITEM={}={}", "item", "pages")
    item_declarations = clicks.unique("item").sort("item").select(declaration)
    items = clicks.group_by("index", maintain_order=True).agg(pl.col("item").cast(pl.String))
    sequences = items["item"].list.join(" -1 ") + " -1 -2"
    lines = ["@CONVERTED_FROM_TEXT", *item_declarations.to_series(), *sequences]
    file.write("".join(f"{text}\n" for text in lines).encode())


WRITERS: dict[str, Callable[[Chunks, BinaryIO], None]] = {
    "table": write_table,
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "dot": write_dot,
    "spmf": write_spmf,
}
