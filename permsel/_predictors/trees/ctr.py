"""Evaluate CatBoost's splits on categorical columns, which may depend on several columns at once.

Such a split compares a *CTR* with a threshold. A CTR is a target statistic of the training rows. It
is looked up in a hash table, by the hash of a combination of *elements*. Each element reads one
column, its *input*, and has one of three kinds:

- `KIND_CATEGORY`: the hash of the row's category.
- `KIND_GREATER`: whether the row's numeric value is greater than the element's operand.
- `KIND_EQUALS`: whether the hash of the row's category equals the element's operand.

Replacing a feature requires a new lookup of each CTR that has one of the feature's columns as an
input. Row indices are `np.uint32`, for which numba omits the check for negative indices.

`oblivious_kernel` inlines these kernels, and numba's cache does not track that dependency. Delete
`__pycache__` after editing them.
"""

from typing import NamedTuple

import numpy as np

from permsel._utils.jit import jit_kernel

KIND_CATEGORY, KIND_GREATER, KIND_EQUALS = range(3)
EMPTY_BUCKET = np.uint64(2**64 - 1)  # the hash that marks an unused bucket
_HASH_MULTIPLIER = np.uint64(0x4906BA494954CB65)


class CtrTables(NamedTuple):
    """Store the elements and the hash tables of all CTRs in flat arrays.

    A hash table has a power of two of buckets. It uses linear probing, starting at the bucket that
    the low bits of the hash select.
    """

    element_starts: np.ndarray  # (n_ctrs + 1,)

    # Of shape (n_ctrs,). Several CTRs may share the same buckets.
    bucket_starts: np.ndarray
    bucket_stops: np.ndarray
    value_starts: np.ndarray

    # Of shape (n_elements,):
    element_inputs: np.ndarray  # indices into `CtrFeatures.inputs`
    element_kinds: np.ndarray
    element_operands: np.ndarray

    # Of shape (n_buckets,):
    bucket_hashes: np.ndarray
    bucket_value_indices: np.ndarray  # relative to the CTR's second value

    values: np.ndarray  # a CTR's first value is for hashes that are not in its table


class CtrSplits(NamedTuple):
    """Store splits, sorted by `ctr`. A row goes right if its CTR is greater than `threshold`."""

    ctr: np.ndarray
    threshold: np.ndarray
    tree: np.ndarray
    bit: np.ndarray  # the bit of the leaf index that the split sets


class AffectedCtrSplits(NamedTuple):
    """Store the splits whose outcome can change if some inputs are replaced."""

    tables: CtrTables
    inputs: np.ndarray
    is_replaced: np.ndarray  # (n_inputs,)
    splits: CtrSplits  # `splits.tree` indexes `trees`
    trees: np.ndarray  # the trees that contain an affected split
    tree_masks: np.ndarray  # for each of `trees`, the bits of its affected splits

    def compute_equivalence_keys(self) -> list[np.ndarray]:
        """Return row keys for each replaced input. Rows with equal keys have equal elements."""
        keys = []
        for input_index in np.flatnonzero(self.is_replaced):
            values = self.inputs[input_index]
            reads_input = self.tables.element_inputs == input_index
            if (self.tables.element_kinds[reads_input] == KIND_GREATER).all():
                thresholds = np.unique(self.tables.element_operands[reads_input])
                keys.append(np.searchsorted(thresholds, values))
            else:
                keys.append(values)
        return keys


class CtrFeatures(NamedTuple):
    """Store a model's splits on categorical columns, and the test rows' values that they read."""

    columns: np.ndarray  # (n_inputs,): the table column of each input
    inputs: np.ndarray  # (n_inputs, n_rows): category hashes, or numeric values without NaN
    n_categories: np.ndarray  # (n_inputs,); 0 for a numeric input
    tables: CtrTables
    splits: CtrSplits

    def select_affected_splits(self, is_replaced: np.ndarray) -> AffectedCtrSplits:
        """Select the splits that depend on an input for which `is_replaced` is True."""
        is_affected_ctr = np.logical_or.reduceat(
            is_replaced[self.tables.element_inputs], self.tables.element_starts[:-1]
        )
        is_affected = is_affected_ctr[self.splits.ctr]
        trees, tree_indices = np.unique(self.splits.tree[is_affected], return_inverse=True)
        splits = CtrSplits(
            ctr=self.splits.ctr[is_affected],
            threshold=self.splits.threshold[is_affected],
            tree=tree_indices,
            bit=self.splits.bit[is_affected],
        )
        return AffectedCtrSplits(
            tables=self.tables,
            inputs=self.inputs,
            is_replaced=is_replaced,
            splits=splits,
            trees=trees,
            tree_masks=np.bincount(tree_indices, weights=splits.bit).astype(np.uint16),
        )

    def set_leaf_bits(self, leaf_indices: np.ndarray) -> None:
        """Set the bits of all CTR splits in `leaf_indices`, an all-zero `(n_trees, n_rows)`."""
        all_splits = self.select_affected_splits(np.ones(len(self.inputs), dtype=bool))
        rows = np.arange(leaf_indices.shape[1], dtype=np.uint32)
        leaf_indices[all_splits.trees] = compute_ctr_bits(all_splits, rows, rows)


@jit_kernel
def compute_ctr_bits(
    affected: AffectedCtrSplits, rows: np.ndarray, source_rows: np.ndarray
) -> np.ndarray:
    """Evaluate the `affected` splits on `rows`, with the replaced inputs from `source_rows`.

    Return the bits that these splits set in the leaf indices, `(len(affected.trees), n_rows)`.
    """
    tables = affected.tables
    inputs = affected.inputs
    splits = affected.splits
    bits = np.zeros((len(affected.trees), len(rows)), np.uint16)
    ctr_values = np.empty(len(rows), np.float32)
    hashes = np.empty(len(rows), np.uint64)
    for split in range(len(splits.ctr)):
        ctr = splits.ctr[split]
        if split == 0 or ctr != splits.ctr[split - 1]:
            hashes[:] = 0
            for element in range(tables.element_starts[ctr], tables.element_starts[ctr + 1]):
                input_index = tables.element_inputs[element]
                _update_hashes(
                    hashes,
                    inputs[input_index],
                    source_rows if affected.is_replaced[input_index] else rows,
                    tables.element_kinds[element],
                    tables.element_operands[element],
                )
            buckets = slice(tables.bucket_starts[ctr], tables.bucket_stops[ctr])
            _look_up_values(
                hashes,
                tables.bucket_hashes[buckets],
                tables.bucket_value_indices[buckets],
                tables.values[tables.value_starts[ctr] :],
                ctr_values,
            )
        tree_bits = bits[splits.tree[split]]
        threshold = splits.threshold[split]
        bit = np.uint16(splits.bit[split])
        for i in range(len(rows)):
            tree_bits[i] |= bit if ctr_values[i] > threshold else np.uint16(0)
    return bits


@jit_kernel
def _update_hashes(
    hashes: np.ndarray, input_values: np.ndarray, rows: np.ndarray, kind: int, operand: float
) -> None:
    """Combine `hashes` with one element of each of `rows`, by CatBoost's hash function."""
    for i in range(len(rows)):
        value = input_values[rows[i]]
        comparison = value > operand if kind == KIND_GREATER else value == operand
        element = np.int64(value) if kind == KIND_CATEGORY else np.int64(comparison)
        hashes[i] = _HASH_MULTIPLIER * (hashes[i] + _HASH_MULTIPLIER * np.uint64(element))


@jit_kernel
def _look_up_values(
    hashes: np.ndarray,
    bucket_hashes: np.ndarray,
    value_indices: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the value of one CTR for each of `hashes` to `out`."""
    bucket_mask = np.uint64(len(bucket_hashes) - 1)
    for i in range(len(hashes)):
        bucket = hashes[i] & bucket_mask
        while bucket_hashes[bucket] != hashes[i] and bucket_hashes[bucket] != EMPTY_BUCKET:
            bucket = (bucket + np.uint64(1)) & bucket_mask
        out[i] = values[0 if bucket_hashes[bucket] == EMPTY_BUCKET else 1 + value_indices[bucket]]
