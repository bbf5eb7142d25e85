"""Softmax regression over each history's candidates."""

from collections.abc import Sequence

import numpy as np

from wum.jit.types import FloatArray, IntArray
from wum_plugins.predictors.candidates import Candidates

TrainingBatch = tuple[Candidates, IntArray]
"""Candidates, and the index among them of each history's observed outcome."""

_L2_PENALTY = 10.0
_MAX_ITERATIONS = 30
_LOSS_TOLERANCE = 0.5


def compute_probabilities(candidates: Candidates, weights: FloatArray) -> FloatArray:
    history, starts = candidates.history, candidates.starts
    logits = np.einsum("f,fc->c", weights.astype(np.float32), candidates.features).astype(float)
    exp_logits = np.exp(logits - np.maximum.reduceat(logits, starts)[history])
    return np.asarray(exp_logits / np.add.reduceat(exp_logits, starts)[history])


def fit_weights(batches: Sequence[TrainingBatch]) -> FloatArray:
    """Minimise softmax cross-entropy on `batches` by Newton's method.

    The L2 penalty is centred on weight 1 for feature 0, and on 0 for the others.
    """
    identity = np.eye(len(batches[0][0].features))
    prior = weights = identity[0]

    def compute_loss(weights: FloatArray) -> float:
        cross_entropy = sum(
            -np.log(compute_probabilities(candidates, weights)[targets] + 1e-300).sum()
            for candidates, targets in batches
        )
        return float(cross_entropy + _L2_PENALTY * np.square(weights - prior).sum() / 2)

    loss = compute_loss(weights)
    for _ in range(_MAX_ITERATIONS):
        derivatives = (_compute_derivatives(*batch, weights) for batch in batches)
        gradients, hessians = zip(*derivatives, strict=True)
        gradient = sum(gradients) + _L2_PENALTY * (weights - prior)
        step = np.linalg.solve(sum(hessians) + _L2_PENALTY * identity, gradient)
        while (new_loss := compute_loss(weights - step)) > loss + _LOSS_TOLERANCE:
            step /= 2
        weights, loss_decrease, loss = weights - step, loss - new_loss, new_loss
        if loss_decrease < _LOSS_TOLERANCE:
            break
    return np.asarray(weights.round(3))


def _compute_derivatives(
    candidates: Candidates, targets: IntArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and the Hessian of the cross-entropy."""
    features = candidates.features
    weighted_features = features * compute_probabilities(candidates, weights).astype(np.float32)
    feature_means = np.add.reduceat(weighted_features, candidates.starts, axis=1).astype(np.float64)
    gradient = (feature_means - features[:, targets]).sum(axis=1)
    hessian = weighted_features @ features.T - feature_means @ feature_means.T
    return gradient, hessian
