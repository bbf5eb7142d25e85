"""Classification of URL paths: static files, documents and machine endpoints."""

import re
from collections.abc import Sequence

import polars as pl

STATIC_EXTENSIONS = [
    *("css", "js", "mjs", "map", "wasm", "json", "webmanifest", "htc", "swf", "class", "axd"),
    *("png", "jpg", "jpeg", "jpe", "gif", "webp", "avif", "svg", "ico", "bmp", "xbm", "cur"),
    *("tif", "tiff", "woff", "woff2", "ttf", "otf", "eot"),
    *("mp3", "mp4", "m4a", "m4s", "m4v", "webm", "ogg", "ogv", "wav", "avi", "mov", "mpg", "mpeg"),
    *("flv", "m3u8", "mpd", "ts", "vtt"),
]

MACHINE_PATHS = [
    r"^/(?:robots|ads|app-ads|humans|security|llms)\.txt$",
    r"^/(?:\.well-known/|cdn-cgi/|apple-app-site-association)",
    r"/(?:wp-json|socket\.io|signalr|_next|_api)(?:/|$)",
    r"/(?:xmlrpc|wp-cron|cron|admin-ajax)\.php$|/wp-(?:content/|includes/|admin/load-).*\.php$",
]
# These can also match pages, such as API documentation or an article on feeds.
LIKELY_MACHINE_PATHS = [
    r"(?-i:/(?:feed|rss2?|atom|trackback))(?:/(?:rss2?|atom|rdf))?(?:\.php)?/?$",
    r"\.(?:rss|atom|xml|rdf|xsl|ics)$",
    r"^/api/|/api/v\d|^/(?:graphql|jsonrpc)/?$|/ajax(?:/.|[a-z])|ajax\.\w+$",
    r"/(?:embed|json|ping|healthz|health-?check|livez|readyz|server-status|heartbeat)/?$|^/health$",
    r"/captcha(?:\.\w+)?/?$",
]
MACHINE_QUERY = r"(?i)(?:^|&)(?:feed|rest_route|wc-ajax|callback)=|(?:^|&)format=(?:feed|rss|json)"
SEARCH_PAGE_REGEX = (
    r"(?i)(?:^|[/_=.-])(?:(?:catalog|site)?search(?:[-_]?results?)?|suche|recherche|buscar)"
    r"(?:[/.?&]|$)"
)
SEARCH_QUERY_REGEX = r"(?i)(?:^|[?&])(?:q|s|query|search\w*|keywords?|terms?)=[^&]"

_OFFICE_EXTENSION_REGEX = "pdf|docx?|xlsx?|pptx?|pps|od[tsp]|rtf|txt|csv|ps|epub"
_DOCUMENT_REGEX = rf"(?i)\.(?:{_OFFICE_EXTENSION_REGEX}|zip|gz|tgz|rar|7z|exe|dmg|msi|apk)$"


def match_regexes(paths: pl.Series, patterns: list[str]) -> pl.Series:
    return paths.str.contains("(?i)" + "|".join(["$^", *patterns]))


def extract_api_directories(paths: pl.Series) -> pl.Series:
    return paths.str.extract(r"^((?:/.*)?/api/(?:.*/)?)[^/]+/?$")


def match_globs(pages: pl.Series, patterns: list[str]) -> pl.Series:
    """Return whether each page matches any of `patterns`. A leading slash matches on any host."""
    expressions = [
        ("[^/]*" if pattern.startswith("/") else "") + pl.escape_regex(pattern).replace(r"\*", ".*")
        for pattern in patterns
    ]
    return pages.str.contains(f"^(?:{'|'.join(expressions)})$")


def make_extension_regex(extensions: Sequence[str]) -> str:
    return rf"(?i)\.(?:{'|'.join(map(re.escape, extensions))})(?:[;#&%].*)?$"


def is_likely_machine_path(
    paths: pl.Series,
    patterns: list[str] = LIKELY_MACHINE_PATHS,
    manual_directories: Sequence[str] = (),
) -> pl.Series:
    """Return whether each path looks like a feed or an API, outside `manual_directories`.

    `manual_directories` contain API documentation, whose paths are pages.
    """
    return (
        match_regexes(paths, patterns)
        & ~match_regexes(paths, [r"\.html?$"])
        & ~is_document(paths)
        & ~extract_api_directories(paths).is_in(list(manual_directories)).fill_null(False)
    )


def is_document(paths: pl.Series) -> pl.Series:
    """Return whether each String path is a download, which loads no assets and has no links."""
    return paths.str.contains(_DOCUMENT_REGEX)
