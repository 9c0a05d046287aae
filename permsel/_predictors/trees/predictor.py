"""Bind a `Forest` to the test rows, and run the kernels on them block by block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from permsel._data.features.grouping import FeatureGrouping, factorize_rows
from permsel._data.tables.base import Table, rotate_rows
from permsel._predictors.base import FLEXIBLE_MODEL_DF
from permsel._predictors.trees import kernel
from permsel._predictors.trees.binning import (
    BinnedTestSet,
    ColumnBins,
    bin_test_rows,
    compute_equivalence_keys,
)
from permsel._predictors.trees.forest import (
    Forest,
    compute_grid_spacing,
    compute_start_offsets,
    round_to_grid,
)
from permsel._predictors.trees.kernel import N_BIT_LANES, PackedForest, RowBlockWorkspace
from permsel._predictors.trees.moments import LossIncreaseSums, accumulate_interval_moments
from permsel._predictors.trees.replacement_kernel import (
    N_QUEUE_FIELDS,
    N_TASK_FIELDS,
    TASK_N_ORDERED,
    TASK_N_UNORDERED,
    FeatureBinDistribution,
    PredictionIntervalBuffer,
    emit_intervals,
    predict_replaced_block,
)
from permsel._utils.chunking import split_into_chunks

# Maps `y_true` and raw predictions to the loss of each row. An integrator passes the same `raw`
# object to all losses, and a new object for each batch, so a loss may cache by its identity.
type RowLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Maps rows and their cluster IDs, which ascend from 0, to their expected loss increases.
type Integrator = Callable[[np.ndarray, np.ndarray], LossIncreaseSums]

ELEMENTS_PER_LOSS_BATCH = 2**16  # fits the CPU cache
# With more bins times outputs, as in a fully grown forest, one traversal per repeat is faster.
_MAX_BINS_FOR_SINGLE_TRAVERSAL = 300
# Sums of multiples of 1 / this scale, such as votes, are exact in the model's arithmetic too.
_EXACT_LEAF_SCALE = 2**20
# A datetime and its calendar columns can have as many patterns as rows. This many predictions take
# a few tenths of a second.
_MAX_CALENDAR_PREDICTIONS = 2**24


class TreeEnsemblePredictor:
    """Predict on `table` with a forest. Its rows are source rows with `source_weights`.

    Internally, features are identified by their index in `used_features`.
    """

    def __init__(
        self, forest: Forest, table: Table, features: FeatureGrouping, source_weights: np.ndarray
    ) -> None:
        self.link = forest.link
        self.work_per_row = len(forest.left_child) // 2  # approximately the number of leaves
        self._forest = forest
        self._source_weights = source_weights
        self._table_features = features
        sources = np.arange(table.n_columns)
        if forest.calendar_columns is not None:
            sources = forest.calendar_columns.list_sources(table.n_columns)
            table = forest.calendar_columns.append_to(table.apply_mappings(forest.value_mappings))
            forest = replace(forest, value_mappings={})
        self._binned = bin_test_rows(forest, table, source_weights)
        self.used_features, feature_of_column = np.unique(
            features.feature_of_column[sources[self._binned.columns]], return_inverse=True
        )
        self._features = FeatureGrouping(feature_of_column, len(self.used_features))
        self._packed = _pack_forest(forest, self._binned, feature_of_column)

    @cached_property
    def reproduces_ties(self) -> bool:
        """Return whether tied sums also tie in the model, whatever its order of summation."""
        if len(self._packed.roots) == 1:
            return True
        leaf_values = self._forest.value[self._forest.left_child < 0]
        return bool((leaf_values * _EXACT_LEAF_SCALE % 1 == 0).all())

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """Estimate the number of parameters with which the trees fit each used feature."""
        column_df = self._forest.degrees_of_freedom
        if column_df is not None:
            features = self._table_features
            return np.bincount(features.feature_of_column, column_df)[self.used_features]
        bins = self._binned.bins
        is_categorical = np.diff(bins.categorical_starts) > 0
        category_counts = np.where(is_categorical, np.diff(bins.bin_starts) - 1, 0)
        feature_counts = np.bincount(self._features.feature_of_column, category_counts)
        return np.maximum(feature_counts, FLEXIBLE_MODEL_DF)

    def predict_baseline(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw predictions of `rows`, of shape `(n_outputs, n_rows)`."""
        return self._predict_rows(self._binned.bins, rows)

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Predict `rows` after rotating each feature among them by its entry in `shifts`."""
        bins = self._binned.bins
        column_shifts = shifts[self.used_features[self._features.feature_of_column]]
        row_bins = np.take_along_axis(bins.row_bins, rotate_rows(rows, column_shifts), axis=1)
        return self._predict_rows(bins._replace(row_bins=row_bins), np.arange(len(rows)))

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> np.ndarray:
        """Predict `rows` with each of `features` in turn taken from its `source_rows`.

        The result has the shape `(n_outputs, n_features, n_repeats, n_rows)`.
        """
        bins = self._binned.bins
        n_outputs = len(self._packed.base)
        feature_indices = np.searchsorted(self.used_features, features)
        max_bins = max(_MAX_BINS_FOR_SINGLE_TRAVERSAL // n_outputs + 1, source_rows.shape[1])
        workspace = self._allocate_workspace(max_bins)
        is_without_nan = self._binned.bin_probability[bins.bin_starts[1:] - 1] == 0

        raw = np.empty((n_outputs, *source_rows.shape))
        for block, block_rows in self._route_blocks(bins, workspace, rows):
            sources = np.array(source_rows[..., block], dtype=np.intp, order="C")
            raw[..., block] = predict_replaced_block(
                self._packed, bins, workspace, block_rows, feature_indices, sources, is_without_nan
            )
        return raw

    def make_value_distribution(
        self, max_patterns: float
    ) -> tuple[FeatureBinDistribution, np.ndarray]:
        """Return the distribution of the features' values, and the features that it omits.

        A *pattern* is a class of rows that all splits on a feature treat alike. A feature group
        with more than `max_patterns` patterns is omitted, and so is such a datetime in a large
        table.
        """
        column_tasks = self._make_column_tasks()
        is_single_column = self._features.sizes == 1
        uses_column_bins = is_single_column & (column_tasks[:, TASK_N_UNORDERED] <= N_BIT_LANES)

        # The patterns of each other feature become additional unordered bins.
        probabilities = [self._binned.bin_probability]
        representative_rows = [self._binned.representative_rows]
        first_bin = len(self._binned.bin_probability)
        pattern_tasks = []
        omitted_features = []
        for feature in np.flatnonzero(~uses_column_bins).tolist():
            row_patterns = self._find_patterns(feature)
            n_patterns = row_patterns.max() + 1
            is_expensive = n_patterns > max_patterns and not is_single_column[feature]
            if self._table_features.sizes[self.used_features[feature]] == 1:  # a datetime
                is_expensive &= n_patterns * len(row_patterns) > _MAX_CALENDAR_PREDICTIONS
            if is_expensive:
                omitted_features.append(feature)
                continue
            _, first_rows = np.unique(row_patterns, return_index=True)
            representative_rows.append(first_rows)
            probabilities.append(np.bincount(row_patterns, weights=self._source_weights))
            for chunk in split_into_chunks(first_bin + np.arange(n_patterns), N_BIT_LANES):
                pattern_tasks.append([feature, chunk[0], 0, len(chunk)])
            first_bin += n_patterns

        tasks = [column_tasks[uses_column_bins], np.reshape(pattern_tasks, (-1, N_TASK_FIELDS))]
        distribution = FeatureBinDistribution(
            tasks=np.ascontiguousarray(np.vstack(tasks), dtype=np.intp),
            bin_probability=np.concatenate(probabilities),
            representative_rows=np.concatenate(representative_rows),
        )
        return distribution, self.used_features[omitted_features]

    def make_integrator(
        self,
        distribution: FeatureBinDistribution,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        losses: list[RowLoss],
    ) -> Integrator:
        """Return a function that computes the expected increases of `losses` over `distribution`.

        The function owns its buffers, so each thread needs a separate one.
        """
        bins = self._binned.bins
        tasks = distribution.tasks
        n_features = len(self.used_features)
        max_bins = (tasks[:, TASK_N_ORDERED] + tasks[:, TASK_N_UNORDERED]).max(initial=1)
        workspace = self._allocate_workspace(max_bins)
        intervals = _allocate_intervals(max_bins, n_outputs=len(self._packed.base))
        moments = np.zeros((len(losses), n_features, N_BIT_LANES, 2))

        def accumulate_block(block_y_true: np.ndarray, baseline_losses: list[np.ndarray]) -> None:
            next_task = 0
            while next_task < len(tasks):
                next_task, n_intervals = emit_intervals(
                    self._packed, bins, workspace, distribution, next_task, intervals
                )
                if not n_intervals:
                    continue
                # The lanes are valid indices, and mode="clip" is faster than checking them.
                lanes = intervals.lanes[:n_intervals]
                interval_y_true = block_y_true.take(lanes, axis=1, mode="clip")
                raw = intervals.raw[:, :n_intervals]
                for i, loss in enumerate(losses):
                    accumulate_interval_moments(
                        loss(interval_y_true, raw),
                        baseline_losses[i],
                        intervals.features,
                        lanes,
                        intervals.probabilities,
                        moments[i],
                    )

        def integrate_rows(rows: np.ndarray, cluster_ids: np.ndarray) -> LossIncreaseSums:
            sums = LossIncreaseSums.make_zeros(len(losses), n_features, cluster_ids[-1] + 1)
            for block, block_rows in self._route_blocks(bins, workspace, rows):
                block_y_true = y_true[:, block_rows]
                baseline_raw = workspace.baseline_raw[:, : len(block_rows)]
                baseline_losses = [loss(block_y_true, baseline_raw) for loss in losses]
                accumulate_block(block_y_true, baseline_losses)
                sums.add_rows(
                    moments, baseline_losses, sample_weight[block_rows], cluster_ids[block]
                )
            return sums

        return integrate_rows

    def _make_column_tasks(self) -> np.ndarray:
        """Make one task for each feature, from the bins of its first column."""
        bins = self._binned.bins
        features = np.arange(self._features.n_features)
        columns = self._features.get_first_columns(features)
        first_bins = bins.bin_starts[columns]
        nan_bins = bins.bin_starts[columns + 1] - 1
        n_value_bins = nan_bins - first_bins
        has_nan = self._binned.bin_probability[nan_bins] > 0
        is_categorical = np.diff(bins.categorical_starts)[columns] > 0
        n_ordered = np.where(is_categorical, 0, n_value_bins)
        n_unordered = np.where(is_categorical, n_value_bins, 0) + has_nan
        return np.column_stack([features, first_bins, n_ordered, n_unordered])

    def _find_patterns(self, feature: int) -> np.ndarray:
        """Return the index of each row's pattern in the columns of `feature`."""
        columns = self._features.get_columns(feature)
        keys = [compute_equivalence_keys(self._binned.bins, column) for column in columns]
        return factorize_rows(np.array(keys))

    def _predict_rows(self, bins: ColumnBins, rows: np.ndarray) -> np.ndarray:
        workspace = self._allocate_workspace(max_bins=1)
        raw = np.empty((len(self._packed.base), len(rows)))
        for block, block_rows in self._route_blocks(bins, workspace, rows):
            raw[:, block] = workspace.baseline_raw[:, : len(block_rows)]
        return raw

    def _route_blocks(
        self, bins: ColumnBins, workspace: RowBlockWorkspace, rows: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Route each block of `rows` into `workspace`, then yield its slice and its rows."""
        for i, block_rows in enumerate(split_into_chunks(rows, N_BIT_LANES)):
            kernel.route_block(self._packed, bins, workspace, block_rows)
            yield slice(i * N_BIT_LANES, (i + 1) * N_BIT_LANES), block_rows

    def _allocate_workspace(self, max_bins: int) -> RowBlockWorkspace:
        """Allocate a workspace for traversals with up to `max_bins` bins."""
        bins = self._binned.bins
        n_nodes, n_outputs_per_leaf = self._packed.leaf_values.shape
        n_trees = len(self._packed.roots)
        n_outputs = len(self._packed.base)
        n_conditions = 2 * bins.bin_starts[-1] + bins.categorical_starts[-1]
        return RowBlockWorkspace(
            bin_masks=np.empty(np.diff(bins.bin_starts).max(initial=0), np.int64),
            left_masks=np.zeros(n_conditions, np.int64),
            node_masks=np.zeros(n_nodes, np.int64),
            visited_nodes=np.full(n_nodes + 1, -1, np.int32),
            first_topmost=np.empty(len(self.used_features), np.intp),
            next_topmost=np.empty(n_nodes, np.int32),
            baseline_leaves=np.empty((n_trees, n_outputs_per_leaf, N_BIT_LANES)),
            baseline_raw=np.empty((n_outputs, N_BIT_LANES)),
            unordered_left_masks=np.zeros(n_conditions, np.int64),
            queue=np.empty((n_nodes + 2, N_QUEUE_FIELDS), np.int64),
            differences=np.zeros((max_bins + 1, n_outputs, N_BIT_LANES)),
            changed_masks=np.zeros(max_bins + 1, np.int64),
        )


def _allocate_intervals(max_bins: int, n_outputs: int) -> PredictionIntervalBuffer:
    """Allocate a buffer for one batch of losses, plus the worst case of one more task."""
    capacity = ELEMENTS_PER_LOSS_BATCH // (n_outputs + 1) + N_BIT_LANES * (max_bins + 1)
    return PredictionIntervalBuffer(
        features=np.empty(capacity, np.intp),
        lanes=np.empty(capacity, np.intp),
        probabilities=np.empty(capacity),
        raw=np.empty((n_outputs, capacity)),
    )


def _pack_forest(
    forest: Forest, binned: BinnedTestSet, feature_of_column: np.ndarray
) -> PackedForest:
    """Convert `forest` to the kernels' layout. `feature_of_column` is over the binned columns."""
    roots = compute_start_offsets(forest.tree_sizes).astype(np.intp)
    tree = np.repeat(np.arange(len(roots)), forest.tree_sizes)
    is_leaf = forest.left_child < 0
    feature_of_table_column = np.zeros(binned.columns.max(initial=0) + 1, dtype=np.int32)
    feature_of_table_column[binned.columns] = feature_of_column

    nodes = np.empty((len(tree), kernel.N_NODE_FIELDS), dtype=np.int32)
    nodes[:, kernel.FEATURE] = feature_of_table_column[np.where(is_leaf, 0, forest.column)]
    nodes[:, kernel.CONDITION] = np.where(is_leaf, tree, binned.node_conditions)
    nodes[:, kernel.LEFT] = np.where(is_leaf, -1, forest.left_child + roots[tree])
    nodes[:, kernel.RIGHT] = np.where(
        is_leaf, forest.tree_outputs[tree], forest.right_child + roots[tree]
    )

    leaf_values = np.where(is_leaf[:, None], forest.value, 0)
    leaf_outputs = forest.tree_outputs[:, None] + np.arange(leaf_values.shape[1])  # by tree
    tree_maxima = np.maximum.reduceat(np.abs(leaf_values), roots)
    max_abs_sums = np.bincount(leaf_outputs.ravel(), tree_maxima.ravel(), len(forest.base))
    spacing = compute_grid_spacing(max_abs_sums, forest.base)
    leaf_values = np.ascontiguousarray(round_to_grid(leaf_values, spacing[leaf_outputs][tree]))
    base = round_to_grid(forest.base, spacing)

    column_counts = np.bincount(feature_of_column)
    return PackedForest(
        nodes=nodes,
        leaf_values=leaf_values,
        is_topmost=kernel.find_topmost_splits(nodes, roots, len(column_counts)),
        roots=roots,
        base=base,
        column_starts=np.cumulative_sum(column_counts, include_initial=True),
        columns=np.argsort(feature_of_column, kind="stable"),
        multioutput_flag=(True,) if len(base) > 1 else (),
    )
