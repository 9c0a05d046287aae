"""Test the detection of constant columns and duplicate columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from permsel._data.features.duplicates import CONSTANT_COLUMN, find_duplicate_columns
from permsel._data.tables.containers import as_table


def compute_ranks(column):
    """Return the ranks of `column` as a list, with 0 for NaN."""
    return np.nan_to_num(stats.rankdata(column, nan_policy="omit")).tolist()


def find_duplicates_by_ranks(X):
    """Compute the expected result by comparing the ranks of all columns, in both directions."""
    keys = [min(compute_ranks(column), compute_ranks(-column)) for column in X.T]
    return [CONSTANT_COLUMN if len(set(key)) == 1 else keys.index(key) for key in keys]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "container", [np.array, sparse.csr_array, pd.DataFrame], ids=["numpy", "sparse", "pandas"]
)
def test_find_duplicate_columns_matches_rank_comparison(seed, container):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (200, 12))
    is_nonzero = rng.random(X.shape) < rng.choice([0, 0.01, 0.9], 12)
    is_missing = rng.random(X.shape) < rng.choice([0, 0, 0.02, 1], 12)
    X = np.where(is_missing, np.nan, X * is_nonzero)
    X_perturbed = X.copy()
    X_perturbed[rng.integers(200, size=12), range(12)] = 7
    X = rng.permutation(np.c_[X, 3 - X, np.exp(X), X**2, X_perturbed], axis=1)
    assert find_duplicate_columns(as_table(container(X))).tolist() == find_duplicates_by_ranks(X)


def test_find_duplicate_columns_categorical_and_id_columns():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=90)
    X = pd.DataFrame(
        {
            "color": np.array(["red", "green", "blue"])[codes],
            "color_german": np.array(["rot", "grün", "blau"])[codes],
            "id": [f"r{i:02}" for i in range(90)],
            "note": [f"n{i}" for i in rng.permutation(90)],
            "time": np.arange(90),
            "flag": codes > 0,
            "flag_string": np.where(codes > 0, "no", "yes"),
        }
    )
    assert find_duplicate_columns(as_table(X)).tolist() == [0, 0, 2, 3, 4, 5, 5]
