"""Feature screening: the columns of a very wide table that a fold's trees may split on.

Trees spend most of their time on columns that they never use. So each column is scored by its best
single split of the training rows. Half of the screened set are the columns that best explain y. The
other half best explain the additive model's residuals, or the product of its residuals and
predictions, which reveals interactions. Test rows are not used.
"""

import numpy as np

from permsel._data.tables.base import Table
from permsel._training.default.binning import BinnedColumns, Bins, build_all_histograms
from permsel._training.default.hyperparameters import compute_min_leaf_size
from permsel._training.default.objective import Objective, WeightedRows
from permsel._utils.jit import jit_kernel
from permsel._utils.threads import check_interrupt

N_SCREENED_COLUMNS = 1000  # about as many as the largest default model can use


def requires_screening(table: Table) -> bool:
    """Return whether the table is very wide, with more columns than elements per column.

    With more rows, trees can find a column that only matters together with another one, which
    screening by single splits would miss.
    """
    return table.n_columns > max(2 * N_SCREENED_COLUMNS, table.elements_per_column)


def screen_columns(
    binned: BinnedColumns, objective: Objective, train: WeightedRows, additive_raw: np.ndarray
) -> Bins:
    """Return the bins of the screened columns. `additive_raw` holds predictions of `train`."""

    def compute_residuals(raw: np.ndarray) -> np.ndarray:
        negative_gradients, _ = objective.compute_derivatives(raw, train)
        return train.weights * negative_gradients

    constant_raw = np.broadcast_to(objective.compute_intercept(train)[:, None], additive_raw.shape)
    residuals = compute_residuals(additive_raw)
    products = residuals * (additive_raw - additive_raw.mean(axis=1, keepdims=True))
    min_leaf_size = compute_min_leaf_size(len(train.indices))

    is_screened = np.zeros(len(binned.bins.columns), dtype=bool)
    for targets in (compute_residuals(constant_raw), np.vstack([residuals, products])):
        gains = compute_split_gains(binned, train.indices, targets, min_leaf_size)
        order = np.argsort(-gains, kind="stable")
        is_screened[order[~is_screened[order]][: N_SCREENED_COLUMNS // 2]] = True
    return binned.bins.select_columns(is_screened)


def compute_split_gains(
    binned: BinnedColumns, rows: np.ndarray, targets: np.ndarray, min_leaf_size: int
) -> np.ndarray:
    """Return for each column the largest R² of one split of `rows`, over all `targets`."""
    best_gains = np.zeros(len(binned.bins.columns))
    row_statistics = np.zeros((binned.n_rows, 2))
    row_statistics[rows, 1] = 1
    for centered in targets - targets.mean(axis=1, keepdims=True):
        check_interrupt()
        row_statistics[rows, 0] = centered / (np.linalg.norm(centered) or 1)
        histograms = build_all_histograms(binned, row_statistics)
        _sort_categories(histograms, binned.bins)
        _update_best_gains(histograms, binned.bins.bin_starts, len(rows), min_leaf_size, best_gains)
    return best_gains


def _sort_categories(histograms: np.ndarray, bins: Bins) -> None:
    """Sort each column's categories by their mean, on which their best split is a threshold."""
    indices = np.flatnonzero(np.repeat(bins.is_categorical, np.diff(bins.bin_starts)))
    sums, counts = histograms[indices].T
    columns = bins.bin_starts.searchsorted(indices, side="right")
    histograms[indices] = histograms[indices[np.lexsort((sums / counts.clip(1), columns))]]


@jit_kernel
def _update_best_gains(
    histograms: np.ndarray,
    bin_starts: np.ndarray,
    n_rows: int,
    min_leaf_size: int,
    best_gains: np.ndarray,
) -> None:
    """Scan the splits. `histograms` holds each bin's sum of a centered target, and its count."""
    for j in range(len(best_gains)):
        left_sum = 0.0
        left_count = 0.0
        for i in range(bin_starts[j], bin_starts[j + 1]):
            left_sum += histograms[i, 0]
            left_count += histograms[i, 1]
            if min_leaf_size <= left_count <= n_rows - min_leaf_size:
                gain = left_sum**2 * n_rows / (left_count * (n_rows - left_count))
                best_gains[j] = max(best_gains[j], gain)
