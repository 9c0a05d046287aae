"""Define the types and helpers that all parsers share."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

# Maps raw predictions, of shape (n_outputs, ...), to predictions or probabilities.
type Link = Callable[[np.ndarray], np.ndarray]

# The degrees of freedom that trees spend on an ordered column. A column's splits are too strongly
# correlated to count separately, so the value is set by the calibration benchmark.
FLEXIBLE_MODEL_DF = 12


class UnsupportedModelError(Exception):
    """Signal that a model cannot be evaluated from its parameters, so it must be called.

    The message is a lowercase clause without a period. The caller embeds it in a sentence that
    gives the remedy.
    """


def identity_link(raw: np.ndarray) -> np.ndarray:
    return raw


def to_dense_float64(matrix: np.ndarray | sparse.sparray | sparse.spmatrix) -> np.ndarray:
    if isinstance(matrix, sparse.sparray | sparse.spmatrix):
        matrix = matrix.toarray()
    return np.asarray(matrix, dtype=np.float64)


def add_intercepts(intercepts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add `intercepts`, of shape `(n_outputs,)`, to `values`, of shape `(n_outputs, ...)`."""
    return values + intercepts.reshape(-1, *[1] * (values.ndim - 1))
