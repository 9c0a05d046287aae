"""Detect outliers in a regression target that dominate the test loss."""

from collections.abc import Sequence

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelResult
from permsel._data.targets.target import REGRESSION, Target
from permsel._metrics.losses import is_robust_loss, squared_error
from permsel._metrics.outliers import find_outlier_rows, is_outlier_dominated


def has_outliers(target: Target) -> bool:
    """Return whether `target` is for point regression and has outliers in any output."""
    if target.task != REGRESSION or target.n_predictions_per_output != 1:
        return False
    return any(len(find_outlier_rows(y)) > 0 for y in target.y_encoded)


def find_dominant_outliers(
    context: FitContext, fold_results: Sequence[FullModelResult], has_signal: bool = True
) -> np.ndarray:
    """Return the row indices of the outliers in y if they account for most of the test loss.

    Outliers that the model predicts well have little loss, so they are not returned. If
    `has_signal` is False, outliers may have spoiled the training. They are then returned even if
    there are many of them, or if the loss is robust.
    """
    data = context.data
    loss = context.config.metric.loss
    if not has_outliers(data.target) or (is_robust_loss(loss) and has_signal):
        return np.empty(0, dtype=np.intp)
    if loss is None or is_robust_loss(loss) or len(data.target.y_encoded) > 1:
        loss = squared_error

    test_rows = np.concatenate([fold.test for fold in context.folds])
    test_weights = 1 if data.sample_weight is None else data.sample_weight[test_rows]
    predictions = np.concatenate([fold_result.predictions for fold_result in fold_results])
    predictions_by_output = predictions.reshape(len(test_rows), -1).T

    dominant_rows = []
    for y, y_pred in zip(data.target.y_encoded, predictions_by_output, strict=True):
        test_losses = loss(y[None, test_rows], y_pred[None]) * test_weights
        # A row can be in several test sets, and its loss is NaN if this output is missing.
        row_losses = np.bincount(test_rows, weights=np.nan_to_num(test_losses), minlength=len(y))
        outlier_rows = find_outlier_rows(y)
        is_majority = 2 * row_losses[outlier_rows].sum() > row_losses.sum()
        if is_majority and (not has_signal or is_outlier_dominated(y, outlier_rows, row_losses)):
            dominant_rows += outlier_rows[row_losses[outlier_rows] > 0].tolist()
    return np.array(list(dict.fromkeys(dominant_rows)), dtype=np.intp)
