"""Apply the activation functions of first-layer models, which dominate their prediction time.

NumPy's float64 `exp` and `tanh` are fast only on processors with AVX-512, so both are implemented
here as loops that the compiler vectorizes on any processor. The table has NumPy's run time divided
by that of this module, on 40,000 to 1,300,000 elements (NumPy 2.5, one Xeon, with AVX-512 disabled
for the first column).

| function | AVX2       | AVX-512    |
|----------|------------|------------|
| exp      | 2.6 to 3.6 | 0.7 to 0.8 |
| tanh     | 3.9 to 4.2 | 0.7 to 0.8 |
"""

import math
from collections.abc import Callable

import numpy as np

from permsel._utils.jit import jit_kernel

type Activation = Callable[[np.ndarray], np.ndarray]

MIN_EXPONENT = -300.0
# exp(x) is the Taylor polynomial of exp(x / 2**_N_SQUARINGS), squared _N_SQUARINGS times. For
# x >= MIN_EXPONENT, the truncation error at this degree is below the float64 rounding error.
_N_SQUARINGS = 10
_TAYLOR_DEGREE = 12  # a multiple of 4, because the Horner loop is unrolled four times
_TAYLOR_COEFFICIENTS = np.array(
    [1 / math.factorial(k) / 2.0 ** (_N_SQUARINGS * k) for k in range(_TAYLOR_DEGREE, -1, -1)]
)
_EXP_CHUNK_SIZE = 512  # fits the L1 cache


def apply_relu(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0)


def apply_cube(values: np.ndarray) -> np.ndarray:
    """Compute `values ** 3`, for which NumPy takes 7 times as long, or 30 and more if negative."""
    return values * values * values


def apply_power(degree: float, values: np.ndarray) -> np.ndarray:
    """Compute `values ** degree`, by repeated multiplication if `degree` is an integer.

    For degrees 4 and 5, NumPy takes 3 times as long, or 40 times if half the values are negative.
    """
    if degree > 2 and degree % 1 == 0:
        return values * apply_power(degree - 1, values)
    return values**degree


def apply_exponential_decay(distances: np.ndarray) -> np.ndarray:
    return np.exp(-distances)


def apply_tanh(values: np.ndarray) -> np.ndarray:
    """Compute the hyperbolic tangent with an absolute error below 1e-12."""
    return _compute_flat_tanh(values.ravel()).reshape(values.shape)


@jit_kernel
def exponentiate_in_place(values: np.ndarray) -> None:
    """Overwrite the 1-D array `values` with its exponential, with a relative error below 1e-12.

    All elements must be in `[MIN_EXPONENT, 0]`.
    """
    polynomial = np.empty(_EXP_CHUNK_SIZE)
    for start in range(0, len(values), _EXP_CHUNK_SIZE):
        x = values[start : start + _EXP_CHUNK_SIZE]
        for i in range(len(x)):
            polynomial[i] = _TAYLOR_COEFFICIENTS[0]
        for k in range(1, len(_TAYLOR_COEFFICIENTS), 4):
            a = _TAYLOR_COEFFICIENTS[k]
            b = _TAYLOR_COEFFICIENTS[k + 1]
            c = _TAYLOR_COEFFICIENTS[k + 2]
            d = _TAYLOR_COEFFICIENTS[k + 3]
            for i in range(len(x)):
                polynomial[i] = (((polynomial[i] * x[i] + a) * x[i] + b) * x[i] + c) * x[i] + d
        for i in range(len(x)):
            power = polynomial[i]
            for _ in range(_N_SQUARINGS):
                power *= power
            x[i] = power


@jit_kernel
def _compute_flat_tanh(values: np.ndarray) -> np.ndarray:
    """Compute tanh(x) = sign(x) (1 - e) / (1 + e), with e = exp(-2 |x|), for a 1-D array."""
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = max(-2 * abs(values[i]), MIN_EXPONENT)
    exponentiate_in_place(result)
    for i in range(len(values)):
        result[i] = math.copysign((1 - result[i]) / (1 + result[i]), values[i])
    return result
