"""Compute which insignificant features are rescued because they hold much of the importance.

The number of rescued features follows from the importances, which are stable, and not from the
best of several noisy subset scores, which is not. The rule reduces to one number per feature, its
critical tolerance: the feature is rescued if `tolerance` is below it. A smaller `tolerance`
therefore never rescues fewer features.
"""

from typing import NamedTuple

import numpy as np

from permsel._importance.inference import MeanEstimate

DEFAULT_TOLERANCE = 0.015

# The fraction of the total importance that may be dropped, per unit of `tolerance`. The values
# were chosen on the tuning datasets.
_FIRST_ROUND_DROP_RATE = 4.0  # high, because most weak features still have proxies
_NOISE_DROP_RATE = 40.0  # added in the first round, in proportion to `noise_fraction`
_SECOND_ROUND_DROP_RATE = 0.9


class CumulativeImportance(NamedTuple):
    """Fractions of the total positive importance."""

    # (n_features,): the fraction in each feature and all that rank below it.
    tail_fraction: np.ndarray
    # The fraction that may be noise, which yields about as much negative as positive importance.
    noise_fraction: float


def accumulate_importance(
    importance: MeanEstimate, is_significant: np.ndarray
) -> CumulativeImportance:
    """Rank the features, and accumulate their positive importance from the lowest rank upward.

    Significant features rank first. Within both groups, the rank follows the importance plus one
    standard error, so that a feature is dropped first only if that upper bound is small.
    """
    positive_importance = importance.value.clip(0)
    scale = 1 / (positive_importance.sum() or 1)
    fractions = scale * positive_importance
    order = np.lexsort((-importance.value - importance.standard_error, ~is_significant))
    worst_first = order[::-1]
    tail_fraction = np.empty(len(order))
    tail_fraction[worst_first] = np.cumsum(fractions[worst_first])
    noise_fraction = min(1, -scale * importance.value.clip(None, 0).sum())
    return CumulativeImportance(tail_fraction, noise_fraction)


def compute_critical_tolerances(
    cumulative: CumulativeImportance, tolerance_scale_ratio: float
) -> np.ndarray:
    """Compute the `tolerance` below which each feature is rescued, from the first round.

    `SubsetEvaluator` defines `tolerance_scale_ratio`, the model's loss over its gain. The sampling
    error of the importances grows with its square root, and so does the fraction that is dropped.
    """
    drop_rate = (
        _FIRST_ROUND_DROP_RATE * np.sqrt(tolerance_scale_ratio)
        + _NOISE_DROP_RATE * cumulative.noise_fraction
    )
    return cumulative.tail_fraction / drop_rate


def refine_critical_tolerances(
    critical_tolerances: np.ndarray, cumulative: CumulativeImportance, tolerance_scale_ratio: float
) -> np.ndarray:
    """Lower `critical_tolerances` according to the importances of the second round.

    That round measures the features that `DEFAULT_TOLERANCE` rescues. The others keep their values.
    """
    drop_rate = _SECOND_ROUND_DROP_RATE * tolerance_scale_ratio
    refined = np.minimum(critical_tolerances, cumulative.tail_fraction / drop_rate)
    return np.where(critical_tolerances > DEFAULT_TOLERANCE, refined, critical_tolerances)
