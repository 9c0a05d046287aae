import pickle

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBRegressor

from permsel import PermutationSelector, measure_importance, plots

CV = KFold(3)


def make_problem(kind, n_rows=600):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    y = 2 * X[:, 0] - X[:, 1] + X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=n_rows)
    return X, {
        "regression": y,
        "binary": y > 0,
        "multiclass": np.digitize(y, [-1, 1]),
        "multioutput": np.c_[y, X[:, 1] - y],
    }[kind]


def compute_reference(estimator, X, y, column, grid_values):
    return np.array(
        [
            partial_dependence(
                clone(estimator).fit(X[train], y[train]),
                X[test],
                [column],
                custom_values={column: grid_values},
                method="brute",
            )["average"]
            for train, test in CV.split(X)
        ]
    )


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (LGBMRegressor(n_estimators=20, verbose=-1, random_state=0), "regression"),
        (LGBMClassifier(n_estimators=20, verbose=-1, random_state=0), "binary"),
        (LGBMClassifier(n_estimators=20, verbose=-1, random_state=0), "multiclass"),
        (RandomForestClassifier(10, random_state=0), "multiclass"),
        (RandomForestRegressor(10, random_state=0), "multioutput"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "binary"),
        (Ridge(), "multioutput"),
    ],
)
def test_curves_equal_scikit_learn(estimator, kind):
    X, y = make_problem(kind)
    curves = PermutationSelector(estimator, cv=CV).fit(X, y).partial_dependence_
    for column in 0, 1:
        curve = curves[f"x{column}"]
        expected = compute_reference(estimator, X, y, column, curve["grid_values"])
        np.testing.assert_allclose(curve["fold_averages"], expected, atol=1e-6)
        np.testing.assert_allclose(curve["average"], expected.mean(axis=0), atol=1e-6)
        assert np.isin(curve["grid_values"], X[:, column]).all()


def test_black_box_curve_is_within_monte_carlo_error():
    X, y = make_problem("regression")
    estimator = KNeighborsRegressor()
    curve = PermutationSelector(estimator, cv=CV).fit(X, y).partial_dependence_["x0"]
    expected = compute_reference(estimator, X, y, 0, curve["grid_values"]).mean(axis=0)
    standard_error = np.sqrt(9 / 96)  # the other features' largest variance, over 3 × 32 rows
    assert np.abs(curve["average"] - expected).max() < 3 * standard_error
    assert np.ptp(expected) > 15 * standard_error


def test_measure_importance_has_curves_of_fitted_model():
    X, y = make_problem("regression")
    model = LGBMRegressor(n_estimators=20, verbose=-1).fit(X, y)
    curve = measure_importance(model, X, y).partial_dependence["x1"]
    expected = partial_dependence(
        model, X, [1], custom_values={1: curve["grid_values"]}, method="brute"
    )
    np.testing.assert_allclose(curve["average"], expected["average"], atol=1e-9)


def test_grids_hold_labels_and_dates():
    rng = np.random.default_rng(0)
    levels = ["low", "medium", "high"]
    codes, days = rng.integers(3, size=600), rng.integers(300, size=600)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome"], 600),
            "level": pd.Categorical.from_codes(codes, levels, ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    y = 3 * (X["city"] == "Rome") - 2 * codes + days / 100 + 0.3 * rng.normal(size=600)
    selector = PermutationSelector().fit(X, y)
    curves = selector.partial_dependence_
    city_effects = dict(
        zip(curves["city"]["grid_values"], curves["city"]["average"][0], strict=True)
    )
    assert city_effects["Rome"] - city_effects["Oslo"] == pytest.approx(3, abs=0.3)
    assert curves["level"]["grid_values"].tolist() == levels
    assert pd.Series(curves["day"]["grid_values"]).isin(X["day"]).all()
    expected = {"city": "", "level": "decreasing", "day": "increasing"}
    assert selector.report()["direction"].to_dict() == expected
    assert len(plots.partial_dependence(selector).axes) >= 3


def test_curve_count_is_limited():
    X = np.random.default_rng(0).normal(size=(300, 30))
    selector = PermutationSelector(Ridge()).fit(X, X @ np.arange(10, 40))
    assert selector.get_support().all()
    assert len(selector.partial_dependence_) == 20


def test_effects_do_not_depend_on_cache_workers_or_pickling(tmp_path):
    X, y = make_problem("regression")
    expected = PermutationSelector().fit(X, y)
    PermutationSelector(memory=str(tmp_path)).fit(X, y)
    for selector in [
        PermutationSelector(memory=str(tmp_path)).fit(X, y),
        PermutationSelector(n_jobs=2).fit(X, y),
        pickle.loads(pickle.dumps(expected)),
    ]:
        np.testing.assert_allclose(
            selector.partial_dependence_["x0"]["fold_averages"],
            expected.partial_dependence_["x0"]["fold_averages"],
        )
        pd.testing.assert_frame_equal(selector.interactions_, expected.interactions_)


@pytest.mark.parametrize(
    ("estimator", "dtype"),
    [
        (LGBMRegressor(n_estimators=20, verbose=-1, min_data_per_group=5), "category"),
        (XGBRegressor(n_estimators=20, enable_categorical=True), "category"),
        (HistGradientBoostingRegressor(max_iter=20), "category"),
        (CatBoostRegressor(20, cat_features=["city"], verbose=0, allow_writing_files=False), str),
        (
            make_pipeline(
                make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough"),
                Ridge(),
            ),
            str,
        ),
    ],
)
def test_curves_with_categories_equal_predictions(estimator, dtype):
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=1500)
    X = pd.DataFrame({"city": [f"c{code}" for code in codes], "size": rng.normal(size=1500)})
    X = X.astype({"city": dtype})
    y = np.sin(codes) + X["size"] * (codes % 3)
    model = estimator.fit(X, y)
    X, y = X[:900], y[:900]
    curves = measure_importance(model, X, y).partial_dependence
    for name in X:
        expected = [
            model.predict(X.assign(**{name: pd.Series(value, X.index, X[name].dtype)})).mean()
            for value in curves[name]["grid_values"]
        ]
        np.testing.assert_allclose(curves[name]["average"][0], expected, atol=1e-5)


def test_category_unknown_to_a_fold_omits_only_its_curve():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"city": rng.choice(["a", "b"], 400), "size": rng.normal(size=400)})
    X.loc[:20, "city"] = "closed"
    y = 2 * (X["city"] == "a") + X["size"] + 0.1 * rng.normal(size=400)
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    sliding_windows = TimeSeriesSplit(3, max_train_size=100)

    selector = PermutationSelector(make_pipeline(encoder, Ridge()), cv=sliding_windows).fit(X, y)

    assert selector.support_.all()
    assert list(selector.partial_dependence_) == ["size"]
