"""Represent the tree ensembles of all libraries in a common format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from permsel._data.tables.calendar import CalendarColumns
from permsel._data.tables.encoding import ValueMappings
from permsel._predictors.base import Link, UnsupportedModelError
from permsel._predictors.trees.ctr import CtrFeatures

# float64 has 53 significant bits. The other 3 are headroom for differences of sums of leaves.
_GRID_BITS = 50
_TREE_AND_NODE_FIELDS = (
    "tree_sizes",
    "tree_outputs",
    "column",
    "threshold",
    "left_child",
    "right_child",
    "missing_goes_left",
    "value",
)


@dataclass(kw_only=True)
class Forest:
    """Store the nodes of all trees in flat arrays, tree after tree, with each tree's root first.

    A row goes left at a numeric split if its value is at most `threshold`, and at a categorical
    split if its value is in `left_categories`. A missing value goes left if `missing_goes_left`.
    The raw prediction is `base` plus the values of the leaves that the row reaches.
    """

    # Of shape (n_trees,):
    tree_sizes: np.ndarray  # the number of nodes
    tree_outputs: np.ndarray  # the first raw output that the tree's leaves add to

    # Of shape (n_nodes,):
    column: np.ndarray
    threshold: np.ndarray
    left_child: np.ndarray  # relative to the tree's root; negative at a leaf
    right_child: np.ndarray
    missing_goes_left: np.ndarray

    value: np.ndarray  # (n_nodes, n_outputs_per_leaf); ignored at splits
    base: np.ndarray  # (n_outputs,)
    link: Link
    left_categories: dict[int, np.ndarray] = field(default_factory=dict)  # keyed by node index
    degrees_of_freedom: np.ndarray | None = None  # per table column and output, if known

    # How the model converts its input:
    value_mappings: ValueMappings = field(default_factory=dict)
    calendar_columns: CalendarColumns | None = None  # numbered after the table's columns
    casts_to_float32: bool = False
    missing_value: float = np.nan  # treated as missing, in addition to NaN
    missing_value_applies_to_categories: bool = True


class ObliviousForest(NamedTuple):
    """Store oblivious (symmetric) trees, in which all nodes at one depth have the same split.

    Each split corresponds to one bit of the leaf index, which is set if the row goes right. The
    input is cast to float32, and all splits on a column send NaN to the same side.
    """

    depths: np.ndarray  # (n_trees,)

    # Of shape (n_numeric_splits,):
    tree: np.ndarray
    bit: np.ndarray  # a power of two
    column: np.ndarray
    threshold: np.ndarray
    missing_goes_left: np.ndarray

    ctr_features: CtrFeatures | None  # the splits that involve categorical columns
    value: np.ndarray  # (n_leaves, n_outputs), tree after tree
    base: np.ndarray  # (n_outputs,)
    link: Link

    def to_split_forest(self) -> Forest:
        """Return a `Forest` with one node per numeric split, which is valid only for binning."""
        placeholder = np.zeros(len(self.column), dtype=np.intp)
        return Forest(
            tree_sizes=placeholder,
            tree_outputs=placeholder,
            column=self.column,
            threshold=self.threshold,
            left_child=placeholder,
            right_child=placeholder,
            missing_goes_left=self.missing_goes_left,
            value=self.value,
            base=self.base,
            link=self.link,
            casts_to_float32=True,
        )


def concatenate_trees(forests: Sequence[Forest]) -> Forest:
    """Return the first of `forests`, with the trees of all of them."""
    node_offsets = compute_start_offsets(np.array([len(forest.column) for forest in forests]))
    left_categories = {
        node + offset: categories
        for forest, offset in zip(forests, node_offsets.tolist(), strict=True)
        for node, categories in forest.left_categories.items()
    }
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(forest, name) for forest in forests])
        for name in _TREE_AND_NODE_FIELDS
    }
    return replace(forests[0], left_categories=left_categories, **arrays)


def stack_output_forests(forests: Sequence[Forest]) -> Forest:
    """Combine one forest for each column of y into a single multi-output forest."""
    # Strings are compared because NaN is not equal to itself.
    input_conversions = {(forest.casts_to_float32, str(forest.missing_value)) for forest in forests}
    if len(input_conversions) > 1:
        raise UnsupportedModelError(
            "the models of the outputs differ in input precision or missing-value marker"
        )

    links = [forest.link for forest in forests]
    raw_output_counts = [len(forest.base) for forest in forests]
    link: Link = partial(_apply_output_links, links, raw_output_counts)
    if max(raw_output_counts) == 1 and len(set(links)) == 1:
        link = links[0]

    output_offsets = compute_start_offsets(np.array(raw_output_counts))
    shifted_forests = [
        replace(forest, tree_outputs=forest.tree_outputs + offset)
        for forest, offset in zip(forests, output_offsets, strict=True)
    ]
    known_df = [df for forest in forests if (df := forest.degrees_of_freedom) is not None]
    return replace(
        concatenate_trees(shifted_forests),
        base=np.concatenate([forest.base for forest in forests]),
        link=link,
        degrees_of_freedom=np.max(known_df, axis=0) if known_df else None,
    )


def _apply_output_links(
    links: list[Link], raw_output_counts: list[int], raw: np.ndarray
) -> np.ndarray:
    """Apply each forest's link to its rows of `raw`.

    The result has the layout of `_metrics.responses`: each column of y is padded with zeros to the
    largest number of classes.
    """
    max_count = max(raw_output_counts)
    responses = np.zeros((len(links), max_count, *raw.shape[1:]))
    raw_by_forest = np.split(raw, np.cumsum(raw_output_counts[:-1], dtype=np.intp))
    for link, forest_raw, padded in zip(links, raw_by_forest, responses, strict=True):
        response = link(forest_raw)
        if len(response) == 1 and max_count > 1:  # a binary output among multiclass outputs
            response = np.concatenate([1 - response, response])
        padded[: len(response)] = response
    return responses.reshape(-1, *raw.shape[1:])


def compute_grid_spacing(max_abs_sums: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return for each output the spacing of a grid on which its sums are exact in any order.

    `max_abs_sums` bounds the magnitude of a sum of leaves. With exact sums, predictions that should
    tie do tie, and a prediction that a feature does not affect stays bit-identical.
    """
    _, exponents = np.frexp(max_abs_sums + np.abs(base))
    return np.ldexp(1.0, exponents - _GRID_BITS)


def round_to_grid(values: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return np.round(values / spacing) * spacing


def decode_bitset(words: np.ndarray) -> np.ndarray:
    """Return the indices of the set bits in a bitset of 32-bit `words`."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def compute_start_offsets(sizes: np.ndarray) -> np.ndarray:
    """Return the start of each of several consecutive segments, from their `sizes` on axis 0."""
    return np.cumsum(sizes, axis=0) - sizes
