"""The trainer of the default model, which bins the table once and stops all folds together."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import cycle
from typing import cast

import numpy as np

from permsel._data.features.duplicates import find_duplicate_columns
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold, make_inner_folds
from permsel._data.tables.base import Table
from permsel._data.tables.calendar import find_calendar_columns
from permsel._data.targets.target import Target
from permsel._metrics.registry import SQUARED_ERROR, MetricSpec
from permsel._metrics.responses import PREDICT, PREDICT_PROBA
from permsel._predictors.trees.forest import Forest
from permsel._training.base import FitOptions, ThreadAllocation, Trainer, TrainerProvider
from permsel._training.default.early_stopping import compute_min_improvement
from permsel._training.default.fitting import (
    FoldRun,
    Schedule,
    TrainingData,
    fit_on_schedule,
    fit_with_early_stopping,
)
from permsel._training.default.inputs import ModelInputs
from permsel._training.default.model import AnyDefaultModel, DefaultModel, MultiOutputDefaultModel
from permsel._training.default.objective import Objective, make_objective
from permsel._training.default.screening import N_SCREENED_COLUMNS, requires_screening

_MAX_DISTINCT_FRACTION = 0.9  # a categorical column with more distinct values is an ID or free text
_N_VALIDATION_ROWS = 10_000  # enough test rows to determine the number of trees
_MAX_ELEMENTS_FOR_CONCURRENT_FITS = 5_000_000  # above this, LightGBM's own threads are as fast
_HISTOGRAM_ROWS = 100  # the memory of a column's histograms, as a number of rows

# The folds that stop together are all in memory at once, which limits their number.
_MAX_EARLY_STOPPING_ELEMENTS = 50_000_000
_EARLY_STOPPING_FOLD_RANGE = (2, 10)


class DefaultTrainer(Trainer):
    """Fit the default model. `losses` holds one loss per output, or one for all outputs.

    With `keeps_original_table`, the scorer receives the user's table instead of the encoded one.
    With `is_bounded`, predictions stay in the domain of any scorer that accepts y.
    """

    prefers_threads = True
    _training_data: list[TrainingData]  # one per output; set by `prepare_inputs`

    def __init__(
        self,
        data: Dataset,
        keeps_original_table: bool,
        *losses: MetricSpec,
        is_bounded: bool = False,
    ) -> None:
        table = data.table.to_encoded_table()
        self.data = data._replace(table=table)
        self.parsed_string_columns = data.table.parsed_string_columns
        self.unusable_columns = _find_unusable_columns(
            data.table, table.encoding.categorical_columns
        )
        self.duplicate_of = find_duplicate_columns(table)
        self._calendar_columns = find_calendar_columns(table.encoding)
        if self._calendar_columns is not None:  # no other column can replace their source
            self.duplicate_of[self._calendar_columns.sources] = self._calendar_columns.sources
        self._original_table = data.table if keeps_original_table else None
        outputs = range(len(data.target.y_encoded))
        self._objectives = [
            _make_output_objective(data, output, loss, is_bounded)
            for output, loss in zip(outputs, cycle(losses or [SQUARED_ERROR]))
        ]

    @property
    def estimator_table(self) -> Table:
        return self._original_table or self.data.table.drop_encoding()

    def subset_columns(
        self, columns: np.ndarray, fill_dropped: bool
    ) -> tuple[DefaultTrainer, np.ndarray]:
        trainer = self.with_data(self.data._replace(table=self.data.table.select_columns(columns)))
        trainer._original_table = None
        trainer.duplicate_of = self.duplicate_of[columns]
        if self._calendar_columns is not None:
            trainer._calendar_columns = self._calendar_columns.select_sources(columns)
        return trainer, columns

    def prepare_inputs(self, n_threads: int) -> DefaultTrainer:
        inputs = ModelInputs(self.data, self.duplicate_of, self._calendar_columns, n_threads)
        trainer = copy(self)
        trainer.fits_concurrently = self._estimate_fit_size() <= _MAX_ELEMENTS_FOR_CONCURRENT_FITS
        trainer._training_data = []
        target = self.data.target
        for output, objective in enumerate(self._objectives):
            training_data = TrainingData(self.data, inputs, objective)
            if len(self._objectives) > 1:
                training_data = training_data._replace(
                    data=self.data._replace(target=target.select_output(output)),
                    is_observed=target.get_observed_mask(output),
                )
            trainer._training_data.append(training_data)
        return trainer

    def plan_fits(
        self, folds: Sequence[Fold], options: FitOptions, get_trainers: TrainerProvider
    ) -> list[FitOptions]:
        """Fit some folds with joint early stopping, and give their schedule to all folds.

        A single fold would overfit its test rows that way, so `fit` splits its training rows.
        """
        if options.get("schedules") is not None or len(folds) == 1:
            return [options] * len(folds)
        indices = self._select_early_stopping_folds(folds)
        trainers, threads = get_trainers(indices)
        models, schedules = _fit_folds_together(
            cast(list[DefaultTrainer], trainers), [folds[i] for i in indices], threads
        )
        model_of_fold = dict(zip(indices, models, strict=True))
        return [
            {"schedules": schedules, "fitted_model": model_of_fold.get(i)}
            for i in range(len(folds))
        ]

    def make_coarse_options(self, options: FitOptions) -> FitOptions:
        return {"schedules": options.get("schedules"), "is_coarse": True}

    def fit(
        self,
        fold: Fold,
        n_threads: int,
        *,
        schedules: Sequence[Schedule] | None = None,
        is_coarse: bool = False,
        fitted_model: AnyDefaultModel | None = None,
    ) -> AnyDefaultModel:
        """Fit each output on its entry in `schedules`, unless `plan_fits` has the model already.

        With None, they are determined by a cross-validation of the training rows.
        """
        if fitted_model is not None:
            return fitted_model.with_threads(n_threads)
        if schedules is None:
            (folds,) = make_inner_folds(self.data, [fold])
            folds = folds or [fold._replace(test=fold.train)]  # too few rows to split
            folds = [folds[i] for i in self._select_early_stopping_folds(folds)]
            threads = ThreadAllocation(1, n_threads)
            _, schedules = _fit_folds_together([self] * len(folds), folds, threads)

        runs = [FoldRun(data, fold, n_threads, is_coarse=is_coarse) for data in self._training_data]
        return _combine_outputs(list(map(fit_on_schedule, runs, schedules, strict=True)))

    @staticmethod
    def parse_trees(model: AnyDefaultModel, table: Table) -> Forest:
        return replace(model.forest, value_mappings=model.get_value_mappings(table))

    def get_train_importances(self, model: AnyDefaultModel) -> np.ndarray:
        return model.split_gains

    def get_model_importances(self, model: AnyDefaultModel) -> np.ndarray:
        return model.model_importances

    def _estimate_fit_size(self) -> float:
        """Return the number of elements that one fit processes, including its histograms."""
        table = self.data.table
        n_columns = N_SCREENED_COLUMNS if requires_screening(table) else table.n_columns
        trees_per_iteration = max(1, self.data.target.n_classes - 1)
        return (table.elements_per_column + _HISTOGRAM_ROWS) * n_columns * trees_per_iteration

    def _select_early_stopping_folds(self, folds: Sequence[Fold]) -> list[int]:
        """Return the indices of the last folds, which in a time series train on the most rows."""
        cumulative_test_sizes = np.cumsum([len(fold.test) for fold in reversed(folds)])
        n_needed = int(cumulative_test_sizes.searchsorted(_N_VALIDATION_ROWS)) + 1
        n_affordable = _MAX_EARLY_STOPPING_ELEMENTS // self._estimate_fit_size()
        n_folds = min(n_needed, int(np.clip(n_affordable, *_EARLY_STOPPING_FOLD_RANGE)))
        return list(range(len(folds)))[-n_folds:]


def get_default_response_methods(target: Target) -> frozenset[str]:
    return frozenset([PREDICT, PREDICT_PROBA] if target.classes else [PREDICT])


def _fit_folds_together(
    trainers: Sequence[DefaultTrainer], folds: Sequence[Fold], threads: ThreadAllocation
) -> tuple[list[AnyDefaultModel], list[Schedule]]:
    """Return the model of each fold and the schedule of each output."""
    models_by_output = []
    schedules = []
    n_outputs = len(trainers[0]._training_data)
    min_improvement = compute_min_improvement(n_outputs, sum(len(fold.test) for fold in folds))
    for output in range(n_outputs):
        runs = [
            FoldRun(trainer._training_data[output], fold, threads.n_threads_per_fit, validates=True)
            for trainer, fold in zip(trainers, folds, strict=True)
        ]
        models, schedule = fit_with_early_stopping(runs, min_improvement, threads.n_concurrent_fits)
        models_by_output.append(models)
        schedules.append(schedule)
    return [_combine_outputs(models) for models in zip(*models_by_output, strict=True)], schedules


def _combine_outputs(models: Sequence[DefaultModel]) -> AnyDefaultModel:
    return models[0] if len(models) == 1 else MultiOutputDefaultModel(list(models))


def _make_output_objective(
    data: Dataset, output: int, loss: MetricSpec, is_bounded: bool
) -> Objective:
    """Return the objective of one output. Rows that lack it get the label 0 and are never used."""
    if len(data.target.y_encoded) == 1:
        return make_objective(data, loss, is_bounded)
    objective = make_objective(data.select_output(output), loss, is_bounded)
    labels = np.zeros(len(data.input_indices), objective.labels.dtype)
    labels[data.target.get_observed_mask(output)] = objective.labels
    return replace(objective, labels=labels)


def _find_unusable_columns(table: Table, categorical_columns: list[int]) -> dict[int, str]:
    reasons = dict.fromkeys(table.encoding.nested_columns, "unusable: it holds lists or records")
    for column in sorted(set(categorical_columns) - set(reasons)):
        n_observed = np.count_nonzero(~np.isnan(table.get_encoded_columns(np.array([column]))))
        if len(table.encoding.categories[column]) > _MAX_DISTINCT_FRACTION * n_observed > 0:
            reasons[column] = "unusable: nearly every value is distinct, as in free text or an ID"
    return reasons
