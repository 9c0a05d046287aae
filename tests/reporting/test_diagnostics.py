"""Test that leakage, row IDs and drift are flagged, and that clean columns are not."""

import numpy as np
import pandas as pd
import pytest
from naive import make_data, make_fold_importances
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

from permsel import PermutationSelector
from permsel._data.splits.folds import FoldDependence
from permsel._data.splits.holdout import SufficientStatistics
from permsel._reporting.diagnostics.checks import Suspicion, detect_drift

LEAKAGE = "possible leakage: near-perfect univariate prediction of y"
ROW_ID = "row number or ID that predicts y: the rows are probably sorted"
IMPORTANCE_DECLINE = "drift: importance declines in the later folds"
EFFECT_REVERSAL = "drift: the effect reverses in the later folds"


def find_suspicions(X, y, groups=None, **params):
    """Return the suspicions by column name, after checking that the summary states them."""
    selector = PermutationSelector(rescue=False, **params).fit(X, y, groups=groups)
    suspicions = selector.report().query("suspicion != ''")["suspicion"].to_dict()
    assert all(text in selector.summary() for text in suspicions.values())
    return suspicions


@pytest.mark.parametrize("task", ["regression", "positive", "binary", "multiclass"])
def test_leakage_noisy_target_copy(task):
    X, y = make_data(task=task, n_samples=600)
    assert find_suspicions(X, y) == {}
    X[:, 4] = np.log(y) if task == "positive" else y
    X[:, 4] += 0.05 * np.random.default_rng(1).normal(size=600)
    assert find_suspicions(X, y) == {"x4": LEAKAGE}


def test_leakage_string_column_rare_class():
    X, y = make_data(n_samples=2000)
    is_rare = y > np.quantile(y, 0.98)
    X_leaking = pd.DataFrame(X).assign(status=np.where(is_rare, "a", "b"))
    assert find_suspicions(X_leaking, is_rare) == {"status": LEAKAGE}
    assert find_suspicions(X, is_rare) == {}


def test_leakage_survival_time():
    X, y = make_data(n_samples=2000)
    y_survival = np.rec.fromarrays([np.arange(2000) % 4 > 0, np.exp(y)])
    assert find_suspicions(np.c_[X, y], y_survival) == {"x5": LEAKAGE}


def test_leakage_survival_event():
    X, y = make_data(n_samples=600)
    events = np.arange(600) % 2 > 0
    y_survival = np.rec.fromarrays([events, np.exp(y)])
    assert find_suspicions(np.c_[X, events], y_survival) == {"x5": LEAKAGE}


def test_leakage_group_level_features_not_flagged():
    X, y = make_data(n_samples=150)
    groups = np.arange(150).repeat(30)
    X = np.c_[X[groups], np.random.default_rng(0).normal(size=4500)]
    assert find_suspicions(X, y[groups], groups=groups, estimator=Ridge()) == {}


def test_leakage_inside_large_feature_group():
    X, y = make_data(n_samples=500, n_features=30)
    X = pd.DataFrame(X).add_prefix("x").assign(x29=y)
    selector = PermutationSelector(feature_groups={"all": list(X)[1:]}, rescue=False).fit(X, y)
    assert f"Check x29: {LEAKAGE}." in selector.summary().splitlines()


@pytest.mark.parametrize(
    ("name", "make_ids", "shuffle"),
    [
        pytest.param("n", lambda rng: np.arange(600), False, id="row_number"),
        pytest.param("n", lambda rng: np.arange(600), True, id="shuffled_row_number"),
        pytest.param(
            "customer_id", lambda rng: np.cumsum(rng.integers(1, 999, 600)), True, id="named_id"
        ),
        pytest.param("n", lambda rng: pd.to_datetime(np.arange(600), unit="D"), False, id="date"),
    ],
)
def test_row_id_sorted_table(name, make_ids, shuffle):
    X, y = make_data(n_samples=600)
    rng = np.random.default_rng(0)
    order = np.argsort(y + 2 * rng.normal(size=600))
    y = y[order]
    X = pd.DataFrame({"income": (1e6 * X[order, 0]).round(), name: make_ids(rng)})
    rows = rng.permutation(600) if shuffle else np.arange(600)
    assert find_suspicions(X.iloc[rows], y[rows]) == {name: ROW_ID}
    assert find_suspicions(X.assign(**{name: rng.permutation(X[name])}), y) == {}


@pytest.mark.parametrize(
    ("name", "is_id"),
    [
        ("AMOUNT_PAID", False),
        ("MAX_BID", False),
        ("GRID", False),
        ("customerID", True),
        ("ORDER_ID", True),
        ("userId", True),
    ],
)
def test_row_id_column_name(name, is_id):
    _, noise = make_data(n_samples=500, n_features=30)
    cents = np.random.default_rng(0).integers(1000, 900_000, 500)
    suspicions = find_suspicions(pd.DataFrame({name: cents}), cents / 1e5 + noise)
    assert (suspicions.get(name) == ROW_ID) == is_id


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=["default", "ridge"])
@pytest.mark.parametrize(
    ("compute_effect", "expected"),
    [
        pytest.param(lambda time: time < 0.5, {"x0": IMPORTANCE_DECLINE}, id="abrupt_decline"),
        pytest.param(lambda time: 1 - time, {"x0": IMPORTANCE_DECLINE}, id="gradual_decline"),
        pytest.param(lambda time: np.sign(0.6 - time), {"x0": EFFECT_REVERSAL}, id="reversal"),
        pytest.param(
            lambda time: np.sign(0.83 - time), {"x0": EFFECT_REVERSAL}, id="last_fold_reversal"
        ),
        pytest.param(lambda time: 1, {}, id="stationary"),
    ],
)
def test_drift_time_varying_effect(estimator, compute_effect, expected):
    X = np.random.default_rng(0).normal(size=(1800, 7))
    y = 2 * compute_effect(np.linspace(0, 1, 1800)) * X[:, 0] + X[:, 1] + X[:, 6]
    assert find_suspicions(X[:, :6], y, estimator=estimator, cv=TimeSeriesSplit()) == expected


def make_fold(moments, n_clusters=50):
    """Return a fold whose loss increases have the `(mean, standard deviation)` of each feature."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=n_clusters))
    loss_increases = np.array([mean + deviation * noise for mean, deviation in moments])
    weights = np.full(n_clusters, 1 / n_clusters)
    statistics = SufficientStatistics.from_totals(loss_increases / n_clusters, weights)
    return make_fold_importances(statistics, weights)


def test_detect_drift_thresholds():
    early_and_late_moments = {
        "decline": ((5, 1), (0.5, 1)),
        "reversal": ((5, 1), (-2, 1)),
        "small decline": ((5, 1), (2, 1)),
        "unimportant": ((0.5, 0.1), (0, 0.1)),
        "insignificant decline": ((5, 1), (0, 99)),
        "insignificant importance": ((5, 99), (-99, 1)),
    }
    early, late = zip(*early_and_late_moments.values(), strict=True)
    folds = [make_fold(early), make_fold(late)]
    drift = detect_drift(folds, FoldDependence(1, shares_train_rows=False))
    assert drift == {0: Suspicion.IMPORTANCE_DECLINE, 1: Suspicion.EFFECT_REVERSAL}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("start", [0, 700])
def test_late_effect_is_drift(seed, start):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 10))
    time = np.arange(1000)
    y = X[:, 0] + 2 * X[:, 1] * (time >= start) + 0.3 * rng.normal(size=1000)
    report = PermutationSelector().fit(X, y, time=time).report()
    expected = {"x1": "drift: importance rises in the later folds"} if start else {}
    assert report["suspicion"][report["suspicion"] != ""].to_dict() == expected
