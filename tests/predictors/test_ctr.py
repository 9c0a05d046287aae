"""Compare the evaluation of CatBoost's splits on categorical columns with its predictions."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from naive import (
    BlackBoxEstimator,
    assert_predictor_matches_reference,
    compute_brute_force_importances,
    fit_with_holdout,
    make_data,
)

from permsel import measure_importance
from permsel._data.tables.containers import as_table
from permsel._predictors.trees import parse_ctr
from permsel._predictors.trees.category_hash import hash_categories, hash_short_string
from permsel._predictors.trees.ctr import KIND_CATEGORY, KIND_EQUALS, KIND_GREATER
from permsel._predictors.trees.parsers import parse_trees

CATBOOST_PARAMS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
CATEGORICAL_COLUMNS = ["x1", "x2", "x3", "x4"]
FEATURE_GROUPS = {
    "ungrouped": None,
    "one_group": {"g": [0, 2]},
    "two_groups": {"g": [0, 1, 5], "h": [2, 3]},
}


def make_categorical_data(seed, task="regression", n_samples=300):
    """Make three numeric columns, and four categorical columns of different types.

    x1 has small integers, x2 the category dtype, x3 strings, and x4 two 18-digit integers.
    """
    X, y = make_data(seed=seed, task=task, n_samples=n_samples, n_features=7, n_categories=6)
    X.loc[::9, "x0"] = np.nan
    strings = np.array(["", "é", "07", "x" * 70, *(f"level {i}" for i in range(26))])
    X["x3"] = strings[np.random.default_rng(seed).integers(len(strings), size=n_samples)]
    X["x4"] = np.where(X["x4"] + X["x1"] > 0, 10**17 + 1, 10**17)
    return X.astype({"x1": int}), y


def assert_exact_equals_brute_force(model, X, y, **params):
    result = measure_importance(model, X, y, **params)
    assert result.method == "exact"
    np.testing.assert_allclose(
        result.importances_mean, compute_brute_force_importances(model, X, y), atol=1e-9
    )


@pytest.fixture(scope="module")
def combination_model():
    """Return a model whose CTRs combine several columns, and its 300 test rows as X and y."""
    X, y = make_categorical_data(seed=0, n_samples=900)
    y = y * np.where(X["x4"] % 2, 1, -1)
    model = CatBoostRegressor(
        iterations=60, cat_features=CATEGORICAL_COLUMNS, max_ctr_complexity=4, **CATBOOST_PARAMS
    )
    return fit_with_holdout(model, X, y, n_test_samples=300)


@pytest.mark.parametrize(
    ("ctr_type", "task", "grouping", "seed"),
    [
        ("Borders:TargetBorderCount=3", "regression", "ungrouped", 0),
        ("Borders", "binary", "ungrouped", 1),
        ("Borders", "multiclass", "one_group", 2),
        ("Buckets", "regression", "two_groups", 3),
        ("Buckets", "binary", "ungrouped", 4),
        ("Buckets", "multiclass", "ungrouped", 5),
        ("BinarizedTargetMeanValue", "regression", "one_group", 6),
        ("BinarizedTargetMeanValue", "binary", "two_groups", 7),
        ("BinarizedTargetMeanValue", "multiclass", "ungrouped", 8),
        ("Counter", "regression", "ungrouped", 9),
        ("Counter", "binary", "one_group", 10),
        ("Counter", "multiclass", "two_groups", 11),
        ("default", "regression", "ungrouped", 12),
        ("default", "regression", "ungrouped", 21),
        ("default", "regression", "one_group", 18),
        ("default", "regression", "two_groups", 15),
        ("default", "binary", "ungrouped", 13),
        ("default", "binary", "ungrouped", 16),
        ("default", "binary", "one_group", 22),
        ("default", "binary", "two_groups", 19),
        ("default", "multiclass", "ungrouped", 17),
        ("default", "multiclass", "ungrouped", 20),
        ("default", "multiclass", "one_group", 14),
        ("default", "multiclass", "two_groups", 23),
    ],
)
def test_catboost_with_categories_random_params(ctr_type, task, grouping, seed):
    rng = np.random.default_rng(seed)
    ctr_types = None if ctr_type == "default" else [ctr_type]
    model_class = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = model_class(
        iterations=int(rng.integers(5, 40)),
        depth=int(rng.integers(1, 8)),
        nan_mode=rng.choice(["Min", "Max"]),
        one_hot_max_size=int(rng.choice([1, 2, 2, 8, 255])),
        max_ctr_complexity=4,
        simple_ctr=ctr_types,
        combinations_ctr=ctr_types,
        cat_features=CATEGORICAL_COLUMNS,
        **CATBOOST_PARAMS,
    )
    X, y = make_categorical_data(seed=seed, task=task)
    sample_weight = rng.uniform(1, 3, size=40)

    assert_predictor_matches_reference(
        fit_with_holdout(model, X, y), sample_weight, FEATURE_GROUPS[grouping]
    )


@pytest.mark.parametrize("min_work", [0, np.inf], ids=["several_chunks", "one_chunk"])
def test_ctr_all_element_kinds(combination_model, min_work, monkeypatch):
    model, X, y = combination_model
    monkeypatch.setattr("permsel._importance.exact._MIN_WORK_FOR_THREADS", min_work)
    tables = parse_trees(model, as_table(X)).ctr_features.tables
    kinds_by_ctr = np.split(tables.element_kinds, tables.element_starts[1:-1])
    combined_kinds = np.concatenate([kinds for kinds in kinds_by_ctr if len(kinds) > 1])
    assert set(combined_kinds) == {KIND_CATEGORY, KIND_GREATER, KIND_EQUALS}

    assert_exact_equals_brute_force(model, X, y)


@pytest.mark.parametrize(
    "params",
    [{"conditional": True}, {"scoring": "explained_variance"}],
    ids=["conditional", "non_decomposable_metric"],
)
def test_ctr_sampled_matches_black_box(combination_model, params):
    model, X, y = combination_model

    result = measure_importance(model, X, y, method="sampled", **params)
    expected = measure_importance(BlackBoxEstimator(model), X, y, method="sampled", **params)

    np.testing.assert_allclose(result.importances_mean, expected.importances_mean, atol=1e-9)


@pytest.mark.parametrize(
    "convert_frame",
    [
        pytest.param(lambda X: X, id="mixed_frame"),
        pytest.param(lambda X: X.to_numpy(), id="object_array"),
        pytest.param(lambda X: X.astype("category"), id="category_frame"),
        pytest.param(lambda X: X.astype(str), id="string_frame"),
        pytest.param(lambda X: X.assign(x1=X["x1"] > 0), id="boolean_column"),
        pytest.param(
            lambda X: X.apply(lambda column: pd.factorize(column)[0]).to_numpy(), id="integer_array"
        ),
    ],
)
def test_ctr_only_categorical_columns(convert_frame):
    X, y = make_categorical_data(seed=1)
    model = CatBoostRegressor(iterations=20, cat_features=[0, 1, 2, 3], **CATBOOST_PARAMS)
    model, X_test, y_test = fit_with_holdout(model, convert_frame(X[CATEGORICAL_COLUMNS]), y)

    assert_exact_equals_brute_force(model, X_test, y_test, method="exact")


def test_ctr_multioutput():
    X, y = make_categorical_data(seed=2)
    model = CatBoostRegressor(
        iterations=30,
        loss_function="MultiRMSE",
        cat_features=CATEGORICAL_COLUMNS,
        **CATBOOST_PARAMS,
    )
    model, X_test, y_test = fit_with_holdout(model, X, np.column_stack([y, y**2]))

    assert_exact_equals_brute_force(
        model, X_test, y_test, scoring="neg_mean_squared_error", method="exact"
    )


def test_ctr_high_cardinality_method():
    X, y = make_data(n_samples=1500, n_categories=90)
    model = CatBoostRegressor(iterations=20, cat_features=["x2"], **CATBOOST_PARAMS)
    model, X_test, y_test = fit_with_holdout(model, X, y, n_test_samples=200)

    assert measure_importance(model, X_test, y_test).method == "sampled"
    assert_exact_equals_brute_force(model, X_test, y_test, method="exact")


def test_ctr_validation_covers_all_rows(combination_model, monkeypatch):
    model, X, y = combination_model
    # Only row 1 has the category with the wrong hash, and the rotated validation rows omit it.
    X = X.assign(x2=np.where(np.arange(len(X)) == 1, "c001", "c000"))

    def hash_incorrectly(categories):
        return hash_categories("?" if category == "c001" else category for category in categories)

    monkeypatch.setattr(parse_ctr, "hash_categories", hash_incorrectly)
    with pytest.raises(ValueError, match="its predictions differ"):
        measure_importance(model, X, y, method="exact")


def test_hash_short_string_matches_catboost():
    strings = [bytes(range(65, 65 + length)) for length in range(1, 33)]
    expected = Pool(np.zeros((len(strings), 1)), group_id=strings).get_group_id_hash()

    assert list(map(hash_short_string, strings)) == expected.tolist()
