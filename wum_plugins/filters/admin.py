"""Filtering of sign-in pages and administrator sessions."""

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    extract_referrer_paths,
    match_values,
    match_visitors,
    select_logged_views,
)
from wum_plugins.common.option_types import Regex
from wum_plugins.common.url_types import match_regexes
from wum_plugins.common.wording import format_list

_ADMIN_REGEX = r"(?i)(?:/wp-admin|/phpmyadmin|^/(?:administrator|ghost|typo3|umbraco))(?:/|$)"
_SIGN_IN_REGEXES = [
    r"^(?:/[\w-]+)?/(?:log-?(?:in|out|on|off)|sign[-_]?(?:in|out))(?:\.\w+)?/?$",
    r"/wp-login\.php$|^/(?:oauth2?|sso|login)/",
    r"^/admin(?:\.php|/[^.]*(?:\.php|\.aspx?)?)?$",  # Excludes .html, which is usually docs.
]
# The directories in those patterns whose name also suits a manual, or articles on that software.
_DIRECTORY_REGEX = r"(?i)^(/(?:admin|administrator|ghost|typo3|umbraco)|.*/phpmyadmin)(?:/|$)"
_SIGN_IN_WORD_REGEX = r"(?i)\b(?:log-?(?:in|on)|sign[-_]?in|oauth2?|auth0?|sso|accounts|okta)\b"
_MIN_READERS = 3
_MIN_READER_SHARE, _MAX_SIGNED_IN_SHARE = 0.5, 0.2
_MAX_VIEWS_PER_VISITOR = 10
_TOP_DIRECTORY_REGEX = r"^(/[\w-]+)(?:/|$)"
_MAX_STAFF_SHARE = 0.05


class AdminFilter(wum.Learner, wum.ViewFilter):
    """Sign-in and admin pages, and the whole sessions of a content system's editors."""

    name = "admin"
    keeps_lines = True
    admin: Regex = Field(
        _ADMIN_REGEX, description="Regular expression for paths that drop the whole session."
    )
    sign_in: list[Regex] = Field(
        _SIGN_IN_REGEXES, description="Regular expressions for paths that drop only the view."
    )
    public_directories: wum.Learned[list[str]] = Field(
        None, description="Directories such as /admin that hold public pages. Default: learn."
    )
    back_ends: wum.Learned[list[str]] = Field(
        None, description="Further directories that drop the whole session. Default: learn."
    )

    def keep(self, views: pl.DataFrame) -> wum.Column:
        def classify_paths(paths: pl.Series) -> pl.Series:
            is_public = _extract_directories(paths).is_in(self.public_directories or [])
            is_private = ~is_public.fill_null(False) | paths.str.contains(_SIGN_IN_REGEXES[0])
            is_admin = is_private & paths.str.contains(self.admin)
            is_admin |= _extract_top_directories(paths).is_in(self.back_ends or []).fill_null(False)
            is_sign_in = is_private & match_regexes(paths, self.sign_in)
            return pl.DataFrame({"admin": is_admin, "sign_in": is_sign_in}).to_struct()

        path_flags = wum.per_value(classify_paths, views["path"]).struct
        admin_sessions = views["session"].filter(path_flags["admin"])
        return ~(views["session"].is_in(admin_sessions.implode()) | path_flags["sign_in"])

    def summarise(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, int]:
        visitor_count = int(wum.run_starts(rows["visitor"].to_numpy()).sum())
        return _summarise_admin_visits(rows), _count_directory_visitors(rows), visitor_count

    def decide(self, summaries: list[tuple[pl.DataFrame, pl.DataFrame, int]]) -> wum.Decision:
        if (self.admin, self.sign_in) != (_ADMIN_REGEX, _SIGN_IN_REGEXES):
            return wum.Decision({"public_directories": [], "back_ends": []})
        admin_visits, directory_counts, visitor_counts = zip(*summaries, strict=True)
        directories = _find_public_directories(pl.concat(admin_visits))
        back_ends = _find_back_ends(pl.concat(directory_counts), sum(visitor_counts))
        notes = []
        if directories:
            names = format_list(directories)
            notes.append(f"Took the pages in {names} to be public, as links lead there.")
        if back_ends:
            notes.append(f"Took {format_list(back_ends)} for a back end, to which staff sign in.")
        options = {"public_directories": directories, "back_ends": back_ends}
        return wum.Decision(options, " ".join(notes))


def _summarise_admin_visits(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row per `directory` and visitor, with how that visitor first entered it."""
    visitors = rows["visitor"].filter(match_values(rows["path"], _DIRECTORY_REGEX))
    views = select_logged_views(
        rows.filter(match_visitors(rows, visitors)), "visitor", "path", "referrer"
    ).cast({"path": pl.String, "referrer": pl.String})
    source_directories = _extract_directories(wum.split_url(views["referrer"])["path"])
    has_sign_in_word = pl.col("path", "referrer").str.contains(_SIGN_IN_WORD_REGEX)
    views = views.with_columns(
        directory=_extract_directories(views["path"]),
        is_linked=pl.col("referrer").is_not_null() & source_directories.is_null(),
        is_signed_in=pl.any_horizontal(has_sign_in_word).any().over("visitor"),
    )
    return (
        views.drop_nulls("directory")
        .group_by("directory", "visitor")
        .agg(pl.first("is_linked", "is_signed_in"), view_count=pl.len())
    )


def _find_public_directories(admin_visits: pl.DataFrame) -> list[str]:
    """A manual's readers arrive by links and read a few pages. Staff sign in, and open many."""
    is_reader = pl.col("is_linked") & ~pl.col("is_signed_in")
    is_public = (
        (is_reader.sum() >= _MIN_READERS)
        & (is_reader.mean() >= _MIN_READER_SHARE)
        & (pl.mean("is_signed_in") <= _MAX_SIGNED_IN_SHARE)
        & (pl.mean("view_count") <= _MAX_VIEWS_PER_VISITOR)
    )
    totals = admin_visits.group_by("directory").agg(is_public=is_public)
    return totals.filter("is_public")["directory"].sort().to_list()


def _count_directory_visitors(rows: pl.DataFrame) -> pl.DataFrame:
    """Count the `visitors` and `views` of each top-level `directory`, apart from its sign-in page.

    `signed_in` counts those visitors who also opened that page, and `linked` those whose first
    view in the directory has a referrer outside it.
    """
    views = select_logged_views(rows, "visitor", "path", "referrer")
    directories = wum.per_value(_extract_top_directories, views["path"])
    source_directories = wum.per_value(_extract_top_directories, extract_referrer_paths(views))
    visits = (
        views.select(
            "visitor",
            directory=directories,
            views=~match_values(views["path"], _SIGN_IN_REGEXES[0]),
            linked=pl.col("referrer").is_not_null() & directories.ne_missing(source_directories),
        )
        .group_by("directory", "visitor")
        .agg(pl.sum("views"), pl.first("linked"), signed_in=~pl.col("views").all())
    )
    return (
        visits.filter(pl.col("views") > 0)
        .group_by(pl.col("directory").cast(pl.String))
        .agg(pl.sum("views", "linked", "signed_in"), visitors=pl.len())
    )


def _find_back_ends(directory_counts: pl.DataFrame, site_visitor_count: int) -> list[str]:
    """Return the directories that a few visitors enter without a link, sign in to and use much."""
    visitor_count = pl.col("visitors")
    totals = directory_counts.drop_nulls("directory").group_by("directory").sum()
    back_ends = totals.filter(
        visitor_count <= _MAX_STAFF_SHARE * site_visitor_count,
        2 * pl.col("signed_in") >= visitor_count,
        2 * pl.col("linked") < visitor_count,
        pl.col("views") > _MAX_VIEWS_PER_VISITOR * visitor_count,
    )
    return back_ends["directory"].sort().to_list()


def _extract_directories(paths: pl.Series) -> pl.Series:
    return paths.str.extract(_DIRECTORY_REGEX)


def _extract_top_directories(paths: pl.Series) -> pl.Series:
    return paths.str.extract(_TOP_DIRECTORY_REGEX)
