"""Test scorers that are applied to whole permuted holdouts."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import BlackBoxEstimator, compute_brute_force_importances, fit_with_holdout, make_data
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

from permsel import PermutationSelector, measure_importance

LIGHTGBM_PARAMS = {"n_estimators": 8, "verbose": -1}


def make_scorer_requiring_X(name):
    """Wrap scikit-learn's scorer `name` so that it must be called with a permuted X."""

    def compute_score(model, X, y, sample_weight=None):
        return metrics.get_scorer(name)(model, np.asarray(X), y, sample_weight=sample_weight)

    return compute_score


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(**LIGHTGBM_PARAMS),
        RandomForestClassifier(n_estimators=4, random_state=0),
        LogisticRegression(),
    ],
    ids=["lightgbm", "forest", "logistic"],
)
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1", "balanced_accuracy"])
@pytest.mark.parametrize(
    "sample_weight", [None, np.linspace(1, 5, 100)], ids=["unweighted", "weighted"]
)
def test_parsed_model_importances_match_black_box(model, scoring, sample_weight):
    model, X, y = fit_with_holdout(model, *make_data(task="binary"), n_test_samples=100)
    params = {"sample_weight": sample_weight, "feature_groups": {"group": [1, 3]}}
    result = measure_importance(model, X, y, scoring=scoring, **params)
    expected = measure_importance(
        BlackBoxEstimator(model), X, y, scoring=make_scorer_requiring_X(scoring), **params
    )
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-12)
    assert result.pvalues[0] < 0.01


def test_callable_scorer_predict_call_count(monkeypatch):
    """The permuted responses come from the parsed trees, without a `predict` call for each."""

    def neg_max_error(model, X, y):
        return -np.abs(model.predict(X) - y).max()

    model, X, y = fit_with_holdout(LGBMRegressor(**LIGHTGBM_PARAMS), *make_data(n_features=30))
    predict_spy = mock.Mock(wraps=model.booster_.predict)
    monkeypatch.setattr(model.booster_, "predict", predict_spy)
    result = measure_importance(model, X, y, scoring=neg_max_error)
    assert result.importances_mean[0] > 0
    assert predict_spy.call_count <= 3


def test_callable_scorer_reads_dataframe(regression_frame):
    def score_subset(model, X, y):
        mask = (X["x2"] != "c000").to_numpy()
        return -np.mean((model.predict(X[mask]) - y[mask]) ** 2)

    selector = PermutationSelector(scoring=score_subset).fit(*regression_frame)
    assert selector.support_[:3].all()
    assert selector.scoring_ == "score_subset"


@pytest.mark.parametrize("model", [None, Ridge()], ids=["default", "ridge"])
def test_callable_scorer_reads_dropped_column(regression_data, model):
    def score_subset(model, X, y):
        mask = (X["x7"] > 0).to_numpy()
        return -np.mean((model.predict(X[mask]) - y[mask]) ** 2)

    X, y = regression_data
    selector = PermutationSelector(model, scoring=score_subset, max_features=3)
    selector.fit(pd.DataFrame(X).add_prefix("x"), y)
    assert selector.support_[:3].all()
    assert selector.selection_score_["low"] < 0.05
    assert selector.selection_score_["high"] > -0.05


def test_custom_metric_with_builtin_name():
    def mean_squared_error(y_true, y_pred):
        return 10 * metrics.mean_squared_error(y_true, y_pred)

    model, X, y = fit_with_holdout(LGBMRegressor(**LIGHTGBM_PARAMS), *make_data())
    scorer = metrics.make_scorer(mean_squared_error, greater_is_better=False)
    result = measure_importance(model, X, y, scoring=scorer, n_repeats=40)
    np.testing.assert_allclose(
        result.importances_mean, 10 * compute_brute_force_importances(model, X, y), atol=1e-9
    )


def test_custom_metric_with_minimum_sample_count():
    def precision_at_20(y_true, y_proba):
        return y_true[np.argpartition(y_proba, -20)[-20:]].mean()

    scorer = metrics.make_scorer(precision_at_20, response_method="predict_proba")
    selector = PermutationSelector(LogisticRegression(), scoring=scorer)
    assert selector.fit(*make_data(task="binary")).support_[0]


@pytest.mark.parametrize("scoring", ["f1", "average_precision"])
def test_binary_scorer_positive_label(scoring):
    """The label 1 is the positive class, whether it sorts first or second."""
    X, y = make_data()
    is_positive = y > 2

    def compute_importances(negative_label):
        selector = PermutationSelector(LogisticRegression(), scoring=scoring, cv=KFold(3))
        return selector.fit(X, np.where(is_positive, 1, negative_label)).fold_importances_

    np.testing.assert_allclose(
        compute_importances(negative_label=2), compute_importances(negative_label=0), atol=1e-9
    )
