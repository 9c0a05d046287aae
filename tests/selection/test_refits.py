"""Tests for the fits that follow the first round, and for their stored results."""

import hashlib
import struct

import numpy as np
import pytest
from naive import make_data
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge

from permsel import PermutationSelector
from permsel._cross_validation.runner import CrossValidationRunner
from permsel._selection import procedure
from permsel._selection.refit_results import ScoreRequest
from permsel._selection.refits import estimate_max_fits


def record_calls(monkeypatch, cls, method_name):
    """Patch a method to append its arguments, including `self`, to the returned list."""
    calls = []
    method = getattr(cls, method_name)

    def record_call(*args):
        calls.append(args)
        return method(*args)

    monkeypatch.setattr(cls, method_name, record_call)
    return calls


def make_weak_regression():
    """Make data with 1 strong, 11 weak and 18 noise features."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    return X, X[:, 0] + 0.2 * X[:, 1:12].sum(axis=1) + rng.normal(size=len(X))


def test_second_round_features_and_folds(monkeypatch):
    calls = record_calls(monkeypatch, CrossValidationRunner, "measure_subset_importances")
    selector = PermutationSelector(Ridge()).fit(*make_weak_regression())
    [(_, features, folds)] = calls
    assert set(selector.get_support(indices=True)) <= set(features)
    assert (selector.adjusted_pvalues_ <= 0.05).sum() < len(features) < 30
    assert not any(np.array_equal(folds[0].test, rows) for rows in selector.test_indices_)


def test_frozen_estimator_fold_importances_exclude_test_rows(monkeypatch):
    """A frozen estimator has no inner cross-validation, so each fold uses the other folds."""
    calls = record_calls(monkeypatch, procedure, "rank_features")
    estimator = FrozenEstimator(Ridge().fit(*make_data(seed=1)))
    X, y = make_data()
    selector = PermutationSelector(estimator).fit(X, y)
    y[selector.test_indices_[0]] = 0
    selector.fit(X, y)
    before, after = [runs.importances for (runs,) in calls]
    np.testing.assert_array_equal(before[0].value, after[0].value)
    assert not np.array_equal(before[1].value, after[1].value)


@pytest.mark.parametrize("sizes", [None, range(1, 30)], ids=["default", "sizes"])
def test_estimate_max_fits_bounds_fit_count(monkeypatch, sizes):
    calls = record_calls(monkeypatch, Ridge, "fit")
    PermutationSelector(Ridge(), sizes=sizes).fit(*make_weak_regression())
    n_folds = 5
    n_refits = len(calls) - n_folds
    max_fits = estimate_max_fits(n_folds=n_folds, n_budgets=len(sizes or ()))
    assert 0.6 < n_refits / max_fits <= 1


@pytest.mark.parametrize(
    ("fold_subsets", "hashed_integers"),
    [([[3, 1], [2, 0]], [1, 3, 0, 2, 7]), ([[3, 1], [2]], [1, 3, 2, 7, 2, 1])],
    ids=["equal_sizes", "unequal_sizes"],
)
def test_score_request_key_matches_saved_format(fold_subsets, hashed_integers):
    request = ScoreRequest(n_columns=7, fold_subsets=[np.array(subset) for subset in fold_subsets])
    payload = struct.pack(f"<{len(hashed_integers)}q", *hashed_integers)
    assert request.key == hashlib.sha256(payload).hexdigest()
