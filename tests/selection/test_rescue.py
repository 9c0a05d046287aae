"""Tests for the rescue of insignificant features."""

from itertools import combinations

import numpy as np
import pytest
from lightgbm import LGBMRanker
from scipy.special import expit
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

from permsel import NoSignalWarning, PermutationSelector
from permsel._importance.inference import MeanEstimate
from permsel._selection.rescue import (
    DEFAULT_TOLERANCE,
    CumulativeImportance,
    accumulate_importance,
    compute_critical_tolerances,
    refine_critical_tolerances,
)


def make_cumulative_importance(values, standard_errors=0.0, significant_indices=()):
    importance = MeanEstimate(
        value=np.array(values, dtype=float),
        standard_error=np.broadcast_to(standard_errors, len(values)),
        degrees_of_freedom=99,
    )
    return accumulate_importance(importance, np.isin(np.arange(len(values)), significant_indices))


def make_weak_classification(seed, n_samples):
    """Make data in which 12 of 60 features have a small effect on the odds of a rare class."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 60))
    log_odds = 0.22 * X[:, :12].sum(axis=1) - 2.6
    return X, rng.random(n_samples) < expit(log_odds)


def test_accumulate_importance_fractions():
    cumulative = make_cumulative_importance([1, 6, -1, 3])
    np.testing.assert_allclose(cumulative.tail_fraction, [0.1, 1, 0, 0.4])
    assert cumulative.noise_fraction == pytest.approx(0.1)


def test_accumulate_importance_orders_by_significance_and_upper_bound():
    cumulative = make_cumulative_importance(
        [1, 4, 3, 2], standard_errors=[0, 0, 2, 0], significant_indices=[0]
    )
    np.testing.assert_allclose(cumulative.tail_fraction, [1, 0.6, 0.9, 0.2])


@pytest.mark.parametrize(
    ("values", "tolerance_scale_ratio", "expected_count"),
    [([1] * 100, 0.9, 95), ([1] * 100, 0.1, 99), ([1] * 100 + [-1] * 50, 1, 65)],
    ids=["weak_model", "accurate_model", "noisy_importances"],
)
def test_critical_tolerances_rescued_count(values, tolerance_scale_ratio, expected_count):
    cumulative = make_cumulative_importance(values)
    critical_tolerances = compute_critical_tolerances(cumulative, tolerance_scale_ratio)
    assert (critical_tolerances > DEFAULT_TOLERANCE).sum() == expected_count


def test_refine_critical_tolerances_only_lowers_measured_features():
    refined = refine_critical_tolerances(
        np.array([0.1, 0.02, 0.02, 0.01]),
        make_cumulative_importance([99, 0, 1, 0]),
        tolerance_scale_ratio=1,
    )
    np.testing.assert_allclose(refined, [0.1, 0, 0.01 / 0.9, 0.01])


def test_refine_critical_tolerances_scale_ratio():
    cumulative = CumulativeImportance(tail_fraction=np.array([0.009, 0.018]), noise_fraction=0)
    refined = refine_critical_tolerances(np.ones(2), cumulative, tolerance_scale_ratio=0.5)
    np.testing.assert_allclose(refined, [0.02, 0.04])


def test_rescue_keeps_jointly_informative_weak_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 80))
    y = X[:, 0] + 0.12 * X[:, 1:41].sum(axis=1) + rng.normal(size=6000)
    X_train, X_test = np.split(X, [600])
    y_train, y_test = np.split(y, [600])

    def compute_test_loss(columns):
        model = Ridge().fit(X_train[:, columns], y_train)
        return mean_squared_error(y_test, model.predict(X_test[:, columns]))

    with_rescue = PermutationSelector(Ridge(), rescue=True).fit(X_train, y_train)
    without_rescue = PermutationSelector(Ridge(), rescue=False).fit(X_train, y_train)
    max_loss = 1.05 * compute_test_loss(slice(None))
    assert compute_test_loss(with_rescue.support_) < max_loss
    assert compute_test_loss(without_rescue.support_) > max_loss
    assert with_rescue.report()["reason"].str.startswith("rescued").any()
    path = with_rescue.rescue_path_
    assert path["size"][path["chosen"]] == with_rescue.support_.sum()


def test_rescue_respects_threshold():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 40))
    y = 0.15 * X.sum(axis=1) + rng.normal(size=400)
    selector = PermutationSelector(Ridge(), threshold="median").fit(X, y)
    assert (selector.feature_importances_[selector.support_] >= selector.threshold_).all()


def test_selects_interaction_without_noise_features():
    X = np.random.default_rng(0).normal(size=(1000, 20))
    selector = PermutationSelector().fit(X, X[:, 0] * X[:, 1] > 0)
    assert selector.get_support(indices=True).tolist() == [0, 1]


def test_selects_informative_feature_with_forty_rows():
    X = np.random.default_rng(0).normal(size=(40, 5))
    assert PermutationSelector().fit(X, X[:, 3]).get_support(indices=True).tolist() == [3]


def test_no_signal_keeps_min_features(regression_data):
    X, y = regression_data
    with pytest.warns(NoSignalWarning):
        selector = PermutationSelector(min_features=2).fit(X, y[::-1])
    assert selector.support_.sum() == 2


def test_noise_selection_rate_on_diabetes():
    X, y = load_diabetes(return_X_y=True)
    X = np.c_[X, np.random.default_rng(0).normal(size=(len(y), 3))]
    noise_supports = [
        PermutationSelector(random_state=seed).fit(X, y).support_[10:] for seed in range(12)
    ]
    assert np.mean(noise_supports) < 0.1
    assert not np.all(noise_supports, axis=1).any()


def test_weak_signal_gain_and_stability():
    X, y = make_weak_classification(seed=0, n_samples=5000)
    X_test, y_test = make_weak_classification(seed=1, n_samples=20_000)

    def compute_auc_gain(columns):
        model = LogisticRegression().fit(X[:, columns], y)
        return roc_auc_score(y_test, model.decision_function(X_test[:, columns])) - 0.5

    supports = [PermutationSelector(random_state=seed).fit(X, y).support_ for seed in range(4)]
    gains = [compute_auc_gain(support) for support in supports]
    assert np.mean(gains) > 0.9 * compute_auc_gain(slice(None))
    assert max(support.sum() for support in supports) <= 18
    jaccard_indices = [
        (first & second).sum() / (first | second).sum()
        for first, second in combinations(supports, 2)
    ]
    assert np.mean(jaccard_indices) >= 0.7


@pytest.mark.parametrize("random_state", range(3))
def test_ranker_selects_only_informative_features(random_state):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 10))
    y = np.digitize(X[:, 0] + X[:, 1] + rng.normal(size=1500), [0, 1, 2])
    query_ids = np.arange(1500) // 15
    ranker = LGBMRanker(n_estimators=30, verbose=-1)
    selector = PermutationSelector(ranker, random_state=random_state).fit(X, y, groups=query_ids)
    assert selector.get_support(indices=True).tolist() == [0, 1]


def test_significant_degradation_restores_features(monkeypatch):
    # With this drop rate, no critical tolerance is high enough to rescue a feature.
    monkeypatch.setattr("permsel._selection.rescue._FIRST_ROUND_DROP_RATE", 1e9)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 40))
    y = X[:, 0] + 0.15 * X[:, 1:21].sum(axis=1) + rng.normal(size=1000)
    selector = PermutationSelector(Ridge(), alpha=1e-12).fit(X, y)
    path = selector.rescue_path_
    n_selected = selector.support_.sum()
    assert path["size"][-1] == 1
    assert 1 < n_selected < 25

    is_worse = path["difference"] + 0.75 * (path["high"] - path["difference"]) < 0
    np.testing.assert_array_equal(is_worse, path["size"] < n_selected)
    assert selector.select(tolerance=0.9).support_.sum() == 1


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
@pytest.mark.parametrize("coefficient", [0, 0.3])
def test_fit_count_at_most_thirty(coefficient, monkeypatch):
    n_fits = 0
    fit_ridge = Ridge.fit

    def count_fit(*args):
        nonlocal n_fits
        n_fits += 1
        return fit_ridge(*args)

    monkeypatch.setattr(Ridge, "fit", count_fit)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300))
    y = coefficient * X[:, :20].sum(axis=1) + rng.normal(size=400)
    PermutationSelector(Ridge(alpha=100)).fit(X, y)
    assert 5 < n_fits <= 30


@pytest.mark.parametrize(
    "estimator", [None, Ridge(), KNeighborsRegressor()], ids=["default", "ridge", "neighbors"]
)
@pytest.mark.parametrize("value", [0.5, 0.1, 1 / 3, -700_000.5])
def test_constant_target_has_no_signal(regression_data, estimator, value):
    X, _ = regression_data
    with pytest.warns(NoSignalWarning, match="only 1 feature"):
        selector = PermutationSelector(estimator).fit(X, np.full(len(X), value))
    assert selector.report()["reason"].iloc[0] == "needed to reach min_features"


def test_inconclusive_signal_keeps_informative_features():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(40, 30))
    y = 0.6 * X[:, :3].sum(axis=1) + rng.normal(size=40)
    with pytest.warns(NoSignalWarning, match="too few to tell"):
        selector = PermutationSelector().fit(X, y)
    assert selector.support_[:3].sum() >= 2
    assert "No clear signal" in selector.summary()
