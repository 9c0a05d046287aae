"""Test `Table` and the selector with all supported containers and column types."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from permsel import PermutationSelector
from permsel._data.tables.base import ColumnReplacement
from permsel._data.tables.containers import as_table

pytestmark = pytest.mark.filterwarnings("error")


def compute_importances(X, y, estimator=None):
    return PermutationSelector(estimator, rescue=False).fit(X, y).feature_importances_


def reverse_categories(column):
    return column.cat.set_categories(["unused", *column.cat.categories[::-1]], ordered=True)


def make_memmap(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


def format_schema(X):
    return str(X.dtypes.to_dict() if isinstance(X, pd.DataFrame) else X.schema)


class SchemaCheckingRegressor(RegressorMixin, BaseEstimator):
    """Predict column x0, and assert that X has the expected container type and dtypes."""

    def __init__(self, container_type, schema):
        self.container_type = container_type
        self.schema = schema

    def fit(self, X, y):
        self.predict(X)
        return self

    def predict(self, X):
        assert type(X) is self.container_type
        assert format_schema(X) == self.schema
        return np.nan_to_num(np.asarray(X["x0"], dtype=float))


class CscCheckingRegressor(KNeighborsRegressor):
    """Assert that X is a CSC array in `predict`."""

    def predict(self, X):
        assert type(X) is sparse.csc_array
        return super().predict(X)


# Each converts the `frame` fixture, whose column x2 is categorical.
FRAME_CONVERTERS = {
    "object": lambda X: X.astype(object),
    "string": lambda X: X.astype({"x2": "string"}),
    "ordered": lambda X: X.assign(x2=reverse_categories(X["x2"])),
    "integer_categories": lambda X: X.assign(x2=X["x2"].cat.rename_categories([5, 7, 9, 30])),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow_backed": lambda X: X.astype({"x2": object}).convert_dtypes(dtype_backend="pyarrow"),
    "string_index": lambda X: X.set_axis([f"r{i % 7}" for i in range(len(X))]),
    "shuffled_index": lambda X: X.set_axis(np.random.default_rng(0).permutation(len(X))),
    "integer_names": lambda X: X.set_axis(range(10, 2, -1), axis=1),
    "mixed_names": lambda X: X.set_axis(["a", 0, 1, "b", 2.5, "c", "d", "e"], axis=1),
    "tuple_names": lambda X: X.set_axis(
        pd.MultiIndex.from_product([["a", "b"], list("wxyz")]), axis=1
    ),
    "polars": pl.from_pandas,
    "polars_string": lambda X: pl.from_pandas(X).cast({"x2": pl.String}),
    "polars_enum": lambda X: pl.from_pandas(X).cast(
        {"x2": pl.Enum([*X["x2"].cat.categories][::-1])}
    ),
    "pyarrow": pa.Table.from_pandas,
    "object_array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
}
# Each takes an array and a temporary directory.
MATRIX_CONVERTERS = {
    "float32": lambda X, _: X.astype(np.float32),
    "int16": lambda X, _: X.astype(np.int16),
    "int64": lambda X, _: X.astype(np.int64),
    "fortran": lambda X, _: np.asfortranarray(X),
    "memmap": make_memmap,
    "csr_matrix": lambda X, _: sparse.csr_matrix(X),
    "csc_array": lambda X, _: sparse.csc_array(X),
    "integer_coo": lambda X, _: sparse.coo_array(X.astype(int)),
    "sparse_frame": lambda X, _: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}
CONTAINERS = {
    "numpy": np.asarray,
    "sparse": sparse.csr_array,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
}
BOOSTERS = {
    "lightgbm": LGBMRegressor(n_estimators=10, verbose=-1),
    "xgboost": XGBRegressor(n_estimators=10, enable_categorical=True),
    "pipeline": make_pipeline(LGBMRegressor(n_estimators=10, verbose=-1)),
}


@pytest.mark.parametrize("convert", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS)
def test_selector_frame_type_invariance(regression_frame, convert):
    X, y = regression_frame
    X_converted = convert(X)
    expected = PermutationSelector().fit(X, y)
    selector = PermutationSelector().fit(X_converted, y)
    np.testing.assert_array_equal(selector.feature_importances_, expected.feature_importances_)
    np.testing.assert_array_equal(
        selector.report()["correlation"], expected.report()["correlation"]
    )
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]

    X_selected = selector.transform(X_converted)
    if isinstance(X_converted, pd.DataFrame):
        pd.testing.assert_frame_equal(X_selected, X_converted.iloc[:, [0, 1, 2]])
    elif isinstance(X_converted, pl.DataFrame | pa.Table):
        assert X_selected.equals(X_converted.select(["x0", "x1", "x2"]))
    else:
        assert X_selected.shape == (300, 3)


@pytest.mark.parametrize("convert", MATRIX_CONVERTERS.values(), ids=MATRIX_CONVERTERS)
def test_selector_matrix_type_invariance(regression_data, convert, tmp_path):
    X, y = regression_data
    X = np.round(X * 2)
    X_converted = convert(X, tmp_path)
    selector = PermutationSelector().fit(X_converted, y)
    np.testing.assert_allclose(selector.feature_importances_, compute_importances(X, y), atol=1e-12)

    X_selected = selector.transform(X_converted)
    assert sparse.issparse(X_selected) == sparse.issparse(X_converted)
    assert getattr(X_selected, "format", None) == getattr(X_converted, "format", None)


@pytest.mark.parametrize(
    "estimator",
    [Ridge(solver="lsqr", tol=1e-12), KNeighborsRegressor(algorithm="brute")],
    ids=["ridge", "neighbors"],
)
def test_importances_sparse_dense_equivalence(regression_data, estimator):
    X, y = regression_data
    X = X * (X > -0.5)
    X[:, 1] = np.random.default_rng(0).random(300)
    np.testing.assert_allclose(
        compute_importances(sparse.csr_array(X), y, estimator),
        compute_importances(X, y, estimator),
        atol=1e-7,
    )


def test_default_model_degenerate_columns(regression_data):
    X, y = regression_data
    X_degenerate = pd.DataFrame(
        {
            "signal": np.select([X[:, 2] > 1, X[:, 2] < -1], [np.inf, -np.inf], X[:, 2]),
            "constant": 1,
            "empty": np.nan,
            "none": None,
            "id": [f"row {i}" for i in range(300)],
            "flag": pd.array(np.where(X[:, 3] > 1, None, X[:, 4] > 0), dtype="boolean"),
            "lists": [[i] for i in range(300)],
            "duration": pd.to_timedelta(X[:, 1], unit="h"),
            "rank": X[:, 0].argsort().argsort(),
        }
    )
    selector = PermutationSelector().fit(X_degenerate, y)
    assert list(selector.get_feature_names_out()) == ["signal", "duration", "rank"]
    assert selector.method_ == "exact"
    assert (selector.pvalues_[1:5] == 1).all()


# Each maps ranks monotonically to values that a careless conversion to float would merge.
RANK_CONVERTERS = {
    "beyond_float32": lambda ranks: ranks + 2**30,
    "beyond_float64": lambda ranks: ranks + 2**62,
    "nullable_integers": lambda ranks: pd.array([None, *(ranks[1:] + 2**62)], dtype="Int64"),
    "nanoseconds": lambda ranks: pd.Timestamp("2024-01-01") + pd.to_timedelta(ranks, unit="ns"),
    "time_zone": lambda ranks: (
        pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(ranks, unit="s")
    ),
    "dates": lambda ranks: [
        datetime.date(2020, 1, 1) + datetime.timedelta(days=int(rank)) for rank in ranks
    ],
    "decimals": lambda ranks: [decimal.Decimal(int(rank)) / 100 for rank in ranks],
    "tiny_floats": lambda ranks: ranks * 1e-30,
    "huge_floats": lambda ranks: ranks * 1e305,
}


@pytest.mark.parametrize("convert", RANK_CONVERTERS.values(), ids=RANK_CONVERTERS)
def test_importances_high_precision_values(regression_data, convert):
    X, y = regression_data
    X = pd.DataFrame(X)
    expected = compute_importances(X, y)[0]
    X[0] = convert(X[0].to_numpy().argsort().argsort())
    assert compute_importances(X, y)[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "frame_type", ["string", "ordered", "string_index", "polars", "polars_enum", "pyarrow"]
)
def test_estimator_input_frame_schema(regression_frame, frame_type):
    X, y = regression_frame
    X = FRAME_CONVERTERS[frame_type](X)
    estimator = SchemaCheckingRegressor(container_type=type(X), schema=format_schema(X))
    importances = compute_importances(X, y, estimator)
    assert importances[0] > 1
    assert not importances[1:].any()


def test_estimator_input_sparse_format(regression_data):
    X, y = regression_data
    assert compute_importances(sparse.csc_array(X), y, CscCheckingRegressor())[0] > 1


@pytest.mark.parametrize("booster", BOOSTERS.values(), ids=BOOSTERS)
@pytest.mark.parametrize(
    "names",
    [["a[0]", "len, km", "a b", "a_b", "築年数", "x<1", '"', ""], range(8, 0, -1)],
    ids=["special_characters", "integers"],
)
def test_boosters_arbitrary_column_names(regression_frame, booster, names):
    X, y = regression_frame
    selector = PermutationSelector(booster).fit(X.set_axis(names, axis=1), y)
    np.testing.assert_array_equal(selector.feature_importances_, compute_importances(X, y, booster))
    assert list(selector.get_feature_names_out()[:3]) == list(names[:3])


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("frame_type", ["polars", "pyarrow", "string", "object"])
def test_boosters_categorical_frame_types(regression_frame, library, frame_type):
    X, y = regression_frame
    np.testing.assert_array_equal(
        compute_importances(FRAME_CONVERTERS[frame_type](X), y, BOOSTERS[library]),
        compute_importances(X, y, BOOSTERS[library]),
    )


def test_convert_for_boosters_numpy_and_arrow_dtypes():
    table = as_table(pd.DataFrame({"a": [1.5, 2.5]}))
    assert table.convert_for_boosters() is table
    arrow_table = as_table(table.native.astype("float64[pyarrow]"))
    assert arrow_table.convert_for_boosters().native.equals(table.native)


def test_fit_duplicate_column_names_error(regression_data):
    X, y = regression_data
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        compute_importances(pd.DataFrame(X, columns=list("abcdefga")), y)


@pytest.mark.parametrize("estimator", [None, BOOSTERS["lightgbm"]], ids=["default", "lightgbm"])
def test_fit_inputs_unmodified(regression_frame, estimator):
    X, y = regression_frame
    X = FRAME_CONVERTERS["string_index"](X).astype({"x2": object})
    X_original = X.copy()
    y_original = y.copy()
    original_repr = repr(estimator)
    sample_weight = np.arange(300.0)

    PermutationSelector(estimator).fit(X, y, sample_weight=sample_weight)

    pd.testing.assert_frame_equal(X, X_original)
    np.testing.assert_array_equal(y, y_original)
    np.testing.assert_array_equal(sample_weight, np.arange(300))
    assert repr(estimator) == original_repr
    assert not hasattr(estimator, "booster_")


@pytest.mark.parametrize("convert", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS)
def test_rotate_columns_frame_dtypes(regression_frame, convert):
    X, _ = regression_frame
    table = as_table(convert(X.astype({"x3": "float32"})))
    columns = np.arange(8)
    shifts = columns * 50
    rotated = as_table(table.rotate_columns(np.arange(table.n_rows), shifts))
    expected = [
        np.roll(values, -shift)
        for values, shift in zip(table.get_encoded_columns(columns), shifts, strict=True)
    ]
    np.testing.assert_array_equal(rotated.get_encoded_columns(columns), expected)
    assert rotated.names == table.names
    assert getattr(rotated, "dtypes", None) == getattr(table, "dtypes", None)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_rotate_columns_row_subset(container):
    X = np.arange(18.0).reshape(6, 3)
    rows = np.array([0, 2, 3, 5])
    shifts = np.array([0, 1, 3])
    rotated = as_table(as_table(container(X)).rotate_columns(rows, shifts))
    expected = [np.roll(X[rows, j], -shift) for j, shift in enumerate(shifts)]
    np.testing.assert_array_equal(rotated.get_encoded_columns(np.arange(3)), expected)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_stack_replacements_containers(container):
    X = np.arange(12.0).reshape(4, 3)
    replacements = [
        ColumnReplacement(
            rows=np.array([0, 1]), columns=np.array([1]), source_rows=np.array([3, 2])
        ),
        ColumnReplacement(rows=np.array([2]), columns=np.array([0, 2]), source_rows=np.array([0])),
    ]
    stacked = as_table(container(X)).stack_replacements(replacements)
    assert type(stacked) is type(container(X))
    np.testing.assert_array_equal(
        as_table(stacked).get_encoded_columns(np.arange(3)).T, [[0, 10, 2], [3, 7, 5], [0, 7, 2]]
    )


@pytest.mark.parametrize(
    ("container_type", "typical_value"),
    [("numpy", 10), ("sparse", 0), ("pandas", 10), ("polars", 10)],
)
def test_fill_with_typical_values_containers(container_type, typical_value):
    X = np.arange(18.0).reshape(6, 3)
    filled = as_table(CONTAINERS[container_type](X)).fill_with_typical_values(np.array([1]))
    expected = X.copy()
    expected[:, 1] = typical_value
    np.testing.assert_array_equal(filled.get_encoded_columns(np.arange(3)), expected.T)
