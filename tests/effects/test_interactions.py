import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVR

from permsel import PermutationSelector


def make_correlated_X(seed, correlation):
    rng = np.random.default_rng(seed)
    covariance = correlation + (1 - correlation) * np.eye(4)
    return rng.multivariate_normal(np.zeros(4), covariance, 1500), rng.normal(size=1500)


@pytest.mark.parametrize("estimator", [None, LGBMRegressor(verbose=-1), SVR()])
def test_planted_pair_ranks_first(estimator):
    X, noise = make_correlated_X(0, 0.0)
    y = X.sum(axis=1) + 2 * X[:, 1] * X[:, 3] + 0.3 * noise
    selector = PermutationSelector(estimator).fit(X, y)
    first = selector.interactions_.iloc[0]
    assert {first["feature"], first["other_feature"]} == {"x1", "x3"}
    assert "interacts most with x3" in selector.explain("x1")
    assert selector.to_dict()["interactions"] == selector.interactions_.to_dict("records")


def test_strength_is_fraction_of_variance(monkeypatch):
    monkeypatch.setattr("permsel._effects.effects._MAX_PAIRED_ROWS", 300)  # all rows
    X, noise = make_correlated_X(1, 0.0)
    signs = np.sign(X)
    y = signs.sum(axis=1) + 2 * signs[:, 1] * signs[:, 3] + 0.1 * noise
    strengths = PermutationSelector(LGBMRegressor(verbose=-1)).fit(X, y).interactions_["strength"]
    assert strengths.tolist() == pytest.approx([4 / 8], abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_correlation_is_no_interaction(seed):
    X, noise = make_correlated_X(seed, 0.7)
    y = X[:, 0] + np.abs(X[:, 1]) - np.tanh(2 * X[:, 2]) + X[:, 3] + 0.5 * noise
    selector = PermutationSelector().fit(X, y)
    assert selector.get_support().all()
    assert selector.interactions_.empty


def test_logistic_link_is_no_interaction():
    X, noise = make_correlated_X(0, 0.3)
    selector = PermutationSelector(LogisticRegression()).fit(X, 2 * X.sum(axis=1) + noise > 0)
    assert selector.get_support().all()
    assert selector.interactions_.empty
