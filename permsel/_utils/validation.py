"""Validate the parameters that `PermutationSelector` and `measure_importance` share."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_MAX_SEED = 2**31 - 1  # A seed must fit a signed 32-bit integer.


def check_param(is_valid: object, name: str, value: object, expected: str) -> None:
    """Raise `ValueError("NAME must be EXPECTED, not VALUE.")` unless `is_valid` is truthy."""
    if not is_valid:
        raise ValueError(f"{name} must be {expected}, not {value!r}.")


def check_option(name: str, value: object, options: tuple[object, ...]) -> None:
    """Check that `value` is one of `options`, which are strings, booleans or None."""
    # The type check rejects 0 and 1, which equal booleans, and arrays, which break `in`.
    is_valid = isinstance(value, str | bool | np.bool_ | None) and value in options
    check_param(is_valid, name, value, f"one of {options}")


def check_model(estimator: Any) -> None:
    """Check that `estimator` is an instance, not a class, and has a `predict` method."""
    # An unfitted stacking estimator hides `predict` on the instance, but not on the class.
    has_predict = hasattr(estimator, "predict") or hasattr(type(estimator), "predict")
    is_valid = has_predict and not isinstance(estimator, type)
    check_param(is_valid, "estimator", estimator, "an estimator instance with a predict method")


def is_count(value: object, minimum: int) -> bool:
    """Return whether `value` is an integer of at least `minimum`, and not a boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def is_number(value: object) -> bool:
    """Return whether `value` is a real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)


def is_fraction(value: Any) -> bool:
    """Return whether `value` is a number in (0, 1] of a non-integer type: 1.0 is, and 1 is not."""
    return is_number(value) and not isinstance(value, Integral) and 0 < value <= 1


def has_splits(cv: object) -> bool:
    """Return whether `cv` is a splitter or an iterable of splits."""
    return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))


def draw_seed(random_state: Any) -> int:
    """Convert `random_state` to an integer seed, without using NumPy's global generator."""
    if random_state is None:
        random_state = np.random.RandomState()
    is_integer = is_count(random_state, 0)
    check_param(
        is_integer or isinstance(random_state, np.random.RandomState),
        "random_state",
        random_state,
        "None, a RandomState or a non-negative integer",
    )
    if is_integer and random_state <= _MAX_SEED:
        return int(random_state)
    return int(check_random_state(random_state).randint(_MAX_SEED))
