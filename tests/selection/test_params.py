"""Tests for the validation of the selection parameters, and for their effect on the selection."""

import numpy as np
import pandas as pd
import pytest
from naive import make_data
from scipy.stats import false_discovery_control
from sklearn.linear_model import Ridge

from permsel import PermutationSelector
from permsel._importance.inference import adjust_pvalues
from permsel._selection.params import SelectionParams


def select_indices(X, y, **params):
    return PermutationSelector(Ridge(), **params).fit(X, y).get_support(indices=True).tolist()


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"alpha": None}, list(range(8))),
        ({"threshold": "mean"}, [0, 1, 2]),
        ({"threshold": "3 * mean"}, [0]),
        ({"threshold": 1e9}, [0]),
        ({"threshold": 1e9, "min_features": 0}, []),
        ({"threshold": 1e9, "keep": [6]}, [6]),
        ({"keep": [-1]}, [0, 1, 2, 7]),
        ({"keep": [7], "max_features": 2}, [0, 7]),
        ({"max_features": 0.25, "rescue": False, "keep": [7]}, [0, 7]),
        ({"max_features": 0.01}, [0]),
        ({"max_features": 1.0}, [0, 1, 2]),
        ({"min_features": 8}, list(range(8))),
        ({"feature_groups": {"g": [0, 5]}}, [0, 1, 2, 5]),
        ({"feature_groups": {"g": [0, 5, 6]}, "max_features": 2}, [1, 2]),
        ({"feature_groups": {"g": [5, 6]}, "keep": 5}, [0, 1, 2, 5, 6]),
    ],
    ids=str,
)
def test_selected_indices(regression_data, params, expected):
    assert select_indices(*regression_data, **params) == expected


def test_threshold_zero(regression_data):
    selector = PermutationSelector(Ridge(), threshold=0, alpha=None).fit(*regression_data)
    np.testing.assert_array_equal(selector.support_, selector.feature_importances_ >= 0)
    assert selector.threshold_ == 0
    assert not selector.support_.all()


def test_min_features_breaks_ties_by_index():
    X, y = make_data()
    X = np.c_[np.zeros((len(X), 3)), X[:, 0]]
    assert select_indices(X, y, min_features=3) == [0, 1, 3]


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": 2},
        {"alpha": 0},
        {"threshold": ""},
        {"threshold": np.nan},
        {"threshold": "2*max"},
        {"correction": "bonferroni"},
        {"rescue": "yes"},
        {"keep": ["unknown"]},
        {"keep": [8]},
        {"keep": [True, False]},
        {"keep": [0, 1], "max_features": 1},
        {"min_features": 3, "max_features": 2},
        {"min_features": 9},
        {"max_features": 1.5},
        {"max_features": 0.0},
        {"max_features": 0.25, "min_features": 3},
        {"tolerance": -0.1},
        {"tolerance": np.nan},
        {"sizes": 3},
        {"sizes": [0, 1]},
        {"sizes": [2], "rescue": False},
        {"cv": 1},
        {"cv": "five"},
        {"method": "fast"},
        {"n_repeats": 0},
        {"n_jobs": 0},
        {"task": "clustering"},
        {"scoring": ["r2"]},
        {"random_state": -1},
        {"memory": 3},
        {"feature_groups": {"a": [0, 1], "b": [1, 2]}},
        {"feature_groups": {"a": ["unknown"]}},
        {"feature_groups": [[0, 1]]},
        {"estimator": Ridge},
    ],
    ids=str,
)
def test_invalid_params_raise_before_training(regression_data, params, monkeypatch):
    monkeypatch.delattr("lightgbm.Booster.update")
    param_name = next(iter(params))
    with pytest.raises(ValueError, match=param_name):
        PermutationSelector(**params).fit(*regression_data)


def test_keep_ambiguous_integer_column_name(regression_data):
    X, y = regression_data
    X = pd.DataFrame(X, columns=range(1, 9))
    with pytest.raises(ValueError, match="ambiguous"):
        select_indices(X, y, keep=[5])
    assert select_indices(X, y, keep=[8]) == [0, 1, 2, 7]


def test_selection_params_copy_mutable_containers():
    selector_params = PermutationSelector(keep=[1], sizes=range(1, 3)).get_params()
    params = SelectionParams.from_params(selector_params)
    selector_params["keep"].clear()
    assert params.keep == [1]
    assert params.sizes == range(1, 3)


def test_adjust_pvalues_corrections():
    pvalues = np.array([0.01, 0.04, 0.03, 0.5])
    np.testing.assert_allclose(adjust_pvalues(pvalues, "holm"), [0.04, 0.09, 0.09, 0.5])
    np.testing.assert_allclose(
        adjust_pvalues(pvalues, "fdr_by"), false_discovery_control(pvalues, method="by")
    )
    np.testing.assert_array_equal(adjust_pvalues(pvalues, None), pvalues)
