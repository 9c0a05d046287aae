"""Bind an `ObliviousForest` to the test rows, and run `oblivious_kernel` on them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from permsel._data.features.grouping import FeatureGrouping, factorize_rows
from permsel._data.tables.base import Table, rotate_rows
from permsel._predictors.base import FLEXIBLE_MODEL_DF
from permsel._predictors.trees.binning import BinnedTestSet, bin_test_rows
from permsel._predictors.trees.ctr import AffectedCtrSplits, CtrFeatures
from permsel._predictors.trees.forest import (
    ObliviousForest,
    compute_grid_spacing,
    compute_start_offsets,
    round_to_grid,
)
from permsel._predictors.trees.moments import LossIncreaseSums, accumulate_bin_moments
from permsel._predictors.trees.oblivious_kernel import (
    NumericSplits,
    ObliviousLeaves,
    PatternDistribution,
    RoutedRows,
    add_numeric_changes,
    compute_ctr_changes,
    compute_split_masks,
    predict_all_bins,
    predict_all_bins_with_ctrs,
    route_rows,
)
from permsel._predictors.trees.predictor import ELEMENTS_PER_LOSS_BATCH, Integrator, RowLoss
from permsel._utils.chunking import split_into_chunks

_MIN_SWEPT_REPEATS = 8  # from here on, a sweep over all bins is faster than a pass per repeat
_ROWS_PER_SWEEP = 512  # bounds the memory of the predictions for all bins


class BinDistribution(NamedTuple):
    """Hold the distribution of the source rows over the bins of single-column features."""

    features: np.ndarray  # (n_features,)
    bin_starts: np.ndarray  # (n_features + 1,)
    bin_features: np.ndarray  # (n_bins,)
    bin_probability: np.ndarray  # (n_bins,)


class FeatureValueDistribution(NamedTuple):
    """Partition the features by the method that enumerates their values."""

    swept_features: BinDistribution  # single numeric columns that no CTR reads
    swept_ctr_features: list[PatternDistribution]  # a single numeric column, plus CTR inputs
    enumerated_features: list[PatternDistribution]  # all others: each pattern is a source row


class _OrderedBins(NamedTuple):
    """Hold bins in which NaN is ordered too: first if it goes left, and otherwise last."""

    row_bins: np.ndarray  # (n_columns, n_rows)
    bin_counts: np.ndarray  # (n_columns,)
    probabilities: list[np.ndarray]  # for each column, of shape (n_bins,)
    split_columns: np.ndarray  # (n_numeric_splits,)
    first_right_bins: np.ndarray  # (n_numeric_splits,)


class _PredictionBatch(NamedTuple):
    """Hold the predictions of some rows for several feature values."""

    raw: np.ndarray  # (n_outputs, n_values, n_rows)
    features: np.ndarray  # (n_values,)
    probabilities: np.ndarray  # (n_values,)


class ObliviousTreePredictor:
    """Predict on `table` with oblivious trees. The interface is that of `TreeEnsemblePredictor`.

    Internally, features are identified by their index in `used_features`.
    """

    def __init__(
        self,
        forest: ObliviousForest,
        table: Table,
        features: FeatureGrouping,
        source_weights: np.ndarray,
    ) -> None:
        self.link = forest.link
        self.work_per_row = forest.depths.sum()
        self.reproduces_ties = len(forest.depths) == 1
        self._source_weights = source_weights
        self._ctr_features = forest.ctr_features

        binned = bin_test_rows(forest.to_split_forest(), table, source_weights)
        used_columns = binned.columns
        if self._ctr_features is not None:
            used_columns = np.concatenate([binned.columns, self._ctr_features.columns])
        self.used_features, column_features = np.unique(
            features.feature_of_column[used_columns], return_inverse=True
        )
        feature_of_column, self._feature_of_input = np.split(column_features, [len(binned.columns)])
        # This grouping has only the columns with numeric splits, so a feature may have no column.
        self._features = FeatureGrouping(feature_of_column, len(self.used_features))

        self._bins = _order_nan_bins(forest, binned)
        self._leaves = _pack_leaves(forest)
        self._splits = _sort_splits(forest, self._bins, self._features)
        self._affected_splits: dict[int, AffectedCtrSplits] = {}
        if self._ctr_features is not None:
            for feature in np.unique(self._feature_of_input).tolist():
                self._affected_splits[feature] = self._ctr_features.select_affected_splits(
                    is_replaced=self._feature_of_input == feature
                )
        self._is_swept = self._features.sizes == 1  # one sweep predicts all bins of such a feature
        self._is_swept[list(self._affected_splits)] = False
        self._baseline = self._route_rows(self._bins.row_bins, self._ctr_features)

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """Estimate the number of parameters with which the trees fit each used feature."""
        counts = None if self._ctr_features is None else self._ctr_features.n_categories
        feature_counts = np.bincount(self._feature_of_input, counts, len(self.used_features))
        return np.maximum(feature_counts, FLEXIBLE_MODEL_DF)

    def predict_baseline(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw predictions of `rows`, of shape `(n_outputs, n_rows)`."""
        return self._baseline.raw[:, rows]

    def predict_rotated(self, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Predict `rows` after rotating each feature among them by its entry in `shifts`."""

        def rotate_values(values: np.ndarray, features: np.ndarray) -> np.ndarray:
            source_rows = rotate_rows(rows, shifts[self.used_features[features]])
            return np.take_along_axis(values, source_rows, axis=1)

        row_bins = rotate_values(self._bins.row_bins, self._features.feature_of_column)
        ctr_features = self._ctr_features
        if ctr_features is not None:
            inputs = rotate_values(ctr_features.inputs, self._feature_of_input)
            ctr_features = ctr_features._replace(inputs=inputs)
        return self._route_rows(row_bins, ctr_features).raw

    def predict_replaced(
        self, rows: np.ndarray, features: np.ndarray, source_rows: np.ndarray
    ) -> np.ndarray:
        """Predict `rows` with each of `features` in turn taken from its `source_rows`.

        The result has the shape `(n_outputs, n_features, n_repeats, n_rows)`.
        """
        feature_indices = np.searchsorted(self.used_features, features)
        is_swept = self._is_swept[feature_indices] & (source_rows.shape[1] >= _MIN_SWEPT_REPEATS)
        if not is_swept.any():
            return self._predict_repeats(rows, feature_indices, source_rows)

        raw = np.empty((len(self._leaves.base), *source_rows.shape))
        raw[:, ~is_swept] = self._predict_repeats(
            rows, feature_indices[~is_swept], source_rows[~is_swept]
        )
        columns = self._features.get_first_columns(feature_indices[is_swept])
        for chunk in gen_batches(len(rows), _ROWS_PER_SWEEP):
            routed = self._take_routed_rows(rows[chunk])
            for i, column in zip(np.flatnonzero(is_swept), columns, strict=True):
                bin_counts = self._bins.bin_counts[[column]]
                raw_by_bin = predict_all_bins(
                    self._splits, self._leaves, routed, feature_indices[[i]], bin_counts
                )
                source_bins = self._bins.row_bins[column, source_rows[i, :, chunk]]
                raw[:, i, :, chunk] = np.take_along_axis(raw_by_bin, source_bins[None], axis=1)
        return raw

    def _predict_repeats(
        self, rows: np.ndarray, feature_indices: np.ndarray, source_rows: np.ndarray
    ) -> np.ndarray:
        """Like `predict_replaced`, with one pass over the trees for each repeat."""
        raw = np.empty((len(self._leaves.base), *source_rows.shape))
        raw[:] = self._baseline.raw[:, None, None, rows]
        rows = rows.astype(np.uint32)
        source_rows = source_rows.astype(np.uint32, order="C")
        leaf_indices = self._baseline.leaf_indices

        add_numeric_changes(
            self._splits, self._leaves, leaf_indices, rows, feature_indices, source_rows, raw
        )
        for i, feature in enumerate(feature_indices.tolist()):
            if feature in self._affected_splits:
                affected = self._affected_splits[feature]
                feature_masks = self._get_feature_masks(feature)
                raw[:, i] += compute_ctr_changes(
                    affected, self._leaves, leaf_indices, feature_masks, rows, source_rows[i]
                )
        return raw

    def make_value_distribution(
        self, max_patterns: float
    ) -> tuple[FeatureValueDistribution, np.ndarray]:
        """Return the distribution of the features' values, and the features that it omits.

        A feature with more than `max_patterns` patterns is omitted.
        """
        distribution = FeatureValueDistribution(
            swept_features=self._make_bin_distribution(np.flatnonzero(self._is_swept)),
            swept_ctr_features=[],
            enumerated_features=[],
        )
        omitted_features = []
        for feature in np.flatnonzero(~self._is_swept).tolist():
            columns = self._features.get_columns(feature)
            has_swept_column = len(columns) == 1
            keys = [] if has_swept_column else list(self._bins.row_bins[columns])
            if feature in self._affected_splits:
                keys += self._affected_splits[feature].compute_equivalence_keys()
            row_patterns = factorize_rows(np.vstack(keys))
            _, first_rows = np.unique(row_patterns, return_index=True)

            if len(first_rows) > max_patterns:
                omitted_features.append(feature)
            elif has_swept_column:
                probabilities = np.zeros((len(first_rows), self._bins.bin_counts[columns[0]]))
                row_bins = self._bins.row_bins[columns[0]]
                np.add.at(probabilities, (row_patterns, row_bins), self._source_weights)
                patterns = PatternDistribution(feature, first_rows, probabilities)
                distribution.swept_ctr_features.append(patterns)
            else:
                pattern_weights = np.bincount(row_patterns, weights=self._source_weights)
                patterns = PatternDistribution(feature, first_rows, pattern_weights)
                distribution.enumerated_features.append(patterns)
        return distribution, self.used_features[omitted_features]

    def make_integrator(
        self,
        distribution: FeatureValueDistribution,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        losses: list[RowLoss],
    ) -> Integrator:
        """Return a function that averages the increases of `losses` over `distribution`."""
        n_features = len(self.used_features)

        def integrate_rows(rows: np.ndarray, cluster_ids: np.ndarray) -> LossIncreaseSums:
            routed = self._take_routed_rows(rows)
            rows_y_true = y_true[:, None, rows]
            baseline_raw = routed.raw[:, None]
            baseline_losses = [loss(rows_y_true, baseline_raw)[0] for loss in losses]

            moments = np.zeros((len(losses), n_features, len(rows), 2))
            for batch in self._iter_predictions(distribution, rows, routed):
                for i, loss in enumerate(losses):
                    accumulate_bin_moments(
                        loss(rows_y_true, batch.raw),
                        baseline_losses[i],
                        batch.features,
                        batch.probabilities,
                        moments[i],
                    )
            sums = LossIncreaseSums.make_zeros(len(losses), n_features, cluster_ids[-1] + 1)
            sums.add_rows(moments, baseline_losses, sample_weight[rows], cluster_ids)
            return sums

        return integrate_rows

    def _take_routed_rows(self, rows: np.ndarray) -> RoutedRows:
        return RoutedRows._make(values.take(rows, axis=1) for values in self._baseline)

    def _make_bin_distribution(self, features: np.ndarray) -> BinDistribution:
        columns = self._features.get_first_columns(features)
        bin_counts = self._bins.bin_counts[columns]
        probabilities = [self._bins.probabilities[column] for column in columns]
        return BinDistribution(
            features=features,
            bin_starts=np.cumulative_sum(bin_counts, include_initial=True),
            bin_features=np.repeat(features, bin_counts),
            bin_probability=np.concatenate([np.empty(0), *probabilities]),
        )

    def _iter_predictions(
        self, distribution: FeatureValueDistribution, rows: np.ndarray, routed: RoutedRows
    ) -> Iterator[_PredictionBatch]:
        """Yield the predictions of `rows` for all feature values in `distribution`."""
        batch_size = max(1, ELEMENTS_PER_LOSS_BATCH // routed.raw.size)
        yield from self._iter_swept_predictions(distribution.swept_features, routed, batch_size)

        for patterns in distribution.swept_ctr_features:
            affected = self._affected_splits[patterns.feature]
            raw = predict_all_bins_with_ctrs(
                self._splits, self._leaves, routed, affected, rows.astype(np.uint32), patterns
            )
            probabilities = patterns.probabilities[patterns.probabilities > 0]
            yield _PredictionBatch(raw, np.full(raw.shape[1], patterns.feature), probabilities)

        for patterns in distribution.enumerated_features:
            features = self.used_features[[patterns.feature]]
            for chunk in split_into_chunks(np.arange(len(patterns.probabilities)), batch_size):
                # Each pattern is one repeat, in which all rows have the same source row.
                sources = patterns.representative_rows[chunk]
                source_rows = sources[None, :, None].repeat(len(rows), axis=2)
                yield _PredictionBatch(
                    raw=self.predict_replaced(rows, features, source_rows)[:, 0],
                    features=np.full(len(chunk), patterns.feature),
                    probabilities=patterns.probabilities[chunk],
                )

    def _iter_swept_predictions(
        self, swept: BinDistribution, routed: RoutedRows, batch_size: int
    ) -> Iterator[_PredictionBatch]:
        """Yield the predictions for all bins in `swept`, in batches of whole features.

        A batch has approximately `batch_size` bins.
        """
        bin_counts = np.diff(swept.bin_starts)
        _, batch_starts = np.unique(swept.bin_starts[1:] // batch_size, return_index=True)
        for start, stop in pairwise([*batch_starts, len(swept.features)]):
            features = swept.features[start:stop]
            raw = predict_all_bins(
                self._splits, self._leaves, routed, features, bin_counts[start:stop]
            )
            bins = slice(swept.bin_starts[start], swept.bin_starts[stop])
            yield _PredictionBatch(raw, swept.bin_features[bins], swept.bin_probability[bins])

    def _get_feature_masks(self, feature: int) -> np.ndarray:
        """Return the bits of the numeric splits on `feature` in each tree."""
        splits = self._splits
        feature_splits = slice(splits.feature_starts[feature], splits.feature_starts[feature + 1])
        masks = np.zeros(len(self._leaves.tree_starts), np.uint16)
        masks[splits.tree[feature_splits]] = splits.feature_mask[feature_splits]
        return masks

    def _route_rows(self, row_bins: np.ndarray, ctr_features: CtrFeatures | None) -> RoutedRows:
        leaf_indices = np.zeros((len(self._leaves.tree_starts), row_bins.shape[1]), np.uint16)
        if ctr_features is not None:
            ctr_features.set_leaf_bits(leaf_indices)
        raw = route_rows(self._splits, self._leaves, row_bins, leaf_indices)
        return RoutedRows(leaf_indices, row_bins, raw)


def _order_nan_bins(forest: ObliviousForest, binned: BinnedTestSet) -> _OrderedBins:
    """Rotate the bins of each column in which NaN goes left, so that its NaN bin is the first."""
    bin_starts = binned.bins.bin_starts
    bin_counts = np.diff(bin_starts)
    split_columns = np.searchsorted(binned.columns, forest.column)
    shifts = np.zeros(len(binned.columns), dtype=np.int32)
    shifts[split_columns] = forest.missing_goes_left
    unshifted_right_bins = binned.node_conditions // 2 - bin_starts[split_columns]
    return _OrderedBins(
        row_bins=(binned.bins.row_bins + shifts[:, None]) % bin_counts[:, None].astype(np.int32),
        bin_counts=bin_counts,
        probabilities=[
            np.roll(binned.bin_probability[start:stop], shift)
            for (start, stop), shift in zip(pairwise(bin_starts), shifts, strict=True)
        ],
        split_columns=split_columns,
        first_right_bins=unshifted_right_bins + shifts[split_columns],
    )


def _pack_leaves(forest: ObliviousForest) -> ObliviousLeaves:
    tree_starts = compute_start_offsets(1 << forest.depths)
    max_abs_sums = np.maximum.reduceat(np.abs(forest.value), tree_starts).sum(axis=0)
    # The kernels sum differences of leaves, which can be twice as large as the leaves.
    spacing = compute_grid_spacing(2 * max_abs_sums, forest.base)
    values = np.ascontiguousarray(round_to_grid(forest.value, spacing).T)
    return ObliviousLeaves(values, tree_starts, round_to_grid(forest.base, spacing))


def _sort_splits(
    forest: ObliviousForest, bins: _OrderedBins, features: FeatureGrouping
) -> NumericSplits:
    split_features = features.feature_of_column[bins.split_columns]
    n_sort_keys = bins.first_right_bins.max(initial=0) + 1
    order = np.argsort(split_features * n_sort_keys + bins.first_right_bins, kind="stable")
    feature_starts = np.searchsorted(split_features[order], np.arange(features.n_features + 1))
    tree = forest.tree[order]
    bit = forest.bit[order]
    n_trees = len(forest.depths)
    feature_mask, preceding_mask = compute_split_masks(feature_starts, tree, bit, n_trees)
    return NumericSplits(
        feature_starts=feature_starts,
        tree=tree,
        column=bins.split_columns[order],
        first_right_bin=bins.first_right_bins[order],
        bit=bit,
        feature_mask=feature_mask,
        preceding_mask=preceding_mask,
    )
