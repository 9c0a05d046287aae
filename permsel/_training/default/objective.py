"""Training objectives of the default model, with their gradients and Hessians."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import lightgbm
import numpy as np
from scipy.special import logit

from permsel._data.samples.dataset import Dataset
from permsel._data.targets.target import SURVIVAL
from permsel._metrics import losses
from permsel._metrics.losses import Loss, compute_optimal_constant, sigmoid, softmax
from permsel._metrics.outliers import compute_robust_scale
from permsel._metrics.registry import (
    ABSOLUTE_ERROR,
    GAMMA_DEVIANCE,
    HUBER_NAME,
    PINBALL_NAME,
    POISSON_DEVIANCE,
    SQUARED_ERROR,
    MetricSpec,
)
from permsel._predictors.base import Link, identity_link
from permsel._training.default.hyperparameters import L2_REGULARIZATION, LightGBMParams

_TWEEDIE_POWERS = {POISSON_DEVIANCE.name: 1.0, GAMMA_DEVIANCE.name: 2.0}
_MAX_ROBUST_LABEL = 1e9  # beyond this, a step's improvement is lost to rounding in the total loss
_MIN_TWEEDIE_LABEL = 1e-12  # LightGBM refuses training labels that are all 0
_MAX_LOG_STEP = 4.0  # of a leaf value; Newton's step overshoots on large labels
_MIN_PROBABILITY = 1e-12  # keeps the log-odds finite, also for a class without training rows
_MIN_RELATIVE_PREDICTION = 1e-3  # of the lowest positive y; a deviance needs positive predictions
_SPREAD_FACTOR = 1.5  # below the normal distribution's 1.86 at the median, for shorter steps
_MIN_RESIDUAL_SCALE = 1e-3  # of labels that are scaled to about 1


class WeightedRows(NamedTuple):
    """Row indices and their sample weights."""

    indices: np.ndarray
    weights: np.ndarray


class CustomCallbacks(NamedTuple):
    """LightGBM's `fobj` and `feval`. None selects the built-in function."""

    objective: Callable[[np.ndarray, lightgbm.Dataset], tuple[np.ndarray, np.ndarray]] | None = None
    metric: Callable[[np.ndarray, lightgbm.Dataset], tuple[str, float, bool]] | None = None


@dataclass(frozen=True)
class Objective:
    """A training loss, and the LightGBM parameters that select it.

    LightGBM stores labels as float32 and treats tiny values as zero, so the model is trained on
    `labels`, which are scaled to about 1, and `link(raw)` predicts those. The prediction of y is
    `target_link(raw * scale + center)`. Raw predictions and derivatives have the shape
    (n_raw_outputs, n_rows).
    """

    params: LightGBMParams
    labels: np.ndarray
    loss: Loss = losses.squared_error  # of `link(raw)`
    link: Link = identity_link
    center: float = 0.0
    scale: float = 1.0
    variance_power: float = 0.0  # the variance is proportional to this power of the mean
    min_prediction: float | None = None

    @property
    def n_raw_outputs(self) -> int:
        return self.params.get("num_class", 1)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the raw predictions are logarithms or log-odds."""
        return self.link is not identity_link

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance of the labels has a scale that the predictions do not determine."""
        return self.link not in (sigmoid, softmax)

    @property
    def target_link(self) -> Link:
        if self.min_prediction is None:
            return self.link
        return partial(np.maximum, self.min_prediction)

    def make_callbacks(self, train: WeightedRows, validation: WeightedRows) -> CustomCallbacks:
        return CustomCallbacks()

    def invert_link(self, predictions: np.ndarray) -> np.ndarray:
        """Return the raw outputs that correspond to predictions of the labels."""
        if self.link is identity_link:
            return predictions
        if self.link is sigmoid:
            return logit(predictions.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        return np.log(predictions.clip(_MIN_PROBABILITY))

    def compute_intercept(self, rows: WeightedRows) -> np.ndarray:
        """Return the constant raw outputs that minimize the loss on `rows`."""
        constants = [
            compute_optimal_constant(self.loss, labels, rows.weights)
            for labels in self._get_output_labels(rows)
        ]
        return self.invert_link(np.array(constants))

    def compute_loss(self, raw: np.ndarray, rows: WeightedRows) -> float:
        """Return the weighted sum of the losses of `rows`, which may be infinite or NaN."""
        with np.errstate(all="ignore"):
            row_losses = self.loss(self.labels[None, rows.indices], self.link(raw))
            return float((row_losses * rows.weights).sum())

    def compute_derivatives(
        self, raw: np.ndarray, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative gradients and the Hessians of the loss, without the row weights."""
        predictions = self.link(raw)
        residuals = self._get_output_labels(rows) - predictions
        if self.link is identity_link:
            return residuals, np.ones_like(raw)
        if self.link is sigmoid:
            return residuals, predictions * (1 - predictions)
        if self.link is softmax:  # as in LightGBM, the factor allows for updating all classes
            return residuals, predictions * (1 - predictions) * len(raw) / (len(raw) - 1)
        factors = predictions ** (1 - self.variance_power)
        return residuals * factors, predictions * factors

    def _get_output_labels(self, rows: WeightedRows) -> np.ndarray:
        """Return the label of each raw output: an indicator per class, if there are several."""
        labels = self.labels[None, rows.indices]
        if self.link is softmax:
            return 1.0 * (labels == np.arange(self.n_raw_outputs)[:, None])
        return labels


class QuantileObjective(Objective):
    """The pinball loss of the quantile `params["alpha"]`."""

    def compute_derivatives(
        self, raw: np.ndarray, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        # The expected Hessian is the density of the residuals at 0. This approximates it for a
        # normal distribution.
        alpha = self.params["alpha"]
        residuals = self._get_output_labels(rows) - raw
        spread = max(float(np.median(np.abs(residuals))), _MIN_RESIDUAL_SCALE)
        density = np.sqrt(alpha * (1 - alpha)) / (_SPREAD_FACTOR * spread)
        return (residuals > 0) * alpha + (residuals < 0) * (alpha - 1), np.full_like(raw, density)


class HuberObjective(Objective):
    """The Huber loss, with labels in units of its `delta`."""

    def compute_derivatives(
        self, raw: np.ndarray, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        # The true Hessian is 0 beyond delta, so use that of iteratively reweighted least squares.
        residuals = self._get_output_labels(rows) - raw
        hessians = 1 / np.maximum(np.abs(residuals), 1)
        return residuals * hessians, hessians


class CoxObjective(Objective):
    """The Cox partial likelihood with Breslow's ties.

    The labels are the ranks of the times, negated for censored rows.
    """

    is_logarithmic = True
    has_dispersion = False

    def make_callbacks(self, train: WeightedRows, validation: WeightedRows) -> CustomCallbacks:
        def compute_gradients(
            raw: np.ndarray, _: lightgbm.Dataset
        ) -> tuple[np.ndarray, np.ndarray]:
            negative_gradients, hessians = self.compute_derivatives(raw[None], train)
            return -train.weights * negative_gradients[0], train.weights * hessians[0]

        def compute_metric(raw: np.ndarray, _: lightgbm.Dataset) -> tuple[str, float, bool]:
            return "cox", self.compute_loss(raw[None], validation), False

        return CustomCallbacks(compute_gradients, compute_metric)

    def compute_intercept(self, rows: WeightedRows) -> np.ndarray:
        return np.zeros(1)

    def compute_loss(self, raw: np.ndarray, rows: WeightedRows) -> float:
        hazards, time_ranks, risk_set_hazards = self._compute_risk_sets(raw[0], rows)
        with np.errstate(all="ignore"):
            row_losses = rows.weights * np.log(risk_set_hazards[time_ranks] / hazards)
        return float(row_losses[self.labels[rows.indices] > 0].sum())

    def compute_derivatives(
        self, raw: np.ndarray, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        hazards, time_ranks, risk_set_hazards = self._compute_risk_sets(raw[0], rows)
        has_event = self.labels[rows.indices] > 0
        baseline_hazards = np.bincount(time_ranks, rows.weights * has_event) / risk_set_hazards
        expected_events = hazards * np.cumsum(baseline_hazards)[time_ranks]
        return (has_event - expected_events)[None], expected_events[None]

    def _compute_risk_sets(
        self, raw: np.ndarray, rows: WeightedRows
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's relative hazard and time rank, and the hazard at risk at each rank."""
        hazards = np.exp(raw - raw.max())
        time_ranks = np.abs(self.labels[rows.indices]).astype(np.intp)
        hazard_by_rank = np.bincount(time_ranks, rows.weights * hazards)
        return hazards, time_ranks, np.cumsum(hazard_by_rank[::-1])[::-1]


def make_objective(data: Dataset, loss: MetricSpec, is_bounded: bool = False) -> Objective:
    """Return the objective of a single-output target. Only regression depends on `loss`.

    With `is_bounded`, the predictions suit a scorer whose domain is unknown.
    """
    target = data.target
    y = target.y_encoded[0]
    if target.task == SURVIVAL:
        return CoxObjective({"objective": "none", "metric": "None"}, y)
    if target.n_classes > 2:
        params = {"objective": "multiclass", "num_class": target.n_classes}
        return Objective(params, y, losses.log_loss, softmax)
    if target.classes:
        return Objective({"objective": "binary"}, y, losses.log_loss, sigmoid)
    if target.queries is not None:  # only differences within a query matter
        query_means = np.bincount(target.queries, y) / np.bincount(target.queries)
        return _make_identity_objective(y - query_means[target.queries], None, SQUARED_ERROR)

    power = loss.params.get("power", _TWEEDIE_POWERS.get(loss.name, 0))
    if 1 <= power <= 2 and y.mean() > 0:
        return _make_tweedie_objective(y, data.sample_weight, power)
    objective = _make_identity_objective(y, data.sample_weight, loss)
    return replace(objective, min_prediction=_find_min_prediction(y) if is_bounded else None)


def _find_min_prediction(y: np.ndarray) -> float | None:
    """Return a bound within the domain of each logarithmic error or deviance that accepts y."""
    min_value = float(y.min())
    if min_value <= -1:
        return None
    if min_value >= 0 and y.any():
        return _MIN_RELATIVE_PREDICTION * float(y[y > 0].min())
    return min_value


def _make_identity_objective(
    y: np.ndarray, sample_weight: np.ndarray | None, loss: MetricSpec
) -> Objective:
    if loss.name == HUBER_NAME:
        params = {"objective": "huber", "alpha": 1.0}
        delta = loss.params["delta"]
        center = compute_optimal_constant(partial(losses.huber_loss, delta=delta), y, sample_weight)
        labels = _standardize_and_clip(y, center, delta)
        label_loss = partial(losses.huber_loss, delta=1.0)
        return HuberObjective(params, labels, label_loss, center=center, scale=delta)

    center = float(np.median(y))
    if loss.name in (ABSOLUTE_ERROR.name, PINBALL_NAME):
        alpha = loss.params.get("alpha", 0.5)
        params = {"objective": "quantile", "alpha": alpha}
        scale = compute_robust_scale(y) or 1.0
        labels = _standardize_and_clip(y, center, scale)
        label_loss = partial(losses.pinball_loss, alpha=alpha)
        return QuantileObjective(params, labels, label_loss, center=center, scale=scale)

    scale = float(np.ptp(y)) or 1.0
    return Objective({"objective": "regression"}, (y - center) / scale, center=center, scale=scale)


def _make_tweedie_objective(
    y: np.ndarray, sample_weight: np.ndarray | None, power: float
) -> Objective:
    # Rows of a zero-inflated target carry less information, so they need more regularization.
    dispersion = 1 / np.average(y > 0, weights=sample_weight)
    params: LightGBMParams = {"objective": "gamma"}
    if power != 2:
        params = {"objective": "tweedie", "tweedie_variance_power": power}
    params |= {"max_delta_step": _MAX_LOG_STEP, "lambda_l2": L2_REGULARIZATION * dispersion}
    mean = float(np.average(y, weights=sample_weight))
    labels = np.maximum(y / mean, _MIN_TWEEDIE_LABEL)
    loss = partial(losses.tweedie_deviance, power=power)
    return Objective(params, labels, loss, np.exp, center=np.log(mean), variance_power=power)


def _standardize_and_clip(y: np.ndarray, center: float, scale: float) -> np.ndarray:
    """Scale labels for a robust loss, whose gradient does not depend on an outlier's size."""
    return np.clip((y - center) / scale, -_MAX_ROBUST_LABEL, _MAX_ROBUST_LABEL)
