"""A damaged kernel cache is rebuilt, and any other unexpected slow path is reported."""

import numba
import pytest
from lightgbm import LGBMRegressor
from sklearn.neighbors import KNeighborsRegressor

from permsel import PermutationSelector, measure_importance
from permsel._utils.jit import jit_kernel


def add_one(value):
    return value + 1


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("n_bytes", [0, 40])
def test_truncated_kernel_cache_is_rebuilt(tmp_path, monkeypatch, pattern, n_bytes):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert jit_kernel(add_one)(1) == 2
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:n_bytes])
    assert jit_kernel(add_one)(1) == 2
    kernel = jit_kernel(add_one)
    assert kernel(1) == 2
    assert sum(kernel.stats.cache_hits.values()) == 1


def test_unwritable_kernel_cache_is_bypassed(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    kernel = jit_kernel(add_one)
    (directory,) = (tmp_path / "cache").iterdir()
    directory.rmdir()
    directory.touch()
    assert kernel(1) == 2


def test_parser_bug_is_in_notes(regression_data, monkeypatch):
    def raise_error(*args):
        raise KeyError("tree_info")

    X, y = regression_data
    model = LGBMRegressor(n_estimators=5, verbose=-1)
    monkeypatch.setattr("permsel._importance.predictor_selection.parse_first_layer", raise_error)
    selector = PermutationSelector(model, rescue=False).fit(X, y)
    assert selector.method_ == "sampled"
    for (note,) in (selector.notes_, measure_importance(model.fit(X, y), X, y).notes):
        assert "KeyError('tree_info')" in note


def test_known_limit_is_not_in_notes(regression_data):
    selector = PermutationSelector(KNeighborsRegressor(p=1), rescue=False).fit(*regression_data)
    assert selector.notes_ == []
