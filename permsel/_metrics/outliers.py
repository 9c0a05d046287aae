"""Detect outliers in a regression target, and select squared error, Tweedie or Huber loss."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import skew

from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._metrics.losses import Loss, squared_error, tweedie_deviance
from permsel._metrics.registry import HUBER_NAME, SQUARED_ERROR, TWEEDIE_NAME, MetricSpec

_SCALE_QUANTILE = 0.9  # the robust scale is this quantile of |y − median|
_OUTLIER_THRESHOLD = 5  # in robust scales, which is 8 standard deviations of a normal y
# Outliers dominate a loss if their effective count, 1 / Σ (fraction of the loss)², is below this.
# More outliers form a subpopulation that a model can learn. In simulations, one outlier at this
# limit costs the test under squared error a sixth of its power.
_MIN_EFFECTIVE_OUTLIER_COUNT = 20
# The skewness of an exponential distribution. Below it, a deviance gains nothing in simulations.
_MIN_TWEEDIE_SKEWNESS = 2
# Closer to 2, trees fit counts and zeros worse than under squared error. Closer to 1, they fit long
# tails worse.
_TWEEDIE_POWER = 1.3
# Training rows with y > 0 per fold. A deviance is unbounded as the predictions approach 0.
_MIN_POSITIVE_TRAIN_ROWS = 10


class SelectedLoss(NamedTuple):
    """The loss for one output of the default model, and the outliers that it accounts for."""

    loss: MetricSpec
    outlier_rows: np.ndarray  # empty unless the loss is the Huber loss


def select_loss(data: Dataset, folds: Sequence[Fold], output_index: int = 0) -> SelectedLoss:
    """Select the loss for one output of a regression target.

    Select the Tweedie deviance if y is nonnegative and skewed, and no outliers dominate that
    deviance. Otherwise select the Huber loss if outliers dominate squared error, and squared error
    if they do not.
    """
    observed_rows = np.flatnonzero(data.target.get_observed_mask(output_index))
    y = data.target.y_encoded[output_index, observed_rows]
    weights = np.ones(len(y)) if data.sample_weight is None else data.sample_weight[observed_rows]
    outliers = find_outlier_rows(y)
    y_inliers = np.delete(y, outliers)
    dummy_prediction = np.full((1, 1), y_inliers.mean())
    no_rows = np.empty(0, dtype=np.intp)

    def is_loss_dominated(loss: Loss) -> bool:
        return is_outlier_dominated(y, outliers, weights * loss(y[None], dummy_prediction))

    is_squared_error_dominated = is_loss_dominated(squared_error)
    is_positive = data.target.y_encoded[output_index] > 0
    if (
        y.min() >= 0
        and min(is_positive[fold.train].sum() for fold in folds) >= _MIN_POSITIVE_TRAIN_ROWS
        and _is_skewed(y_inliers if is_squared_error_dominated else y)
        and not is_loss_dominated(partial(tweedie_deviance, power=_TWEEDIE_POWER))
    ):
        return SelectedLoss(MetricSpec(TWEEDIE_NAME, {"power": _TWEEDIE_POWER}), no_rows)
    if is_squared_error_dominated:
        # Round to three significant digits, so that the value reported to the user is exact.
        delta = float(f"{compute_robust_scale(y):.3g}")
        return SelectedLoss(MetricSpec(HUBER_NAME, {"delta": delta}), observed_rows[outliers])
    return SelectedLoss(SQUARED_ERROR, no_rows)


def compute_robust_scale(y: np.ndarray) -> float:
    """Return the 90th percentile of the nonzero values of |y − median|, or 0 if y is constant.

    Excluding values that equal the median keeps the scale of a zero-inflated y positive.
    """
    deviations = np.abs(y - np.nanmedian(y))
    deviations = deviations[deviations > 0]
    if len(deviations) == 0:
        return 0.0
    return float(np.quantile(deviations, _SCALE_QUANTILE, method="higher"))


def find_outlier_rows(y: np.ndarray) -> np.ndarray:
    """Return the indices of the outliers in `y`, by decreasing distance from the median."""
    deviations = np.abs(y - np.nanmedian(y))
    rows = np.flatnonzero(deviations > _OUTLIER_THRESHOLD * compute_robust_scale(y))
    return rows[np.argsort(-deviations[rows], kind="stable")]


def is_outlier_dominated(y: np.ndarray, outlier_rows: np.ndarray, losses: np.ndarray) -> bool:
    """Return whether a few distinct outliers account for much of the per-sample `losses`.

    Equal values count as one outlier, because a sentinel such as 9999 can occur in many rows.
    """
    total_loss = losses.sum()
    if total_loss == 0:
        return False
    _, value_ids = np.unique(y[outlier_rows], return_inverse=True)
    loss_fractions = np.bincount(value_ids, weights=losses[outlier_rows]) / total_loss
    return bool(_MIN_EFFECTIVE_OUTLIER_COUNT * np.square(loss_fractions).sum() > 1)


def _is_skewed(y: np.ndarray) -> bool:
    """Return whether `y` is skewed enough to benefit from the Tweedie deviance."""
    y_range = np.ptp(y)
    # Rescaling to [0, 1] protects the moments from overflow and cancellation.
    return y_range > 0 and skew((y - y.min()) / y_range) > _MIN_TWEEDIE_SKEWNESS
