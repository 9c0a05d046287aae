"""Selection for a model that is already fitted."""

import lightgbm
import numpy as np
import pytest
from naive import fit_selector, make_data
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error

from permsel import PermutationSelector, measure_importance


def test_frozen_estimator_fills_dropped_columns_with_median(monkeypatch):
    model = Ridge().fit(*make_data())
    X, y = make_data(seed=1, n_samples=1005)
    monkeypatch.delattr(Ridge, "fit")
    selector = fit_selector(X[:1000], y[:1000], FrozenEstimator(model), max_features=2)
    X_filled = np.where(selector.support_, X[:1000], np.sort(X[:1000], axis=0)[500])
    assert selector.selection_score_["score"] == pytest.approx(
        -mean_squared_error(y[:1000], model.predict(X_filled)), rel=0.05
    )
    expected = measure_importance(model, X[:1000], y[:1000]).importances_mean
    np.testing.assert_allclose(selector.feature_importances_, expected, rtol=0.03, atol=0.005)


def test_frozen_native_booster():
    params = {"objective": "binary", "verbose": -1}
    booster = lightgbm.train(
        params, lightgbm.Dataset(*make_data(task="binary", n_samples=2000)), 30
    )
    X, y = make_data(seed=1, task="binary", n_samples=600)
    selector = clone(PermutationSelector(FrozenEstimator(booster))).fit(X, y)
    assert (selector.method_, selector.transform(X).shape[1]) == ("exact", 3)


def test_frozen_classifier_with_absent_class():
    model = LogisticRegression().fit(*make_data(task="multiclass"))
    X, y = make_data(seed=1, task="multiclass")
    selector = fit_selector(X[y > 0], y[y > 0], FrozenEstimator(model))
    assert selector.classes_.tolist() == [0, 1, 2]
    assert selector.support_[0]


def test_frozen_estimator_rejects_other_columns(regression_data):
    with pytest.raises(ValueError, match="fitted on 5"):
        fit_selector(*regression_data, FrozenEstimator(Ridge().fit(*make_data())))
