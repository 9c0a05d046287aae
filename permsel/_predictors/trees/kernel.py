"""Route blocks of 64 rows through a forest, with one bit per row.

A *block* has up to 64 rows. Row i of a block is bit i, or *lane* i, of an int64. So a set of rows
is a *mask*, and one AND sends all rows of a block through a split. `route_block` has two steps:

1. For each condition (see `binning`), compute the mask of the rows that go left.
2. Traverse all trees breadth-first. The mask of a left child is its parent's mask AND the
   condition's, and that of a right child is its parent's mask AND NOT the condition's.

This yields the baseline prediction of each row. It also leaves the state in the workspace from
which `replacement_kernel` computes the predictions for other values of a feature.

Each node is a row of four int32 fields in `PackedForest.nodes`:

| field | at a split                       | at a leaf                              |
|-------|----------------------------------|----------------------------------------|
| 0     | `FEATURE`, among the used ones   | unused                                 |
| 1     | `CONDITION`                      | `TREE`, the index of its tree          |
| 2     | `LEFT`, the left child's index   | `LEFT`, which is -1                    |
| 3     | `RIGHT`, the right child's index | `OUTPUT`, the first output it adds to  |

A split is *topmost* if none of its ancestors splits on the same feature. A row's path can depend on
a feature only from a topmost split on.

In inner loops, indices are cast to `np.uintp`, for which numba omits the check for negative ones.

`replacement_kernel` inlines code and constants of this module, and numba's cache does not track
that dependency. Delete `__pycache__` after editing them.
"""

from typing import NamedTuple

import numpy as np

from permsel._predictors.trees.binning import ColumnBins
from permsel._utils.jit import find_lowest_bit, jit_kernel, prefetch_element

N_BIT_LANES = 64

N_NODE_FIELDS = 4
FEATURE, CONDITION, LEFT, RIGHT = range(N_NODE_FIELDS)
TREE = CONDITION
OUTPUT = RIGHT

# In a larger forest nearly every read of a node is a cache miss, so queued nodes are prefetched.
MAX_NODES_WITHOUT_PREFETCH = 50_000
PREFETCH_DISTANCE = 24  # in queue entries


class PackedForest(NamedTuple):
    """Hold a forest in the layout that the kernels read."""

    nodes: np.ndarray  # (n_nodes, N_NODE_FIELDS)
    leaf_values: np.ndarray  # (n_nodes, n_outputs_per_leaf), rounded by `round_to_grid`
    is_topmost: np.ndarray  # (n_nodes,)
    roots: np.ndarray  # (n_trees,)
    base: np.ndarray  # (n_outputs,)
    # The binned columns of feature f are `columns[column_starts[f] : column_starts[f + 1]]`.
    column_starts: np.ndarray
    columns: np.ndarray
    # Empty if there is one output. The length of a tuple is a compile-time constant, so numba then
    # removes the loops over the outputs, which saves a quarter of the run time.
    multioutput_flag: tuple[bool, ...]


class RowBlockWorkspace(NamedTuple):
    """Hold one thread's preallocated arrays for processing a block."""

    bin_masks: np.ndarray  # scratch space: the rows in each bin of one column

    # Filled by `route_block`:
    left_masks: np.ndarray  # (n_conditions,): the rows that go left
    node_masks: np.ndarray  # (n_nodes,): the rows that reach each node
    visited_nodes: np.ndarray  # the nodes with a nonzero mask, terminated by -1
    # For each feature, a linked list of its visited topmost splits, terminated by -1.
    first_topmost: np.ndarray  # (n_features,)
    next_topmost: np.ndarray  # (n_nodes,)
    baseline_leaves: np.ndarray  # (n_trees, n_outputs_per_leaf, N_BIT_LANES): the leaf values
    baseline_raw: np.ndarray  # (n_outputs, N_BIT_LANES)

    # Used by `replacement_kernel`. The last two must be zero before each traversal.
    unordered_left_masks: np.ndarray  # (n_conditions,): the unordered bins that go left
    queue: np.ndarray  # (n_nodes + 2, N_QUEUE_FIELDS)
    differences: np.ndarray  # (n_bins + 1, n_outputs, N_BIT_LANES)
    changed_masks: np.ndarray  # (n_bins + 1,): the rows whose `differences` may be nonzero


@jit_kernel
def find_topmost_splits(nodes: np.ndarray, roots: np.ndarray, n_features: int) -> np.ndarray:
    """Compute `PackedForest.is_topmost` by a depth-first traversal."""
    is_topmost = np.zeros(len(nodes), dtype=np.bool_)
    n_ancestor_splits = np.zeros(n_features, dtype=np.intp)
    stack = np.empty(2 * len(nodes) + 1, dtype=np.intp)
    for root in roots:
        stack[0] = root
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            if node < 0:  # both subtrees of the split ~node are complete
                n_ancestor_splits[nodes[~node, FEATURE]] -= 1
            elif nodes[node, LEFT] >= 0:
                feature = nodes[node, FEATURE]
                is_topmost[node] = n_ancestor_splits[feature] == 0
                n_ancestor_splits[feature] += 1
                stack[stack_size] = ~node
                stack[stack_size + 1] = nodes[node, LEFT]
                stack[stack_size + 2] = nodes[node, RIGHT]
                stack_size += 3
    return is_topmost


@jit_kernel
def route_block(
    forest: PackedForest, bins: ColumnBins, workspace: RowBlockWorkspace, rows: np.ndarray
) -> None:
    """Send up to 64 `rows` through all trees, and store the result in `workspace`."""
    nodes = forest.nodes
    leaf_values = forest.leaf_values
    left_masks = workspace.left_masks
    node_masks = workspace.node_masks
    visited_nodes = workspace.visited_nodes
    baseline_leaves = workspace.baseline_leaves
    baseline_raw = workspace.baseline_raw

    for feature in range(len(workspace.first_topmost)):
        evaluate_conditions(forest, bins, feature, rows, workspace.bin_masks, left_masks)
        workspace.first_topmost[feature] = -1
    for node in visited_nodes:  # of the previous block
        if node < 0:
            break
        node_masks[node] = 0
    for k in range(len(baseline_raw)):
        for lane in range(N_BIT_LANES):
            baseline_raw[k, lane] = forest.base[k]

    # `visited_nodes[head:tail]` is the queue of the breadth-first traversal.
    head = 0
    tail = 0
    for root in forest.roots:
        visited_nodes[tail] = root
        node_masks[root] = make_low_bits_mask(len(rows))
        tail += 1
    while head < tail:
        if len(nodes) > MAX_NODES_WITHOUT_PREFETCH:
            upcoming_node = visited_nodes[min(head + PREFETCH_DISTANCE, tail - 1)]
            prefetch_element(nodes, N_NODE_FIELDS * upcoming_node)
            prefetch_element(leaf_values, upcoming_node * leaf_values.shape[1])
        node = np.uintp(visited_nodes[head])
        head += 1
        row_mask = node_masks[node]
        left = nodes[node, LEFT]
        right = nodes[node, RIGHT]

        if left < 0:
            tree = nodes[node, TREE]
            output = nodes[node, OUTPUT]
            for k in range(leaf_values.shape[1]):
                remaining_rows = node_masks[node]
                leaf_value = leaf_values[node, k]
                while remaining_rows:
                    lane = find_lowest_bit(remaining_rows)
                    remaining_rows &= remaining_rows - 1
                    baseline_leaves[np.uintp(tree), k, lane] = leaf_value
                    baseline_raw[np.uintp(output + k), lane] += leaf_value
            continue

        # To avoid a branch, each child is always written, and kept only if a row reaches it.
        goes_left = left_masks[np.uintp(nodes[node, CONDITION])]
        node_masks[np.uintp(left)] = row_mask & goes_left
        visited_nodes[np.uintp(tail)] = left
        tail += (row_mask & goes_left) != 0
        node_masks[np.uintp(right)] = row_mask & ~goes_left
        visited_nodes[np.uintp(tail)] = right
        tail += (row_mask & ~goes_left) != 0
        if forest.is_topmost[node]:
            workspace.next_topmost[node] = workspace.first_topmost[nodes[node, FEATURE]]
            workspace.first_topmost[nodes[node, FEATURE]] = node
    visited_nodes[tail] = -1


@jit_kernel
def evaluate_conditions(
    forest: PackedForest,
    bins: ColumnBins,
    feature: int,
    rows: np.ndarray,
    bin_masks: np.ndarray,
    left_masks: np.ndarray,
) -> None:
    """Set `left_masks` of each condition on `feature` to the mask of the `rows` that go left."""
    row_bins = bins.row_bins
    bin_starts = bins.bin_starts
    categorical_starts = bins.categorical_starts
    left_bin_starts = bins.left_bin_starts
    left_bins = bins.left_bins
    for entry in range(forest.column_starts[feature], forest.column_starts[feature + 1]):
        column = forest.columns[entry]
        first_bin = bin_starts[column]
        n_bins = bin_starts[column + 1] - first_bin
        for b in range(n_bins):
            bin_masks[b] = 0
        for lane in range(len(rows)):
            bin_masks[row_bins[column, rows[lane]]] |= np.int64(1) << lane

        rows_below = np.int64(0)
        nan_rows = bin_masks[n_bins - 1]
        for b in range(n_bins):
            left_masks[2 * (first_bin + b)] = rows_below
            left_masks[2 * (first_bin + b) + 1] = rows_below | nan_rows
            rows_below |= bin_masks[b]

        for condition in range(categorical_starts[column], categorical_starts[column + 1]):
            left_rows = np.int64(0)
            for i in range(left_bin_starts[condition], left_bin_starts[condition + 1]):
                left_rows |= bin_masks[left_bins[i]]
            left_masks[2 * bin_starts[-1] + condition] = left_rows


@jit_kernel
def make_low_bits_mask(n_bits: int) -> np.int64:
    return np.int64(-1) if n_bits == N_BIT_LANES else ~(np.int64(-1) << n_bits)
