"""A LightGBM booster that is trained incrementally, on bin codes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import lightgbm
import numpy as np

from permsel._training.default.binning import BinnedColumns, Bins
from permsel._training.default.hyperparameters import LightGBMParams
from permsel._training.default.objective import CustomCallbacks
from permsel._utils.threads import check_interrupt

MAX_BOOSTING_STEPS = 30
_TREES_PER_STEP = 8

# Among many columns, a pure interaction is learned only after some steps in which the validation
# loss rises. Early stopping therefore starts after warm-up steps, more of them on wider tables.
_COLUMNS_PER_WARMUP_STEP = 8
_MAX_WARMUP_STEPS = 6


class TreeDataset(NamedTuple):
    """All rows of the columns that the trees can split on, in LightGBM's format."""

    dataset: lightgbm.Dataset
    params: LightGBMParams
    bins: Bins


def make_tree_dataset(
    binned: BinnedColumns, sample_weight: np.ndarray | None, params: LightGBMParams
) -> TreeDataset:
    """Convert `binned`. Each fold sets the labels of its own rows."""
    dataset = lightgbm.Dataset(
        binned.to_float_matrix(),
        np.zeros(binned.n_rows),
        weight=sample_weight,
        categorical_feature=np.flatnonzero(binned.bins.is_categorical).tolist(),
        params=params,
    )
    return TreeDataset(dataset.construct(), params, binned.bins)


def compute_warmup_steps(n_columns: int) -> int:
    return int(np.clip(round(n_columns / _COLUMNS_PER_WARMUP_STEP), 1, _MAX_WARMUP_STEPS))


def scale_step(params: LightGBMParams, learning_rate_factor: float) -> tuple[int, float]:
    """Return the number of trees per step and their learning rate, whose product is constant."""
    trees_per_step = round(_TREES_PER_STEP / learning_rate_factor)
    return trees_per_step, params["learning_rate"] * _TREES_PER_STEP / trees_per_step


class IncrementalBooster:
    """A LightGBM booster that is trained in steps of several trees.

    `datasets` holds the training set and, for early stopping, a validation set.
    """

    def __init__(
        self,
        params: LightGBMParams,
        datasets: Sequence[lightgbm.Dataset],
        callbacks: CustomCallbacks,
        learning_rate_factor: float,
    ) -> None:
        train_set, *validation_sets = datasets
        self._trees_per_step, self.learning_rate = scale_step(params, learning_rate_factor)
        self._callbacks = callbacks
        self.booster = lightgbm.Booster(params | {"learning_rate": self.learning_rate}, train_set)
        for validation_set in validation_sets:
            self.booster.add_valid(validation_set, "validation")
        # For each of `datasets`, at the best step and after the link: (n_raw_outputs, n_rows).
        self.predictions: list[np.ndarray] = [np.empty(0)] * len(datasets)

    def train_step(self) -> None:
        self.booster.reset_parameter({"verbosity": -1})  # the log level is thread-local
        for _ in range(self._trees_per_step):
            check_interrupt()
            self.booster.update(fobj=self._callbacks.objective)

    def compute_validation_loss(self) -> float:
        evaluations = self.booster.eval_valid(self._callbacks.metric)
        return sum(loss for _, _, loss, *_ in evaluations[:1])

    def mark_best_step(self) -> None:
        self.booster.best_iteration = self.booster.current_iteration()
        self.booster.eval_train(partial(self._record_predictions, 0))
        self.booster.eval_valid(partial(self._record_predictions, 1))

    def _record_predictions(
        self, index: int, predictions: np.ndarray, dataset: lightgbm.Dataset
    ) -> tuple[str, float, bool]:
        """Act as a metric, which is the only public access to the cached predictions."""
        self.predictions[index] = predictions.reshape(dataset.num_data(), -1).T.copy()
        return "", 0.0, False
