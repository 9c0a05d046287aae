"""Pool the folds' interaction terms, and keep those that the test rows confirm."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from permsel._data.tables.base import Table
from permsel._effects.fold_effects import InteractionSample
from permsel._importance.inference import DEFAULT_ALPHA

_MIN_STRENGTH = 0.005  # less is of no practical interest
_MIN_UNTESTED_STRENGTH = 0.03  # trees that fit noise reach about this much
_MAX_WEIGHT = 0.5  # in standard deviations; it gave the most power on simulations
_MAX_BINS = 12
_MIN_ROWS_PER_BIN = 30

type Interaction = tuple[int, int, float]  # two columns and their strength


class PairEstimate(NamedTuple):
    """The interaction of two features, by their positions among the paired features."""

    first: int
    second: int
    strength: float
    is_confirmed: bool


def estimate_interactions(
    samples: list[InteractionSample], table: Table, columns: np.ndarray, n_tests: int
) -> list[PairEstimate]:
    """Return the pairs of `columns` that have some strength, strongest first.

    Each is tested with a correction for `n_tests` pairs.

    A strength is the fraction of the variance of the raw predictions that is due to the pair, and
    that no sum of a function of each could give. Without that condition, trees would seem to have
    interactions between correlated features.
    """
    # A fold that lacks a class has fewer raw outputs.
    n_outputs = max(len(sample.raw_deviations) for sample in samples)
    samples = [sample for sample in samples if len(sample.raw_deviations) == n_outputs]
    raw_variances = np.hstack([sample.raw_deviations for sample in samples]).var(axis=1)
    terms = np.concatenate([sample.terms for sample in samples], axis=-1)
    # Each output has the same weight.
    terms /= np.sqrt(len(raw_variances) * np.where(raw_variances > 0, raw_variances, 1))[:, None]
    candidates = np.flatnonzero(_compute_strength(terms) >= _MIN_STRENGTH)
    if len(candidates) == 0:
        return []

    response_terms = np.concatenate([sample.response_terms for sample in samples], axis=-1)
    residuals = [sample.residuals for sample in samples if sample.residuals is not None]
    rows = np.concatenate([sample.rows for sample in samples])
    indicators = _make_bin_indicators(table, columns, rows)
    pairs = np.column_stack(np.tril_indices(len(columns), -1))
    min_z_score = -ndtri(DEFAULT_ALPHA / n_tests)
    estimates = []
    for pair in candidates.tolist():
        second, first = pairs[pair].tolist()
        basis = np.vstack([indicators[first], indicators[second]])
        strength = float(_compute_strength(_remove_projection(terms[pair], basis)))
        if residuals:
            z_score = _compute_z_score(response_terms[pair], basis, np.hstack(residuals))
            is_confirmed = z_score > min_z_score
        else:
            is_confirmed = strength >= _MIN_UNTESTED_STRENGTH
        if strength >= _MIN_STRENGTH:
            estimates.append(PairEstimate(first, second, strength, bool(is_confirmed)))
    return sorted(estimates, key=lambda estimate: -estimate.strength)


def _compute_strength(terms: np.ndarray) -> np.ndarray:
    """Estimate the variance of terms of shape (..., 2, n_outputs, n_rows)."""
    return terms.prod(axis=-3).sum(axis=-2).mean(axis=-1)


def _compute_z_score(response_terms: np.ndarray, basis: np.ndarray, residuals: np.ndarray) -> float:
    """Test whether y follows the part of `response_terms` that is orthogonal to `basis`.

    Each of the two estimates weights the residuals of the model without the other estimate. The
    weights are clipped, because a product of two features has heavy tails.
    """
    effects = _remove_projection(response_terms, basis)
    effect_variances = np.square(effects).mean(axis=(0, 2))
    max_weights = _MAX_WEIGHT * np.sqrt(effect_variances)[:, None]
    weights = _remove_projection(effects.clip(-max_weights, max_weights), basis)
    scores = np.nan_to_num((weights * (residuals + effects[::-1])).sum(axis=0))
    variances = np.nan_to_num(residuals).var(axis=1) + effect_variances
    row_scores = (scores / np.where(variances > 0, variances, 1)[:, None]).sum(axis=0)
    return float(row_scores.mean() * np.sqrt(len(row_scores)) / (row_scores.std() or np.inf))


def _make_bin_indicators(table: Table, columns: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Return for each column a basis of its functions on `rows`, as (n_functions, n_rows)."""
    n_bins = int(np.clip(len(rows) // _MIN_ROWS_PER_BIN, 2, _MAX_BINS))
    sample = table.select_columns(columns).take(rows)
    all_values = np.nan_to_num(sample.get_encoded_columns(np.arange(len(columns))), nan=np.inf)
    bases = []
    for quantiles in (rankdata(all_values, axis=1) - 0.5) / len(rows):
        indicators = np.arange(n_bins)[:, None] == (quantiles * n_bins).astype(int)
        bases.append(np.vstack([indicators, np.square(ndtri(quantiles)), ndtri(quantiles)]))
    return bases


def _remove_projection(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the residuals of a least-squares fit of `basis` along the last axis of `values`."""
    flat_values = values.reshape(-1, basis.shape[1])
    gram = basis @ basis.T + 1e-6 * np.eye(len(basis))  # the indicators are linearly dependent
    return values - (np.linalg.solve(gram, basis @ flat_values.T).T @ basis).reshape(values.shape)
