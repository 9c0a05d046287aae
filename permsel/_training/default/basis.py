"""The basis functions of the additive model, which are constant within each bin and do not use y.

An ordered column has three terms: a monotone one, a U-shaped one, and an indicator of missing
values. A categorical column has one effect per category.
"""

import numpy as np
from scipy.special import ndtri

from permsel._training.default.binning import BinnedColumns, build_all_histograms

N_TERMS = 3
MONOTONE, CURVATURE, MISSING = range(N_TERMS)

_CURVATURE_EXPONENT = 1.5  # between a V and a parabola, so that it fits both


def make_basis(binned: BinnedColumns, groups: np.ndarray | None) -> np.ndarray:
    """Return the value of each term in each bin, with shape (n_global_bins, N_TERMS).

    For a categorical column, the first term is 1 for each category that may have an effect. A
    category within a single row or group has none, because no test row could share it.
    """
    bins = binned.bins
    column_of_bin = bins.column_of_bin
    group_ids = np.arange(binned.n_rows) if groups is None else groups
    row_statistics = np.column_stack([np.ones(binned.n_rows), group_ids])
    counts, id_sums = build_all_histograms(binned, row_statistics).T
    is_missing_bin = np.isnan(bins.max_values)
    observed_counts = np.where(is_missing_bin, 0, counts)

    def sum_by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(column_of_bin, values * observed_counts)[column_of_bin]

    def remove_projection(values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        squared_norms = sum_by_column(direction**2)
        slopes = sum_by_column(values * direction) / np.where(squared_norms, squared_norms, 1)
        return values - slopes * direction

    is_observed = 1.0 * ~is_missing_bin
    upper_ranks = np.cumsum(observed_counts)
    lower_ranks = upper_ranks - observed_counts
    mid_ranks = (lower_ranks + upper_ranks) / 2 - lower_ranks[bins.bin_starts[column_of_bin]]
    quantiles = (mid_ranks + 0.5) / (sum_by_column(is_observed) + 1)
    monotone = remove_projection(ndtri(quantiles) * is_observed, is_observed)
    curvature = remove_projection(np.abs(monotone) ** _CURVATURE_EXPONENT, is_observed)
    curvature = remove_projection(curvature, monotone)

    n_value_bins = np.diff(bins.bin_starts)[column_of_bin] - 1
    basis = np.empty((len(counts), N_TERMS))
    basis[:, MONOTONE] = _limit_jumps(monotone, bins.bin_starts) * (n_value_bins >= 2)
    basis[:, CURVATURE] = _limit_jumps(curvature, bins.bin_starts) * (n_value_bins >= 3)
    basis[:, MISSING] = is_missing_bin & (counts > 0)

    is_category = bins.is_categorical[column_of_bin]
    if is_category.any():
        # The IDs of a bin's rows differ exactly if their variance is positive.
        row_statistics[:, 1] **= 2
        squared_id_sums = build_all_histograms(binned, row_statistics)[:, 1]
        spans_groups = squared_id_sums > id_sums / counts.clip(1) * id_sums + 0.25
        basis[is_category] = 0
        basis[is_category, 0] = spans_groups[is_category]
    return basis


def _limit_jumps(values: np.ndarray, bin_starts: np.ndarray) -> np.ndarray:
    """Scale each column's `values` so that adjacent bins differ by at most 1.

    A rare flag then has the same ridge penalty as a rare category.
    """
    jumps = np.abs(np.diff(values, append=0))
    jumps[bin_starts[1:] - 1] = jumps[bin_starts[1:] - 2] = 0  # to and from the missing bin
    max_jumps = np.maximum.reduceat(jumps, bin_starts[:-1]).clip(1)
    return values / np.repeat(max_jumps, np.diff(bin_starts))
