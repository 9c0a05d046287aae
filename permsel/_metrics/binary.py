"""Compute binary classification metrics for many permutations at once, without input validation.

For 20 permutations of 200 to 2,000 samples, a loop over scikit-learn's functions takes 35 to 330
times as long for average precision, and over 500 times as long for F1.

`positive_weights` and `negative_weights` have shape `(n_samples,)`. Each holds the weights of its
class, and 0 for samples of the other class. Responses have shape `(n_permutations, n_samples)`, and
the result has shape `(n_permutations,)`.
"""

from collections.abc import Callable

import numpy as np

from permsel._utils.jit import jit_kernel

type VectorizedMetric = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def compute_average_precision(
    positive_weights: np.ndarray, negative_weights: np.ndarray, y_score: np.ndarray
) -> np.ndarray:
    """Return the average precision of each row of `y_score`."""
    y_score = np.require(y_score, requirements=["C", "W"])
    order = np.argsort(y_score, axis=1)
    return _integrate_precision_recall(positive_weights, negative_weights, y_score, order)


def compute_f1(
    positive_weights: np.ndarray, negative_weights: np.ndarray, y_pred: np.ndarray
) -> np.ndarray:
    """Return the F1 score of each row of the 0/1 labels `y_pred`, or 0 where it is undefined."""
    true_positives = (y_pred * positive_weights).sum(axis=1)
    false_positives = (y_pred * negative_weights).sum(axis=1)
    denominator = true_positives + false_positives + positive_weights.sum()
    return 2 * true_positives / np.where(denominator > 0, denominator, 1)


@jit_kernel
def _integrate_precision_recall(
    positive_weights: np.ndarray,
    negative_weights: np.ndarray,
    y_score: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Return the area under each precision-recall curve, with one step per distinct score.

    `order` sorts each row of `y_score` in ascending order.
    """
    n_permutations, n_samples = y_score.shape
    areas = np.empty(n_permutations)
    for i in range(n_permutations):
        true_positives = 0.0
        false_positives = 0.0
        previous_true_positives = 0.0
        area = 0.0
        for rank in range(n_samples - 1, -1, -1):
            row = order[i, rank]
            true_positives += positive_weights[row]
            false_positives += negative_weights[row]
            if rank == 0 or y_score[i, order[i, rank - 1]] != y_score[i, row]:
                increment = true_positives - previous_true_positives
                area += increment * true_positives / (true_positives + false_positives)
                previous_true_positives = true_positives
        areas[i] = area / true_positives
    return areas
