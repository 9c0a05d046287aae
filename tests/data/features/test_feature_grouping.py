"""Test the mapping of columns to features, and the lookup of columns."""

import numpy as np
import pytest

from permsel._data.features.grouping import (
    ColumnResolver,
    FeatureGrouping,
    factorize_rows,
    resolve_group_columns,
)
from permsel._data.tables.containers import as_table

COLUMN_NAMES = ["a", ("b", 1), "c"]


def test_feature_grouping_from_groups():
    features = FeatureGrouping.from_groups({"group": np.array([1, 3])}, n_columns=5)
    assert features.feature_of_column.tolist() == [0, 1, 2, 1, 3]
    assert features.first_column_indices.tolist() == [0, 1, 2, 4]


def test_factorize_rows_missing_values():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((90, 3)) < 0.2, np.nan, rng.integers(4, size=(90, 3)))
    _, expected = np.unique(np.nan_to_num(X, nan=9), axis=0, return_inverse=True)
    np.testing.assert_array_equal(factorize_rows(X.T), expected.ravel())


@pytest.mark.parametrize(
    ("columns", "expected"),
    [([("b", 1), -1], [1, 2]), ("a", [0])],
    ids=["name_and_position", "single_name"],
)
def test_resolve_column_indices_valid(columns, expected):
    indices = ColumnResolver(COLUMN_NAMES, n_columns=3).resolve_columns(columns, "keep")
    assert indices.tolist() == expected


@pytest.mark.parametrize(
    "columns", [3, -4, "d", [True]], ids=["too_large", "too_small", "unknown_name", "mask"]
)
def test_resolve_column_indices_invalid(columns):
    with pytest.raises(ValueError, match="keep"):
        ColumnResolver(COLUMN_NAMES, n_columns=3).resolve_columns(columns, "keep")


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"g": [0], "h": [1, 0]}, "overlap"), ({"g": []}, "empty")],
    ids=["overlap", "empty"],
)
def test_resolve_group_columns_invalid(groups, message):
    with pytest.raises(ValueError, match=message):
        resolve_group_columns(groups, as_table(np.zeros((5, 3))))
