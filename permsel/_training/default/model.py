"""The fitted default model, for one output and for several."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from sklearn.utils.metaestimators import available_if

from permsel._data.tables.base import Table
from permsel._data.tables.calendar import CalendarColumns
from permsel._data.tables.containers import as_table
from permsel._data.tables.encoding import ValueMappings
from permsel._metrics.facade import DefaultScoreMixin, EstimatorFacade
from permsel._predictors.base import FLEXIBLE_MODEL_DF
from permsel._predictors.trees.forest import Forest, concatenate_trees, stack_output_forests
from permsel._training.default.additive import AdditiveModel
from permsel._training.default.binning import Bins, apply_bins, sum_bin_values
from permsel._training.default.objective import Objective
from permsel._training.default.to_forest import convert_additive_model, convert_booster


class BoostedTrees(NamedTuple):
    """The trees that are added to the additive model."""

    booster: lightgbm.Booster
    bins: Bins  # of the booster's input columns
    weight: float
    gains: np.ndarray  # (n_input_columns,): the reduction of the training loss


@dataclass(eq=False, repr=False)
class DefaultModel(DefaultScoreMixin, EstimatorFacade):
    """The default model of one output. It predicts on the user's table or on its encoded form.

    The sum of `additive` and `trees` is the raw prediction of the objective's labels.
    """

    additive: AdditiveModel
    trees: BoostedTrees | None
    calendar_columns: CalendarColumns | None
    value_mappings: ValueMappings
    n_columns: int
    classes: list[np.ndarray]
    objective: Objective
    n_threads: int

    @property
    def classes_(self) -> np.ndarray:
        if not self.classes:
            raise AttributeError("A regressor has no classes_.")
        return self.classes[0]

    @cached_property
    def forest(self) -> Forest:
        """Both components as one tree ensemble that predicts y."""
        forest = convert_additive_model(self.additive)
        if self.trees is not None:
            trees = convert_booster(self.trees.booster, self.trees.bins)
            forest = concatenate_trees(
                [forest, replace(trees, value=trees.value * self.trees.weight)]
            )
        objective = self.objective
        return replace(
            forest,
            value=forest.value * objective.scale,
            base=forest.base * objective.scale + objective.center,
            link=objective.target_link,
            calendar_columns=self.calendar_columns,
            degrees_of_freedom=self._estimate_degrees_of_freedom(),
        )

    @property
    def split_gains(self) -> np.ndarray:
        """The training loss reduction of each column, on the scale of the objective's labels."""
        return self._sum_by_column(self.additive.bins, self.additive.gains) + self._tree_gains

    @property
    def model_importances(self) -> np.ndarray:
        """The split gains on the scale of y."""
        return self.split_gains * self.objective.scale**2

    def with_threads(self, n_threads: int) -> DefaultModel:
        return replace(self, n_threads=n_threads)

    def get_value_mappings(self, table: Table) -> ValueMappings:
        """Return the mappings that encode `table`: none if it is already encoded."""
        return self.value_mappings if table.encoding.categories else {}

    def encode_table(self, table: Table) -> Table:
        return table.apply_mappings(self.get_value_mappings(table))

    def predict(self, X: Any) -> np.ndarray:
        if self.classes:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        objective = self.objective
        return objective.target_link(self._predict_raw(X)[0] * objective.scale + objective.center)

    @available_if(lambda self: self.classes)
    def predict_proba(self, X: Any) -> np.ndarray:
        y_proba = self.objective.link(self._predict_raw(X)).T
        return y_proba if y_proba.shape[1] > 1 else np.column_stack([1 - y_proba, y_proba])

    def _predict_raw(self, X: Any) -> np.ndarray:
        """Return the sum of the components, with shape (n_raw_outputs, n_rows)."""
        table = self.encode_table(as_table(X))
        if self.calendar_columns is not None:
            table = self.calendar_columns.append_to(table)
        additive = self.additive
        raw = sum_bin_values(apply_bins(table, additive.bins), additive.effects)
        raw += additive.intercept[:, None]
        if trees := self.trees:
            codes = apply_bins(table, trees.bins).to_float_matrix()
            tree_sums = trees.booster.predict(codes, raw_score=True, num_threads=self.n_threads)
            raw += trees.weight * np.reshape(tree_sums, (table.n_rows, -1)).T
        return raw

    @property
    def _tree_gains(self) -> np.ndarray:
        if self.trees is None:
            return np.zeros(self.n_columns)
        return self._sum_by_column(self.trees.bins, self.trees.gains)

    def _estimate_degrees_of_freedom(self) -> np.ndarray:
        """Average each column's degrees of freedom over the components, weighted by their gains."""
        additive_df = self._sum_by_column(self.additive.bins, self.additive.degrees_of_freedom)
        gains = self.split_gains
        tree_fractions = self._tree_gains / np.where(gains > 0, gains, 1)
        return additive_df + tree_fractions * (FLEXIBLE_MODEL_DF - additive_df).clip(0)

    def _sum_by_column(self, bins: Bins, values: np.ndarray) -> np.ndarray:
        """Sum `values`, one for each column of `bins`, by the table column that it derives from."""
        columns = bins.columns
        if self.calendar_columns is not None:
            columns = self.calendar_columns.list_sources(self.n_columns)[columns]
        return np.bincount(columns, values, self.n_columns)


class MultiOutputDefaultModel(DefaultScoreMixin, EstimatorFacade):
    """An independent `DefaultModel` for each output."""

    def __init__(self, models: list[DefaultModel]) -> None:
        self.models = models

    @property
    def classes_(self) -> list[np.ndarray]:
        return [model.classes_ for model in self.models]

    @cached_property
    def forest(self) -> Forest:
        return stack_output_forests([model.forest for model in self.models])

    @property
    def split_gains(self) -> np.ndarray:
        """The mean of the outputs' normalized gains, so that each output has the same weight."""
        gains = [model.split_gains for model in self.models]
        return np.mean([values / (values.sum() or 1) for values in gains], axis=0)

    model_importances = split_gains

    def with_threads(self, n_threads: int) -> MultiOutputDefaultModel:
        return MultiOutputDefaultModel([model.with_threads(n_threads) for model in self.models])

    def get_value_mappings(self, table: Table) -> ValueMappings:
        return self.models[0].get_value_mappings(table)

    def predict(self, X: Any) -> np.ndarray:
        X_encoded = self.models[0].encode_table(as_table(X)).native
        return np.column_stack([model.predict(X_encoded) for model in self.models])

    @available_if(lambda self: self.models[0].classes)
    def predict_proba(self, X: Any) -> list[np.ndarray]:
        X_encoded = self.models[0].encode_table(as_table(X)).native
        return [model.predict_proba(X_encoded)[:, : len(model.classes_)] for model in self.models]


type AnyDefaultModel = DefaultModel | MultiOutputDefaultModel
