"""The selector agrees with `measure_importance`, and its fitted state is immutable."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import BlackBoxEstimator, make_data
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from permsel import PermutationSelector, measure_importance, plots

pytestmark = pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
BOOSTER_PARAMS = {"n_estimators": 8, "verbose": -1, "random_state": 0}
MODELS = {
    "regression": [Ridge(), LGBMRegressor(**BOOSTER_PARAMS), SVR()],
    "binary": [LogisticRegression(), LGBMClassifier(**BOOSTER_PARAMS), SVC()],
}
SCORERS = {
    "regression": [None, "r2", "neg_mean_absolute_error", "neg_median_absolute_error"],
    "binary": [None, "roc_auc", "accuracy", "f1"],
}
CONTAINERS = [
    np.asarray,
    sparse.csr_matrix,
    lambda X: pd.DataFrame(X, columns=list("abcde")),
    lambda X: pl.DataFrame(X, schema=list("abcde")),
]


@pytest.mark.parametrize(
    ("seed", "is_frozen"),
    [(seed, False) for seed in range(0, 48, 2)] + [(seed, True) for seed in range(1, 48, 2)],
)
@pytest.mark.usefixtures("without_calibration")
def test_selector_matches_measure_importance(seed, is_frozen):
    rng = np.random.default_rng(seed)

    def draw_option(*options):
        return options[rng.integers(len(options))]

    task = draw_option(*MODELS)
    X, y = make_data(seed, task, n_samples=240)
    model = draw_option(*MODELS[task])
    to_container = draw_option(*CONTAINERS)
    weights = draw_option(None, rng.integers(4, size=240) * 1.0)
    groups = draw_option(None, rng.permutation(np.arange(240) // 4))
    cv = draw_option(
        ms.KFold(3), ms.ShuffleSplit(2, test_size=0.4, random_state=0), ms.TimeSeriesSplit(2)
    )
    cv = cv if groups is None else ms.GroupKFold(3)
    options = {
        "cv": cv,
        "scoring": draw_option(*SCORERS[task]),
        "conditional": draw_option(False, False, True),
    }
    metadata = {"sample_weight": weights, "groups": groups, "by": rng.integers(2, size=240)}
    if is_frozen:
        options["max_samples"] = draw_option(None, 150)
        X_train, y_train = make_data(seed + 99, task)
        model = FrozenEstimator(clone(model).fit(to_container(X_train), y_train))
        models = [model] * cv.get_n_splits()
    else:
        fit_weights = np.ones(240) if weights is None else weights / weights[weights > 0].mean()
        trains = [train[fit_weights[train] > 0] for train, _ in cv.split(X, y, groups)]
        models = [
            clone(model).fit(to_container(X[rows]), y[rows], sample_weight=fit_weights[rows])
            for rows in trains
        ]
    selector = PermutationSelector(model, rescue=False, **options).fit(
        to_container(X), y, **metadata
    )
    result = measure_importance(models, to_container(X), y, **options, **metadata)
    assert result.score == pytest.approx(selector.cv_scores_.mean())
    assert (result.method, result.scoring) == (selector.method_, selector.scoring_)
    for key in ["standard_errors", "pvalues", "segment_importances", "segment_errors"]:
        np.testing.assert_allclose(result[key], getattr(selector, f"{key}_"), 1e-6, 1e-12)
    np.testing.assert_allclose(result.importances_mean, selector.feature_importances_, 1e-6, 1e-12)


@pytest.mark.parametrize("model", MODELS["regression"])
def test_frozen_model_errors_match_single_holdout(model):
    model = clone(model).fit(*make_data(1))
    X, y = make_data(n_samples=2000)
    selector = PermutationSelector(FrozenEstimator(model), rescue=False).fit(X, y)
    expected = measure_importance(model, X, y)
    np.testing.assert_allclose(
        selector.standard_errors_[:3], expected.standard_errors[:3], rtol=0.06
    )


def test_standard_error_inflation_with_shared_train_rows(regression_data):
    a, b, c, d = np.split(np.arange(300), 4)
    X, y = regression_data
    models = [BlackBoxEstimator(Ridge().fit(X[rows], y[rows])) for rows in (a, c)]
    disjoint, shared = (
        measure_importance(models, *regression_data, cv=[(a, b), (train, d)]).standard_errors
        for train in (c, np.r_[b, c])
    )
    np.testing.assert_allclose(shared, np.sqrt(2) * disjoint)


SPLITTERS = [
    ms.KFold(3, shuffle=True, random_state=0),
    ms.StratifiedKFold(3),
    ms.StratifiedShuffleSplit(2, test_size=0.3, random_state=0),
    ms.GroupKFold(3),
    ms.StratifiedGroupKFold(3),
    ms.LeaveOneGroupOut(),
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize("removal", [None, "weights", "max_samples"])
def test_fold_models_tested_on_own_test_rows(cv, removal):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = rng.choice(["up", "down"], 600)
    labels = rng.choice(list("qwertyuiop"), 600)
    groups = labels if "Group" in type(cv).__name__ else None
    splits = list(cv.split(X, y, groups))
    models = [DecisionTreeClassifier(random_state=0).fit(X[train], y[train]) for train, _ in splits]
    options = {"scoring": "accuracy", "max_samples": 400 if removal == "max_samples" else None}
    metadata = {"groups": groups, "sample_weight": labels != "q" if removal == "weights" else None}
    result = measure_importance(models, X, y, cv=cv, **options, **metadata)
    assert result.score < 0.58  # the trees memorize their training rows
    from_splits = measure_importance(models, X, y, cv=splits, **options, **metadata)
    np.testing.assert_array_equal(result.pvalues, from_splits.pvalues)
    selector = PermutationSelector(models[0], cv=cv, rescue=False, **options).fit(X, y, **metadata)
    assert all(any(set(rows) <= set(test) for _, test in splits) for rows in selector.test_indices_)


def test_duplicate_rows_across_splits_warning():
    X, y = (np.repeat(part, 3, axis=0) for part in make_data())
    splits = list(ms.KFold(3, shuffle=True, random_state=0).split(X))
    models = [DecisionTreeRegressor().fit(X[train], y[train]) for train, _ in splits]
    with pytest.warns(UserWarning, match="600 of 900 rows are duplicates"):
        measure_importance(models, X, y, cv=splits)


def test_set_params_leaves_fitted_state_unchanged(regression_data):
    keep = [7]
    selector = PermutationSelector(Ridge(), keep=keep, sizes=[2]).fit(*regression_data)

    def collect_statements(fitted):
        return [
            fitted.summary(),
            fitted.to_dict(),
            fitted.select(max_features=2).to_dict(),
            fitted.report().to_json(),
            plots.importances(fitted).get_xlabel(),
        ]

    before = collect_statements(selector)
    keep.append(6)
    selector.set_params(alpha=1e-9, correction="holm", rescue=False, cv=2, estimator__alpha=9)
    assert collect_statements(selector) == before
    assert collect_statements(pickle.loads(pickle.dumps(selector))) == before
    assert selector.select(tolerance=0.1).get_params()["alpha"] == 0.05


@pytest.mark.parametrize("fitted_rejects_nan", [False, True])
def test_set_params_leaves_transform_unchanged(regression_data, fitted_rejects_nan):
    X, y = regression_data
    estimators = [Ridge(), None] if fitted_rejects_nan else [None, Ridge()]
    selector = PermutationSelector(estimators[0], rescue=False).fit(X, y)
    selector.set_params(estimator=estimators[1])
    X_missing = np.where(X > 2, np.nan, X)
    for fitted in (selector, selector.select(alpha=0.01), pickle.loads(pickle.dumps(selector))):
        if fitted_rejects_nan:
            with pytest.raises(ValueError, match="NaN"):
                fitted.transform(X_missing)
        else:
            np.testing.assert_array_equal(fitted.transform(X_missing), X_missing[:, :3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": range(1, 10**30)}, "more than 10,000 entries"),
        ({"n_repeats": 10**9}, "from 1 to 10,000"),
        ({"cv": ms.LeavePOut(3)}, "more than 1,000 splits"),
        ({"cv": ms.RepeatedKFold(n_repeats=10**9)}, "more than 1,000 splits"),
        ({"cv": itertools.repeat(([0, 1], [2, 3]))}, "more than 1,000 splits"),
        ({"cv": 1001}, "more than 1,000 splits"),
        ({"task": "classification"}, "5,000 of the 5,000 rows are the only one of their class"),
    ],
)
def test_size_limits_error_messages(options, message):
    with pytest.raises(ValueError, match=message):
        PermutationSelector(**options).fit(make_data(n_samples=5000)[0], np.arange(5000))


def test_prefitted_model_with_singleton_classes():
    model = DecisionTreeClassifier().fit(np.tile(np.eye(8), (3, 1)), np.arange(24) % 8)
    assert measure_importance(model, np.eye(8), np.arange(8), scoring="accuracy").score == 1
