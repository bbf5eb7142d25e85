"""Detection of query parameters whose values come from a form rather than from links."""

import polars as pl

from wum_plugins.common.percent_encoding import decode_escapes

# Values that people seldom type: a number, a name with underscores, a path or a long code.
_IDENTIFIER_REGEX = r"^\d+$|[_/:~]|^(?:[A-Za-z]+\d|\d+[A-Za-z])[A-Za-z0-9]{5,}$"
_SEARCH_WORDS = (
    "search|find|lookup|quer(?:y|ies)|results?|such(?:e|en)?|recherche|chercher|bus(?:car|ca|queda)"
    "|pesquis(?:a|ar)|cerca|ricerca|zoek(?:en)?|sok|søk|sök|haku|szukaj|hledat|kereses|arama|poisk"
    "|поиск|検索|搜索|검색|tim-?kiem"
)
_SEARCH_PATH_REGEX = rf"(?i)(?:[/_-](?:{_SEARCH_WORDS})|search)(?:[/._?]|$)"
_SEARCH_NAME_REGEX = (
    rf"(?i)^(?:{_SEARCH_WORDS}|k|kw|wd|keys|qs|qry|qt|text|words?|phrase)$"
    r"|search|keyword|query|such(?:wort|begriff)|zoekterm"
)
_MENU_NAME_REGEX = (
    r"(?i)^(?:p|page|[ck]at|[ck]ategor\w*|section|topic|tag|type|brand|genre|title|view|menu|slug"
    r"|article|product|item|mod(?:ule)?|act(?:ion)?|route)$"
)
_MAX_IDENTIFIER_SHARE = 0.25
_MIN_PHRASE_SHARE = 0.2
_MIN_RARE_PHRASE_RATIO = 1.5
_MIN_VARIANT_SHARE = 0.1
_MIN_EMPTY_RESULT_VALUES, _MIN_EMPTY_RESULT_SHARE = 3, 0.2


def find_typed_parameters(values: pl.DataFrame, is_site_crawled: bool) -> pl.Series:
    """Return each parameter `name` that has more signs of a search form than of a menu.

    `values` has a row for each `name` and `value`, with its most visited `page`, its smallest
    response `size`, `is_common` if several visitors used it and `is_crawled` if a crawler did.
    It counts all `visitors`, those who arrived from an `external` site, and those whose every
    query `has_empty_field`. `is_site_crawled` is True if crawlers requested most other pages.
    """
    text, is_common, visitor_count = pl.col("text"), pl.col("is_common"), pl.col("visitors")
    features = (
        values.with_columns(text=decode_escapes(values["value"].str.replace_all(r"\+", " ")))
        .with_columns(
            normalized=text.str.to_lowercase().str.replace_all(" +", " ").str.strip_chars(),
            is_identifier=text.str.contains(_IDENTIFIER_REGEX),
        )
        .with_columns(
            is_phrase=pl.col("normalized").str.contains(" ") & ~pl.col("is_identifier"),
            is_variant=~pl.struct("name", "normalized").is_first_distinct(),
        )
    )

    def get_visitor_share(counts: pl.Expr) -> pl.Expr:
        return counts.sum() / visitor_count.sum()

    # A browser submits the empty fields of a form, which a link would omit.
    has_empty_fields = get_visitor_share(pl.col("has_empty_field")) > 0.5
    on_search_page = visitor_count * pl.col("page").str.contains(_SEARCH_PATH_REGEX)
    form_signs = [
        pl.first("name").str.contains(_SEARCH_NAME_REGEX),
        get_visitor_share(on_search_page) > 0.5,
        has_empty_fields,
        _has_rare_phrases(),
        (pl.mean("is_variant") >= _MIN_VARIANT_SHARE) & (pl.sum("is_variant") > 1),
        _has_empty_results(),
        ~pl.col("is_crawled").any() & is_site_crawled,  # Crawlers submit no forms.
    ]
    menu_signs = [
        pl.first("name").str.contains(_MENU_NAME_REGEX),
        # Search engines and other sites link to pages, but seldom to search results.
        (pl.col("external") > 0).filter(is_common).mean() > 0.5,
        # Typed values are not all capitalised.
        text.str.contains(r"^\p{Lu}").all() & pl.col("is_phrase").any() & ~has_empty_fields,
    ]
    form_sign_count, menu_sign_count = (
        pl.sum_horizontal(sign.cast(pl.Int8) for sign in signs)
        for signs in (form_signs, menu_signs)
    )
    has_identifiers = pl.col("is_identifier").filter(is_common).mean() > _MAX_IDENTIFIER_SHARE
    is_typed = (form_sign_count > menu_sign_count) & ~has_identifiers & is_common.any()
    return features.group_by("name").agg(is_typed=is_typed).filter("is_typed")["name"]


def _has_rare_phrases() -> pl.Expr:
    """Return whether the rare values have several words far more often than the common values."""
    is_phrase, is_common = pl.col("is_phrase"), pl.col("is_common")
    rare_share, common_share = (is_phrase.filter(mask).mean() for mask in (~is_common, is_common))
    return (rare_share >= _MIN_PHRASE_SHARE) & (rare_share > _MIN_RARE_PHRASE_RATIO * common_share)


def _has_empty_results() -> pl.Expr:
    """Return whether many rare values got the smallest response, as searches with no result do."""
    size, is_rare = pl.col("size"), ~pl.col("is_common")
    is_smallest = (size <= size.min() + 1).filter(is_rare)
    return (is_smallest.sum() >= _MIN_EMPTY_RESULT_VALUES) & (
        is_smallest.mean() >= _MIN_EMPTY_RESULT_SHARE
    )
