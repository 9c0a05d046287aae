"""Effects of a fit on its process: output, imports, threads and interrupts."""

import os
import signal
import subprocess
import sys
import time

import pytest
from naive import run_python
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

from permsel import PermutationSelector
from permsel._utils.threads import map_in_threads

SETUP_CODE = """
import joblib, numpy as np, pandas as pd, permsel
X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)))
X[3], X[4] = 1, [f"id{i}" for i in range(300)]
"""


def test_default_fit_prints_nothing():
    result = run_python(
        SETUP_CODE
        + """
import warnings
permsel.PermutationSelector().fit(X, X[0])
filters = list(warnings.filters)
permsel.PermutationSelector().fit(X, X[0] > 0)
assert warnings.filters == filters
with joblib.parallel_config("loky"):
    permsel.PermutationSelector(n_jobs=2).fit(X, X[0])
"""
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_progress_bar_completes(regression_data, n_jobs, capsys):
    PermutationSelector(Ridge(), verbose=True, n_jobs=n_jobs).fit(*regression_data)
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1
    assert "10/10" in stderr.rpartition("\r")[2]


def test_import_is_lazy():
    result = run_python(
        """
import sys, lightgbm
before = set(sys.modules)
import permsel
from permsel._predictors.trees import kernel
assert not kernel.route_block.signatures
assert not {"xgboost", "catboost", "distributed"} & (set(sys.modules) - before)
"""
    )
    assert result.returncode == 0, result.stderr


def test_kernels_with_jit_disabled():
    test_directory = os.path.join(os.path.dirname(__file__), "..", "predictors")
    selection = "(random_lightgbm and 3) or unseen or (with_categories and 13)"
    arguments = [test_directory, "-W", "ignore", "-k", selection]
    code = f"import pytest; raise SystemExit(pytest.main({arguments!r}))"
    result = run_python(code, NUMBA_DISABLE_JIT="1")
    assert result.returncode == 0, result.stdout


def test_keyboard_interrupt_stops_fit():
    code = """
import signal, numpy as np, permsel
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(20_000, 200))
print(flush=True)
y = np.digitize(X.sum(axis=1), np.arange(-20, 20, 2))
permsel.PermutationSelector(cv=20).fit(X, y)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


def test_kernels_without_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # even root cannot create a directory inside a file
    result = run_python(
        SETUP_CODE + "assert permsel.PermutationSelector().fit(X, X[0]).method_ == 'exact'",
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exposes an earlier fork")
def test_thread_count_after_fork_before_import():
    result = run_python(
        """
import os
if os.fork():
    os.wait()
from permsel._utils.threads import get_thread_count
print(get_thread_count(2), flush=True)
"""
    )
    assert result.stdout.split() == ["1", "2"]


def test_thread_pool_limits_and_restores_blas():
    def get_blas_thread_counts(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        assert list(map_in_threads(get_blas_thread_counts, [0, 1], 2)) == [{1}, {1}]
        assert get_blas_thread_counts() == {2}
