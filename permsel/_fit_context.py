"""Build the `FitContext` of either public entry point: data, folds, trainer and configuration."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config

from permsel._adapters.fit_params import index_fit_params, supports_sample_weight
from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.objectives import merge_objectives
from permsel._cross_validation.context import FitContext
from permsel._cross_validation.pooling import pool_undefined_metrics
from permsel._data.features.association import resolve_feature_groups
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.lazy.sampling import LazyFrameSample
from permsel._data.samples.dataset import Dataset
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.samples.segments import assign_segments, segment_by_class
from permsel._data.splits.diagnostics import find_low_fold_variance_columns
from permsel._data.splits.folds import Fold
from permsel._data.splits.splitters import copy_splitter_with_seed, materialize_splits
from permsel._data.tables.base import make_default_names
from permsel._data.targets.target import REGRESSION
from permsel._importance.statistics import ImportanceConfig
from permsel._inputs import ValidatedInputs, validate_inputs, with_objective_outputs
from permsel._metrics.base import Metric
from permsel._metrics.non_decomposable import NonDecomposableMetric
from permsel._metrics.outliers import select_loss
from permsel._metrics.registry import (
    BUILTIN_METRICS,
    TASK_OF_RANK_METRIC,
    MetricSpec,
    identify_scorer,
)
from permsel._metrics.resolve import resolve_metric
from permsel._params import ImportanceParams
from permsel._reporting.messages import Notes
from permsel._splitting import (
    ResolvedCV,
    SplitData,
    check_date_leakage,
    compute_population_weights,
    reweight_sample,
    split_rows,
)
from permsel._training.base import PrefittedTrainer, Trainer
from permsel._training.default.trainer import DefaultTrainer, get_default_response_methods
from permsel._training.estimator import EstimatorTrainer
from permsel._utils.validation import has_splits, is_count


def make_fit_context(
    estimator: Any,
    params: ImportanceParams,
    fit_inputs: FitInputs,
    fit_params: dict[str, Any],
    lazy_sample: LazyFrameSample | None,
    notes: Notes,
) -> FitContext:
    """Validate all arguments, and resolve everything that is known before a model is fitted.

    `estimator` is None, unfitted, frozen, or a list with one fitted model for each split.
    `lazy_sample` replaces a lazy X. Each assumption about the input is added to `notes`.
    """
    if lazy_sample is not None:
        fit_inputs = fit_inputs._replace(X=lazy_sample.frame)
    inputs = validate_inputs(estimator, params, fit_inputs, fit_params, lazy_sample, notes)
    objective = inputs.estimator.objective
    if inputs.estimator.model is None:
        response_methods = get_default_response_methods(inputs.data.target)
        objective = objective._replace(response_methods=response_methods)
    metrics = _resolve_metrics(inputs, params, inputs.data, objective, [objective.loss])

    cv = _resolve_cv(inputs, params)
    if isinstance(estimator, list) and isinstance(cv, list) and len(estimator) != len(cv):
        raise ValueError(
            f"estimator holds {len(estimator)} models, but cv has {len(cv)} splits. Pass one model "
            "for each split."
        )
    data, folds, shift = make_splits(inputs, params, cv, metrics, notes)

    default_losses = []
    if inputs.estimator.model is None:
        default_losses = [identify_scorer(inputs.scoring)]
        if data.target.task == REGRESSION and default_losses[0].name not in BUILTIN_METRICS:
            default_losses = _select_regression_losses(data, folds, inputs.scoring, notes)
            metrics = _resolve_metrics(inputs, params, data, objective, default_losses)
    objective_losses = [objective.loss for objective in inputs.estimator.objectives]
    if inputs.scoring is None and any(loss != objective_losses[0] for loss in objective_losses):
        notes.add_mixed_objectives(metrics[0].name)
    trainer = make_trainer(inputs, data, metrics[0], default_losses, params.seed, notes)

    feature_groups = resolve_feature_groups(
        params.feature_groups, params.conditional, inputs.table, trainer.data.table
    )
    features = FeatureGrouping.from_groups(feature_groups, inputs.table.n_columns)
    context = FitContext(
        trainer=trainer,
        folds=folds,
        config=make_importance_config(
            params, metrics, features, SplitData(trainer.data, folds, shift)
        ),
        column_names=inputs.table.names,
        feature_groups=feature_groups,
        objective=objective,
        pooled_metrics={},
        population_weights=compute_population_weights(inputs.data, inputs.sample),
        input_table=inputs.table,
        time_column=_find_time_column(inputs),
    )
    if inputs.time_index is None and cv is not None:
        check_date_leakage(context, notes)
    context = pool_undefined_metrics(context)
    for metric in context.pooled_metrics.values():
        notes.add_pooled_metric(metric.name)
    return context


def make_splits(
    inputs: ValidatedInputs,
    params: ImportanceParams,
    cv: ResolvedCV,
    metrics: list[Metric],
    notes: Notes,
) -> SplitData:
    """Return the rows that take part in the fit, with their segments, and their folds."""
    if inputs.arguments.by is None and params.is_selector:
        data = segment_by_class(inputs.data)
    else:
        data = assign_segments(inputs.data, inputs.arguments.by, inputs.table)

    estimator = inputs.estimator
    is_user_model_fitted_here = estimator.model is not None and not estimator.prefitted_models
    supports_weights = all(metric.supports_sample_weight for metric in metrics)
    if is_user_model_fitted_here:
        # A fit that routes the user's parameters could receive weights only as the user's, too.
        is_routed = get_config()["enable_metadata_routing"] and inputs.routed_params.fit_params
        is_blocked = is_routed and inputs.arguments.sample_weight is None
        supports_weights &= supports_sample_weight(estimator.model) and not is_blocked
    data = reweight_sample(data, inputs.sample, notes, supports_weights=supports_weights)
    return split_rows(cv, data, params.seed, notes)


def make_trainer(
    inputs: ValidatedInputs,
    data: Dataset,
    metric: Metric,
    default_losses: list[MetricSpec],
    seed: int,
    notes: Notes,
) -> Trainer:
    """Return the trainer of the estimator, and note how it converts the columns."""
    estimator = inputs.estimator
    trainer: Trainer
    if estimator.prefitted_models:
        trainer = PrefittedTrainer(estimator.prefitted_models, data)
    elif estimator.model is None:
        is_bounded = isinstance(metric, NonDecomposableMetric)
        trainer = DefaultTrainer(data, metric.may_read_X, *default_losses, is_bounded=is_bounded)
    else:
        has_user_weights = inputs.arguments.sample_weight is not None
        trainer = EstimatorTrainer(
            estimator.model, data, inputs.routed_params.fit_params, seed, has_user_weights
        )
    notes.add_column_conversions(
        inputs.table.names or make_default_names(inputs.table.n_columns),
        trainer.parsed_string_columns,
        trainer.unusable_columns,
    )
    return trainer


def make_importance_config(
    params: ImportanceParams,
    metrics: list[Metric],
    features: FeatureGrouping,
    split_data: SplitData,
) -> ImportanceConfig:
    data, folds, shift = split_data
    low_variance_features: tuple[int, ...] = ()
    if shift is not None:
        columns = find_low_fold_variance_columns(data.table, folds, shift)
        low_variance_features = tuple(np.unique(features.feature_of_column[columns]).tolist())
    return ImportanceConfig(
        metric=metrics[0],
        features=features,
        method=params.method,
        n_repeats=params.n_repeats,
        n_categories=features.count_categories(data.table),
        conditional=bool(params.conditional),
        extra_metrics=tuple(metrics[1:]),
        low_variance_features=low_variance_features,
    )


def depends_on_objective(context: FitContext, scoring: Any) -> bool:
    """Return whether the metric was derived from the loss or the methods of the unfitted model."""
    has_surrogate_loss = isinstance(context.requested_metrics[0], NonDecomposableMetric)
    return scoring is None or has_surrogate_loss or bool(context.data.target.classes)


def may_need_calibration(context: FitContext, scoring: Any) -> bool:
    """Return whether the user's classifier is tested by a loss that the user did not choose."""
    is_default_loss = scoring is None or isinstance(
        context.requested_metrics[0], NonDecomposableMetric
    )
    is_user_model = not isinstance(context.trainer, DefaultTrainer)
    return is_default_loss and is_user_model and bool(context.data.target.classes)


def apply_fitted_objectives(
    context: FitContext, scoring: Any, objectives: list[ObjectiveInfo], notes: Notes
) -> FitContext:
    """Return a context whose metric suits the `objectives` of the folds' fitted models."""
    if context.data.target.task == REGRESSION:
        for objective in objectives:
            task = TASK_OF_RANK_METRIC.get(objective.loss.name or "")
            if task and objective.loss != context.objective.loss:
                raise ValueError(
                    f"Once fitted, the estimator has a {task} objective. Set task={task!r}."
                )

    objective = merge_objectives(objectives)
    data = with_objective_outputs(context.data, objective)
    get_score_params = getattr(context.requested_metrics[0], "get_score_params", None)
    metric = resolve_metric(
        scoring, data.target, objective.response_methods, [objective.loss], get_score_params
    )
    if scoring is None and any(other != objectives[0] for other in objectives):
        notes.add_mixed_objectives(metric.name)
    context = context.with_metric(metric)._replace(
        trainer=context.trainer.with_data(data), objective=objective, pooled_metrics={}
    )
    return pool_undefined_metrics(context)


def _find_time_column(inputs: ValidatedInputs) -> int | None:
    """Return the index of the feature column that `time` names."""
    time = inputs.arguments.time
    names = inputs.table.names or []
    return names.index(time) if np.isscalar(time) and time in names else None


def _resolve_metrics(
    inputs: ValidatedInputs,
    params: ImportanceParams,
    data: Dataset,
    objective: ObjectiveInfo,
    training_losses: list[MetricSpec],
) -> list[Metric]:
    metrics = []
    routed_score_params = inputs.routed_params.score_params
    for scoring, score_params in zip(params.scorings, routed_score_params, strict=True):
        get_score_params = None
        if score_params:
            get_score_params = partial(index_fit_params, score_params, n_rows=inputs.table.n_rows)
        metrics.append(
            resolve_metric(
                scoring,
                data.target,
                objective.response_methods,
                training_losses,
                get_score_params,
            )
        )
    return metrics


def _resolve_cv(inputs: ValidatedInputs, params: ImportanceParams) -> ResolvedCV:
    """Turn a splitter or an iterable into a list of splits of the input rows."""
    cv = params.cv
    if inputs.time_index is not None and (is_count(cv, 2) or hasattr(cv, "split")):
        cv = inputs.time_index.iter_splits(copy_splitter_with_seed(cv, params.seed), inputs.data)
    if not has_splits(cv):
        return cv
    arguments = inputs.arguments
    split_params = dict(inputs.routed_params.split_params)
    groups = split_params.pop("groups", arguments.groups)
    return materialize_splits(
        cv, arguments.X, arguments.y, groups, inputs.data, params.seed, **split_params
    )


def _select_regression_losses(
    data: Dataset, folds: list[Fold], scoring: Any, notes: Notes
) -> list[MetricSpec]:
    """Select the default model's loss for each output from its distribution."""
    losses = []
    for output in range(len(data.target.y_encoded)):
        selected = select_loss(data, folds, output)
        notes.add_selected_loss(data, output, selected, scores=scoring is None)
        losses.append(selected.loss)
    return losses
