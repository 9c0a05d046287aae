"""Test `max_samples` on in-memory data."""

import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from naive import fit_selector, make_data
from scipy.stats import entropy
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier

from permsel import PermutationSelector, measure_importance


def get_test_rows(selector):
    return np.concatenate(selector.test_indices_)


@pytest.fixture(scope="module")
def imbalanced_data():
    """50,000 rows, of which about 0.2% are positive."""
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    return X, X[:, 0] + X[::-1, 1] / 2 > 3.3


@pytest.mark.parametrize(
    ("max_samples", "expected_size"), [(200, 200), (0.25, 250), (1.0, 1000), (5000, 1000)]
)
def test_max_samples_equivalent_to_fit_on_sample(max_samples, expected_size):
    X, y = make_data(n_samples=1000)
    selector = fit_selector(X, y, max_samples=max_samples)
    rows = np.sort(get_test_rows(selector))
    assert len(rows) == expected_size
    np.testing.assert_array_equal(selector.pvalues_, fit_selector(X[rows], y[rows]).pvalues_)


@pytest.mark.filterwarnings("error")
def test_max_samples_ranking_equivalent_to_fit_on_sample():
    X, y = make_data(n_samples=1000, task="multiclass")
    queries = np.arange(1000) // 10
    selector = PermutationSelector(task="ranking", max_samples=500).fit(X, y, groups=queries)
    rows = np.sort(get_test_rows(selector))
    expected = PermutationSelector(task="ranking", max_samples=500)
    expected.fit(X[rows], y[rows], groups=queries[rows])
    np.testing.assert_array_equal(selector.pvalues_, expected.pvalues_)


def test_max_samples_whole_groups_and_all_classes():
    X, y = make_data(n_samples=3000, task="binary")
    y[:6] = 2
    groups = np.random.default_rng(0).integers(500, size=3000)
    selector = PermutationSelector(max_samples=600, rescue=False).fit(X, y, groups=groups)
    rows = get_test_rows(selector)
    assert 570 < len(rows) <= 600
    assert set(rows) == set(np.flatnonzero(np.isin(groups, groups[rows])))
    assert set(rows) >= set(range(6))


def test_max_samples_preserves_row_order():
    selector = fit_selector(*make_data(n_samples=1000), max_samples=300, cv=TimeSeriesSplit())
    assert (np.diff(get_test_rows(selector)) > 0).all()


def test_max_samples_oversampled_class_reweighted(imbalanced_data):
    X, y = imbalanced_data
    model = LogisticRegression().fit(X, y)
    full_result = measure_importance(model, X, y)
    sample_result = measure_importance(model, X, y, max_samples=2000)
    expected_importance = pytest.approx(full_result.importances_mean[0], rel=0.3)
    assert sample_result.importances_mean[0] == expected_importance

    dummy_score = -entropy([y.mean(), 1 - y.mean()])
    for estimator in (FrozenEstimator(model), LogisticRegression(C=100), None):
        selector = fit_selector(X, y, estimator, max_samples=2000)
        assert y[get_test_rows(selector)].sum() == 20
        assert selector.constant_score_ == pytest.approx(dummy_score, rel=0.01)
        assert selector.cv_scores_.mean() == pytest.approx(full_result.score, rel=0.5)
        assert selector.support_[0]


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [
        pytest.param(KNeighborsClassifier(), None, id="neighbors"),
        pytest.param(
            make_pipeline(RandomOverSampler(), LogisticRegression()), None, id="resampler"
        ),
        pytest.param(LogisticRegression(), lambda model, X, y: model.score(X, y), id="scorer"),
    ],
)
def test_max_samples_no_sample_weight_support_warning(imbalanced_data, estimator, scoring):
    with pytest.warns(UserWarning, match="oversampled a rare class"):
        fit_selector(*imbalanced_data, estimator, scoring=scoring, max_samples=2000, rescue=False)


@pytest.mark.parametrize("seed", range(4))
def test_max_samples_skips_oversized_group(seed):
    groups = np.repeat(np.arange(103), [900, 380, 380, *[5] * 100])
    X, y = make_data(n_samples=len(groups))
    selector = PermutationSelector(Ridge(), max_samples=400, random_state=seed, rescue=False)
    selector.fit(X, y, groups=groups)
    assert len(get_test_rows(selector)) == 400


def test_max_samples_class_only_in_oversized_group_error():
    X, _ = make_data()
    groups = np.concatenate([np.zeros(200), np.arange(1, 101)])
    with pytest.raises(ValueError, match="every class"):
        PermutationSelector(max_samples=50).fit(X, groups == 0, groups=groups)


@pytest.mark.parametrize("max_samples", [0, 1, 1.5, "all", True])
def test_max_samples_invalid_value_error(regression_data, max_samples):
    with pytest.raises(ValueError, match="max_samples"):
        fit_selector(*regression_data, max_samples=max_samples)
