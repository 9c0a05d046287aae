"""The `memory` parameter: fold results on disk, keyed by everything that they depend on."""

import sys
from collections.abc import Callable
from importlib.metadata import version

import cloudpickle
import joblib
from sklearn import get_config
from sklearn.utils.validation import check_memory

from permsel._adapters.introspection import list_estimators
from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_tasks import FullModelRequest


class ResultCache:
    """Cache the computations on one context. With `memory=None`, nothing is stored or hashed."""

    def __init__(
        self, memory: joblib.Memory | str | None, context: FitContext, request: FullModelRequest
    ) -> None:
        self._call = check_memory(memory).cache(_call_function, ignore=["compute"])
        self._context_hash = "" if memory is None else _hash_context(context, request)

    def get_or_compute[Result](self, key: object, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`. `key` distinguishes it from the context's other ones."""
        return self._call(self._context_hash, key, compute)


def _call_function[Result](context_hash: str, key: object, compute: Callable[[], Result]) -> Result:
    return compute()


def _hash_context(context: FitContext, request: FullModelRequest) -> str:
    trainer = context.trainer
    # Unlike pickle, cloudpickle includes the code of lambdas and of functions from a notebook.
    code = cloudpickle.dumps((context.config, context.pooled_metrics, trainer.model_spec))
    data = context.data._asdict()
    data["table"] = trainer.estimator_table.native, context.data.table.encoding.categorical_columns

    packages = {"lightgbm", "sklearn"}
    for estimator in list_estimators(trainer.model_spec):
        packages.update(cls.__module__.partition(".")[0] for cls in type(estimator).__mro__)
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    versions["permsel"] = version("permsel")
    return joblib.hash(
        (code, data, context.folds, request, versions, get_config()), coerce_mmap=True
    )
