"""Bots that identify themselves in the user agent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.bot_list import extract_literal, load_bot_tags

# New bots follow these conventions before any list has them. Among browsers, only IE and Konqueror
# claim to be "compatible".
_DECLARATION_REGEX = r"\+https?://|^Mozilla/5\.0 .*\bcompatible[;)]"
_COMPATIBLE_BROWSERS = ["MSIE", "Konqueror"]
_IN_APP_BROWSER_REGEX = r"^Mozilla/5\.0 \((?:iP|Linux;.*Android)|Electron/"
_BOT_MARKER_REGEX = r"(?i)compatible|https?:|@|bot|crawl|spider|preview"
# Services with these tags in crawler-user-agents also have apps, whose browsers carry their name.
_APP_TAGS = {"social-preview", "feed-reader", "search-engine"}


class KnownBotFilter(wum.HitFilter):
    """Crawlers, AI agents, monitors and scripts that say what they are."""

    name = "known-bots"
    role = "bot"
    # Prefetching proxies send this user agent, which both lists lack.
    also: list[str] = Field(
        ["Mozilla/4.0 (compatible;)"],
        description="Additional user agent substrings that identify a bot.",
    )

    def keep(self, hits: pl.DataFrame) -> wum.Column:
        if hits["agent"].null_count() == len(hits):
            return pl.lit(True)
        return wum.per_value(lambda agents: ~self._is_bot(agents), hits["agent"])

    def _is_bot(self, agents: pl.Series) -> pl.Series:
        is_listed = _is_listed(agents)
        listed_rows = is_listed.arg_true()
        is_in_app = _is_in_app_browser(agents[listed_rows])
        if not (in_app_rows := listed_rows.filter(is_in_app)).is_empty():
            app_names = _load_crawler_user_agents()[1].literals
            browser_agents = agents[in_app_rows].str.replace_many(app_names, [""])
            is_listed.scatter(in_app_rows, _is_listed(browser_agents))
        extra_literals = pl.lit(self.also, pl.List(pl.String))
        return (
            is_listed
            | agents.str.contains_any(extra_literals, ascii_case_insensitive=True)
            | (
                agents.str.contains(_DECLARATION_REGEX)
                & ~agents.str.contains_any(_COMPATIBLE_BROWSERS)
            )
        )


@dataclass(frozen=True)
class _PatternSet:
    """Regular expressions, split by the fastest engine that supports each.

    The lists' own matchers are 100 times slower per value.
    """

    literals: list[str]
    regex: str
    lookaround_regex: re.Pattern[str] | None
    ignores_case: bool

    @classmethod
    def from_patterns(cls, patterns: Iterable[str], ignores_case: bool = False) -> Self:
        literals: list[str] = []
        regexes: list[str] = []
        lookarounds: list[str] = []
        for pattern in patterns:
            if literal := extract_literal(pattern):
                literals.append(literal)
            else:
                (lookarounds if "(?" in pattern else regexes).append(pattern)
        flags = "(?i)" if ignores_case else ""
        lookaround_regex = re.compile(flags + "|".join(lookarounds)) if lookarounds else None
        return cls(literals, flags + "|".join(regexes), lookaround_regex, ignores_case)

    def match_texts(self, texts: pl.Series) -> pl.Series:
        is_match = texts.str.contains_any(self.literals, ascii_case_insensitive=self.ignores_case)
        if regex := self.lookaround_regex:
            matches = [bool(text and regex.search(text)) for text in texts.to_list()]
            is_match |= pl.Series(matches, dtype=pl.Boolean)
        return is_match | texts.str.contains(self.regex)


def _is_listed(agents: pl.Series) -> pl.Series:
    crawlerdetect_patterns, browser_token_regex = _load_crawlerdetect()
    stripped_agents = agents.str.strip_chars().str.replace_all(browser_token_regex, "")
    is_detected = crawlerdetect_patterns.match_texts(stripped_agents)
    return is_detected | _load_crawler_user_agents()[0].match_texts(agents)


def _is_in_app_browser(agents: pl.Series) -> pl.Series:
    return agents.str.contains(_IN_APP_BROWSER_REGEX) & ~agents.str.contains(_BOT_MARKER_REGEX)


@cache
def _load_crawlerdetect() -> tuple[_PatternSet, str]:
    """Return CrawlerDetect's patterns, and the browser tokens that it removes before matching."""
    from crawlerdetect.providers import crawlers, exclusions

    patterns = _PatternSet.from_patterns(crawlers.data, ignores_case=True)
    return patterns, "(?i)" + "|".join(exclusions.data)


@cache
def _load_crawler_user_agents() -> tuple[_PatternSet, _PatternSet]:
    """Return the patterns of crawler-user-agents: all of them, and those with only _APP_TAGS."""
    tags_by_pattern = load_bot_tags()
    app_patterns = (pattern for pattern, tags in tags_by_pattern.items() if set(tags) <= _APP_TAGS)
    return _PatternSet.from_patterns(tags_by_pattern), _PatternSet.from_patterns(app_patterns)
