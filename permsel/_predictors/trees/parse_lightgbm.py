"""Parse LightGBM's text format, which is ten times faster to obtain than `dump_model`."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import Booster

from permsel._data.tables.base import Table
from permsel._metrics.losses import sigmoid, softmax
from permsel._predictors.base import Link, UnsupportedModelError, identity_link
from permsel._predictors.trees.forest import Forest, decode_bitset

_TREE_PATTERN = re.compile(
    r"\nnum_leaves=(.*)\nnum_cat=.*\nsplit_feature=(.*)\nsplit_gain=.*\nthreshold=(.*)\n"
    r"decision_type=(.*)\nleft_child=(.*)\nright_child=(.*)\nleaf_value=(.*)\n"
)
_CATEGORY_BITSETS_PATTERN = re.compile(r"\ncat_boundaries=(.*)\ncat_threshold=(.*)\n")

# `decision_type` has two flags, followed by the type of the missing values.
_CATEGORICAL_FLAG = 1
_DEFAULT_LEFT_FLAG = 2
_MISSING_TYPE_SHIFT = 2
_MISSING_TYPE_NONE = 0
_MISSING_TYPE_ZERO = 1

_LINKS: dict[str, Link] = {
    "cross_entropy_lambda": lambda raw: np.logaddexp(0, raw),
    "gamma": np.exp,
    "multiclass": softmax,
    "poisson": np.exp,
    "tweedie": np.exp,
}


class _TreeFields(NamedTuple):
    """Hold the groups of `_TREE_PATTERN`, each as the space-separated numbers of all trees."""

    num_leaves: str
    split_feature: str
    threshold: str
    decision_type: str
    left_child: str
    right_child: str
    leaf_value: str


def parse_lightgbm_model(model: Any, table: Table) -> Forest:
    """Parse a LightGBM estimator or a native booster."""
    booster = getattr(model, "booster_", model)
    value_mappings = {}
    categorical_columns = table.categorical_dtype_columns
    if categorical_columns:
        fitted_categories = booster.pandas_categorical or []
        if len(fitted_categories) != len(categorical_columns):
            raise UnsupportedModelError(
                f"X has {len(categorical_columns)} categorical columns, but the model was fitted "
                f"with {len(fitted_categories)}"
            )
        value_mappings = {
            column: pd.Index(categories)
            for column, categories in zip(categorical_columns, fitted_categories, strict=True)
        }
    if any(name.startswith("pred_early_stop") for name in booster.params):
        raise UnsupportedModelError("with pred_early_stop, the model may skip trees")

    forest = parse_booster(booster, value_mappings)
    forest.casts_to_float32 = table.dtype_kind in ("i", "u")
    return forest


def parse_booster(booster: Booster, value_mappings: Mapping[int, pd.Index]) -> Forest:
    """Parse the trees of `booster` up to its best iteration, as its `predict` does.

    `value_mappings` holds the categories from `fit` of each categorical column.
    """
    if booster.params.get("linear_tree") or booster.params.get("linear_trees"):
        raise UnsupportedModelError("with linear_tree=True, the leaves hold linear models")
    text = booster.model_to_string()
    header = text[: text.index("\nTree=")]
    fields = _TreeFields(*map(" ".join, zip(*_TREE_PATTERN.findall(text), strict=True)))

    # The nodes of each tree are laid out as all its splits, followed by all its leaves.
    n_leaves = _parse_numbers(fields.num_leaves, np.intp)
    n_splits = n_leaves - 1
    n_trees = len(n_leaves)
    run_lengths = np.column_stack([n_splits, n_leaves]).ravel()
    is_split = np.repeat(np.tile([True, False], n_trees), run_lengths)
    first_leaf = np.repeat(n_splits, n_splits)

    def scatter_to_nodes(values: np.ndarray, mask: np.ndarray = is_split) -> np.ndarray:
        node_values = np.full(len(mask), -1).astype(values.dtype)
        node_values[mask] = values
        return node_values

    def parse_children(numbers: str) -> np.ndarray:
        children = _parse_numbers(numbers, np.intp)  # leaf i is written as ~i
        return scatter_to_nodes(np.where(children < 0, ~children + first_leaf, children))

    threshold = _parse_numbers(fields.threshold, np.float64)
    decision_type = _parse_numbers(fields.decision_type, np.intp)
    is_categorical = (decision_type & _CATEGORICAL_FLAG) > 0
    is_default_left = (decision_type & _DEFAULT_LEFT_FLAG) > 0
    missing_type = decision_type >> _MISSING_TYPE_SHIFT
    # A split that had no missing values during training treats NaN as 0.
    nan_goes_left = np.where(missing_type == _MISSING_TYPE_NONE, threshold >= 0, is_default_left)
    is_zero_missing = (missing_type[~is_categorical] == _MISSING_TYPE_ZERO).any()

    left_categories = {}
    if is_categorical.any():  # the bitsets are stored in the order of their splits
        categorical_nodes = np.flatnonzero(is_split)[is_categorical].tolist()
        left_categories = dict(zip(categorical_nodes, _parse_category_sets(text), strict=True))

    n_outputs = int(_get_header_value(header, "num_tree_per_iteration"))
    leaf_values = _parse_numbers(fields.leaf_value, np.float64)
    if "\naverage_output" in header:
        leaf_values = leaf_values / (n_trees // n_outputs)

    return Forest(
        tree_sizes=n_splits + n_leaves,
        tree_outputs=np.arange(n_trees) % n_outputs,
        column=scatter_to_nodes(_parse_numbers(fields.split_feature, np.intp)),
        threshold=scatter_to_nodes(threshold),
        left_child=parse_children(fields.left_child),
        right_child=parse_children(fields.right_child),
        missing_goes_left=scatter_to_nodes(nan_goes_left & ~is_categorical),
        value=scatter_to_nodes(leaf_values, mask=~is_split)[:, None],
        base=np.zeros(n_outputs),
        link=_parse_link(_get_header_value(header, "objective")),
        left_categories=left_categories,
        value_mappings=value_mappings,
        missing_value=0.0 if is_zero_missing else np.nan,
        missing_value_applies_to_categories=False,
    )


def _parse_numbers(numbers: str, dtype: type) -> np.ndarray:
    return np.fromstring(numbers.strip(), dtype=dtype, sep=" ")


def _get_header_value(header: str, key: str) -> str:
    """Return the text after `key=` in `header`, or an empty string if there is no such line."""
    return header.partition(f"\n{key}=")[2].partition("\n")[0]


def _parse_category_sets(text: str) -> list[np.ndarray]:
    """List the categories that go left at each categorical split.

    The bitsets of all trees are concatenated and decoded in one call.
    """
    boundary_lines, word_lines = zip(*_CATEGORY_BITSETS_PATTERN.findall(text), strict=True)
    word_counts = [np.diff(_parse_numbers(line, np.intp)) for line in boundary_lines]
    bit_counts = 32 * np.concatenate(word_counts)
    bit_stops = np.cumsum(bit_counts)
    set_bits = decode_bitset(_parse_numbers(" ".join(word_lines), np.int64))
    bitset_indices = bit_stops.searchsorted(set_bits, side="right")
    categories = set_bits - (bit_stops - bit_counts)[bitset_indices]
    bounds = bitset_indices.searchsorted(np.arange(len(bit_counts) + 1))
    return [categories[start:stop] for start, stop in pairwise(bounds.tolist())]


def _parse_link(objective: str) -> Link:
    """Return the link for an objective line such as "binary sigmoid:1"."""
    name, _, options = objective.partition(" ")
    if name in ("binary", "multiclassova", "cross_entropy"):
        slope = float(options.partition("sigmoid:")[2] or 1)
        if slope == 1:
            return sigmoid
        return lambda raw: sigmoid(slope * raw)
    if "sqrt" in options:
        return lambda raw: raw * np.abs(raw)
    return _LINKS.get(name, identity_link)
