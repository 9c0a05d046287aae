"""Record the outputs of permsel's public API on seeded cases, and compare another version to them.

python benchmarks/snapshot.py record FILE [-k SUBSTRING ...] [--quick]
python benchmarks/snapshot.py compare FILE [-k SUBSTRING ...] [--quick]

PYTHONPATH selects the version under test. Both runs need the same machine and dependencies.
`compare` exits with status 1 unless all values are bit-identical (any NaN equals any NaN).
Wording is exempt: notes are stored as a count, suspicions as booleans, and changed `reason` texts
are listed without failing. FILE is a pickle, so load only trusted recordings.
"""

import argparse
import os
import pickle
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path

# Thread counts affect summation order. The native libraries read them at import time.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")

import numpy as np
import pandas as pd
from scipy import sparse

import permsel

REASON_PREFIX = "reason:"
FOLD_COUNT = 3


class Deferred:
    """A call of "module.attribute" that is imported and evaluated when its case runs."""

    def __init__(self, path, /, *args, **kwargs):
        self.path, self.args, self.kwargs = path, args, kwargs

    def __call__(self, *args, **kwargs):
        """Return a copy with additional arguments."""
        return Deferred(self.path, *self.args, *args, **(self.kwargs | kwargs))


def resolve_deferred(value):
    """Return `value` with every nested `Deferred` replaced by a new result of its call."""
    if isinstance(value, Deferred):
        module_name, _, attribute = value.path.rpartition(".")
        function = getattr(import_module(module_name), attribute)
        return function(*resolve_deferred(value.args), **resolve_deferred(value.kwargs))
    if isinstance(value, dict):
        return {key: resolve_deferred(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(resolve_deferred, value))
    return value


def defer_sklearn(path, /, *args, **kwargs):
    return Deferred(f"sklearn.{path}", *args, **kwargs)


# Datasets. A specification is "target modifier ...", such as "binary weights polars".


def bin_scores(scores, *quantiles):
    return np.digitize(scores, np.quantile(scores, quantiles))


def make_survival_target(scores, rng):
    event_times, censoring_times = np.exp(-scores / 2), rng.exponential(4, len(scores))
    return np.rec.fromarrays(
        [event_times <= censoring_times, np.minimum(event_times, censoring_times)],
        names=["event", "time"],
    ).view(np.ndarray)


def make_signed_times(scores, rng):
    records = make_survival_target(scores, rng)
    return np.where(records["event"], 1, -1) * records["time"]


def make_outputs(scores, rng, missing_rate=0.0):
    y = np.c_[scores, 100 * (np.abs(scores) + rng.normal(size=len(scores)))]
    y[rng.random(len(y)) < missing_rate, 1] = np.nan
    y[(rng.random(len(y)) < missing_rate) & ~np.isnan(y[:, 1]), 0] = np.nan
    return y


TARGETS = {
    "regression": lambda scores, rng: scores,
    "noise": lambda scores, rng: rng.normal(size=len(scores)),
    "binary_noise": lambda scores, rng: rng.integers(2, size=len(scores)),
    "positive": lambda scores, rng: np.exp(scores / 4),
    "skewed": lambda scores, rng: rng.poisson(np.exp(np.minimum(scores / 2, 3))) * 1.5,
    "outliers": lambda scores, rng: scores - 300 * (np.arange(len(scores)) % 97 == 5),
    "binary": lambda scores, rng: bin_scores(scores, 0.55),
    "rare_class": lambda scores, rng: bin_scores(scores, 0.92),
    "multiclass": lambda scores, rng: bin_scores(scores, 0.3, 0.7),
    "text_labels": lambda scores, rng: np.array(["b", "c", "a"])[bin_scores(scores, 0.3, 0.7)],
    "multilabel": lambda scores, rng: np.c_[scores > 0, np.abs(scores) > 1.5].astype(int),
    "multioutput": make_outputs,
    "missing_outputs": partial(make_outputs, missing_rate=0.15),
    "relevance": lambda scores, rng: bin_scores(scores, 0.5, 0.75, 0.9),
    "survival": make_survival_target,
    "signed_times": make_signed_times,
}


def make_dataset(specification):
    """Return the keyword arguments X, y and per-row metadata that `specification` describes."""
    target_name, *modifier_list = specification.split()
    modifiers, rng = set(modifier_list), np.random.default_rng(0)

    def pop_modifier(name):
        modifiers.discard(name)
        return name in modifier_list

    row_count = 400 if pop_modifier("400_rows") else 150 if pop_modifier("150_rows") else 240
    column_count = 2100 if pop_modifier("wide") else 12 if pop_modifier("12_columns") else 7
    values, rows = rng.normal(size=(row_count, column_count)), np.arange(row_count)
    is_sparse = pop_modifier("sparse")
    if is_sparse:
        values *= rng.random(values.shape) < 0.4
    if pop_modifier("correlated"):
        values[:, 4] = values[:, 0] + 0.3 * values[:, 4]
        values[:, 5] = values[:, 1] + 0.05 * values[:, 5]
    X = pd.DataFrame(values).add_prefix("x")
    scores = 2 * values[:, 0] - 1.2 * values[:, 1] + 0.7 * values[:, 2] + 0.25 * values[:, 3]
    scores += 0.4 * values[:, 0] * values[:, 2] + 0.6 * rng.normal(size=row_count)
    metadata = {}

    if pop_modifier("weights"):
        metadata["sample_weight"] = rng.uniform(0.3, 3, row_count) * (rows % 23 != 0)
    if pop_modifier("groups"):
        metadata["groups"] = rng.permutation(rows // 8)
        scores += 0.5 * rng.normal(size=row_count)[metadata["groups"]]
    if pop_modifier("time"):
        metadata["time"] = rows
    if pop_modifier("panel"):
        shuffled_rows = rng.permutation(rows)
        metadata["time"] = np.datetime64("2020-01-01", "s") + shuffled_rows // 6 * 86_400
        metadata["groups"] = shuffled_rows % 6
    if pop_modifier("segments"):
        X["x6"] = rows % 3
        metadata["by"] = np.array(["north", "south", "west"])[rows % 3]
        scores += values[:, 3] * (rows % 3 == 0)
    if pop_modifier("categories"):
        codes = rng.integers(6, size=row_count)
        X["color"] = pd.Categorical(np.array(list("abcdef"))[codes])
        X["shape"] = pd.Categorical(rng.choice(["round", "square"], row_count))
        scores += 2 * (codes % 2) + (X["shape"] == "round").to_numpy()
    if pop_modifier("rare_categories"):
        codes = rng.integers(60, size=row_count)
        X["city"] = pd.Categorical([f"city{code}" for code in codes])
        scores += 3 * rng.normal(size=60)[codes]
    if pop_modifier("text_numbers"):
        X["x0"] = [f"${1000 * (value + 5):,.2f}" for value in values[:, 0]]
        X["x2"] = [f"{value:.3f}" for value in values[:, 2]]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta((200 * values[:, 1]).round(), unit="D")
    if pop_modifier("text_dates"):
        X["x1"] = dates.strftime("%d/%m/%Y")
    if pop_modifier("mixed_dtypes"):
        X["x1"], X["x2"], X["x3"] = dates, (3 * X["x2"]).round().astype("Int64"), X["x3"] > 0
        X["x4"] = rng.choice(["red", "green", "blue"], row_count)
    if pop_modifier("missing"):
        X[["x0", "x4"]] = X[["x0", "x4"]].mask(rng.random((row_count, 2)) < 0.15)
    if pop_modifier("duplicate_columns"):
        X = X.assign(x4=X["x0"], x5=-2 * X["x1"], constant=1.0)
    if pop_modifier("drift"):
        X["x0"] = np.sign(X["x0"])  # constant magnitude lowers the variance of the drift test
        scores += 6 * X["x0"].to_numpy() * np.where(rows < 0.7 * row_count, 1, -1)

    y = TARGETS[target_name](scores, rng)
    if pop_modifier("leak"):
        X["x6"] = y + 0.001 * rng.normal(size=row_count)
    if pop_modifier("sorted"):
        order = np.argsort(scores)
        X, y = X.iloc[order].reset_index(drop=True), y[order]
    if pop_modifier("row_number"):
        X["row_id"] = rows
    if pop_modifier("duplicate_rows"):
        X, y = X.iloc[rows % (row_count // 2)], y[rows % (row_count // 2)]

    is_lazy = not modifiers.isdisjoint(LAZY_CONTAINERS)
    if pop_modifier("column_names") or is_lazy:
        X = X.assign(target=y, **metadata)
        y, metadata = "target", {name: name for name in metadata}
    if is_sparse:
        X = sparse.csr_array(X.to_numpy())
    for name, convert in (CONTAINERS | LAZY_CONTAINERS).items():
        if pop_modifier(name):
            X = convert(X)
    if modifiers:
        raise ValueError(f"specification={specification!r} has unknown modifiers {modifiers}.")
    return {"X": X, "y": y, **metadata}


def convert_to_arrow(frame):
    return import_module("pyarrow").Table.from_pandas(frame, preserve_index=False)


def convert_to_duckdb(frame):
    return import_module("duckdb").connect(config={"threads": 1}).from_df(frame)


CONTAINERS = {
    "numpy": lambda X: X.to_numpy(),
    "float32": lambda X: X.to_numpy(np.float32),
    "list": lambda X: X.to_numpy().tolist(),
    "integer_names": lambda X: X.set_axis(range(10, 10 + X.shape[1]), axis=1),
    "csc": sparse.csc_matrix,
    "polars": lambda X: import_module("polars").from_pandas(X),
    "pyarrow": convert_to_arrow,
}
LAZY_CONTAINERS = {
    "lazy_polars": lambda X: import_module("polars").from_pandas(X).lazy(),
    "duckdb": convert_to_duckdb,
    "pyarrow_dataset": lambda X: import_module("pyarrow.dataset").dataset(convert_to_arrow(X)),
    "dask": lambda X: import_module("dask.dataframe").from_pandas(X, npartitions=3),
}


# Output collection. Values are NumPy arrays or built-in types, so loading needs no permsel class.


def flatten_value(key, value):
    """Yield (key, array or string) pairs for the leaves of `value`."""
    leaf_name = key.rpartition(".")[2]
    if leaf_name in ("notes", "notes_"):
        yield f"{key}.count", np.array(len(value))
    elif leaf_name == "suspicion":
        yield key, np.array([bool(text) for text in value])
    elif leaf_name == "reason":
        yield REASON_PREFIX + key, [str(text) for text in value]
    elif isinstance(value, pd.DataFrame):
        yield f"{key}.column_order", repr(value.columns.tolist())
        yield from flatten_value(f"{key}.index", value.index.to_numpy())
        for name, column in value.items():
            yield from flatten_value(f"{key}.{name}", column.to_numpy())
    elif isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from flatten_value(f"{key}.{name}", item)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield key, value.copy()
    elif isinstance(value, np.ndarray):
        yield from flatten_value(key, value.tolist())
    elif isinstance(value, int | float | np.number | np.bool_):
        yield key, np.array(value)
    elif isinstance(value, list | tuple) and value:
        if all(isinstance(item, int | float | np.number) for item in value):
            yield key, np.array(value)
        elif all(isinstance(item, Mapping) for item in value):
            yield from flatten_value(key, transpose_records(value))
        elif all(item is None or isinstance(item, str) for item in value):
            yield key, repr([item and str(item) for item in value])
        else:
            for index, item in enumerate(value):
                yield from flatten_value(f"{key}[{index}]", item)
    else:
        # The settings contain reprs, whose memory addresses differ between processes.
        yield key, re.sub(r"0x[0-9a-f]{6,}", "0x", repr(value))


def transpose_records(records):
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def collect_outputs(selector):
    exported = selector.to_dict()
    del exported["versions"]
    exported["settings"]["memory"] = bool(exported["settings"]["memory"])  # a temporary path
    attributes = {
        name: getattr(selector, name)
        for name in dir(selector)
        if name.endswith("_") and not name.startswith("_") and hasattr(selector, name)
    }
    return attributes | {
        "report": selector.report(),
        "to_dict": exported,
        "feature_names_out": selector.get_feature_names_out(),
    }


# Case runners. Each takes a dataset, an estimator and the options of its table row.


def fit_selector(dataset, estimator, **options):
    return permsel.PermutationSelector(estimator, **({"cv": FOLD_COUNT} | options)).fit(**dataset)


def run_fit(dataset, estimator, **options):
    return collect_outputs(fit_selector(dataset, estimator, **options))


def run_select(dataset, estimator, rules, **options):
    selector = fit_selector(dataset, estimator, **options)
    selected = selector.select(**rules)
    return collect_outputs(selected) | {"original": collect_outputs(selector)}


def run_pickle(dataset, estimator, **options):
    selector = pickle.loads(pickle.dumps(fit_selector(dataset, estimator, **options)))
    return collect_outputs(selector) | {
        "select": collect_outputs(selector.select(max_features=2)),
        "transform": selector.transform(dataset["X"]),
    }


def run_memory(dataset, estimator, **options):
    with tempfile.TemporaryDirectory() as cache_directory:
        run_cached = partial(run_fit, dataset, estimator, memory=cache_directory, **options)
        return {"miss": run_cached(), "hit": run_cached(), "other_rule": run_cached(max_features=2)}


def run_changes(dataset, estimator, **options):
    earlier, later = (
        fit_selector(part, estimator, **options) for part in split_dataset(dataset, 0.5)
    )
    return {"changes": later.changes(earlier), "from_dict": later.changes(earlier.to_dict())}


def split_dataset(dataset, train_fraction=0.5):
    boundary = int(train_fraction * len(dataset["y"]))
    return [
        {name: value[rows] for name, value in dataset.items()}
        for rows in (slice(boundary), slice(boundary, None))
    ]


def fit_model(estimator, dataset):
    """`estimator` is a scikit-learn estimator, or a function (X, y) that trains a booster."""
    return getattr(estimator, "fit", estimator)(dataset["X"], dataset["y"])


def run_frozen(dataset, estimator, **options):
    from sklearn.frozen import FrozenEstimator

    train, test = split_dataset(dataset)
    return run_fit(test, FrozenEstimator(fit_model(estimator, train)), **options)


def run_measure(dataset, estimator, **options):
    train, test = split_dataset(dataset)
    return permsel.measure_importance(fit_model(estimator, train), **test, **options)


def run_fold_models(dataset, estimator, cv, **options):
    from sklearn.base import clone

    X, y = dataset["X"], dataset["y"]
    models = [clone(estimator).fit(X.iloc[train], y[train]) for train, _ in cv.split(X, y)]
    return permsel.measure_importance(models, **dataset, cv=cv, **options)


def run_lazy_measure(dataset, estimator, container, repeat_count=1, **options):
    """Streaming starts above the default sample size of 200,000 rows, so the rows are repeated."""
    # The columns that `by` and `time` name remain features, so the model is fitted on them too.
    features = {name: pd.factorize(dataset[name])[0] for name in ("by", "time") if name in dataset}
    train, test = split_dataset(dataset | features | {"X": dataset["X"].assign(**features)})
    frame = test.pop("X").assign(**test)
    frame = frame.iloc[np.tile(np.arange(len(frame)), repeat_count)].reset_index(drop=True)
    frame["x0"] += 0.01 * np.random.default_rng(0).normal(size=len(frame))
    table, column_names = LAZY_CONTAINERS[container](frame), {name: name for name in test}
    model = fit_model(estimator, train)
    return permsel.measure_importance(model, table, **column_names, **options)


def train_lightgbm(X, y, objective="regression"):
    import lightgbm

    parameters = {"objective": objective, "num_leaves": 6, "verbose": -1, "num_threads": 1}
    return lightgbm.train(parameters, lightgbm.Dataset(X, y), 12)


def train_xgboost(X, y, objective="reg:squarederror"):
    import xgboost

    parameters = {"objective": objective, "max_depth": 3, "nthread": 1}
    return xgboost.train(parameters, xgboost.DMatrix(X, y), 12)


def train_catboost(X, y):
    import catboost

    return catboost.train(catboost.Pool(X, y), CATBOOST_OPTIONS | {"loss_function": "RMSE"})


def score_cubic_error(estimator, X, y):
    return -float(np.mean(np.abs(estimator.predict(X) - y) ** 3))


def compute_correlation(y_true, y_predicted):
    return np.corrcoef(y_true, y_predicted)[0, 1]


def score_by_row_count_parity(estimator, X, y):
    """Make a grid search over LightGBM objectives choose "l1" in some folds and "l2" in others."""
    return float((estimator.objective == "l1") == (len(y) % 2 == 0))


# Estimators, splitters and option values that the tables share.

RIDGE = defer_sklearn("linear_model.Ridge")
LOGISTIC = defer_sklearn("linear_model.LogisticRegression")
FOREST_OPTIONS = {"n_estimators": 8, "min_samples_leaf": 3, "random_state": 0}
FOREST = defer_sklearn("ensemble.RandomForestRegressor", **FOREST_OPTIONS)
FOREST_CLASSIFIER = defer_sklearn("ensemble.RandomForestClassifier", **FOREST_OPTIONS)
TREE = defer_sklearn("tree.DecisionTreeRegressor", max_depth=4, random_state=0)
HISTOGRAM_OPTIONS = {"max_iter": 8, "learning_rate": 0.3, "max_leaf_nodes": 6}
HISTOGRAM = defer_sklearn("ensemble.HistGradientBoostingRegressor", **HISTOGRAM_OPTIONS)
HISTOGRAM_CLASSIFIER = defer_sklearn("ensemble.HistGradientBoostingClassifier", **HISTOGRAM_OPTIONS)
BOOSTER_OPTIONS = {"n_estimators": 12, "learning_rate": 0.3, "max_depth": 3, "n_jobs": 1}
LIGHTGBM_OPTIONS = BOOSTER_OPTIONS | {"min_child_samples": 8, "verbose": -1}
LIGHTGBM = Deferred("lightgbm.LGBMRegressor", **LIGHTGBM_OPTIONS)
LIGHTGBM_CLASSIFIER = Deferred("lightgbm.LGBMClassifier", **LIGHTGBM_OPTIONS)
XGBOOST = Deferred("xgboost.XGBRegressor", **BOOSTER_OPTIONS)
XGBOOST_CLASSIFIER = Deferred("xgboost.XGBClassifier", **BOOSTER_OPTIONS)
CATBOOST_OPTIONS = {"iterations": 12, "learning_rate": 0.4, "depth": 3, "thread_count": 1}
CATBOOST_OPTIONS |= {"verbose": False, "allow_writing_files": False}
CATBOOST = Deferred("catboost.CatBoostRegressor", **CATBOOST_OPTIONS)
CATBOOST_CLASSIFIER = Deferred("catboost.CatBoostClassifier", **CATBOOST_OPTIONS)
MLP_OPTIONS = {"hidden_layer_sizes": (6,), "solver": "lbfgs", "max_iter": 25, "random_state": 0}
MLP = defer_sklearn("neural_network.MLPRegressor", **MLP_OPTIONS)
MLP_CLASSIFIER = defer_sklearn("neural_network.MLPClassifier", **MLP_OPTIONS)
SVR, SVC = defer_sklearn("svm.SVR"), defer_sklearn("svm.SVC")
KERNEL_RIDGE = defer_sklearn("kernel_ridge.KernelRidge")
NEIGHBORS = defer_sklearn("neighbors.KNeighborsRegressor")
NEIGHBORS_CLASSIFIER = defer_sklearn("neighbors.KNeighborsClassifier", 9)
COX = Deferred("sksurv.linear_model.CoxPHSurvivalAnalysis", alpha=0.1)
PIPELINE = defer_sklearn("pipeline.make_pipeline")
SCALER = defer_sklearn("preprocessing.StandardScaler")
GRID = defer_sklearn("model_selection.GridSearchCV", cv=2)
KFOLD = defer_sklearn("model_selection.KFold")
CATEGORY_COLUMNS = ["color", "shape"]
ENCODER = defer_sklearn(
    "compose.ColumnTransformer",
    [
        ("categorical", defer_sklearn("preprocessing.OneHotEncoder"), CATEGORY_COLUMNS),
        ("scaled", SCALER, ["x0", "x1", "x4"]),
    ],
    remainder="passthrough",
)
SELECTOR_ENCODER = defer_sklearn(
    "compose.make_column_transformer",
    (
        defer_sklearn("preprocessing.OrdinalEncoder"),
        defer_sklearn("compose.make_column_selector", dtype_include="category"),
    ),
    remainder="passthrough",
)
COSTS = {"x0": 5, "x1": 2, "laboratory": (3, ["x2", "x3"]), "x4": 0.5}
FEATURE_GROUPS = {"first": ["x0", "x4"], "second": ["x2", "x3", "x6"]}
STREAMING = {"repeat_count": 1700}
CASES = {}


def register_cases(prefix, runner, rows):
    """`rows` maps a name to (dataset specification, estimator=None, options={})."""
    for name, row in rows.items():
        if f"{prefix}/{name}" in CASES:
            raise ValueError(f"Case name {prefix}/{name} is registered twice.")
        CASES[f"{prefix}/{name}"] = (runner, *row, *(None, {})[len(row) - 1 :])


# fmt: off
register_cases("default", run_fit, {
    "regression/five_folds": ("regression", None, {"cv": 5}),
    "regression/weights": ("regression weights",),
    "regression/missing": ("regression missing",),
    "regression/tweedie": ("skewed",),
    "regression/huber": ("outliers",),
    "regression/integer_target": ("relevance", None, {"task": "regression"}),
    "binary/five_folds": ("binary", None, {"cv": 5}),
    "binary/weights": ("binary weights",),
    "binary/rare_class": ("rare_class 400_rows",),
    "multiclass/integer_labels": ("multiclass",),
    "multiclass/text_labels": ("text_labels categories",),
    "multioutput/regression": ("multioutput",),
    "multioutput/missing_cells": ("missing_outputs",),
    "multioutput/multilabel": ("multilabel",),
    "ranking/ndcg": ("relevance groups", None, {"task": "ranking"}),
    "ranking/ndcg_at_3": ("relevance groups", None, {"task": "ranking", "scoring": "ndcg@3"}),
    "survival/records": ("survival",),
    "survival/signed_times": ("signed_times weights", None, {"task": "survival"}),
    "rare_categories/regression": ("regression rare_categories 400_rows",),
    "rare_categories/binary": ("binary rare_categories 400_rows",),
    "duplicate_columns": ("regression duplicate_columns",),
    "correlated": ("regression correlated 12_columns",),
    "sparse/regression": ("regression sparse",),
    "sparse/binary": ("binary sparse",),
    "wide/dense": ("regression wide 150_rows",),
    "wide/sparse_binary": ("binary wide sparse 150_rows", None, {"rescue": False}),
    "noise/regression": ("noise",),
    "noise/binary": ("binary_noise",),
})
register_cases("linear", run_fit, {
    "ridge": ("regression", RIDGE, {"cv": 5}),
    "ridge/multioutput": ("multioutput", RIDGE),
    "ridge/noise": ("noise", RIDGE),
    "ridge/outliers": ("outliers", RIDGE),
    "lasso": ("regression correlated", defer_sklearn("linear_model.Lasso", 0.1)),
    "poisson": ("skewed", defer_sklearn("linear_model.PoissonRegressor")),
    "quantile": ("regression", defer_sklearn("linear_model.QuantileRegressor", alpha=0.01)),
    "logistic/binary": ("binary", LOGISTIC),
    "logistic/multiclass": ("text_labels", LOGISTIC),
    "ridge_classifier": ("binary", defer_sklearn("linear_model.RidgeClassifier")),
    "discriminant": (
        "multiclass", defer_sklearn("discriminant_analysis.LinearDiscriminantAnalysis")),
})
register_cases("trees", run_fit, {
    "decision_tree": ("regression missing", TREE),
    "random_forest/regression": ("regression", FOREST),
    "random_forest/multiclass": ("multiclass", FOREST_CLASSIFIER),
    "random_forest/multioutput": ("multioutput", FOREST),
    "extra_trees": ("binary", defer_sklearn("ensemble.ExtraTreesClassifier", **FOREST_OPTIONS)),
    "gradient_boosting": (
        "binary", defer_sklearn("ensemble.GradientBoostingClassifier", n_estimators=10)),
    "histogram/categorical": ("regression categories missing", HISTOGRAM),
    "histogram/poisson": ("skewed", HISTOGRAM(loss="poisson")),
    "histogram/multiclass": ("multiclass", HISTOGRAM_CLASSIFIER),
    "histogram/early_stopping": ("binary", HISTOGRAM_CLASSIFIER(early_stopping=True)),
})
register_cases("lightgbm", run_fit, {
    "regression/categorical": ("regression categories missing", LIGHTGBM),
    "regression/text": ("regression text_numbers text_dates", LIGHTGBM),
    "binary/weights": ("binary weights", LIGHTGBM_CLASSIFIER),
    "multiclass": ("multiclass", LIGHTGBM_CLASSIFIER),
    "quantile": ("regression", LIGHTGBM(objective="quantile", alpha=0.8)),
    "tweedie": ("skewed", LIGHTGBM(objective="tweedie")),
    "mape": ("positive", LIGHTGBM(objective="mape")),
    "linear_tree": ("regression", LIGHTGBM(linear_tree=True)),
    "early_stopping": ("regression groups", LIGHTGBM(n_estimators=40, early_stopping_rounds=2)),
    "ranker": ("relevance groups", Deferred("lightgbm.LGBMRanker", **LIGHTGBM_OPTIONS)),
})
register_cases("xgboost", run_fit, {
    "regression/categorical": ("regression categories missing", XGBOOST(enable_categorical=True)),
    "binary/sparse": ("binary sparse", XGBOOST_CLASSIFIER),
    "multiclass/text_labels": ("text_labels", XGBOOST_CLASSIFIER),
    "multioutput": ("multioutput", XGBOOST),
    "quantiles": ("regression", XGBOOST(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8])),
    "gamma": ("positive", XGBOOST(objective="reg:gamma")),
    "cox": ("signed_times", XGBOOST(objective="survival:cox")),
    "early_stopping": ("binary time", XGBOOST_CLASSIFIER(early_stopping_rounds=2)),
    "ranker": ("relevance groups", Deferred("xgboost.XGBRanker", **BOOSTER_OPTIONS)),
})
register_cases("catboost", run_fit, {
    "regression": ("regression missing", CATBOOST),
    "categorical/exact": (
        "regression categories", CATBOOST(cat_features=CATEGORY_COLUMNS), {"method": "exact"}),
    "categorical/binary": ("binary categories", CATBOOST_CLASSIFIER(cat_features=CATEGORY_COLUMNS)),
    "categorical/sampled": (
        "regression categories", CATBOOST(cat_features=CATEGORY_COLUMNS), {"method": "sampled"}),
    "multiclass": ("multiclass", CATBOOST_CLASSIFIER),
    "depthwise": ("regression", CATBOOST(grow_policy="Depthwise")),
    "uncertainty": ("regression", CATBOOST(loss_function="RMSEWithUncertainty")),
    "early_stopping": ("regression", CATBOOST(iterations=30, early_stopping_rounds=2)),
    "ranker": ("relevance groups", Deferred("catboost.CatBoostRanker", **CATBOOST_OPTIONS)),
})
register_cases("kernel", run_fit, {
    "svr/rbf": ("regression", SVR),
    "svr/polynomial": ("regression", SVR(kernel="poly", degree=2, coef0=1)),
    "svc/binary": ("binary", SVC),
    "svc/multiclass": ("multiclass", SVC),
    "svc/linear": ("binary", defer_sklearn("svm.LinearSVC")),
    "ridge/rbf": ("regression", KERNEL_RIDGE(kernel="rbf")),
    "ridge/laplacian": ("multioutput", KERNEL_RIDGE(kernel="laplacian")),
})
register_cases("mlp", run_fit, {
    "relu": ("regression", MLP(activation="relu")),
    "tanh": ("regression", MLP(activation="tanh")),
    "logistic": ("binary", MLP_CLASSIFIER(activation="logistic")),
    "two_layers": ("multiclass", MLP_CLASSIFIER(hidden_layer_sizes=(6, 4), activation="tanh")),
})
register_cases("neighbors", run_fit, {
    "regression": ("regression", NEIGHBORS),
    "manhattan_distance": ("regression", NEIGHBORS(weights="distance", p=1)),
    "multiclass": ("multiclass", NEIGHBORS_CLASSIFIER),
})
register_cases("pipeline", run_fit, {
    "scaler/weights": ("binary weights", PIPELINE(SCALER, LOGISTIC)),
    "imputer": (
        "regression missing",
        PIPELINE(defer_sklearn("impute.SimpleImputer", add_indicator=True), SVR)),
    "pca": ("regression", PIPELINE(defer_sklearn("decomposition.PCA", 0.95), RIDGE)),
    "polynomial": (
        "regression", PIPELINE(defer_sklearn("preprocessing.PolynomialFeatures"), RIDGE)),
    "column_transformer/ridge": ("regression categories", PIPELINE(ENCODER, RIDGE)),
    "column_transformer/forest": ("binary categories", PIPELINE(ENCODER, FOREST_CLASSIFIER)),
    "column_selector": ("regression categories", PIPELINE(SELECTOR_ENCODER, TREE)),
})
register_cases("meta_estimator", run_fit, {
    "bagging": ("regression", defer_sklearn("ensemble.BaggingRegressor", TREE, 3)),
    "voting": (
        "regression", defer_sklearn("ensemble.VotingRegressor", [("a", RIDGE), ("b", TREE)])),
    "multioutput": ("multioutput", defer_sklearn("multioutput.MultiOutputRegressor", LIGHTGBM)),
    "calibrated": ("binary", defer_sklearn("calibration.CalibratedClassifierCV", LOGISTIC, cv=2)),
    "transformed_target": (
        "positive",
        defer_sklearn("compose.TransformedTargetRegressor", TREE,
                      func=np.log, inverse_func=np.exp)),
})
register_cases("grid_search", run_fit, {
    "alpha": ("regression", GRID(RIDGE, {"alpha": [0.1, 30]})),
    "loss/differs_from_unfitted": ("regression", GRID(LIGHTGBM, {"objective": ["l1"]})),
    "loss/differs_between_folds": (
        "regression 400_rows",
        GRID(LIGHTGBM, {"objective": ["l1", "l2"]}, scoring=score_by_row_count_parity,
             cv=defer_sklearn("model_selection.ShuffleSplit", 1, train_size=100, random_state=0))),
    "loss/without_probabilities": (
        "binary",
        GRID(defer_sklearn("linear_model.SGDClassifier", loss="log_loss"), {"loss": ["hinge"]})),
})
register_cases("sksurv", run_fit, {
    "cox": ("survival", COX),
    "forest": (
        "survival 150_rows", Deferred("sksurv.ensemble.RandomSurvivalForest", 4, max_depth=3)),
    "gradient_boosting": (
        "survival 150_rows",
        Deferred("sksurv.ensemble.GradientBoostingSurvivalAnalysis", n_estimators=6)),
})
register_cases("frozen", run_frozen, {
    "ridge": ("regression", RIDGE),
    "forest": ("binary 400_rows", FOREST_CLASSIFIER),
    "lightgbm": ("regression categories 400_rows", LIGHTGBM, {"max_features": 2}),
})
register_cases("scoring", run_fit, {
    "r2": ("regression weights", LIGHTGBM, {"scoring": "r2"}),
    "rmse": ("regression", RIDGE, {"scoring": "neg_root_mean_squared_error"}),
    "mae": ("regression", None, {"scoring": "neg_mean_absolute_error"}),
    "median_error": ("regression", RIDGE, {"scoring": "neg_median_absolute_error"}),
    "accuracy": ("multiclass", LIGHTGBM_CLASSIFIER, {"scoring": "accuracy"}),
    "brier": ("binary", LOGISTIC, {"scoring": "neg_brier_score"}),
    "f1": ("binary", LIGHTGBM_CLASSIFIER, {"scoring": "f1"}),
    "f1_macro": ("multiclass", LOGISTIC, {"scoring": "f1_macro", "rescue": False}),
    "average_precision": ("binary weights", LOGISTIC, {"scoring": "average_precision"}),
    "roc_auc/default": ("binary", None, {"scoring": "roc_auc"}),
    "roc_auc/weights": ("binary weights", LOGISTIC, {"scoring": "roc_auc"}),
    "roc_auc/multiclass": ("multiclass", LIGHTGBM_CLASSIFIER, {"scoring": "roc_auc_ovr"}),
    "callable": ("regression", RIDGE, {"scoring": score_cubic_error}),
    "make_scorer": (
        "regression", TREE, {"scoring": defer_sklearn("metrics.make_scorer", compute_correlation)}),
    "pooled/roc_auc": ("rare_class groups", LOGISTIC, {
        "scoring": "roc_auc", "cv": defer_sklearn("model_selection.GroupKFold", 15)}),
    "pooled/average_precision": ("rare_class 150_rows", LOGISTIC, {
        "scoring": "average_precision", "cv": KFOLD(15), "rescue": False}),
})
register_cases("container", run_fit, {
    "numpy": ("regression numpy",),
    "numpy/float32": ("binary float32", FOREST_CLASSIFIER),
    "list": ("regression list", RIDGE),
    "pandas/text_numbers": ("regression text_numbers",),
    "pandas/text_dates": ("regression text_dates",),
    "pandas/mixed_dtypes": ("binary mixed_dtypes",),
    "pandas/integer_names": ("regression integer_names", RIDGE),
    "pandas/column_names": ("regression weights groups column_names", RIDGE),
    "polars/default": ("regression categories mixed_dtypes missing polars",),
    "polars/pipeline": ("binary polars", PIPELINE(SCALER, LOGISTIC)),
    "pyarrow": ("binary categories mixed_dtypes pyarrow",),
    "sparse/csr": ("binary sparse", LOGISTIC),
    "sparse/csc": ("regression sparse csc", TREE),
})
register_cases("lazy", run_fit, {
    "polars/all_rows": ("regression lazy_polars", RIDGE),
    "polars/max_samples": ("regression categories lazy_polars", None, {"max_samples": 180}),
    "polars/rare_class": ("rare_class 400_rows lazy_polars", LOGISTIC, {"max_samples": 0.5}),
    "duckdb/max_samples": ("binary groups 400_rows duckdb", LOGISTIC, {"max_samples": 200}),
    "pyarrow_dataset/max_samples": (
        "regression weights 400_rows pyarrow_dataset", LIGHTGBM, {"max_samples": 200}),
    "dask/max_samples": ("regression panel 400_rows dask", None, {"max_samples": 300}),
})
register_cases("lazy/measure", run_lazy_measure, {
    "polars/streaming": ("regression weights", TREE, STREAMING | {"container": "lazy_polars"}),
    "duckdb/streaming": ("binary groups", TREE, STREAMING | {"container": "duckdb"}),
    "pyarrow_dataset/streaming": ("regression time", RIDGE, STREAMING | {
        "container": "pyarrow_dataset", "scoring": ["r2", "neg_mean_absolute_error"]}),
    "dask/streaming": ("regression segments", RIDGE, STREAMING | {"container": "dask"}),
    "polars/max_samples": (
        "binary 400_rows", LIGHTGBM_CLASSIFIER, {"container": "lazy_polars", "max_samples": 100}),
})
register_cases("rows", run_fit, {
    "groups/default": ("binary groups",),
    "groups/weights": ("regression groups weights", RIDGE),
    "time/series": ("regression time", RIDGE, {"cv": 5}),
    "time/panel": ("regression panel 400_rows",),
    "time/panel_splitter": (
        "binary panel", LOGISTIC, {"cv": defer_sklearn("model_selection.TimeSeriesSplit", 3)}),
    "by/default": ("regression segments",),
    "by/groups_weights": ("binary segments groups weights", LOGISTIC),
    "duplicate_rows/default": ("regression duplicate_rows",),
    "duplicate_rows/forest": ("binary duplicate_rows", FOREST_CLASSIFIER),
    "max_samples/fraction": ("regression groups 400_rows", RIDGE, {"max_samples": 0.5}),
    "max_samples/rare_class": ("rare_class 400_rows", None, {"max_samples": 150}),
})
register_cases("splitter", run_fit, {
    "kfold_sorted/default": ("regression sorted", None, {"cv": KFOLD(4)}),
    "kfold_sorted/ridge": ("regression sorted", RIDGE, {"cv": KFOLD(5)}),
    "time_series": ("regression", LIGHTGBM, {
        "cv": defer_sklearn("model_selection.TimeSeriesSplit", 4, gap=3)}),
    "repeated": ("binary", LOGISTIC, {
        "cv": defer_sklearn("model_selection.RepeatedStratifiedKFold", n_splits=3, n_repeats=2)}),
    "shuffle_split": ("regression", RIDGE, {
        "cv": defer_sklearn("model_selection.ShuffleSplit", 4, test_size=0.3)}),
    "group_kfold": (
        "regression groups", TREE, {"cv": defer_sklearn("model_selection.GroupKFold", 4)}),
    "index_pairs": ("regression", RIDGE, {"cv": [(np.arange(80, 240), np.arange(80))]}),
})
register_cases("importance", run_fit, {
    "feature_groups/dict": ("regression correlated", None, {"feature_groups": FEATURE_GROUPS}),
    "feature_groups/linear": ("binary correlated", LOGISTIC, {"feature_groups": FEATURE_GROUPS}),
    "feature_groups/auto": ("regression correlated categories", None, {"feature_groups": "auto"}),
    "conditional/default": ("regression correlated categories", None, {"conditional": True}),
    "conditional/linear": ("binary correlated weights", LOGISTIC, {"conditional": True}),
    "method/sampled_default": ("binary", None, {"method": "sampled"}),
    "method/sampled_forest": ("regression", FOREST, {"method": "sampled", "n_repeats": 2}),
    "method/exact_linear": ("regression", RIDGE, {"method": "exact"}),
    "method/generic_predict": ("multiclass", defer_sklearn("naive_bayes.GaussianNB")),
    "n_jobs/default": ("regression", None, {"n_jobs": 2}),
    "n_jobs/svr": ("regression", SVR, {"n_jobs": 2}),
    "random_state": ("regression", None, {"random_state": 7}),
})
RULES = {
    "threshold/number": {"threshold": 0.5},
    "threshold/multiple_of_mean": {"threshold": "0.1*mean"},
    "threshold/median": {"threshold": "median", "alpha": None},
    "alpha": {"alpha": 0.3},
    "correction/holm": {"correction": "holm"},
    "correction/fdr_by": {"correction": "fdr_by"},
    "correction/none": {"correction": None},
    "tolerance/zero": {"tolerance": 0.0},
    "tolerance/large": {"tolerance": 0.2},
    "min_features": {"min_features": 9},
    "max_features/int": {"max_features": 2},
    "max_features/float": {"max_features": 0.3},
    "max_features/fewest": {"max_features": "fewest", "tolerance": 0.1},
    "keep": {"keep": ["x7", 9]},
    "prefer": {"prefer": ["x3", "x4", "x5", "x8"]},
    "costs": {"costs": COSTS},
    "max_cost": {"costs": COSTS, "max_cost": 6},
}
RULE_DATASET = "regression correlated 12_columns"
register_cases("rules", run_fit, {
    name: (RULE_DATASET, LIGHTGBM, rules) for name, rules in RULES.items()
} | {
    "rescue_false": (RULE_DATASET, None, {"rescue": False}),
    "rescue_false/max_cost": (RULE_DATASET, RIDGE, {"rescue": False} | RULES["max_cost"]),
    "sizes": (RULE_DATASET, None, {"sizes": [1, 2, 8]}),
    "max_features/default": ("multiclass correlated", None, {"max_features": 2}),
    "max_features/fewest_default": (RULE_DATASET, None, {"max_features": "fewest"}),
    "max_cost/default": ("binary correlated", None, RULES["max_cost"] | {"keep": ["x6"]}),
})
register_cases("select", run_select, {
    name: (RULE_DATASET, RIDGE, {"rules": rules}) for name, rules in RULES.items()
} | {
    "refitted/size": (RULE_DATASET, LIGHTGBM, {"sizes": [2], "rules": {"max_features": 2}}),
    "refitted/remove_limit": (
        RULE_DATASET, LIGHTGBM, {"max_features": 2, "rules": {"max_features": None}}),
    "not_refitted/size": (RULE_DATASET, LIGHTGBM, {"rules": {"max_features": 1}}),
    "not_refitted/max_cost": (
        RULE_DATASET, LIGHTGBM, RULES["max_cost"] | {"rules": {"max_cost": 3}}),
    "not_refitted/rescue_false": (RULE_DATASET, RIDGE, {"rescue": False, "rules": {"alpha": 0.5}}),
})
register_cases("suspicion", run_fit, {
    "leak/regression": ("regression leak",),
    "leak/binary": ("binary leak", LIGHTGBM_CLASSIFIER),
    "row_number": ("regression sorted row_number",),
    "drift": ("regression drift time 400_rows", RIDGE, {"cv": 5}),
    "drift/default": ("regression drift time 400_rows", None, {"cv": 5}),
})
register_cases("pickle", run_pickle, {
    "default": ("text_labels categories segments",),
    "costs": ("regression correlated", RIDGE, RULES["max_cost"]),
})
register_cases("memory", run_memory, {"default": ("regression",), "linear": ("binary", LOGISTIC)})
register_cases("changes", run_changes, {"drift": ("regression drift 400_rows", RIDGE)})
register_cases("measure", run_measure, {
    "ridge/numpy": ("regression numpy", RIDGE),
    "forest/weights_groups": ("binary weights groups", FOREST_CLASSIFIER),
    "lightgbm/by": ("regression segments", LIGHTGBM),
    "lightgbm/panel": ("regression panel 400_rows", LIGHTGBM),
    "lightgbm/conditional": ("regression correlated", LIGHTGBM, {"conditional": True}),
    "neighbors/feature_groups": ("regression", NEIGHBORS, {"feature_groups": FEATURE_GROUPS}),
    "multioutput": ("multioutput", FOREST),
    "survival": ("survival", COX),
    "max_samples": ("regression 400_rows", SVR, {"max_samples": 100, "n_repeats": 7}),
    "scorers/list": ("binary", LIGHTGBM_CLASSIFIER, {
        "scoring": ["neg_log_loss", "roc_auc", "f1", "accuracy", "average_precision"]}),
    "scorers/dict": ("regression", RIDGE, {"scoring": {"r2": "r2", "cubic": score_cubic_error}}),
    "native/lightgbm": ("regression categories", train_lightgbm),
    "native/lightgbm_binary": ("binary", partial(train_lightgbm, objective="binary")),
    "native/xgboost": ("regression missing", train_xgboost),
    "native/xgboost_poisson": ("skewed", partial(train_xgboost, objective="count:poisson")),
    "native/catboost": ("regression", train_catboost),
})
register_cases("measure/fold_models", run_fold_models, {
    "lightgbm": ("regression", LIGHTGBM, {"cv": KFOLD(3, shuffle=True, random_state=0)}),
    "scorers": ("binary", LOGISTIC, {"cv": KFOLD(4), "scoring": ["roc_auc", "neg_log_loss"]}),
    "pooled": ("rare_class 150_rows", LOGISTIC, {"cv": KFOLD(15), "scoring": "roc_auc"}),
})

QUICK_CASES = {
    "default/regression/tweedie", "default/binary/weights", "default/multiclass/text_labels",
    "default/multioutput/missing_cells", "default/ranking/ndcg", "default/survival/records",
    "default/rare_categories/regression", "default/duplicate_columns", "default/sparse/regression",
    "default/noise/regression", "linear/logistic/multiclass", "trees/random_forest/regression",
    "lightgbm/early_stopping", "xgboost/regression/categorical", "catboost/categorical/exact",
    "kernel/svr/rbf", "mlp/tanh", "neighbors/regression", "pipeline/column_transformer/ridge",
    "grid_search/loss/differs_between_folds", "frozen/ridge", "scoring/f1",
    "scoring/pooled/roc_auc", "container/pandas/text_numbers", "lazy/polars/max_samples",
    "lazy/measure/pyarrow_dataset/streaming", "rows/time/panel", "splitter/kfold_sorted/ridge",
    "importance/conditional/linear", "importance/feature_groups/auto", "rules/max_cost",
    "rules/prefer", "select/refitted/size", "suspicion/drift", "pickle/costs",
    "measure/scorers/list",
}
# fmt: on


def run_case(name):
    """Return the flat dict of outputs of the case `name`."""
    runner, specification, estimator, options = CASES[name]
    arguments = make_dataset(specification), resolve_deferred(estimator)
    options = resolve_deferred(options)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # depends on garbage collection timing
        outputs = dict(runner(*arguments, **options))
    outputs["warnings"] = sorted({warning.category.__name__ for warning in caught_warnings})
    return dict(pair for key, value in outputs.items() for pair in flatten_value(key, value))


def run_cases(names):
    """Yield (name, outputs) for each case. If it raises, print the error and yield None outputs."""
    for name in names:
        try:
            outputs = run_case(name)
        except Exception as error:
            frame, outputs = traceback.extract_tb(error.__traceback__)[-1], None
            print(f"ERROR {name}: {error!r} at {frame.filename}:{frame.lineno}", flush=True)
        yield name, outputs


def encode_array(array):
    """Return the bytes of `array` with a canonical NaN. 0.0 and -0.0 remain distinct."""
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array)
    return array.tobytes()


def compare_values(expected, actual):
    """Return None if the values are identical, else (description, relative difference or NaN)."""
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        if type(expected) is type(actual) and expected == actual:
            return None
        return f" ({expected!s:.60} -> {actual!s:.60})".replace("\n", ""), np.nan
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f" ({expected.dtype}{expected.shape} -> {actual.dtype}{actual.shape})", np.nan
    if encode_array(expected) == encode_array(actual):
        return None
    expected, actual = expected.astype(float), actual.astype(float)
    is_equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    with np.errstate(all="ignore"):
        relative = np.abs(expected - actual) / np.maximum(np.abs(expected), np.abs(actual))
    return "", float(np.where(is_equal, 0, np.where(np.isnan(relative), np.inf, relative)).max())


def compare_outputs(expected, actual):
    """Return the differences by key, and the set of changed (old, new) reason texts."""
    differences, reason_changes = {}, set()
    for key in expected | actual:
        if key not in expected or key not in actual:
            differences[key] = " (removed)" if key in expected else " (added)", np.nan
        elif key.startswith(REASON_PREFIX):
            # A different row count or order is reported under the table's other keys.
            pairs = zip(expected[key], actual[key], strict=False)
            reason_changes |= {(old, new) for old, new in pairs if old != new}
        elif difference := compare_values(expected[key], actual[key]):
            differences[key] = difference
    return differences, reason_changes


def format_differences(name, differences, max_key_count=10):
    keys = [key + description for key, (description, _) in differences.items()]
    if len(keys) > max_key_count:
        keys[max_key_count:] = [f"and {len(keys) - max_key_count} more keys"]
    largest = np.fmax.reduce([relative for _, relative in differences.values()])
    magnitude = "n/a" if np.isnan(largest) else f"{largest:.3g}"
    return f"DIFF {name}: largest relative difference {magnitude}: {', '.join(keys)}"


def record_snapshot(path, names):
    """Write the outputs of the cases `names` to `path`, and return the number of errors."""
    snapshot = {name: outputs for name, outputs in run_cases(names) if outputs is not None}
    path.write_bytes(pickle.dumps(snapshot))
    error_count = len(names) - len(snapshot)
    print(f"{len(names)} cases: {len(snapshot)} recorded, {error_count} errors")
    return error_count


def compare_snapshot(snapshot, names):
    """Print the differences from `snapshot`, and return the number of failed cases."""
    counts = Counter(identical=0, different=0, errors=0, missing=0)
    reason_counts = Counter()
    common_names = [name for name in names if name in snapshot and name in CASES]
    for name in sorted(set(names) - set(common_names)):
        print(f"MISSING {name}: not in the {'recording' if name in CASES else 'case tables'}")
        counts["missing"] += 1
    for name, outputs in run_cases(common_names):
        if outputs is None:
            counts["errors"] += 1
            continue
        differences, reason_changes = compare_outputs(snapshot[name], outputs)
        reason_counts.update(reason_changes)
        counts["different" if differences else "identical"] += 1
        if differences:
            print(format_differences(name, differences), flush=True)
    for (old, new), case_count in sorted(reason_counts.items()):
        print(f"REASON (not a failure) {old!r} -> {new!r} in {case_count} cases")
    print(f"{len(names)} cases: " + ", ".join(f"{count} {key}" for key, count in counts.items()))
    return len(names) - counts["identical"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "-k",
        dest="substrings",
        metavar="SUBSTRING",
        nargs="+",
        action="extend",
        help="run only the cases whose name contains any SUBSTRING",
    )
    parser.add_argument("--quick", action="store_true", help="run only the fixed quick subset")
    arguments = parser.parse_args()
    is_comparison = arguments.command == "compare"
    if is_comparison and not arguments.file.is_file():
        parser.error(f"file={arguments.file} does not exist; run `record` first")
    if unknown_names := QUICK_CASES - CASES.keys():
        parser.error(f"QUICK_CASES contains unregistered cases: {sorted(unknown_names)}")
    snapshot = pickle.loads(arguments.file.read_bytes()) if is_comparison else {}
    names = [
        name
        for name in CASES | snapshot
        if (name in QUICK_CASES or not arguments.quick)
        and any(substring in name for substring in arguments.substrings or [""])
    ]
    if not names:
        parser.error(f"no case matches -k {arguments.substrings} with quick={arguments.quick}")
    print(f"permsel: {permsel.__file__}", flush=True)
    start_time = time.perf_counter()
    if is_comparison:
        failure_count = compare_snapshot(snapshot, names)
    else:
        failure_count = record_snapshot(arguments.file, names)
    print(f"elapsed: {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
