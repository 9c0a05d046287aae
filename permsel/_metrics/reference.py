"""Compute the reference metric, R² or ROC AUC, which is reported but never affects selection."""

import numpy as np

from permsel._data.splits.holdout import Holdout
from permsel._data.targets.target import CLASSIFICATION, REGRESSION
from permsel._metrics.base import compute_r2
from permsel._metrics.ranking import make_auc_loss
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA, Responses

REFERENCE_METRICS = {CLASSIFICATION: "roc_auc", REGRESSION: "r2"}


def compute_reference_score(
    holdout: Holdout, baseline_responses: Responses, available_methods: frozenset[str]
) -> float:
    """Return R² for regression and ROC AUC for classification.

    Return NaN for other tasks, for several outputs or predictions per sample, and if the score is
    undefined for this model or holdout.
    """
    target = holdout.target
    y_true = target.y_encoded
    if len(y_true) > 1 or target.n_predictions_per_output > 1:
        return np.nan
    if target.task == REGRESSION and np.ptp(y_true) != 0:
        squared_errors = np.square(baseline_responses(PREDICT)[0] - y_true[0])
        return float(compute_r2(squared_errors @ holdout.weights, y_true, holdout.weights))
    if target.task == CLASSIFICATION:
        for method in (PREDICT_PROBA, DECISION_FUNCTION):
            if method in available_methods:
                losses = make_auc_loss(holdout)(y_true, baseline_responses(method))
                return float(1 - losses @ holdout.weights)
    return np.nan
