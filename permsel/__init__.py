"""Feature selection by cross-validated permutation importance."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from permsel._measure import measure_importance
    from permsel._reporting.messages import NoSignalWarning
    from permsel._selector import PermutationSelector

__version__ = version("permsel")
__all__ = ["NoSignalWarning", "PermutationSelector", "measure_importance"]

# They are imported on first use, so that `permsel --help` does not wait for scikit-learn.
_MODULE_BY_NAME = {
    "NoSignalWarning": "permsel._reporting.messages",
    "PermutationSelector": "permsel._selector",
    "measure_importance": "permsel._measure",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'permsel' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
