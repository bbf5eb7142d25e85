"""The default predictor: a log-linear model over n-gram estimates."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

import wum
from wum.jit.types import FloatArray, IntArray
from wum_plugins.predictors.baselines import MarkovPredictor, Tables
from wum_plugins.predictors.candidates import OTHER, Candidates, build_candidates, count_unigrams
from wum_plugins.predictors.counts import ORDER, Histories, count_followers
from wum_plugins.predictors.softmax import TrainingBatch, compute_probabilities, fit_weights

_FOLD_COUNT = 5
_MAX_HELD_OUT_VIEWS = 16_000
_BATCH_ROWS = 200
# Below _MIN_CLICKS, fall back to Markov unless the gain's z-score exceeds _MIN_GAIN_Z_SCORE.
_MIN_CLICKS = 500
_MIN_GAIN_Z_SCORE = 2


class BlendPredictor(wum.Predictor):
    """Combines the last five pages, in order and singly, and whether a page was already visited.

    The weights are fitted per site, on sessions that are held out from the counts. If the log is
    too small to show a significant gain, it falls back to first-order Markov.
    """

    name = "blend"
    max_views: PositiveInt = Field(
        2_000_000, description="Maximum number of views to train on. The latest are used."
    )

    def train(self, trails: pl.DataFrame) -> Tables:
        rows = np.flatnonzero(trails["next"].is_not_null().to_numpy())[-self.max_views :]
        histories = Histories.from_clicks(trails)
        outcomes = trails["next"].fill_null(wum.GAP).to_numpy().astype(np.int64)
        batches = list(_generate_training_batches(histories, outcomes, rows))
        weights = fit_weights(batches)
        if (outcomes > wum.GAP).sum() < _MIN_CLICKS and not _has_significant_gain(batches, weights):
            return MarkovPredictor().train(trails)
        tables = _build_count_tables(histories, outcomes, rows)
        return tables | {"weights": pl.DataFrame({"weight": weights})}

    def predict(
        self, model: Tables, clicks: pl.DataFrame, rows: IntArray, limit: int
    ) -> pl.DataFrame:
        if "weights" not in model:
            return MarkovPredictor().predict(model, clicks, rows, limit)
        histories, weights = Histories.from_clicks(clicks), model["weights"]["weight"].to_numpy()

        def predict_batch(batch: IntArray) -> pl.DataFrame:
            candidates = build_candidates(model, histories, batch)
            history_ids, page_ids = candidates.history, candidates.page
            probabilities = compute_probabilities(candidates, weights)
            # Pad to a matrix with a row per history, to find each one's `limit`-th largest value.
            columns = np.arange(len(page_ids)) - candidates.starts[history_ids]
            matrix = np.zeros((len(batch), columns.max() + 1))
            matrix[history_ids, columns] = probabilities * (page_ids != OTHER)
            cutoffs = np.sort(matrix)[:, -min(limit, matrix.shape[1])][history_ids]
            is_top = (probabilities >= cutoffs) & (page_ids != OTHER)
            is_selected = is_top | (page_ids == wum.LEAVE)
            guess_columns = batch[history_ids], page_ids, probabilities
            return pl.DataFrame([column[is_selected] for column in guess_columns], wum.GUESSES)

        return pl.concat(wum.threaded(predict_batch, _split_into_batches(rows)))


def _build_count_tables(
    histories: Histories, outcomes: IntArray, rows: IntArray
) -> dict[str, pl.DataFrame]:
    followers = count_followers(histories.get_recent_pages(rows, ORDER), outcomes[rows])
    return count_unigrams(outcomes[rows]) | {"followers": followers.rechunk()}


def _generate_training_batches(
    histories: Histories, outcomes: IntArray, rows: IntArray
) -> Iterator[TrainingBatch]:
    """Hold out one fold at a time, the latest first, until _MAX_HELD_OUT_VIEWS are sampled."""
    remaining_count, session_starts = _MAX_HELD_OUT_VIEWS, rows - histories.offsets[rows]
    folds = np.maximum(session_starts - rows[0], 0) * _FOLD_COUNT // (rows[-1] - rows[0] + 1)
    for fold in np.unique(folds)[::-1]:
        model = _build_count_tables(histories, outcomes, rows[folds != fold])
        held_out_rows = np.random.default_rng(0).permutation(rows[folds == fold])[:remaining_count]
        for batch in _split_into_batches(held_out_rows):
            candidates = build_candidates(model, histories, batch)
            is_target = candidates.page == outcomes[batch][candidates.history]
            targets = candidates.starts.copy()  # OTHER, unless the outcome is a candidate.
            targets[candidates.history[is_target]] = np.flatnonzero(is_target)
            yield candidates, targets
        if not (remaining_count := remaining_count - len(held_out_rows)):
            return


def _has_significant_gain(batches: list[TrainingBatch], weights: FloatArray) -> bool:
    """Return whether `weights` improve the reciprocal rank over first-order Markov."""
    batch_gains = [
        _compute_reciprocal_ranks(candidates, targets, compute_probabilities(candidates, weights))
        - _compute_reciprocal_ranks(candidates, targets, candidates.markov_probability)
        for candidates, targets in batches
    ]
    gains = np.concatenate(batch_gains)
    return bool(gains.sum() > _MIN_GAIN_Z_SCORE * np.linalg.norm(gains))


def _compute_reciprocal_ranks(
    candidates: Candidates, targets: IntArray, probabilities: NDArray[np.floating]
) -> FloatArray:
    """Return 1 / rank among the candidate pages, for each of `targets` that is a page."""
    is_page = candidates.page > wum.GAP
    is_as_likely = is_page & (probabilities >= probabilities[targets][candidates.history])
    return 1 / np.bincount(candidates.history, is_as_likely)[is_page[targets]]


def _split_into_batches(rows: IntArray) -> list[IntArray]:
    return np.split(rows, range(_BATCH_ROWS, len(rows), _BATCH_ROWS))
