"""Predict with kernel machines that have an RBF or a Laplacian kernel.

The kernel value of a row and a *point* (a support vector or training row) is exp(-distance), where
the distance is a sum over the columns. So the kernel value is a product of one *factor* per
feature. Replacing a feature divides it by the row's factor and multiplies it by the source row's.
The factors of all table rows are computed once per feature, so all repeats share one `exp`.

All coordinates are centered on the mean of the points, and multiplied by `column_scales`. The
compiled kernels take values as `(n_feature_columns, n_rows)` and points as
`(n_feature_columns, n_points)`. Their inner loops run over the points, which are contiguous.
"""

import numpy as np
from sklearn.utils import gen_batches

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._predictors.activations import (
    MIN_EXPONENT,
    apply_exponential_decay,
    exponentiate_in_place,
)
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.first_layer import (
    MAX_PREACTIVATIONS_PER_CHUNK,
    FeatureReplacement,
    FirstLayerParams,
    FirstLayerPredictor,
)
from permsel._utils.jit import jit_kernel, jit_reassociating_kernel

_MIN_POINTS_PER_CHUNK = 64  # shorter sums gain little from vectorization


class DistanceKernelPredictor(FirstLayerPredictor):
    """Predict on `table` with a model whose preactivations are distances to points."""

    def __init__(self, params: FirstLayerParams, table: Table, features: FeatureGrouping) -> None:
        if table.is_sparse:
            raise UnsupportedModelError("the model is distance-based and X is sparse")
        # Without centering, |x|² - 2 x·p + |p|² would suffer from catastrophic cancellation.
        self._center = params.weights.mean(axis=0)
        self._points = (params.weights - self._center) * params.column_scales
        self._squared_point_norms = np.square(self._points).sum(axis=1)
        super().__init__(params, table, features)

    def _fill_replaced(
        self, raw: np.ndarray, rows: np.ndarray, replacements: list[FeatureReplacement]
    ) -> None:
        params = self._params
        head_inputs = np.zeros((len(replacements), len(params.output_weights), *raw.shape[2:]))
        X = self._table.encoding.values[rows]
        underflowing_indices = set()

        # Any table row can be a source row, so the chunks are over the points.
        chunk_size = max(_MIN_POINTS_PER_CHUNK, MAX_PREACTIVATIONS_PER_CHUNK // self._table.n_rows)
        for chunk in gen_batches(len(self._points), chunk_size):
            output_weights = np.ascontiguousarray(params.output_weights[:, chunk])
            kernel_values = apply_exponential_decay(self._compute_distances(X, chunk))
            for i, replacement in enumerate(replacements):
                factors, min_log_factor = _compute_log_factors(
                    self._scale_values(replacement.columns, replacement.values),
                    self._get_point_columns(replacement.columns, chunk),
                    params.distance_power,
                )
                if min_log_factor < MIN_EXPONENT:
                    underflowing_indices.add(i)
                    continue
                exponentiate_in_place(factors.ravel())
                source_rows = np.ascontiguousarray(replacement.source_rows)
                _add_replaced_kernel_sums(
                    kernel_values, factors, output_weights, rows, source_rows, head_inputs[i]
                )
        raw[:] = params.head(head_inputs.swapaxes(0, 1))

        # Dividing by a tiny factor cannot recover a kernel value that has underflowed. For such
        # features, update the distances instead.
        for i in underflowing_indices:
            super()._fill_replaced(raw[:, i : i + 1], rows, [replacements[i]])

    def _compute_preactivation_change(
        self, columns: np.ndarray, old_values: np.ndarray, new_values: np.ndarray
    ) -> np.ndarray:
        points = self._get_point_columns(columns)

        def compute_log_factors(values: np.ndarray) -> np.ndarray:
            scaled_values = self._scale_values(columns, values.reshape(len(columns), -1))
            log_factors, _ = _compute_log_factors(
                scaled_values, points, self._params.distance_power
            )
            return log_factors.T.reshape(-1, *values.shape[1:])

        return compute_log_factors(old_values) - compute_log_factors(new_values)

    def _compute_preactivations(self, X: np.ndarray) -> np.ndarray:
        return self._compute_distances(X, slice(None)).T

    def _compute_distances(self, X: np.ndarray, point_slice: slice) -> np.ndarray:
        """Compute the distances from the rows of `X` to some points, `(n_rows, n_points)`."""
        values = self._scale_values(slice(None), X.T)
        if self._params.distance_power == 1:
            points = self._get_point_columns(slice(None), point_slice)
            log_factors, _ = _compute_log_factors(values, points, 1)
            return -log_factors
        return (
            np.square(values).sum(axis=0)[:, None]
            - 2 * values.T @ self._points[point_slice].T
            + self._squared_point_norms[point_slice]
        )

    def _scale_values(self, columns: np.ndarray | slice, values: np.ndarray) -> np.ndarray:
        """Center and scale `values`, of shape `(n_columns, n_rows)`, in the same way as points."""
        scales = self._params.column_scales[columns, None]
        return np.ascontiguousarray((values - self._center[columns, None]) * scales)

    def _get_point_columns(
        self, columns: np.ndarray | slice, point_slice: slice = slice(None)
    ) -> np.ndarray:
        """Return `columns` of the scaled points as a contiguous `(n_columns, n_points)` array."""
        return np.ascontiguousarray(self._points[point_slice, columns].T)


@jit_kernel
def _compute_log_factors(
    values: np.ndarray, points: np.ndarray, power: int
) -> tuple[np.ndarray, float]:
    """Return the negative distances over some columns, `(n_rows, n_points)`, and a lower bound.

    `power` is 1 or 2.
    """
    log_factors = np.zeros((values.shape[1], points.shape[1]))
    lower_bound = 0.0
    for column in range(len(values)):
        coordinates = points[column]
        max_difference = max(
            values[column].max() - coordinates.min(), coordinates.max() - values[column].min()
        )
        lower_bound -= max_difference**power
        for row in range(values.shape[1]):
            row_log_factors = log_factors[row]
            value = values[column, row]
            for point in range(len(coordinates)):
                difference = abs(value - coordinates[point])
                row_log_factors[point] -= difference * difference if power == 2 else difference
    return log_factors, lower_bound


@jit_reassociating_kernel
def _add_replaced_kernel_sums(
    kernel_values: np.ndarray,
    factors: np.ndarray,
    output_weights: np.ndarray,
    rows: np.ndarray,
    source_rows: np.ndarray,
    head_inputs: np.ndarray,
) -> None:
    """Add the weighted sums of the kernel values after a replacement to `head_inputs`.

    `kernel_values` has the shape `(n_rows, n_points)`, `factors` `(n_table_rows, n_points)`, and
    `head_inputs` `(n_head_inputs, n_repeats, n_rows)`.
    """
    partial_products = np.empty(kernel_values.shape[1])  # without the replaced feature's factor
    for output in range(len(output_weights)):
        for i in range(len(rows)):
            row_values = kernel_values[i]
            row_factors = factors[rows[i]]
            weights = output_weights[output]
            for point in range(len(partial_products)):
                partial_products[point] = weights[point] * row_values[point] / row_factors[point]
            for repeat in range(len(source_rows)):
                source_factors = factors[source_rows[repeat, i]]
                total = 0.0
                for point in range(len(partial_products)):
                    total += partial_products[point] * source_factors[point]
                head_inputs[output, repeat, i] += total
