"""LightGBM parameters of the default model, derived from the shape of the table."""

from typing import Any

import numpy as np

from permsel._training.default.binning import MAX_ORDERED_BINS, compute_min_bin_size

type LightGBMParams = dict[str, Any]

L2_REGULARIZATION = 3.0  # equivalent to this many rows with zero residual in every leaf
_MAX_LEARNING_RATE_FACTOR = 3

# LightGBM copies the rows from which it computes its bins, at 12 bytes per element. It merges the
# codes that are rare among them, whose effects are left to the additive model.
_MAX_BINNING_ROWS = 10_000
_MAX_ELEMENTS_PER_ROW = 8_000  # above this, the histograms take most of the memory
_HISTOGRAM_POOL_MB = 40  # the histogram cache of such a table; evicted histograms are rebuilt
_NUM_LEAVES = 9  # smaller trees miss pure interactions

# Each tree samples a fraction of the columns, so that correlated features share the importance.
# The fraction is small on wide tables, but every column must be sampled at times. It grows with the
# number of rows, because a pure interaction needs both of its columns in one tree.
_COLUMNS_PER_SQRT = 2
_MIN_FEATURE_FRACTION = 0.1
_MAX_FEATURE_FRACTION = 0.5
_ROWS_PER_COLUMN_FOR_FULL_FRACTION = 12
_MIN_COLUMNS_PER_TREE = 6

# The learning rate falls with the number of columns, as more of each split's gain is then noise.
_BASE_LEARNING_RATE = 0.4
_LEARNING_RATE_RANGE = (0.05, 0.13)
_MAX_ROWS_FOR_BASE_RATE = 10_000  # with more rows, fewer and larger steps find the same features


def compute_min_leaf_size(n_rows: int) -> int:
    return int(np.clip(n_rows // 20, 2, 20))


def compute_learning_rate_factor(n_train_rows: int, is_coarse: bool) -> float:
    """Return the factor by which the learning rate rises and the number of trees falls."""
    if is_coarse:
        return _MAX_LEARNING_RATE_FACTOR
    factor = np.sqrt(n_train_rows / _MAX_ROWS_FOR_BASE_RATE)
    return float(np.clip(factor, 1, _MAX_LEARNING_RATE_FACTOR))


def make_binning_params(n_rows: int, elements_per_row: float) -> LightGBMParams:
    """Return the parameters under which LightGBM gives each code of `binning` its own bin."""
    params = {
        "max_bin": MAX_ORDERED_BINS + 1,
        "bin_construct_sample_cnt": _MAX_BINNING_ROWS,
        "min_data_in_bin": compute_min_bin_size(n_rows),
        "feature_pre_filter": False,
        "verbosity": -1,
    }
    if elements_per_row > _MAX_ELEMENTS_PER_ROW:
        params["bin_construct_sample_cnt"] = min(n_rows // 2, _MAX_BINNING_ROWS)
        params["histogram_pool_size"] = _HISTOGRAM_POOL_MB
    return params


def make_tree_params(n_train_rows: int, n_columns: int) -> LightGBMParams:
    min_leaf_size = compute_min_leaf_size(n_train_rows)
    feature_fraction = max(
        _COLUMNS_PER_SQRT / np.sqrt(n_columns),
        n_train_rows / n_columns / _ROWS_PER_COLUMN_FOR_FULL_FRACTION,
    )
    feature_fraction = np.clip(feature_fraction, _MIN_FEATURE_FRACTION, _MAX_FEATURE_FRACTION)
    learning_rate = np.clip(_BASE_LEARNING_RATE / n_columns**0.3, *_LEARNING_RATE_RANGE)
    return {
        "learning_rate": float(learning_rate),
        "num_leaves": _NUM_LEAVES,
        "min_data_in_leaf": min_leaf_size,
        "min_data_per_group": 2 * min_leaf_size,
        "cat_smooth": min(10, min_leaf_size),
        "feature_fraction": float(np.clip(_MIN_COLUMNS_PER_TREE / n_columns, feature_fraction, 1)),
        "lambda_l2": L2_REGULARIZATION,
        "deterministic": True,
        "force_col_wise": True,
    }
