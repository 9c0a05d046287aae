"""Detect target leakage: single columns that predict y almost perfectly.

If the rows are sorted by such a column, adjacent rows have nearly the same y. Their differences
estimate the variance of y that the column leaves unexplained, without fitting a model.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from permsel._data.samples.dataset import Dataset
from permsel._data.targets.target import SURVIVAL, Target

N_PREVIEW_ROWS = 100  # enough to rule out most non-integer columns without reading all rows

_MAX_SAMPLES = 100_000
# The fraction of the variance of y that a leaking column explains. It is lower for classes, where
# one wrong label in 40 leaves a tenth unexplained.
_MIN_EXPLAINED_CONTINUOUS = 0.95
_MIN_EXPLAINED_CLASSES = 0.9
_MAX_SERIES_ID_CANDIDATES = 200  # columns
_MIN_MEAN_SERIES_LENGTH = 10  # rows


def find_leaking_columns(data: Dataset, candidates: np.ndarray, is_ordered: bool) -> list[int]:
    """Return those column indices in `candidates` that leak any output of y."""
    if len(candidates) == 0:
        return []
    shuffled_rows = np.random.default_rng(0).permutation(len(data.input_indices))
    n_outputs = len(data.target.y_encoded)
    leaking_columns = set[int]()
    for output_index in range(n_outputs):
        target = data.target if n_outputs == 1 else data.target.select_output(output_index)
        rows = target.filter_labeled_rows(shuffled_rows)[:_MAX_SAMPLES]
        leaking_columns.update(
            _iter_leaking_columns(data._replace(target=target), rows, candidates, is_ordered)
        )
    return sorted(leaking_columns)


def _iter_leaking_columns(
    data: Dataset, rows: np.ndarray, candidates: np.ndarray, is_ordered: bool
) -> Iterator[int]:
    """Yield the `candidates` that leak the single output of `data` on the sample `rows`."""
    cluster_ids = rows if data.groups is None else data.groups[rows]
    class_targets, continuous_targets = _make_target_variants(data.target.take(rows))
    series_partitions = _find_series_partitions(data, rows, is_ordered)
    for j in candidates.tolist():
        order = np.argsort(_get_column_values(data, j, rows), kind="stable")
        # Rows of one group have a similar y even without leakage, so their differences are ignored.
        crosses_clusters = np.diff(cluster_ids[order]) != 0
        predicts_classes = any(_predicts_classes(y, order, crosses_clusters) for y in class_targets)
        if predicts_classes or any(
            _predicts_values(y, order, crosses_clusters)
            and _predicts_series_steps(y, order, rows, series_partitions)
            for y in continuous_targets
        ):
            yield j


def _make_target_variants(target: Target) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the arrays of class codes and of continuous values to check for a single output.

    Continuous values are also checked as ranks, in which a long tail cannot hide a leak.
    """
    (y,) = target.y_encoded
    if target.classes:
        return [y], []
    if target.task == SURVIVAL:  # the sign of y is the event indicator
        times = np.abs(y)
        return [(y > 0).astype(int)], [times, rankdata(times)]
    return [], [y, rankdata(y)]


def _predicts_classes(y: np.ndarray, order: np.ndarray, is_compared: np.ndarray) -> bool:
    """Compare the rate of class changes between adjacent rows in `order` with the Gini impurity."""
    change_rate = np.mean(np.diff(y[order])[is_compared] != 0)
    gini_impurity = 1 - np.square(np.bincount(y) / len(y)).sum()
    return change_rate < gini_impurity * (1 - _MIN_EXPLAINED_CLASSES)


def _predicts_values(y: np.ndarray, order: np.ndarray, is_compared: np.ndarray) -> bool:
    """Compare the mean squared step between adjacent rows in `order` with that of random pairs."""
    mean_squared_step = np.square(np.diff(y[order])[is_compared]).mean()
    return mean_squared_step < 2 * y.var() * (1 - _MIN_EXPLAINED_CONTINUOUS)


def _predicts_series_steps(
    y: np.ndarray, order: np.ndarray, rows: np.ndarray, series_partitions: list[np.ndarray]
) -> bool:
    """Check that `order` predicts y much better than the previous row of the same series does.

    A lag feature gives the current value of a series, which can be nearly all of the variance of y.
    Only a leak also gives the next step. Without series, the result is True.
    """
    min_series_step = np.inf
    for series_ids in series_partitions:
        time_order = np.lexsort((rows, series_ids))
        is_same_series = np.diff(series_ids[time_order]) == 0
        series_step = _compute_mean_square(np.diff(y[time_order])[is_same_series])
        if series_step > 0:
            min_series_step = min(min_series_step, series_step)
    column_step = _compute_mean_square(np.diff(y[order]))
    return column_step < (1 - _MIN_EXPLAINED_CONTINUOUS) * min_series_step


def _find_series_partitions(data: Dataset, rows: np.ndarray, is_ordered: bool) -> list[np.ndarray]:
    """Return the plausible partitions of `rows` into series, each as IDs of shape (len(rows),)."""
    partitions = [ids[rows] for ids in (data.groups, data.series_ids) if ids is not None]
    if not is_ordered or data.series_ids is not None:
        return partitions

    # The series are unknown: all rows may be one series, or any integer column may identify them.
    partitions.append(np.zeros_like(rows))
    y_order = np.argsort(data.target.y_encoded[0, rows], kind="stable")
    candidates = np.arange(min(data.table.n_columns, _MAX_SERIES_ID_CANDIDATES))
    preview = data.table.take(rows[:N_PREVIEW_ROWS]).get_encoded_columns(candidates)
    for j in np.flatnonzero((preview == preview.round()).all(axis=1)).tolist():
        series_ids, distinct_values = pd.factorize(_get_column_values(data, j, rows))
        n_series = len(distinct_values)
        # If each ID is one contiguous range of y, the column is y in bins and not a series ID.
        is_binned_y = np.count_nonzero(np.diff(series_ids[y_order])) < n_series
        if not is_binned_y and n_series <= len(rows) / _MIN_MEAN_SERIES_LENGTH:
            partitions.append(series_ids)
    return partitions


def _get_column_values(data: Dataset, column_index: int, rows: np.ndarray) -> np.ndarray:
    return data.table.get_encoded_columns(np.array([column_index]))[0, rows]


def _compute_mean_square(values: np.ndarray) -> float:
    """Return the mean of the squared `values`, or 0 if there are none."""
    return float(values @ values / max(len(values), 1))
