"""Define per-sample losses, the constants that minimize them, and inverse link functions.

A loss takes `y_true` of shape `(n_outputs, ...)` and a response of shape
`(n_outputs * width, ...)`; the package docstring describes this layout. The trailing axes
broadcast, and the result has their shape: it is averaged over outputs, but not over samples.
scikit-learn's public metrics return only the mean over samples, so they cannot be used here.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from permsel._data.targets.target import Target

type Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# The bounded log loss clips at the smallest nonzero probability of a forest of 100 trees, or at a
# tenth of the rarest class's frequency if that is lower.
_MAX_CLIP_PROBABILITY = 0.01
_CLIP_FREQUENCY_DIVISOR = 10
_SATURATION_TOLERANCE = 1e-12  # a probability this close to 0 or 1 counts as saturated
_MIN_LOG1P_ARGUMENT = 1e-6 - 1  # XGBoost clips its predictions at this value
_ROOT_TOLERANCE = 1e-12  # relative to the scale of the values
_MAX_ROOT_ITERATIONS = 2_000  # enough bisections to cross the whole range of float64
_MAX_EXPONENT = 700.0  # `exp` overflows float64 near 710


def squared_error(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    error = y_pred - y_true
    return _average_outputs(np.square(error, out=error))


def absolute_error(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return _average_outputs(np.abs(y_pred - y_true))


def huber_loss(y_true: np.ndarray, y_pred: np.ndarray, delta: float) -> np.ndarray:
    """Return half the squared error for errors up to `delta`, continued linearly beyond."""
    return _average_outputs(special.huber(delta, y_pred - y_true))


def pinball_loss(y_true: np.ndarray, y_pred: np.ndarray, alpha: ArrayLike = 0.5) -> np.ndarray:
    """Return the quantile loss. If `alpha` has several quantiles, `y_pred` has a row for each."""
    error = y_true - y_pred
    quantiles = _align_with_first_axis(alpha, y_pred.ndim)
    return _average_outputs(np.maximum(quantiles * error, (quantiles - 1) * error))


def expectile_loss(y_true: np.ndarray, y_pred: np.ndarray, alpha: ArrayLike = 0.5) -> np.ndarray:
    """Return the asymmetric squared error. `y_pred` has a row for each expectile in `alpha`."""
    error = y_true - y_pred
    expectiles = _align_with_first_axis(alpha, y_pred.ndim)
    return _average_outputs(np.where(error > 0, expectiles, 1 - expectiles) * np.square(error))


def normal_log_loss(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the negative normal log-likelihood. `y_pred` holds the mean and the variance."""
    mean, variance = y_pred
    return (np.log(2 * np.pi * variance) + np.square(y_true[0] - mean) / variance) / 2


def relative_error(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the absolute error divided by `max(|y_true|, 1)`, as in LightGBM and CatBoost."""
    return _average_outputs(np.abs(y_pred - y_true) / np.maximum(np.abs(y_true), 1))


def squared_relative_error(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the square of the error divided by `max(|y_true|, 1)`."""
    return _average_outputs(np.square((y_pred - y_true) / np.maximum(np.abs(y_true), 1)))


def squared_log_error(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the squared error of `log1p`, with `y_pred` clipped above -1 as in XGBoost."""
    return squared_error(np.log1p(y_true), np.log1p(np.maximum(y_pred, _MIN_LOG1P_ARGUMENT)))


def tweedie_deviance(y_true: np.ndarray, y_pred: np.ndarray, power: float = 0) -> np.ndarray:
    """Return the unit deviance, or NaN where `y_true` or `y_pred` is outside its domain."""
    if power == 0:
        return squared_error(y_true, y_pred)
    with np.errstate(all="ignore"):
        mean = np.where(y_pred > 0, y_pred, np.nan)
        if power == 1:
            half_deviance = special.xlogy(y_true, y_true / mean) - y_true + mean
        elif power == 2:
            half_deviance = np.log(mean / y_true) + y_true / mean - 1
        else:
            half_deviance = mean ** (2 - power) * (1 / (2 - power) - y_true / mean / (1 - power))
            half_deviance += np.maximum(y_true, 0) ** (2 - power) / ((1 - power) * (2 - power))
    return _average_outputs(2 * half_deviance)


def log_loss(
    y_true: np.ndarray, y_proba: np.ndarray, epsilon: float = _FLOAT64_EPSILON
) -> np.ndarray:
    """Return the log loss, with probabilities clipped to `[epsilon, 1 - epsilon]`.

    To match scikit-learn, pass the machine epsilon of the dtype that the model returns.
    """
    true_class_proba = _get_true_class_proba(y_true, y_proba)
    np.clip(true_class_proba, epsilon, 1 - epsilon, out=true_class_proba)
    return -_average_outputs(np.log(true_class_proba, out=true_class_proba))


def margin_log_loss(y_true: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return the log loss of `margins` as logits, for classifiers without `predict_proba`."""
    if _is_binary(y_true, margins):
        errors = (1 - 2 * y_true) * margins  # `np.logaddexp` takes three times as long
        return _average_outputs(np.maximum(errors, 0) + np.log1p(np.exp(-np.abs(errors))))
    return log_loss(y_true, softmax(margins))


def brier_score_loss(y_true: np.ndarray, y_proba: np.ndarray) -> np.ndarray:
    """Return the squared error of the probabilities, summed over classes unless they are binary."""
    if _is_binary(y_true, y_proba):
        return squared_error(y_true, y_proba)
    sum_of_squares = np.square(y_proba).sum(axis=0) / len(y_true)
    return sum_of_squares + _average_outputs(1 - 2 * _get_true_class_proba(y_true, y_proba))


def zero_one_loss(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return 1 for samples with a wrong label in any output, and 0 for the others."""
    return (y_pred != y_true).any(axis=0).astype(np.float64)


def make_log_losses(target: Target, y_proba: np.ndarray, epsilon: float) -> list[Loss]:
    """Return `[log loss]`, or `[bounded log loss, log loss]` if `y_proba` contains 0 or 1.

    The bounded loss is the surrogate for the significance test. A small forest occasionally gives
    a rare class probability 0. Each such sample has a log loss of 36, which dominates the variance.
    """
    exact_loss = partial(log_loss, epsilon=epsilon)
    class_counts = np.array(
        [np.bincount(labels, minlength=target.n_classes) for labels in target.y_encoded]
    )
    class_frequencies = class_counts / len(target.y)
    is_present = class_frequencies > 0
    if len(y_proba) == is_present.size:  # probability 0 is harmless for a class that is absent
        y_proba = y_proba[is_present.ravel()]
    if np.abs(y_proba - 0.5).max() < 0.5 - _SATURATION_TOLERANCE:
        return [exact_loss]
    return [make_bounded_log_loss(float(class_frequencies[is_present].min())), exact_loss]


def make_bounded_log_loss(min_class_frequency: float) -> Loss:
    """Return a log loss that is clipped tightly enough that no single sample dominates it."""
    epsilon = min(_MAX_CLIP_PROBABILITY, min_class_frequency / _CLIP_FREQUENCY_DIVISOR)
    return partial(log_loss, epsilon=epsilon)


def is_robust_loss(loss: Loss | None) -> bool:
    """Return whether `loss` limits the influence that an outlier in y has on the predictions."""
    return _get_loss_function(loss) in (
        absolute_error,
        pinball_loss,
        huber_loss,
        relative_error,
        squared_relative_error,
        squared_log_error,
    )


def compute_optimal_constants(
    loss: Loss | None, y: np.ndarray, sample_weight: np.ndarray | None
) -> list[float]:
    """Return the optimal constant for each of the `width` predictions that `loss` takes.

    `y` holds one output, with shape `(n_samples,)`.
    """
    if _get_loss_function(loss) is normal_log_loss:
        mean = np.average(y, weights=sample_weight)
        variance = np.average(np.square(y - mean), weights=sample_weight)
        return [mean, variance]
    if isinstance(loss, partial) and np.ndim(loss.keywords.get("alpha", 0)) > 0:
        return [
            compute_optimal_constant(partial(loss.func, alpha=alpha), y, sample_weight)
            for alpha in loss.keywords["alpha"]
        ]
    return [compute_optimal_constant(loss, y, sample_weight)]


def compute_optimal_constant(
    loss: Loss | None, y: np.ndarray, sample_weight: np.ndarray | None
) -> float:
    """Return the constant prediction that minimizes `loss` on `y` of shape `(n_samples,)`.

    This is the weighted mean for squared error, the deviances, and any unrecognized loss.
    """
    function = _get_loss_function(loss)
    params = loss.keywords if isinstance(loss, partial) else {}
    if function in (absolute_error, pinball_loss):
        return _compute_quantile(y, sample_weight, params.get("alpha", 0.5))
    if function is huber_loss:
        return _compute_huber_location(y, sample_weight, params["delta"])
    if function is expectile_loss and np.ptp(y) != 0:
        return _compute_expectile(y, sample_weight, params["alpha"])
    if function is squared_log_error:
        return float(np.expm1(np.average(np.log1p(y), weights=sample_weight)))
    if function in (relative_error, squared_relative_error):
        # A relative error is the absolute or squared error with other sample weights.
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        magnitudes = np.maximum(np.abs(y), 1)
        if function is relative_error:
            return compute_optimal_constant(absolute_error, y, weights / magnitudes)
        return compute_optimal_constant(squared_error, y, weights / magnitudes**2)
    return float(np.average(y, weights=sample_weight))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits` as a new array.

    `scipy.special.expit` takes 1.5 to 1.8 times as long on the typical 5,000 to 64,000 elements,
    and makes `measure_importance` 10% slower for a logistic regression.
    """
    denominator = np.minimum(-logits, _MAX_EXPONENT)
    np.exp(denominator, out=denominator)
    denominator += 1
    return np.reciprocal(denominator, out=denominator)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of `logits` over the first axis, which holds the classes."""
    return special.softmax(logits, axis=0)


def _compute_quantile(y: np.ndarray, sample_weight: np.ndarray | None, alpha: float) -> float:
    """Return the `alpha` quantile. NumPy supports weights only with "inverted_cdf"."""
    method: Literal["linear", "inverted_cdf"]
    method = "linear" if sample_weight is None else "inverted_cdf"
    return float(np.quantile(y, alpha, weights=sample_weight, method=method))


def _compute_expectile(y: np.ndarray, sample_weight: np.ndarray | None, alpha: float) -> float:
    """Find the root of the mean expectile loss's gradient. `y` must not be constant."""

    def compute_negative_gradient(location: float) -> float:
        asymmetric_weights = np.where(y > location, alpha, 1 - alpha)
        return np.average(asymmetric_weights * (y - location), weights=sample_weight)

    tolerance = _ROOT_TOLERANCE * np.ptp(y)
    return optimize.brentq(compute_negative_gradient, y.min(), y.max(), xtol=tolerance)


def _compute_huber_location(y: np.ndarray, sample_weight: np.ndarray | None, delta: float) -> float:
    """Find the root of the mean Huber loss's gradient."""

    def compute_negative_gradient(location: float) -> float:
        return np.average(np.clip(y - location, -delta, delta), weights=sample_weight)

    tolerance = _ROOT_TOLERANCE * delta
    return optimize.brentq(
        compute_negative_gradient, y.min(), y.max(), xtol=tolerance, maxiter=_MAX_ROOT_ITERATIONS
    )


def _get_loss_function(loss: Loss | None) -> Loss | None:
    """Return `loss` without the parameters that `functools.partial` has bound to it."""
    return loss.func if isinstance(loss, partial) else loss


def _is_binary(y_true: np.ndarray, response: np.ndarray) -> bool:
    """Return whether the probabilities or margins in `response` have one row per output."""
    return len(response) == len(y_true)


def _get_true_class_proba(y_true: np.ndarray, y_proba: np.ndarray) -> np.ndarray:
    """Return the probability of the true class as a new array of shape `(n_outputs, ...)`."""
    if _is_binary(y_true, y_proba):
        difference = (1.0 - y_true) - y_proba
        return np.abs(difference, out=difference)
    proba_by_output = y_proba.reshape(len(y_true), -1, *y_proba.shape[1:])
    return np.take_along_axis(proba_by_output, y_true[:, None], axis=1)[:, 0]


def _align_with_first_axis(values: ArrayLike, ndim: int) -> np.ndarray:
    """Reshape a scalar or vector to broadcast along the first of `ndim` axes."""
    return np.reshape(values, (-1,) + (1,) * (ndim - 1))


def _average_outputs(losses: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, without a copy if there is a single output."""
    return losses[0] if len(losses) == 1 else losses.mean(axis=0)
