"""Generate the seeded combinations of model, wrapper, scorer and input for `differential`.

A seed selects options by index. Adding or reordering options changes the case of every seed.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import ensemble, get_config, linear_model, model_selection
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, make_scorer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, Normalizer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

N_SAMPLES = 168
N_FEATURES = 4
COLUMN_NAMES = list("abcd")
FROZEN_TRAIN_ROWS = np.arange(72, N_SAMPLES)  # disjoint from the test sets

LIGHTGBM_PARAMS = {
    "n_estimators": 6,
    "learning_rate": 0.4,
    "min_child_samples": 5,
    "verbose": -1,
    "n_jobs": 1,
}
XGBOOST_PARAMS = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
CATBOOST_PARAMS = {
    "iterations": 5,
    "depth": 2,
    "verbose": 0,
    "allow_writing_files": False,
    "thread_count": 1,
}
# Each value holds a regressor and a classifier.
MODELS = {
    "lightgbm": (LGBMRegressor(**LIGHTGBM_PARAMS), LGBMClassifier(**LIGHTGBM_PARAMS)),
    "xgboost": (XGBRegressor(**XGBOOST_PARAMS), XGBClassifier(**XGBOOST_PARAMS)),
    "catboost": (CatBoostRegressor(**CATBOOST_PARAMS), CatBoostClassifier(**CATBOOST_PARAMS)),
    "forest": (
        ensemble.RandomForestRegressor(n_estimators=4),
        ensemble.ExtraTreesClassifier(n_estimators=4, min_samples_leaf=2),
    ),
    "tree": (DecisionTreeRegressor(max_depth=4), DecisionTreeClassifier(max_depth=3)),
    "hist_gradient_boosting": (
        ensemble.HistGradientBoostingRegressor(max_iter=4),
        ensemble.HistGradientBoostingClassifier(max_iter=4),
    ),
    "gradient_boosting": (
        ensemble.GradientBoostingRegressor(n_estimators=4),
        ensemble.GradientBoostingClassifier(n_estimators=4),
    ),
    "linear": (linear_model.Ridge(), linear_model.LogisticRegression()),
    "other_linear": (linear_model.HuberRegressor(), linear_model.RidgeClassifier()),
    "kernel": (SVR(), SVC()),
    "other": (KNeighborsRegressor(), GaussianNB()),
}
EARLY_STOPPING_PARAMS = {
    "lightgbm": {"early_stopping_round": 2},
    "xgboost": {"early_stopping_rounds": 2},
    "catboost": {"use_best_model": True, "early_stopping_rounds": 2},
}
CLASS_LABELS = [
    [0, 1],
    [1, 2],
    [-1, 1],
    [False, True],
    [0.0, 1.0],
    ["no", "yes"],
    [0, 1, 2],
    [1, 2, 3],
    ["a", "b", "c"],
]
REGRESSION_SCORERS = [
    "neg_mean_squared_error",
    "r2",
    "neg_mean_absolute_error",
    "explained_variance",
]
CLASSIFICATION_SCORERS = [
    "neg_log_loss",
    "neg_log_loss",  # twice, to double its probability
    "neg_brier_score",
    "accuracy",
    "balanced_accuracy",
    "recall",
    "roc_auc",
    "f1",
    "average_precision",
]
CONTAINERS = {
    "array": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "integer": lambda X: np.round(X * 20).astype(int),
    "pandas": lambda X: pd.DataFrame(X, columns=COLUMN_NAMES),
    "pandas_mixed_dtypes": lambda X: pd.DataFrame(X, columns=COLUMN_NAMES).astype(
        {"a": "float32", "b": int}
    ),
    "polars": lambda X: pl.DataFrame(X, schema=COLUMN_NAMES),
    "sparse": lambda X: sparse.csr_matrix(X * (X > -0.5)),
}
INDEXES = {
    "range": pd.RangeIndex(N_SAMPLES),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(N_SAMPLES)),
    "datetime": pd.date_range("2020", periods=N_SAMPLES),
    "multiindex": pd.MultiIndex.from_product([list("uvw"), range(N_SAMPLES // 3)]),
}
# The "range" index has the same labels as the "shuffled" one.
ROW_LABELS = [*INDEXES["shuffled"], *INDEXES["datetime"], *INDEXES["multiindex"]]
OFFSET_BY_ROW_LABEL = pd.Series(
    np.sin(range(len(ROW_LABELS))), index=pd.Index(ROW_LABELS, tupleize_cols=False)
)


class MetadataScaler(TransformerMixin, BaseEstimator):
    """A transformer whose fit depends on per-sample metadata."""

    def fit(self, X, y=None, metadata=None):
        assert len(metadata) == X.shape[0]
        self.factor_ = 1 + np.mean(metadata)
        return self

    def transform(self, X):
        return X * self.factor_


def add_lag_and_mean(X):
    """Add fractions of the previous row and of the column means, so that rows interact."""
    values = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
    return values + 0.5 * np.roll(values, 1, axis=0) + 0.1 * values.mean(axis=0)


def add_offset_by_index(X):
    """Add a value that is looked up by the pandas index, as a join with another table would."""
    if not hasattr(X, "index"):
        return X
    return X.add(OFFSET_BY_ROW_LABEL.loc[X.index].to_numpy(), axis=0)


def metadata_weighted_accuracy(y_true, y_pred, metadata, sample_weight=None):
    return np.average(metadata * (y_true == np.ravel(y_pred)), weights=sample_weight)


def neg_metadata_weighted_error(y_true, y_pred, metadata, sample_weight=None):
    return -np.average(metadata * np.abs(y_true - y_pred), weights=sample_weight)


def is_routing_enabled():
    return get_config()["enable_metadata_routing"]


def request_sample_weight(estimator, is_requested=True):
    """Set the estimator's request for `sample_weight` if routing is enabled, and return it."""
    if is_routing_enabled() and hasattr(estimator, "set_fit_request"):
        estimator.set_fit_request(sample_weight=is_requested)
    return estimator


def prepend_inplace_scaler(model):
    scaler = StandardScaler(copy=False, with_mean=False)
    return make_pipeline(request_sample_weight(scaler, is_requested=False), model)


def prepend_column_transformer(model):
    transformer = make_column_transformer((MaxAbsScaler(), [3, 1]), remainder="passthrough")
    return make_pipeline(transformer, model)


def prepend_single_column_lag(model):
    lag = FunctionTransformer(add_lag_and_mean)
    return make_pipeline(make_column_transformer((lag, [1]), remainder="passthrough"), model)


def wrap_in_search(model, search_class=model_selection.GridSearchCV, **params):
    scorer = get_scorer("accuracy" if is_classifier(model) else "r2")
    if is_routing_enabled():
        scorer.set_score_request(sample_weight=True)
    return search_class(model, [{}], cv=2, scoring=scorer, error_score="raise", **params)


COMMON_WRAPPERS = {
    "none": lambda model: model,
    "inplace_scaler": prepend_inplace_scaler,
    "column_transformer": prepend_column_transformer,
    "normalizer": lambda model: make_pipeline(Normalizer(), model),
    "grid_search": wrap_in_search,
    "halving_search": lambda model: wrap_in_search(
        model, model_selection.HalvingGridSearchCV, min_resources=100
    ),
    "grid_search_of_pipeline": lambda model: wrap_in_search(prepend_column_transformer(model)),
    "frozen": lambda model: model,  # `make_case` fits and freezes it
    "lag": lambda model: make_pipeline(FunctionTransformer(add_lag_and_mean), model),
    "single_column_lag": prepend_single_column_lag,
    "index_lookup": lambda model: make_pipeline(FunctionTransformer(add_offset_by_index), model),
}
REGRESSION_WRAPPERS = COMMON_WRAPPERS | {
    "transformed_target": lambda model: TransformedTargetRegressor(
        model, transformer=StandardScaler()
    ),
    "voting": lambda model: ensemble.VotingRegressor(
        [("a", model), ("b", request_sample_weight(linear_model.Ridge()))]
    ),
    "stacking": lambda model: ensemble.StackingRegressor([("a", model)], cv=2),
}
CLASSIFICATION_WRAPPERS = COMMON_WRAPPERS | {
    "oversampling": lambda model: make_resampling_pipeline(RandomOverSampler(), model),
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "fixed_threshold": lambda model: model_selection.FixedThresholdClassifier(model, threshold=0.3),
    "tuned_threshold": lambda model: model_selection.TunedThresholdClassifierCV(
        model, cv=2, thresholds=4
    ),
    "voting": lambda model: ensemble.VotingClassifier([("a", model)], voting="soft"),
    "stacking": lambda model: ensemble.StackingClassifier([("a", model)], cv=2),
    "one_vs_rest": OneVsRestClassifier,
}


class Case(NamedTuple):
    """The inputs of one differential test, and the names of the options that produced them."""

    model: Any
    X: Any
    y: Any
    scoring: Any
    fit_params: dict[str, np.ndarray]
    options: dict[str, Any]

    @property
    def has_row_interactions(self):
        """Whether the model's prediction for a row depends on other rows."""
        return self.options["wrapper"] in ("lag", "single_column_lag")


def take_rows(X, rows):
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def choose_option(rng, options):
    """Return a random element of a list, or a random key of a dict."""
    return list(options)[rng.integers(len(options))]


def sample_data(rng):
    """Return X, y and the class labels, which are None for regression."""
    X = rng.normal(size=(N_SAMPLES, N_FEATURES))
    X[:, 1] = np.round(X[:, 1])
    y = X[:, :3] @ [1.5, 1, 0.7] + rng.normal(size=N_SAMPLES)
    labels = choose_option(rng, [None] * 6 + CLASS_LABELS)
    if labels is None:
        offset = choose_option(rng, [0, 0, 100, 1e6])
        scale = choose_option(rng, [1, 1, 1e-4, 1e5])
        return X, (y + offset) * scale, None
    thresholds = [0.5] if len(labels) == 2 else [-0.8, 0.8]
    return X, np.array(labels)[np.digitize(y, thresholds)], labels


def sample_options(rng, labels):
    """Choose the model, the wrapper, the container, and whether to use early stopping."""
    wrappers = CLASSIFICATION_WRAPPERS if labels else REGRESSION_WRAPPERS
    # The boosting libraries are listed twice, to double their probability.
    model_name = choose_option(rng, [*MODELS, *EARLY_STOPPING_PARAMS])
    wrapper_name = choose_option(rng, wrappers)
    container_name = choose_option(rng, CONTAINERS)
    supports_early_stopping = model_name in EARLY_STOPPING_PARAMS and wrapper_name != "frozen"
    return {
        "labels": labels,
        "model": model_name,
        "wrapper": wrapper_name,
        "container": container_name,
        "early_stopping": supports_early_stopping and rng.random() < 0.3,
        "reordered_columns": False,
    }


def make_model(options, allow_early_stopping):
    """Return the unfitted, wrapped model that `options` describes."""
    regressor, classifier = MODELS[options["model"]]
    model = clone(classifier if options["labels"] else regressor)
    if options["early_stopping"] and allow_early_stopping:
        model.set_params(**EARLY_STOPPING_PARAMS[options["model"]])
    wrappers = CLASSIFICATION_WRAPPERS if options["labels"] else REGRESSION_WRAPPERS
    return wrappers[options["wrapper"]](request_sample_weight(model))


def make_case(seed, allow_early_stopping=True):
    """Return the case for `seed`. Call this under the scikit-learn configuration of the fit.

    With `allow_early_stopping=False`, the case differs only in the early-stopping parameters.
    """
    rng = np.random.default_rng(seed)
    X, y, labels = sample_data(rng)
    options = sample_options(rng, labels)
    model = make_model(options, allow_early_stopping)
    X = CONTAINERS[options["container"]](X)
    if isinstance(X, pd.DataFrame):
        options["index"] = choose_option(rng, INDEXES)
        X.index = INDEXES[options["index"]]
        y = pd.Series(y, index=X.index)

    fit_params = {}
    is_frozen = options["wrapper"] == "frozen"
    uses_metadata = is_routing_enabled() and rng.random() < 0.5
    if uses_metadata and not is_frozen:
        model = make_pipeline(MetadataScaler().set_fit_request(metadata="fit_metadata"), model)
        fit_params["fit_metadata"] = rng.random(N_SAMPLES)
    model.set_params(**{name: 0 for name in model.get_params() if name.endswith("random_state")})
    if is_frozen:
        model.fit(take_rows(X, FROZEN_TRAIN_ROWS), take_rows(y, FROZEN_TRAIN_ROWS))
        model = FrozenEstimator(model)
        if hasattr(X, "columns") and rng.random() < 0.5:
            X = X[list("cadb")]
            options["reordered_columns"] = True

    if rng.random() < 0.3:
        fit_params["sample_weight"] = np.resize([2 / 3, 4 / 3], N_SAMPLES)
    if rng.random() < 0.3:
        fit_params["groups"] = np.arange(N_SAMPLES) // 4
    scoring = choose_option(rng, CLASSIFICATION_SCORERS if labels else REGRESSION_SCORERS)
    if uses_metadata and rng.random() < 0.5:
        score_function = metadata_weighted_accuracy if labels else neg_metadata_weighted_error
        scoring = make_scorer(score_function).set_score_request(metadata="score_metadata")
        fit_params["score_metadata"] = rng.random(N_SAMPLES)
    return Case(model=model, X=X, y=y, scoring=scoring, fit_params=fit_params, options=options)
