"""A quick, seeded part of the calibration benchmark. The bounds allow for the few seeds."""

import warnings

import numpy as np
import pandas as pd
import pytest
from calibration import run_simulation
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from naive import fit_with_holdout, make_all_row_pairs, make_data
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from permsel import NoSignalWarning, PermutationSelector, measure_importance
from permsel._importance import inference
from permsel._importance.inference import compute_se_inflation
from permsel._predictors.base import FLEXIBLE_MODEL_DF


def simulate_mean(case, model, n_seeds, rescue=False):
    return pd.DataFrame(
        [run_simulation(case, model, seed, rescue) for seed in range(n_seeds)]
    ).mean()


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("linear", "default"),
        ("groups", "default"),
        ("time_series", "default"),
        ("roc_auc", "default"),
        ("duplicate_rows", "default"),
        ("outlier", "default"),
        ("heavy_tails", "linear"),
        ("weights", "linear"),
        ("repeated_folds", "linear"),
        ("shuffle_split", "linear"),
        ("150_rows", "forest"),
    ],
)
def test_false_positive_rate_and_power(case, model):
    result = simulate_mean(case, model, 10)
    assert result["false positive rate"] < 0.075
    assert result["power"] > 0.4


def test_false_positive_rate_with_many_outputs():
    """Early stopping on the test rows of each output must not bias the mean of the outputs."""
    assert simulate_mean("20_outputs", "default", 8)["false positive rate"] <= 0.05


def test_no_signal_warning_rate_on_noise():
    assert simulate_mean("pure_noise", "default", 100)["no signal warned"] >= 0.9


def test_power_on_pure_interactions():
    assert simulate_mean("interactions", "default", 20)["power"] >= 0.75


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("rare_class_flags", "default"),
        ("rare_class_missing", "default"),
        ("rare_class_flags", "linear"),
        ("rare_claim_flags", "linear"),
        ("rare_auc_flags", "linear"),
        ("rare_death_flags", "default"),
    ],
)
def test_false_positive_rate_with_rare_events(case, model):
    assert simulate_mean(case, model, 5)["false positive rate"] <= 0.05


NULL_VARIANCE_MODELS = {
    "trees": LGBMRegressor(n_estimators=20, min_child_samples=5, verbose=-1),
    "oblivious trees": CatBoostRegressor(20, verbose=0, allow_writing_files=False),
    "linear": Ridge(),
    "two outputs": Ridge(),
    "black box": KNeighborsRegressor(p=1),
}


@pytest.mark.parametrize("name", NULL_VARIANCE_MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_variance_is_max_of_observed_and_null(name, seed):
    rng = np.random.default_rng(seed)
    n = 150
    X = rng.integers(3, size=(2 * n, 6)) ** 2.0  # few values, so the sampler enumerates them
    y = X[:, :2] @ [[0.5, 0.1], [0.1, 0.3]] + rng.exponential(size=(2 * n, 2)) ** 2
    y = y if name == "two outputs" else y[:, 0]
    model, X, y = fit_with_holdout(clone(NULL_VARIANCE_MODELS[name]), X, y, n)
    weights = rng.uniform(1, 2, n)
    groups = np.arange(n) // 2
    scoring = "neg_mean_squared_error"
    result = measure_importance(model, X, y, scoring=scoring, sample_weight=weights, groups=groups)
    weights = weights / weights.sum()
    is_floored = []

    def compute_t_test(losses):
        increases = losses @ weights - losses.diagonal()
        cluster_weights = np.bincount(groups, weights)
        totals = np.bincount(groups, weights * (increases - increases @ weights))
        observed = totals @ totals / (1 - cluster_weights @ cluster_weights)
        null_variance = (losses**2 @ weights - (losses @ weights) ** 2) @ weights**2
        z = increases @ weights / np.sqrt(max(observed, null_variance))
        return (
            stats.t.sf(z, 1 / (cluster_weights @ cluster_weights) - 1),
            z,
            observed,
            null_variance,
        )

    for j in range(6):
        errors = model.predict(make_all_row_pairs(X, [j])).reshape(n, n, -1) - y.reshape(n, 1, -1)
        pvalue, z, observed, null_variance = compute_t_test(np.square(errors).mean(axis=2))
        if y.ndim == 2:  # half the level goes to Simes' test of the outputs
            low, high = sorted(compute_t_test(np.square(errors[..., k]))[0] for k in (0, 1))
            pvalue = min(1, 2 * min(pvalue, 2 * low, high))
        assert result.pvalues[j] == pytest.approx(pvalue)
        error = np.sqrt(observed if z > 4 else max(observed, null_variance))
        assert result.standard_errors[j] == pytest.approx(error)
        is_floored.append(null_variance > observed)
    assert any(is_floored) or seed  # on the first table the floor binds under every model


@pytest.mark.parametrize("model", [None, Ridge()])
def test_binary_feature_power_matches_continuous(model):
    log_pvalues = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 10))
        X[:, 0] = (rng.random(500) < 0.2) / 0.4
        y = 0.3 * (X[:, 0] + X[:, 1]) + rng.normal(size=500)
        log_pvalues.append(-np.log(PermutationSelector(model, rescue=False).fit(X, y).pvalues_[:2]))
    binary, continuous = np.mean(log_pvalues, axis=0)
    assert binary > 0.75 * continuous


def compute_inflation_factor(selector, X, y, column):
    """Return the ratio of the standard error to the naive one of the rows' loss increases."""
    increases = []
    for test in selector.test_indices_:
        train = np.setdiff1d(np.arange(len(y)), test)
        model = clone(selector.estimator).fit(X.iloc[train], y[train])
        permuted = model.predict(make_all_row_pairs(X.iloc[test], [column])).reshape(len(test), -1)
        baseline = (model.predict(X.iloc[test]) - y[test]) ** 2
        increases += list(np.mean((permuted - y[test, None]) ** 2, axis=1) - baseline)
    return selector.standard_errors_[column] / stats.sem(increases)


def test_standard_error_inflation_by_cardinality():
    X, y = make_data(n_categories=12)
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["x2"]), remainder="passthrough"), Ridge()
    )
    selector = PermutationSelector(model, rescue=False).fit(X, y)
    assert compute_inflation_factor(selector, X, y, 0) == pytest.approx(1)
    assert compute_inflation_factor(selector, X, y, 2) == pytest.approx(compute_se_inflation(12))


@pytest.mark.parametrize("model_df", [3, 12, 100])
def test_se_inflation_matches_simulated_null_quantile(model_df):
    """Simulate leave-one-out t-statistics of a least squares fit to `model_df` noise columns."""
    rng = np.random.default_rng(0)
    basis, _ = np.linalg.qr(rng.normal(size=(2000, model_df)))
    y = rng.normal(size=(5000, 2000))
    y_pred = y @ basis @ basis.T - y * np.square(basis).sum(axis=1)
    products = y * y_pred
    t_statistics = products.mean(axis=1) / stats.sem(products, axis=1)
    expected = np.quantile(t_statistics, 0.99) / stats.norm.ppf(0.99)
    assert compute_se_inflation(model_df) == pytest.approx(expected, rel=0.06)


def test_se_inflation_limits():
    factors = compute_se_inflation(np.array([0, 1, np.inf]))
    np.testing.assert_allclose(factors, [1, 1, np.sqrt(2)], rtol=1e-4)


def measure_inflation_factors(model, X, y, monkeypatch):
    errors = PermutationSelector(model, rescue=False).fit(X, y).standard_errors_
    monkeypatch.setattr(inference, "compute_se_inflation", np.ones_like)
    return errors[:3] / PermutationSelector(model, rescue=False).fit(X, y).standard_errors_[:3]


def test_se_inflation_default_model_follows_flexibility(monkeypatch):
    X, _ = make_data(n_samples=1000, n_categories=40)
    y = X["x0"] + X["x1"] + X["x2"].cat.codes % 3 + np.random.default_rng(1).normal(size=1000)
    linear, _, categorical = measure_inflation_factors(None, X, y, monkeypatch)
    assert 1 <= linear < 1.1
    assert categorical == pytest.approx(compute_se_inflation(40), rel=0.01)


def test_se_inflation_default_model_interaction(monkeypatch):
    X, y = make_data(n_samples=1000)
    factors = measure_inflation_factors(None, X, np.sign(X[:, 0] * X[:, 2]) + 0.1 * y, monkeypatch)
    np.testing.assert_allclose(factors[[0, 2]], compute_se_inflation(FLEXIBLE_MODEL_DF), rtol=0.01)


@pytest.mark.parametrize("library", ["catboost", "histogram"])
def test_se_inflation_integer_categories(library, monkeypatch):
    X, y = make_data(n_samples=2000, n_categories=30)
    X["x2"] = X["x2"].cat.codes
    model = {
        "catboost": CatBoostRegressor(60, cat_features=[2], verbose=0, allow_writing_files=False),
        "histogram": HistGradientBoostingRegressor(max_iter=20, categorical_features=[2]),
    }[library]
    expected = compute_se_inflation(np.array([FLEXIBLE_MODEL_DF, FLEXIBLE_MODEL_DF, 30]))
    np.testing.assert_allclose(measure_inflation_factors(model, X, y, monkeypatch), expected)


def test_linear_model_noise_pvalues_valid_without_inflation():
    """The null distribution of a coefficient's t-statistic is wide, but only below zero."""
    pvalues = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        selector = PermutationSelector(Ridge(), rescue=False)
        with warnings.catch_warnings(action="ignore", category=NoSignalWarning):
            selector.fit(rng.normal(size=(400, 50)), rng.normal(size=400))
        pvalues += list(selector.pvalues_)
    for alpha in (0.05, 0.01):
        assert alpha / 3 < np.mean(np.less(pvalues, alpha)) <= alpha
