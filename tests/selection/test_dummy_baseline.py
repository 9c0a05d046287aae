"""Tests for the score of the dummy baseline, and for the gain over it that a selection retains."""

import numpy as np
import pytest
from naive import make_data
from scipy.stats import spearmanr
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, mean_pinball_loss
from sklearn.model_selection import KFold, cross_val_score

from permsel import PermutationSelector
from permsel._importance.inference import MeanEstimate
from permsel._selection.evaluation import compute_gain_retained

CV = KFold(4, shuffle=True, random_state=0)
PINBALL_SCORER = make_scorer(mean_pinball_loss, greater_is_better=False, alpha=0.8)


class MarginClassifier(LogisticRegression):
    """A classifier whose margins are calibrated logits, without `predict_proba`."""

    @property
    def predict_proba(self):
        raise AttributeError("predict_proba")


def call_score_method(estimator, X, y):
    return estimator.score(X, y)


@pytest.mark.parametrize(
    ("task", "scoring", "dummy"),
    [
        ("regression", "neg_mean_squared_error", DummyRegressor()),
        ("regression", "r2", DummyRegressor()),
        ("regression", call_score_method, DummyRegressor()),
        ("regression", "neg_mean_absolute_error", DummyRegressor(strategy="median")),
        ("regression", PINBALL_SCORER, DummyRegressor(strategy="quantile", quantile=0.8)),
        ("positive", "neg_mean_gamma_deviance", DummyRegressor()),
        ("binary", "neg_log_loss", DummyClassifier()),
        ("binary", "roc_auc", DummyClassifier()),
        ("binary", "precision", DummyClassifier()),
        ("multiclass", "neg_log_loss", DummyClassifier()),
        ("multiclass", "accuracy", DummyClassifier()),
        ("multiclass", "f1_macro", DummyClassifier()),
    ],
)
@pytest.mark.filterwarnings("ignore:Precision is ill-defined")
def test_constant_score_matches_sklearn_dummy(task, scoring, dummy):
    X, y = make_data(task=task)
    selector = PermutationSelector(cv=CV, scoring=scoring, rescue=False).fit(X, y)
    expected = cross_val_score(dummy, X, y, cv=CV, scoring=scoring).mean()
    assert selector.constant_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), MarginClassifier()],
    ids=["predict_proba", "decision_function"],
)
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_constant_score_sample_weight(estimator, task):
    X, y = make_data(task=task)
    sample_weight = 1.0 + 3 * y
    scorer = get_scorer("neg_log_loss")
    fold_scores = []
    for train, test in CV.split(X):
        dummy = DummyClassifier().fit(X[train], y[train], sample_weight=sample_weight[train])
        fold_scores.append(scorer(dummy, X[test], y[test], sample_weight=sample_weight[test]))
    selector = PermutationSelector(estimator, cv=CV).fit(X, y, sample_weight=sample_weight)
    assert selector.constant_score_ == pytest.approx(np.mean(fold_scores))


@pytest.mark.filterwarnings("error")
def test_constant_score_undefined_for_scorer(regression_data):
    scorer = make_scorer(lambda y_true, y_pred: spearmanr(y_true, y_pred).statistic)
    selector = PermutationSelector(Ridge(), scoring=scorer).fit(*regression_data)
    assert np.isnan(selector.constant_score_)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]
    assert "Gain over the dummy baseline retained: unknown" in selector.summary()


def test_gain_retained_interval_coverage():
    rng = np.random.default_rng(0)
    n_samples = 200
    true_ratio = 0.8
    is_covered = []
    for _ in range(1000):
        full_gains = 1 + 3 * rng.normal(size=n_samples)
        subset_gains = true_ratio + 0.5 * (full_gains - 1) + rng.normal(size=n_samples)
        estimates = [
            MeanEstimate(gains.mean(), gains.std(ddof=1) / n_samples**0.5, n_samples - 1)
            for gains in (subset_gains, full_gains, subset_gains - full_gains)
        ]
        _, low, high = compute_gain_retained(*estimates)
        is_covered.append(not (low > true_ratio or high < true_ratio))  # NaN means unbounded
    assert 0.93 < np.mean(is_covered) < 0.97


@pytest.mark.parametrize(
    ("full_gain", "expected"),
    [
        (MeanEstimate(1, 0.6, 99), (0.5, np.nan, np.nan)),
        (MeanEstimate(-1, 0.1, 99), (np.nan, np.nan, np.nan)),
    ],
    ids=["insignificant_gain", "negative_gain"],
)
def test_gain_retained_undefined(full_gain, expected):
    gain_retained = compute_gain_retained(
        subset_gain=MeanEstimate(0.5, 0.1, 99),
        full_gain=full_gain,
        difference=MeanEstimate(-0.5, 0.6, 99),
    )
    np.testing.assert_equal(gain_retained, expected)
