"""Test that a refit equals the estimator on the kept columns, with its parameters remapped."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from naive import fit_selector
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBRegressor

from permsel import PermutationSelector
from permsel._adapters.cloning import clone_estimator

CV = KFold(2)
KEPT_NAMES = ["c", "e", "f"]
KEPT_INDICES = [2, 4, 5]
# The same monotonic constraints, for all columns and for the kept ones.
ALL_CONSTRAINTS = [0, 0, 1, 0, 0, 1]
KEPT_CONSTRAINTS = [1, 0, 1]

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 6)), columns=list("abcdef"))
X["b"] = rng.integers(3, size=400)
X["e"] = rng.integers(4, size=400)
y = 2 * X["c"] + np.array([0, 3, -3, 1])[X["e"]] + np.abs(3 * X["f"]) + 0.1 * rng.normal(size=400)


def make_lightgbm(**params):
    return LGBMRegressor(
        n_estimators=12, learning_rate=0.4, colsample_bytree=0.7, random_state=0, verbose=-1
    ).set_params(**params)


def make_xgboost(**params):
    return XGBRegressor(n_estimators=12, colsample_bytree=0.7, random_state=0, n_jobs=1, **params)


def make_catboost(**params):
    return CatBoostRegressor(
        iterations=15,
        learning_rate=0.4,
        depth=3,
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
        **params,
    )


def make_hist_boosting(**params):
    return HistGradientBoostingRegressor(max_iter=12, learning_rate=0.4, **params)


def make_one_hot_pipeline(categorical_columns, model, **encoder_params):
    encoder = OneHotEncoder(sparse_output=False, **encoder_params)
    transformer = make_column_transformer((encoder, categorical_columns), remainder="passthrough")
    return make_pipeline(transformer, model)


def fit_forced_selection(model, column_names=X.columns, **fit_params):
    """Fit a selector that must select the columns at `KEPT_INDICES`."""
    keep = list(column_names[KEPT_INDICES])
    selector = PermutationSelector(model, cv=CV, keep=keep, max_features=len(keep))
    return selector.fit(X.set_axis(column_names, axis=1), y, **fit_params)


def score_on_kept_columns(model, **fit_params):
    """Return the cross-validated negative MSE of `model` on the kept columns."""
    X_kept = X[KEPT_NAMES]
    fold_losses = []
    for train, test in CV.split(X_kept):
        fitted = clone_estimator(model).fit(X_kept.iloc[train], y[train], **fit_params)
        fold_losses.append(np.square(fitted.predict(X_kept.iloc[test]) - y[test]).mean())
    return -np.mean(fold_losses)


# Each pair has a model for all columns, and the equivalent model for the kept ones.
MODEL_PAIRS = {
    "list": (
        make_lightgbm(monotone_constraints=ALL_CONSTRAINTS),
        make_lightgbm(monotone_constraints=KEPT_CONSTRAINTS),
    ),
    "alias_string": (make_lightgbm(mc="0,0,1,0,0,1"), make_lightgbm(mc=KEPT_CONSTRAINTS)),
    "index_groups": (
        make_lightgbm(interaction_constraints=[[0, 1], [2, 3], [4, 5]]),
        make_lightgbm(interaction_constraints=[[0], [1, 2]]),
    ),
    "tuple_string": (
        make_xgboost(monotone_constraints="(0,0,1,0,0,1)"),
        make_xgboost(monotone_constraints=(1, 0, 1)),
    ),
    "dict": (
        make_xgboost(monotone_constraints={"a": 1, "f": 1}),
        make_xgboost(monotone_constraints={"f": 1}),
    ),
    "index_groups_string": (
        make_xgboost(interaction_constraints="[[0,2],[3,4,5]]"),
        make_xgboost(interaction_constraints="[[0],[1,2]]"),
    ),
    "name_groups": (
        make_xgboost(interaction_constraints=[["a", "c"], ["d", "e", "f"]]),
        make_xgboost(interaction_constraints=[["c"], ["e", "f"]]),
    ),
    "indices": (make_catboost(cat_features=[1, 4]), make_catboost(cat_features=[1])),
    "key_value_string": (
        make_catboost(monotone_constraints="a:1,f:1"),
        make_catboost(monotone_constraints={"f": 1}),
    ),
    "mask": (
        make_hist_boosting(
            categorical_features=X.dtypes.to_numpy() == "int64", monotonic_cst=ALL_CONSTRAINTS
        ),
        make_hist_boosting(categorical_features=[1], monotonic_cst=KEPT_CONSTRAINTS),
    ),
    "after_scaler": (
        make_pipeline(StandardScaler(), make_lightgbm(mc=ALL_CONSTRAINTS)),
        make_pipeline(StandardScaler(), make_lightgbm(mc=KEPT_CONSTRAINTS)),
    ),
    "after_encoder": (
        make_one_hot_pipeline(
            ["b", "e"],
            make_lightgbm(mc=[0] * 7 + [0, 1, 0, 1]),
            categories=[[0, 1, 2], [0, 1, 2, 3]],
        ),
        make_one_hot_pipeline(["e"], make_lightgbm(mc=[0] * 4 + [1, 1])),
    ),
    "search_grid": (
        GridSearchCV(
            make_pipeline(make_lightgbm()), {"lgbmregressor__mc": [ALL_CONSTRAINTS]}, cv=2
        ),
        make_lightgbm(mc=KEPT_CONSTRAINTS),
    ),
    "voting_member": (
        VotingRegressor([("a", make_hist_boosting(monotonic_cst=ALL_CONSTRAINTS))]),
        make_hist_boosting(monotonic_cst=KEPT_CONSTRAINTS),
    ),
}


@pytest.mark.parametrize(("model", "subset_model"), MODEL_PAIRS.values(), ids=MODEL_PAIRS)
def test_selection_score_remapped_parameters(model, subset_model):
    original_params = repr(model.get_params())
    selector = fit_forced_selection(model)
    assert selector.selection_score_["score"] == pytest.approx(score_on_kept_columns(subset_model))
    assert selector.notes_ == []
    assert repr(model.get_params()) == original_params


@pytest.mark.parametrize(
    "column_names",
    [
        X.columns,
        pd.Index([f"{name}[0]" for name in X]),
        pd.MultiIndex.from_product([["u", "v"], ["a", "b", "c"]]),
    ],
    ids=["valid", "brackets", "multiindex"],
)
def test_selection_score_remapped_fit_params(column_names):
    selector = fit_forced_selection(
        make_lightgbm(), column_names, categorical_feature=[column_names[1], column_names[4]]
    )
    expected = score_on_kept_columns(make_lightgbm(), categorical_feature=[1])
    assert selector.selection_score_["score"] == pytest.approx(expected)
    assert list(selector.get_feature_names_out()) == list(column_names[KEPT_INDICES])


@pytest.mark.parametrize(
    "model", [make_lightgbm(), make_xgboost(enable_categorical=True)], ids=["lightgbm", "xgboost"]
)
@pytest.mark.parametrize(
    "categories",
    [pd.interval_range(0, 4), pd.date_range("2020", periods=4), [0.5, 1, 2, 3]],
    ids=["intervals", "dates", "floats"],
)
@pytest.mark.parametrize("ordered", [False, True], ids=["unordered", "ordered"])
def test_booster_category_dtype_invariance(model, categories, ordered):
    def compute_importances(categories):
        column = pd.Categorical.from_codes(X["e"], categories=categories, ordered=ordered)
        return fit_selector(X.assign(e=column), y, model, rescue=False, cv=2).feature_importances_

    np.testing.assert_allclose(compute_importances(categories), compute_importances(range(4)))


def make_pca_pipeline(n_components):
    return make_pipeline(StandardScaler(), PCA(n_components), Ridge())


@pytest.mark.parametrize("make_model", [PLSRegression, make_pca_pipeline], ids=["pls", "pca"])
def test_n_components_clipped_and_reported(make_model):
    selector = fit_forced_selection(make_model(n_components=5))
    expected = score_on_kept_columns(make_model(n_components=3))
    assert selector.selection_score_["score"] == pytest.approx(expected)
    assert "n_components=3" in selector.summary()


class MinFiveColumnsRidge(Ridge):
    def fit(self, X, y):
        if X.shape[1] < 5:
            raise ValueError("five or more")
        return super().fit(X, y)


def test_refit_failure_warning(tmp_path):
    for _ in range(2):  # The second fit reads the cache.
        with pytest.warns(UserWarning, match="column.*five or more.*constants"):
            fit_selector(
                X, y, MinFiveColumnsRidge(), max_features=3, min_features=3, memory=str(tmp_path)
            )


def test_unmappable_parameter_note():
    model = make_pipeline(PCA(), make_lightgbm(mc=ALL_CONSTRAINTS))
    assert "constants" in fit_forced_selection(model).notes_[0]
