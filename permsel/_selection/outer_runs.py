"""Compute the importances, rankings and critical tolerances that each selection run starts from.

An outer-fold run must not depend on its fold's test rows, because they score its selection. The
all-rows run uses the importances of all folds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from permsel._cross_validation.runner import CrossValidationRunner
from permsel._data.splits.folds import Fold, FoldDependence
from permsel._importance.inference import (
    MeanEstimate,
    estimate_loss_increase,
    find_default_discoveries,
)
from permsel._importance.statistics import FoldImportances
from permsel._selection.numerics import normalize_sum
from permsel._selection.refit_results import ALL_ROWS_RUN, RefitResults
from permsel._selection.rescue import (
    DEFAULT_TOLERANCE,
    accumulate_importance,
    compute_critical_tolerances,
    refine_critical_tolerances,
)

# The inner cross-validation is skipped if the selection bias of the reported score is at most this
# fraction of the tolerance scale. A larger bias would hide a degradation beyond `tolerance`.
_MAX_SELECTION_BIAS = DEFAULT_TOLERANCE


class RunStatistics(NamedTuple):
    """The statistics of all features in each run, from the models that use all of them."""

    # One per run: marginal permutation importances.
    importances: list[MeanEstimate]
    # One per fold: the kind of importance that is tested, which is conditional if `conditional`.
    tested_importances: list[MeanEstimate]
    # (n_runs, n_features): importances on the training rows, normalized within each fold.
    train_importances: np.ndarray
    # (n_runs, n_features): each row has as many True elements as the last.
    is_significant: np.ndarray


def collect_run_statistics(runner: CrossValidationRunner, tolerance_scale: float) -> RunStatistics:
    """Compute the statistics of every run, with an inner cross-validation if necessary."""
    fold_results, importance_sets = runner.full_model_results
    # With `conditional=True`, the first set is conditional. The last set is always marginal.
    marginal_by_fold = importance_sets[-1]
    overall_importance = estimate_loss_increase(marginal_by_fold, runner.fold_dependence)

    is_bias_negligible = (
        _bound_selection_bias(overall_importance) <= _MAX_SELECTION_BIAS * tolerance_scale
    )
    if is_bias_negligible or not runner.context.trainer.fits_models:
        fold_importances = _estimate_from_other_folds(marginal_by_fold, runner.fold_dependence)
    else:
        fold_importances = _estimate_from_inner_folds(runner)
    tested_importances = fold_importances
    if runner.context.config.conditional:
        # Nesting would be too slow, and these importances only stand for each fold's test.
        tested_importances = _estimate_from_other_folds(importance_sets[0], runner.fold_dependence)
    importances = [*fold_importances, overall_importance]

    fold_train_importances = np.array(
        [normalize_sum(result.train_importances) for result in fold_results]
    )
    train_importances = np.vstack([fold_train_importances, fold_train_importances.mean(axis=0)])

    # An outer-fold run has fewer rows and so less power. It takes the same number of significant
    # features as the all-rows run, instead of testing at the same level.
    n_significant = int(find_default_discoveries(overall_importance.pvalues).sum())
    orders = _sort_features([importance.pvalues for importance in importances], train_importances)
    return RunStatistics(
        importances=importances,
        tested_importances=tested_importances,
        train_importances=train_importances,
        is_significant=np.argsort(orders) < n_significant,
    )


def make_refit_results(
    runs: RunStatistics, orders: np.ndarray, tolerance_scale_ratio: float
) -> RefitResults:
    """Make the results that precede any refit.

    `orders`, of shape (n_runs, n_features), holds the ranking of each run.
    """
    *fold_importances, overall_importance = runs.importances
    # Averaging with the outer-fold runs makes the rescue of the all-rows run more stable.
    mean_value, mean_error = np.mean(
        [(importance.value, importance.standard_error) for importance in fold_importances], axis=0
    )
    averaged_importance = MeanEstimate(
        value=(mean_value + overall_importance.value) / 2,
        standard_error=(mean_error + overall_importance.standard_error) / 2,
        degrees_of_freedom=1,
    )
    *fold_cumulatives, overall_cumulative = [
        accumulate_importance(importance, is_significant)
        for importance, is_significant in zip(
            [*fold_importances, averaged_importance], runs.is_significant, strict=True
        )
    ]

    tie_breakers = runs.train_importances[:ALL_ROWS_RUN]
    importance_keys = [-importance.value for importance in runs.tested_importances]
    pvalue_keys = [importance.pvalues for importance in runs.tested_importances]
    tolerance_keys = [-cumulative.tail_fraction for cumulative in fold_cumulatives]
    return RefitResults(
        critical_tolerances=compute_critical_tolerances(overall_cumulative, tolerance_scale_ratio),
        order_by_importance=_sort_features(importance_keys, tie_breakers),
        order_by_pvalue=_sort_features(pvalue_keys, tie_breakers),
        order_by_tolerance=_sort_features(tolerance_keys, tie_breakers),
        orders=orders,
        scores={},
        alternatives={},
        tolerance_scale_ratio=tolerance_scale_ratio,
    )


def run_second_round(
    runner: CrossValidationRunner, folds: list[Fold], runs: RunStatistics, results: RefitResults
) -> RefitResults:
    """Return `results` with critical tolerances refined by a second importance measurement.

    It uses only the features that the default `tolerance` keeps, among which collinear features
    have fewer proxies. If `folds` differ from those of the first round, noise features are also
    unlikely to appear important twice.
    """
    is_significant = runs.is_significant[ALL_ROWS_RUN]
    is_rescued = (results.critical_tolerances > DEFAULT_TOLERANCE) & ~is_significant
    features = np.flatnonzero(is_significant | is_rescued)
    if not is_rescued.any() or len(features) == 1:
        return results
    fold_importances = runner.measure_subset_importances(features, folds)
    importance = estimate_loss_increase(fold_importances, runner.fold_dependence)
    critical_tolerances = refine_critical_tolerances(
        results.critical_tolerances,
        accumulate_importance(importance, is_significant),
        results.tolerance_scale_ratio,
    )
    return results._replace(critical_tolerances=critical_tolerances)


def _bound_selection_bias(importance: MeanEstimate) -> float:
    """Return the sum of the features' expected gains from noise, which no selection can exceed."""
    z_scores = np.divide(
        importance.value,
        importance.standard_error,
        out=np.zeros_like(importance.value),
        where=importance.standard_error > 0,
    )
    return float(importance.standard_error @ norm.pdf(z_scores))


def _estimate_from_other_folds(
    fold_importances: Sequence[FoldImportances], fold_dependence: FoldDependence
) -> list[MeanEstimate]:
    """Estimate each fold's importances from the other folds, or from itself if it is the only one.

    The estimates depend slightly on the fold's test rows, which train the other folds' models.
    """
    estimates = []
    for fold_index in range(len(fold_importances)):
        other_folds = [*fold_importances[:fold_index], *fold_importances[fold_index + 1 :]]
        estimates.append(estimate_loss_increase(other_folds or fold_importances, fold_dependence))
    return estimates


def _estimate_from_inner_folds(runner: CrossValidationRunner) -> list[MeanEstimate]:
    """Estimate each fold's importances by cross-validation on its training rows.

    They are zero for a fold that has no inner folds.
    """
    zeros = np.zeros(runner.context.config.features.n_features)
    zero_importance = MeanEstimate(value=zeros, standard_error=zeros, degrees_of_freedom=1)
    inner_dependence = runner.fold_dependence._replace(n_test_appearances=1)
    return [
        estimate_loss_increase(inner_folds, inner_dependence) if inner_folds else zero_importance
        for inner_folds in runner.measure_inner_importances()
    ]


def _sort_features(keys: list[np.ndarray], train_importances: np.ndarray) -> np.ndarray:
    """Sort each run's features by increasing key, and ties by decreasing training importance."""
    orders = [
        np.lexsort((-tie_breaker, key))
        for key, tie_breaker in zip(keys, train_importances, strict=True)
    ]
    return np.array(orders, dtype=np.int32)
