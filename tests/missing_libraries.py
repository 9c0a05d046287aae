"""Skip only the test cases that use a library which is not installed for this Python.

Most test modules parametrize over the models of several libraries, so `importorskip` would skip
far more than necessary. Instead, a missing library is replaced by a placeholder, which can be
imported and called while the tests are collected, and which skips any test that uses it.
"""

import sys
from importlib.util import find_spec

import pytest

# The libraries of the extra "test" that have a Python marker, and the submodules that tests import.
OPTIONAL_LIBRARIES = {
    "catboost": ["utils"],
    "imblearn": ["over_sampling", "pipeline", "under_sampling"],
    "onnxruntime": [],
    "sksurv": ["ensemble", "linear_model", "metrics", "svm", "tree", "util"],
}


class Placeholder:
    """A module, class or instance of a missing library."""

    is_collecting = True

    def __init__(self, library):
        self._library = library

    def __call__(self, *args, **kwargs):
        self._skip_test()
        return Placeholder(self._library)

    def __getattr__(self, name):
        if name.startswith("_") and name != "__sklearn_clone__":
            raise AttributeError(name)
        return self()

    def __getitem__(self, key):
        return self()

    __iter__ = None  # or `__getitem__` would make an endless sequence

    def __instancecheck__(self, instance):
        return False

    def _skip_test(self):
        if not Placeholder.is_collecting:
            pytest.skip(f"{self._library} is not installed")


def install_placeholders():
    """Replace the missing libraries, from Python 3.15 on. Before, their absence is an error."""
    for library, submodules in OPTIONAL_LIBRARIES.items():
        if sys.version_info >= (3, 15) and find_spec(library) is None:
            for name in [library, *(f"{library}.{submodule}" for submodule in submodules)]:
                sys.modules[name] = Placeholder(library)
