"""Resolve the `scoring` parameter to a metric, and validate it against the target and the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from permsel._data.targets.target import REGRESSION, SURVIVAL, Target
from permsel._metrics.base import Metric, negate_loss
from permsel._metrics.defaults import make_default_metric
from permsel._metrics.multioutput import make_averaged_metric
from permsel._metrics.non_decomposable import NonDecomposableMetric, ScoreParamsGetter
from permsel._metrics.precomputed import score_responses
from permsel._metrics.registry import (
    BUILTIN_METRICS,
    SQUARED_ERROR,
    VECTORIZED_METRICS,
    MetricSpec,
    get_scorer_task,
    identify_scorer,
    make_builtin_metric,
)
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT


def resolve_metric(
    scoring: Any,
    target: Target,
    available_methods: frozenset[str],
    objectives: Sequence[MetricSpec] = (SQUARED_ERROR,),
    get_score_params: ScoreParamsGetter | None = None,
) -> Metric:
    """Return the metric for `scoring`: a built-in one if possible, else a non-decomposable one.

    `available_methods` and `objectives` describe the model, as in `make_default_metric`.
    `get_score_params` supplies the metadata that is routed to the scorer. Raise a ValueError if
    `scoring` is incompatible with the target or the model.
    """
    if scoring is None:
        return make_default_metric(target, available_methods, *objectives)
    scorer_task = get_scorer_task(scoring)
    spec = identify_scorer(scoring)
    _check_task(scoring, scorer_task, target.task)
    if target.n_predictions_per_output > 1 and spec.name is not None:
        raise ValueError(
            f"scoring={scoring!r} expects one prediction per sample, but the model returns "
            f"{target.n_predictions_per_output}. Use scoring=None for the model's training loss, "
            "or pass a scorer that accepts all predictions."
        )

    if spec.name in BUILTIN_METRICS and scorer_task == target.task and get_score_params is None:
        metric = _adapt_builtin_metric(spec, target, available_methods)
        if metric is not None:
            _check_builtin_metric(scoring, metric, target, available_methods)
            return metric

    scorer = get_scorer(scoring)
    if isinstance(scoring, str):  # a user's scorer may require X, so it cannot be checked yet
        _check_named_scorer(scoring, target, available_methods)
    vectorized_metric = None
    if _has_default_positive_label(target) and get_score_params is None:
        vectorized_metric = VECTORIZED_METRICS.get(spec.name)
    name = spec.name or getattr(scoring, "__name__", None) or repr(scoring)
    surrogate = replace(make_default_metric(target, available_methods, *objectives), name=name)
    return NonDecomposableMetric(
        **vars(surrogate),
        scorer=scorer,
        vectorized_metric=vectorized_metric,
        get_score_params=get_score_params,
    )


def score_perfect_predictions(
    scorer: Any, target: Target, available_methods: frozenset[str]
) -> float:
    """Call `scorer` on responses derived from `target`, to detect whether its score is defined.

    For classification, the responses are the true labels. For other tasks they are `|y| + 1`, which
    lies in the domain of every regression metric.
    """
    y_true = target.y_encoded.astype(np.float64)

    def get_response(method: str) -> np.ndarray:
        if not target.classes:
            return np.abs(y_true) + 1
        if method == PREDICT or target.n_classes == 2:
            return y_true
        return np.eye(target.n_classes)[:, target.y_encoded[0]]

    return score_responses(scorer, get_response, target, {}, available_methods)


def _adapt_builtin_metric(
    spec: MetricSpec, target: Target, available_methods: frozenset[str]
) -> Metric | None:
    """Return the built-in metric `spec`, or None if it has no per-sample loss on `target`."""
    metric = make_builtin_metric(spec)
    if metric.name == "roc_auc":
        # scikit-learn's scorer accepts only two classes, and prefers `decision_function`.
        if target.n_classes != 2:
            return None
        if DECISION_FUNCTION in available_methods:
            metric = replace(metric, response_method=DECISION_FUNCTION)
    if len(target.y_encoded) == 1:
        return metric
    is_mean_over_outputs = metric.loss_to_score is negate_loss or metric.name in ("r2", "roc_auc")
    return make_averaged_metric(metric, target) if is_mean_over_outputs else None


def _has_default_positive_label(target: Target) -> bool:
    """Return whether `target` is a single binary output whose second class is the label 1.

    The vectorized metrics treat the second class as positive, and scikit-learn the label 1.
    """
    return len(target.classes) == 1 and target.n_classes == 2 and target.classes[0][1] == 1


def _check_task(scoring: Any, scorer_task: str | None, task: str) -> None:
    """Raise a ValueError if a scorer for `scorer_task` cannot score `task`."""
    if scorer_task in (None, task):
        return
    if scorer_task == REGRESSION and task != SURVIVAL:
        return  # class labels and relevances may be scored as numbers
    raise ValueError(
        f"scoring={scoring!r} is for {scorer_task}, but the task is {task}. Pass a scorer for "
        f"{task}, or scoring=None."
    )


def _check_builtin_metric(
    scoring: Any, metric: Metric, target: Target, available_methods: frozenset[str]
) -> None:
    """Raise a ValueError if the model lacks the response, or y is outside the metric's domain."""
    if metric.response_method not in available_methods:
        raise ValueError(
            f"scoring={scoring!r} needs {metric.response_method}, which the model lacks. Choose "
            "another scorer, or scoring=None."
        )
    if "deviance" in metric.name and target.observed_mask.all():
        _check_score_is_defined(scoring, target, available_methods)


def _check_named_scorer(scoring: str, target: Target, available_methods: frozenset[str]) -> None:
    """Raise a ValueError if scikit-learn's scorer of that name cannot score the model on y."""
    if len(target.y_encoded) > 1 and not target.observed_mask.all():
        raise ValueError(
            f"scoring={scoring!r} does not support missing values in y. Use None, 'r2', 'roc_auc', "
            "or a scorer that is a mean of per-sample losses, such as 'neg_mean_absolute_error'."
        )
    if len(target.classes) <= 1:  # `PrecomputedEstimator` supports one classification output
        _check_score_is_defined(scoring, target, available_methods)


def _check_score_is_defined(
    scoring: Any, target: Target, available_methods: frozenset[str]
) -> None:
    """Call the scorer once, so that an incompatibility raises before any model is fitted."""
    scorer = get_scorer(scoring)
    if target.classes:  # two samples per class are enough
        _, first_rows = np.unique(target.y_encoded[0], return_index=True)
        target = target.take(np.tile(target.filter_labeled_rows(first_rows), 2))
    try:
        score_perfect_predictions(scorer, target, available_methods)
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(
            f"scoring={scoring!r} does not fit y and the model; choose another scorer. It raised: "
            f"{error}"
        ) from error
