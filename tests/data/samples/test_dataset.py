"""Test sample weights, segments, and arguments that name columns of X."""

import numpy as np
import pandas as pd
import pytest
from naive import make_data
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from permsel import PermutationSelector
from permsel._data.samples.dataset import make_dataset
from permsel._data.samples.segments import assign_segments
from permsel._data.tables.containers import as_table


def make_range_dataset(n_rows, sample_weight=None):
    table = as_table(np.arange(n_rows)[:, None])
    return make_dataset(table, np.arange(n_rows) + 0.5, sample_weight, groups=None, task=None)


@pytest.mark.parametrize(
    "estimator", [None, Ridge(), KNeighborsRegressor()], ids=["default", "ridge", "neighbors"]
)
def test_sample_weight_zero_equivalent_to_dropping_rows(regression_data, estimator):
    X, y = regression_data
    has_weight = np.arange(300) % 4 > 0
    X_corrupted = np.where(has_weight[:, None], X, 1e9)
    y_corrupted = np.where(has_weight, y, np.nan)
    selector = PermutationSelector(estimator)
    selector.fit(X_corrupted, y_corrupted, sample_weight=has_weight)
    expected = PermutationSelector(estimator).fit(X[has_weight], y[has_weight])
    np.testing.assert_array_equal(selector.pvalues_, expected.pvalues_)
    assert has_weight[np.concatenate(selector.test_indices_)].all()


@pytest.mark.parametrize(
    "estimator", [None, make_pipeline(StandardScaler(), Ridge())], ids=["default", "pipeline"]
)
def test_sample_weight_effect_and_scale_invariance(regression_data, estimator):
    X, _ = regression_data
    is_first_half = np.arange(300) < 150
    y = np.where(is_first_half, X[:, 3], X[:, 4])
    sample_weight = np.where(is_first_half, 1, 1e-6)
    selector = PermutationSelector(estimator).fit(X, y, sample_weight=sample_weight)
    scaled = PermutationSelector(estimator).fit(X, y, sample_weight=sample_weight * 1e5)
    assert selector.feature_importances_[3] > 1.2
    assert abs(selector.feature_importances_[4]) < 0.02
    np.testing.assert_allclose(selector.feature_importances_, scaled.feature_importances_)


@pytest.mark.filterwarnings("error")
def test_sample_weight_low_effective_sample_size_error():
    sample_weight = np.ones(1000)
    sample_weight[1] = 1e6
    with pytest.raises(ValueError, match=r"only 1\.0 effective rows of 1000.*Row 1 alone"):
        PermutationSelector().fit(*make_data(n_samples=1000), sample_weight=sample_weight)


def test_sample_weight_low_effective_sample_size_small_table():
    dataset = make_range_dataset(20, sample_weight=np.arange(1, 21))
    assert len(dataset.sample_weight) == 20


def test_assign_segments_missing_labels():
    dataset = make_range_dataset(6)
    segmented = assign_segments(dataset, ["b", None, "a", "b", "a", None], dataset.table)
    assert segmented.segments.tolist() == [1, 2, 0, 1, 0, 2]
    assert segmented.segment_labels.tolist() == ["a", "b", None]


def test_assign_segments_too_many_labels_error():
    dataset = make_range_dataset(6)
    with pytest.raises(ValueError, match="4 distinct labels"):
        assign_segments(dataset, [0, 1, 2, 3, 0, 1], dataset.table)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame], ids=["numpy", "pandas"])
@pytest.mark.parametrize("argument_name", ["y", "groups", "sample_weight", "by", "time"])
def test_unknown_column_name_error(regression_data, argument_name, convert):
    X, y = regression_data
    arguments = {"y": y, argument_name: "unknown"}
    with pytest.raises(ValueError, match=f"{argument_name} names 'unknown', which is not a column"):
        PermutationSelector().fit(convert(X), **arguments)
