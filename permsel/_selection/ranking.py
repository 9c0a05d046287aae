"""Rank the features of each run by their importance to the model with all features."""

import numpy as np

from permsel._importance.inference import MeanEstimate
from permsel._selection.outer_runs import RunStatistics

# The number of standard errors in the upper confidence bound of an importance. On the tuning
# datasets, 1 lost correlated features, and an unlimited number kept twice as many noise features.
_N_STANDARD_ERRORS = 4.0


def rank_features(runs: RunStatistics) -> np.ndarray:
    """Return all features of each run, best first, with shape (n_runs, n_features)."""
    orders = [
        np.lexsort(
            (
                -train_importances,
                -compute_upper_bounds(importance, train_importances),
                ~is_significant,
            )
        )
        for importance, train_importances, is_significant in zip(
            runs.importances, runs.train_importances, runs.is_significant, strict=True
        )
    ]
    return np.array(orders, dtype=np.int32)


def compute_upper_bounds(importance: MeanEstimate, train_importances: np.ndarray) -> np.ndarray:
    """Return upper confidence bounds of `importance` for a model with these `train_importances`.

    The variance of a permutation importance is proportional to the feature's normalized training
    importance. Distributing the total variance that way also gives a positive bound to a used
    feature whose permutation changed no prediction.
    """
    total_variance = np.square(importance.standard_error).sum()
    return importance.value + _N_STANDARD_ERRORS * np.sqrt(train_importances * total_variance)
