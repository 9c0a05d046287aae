"""Predict a routed block of rows for every value of a feature, in one traversal of the forest.

`kernel` defines blocks, masks and topmost splits. Its `route_block` must have processed the block.

**Bins.** A feature has a range of *ordered* bins, which are the intervals of a numeric column,
followed by *unordered* bins. An unordered bin is NaN, a category, or a value pattern of a feature
group. One traversal handles up to 64 unordered bins, as the bits of a mask. Conditions are
evaluated on one representative row of each.

**Traversal.** `_traverse_feature` starts at the topmost splits on the feature. It carries a mask of
rows and a set of bins to each node:

- At a split on another feature, the rows are partitioned, and all bins go to both children.
- At a split on this feature, the bins are partitioned, and all rows go to both children.

So each leaf is reached with some rows, and with the bins that would send these rows there.

**Difference array.** If a row reaches a leaf with the bins `[start, stop)`, its prediction for
these bins changes by the leaf's value minus that of its baseline leaf in the same tree. The change
is added to `differences[start]` and subtracted from `differences[stop]`. The cumulative sum of
`differences` over the bins is then the change of each row's prediction for each bin. For example,
the changes +2 on `[0, 2)` and +5 on `[1, 3)` give the differences `[2, 5, -2, -5]`, whose
cumulative sum is `[2, 7, 5, 0]`. Leaf values are on a grid that makes all these sums exact.

`emit_intervals` converts the difference array to intervals of bins, for exact importance.
`predict_replaced_block` looks up the bins of sampled source rows in it.
"""

from typing import NamedTuple

import numpy as np

from permsel._predictors.trees.binning import ColumnBins
from permsel._predictors.trees.kernel import (
    CONDITION,
    FEATURE,
    LEFT,
    MAX_NODES_WITHOUT_PREFETCH,
    N_BIT_LANES,
    N_NODE_FIELDS,
    OUTPUT,
    PREFETCH_DISTANCE,
    TREE,
    PackedForest,
    RowBlockWorkspace,
    evaluate_conditions,
    make_low_bits_mask,
)
from permsel._utils.jit import find_lowest_bit, jit_kernel, prefetch_element

# The fields of a task, which describes one traversal.
N_TASK_FIELDS = 4
TASK_FEATURE, TASK_FIRST_BIN, TASK_N_ORDERED, TASK_N_UNORDERED = range(N_TASK_FIELDS)

# The fields of a queue entry: a node, a mask of rows, the range of ordered bins, and a mask of
# unordered bins.
N_QUEUE_FIELDS = 5
_NODE, _ROWS, _START, _STOP, _UNORDERED = range(N_QUEUE_FIELDS)

_NO_FEATURE = -1


class FeatureBinDistribution(NamedTuple):
    """Hold the distribution of the source rows over the bins of each feature.

    A feature has one task, or several if it has more than 64 unordered bins.
    """

    tasks: np.ndarray  # (n_tasks, N_TASK_FIELDS); `TASK_FIRST_BIN` indexes the other two arrays
    bin_probability: np.ndarray
    representative_rows: np.ndarray


class PredictionIntervalBuffer(NamedTuple):
    """Hold intervals of bins on which a row's prediction is constant and differs from baseline."""

    features: np.ndarray  # (capacity,)
    lanes: np.ndarray  # (capacity,)
    probabilities: np.ndarray  # (capacity,): the total probability of the interval's bins
    raw: np.ndarray  # (n_outputs, capacity)


@jit_kernel
def emit_intervals(
    forest: PackedForest,
    bins: ColumnBins,
    workspace: RowBlockWorkspace,
    distribution: FeatureBinDistribution,
    task: int,
    intervals: PredictionIntervalBuffer,
) -> tuple[int, int]:
    """Process the tasks from index `task` on, until `intervals` might overflow.

    Return the index of the first unprocessed task, and the number of intervals written.
    """
    tasks = distribution.tasks
    differences = workspace.differences
    changed_masks = workspace.changed_masks
    baseline_raw = workspace.baseline_raw
    interval_features = intervals.features
    interval_lanes = intervals.lanes
    interval_probabilities = intervals.probabilities
    interval_raw = intervals.raw
    n_outputs = len(baseline_raw) if len(forest.multioutput_flag) else 1

    # Each row's current interval: its change from the baseline, and the probability before it.
    raw_changes = np.zeros((len(baseline_raw), N_BIT_LANES))
    start_probabilities = np.zeros(N_BIT_LANES)
    n_intervals = 0
    while task < len(tasks):
        feature = tasks[task, TASK_FEATURE]
        first_bin = tasks[task, TASK_FIRST_BIN]
        n_ordered = tasks[task, TASK_N_ORDERED]
        n_unordered = tasks[task, TASK_N_UNORDERED]
        n_bins = n_ordered + n_unordered
        if n_intervals + N_BIT_LANES * (n_bins + 1) > len(interval_probabilities):
            break
        task += 1

        if n_unordered:
            rows = distribution.representative_rows[first_bin + n_ordered : first_bin + n_bins]
            evaluate_conditions(
                forest, bins, feature, rows, workspace.bin_masks, workspace.unordered_left_masks
            )
        unordered_mask = make_low_bits_mask(n_unordered)
        _traverse_feature(forest, workspace, feature, feature, first_bin, n_ordered, unordered_mask)

        # Sweep over the bins, and reset the difference array on the way.
        cumulative_probability = 0.0
        first_interval = n_intervals
        for b in range(n_bins + 1):
            remaining_rows = changed_masks[b]
            changed_masks[b] = 0
            while remaining_rows:
                lane = find_lowest_bit(remaining_rows)
                remaining_rows &= remaining_rows - 1
                # The row's interval ends here. To avoid a branch, it is always written, and kept
                # only if its prediction differs from the baseline.
                i = np.uintp(n_intervals)
                interval_lanes[i] = lane
                interval_probabilities[i] = cumulative_probability - start_probabilities[lane]
                start_probabilities[lane] = cumulative_probability
                is_changed = False
                for k in range(n_outputs):
                    is_changed |= raw_changes[k, lane] != 0
                    interval_raw[k, i] = baseline_raw[k, lane] + raw_changes[k, lane]
                    raw_changes[k, lane] += differences[b, k, lane]
                    differences[b, k, lane] = 0
                n_intervals += is_changed
            if b < n_bins:
                cumulative_probability += distribution.bin_probability[first_bin + b]
        interval_features[first_interval:n_intervals] = feature
    return task, n_intervals


@jit_kernel
def predict_replaced_block(
    forest: PackedForest,
    bins: ColumnBins,
    workspace: RowBlockWorkspace,
    rows: np.ndarray,
    features: np.ndarray,
    source_rows: np.ndarray,
    is_without_nan: np.ndarray,
) -> np.ndarray:
    """Predict the block `rows` with each of `features` in turn taken from its `source_rows`.

    `source_rows` has the shape `(n_features, n_repeats, n_rows)`, and the result has a leading
    output axis in addition. `is_without_nan` has one entry per binned column. This function does
    not reset `workspace.changed_masks`, so `emit_intervals` cannot reuse the workspace.
    """
    raw = np.empty((len(workspace.baseline_raw), *source_rows.shape))
    baseline_raw = workspace.baseline_raw
    differences = workspace.differences
    for i in range(len(features)):
        feature = features[i]
        entry = forest.column_starts[feature]
        column = forest.columns[entry]
        first_bin = bins.bin_starts[column]
        n_bins = bins.bin_starts[column + 1] - first_bin
        is_single_column = forest.column_starts[feature + 1] == entry + 1
        is_numeric = bins.categorical_starts[column + 1] == bins.categorical_starts[column]

        if _has_shared_sources(source_rows[i]):
            _predict_shared_sources(forest, bins, workspace, feature, source_rows[i], raw[:, i])
            continue

        if is_single_column and is_numeric and n_bins < len(differences):
            # One traversal serves all repeats. NaN is the only unordered bin, and the lowest bit
            # of a numeric condition says whether it goes left.
            for condition in range(2 * first_bin, 2 * (first_bin + n_bins)):
                workspace.unordered_left_masks[condition] = condition & 1
            nan_mask = np.int64(is_without_nan[column] == 0)
            _traverse_feature(forest, workspace, feature, feature, first_bin, n_bins - 1, nan_mask)

            flat_differences = differences.reshape(len(differences), -1)
            n_values_per_bin = len(raw) * N_BIT_LANES
            for b in range(1, n_bins):  # the cumulative sum, in place
                current = flat_differences[b]
                previous = flat_differences[b - 1]
                for j in range(n_values_per_bin):
                    current[j] += previous[j]
            for repeat in range(source_rows.shape[1]):
                for lane in range(len(rows)):
                    source_row = np.uintp(source_rows[i, repeat, lane])
                    source_bin = np.uintp(bins.row_bins[column, source_row])
                    for k in range(len(raw)):
                        change = differences[source_bin, k, lane]
                        raw[k, i, repeat, lane] = baseline_raw[k, lane] + change
            flat_differences[: n_bins + 1] = 0
            continue

        # Each repeat takes one traversal with a single bin. The conditions on the feature are
        # evaluated on the source rows, so its splits partition the rows like all other splits.
        for repeat in range(source_rows.shape[1]):
            repeat_sources = source_rows[i, repeat]
            evaluate_conditions(
                forest, bins, feature, repeat_sources, workspace.bin_masks, workspace.left_masks
            )
            # The casts keep numba from compiling another specialization for literal arguments.
            _traverse_feature(
                forest,
                workspace,
                feature,
                np.intp(_NO_FEATURE),
                np.intp(0),
                np.intp(1),
                np.int64(0),
            )
            for lane in range(len(rows)):
                for k in range(len(raw)):
                    raw[k, i, repeat, lane] = baseline_raw[k, lane] + differences[0, k, lane]
                    differences[0, k, lane] = 0
                    differences[1, k, lane] = 0
        # Restore the baseline masks.
        evaluate_conditions(forest, bins, feature, rows, workspace.bin_masks, workspace.left_masks)
    return raw


@jit_kernel
def _has_shared_sources(source_rows: np.ndarray) -> bool:
    """Return whether there are at most 64 repeats, in each of which all rows have one source."""
    for repeat_sources in source_rows:
        for source_row in repeat_sources:
            if source_row != repeat_sources[0]:
                return False
    return len(source_rows) <= N_BIT_LANES


@jit_kernel
def _predict_shared_sources(
    forest: PackedForest,
    bins: ColumnBins,
    workspace: RowBlockWorkspace,
    feature: int,
    source_rows: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Fill `raw` in one traversal, with each repeat as an unordered bin, as for a curve's grid."""
    differences = workspace.differences
    n_repeats, n_rows = source_rows.shape
    left_masks = workspace.unordered_left_masks
    evaluate_conditions(
        forest, bins, feature, source_rows[:, 0].copy(), workspace.bin_masks, left_masks
    )
    repeat_mask = make_low_bits_mask(n_repeats)
    _traverse_feature(forest, workspace, feature, feature, np.intp(0), np.intp(0), repeat_mask)
    for repeat in range(n_repeats):
        for k in range(len(raw)):
            for lane in range(n_rows):
                change = differences[repeat, k, lane]
                raw[k, repeat, lane] = workspace.baseline_raw[k, lane] + change
                differences[repeat + 1, k, lane] += change
    differences[: n_repeats + 1] = 0


@jit_kernel
def _traverse_feature(
    forest: PackedForest,
    workspace: RowBlockWorkspace,
    feature: int,
    binned_feature: int,
    first_bin: int,
    n_ordered: int,
    unordered_mask: int,
) -> None:
    """Fill `differences` and `changed_masks`, starting at the topmost splits on `feature`.

    Splits on `binned_feature`, which is `feature` or `_NO_FEATURE`, partition the bins. All other
    splits partition the rows. `first_bin` is the global index of the first ordered bin.
    """
    nodes = forest.nodes
    leaf_values = forest.leaf_values
    queue = workspace.queue
    node_masks = workspace.node_masks
    left_masks = workspace.left_masks
    unordered_left_masks = workspace.unordered_left_masks
    baseline_leaves = workspace.baseline_leaves
    differences = workspace.differences
    changed_masks = workspace.changed_masks
    uses_prefetch = len(nodes) > MAX_NODES_WITHOUT_PREFETCH

    # The pending splits are `queue[head:tail]`. The leaves grow from the end of the array towards
    # the front, and are `queue[free_leaf_entry + 1:]`.
    head = 0
    tail = 0
    free_leaf_entry = len(queue) - 1
    node = workspace.first_topmost[feature]
    while node >= 0:
        queue[tail, _NODE] = node
        queue[tail, _ROWS] = node_masks[node]
        queue[tail, _START] = 0
        queue[tail, _STOP] = n_ordered
        queue[tail, _UNORDERED] = unordered_mask
        tail += 1
        node = workspace.next_topmost[node]

    # Phase 1: find the leaves. Branches would be mispredicted here, so the loop selects with
    # masks that have either all bits set or none.
    while head < tail:
        node = np.uintp(queue[head, _NODE])
        row_mask = queue[head, _ROWS]
        start = queue[head, _START]
        stop = queue[head, _STOP]
        bin_mask = queue[head, _UNORDERED]
        head += 1
        if uses_prefetch:
            # Prefetching a node's children reads the node, so it is prefetched twice as early.
            distant_node = queue[min(head + 2 * PREFETCH_DISTANCE, tail - 1), _NODE]
            prefetch_element(nodes, N_NODE_FIELDS * distant_node)
            upcoming_node = np.uintp(queue[min(head + PREFETCH_DISTANCE, tail - 1), _NODE])
            prefetch_element(left_masks, nodes[upcoming_node, CONDITION])
            for side in range(2):
                prefetch_element(nodes, N_NODE_FIELDS * nodes[upcoming_node, LEFT + side])
                prefetch_element(node_masks, nodes[upcoming_node, LEFT + side])

        condition = np.uintp(nodes[node, CONDITION])
        splits_bins = -np.int64(nodes[node, FEATURE] == binned_feature)
        first_right_bin = (nodes[node, CONDITION] >> 1) - first_bin
        left_rows = left_masks[condition]
        # Without unordered bins the value is irrelevant, and reading entry 0 avoids a cache miss.
        left_bins = unordered_left_masks[condition if unordered_mask else np.uintp(0)]
        for side in range(2):
            child = np.uintp(nodes[node, LEFT + side])
            is_right = -np.int64(side)
            child_row_mask = row_mask & ((left_rows ^ is_right) | splits_bins)
            child_bin_mask = bin_mask & ((left_bins ^ is_right) | ~splits_bins)
            child_start = max(start, first_right_bin & splits_bins & is_right)
            child_stop = min(stop, first_right_bin) if splits_bins & ~is_right else stop
            is_leaf = nodes[child, LEFT] < 0
            # A row's baseline leaf does not change its prediction.
            child_row_mask &= ~(node_masks[child] & -np.int64(is_leaf))

            # The entry is always written, and kept only if it has both a row and a bin.
            entry = np.uintp(tail + (free_leaf_entry - tail) * is_leaf)
            queue[entry, _NODE] = child
            queue[entry, _ROWS] = child_row_mask
            queue[entry, _START] = child_start
            queue[entry, _STOP] = child_stop
            queue[entry, _UNORDERED] = child_bin_mask
            is_kept = (child_row_mask != 0) & ((child_start < child_stop) | (child_bin_mask != 0))
            tail += is_kept & (not is_leaf)
            free_leaf_entry -= is_kept & is_leaf

    # Phase 2: add the changes at the leaves to the difference array.
    for leaf_entry in range(free_leaf_entry + 1, len(queue)):
        if uses_prefetch:
            upcoming_entry = np.uintp(min(leaf_entry + PREFETCH_DISTANCE, len(queue) - 1))
            prefetch_element(leaf_values, queue[upcoming_entry, _NODE] * leaf_values.shape[1])
            prefetch_element(nodes, N_NODE_FIELDS * queue[upcoming_entry, _NODE])
            lane = find_lowest_bit(queue[upcoming_entry, _ROWS])
            for field in range(_START, _STOP + 1):
                bin_offset = queue[upcoming_entry, field] * differences.shape[1] * N_BIT_LANES
                prefetch_element(differences, bin_offset + lane)

        entry = np.uintp(leaf_entry)
        leaf = np.uintp(queue[entry, _NODE])
        start = queue[entry, _START]
        stop = queue[entry, _STOP]
        bin_mask = queue[entry, _UNORDERED]
        tree = nodes[leaf, TREE]
        first_output = nodes[leaf, OUTPUT]
        while True:  # first the ordered range, then each run of consecutive unordered bins
            if start < stop:
                start_bin = np.uintp(start)
                stop_bin = np.uintp(stop)
                changed_masks[start_bin] |= queue[entry, _ROWS]
                changed_masks[stop_bin] |= queue[entry, _ROWS]
                for k in range(leaf_values.shape[1] if len(forest.multioutput_flag) else 1):
                    remaining_rows = queue[entry, _ROWS]
                    leaf_value = leaf_values[leaf, k]
                    output = np.uintp(first_output + k)
                    while remaining_rows:
                        lane = find_lowest_bit(remaining_rows)
                        remaining_rows &= remaining_rows - 1
                        change = leaf_value - baseline_leaves[np.uintp(tree), k, lane]
                        differences[start_bin, output, lane] += change
                        differences[stop_bin, output, lane] -= change
            if not bin_mask:
                break
            # The carry clears the lowest run of ones, and sets the bit above it, if there is one.
            carried_mask = bin_mask + (bin_mask & -bin_mask)
            start = n_ordered + find_lowest_bit(bin_mask)
            stop = n_ordered + (find_lowest_bit(carried_mask) if carried_mask else N_BIT_LANES)
            bin_mask &= carried_mask
