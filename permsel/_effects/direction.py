"""Name the direction of a partial dependence curve, where the folds agree on it."""

import numpy as np

INCREASING = "increasing"
DECREASING = "decreasing"
NON_MONOTONIC = "non-monotonic"

# A curve is monotonic if it moves against its direction by at most the first fraction of what it
# moves with it, and non-monotonic from the second. In between, no direction is stated.
_MAX_MONOTONIC_RATIO = 0.25
_MIN_NON_MONOTONIC_RATIO = 0.5
# The folds share most training rows, so their spread understates the error of a move.
_MIN_FOLD_DEVIATIONS = 3
_MIN_AGREEING_FRACTION = 0.8
_MIN_SMOOTHED_VALUES = 10  # a shorter grid holds levels, each with many rows


def find_direction(fold_curves: np.ndarray) -> str:
    """Return the direction that all responses share, or else "".

    `fold_curves` has the shape (n_folds, n_responses, n_values).
    """
    directions = {_find_curve_direction(curves) for curves in fold_curves.swapaxes(0, 1)}
    return directions.pop() if len(directions) == 1 else ""


def _find_curve_direction(curves: np.ndarray) -> str:
    # A weighted mean of neighbors removes the spikes that a tree fits to a few rows.
    if curves.shape[1] >= _MIN_SMOOTHED_VALUES:
        curves = (curves[:, :-2] + 2 * curves[:, 1:-1] + curves[:, 2:]) / 4
    rises = _measure_largest_rise(curves)
    falls = _measure_largest_rise(-curves)
    direction = INCREASING
    if falls.mean() > rises.mean():
        rises, falls = falls, rises
        direction = DECREASING
    if np.mean(rises > 0) < _MIN_AGREEING_FRACTION:
        return ""
    if falls.mean() <= _MAX_MONOTONIC_RATIO * rises.mean():
        return direction
    is_clear = falls.mean() > max(
        _MIN_NON_MONOTONIC_RATIO * rises.mean(), _MIN_FOLD_DEVIATIONS * falls.std()
    )
    return NON_MONOTONIC if is_clear else ""


def _measure_largest_rise(curves: np.ndarray) -> np.ndarray:
    """Return each fold's change between the two values at which the mean curve rises most."""
    mean = curves.mean(axis=0)
    stop = int(np.argmax(mean - np.minimum.accumulate(mean)))
    start = int(np.argmin(mean[: stop + 1]))
    return curves[:, stop] - curves[:, start]
