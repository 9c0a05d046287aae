"""Compare the predictor for oblivious trees with CatBoost's predictions, on numeric columns."""

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from naive import assert_predictor_matches_reference, fit_with_holdout, make_data

from permsel import measure_importance

CATBOOST_PARAMS = {"verbose": 0, "allow_writing_files": False}
FEATURE_GROUPS = {"grouped": {"g": [1, 3]}, "ungrouped": None}


@pytest.mark.parametrize(
    ("task", "missing_fraction", "grouping", "seed"),
    [
        ("regression", 0.0, "grouped", 0),
        ("regression", 0.0, "grouped", 12),
        ("regression", 0.0, "ungrouped", 6),
        ("regression", 0.1, "grouped", 9),
        ("regression", 0.1, "ungrouped", 3),
        ("regression", 0.1, "ungrouped", 15),
        ("binary", 0.0, "grouped", 4),
        ("binary", 0.0, "grouped", 16),
        ("binary", 0.0, "ungrouped", 10),
        ("binary", 0.1, "grouped", 1),
        ("binary", 0.1, "grouped", 13),
        ("binary", 0.1, "ungrouped", 7),
        ("multiclass", 0.0, "grouped", 8),
        ("multiclass", 0.0, "ungrouped", 2),
        ("multiclass", 0.0, "ungrouped", 14),
        ("multiclass", 0.1, "grouped", 5),
        ("multiclass", 0.1, "grouped", 17),
        ("multiclass", 0.1, "ungrouped", 11),
    ],
)
def test_oblivious_random_params(task, missing_fraction, grouping, seed):
    rng = np.random.default_rng(seed)
    model_class = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = model_class(
        iterations=int(rng.integers(1, 30)),
        depth=int(rng.integers(1, 10)),
        border_count=int(rng.choice([1, 8, 254, 1000])),
        nan_mode=rng.choice(["Min", "Max"]),
        **CATBOOST_PARAMS,
    )
    X, y = make_data(
        seed=seed, task=task, n_features=int(rng.integers(4, 10)), missing_fraction=missing_fraction
    )
    X[:3, 0] = np.nan
    X[3, 2] = np.inf
    sample_weight = rng.uniform(1, 3, size=40)

    assert_predictor_matches_reference(
        fit_with_holdout(model, X, y), sample_weight, FEATURE_GROUPS[grouping]
    )


def test_oblivious_clustered_standard_errors():
    X, y = make_data(n_samples=1000)
    X = X.round().clip(-1, 1)  # with three values per column, sampling enumerates all of them
    model = CatBoostRegressor(iterations=20, border_count=3, **CATBOOST_PARAMS)
    model, X_test, y_test = fit_with_holdout(model, X, y, n_test_samples=600)
    groups = np.arange(600) % 90

    exact = measure_importance(model, X_test, y_test, method="exact", groups=groups)
    sampled = measure_importance(model, X_test, y_test, method="sampled", groups=groups)

    np.testing.assert_allclose(exact.standard_errors, sampled.standard_errors, atol=1e-12)
