"""The third-party feature selectors that `quality.py` and `recovery.py` compare with permsel.

`PEERS` maps each name that their `--selectors` option accepts to a selector and its estimator.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import abess
import numpy as np
import pandas as pd
from boruta import BorutaPy
from datasets import Dataset
from feature_engine.selection import MRMR, SelectByShuffling
from greedyboruta import GreedyBorutaPy
from ipss import ipss
from lightgbm import LGBMClassifier, LGBMModel, LGBMRegressor
from numpy.typing import ArrayLike
from probatus.feature_elimination import ShapRFECV
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import RFE, RFECV, SelectFdr, f_classif, f_regression
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LassoCV, MultiTaskLassoCV
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

N_MRMR_FEATURES = 20
TARGET_FDR = 0.05


class Selection(NamedTuple):
    """The result of a feature selector."""

    support: ArrayLike  # Boolean mask of shape (n_features,).
    get_top_indices: Callable[[int], ArrayLike]  # Maps k to the indices of the k best features.


class Peer(NamedTuple):
    """A selector, and the factory of the estimator that it wraps, if it wraps one.

    The estimator is created separately, so that choosing its hyperparameters is not timed.
    """

    select_features: Callable[..., Selection]
    make_estimator: Callable[[Dataset], BaseEstimator] | None = None


def make_splits(
    dataset: Dataset, n_splits: int = 5, seed: int = 0
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the train and test indices of shuffled folds, grouped or stratified if applicable."""
    if dataset.groups is not None:
        splitter_class = GroupKFold
    elif dataset.is_classification:
        splitter_class = StratifiedKFold
    else:
        splitter_class = KFold
    splitter = splitter_class(n_splits, shuffle=True, random_state=seed)
    return list(splitter.split(dataset.X, dataset.y, dataset.groups))


def _encode_as_array(X: pd.DataFrame) -> np.ndarray:
    """Encode categories as ordinal codes, and missing values as the column minimum minus 1."""
    X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    X = X.astype(float)
    return np.ascontiguousarray(X.fillna(X.min() - 1).fillna(0))


def _encode_as_frame(X: pd.DataFrame) -> pd.DataFrame:
    """Encode X like `_encode_as_array`, with the column names x0, x1, ..."""
    return pd.DataFrame(_encode_as_array(X)).add_prefix("x")


def _get_scoring(dataset: Dataset) -> str:
    """Return the name of the scikit-learn scorer for the task of `dataset`."""
    return "neg_log_loss" if dataset.is_classification else "neg_mean_squared_error"


def _make_selection(support: ArrayLike, *sort_keys: np.ndarray) -> Selection:
    """Create a selection that ranks the features by ascending `sort_keys`, primary key first."""

    def get_top_indices(n_features: int) -> np.ndarray:
        return np.lexsort(sort_keys[::-1])[:n_features]

    return Selection(support, get_top_indices)


def select_with_boruta(
    dataset: Dataset,
    estimator: BaseEstimator,
    include_tentative: bool = False,
    **boruta_params: object,
) -> Selection:
    """Run Boruta, by default with the estimator's number of trees and at most 50 iterations."""
    boruta_params = boruta_params or {"n_estimators": estimator.n_estimators, "max_iter": 50}
    selector = BorutaPy(estimator, random_state=0, **boruta_params)
    selector.fit(_encode_as_array(dataset.X), dataset.y)
    support = selector.support_
    if include_tentative:
        support = support | selector.support_weak_
    mean_importances = np.nanmean(selector.importance_history_, axis=0)
    return _make_selection(support, selector.ranking_, -mean_importances)


def select_with_greedy_boruta(dataset: Dataset, estimator: BaseEstimator) -> Selection:
    """Run Greedy Boruta with the estimator's number of trees."""
    selector = GreedyBorutaPy(estimator, n_estimators=estimator.n_estimators, random_state=0)
    selector.fit(_encode_as_array(dataset.X), dataset.y)
    return _make_selection(selector.support_, selector.ranking_)


def select_with_ipss(dataset: Dataset) -> Selection:
    """Run integrated path stability selection with its default, gradient boosting."""
    result = ipss(_encode_as_array(dataset.X), dataset.y, target_fdr=TARGET_FDR)
    indices = range(dataset.X.shape[1])
    efp_scores = np.array([result["efp_scores"].get(index, np.inf) for index in indices])
    return _make_selection(np.isin(indices, result["selected_features"]), efp_scores)


def select_with_abess(dataset: Dataset) -> Selection:
    """Run best subset selection for a linear model, for regression or binary classification."""
    X = StandardScaler().fit_transform(_encode_as_array(dataset.X))
    model = abess.LogisticRegression() if dataset.is_classification else abess.LinearRegression()
    coef = model.fit(X, dataset.y).coef_
    return _make_selection(coef != 0, -np.abs(coef))


def select_with_f_test(dataset: Dataset) -> Selection:
    """Run univariate F-tests with the Benjamini-Hochberg correction."""
    score_function = f_classif if dataset.is_classification else f_regression
    selector = SelectFdr(score_function, alpha=TARGET_FDR)
    selector.fit(_encode_as_array(dataset.X), dataset.y)
    return _make_selection(selector.get_support(), selector.pvalues_)


def select_with_rfecv(dataset: Dataset, estimator: BaseEstimator) -> Selection:
    """Run scikit-learn's `RFECV`, which removes 10% of the features per step."""
    X = _encode_as_array(dataset.X)
    selector = RFECV(estimator, step=0.1, cv=make_splits(dataset), scoring=_get_scoring(dataset))
    selector.fit(X, dataset.y)

    def get_top_indices(n_features: int) -> np.ndarray:
        rfe = RFE(estimator, n_features_to_select=n_features, step=0.1)
        return rfe.fit(X, dataset.y).get_support(indices=True)

    return Selection(selector.support_, get_top_indices)


def select_with_shap_rfecv(dataset: Dataset, estimator: BaseEstimator) -> Selection:
    """Run probatus's `ShapRFECV`, which removes 20% of the remaining features per step."""
    X = _encode_as_frame(dataset.X)
    selector = ShapRFECV(
        estimator, step=0.2, cv=make_splits(dataset), scoring=_get_scoring(dataset), n_jobs=1
    )
    selector.fit(X, pd.Series(dataset.y), check_additivity=False)
    support = X.columns.isin(selector.get_reduced_features_set("best"))

    reversed_steps = selector.report_df[::-1]
    remaining_names = reversed_steps["features_set"].iloc[0]
    eliminated_names = reversed_steps["eliminated_features"].iloc[1:].sum()
    ranked_names = [*remaining_names, *eliminated_names]

    def get_top_indices(n_features: int) -> np.ndarray:
        return X.columns.get_indexer(ranked_names[:n_features])

    return Selection(support, get_top_indices)


def select_with_shuffling(dataset: Dataset, estimator: BaseEstimator) -> Selection:
    """Run Feature-engine's `SelectByShuffling`."""
    selector = SelectByShuffling(
        estimator, scoring=_get_scoring(dataset), cv=make_splits(dataset), random_state=0
    )
    selector.fit(_encode_as_frame(dataset.X), dataset.y)
    importances = np.array(list(selector.performance_drifts_.values()))
    return _make_selection(selector.get_support(), -importances)


def select_with_permutation_importance(dataset: Dataset, estimator: BaseEstimator) -> Selection:
    """Select the features whose `permutation_importance`, summed over the folds, is positive."""
    X = _encode_as_array(dataset.X)
    y = dataset.y
    importances = np.zeros(X.shape[1])
    for train, test in make_splits(dataset):
        estimator.fit(X[train], y[train])
        result = permutation_importance(
            estimator, X[test], y[test], scoring=_get_scoring(dataset), n_repeats=10, random_state=0
        )
        importances += result.importances_mean
    return _make_selection(importances > 0, -importances)


def select_with_lasso(dataset: Dataset) -> Selection:
    """Select the features with a nonzero coefficient in a cross-validated lasso.

    Categorical features and class labels are one-hot encoded.
    """
    if dataset.is_classification:
        y = pd.get_dummies(dataset.y, dtype=float).to_numpy()
        if y.shape[1] == 2:
            y = y[:, 1]
    else:
        y = dataset.y
    encoded_features = [pd.get_dummies(dataset.X[[name]], dtype=float) for name in dataset.X]
    X = StandardScaler().fit_transform(pd.concat(encoded_features, axis=1).astype(float))

    lasso_class = LassoCV if y.ndim == 1 else MultiTaskLassoCV
    lasso = lasso_class(alphas=30, cv=make_splits(dataset)).fit(np.nan_to_num(X), y)

    column_norms = np.abs(np.atleast_2d(lasso.coef_)).sum(axis=0)
    n_columns_per_feature = [frame.shape[1] for frame in encoded_features]
    feature_indices = np.repeat(range(len(encoded_features)), n_columns_per_feature)
    feature_norms = np.bincount(feature_indices, weights=column_norms)
    return _make_selection(feature_norms > 0, -feature_norms)


def select_with_mrmr(dataset: Dataset) -> Selection:
    """Run mRMR with the F statistic divided by the mean correlation as the criterion.

    mRMR has no stopping rule, so the selection has `N_MRMR_FEATURES` features.
    """
    X = _encode_as_frame(dataset.X)
    X_nonconstant = X.loc[:, X.std() > 0]

    def get_top_indices(n_features: int) -> np.ndarray:
        selector = MRMR(
            method="FCQ",
            max_features=min(n_features, X_nonconstant.shape[1] - 1),
            regression=not dataset.is_classification,
        )
        selector.fit(X_nonconstant, dataset.y)
        return X.columns.get_indexer(selector.get_feature_names_out())

    support = np.isin(range(X.shape[1]), get_top_indices(N_MRMR_FEATURES))
    return Selection(support, get_top_indices)


def make_lightgbm(dataset: Dataset, **params: object) -> LGBMModel:
    """Create a single-threaded LightGBM estimator with 100 trees and gain importances."""
    estimator_class = LGBMClassifier if dataset.is_classification else LGBMRegressor
    return estimator_class(
        n_estimators=100, importance_type="gain", n_jobs=1, random_state=0, verbose=-1, **params
    )


def make_matched_lightgbm(dataset: Dataset) -> LGBMModel:
    """Create a LightGBM estimator with the hyperparameters of the trees in permsel's default model.

    The number of trees is the one at which those stop early on `dataset`.
    """
    # The public API does not expose the default model. The private modules are imported here, so
    # that all other selectors also run with versions of permsel that have a different layout.
    from permsel._data.samples.dataset import make_dataset
    from permsel._data.splits.folds import make_folds
    from permsel._data.tables.containers import as_table
    from permsel._training.base import ThreadAllocation
    from permsel._training.default.binning import N_QUANTILE_BINS
    from permsel._training.default.boosting import scale_step
    from permsel._training.default.hyperparameters import (
        compute_learning_rate_factor,
        make_tree_params,
    )
    from permsel._training.default.trainer import DefaultTrainer

    task = "classification" if dataset.is_classification else "regression"
    training_data = make_dataset(as_table(dataset.X), dataset.y, None, dataset.groups, task)
    trainer = DefaultTrainer(training_data, keeps_original_table=False).prepare_inputs(n_threads=1)
    folds = make_folds(5, training_data, 0)
    fit_options = trainer.plan_fits(
        folds, {}, lambda indices: ([trainer] * len(indices), ThreadAllocation(1, 1))
    )
    (schedule,) = fit_options[0]["schedules"]

    n_train_rows = len(folds[0].train)
    params = make_tree_params(n_train_rows, dataset.X.shape[1])
    factor = compute_learning_rate_factor(n_train_rows, is_coarse=False)
    trees_per_step, params["learning_rate"] = scale_step(params, factor)
    estimator = make_lightgbm(dataset, max_bin=N_QUANTILE_BINS, **params)
    return estimator.set_params(n_estimators=schedule.n_boosting_steps * trees_per_step)


def make_random_forest(dataset: Dataset) -> RandomForestClassifier | RandomForestRegressor:
    """Create the forest of Boruta's README. A regressor samples features, as in the R package."""
    if dataset.is_classification:
        return RandomForestClassifier(class_weight="balanced", max_depth=5)
    return RandomForestRegressor(max_depth=5, max_features="sqrt")


PEERS = {
    "boruta": Peer(select_with_boruta, partial(make_lightgbm, max_depth=5)),
    "boruta_matched": Peer(select_with_boruta, make_matched_lightgbm),
    "boruta_forest": Peer(
        partial(select_with_boruta, include_tentative=True, n_estimators="auto"), make_random_forest
    ),
    "greedy_boruta": Peer(select_with_greedy_boruta, partial(make_lightgbm, max_depth=5)),
    "greedy_boruta_matched": Peer(select_with_greedy_boruta, make_matched_lightgbm),
    "ipss": Peer(select_with_ipss),
    "abess": Peer(select_with_abess),
    "select_fdr": Peer(select_with_f_test),
    "rfecv": Peer(select_with_rfecv, make_lightgbm),
    "rfecv_matched": Peer(select_with_rfecv, make_matched_lightgbm),
    "shap_rfecv": Peer(select_with_shap_rfecv, make_lightgbm),
    "shap_rfecv_matched": Peer(select_with_shap_rfecv, make_matched_lightgbm),
    "shuffling": Peer(select_with_shuffling, make_lightgbm),
    "shuffling_matched": Peer(select_with_shuffling, make_matched_lightgbm),
    "permutation_loop": Peer(select_with_permutation_importance, make_lightgbm),
    "permutation_loop_matched": Peer(select_with_permutation_importance, make_matched_lightgbm),
    "mrmr": Peer(select_with_mrmr),
    "lasso": Peer(select_with_lasso),
}
