"""Likely goals, for a site that has none configured."""

import polars as pl

import wum
from wum_plugins.common.url_types import MACHINE_PATHS, is_document, match_regexes

_MIN_VISITORS = 3
_MAX_PER_KIND = 3
_MAX_FORM_SHARE = 0.5
"""A URL to which a larger share of all visitors post is called by a script."""
_CONFIRMATION_REGEX = (
    r"(?i)[/=_-](?:thanks|thank[_-]?you|success|confirm(?:ed|ation)|order[_-](?:received|complete)"
    r"|danke|merci|gracias)(?:\.\w+|/)?(?:$|[?&])"
)
_NOT_GOAL_PATHS = [
    *MACHINE_PATHS,
    r"^[^/]*/$",  # Scanners and scripts post to the home page.
    r"log[_-]?(?:in|out|on)|sign[_-]?(?:in|out)|admin|search|wc-ajax=get_|\.txt$",
    r"[/_.-](?:collect|track\w*|beacon|analytics|events?|metrics|stats?|logs?|ping|graphql)\b",
]


def suggest_goals(run: wum.Run) -> pl.DataFrame:
    """Return the confirmation pages, forms and downloads that have the most visitors."""
    pages = (
        run.tables["pages"].select("page", "visitors").filter(pl.col("visitors") >= _MIN_VISITORS)
    )
    forms = (
        run.tables["sessions"]
        .select("visitor", "steps")
        .drop_nulls("steps")
        .explode("steps", empty_as_null=False)
        .unnest("steps")
        .filter(pl.col("page").str.starts_with(wum.SUBMISSION_PREFIX))
        .group_by(pl.col("page").str.strip_prefix(wum.SUBMISSION_PREFIX))
        .agg(visitors=pl.n_unique("visitor"))
        .filter(pl.col("visitors").is_between(_MIN_VISITORS, _MAX_FORM_SHARE * run.about.visitors))
    )
    candidates = {
        "confirmation": pages.filter(pl.col("page").str.contains(_CONFIRMATION_REGEX)),
        "form": forms,
        "download": pages.filter(is_document(pages["page"])),
    }
    return pl.concat(
        rows.filter(~match_regexes(rows["page"], _NOT_GOAL_PATHS))
        .sort("visitors", "page", descending=[True, False])
        .head(_MAX_PER_KIND)
        .select(pl.repeat(kind, pl.len()).alias("kind"), "page", "visitors")
        for kind, rows in candidates.items()
    )
