"""Test the listing of nested estimators."""

from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from permsel._adapters.introspection import list_estimators


def test_list_estimators_search_grid():
    ridge = Ridge()
    lasso = Lasso()
    pipeline = Pipeline([("scaler", "passthrough"), ("model", ridge)])
    search = GridSearchCV(pipeline, {"model": [lasso]})
    assert list_estimators(search) == [search, pipeline, ridge, lasso]


def test_list_estimators_include_frozen():
    scaler = StandardScaler()
    frozen_pipeline = make_pipeline(scaler)
    frozen = FrozenEstimator(frozen_pipeline)
    ridge = Ridge()
    model = make_pipeline(frozen, ridge)
    assert list_estimators(model) == [model, frozen, ridge]
    expected = [model, frozen, frozen_pipeline, scaler, ridge]
    assert list_estimators(model, include_frozen=True) == expected
