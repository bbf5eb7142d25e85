"""The titles of pages, from the `titles` file and from the HTML files in `site`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from html import unescape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import polars as pl

from wum_plugins.common.site_files import list_site_files, normalize_url
from wum_plugins.reporters.titles_file import decode_text

_HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
_SAMPLE_FILE_COUNT = 100
_MIN_SITE_NAME_COUNT = 3
_SEPARATOR = r" (?:[|\-–—·•»]|::) "
_SITE_NAME_PATTERNS = (
    re.compile(f"^.+?{_SEPARATOR}"),
    re.compile(f"{_SEPARATOR}(?!.*{_SEPARATOR}).+"),
)
_URL_IN_TITLE = re.compile(r"(?<![\w/])/\w|://")
_URL_PARTS = re.compile(
    r"(?:(?:\w+://|(?=[\w-]+\.[\w.:-]+/))([^/?#:]*)[^/?#]*)?([^?#]*)(?:\?([^#]*))?"
)
# The first alternatives skip the markup in which `<title>` is not the document's title.
_TITLE_ELEMENT = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|svg)\b.*?(?:</\1|\Z)|<title\b[^>]*>(?P<title>.*?)</title",
    re.IGNORECASE | re.DOTALL,
)


class _UrlKey(NamedTuple):
    host: str
    path: str
    parameters: frozenset[tuple[str, str]]


class SiteTitles:
    """The `<title>` of each HTML file in `directory`. A file is read when its page is named."""

    def __init__(self, directory: Path) -> None:
        files = {
            unquote(url): path
            for url, path in list_site_files(directory).items()
            if path.suffix.lower() in _HTML_SUFFIXES
        }
        self._files = {normalize_url(url): path for url, path in files.items()} | files
        sample = list(files.values())[:: len(files) // _SAMPLE_FILE_COUNT + 1]
        self._site_names = _find_site_names(map(_read_html_title, sample))

    def get_title(self, page: str) -> str:
        path = self._files.get(unquote(page)) or self._files.get(normalize_url(page))
        return _clean_title(_read_html_title(path), self._site_names) if path else ""


class ListedTitles:
    """The titles in `rows` of a URL and a title, matched to the `pages` of the site `site_host`."""

    def __init__(self, rows: Sequence[tuple[str, str]], pages: pl.Series, site_host: str) -> None:
        self._site_names = _find_site_names(title for _, title in rows)
        keys = [_parse_url(url) for url, _ in rows]
        host_prefixes = pages.str.extract("^[^/]+/", 0).drop_nulls().unique()
        prefixed_hosts = {"", *(_parse_url(prefix).host for prefix in host_prefixes)}
        host_counts = Counter(key.host for key in keys if key.host not in prefixed_hosts)
        # The log may not name its host, and a list from a staging server has another one.
        if (site_host := _parse_url(f"{site_host}/").host) not in host_counts:
            site_host = max(host_counts, key=host_counts.__getitem__, default="")
        names = pages.str.extract_all(r"[?&][^=&]+").explode().drop_nulls().str.slice(1).unique()
        self._parameter_names = {unquote(name).casefold() for name in names}

        self._exact_titles: dict[_UrlKey, str] = {}
        self._variant_titles: dict[_UrlKey, set[str]] = defaultdict(set)
        for key, (_, title) in zip(keys, rows, strict=True):
            if title:
                key = key._replace(host="") if key.host == site_host else key
                self._exact_titles.setdefault(key, title)
                self._variant_titles[self._normalize_key(key)].add(title)

    def get_title(self, page: str) -> str:
        """Return the title of the same URL, or else the one on which its variants agree."""
        key = _parse_url(page)
        variant_titles = self._variant_titles.get(self._normalize_key(key), set())
        agreed_title = next(iter(variant_titles)) if len(variant_titles) == 1 else ""
        return _clean_title(self._exact_titles.get(key, agreed_title), self._site_names)

    def _normalize_key(self, key: _UrlKey) -> _UrlKey:
        """Ignore case, optional suffixes, and the parameters that are in no page's name.

        If no parameter would remain, all do: `/view?id=1` must not give its title to `/view`.
        """
        parameters = {(name.casefold(), value.casefold()) for name, value in key.parameters}
        named_parameters = {pair for pair in parameters if pair[0] in self._parameter_names}
        path = normalize_url(key.path).casefold()
        return _UrlKey(key.host, path, frozenset(named_parameters or parameters))


def _parse_url(url: str) -> _UrlKey:
    """Parse `url`, which may lack its scheme, its host or its leading slash."""
    from wum_reports.formatting import decode_host

    host, path, query = next(_URL_PARTS.finditer(url)).groups("")
    parameters = frozenset(parse_qsl(query, keep_blank_values=True))
    host = decode_host(host.lower()).removeprefix("www.")
    return _UrlKey(host, "/" + unquote(path).removeprefix("/"), parameters)


def _read_html_title(path: Path) -> str:
    with suppress(OSError):
        for match in _TITLE_ELEMENT.finditer(decode_text(path.read_bytes())):
            if match["title"] is not None:
                return unescape(match["title"])
    return ""


def _find_site_names(titles: Iterable[str]) -> list[str]:
    """Return the prefix and the suffix, such as ` | Acme`, that most distinct `titles` have."""
    distinct_titles = {" ".join(title.split()) for title in titles if title}
    affix_counts = Counter(
        match[0]
        for pattern in _SITE_NAME_PATTERNS
        for title in distinct_titles
        if (match := pattern.search(title))
    )
    min_count = max(_MIN_SITE_NAME_COUNT, len(distinct_titles) // 2 + 1)
    return [affix for affix, count in affix_counts.items() if count >= min_count]


def _clean_title(title: str, site_names: Collection[str]) -> str:
    """Remove `site_names` from `title`. Discard it if it contains a URL, which may be private."""
    title = " ".join(title.split())
    for site_name in site_names:
        title = title.removeprefix(site_name).removesuffix(site_name)
    return "" if _URL_IN_TITLE.search(title) else title
