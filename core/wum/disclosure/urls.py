"""The keys by which URLs are compared, and the labels that replace private ones."""

import polars as pl

PUBLIC_URLS = "public_urls"
"""The table of a run whose `url` column has the key of each URL and directory that may be named."""

MIN_VISITORS = 3
MAX_DIRECTORY_DEPTH = 8

PRIVATE_SUFFIX = "…"
"""Follows the directory in a label. Alone, it is the label of all private hosts."""

_SCHEME_AND_WWW = r"^(?:POST:)?(?:[A-Za-z][\w+.-]*://)?(?:www\.)?"


def strip_scheme(urls: pl.Series) -> pl.Series:
    """Remove a submission's `POST:`, and the scheme and `www.` before a host."""
    indices = (~urls.str.starts_with("/")).arg_true()
    return urls.clone().scatter(indices, urls[indices].str.replace(_SCHEME_AND_WWW, ""))


def compute_keys(urls: pl.Series) -> pl.Series:
    """Return one key for /a, /a/ and /a/index.html. The key of the root directory is empty."""
    return urls.str.strip_suffix("/index.html").str.strip_suffix("/")


def extract_directories(urls: pl.Series, depth: int) -> pl.Series:
    """Return each URL up to its `depth`-th `/` or `?`, or null if it has fewer."""
    return urls.str.extract(rf"^(?:[^/?]*[/?]){{{depth}}}", 0)


def compute_labels(urls: pl.Series, public_keys: pl.Series) -> pl.Series:
    """Return the deepest public directory of each URL, followed by PRIVATE_SUFFIX."""
    labels = pl.repeat(PRIVATE_SUFFIX, len(urls), eager=True)
    indices = pl.int_range(len(urls), dtype=pl.UInt32, eager=True)
    for depth in range(1, MAX_DIRECTORY_DEPTH + 1):
        directories = extract_directories(urls[indices], depth)
        is_public = compute_keys(directories).is_in(public_keys.implode()).fill_null(False)
        indices = indices.filter(is_public)
        if indices.is_empty():
            break
        labels.scatter(indices, directories.filter(is_public) + PRIVATE_SUFFIX)
    return labels
