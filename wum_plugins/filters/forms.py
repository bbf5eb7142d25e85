"""Detection of successful form submissions."""

from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    FORM_REDIRECT_STATUSES,
    SERVED_STATUSES,
    extract_referrer_paths,
    is_asset,
    make_row_mask,
    match_values,
    match_visitors,
    select_kept_hits,
)

_MIN_FILL_TIME = timedelta(seconds=2)
_MIN_REDIRECTED_VISITORS = 3
_IS_REDIRECT = pl.col("status").is_in(FORM_REDIRECT_STATUSES)


class FormLabeller(wum.Learner, wum.Labeller):
    """Marks the successful form submissions, which a path pattern names as POST:/contact."""

    name = "forms"
    provides = ("submitted",)
    uses = ("parent", "routed")
    redirecting: wum.Learned[list[str]] = Field(
        None,
        description="Forms that redirect on success, so that status 200 means an error."
        " Default: those that redirect most of their visitors.",
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        is_redirecting = pl.col("page").cast(pl.String).is_in(self.redirecting or [])
        posts = _select_posts(hits).filter(_IS_REDIRECT | ~is_redirecting)
        return make_row_mask(hits, posts["hit"]).to_frame("submitted")

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        return (
            _select_posts(rows)
            .group_by("page", "visitor")
            .agg(redirected=_IS_REDIRECT.any())
            .group_by(pl.col("page").cast(pl.String))
            .agg(pl.sum("redirected"), visitors=pl.len())
        )

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        counts, redirected_count = pl.concat(summaries).group_by("page").sum(), pl.col("redirected")
        forms = counts.filter(
            redirected_count >= _MIN_REDIRECTED_VISITORS, 2 * redirected_count > pl.col("visitors")
        )
        note = (
            f"Found {wum.format_count(len(forms), 'form')} whose successful submissions are"
            " redirected, so another response counts as an error."
        )
        return wum.Decision({"redirecting": sorted(forms["page"])}, note if len(forms) else "")


def _select_posts(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the accepted POSTs that a person can have sent from a form."""
    indices = match_values(hits["method"], "(?i)^POST$").arg_true()
    posts = hits.select(
        "hit", "visitor", "time", "path", "page", "status", "referrer", "parent", "routed"
    )[indices].filter(
        pl.col("status").is_between(200, 299) | _IS_REDIRECT,
        pl.col("routed").ne_missing(True),
        pl.col("page").is_not_null(),
    )
    if posts.is_empty():
        return posts
    asset_visitors = hits["visitor"].filter(is_asset(hits) & hits["status"].is_in(SERVED_STATUSES))
    posts = posts.with_columns(
        parent_time=hits["time"].gather(posts["parent"]),
        is_self_referred=extract_referrer_paths(posts) == posts["path"],
        loads_assets=match_visitors(posts, asset_visitors),
    ).join_asof(select_kept_hits(hits, "visitor", "time"), on="hit", allow_exact_matches=False)
    # Faster requests come from spam bots or from the page's own scripts.
    is_slow = pl.col("time") - pl.coalesce("parent_time", "time_right") >= _MIN_FILL_TIME
    has_other_referrer = pl.col("is_self_referred").eq_missing(False)
    is_from_unopened_page = has_other_referrer & pl.col("parent").is_null()
    return posts.filter(
        pl.when(pl.col("visitor") == pl.col("visitor_right"))
        .then(is_slow & (pl.col("loads_assets") | ~is_from_unopened_page))
        # A phone's address may change while its form is open.
        .otherwise(_IS_REDIRECT & pl.col("loads_assets"))
    )
