"""Metrics that are undefined on a small fold, computed on the test rows of all folds together.

An example is ROC AUC on a fold with one class. The folds then use the task's default loss and
return their models, which are combined into one out-of-fold estimator.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import compute_fold_importances
from permsel._cross_validation.scoring import FoldScore, score_dummy_model, score_model
from permsel._data.splits.folds import Fold, make_all_rows_fold
from permsel._data.splits.holdout import ClusterContributions, Holdout
from permsel._data.targets.survival import count_survived_event_times
from permsel._data.targets.target import SURVIVAL, Target
from permsel._importance.calculator import ImportanceCalculator
from permsel._importance.out_of_fold import OutOfFoldEstimator
from permsel._importance.statistics import FoldImportances
from permsel._metrics.base import Metric
from permsel._metrics.defaults import make_default_metric
from permsel._metrics.losses import Loss
from permsel._metrics.non_decomposable import NonDecomposableMetric
from permsel._metrics.resolve import score_perfect_predictions


def pool_undefined_metrics(context: FitContext) -> FitContext:
    """Move each metric that is undefined on some fold from the configuration to the pooled ones."""
    target = context.data.target
    if len(context.folds) == 1 or len(target.y_encoded) > 1 or target.queries is not None:
        return context
    test_targets = (target.take(fold.test) for fold in context.folds)
    degenerate_targets = list(filter(_is_degenerate, test_targets))
    response_methods = context.objective.response_methods
    metrics = context.requested_metrics
    pooled_metrics = {
        i: metric
        for i, metric in enumerate(metrics)
        if any(_is_undefined(metric, test, response_methods) for test in degenerate_targets)
    }
    if not pooled_metrics:
        return context

    fold_metric = make_default_metric(target, response_methods, context.objective.loss)
    if fold_metric.make_loss:
        make_loss = partial(_make_rank_loss_or_constant, fold_metric.make_loss)
        fold_metric = replace(fold_metric, make_loss=make_loss)
    metric, *extra_metrics = (
        fold_metric if i in pooled_metrics else metric for i, metric in enumerate(metrics)
    )
    config = context.config._replace(metric=metric, extra_metrics=tuple(extra_metrics))
    return context._replace(config=config, pooled_metrics=pooled_metrics)


def compute_pooled_importances(
    context: FitContext, metric: Metric, models: Sequence[Any], n_threads: int
) -> FoldImportances:
    """Measure importance under `metric` on all test rows, each predicted by its fold's model."""
    context = context.with_metric(metric)
    fold = _concatenate_test_rows(context.folds)
    holdout = context.make_permutation_holdout(fold, with_segments=True)
    calculator = _make_out_of_fold_calculator(context, models, holdout)
    (importances,) = compute_fold_importances(calculator, fold, context, n_threads)
    return importances


def score_pooled_models(
    context: FitContext, models: Sequence[Any], *, with_contributions: bool
) -> FoldScore:
    """Score the folds' models together under the first metric, which must be pooled."""
    context = context.with_metric(context.pooled_metrics[0])
    holdout = context.make_holdout(_concatenate_test_rows(context.folds))
    calculator = _make_out_of_fold_calculator(context, models, holdout)
    return score_model(calculator, with_contributions=with_contributions)


def score_pooled_dummy(context: FitContext, *, with_contributions: bool) -> FoldScore:
    """Score one dummy model for all folds. One per fold would rank the folds against each other."""
    context = context.with_metric(context.pooled_metrics[0])
    fold = _concatenate_test_rows(context.folds)
    fold = fold._replace(train=make_all_rows_fold(context.folds).train)
    return score_dummy_model(context, fold, with_contributions=with_contributions)


def distribute_pooled_score(pooled: FoldScore, fold_scores: list[FoldScore]) -> list[FoldScore]:
    """Give each fold the pooled score and a slice of its contributions. The losses stay."""
    n_folds = len(fold_scores)
    values = np.array_split(n_folds * pooled.contributions.values, n_folds)
    weights = np.array_split(n_folds * pooled.contributions.weights, n_folds)
    return [
        pooled._replace(
            contributions=ClusterContributions(fold_values, fold_weights),
            loss_contributions=score.loss_contributions,
        )
        for score, fold_values, fold_weights in zip(fold_scores, values, weights, strict=True)
    ]


def _concatenate_test_rows(folds: list[Fold]) -> Fold:
    test = np.concatenate([fold.test for fold in folds])
    return folds[0]._replace(
        train=np.setdiff1d(make_all_rows_fold(folds).train, test),
        test=test,
        cluster_ids=np.concatenate([fold.cluster_ids for fold in folds]),
    )


def _make_out_of_fold_calculator(
    context: FitContext, models: Sequence[Any], holdout: Holdout
) -> ImportanceCalculator:
    fold_of_row = np.repeat(np.arange(len(models)), [len(fold.test) for fold in context.folds])
    estimator = OutOfFoldEstimator(
        models, fold_of_row, holdout.target, context.objective.response_methods
    )
    return context.make_calculator(estimator, holdout)


def _is_degenerate(target: Target) -> bool:
    """Return whether the rows lack a class, a comparable pair of survival times, or variance."""
    if target.task == SURVIVAL:
        return not count_survived_event_times(target.y_encoded[0]).any()
    if target.classes:
        return len(np.unique(target.y_encoded)) < target.n_classes
    return not np.ptp(target.y_encoded, axis=1).any()


def _is_undefined(
    metric: Metric, degenerate_target: Target, response_methods: frozenset[str]
) -> bool:
    if not isinstance(metric, NonDecomposableMetric):
        return metric.is_rank_based or metric.name == "r2"
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            score = score_perfect_predictions(metric.scorer, degenerate_target, response_methods)
    except ValueError, UserWarning:
        return True
    except Exception:  # the scorer needs the real model, X or metadata, so it cannot be probed
        return False
    return not np.isfinite(score)


def _make_rank_loss_or_constant(
    make_loss: Callable[..., Loss], holdout: Holdout, **params: float
) -> Loss:
    """Return the rank loss, or on a holdout without comparable pairs that of random guessing."""
    if _is_degenerate(holdout.target):
        return lambda y_true, response: np.full(response.shape[1:], 0.5)
    return make_loss(holdout, **params)
