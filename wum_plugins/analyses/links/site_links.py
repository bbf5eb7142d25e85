"""The links in the HTML files of the `site` directory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import SplitResult, urljoin, urlsplit

import polars as pl

import wum
from wum_plugins.analyses.links.detours import ENDPOINTS
from wum_plugins.common.advice_notes import AdviceNotes
from wum_plugins.common.site_files import list_site_files, normalize_url

_HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
_KEY_COLUMNS = ["source_key", "target_key"]


class SiteLinks:
    """The links on the `pages` that have a file in `directory`. A key is a normalized URL."""

    def __init__(self, directory: Path, pages: pl.DataFrame, notes: AdviceNotes) -> None:
        keys = [normalize_url(*page_name.partition("?")[::2]) for page_name in pages["page"]]
        self._pages = pages.with_columns(key=pl.Series(keys, dtype=pl.String))
        # Map each key to its most viewed page, which is the first in `pages`.
        names_by_key = dict(self._pages.select("key", "page").reverse().iter_rows())
        files_by_key = {
            normalize_url(url): (path, url)
            for url, path in list_site_files(directory).items()
            if path.suffix.lower() in _HTML_SUFFIXES
        }
        anchors_by_key = {
            key: list(_parse_anchors(*file))
            for key, file in files_by_key.items()
            if key in names_by_key
        }
        site_hosts = _detect_site_hosts(
            [url for urls in anchors_by_key.values() for url in urls], set(files_by_key)
        )
        target_names = {key: url for key, (_, url) in files_by_key.items()} | names_by_key

        links = set()
        for source, urls in anchors_by_key.items():
            for url in urls:
                full_key = normalize_url(url.path, url.query)
                target = full_key if full_key in names_by_key else normalize_url(url.path)
                if url.netloc in site_hosts and target != source and target in target_names:
                    links.add((source, target, target_names[target]))
        self._parsed_keys = list(anchors_by_key)
        schema = dict.fromkeys([*_KEY_COLUMNS, "target_name"], pl.String)
        self._links = pl.DataFrame(list(links), schema, orient="row")
        notes.add(
            f"Found the HTML of {len(anchors_by_key):,}"
            f" of {wum.format_count(len(names_by_key), 'viewed page')}."
        )

    def _add_keys(self, pairs: pl.DataFrame) -> pl.DataFrame:
        source_keys, target_keys = (self._pages["key"].gather(pairs[name]) for name in ENDPOINTS)
        return pairs.with_columns(source_key=source_keys, target_key=target_keys)

    def drop_existing_links(self, candidates: pl.DataFrame) -> pl.DataFrame:
        """Drop `candidates` that exist, and set `evidence` where the source's HTML was parsed."""
        is_parsed = pl.col("source_key").is_in(self._parsed_keys)
        evidence = pl.when(is_parsed).then(pl.lit("no link in the site's HTML"))
        return (
            self._add_keys(candidates)
            .join(self._links, _KEY_COLUMNS, "anti")
            .filter(pl.col("source_key") != pl.col("target_key"))
            .with_columns(evidence=evidence.otherwise("evidence"))
            .drop(_KEY_COLUMNS)
        )

    def find_unused_links(self, clicks: pl.DataFrame) -> pl.DataFrame:
        """Return the links that are absent from `clicks`, by descending views of their source."""
        sources = self._pages.group_by("key").agg(
            source=pl.first("page"), source_views=pl.sum("views")
        )
        unused_links = self._links.join(self._add_keys(clicks), _KEY_COLUMNS, "anti")
        return (
            unused_links.join(sources, left_on="source_key", right_on="key")
            .select("source", target="target_name", source_views="source_views")
            .sort("source_views", *ENDPOINTS, descending=[True, False, False])
        )


def _detect_site_hosts(urls: list[SplitResult], file_keys: set[str]) -> set[str]:
    """Return the empty host, and each host with at least half of its paths in `file_keys`."""
    host_scores: Counter[str] = Counter()
    for host, path in {(url.netloc, normalize_url(url.path)) for url in urls}:
        if path:  # Every host has a root path.
            host_scores[host] += 1 if path in file_keys else -1
    return {"", *(host for host, score in host_scores.items() if score >= 0)}


def _parse_anchors(file: Path, url: str) -> Iterator[SplitResult]:
    parser = _HrefParser()
    parser.feed(file.read_text("utf-8", "replace"))
    for href in parser.hrefs:
        with suppress(ValueError):  # A browser cannot follow an invalid URL either.
            target = urlsplit(urljoin(urljoin(url, parser.base_url), href.strip()))
            if target.scheme in ("", "http", "https"):
                yield target._replace(path="/" + target.path.removeprefix("/"))


class _HrefParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base_url = ""
        self.hrefs: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            if tag in ("a", "area"):
                self.hrefs.append(href)
            elif tag == "base":
                self.base_url = self.base_url or href
