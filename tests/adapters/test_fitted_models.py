"""Test native boosters, fold models and other models that are already fitted."""

import lightgbm
import numpy as np
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import fit_with_holdout, make_data
from sklearn.base import BaseEstimator
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_validate
from xgboost import XGBClassifier, XGBRegressor

from permsel import PermutationSelector, measure_importance

LIGHTGBM_PARAMS = {"n_estimators": 8, "verbose": -1}
XGBOOST_PARAMS = {"n_estimators": 5, "enable_categorical": True}

WRAPPERS = {
    "lightgbm_regression": ("regression", LGBMRegressor(**LIGHTGBM_PARAMS)),
    "lightgbm_quantile": (
        "regression",
        LGBMRegressor(objective="quantile", alpha=0.2, **LIGHTGBM_PARAMS),
    ),
    "lightgbm_binary": ("binary", LGBMClassifier(**LIGHTGBM_PARAMS)),
    "lightgbm_multiclass": ("multiclass", LGBMClassifier(**LIGHTGBM_PARAMS)),
    "xgboost_quantile": (
        "regression",
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.25, **XGBOOST_PARAMS),
    ),
    "xgboost_tweedie": (
        "positive",
        XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.25, **XGBOOST_PARAMS),
    ),
    "xgboost_binary": ("binary", XGBClassifier(**XGBOOST_PARAMS)),
    "xgboost_softmax": ("multiclass", XGBClassifier(objective="multi:softmax", **XGBOOST_PARAMS)),
}


def reload_as_native_booster(model, directory):
    if isinstance(model, lightgbm.LGBMModel):
        return lightgbm.Booster(model_str=model.booster_.model_to_string())
    model.save_model(directory / "model.json")
    return xgboost.Booster(model_file=directory / "model.json")


@pytest.mark.parametrize(("task", "model"), WRAPPERS.values(), ids=WRAPPERS)
def test_native_booster_matches_wrapper(task, model, tmp_path):
    model, X, y = fit_with_holdout(
        model, *make_data(task=task, missing_fraction=0.1, n_categories=4)
    )
    booster = reload_as_native_booster(model, tmp_path)
    result = measure_importance(booster, X, y, method="exact")
    expected = measure_importance(model, X, y, method="exact")
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-12)
    assert result.scoring == expected.scoring
    assert result.score == pytest.approx(expected.score)
    assert result.feature_names == list(X.columns)

    with pytest.raises(ValueError, match="another order"):
        measure_importance(booster, X.iloc[:, ::-1], y)
    with pytest.raises(ValueError, match=r"missing the model's columns \['x4'\]"):
        measure_importance(booster, X.rename(columns={"x4": "z"}), y)


class ProbabilityPredictor:
    """A model whose only method, `predict`, returns class probabilities."""

    def __init__(self, model):
        self.model = model

    def predict(self, X):
        y_proba = self.model.predict_proba(X)
        return y_proba[:, 1:] if y_proba.shape[1] == 2 else y_proba


@pytest.mark.parametrize(
    ("task", "scoring"), [("binary", "roc_auc"), ("binary", "accuracy"), ("multiclass", None)]
)
def test_predict_returns_probabilities(task, scoring):
    model, X, y = fit_with_holdout(LogisticRegression(), *make_data(task=task))
    result = measure_importance(ProbabilityPredictor(model), X, y, scoring=scoring)
    expected = measure_importance(model, X, y, scoring=scoring)
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-12)


def test_outlier_detector_with_labels(regression_data):
    X, _ = regression_data
    is_outlier = np.arange(len(X)) < 30
    X[is_outlier, 3] += 6
    y = np.where(is_outlier, -1, 1)
    model = IsolationForest(n_estimators=20, random_state=0).fit(X)
    result = measure_importance(model, X, y, scoring="roc_auc")
    assert result.importances_mean.argmax() == 3
    assert result.score == pytest.approx(get_scorer("roc_auc")(model, X, y))
    with pytest.raises(ValueError, match="-1 for outliers"):
        measure_importance(model, X, is_outlier, scoring="roc_auc")


@pytest.mark.parametrize(
    "params",
    [{}, {"conditional": True}, {"scoring": "explained_variance"}],
    ids=["default", "conditional", "explained_variance"],
)
@pytest.mark.parametrize(
    "cv", [KFold(3, shuffle=True, random_state=1), TimeSeriesSplit(3)], ids=["kfold", "time_series"]
)
def test_fold_models_match_selector(regression_data, cv, params):
    X, y = regression_data
    models = cross_validate(Ridge(), X, y, cv=cv, return_estimator=True)["estimator"]
    result = measure_importance(models, X, y, cv=list(cv.split(X)), **params)
    selector = PermutationSelector(Ridge(), cv=cv, rescue=False, **params).fit(X, y)
    np.testing.assert_array_equal(result.importances_mean, selector.feature_importances_)
    np.testing.assert_array_equal(result.pvalues, selector.pvalues_)
    assert result.score == pytest.approx(selector.cv_scores_.mean())


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        pytest.param(None, "need cv", id="none"),
        pytest.param(3, "own splits", id="integer"),
        pytest.param(KFold(3, shuffle=True), "own splits", id="unseeded_splitter"),
        pytest.param(KFold(4), "3 models", id="wrong_split_count"),
    ],
)
def test_fold_models_invalid_cv(regression_data, cv, message):
    X, y = regression_data
    with pytest.raises(ValueError, match=message):
        measure_importance([Ridge().fit(X, y)] * 3, X, y, cv=cv)


class ClassifierWithoutClasses(BaseEstimator):
    """A binary classifier that has no `classes_` and predicts one probability per row."""

    def fit(self, X, y):
        self.model_ = LogisticRegression().fit(X, y)
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, 1]

    def predict(self, X):
        return self.predict_proba(X) > 0.5


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_classifier_without_classes_attribute(regression_data, scoring):
    X, y = regression_data
    y = np.where(y > 0, 2, 5)
    model = ClassifierWithoutClasses()
    reference_model = LogisticRegression()

    selector = PermutationSelector(model, scoring=scoring).fit(X, y)
    reference_selector = PermutationSelector(reference_model, scoring=scoring).fit(X, y)
    np.testing.assert_allclose(
        selector.fold_importances_, reference_selector.fold_importances_, atol=1e-9
    )

    result = measure_importance(model.fit(X, y), X, y, scoring=scoring)
    expected = measure_importance(reference_model.fit(X, y), X, y, scoring=scoring)
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-9)
