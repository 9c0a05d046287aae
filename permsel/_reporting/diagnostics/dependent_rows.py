"""Detect rows that depend on each other without being duplicates.

A model recognizes a test row's relatives among its training rows through any column that they
share, so noise features look significant. Both checks read only the columns that are significant.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import rankdata

from permsel._data.samples.dataset import Dataset

_MAX_COLUMNS = 30
_MAX_ROWS = 20_000
_MIN_DISTINCT_VALUES = 30  # a column with fewer describes a row, but cannot identify it

_N_PROBE_ROWS = 100  # per class
_N_NEIGHBORS = 12
_MIN_DIMENSIONS = 3  # in a plane, rounded values are often collinear by chance
_MAX_COLLINEAR_COSINE = -1 + 1e-9
# A class counts as interpolated if this fraction of its rows is, and another class has under a
# tenth of that. Columns that are functions of each other would affect all classes.
_MIN_INTERPOLATED_FRACTION = 0.2

_MIN_ROWS_PER_ENTITY = 2  # on average
# The correlation of y between rows of one entity must exceed that between the rows of adjacent
# values by this much, and by this many standard errors. A real effect of a column is smooth.
_MIN_EXCESS_CORRELATION = 0.2
_MIN_EXCESS_Z_SCORE = 4


class Entities(NamedTuple):
    """Sets of rows that two columns both identify."""

    columns: list[int]
    n_entities: int


def find_interpolated_class(data: Dataset, columns: np.ndarray) -> object:
    """Return a class whose rows often lie on a segment between two others, or else None."""
    if len(data.target.classes) != 1:
        return None
    rows = _sample_rows(data)
    values = data.table.get_encoded_columns(columns[:_MAX_COLUMNS])[:, rows]
    is_continuous = [
        np.isfinite(column).all() and 2 * len(pd.unique(column)) > len(column) for column in values
    ]
    if sum(is_continuous) < _MIN_DIMENSIONS:
        return None

    points = values[is_continuous]
    points = (points / np.ptp(points, axis=1, keepdims=True)).T
    labels = data.target.y_encoded[0, rows]
    fractions = {
        label: _compute_interpolated_fraction(points[labels == code])
        for code, label in enumerate(data.target.classes[0].tolist())
        if np.count_nonzero(labels == code) > _N_NEIGHBORS
    }
    max_fraction = max(fractions.values(), default=0)
    if max_fraction < _MIN_INTERPOLATED_FRACTION or 10 * min(fractions.values()) > max_fraction:
        return None
    return max(fractions, key=fractions.__getitem__)


def find_entities(data: Dataset, columns: np.ndarray) -> Entities | None:
    """Find two columns that identify the same sets of rows, within which y is similar.

    A single such column may be a code that the model should use, such as that of a shop.
    """
    rows = _sample_rows(data)
    columns = columns[:_MAX_COLUMNS]
    y_ranks = rankdata(np.nan_to_num(data.target.y_encoded[0, rows]))
    codes_by_column: dict[int, np.ndarray] = {}
    for j, values in zip(columns.tolist(), data.table.get_encoded_columns(columns), strict=True):
        codes, uniques = pd.factorize(values[rows], use_na_sentinel=False)
        is_identifier = _MIN_DISTINCT_VALUES <= len(uniques) <= len(rows) / _MIN_ROWS_PER_ENTITY
        if not is_identifier or not _has_excess_correlation(values[rows], y_ranks):
            continue
        # Rounding may merge some entities, so a column need only be a function of another one.
        for other, other_codes in codes_by_column.items():
            n_entities = len(pd.unique(other_codes * len(rows) + codes))
            if n_entities <= 1 + max(codes.max(), other_codes.max()):
                return Entities([other, j], n_entities)
        codes_by_column[j] = codes
    return None


def _sample_rows(data: Dataset) -> np.ndarray:
    """Return the labeled rows in random order, or a sample of them."""
    rows = np.random.default_rng(0).permutation(len(data.input_indices))
    return data.target.filter_labeled_rows(rows)[:_MAX_ROWS]


def _compute_interpolated_fraction(points: np.ndarray) -> float:
    """Return the fraction of `points` that have two near neighbors in opposite directions."""
    probes = points[:_N_PROBE_ROWS]
    distances, neighbors = KDTree(points).query(probes, _N_NEIGHBORS)
    directions = (points[neighbors] - probes[:, None]) / distances.clip(1e-300)[..., None]
    min_cosines = (directions @ directions.mT).min(axis=(1, 2))
    return float(np.mean(min_cosines < _MAX_COLLINEAR_COSINE))


def _has_excess_correlation(values: np.ndarray, y: np.ndarray) -> bool:
    """Compare the steps of `y` between equal `values` with those between adjacent ones."""
    order = np.argsort(values, kind="stable")
    is_equal = np.diff(values[order]) == 0
    if not is_equal.any() or np.ptp(y) == 0:
        return False
    dissimilarities = np.square(np.diff(y[order])) / (2 * y.var())  # their mean is 1 - correlation
    within = dissimilarities[is_equal]
    between = dissimilarities[~is_equal]
    error = np.sqrt(within.var() / len(within) + between.var() / len(between))
    excess = between.mean() - within.mean()
    return bool(excess > max(_MIN_EXCESS_CORRELATION, _MIN_EXCESS_Z_SCORE * error))
