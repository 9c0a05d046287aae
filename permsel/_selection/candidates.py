"""Choose the features of a wide table that the additive surrogate covers."""

import math

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._selection.numerics import standardize_rows
from permsel._utils.chunking import split_into_chunks

_N_CANDIDATES = 60  # the search holds a subset in the bits of one integer
# Besides the best ranked features, there are those that correlate most with the predictions, which
# may be proxies; and those of a linear forward selection, which cover what the others share.
_N_PROXY_FEATURES = 12
_N_FORWARD_FEATURES = 14
_MAX_FORWARD_POOL = 500
_MAX_ROWS = 500
_MAX_CHUNK_COLUMNS = 4096
_MIN_RESIDUAL_VARIANCE = 1e-9


def select_candidates(
    table: Table, features: FeatureGrouping, targets: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return sorted feature indices. `order` has all, best first, and `targets` the predictions."""
    if len(order) <= _N_CANDIDATES:
        return np.sort(order)
    rows = np.arange(0, table.n_rows, math.ceil(table.n_rows / _MAX_ROWS))
    sample = table.take(rows)
    targets = targets[:, rows]

    associations = np.zeros(features.n_features)
    for columns in split_into_chunks(np.arange(table.n_columns), _MAX_CHUNK_COLUMNS):
        covariances = standardize_rows(sample.get_encoded_columns(columns)) @ targets.T
        column_associations = np.square(covariances).sum(axis=1)
        np.maximum.at(associations, features.feature_of_column[columns], column_associations)
    others = order[_N_CANDIDATES - _N_PROXY_FEATURES - _N_FORWARD_FEATURES :]
    proxies = others[np.argsort(-associations[others], kind="stable")[:_N_PROXY_FEATURES]]

    pool = order[:_MAX_FORWARD_POOL]
    vectors = standardize_rows(sample.get_encoded_columns(features.get_first_columns(pool)))
    complements = pool[_select_linear_forward(vectors, targets)]
    return np.sort(list(dict.fromkeys([*proxies, *complements, *order]))[:_N_CANDIDATES])


def _select_linear_forward(vectors: np.ndarray, targets: np.ndarray) -> list[int]:
    """Return the indices of the `vectors` that a least-squares forward selection adds first."""
    indices = []
    for _ in range(_N_FORWARD_FEATURES):
        norms = np.square(vectors).sum(axis=1) + _MIN_RESIDUAL_VARIANCE * vectors.shape[1]
        best = int(np.argmax(np.square(vectors @ targets.T).sum(axis=1) / norms))
        indices.append(best)
        vectors = vectors - np.outer(vectors @ vectors[best] / norms[best], vectors[best])
    return indices
