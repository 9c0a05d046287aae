"""Conditional sampling: source rows whose value of a feature is plausible given the others.

The columns are encoded as normal scores and indicators. One SVD of the training rows then gives the
ridge regression of every feature on all other features. The conditional distribution of a test row
is a list of `N_SUPPORT_POINTS` equally likely source rows:

- for a continuous column, the rows nearest to its expected score plus each residual quantile;
- for any other feature, the rows whose expected scores are nearest to its own.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtri

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.features.rank_encoding import RankDesignMatrix, make_rank_design_matrix
from permsel._data.splits.splitters import Split
from permsel._data.tables.base import Table

N_SUPPORT_POINTS = 16
_MAX_TRAIN_ROWS = 20_000
_MAX_UNCOMPRESSED_VECTORS = 300  # with more, the SVD takes longer than the model fits
_ASSOCIATION_ALPHA = 0.05  # family-wise, per categorical column
_MAX_TIED_FRACTION = 0.1  # of the rows, in a column that counts as continuous
_MAX_NEIGHBOR_DIMENSIONS = 4  # beyond this, neighbors are distant and slow to find
_RIDGE_PENALTIES = np.logspace(-7, 2, 19)  # per training row


class ConditionalDistribution:
    """The distribution of each feature given the others, for the test rows of `splits`.

    Each split's regression is fitted on its training rows. Several splits cover the holdout
    together, in the order of the row indices.
    """

    def __init__(self, table: Table, features: FeatureGrouping, splits: Sequence[Split]) -> None:
        splits = [(train[:: ceil(len(train) / _MAX_TRAIN_ROWS)], test) for train, test in splits]
        rows = np.unique(np.concatenate([indices for split in splits for indices in split]))
        design = make_rank_design_matrix(table.take(rows), np.arange(table.n_columns), normal=True)
        if len(design.vectors) > _MAX_UNCOMPRESSED_VECTORS:
            train_rows = np.unique(np.concatenate([train for train, _ in splits]))
            design = _compress_indicators(design, rows.searchsorted(train_rows))
        self._vector_grouping = FeatureGrouping(
            features.feature_of_column[design.column_of_vector], features.n_features
        )

        residuals = [
            _compute_ridge_residuals(
                design.vectors[:, rows.searchsorted(train)],
                design.vectors[:, rows.searchsorted(test)],
                self._vector_grouping,
            )
            for train, test in splits
        ]
        test_rows = np.concatenate([test for _, test in splits])
        order = np.argsort(test_rows) if len(splits) > 1 else slice(None)
        self._scores = design.vectors[:, rows.searchsorted(test_rows)][:, order]
        self._residuals = np.hstack(residuals)[:, order]

    def find_support_rows(self, feature: int, seed: int) -> np.ndarray:
        """Return the source rows of every test row, with shape (N_SUPPORT_POINTS, n_rows)."""
        vectors = self._vector_grouping.get_columns(feature)
        scores = self._scores[vectors]
        residuals = self._residuals[vectors]
        expected_scores = scores - residuals
        if len(scores) == 1:
            _, tie_sizes = np.unique(scores, return_counts=True)
            if tie_sizes.max() <= _MAX_TIED_FRACTION * scores.shape[1]:
                targets = expected_scores[0] + _match_moment_quantiles(residuals[0])[:, None]
                return _find_nearest_values(scores[0], targets)
        return _find_nearest_rows(expected_scores, seed)


class ConditionalSampler:
    """Draw all support points of each row, or `n_repeats` evenly spaced ones."""

    def __init__(
        self, distribution: ConditionalDistribution, n_rows: int, n_repeats: int, seed: int
    ) -> None:
        self._distribution = distribution
        self._seed = seed
        self._n_repeats = min(n_repeats, N_SUPPORT_POINTS)
        # The support points are sorted, so each row needs a random start for an unbiased repeat.
        offsets = np.arange(self._n_repeats)[:, None] / self._n_repeats
        positions = (np.random.default_rng(seed).random(n_rows) + offsets) * N_SUPPORT_POINTS
        self._support_indices = positions.astype(np.intp) % N_SUPPORT_POINTS

    def draw_sources(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        supports = (self._distribution.find_support_rows(j, self._seed) for j in features)
        source_rows = np.array(
            [np.take_along_axis(rows, self._support_indices, axis=0) for rows in supports]
        )
        return source_rows, np.full(source_rows.shape[:2], 1 / self._n_repeats)


def _find_nearest_values(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    midpoints = (sorted_values[1:] + sorted_values[:-1]) / 2
    return order[np.searchsorted(midpoints, targets)]


def _find_nearest_rows(points: np.ndarray, seed: int) -> np.ndarray:
    """Return the nearest neighbors among `points`, of shape (n_dimensions, n_rows)."""
    n_dimensions, n_rows = points.shape
    if n_dimensions > _MAX_NEIGHBOR_DIMENSIONS:
        principal_axes = np.linalg.svd(np.cov(points)).U[:, :_MAX_NEIGHBOR_DIMENSIONS]
        points = principal_axes.T @ points
    jittered = points.T + 1e-6 * np.random.default_rng(seed).random(points.T.shape)  # breaks ties
    n_candidates = max(2, min(N_SUPPORT_POINTS + 1, n_rows // 2))
    neighbor_ranks = 1 + np.resize(np.arange(1, n_candidates), N_SUPPORT_POINTS)  # 1 is the row
    _, neighbors = KDTree(jittered).query(jittered, neighbor_ranks)
    return neighbors.T


def _match_moment_quantiles(residuals: np.ndarray) -> np.ndarray:
    """Return equally likely quantiles, rescaled to the mean and the variance of `residuals`."""
    quantiles = np.quantile(residuals, (np.arange(N_SUPPORT_POINTS) + 0.5) / N_SUPPORT_POINTS)
    scale = residuals.std() / quantiles.std() if quantiles.std() > 0 else 0
    return residuals.mean() + (quantiles - quantiles.mean()) * scale


def _compress_indicators(design: RankDesignMatrix, train_rows: np.ndarray) -> RankDesignMatrix:
    """Replace a categorical column's indicators by the combinations that other columns predict.

    A combination that is associated with no other column has no effect on any regression.
    """
    column_of_vector = design.column_of_vector
    train_vectors = design.vectors[:, train_rows].astype(np.float32)
    sizes = np.bincount(column_of_vector)
    starts = np.cumsum(sizes) - sizes
    ranks = np.maximum(sizes - (sizes > 2), 1)
    blocks = np.split(design.vectors, starts[1:])
    for column in np.flatnonzero(sizes > _MAX_NEIGHBOR_DIMENSIONS):
        products = train_vectors[column_of_vector == column] @ train_vectors.T
        z_scores = products / np.sqrt(np.float32(len(train_rows)))  # N(0, 1) if independent
        chi_squares = np.add.reduceat(np.square(z_scores).sum(axis=0), starts)
        is_associated = chi_squares > chdtri(ranks[column] * ranks, _ASSOCIATION_ALPHA / len(sizes))
        is_associated[column] = False

        associated_scores = z_scores[:, is_associated[column_of_vector]]
        eigenvalues, eigenvectors = np.linalg.eigh(associated_scores @ associated_scores.T)
        # The upper edge of the Marchenko-Pastur distribution.
        max_noise_eigenvalue = (np.sqrt(ranks[column]) + np.sqrt(ranks[is_associated].sum())) ** 2
        # A single vector would be taken for a continuous column.
        n_kept = max(2, np.sum(eigenvalues > max_noise_eigenvalue))
        blocks[column] = eigenvectors[:, -n_kept:].T @ blocks[column]
    sizes = np.array([len(block) for block in blocks])
    return RankDesignMatrix(np.vstack(blocks), np.repeat(np.arange(len(sizes)), sizes))


def _compute_ridge_residuals(
    train: np.ndarray, test: np.ndarray, grouping: FeatureGrouping
) -> np.ndarray:
    """Return the test residuals of each feature's ridge regression on all other features.

    The arrays have shape (n_vectors, n_rows). With Θ the inverse of the penalized Gram matrix, the
    residuals of block g are Θ_gg⁻¹ Θ_g· Z. Each block takes the penalty with the lowest generalized
    cross-validation error.
    """
    n_train_rows = train.shape[1]
    mean = train.mean(axis=1, keepdims=True)
    test = test - mean
    basis, singular_values, _ = np.linalg.svd(train - mean, full_matrices=False)
    variances = singular_values**2 / n_train_rows
    inverse_variances = 1 / (variances + _RIDGE_PENALTIES[:, None])  # (n_penalties, n_components)
    degrees_of_freedom = (variances * inverse_variances).sum(axis=1)
    test_components = basis.T @ test

    # With more vectors than rows, Θ is 1 / penalty on the orthogonal complement of the basis.
    has_complement = basis.shape[1] < len(basis)
    complement_precisions = has_complement / _RIDGE_PENALTIES
    test_complement = test - basis @ test_components

    residuals = np.empty_like(test)
    for feature in np.flatnonzero(grouping.sizes):
        block = grouping.get_columns(feature)
        block_basis = basis[block]
        precision_rows = block_basis * inverse_variances[:, None]  # Θ_g· in the basis, per penalty
        complement_projector = np.eye(len(block)) - block_basis @ block_basis.T
        block_precisions = (
            precision_rows @ block_basis.T
            + complement_precisions[:, None, None] * complement_projector
        )
        block_inverses = np.linalg.inv(block_precisions)
        residual_maps = block_inverses @ precision_rows

        train_errors = (residual_maps**2 * variances).sum(axis=(1, 2))
        block_freedom = (residual_maps * precision_rows * variances).sum(axis=(1, 2))
        residual_freedom = n_train_rows - 1 - degrees_of_freedom + block_freedom
        gcv_errors = train_errors / np.maximum(residual_freedom, 1) ** 2
        best = np.argmin(np.where(residual_freedom > 1, gcv_errors, np.inf))
        residuals[block] = (
            residual_maps[best] @ test_components
            + complement_precisions[best] * block_inverses[best] @ test_complement[block]
        )
    return residuals
