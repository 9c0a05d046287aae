"""Choose the metric for `scoring=None` from the task and the model."""

from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from permsel._data.targets.target import RANKING, REGRESSION, SURVIVAL, Target
from permsel._metrics.base import Metric
from permsel._metrics.losses import margin_log_loss
from permsel._metrics.multioutput import make_scaled_metric
from permsel._metrics.registry import BUILTIN_METRICS, MetricSpec, make_builtin_metric
from permsel._metrics.responses import DECISION_FUNCTION, PREDICT_PROBA


def make_default_metric(
    target: Target, available_methods: frozenset[str], *objectives: MetricSpec
) -> Metric:
    """Return the default metric for a model with the response methods `available_methods`.

    `objectives` holds the loss that the model is trained for: one per output, or one for all.
    """
    n_outputs = len(target.y_encoded)
    output_metrics = [
        _select_output_metric(target.task, available_methods, objective)
        for objective in islice(cycle(objectives), n_outputs)
    ]
    if n_outputs == 1:
        return output_metrics[0]
    return make_scaled_metric(output_metrics, target)


def reverse_risk_order(metric: Metric) -> Metric:
    """Adapt a survival metric to a model that predicts survival times instead of risks."""
    if metric.make_loss is None:
        return metric
    return replace(metric, make_loss=partial(metric.make_loss, sign=-1))


def _select_output_metric(
    task: str, available_methods: frozenset[str], objective: MetricSpec
) -> Metric:
    """Return the default metric for a single output."""
    if task == REGRESSION:
        metric = make_builtin_metric(objective)
        return BUILTIN_METRICS["neg_mean_squared_error"] if metric.is_rank_based else metric
    if task == RANKING:
        return BUILTIN_METRICS["ndcg"]
    if task == SURVIVAL:
        return BUILTIN_METRICS["concordance"]
    if PREDICT_PROBA in available_methods:
        return BUILTIN_METRICS["neg_log_loss"]
    if DECISION_FUNCTION in available_methods:
        return Metric("neg_margin_log_loss", DECISION_FUNCTION, margin_log_loss)
    return BUILTIN_METRICS["accuracy"]
