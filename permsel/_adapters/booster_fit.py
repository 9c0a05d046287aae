"""Add a validation set and a ranker's queries to the `fit` call of a booster.

The booster may be nested in a pipeline, a search or another meta-estimator, so its `fit` is patched
and receives the rows that the enclosing estimator passes to it.
"""

from functools import partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np

from permsel._adapters.cloning import patch_estimator
from permsel._adapters.fit_params import index_fit_params
from permsel._adapters.introspection import get_estimator_task
from permsel._adapters.libraries import get_adapter
from permsel._adapters.libraries.booster import BoosterAdapter, FitData
from permsel._data.splits.folds import make_validation_mask
from permsel._data.targets.target import CLASSIFICATION
from permsel._metrics.registry import NDCG


class BoosterFitContext(NamedTuple):
    """The structure of a training fold. Its arrays have one element per row, in the fit's order."""

    cluster_ids: np.ndarray  # The group of each row, or its index if there are no groups.
    is_ordered: bool
    seed: int
    query_ids: np.ndarray | None


def patch_booster_fits(estimators: list[Any], context: BoosterFitContext, n_threads: int) -> None:
    """Patch `fit` of each booster in `estimators`, and limit the threads of OpenMP models."""
    for estimator in estimators:
        adapter = get_adapter(estimator)
        # Without `n_jobs`, LightGBM uses every core, even inside a joblib worker.
        if adapter.uses_openmp and estimator.n_jobs in (None, -1):
            estimator.set_params(n_jobs=n_threads)
        if isinstance(adapter, BoosterAdapter):
            patch_estimator(estimator, partial(_patch_fit, adapter, context))


def _patch_fit(adapter: BoosterAdapter, context: BoosterFitContext, booster: Any) -> None:
    """Override `fit` on the instance, which keeps its class, parameters and metadata requests."""
    original_fit = type(booster).fit.__get__(booster)
    booster.fit = update_wrapper(partial(_fit_booster, booster, adapter, context), original_fit)


def _fit_booster(
    booster: Any,
    adapter: BoosterAdapter,
    context: BoosterFitContext,
    /,
    X: Any,
    y: Any,
    *args: Any,
    **fit_params: Any,
) -> Any:
    """Remove the patch, and call the booster's `fit` with the queries and the validation set."""
    del booster.fit, booster.__sklearn_clone__
    sample_weight = fit_params.get("sample_weight")
    train = FitData(
        X=X,
        y=y,
        sample_weight=None if sample_weight is None else np.asarray(sample_weight),
        query_ids=_get_query_ids(booster, y, context),
    )
    validation = None
    if adapter.uses_early_stopping(booster.get_params()) or adapter.uses_early_stopping(fit_params):
        data = train._replace(y=np.asarray(y))
        is_validation = _select_validation_rows(booster, data.y, context)
        train_indices = np.flatnonzero(~is_validation)
        train = data.take_rows(train_indices)
        validation = data.take_rows(np.flatnonzero(is_validation))
        fit_params = index_fit_params(fit_params, train_indices, len(is_validation))
    fit_params |= adapter.make_fit_params(booster, fit_params, train, validation)
    return booster.fit(train.X, train.y, *args, **fit_params)


def _get_query_ids(booster: Any, y: Any, context: BoosterFitContext) -> np.ndarray | None:
    """Return the query ID of each row of `y` if `booster` is a ranker, and otherwise None."""
    if context.query_ids is None or get_adapter(booster).get_objective(booster).loss != NDCG:
        return None
    if len(context.query_ids) != len(y):
        raise ValueError(
            "A ranker inside a `*SearchCV` or after a resampler is not supported: it received "
            f"{len(y)} rows, but `groups` has {len(context.query_ids)}. Pass the ranker without "
            "the search or the resampler."
        )
    return context.query_ids


def _select_validation_rows(booster: Any, y: np.ndarray, context: BoosterFitContext) -> np.ndarray:
    """Return the mask of the rows to hold out for early stopping, of shape (len(y),)."""
    cluster_ids = context.cluster_ids
    if len(cluster_ids) != len(y):
        # Inside an inner cross-validation or after resampling, the groups of the rows are unknown.
        cluster_ids = np.arange(len(y))
    labels = None
    if get_estimator_task(booster) == CLASSIFICATION and y.ndim == 1:
        _, labels = np.unique(y, return_inverse=True)
    is_validation = make_validation_mask(cluster_ids, labels, context.is_ordered, context.seed)
    if not is_validation.any():
        raise ValueError(
            f"A training fold of {len(y)} rows is too small to hold out a validation set for the "
            f"early stopping of {type(booster).__name__}. Disable early stopping, or use a `cv` "
            "with more rows or groups in each training fold."
        )
    return is_validation
