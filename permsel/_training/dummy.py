"""The dummy baseline, which ignores X and predicts the class priors or the optimal constant."""

from itertools import cycle
from typing import Any

import numpy as np

from permsel._data.targets.target import Target
from permsel._metrics.base import Metric
from permsel._metrics.facade import DefaultScoreMixin
from permsel._metrics.losses import compute_optimal_constants
from permsel._metrics.multioutput import MultiOutputLossFactory
from permsel._metrics.precomputed import PrecomputedEstimator
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT, PREDICT_PROBA, to_sklearn_layout

_MIN_CLASS_PRIOR = 1e-15  # keeps the log-odds of a class without training rows finite

# The observed values of one output, and their weights.
type _WeightedOutput = tuple[np.ndarray, np.ndarray | None]


class DummyEstimator(DefaultScoreMixin, PrecomputedEstimator):
    """Repeat the precomputed response of a single row for every row of X."""

    def get_response(self, method: str, X: Any) -> np.ndarray:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        return to_sklearn_layout(self.responses(method).repeat(n_rows, axis=1), method, self.target)


def fit_dummy(
    target: Target,
    sample_weight: np.ndarray | None,
    metric: Metric,
    response_methods: frozenset[str],
) -> DummyEstimator:
    """Fit the class priors, or for other tasks the constant that minimizes the metric's loss."""
    outputs = [
        (y[is_observed], None if sample_weight is None else sample_weight[is_observed])
        for y, is_observed in zip(target.y_encoded, target.observed_mask, strict=True)
    ]
    if target.classes:
        responses = _compute_prior_responses(outputs, target.n_classes)
    else:
        responses = {PREDICT: _compute_constant_predictions(outputs, metric)}
    return DummyEstimator(lambda method: responses[method].reshape(-1, 1), target, response_methods)


def _compute_prior_responses(
    outputs: list[_WeightedOutput], n_classes: int
) -> dict[str, np.ndarray]:
    class_counts = np.array([np.bincount(y, weights, n_classes) for y, weights in outputs])
    priors = class_counts / class_counts.sum(axis=1, keepdims=True)
    log_priors = np.log(np.maximum(priors, _MIN_CLASS_PRIOR))
    is_binary = n_classes == 2
    return {
        PREDICT: priors.argmax(axis=1),
        PREDICT_PROBA: priors[:, 1] if is_binary else priors,
        DECISION_FUNCTION: log_priors[:, 1] - log_priors[:, 0] if is_binary else log_priors,
    }


def _compute_constant_predictions(outputs: list[_WeightedOutput], metric: Metric) -> np.ndarray:
    factory = metric.make_loss
    output_metrics = factory.metrics if isinstance(factory, MultiOutputLossFactory) else [metric]
    return np.array(
        [
            compute_optimal_constants(output_metric.loss, y, weights)
            for output_metric, (y, weights) in zip(cycle(output_metrics), outputs)
        ]
    )
