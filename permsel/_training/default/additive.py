"""A sparse additive model, fitted along a path of decreasing thresholds.

Each step of the path is one step of iteratively reweighted least squares, so it needs only the
objective's gradients and Hessians. A threshold is a z-score relative to the current residuals, so
a step means the same on every fold and on every subset of the columns.
"""

from typing import NamedTuple

import numpy as np

from permsel._training.default.basis import N_TERMS
from permsel._training.default.binning import BinnedColumns, Bins, build_all_histograms
from permsel._training.default.coordinate_descent import (
    Coefficients,
    Penalty,
    update_coefficients,
)
from permsel._training.default.objective import Objective, WeightedRows
from permsel._utils.threads import check_interrupt

# In units of the universal threshold, which the largest z-score of pure noise seldom exceeds. The
# first steps fit the dominant terms, so that the residual variance is known in the later ones.
_THRESHOLDS = (6, 2.5, 1.5, *(1.1 * 0.8**i for i in range(12)))
MAX_ADDITIVE_STEPS = len(_THRESHOLDS)
# Early stopping starts below the universal threshold, so that weak features get an importance.
MIN_ADDITIVE_STEPS = 5
_N_STRICT_STEPS = 3  # those whose threshold pure noise practically never reaches
# The ridge penalty relative to the lasso penalty. Between 0 and 5, it changes the loss on the
# tuning datasets little, and larger values make correlated features share more of an effect.
_RIDGE_RATIO = 3
_MAX_STEP_HALVINGS = 12
# The effects of a categorical column are rounded to this many values, which bounds the time that
# exact importance takes.
_MAX_CATEGORY_EFFECTS = 255


class AdditiveModel(NamedTuple):
    """An intercept, plus an effect for each bin of the columns that the model uses."""

    bins: Bins
    effects: np.ndarray  # (n_raw_outputs, n_global_bins)
    intercept: np.ndarray  # (n_raw_outputs,)
    gains: np.ndarray  # (n_columns,): the Hessian-weighted sum of squares of the effects
    degrees_of_freedom: np.ndarray  # (n_columns,): the number of parameters per raw output


class _PathState(NamedTuple):
    """The parameters at one point of the path. Each array has the raw outputs on its first axis."""

    terms: np.ndarray
    categories: np.ndarray
    intercept: np.ndarray
    raw: np.ndarray  # the raw predictions of all rows


class AdditivePath:
    """The training state of an additive model on the rows `train`."""

    def __init__(
        self,
        binned: BinnedColumns,
        basis: np.ndarray,
        objective: Objective,
        train: WeightedRows,
        validation: WeightedRows | None,
    ) -> None:
        self._binned = binned
        self._basis = basis
        self._objective = objective
        self._train = train
        self._validation = validation
        self._n_steps = 0

        intercept = self.constant = objective.compute_intercept(train)
        n_columns = len(binned.bins.columns)
        self._universal_threshold = np.sqrt(2 * np.log(1 + 2 * n_columns))
        self._state = self._best_state = _PathState(
            terms=np.zeros((len(intercept), n_columns, N_TERMS)),
            categories=np.zeros((len(intercept), len(basis))),
            intercept=intercept,
            raw=np.repeat(intercept[:, None], binned.n_rows, axis=1),
        )
        self._train_loss = objective.compute_loss(self._state.raw[:, train.indices], train)
        self._initial_moments = list(
            map(_compute_moments, self._compute_derivatives(self._state.raw))
        )

    @property
    def best_raw(self) -> np.ndarray:
        """The raw predictions of all rows at the best step."""
        return self._best_state.raw

    def train_step(self) -> None:
        """Take one Newton step at the next threshold, and shorten it if it increases the loss."""
        check_interrupt()
        previous = self._state
        state = _PathState._make(values.copy() for values in previous)
        for output, derivatives in enumerate(self._compute_derivatives(previous.raw)):
            penalty = self._make_penalty(output, derivatives)
            if penalty.dispersion > 0 and len(self._basis):
                coefficients = Coefficients(state.terms[output], state.categories[output])
                state.intercept[output] += update_coefficients(
                    self._binned, self._basis, derivatives, penalty, coefficients, state.raw[output]
                )
        self._n_steps += 1

        for _ in range(_MAX_STEP_HALVINGS):
            loss = self._objective.compute_loss(state.raw[:, self._train.indices], self._train)
            if loss <= self._train_loss:
                self._state = state
                self._train_loss = loss
                return
            state = _PathState._make(map(_compute_midpoint, previous, state, strict=True))

    def compute_validation_loss(self) -> float:
        rows = self._validation
        if rows is None:
            return 0
        return self._objective.compute_loss(self._state.raw[:, rows.indices], rows)

    def mark_best_step(self) -> None:
        """End the model at the current step, whatever is trained afterwards."""
        self._best_state = self._state

    def blend_predictions(self, weight: float, offsets: np.ndarray) -> None:
        """Scale the best model by `weight`, and fit what remains once `offsets` are added to it.

        `offsets` holds another model's raw predictions of the training rows. Only terms that are
        clearly significant are added, such as those of categories too rare for trees to split.
        """
        best = self._best_state
        constant = self.constant[:, None]
        raw = constant + weight * (best.raw - constant)
        raw[:, self._train.indices] += offsets
        self._state = _PathState(
            terms=np.zeros_like(best.terms),
            categories=np.zeros_like(best.categories),
            intercept=self.constant + weight * (best.intercept - self.constant),
            raw=raw,
        )
        self._train_loss = self._objective.compute_loss(raw[:, self._train.indices], self._train)
        self._n_steps = 0
        for _ in range(_N_STRICT_STEPS):
            self.train_step()
        self._best_state = self._state._replace(
            terms=self._state.terms + weight * best.terms,
            categories=self._state.categories + weight * best.categories,
        )

    def build_model(self) -> AdditiveModel:
        state = self._best_state
        all_bins = self._binned.bins
        has_terms = state.terms.any(axis=(0, 2))
        has_category_effect = state.categories.any(axis=0)
        n_categories = np.bincount(all_bins.column_of_bin, has_category_effect, len(has_terms))
        is_used = has_terms | (n_categories > 0)
        is_used_bin = is_used[all_bins.column_of_bin]
        bins = all_bins.select_columns(is_used)

        terms = state.terms[:, is_used][:, bins.column_of_bin]
        effects = np.einsum("kbt,bt->kb", terms, self._basis[is_used_bin])
        effects += _round_effects(state.categories[:, is_used_bin], bins)

        bin_gains = np.zeros(len(bins.max_values))
        for values, derivatives in zip(effects, self._compute_derivatives(state.raw), strict=True):
            hessians = build_all_histograms(self._binned, derivatives)[is_used_bin, 1]
            hessian_sum = derivatives[:, 1].sum() or 1
            means = np.bincount(bins.column_of_bin, hessians * values) / hessian_sum
            bin_gains += hessians.clip(0) * np.square(values - means[bins.column_of_bin])
        # The path chooses among all terms that a column has, so the unused ones count too.
        n_terms = np.logical_or.reduceat(self._basis != 0, all_bins.bin_starts[:-1]).sum(axis=1)
        return AdditiveModel(
            bins=bins,
            effects=effects,
            intercept=state.intercept,
            gains=np.bincount(bins.column_of_bin, bin_gains),
            degrees_of_freedom=np.where(has_terms, n_terms, n_categories)[is_used],
        )

    def _compute_derivatives(self, raw: np.ndarray) -> np.ndarray:
        """Return weighted negative gradients and Hessians, with shape (n_outputs, n_rows, 2)."""
        train = self._train
        derivatives = np.zeros((*raw.shape, 2))
        gradients, hessians = self._objective.compute_derivatives(raw[:, train.indices], train)
        derivatives[:, train.indices, 0] = train.weights * gradients
        derivatives[:, train.indices, 1] = train.weights * hessians
        return derivatives

    def _make_penalty(self, output: int, derivatives: np.ndarray) -> Penalty:
        objective = self._objective
        dispersion, response_variance = self._initial_moments[output]
        if objective.has_dispersion:
            dispersion, _ = _compute_moments(derivatives)
        threshold = float(_THRESHOLDS[self._n_steps] * self._universal_threshold)
        return Penalty(
            threshold=threshold,
            ridge_fraction=float(_RIDGE_RATIO * threshold / np.sqrt(len(self._train.indices))),
            dispersion=dispersion,
            # An effect on a log scale is about 1. Another is about as large as the spread of y.
            prior_variance=1.0 if objective.is_logarithmic else response_variance,
        )


def _compute_moments(derivatives: np.ndarray) -> tuple[float, float]:
    """Return the dispersion, and the variance of the working response of one raw output."""
    gradients, hessians = derivatives.T
    hessian_sum = float(hessians.sum())
    if not hessian_sum > 0:
        return 0.0, 0.0
    dispersion = float(np.square(gradients).sum()) / hessian_sum
    return dispersion, dispersion * int(np.count_nonzero(hessians)) / hessian_sum


def _compute_midpoint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first + second) / 2


def _round_effects(effects: np.ndarray, bins: Bins) -> np.ndarray:
    """Round the effects of each column with many categories to `_MAX_CATEGORY_EFFECTS` values."""
    for j in np.flatnonzero(np.diff(bins.bin_starts) > _MAX_CATEGORY_EFFECTS):
        values = effects[:, bins.bin_starts[j] : bins.bin_starts[j + 1]]
        spacing = np.ptp(values, axis=1, keepdims=True) / (_MAX_CATEGORY_EFFECTS - 1)
        values[:] = np.round(values / np.where(spacing, spacing, 1)) * spacing
    return effects
