"""Test the fit parameters, inputs and outputs that are specific to the boosting libraries."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRanker
from naive import (
    BlackBoxEstimator,
    compute_brute_force_importances,
    fit_selector,
    fit_with_holdout,
    make_all_row_pairs,
    make_data,
)
from scipy.special import expit
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

from permsel import PermutationSelector, measure_importance

CATBOOST_PARAMS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def compute_logistic_derivatives(y_true, raw_score):
    y_proba = expit(raw_score)
    return y_proba - y_true, y_proba * (1 - y_proba)


@pytest.mark.parametrize(
    ("raw_score_model", "probability_model"),
    [
        pytest.param(
            LGBMClassifier(objective=compute_logistic_derivatives, n_estimators=9, verbose=-1),
            LGBMClassifier(boost_from_average=False, n_estimators=9, verbose=-1),
            id="lightgbm_custom",
        ),
        pytest.param(
            XGBClassifier(objective="binary:logitraw", base_score=0, n_estimators=9),
            XGBClassifier(base_score=0.5, n_estimators=9),
            id="xgboost_logitraw",
        ),
    ],
)
@pytest.mark.usefixtures("without_calibration")
def test_classifier_raw_score_objective(raw_score_model, probability_model):
    X, y = make_data(task="binary")
    selector = fit_selector(X, y, raw_score_model)
    expected = fit_selector(X, y, probability_model).feature_importances_
    assert selector.method_ == "exact"
    np.testing.assert_allclose(selector.feature_importances_, expected, atol=1e-4)


@pytest.mark.parametrize("as_array", [False, True], ids=["dataframe", "array"])
def test_catboost_string_column_converted_to_category(as_array, monkeypatch):
    X, y = make_data(n_categories=6)
    X = X.astype({"x1": int, "x2": object})
    if as_array:
        X = X.to_numpy()
    model = CatBoostRegressor(
        iterations=30,
        cat_features=[1, 2],
        grow_policy="Depthwise",
        verbose=0,
        allow_writing_files=False,
    ).fit(X, y)
    expected = measure_importance(BlackBoxEstimator(model), X, y).importances_mean
    predict_inputs = []
    original_predict = model.predict

    def record_and_predict(X):
        predict_inputs.append(X)
        return original_predict(X)

    monkeypatch.setattr(model, "predict", record_and_predict)
    np.testing.assert_allclose(measure_importance(model, X, y).importances_mean, expected)
    assert max(predict_inputs, key=len).dtypes.iloc[2] == "category"


@pytest.mark.parametrize(
    ("params", "fit_params"),
    [
        pytest.param({"early_stopping_rounds": 3}, {}, id="parameter"),
        pytest.param({"od_wait": 3}, {}, id="alias"),
        pytest.param({}, {"early_stopping_rounds": 3}, id="fit_parameter"),
    ],
)
def test_catboost_early_stopping(regression_data, params, fit_params):
    def get_tree_count(model, X, y):
        return model.tree_count_

    X, y = regression_data
    model = CatBoostRegressor(
        iterations=200, learning_rate=0.8, depth=2, **params, **CATBOOST_PARAMS
    )
    selector = PermutationSelector(model, cv=2, scoring=get_tree_count, rescue=False)
    assert selector.fit(X, y, **fit_params).cv_scores_.max() < 100


def test_catboost_ranker_early_stopping_with_categories():
    X, y = make_data(task="multiclass", n_categories=3)
    model = CatBoostRanker(iterations=9, use_best_model=True, **CATBOOST_PARAMS)
    selector = PermutationSelector(model, cv=2)
    row_indices = np.arange(len(y))
    selector.fit(
        X, y, groups=row_indices // 6, sample_weight=1 + row_indices % 2, cat_features=["x2"]
    )
    assert selector.feature_importances_[[0, 2]].min() > 0.03


def test_ranker_inside_search_error():
    X, y = make_data(task="multiclass")
    search = GridSearchCV(LGBMRanker(verbose=-1), {}, cv=2, scoring="r2", error_score="raise")
    with pytest.raises(ValueError, match="it received 75 rows, but `groups` has 150"):
        PermutationSelector(search, cv=2).fit(X, y, groups=np.arange(len(y)) // 6)


def test_catboost_custom_threshold_and_reordered_columns():
    X, y = make_data(task="binary")
    X = pd.DataFrame(X).add_prefix("x")
    model, X, y = fit_with_holdout(CatBoostClassifier(iterations=9, **CATBOOST_PARAMS), X, y)
    model.set_probability_threshold(0.7)
    result = measure_importance(model, X.iloc[:, ::-1], y, scoring="accuracy", method="exact")
    expected = compute_brute_force_importances(model, X, y, scoring="accuracy")
    np.testing.assert_allclose(result.importances_mean[::-1], expected, atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "polars", "pyarrow"],
)
@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(n_estimators=2, verbose=-1), XGBClassifier(n_estimators=2)],
    ids=["lightgbm", "xgboost"],
)
def test_reordered_columns_error(model, convert):
    """Check the libraries that would otherwise match the columns by position."""
    X, y = make_data(task="binary")
    X = pd.DataFrame(X).add_prefix("x")
    search = GridSearchCV(make_pipeline(model), {}, cv=2).fit(X, y)
    model.fit(X, y)
    booster = model.booster_ if isinstance(model, LGBMClassifier) else model.get_booster()
    for fitted_model in (model, booster, search):
        with pytest.raises(ValueError, match="another order"):
            measure_importance(fitted_model, convert(X.iloc[:, ::-1]), y)


@pytest.mark.parametrize(
    ("params", "expected_method"),
    [
        pytest.param({}, "exact", id="default"),
        pytest.param({"booster": "gblinear"}, "sampled", id="gblinear"),
        pytest.param({"objective": "binary:logistic"}, "exact", id="logistic"),
    ],
)
def test_xgboost_native_booster_matches_predict(regression_data, params, expected_method):
    X, y = regression_data
    y = expit(y)
    booster = xgboost.train(params, xgboost.DMatrix(X[100:], y[100:]), num_boost_round=9)
    booster.set_attr(best_iteration="1")  # Left by early stopping; `Booster.predict` ignores it.
    result = measure_importance(booster, X[:100], y[:100])
    residuals = booster.predict(xgboost.DMatrix(X[:100])) - y[:100]
    assert result.score == pytest.approx(-np.mean(residuals**2), rel=1e-5)
    assert result.method == expected_method


def test_xgboost_normal_objective_scores_mean(regression_data):
    model, X, y = fit_with_holdout(
        XGBRegressor(objective="reg:normal", n_estimators=5), *regression_data
    )
    baseline_loss = np.mean((model.predict(X)[:, 0] - y) ** 2)
    expected = []
    for column in range(X.shape[1]):
        residuals = model.predict(make_all_row_pairs(X, [column]))[:, 0] - y.repeat(len(y))
        expected.append(np.mean(residuals**2) - baseline_loss)
    result = measure_importance(model, X, y, method="exact")
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-5)
