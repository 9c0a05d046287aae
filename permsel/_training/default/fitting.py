"""Fit the default models of several folds together: an additive model, trees, and their average."""

from collections.abc import Callable
from typing import NamedTuple

import lightgbm
import numpy as np

from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold
from permsel._training.default import hyperparameters
from permsel._training.default.additive import MAX_ADDITIVE_STEPS, MIN_ADDITIVE_STEPS, AdditivePath
from permsel._training.default.boosting import (
    MAX_BOOSTING_STEPS,
    IncrementalBooster,
    compute_warmup_steps,
)
from permsel._training.default.early_stopping import train_for_steps, train_with_early_stopping
from permsel._training.default.hyperparameters import LightGBMParams
from permsel._training.default.inputs import ModelInputs
from permsel._training.default.model import BoostedTrees, DefaultModel
from permsel._training.default.objective import Objective, WeightedRows
from permsel._training.default.screening import screen_columns
from permsel._utils.threads import map_in_threads

_TREE_WEIGHTS = (0, 0.25, 0.5, 0.75, 1)


class TrainingData(NamedTuple):
    """Everything that the folds share for one output."""

    data: Dataset
    inputs: ModelInputs
    objective: Objective
    is_observed: np.ndarray | None = None  # with several outputs: the rows that have this one


class Schedule(NamedTuple):
    """The hyperparameters that early stopping determines, which are the same for all folds."""

    n_additive_steps: int
    n_boosting_steps: int
    tree_weight: float  # in the average with the additive model; with 0, no trees are grown


class FoldRun:
    """The training state of one output's model on one fold.

    With `validates`, the fold's test rows are the validation set for early stopping.
    """

    def __init__(
        self,
        training_data: TrainingData,
        fold: Fold,
        n_threads: int,
        *,
        validates: bool = False,
        is_coarse: bool = False,
    ) -> None:
        self._training_data = training_data
        self._inputs = training_data.inputs
        self._objective = training_data.objective
        self._seed = fold.seed
        self._n_threads = n_threads
        self._is_coarse = is_coarse

        self._train = self._select_observed_rows(fold.train)
        if len(self._train.indices) == 0:
            raise ValueError(
                "An output of y is missing in all training rows of a fold. Remove that output, or "
                "pass a cv whose training folds all contain it."
            )
        validation = self._select_observed_rows(fold.test)
        self._validation = validation if validates and len(validation.indices) else None
        self.additive_path = AdditivePath(
            self._inputs.binned, self._inputs.basis, self._objective, self._train, self._validation
        )
        self._booster: IncrementalBooster | None = None

    def start_booster(self) -> IncrementalBooster | None:
        """Start boosting from a constant. Return None if no column can be split."""
        inputs = self._inputs
        tree_dataset = inputs.tree_dataset
        if inputs.is_screened:
            additive_raw = self.additive_path.best_raw[:, self._train.indices]
            bins = screen_columns(inputs.binned, self._objective, self._train, additive_raw)
            tree_dataset = inputs.make_tree_dataset(bins, self._n_threads)
        if tree_dataset is None:
            return None

        self._tree_bins = tree_dataset.bins
        n_train_rows = len(self._train.indices)
        dataset_params = tree_dataset.params | {"num_threads": self._n_threads}
        row_sets = [rows for rows in (self._train, self._validation) if rows is not None]
        params = (
            dataset_params
            | hyperparameters.make_tree_params(n_train_rows, inputs.table.n_columns)
            | self._objective.params
            | {"seed": self._seed}
        )
        self._booster = IncrementalBooster(
            params,
            [self._subset_dataset(tree_dataset.dataset, rows, dataset_params) for rows in row_sets],
            self._objective.make_callbacks(self._train, row_sets[-1]),
            hyperparameters.compute_learning_rate_factor(n_train_rows, self._is_coarse),
        )
        return self._booster

    def compute_validation_losses(self) -> np.ndarray:
        """Return the validation loss for each of `_TREE_WEIGHTS`."""
        rows = self._validation
        if rows is None or self._booster is None:
            return np.zeros(len(_TREE_WEIGHTS))
        additive_raw = self.additive_path.best_raw[:, rows.indices]
        differences = self._objective.invert_link(self._booster.predictions[1]) - additive_raw
        return np.array(
            [
                self._objective.compute_loss(additive_raw + weight * differences, rows)
                for weight in _TREE_WEIGHTS
            ]
        )

    def build_model(self, tree_weight: float) -> DefaultModel:
        trees = None
        if self._booster is not None and tree_weight > 0:
            trees = self._build_trees(self._booster, tree_weight)
            tree_raw = self._objective.invert_link(self._booster.predictions[0])
            offsets = tree_weight * (tree_raw - self.additive_path.constant[:, None])
            self.additive_path.blend_predictions(1 - tree_weight, offsets)
        data = self._training_data.data
        return DefaultModel(
            additive=self.additive_path.build_model(),
            trees=trees,
            calendar_columns=self._inputs.calendar_columns,
            value_mappings=data.table.encoding.value_mappings,
            n_columns=data.table.n_columns,
            classes=data.target.classes,
            objective=self._objective,
            n_threads=self._n_threads,
        )

    def _build_trees(self, booster: IncrementalBooster, weight: float) -> BoostedTrees:
        # A shrunken tree realizes only a part of its gain, and later trees count the rest again.
        # The factor puts the gains on the scale of the additive model's.
        gains = booster.booster.feature_importance("gain") * 2 * booster.learning_rate
        return BoostedTrees(
            booster.booster.free_dataset(), self._tree_bins, weight, gains * weight**2
        )

    def _subset_dataset(
        self, dataset: lightgbm.Dataset, rows: WeightedRows, params: LightGBMParams
    ) -> lightgbm.Dataset:
        subset = dataset.subset(rows.indices.tolist(), params).construct()
        subset.set_label(self._objective.labels[rows.indices])
        return subset.set_init_score(self.additive_path.constant.repeat(len(rows.indices)))

    def _select_observed_rows(self, rows: np.ndarray) -> WeightedRows:
        rows = np.sort(rows)
        is_observed = self._training_data.is_observed
        if is_observed is not None:
            rows = rows[is_observed[rows]]
        sample_weight = self._training_data.data.sample_weight
        weights = np.ones(len(rows)) if sample_weight is None else sample_weight[rows]
        return WeightedRows(rows, weights)


def fit_on_schedule(run: FoldRun, schedule: Schedule) -> DefaultModel:
    train_for_steps(run.additive_path, schedule.n_additive_steps)
    if schedule.tree_weight > 0 and (booster := run.start_booster()):
        train_for_steps(booster, schedule.n_boosting_steps)
    return run.build_model(schedule.tree_weight)


def fit_with_early_stopping(
    runs: list[FoldRun], min_improvement: float, n_concurrent_fits: int
) -> tuple[list[DefaultModel], Schedule]:
    """Fit the runs with the schedule that minimizes their total validation loss."""

    def map_runs[Result](function: Callable[[FoldRun], Result]) -> list[Result]:
        return list(map_in_threads(function, runs, n_concurrent_fits))

    n_additive_steps = train_with_early_stopping(
        [run.additive_path for run in runs],
        MIN_ADDITIVE_STEPS,
        MAX_ADDITIVE_STEPS,
        min_improvement,
        n_concurrent_fits,
    )
    n_boosting_steps = 0
    if boosters := [booster for booster in map_runs(FoldRun.start_booster) if booster]:
        n_warmup_steps = compute_warmup_steps(boosters[0].booster.num_feature())
        n_boosting_steps = train_with_early_stopping(
            boosters, n_warmup_steps, MAX_BOOSTING_STEPS, min_improvement, n_concurrent_fits
        )
    losses = np.sum(map_runs(FoldRun.compute_validation_losses), axis=0)
    losses[0] *= 1 - min_improvement  # over the model without trees
    tree_weight = _TREE_WEIGHTS[losses.argmin()]
    schedule = Schedule(n_additive_steps, n_boosting_steps, tree_weight)
    return map_runs(lambda run: run.build_model(tree_weight)), schedule
