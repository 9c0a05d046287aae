"""Parse XGBoost's binary JSON format, which is ten times faster to obtain than its text JSON."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import logit

from permsel._data.tables.base import Table
from permsel._metrics.losses import sigmoid, softmax
from permsel._predictors.base import Link, UnsupportedModelError, identity_link
from permsel._predictors.trees import ubjson
from permsel._predictors.trees.forest import Forest, compute_start_offsets

# Maps an objective to its link, and to the function that converts `base_score` to a raw prediction.
_LINKS: dict[str, tuple[Link, Link]] = {
    "binary:logistic": (sigmoid, logit),
    "reg:logistic": (sigmoid, logit),
    "count:poisson": (np.exp, np.log),
    "reg:gamma": (np.exp, np.log),
    "reg:tweedie": (np.exp, np.log),
    "survival:aft": (np.exp, np.log),
    "survival:cox": (np.exp, np.log),
    "multi:softmax": (softmax, identity_link),
    "multi:softprob": (softmax, identity_link),
    "reg:quantileerror": (partial(np.sort, axis=0), identity_link),  # prevents quantile crossing
    "reg:normal": (lambda raw: raw[:1], identity_link),  # keeps the mean and drops the variance
}


def parse_xgboost_model(model: Any, table: Table) -> Forest:
    """Parse an XGBoost estimator or a native booster."""
    is_estimator = hasattr(model, "get_booster")
    booster = model.get_booster() if is_estimator else model
    document = bytes(booster.save_raw("ubj"))
    # A native booster predicts with all its trees, even after early stopping.
    best_iteration = booster.attr("best_iteration") if is_estimator else None
    tree_outputs = _parse_tree_outputs(document, best_iteration)
    n_trees = len(tree_outputs)

    left_child, tree_sizes = _parse_tree_field(document, "left_children", n_trees, np.intp)
    right_child, _ = _parse_tree_field(document, "right_children", n_trees, np.intp)
    column, _ = _parse_tree_field(document, "split_indices", n_trees, np.intp)
    missing_goes_left, _ = _parse_tree_field(document, "default_left", n_trees, bool)
    # This field holds the threshold at a split, and the value at a scalar leaf.
    conditions, _ = _parse_tree_field(document, "split_conditions", n_trees, np.float64)

    value = conditions[:, None]
    leaf_size = int(ubjson.parse_last_string(document, "size_leaf_vector"))
    if leaf_size > 1:
        # At a vector leaf, `right_child` is the index of the vector within its tree.
        weights, lengths = _parse_tree_field(document, "leaf_weights", n_trees, np.float64)
        first_vector = np.repeat(compute_start_offsets(lengths // leaf_size), tree_sizes)
        vector_indices = np.where(left_child < 0, first_vector + right_child, 0)
        value = weights.reshape(-1, leaf_size)[vector_indices]
    dart_weights = ubjson.parse_last_untyped_array(document, "weight_drop")[:n_trees]
    if len(dart_weights):
        value = value * np.repeat(dart_weights, tree_sizes)[:, None]

    split_categories = {}
    if "c" in (booster.feature_types or ()):
        split_categories = _parse_split_categories(document, tree_sizes)
    # XGBoost sends these categories right and `Forest` sends them left, so swap the children.
    nodes = list(split_categories)
    left_child[nodes], right_child[nodes] = right_child[nodes], left_child[nodes]
    missing_goes_left[nodes] = ~missing_goes_left[nodes]

    link, base = _parse_link_and_base(document)
    return Forest(
        tree_sizes=tree_sizes,
        tree_outputs=tree_outputs,
        column=column,
        threshold=np.nextafter(conditions, -np.inf),  # XGBoost compares with <, not with <=
        left_child=left_child,
        right_child=right_child,
        missing_goes_left=missing_goes_left,
        value=value,
        base=base,
        link=link,
        left_categories=split_categories,
        value_mappings=_parse_fitted_categories(document, table),
        casts_to_float32=True,
        missing_value=_get_missing_value(model, table),
    )


def _parse_tree_outputs(document: bytes, best_iteration: str | None) -> np.ndarray:
    """Return the output index of each tree, up to and including `best_iteration`."""
    tree_outputs = ubjson.parse_last_untyped_array(document, "tree_info")
    if best_iteration is not None and len(tree_outputs):
        iteration_starts = ubjson.parse_last_untyped_array(document, "iteration_indptr")
        tree_outputs = tree_outputs[: iteration_starts[int(best_iteration) + 1]]
    if not len(tree_outputs):
        raise UnsupportedModelError("the model is a linear booster or has no trees")
    return tree_outputs


def _parse_tree_field(
    document: bytes, key: str, n_trees: int, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated arrays `key` of the first `n_trees` trees, and their lengths."""
    values, lengths = ubjson.concatenate_typed_arrays(document, key)
    lengths = lengths[:n_trees]
    return values[: lengths.sum()].astype(dtype), lengths


def _parse_split_categories(document: bytes, tree_sizes: np.ndarray) -> dict[int, np.ndarray]:
    """Map the node index of each categorical split to the category codes that go right."""
    codes = ubjson.parse_typed_arrays(document, "categories")
    nodes = ubjson.parse_typed_arrays(document, "categories_nodes")
    starts = ubjson.parse_typed_arrays(document, "categories_segments")
    sizes = ubjson.parse_typed_arrays(document, "categories_sizes")
    return {
        int(root + node): codes[tree][start : start + size].astype(np.intp)
        for tree, root in enumerate(compute_start_offsets(tree_sizes))
        for node, start, size in zip(nodes[tree], starts[tree], sizes[tree], strict=True)
    }


def _parse_link_and_base(document: bytes) -> tuple[Link, np.ndarray]:
    objective = ubjson.parse_last_string(document, "name")  # earlier ones name the booster
    link, inverse_link = _LINKS.get(objective, (identity_link, identity_link))
    n_classes = int(ubjson.parse_last_string(document, "num_class"))
    n_targets = int(ubjson.parse_last_string(document, "num_target"))
    base_score = json.loads(ubjson.parse_last_string(document, "base_score"))
    base = inverse_link(np.array(base_score, dtype=np.float32).astype(np.float64))
    return link, np.zeros(max(n_classes, n_targets)) + base


def _get_missing_value(model: Any, table: Table) -> float:
    """Return the value that the model treats as missing in `table`, in addition to NaN."""
    missing = getattr(model, "missing", None)
    missing_value = np.nan if missing is None else float(np.float32(missing))
    if not table.is_sparse:
        return missing_value
    # XGBoost treats the implicit zeros of a sparse matrix as missing, but not the explicit ones.
    if not np.isnan(missing_value):
        raise UnsupportedModelError(f"missing={missing!r} is not supported with sparse X")
    if not table.data.data.all():
        raise UnsupportedModelError(
            "X is sparse and stores explicit zeros, which XGBoost distinguishes from implicit ones"
        )
    return 0.0


def _parse_fitted_categories(document: bytes, table: Table) -> dict[int, pd.Index]:
    """Return the categories from `fit` of each categorical column, to which XGBoost recodes X."""
    if not table.categorical_dtype_columns:
        return {}

    # A column with numeric categories has the key "values". Every other column has the keys
    # "utf8_bytes" and "offsets", whose arrays are empty if the column is not categorical.
    numeric_columns = [
        column
        for column in range(table.n_columns)
        if column in table.categorical_dtype_columns
        and is_numeric_dtype(table.encoding.categories[column])
    ]
    other_columns = sorted(set(range(table.n_columns)).difference(numeric_columns))
    numbers = ubjson.parse_typed_arrays(document, "values")
    characters = ubjson.parse_typed_arrays(document, "utf8_bytes")
    offsets = ubjson.parse_typed_arrays(document, "offsets")
    if len(numbers) != len(numeric_columns) or len(characters) != len(other_columns):
        raise UnsupportedModelError(
            "the model does not store the categories of X in the format of XGBoost 3.5"
        )

    fitted_categories = {}
    for column in table.categorical_dtype_columns:
        if column in numeric_columns:
            categories = pd.Index(numbers[numeric_columns.index(column)].tolist())
        else:
            index = other_columns.index(column)
            categories = _decode_strings(characters[index].tobytes(), offsets[index])
        if not (categories.is_unique and table.encoding.categories[column].isin(categories).all()):
            raise UnsupportedModelError(
                f"column {column} of X has categories that the model does not store"
            )
        fitted_categories[column] = categories
    return fitted_categories


def _decode_strings(data: bytes, offsets: np.ndarray) -> pd.Index:
    return pd.Index(
        [data[start:stop].decode(errors="replace") for start, stop in pairwise(offsets)]
    )
