"""Measure time and peak memory on large inputs, and the effects of caching and nested parallelism.

Each case runs in a new process, so that its peak memory is independent of the other cases.

    python benchmarks/scale.py {memory,ratios,disk} [--only TEXT] [--data-dir DIR]
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import cli
import datasets
import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from measurement import Record, get_peak_memory_mb, measure_median_time, measure_time
from numpy.typing import ArrayLike
from result_tables import publish_table
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from permsel import PermutationSelector, measure_importance

N_INFORMATIVE = 10
COEF = np.linspace(1, 0.2, N_INFORMATIVE)


def make_dense_data(n_samples: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate a linear regression problem with float32 features."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, n_features), dtype=np.float32)
    return X, X[:, :N_INFORMATIVE] @ COEF + rng.normal(size=n_samples)


def make_sparse_data(
    n_samples: int, n_features: int, density: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """Generate a sparse regression problem with 200 informative features."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_samples, n_features), density=density, format="csr", rng=rng)
    return X, X[:, :200].sum(axis=1) + 0.1 * rng.normal(size=n_samples)


def make_discrete_data(
    n_samples: int, n_features: int, dtype: str = "category"
) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate a regression problem whose features have 30 distinct values of type `dtype`."""
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=(n_samples, n_features))
    category_effects = np.linspace(-1.7, 1.7, 30)
    y = category_effects[codes[:, :N_INFORMATIVE]] @ COEF + rng.normal(size=n_samples)
    return pd.DataFrame(codes).astype(dtype), y


def make_classification_data(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate a classification problem with 6,000 samples and 50 features."""
    return make_classification(
        6000,
        50,
        n_informative=N_INFORMATIVE,
        n_classes=n_classes,
        n_clusters_per_class=1,
        random_state=0,
    )


def make_ratio_record(duration: float, reference_duration: float, reference: str) -> Record:
    return {"seconds": duration, "reference": reference, "ratio": duration / reference_duration}


def load_kernels() -> None:
    """Load the JIT kernels of a default fit, so that they are not timed."""
    PermutationSelector().fit(*make_dense_data(200, 12))


def benchmark_first_fit() -> Record:
    """Compare the first fit of a process, which compiles or loads JIT kernels, with the second."""
    X, y = make_dense_data(200, 12)
    first_time = measure_time(PermutationSelector().fit, X, y)
    return make_ratio_record(
        first_time, measure_time(PermutationSelector().fit, X, y), "the second fit"
    )


def benchmark_peak_memory(make_data: Callable[..., tuple], *args: object) -> Record:
    """Return the time and the peak memory of a default fit on `make_data(*args)`."""
    X, y = make_data(*args)
    duration = measure_time(PermutationSelector().fit, X, y)
    peak_memory = get_peak_memory_mb()
    if sparse.issparse(X):
        input_bytes = X.data.nbytes
    else:
        input_bytes = pd.DataFrame(X, copy=False).memory_usage().sum()
    return {"input MB": input_bytes / 1e6, "peak MB": peak_memory, "seconds": duration}


def benchmark_support_vectors() -> Record:
    """Return the time and the peak memory of `measure_importance` with 50,000 support vectors."""
    X, y = make_dense_data(2000, 40)
    support_vectors, dual_coef = make_dense_data(50_000, 40)
    model = KernelRidge(kernel="rbf").fit(X[:10], y[:10])
    # A fit on 50,000 samples would need 20 GB, so the fitted attributes are random instead.
    model.X_fit_ = support_vectors.astype(float)
    model.dual_coef_ = dual_coef / 100
    duration = measure_time(measure_importance, model, X, y)
    return {
        "input MB": model.X_fit_.nbytes / 1e6,
        "peak MB": get_peak_memory_mb(),
        "seconds": duration,
    }


def compare_alternately(
    run: Callable[[], object], run_reference: Callable[[], object], reference: str
) -> Record:
    """Return the ratio of the median times of three alternating calls, on one thread."""
    load_kernels()
    with threadpool_limits(1):
        times = [(measure_time(run), measure_time(run_reference)) for _ in range(3)]
    return make_ratio_record(*np.median(times, axis=0), reference)


def compare_with_lightgbm(n_samples: int, n_features: int) -> Record:
    """Compare the time of a default fit with that of one LightGBM fit with default parameters."""
    X, y = make_dense_data(n_samples, n_features)
    return compare_alternately(
        partial(PermutationSelector(n_jobs=1).fit, X, y),
        partial(LGBMRegressor(verbose=-1, n_jobs=1).fit, X, y),
        "one fit of a default LightGBM",
    )


def benchmark_categorical_features() -> Record:
    """Compare 400 features of 25 categories with the same codes as numeric features."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(25, size=(2000, 400)))
    category_effects = rng.normal(size=25)
    y = category_effects[X[0]] + rng.normal(size=2000)
    selector = PermutationSelector(n_jobs=1)
    return compare_alternately(
        partial(selector.fit, X.astype("category"), y),
        partial(selector.fit, X, y),
        "the same codes as numbers",
    )


def benchmark_wide_pipeline(data_dir: Path | None) -> Record:
    """Compare a fit on the frame `prostate` with the time that it spends in the pipeline's fits."""
    dataset = datasets.load_dataset("prostate", data_dir)
    selector = PermutationSelector(make_pipeline(StandardScaler(), LogisticRegression()), n_jobs=1)
    fit_pipeline = Pipeline.fit
    fit_times = []

    def fit_timed(pipeline: Pipeline, *args: object) -> Pipeline:
        fit_times.append(measure_time(fit_pipeline, pipeline, *args))
        return pipeline

    selector.fit(dataset.X.iloc[:, :20], dataset.y)  # Load the JIT kernels.
    with threadpool_limits(1), patch.object(Pipeline, "fit", fit_timed):
        duration = measure_time(selector.fit, dataset.X, dataset.y)
    return make_ratio_record(duration, sum(fit_times), f"its {len(fit_times)} fits of the pipeline")


def benchmark_conditional_importance() -> Record:
    """Compare the time of a fit with `conditional=True` with that of a default fit."""
    X, y = make_discrete_data(2000, 50)
    return compare_alternately(
        partial(PermutationSelector(conditional=True, n_jobs=1).fit, X, y),
        partial(PermutationSelector(n_jobs=1).fit, X, y),
        "a default fit",
    )


def benchmark_class_count() -> Record:
    """Compare the time of a fit with 60 classes with that of a fit with 6 classes."""
    selector = PermutationSelector(task="classification")
    selector.fit(*make_classification_data(n_classes=3))  # Load the JIT kernels.
    time_6_classes = measure_time(selector.fit, *make_classification_data(n_classes=6))
    time_60_classes = measure_time(selector.fit, *make_classification_data(n_classes=60))
    return make_ratio_record(time_60_classes, time_6_classes, "6 classes")


def benchmark_output_count() -> Record:
    """Compare the time of a fit with 20 outputs with that of a fit with one output."""
    X, y = make_dense_data(5000, 50)
    rng = np.random.default_rng(1)
    extra_coef = rng.uniform(0.2, 1, size=(N_INFORMATIVE, 19))
    extra_outputs = X[:, :N_INFORMATIVE] @ extra_coef + rng.normal(size=(5000, 19))
    y_multi_output = np.column_stack([y, extra_outputs])

    load_kernels()
    selector = PermutationSelector()
    single_output_time = measure_median_time(partial(selector.fit, X, y))
    multi_output_time = measure_time(selector.fit, X, y_multi_output)
    return make_ratio_record(multi_output_time, single_output_time, "one output")


def measure_grid_search_time(
    selector: PermutationSelector, thresholds: ArrayLike, n_jobs: int | None = None
) -> float:
    """Return the duration in seconds of a grid search over the selector's `threshold`."""
    pipeline = Pipeline([("select", selector), ("model", Ridge())])
    search = GridSearchCV(pipeline, {"select__threshold": thresholds}, cv=3, n_jobs=n_jobs)
    X, y = make_dense_data(5000, 50)
    return measure_time(search.fit, X, y)


def benchmark_caching() -> Record:
    """Compare grid searches over ten thresholds and over one, with the selector's `memory` set."""

    def measure_cached_search_time(thresholds: ArrayLike) -> float:
        with tempfile.TemporaryDirectory() as cache_directory:
            return measure_grid_search_time(PermutationSelector(memory=cache_directory), thresholds)

    load_kernels()
    one_threshold_time = measure_cached_search_time([0])
    ten_thresholds_time = measure_cached_search_time(np.linspace(0, 0.2, 10))
    return make_ratio_record(ten_thresholds_time, one_threshold_time, "one threshold")


def benchmark_nested_parallelism() -> Record:
    """Compare `n_jobs=None` with `n_jobs=1` for a selector inside a parallel grid search."""

    def measure_parallel_search_time(inner_n_jobs: int | None) -> float:
        estimator = LGBMRegressor(verbose=-1, n_jobs=inner_n_jobs)
        selector = PermutationSelector(estimator, n_jobs=inner_n_jobs)
        return measure_grid_search_time(selector, [0], n_jobs=-1)

    measure_parallel_search_time(inner_n_jobs=1)  # Start the workers and load the JIT kernels.
    default_time = measure_parallel_search_time(inner_n_jobs=None)
    single_thread_time = measure_parallel_search_time(inner_n_jobs=1)
    return make_ratio_record(default_time, single_thread_time, "the same with n_jobs=1")


def defer_lazy_case(function_name: str, **params: object) -> Callable[[], Record]:
    """Return a case that imports `lazy_frames` and calls its function `function_name`.

    The import is deferred, because the data frame engines would add to every case's peak memory.
    """

    def run_case() -> Record:
        return getattr(import_module("lazy_frames"), function_name)(**params)

    return run_case


# These cases run in this order with the same, initially empty, Numba cache directory.
JIT_CACHE_CASES = {
    "the first fit after installing, 200 × 12": benchmark_first_fit,
    "the first fit of a later process, 200 × 12": benchmark_first_fit,
}


def make_suites(data_dir: Path | None) -> dict[str, dict[str, Callable[[], Record]]]:
    """Return the cases of each table, by their names."""
    measure_dense = partial(benchmark_peak_memory, make_dense_data)
    measure_discrete = partial(benchmark_peak_memory, make_discrete_data, 2000, 800)
    memory_cases = {
        "100,000 × 100, float32": partial(measure_dense, 100_000, 100),
        "1,000,000 × 100, float32": partial(measure_dense, 1_000_000, 100),
        "1,000 × 20,000, float32": partial(measure_dense, 1_000, 20_000),
        "20,000 × 50,000, sparse at 0.1%": partial(
            benchmark_peak_memory, make_sparse_data, 20_000, 50_000, 0.001
        ),
        "2,000 × 800, numeric": partial(measure_discrete, "float64"),
        "2,000 × 800, of 30 categories": partial(measure_discrete, "category"),
        "measure_importance, 2,000 × 40, 50,000 support vectors": benchmark_support_vectors,
    }
    ratio_cases = JIT_CACHE_CASES | {
        "200,000 × 100, one thread": partial(compare_with_lightgbm, 200_000, 100),
        "600 × 10,000, one thread": partial(compare_with_lightgbm, 600, 10_000),
        "2,000 × 400, of 25 categories, one thread": benchmark_categorical_features,
        "conditional=True, 2,000 × 50 categorical, one thread": benchmark_conditional_importance,
        "60 classes, 6,000 × 50": benchmark_class_count,
        "20 outputs, 5,000 × 50": benchmark_output_count,
        "a search over 10 thresholds, with memory": benchmark_caching,
        "inside GridSearchCV(n_jobs=-1)": benchmark_nested_parallelism,
    }
    if data_dir is not None:
        name = "scaler and logistic regression on prostate, one thread"
        ratio_cases[name] = partial(benchmark_wide_pipeline, data_dir)
    sizes = [(engine, 3) for engine in ("polars", "duckdb", "pyarrow", "dask")] + [("polars", 30)]
    disk_cases = {
        f"{operation}, {engine}, {n_millions} million rows": defer_lazy_case(
            function_name, engine=engine, n_rows=n_millions * 10**6
        )
        for operation, function_name in [
            ("fit", "benchmark_fit"),
            ("measure_importance", "benchmark_importance"),
        ]
        for engine, n_millions in sizes
    }
    measure_cluster = partial(defer_lazy_case, "benchmark_dask_cluster", n_rows=3_000_000)
    disk_cases |= {
        "3 million rows in memory": defer_lazy_case("compare_with_in_memory", n_rows=3_000_000),
        "3 million rows on two Dask workers": measure_cluster(),
        "the same, while one worker is killed": measure_cluster(kill_worker=True),
    }
    return {"memory": memory_cases, "ratios": ratio_cases, "disk": disk_cases}


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("suite", choices=make_suites(None))
    cli.add_filter_option(parser)
    cli.add_data_dir_option(parser)
    parser.add_argument("--in-process", metavar="CASE", help="run one case, and print it as JSON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = make_suites(args.data_dir)[args.suite]
    if args.in_process:
        print(json.dumps(cases[args.in_process]()))
        return

    records = []
    with tempfile.TemporaryDirectory() as jit_cache_directory:
        for case_name in cases:
            if not cli.matches_filter(case_name, args.only):
                continue
            environment = dict(os.environ)
            if case_name in JIT_CACHE_CASES:
                environment["NUMBA_CACHE_DIR"] = jit_cache_directory
            command = [sys.executable, *sys.argv, "--in-process", case_name]
            output = subprocess.check_output(command, env=environment, text=True)
            records.append({"case": case_name} | json.loads(output.splitlines()[-1]))
    publish_table(
        args, f"scale_{args.suite}", pd.DataFrame(records), {"seconds": ".1f", "ratio": ".2f"}
    )


if __name__ == "__main__":
    main()
