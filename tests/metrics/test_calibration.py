"""The selection of a classifier must not depend on the calibration of its probabilities."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from permsel import PermutationSelector


class DistortedClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, slope=1.0, shift=0.0):
        self.slope = slope
        self.shift = shift

    def fit(self, X, y):
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        logits = self.slope * self.model_.predict_log_proba(X)
        logits[:, -1] += self.shift
        return softmax(logits, axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def make_classes(seed, thresholds=(4.5,)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 8))
    return X, np.digitize(2 * X[:, 0] + X[:, 1] + rng.logistic(size=2000), thresholds)


@pytest.mark.parametrize("thresholds", [(4.5,), (-1, 2)])
@pytest.mark.parametrize(("slope", "shift"), [(1, 3), (2.5, 0), (0.1, -1)])
def test_selection_invariant_to_distorted_probabilities(thresholds, slope, shift):
    X, y = make_classes(0, thresholds)
    expected = PermutationSelector(DistortedClassifier()).fit(X, y)
    selector = PermutationSelector(DistortedClassifier(slope, shift)).fit(X, y)
    assert expected.scoring_ == "neg_log_loss"
    assert selector.scoring_ == "neg_calibrated_log_loss"
    np.testing.assert_array_equal(selector.support_, expected.support_)
    np.testing.assert_allclose(selector.cv_scores_.mean(), expected.cv_scores_.mean(), rtol=0.01)
    np.testing.assert_allclose(selector.constant_score_, expected.constant_score_, rtol=0.002)
    np.testing.assert_allclose(
        selector.feature_importances_[:2], expected.feature_importances_[:2], rtol=0.1
    )


@pytest.mark.parametrize("scoring", [None, "f1"])
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=40, max_depth=2, class_weight="balanced", verbose=-1),
        DecisionTreeClassifier(),
        KNeighborsClassifier(),
        RidgeClassifier(class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_useful_classifier_beats_dummy(model, scoring):
    X, y = make_classes(1, (3,))
    selector = PermutationSelector(model, scoring=scoring).fit(X, y)
    assert selector.cv_scores_.mean() > selector.constant_score_
    assert selector.support_[:2].all()
    assert selector.support_[2:].sum() <= 2
    assert "no gain" not in selector.summary()


def test_classifier_without_probabilities_beats_dummy():
    model = VotingClassifier([("linear", LogisticRegression(class_weight="balanced"))])
    selector = PermutationSelector(model).fit(*make_classes(1))
    assert selector.cv_scores_.mean() > selector.constant_score_
    assert selector.get_support(indices=True).tolist() == [0, 1]


def test_each_output_is_calibrated():
    X, y = make_classes(1)
    model = MultiOutputClassifier(LogisticRegression(class_weight="balanced"))
    selector = PermutationSelector(model).fit(X, np.c_[y, make_classes(1, (-1, 2))[1]])
    assert selector.cv_scores_.mean() > selector.constant_score_ + 0.2
    assert selector.get_support(indices=True).tolist() == [0, 1]


def test_explicit_log_loss_is_not_calibrated():
    X, y = make_classes(0)
    selector = PermutationSelector(DistortedClassifier(shift=3), scoring="neg_log_loss").fit(X, y)
    expected = -log_loss(y[selector.test_indices_[0]], selector.oof_predictions_[0])
    assert selector.cv_scores_[0] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_calibration_finds_no_signal_in_noise():
    n_significant = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        selector = PermutationSelector(DecisionTreeClassifier(), rescue=False)
        selector.fit(rng.normal(size=(200, 5)), rng.random(200) < 0.4)
        assert selector.scoring_ == "neg_calibrated_log_loss"
        n_significant += (selector.pvalues_ < 0.05).sum()
    assert n_significant <= 8  # of 100
