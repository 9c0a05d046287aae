"""Test the rank encoding, and the covariances that use it, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from permsel._data.features.rank_encoding import make_rank_design_matrix, rank_columns
from permsel._data.tables.containers import as_table


@pytest.fixture
def X_discrete():
    """Return 90 rows and 3 columns, with ties and missing values."""
    rng = np.random.default_rng(0)
    return np.where(rng.random((90, 3)) < 0.2, np.nan, rng.integers(4, size=(90, 3)))


def test_rank_columns_scores(X_discrete):
    encoding = rank_columns(as_table(X_discrete), np.arange(3))
    expected = stats.zscore(pd.DataFrame(X_discrete).rank().to_numpy(), nan_policy="omit")
    np.testing.assert_allclose(encoding.scores.T, np.nan_to_num(expected), atol=1e-12)


def test_rank_columns_change_probability(X_discrete):
    encoding = rank_columns(as_table(X_discrete), np.arange(3))
    X_filled = np.nan_to_num(X_discrete, nan=-1)
    expected = np.mean(X_filled[:, None] != X_filled, axis=(0, 1))
    np.testing.assert_allclose(encoding.change_probability, expected)


def test_rank_design_matrix_missing_indicators(X_discrete):
    design = make_rank_design_matrix(as_table(X_discrete), np.arange(3), normal=True)
    assert design.column_of_vector.tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_allclose(design.vectors.mean(axis=1), 0, atol=1e-12)
