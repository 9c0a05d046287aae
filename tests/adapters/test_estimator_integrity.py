"""Test that fast paths and patched clones change neither the results nor the user's objects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import (
    collect_outputs,
    compute_brute_force_importances,
    fit_selector,
    fit_with_holdout,
    make_data,
)
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from skrub import tabular_pipeline
from xgboost import XGBClassifier, XGBRegressor

from permsel import PermutationSelector, measure_importance
from permsel._predictors import unwrap

LIGHTGBM_PARAMS = {"n_estimators": 30, "num_leaves": 6, "verbose": -1}
CATBOOST_PARAMS = {"iterations": 15, "depth": 3, "verbose": 0, "allow_writing_files": False}

EARLY_STOPPING_MODELS = {
    "booster": LGBMClassifier(early_stopping_round=3, **LIGHTGBM_PARAMS),
    "search": GridSearchCV(LGBMClassifier(**LIGHTGBM_PARAMS), {"early_stopping_round": [3]}, cv=2),
    "meta_estimator": FixedThresholdClassifier(
        XGBClassifier(n_estimators=9, early_stopping_rounds=3), threshold=0.2
    ),
    "resampler": make_resampling_pipeline(
        RandomUnderSampler(), LGBMClassifier(early_stopping_round=3, **LIGHTGBM_PARAMS)
    ),
}


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]], ids=["integers", "strings"])
@pytest.mark.parametrize("model", EARLY_STOPPING_MODELS.values(), ids=EARLY_STOPPING_MODELS)
def test_early_stopping_label_invariance(model, labels):
    X, y = make_data(task="binary")
    expected = collect_outputs(fit_selector(X, y, model, cv=2, rescue=False))
    selector = fit_selector(X, np.array(labels)[y], model, cv=2, rescue=False)
    np.testing.assert_array_equal(collect_outputs(selector), expected)
    assert selector.support_[0]


def test_xgboost_recoded_labels_use_meta_estimator_predict():
    X, y = make_data(task="binary")
    model = FixedThresholdClassifier(XGBClassifier(n_estimators=5), threshold=0.2)
    selector = fit_selector(X, y + 1, model, cv=KFold(2), scoring="accuracy", rescue=False)
    np.testing.assert_allclose(selector.cv_scores_, cross_val_score(model, X, y, cv=KFold(2)))


def test_clone_catboost_with_list_parameter():
    X, y = make_data(n_categories=4)
    selector = PermutationSelector(CatBoostRegressor(cat_features=["x2"], **CATBOOST_PARAMS), cv=2)
    assert clone(selector).fit(X, y).support_[:3].all()
    assert "__sklearn_clone__" not in vars(selector.estimator)


def test_unparsable_model_falls_back_to_predict():
    X, y = make_data(task="binary")
    text = np.where(X[:, 2] > 0, "good and nice", "bad and poor")
    X = pd.DataFrame({"a": X[:, 0], "text": text})
    model = CatBoostClassifier(text_features=["text"], **CATBOOST_PARAMS)
    model, X, y = fit_with_holdout(model, X, y, n_test_samples=100)
    assert measure_importance(model, X, y).importances_mean[0] > 0


def halve_in_place(X):
    X /= 2
    return X


@pytest.mark.parametrize("container", [np.array, pd.DataFrame], ids=["array", "dataframe"])
def test_in_place_transformer(regression_data, container):
    X_original, y = regression_data
    X = container(X_original)
    copying_model = make_pipeline(FunctionTransformer(lambda X: X / 2), Ridge())
    in_place_model = make_pipeline(FunctionTransformer(halve_in_place), Ridge())
    np.testing.assert_array_equal(
        collect_outputs(fit_selector(X, y, in_place_model)),
        collect_outputs(fit_selector(X, y, copying_model)),
    )
    measure_importance(in_place_model.fit(X.copy(), y), X, y)
    np.testing.assert_array_equal(X, X_original)


def test_column_transformer_reordered_columns(regression_data):
    X, y = regression_data
    X = pd.DataFrame(X, columns=list("abcdefgh"))
    model = make_pipeline(make_column_transformer((StandardScaler(), list(X))), Ridge())
    model, X, y = fit_with_holdout(model, X, y)
    X = X[list("hbcdefga")]
    result = measure_importance(model, X, y, method="exact")
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-9
    )


@pytest.mark.parametrize("swapped_columns", [[0, 1], [2, 6], [5, 7]], ids=str)
def test_predictor_validation_detects_swapped_columns(
    regression_data, swapped_columns, monkeypatch
):
    source_columns = np.arange(8)
    source_columns[swapped_columns] = swapped_columns[::-1]
    monkeypatch.setattr(unwrap, "trace_source_columns", lambda *_: source_columns)
    model, X, y = fit_with_holdout(make_pipeline(StandardScaler(), Ridge()), *regression_data)
    result = measure_importance(model, X, y, n_repeats=40)
    assert result.method == "sampled"
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-9
    )


@pytest.mark.parametrize("scales_target", [False, True], ids=["raw_target", "scaled_target"])
def test_float32_model_large_target_offset(regression_data, scales_target):
    X, y = regression_data
    model = XGBRegressor(n_estimators=30, learning_rate=0.1, max_depth=3)
    if scales_target:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    model, X, y = fit_with_holdout(model, X, y + 5e6)
    result = measure_importance(model, X, y, n_repeats=40)

    def score_in_float64(model, X, y, sample_weight):
        """scikit-learn 1.10 would round y to the float32 of the predictions."""
        return -np.average((y - model.predict(X)) ** 2, weights=sample_weight)

    expected = compute_brute_force_importances(model, X, y, score_in_float64)
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-6)


def test_log_loss_clipping_matches_sklearn(regression_data):
    X, _ = regression_data
    y = X[:, 0] > 0
    X[:, 0] += 9 * y  # Separate the classes, so that the probabilities round to 0 and 1.
    model, X, y = fit_with_holdout(GaussianNB(), X.astype(np.float32), y)
    result = measure_importance(model, X, y, n_repeats=40)
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(6))
def test_forest_tied_votes_match_predict(seed):
    """Check probabilities that tie up to rounding error, for which `predict` decides the label."""
    model = ExtraTreesClassifier(n_estimators=4, min_samples_leaf=2, random_state=seed)
    model, X, y = fit_with_holdout(model, *make_data(seed=seed, task="binary"))
    result = measure_importance(model, X, y, scoring="accuracy", n_repeats=40)
    expected = compute_brute_force_importances(model, X, y, scoring="accuracy")
    np.testing.assert_allclose(result.importances_mean, expected, atol=1e-12)


META_ESTIMATORS = {
    "halving_search": (
        "regression",
        HalvingGridSearchCV(HistGradientBoostingRegressor(max_iter=3), {"max_depth": [1, 2]}, cv=2),
    ),
    "target_encoder": ("regression", make_pipeline(TargetEncoder(), Ridge())),
    "skrub_linear": ("regression", tabular_pipeline(Ridge())),
    "skrub_boosting": ("regression", tabular_pipeline(HistGradientBoostingRegressor(max_iter=5))),
    "multiclass_target_encoder": (
        "multiclass",
        make_pipeline(
            make_column_transformer((TargetEncoder(), ["x2", "x1"]), remainder="passthrough"),
            LGBMClassifier(**LIGHTGBM_PARAMS),
        ),
    ),
    "resampler": (
        "binary",
        make_resampling_pipeline(RandomUnderSampler(), LGBMClassifier(**LIGHTGBM_PARAMS)),
    ),
}


@pytest.mark.parametrize(("task", "model"), META_ESTIMATORS.values(), ids=META_ESTIMATORS)
@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_meta_estimator_exact_importance(task, model):
    X, y = make_data(task=task, n_categories=5)
    model, X, y = fit_with_holdout(clone(model), X.round(1), y)
    expected = compute_brute_force_importances(model, X, y)
    for estimator in (model, FrozenEstimator(model)):
        result = measure_importance(estimator, X, y, method="exact")
        np.testing.assert_allclose(result.importances_mean, expected, atol=1e-5)


def test_frozen_estimator_not_modified(regression_data):
    X, y = regression_data
    model = LGBMRegressor(**LIGHTGBM_PARAMS).fit(X, y)
    original_attributes = dict(vars(model))
    assert fit_selector(X, y, FrozenEstimator(model), rescue=False).method_ == "exact"
    assert vars(model) == original_attributes


def test_grid_candidate_estimators_seeded(regression_data):
    X, y = regression_data
    forest = RandomForestRegressor(n_estimators=3)
    search = GridSearchCV(Pipeline([("model", Ridge())]), {"model": [forest]}, cv=2)
    first_selector = fit_selector(X, y, search, cv=2, rescue=False)
    second_selector = fit_selector(X, y, search, cv=2, rescue=False)
    np.testing.assert_array_equal(collect_outputs(first_selector), collect_outputs(second_selector))
    assert forest.random_state is None


def test_per_column_parameter_alias_in_grid():
    X, y = make_data(n_features=6)
    X = np.column_stack([X[:, 5], np.abs(X[:, 1]), X[:, :4]])
    constraints = [-1, 0, 1, 1, 1, 0]
    model = LGBMRegressor(monotone_constraints=constraints, **LIGHTGBM_PARAMS)
    expected = collect_outputs(fit_selector(X, y, model, cv=2))
    search = GridSearchCV(LGBMRegressor(**LIGHTGBM_PARAMS), {"mc": [constraints]}, cv=2)
    np.testing.assert_array_equal(collect_outputs(fit_selector(X, y, search, cv=2)), expected)


def test_n_neighbors_exceeds_inner_fold_size(regression_data):
    X, y = regression_data
    assert fit_selector(X, y, KNeighborsRegressor(n_neighbors=200, weights="distance")).support_[0]


def test_routing_estimator_declines_sample_weight(regression_data):
    X, y = regression_data
    cv = KFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        selector = PermutationSelector(Ridge().set_fit_request(sample_weight=False), cv=cv)
        selector.fit(X, y, sample_weight=np.exp(X[:, 0]))
        y_pred = np.concatenate(selector.oof_predictions_)
    np.testing.assert_allclose(y_pred, cross_val_predict(Ridge(), X, y, cv=cv))


def test_routing_inner_splitter_receives_groups(regression_data):
    X, y = regression_data
    with sklearn.config_context(enable_metadata_routing=True):
        selector = PermutationSelector(LassoCV(cv=GroupKFold(2), alphas=3), cv=2)
        assert selector.fit(X, y, groups=np.arange(len(y)) // 3).support_[:3].all()


def test_routing_unsupported_estimator_receives_sample_weight(regression_data):
    X, y = regression_data
    sample_weight = np.exp(X[:, 0])
    selector = PermutationSelector(CatBoostRegressor(**CATBOOST_PARAMS), cv=2)
    expected = collect_outputs(selector.fit(X, y, sample_weight=sample_weight))
    with sklearn.config_context(enable_metadata_routing=True):
        selector.fit(X, y, sample_weight=sample_weight)
        np.testing.assert_array_equal(collect_outputs(selector), expected)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda X: X.convert_dtypes(dtype_backend="pyarrow"), id="pandas_pyarrow"),
        pytest.param(lambda X: pl.from_pandas(X).cast({"x1": pl.Int128}), id="polars_int128"),
    ],
)
def test_lightgbm_unsupported_dtypes(regression_data, convert):
    X, y = regression_data
    X = pd.DataFrame(X).add_prefix("x")
    model = LGBMRegressor(**LIGHTGBM_PARAMS)
    np.testing.assert_array_equal(
        collect_outputs(fit_selector(convert(X), y, model)),
        collect_outputs(fit_selector(X, y, model)),
    )


def test_xgboost_valid_column_names_preserved(regression_data):
    X, y = regression_data
    X = pd.DataFrame(X).add_prefix("geo:")  # LightGBM rejects the colon, but XGBoost does not.
    model = XGBRegressor(n_estimators=5, monotone_constraints={"geo:0": 1})
    assert fit_selector(X, y, model).support_[0]


def test_refit_on_all_rows_input_not_modified(regression_data):
    X, y = regression_data
    X_shifted = pd.DataFrame(X + 5)
    fit_selector(X_shifted, y, make_pipeline(StandardScaler(copy=False), Ridge()))
    np.testing.assert_array_equal(X_shifted, X + 5)
