"""Redirects by script or by `<meta refresh>`, which a log shows as a page and an instant click."""

from datetime import timedelta

import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import (
    compute_delays,
    is_asset,
    make_row_mask,
    select_kept_hits,
)
from wum_plugins.common.url_types import is_document
from wum_plugins.common.wording import format_list

_MAX_DELAY = timedelta(seconds=2)
_MAX_LOAD_TIME = timedelta(seconds=4)
_MIN_VISITORS = 3
_MIN_INSTANT_SHARE, _MIN_CONTINUED_SHARE, _MAX_CONTRARY_RATIO = 0.8, 0.2, 0.2


class ScriptRedirectLabeller(wum.Learner, wum.Labeller):
    """Counts a page that a script replaces at once as the page that replaces it."""

    name = "script-redirects"
    provides = ("page", "path", "query")
    uses = ("parent", "evidence")
    lasting = True
    targets: wum.Learned[dict[str, list[str]]] = Field(
        None, description="The paths to which each path redirects. Default: learn."
    )

    def label(self, hits: pl.DataFrame) -> pl.DataFrame:
        if not self.targets:
            return pl.DataFrame()
        pairs = pl.DataFrame({"source": list(self.targets), "path": list(self.targets.values())})
        pairs = pairs.explode("path").cast(pl.Categorical)
        redirects = _select_steps(hits).filter("instant").join(pairs, pairs.columns, "semi")
        # The target's own request then counts as a reload.
        url_rows = hits["hit"].clone().scatter(redirects["parent"], redirects["hit"])
        return hits.select(self.provides)[url_rows]

    def summarise(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count the steps from each `source` to each `path`, and what follows the instant ones.

        After a redirect, the visitor has `continued` from the target. It is `contrary` evidence if
        the source is still on screen, as with frames, or if the target loads late, as a prefetch.
        """
        steps = _select_steps(rows)
        step_counts = wum.count_by(steps.select("source", "path"), "steps")
        instant_steps = steps.filter("instant")
        is_click_source = make_row_mask(rows, steps["parent"].filter(~steps["instant"]))
        assets = wum.rows_where(rows.select("time", "parent"), is_asset(rows))
        is_late_asset = compute_delays(rows, assets) > _MAX_LOAD_TIME
        has_late_asset, has_early_asset = (
            make_row_mask(rows, assets["parent"].filter(mask))[instant_steps["hit"]]
            for mask in (is_late_asset, ~is_late_asset)
        )
        source_rows = instant_steps["parent"]
        instant_counts = (
            instant_steps.with_columns(
                continued=is_click_source[instant_steps["hit"]],
                contrary=is_click_source[source_rows]
                | source_rows.is_duplicated()
                | (has_late_asset & ~has_early_asset),
            )
            .group_by(pl.col("source", "path").cast(pl.String))
            .agg(pl.sum("continued", "contrary", "instant"), visitors=pl.n_unique("visitor"))
        )
        return pl.concat([step_counts, instant_counts], how="diagonal")

    def decide(self, summaries: list[pl.DataFrame]) -> wum.Decision:
        totals = pl.concat(summaries).group_by("source", "path").sum()
        redirects = totals.filter(
            pl.col("visitors") >= _MIN_VISITORS,
            pl.col("instant") >= _MIN_INSTANT_SHARE * pl.col("steps"),
            pl.col("continued") >= _MIN_CONTINUED_SHARE * pl.col("instant"),
            pl.col("contrary") <= _MAX_CONTRARY_RATIO * pl.col("continued"),
            pl.col("source") != pl.col("path"),
        ).sort("source", "path")
        redirects = redirects.filter(~is_document(redirects["path"]))
        targets = dict(redirects.group_by("source", maintain_order=True).agg("path").rows())
        descriptions = (redirects["source"] + " to " + redirects["path"]).to_list()
        note = f"Took {format_list(descriptions)} for a script's redirect, which is no click."
        return wum.Decision({"targets": targets}, note if targets else "")


def _select_steps(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the kept hits that have a parent, with its path as `source`."""
    pages = select_kept_hits(hits, "visitor", "time", "path", "parent", "evidence")
    steps = pages.filter(pl.col("parent").is_not_null(), pl.col("evidence").ne_missing("prefetch"))
    return steps.with_columns(
        source=hits["path"][steps["parent"]], instant=compute_delays(hits, steps) <= _MAX_DELAY
    )
