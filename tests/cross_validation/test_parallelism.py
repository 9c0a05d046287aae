"""Parallel results equal serial ones."""

import os
import sys
import threading
import time
from concurrent.futures import CancelledError

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from naive import collect_outputs, fit_with_holdout, make_data, run_python
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

from permsel import PermutationSelector, measure_importance
from permsel._utils.threads import check_interrupt, map_in_threads
from permsel._utils.workers import WorkerPool


@pytest.mark.parametrize("model", [None, SVR(), RandomForestRegressor(4)], ids=type)
def test_result_independent_of_backend_and_threads(model):
    X, y = make_data(n_samples=1500 if model is None else 600, n_features=12)
    selector = PermutationSelector(model)
    expected = collect_outputs(clone(selector).fit(X, y))
    with threadpool_limits(1):
        np.testing.assert_array_equal(collect_outputs(clone(selector).fit(X, y)), expected)
    # The last starts new processes in each round, which takes seconds, so it runs once.
    for backend in ("loky", "threading", "multiprocessing")[: 2 + (model is None)]:
        with joblib.parallel_config(backend):
            result = collect_outputs(clone(selector).set_params(n_jobs=2).fit(X, y))
        np.testing.assert_array_equal(result, expected)


def test_default_model_with_threads_within_fold(monkeypatch):
    X, y = make_data(n_samples=6000, task="multiclass", n_categories=9)
    expected = collect_outputs(PermutationSelector(n_jobs=1).fit(X, y))
    monkeypatch.setattr("permsel._training.default.trainer._MAX_ELEMENTS_FOR_CONCURRENT_FITS", 0)
    np.testing.assert_array_equal(
        collect_outputs(PermutationSelector(n_jobs=2).fit(X, y)), expected
    )


@pytest.mark.parametrize("model", [SVR(), RandomForestRegressor(4)], ids=type)
def test_measure_importance_independent_of_n_jobs(model):
    model_X_y = fit_with_holdout(model, *make_data(n_samples=900), 600)
    serial, parallel = (measure_importance(*model_X_y, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(serial.pvalues, parallel.pvalues)


def test_random_state_types(regression_data):
    def fit_pvalues(random_state):
        return (
            PermutationSelector(Ridge(), random_state=random_state).fit(*regression_data).pvalues_
        )

    np.testing.assert_array_equal(
        fit_pvalues(np.random.RandomState(3)), fit_pvalues(np.random.RandomState(3))
    )
    assert not np.array_equal(fit_pvalues(0), fit_pvalues(1))
    assert not np.array_equal(fit_pvalues(None), fit_pvalues(None))


class CrashOnceSVR(SVR):
    def __init__(self, marker=None):
        super().__init__()
        self.marker = marker

    def predict(self, X):
        if self.marker and len(X) > 200:  # in the middle of measuring importance
            try:
                self.marker.touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return super().predict(X)


def test_dask_cluster_survives_worker_crash(tmp_path, monkeypatch):
    X, y = make_data(n_samples=600, n_features=12)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    models = None, CrashOnceSVR(tmp_path)  # an existing marker path disables the crash
    expected = [collect_outputs(PermutationSelector(model).fit(X, y)) for model in models]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        np.testing.assert_array_equal(collect_outputs(PermutationSelector().fit(X, y)), expected[0])
        result = PermutationSelector(CrashOnceSVR(tmp_path / "crashed")).fit(X, y)
    assert (tmp_path / "crashed").exists()
    np.testing.assert_array_equal(collect_outputs(result), expected[1])


@pytest.fixture
def dask_in_process():
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_selector_inside_dask_cross_validation(regression_data, dask_in_process):
    pipeline = make_pipeline(PermutationSelector(), Ridge())
    results = []

    def run_cross_validation():
        with joblib.parallel_config("dask"):
            results.append(cross_val_score(pipeline, *regression_data, cv=3, n_jobs=-1))

    thread = threading.Thread(target=run_cross_validation, daemon=True)
    thread.start()
    thread.join(60)
    np.testing.assert_array_equal(results, [cross_val_score(pipeline, *regression_data, cv=3)])


def test_dask_resends_lost_data(dask_in_process):
    with joblib.parallel_config("dask"):
        workers = WorkerPool(np.arange(3), None)
    assert next(workers.run_tasks([np.append])).tolist() == [0, 1, 2, 1]
    dask_in_process.cancel(workers._scattered_data, force=True)
    assert next(workers.run_tasks([np.append])).tolist() == [0, 1, 2, 1]


def test_result_after_fork():
    code = """
import multiprocessing, numpy as np, permsel
X = np.random.default_rng(0).normal(size=(500, 10))
def fit_pvalues():
    return permsel.PermutationSelector().fit(X, X[:, 0] + X[::-1, 1]).pvalues_
expected = fit_pvalues()
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_array_equal(pool.apply_async(fit_pvalues).get(60), expected)
"""
    result = run_python(code, OMP_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr


def test_interrupt_cancels_running_threads():
    started = threading.Event()
    ended = threading.Event()

    def process_item(item):
        if item == 0:
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        try:
            for _ in range(1000):
                time.sleep(0.01)
                check_interrupt()
        except CancelledError:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(process_item, [0, 1], 2))
    assert ended.wait(10)
