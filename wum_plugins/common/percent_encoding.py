"""Vectorized percent-decoding of URLs, and keys that match a referrer with a logged URL."""

from collections.abc import Callable
from urllib.parse import quote, unquote_to_bytes

import polars as pl

_ESCAPE_RUN_REGEX = r"(?:%[0-9A-Fa-f]{2})+"
_UTF8_CHARACTER_REGEX = r"(?i)%[cd].%[89ab].|%e.(?:%[89ab].){2}|%f.(?:%[89ab].){3}|%.."
# nginx's `$uri` and IIS log the index file that was served for a directory.
_INDEX_FILE_REGEX = r"(?i)/(?:index\.html?|default\.(?:aspx?|htm))$"


def normalize_paths(paths: pl.Series) -> pl.Series:
    """Return keys that are equal for a path in a referrer and that path as a server logs it."""
    return normalize_encoding(paths).str.replace(_INDEX_FILE_REGEX, "/")


def normalize_encoding(texts: pl.Series) -> pl.Series:
    """Decode every escape. A decoded path may still have `%`, and IIS logs a space as `+`."""
    rows = texts.str.contains("[%+]").arg_true()
    decoded_texts = decode_escapes(texts[rows].str.replace_all("%(?:25)+", "%"))
    return texts.clone().scatter(rows, decoded_texts.str.replace_all("+", " ", literal=True))


def decode_escapes(
    urls: pl.Series, is_reserved: Callable[[str], object] = lambda _: False
) -> pl.Series:
    """Percent-decode `urls`, except invalid UTF-8 and the characters that match `is_reserved`.

    The escapes that remain are in upper case.
    """

    def decode_escape(escape: str) -> str:
        try:
            character = unquote_to_bytes(escape).decode()
        except UnicodeDecodeError:
            return escape.upper()
        return quote(character, "") if is_reserved(character) else character

    rows = urls.str.contains("%", literal=True).arg_true()
    if rows.is_empty():
        return urls
    # Decode per distinct character, since URLs far outnumber distinct characters.
    encoded_urls = urls[rows]
    escape_runs = encoded_urls.str.extract_all(_ESCAPE_RUN_REGEX).explode().unique()
    escapes = escape_runs.str.extract_all(_UTF8_CHARACTER_REGEX).explode().drop_nulls().unique()
    escapes_by_length = sorted(escapes.to_list(), key=len, reverse=True)
    if not escapes_by_length:
        return urls
    replacements = {escape: decode_escape(escape) for escape in escapes_by_length}
    return urls.clone().scatter(rows, encoded_urls.str.replace_many(replacements, leftmost=True))
