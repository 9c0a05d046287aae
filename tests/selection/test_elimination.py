"""Tests that the selection's score is unbiased and describes the columns that are returned."""

from itertools import pairwise

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from naive import make_data
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.svm import SVR

from permsel import PermutationSelector
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._selection.signal import SIGNAL_PRESENT

LIGHTGBM = LGBMRegressor(n_estimators=40, verbose=-1)


def get_selected_indices(selector):
    return selector.get_support(indices=True).tolist()


def make_wide_regression(seed, n_samples=80, n_features=300):
    """Make data in which only the first two features are informative."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    return X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=n_samples)


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
def test_selection_size_wide_data(estimator):
    supports = np.array(
        [
            PermutationSelector(estimator).fit(*make_wide_regression(seed)).support_
            for seed in range(4)
        ]
    )
    assert supports[:, 0].all()
    assert supports.sum(axis=1).mean() <= 10


def test_selection_score_unbiased_on_noise():
    scores = []
    for seed in range(6):
        X, _ = make_wide_regression(seed)
        y = np.random.default_rng(99 + seed).normal(size=len(X))
        selector = PermutationSelector(Ridge(), scoring="r2", alpha=None, max_features=5)
        scores.append(selector.fit(X, y).selection_score_["score"])
    assert np.mean(scores) < -0.1  # the five best features on all rows would score about 0.25


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
@pytest.mark.parametrize(
    "cv",
    [KFold(), ShuffleSplit(3, test_size=0.2), TimeSeriesSplit(2)],
    ids=["kfold", "shuffle_split", "time_series_split"],
)
def test_per_fold_selection_independent_of_test_rows(estimator, cv, monkeypatch):
    first_fold_subsets = {}
    refit_folds = CrossValidationRunner.refit_folds

    def record_refit(runner, fold_subsets):
        first_fold_subsets.setdefault(len(fold_subsets[0]), sorted(fold_subsets[0]))
        return refit_folds(runner, fold_subsets)

    monkeypatch.setattr(CrossValidationRunner, "refit_folds", record_refit)
    # Fix the numbers that the folds share: of significant features, and of each kind of step.
    # The weight of the trees is shared too, and so is the finding of a signal.
    monkeypatch.setattr(
        "permsel._selection.outer_runs.find_default_discoveries", lambda pvalues: pvalues < 0
    )
    monkeypatch.setattr("permsel._training.default.boosting._MAX_WARMUP_STEPS", 1)
    monkeypatch.setattr("permsel._training.default.fitting.MAX_BOOSTING_STEPS", 1)
    monkeypatch.setattr("permsel._training.default.fitting.MAX_ADDITIVE_STEPS", 5)
    monkeypatch.setattr("permsel._training.default.fitting._TREE_WEIGHTS", [0.5])
    monkeypatch.setattr("permsel._fitting.detect_signal", lambda *args: SIGNAL_PRESENT)

    X, y = make_wide_regression(seed=1, n_features=20)
    selector = PermutationSelector(
        estimator, cv=cv, alpha=None, max_features=1, sizes=[2, 4, 8]
    ).fit(X, y)
    expected_subsets = first_fold_subsets.copy()
    assert len(expected_subsets) > 3

    first_fold_subsets.clear()
    test_rows = selector.test_indices_[0]
    y[test_rows] = y[test_rows[::-1]]
    selector.fit(X, y)
    assert first_fold_subsets == expected_subsets


@pytest.mark.parametrize("scoring", [None, "r2", "neg_median_absolute_error"])
@pytest.mark.parametrize(
    "params",
    [{}, {"max_features": 1}, {"keep": [6]}, {"threshold": "3*mean", "alpha": None}],
    ids=["default", "max_features", "keep", "threshold"],
)
def test_selection_score_matches_cross_val_score(regression_data, params, scoring):
    X, y = regression_data
    cv = KFold(5, shuffle=True, random_state=0)
    selector = PermutationSelector(Ridge(), cv=cv, scoring=scoring, **params).fit(X, y)
    np.testing.assert_array_equal(selector.selection_frequency_, selector.support_)

    X_selected = selector.transform(X)
    expected = cross_val_score(Ridge(), X_selected, y, cv=cv, scoring=selector.scoring_).mean()
    score = selector.selection_score_
    assert score["score"] == pytest.approx(expected)
    assert score["difference"] == pytest.approx(expected - selector.cv_scores_.mean())
    assert score["low"] < score["difference"] < score["high"]

    path = selector.rescue_path_
    assert {key: path[key][path["chosen"]].item() for key in score} == score
    assert path["size"][path["chosen"]] == selector.support_.sum()


def test_selection_score_jackknife_interval_width(regression_data):
    """The jackknife for a custom scorer approximates the interval from the row losses."""

    def score_negative_mse(estimator, X, y):
        return -np.mean((estimator.predict(X) - y) ** 2)

    def compute_interval_width(scoring):
        selector = PermutationSelector(Ridge(), scoring=scoring, max_features=1).fit(
            *regression_data
        )
        return selector.selection_score_["high"] - selector.selection_score_["low"]

    expected_width = compute_interval_width(scoring=None)
    assert compute_interval_width(score_negative_mse) == pytest.approx(expected_width, rel=0.35)


@pytest.mark.parametrize(
    "estimator", [None, Ridge(), LIGHTGBM, SVR()], ids=["default", "ridge", "lightgbm", "svr"]
)
def test_max_features_keeps_one_collinear_feature(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    latent = rng.normal(size=500)
    X[:, :3] = latent[:, None] + 0.1 * X[:, :3]
    y = 3 * latent + 0.7 * X[:, 3] + rng.normal(size=500)
    selector = PermutationSelector(estimator, max_features=2).fit(X, y)
    assert selector.support_[:3].sum() == 1
    assert selector.support_[3]
    # The mean of three proxies has a third of the noise variance of one.
    assert selector.selection_score_["high"] > -((3 * 0.1) ** 2) * (1 - 1 / 3)


def test_sizes_match_fixed_size_fits():
    X, y = make_data(n_features=12)
    selector = PermutationSelector(Ridge(), sizes=range(1, 99)).fit(X, y)
    path = selector.rescue_path_
    assert path["size"].tolist() == list(range(12, 0, -1))
    assert get_selected_indices(selector) == [0, 1, 2]
    for size in (1, 2, 5):
        fixed_size = PermutationSelector(Ridge(), min_features=size, max_features=size).fit(X, y)
        assert fixed_size.selection_score_["score"] == path["score"][12 - size]
        np.testing.assert_array_equal(fixed_size.support_, selector.elimination_order_ <= size)


def test_selection_monotonic_in_tolerance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 40))
    y = X @ (0.9 ** np.arange(40)) + 2 * rng.normal(size=400)
    selectors = [
        PermutationSelector(Ridge(), tolerance=tolerance).fit(X, y)
        for tolerance in (0, 0.015, 0.1, 1)
    ]
    for stricter, looser in pairwise(selectors):
        assert (looser.support_ <= stricter.support_).all()
    strictest, *_, loosest = selectors
    assert strictest.selection_score_["high"] > 0
    assert loosest.support_.sum() == (loosest.adjusted_pvalues_ <= 0.05).sum()
    assert loosest.support_.sum() < strictest.support_.sum()


def test_rescue_false_attributes(regression_data):
    selector = PermutationSelector(Ridge(), rescue=False).fit(*regression_data)
    assert selector.selection_score_ is None
    assert selector.selection_frequency_ is None
    sorted_importances = selector.feature_importances_[np.argsort(selector.elimination_order_)]
    assert (np.diff(sorted_importances) <= 0).all()


@pytest.mark.parametrize(
    ("cv", "has_groups"),
    [
        pytest.param(2, False, id="two_folds"),
        pytest.param(10, True, id="ten_folds_groups"),
        pytest.param(GroupKFold(3), True, id="group_kfold"),
        pytest.param(RepeatedKFold(n_splits=3, n_repeats=2), False, id="repeated_kfold"),
        pytest.param(ShuffleSplit(1, test_size=0.3), False, id="single_split"),
        pytest.param(TimeSeriesSplit(3), False, id="time_series"),
        pytest.param(TimeSeriesSplit(2), True, id="time_series_groups"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_max_features_with_splitter_weights_and_feature_groups(cv, has_groups):
    X, y = make_data(task="binary", n_features=20)
    selector = PermutationSelector(
        LogisticRegression(), cv=cv, scoring="roc_auc", feature_groups={"g": [0, 9]}, max_features=3
    )
    groups = np.arange(len(y)) // 5 if has_groups else None
    selector.fit(X, y, groups=groups, sample_weight=np.linspace(1, 2, len(y)))
    assert selector.support_[[0, 9]].all()
    assert selector.support_.sum() == 3
    assert selector.selection_score_["low"] < selector.selection_score_["difference"] < 0


@pytest.mark.parametrize("estimator", [None, LIGHTGBM], ids=["default", "lightgbm"])
@pytest.mark.parametrize("other_coefficient", [1, 0.25])
def test_selects_trend_outside_training_range(estimator, other_coefficient):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(1200), rng.normal(size=(1200, 9))]
    y = X[:, 0] / 300 + other_coefficient * X[:, 1] + rng.normal(size=1200)
    selector = PermutationSelector(estimator, cv=TimeSeriesSplit()).fit(X, y)
    assert get_selected_indices(selector) == [0, 1]
    assert selector.report().loc["x0", "reason"] == "significant"


@pytest.mark.parametrize(
    ("estimator", "n_groups"), [(Ridge(), 5), (None, 12)], ids=["ridge", "default"]
)
@pytest.mark.parametrize(
    ("other_coefficient", "expected"), [(0, [0]), (1, [0, 1])], ids=["alone", "with_other_feature"]
)
@pytest.mark.filterwarnings("error")
def test_selects_feature_constant_within_folds(estimator, n_groups, other_coefficient, expected):
    rng = np.random.default_rng(0)
    groups = np.arange(600) % n_groups
    X = np.c_[rng.normal(size=n_groups)[groups], rng.normal(size=(600, 7))]
    y = 3 * X[:, 0] + other_coefficient * X[:, 1] + 0.3 * rng.normal(size=600)
    selector = PermutationSelector(estimator, cv=LeaveOneGroupOut()).fit(X, y, groups=groups)
    assert get_selected_indices(selector) == expected


def test_default_model_refit_on_few_features_restores_no_noise():
    """If the default model fitted few features poorly, the tolerance check would add noise."""
    n_noise_features = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 5))
        y = 2 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=500)
        n_noise_features += PermutationSelector().fit(X, y).support_[2:].sum()
    assert n_noise_features <= 1


@pytest.mark.parametrize(
    "estimator", [None, LinearRegression(), LIGHTGBM], ids=["default", "linear", "lightgbm"]
)
def test_select_only_leaked_target_column(estimator):
    X = np.random.default_rng(0).normal(size=(500, 20))
    assert get_selected_indices(PermutationSelector(estimator).fit(X, X[:, 0])) == [0]


class FixedWidthRidge(Ridge):
    """A regressor that raises `error` if it is fitted on fewer than 8 columns."""

    error = None

    def fit(self, X, y):
        if X.shape[1] < 8:
            raise self.error
        return super().fit(X, y)


@pytest.mark.parametrize("error", [MemoryError, OSError, ZeroDivisionError])
def test_refit_system_error_propagates(regression_data, error, monkeypatch):
    monkeypatch.setattr(FixedWidthRidge, "error", error)
    with pytest.raises(error):
        PermutationSelector(FixedWidthRidge()).fit(*regression_data)


def test_refit_other_error_warns(regression_data, monkeypatch):
    monkeypatch.setattr(FixedWidthRidge, "error", RuntimeError("eight inputs"))
    with pytest.warns(UserWarning, match="eight inputs"):
        selector = PermutationSelector(FixedWidthRidge()).fit(*regression_data)
    assert get_selected_indices(selector) == [0, 1, 2]
