"""Brute-force reference implementations, and the datasets and helpers that the tests share."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer

from permsel import PermutationSelector, measure_importance
from permsel._importance.statistics import FoldImportances
from permsel._predictors.base import FLEXIBLE_MODEL_DF


def make_all_row_pairs(X, columns):
    """Return n × n rows, of which row i × n + k is row i of X with `columns` taken from row k."""
    if sparse.issparse(X):
        return type(X)(make_all_row_pairs(X.toarray(), columns))
    n_samples = X.shape[0]
    rows, source_rows = np.divmod(np.arange(n_samples**2), n_samples)
    if isinstance(X, pd.DataFrame):
        pairs = X.iloc[rows].reset_index(drop=True)
        for j in columns:
            pairs.isetitem(j, X.iloc[source_rows, j].reset_index(drop=True))
        return pairs
    pairs = X[rows]
    pairs[:, columns] = X[source_rows][:, columns]
    return pairs


def compute_brute_force_importances(
    model, X, y, scoring=None, sample_weight=None, feature_groups=None
):
    """Return the decrease in scikit-learn's score over all pairs of a row and a source row."""
    default_scoring = "neg_log_loss" if is_classifier(model) else "neg_mean_squared_error"
    scorer = get_scorer(scoring or default_scoring)
    y = np.asarray(y)
    n_samples, n_features = X.shape
    if sample_weight is None:
        sample_weight = np.ones(n_samples)
    baseline_score = scorer(model, X, y, sample_weight=sample_weight)
    y_pairs = np.repeat(y, n_samples, axis=0)
    pair_weights = np.outer(sample_weight, sample_weight).ravel()

    importances = np.empty(n_features)
    for j in range(n_features):
        columns = next((group for group in (feature_groups or {}).values() if j in group), [j])
        X_pairs = make_all_row_pairs(X, columns)
        permuted_score = scorer(model, X_pairs, y_pairs, sample_weight=pair_weights)
        importances[j] = baseline_score - permuted_score
    return importances


class BlackBoxEstimator(BaseEstimator):
    """A wrapper that exposes only the predictions of a fitted model, which prevents parsing."""

    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        if name in ("predict", "predict_proba", "decision_function", "classes_"):
            return getattr(self.model, name)
        raise AttributeError(name)

    def __sklearn_tags__(self):
        return self.model.__sklearn_tags__()


def assert_predictor_matches_reference(model_and_holdout, sample_weight, feature_groups):
    """Compare the exact method with brute force, and the sampled one with calls to the model."""
    model, X, y = model_and_holdout
    options = {
        "sample_weight": sample_weight,
        "feature_groups": feature_groups,
        "groups": np.arange(len(y)) % 7,
    }
    exact = measure_importance(model, X, y, method="exact", **options)
    expected = compute_brute_force_importances(model, X, y, None, sample_weight, feature_groups)
    np.testing.assert_allclose(exact.importances_mean, expected, atol=1e-9)

    parsed = measure_importance(model, X, y, method="sampled", **options)
    called = measure_importance(BlackBoxEstimator(model), X, y, method="sampled", **options)
    np.testing.assert_allclose(parsed.importances_mean, called.importances_mean, atol=1e-9)
    np.testing.assert_allclose(parsed.standard_errors, called.standard_errors, atol=1e-9)


def make_data(
    seed=0, task="regression", n_samples=300, n_features=5, missing_fraction=0.0, n_categories=0
):
    """Return X and y, where y depends on the columns 0, 1 and 2.

    With `n_categories`, X is a DataFrame, and column 2 is categorical.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    X[:, 1] = np.round(X[:, 1])
    effect = X[:, 2]
    if n_categories:
        codes = rng.integers(n_categories, size=n_samples)
        effect = rng.permutation(np.linspace(-2, 2, n_categories))[codes]
    noise = rng.normal(0, 0.5, n_samples)
    score = X[:, 0] * 1.5 + X[:, 1] + effect + 0.3 * X[:, 0] * effect + noise
    X[rng.random(X.shape) < missing_fraction] = np.nan
    if n_categories:
        X = pd.DataFrame(X).add_prefix("x")
        labels = [f"c{i:03}" for i in range(n_categories)]
        X["x2"] = pd.Categorical.from_codes(np.where(X["x2"].isna(), -1, codes), labels)
    y_by_task = {
        "regression": score,
        "positive": np.exp(score / 3),
        "binary": (score > 0) * 1,
        "multiclass": np.digitize(score, [-1, 1]),
    }
    return X, y_by_task[task]


def make_autocorrelated_X(n_samples, n_features, correlation, seed=0):
    """Return standard normal columns, of which adjacent ones have the given `correlation`."""
    lags = np.abs(np.subtract.outer(np.arange(n_features), np.arange(n_features)))
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(np.zeros(n_features), correlation**lags, n_samples)


def fit_with_holdout(model, X, y, n_test_samples=40):
    """Return `model` fitted on all but the first `n_test_samples` rows, and X and y of those."""
    model.fit(X[n_test_samples:], y[n_test_samples:])
    return model, X[:n_test_samples], y[:n_test_samples]


def fit_selector(X, y, estimator=None, **params):
    return PermutationSelector(estimator, **params).fit(X, y)


def collect_outputs(selector):
    """Return the p-values, importances and subset scores as one array, to compare two fits."""
    return np.r_[selector.pvalues_, selector.feature_importances_, selector.rescue_path_["score"]]


def run_python(code, **environment):
    """Run `code` in a new interpreter, with additional environment variables."""
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def make_fold_importances(loss_statistics, weights, score_statistics=None):
    """Return the result of a fold. With `score_statistics`, the loss is only a surrogate."""
    metric_statistics = score_statistics or loss_statistics
    return FoldImportances(
        test_statistics=loss_statistics,
        cluster_weights=weights,
        metric_statistics=metric_statistics,
        metric_weights=weights,
        has_surrogate=score_statistics is not None,
        score_decrease=metric_statistics.total,
        method="exact",
        model_df=np.full(len(loss_statistics.total), FLEXIBLE_MODEL_DF),
        baseline_score=0,
        segment_statistics=None,
        segment_weights=[],
        uses_jackknife_blocks=False,
    )
