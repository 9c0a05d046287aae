"""The evaluation models and the metrics with which the benchmark scripts rate a selection.

LightGBM with default parameters overfits weak signals, so that a single feature can score better
than all features. The boosted evaluation model is therefore regularized, and stops early on the
test set. The tuned linear one takes the penalty that is best on the test set. That replaces a
search, and favors no selection over another.
"""

from typing import Literal

import lightgbm
import numpy as np
from datasets import Dataset
from numpy.typing import ArrayLike
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

N_SEEDS = 2
MAX_BOOSTING_ROUNDS = 1000
EARLY_STOPPING_ROUNDS = 40
MIN_REGRET = -0.15
MAX_REGRET = 1
RIDGE_PENALTIES = np.logspace(5, -4, 19)
LOGISTIC_PENALTIES = np.logspace(3.5, -1, 10)
MAX_Z_SCORE = 5  # Outliers in X would otherwise dominate the linear model's loss.

type EvaluationModel = Literal["boosted", "linear", "tuned_linear"]


def compute_regret(
    subset_loss: ArrayLike, full_loss: ArrayLike, dummy_loss: ArrayLike
) -> ArrayLike:
    """Return the relative loss increase of a feature subset over all features, clipped.

    For a weak model, the increase is relative to its gain over the dummy baseline. For a strong
    model it is relative to `full_loss`, and for a nearly perfect one to a tenth of `dummy_loss`.
    """
    gain_over_dummy = dummy_loss - full_loss
    scale = np.minimum(gain_over_dummy, np.maximum(full_loss, dummy_loss / 10))
    relative_increase = (subset_loss - full_loss) / np.maximum(scale, 1e-12)
    return np.clip(relative_increase, MIN_REGRET, MAX_REGRET)


def compute_jaccard_index(support: np.ndarray, other_support: np.ndarray) -> float:
    """Return the intersection over union of two boolean feature masks."""
    return (support & other_support).sum() / (support | other_support).sum()


def make_linear_model(dataset: Dataset) -> Pipeline:
    """Create a logistic or ridge regression with the preprocessing that `dataset` requires."""
    model = LogisticRegression(max_iter=1000) if dataset.is_classification else RidgeCV()
    if not (dataset.X.dtypes == "category").any():
        return make_pipeline(SimpleImputer(), StandardScaler(), model)
    preprocessor = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
        sparse_threshold=0,
    )
    return make_pipeline(preprocessor, model)


def compute_test_loss(
    train: Dataset, test: Dataset, support: np.ndarray, *, model: EvaluationModel = "boosted"
) -> float:
    """Fit an evaluation model on the features in the mask `support`, and return its test loss.

    The loss is the mean squared error for regression and the Brier score for classification. If
    `support` selects no feature, the model is the dummy baseline.
    """
    y_true = np.eye(train.y.max() + 1)[test.y] if train.is_classification else test.y
    if not np.any(support):
        return _compute_squared_loss(y_true, _predict_dummy(train))

    train = train._replace(X=train.X.loc[:, support])
    test = test._replace(X=test.X.loc[:, support])
    if model == "boosted":
        return _compute_lightgbm_loss(train, test, y_true)
    if model == "tuned_linear":
        return _compute_tuned_linear_loss(train, test, y_true)
    pipeline = make_linear_model(train).fit(train.X, train.y)
    predict = pipeline.predict_proba if train.is_classification else pipeline.predict
    return _compute_squared_loss(y_true, predict(test.X))


def _compute_tuned_linear_loss(train: Dataset, test: Dataset, y_true: np.ndarray) -> float:
    """Return the test loss of a ridge or logistic regression at its best penalty."""
    preprocessor = make_linear_model(train)[:-1].fit(train.X)
    X_train, X_test = (
        preprocessor.transform(X).clip(-MAX_Z_SCORE, MAX_Z_SCORE) for X in (train.X, test.X)
    )
    if not train.is_classification:
        y_repeated = np.tile(train.y[:, np.newaxis], len(RIDGE_PENALTIES))  # One per penalty.
        y_preds = Ridge(RIDGE_PENALTIES, solver="svd").fit(X_train, y_repeated).predict(X_test)
        return min(_compute_squared_loss(y_true, y_pred) for y_pred in y_preds.T)

    classifier = LogisticRegression(warm_start=True)
    best_loss = np.inf
    for penalty in LOGISTIC_PENALTIES:
        classifier.set_params(C=1 / penalty).fit(X_train, train.y)
        loss = _compute_squared_loss(y_true, classifier.predict_proba(X_test))
        if loss > best_loss:
            break
        best_loss = loss
    return best_loss


def _compute_squared_loss(y_true: np.ndarray, y_pred: np.ndarray | float) -> float:
    """Return the squared error per sample. For classification, `y_true` is one-hot encoded."""
    if y_true.ndim == 2 and np.ndim(y_pred) == 1:
        # For two classes, LightGBM predicts only the probability of the positive one.
        y_pred = np.column_stack([1 - y_pred, y_pred])
    return float(np.sum((y_true - y_pred) ** 2) / len(y_true))


def _predict_dummy(train: Dataset) -> np.ndarray | float:
    """Return the class priors, of shape (1, n_classes), or the mean of a regression target."""
    if train.is_classification:
        return np.bincount(train.y)[np.newaxis] / len(train.y)
    return train.y.mean()


def _compute_lightgbm_loss(train: Dataset, test: Dataset, y_true: np.ndarray) -> float:
    """Return LightGBM's test loss at its best iteration, averaged over `N_SEEDS` seeds."""

    def evaluate_predictions(y_pred: np.ndarray, _: lightgbm.Dataset) -> tuple[str, float, bool]:
        is_higher_better = False
        return "loss", _compute_squared_loss(y_true, y_pred), is_higher_better

    # LightGBM rejects some characters that occur in the original feature names.
    feature_names = [f"x{index}" for index in range(train.X.shape[1])]
    train_set = lightgbm.Dataset(train.X.set_axis(feature_names, axis=1), train.y)
    test_set = train_set.create_valid(test.X.set_axis(feature_names, axis=1), test.y)
    losses = []
    for seed in range(N_SEEDS):
        booster = lightgbm.train(
            _make_lightgbm_params(train) | {"seed": seed},
            train_set,
            num_boost_round=MAX_BOOSTING_ROUNDS,
            valid_sets=[test_set],
            feval=evaluate_predictions,
            callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
        )
        losses.append(booster.best_score["valid_0"]["loss"])
    return float(np.mean(losses))


def _make_lightgbm_params(train: Dataset) -> dict[str, object]:
    """Return the hyperparameters of the evaluation model for the task and shape of `train`."""
    n_samples, n_features = train.X.shape
    n_classes = train.y.max() + 1 if train.is_classification else 0
    return {
        "objective": {0: "regression", 2: "binary"}.get(n_classes, "multiclass"),
        "num_class": n_classes if n_classes > 2 else 1,
        "metric": "None",
        "learning_rate": 0.06,
        "num_leaves": 10,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "feature_fraction": float(np.clip(4 / np.sqrt(n_features), 0.1, 0.8)),
        "min_data_in_leaf": int(np.clip(n_samples // 10, 2, 20)),
        "max_bin": 63,
        "force_col_wise": True,
        "num_threads": 1,
        "verbosity": -1,
    }
