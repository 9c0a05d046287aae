"""Test whether the model predicts the target at all, even if no single feature is significant."""

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelResult
from permsel._cross_validation.scoring import FoldScore
from permsel._data.splits.folds import FoldDependence
from permsel._data.targets.target import Target
from permsel._importance.inference import estimate_mean

# The values are part of the saved format.
SIGNAL_PRESENT = "shown"
SIGNAL_INCONCLUSIVE = "unclear"  # too few rows to detect a signal, or to rule out a large gain
SIGNAL_ABSENT = "absent"

# At this level, and including false discoveries of single features, fewer than 10% of pure-noise
# datasets appear to have a signal.
_SIGNAL_ALPHA = 0.04
# A gain above this fraction of the dummy loss counts as a signal without a test, because a test
# over few groups has no power.
_LARGE_GAIN_FRACTION = 0.25


def detect_signal(
    context: FitContext,
    fold_results: list[FullModelResult],
    dummy_scores: list[FoldScore],
    fold_dependence: FoldDependence,
) -> str:
    """Return `SIGNAL_PRESENT`, `SIGNAL_INCONCLUSIVE` or `SIGNAL_ABSENT` for the full model.

    Either of two tests establishes a signal:

    - The predictions covary with the target within the folds. A sufficiently shrunken model then
      beats the dummy baseline.
    - The model as it is beats the dummy baseline. This also detects a model that distinguishes
      only entire groups or periods.
    """
    if _is_constant(context.data.target):  # any gain would be rounding error
        return SIGNAL_ABSENT

    fold_gains = [
        dummy_score.loss_contributions.subtract(result.score.loss_contributions)
        for dummy_score, result in zip(dummy_scores, fold_results, strict=True)
    ]
    gain = estimate_mean(fold_gains, fold_dependence)
    if context.config.metric.is_rank_based:  # shrinkage does not change ranks
        return SIGNAL_PRESENT if gain.pvalues < _SIGNAL_ALPHA else SIGNAL_ABSENT

    fold_covariances = [result.prediction_covariance for result in fold_results]
    covariance = estimate_mean(fold_covariances, fold_dependence)
    dummy_loss = np.mean([score.loss_contributions.values.sum() for score in dummy_scores])
    large_gain = _LARGE_GAIN_FRACTION * dummy_loss
    min_pvalue = min(float(covariance.pvalues), float(gain.pvalues))
    if gain.value > large_gain or min_pvalue < _SIGNAL_ALPHA:
        return SIGNAL_PRESENT

    shortfall = gain._replace(value=large_gain - gain.value)
    return SIGNAL_ABSENT if shortfall.pvalues < _SIGNAL_ALPHA else SIGNAL_INCONCLUSIVE


def _is_constant(target: Target) -> bool:
    """Return whether each output has a single observed value."""
    outputs = zip(target.y_encoded, target.observed_mask, strict=True)
    return not any(np.ptp(y_true[is_observed]) for y_true, is_observed in outputs)
