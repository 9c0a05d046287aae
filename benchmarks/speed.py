"""Measure the speedup of `measure_importance` over scikit-learn's `permutation_importance`.

Both use the same fitted model, test set and threads; `permutation_importance` has n_repeats=10.

    python benchmarks/speed.py SUITE [--only TEXT]

Suites:
    lightgbm  LightGBM on data of several shapes; also times PermutationSelector.fit
    models    many estimators and scorers, each on data of two shapes
    non_tree  kernel methods, neural networks, linear projections and nearest neighbors
    composite meta-estimators that combine other models
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import cli
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from datasets import make_synthetic_data
from lightgbm import LGBMClassifier, LGBMRegressor
from measurement import measure_median_time
from result_tables import format_shape, publish_table
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingClassifier,
    VotingRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from permsel import PermutationSelector, measure_importance

N_REPEATS = 10
FIT_TIME_BUDGET = 4  # Seconds.
FORMATS = {"speedup": ".1f", "error ratio": ".2f", "fit ÷ 5 model fits": ".2f"}
SHAPES = [(1000, 20), (20000, 100)]
COMPOSITE_SHAPE = (5000, 40)
ONE_HOT_SHAPES = [(1000, 20), (2000, 30)]

make_catboost = partial(CatBoostRegressor, verbose=0, allow_writing_files=False)


class Case(NamedTuple):
    """An unfitted estimator, and the data and the scorer with which it is timed."""

    name: str
    estimator: BaseEstimator
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    scoring: str | Callable[..., float]
    n_jobs: int | None = None  # of permsel


def make_case(
    name: str,
    estimator: BaseEstimator,
    shape: tuple[int, int],
    *,
    scoring: str | Callable[..., float] | None = None,
    n_classes: int = 2,
    has_strings: bool = False,
) -> Case:
    """Create a case with synthetic data. `n_classes` applies only if `estimator` is a classifier.

    If `has_strings` is True, every fourth feature is discretized into 8 string categories.
    """
    if is_classifier(estimator):
        X, y = make_synthetic_data(*shape, n_classes=n_classes)
        default_scoring = "neg_log_loss"
    else:
        X, y = make_synthetic_data(*shape)
        default_scoring = "neg_mean_squared_error"
    if has_strings:
        X = pd.DataFrame(X).add_prefix("x")
        for column in get_string_columns(shape):
            X[column] = pd.qcut(X[column], 8, labels=list("abcdefgh")).astype(str)
    return Case(name, estimator, X, y, scoring or default_scoring)


def get_string_columns(shape: tuple[int, int]) -> list[str]:
    """Return the names of the features that `make_case` converts to strings."""
    _, n_features = shape
    return [f"x{index}" for index in range(0, n_features, 4)]


def make_one_hot_pipeline(estimator: BaseEstimator, columns: list[str]) -> Pipeline:
    """Create a pipeline that one-hot encodes `columns` for `estimator`."""
    encoder = make_column_transformer((OneHotEncoder(), columns), remainder="passthrough")
    return make_pipeline(encoder, estimator)


def score_power_error(estimator: BaseEstimator, X: np.ndarray, y: np.ndarray) -> float:
    """Return the negative mean of |error|^1.5, as a scorer that permsel does not recognize."""
    return -np.mean(np.abs(estimator.predict(X) - y) ** 1.5)


def iter_lightgbm_cases() -> Iterator[Case]:
    """Yield the cases of the `lightgbm` suite."""
    regressor = LGBMRegressor(verbose=-1)
    classifier = LGBMClassifier(verbose=-1)
    yield make_case("regression", regressor, (500, 13))
    yield make_case("regression", regressor, (5000, 50))
    yield make_case("regression", regressor, (20000, 100))
    yield make_case("2 classes", classifier, (20000, 100))
    yield make_case("regression", regressor, (2600, 500))
    yield make_case("5 classes", classifier, (10000, 50), n_classes=5)


def iter_model_cases() -> Iterator[Case]:
    """Yield the cases of the `models` suite."""
    lightgbm = LGBMRegressor(verbose=-1)
    models = [
        ("LightGBM", lightgbm, None),
        ("HistGradientBoosting", HistGradientBoostingRegressor(), None),
        ("XGBoost", XGBRegressor(), None),
        ("CatBoost", make_catboost(), None),
        # `max_features` shortens the fit without limiting the depth of the trees.
        ("GradientBoosting", GradientBoostingRegressor(max_features=0.2), None),
        ("random forest", RandomForestRegressor(50, max_features=0.2, n_jobs=-1), None),
        ("extra trees", ExtraTreesRegressor(max_features=0.2, n_jobs=-1), None),
        ("LightGBM, roc_auc", LGBMClassifier(verbose=-1), "roc_auc"),
        ("LightGBM, custom scorer", lightgbm, score_power_error),
        ("Ridge", Ridge(), None),
        ("imputer, scaler, Ridge", make_pipeline(SimpleImputer(), StandardScaler(), Ridge()), None),
        ("logistic regression", LogisticRegression(), None),
    ]
    for name, estimator, scoring in models:
        for shape in SHAPES:
            yield make_case(name, estimator, shape, scoring=scoring)

    for shape in SHAPES:
        catboost = make_catboost(cat_features=tuple(get_string_columns(shape)))
        yield make_case("CatBoost, cat_features", catboost, shape, has_strings=True)

    for shape in ONE_HOT_SHAPES:
        pipeline = make_one_hot_pipeline(lightgbm, get_string_columns(shape))
        yield make_case("one-hot, LightGBM", pipeline, shape, has_strings=True)


def iter_non_tree_cases() -> Iterator[Case]:
    """Yield the cases of the `non_tree` suite, in which every pipeline starts with a scaler."""
    make_mlp = partial(MLPRegressor, max_iter=10)
    gaussian_process = GaussianProcessRegressor(RBF(6), alpha=1, optimizer=None)
    models = [
        ("SVR", [SVR()], (1500, 40)),
        ("SVC", [SVC()], (1500, 40)),
        ("SVR, cubic", [SVR(kernel="poly")], (1500, 40)),
        ("kernel ridge", [KernelRidge(kernel="rbf")], (2500, 40)),
        ("Gaussian process", [gaussian_process], (1500, 40)),
        ("MLP", [make_mlp()], (15000, 100)),
        ("MLP, tanh", [make_mlp(activation="tanh")], (5000, 40)),
        ("MLP, two layers", [make_mlp(hidden_layer_sizes=(100, 50))], (5000, 40)),
        ("PCA and Ridge", [PCA(20), Ridge()], (10000, 200)),
        ("PLS", [PLSRegression(5)], (10000, 200)),
        ("k-NN", [KNeighborsRegressor()], (2000, 30)),
        ("k-NN", [KNeighborsRegressor()], (10000, 10)),
    ]
    for name, steps, shape in models:
        pipeline = make_pipeline(StandardScaler(), *steps)
        scoring = "roc_auc" if is_classifier(pipeline) else None
        yield make_case(name, pipeline, shape, scoring=scoring)


def iter_composite_cases() -> Iterator[Case]:
    """Yield the cases of the `composite` suite, which run on one thread."""
    regressor = LGBMRegressor(verbose=-1, n_jobs=1)
    classifier = LGBMClassifier(verbose=-1, n_jobs=1)
    regressors = [("lightgbm", regressor), ("xgboost", XGBRegressor(n_jobs=1)), ("ridge", Ridge())]
    classifiers = [("lightgbm", classifier), ("logistic", LogisticRegression())]
    models = {
        "CalibratedClassifierCV": CalibratedClassifierCV(classifier),
        "VotingRegressor": VotingRegressor(regressors),
        "StackingClassifier": StackingClassifier(classifiers),
        "TransformedTargetRegressor": TransformedTargetRegressor(
            regressor, func=np.arcsinh, inverse_func=np.sinh
        ),
        "OneVsRestClassifier": OneVsRestClassifier(classifier),
        "BaggingRegressor": BaggingRegressor(random_state=0),
        "SplineTransformer and Ridge": make_pipeline(SplineTransformer(), Ridge()),
    }
    with threadpool_limits(1):
        for name, estimator in models.items():
            n_classes = 3 if isinstance(estimator, OneVsRestClassifier) else 2
            case = make_case(name, estimator, COMPOSITE_SHAPE, n_classes=n_classes)
            yield case._replace(n_jobs=1)


def take_rows(X: np.ndarray | pd.DataFrame, indices: np.ndarray) -> np.ndarray | pd.DataFrame:
    """Return the rows of an array or a data frame at the positions `indices`."""
    return X.iloc[indices] if isinstance(X, pd.DataFrame) else X[indices]


def compute_error_ratio(permsel_means: np.ndarray, sklearn_repeats: np.ndarray) -> float:
    """Return permsel's Monte Carlo error divided by scikit-learn's, as RMS over the features.

    `permsel_means` has shape (n_runs, n_features), and `sklearn_repeats` has shape
    (n_features, n_permutations).
    """
    permsel_variance = permsel_means.var(axis=0, ddof=1).sum()
    sklearn_variance = sklearn_repeats.var(axis=1, ddof=1).sum() / N_REPEATS
    return np.sqrt(permsel_variance / sklearn_variance)


def benchmark_importance(
    case: Case, train: np.ndarray, test: np.ndarray
) -> tuple[str, dict[str, float]]:
    """Time both implementations on one split, and return permsel's `method` and the metrics."""
    model = clone(case.estimator).fit(take_rows(case.X, train), case.y[train])
    X_test = take_rows(case.X, test)
    y_test = case.y[test]
    run_permsel = partial(
        measure_importance, model, X_test, y_test, scoring=case.scoring, n_jobs=case.n_jobs
    )
    sklearn_importances = []

    def run_sklearn() -> None:
        # Each timed call has a new seed, so the same calls also estimate the Monte Carlo error.
        seed = len(sklearn_importances)
        result = permutation_importance(
            model, X_test, y_test, scoring=case.scoring, n_repeats=N_REPEATS, random_state=seed
        )
        sklearn_importances.append(result.importances)

    method = run_permsel(random_state=0).method  # This call also loads the JIT kernels.
    sklearn_time = measure_median_time(run_sklearn)
    permsel_time = measure_median_time(partial(run_permsel, random_state=0))
    metrics = {"milliseconds": 1000 * permsel_time, "speedup": sklearn_time / permsel_time}
    if method == "sampled":
        n_runs = int(np.clip(3 / permsel_time, 6, 100))  # About 3 seconds in total.
        permsel_means = [run_permsel(random_state=seed).importances_mean for seed in range(n_runs)]
        metrics["error ratio"] = compute_error_ratio(
            np.array(permsel_means), np.hstack(sklearn_importances)
        )
    return method, metrics


def measure_fit_overhead(case: Case, splits: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the time of the selector's `fit` divided by that of fitting only the fold models."""

    def fit_fold_models() -> list[BaseEstimator]:
        return [
            clone(case.estimator).fit(take_rows(case.X, train), case.y[train])
            for train, _ in splits
        ]

    selector = PermutationSelector(case.estimator, cv=splits, scoring=case.scoring, rescue=False)
    fold_models_time = measure_median_time(fit_fold_models, FIT_TIME_BUDGET)
    selector_time = measure_median_time(partial(selector.fit, case.X, case.y), FIT_TIME_BUDGET)
    return selector_time / fold_models_time


SUITES = {
    "lightgbm": iter_lightgbm_cases,
    "models": iter_model_cases,
    "non_tree": iter_non_tree_cases,
    "composite": iter_composite_cases,
}


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("suite", choices=SUITES)
    cli.add_filter_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    records = []
    for case in SUITES[args.suite]():
        shape = format_shape(case.X.shape)
        if not cli.matches_filter(f"{case.name}, {shape}", args.only):
            continue
        splits = list(KFold(5, shuffle=True, random_state=0).split(case.X))
        train, test = splits[0]
        method, metrics = benchmark_importance(case, train, test)
        if args.suite == "lightgbm":
            metrics["fit ÷ 5 model fits"] = measure_fit_overhead(case, splits)
        records.append({"case": case.name, "rows × features": shape, "method": method} | metrics)
    publish_table(args, f"speed_{args.suite}", pd.DataFrame(records), FORMATS)


if __name__ == "__main__":
    main()
