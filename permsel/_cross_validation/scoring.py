"""Score a fold's model, or the dummy baseline, on the fold's test rows."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from permsel._adapters.introspection import get_response_methods
from permsel._cross_validation.context import FitContext
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._data.splits.holdout import ClusterContributions, Holdout
from permsel._data.tables.base import ArrayTable
from permsel._importance.calculator import ImportanceCalculator
from permsel._metrics.calibration import Calibration, calibrate_metric
from permsel._metrics.non_decomposable import NonDecomposableMetric
from permsel._metrics.reference import compute_reference_score
from permsel._metrics.responses import PREDICT
from permsel._training.dummy import fit_dummy


class FoldScore(NamedTuple):
    """The score of a model on the test rows of its fold."""

    value: float
    contributions: ClusterContributions  # to `value`
    loss_contributions: ClusterContributions  # to the loss that significance tests use
    reference_score: float = np.nan  # R² or ROC AUC, for display only
    response: np.ndarray | None = None  # of a classifier, for calibration


def average_reference_scores(scores: Sequence[FoldScore]) -> float:
    return float(np.mean([score.reference_score for score in scores]))


def score_model(calculator: ImportanceCalculator, *, with_contributions: bool) -> FoldScore:
    """Score the calculator's model. Contributions cost a jackknife for non-decomposable metrics."""
    holdout = calculator.holdout
    losses = calculator.compute_baseline_losses()
    test_losses = losses[0]
    metric_losses = losses[-1]
    value = calculator.bound_metric.compute_score(metric_losses @ holdout.weights)
    if with_contributions:
        contributions = calculator.bound_metric.compute_contributions(metric_losses)
    else:
        contributions = ClusterContributions.from_total(value)

    black_box = calculator.black_box
    reference_score = compute_reference_score(
        holdout, black_box.predict_baseline(holdout.rows), get_response_methods(black_box.model)
    )
    loss_contributions = ClusterContributions(
        holdout.sum_by_cluster(test_losses), holdout.cluster_weights
    )
    response = None
    if holdout.target.classes:
        response = black_box.predict_all_rows(calculator.bound_metric.metric.response_method)
    return FoldScore(value, contributions, loss_contributions, reference_score, response)


def calibrate_fold_scores(context: FitContext, scores: Sequence[FoldScore]) -> Calibration:
    """Calibrate the context's metric to the responses in `scores`, which has one for each fold."""
    data = context.data
    rows = np.concatenate([fold.test for fold in context.folds])
    response = np.hstack([score.response for score in scores if score.response is not None])
    sample_weight = None if data.sample_weight is None else data.sample_weight[rows]
    return calibrate_metric(context.config.metric, data.target.take(rows), response, sample_weight)


def recalibrate_scores(context: FitContext, scores: Sequence[FoldScore]) -> list[FoldScore]:
    """Score the responses in `scores` again, with a calibration that is fitted to them."""
    metric = calibrate_fold_scores(context, scores).metric
    recalibrated_scores = []
    for fold, score in zip(context.folds, scores, strict=True):
        assert score.response is not None
        holdout = _make_placeholder_holdout(context, fold)
        losses = metric.resolve_loss(holdout)(holdout.target.y_encoded, score.response)
        cluster_losses = holdout.sum_by_cluster(losses)
        score = score._replace(
            loss_contributions=ClusterContributions(cluster_losses, holdout.cluster_weights)
        )
        if not isinstance(metric, NonDecomposableMetric):
            contributions = ClusterContributions(-cluster_losses, holdout.cluster_weights)
            score = score._replace(value=float(-cluster_losses.sum()), contributions=contributions)
        recalibrated_scores.append(score)
    return recalibrated_scores


def score_dummy_model(context: FitContext, fold: Fold, *, with_contributions: bool) -> FoldScore:
    """Score the dummy baseline. The value is NaN if the scorer is undefined for a constant."""
    metric = context.config.metric
    data = _drop_table(context.data)
    train = data.take(data.target.filter_labeled_rows(fold.train))
    dummy = fit_dummy(train.target, train.sample_weight, metric, context.objective.response_methods)
    placeholder_holdout = _make_placeholder_holdout(context, fold)

    # A user's scorer can fail on constant predictions in any way, as a correlation does.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        holdout = context.make_holdout(fold) if metric.may_read_X else placeholder_holdout
        calculator = context.make_calculator(dummy, holdout)
        return score_model(calculator, with_contributions=with_contributions)

    calculator = context.make_calculator(dummy, placeholder_holdout, metric.as_loss_metric())
    loss_score = score_model(calculator, with_contributions=False)
    return loss_score._replace(value=np.nan, contributions=ClusterContributions.from_total(np.nan))


def compute_prediction_covariance(
    response: np.ndarray, response_method: str, holdout: Holdout
) -> ClusterContributions:
    """Return each cluster's contribution to the covariance of the predictions and y.

    The covariance is positive if and only if the predictions beat a constant once they are shrunk
    far enough towards their mean. Unlike the score, it detects a signal despite overfitting.
    """
    target = holdout.target
    n_outputs, n_rows = target.y_encoded.shape
    products = np.zeros(n_rows)
    for output, y_pred in enumerate(response.reshape(n_outputs, -1, n_rows)):
        is_observed = target.get_observed_mask(output)
        weights = holdout.weights * is_observed
        y_true = np.where(is_observed, target.y_encoded[output], 0)[None]
        if target.n_classes > 2:
            class_codes = np.arange(target.n_classes)[:, None]
            y_true = y_true == class_codes
            if response_method == PREDICT:
                y_pred = y_pred == class_codes
        y_true = _center_rows(y_true, weights, is_observed)
        y_pred = _center_rows(y_pred, weights, is_observed)
        variance = (np.square(y_true).sum(axis=0) @ weights or 1) if n_outputs > 1 else 1
        products += (y_true * y_pred).sum(axis=0) * is_observed / variance
    return ClusterContributions(holdout.sum_by_cluster(products), holdout.cluster_weights)


def _drop_table(data: Dataset) -> Dataset:
    """Replace the table by a placeholder, whose rows are cheap to copy."""
    placeholder_table = ArrayTable(np.zeros((len(data.input_indices), 1)))
    return data._replace(table=placeholder_table, segments=None, segment_labels=None)


def _make_placeholder_holdout(context: FitContext, fold: Fold) -> Holdout:
    return Holdout(_drop_table(context.data).take(fold.test), fold.cluster_ids, fold.seed)


def _center_rows(values: np.ndarray, weights: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Subtract the weighted mean along the last axis, such that a constant becomes exactly 0."""
    shifted = values * 1.0 - values[:, [is_observed.argmax()]]
    return shifted - (shifted @ weights)[:, None] / (weights.sum() or 1)
