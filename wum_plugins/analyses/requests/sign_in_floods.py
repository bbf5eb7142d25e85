"""Repeated POST requests to sign-in URLs, as password guessing causes."""

import polars as pl

import wum
from wum_plugins.common.hit_queries import match_labels, match_values, match_visitors

_FORM_NAME = r"(?:log-?(?:in|on)|sign[-_]?in|wp-login|xmlrpc)(?:\.(?:php|aspx?|html?))?/?$"
_SIGN_IN_REGEX = rf"(?i)/{_FORM_NAME}|^/administrator/(?:index\.php)?$"
# These paths are the same on many sites, so they disclose nothing.
_CONVENTIONAL_PATH_REGEX = (
    rf"(?i)^/(?:(?:admin|accounts?|auth|users?|blog|wp|wordpress)/)?{_FORM_NAME}|^/administrator/"
    r"(?:index\.php)?$"
)
# Jetpack and the WordPress apps call xmlrpc.php all day on behalf of the owner.
_OWNER_AGENT_REGEX = r"^Jetpack by WordPress|\bwp-(?:android|iphone)/"
# The request was not passed to a form: it is absent, blocked or rate-limited.
_REFUSED_STATUSES = [301, 308, 403, 404, 405, 406, 410, 429, 444, 503]

_MIN_HOURLY_ADDRESS_REQUESTS = 10
_MIN_HOURLY_REQUESTS = 30


def count_attempts(requests: pl.DataFrame, human_visitors: pl.Series) -> pl.DataFrame:
    """Count the POST requests to sign-in URLs, except by `human_visitors`, by address and hour."""
    posts = requests.select("visitor", "address", "time", "path", "status", "agent", "routed")
    posts = wum.rows_where(posts, match_labels(requests["method"], ["POST"]))
    posts = posts.filter(match_values(posts["path"], _SIGN_IN_REGEX), ~pl.col("routed"))
    posts = posts.filter(
        ~match_visitors(posts, human_visitors),
        ~match_values(posts["agent"], _OWNER_AGENT_REGEX).fill_null(False),
    )
    url = pl.col("path").cast(pl.String).str.replace_all("//+", "/")
    return posts.group_by("address", url=url, hour=pl.col("time").dt.truncate("1h")).agg(
        requests=pl.len().cast(pl.Int64),
        refused=pl.col("status").is_in(_REFUSED_STATUSES).sum().cast(pl.Int64),
        first=pl.min("time"),
        last=pl.max("time"),
    )


def build_floods(attempts: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each URL, counting the hours in which a few addresses tried it often."""
    totals = pl.sum("requests", "refused"), pl.min("first"), pl.max("last")
    return (
        attempts.group_by("url", "hour", "address")
        .agg(totals)
        .filter(pl.col("requests") >= _MIN_HOURLY_ADDRESS_REQUESTS)
        .with_columns(peak=pl.sum("requests").over("url", "hour"))
        .filter(pl.col("peak") >= _MIN_HOURLY_REQUESTS)
        .group_by("url")
        .agg(*totals, pl.max("peak"), addresses=pl.n_unique("address").cast(pl.Int64))
        .select("url", "requests", "refused", "addresses", "peak", "first", "last")
        .sort("requests", "url", descending=[True, False])
    )


def select_public_urls(floods: pl.DataFrame) -> pl.Series:
    return floods["url"].filter(floods["url"].str.contains(_CONVENTIONAL_PATH_REGEX))
