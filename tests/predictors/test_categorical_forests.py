"""Exact importance of scikit-learn's trees and forests with `categorical_features`."""

import numpy as np
import pytest
from naive import assert_predictor_matches_reference, fit_with_holdout, make_data
from sklearn import ensemble, tree

pytestmark = pytest.mark.skipif(
    "categorical_features" not in tree.DecisionTreeRegressor().get_params(),
    reason="needs scikit-learn 1.10",
)

FOREST_PARAMS = {"n_estimators": 4, "max_depth": 6}


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize(
    ("model_class", "params", "task", "n_categories"),
    [
        (tree.DecisionTreeRegressor, {}, "regression", 5),
        (tree.ExtraTreeRegressor, {}, "regression", 5),
        (ensemble.RandomForestRegressor, FOREST_PARAMS, "regression", 100),
        (ensemble.RandomForestClassifier, FOREST_PARAMS, "binary", 8),
        (ensemble.ExtraTreesRegressor, FOREST_PARAMS, "regression", 400),
        (ensemble.ExtraTreesClassifier, FOREST_PARAMS, "multiclass", 8),
    ],
)
def test_matches_brute_force(model_class, params, task, n_categories, has_weights):
    # With many categories, some test rows have one that the model has not seen.
    X, y = make_data(task=task, n_categories=n_categories, missing_fraction=0.1)
    model = model_class(categorical_features="from_dtype", random_state=0, **params)
    if task != "regression":
        model.set_params(min_samples_leaf=30)
    weights = np.arange(40) % 3 + 1.0 if has_weights else None

    assert_predictor_matches_reference(fit_with_holdout(model, X, y), weights, None)


def test_integer_codes_in_an_array():
    X, y = make_data()
    X[:, 1] = 3 * X[:, 1] + 20
    model = ensemble.RandomForestRegressor(categorical_features=[1], **FOREST_PARAMS)

    assert_predictor_matches_reference(fit_with_holdout(model, X, y), None, {"pair": [1, 2]})
