"""`by`: importance per segment, with source rows from all segments."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from naive import BlackBoxEstimator, fit_with_holdout, make_all_row_pairs, make_data
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit
from sklearn.svm import SVR

from permsel import PermutationSelector, measure_importance

SMALL_LGBM = LGBMRegressor(n_estimators=20, verbose=-1)


def make_regional_data(n_samples=1000):
    """Column 1 matters in the north alone, which column 2 marks."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(n_samples, 2)), rng.random(n_samples) < 0.3]
    y = X[:, 0] + 2 * X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=n_samples)
    return X, y, np.where(X[:, 2], "north", "south")


@pytest.mark.parametrize("model", [SMALL_LGBM, Ridge()])
@pytest.mark.parametrize("grouped", [False, True])
def test_segment_importances_match_brute_force(model, grouped):
    X, y = make_data(n_samples=450)
    rng = np.random.default_rng(0)
    model, X, y = fit_with_holdout(model, X, y, 150)
    by = rng.integers(3, size=150)
    weights = rng.uniform(1, 3, 150)
    cluster_ids = rng.integers(30, size=150) if grouped else np.arange(150)
    options = {"sample_weight": weights, "groups": cluster_ids if grouped else None}
    result = measure_importance(model, X, y, by=by, **options)
    np.testing.assert_allclose(result.pvalues, measure_importance(model, X, y, **options).pvalues)
    for j in range(3):
        errors = model.predict(make_all_row_pairs(X, [j])).reshape(150, 150) - y[:, None]
        increases = np.average(errors**2, axis=1, weights=weights) - (model.predict(X) - y) ** 2
        for k in range(3):
            row_weights = weights * (by == k) / weights[by == k].sum()
            totals = np.bincount(cluster_ids, row_weights * (increases - row_weights @ increases))
            cluster_weights = np.bincount(cluster_ids, row_weights)
            error = np.sqrt(totals @ totals / (1 - cluster_weights @ cluster_weights))
            assert result.segment_importances[k, j] == pytest.approx(row_weights @ increases)
            assert result.segment_errors[k, j] == pytest.approx(error)


def test_segments_black_box_matches_exact():
    X, y, by = make_regional_data()
    model = SMALL_LGBM.fit(X[:500], y[:500])
    exact, black_box = (
        measure_importance(estimator, X[500:], y[500:], by=by[500:], n_repeats=50, n_jobs=n_jobs)
        for estimator, n_jobs in [(model, None), (BlackBoxEstimator(model), 2)]
    )
    np.testing.assert_allclose(black_box.segment_importances, exact.segment_importances, atol=0.05)


@pytest.mark.parametrize(
    "scoring", [None, "r2", "neg_root_mean_squared_error", "explained_variance"]
)
def test_segment_specific_feature_and_weighted_mean(scoring):
    X, y, by = make_regional_data()
    selector = PermutationSelector(scoring=scoring, rescue=False).fit(X, y, by=by)
    north, south = values = selector.segment_importances_
    assert list(selector.segments_) == ["north", "south"]
    assert north[1] > 5 * abs(south[1])
    np.testing.assert_allclose(
        np.average(values, axis=0, weights=[np.sum(by == s) for s in selector.segments_]),
        selector.feature_importances_,
    )
    unsegmented = PermutationSelector(scoring=scoring, rescue=False).fit(X, y)
    np.testing.assert_allclose(selector.pvalues_, unsegmented.pvalues_)
    assert (
        unsegmented.segments_
        is unsegmented.segment_importances_
        is unsegmented.segment_errors_
        is None
    )


@pytest.mark.parametrize("scoring", [None, "roc_auc_ovr", "f1_macro"])
def test_classes_are_default_segments(scoring):
    X, y = make_data(task="multiclass")
    selector = PermutationSelector(LogisticRegression(), scoring=scoring).fit(X, np.r_[5, 7, 9][y])
    np.testing.assert_array_equal(selector.segments_, [5, 7, 9])
    mean = selector.segment_weights_ @ selector.segment_importances_
    np.testing.assert_allclose(mean, selector.feature_importances_)


def test_segment_equal_to_fold():
    X, y, _ = make_regional_data()
    site = np.minimum(np.arange(1000) // 100, 3)
    selector = PermutationSelector(Ridge(), cv=LeaveOneGroupOut()).fit(X, y, groups=site, by=site)
    np.testing.assert_allclose(selector.segment_importances_, selector.fold_importances_)
    assert np.isnan(selector.segment_errors_).all()


def test_segments_from_periods_missing_values_and_column_name():
    X, y, by = make_regional_data(600)
    months = pd.Series(pd.period_range("2020-01", periods=6, freq="M").repeat(100))
    selector = PermutationSelector(SVR(), cv=TimeSeriesSplit(), rescue=False).fit(X, y, by=months)
    assert selector.segments_[0] == "2020-01"
    np.testing.assert_array_equal(np.isnan(selector.segment_importances_[:, 0]), np.arange(6) == 0)
    frame = pd.DataFrame(X[:, :2]).assign(region=np.where(np.arange(600) < 50, None, by))
    selector = PermutationSelector(max_samples=400).fit(frame, y, by="region")
    assert list(selector.segments_) == ["north", "south", None]


@pytest.mark.parametrize("by", ["nope", np.arange(300.0), [1, 2], np.ones((300, 2))])
def test_invalid_by_error(regression_data, by):
    with pytest.raises(ValueError, match="by "):
        PermutationSelector().fit(*regression_data, by=by)
