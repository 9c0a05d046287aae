"""Test the association between columns, and the automatic feature groups."""

import numpy as np
import pandas as pd
import pytest
from naive import make_autocorrelated_X
from scipy import sparse, stats

from permsel import PermutationSelector
from permsel._data.features.association import (
    _rank_columns_float32,
    _sum_squared_products,
    cluster_columns,
    profile_columns,
)
from permsel._data.features.rank_encoding import make_rank_design_matrix
from permsel._data.tables.containers import as_table


def test_auto_groups_mixed_types_and_missing_values():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 500))
    X = pd.DataFrame(
        {
            "a": np.where(rng.random(500) < 0.3, np.nan, a),
            "b": b,
            "exp a": np.where(rng.random(500) < 0.3, np.nan, np.exp(-a)),
            "b binned": np.array(list("zamb"))[np.digitize(b, [-1, 0, 1])],
            "c": c,
            "id": [f"r{i}" for i in range(500)],
            "noise": rng.choice(list("abcdefghijklmnop"), 500),
            "constant": 1.0,
        }
    )
    selector = PermutationSelector(feature_groups="auto").fit(X, a + c)
    assert selector.feature_groups_ == {"group_0": ["a", "exp a"], "group_1": ["b", "b binned"]}
    assert selector.report().loc["exp a", "group"] == "group_0"
    assert list(selector.get_feature_names_out()) == ["a", "exp a", "c"]


def test_cluster_columns_autoregressive_group_size():
    groups = cluster_columns(as_table(make_autocorrelated_X(1000, 60, 0.9)))
    assert max(map(len, groups.values())) <= 4


def make_profile(X, priority_order, n_threads=1):
    target_table = as_table(np.arange(len(X), dtype=float)[:, None])
    return profile_columns(as_table(X), priority_order, priority_order, target_table, n_threads)


def test_association_matches_spearman():
    X = np.round(make_autocorrelated_X(1500, 2, -0.6))
    profile = make_profile(X, np.arange(2))
    assert profile.association[0] == pytest.approx(-stats.spearmanr(X).statistic, abs=1e-3)


def test_association_matches_corrected_cramers_v():
    rng = np.random.default_rng(0)
    a = rng.integers(4, size=200)
    b = (a + rng.integers(2, size=200)) % 3
    X = pd.DataFrame({"a": a, "b": b}).astype("category")
    squared_v = stats.contingency.association(pd.crosstab(X["a"], X["b"])) ** 2
    bias = 3 / 200
    profile = make_profile(X, np.arange(2))
    assert profile.closest_correlate.tolist() == [1, 0]
    np.testing.assert_allclose(profile.association**2, (squared_v - bias) / (1 - bias), rtol=1e-5)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_profile_columns_collinear_pairs_across_chunks(n_threads, monkeypatch):
    monkeypatch.setattr("permsel._data.features.association._COLUMNS_PER_CHUNK", 2)
    X = np.random.default_rng(0).normal(size=(100, 3))
    priority_order = np.array([3, 4, 2, 0, 1, 5])
    pairs = make_profile(np.c_[X, -X], priority_order, n_threads).collinear_pairs
    assert [(column, other) for column, (other, _) in pairs.items()] == [(0, 3), (1, 4), (5, 2)]


@pytest.mark.parametrize(
    "params", [{"conditional": True}, {"feature_groups": "auto"}], ids=["conditional", "auto"]
)
def test_pairwise_options_too_many_columns_error(params):
    with pytest.raises(ValueError, match="at most 10,000 columns"):
        PermutationSelector(**params).fit(sparse.eye(20, 10_001), np.arange(20.0))


@pytest.mark.parametrize("seed", range(3))
def test_sum_squared_products_matches_design_matrix(seed):
    X = pd.DataFrame(make_autocorrelated_X(400, 8, 0.7, seed)).mask(
        make_autocorrelated_X(400, 8, 0, seed + 9) > 1.5
    )
    for j, scale in [(1, 0), (2, 1), (5, 4), (6, 12)]:
        X[j] = (X[j] * scale).round().astype("category")
    table = as_table(X)
    left_columns = np.arange(8)
    right_columns = np.arange(2, 7)

    left = make_rank_design_matrix(table, left_columns)
    right = make_rank_design_matrix(table, right_columns)
    expected = np.zeros((8, 5))
    np.add.at(
        expected,
        np.ix_(left.column_of_vector, right.column_of_vector),
        np.square(left.vectors @ right.vectors.T),
    )

    actual = _sum_squared_products(
        _rank_columns_float32(table, left_columns), _rank_columns_float32(table, right_columns)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=0.1)
