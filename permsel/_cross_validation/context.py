"""The immutable inputs that all folds of one fit share."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.objectives import get_objective
from permsel._adapters.subsetting import ColumnSubsetWrapper
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._data.splits.holdout import Holdout
from permsel._data.tables.base import Table
from permsel._data.targets.target import SURVIVAL
from permsel._importance.calculator import ImportanceCalculator
from permsel._importance.out_of_fold import OutOfFoldEstimator
from permsel._importance.statistics import ImportanceConfig
from permsel._metrics.base import Metric
from permsel._metrics.defaults import reverse_risk_order
from permsel._training.base import Trainer


class FitContext(NamedTuple):
    """The data, folds, trainer and importance configuration of one fit."""

    trainer: Trainer
    folds: list[Fold]
    config: ImportanceConfig
    column_names: list[Hashable] | None
    feature_groups: dict[Hashable, np.ndarray]
    objective: ObjectiveInfo  # what the models are trained for
    # By scorer index: the metrics that are computed on all test rows together. In `config`, the
    # task's default loss takes their position.
    pooled_metrics: dict[int, Metric]
    # Per row: the weights that undo oversampling, even if the trainer or a scorer cannot take them.
    population_weights: np.ndarray | None = None
    time_column: int | None = None  # the feature that `time` names
    input_table: Table | None = None  # the user's X, for its labels; workers do not get it

    @property
    def data(self) -> Dataset:
        return self.trainer.data

    @property
    def requested_metrics(self) -> list[Metric]:
        """The metrics that the user asked for, whether they are pooled or not."""
        fold_metrics = (self.config.metric, *self.config.extra_metrics)
        return [self.pooled_metrics.get(i, metric) for i, metric in enumerate(fold_metrics)]

    def get_population_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the weights under which `rows` represent the user's table."""
        weights = (
            self.data.sample_weight if self.population_weights is None else self.population_weights
        )
        return np.ones(len(rows)) if weights is None else weights[rows]

    def with_metric(self, metric: Metric) -> FitContext:
        """Return a context that measures `metric` only."""
        return self._replace(config=self.config._replace(metric=metric, extra_metrics=()))

    def make_holdout(self, fold: Fold, *, with_segments: bool = False) -> Holdout:
        """Return the test rows of `fold`, for scoring."""
        data = self.data._replace(table=self.trainer.estimator_table)
        if not with_segments:
            data = data._replace(segments=None, segment_labels=None)
        all_rows = np.arange(len(data.input_indices))
        if len(fold.train) or not np.array_equal(fold.test, all_rows):
            data = data.take(fold.test)
        return Holdout(data, fold.cluster_ids, fold.seed)

    def make_permutation_holdout(self, fold: Fold, *, with_segments: bool = False) -> Holdout:
        """Return the test rows of `fold`, for measuring importance.

        Features with a low variance within the fold take their replacement values from all of the
        fold's rows, including the training rows.
        """
        holdout = self.make_holdout(fold, with_segments=with_segments)
        config = self.config
        has_low_variance = np.isin(config.features.feature_of_column, config.low_variance_features)
        if has_low_variance.any():
            sample_weight = self.data.sample_weight
            fold_rows = np.r_[fold.train, fold.test]
            source_weights = np.zeros(len(self.data.input_indices))
            source_weights[fold_rows] = 1 if sample_weight is None else sample_weight[fold_rows]
            holdout.sample_source_rows(
                self.trainer.estimator_table,
                fold.test,
                source_weights,
                np.flatnonzero(has_low_variance),
            )
        return holdout

    def make_calculator(
        self, model: Any, holdout: Holdout, metric: Metric | None = None
    ) -> ImportanceCalculator:
        """Bind a model to a holdout. `metric` replaces the first metric of the configuration."""
        config = self.config._replace(metric=metric or self.config.metric)
        if holdout.target.task == SURVIVAL and _predicts_survival_times(model):
            config = config._replace(
                metric=reverse_risk_order(config.metric),
                extra_metrics=tuple(map(reverse_risk_order, config.extra_metrics)),
            )
        return ImportanceCalculator(model, holdout, config, self.trainer.parse_trees)


class ColumnSubset(NamedTuple):
    """The columns that a model may use."""

    columns: tuple[int, ...] | None = None  # None for all
    fill_dropped: bool = False  # whether the other columns stay in the table as constants


class PreparedContext(NamedTuple):
    """A context whose trainer is ready to fit on a subset of the columns."""

    context: FitContext
    table_columns: np.ndarray | None  # the columns of the trainer's table; None if it has all


def prepare_context(context: FitContext, subset: ColumnSubset, n_threads: int) -> PreparedContext:
    """Restrict the trainer to `subset`, and let it do the work that all folds share."""
    if subset.columns is None:
        return PreparedContext(
            context._replace(trainer=context.trainer.prepare_inputs(n_threads)), None
        )
    trainer, table_columns = context.trainer.subset_columns(
        np.array(subset.columns, dtype=np.intp), subset.fill_dropped
    )
    features = context.config.features
    features = FeatureGrouping(features.feature_of_column[table_columns], features.n_features)
    subset_context = context._replace(
        trainer=trainer.prepare_inputs(n_threads), config=context.config._replace(features=features)
    )
    has_all_columns = len(table_columns) == context.data.table.n_columns
    return PreparedContext(subset_context, None if has_all_columns else table_columns)


def _predicts_survival_times(model: Any) -> bool:
    if isinstance(model, OutOfFoldEstimator):
        model = model.models[0]
    if isinstance(model, ColumnSubsetWrapper):
        model = model.model
    return get_objective(model).predicts_times
