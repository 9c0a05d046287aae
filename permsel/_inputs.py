"""Validate the estimator and the per-sample arguments of either public entry point."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator

from permsel._adapters.input_checks import check_not_pairwise, find_unmodeled_columns
from permsel._adapters.introspection import get_final_estimator, unfreeze_estimator
from permsel._adapters.libraries import get_adapter
from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.objectives import (
    get_metric_objective,
    merge_objectives,
    resolve_estimator_task,
)
from permsel._adapters.routing import RoutedParams, route_metadata
from permsel._adapters.wrapping import resolve_prefitted_task, wrap_prefitted_estimator
from permsel._data.lazy.readers import BatchReader
from permsel._data.lazy.sampling import LazyFrameSample, sample_batches
from permsel._data.samples.dataset import (
    Dataset,
    check_per_sample_array,
    find_misaligned_arguments,
    make_dataset,
    resolve_column_argument,
)
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.samples.subsampling import RowSample, sample_rows
from permsel._data.samples.time_index import TimeIndex, make_time_index, sort_by_time
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_frame, as_table
from permsel._data.targets.target import REGRESSION, is_categorical
from permsel._data.targets.task import check_learnable, find_confusable_labels
from permsel._metrics.registry import count_predictions_per_output, get_scorer_task
from permsel._params import ImportanceParams
from permsel._reporting.messages import Notes


class ResolvedEstimator(NamedTuple):
    """The `estimator` argument, and what can be known about it before cross-validation."""

    model: Any  # None for the default model; the first one if they are prefitted
    prefitted_models: list[Any]  # empty, one for all folds, or one for each split
    objectives: list[ObjectiveInfo]  # of each prefitted model, or of `model`

    @property
    def objective(self) -> ObjectiveInfo:
        return merge_objectives(self.objectives)


class ValidatedInputs(NamedTuple):
    """The input, before it is split."""

    arguments: FitInputs  # with values in place of the names of columns that are not features
    table: Table  # X, including rows of weight 0
    data: Dataset  # without those, and without the rows that `max_samples` excludes
    sample: RowSample | None
    time_index: TimeIndex | None
    estimator: ResolvedEstimator
    scoring: Any  # the scorer that determines the task
    routed_params: RoutedParams


def sample_lazy_frame(
    estimator: Any, params: ImportanceParams, inputs: FitInputs, reader: BatchReader
) -> LazyFrameSample:
    """Draw up to `max_samples` rows from a lazy X, stratified by class."""
    columns = inputs.find_non_feature_columns(reader.column_names)
    for name, value in _get_metadata(inputs).items():
        if value is not None and not (isinstance(value, str) and value in reader.column_names):
            raise ValueError(
                f"X is a lazy table, so {name} must be the name of one of its columns."
            )
    if not columns.y:
        raise ValueError("X is a lazy table, so y must name one or several of its columns.")
    if isinstance(params.cv, Iterable) or (params.cv is not None and not params.is_selector):
        raise ValueError(
            "X is a lazy table, whose rows have no positions for the splits in cv. Collect X, or "
            "leave cv at its default."
        )

    model = _get_first_model(estimator)
    task = resolve_estimator_task(
        model, get_metric_objective(model), params.task, params.scorings[0], has_groups=True
    )
    return sample_batches(reader, inputs, task, params.max_samples, params.seed)


def exclude_unmodeled_columns(
    estimator: Any, inputs: FitInputs, reader: BatchReader | None
) -> FitInputs:
    """Exclude a column that `by` or `time` names from the features if a fitted model lacks it."""
    names = [name for name in (inputs.by, inputs.time) if isinstance(name, str)]
    models = _list_prefitted_models(estimator)
    frame = reader or as_frame(inputs.X)
    if not (names and models) or frame is None:
        return inputs
    column_names = frame.column_names if isinstance(frame, BatchReader) else frame.columns
    non_features = inputs.find_non_feature_columns(column_names).names
    features = [name for name in column_names if name not in non_features]
    return inputs._replace(unmodeled_names=find_unmodeled_columns(models[0], features, names))


def validate_inputs(
    estimator: Any,
    params: ImportanceParams,
    inputs: FitInputs,
    fit_params: dict[str, Any],
    lazy_sample: LazyFrameSample | None,
    notes: Notes,
) -> ValidatedInputs:
    """Check the arguments, and convert them to a `Dataset` of the sampled rows."""
    arguments = inputs.extract_named_columns()
    table = as_table(arguments.X)
    # Regression scorers apply to every task, so any other scorer says more about the task.
    scoring = min(params.scorings, key=lambda scorer: get_scorer_task(scorer) in (None, REGRESSION))
    resolved = _resolve_estimator(estimator, table, arguments.y, scoring)
    routed_params = _route_params(resolved, params, arguments, fit_params)
    task = resolve_task(resolved, params, scoring, arguments)

    time_index = None
    if arguments.time is not None:
        time = resolve_column_argument(arguments.time, "time", table)
        time_index = make_time_index(time, check_per_sample_array(time, "time", table.n_rows))
    inferred_task = None if lazy_sample is None or is_categorical(arguments.y) else lazy_sample.task
    data = _make_dataset(table, arguments, task or inferred_task, resolved)
    sample = None if lazy_sample is None else lazy_sample.sample
    if lazy_sample is None and params.max_samples is not None:
        sample = sample_rows(arguments, data.target.task, params.max_samples, params.seed)
        if sample is not None:
            data = data.take_sample(
                sample.rows, arguments.sample_weight, groups_are_series=time_index is not None
            )
    if time_index is not None:
        data = sort_by_time(data, time_index)

    if task is None:
        notes.add_inferred_task(data.target, has_task_param=params.is_selector)
    if confusable_labels := find_confusable_labels(data.target):
        notes.add_confusable_labels(confusable_labels)
    for name in find_misaligned_arguments(arguments.X, y=arguments.y, **_get_metadata(arguments)):
        notes.add_misaligned_index(name)
    return ValidatedInputs(
        arguments, table, data, sample, time_index, resolved, scoring, routed_params
    )


def resolve_task(
    estimator: ResolvedEstimator, params: ImportanceParams, scoring: Any, arguments: FitInputs
) -> str | None:
    """Return the task that the estimator, `task` or the scorer implies; None to infer it from y."""
    task = resolve_estimator_task(
        estimator.model,
        estimator.objective,
        params.task,
        scoring,
        has_groups=arguments.groups is not None,
    )
    if estimator.prefitted_models:
        return resolve_prefitted_task(estimator.model, arguments.y, task)
    return task


def with_objective_outputs(data: Dataset, objective: ObjectiveInfo) -> Dataset:
    """Set how many values the models predict per output, such as one for each quantile."""
    n_predictions = count_predictions_per_output(objective.loss)
    return data._replace(target=data.target._replace(n_predictions_per_output=n_predictions))


def _get_metadata(inputs: FitInputs) -> dict[str, Any]:
    return {
        "groups": inputs.groups,
        "sample_weight": inputs.sample_weight,
        "by": inputs.by,
        "time": inputs.time,
    }


def _get_first_model(estimator: Any) -> Any:
    return estimator[0] if isinstance(estimator, list) else estimator


def _resolve_estimator(estimator: Any, table: Table, y: Any, scoring: Any) -> ResolvedEstimator:
    """`estimator` is None, unfitted, frozen, or a list with one fitted model for each split."""
    check_not_pairwise(_get_first_model(estimator))
    prefitted_models = [
        wrap_prefitted_estimator(model, table, y, scoring)
        for model in _list_prefitted_models(estimator)
    ]
    models = prefitted_models or [estimator]
    return ResolvedEstimator(models[0], prefitted_models, list(map(get_metric_objective, models)))


def _list_prefitted_models(estimator: Any) -> list[Any]:
    """Return the fitted models. One that is listed for every split counts once."""
    if not isinstance(estimator, list):
        return [estimator] if isinstance(estimator, FrozenEstimator) else []
    first = unfreeze_estimator(estimator[0])
    is_one_model = all(unfreeze_estimator(model) is first for model in estimator)
    return estimator[:1] if is_one_model else estimator


def _route_params(
    estimator: ResolvedEstimator,
    params: ImportanceParams,
    arguments: FitInputs,
    fit_params: dict[str, Any],
) -> RoutedParams:
    unfitted_model = None if estimator.prefitted_models else estimator.model
    routed_params = route_metadata(
        fit_params, _get_metadata(arguments), unfitted_model, params.scorings, params.cv
    )
    if routed_params.fit_params and unfitted_model is None:
        raise ValueError(
            f"The fit parameters {list(routed_params.fit_params)} need an explicit estimator to "
            "fit. Remove them, or pass an unfitted estimator."
        )
    return routed_params


def _make_dataset(
    table: Table,
    arguments: FitInputs,
    task: str | None,
    estimator: ResolvedEstimator,
) -> Dataset:
    is_prefitted = bool(estimator.prefitted_models)
    known_classes = getattr(estimator.model, "classes_", None) if is_prefitted else None
    final_estimator = get_final_estimator(estimator.model)
    unlabeled_marker = get_adapter(final_estimator).get_unlabeled_marker(final_estimator)
    data = make_dataset(
        table,
        arguments.y,
        arguments.sample_weight,
        arguments.groups,
        task,
        known_classes,
        unlabeled_marker,
        arguments.time is not None,
    )
    if not is_prefitted:
        check_learnable(data.target)
    return with_objective_outputs(data, estimator.objective)
