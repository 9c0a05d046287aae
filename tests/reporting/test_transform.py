"""Test that `transform` matches the columns of frames by name, and keeps lazy frames lazy."""

import dask.dataframe as dd
import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from naive import make_data
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from permsel import PermutationSelector

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

# polars and DuckDB interpret the first two names as patterns.
COLUMN_NAMES = ["^a.*$", "*", "ab", *"defgh"]
SELECTED_NAMES = COLUMN_NAMES[:3]
# Functions that convert from pandas and back. The unbound methods fail on another container.
CONVERTERS = {
    "pandas": (pd.DataFrame, lambda X: X),
    "polars": (pl.from_pandas, pl.DataFrame.to_pandas),
    "pyarrow": (pa.Table.from_pandas, pa.Table.to_pandas),
    "record_batch": (pa.RecordBatch.from_pandas, pa.Table.to_pandas),
    "narwhals": (nw.from_native, lambda X: X),
    "lazy_polars": (pl.LazyFrame, lambda X: pl.LazyFrame.collect(X).to_pandas()),
    "dask": (lambda X: dd.from_pandas(X, 3), dd.DataFrame.compute),
}


@pytest.fixture(scope="module")
def X_named():
    X, _ = make_data(n_features=8)
    return pd.DataFrame(X, columns=COLUMN_NAMES)


@pytest.fixture(scope="module")
def selector(X_named):
    _, y = make_data(n_features=8)
    return PermutationSelector(Ridge()).fit(X_named, y)


@pytest.mark.parametrize(("from_pandas", "to_pandas"), CONVERTERS.values(), ids=CONVERTERS)
def test_transform_frame_by_name(selector, X_named, from_pandas, to_pandas):
    variants = [
        X_named,
        X_named[COLUMN_NAMES[::-1]],
        X_named[SELECTED_NAMES[::-1]],
        X_named.assign(new=1).drop(columns="e"),
    ]
    for X in variants:
        transformed = selector.transform(from_pandas(X))
        pd.testing.assert_frame_equal(to_pandas(transformed), X_named[SELECTED_NAMES])
    with pytest.raises(ValueError, match="1 selected column is missing from X: 'ab'"):
        selector.transform(from_pandas(X_named.drop(columns="ab")))


def test_transform_duckdb_by_name(regression_data):
    X, y = regression_data
    X = pd.DataFrame(X).add_prefix("c")
    selector = PermutationSelector(Ridge()).fit(X, y)
    assert selector.transform(duckdb.from_df(X.iloc[:, ::-1].copy())).df().equals(X.iloc[:, :3])


def test_transform_lazy_frame_not_collected(selector, X_named, tmp_path):
    X_named.to_parquet(tmp_path / "X.parquet")
    X_lazy = pl.scan_parquet(tmp_path / "X.parquet")
    X_raising = X_lazy.with_columns(pl.col("ab").map_batches(lambda _: 1 / 0, pl.Float64))
    assert selector.transform(X_raising).collect_schema().names() == SELECTED_NAMES
    with pytest.raises(ValueError, match=r"lazy frame, but set_output\(transform='pandas'\)"):
        selector.select().set_output(transform="pandas").transform(X_lazy)


def test_transform_array_after_fit_on_frame(selector, X_named):
    with pytest.warns(UserWarning, match="feature names"):
        transformed = selector.transform(X_named.to_numpy())
    np.testing.assert_array_equal(transformed, X_named[SELECTED_NAMES])


def test_transform_by_position_after_fit_on_array(X_named, regression_data):
    X, y = regression_data
    selector = PermutationSelector(Ridge()).fit(X, y)
    assert selector.transform(pl.LazyFrame(X_named)).collect().columns == ["x0", "x1", "x2"]
    with pytest.raises(ValueError, match="expecting 8 features"):
        selector.transform(X[:, :3])


def test_transform_default_integer_names(regression_data):
    X_array, y = regression_data
    X = pd.DataFrame(X_array)
    selector = PermutationSelector(Ridge()).fit(X, y)
    for columns in ([7, 2, 1, 0], [0, 1, 2]):
        assert selector.transform(X[columns]).equals(X[[0, 1, 2]])
    with pytest.raises(ValueError, match="shifted"):
        selector.transform(pd.DataFrame(X_array[:, 1:]))


@pytest.mark.parametrize("names", [[0, 1, 2], [7.5, ("a", 1), "b"]], ids=["integers", "mixed"])
def test_transform_non_string_names(regression_data, names):
    X, y = regression_data
    X = pd.DataFrame(X[:, :4], columns=pd.Index([*names, 9], tupleize_cols=False))
    pipeline = make_pipeline(PermutationSelector(rescue=False), "passthrough").fit(X, y)
    selector = pipeline[0]
    assert selector.get_feature_names_out().tolist() == names
    assert selector.transform(dd.from_pandas(X.iloc[:, ::-1], 2)).compute().equals(X.iloc[:, :3])
    assert "PermutationSelector" in selector._repr_html_()
    assert "PermutationSelector" in pipeline._repr_html_()
    assert list(selector.set_output(transform="pandas").transform(X)) == names
    assert selector.set_output(transform="polars").transform(X).columns == list(map(str, names))


@pytest.mark.parametrize("input_library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("output_library", ["pandas", "polars"])
def test_set_output_preserves_values_and_dtypes(input_library, output_library):
    row_indices = np.arange(60)
    X = pd.DataFrame(
        {
            "large integer": 2**60 + row_indices,
            "nullable integer": pd.Series(2**60 + row_indices, dtype="Int64").mask(
                row_indices == 1
            ),
            "float32": np.float32(row_indices),
            "string": np.where(row_indices % 2, "a", "b"),
            "category": pd.Categorical(np.where(row_indices % 3, "x", "y")),
            "datetime": pd.date_range("2020", periods=60, tz="Europe/Paris", unit="us"),
        }
    )
    selector = PermutationSelector(rescue=False, keep=list(X)).fit(X, row_indices + 0.5)
    from_pandas, _ = CONVERTERS[input_library]
    transformed = selector.set_output(transform=output_library).transform(from_pandas(X))
    if output_library == "polars":
        assert transformed.equals(pl.from_pandas(X))
        assert transformed.schema == pl.from_pandas(X).schema
    else:
        pd.testing.assert_frame_equal(transformed, X, check_exact=True, check_categorical=False)


def test_inverse_transform_by_name(selector, X_named):
    restored = selector.inverse_transform(X_named[SELECTED_NAMES[::-1]])
    np.testing.assert_array_equal(restored, X_named.to_numpy() * (np.arange(8) < 3))
