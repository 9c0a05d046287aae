"""The quantile bins of the default model, against NumPy."""

import numpy as np
import pytest
from scipy import sparse

from permsel._data.tables.containers import as_table
from permsel._training.default import binning
from permsel._training.default.binning import (
    MAX_ORDERED_BINS,
    N_QUANTILE_BINS,
    apply_bins,
    build_all_histograms,
    find_bins,
    sum_bin_values,
)

CONTAINERS = {"dense": np.asarray, "sparse": sparse.csr_array}


def make_irregular_X(seed, n_samples=700, n_features=30):
    """Return columns with ties, zeros, missing values and infinities in random proportions."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features)) + rng.choice([-5, 0, 5], n_features)
    X = np.where(rng.random(X.shape) < rng.random(n_features), np.round(3 * X), X)
    for value in (0, np.nan, np.inf, -np.inf):
        X[rng.random(X.shape) < rng.choice([0, 0, 0, 0.01, 0.9], n_features)] = value
    X[:, :2] = 0, np.nan
    return X


def bin_columns(X):
    table = as_table(X)
    return apply_bins(table, find_bins(table, np.arange(table.n_columns)))


def search_global_bins(X, bins):
    """Return the global bin of each element of X."""
    columns = []
    for values, start, stop in zip(X.T, bins.bin_starts, bins.bin_starts[1:], strict=False):
        codes = np.searchsorted(bins.max_values[start : stop - 2], values)
        columns.append(np.where(np.isnan(values), stop - 1, start + codes))
    return np.column_stack(columns)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_binned_operations_match_numpy(seed, container, monkeypatch):
    monkeypatch.setattr(binning, "_ELEMENTS_PER_CHUNK", 5000)
    X = make_irregular_X(seed)
    binned = bin_columns(container(X))
    bins = binned.bins
    np.testing.assert_array_equal(bins.max_values, bin_columns(X).bins.max_values)
    assert np.diff(bins.bin_starts).max() <= MAX_ORDERED_BINS
    global_bins = search_global_bins(X, bins)

    matrix = sparse.csr_array(binned.to_float_matrix()).toarray()
    zero_bins = search_global_bins(np.zeros((1, X.shape[1])), bins)
    np.testing.assert_array_equal(matrix, np.where(np.isnan(X), np.nan, global_bins - zero_bins))

    rng = np.random.default_rng(seed)
    bin_values = rng.normal(size=(2, len(bins.max_values)))
    expected_sums = bin_values[:, global_bins].sum(axis=2)
    np.testing.assert_allclose(sum_bin_values(binned, bin_values), expected_sums, atol=1e-10)

    row_statistics = rng.normal(size=(len(X), 2))
    expected_histograms = np.zeros((len(bins.max_values), 2))
    np.add.at(expected_histograms, global_bins, row_statistics[:, None])
    histograms = build_all_histograms(binned, row_statistics)
    np.testing.assert_allclose(histograms, expected_histograms, atol=1e-10)


def test_continuous_column_has_equal_bins():
    X = np.random.default_rng(0).lognormal(size=(100 * N_QUANTILE_BINS, 1))
    assert np.bincount(bin_columns(X).codes).tolist() == [100] * N_QUANTILE_BINS


def test_frequent_value_has_own_bin():
    values = np.r_[-1, np.zeros(5000), np.arange(1, 601)]
    counts = np.bincount(bin_columns(values[:, None]).codes)
    assert counts[:2].tolist() == [1, 5000]
    assert counts[2:].max() <= 21


def test_each_category_has_own_bin():
    X = np.arange(1000).repeat(2).astype(str).astype(object)[:, None] + "a"
    assert np.bincount(bin_columns(X).codes).tolist() == [2] * 1000
