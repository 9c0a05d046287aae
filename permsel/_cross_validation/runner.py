"""The cross-validation rounds that a selection can request."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import joblib
import numpy as np

from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._cross_validation import pooling
from permsel._cross_validation.cache import ResultCache
from permsel._cross_validation.context import ColumnSubset, FitContext
from permsel._cross_validation.fold_model import FoldModel
from permsel._cross_validation.fold_tasks import (
    FullModelOutput,
    FullModelRequest,
    FullModelResult,
    SubsetModelResult,
    evaluate_subset_model,
    measure_inner_fold,
    measure_loss_importances,
)
from permsel._cross_validation.scheduler import FoldTask, Scheduler
from permsel._cross_validation.scoring import FoldScore, recalibrate_scores, score_dummy_model
from permsel._data.splits.folds import (
    Fold,
    FoldDependence,
    compute_fold_dependence,
    make_inner_folds,
)
from permsel._importance.statistics import FoldImportances
from permsel._metrics.calibration import is_calibrated
from permsel._utils.threads import get_thread_count

# Errors that removing columns does not explain.
_UNRELATED_ERRORS = (MemoryError, OSError, BrokenExecutor, ArithmeticError, Warning)


class RefitFailure(NamedTuple):
    """An error that the estimator raised on a subset of the columns."""

    n_columns: int
    error: str
    is_lookup_error: bool  # whether the estimator only failed to find a column


class MetricImportances(NamedTuple):
    """The importances of all folds under one metric."""

    metric_name: str
    folds: Sequence[FoldImportances]
    dependence: FoldDependence


class FullModelRound(NamedTuple):
    """The folds' models on all columns."""

    results: list[FullModelResult]  # empty unless requested
    # By metric, then by fold. With rescue statistics, the last entry is marginal importance.
    importances: list[Sequence[FoldImportances]]


class CrossValidationRunner:
    """Run and cache rounds of model fits on one context. `on_fit` is called after each fit.

    `fitted_models` are those of the first folds on all columns, if an earlier runner fitted them.
    """

    def __init__(
        self,
        context: FitContext,
        request: FullModelRequest,
        *,
        n_jobs: int | None,
        memory: joblib.Memory | str | None = None,
        on_fit: Callable[[], object] = lambda: None,
        fitted_models: Sequence[Any] = (),
    ) -> None:
        self.context = context
        dependence = compute_fold_dependence(context.folds, context.trainer.has_fold_models)
        self.fold_dependence = dependence._replace(has_adjacent_blocks=context.data.has_blocks)
        self.first_failure: RefitFailure | None = None
        # Pooling needs the models, which are part of the results.
        self._request = request._replace(results=request.results or bool(context.pooled_metrics))
        self._scheduler = Scheduler(context._replace(input_table=None), n_jobs)
        self._cache = ResultCache(memory, context, self._request)
        self._n_jobs = n_jobs
        self._on_fit = on_fit
        self._fitted_models = fitted_models

    def find_unexpected_objectives(self) -> list[ObjectiveInfo]:
        """Return the objectives of the folds' models, if the metric does not suit one of them.

        That happens when the fit itself chooses the loss, as a hyperparameter search can. The
        runner then has no results. Otherwise the list is empty.
        """
        outputs = self._full_model_outputs
        if all(output.is_metric_valid for output in outputs):
            return []
        return [output.objective for output in outputs if output.objective is not None]

    @cached_property
    def full_model_results(self) -> FullModelRound:
        outputs = self._full_model_outputs
        return FullModelRound(
            results=[output.result for output in outputs if output.result is not None],
            importances=list(zip(*(output.importances for output in outputs), strict=True)),
        )

    @property
    def fold_models(self) -> list[FoldModel]:
        """The models on all columns of the first folds."""
        return [output.fold_model for output in self._full_model_outputs if output.fold_model]

    def analyze_fold_models(self) -> list[FoldModel]:
        """Return `fold_models`, each with its kind of predictor chosen."""
        for model in self.fold_models:  # one from a worker or from the cache has lost that choice
            model.analyze_model(self.context)
        return self.fold_models

    def get_fold_importances(self, metric_index: int = 0) -> MetricImportances:
        """Return the importances of the models on all columns, under one requested metric."""
        context = self.context
        metric = context.requested_metrics[metric_index]
        if metric_index not in context.pooled_metrics:
            importances = self.full_model_results.importances[metric_index]
            return MetricImportances(metric.name, importances, self.fold_dependence)

        models = [result.model for result in self.full_model_results.results]
        n_threads = get_thread_count(self._n_jobs)
        pooled = self._cache.get_or_compute(
            ("pooled", metric_index),
            partial(pooling.compute_pooled_importances, context, metric, models, n_threads),
        )
        dependence = self.fold_dependence._replace(n_test_appearances=len(models))
        return MetricImportances(metric.name, [pooled] * len(models), dependence)

    def get_fold_scores(
        self, results: Sequence[FullModelResult | SubsetModelResult]
    ) -> list[FoldScore]:
        """Return the scores in `results`, which hold one model per fold, pooled if necessary."""
        scores = [result.score for result in results]
        if is_calibrated(self.context.config.metric):
            scores = recalibrate_scores(self.context, scores)
        if 0 not in self.context.pooled_metrics:
            return scores
        pooled = pooling.score_pooled_models(
            self.context,
            [result.model for result in results],
            with_contributions=self._request.rescue_statistics,
        )
        return pooling.distribute_pooled_score(pooled, scores)

    def score_dummy(self) -> list[FoldScore]:
        """Return the score of the dummy baseline on each fold."""
        context = self.context
        with_contributions = self._request.rescue_statistics
        scores = [
            score_dummy_model(context, fold, with_contributions=with_contributions)
            for fold in context.folds
        ]
        if is_calibrated(context.config.metric):
            scores = recalibrate_scores(context, scores)
        if 0 not in context.pooled_metrics:
            return scores
        pooled = pooling.score_pooled_dummy(context, with_contributions=with_contributions)
        return pooling.distribute_pooled_score(pooled, scores)

    def measure_inner_importances(self) -> list[list[FoldImportances]]:
        """Return for each fold the importances in a cross-validation of its training rows."""
        return self._cache.get_or_compute("inner", self._run_inner_folds)

    def measure_subset_importances(
        self, features: np.ndarray, folds: list[Fold]
    ) -> list[FoldImportances]:
        """Return for each of `folds` the importances of a model on `features` only."""
        subset = self._make_subset(features)
        tasks = [
            FoldTask(partial(measure_loss_importances, test_folds=[fold]), fold, subset)
            for fold in folds
        ]
        results = self._run_subset_tasks(("importances", subset, folds), tasks)
        return [importances for (importances,) in results]

    def refit_folds(self, fold_features: Sequence[np.ndarray]) -> list[SubsetModelResult]:
        """Refit each fold on its own set of features."""
        subsets = [self._make_subset(features) for features in fold_features]
        tasks = [
            FoldTask(evaluate_subset_model, fold, subset)
            for fold, subset in zip(self.context.folds, subsets, strict=True)
        ]
        return self._run_subset_tasks(("folds", subsets), tasks)

    @cached_property
    def _full_model_outputs(self) -> list[FullModelOutput]:
        outputs = self._scheduler.evaluate_full_models(self._request, self._fitted_models)
        return self._cache.get_or_compute("full", partial(self._collect_results, outputs))

    def _make_subset(self, features: np.ndarray) -> ColumnSubset:
        is_included = np.isin(self.context.config.features.feature_of_column, features)
        return ColumnSubset(tuple(np.flatnonzero(is_included).tolist()))

    def _run_inner_folds(self) -> list[list[FoldImportances]]:
        # Inner folds with the same training rows share one model, even across outer folds.
        inner_folds: dict[bytes, list[Fold]] = defaultdict(list)
        outer_indices: dict[bytes, list[int]] = defaultdict(list)
        for i, folds in enumerate(make_inner_folds(self.context.data, self.context.folds)):
            for fold in folds:
                key = fold.train.tobytes()
                inner_folds[key].append(fold)
                outer_indices[key].append(i)

        importances: list[list[FoldImportances]] = [[] for _ in self.context.folds]
        if not inner_folds:
            return importances
        tasks = [
            FoldTask(partial(measure_inner_fold, test_folds=folds), folds[0])
            for folds in inner_folds.values()
        ]
        options = self.full_model_results.results[0].coarse_fit_options
        results = self._collect_results(self._scheduler.run_tasks(tasks, options))
        for indices, task_importances in zip(outer_indices.values(), results, strict=True):
            for i, fold_importances in zip(indices, task_importances, strict=False):
                importances[i].append(fold_importances)
        return importances

    def _run_subset_tasks[Result](self, key: object, tasks: list[FoldTask[Result]]) -> list[Result]:
        results, failure = self._cache.get_or_compute(key, partial(self._run_with_fallback, tasks))
        self.first_failure = self.first_failure or failure
        return results

    def _run_with_fallback[Result](
        self, tasks: list[FoldTask[Result]]
    ) -> tuple[list[Result], RefitFailure | None]:
        """Run `tasks`; if the estimator fails, again with the dropped columns as constants."""
        try:
            return self._collect_results(self._scheduler.run_tasks(tasks)), None
        except _UNRELATED_ERRORS:
            raise
        except Exception as error:
            if not self.context.trainer.may_require_all_columns:
                raise
            # The same estimator was fitted on all columns, so it depends on their presence.
            n_columns = min(len(task.subset.columns or ()) for task in tasks)
            failure = RefitFailure(n_columns, repr(error), isinstance(error, LookupError))
            tasks = [
                task._replace(subset=task.subset._replace(fill_dropped=True)) for task in tasks
            ]
            return self._collect_results(self._scheduler.run_tasks(tasks)), failure

    def _collect_results[Result](self, results: Iterable[Result]) -> list[Result]:
        collected = []
        for result in results:
            collected.append(result)
            self._on_fit()
        return collected
