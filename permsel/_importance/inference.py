"""The one-sided t-test of importance over independent clusters, and multiplicity corrections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtr
from scipy.stats import false_discovery_control

from permsel._data.splits.folds import FoldDependence
from permsel._data.splits.holdout import ClusterContributions, SufficientStatistics
from permsel._importance.statistics import FoldImportances, sum_statistics
from permsel._predictors.base import FLEXIBLE_MODEL_DF

CORRECTIONS = ("fdr_bh", "fdr_by", "holm", None)
DEFAULT_ALPHA = 0.05

# The p-value at which `compute_se_inflation` is exact. It is typical of the Benjamini-Hochberg
# cutoff, and the factor changes little with it.
_REFERENCE_PVALUE = 0.005
_MAX_MODEL_DF = 1e15  # stands for infinity

# For clusters that are not quite independent: adjacent blocks, or blocks with common source rows.
# This is Nadeau and Bengio's factor for five folds, and simulations need about as much.
_DEPENDENT_CLUSTER_SE_INFLATION = 1.5

# The fraction of alpha that is spent on the score itself. A smooth surrogate has more power.
_SCORE_ALPHA_FRACTION = 0.2
_MIN_T_FOR_OBSERVED_VARIANCE = 4


class MeanEstimate(NamedTuple):
    """An estimated mean, or an array of them."""

    value: np.ndarray
    standard_error: np.ndarray
    degrees_of_freedom: float
    any_output_pvalues: np.ndarray | None = None  # that the mean of some output is positive

    @property
    def pvalues(self) -> np.ndarray:
        """The p-values for a positive mean; 1 where the mean and its error are both 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            pvalues = stdtr(self.degrees_of_freedom, -self.value / self.standard_error)
        return _combine_with_outputs(np.nan_to_num(pvalues, nan=1.0), self.any_output_pvalues)


def estimate_mean(
    folds: Sequence[ClusterContributions], dependence: FoldDependence
) -> MeanEstimate:
    """Estimate the mean over the folds of one scalar quantity."""
    statistics = [
        SufficientStatistics.from_totals(fold.values[None], fold.weights) for fold in folds
    ]
    weights = [fold.weights for fold in folds]
    mean = _pool_statistics(statistics, weights, dependence, np.inf, dependence.has_adjacent_blocks)
    return MeanEstimate(mean.value[0], mean.standard_error[0], mean.degrees_of_freedom)


def estimate_feature_means(
    folds: Sequence[FoldImportances],
    statistics: Sequence[SufficientStatistics],
    cluster_weights: Sequence[np.ndarray],
    dependence: FoldDependence,
) -> MeanEstimate:
    """Estimate a mean per feature, from the `statistics` and `cluster_weights` of each fold."""
    fold_df = np.array([fold.model_df for fold in folds])
    model_df = fold_df.sum(axis=0) / np.count_nonzero(fold_df, axis=0).clip(1)
    has_dependent_clusters = np.full(len(model_df), dependence.has_adjacent_blocks)
    has_dependent_clusters[list(folds[0].low_variance_features)] = True
    return _pool_statistics(
        statistics, cluster_weights, dependence, model_df, has_dependent_clusters
    )


def estimate_loss_increase(
    folds: Sequence[FoldImportances], dependence: FoldDependence
) -> MeanEstimate:
    """Estimate each feature's importance in the tested loss.

    Several outputs are also tested separately and combined by Simes' rule, because in their mean
    the noise of the other outputs can hide the signal of one.
    """
    statistics = [fold.test_statistics for fold in folds]
    weights = [fold.cluster_weights for fold in folds]
    mean = estimate_feature_means(folds, statistics, weights, dependence)
    output_pvalues = [output.pvalues for output in estimate_output_increases(folds, dependence)]
    if not output_pvalues:
        return mean
    simes_pvalues = false_discovery_control(output_pvalues, axis=0).min(axis=0)
    return mean._replace(any_output_pvalues=simes_pvalues)


def estimate_output_increases(
    folds: Sequence[FoldImportances], dependence: FoldDependence
) -> list[MeanEstimate]:
    """Estimate the importances for each output. The list is empty for a single output."""
    weights = [fold.cluster_weights for fold in folds]
    n_outputs = max(len(folds[0].output_statistics), 1)
    folds = [fold._replace(model_df=fold.model_df / n_outputs) for fold in folds]
    return [
        estimate_feature_means(folds, statistics, weights, dependence)
        for statistics in zip(*(fold.output_statistics for fold in folds), strict=True)
    ]


def compute_pvalues(
    folds: Sequence[FoldImportances], dependence: FoldDependence
) -> tuple[MeanEstimate, np.ndarray]:
    """Return the importances in units of the score, and their p-values.

    If a surrogate loss is tested, the score is tested too, and the two share the level.
    """
    score_decreases = np.array([fold.score_decrease for fold in folds])
    importances = score_decreases.mean(axis=0)
    statistics = [fold.metric_statistics for fold in folds]
    weights = [fold.metric_weights for fold in folds]
    metric_mean = estimate_feature_means(folds, statistics, weights, dependence)
    loss_mean = estimate_loss_increase(folds, dependence)

    pvalues = metric_mean.pvalues
    if any(fold.has_surrogate for fold in folds):
        has_variance = sum(map(len, weights)) > 1
        score_pvalues = pvalues / _SCORE_ALPHA_FRACTION if has_variance else 1
        surrogate_pvalues = loss_mean._replace(any_output_pvalues=None).pvalues
        pvalues = np.minimum(surrogate_pvalues / (1 - _SCORE_ALPHA_FRACTION), score_pvalues)
    # A surrogate cannot make a feature significant that does not improve the score.
    pvalues = np.clip(pvalues, np.where(importances <= 0, 0.5, 0), 1)
    pvalues = _combine_with_outputs(pvalues, loss_mean.any_output_pvalues)

    # The null variance is irrelevant to the error of an importance that is far from zero.
    observed_statistics = [
        fold_statistics._replace(null_variance=np.zeros_like(fold_statistics.null_variance))
        for fold_statistics in statistics
    ]
    observed_mean = estimate_feature_means(folds, observed_statistics, weights, dependence)
    is_far_from_zero = metric_mean.value > _MIN_T_FOR_OBSERVED_VARIANCE * metric_mean.standard_error
    errors = np.where(is_far_from_zero, observed_mean.standard_error, metric_mean.standard_error)
    loss_increases = np.array([fold_statistics.total for fold_statistics in statistics])
    errors = errors * estimate_score_per_loss(score_decreases, loss_increases, axis=0)
    return MeanEstimate(importances, errors, metric_mean.degrees_of_freedom), pvalues


def estimate_score_per_loss(
    score_decreases: np.ndarray, loss_increases: np.ndarray, axis: int | None
) -> np.ndarray:
    """Return the factor that converts a loss increase to a decrease of a score such as RMSE or R².

    Both arrays have shape (n_folds, n_features).
    """
    score_squares = np.square(score_decreases).mean(axis=axis)
    loss_squares = np.square(loss_increases).mean(axis=axis)
    ratios = np.ones_like(loss_squares)
    return np.sqrt(np.divide(score_squares, loss_squares, out=ratios, where=loss_squares > 0))


def adjust_pvalues(pvalues: np.ndarray, correction: str | None) -> np.ndarray:
    """Apply one of `CORRECTIONS` for multiple testing."""
    if correction is None:
        return pvalues.copy()
    if correction != "holm":
        method = correction.removeprefix("fdr_")
        return np.atleast_1d(false_discovery_control(pvalues, method=method))
    order = np.argsort(pvalues)
    adjusted = np.empty_like(pvalues)
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def find_default_discoveries(pvalues: np.ndarray) -> np.ndarray:
    """Return the mask of the `pvalues` that are significant under the default parameters.

    It serves the results that must not depend on `alpha`, so that `select` can reuse them.
    """
    return adjust_pvalues(pvalues, "fdr_bh") <= DEFAULT_ALPHA


def compute_se_inflation(model_df: np.ndarray | float) -> np.ndarray:
    """Return the factor by which cross-validation understates the standard error of a feature.

    Each fold's test rows train the other folds' models, so the folds' errors are correlated. If
    the model fits an irrelevant feature with d parameters, its t-statistic is distributed like
    (χ² - d) / sqrt(χ²), with d degrees of freedom. The factor is the ratio of an upper quantile of
    that to the normal one. It is 1 for a single coefficient, and approaches sqrt(2).
    """
    distinct_df, indices = np.unique(np.clip(model_df, 1, _MAX_MODEL_DF), return_inverse=True)
    chi_squares = chdtri(distinct_df, _REFERENCE_PVALUE)
    quantiles = (chi_squares - distinct_df) / np.sqrt(chi_squares)
    return np.maximum(quantiles / -ndtri(_REFERENCE_PVALUE), 1)[indices]


def _pool_statistics(
    statistics: Sequence[SufficientStatistics],
    cluster_weights: Sequence[np.ndarray],
    dependence: FoldDependence,
    model_df: np.ndarray | float,
    has_dependent_clusters: np.ndarray | bool,
) -> MeanEstimate:
    """Return the mean over the folds and its cluster-robust standard error.

    A cluster that is in several test sets counts once, as if its results were perfectly correlated.
    The variance is at least that under the permutation null. The observed variance is far too low
    if large losses are rare and none is observed: a rare flag whose rows contain no event gains a
    little on every one of them.
    """
    n_folds = len(statistics)
    pooled = sum_statistics(statistics)
    weights = np.concatenate(cluster_weights)
    squared_weight_sum = weights @ weights
    n_appearances = dependence.n_test_appearances
    n_clusters = max(2.0, weights.sum() ** 2 / squared_weight_sum / n_appearances)

    mean = pooled.total / n_folds
    squared_deviations = (
        pooled.sum_of_squares - 2 * mean * pooled.weighted_total + mean**2 * squared_weight_sum
    )
    observed_variance = squared_deviations * n_clusters / (n_clusters - 1)
    variance = np.maximum(observed_variance, pooled.null_variance).clip(0)
    standard_error = np.sqrt(variance / n_folds**2 * n_appearances)
    if dependence.shares_train_rows and n_folds > 1:
        # The bound for few parameters assumes many independent clusters.
        min_df = np.where(has_dependent_clusters, FLEXIBLE_MODEL_DF, 0)
        standard_error *= compute_se_inflation(np.maximum(model_df, min_df))
    standard_error *= np.where(has_dependent_clusters, _DEPENDENT_CLUSTER_SE_INFLATION, 1)
    return MeanEstimate(mean, standard_error, n_clusters - 1)


def _combine_with_outputs(pvalues: np.ndarray, any_output_pvalues: np.ndarray | None) -> np.ndarray:
    """Combine the test of the mean and that of any output by Bonferroni's rule."""
    if any_output_pvalues is None:
        return pvalues
    return (2 * np.minimum(pvalues, any_output_pvalues)).clip(0, 1)
