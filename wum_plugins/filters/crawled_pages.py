"""Labelling of crawled pages as `public`, which reports may name at any visitor count."""

from functools import cache

import polars as pl

import wum
from wum_plugins.common.hit_queries import SERVED_STATUSES

_INDEXING_TAGS = {"search-engine", "ai-crawler", "archiver"}
_LINK_FETCHING_TAGS = {"social-preview", "advertising"}
# The tag `seo` also covers webhooks and proxies, so only the large backlink indexes count.
_BACKLINK_CRAWLERS = ["AhrefsBot", "SemrushBot", "MJ12bot", "DotBot", "BLEXBot", "DataForSeoBot"]
_CRAWLER_WORDS = ["bot", "crawl", "spider", "slurp", "archiver"]
# These agents fetch a URL that a user supplied, which may be private.
_ON_DEMAND_WORDS = ["-user", "preview", "assist", "fetcher", "favicon", "read-aloud", "safety"]


class CrawledPageLabeller(wum.Labeller):
    """Marks the pages that were served to a search engine or similar crawler as public."""

    name = "crawled-pages"
    provides = ("public",)

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        is_crawled = wum.per_value(_is_indexing_crawler, hits["agent"])
        is_served = pl.any_horizontal(pl.col("status") == status for status in SERVED_STATUSES)
        return hits.select(public=pl.col("public") | (is_served & is_crawled))


def _is_indexing_crawler(agents: pl.Series) -> pl.Series:
    """Return whether each agent finds its URLs by following public links."""
    is_crawler = (
        agents.str.contains_any(_CRAWLER_WORDS, ascii_case_insensitive=True)
        & ~agents.str.contains_any(_ON_DEMAND_WORDS, ascii_case_insensitive=True)
    ).fill_null(False)
    if (crawler_indices := is_crawler.arg_true()).is_empty():
        return is_crawler
    indexing_regex, link_fetching_regex = _load_crawler_patterns()
    crawler_agents = agents[crawler_indices]
    return is_crawler.scatter(
        crawler_indices,
        crawler_agents.str.contains(indexing_regex)
        & ~crawler_agents.str.contains(link_fetching_regex),
    )


@cache
def _load_crawler_patterns() -> tuple[str, str]:
    """Return regular expressions for indexing crawlers, and for agents that fetch shared links."""
    from crawleruseragents import CRAWLER_USER_AGENTS_DATA

    indexing_patterns, link_fetching_patterns = list(_BACKLINK_CRAWLERS), []
    for entry in CRAWLER_USER_AGENTS_DATA:
        tags = set(entry.get("tags", ()))
        if tags & _LINK_FETCHING_TAGS:
            link_fetching_patterns.append(entry["pattern"])
        elif tags & _INDEXING_TAGS:
            indexing_patterns.append(entry["pattern"])
    return "|".join(indexing_patterns), "|".join(link_fetching_patterns)
