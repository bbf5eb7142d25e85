"""The name and category that a bot's user agent claims."""

import re
from functools import cache

import polars as pl

from wum_plugins.common.bot_list import extract_literal, load_bot_tags

UNDECLARED = "undeclared"
UNLISTED = "unlisted"
OTHER_NAMES = "other names"

_CATEGORIES_BY_TAG = {
    "ai-crawler": "ai",
    "search-engine": "search",
    "social-preview": "preview",
    "feed-reader": "feed",
    "http-library": "script",
    "browser-automation": "script",
}
# Where an agent has its name, by descending priority: a word such as ExampleBot, the product after
# `compatible;`, or a first product that is not a browser's. No address or e-mail address matches.
_NAME_REGEXES = [
    r"(?:^|[ (;,])([A-Za-z][A-Za-z0-9_-]{0,24}(?i-u:bot|crawler|spider)[A-Za-z-]{0,12})"
    r"(?:[ /;,)]|$)",
    r"compatible; ?([A-Za-z][A-Za-z_ -]{1,30}[A-Za-z])(?:[/;)]| v?[0-9])",
    r"^([A-Za-z][A-Za-z_ -]{1,30}[A-Za-z])(?:[/;]| \(| v?[0-9]|$)",
]
_BROWSER_NAME_REGEX = r"(?i)^(?:mozi?l+a|opera|msie|konqueror|lynx|safari|user-agent)"


def identify_bots(agents: pl.Series) -> pl.DataFrame:
    """Return a `name` and a `category` for each of `agents`, which are all bots.

    The category is UNLISTED for a name that is not in the list, and UNDECLARED without a name.
    `generic_name` is the list's text or else OTHER_NAMES, which the client cannot have chosen.
    """
    matches = _find_listed_names(agents)
    categories = {text: _get_category(text) for text in matches.drop_nulls().unique()}
    # Some entries are the operator's URL, so the agent's own name is better.
    rows = (matches.is_null() | matches.str.contains(".", literal=True)).arg_true()
    own_names = agents.clear(len(agents)).scatter(rows, _extract_names(agents[rows]))
    listed_names = matches.str.replace(r"^[^A-Za-z0-9]+", "").str.replace(r"[^\w!]+$", "")
    names = own_names.fill_null(listed_names)
    return pl.select(
        name=names.fill_null(UNDECLARED),
        generic_name=pl.coalesce(
            listed_names, pl.when(names.is_null()).then(pl.lit(UNDECLARED)), pl.lit(OTHER_NAMES)
        ),
        category=pl.when(matches.is_not_null())
        .then(matches.replace_strict(categories, default=None, return_dtype=pl.String))
        .when(names.is_not_null())
        .then(pl.lit(UNLISTED))
        .otherwise(pl.lit(UNDECLARED)),
    )


def _find_listed_names(agents: pl.Series) -> pl.Series:
    """Return the part of each agent that a list entry matches: the first, and then the longest."""
    literals, regexes = _load_patterns()
    sorted_literals = sorted(literals, key=len, reverse=True)
    literal_matches = agents.str.extract_many(sorted_literals, leftmost=True).list.first()
    return agents.str.extract("|".join(regexes), 0).fill_null(literal_matches)


def _extract_names(agents: pl.Series) -> pl.Series:
    names = (agents.str.extract(regex) for regex in _NAME_REGEXES)
    bot_names = (pl.when(~name.str.contains(_BROWSER_NAME_REGEX)).then(name) for name in names)
    return pl.select(pl.coalesce(bot_names)).to_series()


def _get_category(matched_text: str) -> str:
    literals, regexes = _load_patterns()
    tags = literals.get(matched_text) or next(
        (tags for regex, tags in regexes.items() if re.search(regex, matched_text)), []
    )
    tag = "ai-crawler" if "ai-crawler" in tags else next(iter(tags), "other")
    return _CATEGORIES_BY_TAG.get(tag, tag)


@cache
def _load_patterns() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the tags of the list's literals, and of its regular expressions."""
    literals, regexes = {}, {}
    for pattern, tags in load_bot_tags().items():
        if literal := extract_literal(pattern):
            literals[literal] = tags
        elif "(?" not in pattern:  # Polars has no lookarounds.
            regexes[pattern] = tags
    return literals, regexes
