"""Test the dict that `to_dict()` returns."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from permsel import PermutationSelector


@pytest.mark.parametrize(
    "column_names",
    [
        pytest.param(list('ab"dé<gh'), id="special_characters"),
        pytest.param(list(np.arange(10, 18)), id="integers"),
        pytest.param(pd.MultiIndex.from_product([["a", "b"], range(4)]), id="tuples"),
        pytest.param(pd.date_range("2020", periods=8), id="timestamps"),
    ],
)
@pytest.mark.parametrize("rescue", [True, False])
def test_to_dict_strict_json(regression_data, column_names, rescue):
    X, y = regression_data
    X = pd.DataFrame(X, columns=column_names)
    selector = PermutationSelector(
        Ridge(),
        cv=list(KFold(3).split(X))[1:],
        scoring=lambda estimator, X, y: estimator.score(X, y),
        threshold=-np.inf,
        keep=np.array([7]),
        feature_groups={(1, 2): {3, 4}},
        random_state=np.random.RandomState(0),
        rescue=rescue,
    )
    exported = selector.fit(X, y, by=np.arange(300) // 100).to_dict()
    columns = exported["columns"]
    assert json.loads(json.dumps(exported, allow_nan=False)) == exported
    assert exported["kept_positions"] == [0, 1, 2, 7]
    assert exported["kept"] == [column["name"] for column in columns if column["kept"]]
    assert [column["pvalue"] for column in columns] == selector.pvalues_.tolist()
    assert exported["scores"]["selection"] == selector.selection_score_
    assert exported["segments"]["importances"][0] == [None] * 8
    assert exported["settings"]["estimator"] == "Ridge()"
    assert exported["versions"]["numpy"] == np.__version__
