"""The difference in a daily measure between two sets of days, and its 95% interval.

A measure is a ratio of sums over days: visitors per day, or a share of each day's visitors.
"""

import math
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist

import numpy as np

from wum.jit.types import BoolArray, FloatArray, IntArray
from wum_plugins.common.statistics import Z_95

_WEEK_DAYS = 7
_DRIFT_GRID = np.array([*product([0.5, 0.8, 0.95], [0, 0.3, 1, 3, 10, 30])])
"""Models of daily noise plus an AR(1) drift: its autocorrelation, and its relative variance."""
_MAX_SHIFT_WEEKS = 52
_MIN_HISTORY_FREEDOM = 2
# A quantile ignores the few dates at which the site really did change.
_HISTORY_QUANTILE = 0.8
_HISTORY_QUANTILE_Z = NormalDist().inv_cdf((1 + _HISTORY_QUANTILE) / 2)


@dataclass(frozen=True)
class DailyMeasure:
    """The arrays `visitors`, `days` and `outcomes` have a row for each visitor and day."""

    visitors: IntArray
    days: IntArray
    """Indices into `is_covered`, which has an entry for each consecutive date of the log."""
    outcomes: BoolArray | None
    """None to count visitors. Otherwise the measure is the share of rows that are True."""
    is_covered: BoolArray

    def sum_by_day(self) -> tuple[FloatArray, FloatArray]:
        """Return each day's numerator and denominator."""
        day_count = len(self.is_covered)
        row_counts = np.bincount(self.days, minlength=day_count).astype(np.float64)
        if self.outcomes is None:
            return row_counts, np.ones(day_count)
        return np.bincount(self.days, self.outcomes, day_count).astype(np.float64), row_counts


@dataclass(frozen=True)
class Estimate:
    before: float
    after: float
    margin: float
    basis: str
    """The source of variation that gave the widest interval: visitors, days or history."""
    has_history: bool


def estimate_difference(measure: DailyMeasure, days: IntArray) -> Estimate:
    """Compare the days `days[0]` with `days[1]`, which has the same weekdays in the same order."""
    numerators, denominators = measure.sum_by_day()
    levels = numerators[days].sum(axis=1) / denominators[days].sum(axis=1)
    residuals = numerators[days] - levels[:, None] * denominators[days]
    residuals /= denominators[days].mean(axis=1, keepdims=True)
    relative_margin = _compute_history_margin(numerators, denominators, measure.is_covered, days)
    margins = {
        "visitors": _compute_visitor_margin(measure, days, levels, denominators[days].sum(axis=1)),
        "days": _compute_day_margin(residuals, days),
        "history": (relative_margin or 0) * float(levels.mean()),
    }
    basis = max(margins, key=margins.__getitem__)
    before, after = levels.tolist()
    return Estimate(before, after, margins[basis], basis, relative_margin is not None)


def _compute_visitor_margin(
    measure: DailyMeasure, days: IntArray, levels: FloatArray, totals: FloatArray
) -> float:
    """Return the margin from sampling visitors. All days of one visitor form a cluster."""
    influences = np.zeros(len(measure.days))
    for sign, period_days, level, total in zip((-1, 1), days, levels, totals, strict=True):
        rows = np.isin(measure.days, period_days)
        deviations = 1 if measure.outcomes is None else measure.outcomes[rows] - level
        influences[rows] = sign * deviations / total
    return Z_95 * math.sqrt((np.bincount(measure.visitors, influences) ** 2).sum())


def _compute_day_margin(residuals: FloatArray, days: IntArray) -> float:
    """Return the margin from each day's deviation from its period's level and its weekday's.

    Each model of _DRIFT_GRID estimates the step at the later period by generalised least squares.
    The margin covers each estimate's variance, and its distance from the plain difference, which a
    trend makes large. Models are weighted by their restricted likelihood.
    """
    order = days.ravel().argsort()
    dates, values = days.ravel()[order], residuals.ravel()[order]
    weekday_columns = dates[:, None] % _WEEK_DAYS == np.unique(dates % _WEEK_DAYS)
    columns = np.column_stack([weekday_columns, dates >= days[1].min(), values])
    whitened_columns, log_determinants = _whiten_columns(columns, dates)
    # In R of a QR decomposition, the last two rows belong to the step and to the residual.
    triangles = np.asarray(np.linalg.qr(whitened_columns, mode="r"))
    diagonals = np.abs(triangles.diagonal(axis1=1, axis2=2))
    if not diagonals[:, -1].all():
        return 0.0
    freedom = len(dates) - columns.shape[1] + 1
    log_likelihoods = -log_determinants / 2 - np.log(diagonals[:, :-1]).sum(axis=1)
    log_likelihoods -= freedom * np.log(diagonals[:, -1])
    square_errors = (diagonals[:, -1] ** 2 / freedom + triangles[:, -2, -1] ** 2) / diagonals[
        :, -2
    ] ** 2
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    return _compute_t_quantile(freedom) * math.sqrt(np.average(square_errors, weights=weights))


def _whiten_columns(columns: FloatArray, dates: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return `columns` decorrelated by each model's Kalman filter, and its log determinant."""
    correlations, drift_variances = _DRIFT_GRID.T
    drifts, variances = np.zeros((len(_DRIFT_GRID), columns.shape[1])), drift_variances
    whitened_rows, log_determinants = [], np.zeros(len(_DRIFT_GRID))
    for row, day_count in zip(columns, np.diff(dates, prepend=dates[0]), strict=True):
        decays = correlations**day_count
        drifts = decays[:, None] * drifts
        variances = drift_variances + decays**2 * (variances - drift_variances)
        innovations = row - drifts
        whitened_rows.append(innovations / np.sqrt(1 + variances)[:, None])
        log_determinants += np.log1p(variances)
        variances = variances / (1 + variances)  # With noise of variance 1, this is also the gain.
        drifts += variances[:, None] * innovations
    return np.stack(whitened_rows, axis=1), log_determinants


def _compute_history_margin(
    numerators: FloatArray, denominators: FloatArray, is_covered: BoolArray, days: IntArray
) -> float | None:
    """Return a margin relative to the level, from the same comparison shifted by whole weeks.

    This measures slow drift, such as seasons. A shifted comparison lies wholly before the later
    period starts or after the earlier one ends, so it cannot include the change under test.
    Return None if the log has too few such comparisons.
    """
    differences = []
    for week_count in range(-_MAX_SHIFT_WEEKS, _MAX_SHIFT_WEEKS + 1):
        shifted = days + _WEEK_DAYS * week_count
        if shifted.max() > days[0].max() and shifted.min() < days[1].min():
            continue
        pairs = shifted[:, (shifted[0] >= 0) & (shifted[1] < len(is_covered))]
        pairs = pairs[:, is_covered[pairs].all(axis=0)]
        counts, totals = numerators[pairs].sum(axis=1), denominators[pairs].sum(axis=1)
        if 4 * pairs.size >= 3 * days.size and counts.any() and totals.all():
            before, after = counts / totals
            differences.append(2 * abs(after - before) / (after + before))
    # Shifts by less than the length of a period overlap, and so are not independent.
    freedom = len(differences) / math.ceil(days.shape[1] / _WEEK_DAYS)
    if freedom < _MIN_HISTORY_FREEDOM:
        return None
    deviation = float(np.quantile(differences, _HISTORY_QUANTILE)) / _HISTORY_QUANTILE_Z
    return _compute_t_quantile(freedom) * deviation


def _compute_t_quantile(freedom: float) -> float:
    """Approximate the 97.5% quantile of Student's t. It is 13% high at `freedom` 2, and 2% at 4."""
    return math.sqrt(freedom * math.expm1(Z_95**2 / (freedom - 0.5)))
