"""Test that the default metric of a regressor is the loss that it is trained for."""

import pickle
from functools import partial

import numpy as np
import pytest
import xgboost
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from naive import compute_brute_force_importances, fit_selector, fit_with_holdout, make_data
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import QuantileRegressor, TweedieRegressor
from sklearn.metrics import get_scorer, make_scorer, mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from permsel import measure_importance
from permsel._adapters.objectives import get_metric_objective
from permsel._metrics import losses

LIGHTGBM_PARAMS = {"n_estimators": 8, "verbose": -1}
CATBOOST_PARAMS = {"iterations": 8, "verbose": 0, "allow_writing_files": False}
PINBALL_SCORER = make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False)
TWEEDIE_SCORER = make_scorer(mean_tweedie_deviance, power=1.3, greater_is_better=False)

MODELS_AND_SCORERS = {
    "lightgbm_quantile": (
        LGBMRegressor(objective="quantile", alpha=0.8, **LIGHTGBM_PARAMS),
        PINBALL_SCORER,
    ),
    "lightgbm_tweedie": (
        LGBMRegressor(objective="tweedie", tweedie_variance_power=1.3, **LIGHTGBM_PARAMS),
        TWEEDIE_SCORER,
    ),
    "lightgbm_l1": (LGBMRegressor(objective="l1", **LIGHTGBM_PARAMS), "neg_mean_absolute_error"),
    "lightgbm_huber": (
        LGBMRegressor(objective="huber", **LIGHTGBM_PARAMS),
        "neg_mean_squared_error",
    ),
    "xgboost_quantile": (
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.8, n_estimators=5),
        PINBALL_SCORER,
    ),
    "xgboost_poisson": (
        XGBRegressor(objective="count:poisson", n_estimators=5),
        "neg_mean_poisson_deviance",
    ),
    "catboost_quantile": (
        CatBoostRegressor(loss_function="Quantile:alpha=0.8", **CATBOOST_PARAMS),
        PINBALL_SCORER,
    ),
    "catboost_tweedie": (
        CatBoostRegressor(loss_function="Tweedie:variance_power=1.3", **CATBOOST_PARAMS),
        TWEEDIE_SCORER,
    ),
    "hist_gradient_boosting_gamma": (
        HistGradientBoostingRegressor(loss="gamma", max_iter=5),
        "neg_mean_gamma_deviance",
    ),
    "gradient_boosting_quantile": (
        GradientBoostingRegressor(loss="quantile", alpha=0.8, n_estimators=5),
        PINBALL_SCORER,
    ),
    "linear_quantile": (QuantileRegressor(quantile=0.8, alpha=0.01), PINBALL_SCORER),
    "linear_tweedie_power_0": (TweedieRegressor(power=0), "neg_mean_squared_error"),
    "search_over_pipeline": (
        GridSearchCV(make_pipeline(TweedieRegressor(power=1.3)), {}),
        TWEEDIE_SCORER,
    ),
}


@pytest.mark.parametrize(("model", "scoring"), MODELS_AND_SCORERS.values(), ids=MODELS_AND_SCORERS)
def test_default_metric_matches_objective(model, scoring):
    model, X, y = fit_with_holdout(model, *make_data(task="positive"))
    result = measure_importance(model, X, y, n_repeats=40)
    expected = compute_brute_force_importances(model, X, y, scoring=scoring)
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-5)
    assert result.score == pytest.approx(get_scorer(scoring)(model, X, y), rel=1e-5)


def test_describe_objective_pickle_and_equality():
    """Check a native booster, whose response accessor is a `partial` that `==` cannot compare."""
    X, y = make_data(task="positive")
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1.25}
    booster = xgboost.train(params, xgboost.DMatrix(X, y), num_boost_round=1)
    objective = get_metric_objective(booster)
    assert objective.loss.params == {"power": 1.25}
    assert objective.response_methods == {"predict"}
    assert get_metric_objective(booster.copy()) == objective
    assert pickle.loads(pickle.dumps(objective)) == objective


@pytest.mark.parametrize(
    "params",
    [
        {"estimator": LGBMRegressor(objective="quantile", alpha=0.8, num_leaves=8, verbose=-1)},
        {"scoring": PINBALL_SCORER},
    ],
    ids=["estimator", "scoring"],
)
def test_quantile_loss_selects_scale_feature(params):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6))
    y = 2 * X[:, 0] + np.exp(0.8 * X[:, 1]) * rng.normal(size=1500)
    selector = fit_selector(X, y, **params)
    assert np.flatnonzero(selector.adjusted_pvalues_ < 0.01).tolist() == [0, 1]


@pytest.mark.parametrize(
    "scoring",
    ["neg_mean_poisson_deviance", "neg_mean_gamma_deviance", TWEEDIE_SCORER],
    ids=["poisson", "gamma", "tweedie"],
)
@pytest.mark.parametrize("seed", range(2))
def test_default_model_deviance_scoring(scoring, seed):
    rng = np.random.default_rng(seed)
    continuous_columns = rng.normal(size=(2000, 4))
    rare_indicator = rng.permutation(2000) < 12
    X = np.column_stack([continuous_columns, rare_indicator])
    y = 1e6 * np.exp(1.5 * X[:, 0] + X[:, 1] + 4 * X[:, 4]) * rng.gamma(5, size=2000)
    selector = fit_selector(X, y, scoring=scoring, correction="holm")
    assert selector.get_support(indices=True).tolist() == [0, 1, 4]
    assert selector.cv_scores_.mean() > selector.constant_score_ / 2
    assert selector.method_ == "exact"


class SameParitySplitter(KFold):
    """A splitter whose test sets omit 10 rows, so that their size has the parity of `len(X)`."""

    def split(self, X, y=None, groups=None):
        test = np.arange(10, len(X))
        return [(np.arange(start, len(X), 2)[:50], test) for start in (0, 1)]


def test_mixed_fold_objectives_use_squared_error():
    X, y = make_data(task="positive")
    # One training set has an even number of rows, and the other an odd number.
    splits = [(np.arange(100, 300), np.arange(100)), (np.arange(199), np.arange(200, 300))]

    def score_by_parity(model, X, y):
        return (model.loss == "poisson") == len(y) % 2

    candidate_losses = ["poisson", "absolute_error"]
    search = GridSearchCV(
        HistGradientBoostingRegressor(max_iter=5),
        {"loss": candidate_losses},
        scoring=score_by_parity,
        cv=SameParitySplitter(2),
    )
    models = [clone(search).fit(X[train], y[train]) for train, _ in splits]
    assert {model.best_params_["loss"] for model in models} == set(candidate_losses)

    selector = fit_selector(X, y, search, cv=splits)
    result = measure_importance(models, X, y, cv=splits)
    assert selector.scoring_ == result.scoring == "neg_mean_squared_error"
    assert selector.notes_ == result.notes
    assert selector.notes_ != []


@pytest.mark.parametrize(
    ("loss_function", "params"),
    [
        (losses.expectile_loss, {"alpha": 0.8}),
        (losses.relative_error, {}),
        (losses.squared_relative_error, {}),
        (losses.squared_log_error, {}),
    ],
    ids=["expectile", "relative", "squared_relative", "squared_log"],
)
def test_optimal_constant_minimizes_loss(loss_function, params):
    y, sample_weight = np.random.default_rng(0).lognormal(1, size=(2, 50))
    loss = partial(loss_function, **params)
    optimal_constant = losses.compute_optimal_constant(loss, y, sample_weight)
    candidates = np.r_[optimal_constant, np.linspace(0, 20, 999)]
    total_losses = loss(y[None, None], candidates[None, :, None]) @ sample_weight
    assert total_losses.argmin() == 0
