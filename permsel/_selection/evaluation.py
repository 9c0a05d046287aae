"""Compare a feature subset with the full model and the dummy baseline, paired by test cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from permsel._cross_validation.scoring import FoldScore, average_reference_scores
from permsel._data.splits.folds import FoldDependence
from permsel._data.splits.holdout import ClusterContributions
from permsel._importance.inference import MeanEstimate, estimate_mean

# Lower bound of the model loss in `tolerance_scale`, as a fraction of the dummy loss. It keeps the
# degradation finite as the model loss approaches 0.
_MIN_LOSS_FRACTION = 0.1
# The size of the per-fold selections comes from all rows, so their score keeps a selection bias. In
# simulations it is up to 1.3 standard errors. The lower bounds are lowered by this fraction of the
# half-width, which is 1.5 standard errors.
_SELECTION_BIAS_ALLOWANCE = 0.75


class SubsetScore(NamedTuple):
    """The cross-validated performance of a subset. The field order is part of the saved format."""

    n_columns: int
    score: float
    standard_error: float  # of `score`, across folds
    # `score` minus the full model's score, and its 95% confidence interval.
    difference: float
    low: float
    high: float
    # The fraction of the gain over the dummy baseline that the subset retains, and its 95%
    # confidence interval. `compute_gain_retained` states when they are NaN.
    gain_retained: float = np.nan
    gain_retained_low: float = np.nan
    gain_retained_high: float = np.nan
    # The loss increase as a fraction of the tolerance scale, which makes it comparable with
    # `tolerance`, and its lower confidence bound.
    degradation: float = np.nan
    degradation_low: float = np.nan
    reference_score: float = np.nan  # see `compute_reference_score`


class SubsetEvaluator:
    """Evaluate the fold scores of subsets against those of the full model and the dummy baseline.

    `tolerance_scale` is the loss of which `tolerance` is a fraction: the full model's gain over
    the dummy baseline, or its remaining loss if that is smaller. With the gain alone, an accurate
    model could double its loss within `tolerance`. `tolerance_scale_ratio` is `tolerance_scale`
    divided by the gain, or 1 if there is no gain.
    """

    def __init__(
        self,
        full_scores: Sequence[FoldScore],
        dummy_scores: Sequence[FoldScore],
        fold_dependence: FoldDependence,
    ) -> None:
        self.full_scores = full_scores
        self.dummy_scores = dummy_scores
        self._fold_dependence = fold_dependence

        full_loss = _average_totals([score.loss_contributions for score in full_scores])
        dummy_loss = _average_totals([score.loss_contributions for score in dummy_scores])
        loss_gain = _average_totals(_subtract_losses(dummy_scores, full_scores))
        remaining_loss = max(full_loss, _MIN_LOSS_FRACTION * dummy_loss)
        self.tolerance_scale = max(0.0, min(loss_gain, remaining_loss))
        self.tolerance_scale_ratio = (
            self.tolerance_scale / loss_gain if self.tolerance_scale else 1.0
        )
        self._full_gain = self._estimate_score_difference(full_scores, dummy_scores)

    def evaluate_subset(self, n_columns: int, fold_scores: Sequence[FoldScore]) -> SubsetScore:
        """Summarize the `fold_scores` of the refits on a subset of `n_columns` columns."""
        values = np.array([score.value for score in fold_scores])
        score_difference = self._estimate_score_difference(fold_scores, self.full_scores)
        difference = float(score_difference.value)
        margin = _compute_margin(score_difference)
        bias_allowance = _SELECTION_BIAS_ALLOWANCE * margin

        subset_gain = self._estimate_score_difference(fold_scores, self.dummy_scores)
        gain_retained, gain_retained_low, gain_retained_high = compute_gain_retained(
            subset_gain, self._full_gain, score_difference
        )
        if self._full_gain.value > 0:
            gain_retained_low -= bias_allowance / float(self._full_gain.value)

        loss_increase = estimate_mean(
            _subtract_losses(fold_scores, self.full_scores), self._fold_dependence
        )
        # The tested loss may differ from the user's metric. A subset must not significantly
        # degrade either of them.
        loss_degradation_low = _compute_degradation(
            loss_increase.value - _compute_margin(loss_increase), self.tolerance_scale
        )
        score_degradation_low = _compute_degradation(
            -difference - margin, self.tolerance_scale_ratio * self._full_gain.value
        )
        return SubsetScore(
            n_columns=n_columns,
            score=float(values.mean()),
            standard_error=float(values.std() / np.sqrt(max(len(values) - 1, 1))),
            difference=difference,
            low=difference - margin - bias_allowance,
            high=difference + margin,
            gain_retained=gain_retained,
            gain_retained_low=gain_retained_low,
            gain_retained_high=gain_retained_high,
            degradation=_compute_degradation(loss_increase.value, self.tolerance_scale),
            degradation_low=max(loss_degradation_low, score_degradation_low),
            reference_score=average_reference_scores(fold_scores),
        )

    def _estimate_score_difference(
        self, scores: Sequence[FoldScore], other_scores: Sequence[FoldScore]
    ) -> MeanEstimate:
        """Estimate the mean of `scores` minus `other_scores`, with a paired standard error."""
        pairs = list(zip(scores, other_scores, strict=True))
        mean_difference = np.array(np.mean([score.value - other.value for score, other in pairs]))
        contributions = [
            score.contributions.subtract(other.contributions) for score, other in pairs
        ]
        return estimate_mean(contributions, self._fold_dependence)._replace(value=mean_difference)


def compute_gain_retained(
    subset_gain: MeanEstimate, full_gain: MeanEstimate, difference: MeanEstimate
) -> tuple[float, float, float]:
    """Return `subset_gain / full_gain` and the bounds of its 95% confidence interval.

    This is Fieller's interval: the ratios r for which `subset_gain - r * full_gain` does not differ
    significantly from 0. The covariance of the two gains follows from the standard error of their
    `difference`.

    The bounds are NaN if the confidence interval of `full_gain` contains 0. All three values are
    NaN if `full_gain` is not positive.
    """
    if not full_gain.value > 0:
        return np.nan, np.nan, np.nan
    ratio = float(subset_gain.value / full_gain.value)
    # Variances and a covariance, each multiplied by (t quantile / full_gain) ** 2.
    subset_variance = np.square(_compute_margin(subset_gain) / full_gain.value)
    full_variance = np.square(_compute_margin(full_gain) / full_gain.value)
    difference_variance = np.square(_compute_margin(difference) / full_gain.value)
    if not full_variance < 1:
        return ratio, np.nan, np.nan
    covariance = (subset_variance + full_variance - difference_variance) / 2
    center = (ratio - covariance) / (1 - full_variance)
    margin = np.sqrt(max(center**2 - (ratio**2 - subset_variance) / (1 - full_variance), 0))
    return ratio, float(center - margin), float(center + margin)


def _subtract_losses(
    scores: Sequence[FoldScore], other_scores: Sequence[FoldScore]
) -> list[ClusterContributions]:
    """Return, for each fold, the loss contributions of `scores` minus those of `other_scores`."""
    return [
        score.loss_contributions.subtract(other.loss_contributions)
        for score, other in zip(scores, other_scores, strict=True)
    ]


def _average_totals(fold_contributions: Sequence[ClusterContributions]) -> float:
    """Sum the contributions within each fold, and average over the folds."""
    return float(np.mean([contributions.values.sum() for contributions in fold_contributions]))


def _compute_margin(estimate: MeanEstimate) -> float:
    """Return the half-width of the two-sided 95% confidence interval."""
    return float(stdtrit(estimate.degrees_of_freedom, 0.975) * estimate.standard_error)


def _compute_degradation(increase: np.ndarray | float, scale: np.ndarray | float) -> float:
    """Return `increase / scale`, or 0 without an increase, or else infinity if `scale <= 0`."""
    if not increase > 0:
        return 0.0
    return float(increase / scale) if scale > 0 else np.inf
