"""Steps between pages, and session prefixes: the first pages of each session, in view order."""

from itertools import pairwise

import polars as pl

import wum

_MAX_STEPS = 4
_MAX_PAGES_PER_STEP = 7
_MAX_JOURNEYS = 50
_MIN_SESSIONS = 3

# The extra column distinguishes sessions that end at the last step from those that continue.
STEP_COLUMNS = [f"page_{step}" for step in range(1, _MAX_STEPS + 2)]


def count_steps(traffic_views: pl.DataFrame) -> pl.DataFrame:
    steps = traffic_views.select("visitor", "source", target="page").drop_nulls()
    return steps.group_by("source", "target").agg(clicks=pl.len(), visitors=pl.n_unique("visitor"))


def count_prefixes(traffic_views: pl.DataFrame) -> pl.DataFrame:
    """Count the sessions of two or more pages by prefix. Shorter sessions are padded with null."""
    session, page = pl.col("session"), pl.col("page")
    step_pages = {
        name: pl.when(session == session.shift(-offset)).then(page.shift(-offset))
        for offset, name in enumerate(STEP_COLUMNS)
    }
    prefixes = traffic_views.select("entry", **step_pages).filter("entry").drop("entry")
    return wum.count_by(prefixes.drop_nulls("page_2"), "sessions")


def select_top_journeys(prefixes: pl.DataFrame) -> pl.DataFrame:
    """Return the most frequent complete sessions that have at least _MIN_SESSIONS."""
    return (
        prefixes.filter(pl.col(STEP_COLUMNS[-1]).is_null(), pl.col("sessions") >= _MIN_SESSIONS)
        .sort("sessions", *STEP_COLUMNS, descending=[True] + [False] * len(STEP_COLUMNS))
        .head(_MAX_JOURNEYS)
        .select(pl.concat_list(STEP_COLUMNS).list.drop_nulls().alias("pages"), "sessions")
    )


def count_flows(prefixes: pl.DataFrame) -> pl.DataFrame:
    """Count sessions by `step`, `page`, `next` page and whether they `ended`.

    Pages other than the most frequent of each step are null.
    """
    top_pages = {column: _mask_rare_pages(prefixes, column) for column in STEP_COLUMNS[:-1]}
    steps = [
        prefixes.drop_nulls(column)
        .group_by(
            step=pl.lit(step, pl.Int64),
            page=top_pages[column],
            next=top_pages.get(next_column, pl.lit(None, pl.String)),
            ended=pl.col(next_column).is_null(),
        )
        .agg(pl.sum("sessions"))
        for step, (column, next_column) in enumerate(pairwise(STEP_COLUMNS), 1)
    ]
    return pl.concat(steps).sort("step", "page", "next", "ended")


def _mask_rare_pages(prefixes: pl.DataFrame, column: str) -> pl.Expr:
    session_counts = prefixes.drop_nulls(column).group_by(column).agg(pl.sum("sessions"))
    session_counts = session_counts.filter(pl.col("sessions") >= _MIN_SESSIONS)
    pages = session_counts.sort("sessions", column, descending=[True, False])[column]
    return pl.when(pl.col(column).is_in(pages.head(_MAX_PAGES_PER_STEP).implode())).then(column)
