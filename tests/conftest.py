import os

import matplotlib
import pytest
from missing_libraries import Placeholder, install_placeholders
from naive import make_data
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
# These apply to pytest-xdist's workers, which busy-waiting idle threads would slow severalfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
install_placeholders()


def pytest_collection_finish():
    Placeholder.is_collecting = False


@pytest.fixture(scope="module", autouse=True)
def _limit_openmp_threads(request):
    """Allow several threads only in tests of parallel code, since the tests run concurrently."""
    tests_parallel_code = (
        request.path.parent.name in ("cross_validation", "predictors", "training")
        or request.path.stem == "test_process"
    )
    with threadpool_limits(None if tests_parallel_code else 1, "openmp"):
        yield


@pytest.fixture
def regression_data():
    """X of shape (300, 8), and a y that depends on its first 3 columns."""
    return make_data(n_features=8)


@pytest.fixture
def regression_frame():
    """Like `regression_data`, as a DataFrame with missing values and a categorical column `x2`."""
    return make_data(n_features=8, missing_fraction=0.05, n_categories=4)


@pytest.fixture
def without_calibration(monkeypatch):
    """Score a selector's classifier by its raw predictions, as `measure_importance` does."""
    monkeypatch.setattr("permsel._fitting.may_need_calibration", lambda *_: False)
