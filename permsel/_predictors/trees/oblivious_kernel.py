"""Predict with oblivious trees after replacing a feature, without traversing the trees.

Each split of an oblivious tree determines one bit of a row's *leaf index*, independently of the
other splits. `leaf_indices` is a uint16 array of shape `(n_trees, n_rows)`. A feature's *mask* in a
tree has the bits of the tree's numeric splits on that feature.

**Sampled source rows.** Replacing a feature copies the masked bits from the leaf index of the
source row.

**All values of a column.** The column's value sweeps upward through its bins. Each split that the
sweep passes sets one bit in one tree, which is the same for all rows. A running sum of the changes
in leaf value gives each row's prediction in each bin, up to a constant. That constant follows from
the row's baseline prediction, which is its prediction in its actual bin.

**CTRs.** The bits of the splits in `ctr` cannot be copied, because they may also depend on other
features. They are recomputed. A numeric column that is an input of CTRs is swept once for each of
its *patterns*, which are the classes of rows with equal CTR elements.

Indices are cast to `np.uint32`, for which numba omits the check for negative indices.
"""

from typing import NamedTuple

import numpy as np

from permsel._predictors.trees.ctr import AffectedCtrSplits, compute_ctr_bits
from permsel._utils.jit import jit_kernel

_ROWS_PER_CHUNK = 256  # keeps the CTR bits of a chunk in the CPU cache
_ALL_LEAF_BITS = 0xFFFF


class ObliviousLeaves(NamedTuple):
    """Hold the leaf values of all trees."""

    values: np.ndarray  # (n_outputs, n_leaves), rounded by `round_to_grid`
    tree_starts: np.ndarray  # (n_trees,): each tree's first leaf
    base: np.ndarray  # (n_outputs,)


class NumericSplits(NamedTuple):
    """Hold the splits on numeric columns, sorted by feature and then by `first_right_bin`."""

    feature_starts: np.ndarray  # (n_features + 1,)

    # Of shape (n_splits,):
    tree: np.ndarray
    column: np.ndarray
    first_right_bin: np.ndarray
    bit: np.ndarray
    feature_mask: np.ndarray  # the mask of the split's feature in the split's tree
    preceding_mask: np.ndarray  # the bits of `feature_mask` whose splits are sorted before it


class RoutedRows(NamedTuple):
    """Hold the baseline state of some rows."""

    leaf_indices: np.ndarray  # (n_trees, n_rows)
    row_bins: np.ndarray  # (n_columns, n_rows)
    raw: np.ndarray  # (n_outputs, n_rows)


class PatternDistribution(NamedTuple):
    """Hold the distribution of the source rows over the patterns of one feature."""

    feature: int
    representative_rows: np.ndarray  # (n_patterns,)
    probabilities: np.ndarray  # (n_patterns,), or (n_patterns, n_bins) if a column is also swept


@jit_kernel
def compute_split_masks(
    feature_starts: np.ndarray, tree: np.ndarray, bit: np.ndarray, n_trees: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute `feature_mask` and `preceding_mask` from the other fields of `NumericSplits`."""
    feature_mask = np.empty_like(bit)
    preceding_mask = np.empty_like(bit)
    tree_masks = np.zeros(n_trees, bit.dtype)
    for feature in range(len(feature_starts) - 1):
        feature_splits = range(feature_starts[feature], feature_starts[feature + 1])
        for split in feature_splits:
            preceding_mask[split] = tree_masks[tree[split]]
            tree_masks[tree[split]] |= bit[split]
        for split in feature_splits:
            feature_mask[split] = tree_masks[tree[split]]
        for split in feature_splits:
            tree_masks[tree[split]] = 0
    return feature_mask, preceding_mask


@jit_kernel
def route_rows(
    splits: NumericSplits, leaves: ObliviousLeaves, row_bins: np.ndarray, leaf_indices: np.ndarray
) -> np.ndarray:
    """Set the bits of the numeric splits in `leaf_indices`, and return the raw predictions."""
    n_rows = row_bins.shape[1]
    raw = np.empty((len(leaves.base), n_rows))
    for split in range(len(splits.tree)):
        row_leaves = leaf_indices[splits.tree[split]]
        column_bins = row_bins[splits.column[split]]
        first_right_bin = np.int32(splits.first_right_bin[split])
        bit = np.uint16(splits.bit[split])
        for i in range(n_rows):
            row_leaves[i] |= bit if column_bins[i] >= first_right_bin else np.uint16(0)

    for k in range(len(leaves.base)):
        totals = raw[k]
        totals[:] = leaves.base[k]
        for tree in range(len(leaf_indices)):
            row_leaves = leaf_indices[tree]
            tree_values = leaves.values[k, leaves.tree_starts[tree] :]
            for i in range(n_rows):
                totals[i] += tree_values[row_leaves[i]]
    return raw


@jit_kernel
def add_numeric_changes(
    splits: NumericSplits,
    leaves: ObliviousLeaves,
    leaf_indices: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    source_rows: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Add to `raw` the effect of evaluating each feature's numeric splits on its `source_rows`.

    `raw` has the shape `(n_outputs, n_features, n_repeats, n_rows)`.
    """
    for f in range(len(features)):
        feature = features[f]
        for split in range(splits.feature_starts[feature], splits.feature_starts[feature + 1]):
            if splits.preceding_mask[split]:  # an earlier split has handled this tree
                continue
            row_leaves = leaf_indices[splits.tree[split]]
            mask = np.uint32(splits.feature_mask[split])
            for k in range(len(raw)):
                tree_values = leaves.values[k, leaves.tree_starts[splits.tree[split]] :]
                for repeat in range(source_rows.shape[1]):
                    totals = raw[k, f, repeat]
                    sources = source_rows[f, repeat]
                    for i in range(len(rows)):
                        old_leaf = np.uint32(row_leaves[rows[i]])
                        flipped_bits = (old_leaf ^ row_leaves[sources[i]]) & mask
                        new_leaf = np.uint32(old_leaf ^ flipped_bits)
                        totals[i] += tree_values[new_leaf] - tree_values[old_leaf]


@jit_kernel
def compute_ctr_changes(
    affected: AffectedCtrSplits,
    leaves: ObliviousLeaves,
    leaf_indices: np.ndarray,
    feature_masks: np.ndarray,
    rows: np.ndarray,
    source_rows: np.ndarray,
) -> np.ndarray:
    """Compute the effect of one feature's CTR splits, of shape `(n_outputs, n_repeats, n_rows)`.

    The effect is relative to the result of `add_numeric_changes`, in which the feature's bits
    `feature_masks`, of shape `(n_trees,)`, already come from `source_rows`.
    """
    trees = affected.trees
    changes = np.zeros((len(leaves.base), *source_rows.shape))
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        chunk_rows = rows[chunk]
        baseline_leaves = np.empty((len(trees), len(chunk_rows)), np.uint16)
        for t in range(len(trees)):
            row_leaves = leaf_indices[trees[t]]
            chunk_leaves = baseline_leaves[t]
            for i in range(len(chunk_rows)):
                chunk_leaves[i] = row_leaves[chunk_rows[i]]

        replaced_leaves = np.empty(len(chunk_rows), np.uint16)
        for repeat in range(len(source_rows)):
            sources = source_rows[repeat][chunk]
            new_leaves = compute_ctr_bits(affected, chunk_rows, sources)
            for t in range(len(trees)):
                old_leaves = baseline_leaves[t]
                row_leaves = leaf_indices[trees[t]]
                mask = feature_masks[trees[t]]
                if mask:
                    for i in range(len(chunk_rows)):
                        flipped_bits = (old_leaves[i] ^ row_leaves[sources[i]]) & mask
                        replaced_leaves[i] = old_leaves[i] ^ flipped_bits
                    old_leaves = replaced_leaves
                _copy_unmasked_bits(new_leaves[t], old_leaves, affected.tree_masks[t])
                for k in range(len(changes)):
                    tree_values = leaves.values[k, leaves.tree_starts[trees[t]] :]
                    totals = changes[k, repeat][chunk]
                    _add_leaf_changes(totals, tree_values, old_leaves, new_leaves[t])
    return changes


@jit_kernel
def predict_all_bins(
    splits: NumericSplits,
    leaves: ObliviousLeaves,
    routed: RoutedRows,
    features: np.ndarray,
    bin_counts: np.ndarray,
) -> np.ndarray:
    """Predict the `routed` rows for every bin of each of `features`, which are single columns.

    The result has the shape `(n_outputs, bin_counts.sum(), n_rows)`.
    """
    leaf_indices = routed.leaf_indices
    baseline_raw = routed.raw
    n_rows = baseline_raw.shape[1]
    raw = np.empty((len(baseline_raw), bin_counts.sum(), n_rows))
    totals = np.empty(n_rows)
    for k in range(len(baseline_raw)):
        first_bin = 0
        for f in range(len(features)):
            split = splits.feature_starts[features[f]]
            split_stop = splits.feature_starts[features[f] + 1]
            column_bins = routed.row_bins[splits.column[split]]
            feature_raw = raw[k, first_bin : first_bin + bin_counts[f]]
            first_bin += bin_counts[f]

            totals[:] = 0
            for b in range(len(feature_raw)):
                while split < split_stop and splits.first_right_bin[split] <= b:
                    row_leaves = leaf_indices[splits.tree[split]]
                    tree_values = leaves.values[k, leaves.tree_starts[splits.tree[split]] :]
                    other_features_mask = np.uint32(_ALL_LEAF_BITS ^ splits.feature_mask[split])
                    preceding_mask = np.uint32(splits.preceding_mask[split])
                    bit = np.uint32(splits.bit[split])
                    for i in range(n_rows):
                        old_leaf = np.uint32((row_leaves[i] & other_features_mask) | preceding_mask)
                        totals[i] += tree_values[np.uint32(old_leaf | bit)] - tree_values[old_leaf]
                    split += 1
                for i in range(n_rows):
                    feature_raw[b, i] = totals[i]

            # Add the constant that gives each row its baseline prediction in its actual bin.
            for i in range(n_rows):
                totals[i] = baseline_raw[k, i] - feature_raw[np.uint32(column_bins[i]), i]
            for b in range(len(feature_raw)):
                for i in range(n_rows):
                    feature_raw[b, i] += totals[i]
    return raw


@jit_kernel
def predict_all_bins_with_ctrs(
    splits: NumericSplits,
    leaves: ObliviousLeaves,
    routed: RoutedRows,
    affected: AffectedCtrSplits,
    rows: np.ndarray,
    patterns: PatternDistribution,
) -> np.ndarray:
    """Predict `rows` for every pattern and bin of a numeric column that is an input of CTRs.

    The result has the shape `(n_outputs, n_pairs, n_rows)`, where the pairs of pattern and bin are
    those with a nonzero probability, in C order. `routed.leaf_indices` is modified and restored.
    """
    leaf_indices = routed.leaf_indices
    probabilities = patterns.probabilities
    raw = np.empty((len(routed.raw), np.count_nonzero(probabilities), len(rows)))
    features = np.full(1, patterns.feature)
    bin_counts = np.full(1, probabilities.shape[1])
    pattern_routed = RoutedRows(leaf_indices, routed.row_bins, routed.raw.copy())
    sources = np.empty_like(rows)
    pair = 0
    for pattern in range(len(probabilities)):
        sources[:] = patterns.representative_rows[pattern]
        _set_ctr_bits(affected, leaves, pattern_routed, compute_ctr_bits(affected, rows, sources))
        pattern_raw = predict_all_bins(splits, leaves, pattern_routed, features, bin_counts)
        for b in np.flatnonzero(probabilities[pattern]):
            for k in range(len(raw)):
                for i in range(len(rows)):
                    raw[k, pair, i] = pattern_raw[k, b, i]
            pair += 1
    _set_ctr_bits(affected, leaves, pattern_routed, compute_ctr_bits(affected, rows, rows))
    return raw


@jit_kernel
def _set_ctr_bits(
    affected: AffectedCtrSplits, leaves: ObliviousLeaves, routed: RoutedRows, bits: np.ndarray
) -> None:
    """Set the CTR `bits` in `routed.leaf_indices`, and update `routed.raw`. Overwrite `bits`."""
    leaf_indices = routed.leaf_indices
    raw = routed.raw
    for t, tree in enumerate(affected.trees):
        old_leaves = leaf_indices[tree]
        new_leaves = bits[t]
        _copy_unmasked_bits(new_leaves, old_leaves, affected.tree_masks[t])
        for k in range(len(raw)):
            tree_values = leaves.values[k, leaves.tree_starts[tree] :]
            _add_leaf_changes(raw[k], tree_values, old_leaves, new_leaves)
        for i in range(len(new_leaves)):
            old_leaves[i] = new_leaves[i]


@jit_kernel
def _copy_unmasked_bits(new_leaves: np.ndarray, old_leaves: np.ndarray, mask: int) -> None:
    """Copy the bits outside `mask` from `old_leaves` to `new_leaves`, where they must be zero."""
    for i in range(len(new_leaves)):
        new_leaves[i] |= old_leaves[i] & ~mask


@jit_kernel
def _add_leaf_changes(
    totals: np.ndarray, tree_values: np.ndarray, old_leaves: np.ndarray, new_leaves: np.ndarray
) -> None:
    for i in range(len(totals)):
        totals[i] += tree_values[new_leaves[i]] - tree_values[old_leaves[i]]
