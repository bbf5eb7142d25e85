"""Templates for the URLs at which a client-side router requests a page's data.

In a template, `{}` stands for the page's path without a trailing slash, and `*` for one segment.
"""

import polars as pl

KNOWN_TEMPLATES = ["/_next/data/*{}.json", "{}/__data.json"]
DATA_FILE_REGEX = r"\.(?:json|data|txt|rsc)$"

_HOME_ROUTE_REGEX = r"^(?:/index|/_root)?$"
_BUILD_ID_REGEX = r"[^/]*\d[^/]*"
_MAX_CANDIDATES = 10
_MIN_VISITORS = 3
_MIN_CORRECT_SHARE = 0.5


def extract_routes(paths: pl.Series, templates: list[str]) -> pl.Series:
    """Return the page whose data each of `paths` is, or null. The longest template wins."""
    regexes = map(_compile_template, sorted(templates, key=len, reverse=True))
    routes = pl.select(pl.coalesce(paths.str.extract(regex) for regex in regexes)).to_series()
    return routes.str.replace(_HOME_ROUTE_REGEX, "/")


def learn_templates(samples: pl.DataFrame) -> list[str]:
    """Return the templates, besides KNOWN_TEMPLATES, that predict the next page from a request.

    Each row of `samples` has the `path` of a data file, the `route` of the page that was shown
    next, and the number of such `visitors`.
    """
    parts = pl.col("path").str.splitn(pl.col("route"), 2).struct
    prefix, suffix = parts[0], parts[1]
    candidates = (
        samples.filter(
            pl.col("route") != "/",
            pl.col("route") != pl.col("path"),
            suffix.str.contains(r"^(?:[/._]|$)"),
        )
        .group_by(template=prefix.str.replace_all(_BUILD_ID_REGEX, "*") + "{}" + suffix)
        .agg(pl.sum("visitors"))
        .filter(pl.col("visitors") >= _MIN_VISITORS)
        .sort("visitors", "template", descending=[True, False])
    )
    templates = list(KNOWN_TEMPLATES)
    for template in candidates["template"].head(_MAX_CANDIDATES):
        old_routes = extract_routes(samples["path"], templates)
        new_routes = extract_routes(samples["path"], [*templates, template])
        changed_samples = samples.with_columns(new_route=new_routes).filter(
            new_routes.ne_missing(old_routes)
        )
        visitors = pl.col("visitors")
        correct_share = visitors.filter(route=pl.col("new_route")).sum() / visitors.sum()
        if changed_samples.select(correct_share).item() > _MIN_CORRECT_SHARE:
            templates.append(template)
    return templates[len(KNOWN_TEMPLATES) :]


def _compile_template(template: str) -> str:
    regex = pl.escape_regex(template).replace(r"\*", "[^/]+").replace(r"\{\}", "((?:/.*)?)", 1)
    return f"^{regex}$"
