"""Test the detection of duplicate rows, and how the folds keep them apart."""

import numpy as np
import pytest
from naive import fit_selector, make_autocorrelated_X
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from permsel import PermutationSelector
from permsel._data.samples.dataset import make_dataset
from permsel._data.samples.duplicates import find_duplicate_rows
from permsel._data.splits.folds import make_folds, make_inner_folds
from permsel._data.tables.containers import as_table

pytestmark = pytest.mark.filterwarnings("error")

N_SALES = 3000
N_PRODUCTS = 150
OUTCOME_SAMPLERS = {
    "binary": lambda effect, rng: rng.random(N_SALES) < expit(effect - 2),
    "rare_binary": lambda effect, rng: rng.random(N_SALES) < expit(effect - 6),
    "low_noise_binary": lambda effect, rng: (effect > 0) ^ (rng.random(N_SALES) < 0.05),
    "zero_inflated": lambda effect, rng: (
        (rng.random(N_SALES) < expit(effect - 3)) * rng.gamma(2, size=N_SALES)
    ),
    "ordinal": lambda effect, rng: np.round(effect + rng.normal(size=N_SALES)).clip(-2, 2),
}


def make_linear_data(rows):
    """Return these `rows` of a 1000 x 12 regression problem with 3 informative columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 12))
    y = X[:, :3] @ [1, 0.7, 0.5] + rng.normal(size=1000)
    return X[rows], y[rows]


def make_sales_data(seed, outcome_name):
    """Return sales with the features of their product, and outcomes drawn from a product effect."""
    rng = np.random.default_rng(seed)
    product_features = rng.gamma(3, size=(N_PRODUCTS, 3))
    products = rng.integers(N_PRODUCTS, size=N_SALES)
    effects = 2 * rng.normal(size=N_PRODUCTS)
    return product_features[products], OUTCOME_SAMPLERS[outcome_name](effects[products], rng)


def make_unweighted_dataset(X, y):
    return make_dataset(as_table(X), y, sample_weight=None, groups=None, task=None)


def find_duplicates(X, y):
    return find_duplicate_rows(make_unweighted_dataset(X, y))


@pytest.mark.parametrize("has_id_column", [False, True], ids=["no_id", "id_column"])
@pytest.mark.parametrize("n_duplicates", [100, 1000])
def test_duplicates_equivalent_to_groups(n_duplicates, has_id_column):
    rows = np.r_[:1000, :n_duplicates]
    X, y = make_linear_data(rows)
    if has_id_column:
        X = np.column_stack([X, np.random.default_rng(0).permutation(len(X))])
    selector = fit_selector(X, y)
    expected = PermutationSelector().fit(X, y, groups=rows)
    np.testing.assert_array_equal(selector.pvalues_, expected.pvalues_)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


def test_duplicates_merged_with_groups():
    rows = np.r_[:1000, :200]
    groups = np.arange(1200) // 4
    selector = PermutationSelector().fit(*make_linear_data(rows), groups=groups)
    for test in selector.test_indices_:
        for labels in (rows, groups):
            assert not np.isin(labels[test], np.delete(labels, test)).any()


def test_duplicates_across_custom_splits_warning():
    X, y = make_linear_data(np.r_[:1000, :200])
    with pytest.warns(UserWarning, match="200 of 1,200 rows are duplicates"):
        fit_selector(X, y, cv=KFold(shuffle=True), rescue=False)


@pytest.mark.parametrize(
    ("n_features", "correlation"), [(3, 0), (10, 0), (18, 0), (12, 0.9), (30, 0.97)]
)
def test_find_duplicate_rows_random_binary_matches(n_features, correlation):
    X = make_autocorrelated_X(2000, n_features, correlation) > 0
    is_flipped = np.random.default_rng(1).random(2000) < 0.1
    assert find_duplicates(X, X[:, 0] ^ is_flipped) is None


def test_find_duplicate_rows_random_one_hot_matches():
    codes = np.random.default_rng(0).integers(8, size=(2000, 4))
    X = np.eye(8)[codes].reshape(2000, -1)
    assert find_duplicates(X, codes[:, 0] > 3) is None


@pytest.mark.parametrize("n_categories", [[3] * 4, [8] * 3, [2, 5, 40], [4] * 7], ids=str)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_find_duplicate_rows_random_categorical_matches(n_categories, noise):
    rng = np.random.default_rng(0)
    X = rng.integers(n_categories, size=(3000, len(n_categories)))
    y = X[:, 0] + X[:, 1] + noise * rng.normal(size=3000) > 2
    assert find_duplicates(X, y) is None


def test_find_duplicate_rows_among_random_matches():
    X = (make_autocorrelated_X(2000, 30, 0.8) > 0)[np.r_[:2000, :220]]
    assert find_duplicates(X, X[:, 0]) is not None


def test_find_duplicate_rows_oversampled_class():
    X = np.random.default_rng(0).integers(4, size=(1000, 15))
    rows = np.r_[:1000, np.arange(900) % 50]
    np.testing.assert_array_equal(find_duplicates(X[rows], rows < 50), rows)


def test_find_duplicate_rows_one_frequent_row():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[:200] = 0
    X[200:203] = X[203:206]
    assert find_duplicates(X, X[:, 0]) is None

    X[210:220] = X[220:230]
    assert find_duplicates(X, X[:, 0]).max() + 1 == 1000 - 199 - 13


@pytest.mark.parametrize("outcome_name", OUTCOME_SAMPLERS)
@pytest.mark.parametrize("seed", range(5))
def test_find_duplicate_rows_independent_outcomes(seed, outcome_name):
    assert find_duplicates(*make_sales_data(seed, outcome_name)) is None


def test_independent_outcomes_not_grouped():
    selector = fit_selector(*make_sales_data(seed=0, outcome_name="binary"), task="classification")
    assert selector.cv_scores_.mean() > 0.8 * selector.constant_score_
    assert selector.notes_ == []


def test_duplicates_grouped_by_features_only():
    rows = np.r_[:1000, :200]
    X, y = make_linear_data(rows)
    y[-5:] += 1
    np.testing.assert_array_equal(find_duplicates(X, y), rows)
    assert fit_selector(X, y, Ridge()).notes_ == [
        "200 of 1,200 rows are duplicates, with the same X and a matching y. Each row is grouped "
        "with its duplicates, in the folds and in the test."
    ]


def test_dominant_row_not_grouped():
    rows = np.r_[:300, :60, np.zeros(2000, dtype=int)]
    selector = fit_selector(*make_linear_data(rows), Ridge())
    for test in selector.test_indices_:
        assert len(test) < 0.21 * len(rows)
        assert set(rows[test]) & set(np.delete(rows, test)) == {0}


class TargetRecordingRidge(Ridge):
    """A `Ridge` that stores the target values on which it was fitted."""

    def fit(self, X, y):
        self.train_targets_ = set(y)
        return super().fit(X, y)


def score_unseen_rows(estimator, X, y):
    """Return the negative MSE, and assert that `estimator` was fitted on none of the rows."""
    assert not getattr(estimator, "train_targets_", set()) & set(y)
    # Only a scorer that reads X is passed the fitted estimator instead of stored predictions.
    return -np.mean((estimator.predict(X) - y) ** 2) if X.size else 0


def test_duplicates_linking_groups_dropped_from_training():
    rows = np.random.default_rng(0).permutation(np.r_[:900, :100])
    groups = np.arange(1000) // 20
    X, y = make_linear_data(rows)
    selector = PermutationSelector(TargetRecordingRidge(), scoring=score_unseen_rows)
    selector.fit(X, y, groups=groups)
    assert [len(test) for test in selector.test_indices_] == [200] * 5
    assert "each fold trains without the duplicates" in selector.notes_[0]

    dataset = make_unweighted_dataset(X, y)._replace(groups=groups, duplicate_ids=rows)
    for inner_folds in make_inner_folds(dataset, make_folds(5, dataset, seed=0)):
        for fold in inner_folds:
            assert not np.isin(rows[fold.test], rows[fold.train]).any()


def test_duplicates_in_every_group_warning():
    X, y = make_linear_data(np.random.default_rng(0).integers(40, size=1000))
    with pytest.warns(UserWarning, match="for any folds to avoid that. Remove them"):
        PermutationSelector(Ridge()).fit(X, y, groups=np.arange(1000) // 10)
