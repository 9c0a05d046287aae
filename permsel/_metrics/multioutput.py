"""Score a multi-output target by the mean of one loss per output, skipping missing values of y."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from permsel._data.splits.holdout import Holdout
from permsel._data.targets.target import Target
from permsel._metrics.base import (
    Metric,
    complement_loss,
    compute_weighted_variance,
)
from permsel._metrics.losses import (
    Loss,
    compute_optimal_constant,
    log_loss,
    make_bounded_log_loss,
    squared_error,
)
from permsel._metrics.responses import PREDICT, get_output_slice


@dataclass(frozen=True)
class OutputLoss:
    """The loss of one output, computed from `y_true` and the response for all outputs.

    Samples for which this output is missing have loss 0.
    """

    loss: Loss
    output_index: int
    response_slice: slice  # this output's part of the response's first axis
    factor: float
    has_missing_values: bool

    def __call__(self, y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        y_output = y_true[self.output_index, None]
        output_response = response[self.response_slice]
        # A missing class label is encoded as -1, and a missing continuous value as NaN.
        is_observed = y_output >= 0 if y_output.dtype.kind == "i" else ~np.isnan(y_output)
        if is_observed.all():
            return self.factor * self.loss(y_output, output_response)
        losses = self.loss(np.where(is_observed, y_output, 0), output_response)
        return np.where(is_observed[0], self.factor * losses, 0)


@dataclass(frozen=True)
class ConstantLoss:
    """The loss of an output that cannot be scored on a holdout."""

    value: float

    def __call__(self, y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        return np.full(response.shape[1:], self.value)


@dataclass(frozen=True)
class MeanOutputLoss:
    """The mean of the losses of all outputs."""

    output_losses: Sequence[Loss]

    def __call__(self, y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        total = sum((loss(y_true, response) for loss in self.output_losses), np.zeros(1))
        return total / len(self.output_losses)


@dataclass(frozen=True)
class MultiOutputLossFactory:
    """The `make_loss` of a multi-output metric: it builds the `MeanOutputLoss` for a holdout."""

    metrics: Sequence[Metric]  # one per output
    # The divisor of each output's loss. None uses the variance on the holdout, as R² does.
    loss_scales: Sequence[float] | None

    def __call__(self, holdout: Holdout) -> MeanOutputLoss:
        n_outputs = len(self.metrics)
        return MeanOutputLoss([self._make_output_loss(holdout, i) for i in range(n_outputs)])

    def _make_output_loss(self, holdout: Holdout, output_index: int) -> Loss:
        """Return a loss whose mean over all samples is the scaled mean over the observed ones."""
        metric = self.metrics[output_index]
        loss_scale = None if self.loss_scales is None else self.loss_scales[output_index]
        is_observed = holdout.target.get_observed_mask(output_index)
        observed_weight = float(holdout.weights @ is_observed)
        y_observed = holdout.target.y_encoded[output_index, is_observed]

        requires_variation = metric.is_rank_based or loss_scale is None
        if observed_weight == 0 or (requires_variation and np.ptp(y_observed) == 0):
            # Use the loss of a dummy model: an AUC of 0.5, or a scaled loss of 1.
            return ConstantLoss(0.5 if metric.is_rank_based else 1.0)

        output_holdout = copy(holdout)
        output_holdout.target = holdout.target.select_output(output_index, filled=True)
        output_holdout.weights = holdout.weights * is_observed / observed_weight
        if not loss_scale:
            y_filled = output_holdout.target.y_encoded[0]
            loss_scale = float(compute_weighted_variance(y_filled, output_holdout.weights))
        return OutputLoss(
            loss=metric.resolve_loss(output_holdout),
            output_index=output_index,
            response_slice=get_output_slice(holdout.target, output_index, metric.response_method),
            factor=1 / (loss_scale * observed_weight),
            has_missing_values=not is_observed.all(),
        )


def make_averaged_metric(metric: Metric, target: Target) -> Metric:
    """Return the unweighted mean of the built-in `metric` over the outputs of `target`."""
    n_outputs = len(target.y_encoded)
    output_metrics = [metric] * n_outputs
    if metric.name == "r2":
        return Metric(
            name="r2",
            response_method=PREDICT,
            loss_to_score=complement_loss,
            make_loss=MultiOutputLossFactory(output_metrics, loss_scales=None),
        )
    return Metric(
        name=metric.name,
        response_method=metric.response_method,
        loss_to_score=metric.loss_to_score,
        make_loss=MultiOutputLossFactory(output_metrics, loss_scales=[1.0] * n_outputs),
        is_rank_based=metric.is_rank_based,
    )


def make_scaled_metric(output_metrics: Sequence[Metric], target: Target) -> Metric:
    """Return the mean over outputs of each loss divided by a dummy model's loss on `target`."""
    loss_metrics = []
    loss_scales = []
    for output_index, metric in enumerate(output_metrics):
        observed_rows = np.flatnonzero(target.get_observed_mask(output_index))
        output_target = target.select_output(output_index).take(observed_rows)
        loss, dummy_loss = _resolve_loss_and_dummy_loss(metric, output_target)
        loss_metrics.append(Metric(metric.name, metric.response_method, loss))
        is_constant = np.ptp(output_target.y_encoded) == 0
        loss_scales.append(1.0 if is_constant else dummy_loss)
    return Metric(
        name="neg_mean_scaled_loss",
        response_method=output_metrics[0].response_method,
        make_loss=MultiOutputLossFactory(loss_metrics, loss_scales),
    )


def get_output_losses(loss: Loss) -> Sequence[Loss]:
    """Return the per-output losses that `loss` averages, if it is a `MeanOutputLoss`."""
    return loss.output_losses if isinstance(loss, MeanOutputLoss) else ()


def get_squared_error_factors(loss: Loss, n_outputs: int) -> np.ndarray | None:
    """Express `loss` as a linear combination of the outputs' squared errors.

    Return the coefficients, with shape `(n_outputs,)`, or None if `loss` has another form.
    """
    if loss is squared_error:
        return np.full(n_outputs, 1 / n_outputs)
    if isinstance(loss, OutputLoss):
        if loss.loss is not squared_error or loss.has_missing_values:
            return None
        return np.where(np.arange(n_outputs) == loss.output_index, loss.factor, 0.0)
    if isinstance(loss, MeanOutputLoss):
        factors_by_output = [
            get_squared_error_factors(output_loss, n_outputs) for output_loss in loss.output_losses
        ]
        if all(factors is not None for factors in factors_by_output):
            return np.array(factors_by_output).mean(axis=0)
    return None


def _resolve_loss_and_dummy_loss(metric: Metric, target: Target) -> tuple[Loss, float]:
    """Return the loss for a single output without missing values, and a dummy model's mean loss.

    Log loss is replaced by its bounded form.
    """
    loss = metric.loss
    assert loss is not None
    y_true = target.y_encoded
    if not target.classes:
        dummy_prediction = np.full((1, 1), compute_optimal_constant(loss, y_true[0], None))
        return loss, float(loss(y_true, dummy_prediction).mean())

    class_frequencies = np.bincount(y_true[0]) / y_true.size
    class_frequencies = class_frequencies[class_frequencies > 0]
    if loss is log_loss:
        loss = make_bounded_log_loss(class_frequencies.min())
    if metric.response_method == PREDICT:
        error_rate = 1 - class_frequencies.max()
        return loss, float(error_rate)
    entropy = -class_frequencies @ np.log(class_frequencies)
    return loss, float(entropy)
