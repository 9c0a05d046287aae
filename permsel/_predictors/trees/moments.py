"""Reduce the losses of replaced rows to the sums that exact importance needs.

For a row and a feature, the *loss increase* is the loss after replacing the feature minus the
baseline loss. It is a random variable over the source rows. The array `moments`, of shape
`(n_features, n_rows, 2)`, accumulates its first and second raw moments.
"""

from typing import NamedTuple, Self

import numpy as np

from permsel._utils.jit import jit_kernel


class LossIncreaseSums(NamedTuple):
    """Hold weighted sums over some rows, for each of several losses."""

    cluster_totals: np.ndarray  # (n_losses, n_features, n_clusters): of the mean loss increases
    null_variances: np.ndarray  # (n_losses, n_features): the sum's variance over the source rows
    baseline_losses: np.ndarray  # (n_losses,)

    @classmethod
    def make_zeros(cls, n_losses: int, n_features: int, n_clusters: int) -> Self:
        return cls(
            cluster_totals=np.zeros((n_losses, n_features, n_clusters)),
            null_variances=np.zeros((n_losses, n_features)),
            baseline_losses=np.zeros(n_losses),
        )

    def add_rows(
        self,
        moments: np.ndarray,
        baseline_losses: list[np.ndarray],
        weights: np.ndarray,
        cluster_ids: np.ndarray,
    ) -> None:
        """Add the `moments` and `baseline_losses` of some rows, and reset `moments` to zero.

        Both have a leading axis over the losses.
        """
        for i, row_losses in enumerate(baseline_losses):
            self.baseline_losses[i] += row_losses @ weights
            _reduce_moments(
                moments[i], weights, cluster_ids, self.cluster_totals[i], self.null_variances[i]
            )


@jit_kernel
def accumulate_interval_moments(
    losses: np.ndarray,
    baseline_losses: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    probabilities: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add to `moments` the `losses` of intervals, each with a feature, row and probability."""
    for i in range(len(losses)):
        feature = np.uintp(features[i])
        row = np.uintp(rows[i])
        increase = losses[i] - baseline_losses[row]
        moments[feature, row, 0] += probabilities[i] * increase
        moments[feature, row, 1] += probabilities[i] * increase * increase


@jit_kernel
def accumulate_bin_moments(
    losses: np.ndarray,
    baseline_losses: np.ndarray,
    features: np.ndarray,
    probabilities: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add to `moments` the `(n_bins, n_rows)` `losses` of bins with a feature and probability."""
    for b in range(len(losses)):
        if probabilities[b] > 0:  # the loss may be undefined for a bin that contains no row
            feature_moments = moments[features[b]]
            bin_losses = losses[b]
            probability = probabilities[b]
            for row in range(len(baseline_losses)):
                increase = bin_losses[row] - baseline_losses[row]
                feature_moments[row, 0] += probability * increase
                feature_moments[row, 1] += probability * increase * increase


@jit_kernel
def _reduce_moments(
    moments: np.ndarray,
    weights: np.ndarray,
    cluster_ids: np.ndarray,
    cluster_totals: np.ndarray,
    null_variances: np.ndarray,
) -> None:
    """Add the weighted means and variances of the first `len(weights)` rows, and reset them."""
    for feature in range(len(moments)):
        variance = 0.0
        for row in range(len(weights)):
            mean = moments[feature, row, 0]
            mean_square = moments[feature, row, 1]
            moments[feature, row, 0] = 0
            moments[feature, row, 1] = 0
            cluster_totals[feature, np.uintp(cluster_ids[row])] += weights[row] * mean
            variance += weights[row] ** 2 * (mean_square - mean * mean)
        null_variances[feature] += variance
