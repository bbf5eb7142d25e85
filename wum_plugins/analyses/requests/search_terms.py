"""The terms that several visitors entered in the site's own search box."""

import polars as pl

import wum
from wum_plugins.common.percent_encoding import decode_escapes

SEARCH_PARAMETERS = [
    *("q", "s", "query", "search", "keyword", "keywords", "keys", "term", "terms"),
    *("searchterm", "search_term", "search_query", "searchword", "searchtext", "search_text"),
    *("suche", "suchbegriff", "recherche", "buscar", "zoekterm"),
]

_MIN_VISITORS = 3
_MAX_TERMS = 1000
# A term has a letter. A hashed secret, a path, an e-mail address or a session id is not one.
_TERM_REGEX = r"^.{0,99}\p{L}.{0,99}$"
_NON_TERM_REGEX = r"hash~|\w/\w+/|^/|://|@|^[0-9a-f]{16,}$"


def select_searches(
    views: pl.DataFrame, is_counted: pl.Series, parameters: list[str]
) -> pl.DataFrame:
    """Return the distinct `term`, `visitor` and `address` of the views where `is_counted`."""
    # A link from another site to a page of results is not a search.
    is_candidate = is_counted & views["query"].is_not_null() & views["internal"].ne_missing(False)
    rows = wum.rows_where(views.select("visitor", "address", "page", "query"), is_candidate)
    names = "|".join(["$^", *map(pl.escape_regex, parameters)])
    regex = rf"(?i)(?:^|[?&])(?:{names})=([^&#]+)"

    def extract_terms(queries: pl.Series) -> pl.Series:
        texts = decode_escapes(queries.str.extract(regex).str.replace_all("+", " ", literal=True))
        terms = texts.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
        is_term = terms.str.contains(_TERM_REGEX) & ~terms.str.contains(_NON_TERM_REGEX)
        return pl.select(pl.when(is_term).then(terms)).to_series()

    rows = rows.with_columns(term=wum.per_value(extract_terms, rows["query"])).drop_nulls("term")
    # A parameter that is kept in the page's name identifies a page, like Drupal's ?q=about.
    is_page_name = wum.per_value(lambda pages: pages.str.contains(regex), rows["page"])
    searches = rows.filter(~is_page_name).select("term", "visitor", "address").unique()
    return searches.cast({"term": pl.String})


def build_search_terms(searches: pl.DataFrame) -> pl.DataFrame:
    """Return the terms of _MIN_VISITORS visitors at as many addresses: one person has browsers."""
    counts = searches.group_by("term").agg(
        visitors=pl.n_unique("visitor").cast(pl.Int64), addresses=pl.n_unique("address")
    )
    shared_terms = counts.filter(pl.min_horizontal("visitors", "addresses") >= _MIN_VISITORS)
    shared_terms = shared_terms.sort("visitors", "term", descending=[True, False])
    return shared_terms.select("term", "visitors").head(_MAX_TERMS)
