"""Monte Carlo importance."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import BlackBoxEstimator, compute_brute_force_importances, fit_with_holdout, make_data
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from permsel import measure_importance
from permsel._importance.samplers import draw_stratified_ranks

LGBM_PARAMS = {"n_estimators": 8, "verbose": -1}


def test_stratified_ranks_are_permutations():
    for ranks in draw_stratified_ranks(17, 4, seed=0).astype(int):
        assert sorted(ranks) == list(range(17))


def test_stratified_ranks_reduce_variance():
    values = np.sort(np.random.default_rng(0).normal(size=1000))
    assert values[draw_stratified_ranks(1000, 4, seed=0).astype(int)].mean(axis=0).var() < 0.5 / 10


@pytest.mark.parametrize("weighted", [False, True])
def test_sampled_importance_is_unbiased(weighted):
    model, X, y = fit_with_holdout(SVR(), *make_data())
    weights = np.exp(X[:, 0]) if weighted else None
    draws = np.array(
        [
            measure_importance(
                model, X, y, sample_weight=weights, random_state=seed
            ).importances_mean
            for seed in range(60)
        ]
    )
    error = np.abs(
        draws.mean(axis=0) - compute_brute_force_importances(model, X, y, sample_weight=weights)
    )
    assert (error < 4 * draws.std(axis=0) / np.sqrt(60) + 1e-12).all()


def test_few_distinct_values_are_enumerated():
    X, y = make_data()
    model, X, y = fit_with_holdout(SVR(), np.sign(X), y)
    weights = np.linspace(1, 2, 40)
    result = measure_importance(model, X, y, sample_weight=weights)
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y, sample_weight=weights)
    )


@pytest.mark.parametrize("model", [LGBMClassifier(**LGBM_PARAMS), LogisticRegression()], ids=type)
@pytest.mark.parametrize("conditional", [False, True])
def test_parsed_model_matches_black_box(model, conditional):
    model, X, y = fit_with_holdout(model, *make_data(task="multiclass"), 100)
    options = {"method": "sampled", "conditional": conditional}
    parsed, black_box = (
        measure_importance(estimator, X, y, **options)
        for estimator in (model, BlackBoxEstimator(model))
    )
    np.testing.assert_allclose(parsed.importances_mean, black_box.importances_mean, atol=1e-12)
    np.testing.assert_allclose(parsed.standard_errors, black_box.standard_errors, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ignored_column_has_zero_importance():
    first_three = make_column_transformer(("passthrough", [0, 1, 2]))
    model, X, y = fit_with_holdout(
        make_pipeline(first_three, MLPRegressor(max_iter=20)), *make_data(), 37
    )
    result = measure_importance(BlackBoxEstimator(model), X, y)
    assert not result.importances_mean[3:].any()
    assert (result.pvalues[3:] == 1).all()


def test_reordered_columns_error(regression_frame):
    model, X, y = fit_with_holdout(LGBMRegressor(**LGBM_PARAMS), *regression_frame)
    with pytest.raises(ValueError, match="another order"):
        measure_importance(model, X.iloc[:, ::-1], y)


@pytest.mark.parametrize("n_trees", [3, 200], ids=["shared traversal", "traversal per repeat"])
def test_parsed_forest_matches_black_box(n_trees):
    model = ExtraTreesRegressor(n_trees, random_state=0)
    model, X, y = fit_with_holdout(model, *make_data(n_samples=900, missing_fraction=0.1), 500)
    parsed, black_box = (
        measure_importance(estimator, X, y, method="sampled")
        for estimator in (model, BlackBoxEstimator(model))
    )
    np.testing.assert_allclose(parsed.importances_mean, black_box.importances_mean, atol=1e-9)
