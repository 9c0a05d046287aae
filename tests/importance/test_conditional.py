"""Feature groups and conditional importance."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from naive import BlackBoxEstimator, fit_with_holdout, make_autocorrelated_X, make_data
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVR

from permsel import PermutationSelector, measure_importance
from permsel._data.features.grouping import FeatureGrouping
from permsel._importance.conditional import _RIDGE_PENALTIES, _compute_ridge_residuals


def test_high_cardinality_group_is_sampled():
    model, X, y = fit_with_holdout(LGBMRegressor(verbose=-1), *make_data(n_samples=900), 300)
    options = {"feature_groups": {"g": [0, 2]}}
    auto, black_box = (
        measure_importance(estimator, X, y, **options)
        for estimator in (model, BlackBoxEstimator(model))
    )
    assert auto.method == "sampled"
    assert (
        auto.importances_mean[0]
        == auto.importances_mean[2]
        == pytest.approx(black_box.importances_mean[0])
    )


@pytest.mark.parametrize("n_features", [6, 40])
def test_ridge_residuals_match_sklearn(n_features):
    Z = make_autocorrelated_X(50, n_features, 0.7).T
    grouping = FeatureGrouping(
        np.maximum(np.arange(n_features) - 1, 0), n_features - 1
    )  # the first two form a block
    result = _compute_ridge_residuals(Z[:, :30], Z[:, 30:], grouping)
    for block in ([0, 1], [4]):
        others = np.delete(Z, block, axis=0).T
        errors = []
        for penalty in _RIDGE_PENALTIES:
            ridge = Ridge(30 * penalty).fit(others[:30], Z[block, :30].T)
            expected = Z[block, 30:] - ridge.predict(others[30:]).reshape(20, -1).T
            errors.append(np.abs(expected - result[block]).max())
        assert min(errors) < 1e-6


@pytest.mark.parametrize("model", [None, Ridge(alpha=300), SVR()])
def test_proxy_has_no_conditional_importance(model):
    # The default model uses a proxy only through its trees, and only among many columns.
    X = make_autocorrelated_X(*((800, 4) if model else (2500, 12)), 0.9)
    signal = X[:, 1] if model else np.sin(2 * X[:, 1]) + np.sign(X[:, 1])
    y = signal + np.random.default_rng(1).normal(0, 0.5, len(X))
    marginal, conditional = (
        PermutationSelector(model, conditional=flag).fit(X, y) for flag in (False, True)
    )
    assert marginal.pvalues_[0] < 1e-3 < conditional.pvalues_[0]
    assert conditional.pvalues_[1] < 1e-6


def test_exact_conditional_uses_all_support_points():
    model, X, y = fit_with_holdout(
        LGBMRegressor(verbose=-1), *make_data(missing_fraction=0.1, n_categories=4), 100
    )
    options = {"conditional": True, "feature_groups": {"g": ["x1", "x3"]}}
    exact = measure_importance(model, X, y, method="exact", **options)
    black_box = measure_importance(BlackBoxEstimator(model), X, y, n_repeats=16, **options)
    np.testing.assert_allclose(exact.importances_mean, black_box.importances_mean, atol=1e-12)


@pytest.mark.parametrize("discrete", [False, True])
def test_rescue_keeps_one_duplicate_column(regression_data, discrete):
    X, y = regression_data
    X[:, 0] = X[:, 7] = np.sign(X[:, 0]) if discrete else X[:, 0]
    selector = PermutationSelector(conditional=True).fit(X, y)
    assert np.abs(selector.feature_importances_[[0, 7]]).max() < 0.02
    assert selector.support_[[0, 7]].any()
    assert selector.support_.sum() <= 5


def test_conditional_with_more_columns_than_rows():
    X = make_autocorrelated_X(120, 300, 0.5)
    selector = PermutationSelector(conditional=True, rescue=False).fit(X, X[:, 7])
    assert selector.get_support(indices=True).tolist() == [7]


def test_conditional_unbiased_for_rank_metric():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y = X[:, 0] + X[:, 1] + X[::-1, 2] > 0
    model_X_y = LogisticRegression().fit(X, y), X, y
    conditional, marginal = (
        measure_importance(*model_X_y, scoring="roc_auc", conditional=flag)
        for flag in (True, False)
    )
    np.testing.assert_allclose(conditional.importances_mean, marginal.importances_mean, atol=0.01)


def test_conditional_with_compressed_indicators():
    """A category drives the target, and has a noisy copy and six numeric attributes."""
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(3000, 20))
    codes[:, 1] = np.where(rng.random(3000) < 0.8, codes[:, 0], codes[:, 1])
    attributes = rng.normal(size=(20, 6))[codes[:, 0]] + 0.3 * rng.normal(size=(3000, 6))
    X = pd.DataFrame(np.c_[codes, attributes]).astype(dict.fromkeys(range(20), "category"))
    effects = rng.normal(size=(2, 20))
    y = effects[0, codes[:, 0]] + effects[1, codes[:, 2]] + 0.5 * rng.normal(size=3000)
    model = LGBMRegressor(n_estimators=50, num_leaves=9, colsample_bytree=0.5, verbose=-1)
    marginal, conditional = (
        PermutationSelector(model, conditional=flag, rescue=False).fit(X, y).feature_importances_
        for flag in (False, True)
    )
    proxies = [1, *range(20, 26)]
    assert abs(conditional[proxies].sum()) < 0.1 * marginal[proxies].sum()
    assert conditional[2] == pytest.approx(marginal[2], rel=0.1)
