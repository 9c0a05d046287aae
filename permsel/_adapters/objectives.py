"""Determine the objective of a model, which gives its task and its default metric."""

from collections.abc import Sequence
from typing import Any

from permsel._adapters.introspection import (
    BaseResponseWrapper,
    get_estimator_task,
    get_final_estimator,
    get_response_methods,
)
from permsel._adapters.libraries import get_adapter
from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._data.targets.target import CLASSIFICATION, RANKING, REGRESSION
from permsel._metrics.registry import SQUARED_ERROR, TASK_OF_RANK_METRIC, get_scorer_task
from permsel._metrics.responses import PREDICT


def get_objective(model: Any) -> ObjectiveInfo:
    """Return the objective of the final estimator inside any pipelines and searches.

    For an unfitted model it is inferred from the parameters, and may differ after `fit`.
    """
    objective = _read_objective(model)
    if objective.accessor is None or isinstance(model, BaseResponseWrapper):
        response_methods = get_response_methods(model)
    else:  # The model will be wrapped, and the wrapper will have these methods.
        response_methods = frozenset([PREDICT, objective.accessor.response_method])
    return objective._replace(response_methods=response_methods)


def get_metric_objective(model: Any) -> ObjectiveInfo:
    """Return the objective of `model`, with only the fields that determine the metric.

    The result is cached on disk and compared between folds. The fields that are specific to one
    model therefore keep their defaults, so that it supports `pickle` and `==`.
    """
    objective = get_objective(model)
    return ObjectiveInfo(loss=objective.loss, response_methods=objective.response_methods)


def merge_objectives(objectives: Sequence[ObjectiveInfo]) -> ObjectiveInfo:
    """Return a loss and the response methods with which all of the models can be scored.

    If the losses differ only in their parameters, use the most frequent one. If their names
    differ, use squared error, which is defined for any prediction.
    """
    losses = [objective.loss for objective in objectives]
    has_one_name = len({loss.name for loss in losses}) == 1
    method_sets = [objective.response_methods for objective in objectives]
    return ObjectiveInfo(
        loss=max(losses, key=losses.count) if has_one_name else SQUARED_ERROR,
        response_methods=frozenset.intersection(*method_sets),
    )


def resolve_estimator_task(
    estimator: Any, objective: ObjectiveInfo, task: str, scoring: Any, has_groups: bool
) -> str | None:
    """Return the task that the estimator, `task` or `scoring` implies; None to infer it from y."""
    requested_task = get_scorer_task(scoring) if task == "auto" else task
    estimator_task = _infer_task(estimator, objective)
    if estimator_task is None:
        return requested_task
    has_scorer_without_queries = scoring is not None and not has_groups
    if estimator_task == RANKING and requested_task != RANKING and has_scorer_without_queries:
        return requested_task or REGRESSION
    if estimator_task == REGRESSION and requested_task in TASK_OF_RANK_METRIC.values():
        return requested_task  # The predictions of a regressor can rank the rows too.
    if task not in ("auto", estimator_task):
        raise ValueError(
            f"task={task!r} contradicts `estimator`, which is a model for {estimator_task}. Set "
            f"task='auto', or pass an estimator for {task}."
        )
    return estimator_task


def _read_objective(model: Any) -> ObjectiveInfo:
    """Return the adapter's objective. An ensemble has that of its members, if they all agree."""
    if isinstance(model, BaseResponseWrapper):
        return model.objective_info
    final_estimator = get_final_estimator(model)
    adapter = get_adapter(final_estimator)
    members = adapter.get_member_estimators(final_estimator)
    if not members:
        return adapter.get_objective(final_estimator)
    first, *others = map(_read_objective, members)
    # An accessor applies to a member, and cannot be called on the ensemble.
    if first.accessor is None and all(other == first for other in others):
        return first
    return ObjectiveInfo()


def _infer_task(estimator: Any, objective: ObjectiveInfo) -> str | None:
    """Return the task that the estimator's loss, tags or response accessor implies, if any."""
    task = TASK_OF_RANK_METRIC.get(objective.loss.name or "") or get_estimator_task(estimator)
    if task is not None:
        return task
    accessor = _read_objective(estimator).accessor  # An unfitted native model has no tags.
    if accessor is None:
        return None
    return REGRESSION if accessor.response_method == PREDICT else CLASSIFICATION
