"""Noise detection by attribute importance, after Wang Ya-Jun and Wang Chuan-An."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl
from pydantic import Field

import wum
from wum_plugins.common.hit_queries import select_logged_views
from wum_plugins.filters.information import count_signatures, count_views

_FEATURES = ["views", "dwell", "bytes"]
_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class _PartitionSummary:
    signature_counts: pl.DataFrame
    """The number of visitors per distinct row of the visitor-by-page matrix."""
    view_histogram: pl.DataFrame
    """The number of visitors per page and view count."""
    page_totals: pl.DataFrame


class NoiseFilter(wum.Learner, wum.ViewFilter):
    """Views of pages that are unimportant, uninteresting and idle, all three."""

    name = "noise"
    role = "noise"
    pages: wum.Learned[list[str]] = Field(None, description="The noise pages. Default: learn.")
    min_idle: wum.Duration = Field(
        timedelta(minutes=30),
        description="Minimum time since a noise page's last view (the paper's minTIM).",
    )
    spare_visitors: int = Field(
        5, ge=0, description="Keep pages with at least this many visitors. 0 disables this."
    )
    weights: tuple[float, float, float] = Field(
        (1, 1, 1), description="Weights of views, dwell time and bytes in a page's interest."
    )
    scores: dict[str, float] = Field(
        {}, description="Known interest by page. If given, the weights are fitted to it."
    )

    def keep(self, views: pl.DataFrame) -> wum.Column:
        return ~pl.col("page").is_in(self.pages or [])

    def summarise(self, rows: pl.DataFrame) -> _PartitionSummary:
        views = select_logged_views(rows, "visitor", "page", "time", "bytes")
        has_next = pl.col("session") == pl.col("session").shift(-1)
        dwell_seconds = pl.when(has_next).then(pl.col("time").diff().shift(-1).dt.total_seconds())
        page_totals = (
            views.with_columns(dwell=dwell_seconds)
            .group_by("page")
            .agg(pl.len().alias("views"), pl.sum("dwell", "bytes"), last_time=pl.max("time"))
            .cast({"page": pl.String})
        )
        cells = count_views(views)
        view_histogram = wum.count_by(cells.select("page", "count"), "size")
        return _PartitionSummary(count_signatures(cells), view_histogram, page_totals)

    def decide(self, summaries: list[_PartitionSummary]) -> wum.Decision:
        page_totals = pl.concat(summary.page_totals for summary in summaries)
        pages = (
            page_totals.group_by("page").agg(pl.sum(*_FEATURES), pl.max("last_time")).sort("page")
        )
        if pages.is_empty():
            return wum.Decision({"pages": []})
        importance_gaps, visitor_count = _compute_importance_gaps(summaries)
        pages = pages.join(importance_gaps, "page", maintain_order="left").with_columns(
            importance_gap=pl.col("gap") / visitor_count**2,
            interest=self._compute_interest(pages),
            idle_seconds=(pl.max("last_time") - pl.col("last_time")).dt.total_seconds(),
        )
        interest = pl.col("interest")
        is_noise = (
            # Compare integers, so that a `gap` equal to the mean cannot exceed it by rounding.
            (pl.col("gap") > sum(pages["gap"].to_list()) // len(pages))
            & (interest < interest.mean() - _RELATIVE_TOLERANCE * interest.abs().max())
            & (pl.col("idle_seconds") >= self.min_idle.total_seconds())
        )
        if self.spare_visitors:
            is_noise &= pl.col("visitors") < self.spare_visitors
        pages = pages.select("page", "importance_gap", "interest", "idle_seconds", noise=is_noise)
        noise_pages = pages.filter("noise")["page"].to_list()
        page_count_text = wum.format_count(len(pages), "page")
        note = f"Left {len(noise_pages):,} of {page_count_text} out of rules as noise."
        return wum.Decision({"pages": noise_pages}, note if noise_pages else "", pages)

    def _compute_interest(self, pages: pl.DataFrame) -> pl.Series:
        """Return a linear combination of _FEATURES, each divided by its maximum."""
        features = pages.select(_FEATURES).to_numpy().astype(float)
        features /= np.maximum(features.max(axis=0), 1)
        if not self.scores:
            weights = np.array(self.weights, float)
            return pl.Series(features @ weights / (np.abs(weights).sum() or 1))
        scores = pages["page"].replace_strict(self.scores, default=None, return_dtype=pl.Float64)
        if not scores.count():
            raise wum.SettingsError("plugins.noise.scores names no page that was viewed")
        targets, samples = scores.drop_nulls().to_numpy(), features[scores.is_not_null().to_numpy()]
        feature_means = samples.mean(axis=0)  # Centring is equivalent to fitting an intercept.
        weights = np.linalg.lstsq(samples - feature_means, targets - targets.mean())[0]
        return pl.Series((features - feature_means) @ weights + targets.mean())


def _compute_importance_gaps(summaries: list[_PartitionSummary]) -> tuple[pl.DataFrame, int]:
    """Return each page's `gap`, (I(all pages) - I(page)) × N², and the visitor count N."""
    class_size = pl.col("size").cast(pl.Int64)
    signatures = pl.concat(summary.signature_counts for summary in summaries)
    signature_classes = signatures.group_by("signature").agg(class_size.sum())
    visitor_count, total_square_sum = signature_classes.select(
        class_size.sum(), squares=(class_size * class_size).sum()
    ).row(0)
    histogram = pl.concat(summary.view_histogram for summary in summaries)
    page_classes = histogram.group_by("page", "count").agg(class_size.sum())
    page_square_sum = (class_size * class_size).sum() + (visitor_count - class_size.sum()) ** 2
    gaps = page_classes.group_by("page").agg(
        gap=page_square_sum - total_square_sum, visitors=class_size.sum()
    )
    return gaps, visitor_count
