"""The selector as a scikit-learn transformer."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import estimator_checks

from permsel import PermutationSelector

pytestmark = pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
WEIGHTS_ARE_NOT_COUNTS = (
    "weights are not repeat counts: repeated rows would fall into different folds"
)


def get_expected_failures(selector):
    if selector.estimator is None:
        return {}
    return {
        "check_sample_weight_equivalence_on_dense_data": WEIGHTS_ARE_NOT_COUNTS,
        "check_sample_weight_equivalence_on_sparse_data": WEIGHTS_ARE_NOT_COUNTS,
    }


@estimator_checks.parametrize_with_checks(
    [
        PermutationSelector(),
        PermutationSelector(Ridge(), cv=2),
        PermutationSelector(RandomForestRegressor(3), cv=2),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_feature_names_and_set_output_checks(check):
    getattr(estimator_checks, check)("PermutationSelector", PermutationSelector(cv=2))


def test_grid_search_over_selection_and_estimator_params(regression_data):
    pipeline = Pipeline([("select", PermutationSelector(Ridge())), ("model", Ridge())])
    grid = {
        "select__threshold": [None, 1e6],
        "select__alpha": [0.05, None],
        "select__estimator__alpha": [1, 10],
    }
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*regression_data)
    assert search.best_params_["select__threshold"] is None
    assert search.best_score_ > 0.8


def test_nested_params_require_estimator():
    with pytest.raises(ValueError, match="explicit estimator"):
        PermutationSelector().set_params(estimator__num_leaves=4)
    assert (
        PermutationSelector().set_params(estimator=Ridge(), estimator__alpha=3).estimator.alpha == 3
    )


def test_pipeline_preserves_categorical_dtype(regression_frame):
    pipeline = Pipeline([("select", PermutationSelector()), ("model", LGBMRegressor(verbose=-1))])
    assert len(pipeline.fit(*regression_frame)[-1].booster_.pandas_categorical) == 1


def test_set_output_preserves_dtypes(regression_frame):
    X, y = regression_frame
    as_polars = PermutationSelector().set_output(transform="polars").fit_transform(X, y)
    assert as_polars.schema["x2"] == pl.Categorical
    as_pandas = (
        PermutationSelector().set_output(transform="pandas").fit_transform(pl.from_pandas(X), y)
    )
    assert isinstance(as_pandas["x2"].dtype, pd.CategoricalDtype)
    np.testing.assert_array_equal(as_pandas["x0"], X["x0"])


@pytest.mark.parametrize("routing", [False, True])
def test_pipeline_routes_groups_and_sample_weight(regression_data, routing):
    X, y = regression_data
    arguments = {"groups": np.arange(300) // 5, "sample_weight": np.linspace(1, 3, 300)}
    selector = PermutationSelector(Ridge())
    direct = clone(selector).fit(X, y, **arguments)
    with sklearn.config_context(enable_metadata_routing=routing):
        last = Ridge().set_fit_request(sample_weight=False) if routing else Ridge()
        prefix = "" if routing else "select__"
        pipeline = Pipeline([("select", selector), ("model", last)])
        pipeline.fit(X, y, **{prefix + name: value for name, value in arguments.items()})
    np.testing.assert_array_equal(selector.pvalues_, direct.pvalues_)


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_routes_groups(regression_data, routing):
    groups = np.arange(300) // 5
    pipeline = Pipeline([("select", PermutationSelector(Ridge())), ("model", Ridge())])
    search = GridSearchCV(
        pipeline, {"select__alpha": [0.05]}, cv=GroupKFold(2), error_score="raise"
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(
            *regression_data, groups=groups, **({} if routing else {"select__groups": groups})
        )
    for rows in search.best_estimator_[0].test_indices_:
        assert set(np.bincount(groups[rows])) == {0, 5}


def test_refit_resets_fitted_attributes(regression_frame, regression_data):
    selector = (
        PermutationSelector()
        .fit(regression_frame[0], regression_frame[1] > 0)
        .fit(*regression_data)
    )
    assert not hasattr(selector, "feature_names_in_")
    assert not hasattr(selector, "classes_")


def test_inverse_transform_round_trip(regression_frame):
    selector = PermutationSelector().fit(*regression_frame)
    restored = pd.DataFrame(selector.inverse_transform(selector.transform(regression_frame[0])))
    assert restored.iloc[:, :3].equals(pd.DataFrame(regression_frame[0].iloc[:, :3].to_numpy()))
    assert (restored.iloc[:, 3:] == 0).all(axis=None)


class StrictSelector(PermutationSelector):
    """A subclass that exposes one inherited parameter and adds one of its own."""

    def __init__(self, alpha=0.01, label="strict"):
        super().__init__(Ridge(), alpha=alpha, rescue=False)
        self.label = label


def test_subclass_with_own_parameters(regression_data):
    selector = clone(StrictSelector(alpha=0.02)).fit(*regression_data)
    expected = PermutationSelector(Ridge(), alpha=0.02, rescue=False).fit(*regression_data)
    assert selector.summary() == expected.summary()
    assert selector.to_dict()["settings"] == expected.to_dict()["settings"] | {"label": "strict"}
    assert "StrictSelector" in selector._repr_html_()
    for copied in (pickle.loads(pickle.dumps(selector)), selector.select(alpha=0.02)):
        assert type(copied) is StrictSelector
        assert copied.get_params() == {"alpha": 0.02, "label": "strict"}
        assert copied.report().equals(expected.report())


def test_subclass_in_grid_search(regression_data):
    pipeline = Pipeline([("select", StrictSelector()), ("model", Ridge())])
    search = GridSearchCV(pipeline, {"select__alpha": [0.01, 0.05]}, cv=2, error_score="raise")
    assert search.fit(*regression_data).best_score_ > 0.8


class RecordingCallback(ProgressBar):
    """Inherit the propagation, whose base class differs between scikit-learn's releases."""

    def __init__(self):
        super().__init__(max_propagation_depth=None)
        self.events = []

    def __deepcopy__(self, memo):
        return self

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.events.append((type(estimator).__name__, context.task_name))

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.parametrize("is_in_pipeline", [False, True])
def test_callbacks_see_each_model_fit(is_in_pipeline):
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = PermutationSelector(Ridge(), cv=4, rescue=False)
    if is_in_pipeline:
        model = make_pipeline(model, Ridge())
    callback = RecordingCallback()
    model.set_callbacks(callback).fit(X, X[:, 0])
    assert callback.events.count(("PermutationSelector", "fit-model")) == 4
    assert [event for event in callback.events if isinstance(event, str)] == ["setup", "teardown"]
