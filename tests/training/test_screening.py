"""Feature screening on very wide tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
from naive import compute_brute_force_importances, fit_selector
from scipy import sparse

from permsel._data.samples.dataset import make_dataset
from permsel._data.splits.folds import make_folds
from permsel._data.tables.containers import as_table
from permsel._training.default import screening
from permsel._training.default.binning import apply_bins, find_bins
from permsel._training.default.fitting import Schedule
from permsel._training.default.screening import compute_split_gains, requires_screening
from permsel._training.default.trainer import DefaultTrainer

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def small_screened_set(monkeypatch):
    monkeypatch.setattr(screening, "N_SCREENED_COLUMNS", 12)


def make_wide_X(n_samples=200, n_features=250):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_samples, n_features)), rng


def fit_first_fold(X, y):
    dataset = make_dataset(as_table(X), y, None, None, None)
    fold = make_folds(5, dataset, 0)[0]
    return DefaultTrainer(dataset, False).prepare_inputs(1).fit(
        fold, 1, schedules=[Schedule(6, 6, 0.5)]
    ), fold


def compute_best_split_gain(values, residuals, min_leaf_size, is_categorical):
    values = np.nan_to_num(values, nan=np.inf)
    if is_categorical:
        values = pd.Series(residuals).groupby(values).transform("mean").to_numpy()
    sides = [values <= value for value in np.unique(values)]
    sides = [side for side in sides if min_leaf_size <= min(side.sum(), (~side).sum())]
    return max([0, *(np.corrcoef(side, residuals)[0, 1] ** 2 for side in sides)])


@pytest.mark.parametrize("kind", ["array", "sparse", "categories"])
@pytest.mark.parametrize("seed", range(3))
def test_split_gains_match_naive_search(kind, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-2, 0, 1, 5, np.nan], (120, 30), p=[0.15, 0.4, 0.15, 0.15, 0.15])
    values[:, 0] = 0
    values[:, 1] = np.nan
    values[3:, 2] = 0
    X = {"array": np.asarray, "sparse": sparse.csr_array}.get(kind, pd.DataFrame)(values)
    X = X.astype("category") if kind == "categories" else X
    rows = np.sort(rng.permutation(120)[:90])
    residuals = 3 + rng.normal(size=(2, 90))
    table = as_table(X).to_encoded_table()
    binned = apply_bins(table, find_bins(table, np.arange(30)))
    gains = compute_split_gains(binned, rows, residuals, 14)
    expected = [
        max(
            compute_best_split_gain(column, output, 14, kind == "categories")
            for output in residuals
        )
        for column in values[rows].T
    ]
    np.testing.assert_allclose(gains, expected, atol=1e-12)


def test_requires_screening_by_shape():
    def make_table(n_rows, n_columns):
        return as_table(np.broadcast_to(np.float32(0), (n_rows, n_columns)))

    assert requires_screening(make_table(100, 2001))
    assert requires_screening(as_table(sparse.eye_array(30_000, 3000, format="csr")))
    assert not requires_screening(make_table(100, 2000))
    assert not requires_screening(make_table(3001, 3000))


def test_screening_ignores_test_rows(small_screened_set):
    X, rng = make_wide_X()
    y = X[:, 200] + rng.normal(size=200)
    model, fold = fit_first_fold(X, y)
    y[fold.test] = y[fold.test][X[fold.test, 7].argsort().argsort()]
    assert len(model.trees.bins.columns) == 12
    np.testing.assert_array_equal(
        fit_first_fold(X, y)[0].trees.bins.columns, model.trees.bins.columns
    )


def test_screening_skips_duplicate_columns(small_screened_set):
    X, rng = make_wide_X()
    X[:, 100:] = X[:, [99]]
    model, _ = fit_first_fold(X, X[:, 99] + rng.normal(size=200))
    assert model.trees.bins.columns.max() == 99


def test_screening_finds_suppressor(small_screened_set):
    X, rng = make_wide_X()
    y = 3 * X[:, 30] + 0.3 * rng.normal(size=200)
    X[:, 30] += X[:, 240]
    assert fit_selector(X, y).support_[[30, 240]].all()


def test_screening_finds_interaction_partner(small_screened_set):
    X, rng = make_wide_X()
    model, _ = fit_first_fold(X, X[:, 30] * (1 + X[:, 240]) + 0.3 * rng.normal(size=200))
    assert {30, 240} <= set(model.trees.bins.columns)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_screening_with_outliers_in_y(small_screened_set, scoring):
    X, rng = make_wide_X()
    y = np.where(np.arange(200) % 50, 2 * X[:, 111] + rng.normal(size=200), 1e6)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert fit_selector(X, y, scoring=scoring).feature_importances_.argmax() == 111


TARGETS = {
    "classes": lambda a, b: np.digitize(a + b, [-1, 1]),
    "outputs": lambda a, b: np.c_[a, np.where(np.arange(len(b)) % 9, b, np.nan)],
    "survival": lambda a, b: np.rec.fromarrays([np.arange(len(a)) % 4 > 0, np.exp(a + b)]),
}


@pytest.mark.parametrize("make_y", TARGETS.values(), ids=TARGETS)
def test_screening_for_each_task(small_screened_set, make_y):
    X, rng = make_wide_X()
    X = pd.DataFrame(X).add_prefix("x").assign(x90=rng.choice(list("abc"), 200))
    selector = fit_selector(
        X, make_y(X["x170"].to_numpy(), 2.0 * (X["x90"] == "b").to_numpy()), rescue=False
    )
    assert (list(selector.get_feature_names_out()), selector.method_ == "exact") == (
        ["x90", "x170"],
        make_y is not TARGETS["survival"],
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_screened_importances_match_brute_force(small_screened_set, container):
    X, rng = make_wide_X(n_samples=50, n_features=110)
    X[X < 0] = 0
    y = 2 * X[:, 77] + rng.normal(size=50)
    selector = fit_selector(container(X), y, cv=[(np.arange(10, 50), np.arange(10))], rescue=False)
    dataset = make_dataset(as_table(container(X)), y, None, None, None)
    fold = make_folds([(np.arange(10, 50), np.arange(10))], dataset, 0)[0]
    model = DefaultTrainer(dataset, False).prepare_inputs(1).fit(fold, 1)
    assert (selector.method_, selector.feature_importances_.argmax()) == ("exact", 77)
    np.testing.assert_allclose(
        selector.feature_importances_,
        compute_brute_force_importances(model, X[:10], y[:10]),
        atol=1e-9,
    )
