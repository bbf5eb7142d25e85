"""Reading the `titles` file: a table of URLs and titles, typed or saved by a spreadsheet."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import wum

Row = list[str]

_DELIMITERS = "\t,;|"
_URL = re.compile(r"/|https?://|(?:[\w-]+\.)+\w+/", re.IGNORECASE)


def decode_text(content: bytes) -> str:
    """Decode `content` in its declared or detected encoding. Binary data gives an empty string."""
    from charset_normalizer import from_bytes

    return str(from_bytes(content).best() or "").removeprefix("\ufeff")


def read_titles_file(path: Path) -> list[tuple[str, str]]:
    """Return the URL and the title in each row of `path`. Rows before the first URL are headers."""
    text = decode_text(path.read_bytes())
    tables = {delimiter: _split_rows(text, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(tables, key=lambda key: _score_table(tables[key]))
    url_counts = Counter(index for index, _ in _list_url_cells(tables[delimiter]))
    if not url_counts:
        raise wum.SettingsError(
            f"{path} has no row with a URL and a title, such as `/about,About us`."
            " Save it as CSV or as tab-separated text."
        )
    url_index = url_counts.most_common(1)[0][0]
    rows = [row for row in tables[delimiter] if len(row) > url_index and row[url_index].strip()]
    first_index = next(index for index, row in enumerate(rows) if _is_url(row[url_index]))
    header, rows = rows[first_index - 1] if first_index else [], rows[first_index:]
    title_index = _find_title_column(path, header, rows, url_index)
    # In a file that was typed without quotes, a delimiter in the last column is part of the title.
    is_last_column = title_index + 1 >= max(len(header), url_index + 1, min(map(len, rows)))
    title_slice = slice(title_index, None if is_last_column else title_index + 1)
    return [
        (row[url_index].strip(), delimiter.join(row[title_slice]).strip(f"{delimiter} "))
        for row in rows
    ]


def _split_rows(text: str, delimiter: str) -> list[Row]:
    try:
        return list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=True))
    except csv.Error:  # An unbalanced quote would consume the following lines.
        lines = (line[: csv.field_size_limit()] for line in text.splitlines())
        return [next(csv.reader([line], delimiter=delimiter)) for line in lines]


def _is_url(cell: str) -> bool:
    return bool(_URL.match(cell.strip()))


def _list_url_cells(rows: list[Row]) -> list[tuple[int, str]]:
    """Return the column index and the text of each URL, in those `rows` that have several cells."""
    return [
        (index, cell) for row in rows if row[1:] for index, cell in enumerate(row) if _is_url(cell)
    ]


def _score_table(rows: list[Row]) -> tuple[int, int]:
    """Prefer more URLs, then shorter ones: a delimiter inside titles joins text to each URL."""
    url_lengths = [len(cell) for _, cell in _list_url_cells(rows)]
    return len(url_lengths), -sum(url_lengths)


def _find_title_column(path: Path, header: Row, rows: list[Row], url_index: int) -> int:
    """Return the index of the column that `header` calls a title, or of the only text column."""
    for index, heading in enumerate(header):
        if index != url_index and "title" in heading.lower():
            return index
    text_counts = Counter(
        index
        for row in rows
        for index, cell in enumerate(row)
        if index != url_index and any(map(str.isalpha, cell))
    )
    indices = [index for index, count in text_counts.items() if count == max(text_counts.values())]
    if len(indices) != 1:
        raise wum.SettingsError(
            f"{path} has {len(indices)} columns of text beside its URLs; expected 1."
            " Add a header row in which the column of titles is named `title`."
        )
    return indices[0]
