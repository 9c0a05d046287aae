"""Measure the error rates and the power of the significance test by simulation.

In every case the first features are informative, and the remaining noise features are independent
of y. The power is compared with that of Nadeau and Bengio's corrected t-test across folds.

    python benchmarks/calibration.py [--seeds N] [--cases ...] [--models ...] [--rescue]
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Literal

import cli
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from joblib import Parallel, delayed
from lightgbm import LGBMRanker
from numpy.random import Generator
from result_tables import publish_table
from scipy import stats
from scipy.signal import lfilter
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss, median_absolute_error
from sklearn.model_selection import (
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sksurv.linear_model import CoxnetSurvivalAnalysis
from xgboost import XGBRegressor

from permsel import NoSignalWarning, PermutationSelector

ALPHA = 0.05
COEF = np.array([0.6, 0.45, 0.35, 0.28, 0.2])  # The effects of the five informative features.


@dataclass(frozen=True)
class Case:
    """A simulated dataset whose first `n_informative` features affect y, and how to fit it."""

    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    n_informative: int = 5
    selector_params: dict[str, object] = field(default_factory=dict)
    fit_params: dict[str, object] = field(default_factory=dict)


# Independent samples


def make_linear_case(
    rng: Generator,
    n_samples: int = 400,
    n_features: int = 50,
    effect_scale: float = 1.0,
    **selector_params: object,
) -> Case:
    """Simulate a linear regression with standard normal features and errors."""
    X = rng.normal(size=(n_samples, n_features))
    y = effect_scale * X[:, :5] @ COEF + rng.normal(size=n_samples)
    return Case(X, y, selector_params=selector_params)


def make_pure_noise_case(rng: Generator) -> Case:
    """Simulate a target that is independent of all features."""
    return replace(make_linear_case(rng, effect_scale=0), n_informative=0)


def make_classification_case(rng: Generator, quantiles: list[float], **params: object) -> Case:
    """Discretize at `quantiles` the target of `make_linear_case`, which receives `params`."""
    case = make_linear_case(rng, **params)
    thresholds = np.quantile(case.y, quantiles)
    return replace(case, y=np.digitize(case.y, thresholds))


def make_interactions_case(rng: Generator) -> Case:
    """Simulate two pairwise interactions without main effects."""
    X = rng.normal(size=(400, 50))
    y = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + 0.5 * rng.normal(size=400)
    return Case(X, y, n_informative=4)


def make_heavy_tails_case(rng: Generator) -> Case:
    """Simulate a linear regression with t-distributed errors."""
    X = rng.normal(size=(400, 50))
    y = 1.5 * X[:, :5] @ COEF + rng.standard_t(2.5, size=400)
    return Case(X, y)


def make_skewed_case(rng: Generator, distribution: Literal["lognormal", "pareto"]) -> Case:
    """Simulate a positive, log-linear regression target with multiplicative errors."""
    n_samples = 1000
    X = rng.normal(size=(n_samples, 50))
    if distribution == "lognormal":
        errors = rng.lognormal(size=n_samples)
    else:
        errors = 1 + rng.pareto(1.5, size=n_samples)
    return Case(X, np.exp(0.6 * X[:, :5] @ COEF) * errors)


def make_products_case(rng: Generator) -> Case:
    """Simulate 3,000 sales of 150 products, with informative features that describe the product.

    The noise features are binary, and vary between the sales of a product.
    """
    n_products = 150
    n_sales = 3000
    product_features = rng.normal(size=(n_products, 5))
    X_informative = product_features[rng.integers(n_products, size=n_sales)]
    y = X_informative @ COEF + rng.logistic(size=n_sales) > 1
    X_noise = rng.random((n_sales, 3)) < 0.1
    return Case(np.hstack([X_informative, X_noise]), y.astype(int))


def make_binary_noise_case(rng: Generator) -> Case:
    """Simulate binary noise features that are 1 in 3% to 50% of the rows."""
    case = make_linear_case(rng)
    case.X[:, 5:] = rng.random((400, 45)) < np.linspace(0.03, 0.5, 45)
    return case


def make_categorical_noise_case(rng: Generator) -> Case:
    """Simulate five noise features with 200 categories each."""
    case = make_linear_case(rng, n_samples=1000, n_features=10, effect_scale=0.7)
    X = pd.DataFrame(case.X).add_prefix("x")
    for name in X.columns[5:]:
        X[name] = pd.Categorical(rng.integers(200, size=1000))
    return replace(case, X=X)


def make_low_cardinality_case(rng: Generator) -> Case:
    """Discretize the first informative and every second noise feature into 3 to 8 categories."""
    case = make_linear_case(rng, n_features=20)
    X = pd.DataFrame(case.X).add_prefix("x")
    for index in (0, *range(5, 20, 2)):
        name = f"x{index}"
        n_categories = 8 - (index // 2) % 6
        X[name] = pd.Categorical(pd.qcut(X[name], n_categories, labels=False))
    return replace(case, X=X)


def make_high_cardinality_case(rng: Generator) -> Case:
    """Simulate six categorical features with 4 rows per category. The first is informative."""
    n_samples = 1000
    n_categories = 250
    X_numeric = make_linear_case(rng, n_samples=n_samples, n_features=10).X
    category_codes = rng.integers(n_categories, size=(6, n_samples))
    category_effects = 2 * rng.normal(size=n_categories)
    errors = rng.normal(size=n_samples)
    y = X_numeric[:, :4] @ COEF[:4] + category_effects[category_codes[0]] + errors

    X = pd.DataFrame(X_numeric).add_prefix("x")
    for name, codes in zip(X.columns[4:], category_codes, strict=True):
        X[name] = pd.Categorical(codes)
    return Case(X, y)


def make_weighted_case(rng: Generator) -> Case:
    """Simulate a linear regression with lognormal sample weights."""
    case = make_linear_case(rng)
    return replace(case, fit_params={"sample_weight": rng.lognormal(size=400)})


def make_rare_flags_case(rng: Generator) -> Case:
    """Simulate four numeric features, and binary features that are 1 in 8 to 30 rows."""
    n_samples = 2000
    X = make_linear_case(rng, n_samples=n_samples).X
    sorted_flags = np.arange(n_samples)[:, np.newaxis] < np.linspace(8, 30, 46)
    X[:, 4:] = rng.permuted(sorted_flags, axis=0)
    y = X[:, :4] @ COEF[:4] / 2 + 10 * X[:, 4] + rng.normal(size=n_samples)
    return Case(X, y)


def make_rare_events_case(
    rng: Generator,
    task: Literal["classification", "regression", "survival"],
    noise_type: Literal["flags", "missing"],
    **selector_params: object,
) -> Case:
    """Simulate an event that occurs in about 1% of the rows.

    A noise feature is either a binary flag that is 1 in 2% of the rows, or a numeric feature that
    is missing in 98% of them. The regression target is 0 in the rows without an event.
    """
    n_samples = 3000
    X = rng.normal(size=(n_samples, 23))
    is_present = rng.random((n_samples, 20)) < 0.02
    X[:, 3:] = np.where(is_present, X[:, 3:], np.nan) if noise_type == "missing" else is_present

    hazard = np.exp(X[:, :3] @ [1.0, 0.8, 0.6] - 5.6)
    event_time = rng.exponential(1 / hazard)
    has_event = event_time < 1
    if task == "classification":
        y = has_event.astype(int)
    elif task == "regression":
        y = has_event * rng.gamma(4, 250, size=n_samples)
    else:
        y = np.rec.fromarrays([has_event, np.minimum(event_time, 1)])
    return Case(X, y, n_informative=3, selector_params=selector_params)


def make_numeric_strings_case(rng: Generator) -> Case:
    """Format all features as strings, and replace 3% of the values by the placeholder "?"."""
    case = make_linear_case(rng)
    is_missing = rng.random(case.X.shape) < 0.03
    return replace(case, X=np.where(is_missing, "?", case.X.round(3).astype(str)))


def make_outlier_case(rng: Generator) -> Case:
    """Simulate a linear regression in which one value of y is replaced by 9999."""
    case = make_linear_case(rng)
    case.y[0] = 9999
    return case


def make_integer_target_case(rng: Generator) -> Case:
    """Simulate a regression target that is rounded to the integers from 1 to 100."""
    case = make_linear_case(rng)
    return replace(case, y=np.clip(np.round(50 + 20 * case.y), 1, 100))


def make_survival_case(rng: Generator) -> Case:
    """Simulate exponential survival times with proportional hazards and independent censoring."""
    X = rng.normal(size=(400, 50))
    event_time = rng.exponential(np.exp(-1.5 * X[:, :5] @ COEF))
    censoring_time = rng.exponential(2, size=400)
    has_event = event_time < censoring_time
    return Case(X, np.rec.fromarrays([has_event, np.minimum(event_time, censoring_time)]))


def make_two_outputs_case(rng: Generator) -> Case:
    """Simulate two outputs whose scales differ by a factor of 1,000, scored with R²."""
    X = rng.normal(size=(400, 50))
    first_signal = X[:, 0:5:2] @ COEF[::2]
    second_signal = X[:, 1:5:2] @ COEF[1::2]
    y = np.column_stack([first_signal, second_signal]) + rng.normal(size=(400, 2))
    return Case(X, y * [1000, 1], selector_params={"scoring": "r2"})


def make_multi_output_case(rng: Generator, n_outputs: int, missing_rate: float = 0.0) -> Case:
    """Simulate outputs with scales from 1 to 1,000. Each informative feature affects one output."""
    X = rng.normal(size=(400, 20))
    y = rng.normal(size=(400, n_outputs))
    for index, coef in enumerate(COEF):
        y[:, index % n_outputs] += coef * X[:, index]
    y[rng.random(y.shape) < missing_rate] = np.nan
    return Case(X, y * np.geomspace(1, 1000, n_outputs))


# Dependent samples


def make_duplicate_rows_case(rng: Generator) -> Case:
    """Append 200 rows that are drawn with replacement from the first 200 of 400 rows."""
    case = make_linear_case(rng)
    indices = np.concatenate([np.arange(400), rng.integers(200, size=200)])
    return Case(case.X[indices], case.y[indices])


def make_grouped_case(rng: Generator) -> Case:
    """Simulate 60 groups of 8 rows, with random intercepts and group-level noise features."""
    n_groups = 60
    groups = np.repeat(np.arange(n_groups), 8)
    case = make_linear_case(rng, n_samples=len(groups))
    case.X[:, 5:] = rng.normal(size=(n_groups, 45))[groups]
    intercepts = rng.normal(size=n_groups)
    return replace(case, y=case.y + intercepts[groups], fit_params={"groups": groups})


def make_subjects_case(rng: Generator, **selector_params: object) -> Case:
    """Simulate 24 subjects with one class each, for leave-one-subject-out cross-validation.

    Every feature has a random intercept per subject.
    """
    n_subjects = 24
    subject = np.repeat(np.arange(n_subjects), 20)
    intercepts = 0.7 * rng.normal(size=(n_subjects, 20))
    X = intercepts[subject] + 0.7 * rng.normal(size=(len(subject), 20))
    y = subject % 2
    X[:, 0] += 3 * y
    return Case(
        X,
        y,
        n_informative=1,
        selector_params=selector_params | {"cv": LeaveOneGroupOut()},
        fit_params={"groups": subject},
    )


def make_ranking_case(rng: Generator) -> Case:
    """Simulate 80 queries of 5 to 30 rows. Five noise features are constant within a query."""
    n_queries = 80
    query_sizes = rng.integers(5, 31, size=n_queries)
    query = rng.permutation(np.repeat(np.arange(n_queries), query_sizes))
    case = make_linear_case(rng, n_samples=len(query), task="ranking")
    case.X[:, 5:10] = rng.normal(size=(n_queries, 5))[query]
    intercepts = rng.normal(size=n_queries)
    relevance = np.digitize(case.y + intercepts[query], [0.5, 1.5, 2.5])
    return replace(case, y=relevance, fit_params={"groups": query})


def make_time_series_case(rng: Generator) -> Case:
    """Simulate 1,000 time steps in which the features and the errors are AR(1) processes."""
    n_burn_in = 100
    innovations = rng.normal(size=(n_burn_in + 1000, 51))
    series = lfilter([0.6], [1, -0.8], innovations, axis=0)[n_burn_in:]
    X = series[:, :50]
    errors = series[:, 50]
    y = 1.5 * X[:, :5] @ COEF + errors
    return Case(X, y, selector_params={"cv": TimeSeriesSplit()})


def draw_ar1_series(rng: Generator, shape: tuple[int, ...], autocorrelation: float) -> np.ndarray:
    """Draw AR(1) series of variance 1 along axis 0, or random walks if `autocorrelation` is 1."""
    n_burn_in = 200
    n_steps, *series_shape = shape
    innovations = rng.normal(size=(n_burn_in + n_steps, *series_shape))
    innovation_std = 0.1 if autocorrelation == 1 else np.sqrt(1 - autocorrelation**2)
    return lfilter([innovation_std], [1, -autocorrelation], innovations, axis=0)[n_burn_in:]


def make_panel_case(
    rng: Generator,
    row_order: Literal["shop", "week", "random"] = "shop",
    pass_time: bool = True,
    is_balanced: bool = True,
    trend: float = 0.0,
) -> Case:
    """Simulate a panel of 15 shops over 120 weeks, with autocorrelated features and errors.

    Every second feature, including two informative ones, has the same value for all shops. With a
    `trend` in y, these features are random walks. In an unbalanced panel, each shop starts in a
    random week. If `pass_time` is False, the selector receives only precomputed forward splits.
    """
    n_shops = 15
    n_weeks = 120
    n_samples = n_shops * n_weeks
    week = np.tile(np.arange(n_weeks), n_shops)
    shop = np.repeat(np.arange(n_shops), n_weeks)

    X = draw_ar1_series(rng, (n_weeks, n_shops, 30), autocorrelation=0.8)[week, shop]
    X[:, 1::2] = draw_ar1_series(rng, (n_weeks, 15), autocorrelation=1 if trend else 0.8)[week]
    weekly_errors = draw_ar1_series(rng, (n_weeks,), autocorrelation=0.8)
    y = X[:, :5] @ COEF + weekly_errors[week] / 2 + rng.normal(size=n_samples) / 2
    y += trend * week / n_weeks

    # The permutation is drawn for every `row_order`, so that later draws do not depend on it.
    row_orders = {
        "shop": np.arange(n_samples),
        "week": np.argsort(week),
        "random": rng.permutation(n_samples),
    }
    indices = row_orders[row_order]
    if not is_balanced:
        start_week = rng.uniform(0, n_weeks, size=n_shops)
        is_observed = week >= start_week[shop]
        indices = indices[is_observed[indices]]
    X = X[indices]
    y = y[indices]
    week = week[indices]
    shop = shop[indices]

    if pass_time:
        return Case(X, y, fit_params={"time": week, "groups": shop})
    splits = [
        (np.flatnonzero(np.isin(week, train_weeks)), np.flatnonzero(np.isin(week, test_weeks)))
        for train_weeks, test_weeks in TimeSeriesSplit().split(range(n_weeks))
    ]
    return Case(X, y, selector_params={"cv": splits})


def make_purged_splits(n_samples: int, gap: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return five contiguous folds, without the training rows within `gap` of the test rows."""
    splits = []
    for train, test in KFold().split(range(n_samples)):
        is_outside_gap = (train < test[0] - gap) | (train > test[-1] + gap)
        splits.append((train[is_outside_gap], test))
    return splits


def make_overlapping_labels_case(
    rng: Generator, cv: TimeSeriesSplit | Literal["purged"], pass_time: bool = True
) -> Case:
    """Simulate errors that sum the next 30 innovations, and highly autocorrelated noise."""
    n_samples = 1500
    horizon = 30
    X_informative = draw_ar1_series(rng, (n_samples, 5), autocorrelation=0.5)
    X_noise = draw_ar1_series(rng, (n_samples, 25), autocorrelation=0.97)
    X = np.hstack([X_informative, X_noise])
    innovations = rng.normal(size=n_samples + horizon - 1)
    errors = np.convolve(innovations, np.ones(horizon), mode="valid") / np.sqrt(horizon)
    y = X[:, :5] @ COEF + errors

    selector_params = {"cv": make_purged_splits(n_samples, gap=horizon) if cv == "purged" else cv}
    fit_params = {"time": np.arange(n_samples)} if pass_time else {}
    return Case(X, y, selector_params=selector_params, fit_params=fit_params)


def make_spatial_case(rng: Generator) -> Case:
    """Simulate smooth random fields on a 5 × 5 grid, whose cells are assigned to 5 folds."""
    n_samples = 1500
    n_components = 200
    coordinates = rng.random((n_samples, 2))
    frequencies = rng.normal(0, 12, size=(2, n_components))
    phases = rng.uniform(0, 2 * np.pi, size=n_components)
    fourier_features = np.cos(coordinates @ frequencies + phases)
    fields = fourier_features @ rng.normal(size=(n_components, 31)) / 10

    X = fields[:, :30] + 0.3 * rng.normal(size=(n_samples, 30))
    y = X[:, :5] @ COEF + fields[:, 30] / 2 + rng.normal(size=n_samples) / 2
    cell_indices = (coordinates * 5).astype(int) @ [5, 1]
    fold_of_cell = rng.permutation(25) % 5
    return Case(X, y, selector_params={"cv": PredefinedSplit(fold_of_cell[cell_indices])})


def score_median_error(estimator: BaseEstimator, X: np.ndarray, y: np.ndarray) -> float:
    """Return the negative median absolute error, as a scorer that permsel does not recognize."""
    return -median_absolute_error(y, estimator.predict(X))


make_binary_case = partial(make_classification_case, quantiles=[0.6], effect_scale=1.3)
make_imbalanced_case = partial(make_classification_case, n_samples=1000, effect_scale=1.5)

RARE_EVENT_PARAMS = {
    "class": {"task": "classification"},
    "claim": {"task": "regression"},
    "auc": {"task": "classification", "scoring": "roc_auc"},
    "precision": {"task": "classification", "scoring": "average_precision"},
    "death": {"task": "survival"},
}
# `make_estimator` depends on the name "ranking", the prefix "balanced" and the suffix "missing".
CASES: dict[str, Callable[[Generator], Case]] = {
    "pure_noise": make_pure_noise_case,
    "linear": make_linear_case,
    "interactions": make_interactions_case,
    "150_rows": partial(make_linear_case, n_samples=150, effect_scale=1.5),
    "heavy_tails": make_heavy_tails_case,
    "lognormal": partial(make_skewed_case, distribution="lognormal"),
    "pareto": partial(make_skewed_case, distribution="pareto"),
    "products": make_products_case,
    "rare_class": partial(make_imbalanced_case, quantiles=[0.97]),
    "multiclass": partial(make_classification_case, quantiles=[0.33, 0.67], effect_scale=1.3),
    "binary_noise": make_binary_noise_case,
    "categorical_noise": make_categorical_noise_case,
    "low_cardinality": make_low_cardinality_case,
    "wide": partial(make_linear_case, n_samples=120, n_features=150, effect_scale=3),
    "weights": make_weighted_case,
    "repeated_folds": partial(make_linear_case, cv=RepeatedKFold(n_repeats=3)),
    "shuffle_split": partial(make_linear_case, cv=ShuffleSplit(10, test_size=0.25)),
    "groups": make_grouped_case,
    "time_series": make_time_series_case,
    "panel_by_shop": partial(make_panel_case, row_order="shop"),
    "panel_by_week": partial(make_panel_case, row_order="week"),
    "panel_shuffled": partial(make_panel_case, row_order="random"),
    "panel_by_shop_without_time": partial(make_panel_case, row_order="shop", pass_time=False),
    "panel_by_week_without_time": partial(make_panel_case, row_order="week", pass_time=False),
    "panel_shuffled_without_time": partial(make_panel_case, row_order="random", pass_time=False),
    "unbalanced_panel": partial(make_panel_case, is_balanced=False),
    "trend": partial(make_panel_case, trend=3.0),
    "purged": partial(make_overlapping_labels_case, cv="purged"),
    "purged_without_time": partial(make_overlapping_labels_case, cv="purged", pass_time=False),
    "overlapping_labels": partial(make_overlapping_labels_case, cv=TimeSeriesSplit(gap=30)),
    "short_windows": partial(make_overlapping_labels_case, cv=TimeSeriesSplit(12, test_size=25)),
    "spatial": make_spatial_case,
    "subjects": make_subjects_case,
    "subjects_auc": partial(make_subjects_case, scoring="roc_auc"),
    "20_repeats": partial(make_linear_case, method="sampled", n_repeats=20),
    "roc_auc": partial(make_binary_case, scoring="roc_auc"),
    "average_precision": partial(make_binary_case, scoring="average_precision"),
    "f1": partial(make_binary_case, scoring="f1"),
    "callable": partial(make_linear_case, scoring=score_median_error),
    "rare_flags": make_rare_flags_case,
    "high_cardinality": make_high_cardinality_case,
    "numeric_strings": make_numeric_strings_case,
    "outlier": make_outlier_case,
    "duplicate_rows": make_duplicate_rows_case,
    "integer_target": make_integer_target_case,
    "ranking": make_ranking_case,
    "survival": make_survival_case,
    "two_outputs": make_two_outputs_case,
    "2_outputs": partial(make_multi_output_case, n_outputs=2),
    "20_outputs": partial(make_multi_output_case, n_outputs=20),
    "2_outputs_missing": partial(make_multi_output_case, n_outputs=2, missing_rate=0.3),
    "20_outputs_missing": partial(make_multi_output_case, n_outputs=20, missing_rate=0.3),
    "balanced_auc": partial(make_imbalanced_case, quantiles=[0.97], scoring="roc_auc"),
    "balanced_accuracy": partial(
        make_imbalanced_case, quantiles=[0.9], scoring="balanced_accuracy"
    ),
    "quantile": partial(
        make_linear_case, scoring=make_scorer(mean_pinball_loss, greater_is_better=False, alpha=0.8)
    ),
    **{
        f"rare_{name}_{noise_type}": partial(make_rare_events_case, noise_type=noise_type, **params)
        for name, params in RARE_EVENT_PARAMS.items()
        for noise_type in ("flags", "missing")
    },
}

STANDARD_MODELS = ["default", "linear", "forest"]
PUBLISHED_MODELS = STANDARD_MODELS[:2]
ALL_MODELS = [*STANDARD_MODELS, "catboost"]
# The cases that are not listed here run with `STANDARD_MODELS`.
MODELS_BY_CASE = {
    "numeric_strings": ["default"],
    "2_outputs_missing": ["default"],
    "20_outputs_missing": ["default"],
    "low_cardinality": ["catboost"],
    "categorical_noise": ALL_MODELS,
    "high_cardinality": ALL_MODELS,
}


def make_estimator(model_name: str, case_name: str, case: Case) -> BaseEstimator | None:
    """Create the estimator of the family `model_name` that suits the task and features of `case`.

    For ranking and survival, the "forest" is a small gradient boosting model.
    """
    if model_name == "default":
        return None
    is_frame = isinstance(case.X, pd.DataFrame)
    categorical_columns = list(case.X.select_dtypes("category")) if is_frame else []
    if model_name == "catboost":
        return CatBoostRegressor(
            iterations=200,  # With fewer trees, CatBoost does not combine categorical features.
            cat_features=categorical_columns,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        )

    is_survival = case.y.dtype.names is not None
    is_classification = case.y.dtype.kind == "i" and case_name != "ranking"
    if model_name == "linear":
        if is_survival:
            estimator = CoxnetSurvivalAnalysis(alphas=[0.01], l1_ratio=0.1)
        else:
            estimator = LogisticRegression() if is_classification else Ridge()
        if case_name.endswith("missing"):
            estimator = make_pipeline(SimpleImputer(), estimator)
        encoder = OneHotEncoder(handle_unknown="ignore")
    else:
        if case_name == "ranking":
            estimator = LGBMRanker(n_estimators=25, num_leaves=8, verbose=-1)
        elif is_survival:
            estimator = XGBRegressor(objective="survival:cox", n_estimators=25, max_depth=2)
        else:
            forest_class = RandomForestClassifier if is_classification else RandomForestRegressor
            estimator = forest_class(n_estimators=25, min_samples_leaf=3, max_features=0.33)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)

    if case_name.startswith("balanced"):
        estimator.set_params(class_weight="balanced")
    if not is_frame:
        return estimator
    preprocessor = make_column_transformer((encoder, categorical_columns), remainder="passthrough")
    return make_pipeline(preprocessor, estimator)


def compute_nadeau_bengio_pvalues(selector: PermutationSelector, n_samples: int) -> np.ndarray:
    """Apply the corrected t-test across folds, which hidimstat uses, to `fold_importances_`."""
    fold_importances = selector.fold_importances_
    n_folds = len(fold_importances)
    n_test = len(selector.test_indices_[0])
    correction = 1 / n_folds + n_test / (n_samples - n_test)
    variances = fold_importances.var(axis=0, ddof=1) * correction
    t_statistics = fold_importances.mean(axis=0) / np.sqrt(np.maximum(variances, 1e-300))
    return stats.t.sf(t_statistics, df=n_folds - 1)


def run_simulation(
    case_name: str, model_name: str, seed: int, rescue: bool = False, n_features: int | None = None
) -> dict[str, float]:
    """Fit a selector on one simulated dataset, and return its error rates and its power.

    If `n_features` is set, the selector receives only the first `n_features` features.
    """
    case = CASES[case_name](np.random.default_rng(seed))
    if n_features:
        indexer = case.X.iloc if isinstance(case.X, pd.DataFrame) else case.X
        case = replace(case, X=indexer[:, :n_features])
    selector = PermutationSelector(
        make_estimator(model_name, case_name, case),
        rescue=rescue,
        random_state=seed,
        n_jobs=1,
        **case.selector_params,
    )
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        selector.fit(case.X, case.y, **case.fit_params)

    is_noise = np.arange(len(selector.pvalues_)) >= case.n_informative
    is_significant = selector.adjusted_pvalues_ <= ALPHA
    t_test_pvalues = compute_nadeau_bengio_pvalues(selector, n_samples=len(case.y))
    is_t_test_significant = stats.false_discovery_control(t_test_pvalues) <= ALPHA
    has_signal = case.n_informative > 0
    return {
        "false positive rate": np.mean(selector.pvalues_[is_noise] < ALPHA),
        "false discovery rate": is_significant[is_noise].sum() / max(is_significant.sum(), 1),
        "power": is_significant[~is_noise].mean() if has_signal else np.nan,
        "t-test power": is_t_test_significant[~is_noise].mean() if has_signal else np.nan,
        "noise selected": selector.support_[is_noise].mean(),
        "no signal warned": any(warning.category is NoSignalWarning for warning in caught_warnings),
    }


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_seeds_option(parser, default=30)
    cli.add_jobs_option(parser, default=-1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--models", nargs="*", choices=ALL_MODELS, default=PUBLISHED_MODELS)
    parser.add_argument("--rescue", action="store_true", help="fit the selector with rescue=True")
    parser.add_argument("--n-features", type=int, metavar="N", help="use only the first N features")
    args = parser.parse_args()

    seeds = range(args.first_seed, args.first_seed + args.n_seeds)
    records = []
    for model_name, case_name in product(args.models, args.cases):
        if model_name not in MODELS_BY_CASE.get(case_name, STANDARD_MODELS):
            continue
        runs = Parallel(args.n_jobs)(
            delayed(run_simulation)(case_name, model_name, seed, args.rescue, args.n_features)
            for seed in seeds
        )
        labels = {"model": model_name, "case": case_name.replace("_", " ")}
        records.append(labels | pd.DataFrame(runs).mean().to_dict())

    results = pd.DataFrame(records)
    if not args.rescue:  # then the selection is that of the test
        del results["noise selected"]
    summary = results.groupby("model").agg(
        **{
            "cases": ("case", "size"),
            "mean false positive rate": ("false positive rate", "mean"),
            "highest false positive rate": ("false positive rate", "max"),
            "mean false discovery rate": ("false discovery rate", "mean"),
            "mean power": ("power", "mean"),
            "mean t-test power": ("t-test power", "mean"),
        }
    )
    formats = dict.fromkeys(summary.columns.drop("cases"), ".1%")
    publish_table(args, "calibration_summary", summary.reset_index(), formats)
    for model_name, cases in results.groupby("model"):
        publish_table(args, f"calibration_{model_name}", cases.drop(columns="model"), ".1%")


if __name__ == "__main__":
    main()
