"""Run fold tasks on threads of this process, or on joblib workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched, zip_longest
from typing import Any, NamedTuple

import numpy as np

from permsel._cross_validation.context import (
    ColumnSubset,
    FitContext,
    PreparedContext,
    prepare_context,
)
from permsel._cross_validation.fold_tasks import (
    FoldFit,
    FullModelOutput,
    FullModelRequest,
    compute_fold_importances,
    evaluate_full_model,
)
from permsel._data.splits.folds import Fold
from permsel._importance.statistics import merge_feature_shards
from permsel._training.base import FitOptions, ThreadAllocation, Trainer
from permsel._utils.threads import get_thread_count, map_in_threads
from permsel._utils.workers import WorkerPool

_MAX_SHARDS = 8  # the number of feature batches of a black-box model

type _PreparedContexts = dict[ColumnSubset, PreparedContext]


class FoldTask[Result](NamedTuple):
    """One model fit, and the function that performs and evaluates it."""

    evaluate: Callable[[FoldFit], Result]
    fold: Fold
    subset: ColumnSubset = ColumnSubset()


class Scheduler:
    """Run the tasks of one context. The results do not depend on `n_jobs` or on the backend."""

    def __init__(self, context: FitContext, n_jobs: int | None) -> None:
        self._context = context
        self._n_threads = get_thread_count(n_jobs)
        self._workers = WorkerPool(context, n_jobs, context.trainer.prefers_threads)
        self._prepare_cached = lru_cache(1)(
            partial(prepare_context, context, n_threads=self._n_threads)
        )

    def run_tasks[Result](
        self, tasks: Sequence[FoldTask[Result]], options: FitOptions | None = None
    ) -> Iterator[Result]:
        """Yield the results of `tasks` in order. `options` are passed to the trainer."""
        trainer = self._context.trainer
        prepared: _PreparedContexts = {}
        task_options = trainer.plan_fits(
            [task.fold for task in tasks],
            options or {},
            partial(self._prepare_trainers, tasks, prepared),
        )
        planned_tasks = list(zip(tasks, task_options, strict=True))
        if self._workers.is_active and trainer.fits_models:
            return self._workers.run_tasks(
                [partial(_run_task, task, options, {}) for task, options in planned_tasks]
            )

        threads = self._allocate_threads(tasks, prepared)
        calls = [partial(_run_task, task, options, prepared) for task, options in planned_tasks]
        return map_in_threads(
            lambda call: call(self._context, threads.n_threads_per_fit),
            calls,
            threads.n_concurrent_fits,
        )

    def evaluate_full_models(
        self, request: FullModelRequest, fitted_models: Sequence[Any]
    ) -> Iterator[FullModelOutput]:
        """Yield the output of each fold's model on all columns, in order.

        If one task per fold would leave workers idle, the importances of black-box models are
        measured in a second pass, with the features divided into shards.
        """
        context = self._context
        workers = self._workers
        n_workers = workers.n_workers if workers.is_active else 1
        n_shards = min(_MAX_SHARDS, n_workers // int(np.gcd(n_workers, len(context.folds))))
        is_deferred = workers.is_active and (n_shards > 1 or not context.trainer.fits_models)
        evaluate = partial(evaluate_full_model, request=request, defers_model_calls=is_deferred)

        outputs = self.run_tasks(
            [
                FoldTask(partial(evaluate, model=model), fold)
                for fold, model in zip_longest(context.folds, fitted_models)
            ]
        )
        pending: list[tuple[Fold, FullModelOutput]] = []
        for fold, output in zip(context.folds, outputs, strict=True):
            if pending or output.calculator is not None:
                pending.append((fold, output))
            else:
                yield output
        yield from self._measure_in_shards(pending, n_shards, request)

    def _measure_in_shards(
        self, outputs: list[tuple[Fold, FullModelOutput]], n_shards: int, request: FullModelRequest
    ) -> Iterator[FullModelOutput]:
        calls = [
            partial(
                compute_fold_importances,
                output.calculator,
                fold,
                with_marginal=request.rescue_statistics,
                shard=slice(i, None, n_shards),
            )
            for fold, output in outputs
            if output.calculator is not None
            for i in range(n_shards)
        ]
        shard_results = list(self._workers.run_tasks(calls)) if calls else []
        shards_by_fold = batched(shard_results, n_shards, strict=True)
        for _, output in outputs:
            if output.calculator is not None:
                shards_by_metric = zip(*next(shards_by_fold), strict=True)
                merged = tuple(merge_feature_shards(list(shards)) for shards in shards_by_metric)
                output = output._replace(importances=merged, calculator=None)
            yield output

    def _allocate_threads(
        self, tasks: Sequence[FoldTask], prepared: _PreparedContexts
    ) -> ThreadAllocation:
        """Divide the threads among `tasks`, and add the first task's context to `prepared`.

        LightGBM's thread count is global to the process. If one call changes it while another runs,
        that one writes past its buffers. So all concurrent fits, and their binning, use the same.
        """
        subset = tasks[0].subset
        prepared[subset] = self._prepare_cached(subset)
        is_concurrent = prepared[subset].context.trainer.fits_concurrently
        n_concurrent_fits = min(self._n_threads, len(tasks)) if is_concurrent else 1
        return ThreadAllocation(n_concurrent_fits, self._n_threads // n_concurrent_fits)

    def _prepare_trainers(
        self, tasks: Sequence[FoldTask], prepared: _PreparedContexts, indices: list[int]
    ) -> tuple[list[Trainer], ThreadAllocation]:
        """Return the trainers of the tasks at `indices`, and add their contexts to `prepared`."""
        tasks = [tasks[i] for i in indices]
        threads = self._allocate_threads(tasks, prepared)
        subsets = list(dict.fromkeys(task.subset for task in tasks if task.subset not in prepared))
        prepare = partial(prepare_context, self._context, n_threads=threads.n_threads_per_fit)
        contexts = map_in_threads(prepare, subsets, threads.n_concurrent_fits)
        prepared.update(zip(subsets, contexts, strict=True))
        return [prepared[task.subset].context.trainer for task in tasks], threads


def _run_task[Result](
    task: FoldTask[Result],
    options: FitOptions,
    prepared: _PreparedContexts,
    context: FitContext,
    n_threads: int,
) -> Result:
    task_context = prepared.get(task.subset) or prepare_context(context, task.subset, n_threads)
    return task.evaluate(FoldFit(context, task_context, task.fold, options, n_threads))
