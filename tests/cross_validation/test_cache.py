"""The `memory` parameter: cached results equal fresh ones."""

import sys

import numpy as np
import sklearn
from naive import collect_outputs
from sklearn.base import clone
from sklearn.linear_model import Ridge

from permsel import PermutationSelector


class CountingRidge(Ridge):
    n_fits = 0

    def fit(self, X, y, sample_weight=None):
        CountingRidge.n_fits += 1
        return super().fit(X, y, sample_weight)


def test_memory_reuses_fits_across_selection_params(regression_data, tmp_path):
    selector = PermutationSelector(CountingRidge(), memory=str(tmp_path))
    expected = collect_outputs(clone(selector).fit(*regression_data))
    n_fits = CountingRidge.n_fits
    for change in (
        {},
        {"threshold": 0.1},
        {"alpha": 0.01},
        {"tolerance": 0.05},
        {"max_features": 3},
    ):
        result = (
            clone(selector)
            .set_params(**change)
            .fit(regression_data[0].copy(), regression_data[1].copy())
        )
        np.testing.assert_array_equal(result.pvalues_, expected[:8])
    assert CountingRidge.n_fits == n_fits
    for _ in range(2):  # each fold refits the new subset, only once
        clone(selector).set_params(max_features=2).fit(*regression_data)
        assert CountingRidge.n_fits == n_fits + 5


def test_memory_invalidated_by_inputs_and_params(regression_data, tmp_path):
    X, y = regression_data

    def make_scorer(power):
        return lambda model, X, y: -np.mean(np.abs(model.predict(X) - y) ** power)

    changes = [
        ({}, {}),
        ({}, {"X": X[:, ::-1]}),
        ({}, {"y": y**3}),
        ({}, {"sample_weight": np.arange(300) + 1}),
        ({}, {"groups": np.arange(300) // 2}),
        ({"estimator": Ridge(alpha=99)}, {}),
        ({"estimator": None}, {}),
        ({"cv": 3}, {}),
        ({"random_state": 1}, {}),
        ({"conditional": True}, {}),
        ({"feature_groups": {"g": [0, 1]}}, {}),
        ({"scoring": "r2"}, {}),
        ({"scoring": make_scorer(1)}, {}),
        ({"scoring": make_scorer(3)}, {}),
    ]
    for options, arguments in changes:
        cached, fresh = (
            PermutationSelector(Ridge(), memory=memory)
            .set_params(**options)
            .fit(**{"X": X, "y": y} | arguments)
            for memory in (str(tmp_path), None)
        )
        np.testing.assert_array_equal(collect_outputs(cached), collect_outputs(fresh))


def test_memory_invalidated_by_config_and_library_version(regression_data, tmp_path, monkeypatch):
    selector = PermutationSelector(CountingRidge(), memory=str(tmp_path), rescue=False)
    selector.fit(*regression_data)
    n_fits = CountingRidge.n_fits
    with sklearn.config_context(transform_output="pandas"):
        selector.fit(*regression_data)
    monkeypatch.setattr(sys.modules[__name__], "__version__", "2", raising=False)
    selector.fit(*regression_data)
    assert CountingRidge.n_fits == n_fits + 10
