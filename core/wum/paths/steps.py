"""The steps that patterns are matched against: all page views by people, and form submissions.

A session's `pages` has only what is mined. If the session also has a noise view or a submission,
its column `steps` has the whole sequence.
"""

from datetime import timedelta
from typing import Literal

import polars as pl

from wum.plugin.run import Run, flatten_sessions
from wum.plugin.schemas import IS_TRAFFIC

SUBMISSION_PREFIX = "POST:"

_MAX_FILL_TIME = timedelta(hours=1)
_MAX_RESPONSE_DELAY = timedelta(seconds=10)


def find_submissions(hits: pl.DataFrame, views: pl.DataFrame) -> pl.DataFrame:
    """Return the `hits` that are labelled `submitted` and belong to a session with traffic.

    A submission joins the view that follows it within _MAX_RESPONSE_DELAY, or else the previous
    one. Each has its `session`, its `page` with SUBMISSION_PREFIX, and the `row` of `views` after
    which it comes. Consecutive submissions of one form count once.
    """
    posts = hits.select("hit", "visitor", "time", "page")[hits["submitted"].arg_true()]
    candidates = views.select("hit", "visitor", "session", "time", "inferred", traffic=IS_TRAFFIC)
    candidates = candidates.with_row_index("row").filter(
        ~pl.col("inferred"), pl.col("visitor").is_in(posts["visitor"].implode())
    )
    candidates = candidates.filter(pl.col("traffic").any().over("session"))
    candidates = candidates.cast({"row": pl.Int64}).sort("hit")

    def join_views(strategy: Literal["forward", "backward"], limit: timedelta) -> pl.DataFrame:
        pairs = posts.join_asof(candidates, on="hit", strategy=strategy, allow_exact_matches=False)
        is_near = (pl.col("time") - pl.col("time_right")).abs() <= limit
        return pairs.filter(pl.col("visitor") == pl.col("visitor_right"), is_near)

    before_views = join_views("forward", _MAX_RESPONSE_DELAY).with_columns(pl.col("row") - 1)
    return (
        pl.concat([before_views, join_views("backward", _MAX_FILL_TIME)])
        .unique("hit", keep="first")
        .sort("hit")
        .select("session", "row", page=SUBMISSION_PREFIX + pl.col("page").cast(pl.String))
        .filter(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())))
    )


def load_steps(run: Run) -> tuple[pl.DataFrame, pl.Series]:
    """Return rows of CLICKS with `inferred` for all steps of `run`, and the name of each id."""
    sessions, names = run.tables["sessions"], run.tables["pages"]["page"]
    clicks = flatten_sessions(sessions)
    # A run that wum 0.1.0 stored lacks the column.
    if "steps" not in sessions or not sessions["steps"].count():
        return clicks, names
    steps = sessions.select("steps").with_row_index("session").drop_nulls()
    steps = steps.explode("steps", empty_as_null=False).unnest("steps")
    step_names = steps["page"].drop_nulls().unique()
    names = pl.concat([names, step_names.filter(~step_names.is_in(names.implode())).sort()])
    ids = names.to_frame().with_row_index("id")
    steps = steps.join(ids, "page", "left", maintain_order="left")
    other_clicks = clicks.filter(sessions["steps"].is_null()[clicks["session"]])
    clicks = pl.concat([other_clicks, steps.select("session", page="id", inferred="inferred")])
    return clicks.sort("session", maintain_order=True), names


def remove_steps(clicks: pl.DataFrame, is_removed: pl.Series) -> pl.DataFrame:
    """Remove the `clicks` whose page id `is_removed`, and merge the gaps that become adjacent."""
    if not is_removed.any():
        return clicks
    clicks = clicks.filter(~is_removed[clicks["page"]].fill_null(False))
    return merge_gaps(clicks)


def merge_gaps(clicks: pl.DataFrame) -> pl.DataFrame:
    """Remove each null `page` that follows another one in the same `session`."""
    is_page, session = pl.col("page").is_not_null(), pl.col("session")
    return clicks.filter(is_page | is_page.shift() | session.ne_missing(session.shift()))
