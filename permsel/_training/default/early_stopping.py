"""Early stopping on the mean validation loss of several folds.

The validation loss of a single fold is too noisy to stop on, and a small table cannot spare rows
for a separate validation set. The mean over the folds is stable, and it leaks only one number, the
step count, from the test rows to the models.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from permsel._utils.threads import map_in_threads

_N_STEPS_NO_CHANGE = 2


class IncrementalModel(Protocol):
    """A model that is trained in steps."""

    def train_step(self) -> None: ...

    def compute_validation_loss(self) -> float:
        """Return the loss after the last step, or 0 without a validation set."""

    def mark_best_step(self) -> None:
        """End the model at the current step, whatever is trained afterwards."""


def compute_min_improvement(n_outputs: int, n_validation_rows: int) -> float:
    """Return the relative improvement of the loss that noise reaches in one of `n_outputs`.

    Each output stops separately. If noise decided that, the small leaks would add up in the
    importance of the outputs' mean. This is a deviance of 2 log(n_outputs), so 0 for one output.
    """
    return float(2 * np.log(n_outputs) / max(n_validation_rows, 1))


def train_for_steps(model: IncrementalModel, n_steps: int) -> None:
    for _ in range(n_steps):
        model.train_step()
    model.mark_best_step()


def train_with_early_stopping(
    models: Sequence[IncrementalModel],
    min_steps: int,
    max_steps: int,
    min_improvement: float,
    n_concurrent_fits: int,
) -> int:
    """Train `models` in lockstep, and return the number of steps that they keep.

    A step counts as better only if it lowers the loss by over the fraction `min_improvement`.
    """

    def train_and_validate(model: IncrementalModel) -> float:
        model.train_step()
        return model.compute_validation_loss()

    best_step = 0
    best_loss = np.inf
    for step in range(1, max_steps + 1):
        loss = sum(map_in_threads(train_and_validate, models, n_concurrent_fits))
        if loss < (1 - min_improvement) * best_loss or step <= min_steps:
            best_step = step
            best_loss = loss
            for model in models:
                model.mark_best_step()
        elif step - best_step >= _N_STEPS_NO_CHANGE:
            break
    return best_step
