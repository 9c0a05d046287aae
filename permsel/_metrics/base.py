"""Define metrics in terms of a per-sample loss, and bind them to a holdout.

The classes here are complete for decomposable and rank-based metrics. Their subclasses in
`non_decomposable` override what differs when the loss is only a surrogate for the score.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from permsel._data.splits.holdout import ClusterContributions, Holdout, SufficientStatistics
from permsel._metrics.losses import Loss
from permsel._metrics.responses import Responses

type FloatOrArray = float | np.ndarray
# Maps (mean loss, y_true, weights that sum to 1) to a score for which greater is better.
type LossToScore = Callable[[FloatOrArray, np.ndarray, np.ndarray], FloatOrArray]
# Maps (permuted responses, each feature's column indices, source rows) to the statistics of each
# feature's score decrease. The source rows have shape (n_features, n_repeats, n_samples).
type PermutationScorer = Callable[[Responses, list[np.ndarray], np.ndarray], SufficientStatistics]

_RELATIVE_STEP = 1e-6  # of the finite difference that linearizes `loss_to_score`


def negate_loss(mean_loss: FloatOrArray, y_true: np.ndarray, weights: np.ndarray) -> FloatOrArray:
    """Return −loss, as scikit-learn's `neg_*` scorers do."""
    return -mean_loss


def negate_root_loss(
    mean_loss: FloatOrArray, y_true: np.ndarray, weights: np.ndarray
) -> FloatOrArray:
    """Return −√loss, which is the negative RMSE for a mean squared error."""
    return -np.sqrt(np.maximum(mean_loss, 0))


def complement_loss(
    mean_loss: FloatOrArray, y_true: np.ndarray, weights: np.ndarray
) -> FloatOrArray:
    """Return 1 − loss, for scores whose best value is 1."""
    return 1 - mean_loss


def compute_r2(mean_loss: FloatOrArray, y_true: np.ndarray, weights: np.ndarray) -> FloatOrArray:
    """Return the R² of a single output from its mean squared error."""
    if np.ptp(y_true) == 0:
        raise ValueError(
            "R² is undefined because y is constant on the test set of a fold. Use a cv with larger "
            "test sets, or scoring='neg_mean_squared_error'."
        )
    return 1 - mean_loss / compute_weighted_variance(y_true[0], weights)


def compute_weighted_variance(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the variance of the 1D `values` under `weights` that sum to 1."""
    return np.square(values - values @ weights) @ weights


@dataclass(frozen=True)
class Metric:
    """A per-sample loss, and the function that converts its weighted mean to a score.

    Either `loss` or `make_loss` is set. `make_loss(holdout)` builds a loss that depends on the
    holdout, as rank-based and multi-output losses do.
    """

    name: str
    response_method: str  # the model's method whose response the loss takes
    loss: Loss | None = None
    loss_to_score: LossToScore = negate_loss
    make_loss: Callable[..., Loss] | None = None
    is_rank_based: bool = False  # whether the loss compares samples, as those in `ranking` do

    @property
    def may_read_X(self) -> bool:
        """Whether the metric may use X for anything but passing it to the model."""
        return False

    @property
    def supports_sample_weight(self) -> bool:
        """Whether the metric is known to accept sample weights."""
        return True

    def resolve_loss(self, holdout: Holdout) -> Loss:
        """Return the per-sample loss for `holdout`."""
        if self.make_loss is not None:
            return self.make_loss(holdout)
        assert self.loss is not None
        return self.loss

    def bind_to_holdout(
        self,
        holdout: Holdout,
        model: Any,
        available_methods: frozenset[str],
        baseline_responses: Responses,
    ) -> BoundMetric:
        """Return this metric for `model`, which gives `baseline_responses` on `holdout`."""
        return BoundMetric(self, holdout)

    def as_loss_metric(self) -> Metric:
        """Return a metric whose score is the negative mean of this metric's loss."""
        return Metric(
            name=self.name,
            response_method=self.response_method,
            loss=self.loss,
            make_loss=self.make_loss,
            is_rank_based=self.is_rank_based,
        )


class BoundMetric:
    """A metric that scores one model on one holdout."""

    # Whether the scorer must be called with the model and a permuted X, instead of responses.
    requires_X = False
    # The number of blocks that the standard error of a score decrease is based on; 0 if it is based
    # on the holdout's clusters. `make_permutation_scorer` sets it.
    n_jackknife_blocks = 0

    def __init__(self, metric: Metric, holdout: Holdout) -> None:
        self.metric = metric
        self.loss = metric.resolve_loss(holdout)
        # The model's methods that the metric uses.
        self.response_methods = {metric.response_method}
        # Whether each repeat must be a permutation of the whole holdout.
        self.requires_permutations = metric.is_rank_based
        self._holdout = holdout

    def compute_score(self, mean_loss: float) -> float:
        """Return the baseline score, given the weighted mean of the baseline losses."""
        return float(self._convert_to_score(mean_loss))

    def compute_contributions(self, losses: np.ndarray) -> ClusterContributions:
        """Split the score into first-order contributions of the clusters.

        `losses` holds the baseline losses, with shape `(n_samples,)`.
        """
        holdout = self._holdout
        mean_loss = losses @ holdout.weights
        score = self._convert_to_score(mean_loss)
        step = _RELATIVE_STEP * mean_loss
        if step == 0:
            step = 1.0
        slope = (self._convert_to_score(mean_loss + step) - score) / step
        sample_scores = score + slope * (losses - mean_loss)
        return ClusterContributions(holdout.sum_by_cluster(sample_scores), holdout.cluster_weights)

    def make_permutation_scorer(self, baseline_responses: Responses) -> PermutationScorer | None:
        """Return a function that scores permutations, or None if the loss determines the score."""
        return None

    def compute_score_decreases(self, baseline_loss: float, increases: np.ndarray) -> np.ndarray:
        """Convert each feature's increase in mean loss to a decrease in score."""
        if self.metric.loss_to_score is negate_loss:
            # Adding the increases to a loss that an outlier inflates would round them to zero.
            return increases
        baseline_score = self._convert_to_score(baseline_loss)
        return np.subtract(baseline_score, self._convert_to_score(baseline_loss + increases))

    def check_finite(self, *values: FloatOrArray) -> None:
        """Raise a ValueError if any of the losses or scores in `values` is NaN or infinite."""
        if not all(np.isfinite(value).all() for value in values):
            raise ValueError(
                f"The score {self.metric.name} is NaN or infinite on a test set. Check that the "
                "model's predictions are finite, and choose scoring and cv so that the score is "
                "defined on every fold: ROC AUC requires both classes, concordance requires an "
                "event, and a deviance requires positive predictions."
            )

    def _convert_to_score(self, mean_loss: FloatOrArray) -> FloatOrArray:
        holdout = self._holdout
        return self.metric.loss_to_score(mean_loss, holdout.target.y_encoded, holdout.weights)
