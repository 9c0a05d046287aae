"""An additive surrogate that estimates how much of a model's predictions a subset can explain.

The predictions are regressed on shape functions of single features. The R² of any subset then
follows from one small linear system, which accounts for collinear and proxy features. The variance
that the additive model leaves unexplained is attributed to interactions, among the features whose
permutation importance exceeds the variance of their shape function.

Each feature has two shape functions: one fitted alone, and one fitted jointly with the other
features. They have the indices 2 * i and 2 * i + 1. Predictions with several classes or outputs
are reduced to their leading principal components.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri
from scipy.stats import rankdata

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._importance.inference import DEFAULT_ALPHA, MeanEstimate
from permsel._selection.candidates import select_candidates
from permsel._selection.numerics import normalize_sum, standardize_rows

# Limits on the size of the regression.
_MAX_COMPONENTS = 3
_MAX_BINS = 8
_MIN_ROWS_PER_BIN = 50
_MAX_CATEGORIES = 32
_MAX_GROUP_COLUMNS = 64

_RIDGE = 1e-3
_JOINT_RIDGE_PER_BASIS_FUNCTION = 0.1  # divided by the number of rows
# Predictions that are linear in the features have no noise to shrink. A linear model may use tiny
# differences between columns, as between the wavelengths of a spectrum.
_MAX_LINEAR_RESIDUAL = 1e-4
_LINEAR_RIDGE = 1e-9


class AdditiveSurrogate(NamedTuple):
    """The sufficient statistics of the surrogate. The field order is part of the saved format.

    An R² is a fraction of the variance of the model's predictions. n is `len(features)`.
    """

    features: np.ndarray  # (n,): sorted feature indices
    shape_covariances: np.ndarray  # (n_components, 2 * n, 2 * n): between the shape functions
    target_covariances: np.ndarray  # (n_components, 2 * n): with the predictions
    interactions: np.ndarray  # (n,): a subset explains the square of its sum
    n_rows: int
    # Each feature's fraction of the run's total importance. 0 if saved in format 6.
    importance_fractions: np.ndarray
    noise_gain: float  # the R² that a feature without information may add by chance

    def compute_r2(self, support: np.ndarray) -> float:
        """Return the R² of the subset `support`, a mask over `features`."""
        shapes = np.flatnonzero(support.repeat(2))
        covariances = self.shape_covariances[:, shapes[:, None], shapes]
        targets = self.target_covariances[:, shapes, None]
        additive_r2 = (targets * np.linalg.solve(covariances, targets)).sum()
        return float(additive_r2 + (support @ self.interactions) ** 2)


def fit_surrogate(
    table: Table,
    features: FeatureGrouping,
    responses: np.ndarray,
    order: np.ndarray,
    importance: MeanEstimate,
    *,
    n_distinct_rows: int,
    is_linear: bool,
) -> AdditiveSurrogate:
    """Fit a surrogate to a model's `responses` on `table`, of shape (n_responses, n_rows).

    `order` holds all feature indices, best first. `importance` is that of the same run.
    """
    targets = _compute_principal_components(responses)
    candidates = select_candidates(table, features, targets, order)
    bases = _make_bases(table, features, candidates, 0 if is_linear else _MAX_BINS)
    ridge = joint_ridge = _LINEAR_RIDGE
    if not is_linear:
        ridge = _RIDGE
        functions_per_row = sum(map(len, bases)) / table.n_rows
        joint_ridge = ridge + _JOINT_RIDGE_PER_BASIS_FUNCTION * functions_per_row
    joint_shapes = _fit_joint_shapes(bases, targets, joint_ridge)
    marginal_shapes = np.array([_fit_ridge(basis, targets, ridge).T @ basis for basis in bases])

    # (n_components, 2 * n_candidates, n_rows)
    shapes = np.stack([marginal_shapes, joint_shapes], axis=1)
    shapes = shapes.reshape(-1, *targets.shape).transpose(1, 0, 2)
    shapes = shapes / np.maximum(shapes.std(axis=2, keepdims=True), 1e-9)
    overlaps = (shapes[:, ::2] * shapes[:, 1::2]).mean(axis=2, keepdims=True)
    shapes[:, 1::2] -= overlaps * shapes[:, ::2]  # or equal shapes would make a singular matrix
    surrogate = AdditiveSurrogate(
        features=candidates,
        shape_covariances=shapes @ shapes.mT / table.n_rows + ridge * np.eye(2 * len(candidates)),
        target_covariances=np.einsum("dki,di->dk", shapes, targets) / table.n_rows,
        interactions=np.zeros(len(candidates)),
        n_rows=n_distinct_rows,
        importance_fractions=normalize_sum(importance.value.clip(0))[candidates],
        noise_gain=_estimate_noise_gain(
            importance, np.median(list(map(len, bases))), n_distinct_rows
        ),
    )
    interactions = _attribute_interactions(
        additive_r2=surrogate.compute_r2(np.ones(len(candidates), dtype=bool)),
        shape_variances=joint_shapes.var(axis=2).sum(axis=1),
        marginal_variances=marginal_shapes.var(axis=2).sum(axis=1),
        importance_fractions=surrogate.importance_fractions,
    )
    return surrogate._replace(interactions=interactions)


def has_linear_responses(
    table: Table, features: FeatureGrouping, responses: np.ndarray, order: np.ndarray
) -> bool:
    """Return whether the `responses` of one model are linear in the surrogate's features."""
    targets = _compute_principal_components(responses)
    bases = _make_bases(table, features, select_candidates(table, features, targets, order), 0)
    residuals = targets - _fit_joint_shapes(bases, targets, _LINEAR_RIDGE).sum(axis=0)
    residual_freedom = table.n_rows - sum(map(len, bases)) - 1
    return bool(np.square(residuals).sum() < _MAX_LINEAR_RESIDUAL * residual_freedom)


def _estimate_noise_gain(importance: MeanEstimate, n_functions: float, n_rows: int) -> float:
    """Return the R² that the best of all features would add by chance, at the default level.

    Either the model has fitted noise, which shows in the standard errors of its importances: their
    variance is proportional to the importance. Or a basis of `n_functions` fits the sampled rows.
    """
    level = DEFAULT_ALPHA / len(importance.value)
    total_importance = importance.value.clip(0).sum() or 1
    model_noise = np.square(importance.standard_error / total_importance).sum()
    return float(max(chdtri(1, level) * model_noise, chdtri(n_functions, level) / n_rows))


def _compute_principal_components(responses: np.ndarray) -> np.ndarray:
    """Scale `responses` to a total variance of 1, and return their leading components as rows."""
    n_rows = responses.shape[1]
    centered = responses - responses.mean(axis=1, keepdims=True)
    _, singular_values, components = np.linalg.svd(centered, full_matrices=False)
    scales = singular_values * np.sqrt(n_rows) / (np.linalg.norm(singular_values) or 1)
    return (scales[:, None] * components)[:_MAX_COMPONENTS]


def _make_bases(
    table: Table, features: FeatureGrouping, candidates: np.ndarray, max_bins: int
) -> list[np.ndarray]:
    return [
        _make_basis(table, features.get_columns(feature)[:_MAX_GROUP_COLUMNS], max_bins)
        for feature in candidates
    ]


def _make_basis(table: Table, columns: np.ndarray, max_bins: int) -> np.ndarray:
    """Return the standardized basis functions of one feature, with shape (n_functions, n_rows).

    A categorical column has indicators of its most frequent categories. A numeric column has its
    values, their normal scores, and step functions at its quantiles. The bins are divided among
    the `columns` of a group.
    """
    n_bins = min(max_bins, table.n_rows // _MIN_ROWS_PER_BIN) // len(columns)
    basis = []
    for column, values in zip(columns.tolist(), table.get_encoded_columns(columns), strict=True):
        is_missing = np.isnan(values)
        if is_missing.any():
            basis.append(is_missing)
        if column in table.encoding.categorical_columns:
            categories, counts = np.unique(values[~is_missing], return_counts=True)
            frequent_categories = categories[np.argsort(-counts)[:_MAX_CATEGORIES]]
            basis.extend(values == category for category in frequent_categories)
            continue
        basis.append(values)
        if n_bins > 1:
            quantiles = (rankdata(np.where(is_missing, np.inf, values)) - 0.5) / len(values)
            basis.append(ndtri(quantiles))
            bin_indices = (quantiles * n_bins).astype(int)
            basis.extend(bin_indices >= index for index in np.unique(bin_indices)[1:])
    return standardize_rows(np.array(basis, dtype=float))


def _fit_joint_shapes(bases: list[np.ndarray], targets: np.ndarray, penalty: float) -> np.ndarray:
    """Regress `targets` on all `bases` together, and return the term of each feature.

    The result has shape (len(bases), n_components, n_rows).
    """
    joint_basis = np.vstack(bases)
    boundaries = np.cumsum([len(basis) for basis in bases])[:-1]
    feature_coefficients = np.split(_fit_ridge(joint_basis, targets, penalty), boundaries)
    return np.array(
        [
            coefficients.T @ basis
            for coefficients, basis in zip(feature_coefficients, bases, strict=True)
        ]
    )


def _attribute_interactions(
    additive_r2: float,
    shape_variances: np.ndarray,
    marginal_variances: np.ndarray,
    importance_fractions: np.ndarray,
) -> np.ndarray:
    """Distribute the unexplained variance in proportion to each feature's excess importance."""
    unexplained = max(0.0, 1 - additive_r2)
    # An interaction counts in the importance of both of its features.
    total_importance = shape_variances.sum() + 2 * unexplained
    # Collinear features split their joint shapes in another way than the model does.
    additive_importances = np.maximum(shape_variances, marginal_variances)
    excess = (importance_fractions * total_importance - additive_importances).clip(0)
    return np.sqrt(min(unexplained, excess.sum() / 2)) * normalize_sum(excess)


def _fit_ridge(basis: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the coefficients, (n_functions, n_components), for a `penalty` per row."""
    n_functions, n_rows = basis.shape
    gram = basis @ basis.T + penalty * n_rows * np.eye(n_functions)
    return np.linalg.solve(gram, basis @ targets.T)
