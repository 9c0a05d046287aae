"""Tests for `PermutationSelector.select`, which applies other parameters without refitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from permsel import NoSignalWarning, PermutationSelector

SELECT_PARAMS = [
    {},
    *({"max_features": value} for value in (1, 3, 0.25, 20)),
    *({"min_features": value} for value in (7, 12, 20)),
    *({"alpha": value} for value in (None, 0.3, 1e-4)),
    *({"tolerance": value} for value in (0, 0.2)),
    *({"threshold": value} for value in (0, "mean")),
    {"correction": "holm"},
    {"keep": ["x19"]},
    {"keep": ["x0"], "max_features": 2},
]


def make_decaying_regression(seed):
    """Make data with 20 features whose coefficients decay geometrically."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(250, 20))).add_prefix("x")
    return X, X @ (0.8 ** np.arange(20)) + rng.normal(size=250)


def assert_same_selection(actual, expected):
    pd.testing.assert_frame_equal(actual.report(), expected.report())
    np.testing.assert_array_equal(actual.ranking_, expected.ranking_)
    assert actual.selection_score_ == expected.selection_score_
    assert actual.threshold_ == expected.threshold_


@pytest.mark.parametrize(
    ("seed", "fit_params"),
    [
        pytest.param(0, {}, id="default"),
        pytest.param(1, {"sizes": [1, 2, 3, 5, 12], "cv": 2}, id="sizes"),
        pytest.param(2, {"feature_groups": {"g": [1, 9]}}, id="feature_groups"),
        pytest.param(3, {"conditional": True}, id="conditional"),
    ],
)
def test_select_matches_new_fit_if_scored(seed, fit_params):
    X, y = make_decaying_regression(seed)
    selector = PermutationSelector(Ridge(), **fit_params).fit(X, y)
    n_scored = 0
    for params in SELECT_PARAMS:
        reselected = selector.select(**params)
        refitted = clone(reselected).fit(X, y)
        np.testing.assert_array_equal(reselected.adjusted_pvalues_, refitted.adjusted_pvalues_)
        if reselected.selection_score_ is None:
            assert not reselected.rescue_path_["chosen"].any()
            continue
        assert_same_selection(reselected, refitted)
        np.testing.assert_array_equal(reselected.elimination_order_, refitted.elimination_order_)
        n_scored += 1
    assert 3 <= n_scored < len(SELECT_PARAMS)


def test_select_matches_new_fit_without_rescue():
    X, y = make_decaying_regression(seed=0)
    selector = PermutationSelector(Ridge(), rescue=False).fit(X, y)
    for params in SELECT_PARAMS:
        refitted = clone(selector).set_params(**params).fit(X, y)
        assert_same_selection(selector.select(**params), refitted)


def test_select_scores_stored_sizes_without_training(monkeypatch):
    X, y = make_decaying_regression(seed=0)
    selector = pickle.loads(pickle.dumps(PermutationSelector(sizes=range(1, 9)).fit(X, y)))
    refitted = clone(selector).set_params(max_features=3).fit(X, y)
    monkeypatch.delattr("lightgbm.Booster.update")
    assert_same_selection(selector.select(max_features=3), refitted)
    path = selector.rescue_path_
    for size in range(1, 9):
        reselected = selector.select(min_features=size, max_features=size)
        assert reselected.selection_score_["score"] == path["score"][path["size"] == size]


def test_select_missing_refit_follows_elimination_order(regression_data):
    selector = PermutationSelector(Ridge()).fit(*regression_data)
    reselected = selector.select(max_features=2)
    np.testing.assert_array_equal(reselected.support_, selector.elimination_order_ <= 2)
    assert reselected.selection_score_ is None
    assert "not scored" in reselected.summary()
    assert_same_selection(reselected.select(max_features=None), selector)


def test_select_shares_no_state_with_original(regression_data):
    X, y = regression_data
    selector = PermutationSelector(Ridge()).set_output(transform="pandas").fit(X, y)
    original_state = pickle.dumps(selector)
    reselected = selector.select(max_features=1).set_params(estimator__alpha=9)
    reselected.feature_importances_[:] = 0
    assert pickle.dumps(selector) == original_state
    assert list(reselected.transform(X)) == ["x0"]


@pytest.mark.parametrize(
    "params", [{"cv": 3}, {"alpha": 2}, {"keep": ["unknown"]}, {"min_features": 9}], ids=str
)
def test_select_invalid_params(regression_data, params):
    with pytest.raises(NotFittedError):
        PermutationSelector().select(**params)
    selector = PermutationSelector(Ridge()).fit(*regression_data)
    param_name = next(iter(params))
    with pytest.raises(ValueError, match=param_name):
        selector.select(**params)


def test_select_repeats_no_signal_warning(regression_data):
    X, y = regression_data
    with pytest.warns(NoSignalWarning):
        selector = PermutationSelector(Ridge()).fit(X[:, 3:], y)
    with pytest.warns(NoSignalWarning):
        assert selector.select(min_features=2).support_.sum() == 2
