"""The additive component of the default model, against closed forms and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from naive import make_data
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from permsel._data.samples.dataset import make_dataset
from permsel._data.tables.containers import as_table
from permsel._metrics.registry import POISSON_DEVIANCE, SQUARED_ERROR
from permsel._training.default import additive
from permsel._training.default.additive import MAX_ADDITIVE_STEPS, AdditivePath
from permsel._training.default.basis import CURVATURE, MONOTONE, make_basis
from permsel._training.default.binning import apply_bins, find_bins, sum_bin_values
from permsel._training.default.early_stopping import train_for_steps
from permsel._training.default.objective import WeightedRows, make_objective


def bin_table(table):
    return apply_bins(table, find_bins(table, np.arange(table.n_columns)))


def fit_path(X, y, n_steps, *, loss=SQUARED_ERROR, sample_weight=None, groups=None):
    """Return the model on all rows, its raw predictions and its objective."""
    task = "classification" if y.dtype == bool else "regression"
    dataset = make_dataset(as_table(X).to_encoded_table(), y, None, None, task)
    binned = bin_table(dataset.table)
    objective = make_objective(dataset, loss)
    rows = WeightedRows(
        np.arange(len(y)), np.ones(len(y)) if sample_weight is None else sample_weight
    )
    path = AdditivePath(binned, make_basis(binned, groups), objective, rows, None)
    train_for_steps(path, n_steps)
    model = path.build_model()
    raw = sum_bin_values(apply_bins(dataset.table, model.bins), model.effects) + model.intercept
    np.testing.assert_allclose(raw, path.best_raw, atol=1e-9)
    return model, raw[0], objective


def expand_basis(X):
    """Return the design matrix of the basis functions of X, which must be dense."""
    binned = bin_table(as_table(X))
    global_bins = binned.codes.reshape(X.shape, order="F") + binned.bins.bin_starts[:-1]
    return make_basis(binned, None)[global_bins]


def test_basis_is_centered_and_orthogonal():
    X, _ = make_data(missing_fraction=0.1)
    basis = expand_basis(X)
    monotone, curvature = basis[..., MONOTONE], basis[..., CURVATURE]
    for values in (monotone, curvature, monotone * curvature):
        np.testing.assert_allclose(values.sum(axis=0), 0, atol=1e-9)
    assert np.corrcoef(monotone[:, 0], np.nan_to_num(X[:, 0]))[0, 1] > 0.98


@pytest.mark.parametrize("task", ["regression", "binary", "poisson"])
def test_end_of_path_matches_unpenalized_fit(task, monkeypatch):
    monkeypatch.setattr(additive, "_THRESHOLDS", [1e-3] * 15)
    X, y = make_data(n_samples=3000, missing_fraction=0.1)
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.2, 1.8, len(y))
    y, loss, reference = {
        "regression": (y, SQUARED_ERROR, LinearRegression()),
        "binary": (y + 3 * rng.normal(size=len(y)) > 0, SQUARED_ERROR, LogisticRegression(C=1e6)),
        "poisson": (rng.poisson(np.exp(y / 4)), POISSON_DEVIANCE, PoissonRegressor(alpha=0)),
    }[task]
    _, raw, objective = fit_path(X, y, 15, loss=loss, sample_weight=weights)

    design = expand_basis(X).reshape(len(y), -1)
    reference.fit(design, y, sample_weight=weights)
    expected = design @ reference.coef_.ravel() + reference.intercept_
    np.testing.assert_allclose(raw * objective.scale + objective.center, expected, atol=0.03)


def test_sparse_matches_dense():
    X, y = make_data(missing_fraction=0.05)
    X[np.abs(X) < 0.8] = 0
    _, expected, _ = fit_path(X, y, 8)
    np.testing.assert_allclose(fit_path(sparse.csr_array(X), y, 8)[1], expected, atol=1e-9)


def test_path_adds_relevant_columns_first():
    X, y = make_data(n_features=100)
    assert fit_path(X, y, 3)[0].bins.columns.tolist() == [0, 1, 2]
    assert len(fit_path(X, y, MAX_ADDITIVE_STEPS)[0].bins.columns) > 50


def test_u_shaped_effect():
    X = np.random.default_rng(0).normal(size=(500, 3))
    _, raw, _ = fit_path(X, np.abs(X[:, 1]), 5)
    assert np.corrcoef(raw, np.abs(X[:, 1]))[0, 1] > 0.9


def test_category_within_one_group_has_no_effect():
    groups = np.arange(40).repeat(10)
    X = pd.DataFrame({"group": pd.Categorical(groups), "pair": pd.Categorical(groups // 2)})
    y = np.random.default_rng(0).normal(size=40)[groups]
    assert fit_path(X, y, 5, groups=groups)[0].bins.columns.tolist() == [1]
    assert 0 in fit_path(X, y, 5)[0].bins.columns


def test_separable_classes_stay_finite():
    X = np.random.default_rng(0).integers(2, size=(200, 2))
    _, raw, _ = fit_path(X, X[:, 0] > 0, MAX_ADDITIVE_STEPS)
    assert np.abs(raw).max() < 20
    np.testing.assert_array_equal(raw > 0, X[:, 0] > 0)
