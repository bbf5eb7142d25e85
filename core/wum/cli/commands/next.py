import sys
from collections.abc import Iterator
from io import BufferedReader
from typing import Annotated, cast

import typer

import wum
from wum.cli.flags import EXPORT_FLAGS, SELECTION_FLAGS, add_flags
from wum.output.console import log

_PAGES_ARGUMENT = typer.Argument(
    metavar="PAGE...", help="A session's pages, or - to read a session per line and print JSONL."
)
_MAX_READ_BYTES = 1 << 20


@add_flags("predictor", "limit", *EXPORT_FLAGS, *SELECTION_FLAGS)
def predict_next_pages(
    workspace: "wum.Workspace", pages: Annotated[list[str], _PAGES_ARGUMENT]
) -> None:
    """Predict the next pages (5 unless --limit is given) and the probability of leaving."""
    from wum.output.exporter import Exporter
    from wum.output.formats import write_jsonl
    from wum.prediction.trails import MIN_VISITORS

    settings = workspace.settings
    exporter, model = Exporter(settings), workspace.model()
    if pages == ["-"]:
        for lines in _read_line_batches(cast(BufferedReader, sys.stdin.buffer)):
            prediction = model.predict(map(_split_pages, lines), settings.limit)
            write_jsonl([prediction], sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    pages = _split_pages(b" ".join(page.encode(errors="surrogateescape") for page in pages))
    if unknown_pages := [page for page in dict.fromkeys(pages) if page not in model.pages]:
        log.info("No session holds %s.", ", ".join(unknown_pages))
    prediction = model.predict([pages], settings.limit)
    if prediction["leave"].has_nulls():
        log.info(
            "Too few visits to tell: a probability needs %d visitors to the last page.",
            MIN_VISITORS,
        )
    if exporter.is_table_format:
        next_pages = prediction["next"].explode(empty_as_null=False).struct.unnest()
        exporter.write([next_pages], [prediction.select("leave")])
    else:
        exporter.write([prediction])


def _split_pages(line: bytes) -> list[str]:
    return line.decode(errors="replace").split()


def _read_line_batches(stream: BufferedReader) -> Iterator[list[bytes]]:
    """Yield the complete lines of each read: one from a terminal, thousands from a file."""
    partial_line = b""
    while block := stream.read1(_MAX_READ_BYTES):
        *lines, partial_line = (partial_line + block).split(b"\n")
        if lines:
            yield lines
    if partial_line:
        yield [partial_line]
