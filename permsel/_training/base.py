"""The interface between cross-validation and the code that fits its models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.subsetting import StepColumns
from permsel._data.features.duplicates import find_duplicate_columns
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._data.tables.base import Table
from permsel._data.tables.string_columns import ParsedStringColumn
from permsel._predictors.trees.forest import Forest, ObliviousForest
from permsel._predictors.trees.parsers import parse_trees
from permsel._predictors.unwrap import get_model_importances

# Keyword arguments of `Trainer.fit`. Only the trainer that creates them interprets them.
type FitOptions = Mapping[str, Any]


class ThreadAllocation(NamedTuple):
    """How the available threads are divided among several fits."""

    n_concurrent_fits: int
    n_threads_per_fit: int


# Maps fold indices to the prepared trainer of each of those folds, and to their threads.
type TrainerProvider = Callable[[list[int]], tuple[list[Trainer], ThreadAllocation]]


class Trainer(ABC):
    """Supply a model for each fold.

    The default implementations suit a model that needs every column and no preparation, and whose
    folds are fitted independently.
    """

    data: Dataset
    unusable_columns: dict[int, str]  # by column index: why no model can learn from the column
    parsed_string_columns: dict[int, ParsedStringColumn]
    model_spec: Any = None  # everything but the data that the models depend on, for cache keys
    prefers_threads = False  # over joblib's worker processes
    fits_models = True  # False if the models are prefitted
    has_fold_models = True  # False if one model serves every fold
    may_require_all_columns = False  # whether a fit can fail because columns were removed
    fits_concurrently = False  # whether one thread per fold is faster than all threads per fold

    @abstractmethod
    def fit(self, fold: Fold, n_threads: int) -> Any:
        """Return a model fitted on the training rows of `fold`."""

    def prepare_inputs(self, n_threads: int) -> Trainer:
        """Return a trainer that has done the work that all folds share."""
        return self

    def plan_fits(
        self, folds: Sequence[Fold], options: FitOptions, get_trainers: TrainerProvider
    ) -> list[FitOptions]:
        """Return the options of `fit` for each fold, making any decision that the folds share."""
        return [options] * len(folds)

    def make_coarse_options(self, options: FitOptions) -> FitOptions:
        """Derive from `options` those of a cheaper model that is only used to rank features."""
        return options

    @property
    def estimator_table(self) -> Table:
        """The table that is passed to the models and to the scorer."""
        return self.data.table

    @cached_property
    def duplicate_of(self) -> np.ndarray:
        """For each column, the index of the first column that it duplicates."""
        return find_duplicate_columns(self.data.table)

    def with_data(self, data: Dataset) -> Self:
        """Return a shallow copy that trains on `data`."""
        trainer = copy(self)
        trainer.data = data
        return trainer

    def subset_columns(self, columns: np.ndarray, fill_dropped: bool) -> tuple[Trainer, np.ndarray]:
        """Return a trainer that learns from `columns` only, and the columns of its table.

        Here the other columns stay in the table as constants. A trainer that can remove them does
        so, unless `fill_dropped` is True.
        """
        all_columns = np.arange(self.estimator_table.n_columns)
        table = self.estimator_table.fill_with_typical_values(np.setdiff1d(all_columns, columns))
        return self.with_data(self.data._replace(table=table)), all_columns

    def get_clipped_params(self, columns: np.ndarray) -> Mapping[str, int] | None:
        """Return the hyperparameters that `subset_columns` reduces to fit the number of columns.

        The result is None if the dropped columns are filled with constants instead of removed.
        """
        return {}

    def find_step_columns(self) -> StepColumns:
        """Return what is needed to remap the user's estimator to a column subset after the fit."""
        return {}

    def get_fitted_objective(self, model: Any) -> ObjectiveInfo | None:
        """Return the objective of a fitted model, or None if it cannot differ from the expected."""
        return None

    @staticmethod
    def parse_trees(model: Any, table: Table) -> Forest | ObliviousForest:
        """Parse the trees of one of this trainer's models, as they apply to `table`."""
        return parse_trees(model, table)

    def get_train_importances(self, model: Any) -> np.ndarray | None:
        """Return each column's importance on the training rows, if it needs no permutations."""
        return None

    def get_model_importances(self, model: Any) -> np.ndarray | None:
        """Return the model's built-in importance of each column, if it has one."""
        return get_model_importances(model, self.estimator_table)


class PrefittedTrainer(Trainer):
    """Supply models that are already fitted: one for all folds, or one for each split."""

    fits_models = False

    def __init__(self, models: list[Any], data: Dataset) -> None:
        self.data = data
        self.model_spec = models
        self.has_fold_models = len(models) > 1
        self.unusable_columns = {}
        self.parsed_string_columns = {}

    def fit(self, fold: Fold, n_threads: int) -> Any:
        return self.model_spec[fold.split_index if self.has_fold_models else 0]
