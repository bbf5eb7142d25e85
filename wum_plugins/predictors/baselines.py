"""Baseline predictors, against which others are evaluated."""

from collections.abc import Mapping

import polars as pl

import wum
from wum.jit.types import IntArray

Tables = Mapping[str, pl.DataFrame]


class PopularityPredictor(wum.Predictor):
    """The most frequent next pages, regardless of the current page."""

    name = "popularity"

    def train(self, trails: pl.DataFrame) -> Tables:
        counts = trails.drop_nulls("next").group_by(page="next").len()
        shares = counts.select("page", probability=pl.col("len") / pl.sum("len"))
        return {"overall": shares.sort("probability", "page", descending=[True, False])}

    def predict(
        self, model: Tables, clicks: pl.DataFrame, rows: IntArray, limit: int
    ) -> pl.DataFrame:
        top_outcomes = _select_top_outcomes(model["overall"], limit)
        return pl.DataFrame({"row": rows}).join(top_outcomes, how="cross")


class MarkovPredictor(PopularityPredictor):
    """First-order Markov: what followed the current page, smoothed by overall popularity."""

    name = "markov"

    def train(self, trails: pl.DataFrame) -> Tables:
        popularity = super().train(trails)["overall"]
        counts = trails.drop_nulls("next").group_by(source="page", page="next").len()
        # Popularity is a prior with the weight of one view, which also breaks ties.
        steps = counts.join(popularity, "page").with_columns(views=pl.sum("len").over("source") + 1)
        probability = (pl.col("len") + pl.col("probability")) / pl.col("views")
        steps = steps.select("source", "page", "views", probability=probability)
        return {"overall": popularity, "steps": _sort_steps(steps)}

    def predict(
        self, model: Tables, clicks: pl.DataFrame, rows: IntArray, limit: int
    ) -> pl.DataFrame:
        queries = pl.DataFrame({"row": rows, "source": clicks["page"].gather(rows)})
        sources = queries.select("source").unique()
        observed_steps = model["steps"].join(sources, "source", "semi", maintain_order="left")
        backoff_steps = (
            sources.join(observed_steps.select("source", "views").unique(), "source", "left")
            .join(_select_top_outcomes(model["overall"], limit), how="cross")
            .join(observed_steps, ["source", "page"], "anti")
            .select("source", "page", "views", pl.col("probability") / pl.col("views").fill_null(1))
        )
        steps = _sort_steps(pl.concat([observed_steps, backoff_steps]))
        top_steps = _select_top_outcomes(steps, limit, "source")
        return queries.join(top_steps, "source").select(*wum.GUESSES)


def _sort_steps(steps: pl.DataFrame) -> pl.DataFrame:
    return steps.sort("source", -pl.col("probability"), "page")


def _select_top_outcomes(
    outcomes: pl.DataFrame, limit: int, group_column: str | None = None
) -> pl.DataFrame:
    """Return the first `limit` outcomes per value of `group_column`, and LEAVE."""
    index = pl.int_range(pl.len())
    is_top = (index.over(group_column) if group_column else index) < limit
    return outcomes.filter(is_top | (pl.col("page") == wum.LEAVE))
