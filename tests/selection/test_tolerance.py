"""The guarantees of the refitted selection: `tolerance`, and one of several near duplicates."""

import numpy as np
import pandas as pd
import pytest
from naive import fit_selector, make_autocorrelated_X, make_data
from sklearn.datasets import load_diabetes
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression

from permsel import NoSignalWarning
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.containers import as_table
from permsel._selection.near_duplicates import cluster_near_duplicates


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("estimator", [None, LinearRegression()], ids=["default", "linear"])
def test_default_selection_not_significantly_worse(estimator, seed):
    X, y = load_diabetes(return_X_y=True)
    assert fit_selector(X, y, estimator, random_state=seed).selection_score_["high"] >= 0


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
@pytest.mark.parametrize("seed", range(6))
def test_many_weak_features_retain_most_gain(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 30))
    selector = fit_selector(X, 0.25 * X[:, :20].sum(axis=1) + rng.normal(size=150))
    full_gain = selector.cv_scores_.mean() - selector.constant_score_
    assert selector.selection_score_["score"] - selector.constant_score_ >= 0.5 * full_gain > 0


def test_dominant_column_does_not_hide_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 8))
    X[:, 0] = X[:, 0] > 0
    y = 1000 * X[:, 0] + X[:, 1:4].sum(axis=1) + 0.1 * rng.normal(size=1000)
    assert fit_selector(X, y).get_support(indices=True).tolist() == [0, 1, 2, 3]


def test_no_signal_warning_without_alpha():
    rng = np.random.default_rng(0)
    with pytest.warns(NoSignalWarning, match="the selection may be unrelated to y"):
        fit_selector(rng.normal(size=(600, 10)), rng.normal(size=600), alpha=None, threshold=0)


def make_minutes_and_charge(seed):
    X, y = make_data(seed, n_samples=1000)
    X = pd.DataFrame(X, columns=["minutes", "b", "c", "d", "e"])
    return X.assign(charge=np.round(3 * X["minutes"], 1)), y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "estimator", [None, ExtraTreesRegressor(30, min_samples_leaf=3)], ids=["default", "forest"]
)
def test_one_near_duplicate_selected(estimator, seed):
    report = fit_selector(*make_minutes_and_charge(seed), estimator, random_state=seed).report()
    pair = report.loc[["minutes", "charge"]].sort_values("kept")
    assert pair["kept"].tolist() == [False, True]
    assert pair["reason"].iloc[0] == f"nearly a copy of {pair.index[1]}"


def test_near_duplicates_selected_if_difference_matters():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    X[:, 1] = X[:, 0] + 0.03 * rng.normal(size=500)
    y = 30 * (X[:, 1] - X[:, 0]) + X[:, 2] + 0.3 * rng.normal(size=500)
    assert fit_selector(X, y, LinearRegression()).get_support(indices=True).tolist() == [0, 1, 2]


def test_chain_of_near_duplicates_not_clustered():
    X = make_autocorrelated_X(500, 12, correlation=0.998)
    X[:, 10:] = make_autocorrelated_X(500, 2, correlation=0.998, seed=1)
    clusters = cluster_near_duplicates(as_table(X), FeatureGrouping(np.arange(12)), np.arange(12))
    assert clusters.tolist() == [*range(10), 10, 10]


def test_near_duplicates_selected_without_refits():
    X, y = make_minutes_and_charge(0)
    selector = fit_selector(X, y, ExtraTreesRegressor(30, min_samples_leaf=3), rescue=False)
    assert {"minutes", "charge"} <= set(selector.get_feature_names_out())
