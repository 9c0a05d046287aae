"""Compare meta-estimators that are evaluated through their members with calls to the model."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import BlackBoxEstimator, fit_with_holdout, make_data
from sklearn import config_context, ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from permsel import PermutationSelector, measure_importance
from permsel._importance.composite import CompositePredictor
from permsel._importance.predictors import BlackBoxPredictor
from permsel._predictors.trees import parse_lightgbm

LGBM_PARAMS = {"n_estimators": 8, "min_child_samples": 4, "verbose": -1, "n_jobs": 1}
REGRESSOR = LGBMRegressor(**LGBM_PARAMS)
CLASSIFIER = LGBMClassifier(**LGBM_PARAMS)
REGRESSORS = [("trees", REGRESSOR), ("unused", "drop"), ("linear", Ridge())]
CLASSIFIERS = [("trees", CLASSIFIER), ("linear", LogisticRegression())]

REGRESSION_MODELS = {
    "voting": ensemble.VotingRegressor(REGRESSORS, weights=[3, 2, 1]),
    "stacking": ensemble.StackingRegressor(REGRESSORS, REGRESSOR, cv=2),
    "transformed_target": TransformedTargetRegressor(
        REGRESSOR, func=np.arcsinh, inverse_func=np.sinh
    ),
    "bagging": ensemble.BaggingRegressor(
        REGRESSOR, n_estimators=4, max_features=3, bootstrap_features=True, n_jobs=2, random_state=0
    ),
    "adaboost": ensemble.AdaBoostRegressor(n_estimators=5, random_state=0),
    "nested": make_pipeline(
        StandardScaler(),
        TransformedTargetRegressor(
            ensemble.VotingRegressor(
                [("bagging", ensemble.BaggingRegressor(Ridge(), 3, random_state=0)), *REGRESSORS]
            ),
            transformer=StandardScaler(),
        ),
    ),
}
CLASSIFICATION_MODELS = {
    "sigmoid": CalibratedClassifierCV(CLASSIFIER, cv=2),
    "isotonic": CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2),
    "temperature": CalibratedClassifierCV(CLASSIFIER, method="temperature", ensemble=False, cv=2),
    "voting": ensemble.VotingClassifier(CLASSIFIERS, voting="soft"),
    "stacking": ensemble.StackingClassifier(CLASSIFIERS, cv=2),
    "one_vs_rest": OneVsRestClassifier(CLASSIFIER),
    "bagging": ensemble.BaggingClassifier(CLASSIFIER, 3, max_features=0.8, random_state=0),
}
LABEL_MODELS = {
    "hard_voting": ensemble.VotingClassifier(CLASSIFIERS),
    "one_vs_one": OneVsOneClassifier(LogisticRegression()),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    "stacking": CLASSIFICATION_MODELS["stacking"],
    "fixed_threshold": FixedThresholdClassifier(CLASSIFIER, threshold=0.3),
    "tuned_threshold": TunedThresholdClassifierCV(CLASSIFIER, cv=2, random_state=0),
}


@pytest.fixture
def called_models(monkeypatch):
    """The models that are called on replaced rows."""
    models = []
    predict_replacements = BlackBoxPredictor.predict_replacements

    def record_call(self, *args):
        models.append(self.model)
        return predict_replacements(self, *args)

    monkeypatch.setattr(BlackBoxPredictor, "predict_replacements", record_call)
    return models


def assert_same_as_calls(model, X, y, atol=1e-9, **options):
    """Check that `model` gives the same result as a black box of it."""
    model, X, y = fit_with_holdout(clone(model), X, y, 100)
    result = measure_importance(model, X, y, **options)
    expected = measure_importance(BlackBoxEstimator(model), X, y, **options)

    assert expected.importances_mean.max() > 0
    assert result.notes == expected.notes
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=atol)
    np.testing.assert_allclose(result.standard_errors, expected.standard_errors, atol=atol)
    assert result.partial_dependence.keys() == expected.partial_dependence.keys()
    for name, curve in expected.partial_dependence.items():
        actual = result.partial_dependence[name]["average"]
        np.testing.assert_allclose(actual, curve["average"], atol=atol)


def list_called_types(called_models):
    return {type(model) for model in called_models} - {BlackBoxEstimator}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("name", REGRESSION_MODELS)
def test_regressor_equals_calls(name, as_frame, called_models):
    X, y = make_data()
    X = pd.DataFrame(X).add_prefix("x") if as_frame else X
    options = {"feature_groups": {"pair": [1, 3]}, "sample_weight": np.arange(100) % 3 + 1}

    assert_same_as_calls(REGRESSION_MODELS[name], X, y, n_jobs=2, **options)

    assert not list_called_types(called_models)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("name", CLASSIFICATION_MODELS)
def test_probabilities_equal_calls(name, task, called_models):
    X, y = make_data(task=task)
    labels = np.array(["z", "m", "a"])[y]

    assert_same_as_calls(CLASSIFICATION_MODELS[name], X, labels, scoring="neg_log_loss")

    assert not list_called_types(called_models)


@pytest.mark.parametrize("name", LABEL_MODELS)
def test_labels_equal_calls(name, called_models):
    X, y = make_data(task="binary" if "threshold" in name else "multiclass")

    assert_same_as_calls(LABEL_MODELS[name], X, y, scoring="accuracy")

    assert not list_called_types(called_models)


@pytest.mark.parametrize(
    "model",
    [
        MultiOutputRegressor(SVR()),
        ensemble.BaggingRegressor(Ridge(), 3, random_state=0),
        MultiOutputClassifier(LogisticRegression()),
        OneVsRestClassifier(CLASSIFIER),
    ],
    ids=lambda model: type(model).__name__,
)
def test_several_outputs_equal_calls(model, called_models):
    X, y = make_data()
    Y = np.c_[y, X[:, 3] - y]

    assert_same_as_calls(model, X, (Y > 0) * 1 if hasattr(model, "predict_proba") else Y)

    assert not list_called_types(called_models)


def test_float32_member_with_categories(called_models):
    X, y = make_data(n_categories=6, missing_fraction=0.1)
    xgboost = XGBRegressor(n_estimators=6, enable_categorical=True, n_jobs=1)
    voting = ensemble.VotingRegressor([("xgboost", xgboost), ("lightgbm", REGRESSOR)])

    assert_same_as_calls(TransformedTargetRegressor(voting), X, y, atol=1e-5)

    assert not list_called_types(called_models)


def test_only_unsupported_member_is_called(called_models):
    model = ensemble.VotingClassifier([*CLASSIFIERS, ("bayes", GaussianNB())], voting="soft")

    assert_same_as_calls(model, *make_data(task="binary"), scoring="roc_auc")

    assert list_called_types(called_models) == {GaussianNB}


@pytest.mark.parametrize(
    ("model", "task", "scoring"),
    [
        (ensemble.StackingRegressor(REGRESSORS, cv=2, passthrough=True), "regression", None),
        (
            ensemble.BaggingClassifier(make_pipeline(DecisionTreeClassifier()), 2, random_state=0),
            "binary",
            "accuracy",
        ),
        (
            TransformedTargetRegressor(
                Ridge(), func=np.positive, inverse_func=lambda y: y - y.mean(), check_inverse=False
            ),
            "regression",
            None,
        ),
    ],
    ids=["reads_X", "tied_classes", "reads_other_rows"],
)
def test_meta_estimator_is_called_where_members_do_not_suffice(model, task, scoring, called_models):
    assert_same_as_calls(model, *make_data(task=task), scoring=scoring)

    assert list_called_types(called_models) == {type(model)}


def test_wrong_combination_is_detected(monkeypatch):
    combine_responses = CompositePredictor._combine_responses
    monkeypatch.setattr(
        CompositePredictor, "_combine_responses", lambda *args: 2 * combine_responses(*args)
    )
    model, X, y = fit_with_holdout(clone(REGRESSION_MODELS["voting"]), *make_data())

    result = measure_importance(model, X, y)

    assert any("its predictions differ" in note for note in result.notes)
    expected = measure_importance(BlackBoxEstimator(model), X, y)
    np.testing.assert_allclose(result.importances_mean, expected.importances_mean)


def test_parser_bug_in_member_is_in_notes(monkeypatch):
    monkeypatch.setattr(parse_lightgbm, "parse_booster", lambda *_: 1 / 0)
    model, X, y = fit_with_holdout(clone(REGRESSION_MODELS["voting"]), *make_data())

    assert any("ZeroDivisionError" in note for note in measure_importance(model, X, y).notes)


def test_selector_calls_no_model_on_replaced_rows(called_models):
    selector = PermutationSelector(CLASSIFICATION_MODELS["sigmoid"], cv=3)

    selector.fit(*make_data(task="binary", n_samples=600))

    assert selector.get_support(indices=True).tolist() == [0, 1, 2]
    assert len(selector.partial_dependence_) == 3
    assert not called_models


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_member_that_needs_encoded_labels(scoring, called_models):
    X, y = make_data(task="binary")
    model = FixedThresholdClassifier(XGBClassifier(n_estimators=5, n_jobs=1), threshold=0.4)
    selector = PermutationSelector(model, scoring=scoring, cv=2, rescue=False)

    expected = selector.fit(X, y).feature_importances_
    actual = selector.fit(X, np.array(["no", "yes"])[y]).feature_importances_

    np.testing.assert_array_equal(actual, expected)
    assert not called_models


def test_stacking_with_pandas_output(called_models):
    with config_context(transform_output="pandas"):
        assert_same_as_calls(REGRESSION_MODELS["stacking"], *make_data())

    assert not list_called_types(called_models)
