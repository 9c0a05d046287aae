"""The cases of `scale.py` that measure time and peak memory on Parquet files.

The data is sorted by y, and has 50 float32 features, of which the first ten are informative.

    python benchmarks/scale.py disk
"""

import os
import signal
import tempfile
import threading
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
from distributed import Client, LocalCluster
from lightgbm import LGBMRegressor
from measurement import Record, get_peak_memory_mb, run_timed
from scipy.special import ndtri

from permsel import PermutationSelector, measure_importance

N_ROWS_PER_FILE = 250_000
N_FEATURES = 50
N_INFORMATIVE = 10
COEF = np.linspace(1, 0.2, N_INFORMATIVE)
KILL_DELAY = 5  # Seconds from the start of the measurement until a Dask worker is killed.

READERS = {
    "polars": lambda directory: pl.scan_parquet(directory / "*.parquet"),
    "duckdb": lambda directory: duckdb.read_parquet(str(directory / "*.parquet")),
    "pyarrow": pyarrow.dataset.dataset,
    "dask": dd.read_parquet,
}


def make_partition(index: int = 0, n_partitions: int = 1) -> pd.DataFrame:
    """Generate the rows whose y lies in the quantile range `index` of `n_partitions`, sorted."""
    rng = np.random.default_rng(index)
    y_variance = COEF @ COEF + 1
    quantiles = (index + np.sort(rng.random(N_ROWS_PER_FILE))) / n_partitions
    y = np.sqrt(y_variance) * ndtri(quantiles)

    # Draw X given y: correct an unconditional draw by its regression on the residual of y.
    X = rng.standard_normal((N_ROWS_PER_FILE, N_FEATURES), dtype=np.float32)
    residuals = y - X[:, :N_INFORMATIVE] @ COEF - rng.normal(size=N_ROWS_PER_FILE)
    X[:, :N_INFORMATIVE] += np.outer(residuals, COEF / y_variance)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def write_dataset(n_rows: int) -> Path:
    """Write the Parquet files that do not exist yet, and return their directory.

    The files remain in the system's temporary directory for later runs.
    """
    directory = Path(tempfile.gettempdir(), f"permsel-{n_rows}")
    directory.mkdir(exist_ok=True)
    n_partitions = n_rows // N_ROWS_PER_FILE
    for index in range(n_partitions):
        path = directory / f"{index:04}.parquet"
        if not path.exists():
            make_partition(index, n_partitions).to_parquet(path, index=False, use_dictionary=False)
    return directory


def fit_lightgbm() -> LGBMRegressor:
    """Fit a single-threaded LightGBM model of 10 trees on 50,000 rows."""
    sample = make_partition().sample(50_000, random_state=0)
    model = LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1)
    return model.fit(sample.drop(columns="y"), sample["y"])


def benchmark_fit(engine: str, n_rows: int) -> Record:
    """Return the time and the peak memory of `fit` on a lazy frame."""
    directory = write_dataset(n_rows)
    PermutationSelector().fit(pl.from_pandas(make_partition()[::100]).lazy(), "y")  # JIT kernels
    selector, duration = run_timed(PermutationSelector().fit, READERS[engine](directory), "y")
    n_informative = selector.support_[:N_INFORMATIVE].sum()
    return {
        "seconds": duration,
        "peak MB": get_peak_memory_mb(),
        "result": f"{selector.support_.sum()} selected, {n_informative} informative",
    }


def benchmark_importance(engine: str, n_rows: int) -> Record:
    """Return the time and the peak memory of `measure_importance` on a lazy frame."""
    model = fit_lightgbm()
    lazy_frame = READERS[engine](write_dataset(n_rows))
    result, duration = run_timed(measure_importance, model, lazy_frame, "y")
    return {"seconds": duration, "peak MB": get_peak_memory_mb(), "result": result.method}


def compare_with_in_memory(n_rows: int) -> Record:
    """Compare the importances and standard errors of a Dask frame with those of a pandas frame."""
    model = fit_lightgbm()
    directory = write_dataset(n_rows)
    lazy_result = measure_importance(model, READERS["dask"](directory), "y")
    eager_result, duration = run_timed(measure_importance, model, pd.read_parquet(directory), "y")

    # A model of 10 trees does not split on every informative feature.
    indices = np.flatnonzero(eager_result.importances_mean[:N_INFORMATIVE])
    mean_ratios = lazy_result.importances_mean[indices] / eager_result.importances_mean[indices]
    error_ratios = lazy_result.standard_errors[indices] / eager_result.standard_errors[indices]
    return {
        "seconds": duration,
        "peak MB": get_peak_memory_mb(),
        "result": f"Dask's importances differ by up to {np.abs(mean_ratios - 1).max():.1%}, and "
        f"its standard errors by up to {np.abs(error_ratios - 1).max():.0%}",
    }


def benchmark_dask_cluster(n_rows: int, kill_worker: bool = False) -> Record:
    """Time `measure_importance` on two Dask workers of 1 GB, optionally with a failure of one."""
    model = fit_lightgbm()
    directory = write_dataset(n_rows)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        # Load the JIT kernels in every worker before timing.
        client.run(measure_importance, model, make_partition()[::100], "y")
        if kill_worker:
            worker_pid = next(iter(client.run(os.getpid).values()))
            timer = threading.Timer(KILL_DELAY, os.kill, (worker_pid, signal.SIGKILL))
            timer.start()
        result, duration = run_timed(measure_importance, model, READERS["dask"](directory), "y")
        if kill_worker:
            timer.cancel()
        events = [event for topic in client.get_events().values() for _, event in topic]
        n_pauses = sum(
            isinstance(event, dict) and event.get("status") == "paused" for event in events
        )
    return {
        "seconds": duration,
        "result": f"importance of x0 {result.importances_mean[0]:.6f}, {n_pauses} worker pauses",
    }
