"""Predict with models whose first layer is a sum over the columns of X.

The first layer has hidden units: the neurons of a network, or the support vectors of a kernel
machine. The *preactivation* of a unit is a dot product with the row, or a distance to it. The raw
prediction is

    head(output_weights @ activation(preactivations))

Replacing a feature changes only its terms of each preactivation. The predictors update these terms,
and evaluate only the remainder of the model again. This module handles dot products;
`distance_kernel` and `neighbors` handle distances.

Preactivations have the shape `(n_hidden_units, n_rows)`, or `(n_hidden_units, n_repeats, n_rows)`
after a replacement. They are computed for one chunk of rows at a time, and are not stored.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._data.tables.containers import as_table
from permsel._predictors.activations import Activation, apply_cube, apply_relu
from permsel._predictors.base import Link, identity_link
from permsel._utils.jit import jit_kernel

MAX_PREACTIVATIONS_PER_CHUNK = 2**16  # fits the CPU cache
_MAX_FUSED_OUTPUTS = 4  # with more outputs, a matrix product is faster than the fused kernel


class FirstLayerParams(NamedTuple):
    """Hold the parameters of a first-layer model.

    A linear model has no `activation`: its preactivations are its raw predictions.
    """

    # (n_hidden_units, n_columns): the coefficients, or the points to which distances are measured
    weights: np.ndarray
    intercepts: np.ndarray = np.empty((0, 1))  # (n_hidden_units, 1); distances have none
    link: Link = identity_link
    activation: Activation | None = None
    output_weights: np.ndarray = np.empty((0, 0))  # (n_head_inputs, n_hidden_units)
    head: Link = identity_link
    # A distance is the sum of |column_scales * (row - point)| ** distance_power.
    distance_power: int = 0  # 0 for a dot product
    column_scales: np.ndarray = np.empty(0)
    n_neighbors: int = 0  # if positive, only this many nearest hidden units contribute


class FeatureReplacement(NamedTuple):
    """Describe the replacement of one feature by its values in other rows."""

    columns: np.ndarray
    values: np.ndarray  # (n_feature_columns, n_table_rows)
    source_rows: np.ndarray  # (n_repeats, n_rows)


class FirstLayerPredictor:
    """Predict on `table` with a model whose preactivations are dot products."""

    reproduces_ties = True  # classes tie only for an all-zero row or all-zero weights

    def __init__(self, params: FirstLayerParams, table: Table, features: FeatureGrouping) -> None:
        self._params = params
        self._table = table
        self._features = features
        self.link = params.link

        # A distance depends on a column even if all points are zero in it.
        is_used_column = params.weights.any(axis=0) | (params.distance_power > 0)
        self.used_features = np.unique(features.feature_of_column[is_used_column])
        # A linear model fits one coefficient per column, and a nonlinear one any function.
        df = 1 if params.activation is None else np.inf
        self.degrees_of_freedom = np.full(len(self.used_features), df)
        self._baseline_raw = self._compute_baseline()

    def predict_baseline(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw predictions of `rows`, of shape `(n_outputs, n_rows)`."""
        return self._baseline_raw[:, rows]

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Predict `rows` after rotating each feature among them by its entry in `shifts`."""
        column_shifts = shifts[self._features.feature_of_column]
        return self._predict_table(as_table(self._table.rotate_columns(rows, column_shifts)))

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> np.ndarray:
        """Predict `rows` with each of `features` in turn taken from its `source_rows`.

        The result has the shape `(n_outputs, n_features, n_repeats, n_rows)`.
        """
        replacements = []
        for feature, feature_sources in zip(features, source_rows, strict=True):
            columns = self._features.get_columns(feature)
            values = self._table.get_encoded_columns(columns)
            replacements.append(FeatureReplacement(columns, values, feature_sources))

        raw = np.empty((len(self._baseline_raw), *source_rows.shape))
        self._fill_replaced(raw, rows, replacements)

        # An unchanged row must get exactly its baseline, or rounding error would count as signal.
        for i, replacement in enumerate(replacements):
            old_values = replacement.values[:, None, rows]
            new_values = replacement.values[:, replacement.source_rows]
            is_unchanged = (new_values == old_values).all(axis=0)
            np.copyto(raw[:, i], self._baseline_raw[:, None, rows], where=is_unchanged)
        return raw

    def _fill_replaced(
        self, raw: np.ndarray, rows: np.ndarray, replacements: list[FeatureReplacement]
    ) -> None:
        """Write the raw predictions for `replacements[i]` to `raw[:, i]`."""
        params = self._params
        is_cubic = params.activation is apply_cube
        has_fused_activation = is_cubic or params.activation is apply_relu
        can_fuse = has_fused_activation and len(params.output_weights) <= _MAX_FUSED_OUTPUTS

        for chunk, preactivations in self._iter_preactivations(self._table, rows):
            for i, replacement in enumerate(replacements):
                columns = replacement.columns
                old_values = replacement.values[:, None, rows[chunk]]
                new_values = replacement.values[:, replacement.source_rows[:, chunk]]
                if can_fuse and len(columns) == 1:
                    head_inputs = _compute_fused_layer(
                        preactivations,
                        np.ascontiguousarray(params.weights[:, columns[0]]),
                        np.ascontiguousarray((new_values - old_values)[0]),
                        params.output_weights,
                        is_cubic,
                    )
                    raw[:, i, :, chunk] = params.head(head_inputs)
                else:
                    # As an unnamed temporary, the change's buffer is reused by NumPy for the sum.
                    raw[:, i, :, chunk] = self._predict_from_preactivations(
                        preactivations[:, None]
                        + self._compute_preactivation_change(columns, old_values, new_values)
                    )

    def _compute_preactivation_change(
        self, columns: np.ndarray, old_values: np.ndarray, new_values: np.ndarray
    ) -> np.ndarray:
        """Compute the change of the preactivations, `(n_hidden_units, n_repeats, n_rows)`.

        `old_values` has the shape `(len(columns), 1, n_rows)`, and `new_values` has the shape
        `(len(columns), n_repeats, n_rows)`.
        """
        weights = self._params.weights[:, columns]
        if len(columns) == 1:
            return weights[:, :, None] * (new_values - old_values)
        return np.tensordot(weights, new_values - old_values, axes=1)

    def _compute_preactivations(self, X: np.ndarray) -> np.ndarray:
        """Compute the preactivations of the rows of `X`, of shape `(n_hidden_units, n_rows)`."""
        return np.ascontiguousarray((X @ self._params.weights.T).T + self._params.intercepts)

    def _predict_from_preactivations(self, preactivations: np.ndarray) -> np.ndarray:
        params = self._params
        assert params.activation is not None
        activations = params.activation(preactivations)
        return params.head(np.tensordot(params.output_weights, activations, axes=1))

    def _compute_baseline(self) -> np.ndarray:
        """Predict the bound table. A subclass may override this to cache intermediate results."""
        return self._predict_table(self._table)

    def _predict_table(self, table: Table) -> np.ndarray:
        """Compute the raw predictions of all rows of `table`, of shape `(n_outputs, n_rows)`."""
        chunks = self._iter_preactivations(table, np.arange(table.n_rows))
        return np.hstack(
            [self._predict_from_preactivations(preactivations) for _, preactivations in chunks]
        )

    def _iter_preactivations(
        self, table: Table, rows: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive slices of `rows`, each with the preactivations of its rows."""
        chunk_size = max(1, MAX_PREACTIVATIONS_PER_CHUNK // len(self._params.weights))
        for chunk in gen_batches(len(rows), chunk_size):
            X = table.encoding.values[rows[chunk]].astype(np.float64, copy=False)
            yield chunk, self._compute_preactivations(X)


class LinearPredictor(FirstLayerPredictor):
    """Predict with a linear model, by adding the change of one term to the stored baseline."""

    def compute_feature_terms(self, features: np.ndarray) -> np.ndarray:
        """Compute each feature's term of the raw prediction, `(n_outputs, n_features, n_rows)`."""
        weights = self._params.weights
        first_columns = self._features.get_first_columns(features)
        terms = weights[:, first_columns, None] * self._table.get_encoded_columns(first_columns)
        for i in np.flatnonzero(self._features.sizes[features] > 1):
            columns = self._features.get_columns(features[i])
            values = self._table.get_encoded_columns(columns)
            terms[:, i] = np.einsum("kj,ji->ki", weights[:, columns], values)
        return terms

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> np.ndarray:
        terms = self.compute_feature_terms(features)
        feature_offsets = np.arange(len(features))[:, None, None] * terms.shape[-1]
        raw = terms.reshape(len(terms), -1).take(source_rows + feature_offsets, axis=1)
        # Subtracting first gives exactly the baseline if the term does not change.
        raw -= terms[:, :, None, rows]
        raw += self._baseline_raw[:, None, None, rows]
        return raw

    def _predict_table(self, table: Table) -> np.ndarray:
        return table.multiply_by(self._params.weights) + self._params.intercepts


@jit_kernel
def _compute_fused_layer(
    preactivations: np.ndarray,
    column_weights: np.ndarray,
    value_changes: np.ndarray,
    output_weights: np.ndarray,
    is_cubic: bool,
) -> np.ndarray:
    """Update the preactivations for one column, activate them and sum them, in a single pass.

    `value_changes` has the shape `(n_repeats, n_rows)`. The activation is the cube if `is_cubic`,
    and otherwise ReLU. The result has the shape `(n_head_inputs, n_repeats, n_rows)`.
    """
    head_inputs = np.zeros((len(output_weights), value_changes.shape[0], value_changes.shape[1]))
    for output in range(len(output_weights)):
        for hidden_unit in range(len(preactivations)):
            baseline = preactivations[hidden_unit]
            column_weight = column_weights[hidden_unit]
            output_weight = output_weights[output, hidden_unit]
            for repeat in range(len(value_changes)):
                changes = value_changes[repeat]
                totals = head_inputs[output, repeat]
                for i in range(len(changes)):
                    z = baseline[i] + column_weight * changes[i]
                    totals[i] += output_weight * (z * z * z if is_cubic else max(z, 0.0))
    return head_inputs
