"""Evaluation of predictors on a chronological train/test split."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from wum.output.console import format_count, log
from wum.plugin.run import Run
from wum.plugin.stages import Predictor
from wum.prediction.model import Model
from wum.prediction.trails import build_trails, split_train_test

_MAX_RANK = 20
_CALIBRATION_BIN_COUNT = 10
_BATCH_SESSIONS = 5000
_MIN_TEST_CLICKS = 200


@dataclass(frozen=True)
class Evaluation:
    scores: pl.DataFrame
    """Per `predictor`: `clicks`, `hit_at_1`, `hit_at_3`, `mrr_at_20` and calibration errors."""

    calibration: pl.DataFrame
    """For each `predictor`, `outcome` and `band`: `views`, and the shares `expected` and `seen`."""


def evaluate_predictors(run: Run, predictors: Sequence[Predictor]) -> Evaluation:
    training_trails, test_trails = split_train_test(build_trails(run))
    formatted_counts = [
        format_count(part["session"].n_unique(), "session")
        for part in (training_trails, test_trails)
    ]
    click_count = test_trails["clicked"].count()
    formatted_counts.append(format_count(click_count, "click"))
    log.info("Training on %s and testing on %s, with %s.", *formatted_counts)
    if click_count < _MIN_TEST_CLICKS:
        log.info("That is too few clicks to compare predictors.")
    batch_index = pl.col("session") // _BATCH_SESSIONS
    batches = test_trails.with_columns(batch=batch_index).partition_by("batch")
    scores, calibrations = [], []
    for predictor in predictors:
        model = Model.train(predictor, training_trails)
        name_column = pl.lit(predictor.name).alias("predictor")
        views = pl.concat(_score_views(model, batch) for batch in batches or [test_trails])
        calibration = _compute_calibration(views)
        calibrations.append(calibration.select(name_column, pl.all()))
        calibration_errors = _compute_calibration_errors(calibration)
        scores.append(_compute_accuracy(views).select(name_column, pl.all(), **calibration_errors))
    return Evaluation(pl.concat(scores), pl.concat(calibrations))


def _score_views(model: Model, trails: pl.DataFrame) -> pl.DataFrame:
    """Return each view with its click's `rank`, and the `best` and `leave` probabilities."""
    views = trails.with_columns(is_query=pl.col("page").is_not_null()).with_row_index("row")
    predictions = model.predict_rows(views, _MAX_RANK)
    pages, exits = predictions.drop_nulls("page"), predictions.filter(pl.col("page").is_null())
    return (
        views.filter("is_query")
        .join(pages.select("row", "rank", clicked="page"), ["row", "clicked"], "left")
        .join(pages.filter(rank=1).select("row", best="probability"), "row", "left")
        .join(exits.select("row", leave="probability"), "row", "left")
        .sort("row")
        .select("rank", "best", pl.col("leave").fill_null(0), "is_last", "clicked")
    )


def _compute_accuracy(views: pl.DataFrame) -> pl.DataFrame:
    rank = pl.col("rank").fill_null(float("inf"))
    return views.drop_nulls("clicked").select(
        clicks=pl.len(),
        hit_at_1=(rank <= 1).mean(),
        hit_at_3=(rank <= 3).mean(),
        mrr_at_20=(1 / rank).mean(),
    )


def _compute_calibration(views: pl.DataFrame) -> pl.DataFrame:
    is_top_ranked = pl.col("rank").eq_missing(1)
    clicks = views.select(outcome=pl.lit("next"), expected="best", seen=is_top_ranked)
    exits = views.select(outcome=pl.lit("leave"), expected="leave", seen="is_last")
    observations = pl.concat([clicks, exits]).drop_nulls("expected")
    bin_index = (pl.col("expected") * _CALIBRATION_BIN_COUNT).floor()
    band = bin_index.clip(0, _CALIBRATION_BIN_COUNT - 1) / _CALIBRATION_BIN_COUNT
    bands = observations.group_by("outcome", band=band)
    return bands.agg(pl.len().alias("views"), pl.mean("expected", "seen")).sort("outcome", "band")


def _compute_calibration_errors(calibration: pl.DataFrame) -> dict[str, pl.Expr]:
    """Return each outcome's calibration error: |expected - seen| per band, weighted by views."""
    error = ((pl.col("expected") - pl.col("seen")).abs() * pl.col("views")).sum() / pl.sum("views")
    return {
        f"{outcome}_error": pl.lit(
            calibration.filter(outcome=outcome).select(error).item(), pl.Float64
        ).fill_nan(None)
        for outcome in ("next", "leave")
    }
