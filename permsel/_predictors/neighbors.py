"""Predict with k-nearest neighbors models that use the Euclidean distance.

The *points* are the training rows, and all distances are squared. Subtracting the terms of the
replaced feature from a row's distances leaves its *partial distances*, which are lower bounds for
the distances after any replacement. The distances to the row's baseline neighbors after the
replacement are an upper bound for those to its new neighbors. The search skips every point whose
partial distance exceeds that bound.

The search finds `n_neighbors + 1` *candidates*, sorted by distance along the last axis. The extra
candidate detects a tie with the last neighbor, which only the model itself can break.
"""

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.distance_kernel import DistanceKernelPredictor
from permsel._predictors.first_layer import FeatureReplacement, FirstLayerParams
from permsel._utils.jit import jit_kernel

# The rounding error of a squared distance, relative to the largest square in its computation.
_TIE_TOLERANCE = 1e-12
_MAX_CACHED_CANDIDATES = 2**21  # 16 MiB; above this, each batch of features searches again


class NeighborsPredictor(DistanceKernelPredictor):
    """Predict on `table` with a weighted mean over the nearest points.

    `params.activation` maps squared distances to weights, and `params.output_weights` holds the
    targets or class indicators of the points.
    """

    def __init__(self, params: FirstLayerParams, table: Table, features: FeatureGrouping) -> None:
        self._max_squared_norm = np.square(params.weights).sum(axis=1).max()
        self._baseline_candidates: np.ndarray | None = None
        super().__init__(params, table, features)

    def _compute_baseline(self) -> np.ndarray:
        """Predict the bound table, and cache the candidates of its rows unless too many."""
        n_rows = self._table.n_rows
        n_candidates = self._params.n_neighbors + 1
        if n_rows * n_candidates > _MAX_CACHED_CANDIDATES:
            return super()._compute_baseline()

        candidates = np.empty((n_rows, n_candidates), dtype=np.intp)
        raw_chunks = []
        for chunk, preactivations in self._iter_preactivations(self._table, np.arange(n_rows)):
            distances = preactivations.T
            candidates[chunk] = self._find_candidates(distances)
            raw_chunks.append(self._predict_from_candidates(distances, candidates[chunk]))
        self._baseline_candidates = candidates
        return np.hstack(raw_chunks)

    def _fill_replaced(
        self, raw: np.ndarray, rows: np.ndarray, replacements: list[FeatureReplacement]
    ) -> None:
        points = [self._get_point_columns(replacement.columns) for replacement in replacements]
        values = [
            self._scale_values(replacement.columns, replacement.values)
            for replacement in replacements
        ]
        n_repeats = raw.shape[2]

        for chunk, preactivations in self._iter_preactivations(self._table, rows):
            distances = np.ascontiguousarray(preactivations.T)
            if self._baseline_candidates is None:
                baseline_candidates = self._find_candidates(distances)
            else:
                baseline_candidates = self._baseline_candidates[rows[chunk]]

            shape = (len(replacements), n_repeats, *baseline_candidates.shape)
            candidates = np.empty(shape, dtype=np.intp)
            candidate_distances = np.full(shape, np.inf)
            for i, replacement in enumerate(replacements):
                _search_replaced_candidates(
                    distances,
                    baseline_candidates,
                    points[i],
                    values[i],
                    rows[chunk],
                    np.ascontiguousarray(replacement.source_rows[:, chunk]),
                    candidates[i],
                    candidate_distances[i],
                )
            raw[..., chunk] = self._average_neighbors(
                candidates, candidate_distances, max_baseline_distance=distances.max(axis=1)
            )

    def _predict_from_preactivations(self, preactivations: np.ndarray) -> np.ndarray:
        distances = preactivations.T
        return self._predict_from_candidates(distances, self._find_candidates(distances))

    def _find_candidates(self, distances: np.ndarray) -> np.ndarray:
        """Find each row's candidates from `distances`, of shape `(n_rows, n_points)`."""
        n_neighbors = self._params.n_neighbors
        candidates = np.argpartition(distances, n_neighbors)[:, : n_neighbors + 1]
        order = np.take_along_axis(distances, candidates, axis=1).argsort()
        return np.take_along_axis(candidates, order, axis=1)

    def _predict_from_candidates(self, distances: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        candidate_distances = np.take_along_axis(distances, candidates, axis=1)
        return self._average_neighbors(candidates, candidate_distances, max_baseline_distance=0)

    def _average_neighbors(
        self,
        candidates: np.ndarray,
        distances: np.ndarray,
        max_baseline_distance: np.ndarray | float,
    ) -> np.ndarray:
        """Average the targets of all candidates but the last, which must not tie with a neighbor.

        Distances that were updated from the baseline inherit its rounding error, which is
        proportional to each row's `max_baseline_distance`.
        """
        magnitude = self._max_squared_norm + max_baseline_distance + distances[..., -1]
        if not (distances[..., -1] - distances[..., -2] > _TIE_TOLERANCE * magnitude).all():
            raise UnsupportedModelError(
                "training rows tie for the last of the "
                f"n_neighbors={self._params.n_neighbors} nearest neighbors"
            )
        assert self._params.activation is not None
        weights = self._params.activation(distances[..., :-1])
        targets = self._params.output_weights[:, candidates[..., :-1]]
        return (targets * weights).sum(axis=-1) / weights.sum(axis=-1)


@jit_kernel
def _search_replaced_candidates(
    baseline_distances: np.ndarray,
    baseline_candidates: np.ndarray,
    points: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    source_rows: np.ndarray,
    candidates: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Find the candidates of `rows` after each replacement of one feature.

    `points` and `values` hold only the columns of that feature. The outputs `candidates` and
    `distances` have the shape `(n_repeats, n_rows, n_neighbors + 1)`, and `distances` must be
    initialized to infinity.
    """
    partial_distances = np.empty(baseline_distances.shape[1])
    last_rank = baseline_candidates.shape[1] - 1
    for i in range(len(rows)):
        for point in range(len(partial_distances)):
            partial_distances[point] = baseline_distances[i, point]
        for column in range(len(values)):
            coordinates = points[column]
            value = values[column, rows[i]]
            for point in range(len(partial_distances)):
                partial_distances[point] -= (value - coordinates[point]) ** 2

        upper_bound = -np.inf
        for point in baseline_candidates[i]:
            for source_row in source_rows[:, i]:
                term = _compute_feature_distance(values, source_row, points, point)
                upper_bound = max(upper_bound, partial_distances[point] + term)

        for point in range(len(partial_distances)):
            if partial_distances[point] <= upper_bound:
                for repeat in range(len(source_rows)):
                    term = _compute_feature_distance(values, source_rows[repeat, i], points, point)
                    distance = partial_distances[point] + term
                    if distance < distances[repeat, i, last_rank]:
                        # Insertion sort, which drops the farthest candidate.
                        rank = last_rank
                        while rank and distance < distances[repeat, i, rank - 1]:
                            distances[repeat, i, rank] = distances[repeat, i, rank - 1]
                            candidates[repeat, i, rank] = candidates[repeat, i, rank - 1]
                            rank -= 1
                        distances[repeat, i, rank] = distance
                        candidates[repeat, i, rank] = point


@jit_kernel
def _compute_feature_distance(
    values: np.ndarray, row: int, points: np.ndarray, point: int
) -> float:
    """Compute the squared distance between a row and a point over the columns of one feature."""
    distance = 0.0
    for column in range(len(values)):
        distance += (values[column, row] - points[column, point]) ** 2
    return distance
