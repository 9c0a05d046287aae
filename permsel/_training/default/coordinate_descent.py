"""Penalized coordinate descent for one raw output of the additive model, on binned columns.

It minimizes a quadratic approximation of the loss, in which the intercept is always optimal. A term
is zero unless its chi-squared statistic exceeds a critical value.

The terms of ordered columns have an elastic net penalty, under which correlated columns share an
effect. As in the adaptive lasso, the penalty is smaller for a term that was already large in the
previous step, so that strong effects are not shrunk. The categories of a column form one term with
several degrees of freedom, and are shrunk together by the James-Stein factor.
"""

from typing import NamedTuple

import numpy as np

from permsel._training.default.basis import CURVATURE, N_TERMS
from permsel._training.default.binning import BinnedColumns, build_histogram
from permsel._utils.jit import jit_kernel

_CURVATURE_THRESHOLD_FACTOR = 1.25  # U-shaped effects are less common than monotone ones
# A term has no penalty from this multiple of the critical score on, as in the minimax concave
# penalty. On the tuning designs, 6 admitted more noise in wide tables, and 1.5 gained nothing.
_UNPENALIZED_SCORE_RATIO = 4
_MAX_SWEEPS = 8
# A sweep has converged if no column changes by more than this fraction of the threshold.
_CONVERGENCE_TOLERANCE = 0.1


class Penalty(NamedTuple):
    """The regularization of one step of the path."""

    threshold: float  # the z-score above which a term with one degree of freedom is nonzero
    dispersion: float  # the variance of a gradient per unit of Hessian
    prior_variance: float  # of an effect; it matters only for effects on few rows
    ridge_fraction: float  # the elastic net's ridge penalty, as a fraction of a term's Hessian


class Coefficients(NamedTuple):
    """The parameters of one raw output."""

    terms: np.ndarray  # (n_columns, N_TERMS), for ordered columns
    categories: np.ndarray  # (n_global_bins,), for categorical columns


@jit_kernel
def update_coefficients(
    binned: BinnedColumns,
    basis: np.ndarray,
    derivatives: np.ndarray,
    penalty: Penalty,
    coefficients: Coefficients,
    raw: np.ndarray,
) -> float:
    """Update `coefficients` and the predictions `raw`, and return the change of the intercept.

    `derivatives` holds each row's weighted negative gradient and Hessian, or zeros for a row that
    is not trained on. The gradients are updated as well.

    The first sweep only finds the columns that would change. The others visit those in the order
    of that change, so the result does not depend on the order of the columns.
    """
    bins = binned.bins
    gradient_sum = 0.0
    hessian_sum = 0.0
    for row in range(len(derivatives)):
        gradient_sum += derivatives[row, 0]
        hessian_sum += derivatives[row, 1]
    max_bins = np.max(bins.bin_starts[1:] - bins.bin_starts[:-1])
    histogram_buffer = np.empty((max_bins, 2))
    change_buffer = np.empty(max_bins)
    previous_terms = coefficients.terms.copy()
    trial = Coefficients(coefficients.terms.copy(), coefficients.categories.copy())
    columns = np.arange(len(bins.columns))
    change_sizes = np.zeros(len(columns))
    zero_change_sum = 0.0

    for sweep in range(1 + _MAX_SWEEPS):
        updated = coefficients if sweep else trial
        for j in columns:
            start, stop = bins.bin_starts[j], bins.bin_starts[j + 1]
            histogram = histogram_buffer[: stop - start]
            changes = change_buffer[: stop - start]
            build_histogram(binned, j, derivatives, (gradient_sum, hessian_sum), histogram)
            for code in range(len(histogram)):
                histogram[code, 0] -= histogram[code, 1] * (gradient_sum / hessian_sum)
                changes[code] = 0
            if bins.is_categorical[j]:
                change_sizes[j] = _update_categories(
                    histogram,
                    hessian_sum,
                    basis[start:stop],
                    penalty,
                    updated.categories[start:stop],
                    changes,
                )
            else:
                change_sizes[j] = _update_terms(
                    histogram,
                    hessian_sum,
                    basis[start:stop],
                    penalty,
                    previous_terms[j],
                    updated.terms[j],
                    changes,
                )
            if sweep == 0 or change_sizes[j] == 0:
                continue

            # Relative to the bin of 0, only the rows with stored elements change.
            zero_change = changes[bins.zero_codes[j]]
            zero_change_sum += zero_change
            for code in range(len(histogram)):
                changes[code] -= zero_change
                gradient_sum -= histogram[code, 1] * changes[code]
            _apply_changes(binned, j, changes, derivatives, raw)

        if sweep == 0:
            columns = np.argsort(-change_sizes)[: np.count_nonzero(change_sizes)]
        elif (
            change_sizes.max()
            < (_CONVERGENCE_TOLERANCE * penalty.threshold) ** 2 * penalty.dispersion
        ):
            break

    for row in range(len(raw)):
        raw[row] += gradient_sum / hessian_sum
    return gradient_sum / hessian_sum - zero_change_sum


@jit_kernel
def _update_terms(
    histogram: np.ndarray,
    hessian_sum: float,
    basis: np.ndarray,
    penalty: Penalty,
    previous_coefficients: np.ndarray,
    coefficients: np.ndarray,
    changes: np.ndarray,
) -> float:
    """Update the terms of an ordered column in turn, and return the change's sum of squares."""
    change_size = 0.0
    for term in range(N_TERMS):
        gradient = 0.0
        first_moment = 0.0
        second_moment = 0.0
        for code in range(len(histogram)):
            value = basis[code, term]
            gradient += value * histogram[code, 0]
            first_moment += value * histogram[code, 1]
            second_moment += value * value * histogram[code, 1]
        mean = first_moment / hessian_sum
        hessian = max(second_moment - mean * first_moment, 0.0)

        score = gradient + hessian * coefficients[term]
        curvature = hessian + _compute_prior_precision(penalty, coefficients[term])
        threshold = penalty.threshold * (_CURVATURE_THRESHOLD_FACTOR if term == CURVATURE else 1.0)
        critical_score = threshold * np.sqrt(penalty.dispersion * curvature)
        previous_score = abs(previous_coefficients[term]) * curvature
        weight = max(1 - previous_score / (_UNPENALIZED_SCORE_RATIO * critical_score), 0.0)
        excess = max(abs(score) - weight * critical_score, 0.0)
        estimate = np.sign(score) * excess / (curvature * (1 + weight * penalty.ridge_fraction))

        step = estimate - coefficients[term]
        if step != 0:
            coefficients[term] = estimate
            change_size += step**2 * curvature
            for code in range(len(histogram)):
                changes[code] += step * basis[code, term]
                histogram[code, 0] -= step * (basis[code, term] - mean) * histogram[code, 1]
    return change_size


@jit_kernel
def _update_categories(
    histogram: np.ndarray,
    hessian_sum: float,
    basis: np.ndarray,
    penalty: Penalty,
    effects: np.ndarray,
    changes: np.ndarray,
) -> float:
    """Update the effects of a categorical column, and return the change's sum of squares."""
    mean_effect = 0.0
    for code in range(len(histogram)):
        mean_effect += histogram[code, 1] * effects[code] / hessian_sum

    chi_square = 0.0
    degrees_of_freedom = 0.0
    for code in range(len(histogram)):
        gradient, hessian = histogram[code, 0], histogram[code, 1]
        score = gradient + hessian * (effects[code] - mean_effect)
        inverse = basis[code, 0] / (hessian + _compute_prior_precision(penalty, effects[code]))
        changes[code] = score * inverse
        chi_square += score**2 * inverse / penalty.dispersion
        degrees_of_freedom += hessian * inverse * (1 - hessian / hessian_sum)

    # This is threshold² for one degree of freedom, and for many it is `threshold` standard
    # deviations above the null mean.
    extra_df = max(degrees_of_freedom - 1, 0.0)
    critical_value = extra_df + penalty.threshold * np.sqrt(2 * extra_df) + penalty.threshold**2
    shrinkage = 1 - critical_value / chi_square if chi_square > critical_value else 0.0

    change_size = 0.0
    for code in range(len(histogram)):
        effect = shrinkage * changes[code]
        changes[code] = effect - effects[code]
        change_size += changes[code] ** 2 * (
            histogram[code, 1] + _compute_prior_precision(penalty, 0.0)
        )
        effects[code] = effect
    return change_size


@jit_kernel
def _compute_prior_precision(penalty: Penalty, effect: float) -> float:
    """Return the ridge penalty of a Student's t prior, which spares a clearly large effect."""
    return penalty.dispersion / (penalty.prior_variance + effect**2)


@jit_kernel
def _apply_changes(
    binned: BinnedColumns,
    column: int,
    changes: np.ndarray,
    derivatives: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Add the change of each stored element's bin to its row, and update the row's gradient."""
    codes = binned.codes[binned.column_starts[column] : binned.column_starts[column + 1]]
    rows = binned.rows[binned.column_starts[column] : binned.column_starts[column + 1]]
    is_dense = len(rows) == 0
    for i in range(len(codes)):
        row = np.uintp(i if is_dense else rows[i])
        change = changes[codes[i]]
        raw[row] += change
        derivatives[row, 0] -= derivatives[row, 1] * change
