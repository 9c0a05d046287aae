"""Warnings about common mistakes, and their absence on valid data that resembles them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import make_scorer, mean_squared_error, median_absolute_error

from permsel import PermutationSelector, measure_importance


def fit_and_list_warnings(X, y, groups=None, **params):
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        selector = PermutationSelector(rescue=False, **params).fit(X, y, groups=groups)
    messages = [str(warning.message) for warning in caught_warnings]
    return selector, messages


def make_patients(seed, effect_scale=1.5):
    rng = np.random.default_rng(seed)
    patient_ids = np.repeat(np.arange(120), 8)
    X = pd.DataFrame(rng.normal(size=(120, 6))[patient_ids]).add_prefix("patient_")
    X["dose"] = rng.normal(size=len(X))
    y = X["dose"] + rng.normal(scale=effect_scale, size=120)[patient_ids] + rng.normal(size=len(X))
    return X, y, patient_ids


def make_rare_class(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 12))
    return X, (2 * X[:, 0] + X[:, 1] + rng.logistic(size=1000) > 4.5).astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_repeated_measures_warn_only_without_groups(seed):
    X, y, patient_ids = make_patients(seed)
    _, (message,) = fit_and_list_warnings(X, y)
    assert "repeated measures of 120 entities" in message
    assert "groups" in message
    assert fit_and_list_warnings(X, y, groups=patient_ids)[1] == []


@pytest.mark.parametrize("seed", range(3))
def test_real_effects_of_entity_columns_do_not_warn(seed):
    X, y, _ = make_patients(seed, effect_scale=0)
    selector, messages = fit_and_list_warnings(X, y + X["patient_0"] + X["patient_1"])
    assert selector.support_[:2].all()
    assert messages == []


@pytest.mark.parametrize("sampler_name", ["SMOTE", "ADASYN", "BorderlineSMOTE"])
def test_synthetic_oversampling_warns(sampler_name):
    sampler = getattr(pytest.importorskip("imblearn.over_sampling"), sampler_name)
    X, y = make_rare_class(0)
    _, (message,) = fit_and_list_warnings(*sampler(random_state=0).fit_resample(X, y))
    assert "class '1'" in message
    assert "SMOTE" in message
    assert fit_and_list_warnings(X, y)[1] == []


def test_linearly_dependent_columns_are_not_oversampling():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=600)
    X = np.outer(latent, [1, 2, 3, 4]) + 1e-9 * rng.normal(size=(600, 4))
    y = latent + rng.logistic(size=600) > 0
    assert fit_and_list_warnings(X, y, feature_groups={"all": [0, 1, 2, 3]})[1] == []


def compute_loss(model, X, y):
    return np.abs(model.predict(X) - y).mean()


@pytest.mark.parametrize(
    ("scoring", "is_reversed"),
    [
        (make_scorer(mean_squared_error), True),
        (compute_loss, True),
        (make_scorer(median_absolute_error, greater_is_better=False), False),
    ],
)
def test_loss_as_score_warns(regression_data, scoring, is_reversed):
    X, y = regression_data
    _, messages = fit_and_list_warnings(X, y, estimator=Ridge(), scoring=scoring)
    assert any("greater_is_better=False" in message for message in messages) == is_reversed
    with warnings.catch_warnings(action="ignore"):
        notes = measure_importance(Ridge().fit(X, y), X, y, scoring=scoring).notes
    assert any("greater_is_better=False" in note for note in notes) == is_reversed


@pytest.mark.parametrize("variant", ["YES", "Yes "])
def test_confusable_labels_warn(regression_data, variant):
    X, y = regression_data
    labels = np.where(y > np.median(y), "Yes", "No").astype(object)
    assert fit_and_list_warnings(X, labels)[1] == []
    labels[(labels == "Yes") & (X[:, 7] > 0)] = variant
    selector, (message,) = fit_and_list_warnings(X, labels)
    assert repr(variant) in message
    assert "'No'" not in message
    assert len(selector.classes_) == 3


def test_cancelling_columns_warn_unless_regularized():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "celsius"])
    X["fahrenheit"] = (1.8 * X["celsius"] + 32).round(2)
    y = 2 * X["a"] + X["b"] + rng.normal(size=600)
    _, (message,) = fit_and_list_warnings(X, y, estimator=LinearRegression())
    assert "'celsius'" in message
    assert "'fahrenheit'" in message
    assert fit_and_list_warnings(X, y + 3 * X["celsius"], estimator=Ridge())[1] == []
