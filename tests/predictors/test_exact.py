"""Compare exact importance with brute force, which calls the model on all pairs of rows."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import (
    BlackBoxEstimator,
    assert_predictor_matches_reference,
    compute_brute_force_importances,
    fit_with_holdout,
    make_all_row_pairs,
    make_data,
)
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor, XGBRFRegressor

from permsel import measure_importance
from permsel._predictors.trees import parse_lightgbm

LGBM_PARAMS = {"n_estimators": 8, "min_child_samples": 4, "verbose": -1, "n_jobs": 1}
LGBM_CATEGORICAL_PARAMS = {"min_data_per_group": 2, "cat_smooth": 1, "min_data_in_bin": 1}
XGB_PARAMS = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}
CATBOOST_PARAMS = {
    "iterations": 8,
    "depth": 3,
    "verbose": 0,
    "allow_writing_files": False,
    "thread_count": 1,
}
ENSEMBLE_PARAMS = {"n_estimators": 6, "random_state": 0}
FLOAT64_ATOL = 1e-9
FLOAT32_ATOL = 1e-5  # XGBoost sums its leaves in float32

RANDOM_LIGHTGBM_SEEDS = {
    "regression": range(0, 36, 3),
    "binary": range(1, 36, 3),
    "multiclass": range(2, 36, 3),
}

# Maps a test ID to a task and a model.
TREE_MODELS = {
    "lightgbm_poisson": ("positive", LGBMRegressor(objective="poisson", **LGBM_PARAMS)),
    "lightgbm_tweedie": ("positive", LGBMRegressor(objective="tweedie", **LGBM_PARAMS)),
    "lightgbm_sqrt": ("positive", LGBMRegressor(reg_sqrt=True, **LGBM_PARAMS)),
    "lightgbm_quantile": ("regression", LGBMRegressor(objective="quantile", **LGBM_PARAMS)),
    "lightgbm_dart": ("regression", LGBMRegressor(boosting_type="dart", **LGBM_PARAMS)),
    "lightgbm_nan_as_zero": ("regression", LGBMRegressor(use_missing=False, **LGBM_PARAMS)),
    "lightgbm_forest": (
        "binary",
        LGBMClassifier(boosting_type="rf", subsample=0.7, subsample_freq=1, **LGBM_PARAMS),
    ),
    "lightgbm_sigmoid": ("binary", LGBMClassifier(sigmoid=0.7, **LGBM_PARAMS)),
    "xgboost_regression": ("regression", XGBRegressor(**XGB_PARAMS)),
    "xgboost_dart": ("regression", XGBRegressor(booster="dart", rate_drop=0.5, **XGB_PARAMS)),
    "xgboost_pruned": ("regression", XGBRegressor(tree_method="exact", gamma=5, **XGB_PARAMS)),
    "xgboost_forest": ("regression", XGBRFRegressor(**XGB_PARAMS)),
    "xgboost_gamma": ("positive", XGBRegressor(objective="reg:gamma", **XGB_PARAMS)),
    "xgboost_binary": ("binary", XGBClassifier(**XGB_PARAMS)),
    "xgboost_multiclass": ("multiclass", XGBClassifier(**XGB_PARAMS)),
    "xgboost_vector_leaves": (
        "multiclass",
        XGBClassifier(multi_strategy="multi_output_tree", **XGB_PARAMS),
    ),
    "catboost_regression": ("regression", CatBoostRegressor(**CATBOOST_PARAMS)),
    "catboost_poisson": (
        "positive",
        CatBoostRegressor(loss_function="Poisson", nan_mode="Max", **CATBOOST_PARAMS),
    ),
    "catboost_binary": ("binary", CatBoostClassifier(**CATBOOST_PARAMS)),
    "catboost_focal": (
        "binary",
        CatBoostClassifier(loss_function="Focal:focal_alpha=0.3;focal_gamma=2", **CATBOOST_PARAMS),
    ),
    "catboost_multiclass": ("multiclass", CatBoostClassifier(**CATBOOST_PARAMS)),
    "hist_regression": ("regression", HistGradientBoostingRegressor(max_iter=6)),
    "hist_poisson": ("positive", HistGradientBoostingRegressor(max_iter=6, loss="poisson")),
    "hist_binary": ("binary", HistGradientBoostingClassifier(max_iter=6)),
    "hist_multiclass": ("multiclass", HistGradientBoostingClassifier(max_iter=6)),
    "forest_regression": ("regression", RandomForestRegressor(**ENSEMBLE_PARAMS)),
    "forest_binary": ("binary", RandomForestClassifier(**ENSEMBLE_PARAMS)),
    "extra_trees_multiclass": ("multiclass", ExtraTreesClassifier(**ENSEMBLE_PARAMS)),
    "tree_regression": ("regression", DecisionTreeRegressor(random_state=0)),
    "tree_multiclass": ("multiclass", DecisionTreeClassifier(max_depth=4, random_state=0)),
}
NAN_REJECTING_TREE_MODELS = {
    "xgboost_missing_marker": ("regression", XGBRegressor(missing=1.0, **XGB_PARAMS)),
    "boosting_huber": ("regression", GradientBoostingRegressor(loss="huber", **ENSEMBLE_PARAMS)),
    "boosting_zero_init": ("regression", GradientBoostingRegressor(init="zero", **ENSEMBLE_PARAMS)),
    "boosting_binary": ("binary", GradientBoostingClassifier(**ENSEMBLE_PARAMS)),
    "boosting_exponential": (
        "binary",
        GradientBoostingClassifier(loss="exponential", **ENSEMBLE_PARAMS),
    ),
    "boosting_multiclass": ("multiclass", GradientBoostingClassifier(**ENSEMBLE_PARAMS)),
}


class ClippedRegressor(LGBMRegressor):
    """Override `predict`, so that the trees alone do not determine the predictions."""

    def predict(self, X):
        return np.minimum(super().predict(X), 100)


def assert_exact_importances(
    model, X, y, *, scoring=None, sample_weight=None, feature_groups=None, atol=FLOAT64_ATOL
):
    if scoring is None and not is_classifier(model):
        scoring = "neg_mean_squared_error"
    result = measure_importance(
        model,
        X,
        y,
        method="exact",
        scoring=scoring,
        sample_weight=sample_weight,
        feature_groups=feature_groups,
    )
    expected = compute_brute_force_importances(model, X, y, scoring, sample_weight, feature_groups)
    assert result.method == "exact"
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(result.importances_mean, expected, rtol=0, atol=atol)


def get_atol(model):
    return FLOAT32_ATOL if isinstance(model, XGBClassifier | XGBRegressor) else FLOAT64_ATOL


def get_class_name(value):
    return type(value).__name__


@pytest.mark.parametrize(
    ("task", "seed"),
    [(task, seed) for task, seeds in RANDOM_LIGHTGBM_SEEDS.items() for seed in seeds],
)
def test_exact_random_lightgbm(task, seed):
    rng = np.random.default_rng(seed)
    X, y = make_data(
        seed=seed,
        task=task,
        n_samples=500,
        missing_fraction=rng.choice([0, 0.2]),
        n_categories=rng.choice([0, 3, 90]),
    )
    model_class = LGBMRegressor if task == "regression" else LGBMClassifier
    model = model_class(
        num_leaves=rng.integers(2, 40),
        zero_as_missing=bool(rng.random() < 0.3),
        **LGBM_PARAMS,
        **LGBM_CATEGORICAL_PARAMS,
    )
    n_test = rng.integers(30, 150)
    sample_weight = rng.exponential(size=n_test) if rng.random() < 0.5 else None
    feature_groups = {"g": [1, 2]} if rng.random() < 0.4 else None
    model, X_test, y_test = fit_with_holdout(model, X, y, n_test_samples=n_test)

    assert_exact_importances(
        model, X_test, y_test, sample_weight=sample_weight, feature_groups=feature_groups
    )


@pytest.mark.parametrize(
    ("task", "scoring"),
    [
        ("regression", "neg_root_mean_squared_error"),
        ("regression", "r2"),
        ("regression", "neg_mean_absolute_error"),
        pytest.param(
            "regression",
            make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False),
            id="regression-pinball_loss",
        ),
        ("positive", "neg_mean_poisson_deviance"),
        ("positive", "neg_mean_gamma_deviance"),
        pytest.param(
            "positive",
            make_scorer(mean_tweedie_deviance, power=1.5, greater_is_better=False),
            id="positive-tweedie_deviance",
        ),
        ("binary", "neg_brier_score"),
        ("binary", "accuracy"),
        ("multiclass", "neg_brier_score"),
        ("multiclass", "accuracy"),
    ],
)
def test_exact_decomposable_metrics(task, scoring):
    model_class = LGBMClassifier if task in ("binary", "multiclass") else LGBMRegressor
    model, X, y = fit_with_holdout(model_class(**LGBM_PARAMS), *make_data(seed=1, task=task))

    assert_exact_importances(model, X, y, scoring=scoring, sample_weight=np.linspace(0.1, 3, 40))


@pytest.mark.parametrize(("task", "model"), TREE_MODELS.values(), ids=TREE_MODELS)
def test_exact_tree_models_with_nan(task, model):
    model, X, y = fit_with_holdout(
        clone(model), *make_data(seed=2, task=task, missing_fraction=0.1)
    )

    assert_exact_importances(model, X, y, atol=get_atol(model))


@pytest.mark.parametrize(
    ("task", "model"), NAN_REJECTING_TREE_MODELS.values(), ids=NAN_REJECTING_TREE_MODELS
)
def test_exact_tree_models_without_nan(task, model):
    model, X, y = fit_with_holdout(clone(model), *make_data(seed=2, task=task))

    assert_exact_importances(model, X, y, atol=get_atol(model))


def test_exact_forest_tied_votes():
    model = RandomForestClassifier(**ENSEMBLE_PARAMS)
    model, X, y = fit_with_holdout(model, *make_data(seed=3, task="binary"))

    assert_exact_importances(model, X, y, scoring="accuracy")


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(**LGBM_PARAMS, **LGBM_CATEGORICAL_PARAMS),
        XGBRegressor(enable_categorical=True, **XGB_PARAMS),
        HistGradientBoostingRegressor(max_iter=6),
    ],
    ids=get_class_name,
)
@pytest.mark.parametrize("is_ordered", [False, True], ids=["unordered", "ordered"])
def test_exact_unseen_and_reordered_categories(model, is_ordered):
    X, y = make_data(seed=4, missing_fraction=0.1, n_categories=8)
    categories = X["x2"].cat.categories
    X["x2"] = X["x2"].cat.set_categories(categories, ordered=is_ordered)
    is_train = X.index >= 40
    X.loc[is_train & (X["x2"] == "c003"), "x2"] = "c004"
    model, X_test, y_test = fit_with_holdout(clone(model), X, y)
    X_test = X_test.assign(x2=X_test["x2"].cat.reorder_categories(categories[::-1]))

    assert_exact_importances(model, X_test, y_test, atol=get_atol(model))


def test_exact_xgboost_numeric_and_string_categories():
    X, y = make_data(seed=4, n_categories=8)
    X["x1"] = pd.Categorical(10 * X["x1"].astype(int))
    X["x4"] = pd.Categorical(np.where(X["x0"] > 0, "high", "low"))
    model, X_test, y_test = fit_with_holdout(
        XGBRegressor(enable_categorical=True, **XGB_PARAMS), X, y
    )

    assert_exact_importances(model, X_test, y_test, atol=FLOAT32_ATOL)


@pytest.mark.filterwarnings("ignore:.*old encoding for string category names")
def test_exact_xgboost_legacy_category_encoding():
    model = XGBRegressor(enable_categorical=True, **XGB_PARAMS)
    model, X, y = fit_with_holdout(model, *make_data(seed=4, n_categories=8))
    # Before version 3.5, XGBoost saved the names of categories as int8 under the key "values".
    document = model.get_booster().save_raw("ubj")
    legacy_document = document.replace(b"\x0autf8_bytes[$U", b"\x06values[$i")
    assert legacy_document != document
    loaded_model = XGBRegressor(enable_categorical=True)
    loaded_model.load_model(legacy_document)

    assert_exact_importances(loaded_model, X, y, atol=FLOAT32_ATOL)


@pytest.mark.filterwarnings("ignore:The argument .eval_set")
def test_exact_early_stopping():
    X, y = make_data(seed=5)
    eval_set = [(X[40:80], y[40:80])]
    overfitting_params = {"n_estimators": 200, "learning_rate": 0.7}
    lightgbm_model = LGBMRegressor(**LGBM_PARAMS | overfitting_params, early_stopping_round=5)
    lightgbm_model.fit(X[80:], y[80:], eval_set=eval_set)
    xgboost_model = XGBRegressor(**XGB_PARAMS | overfitting_params, early_stopping_rounds=5)
    xgboost_model.fit(X[80:], y[80:], eval_set=eval_set, verbose=False)
    assert lightgbm_model.best_iteration_ < 100
    assert xgboost_model.best_iteration < 100

    assert_exact_importances(lightgbm_model, X[:40], y[:40])
    assert_exact_importances(xgboost_model, X[:40], y[:40], atol=FLOAT32_ATOL)


def test_exact_nonfinite_values_only_in_test_rows():
    X, y = make_data(seed=6)
    X[:10, 0] = np.nan
    X[10:14, 1] = np.inf
    X[14:18, 2] = -np.inf

    assert_exact_importances(*fit_with_holdout(LGBMRegressor(**LGBM_PARAMS), X, y))


@pytest.mark.parametrize(
    "model",
    [LGBMRegressor(**LGBM_PARAMS), ExtraTreesRegressor(**ENSEMBLE_PARAMS)],
    ids=get_class_name,
)
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_exact_input_rounding(model, dtype):
    X, y = make_data(seed=7)
    X = (X * 20 + 2**26).astype(dtype)  # beyond the integers that float32 represents exactly

    assert_exact_importances(*fit_with_holdout(model, X, y))


@pytest.mark.parametrize(
    "model", [LGBMRegressor(**LGBM_PARAMS), XGBRegressor(**XGB_PARAMS), Ridge()], ids=get_class_name
)
def test_exact_sparse_input(model):
    X, y = make_data(seed=8)
    X = sparse.csr_matrix(X * (np.abs(X) > 0.7))

    assert_exact_importances(*fit_with_holdout(model, X, y), atol=FLOAT32_ATOL)


@pytest.mark.parametrize(
    "model", [Ridge(), RandomForestRegressor(**ENSEMBLE_PARAMS)], ids=get_class_name
)
def test_exact_multioutput_with_weights_and_groups(model):
    X, y = make_data(seed=9)
    model, X_test, y_test = fit_with_holdout(
        model, X, np.column_stack([y, X[:, 3] - y]), n_test_samples=100
    )

    assert_exact_importances(
        model, X_test, y_test, sample_weight=np.linspace(1, 4, 100), feature_groups={"g": [0, 3]}
    )


@pytest.mark.parametrize("model", [Ridge(), LGBMRegressor(**LGBM_PARAMS)], ids=get_class_name)
@pytest.mark.parametrize(
    "encoder",
    [
        pytest.param(OneHotEncoder(drop="first", max_categories=4), id="one_hot_infrequent"),
        pytest.param(OneHotEncoder(), id="one_hot"),
        pytest.param(OrdinalEncoder(encoded_missing_value=-1), id="ordinal"),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping features", "ignore:X does not have valid")
def test_exact_columnwise_pipeline(encoder, model):
    X, y = make_data(seed=10, missing_fraction=0.1, n_categories=6)
    X["x3"] = np.nan
    numeric_steps = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    preprocessor = make_column_transformer((encoder, ["x2"]), remainder=numeric_steps)

    assert_exact_importances(*fit_with_holdout(make_pipeline(preprocessor, model), X, y))


def test_exact_grid_search():
    search = GridSearchCV(DecisionTreeRegressor(), param_grid={"max_depth": [1, 4]})

    assert_exact_importances(*fit_with_holdout(search, *make_data(seed=11)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        pytest.param(SVR(), "only trees and linear models", id="kernel_machine"),
        pytest.param(
            ClippedRegressor(**LGBM_PARAMS),
            "ClippedRegressor is not a supported tree ensemble or linear model",
            id="overridden_predict",
        ),
        pytest.param(
            make_pipeline(Normalizer(), Ridge()),
            "Pipeline is not a supported tree ensemble or linear model",
            id="rowwise_transformer",
        ),
        pytest.param(
            LGBMRegressor(linear_tree=True, **LGBM_PARAMS), "linear models", id="linear_leaves"
        ),
        pytest.param(XGBRegressor(booster="gblinear"), "linear booster", id="linear_booster"),
        pytest.param(
            CatBoostRegressor(grow_policy="Depthwise", **CATBOOST_PARAMS),
            "not symmetric",
            id="asymmetric_trees",
        ),
        pytest.param(
            GradientBoostingRegressor(init=Ridge(), **ENSEMBLE_PARAMS),
            r"init=Ridge\(\) is a custom initial estimator",
            id="custom_init",
        ),
        pytest.param(PoissonRegressor(), "closed form", id="log_link"),
    ],
)
def test_exact_unsupported_model(model, message):
    model, X, y = fit_with_holdout(model, *make_data(seed=12, task="positive"))

    with pytest.raises(ValueError, match=message):
        measure_importance(model, X, y, method="exact")

    result = measure_importance(model, X, y, scoring="neg_mean_squared_error", n_repeats=40)
    assert result.method == "sampled"
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-5
    )


def test_auto_method_incorrect_parser(monkeypatch):
    model, X, y = fit_with_holdout(LGBMRegressor(**LGBM_PARAMS), *make_data(seed=13))
    monkeypatch.setattr(parse_lightgbm, "_parse_link", lambda objective: np.tanh)

    assert measure_importance(model, X, y).method == "sampled"


@pytest.mark.parametrize("model", [LGBMRegressor(**LGBM_PARAMS), Ridge()], ids=get_class_name)
@pytest.mark.parametrize("n_clusters", [200, 7])
def test_exact_clustered_standard_error(model, n_clusters):
    n_test = 200
    model, X, y = fit_with_holdout(model, *make_data(seed=14, n_samples=500), n_test_samples=n_test)
    cluster_ids = np.random.default_rng(0).permutation(n_test) % n_clusters

    y_pred_replaced = model.predict(make_all_row_pairs(X, [0])).reshape(n_test, n_test)
    replaced_losses = np.mean((y_pred_replaced - y[:, None]) ** 2, axis=1)
    increases = replaced_losses - (model.predict(X) - y) ** 2
    cluster_totals = np.bincount(cluster_ids, weights=increases - increases.mean()) / n_test
    cluster_sizes = np.bincount(cluster_ids)
    n_effective = n_test**2 / (cluster_sizes @ cluster_sizes)
    expected = np.sqrt(cluster_totals @ cluster_totals * n_effective / (n_effective - 1))

    result = measure_importance(model, X, y, groups=cluster_ids)
    assert result.standard_errors[0] == pytest.approx(expected, rel=1e-9)


def test_exact_model_without_splits():
    model, X, y = fit_with_holdout(LGBMRegressor(verbose=-1), *make_data(seed=15, n_samples=60))

    result = measure_importance(model, X, y)

    assert result.method == "exact"
    assert not result.importances_mean.any()
    assert (result.pvalues == 1).all()


@pytest.mark.parametrize(
    "model",
    [
        MultiOutputRegressor(LGBMRegressor(n_estimators=6, verbose=-1)),
        MultiOutputRegressor(RandomForestRegressor(n_estimators=3, random_state=0)),
        MultiOutputRegressor(Ridge()),
        MultiOutputClassifier(LGBMClassifier(n_estimators=6, verbose=-1)),
    ],
    ids=lambda model: get_class_name(model.estimator),
)
def test_exact_multioutput_wrapper(model, regression_data):
    X, y = regression_data
    y = np.column_stack([y, X[:, 5] - X[:, 0]])
    if is_classifier(model):
        y = np.column_stack([y[:, 0] > 0, np.digitize(y[:, 1], [-1, 1])])
    model, X_test, y_test = fit_with_holdout(model, X, y)

    result = measure_importance(model, X_test, y_test, method="exact")
    # With one repeat per row, every row is a source row for every other.
    expected = measure_importance(BlackBoxEstimator(model), X_test, y_test, n_repeats=len(y_test))

    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-9)
    np.testing.assert_allclose(result.output_importances, expected.output_importances, atol=1e-9)


@pytest.mark.parametrize(
    "transformer",
    [
        SplineTransformer(),
        SplineTransformer(extrapolation="periodic", include_bias=False, sparse_output=True),
        KBinsDiscretizer(4, strategy="uniform"),
        KBinsDiscretizer(4, strategy="uniform", encode="ordinal"),
    ],
    ids=["spline", "periodic_sparse_spline", "one_hot_bins", "ordinal_bins"],
)
def test_basis_expansion_is_exact(transformer):
    model_and_holdout = fit_with_holdout(make_pipeline(transformer, Ridge()), *make_data())

    assert_predictor_matches_reference(model_and_holdout, None, {"pair": [1, 3]})


@pytest.mark.parametrize(
    ("model_class", "tree", "task"),
    [
        (BaggingRegressor, DecisionTreeRegressor(), "regression"),
        (BaggingClassifier, DecisionTreeClassifier(min_samples_leaf=40), "binary"),
        (BaggingClassifier, DecisionTreeClassifier(min_samples_leaf=60), "multiclass"),
    ],
)
def test_bagged_trees_are_exact(model_class, tree, task):
    model = model_class(tree, max_features=3, bootstrap_features=True, **ENSEMBLE_PARAMS)
    model_and_holdout = fit_with_holdout(model, *make_data(task=task, missing_fraction=0.1))

    assert_predictor_matches_reference(model_and_holdout, None, {"pair": [1, 3]})


@pytest.mark.parametrize("task", ["regression", "multiclass"])
@pytest.mark.parametrize("library", ["catboost", "lightgbm"])
def test_many_repeats_match_calls(library, task):
    """With 12 repeats, CatBoost sweeps its bins, and a feature of few values has shared sources."""
    X, y = make_data(task=task, n_samples=900, missing_fraction=0.1)
    model = {
        ("catboost", "regression"): CatBoostRegressor(**CATBOOST_PARAMS),
        ("catboost", "multiclass"): CatBoostClassifier(**CATBOOST_PARAMS),
        ("lightgbm", "regression"): LGBMRegressor(**LGBM_PARAMS),
        ("lightgbm", "multiclass"): LGBMClassifier(**LGBM_PARAMS),
    }[library, task]
    model, X, y = fit_with_holdout(model, X, y, 600)
    options = {"method": "sampled", "n_repeats": 12, "feature_groups": {"pair": [2, 3]}}

    parsed = measure_importance(model, X, y, **options)
    called = measure_importance(BlackBoxEstimator(model), X, y, **options)

    assert parsed.notes == called.notes
    np.testing.assert_allclose(parsed.importances_mean, called.importances_mean, atol=FLOAT64_ATOL)
