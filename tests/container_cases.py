"""Generate tables, and check that each container gives the same result as a pandas frame.

    python tests/container_cases.py START STOP

That runs the seeds in subprocesses, so that an aborted process counts as a failure.
"""

import subprocess
import sys
import tempfile
import traceback
import warnings
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from xgboost import XGBClassifier, XGBRegressor

from permsel import PermutationSelector

N_ROWS = 240
SEEDS_PER_PROCESS = 100
TIMES = pd.date_range("2021-03-20", periods=12, freq="31h")
LABELS = np.array([f"level {letter}" for letter in "abcdefghijkl"])

# Each maps codes from 0 to 11 to a column of values in the same order.
NUMERIC_ENCODERS = {
    "float64": lambda codes: pa.array(codes / 7),
    "float32": lambda codes: pa.array(codes / 4, pa.float32()),
    "float16": lambda codes: pa.array((codes / 4).astype(np.float16)),
    "int8": lambda codes: pa.array(codes - 5, pa.int8()),
    "uint16": lambda codes: pa.array(codes, pa.uint16()),
    "int64": lambda codes: pa.array(codes * 1000),
}
ENCODERS = NUMERIC_ENCODERS | {
    "large_int": lambda codes: pa.array(10**18 + codes),
    "boolean": lambda codes: pa.array(codes > 5),
    "decimal": lambda codes: pa.array(
        [Decimal(int(code)) / 4 for code in codes], pa.decimal128(20, 2)
    ),
    "string": lambda codes: pa.array(LABELS[codes]),
    "numeric_string": lambda codes: pa.array([f"${code * 1.5}" for code in codes]),
    "dictionary": lambda codes: pa.array(pd.Categorical(LABELS[codes])),
    "ordered": lambda codes: pa.array(pd.Categorical(LABELS[codes], LABELS, ordered=True)),
    "date": lambda codes: pa.array(TIMES[codes].date),
    "timestamp": lambda codes: pa.array(TIMES[codes]),
    "zoned": lambda codes: pa.array(TIMES[codes].tz_localize("Asia/Tokyo")),
    "list": lambda codes: pa.array([[int(code) % 2] for code in codes]),
    "struct": lambda codes: pa.array([{"odd": int(code) % 2} for code in codes]),
}
NAMES = [
    "*",
    "^a.*$",
    "two words",
    'quo"te',
    "a.b",
    "é☃",
    "index",
    "0",
    "label",
    "value",
    "#1",
    "x",
]


class Case(NamedTuple):
    table: pa.Table
    n_files: int
    params: dict
    roles: dict


def make_case(seed):
    rng = np.random.default_rng(seed)
    is_classification = rng.random() < 0.5
    estimator = rng.choice(["default", "default", "linear", "lightgbm", "xgboost"])
    encoders = NUMERIC_ENCODERS if estimator == "linear" else ENCODERS
    names = iter(rng.permutation(NAMES).tolist())
    columns = {next(names): pa.array(rng.normal(size=N_ROWS))} if rng.random() < 0.8 else {}
    signal = rng.normal(size=N_ROWS)
    for dtype in rng.choice(list(encoders), 3):
        codes = rng.integers(12, size=N_ROWS)
        signal += rng.random() * (codes - 5.5) / 3
        is_missing = rng.random(N_ROWS) < (rng.choice([0, 0.1]) if estimator != "linear" else 0)
        is_missing[: rng.choice([0, N_ROWS // 2])] = False  # so that the files differ
        rows = pa.array(np.arange(N_ROWS), mask=is_missing)
        columns[next(names)] = encoders[dtype](codes).take(rows)

    labels = np.where(signal > np.quantile(signal, rng.choice([0.5, 0.92])), "yes", "no")
    columns["target"] = pa.array(labels if is_classification else signal)
    roles = {"y": "target"}
    if not is_classification and estimator in ("default", "linear") and rng.random() < 0.3:
        columns["second"] = pa.array(signal + rng.normal(size=N_ROWS))
        roles["y"] = ["target", "second"]
    if rng.random() < 0.3:
        groups = rng.integers(40, size=N_ROWS)
        columns["groups"] = pa.array(10**18 + groups if seed % 2 else groups.astype(str))
    if rng.random() < 0.3:
        columns["sample_weight"] = pa.array(rng.choice([0, 1, 1, 2, 3.5], N_ROWS))
    if rng.random() < 0.25:
        dtype = "int64" if estimator == "linear" else rng.choice(["int64", "date", "zoned"])
        columns["time"] = ENCODERS[dtype](rng.integers(12, size=N_ROWS))
    if rng.random() < 0.2:
        columns["by"] = pa.array(rng.integers(3, size=N_ROWS))
    roles |= {name: name for name in ("groups", "sample_weight", "time", "by") if name in columns}

    booster_params = {"n_estimators": 4, "n_jobs": 1}
    models = {
        "default": (None, None),
        "linear": (Ridge(), LogisticRegression()),
        "lightgbm": [
            model(verbose=-1, **booster_params) for model in (LGBMRegressor, LGBMClassifier)
        ],
        "xgboost": [
            model(enable_categorical=True, **booster_params)
            for model in (XGBRegressor, XGBClassifier)
        ],
    }
    params = {
        "estimator": models[estimator][int(is_classification)],
        "cv": 2,
        "rescue": bool(rng.random() < 0.2),
        "max_samples": [None, 150, 0.6][rng.integers(3)],
    }
    return Case(pa.table(columns), int(rng.integers(1, 5)), params, roles)


def convert_to_pandas(table):
    """Convert `table` without merging large integers, as Dask does with `dtype_backend`."""
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def make_containers(case, directory):
    parts = [case.table.take(rows) for rows in np.array_split(np.arange(N_ROWS), case.n_files)]
    paths = [str(Path(directory, f"{index}.parquet")) for index in range(case.n_files)]
    for part, path in zip(parts, paths, strict=True):
        pyarrow.parquet.write_table(part, path)
    with dask.config.set({"dataframe.convert-string": False}):
        dask_frame = dd.from_pandas(convert_to_pandas(case.table), npartitions=case.n_files)
    # polars and DuckDB read an ordered dictionary without its order.
    is_ordered = [getattr(dtype, "ordered", False) for dtype in case.table.schema.types]
    polars_dtypes = [pl.Enum(LABELS) if flag else None for flag in is_ordered]
    polars_casts = [
        pl.nth(j).cast(dtype) if dtype else pl.nth(j) for j, dtype in enumerate(polars_dtypes)
    ]
    relation = duckdb.connect().read_parquet(paths)
    enum_cast = f"::ENUM{tuple(LABELS.tolist())}"
    duckdb_columns = [
        f"""#{j + 1}{enum_cast * flag} AS "{name.replace('"', '""')}" """
        for j, (name, flag) in enumerate(zip(relation.columns, is_ordered, strict=True))
    ]
    return {
        "pandas": convert_to_pandas(case.table),
        "polars": pl.from_arrow(case.table).select(polars_casts),
        "pyarrow": case.table,
        "lazy polars": pl.scan_parquet(paths).select(polars_casts),
        "duckdb": relation.project(", ".join(duckdb_columns)),
        "dataset": pyarrow.dataset.dataset(paths),
        "dask": dask_frame,
    }


def assert_projection(name, container, selector):
    """Compare the output of `transform` with the columns that the engine itself selects."""
    actual = selector.transform(container)
    names = selector.get_feature_names_out().tolist()
    assert type(actual) is type(container)
    if name in ("pandas", "dask"):
        pd.testing.assert_frame_equal(*dask.compute(actual, container[names]))
    elif name == "duckdb":
        pd.testing.assert_frame_equal(actual.df(), container.df()[names])
    elif "polars" in name:
        expected = container.lazy().collect()
        expected = pl.DataFrame([expected.get_column(column) for column in names])
        assert actual.lazy().collect().equals(expected)
    elif name == "dataset":
        assert actual.to_table().equals(container.to_table().select(names))
    else:
        assert actual.equals(container.select(names))


def check_case(seed):
    case = make_case(seed)
    expected = None
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name, container in make_containers(case, directory).items():
            try:
                selector = PermutationSelector(**case.params).fit(container, **case.roles)
                expected = expected or selector
                np.testing.assert_array_equal(
                    selector.feature_names_in_, expected.feature_names_in_
                )
                np.testing.assert_array_equal(selector.support_, expected.support_)
                np.testing.assert_allclose(
                    selector.feature_importances_,
                    expected.feature_importances_,
                    rtol=1e-3,
                    atol=1e-5,
                )
                assert_projection(name, container, selector)
            except Exception as error:
                error.add_note(f"seed {seed}, {name}: {case.table.schema}, {case[1:]}")
                raise


def count_failures(seeds):
    n_failures = 0
    for seed in seeds:
        try:
            check_case(seed)
        except Exception:
            traceback.print_exc()
            n_failures += 1
    return n_failures


def main(start, stop):
    if stop - start <= SEEDS_PER_PROCESS:
        return count_failures(range(start, stop))
    n_failures = 0
    for first in range(start, stop, SEEDS_PER_PROCESS):
        bounds = map(str, (first, min(first + SEEDS_PER_PROCESS, stop)))
        n_failures += abs(subprocess.run([sys.executable, __file__, *bounds]).returncode)
    print(f"{n_failures} failures in {stop - start} cases")
    return min(n_failures, 1)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
