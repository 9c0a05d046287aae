"""Express both components of the default model as trees on the table's values."""

from dataclasses import replace

import lightgbm
import numpy as np

from permsel._predictors.base import identity_link
from permsel._predictors.trees.forest import Forest
from permsel._predictors.trees.parse_lightgbm import parse_booster
from permsel._training.default.additive import AdditiveModel
from permsel._training.default.binning import Bins


def convert_booster(booster: lightgbm.Booster, bins: Bins) -> Forest:
    """Parse a booster that was trained on the codes of `bins`, and map its splits to values."""
    forest = parse_booster(booster, {})
    columns = forest.column.clip(0)  # it is -1 at leaves
    first_bins = bins.bin_starts[columns]
    last_codes = bins.bin_starts[columns + 1] - first_bins - 2
    codes = (np.floor(forest.threshold) + bins.zero_codes[columns]).clip(0, last_codes)
    return replace(
        forest,
        column=bins.columns[columns],
        threshold=_get_thresholds(bins)[first_bins + codes.astype(np.intp)],
        left_categories={
            node: bins.max_values[first_bins[node] + left_codes]
            for node, left_codes in forest.left_categories.items()
        },
    )


def convert_additive_model(model: AdditiveModel) -> Forest:
    """Return one tree for each column and raw output that has an effect.

    Each tree is a chain: a split sends one group of bins to a leaf, and all other rows on to the
    next split. The missing values reach the last leaf.
    """
    bins = model.bins
    column_of_bin = bins.column_of_bin
    missing_bins = bins.bin_starts[1:] - 1
    has_effect = np.logical_or.reduceat(model.effects != 0, bins.bin_starts[:-1], axis=1)

    # An ordered column has one leaf per bin. A categorical column has one per distinct effect.
    has_leaf = has_effect[:, column_of_bin]
    category_groups = {}
    for output, j in np.argwhere(has_effect & bins.is_categorical).tolist():
        categories = np.arange(bins.bin_starts[j], missing_bins[j])
        effects = model.effects[output, categories]
        order = np.argsort(effects, kind="stable")
        has_leaf[output, categories] = False
        for group in np.split(categories[order], 1 + np.flatnonzero(np.diff(effects[order]))):
            has_leaf[output, group[0]] = True
            category_groups[output, group[0]] = bins.max_values[group]

    # A split precedes each leaf but the last of its tree.
    leaf_outputs, leaf_bins = np.nonzero(has_leaf)
    is_last_leaf = np.isnan(bins.max_values[leaf_bins])
    leaf_nodes = np.cumsum(2 - is_last_leaf) - 1
    split_nodes = leaf_nodes[~is_last_leaf] - 1
    tree_sizes = np.diff(leaf_nodes[is_last_leaf], prepend=-1)
    node_bins = np.repeat(leaf_bins, 2 - is_last_leaf)
    node_roots = np.repeat(np.cumsum(tree_sizes) - tree_sizes, tree_sizes)

    left_child = np.full(len(node_bins), -1)
    left_child[split_nodes] = split_nodes + 1 - node_roots[split_nodes]
    is_category_leaf = bins.is_categorical[column_of_bin[leaf_bins]] & ~is_last_leaf
    category_leaves = np.column_stack([leaf_nodes, leaf_outputs, leaf_bins])[is_category_leaf]
    return Forest(
        tree_sizes=tree_sizes,
        tree_outputs=leaf_outputs[is_last_leaf],
        column=bins.columns[column_of_bin[node_bins]],
        threshold=_get_thresholds(bins)[node_bins],
        left_child=left_child,
        right_child=np.where(left_child < 0, -1, left_child + 1),
        missing_goes_left=np.zeros(len(node_bins), dtype=bool),
        value=np.repeat(model.effects[has_leaf], 2 - is_last_leaf)[:, None],
        base=model.intercept,
        link=identity_link,
        left_categories={
            node - 1: category_groups[output, first_bin]
            for node, output, first_bin in category_leaves.tolist()
        },
    )


def _get_thresholds(bins: Bins) -> np.ndarray:
    """Return the upper bound of each bin. The last bin of a column has none."""
    thresholds = bins.max_values.copy()
    thresholds[bins.bin_starts[1:] - 2] = np.inf
    return thresholds
