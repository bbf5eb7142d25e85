"""A goal's funnel, its pages and its commonest paths."""

import numpy as np
import polars as pl

from wum_plugins.analyses.goals.progress import GoalProgress

_MAX_INFERRED_STEPS = 6
_MAX_PATH_LENGTH = 3
_MAX_PATHS = 20

_PAGE_NAME = pl.col("page").cast(pl.String)
_SESSION_COUNT = pl.len().cast(pl.Int64).alias("sessions")


def build_funnel(progress: GoalProgress) -> pl.DataFrame:
    """Return the `sessions` that got at least as far as each `step`, and those `lost` before it.

    A pattern of one step is preceded by the pages that the goal requires.
    """
    labels, furthest_steps = progress.step_texts, progress.last_actions["step"].to_numpy()
    if len(labels) == 1:
        pages = progress.required_pages.tail(_MAX_INFERRED_STEPS)
        labels, furthest_steps = [*pages, *labels], np.zeros_like(furthest_steps)
        for index in range(len(pages)):
            session_ids = progress.actions["session"].filter(progress.match_pages(pages[[index]]))
            furthest_steps[session_ids.to_numpy()] = index + 1
        furthest_steps[progress.conversions["session"].to_numpy()] = len(labels)
    counts = np.bincount(furthest_steps, minlength=len(labels) + 1)[:0:-1].cumsum()[::-1]
    funnel = pl.DataFrame({"step": range(1, len(labels) + 1), "page": labels, "sessions": counts})
    return funnel.with_columns(lost=-pl.col("sessions").diff())


def list_goal_pages(progress: GoalProgress) -> pl.DataFrame:
    """Return the pages that the goal requires, and those on which it is reached (`final`)."""
    final_pages = progress.conversions.select(_PAGE_NAME).drop_nulls().unique().sort("page")
    required_pages = progress.required_pages.to_frame().join(
        final_pages, "page", "anti", maintain_order="left"
    )
    return pl.concat(
        [required_pages.with_columns(final=False), final_pages.with_columns(final=True)]
    )


def count_paths(progress: GoalProgress) -> pl.DataFrame:
    """Return the commonest last pages before the goal, without gaps or the required pages."""
    is_optional = ~progress.match_pages(progress.required_pages) & pl.col("page").is_not_null()
    views = progress.actions.filter("converted", ~pl.col("converts"), is_optional)
    return (
        views.group_by("session")
        .agg(pl.first("visitor"), pages=_PAGE_NAME.tail(_MAX_PATH_LENGTH))
        .group_by("pages")
        .agg(_SESSION_COUNT, visitors=pl.n_unique("visitor").cast(pl.Int64))
        .filter(pl.col("visitors") > 1)
        .sort("sessions", pl.col("pages").list.join("\n"), descending=[True, False])
        .head(_MAX_PATHS)
    )
