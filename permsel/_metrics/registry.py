"""List the built-in metrics, and identify the user's scorers that are equivalent to one of them."""

import re
from dataclasses import replace
from functools import partial
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from permsel._data.samples.dataset import Dataset
from permsel._data.splits.holdout import Holdout
from permsel._data.tables.base import ArrayTable
from permsel._data.targets.target import (
    CLASSIFICATION,
    RANKING,
    REGRESSION,
    SURVIVAL,
    make_classification_target,
    make_regression_target,
)
from permsel._metrics import losses
from permsel._metrics.base import (
    Metric,
    complement_loss,
    compute_r2,
    negate_root_loss,
)
from permsel._metrics.binary import VectorizedMetric, compute_average_precision, compute_f1
from permsel._metrics.precomputed import is_sklearn_scorer, score_responses
from permsel._metrics.ranking import make_auc_loss, make_concordance_loss, make_ndcg_loss
from permsel._metrics.responses import PREDICT, PREDICT_PROBA, Responses


class MetricSpec(NamedTuple):
    """The name of a metric and its keyword arguments. `name` is None for an unknown scorer."""

    name: str | None
    params: dict[str, Any]


# Complete specs, for the objectives that have no parameter.
SQUARED_ERROR = MetricSpec("neg_mean_squared_error", {})
ABSOLUTE_ERROR = MetricSpec("neg_mean_absolute_error", {})
RELATIVE_ERROR = MetricSpec("neg_mean_relative_error", {})
SQUARED_RELATIVE_ERROR = MetricSpec("neg_mean_squared_relative_error", {})
SQUARED_LOG_ERROR = MetricSpec("neg_mean_squared_log_error", {})
POISSON_DEVIANCE = MetricSpec("neg_mean_poisson_deviance", {})
GAMMA_DEVIANCE = MetricSpec("neg_mean_gamma_deviance", {})
NORMAL_LOG_LOSS = MetricSpec("neg_normal_log_loss", {})
NDCG = MetricSpec("ndcg", {})
CONCORDANCE = MetricSpec("concordance", {})

# The specs of these losses need a parameter, as in MetricSpec(HUBER_NAME, {"delta": 2.0}).
TWEEDIE_NAME = "neg_mean_tweedie_deviance"  # power
HUBER_NAME = "neg_mean_huber_loss"  # delta
PINBALL_NAME = "neg_mean_pinball_loss"  # alpha: one quantile or several
EXPECTILE_NAME = "neg_mean_expectile_loss"  # alpha: one expectile or several

_REGRESSION_METRICS = [
    Metric("neg_mean_squared_error", PREDICT, losses.squared_error),
    Metric("neg_root_mean_squared_error", PREDICT, losses.squared_error, negate_root_loss),
    Metric("r2", PREDICT, losses.squared_error, compute_r2),
    Metric("neg_mean_absolute_error", PREDICT, losses.absolute_error),
    Metric("neg_mean_poisson_deviance", PREDICT, partial(losses.tweedie_deviance, power=1)),
    Metric("neg_mean_gamma_deviance", PREDICT, partial(losses.tweedie_deviance, power=2)),
    Metric(TWEEDIE_NAME, PREDICT, losses.tweedie_deviance),
    Metric(HUBER_NAME, PREDICT, partial(losses.huber_loss, delta=1.0)),
    Metric(PINBALL_NAME, PREDICT, losses.pinball_loss),
]
_CLASSIFICATION_METRICS = [
    Metric("neg_log_loss", PREDICT_PROBA, losses.log_loss),
    Metric("neg_brier_score", PREDICT_PROBA, losses.brier_score_loss),
    Metric("accuracy", PREDICT, losses.zero_one_loss, complement_loss),
]
_make_rank_metric = partial(Metric, loss_to_score=complement_loss, is_rank_based=True)
_RANK_METRICS = [
    _make_rank_metric("roc_auc", PREDICT_PROBA, make_loss=make_auc_loss),
    _make_rank_metric("roc_auc_ovr", PREDICT_PROBA, make_loss=make_auc_loss),
    _make_rank_metric(
        "roc_auc_ovr_weighted",
        PREDICT_PROBA,
        make_loss=partial(make_auc_loss, weight_by_prevalence=True),
    ),
    _make_rank_metric("ndcg", PREDICT, make_loss=make_ndcg_loss),
    _make_rank_metric("concordance", PREDICT, make_loss=make_concordance_loss),
]

# The metrics that replace a scorer of the same name.
BUILTIN_METRICS = {
    metric.name: metric for metric in _REGRESSION_METRICS + _CLASSIFICATION_METRICS + _RANK_METRICS
}
# Losses that never replace a scorer. Each is the default metric of a booster that is trained for
# it, because such a booster deliberately predicts something far from the mean of y.
_OBJECTIVE_ONLY_LOSSES: dict[str | None, losses.Loss] = {
    RELATIVE_ERROR.name: losses.relative_error,
    SQUARED_RELATIVE_ERROR.name: losses.squared_relative_error,
    SQUARED_LOG_ERROR.name: losses.squared_log_error,
    NORMAL_LOG_LOSS.name: losses.normal_log_loss,
    EXPECTILE_NAME: losses.expectile_loss,
}
# Faster equivalents of non-decomposable scorers, for binary targets.
VECTORIZED_METRICS: dict[str | None, VectorizedMetric] = {
    "average_precision": compute_average_precision,
    "f1": compute_f1,
}
# The scorer names that permsel adds to scikit-learn's, and the task that each implies.
TASK_OF_RANK_METRIC = {"ndcg": RANKING, "concordance": SURVIVAL}

_REGRESSION_NAME_PATTERN = re.compile(r"error|deviance|pinball|huber|^r2|explained_variance")
_NDCG_AT_K_PATTERN = re.compile(r"ndcg@(?P<k>[1-9]\d*)")
# The repr is the only public description of a scorer from `make_scorer`.
_SCORER_REPR_PATTERN = re.compile(
    r"make_scorer\((?P<function>\w+)(?P<is_loss>, greater_is_better=False)?, "
    r"response_method=('\w+'|\(.*?\))"
    r"(, (?P<param>alpha|power)=(?P<value>[-+.\de]+))?\)"
)
_N_PROBE_SAMPLES = 64


def make_builtin_metric(spec: MetricSpec) -> Metric:
    """Return the built-in metric or objective `spec.name`, with `spec.params` bound to its loss."""
    assert spec.name is not None
    if spec.name in BUILTIN_METRICS:
        metric = BUILTIN_METRICS[spec.name]
    else:
        metric = Metric(spec.name, PREDICT, _OBJECTIVE_ONLY_LOSSES[spec.name])
    if not spec.params:  # the fast paths recognize a loss by identity, so do not wrap it
        return metric
    if metric.make_loss is not None:
        name = f"{metric.name}@{spec.params['k']}" if "k" in spec.params else metric.name
        return replace(metric, name=name, make_loss=partial(metric.make_loss, **spec.params))
    assert metric.loss is not None
    return replace(metric, loss=partial(metric.loss, **spec.params))


def count_predictions_per_output(objective: MetricSpec) -> int:
    """Return how many values per output and sample a model trained for `objective` predicts."""
    if objective == NORMAL_LOG_LOSS:
        return 2  # the mean and the variance
    return int(np.size(objective.params.get("alpha", 0)))


def get_scorer_task(scoring: Any) -> str | None:
    """Validate `scoring`, and return the task that it implies, or None if that is unknown."""
    if isfunction(scoring) and scoring.__module__.startswith("sklearn.metrics"):
        raise ValueError(
            f"scoring={scoring.__name__} is a metric function, not a scorer. Pass "
            f"make_scorer({scoring.__name__}), with greater_is_better=False if it is a loss."
        )
    name = identify_scorer(scoring).name
    if isinstance(scoring, str) and name not in [*get_scorer_names(), *TASK_OF_RANK_METRIC]:
        raise ValueError(
            f"scoring={scoring!r} is not a scorer name. Use one of "
            "sklearn.metrics.get_scorer_names(), 'concordance', 'ndcg', or 'ndcg@k' with a "
            "positive integer k."
        )
    if name is not None:
        return _infer_metric_task(name)
    if is_sklearn_scorer(scoring) and PREDICT_PROBA in repr(scoring):
        return CLASSIFICATION
    return None


def identify_scorer(scoring: Any) -> MetricSpec:
    """Return the name and parameters of the metric that `scoring` computes.

    A string is parsed without validation. A scorer object is identified only if it is equivalent to
    a built-in or vectorized metric; otherwise the name is None.
    """
    if isinstance(scoring, str):
        match = _NDCG_AT_K_PATTERN.fullmatch(scoring)
        if match is None:
            return MetricSpec(scoring, {})
        return MetricSpec("ndcg", {"k": int(match["k"])})
    spec = _parse_scorer_repr(scoring)
    if spec is not None and _matches_builtin_metric(scoring, spec):
        return spec
    return MetricSpec(None, {})


def _infer_metric_task(name: str) -> str:
    """Return the task of the metric `name`, which is one of scikit-learn's or permsel's."""
    if name in TASK_OF_RANK_METRIC:
        return TASK_OF_RANK_METRIC[name]
    return REGRESSION if _REGRESSION_NAME_PATTERN.search(name) else CLASSIFICATION


def _parse_scorer_repr(scorer: Any) -> MetricSpec | None:
    """Return the built-in or vectorized metric that the repr of `scorer` names, if any."""
    if not is_sklearn_scorer(scorer):
        return None
    match = _SCORER_REPR_PATTERN.fullmatch(repr(scorer))
    if match is None:
        return None
    # For example, r2_score becomes "r2", and brier_score_loss becomes "neg_brier_score".
    name = match["function"].removesuffix("_score").replace("score_loss", "score")
    if match["is_loss"]:
        name = f"neg_{name}"
    params = {match["param"]: float(match["value"])} if match["param"] else {}

    if name in VECTORIZED_METRICS or name == "roc_auc":
        # These functions accept the response of any method, so require scikit-learn's choice.
        is_builtin = repr(get_scorer(name)) == repr(scorer)
    else:
        is_builtin = name in BUILTIN_METRICS and name not in TASK_OF_RANK_METRIC
    return MetricSpec(name, params) if is_builtin else None


def _matches_builtin_metric(scorer: Any, spec: MetricSpec) -> bool:
    """Return whether `scorer` and the metric `spec` give the same score on random data.

    This guards against a user's function that only has the name of one of scikit-learn's.
    """
    assert spec.name is not None
    holdout, responses = _make_probe_data(_infer_metric_task(spec.name))
    y_true = holdout.target.y_encoded
    try:
        if spec.name in VECTORIZED_METRICS:
            method = PREDICT if spec.name == "f1" else PREDICT_PROBA
            positive_weights = y_true[0].astype(np.float64)
            vectorized_metric = VECTORIZED_METRICS[spec.name]
            (expected,) = vectorized_metric(
                positive_weights, 1 - positive_weights, responses(method)
            )
        else:
            metric = make_builtin_metric(spec)
            method = metric.response_method
            mean_loss = metric.resolve_loss(holdout)(y_true, responses(method)) @ holdout.weights
            expected = metric.loss_to_score(mean_loss, y_true, holdout.weights)
        actual = score_responses(scorer, responses, holdout.target, {}, frozenset([method]))
    except Exception:  # the built-in metric's equivalent would accept these inputs
        return False
    return bool(np.isclose(actual, expected, rtol=1e-12, atol=0))


def _make_probe_data(task: str) -> tuple[Holdout, Responses]:
    """Return a small seeded holdout for regression or binary classification, with responses."""
    rng = np.random.default_rng(0)
    if task == REGRESSION:
        y, y_score = rng.lognormal(0, 2, (2, _N_PROBE_SAMPLES))
        target = make_regression_target(y)
    else:
        y, y_score = rng.random((2, _N_PROBE_SAMPLES))
        target = make_classification_target((y > 0.6).astype(int))

    def get_response(method: str) -> np.ndarray:
        if method == PREDICT and target.classes:
            return y_score.round()[None]
        return y_score[None]

    rows = np.arange(_N_PROBE_SAMPLES)
    data = Dataset(ArrayTable(rows[:, None]), target, None, None, rows, _N_PROBE_SAMPLES)
    return Holdout(data, rows, 0), get_response
