"""Score a classifier by the log loss of its recalibrated predictions.

Class weights, a single tree or overfitting give probabilities whose log loss is worse than the
class priors', however well they separate the classes. Platt scaling undoes that with one slope and
one intercept per class. It is fitted on the out-of-fold predictions of all folds together: a slope
per fold would favor the folds in which a noise feature happens to help.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from permsel._data.targets.target import Target
from permsel._metrics.base import Metric, negate_loss
from permsel._metrics.losses import margin_log_loss
from permsel._metrics.multioutput import MultiOutputLossFactory, make_scaled_metric
from permsel._metrics.non_decomposable import NonDecomposableMetric
from permsel._metrics.responses import (
    DECISION_FUNCTION,
    PREDICT,
    PREDICT_PROBA,
    get_output_slice,
)

CALIBRATED_LOG_LOSS_NAME = "neg_calibrated_log_loss"

_MAX_CALIBRATION_ROWS = 20_000
# Probabilities get one of these offsets before the logarithm. The first suits the zeros of a tree,
# and the last keeps the order of a model whose small probabilities are informative.
_PROBABILITY_OFFSETS = (1e-2, 1e-4, 1e-8)
_MIN_LOGIT_DEVIATION = 1e-9  # less is rounding error, which a slope must not magnify
_MIN_SLOPE = 0.01  # of standardized logits; at 0, no feature could have any importance
# Predictions are miscalibrated if that costs over this fraction of the gain over the class priors,
# and is significant at this level. Less has no practical effect on a selection.
_MAX_LOST_GAIN = 0.1
_MISCALIBRATION_ALPHA = 0.001


@dataclass(frozen=True)
class CalibratedLogLoss:
    """The log loss of one output, after an affine map of the model's logits."""

    response_method: str
    n_classes: int
    probability_offset: float
    slope: float
    intercepts: tuple[float, ...]  # one per row of the logits

    def __call__(self, y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        logits = self.compute_logits(response) * self.slope
        logits += np.reshape(self.intercepts, (-1,) + (1,) * (response.ndim - 1))
        return margin_log_loss(y_true, logits)

    def compute_logits(self, response: np.ndarray) -> np.ndarray:
        """Convert `response` to one row of log-odds, or with over two classes to a row for each."""
        if self.response_method == DECISION_FUNCTION:
            return response
        if self.response_method == PREDICT and self.n_classes > 2:
            response = np.equal.outer(np.arange(self.n_classes), response[0])
        offset = self.probability_offset
        if self.n_classes > 2:
            return np.log(response + offset)
        return np.log((response + offset) / (1 - response + offset))


class Calibration(NamedTuple):
    """A metric whose loss is fitted to a model's out-of-fold predictions."""

    metric: Metric
    is_needed: bool  # whether the predictions of any output are miscalibrated


def calibrate_metric(
    metric: Metric, target: Target, response: np.ndarray, sample_weight: np.ndarray | None
) -> Calibration:
    """Replace the loss of a default or non-decomposable `metric` by a calibrated log loss.

    `response` holds the predictions of the rows of `target`, which must have classes.
    """
    method = metric.response_method
    output_metrics = []
    is_needed = False
    for output, labels in enumerate(target.y_encoded):
        rows = np.flatnonzero(target.get_observed_mask(output))
        rows = np.random.default_rng(0).permutation(rows)[:_MAX_CALIBRATION_ROWS]
        weights = np.ones(len(rows)) if sample_weight is None else sample_weight[rows]
        output_response = response[get_output_slice(target, output, method)][:, rows]
        n_classes = max(2, len(target.classes[output]))
        sample = _Sample(labels[rows], output_response, weights / weights.sum(), method, n_classes)
        loss = sample.fit_loss()
        output_metrics.append(Metric(CALIBRATED_LOG_LOSS_NAME, method, loss))
        is_needed |= sample.is_miscalibrated(loss)

    default = output_metrics[0]
    if len(output_metrics) > 1:
        default = make_scaled_metric(output_metrics, target)
    if not isinstance(metric, NonDecomposableMetric):
        return Calibration(default, is_needed)
    return Calibration(
        replace(metric, loss=default.loss, make_loss=default.make_loss, loss_to_score=negate_loss),
        is_needed,
    )


def is_calibrated(metric: Metric) -> bool:
    """Return whether `metric` is a result of `calibrate_metric`."""
    if isinstance(metric.make_loss, MultiOutputLossFactory):
        metric = metric.make_loss.metrics[0]
    return isinstance(metric.loss, CalibratedLogLoss)


class _Sample(NamedTuple):
    """The labels and the predictions of one output."""

    labels: np.ndarray
    response: np.ndarray
    weights: np.ndarray  # they sum to 1
    response_method: str
    n_classes: int

    def fit_loss(self) -> CalibratedLogLoss:
        """Return the loss with the lowest mean on this sample."""
        is_proba = self.response_method == PREDICT_PROBA
        offsets = _PROBABILITY_OFFSETS if is_proba else _PROBABILITY_OFFSETS[:1]
        return min(map(self._fit_platt_scaling, offsets), key=self._average_loss)

    def is_miscalibrated(self, loss: CalibratedLogLoss) -> bool:
        """Return whether the fitted `loss` is much lower than that of the raw predictions."""
        priors = np.bincount(self.labels, self.weights)
        if self.response_method == PREDICT:  # the default metric is accuracy
            return bool((self.response[0] == self.labels) @ self.weights <= priors.max())
        calibrated_loss = self._average_loss(loss)
        offset = _PROBABILITY_OFFSETS[-1]
        raw = replace(loss, probability_offset=offset, slope=1, intercepts=(0,))
        excess_loss = self._average_loss(raw) - calibrated_loss
        gain = special.entr(priors).sum() - calibrated_loss
        deviance = 2 * excess_loss / (self.weights @ self.weights)
        is_significant = deviance > special.chdtri(self.n_classes + 1, _MISCALIBRATION_ALPHA)
        return bool(is_significant and excess_loss > _MAX_LOST_GAIN * gain)

    def _average_loss(self, loss: CalibratedLogLoss) -> float:
        return float(loss(self.labels[None], self.response) @ self.weights)

    def _fit_platt_scaling(self, probability_offset: float) -> CalibratedLogLoss:
        loss = CalibratedLogLoss(self.response_method, self.n_classes, probability_offset, 1, ())
        logits = loss.compute_logits(self.response)
        if len(logits) == 1:
            logits = np.vstack([np.zeros_like(logits), logits])
        # The median ignores the extreme margins of a class that a fold was not trained on.
        centers = np.median(logits, axis=1)
        deviations = logits - centers[:, None]
        magnitudes = np.abs(deviations[np.abs(deviations) > _MIN_LOGIT_DEVIATION])
        scale = np.median(magnitudes) if len(magnitudes) else 1
        deviations /= scale
        # Platt's smoothed labels keep the parameters finite if the classes are separable.
        smoothing = 1 / len(self.labels)
        labels = np.eye(self.n_classes)[:, self.labels] * (1 - smoothing)
        labels += smoothing / self.n_classes

        def compute_objective(params: np.ndarray) -> tuple[float, np.ndarray]:
            log_proba = special.log_softmax(params[0] * deviations + params[1:, None], axis=0)
            residuals = (np.exp(log_proba) - labels) * self.weights
            gradient = np.r_[(residuals * deviations).sum(), residuals.sum(axis=1)]
            return -(labels * log_proba).sum(axis=0) @ self.weights, gradient

        initial_params = np.r_[1, np.zeros(self.n_classes)]
        bounds = [(_MIN_SLOPE, None)] + [(None, None)] * self.n_classes
        params = optimize.minimize(compute_objective, initial_params, jac=True, bounds=bounds).x
        slope = params[0] / scale
        intercepts = params[1:] - slope * centers
        if self.n_classes == 2:
            intercepts = np.diff(intercepts)
        return replace(loss, slope=float(slope), intercepts=tuple(intercepts.tolist()))
