"""Parse CatBoost's splits on categorical columns, and bind them to a table.

The model's FlatBuffer is followed by the number of *count tables*, and then by each of them as a
uint32 size and a FlatBuffer. A count table holds the target statistics of the training rows for one
combination of elements (see `ctr`). The schemas are CatBoost's `features.fbs` and `ctr_data.fbs`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from permsel._data.tables.base import Table
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.trees.category_hash import Category, hash_categories
from permsel._predictors.trees.ctr import (
    EMPTY_BUCKET,
    KIND_CATEGORY,
    KIND_EQUALS,
    KIND_GREATER,
    CtrFeatures,
    CtrSplits,
    CtrTables,
)
from permsel._predictors.trees.flatbuffer import UINT32_SIZE, FlatBufferTable, parse_uint32
from permsel._predictors.trees.forest import compute_start_offsets

HEADER_SIZE = 8  # "CBM1" and the size of the model's FlatBuffer

# Field indices, prefixed by the table that they belong to.
_TREES_CAT_FEATURES = 4
_TREES_ONE_HOT_FEATURES = 6
_TREES_CTR_FEATURES = 7
_CAT_FEATURE_COLUMN = 1
_ONE_HOT_CAT_FEATURE, _ONE_HOT_CATEGORIES = range(2)
_CTR_FEATURE_PARAMS, _CTR_FEATURE_THRESHOLDS = range(2)
_PARAMS_KEY, _PARAMS_CLASS, _PARAMS_PRIOR_NUMERATOR, _PARAMS_PRIOR_DENOMINATOR = range(4)
_PARAMS_SHIFT = 4
_PARAMS_SCALE = 5
_KEY_COMBINATION, _KEY_CTR_TYPE, _KEY_TARGET = range(3)
_COMBINATION_CAT_FEATURES, _COMBINATION_FLOAT_SPLITS, _COMBINATION_ONE_HOT_SPLITS = range(3)
_COUNTS_KEY, _COUNTS_BUCKETS, _COUNTS_DATA, _COUNTS_DENOMINATOR, _COUNTS_N_CLASSES = range(5)

# Values of CatBoost's `ECtrType`. The remaining types are category frequencies.
_TYPE_BORDERS, _TYPE_BUCKETS, _TYPE_BINARIZED_MEAN, _TYPE_FLOAT_MEAN = range(4)

_BUCKET_DTYPE = np.dtype([("hash", "<u8"), ("value_index", "<u4")])
_FLOAT_SPLIT_DTYPE = np.dtype([("feature", "<i4"), ("threshold", "<f4")])
_ONE_HOT_SPLIT_DTYPE = np.dtype([("feature", "<i4"), ("category", "<i4")])

# A one-hot split is represented as a CTR with a single boolean element. The hash of False is 0,
# which this table maps to the value 0. The hash of True is absent, so it gets the default value 1.
_ONE_HOT_BUCKETS = np.array([(0, 0), (EMPTY_BUCKET, 0)], dtype=_BUCKET_DTYPE)
_ONE_HOT_VALUES = np.array([1, 0], dtype=np.float32)
_ONE_HOT_THRESHOLDS = np.array([0.5], dtype=np.float32)


class _Element(NamedTuple):
    kind: int
    feature_index: int  # among the model's numeric (KIND_GREATER) or categorical features
    operand: float  # a threshold or a category hash


class _CountTableKey(NamedTuple):
    elements: tuple[_Element, ...]  # in the order in which they are hashed
    ctr_type: int
    target_index: int


class _Ctr(NamedTuple):
    elements: tuple[_Element, ...]
    buckets: np.ndarray
    values: np.ndarray  # the first is for combinations that are not in the training rows
    thresholds: np.ndarray


def parse_ctr_features(
    buffer: bytes,
    trees: FlatBufferTable,
    table: Table,
    *,
    numeric_columns: np.ndarray,
    missing_goes_left: np.ndarray,
    split_ids: np.ndarray,
    split_trees: np.ndarray,
    split_bits: np.ndarray,
) -> CtrFeatures:
    """Parse the CTRs that the trees split on, and encode the columns of `table` that they read.

    `numeric_columns` and `missing_goes_left` have one entry per numeric feature of the model. The
    `split_*` arrays have one entry per non-numeric split, sorted by `split_ids`, which are relative
    to the first non-numeric ID.
    """
    all_ctrs = [*_iter_one_hot_ctrs(trees), *_iter_statistic_ctrs(buffer, trees)]
    ctr_of_id = np.repeat(np.arange(len(all_ctrs)), [len(ctr.thresholds) for ctr in all_ctrs])
    threshold_of_id = np.concatenate([ctr.thresholds for ctr in all_ctrs])
    used_indices, split_ctrs = np.unique(ctr_of_id[split_ids], return_inverse=True)
    ctrs = [all_ctrs[index] for index in used_indices]

    categorical_columns = [
        feature.get_int32(_CAT_FEATURE_COLUMN) for feature in trees.get_tables(_TREES_CAT_FEATURES)
    ]
    element_columns = [
        numeric_columns[element.feature_index]
        if element.kind == KIND_GREATER
        else categorical_columns[element.feature_index]
        for ctr in ctrs
        for element in ctr.elements
    ]
    columns, element_inputs = np.unique(element_columns, return_inverse=True)

    is_numeric = np.isin(columns, numeric_columns)
    low_nan_columns = numeric_columns[missing_goes_left]
    inputs = np.empty((len(columns), table.n_rows))
    n_categories = np.zeros(len(columns))
    inputs[is_numeric] = _encode_numeric_columns(table, columns[is_numeric], low_nan_columns)
    inputs[~is_numeric], n_categories[~is_numeric] = _hash_columns(table, columns[~is_numeric])
    return CtrFeatures(
        columns=columns,
        inputs=inputs,
        n_categories=n_categories,
        tables=_concatenate_ctrs(ctrs, element_inputs),
        splits=CtrSplits(
            ctr=split_ctrs, threshold=threshold_of_id[split_ids], tree=split_trees, bit=split_bits
        ),
    )


def _concatenate_ctrs(ctrs: list[_Ctr], element_inputs: np.ndarray) -> CtrTables:
    """Store the elements, buckets and values of `ctrs` in flat arrays."""
    # CTRs that differ only in their priors share one bucket array, which is stored once.
    bucket_arrays = {id(ctr.buckets): ctr.buckets for ctr in ctrs}
    array_starts = compute_start_offsets(np.array(list(map(len, bucket_arrays.values()))))
    start_of_array = dict(zip(bucket_arrays, array_starts, strict=True))
    bucket_starts = np.array([start_of_array[id(ctr.buckets)] for ctr in ctrs])

    elements = [element for ctr in ctrs for element in ctr.elements]
    return CtrTables(
        element_starts=np.cumsum([0, *(len(ctr.elements) for ctr in ctrs)]),
        bucket_starts=bucket_starts,
        bucket_stops=bucket_starts + [len(ctr.buckets) for ctr in ctrs],
        value_starts=compute_start_offsets(np.array([len(ctr.values) for ctr in ctrs])),
        element_inputs=element_inputs,
        element_kinds=np.array([element.kind for element in elements], dtype=np.intp),
        element_operands=np.array([element.operand for element in elements], dtype=np.float64),
        bucket_hashes=np.concatenate([array["hash"] for array in bucket_arrays.values()]),
        bucket_value_indices=np.concatenate(
            [array["value_index"] for array in bucket_arrays.values()]
        ),
        values=np.concatenate([ctr.values for ctr in ctrs]),
    )


def _iter_one_hot_ctrs(trees: FlatBufferTable) -> Iterator[_Ctr]:
    for feature in trees.get_tables(_TREES_ONE_HOT_FEATURES):
        feature_index = feature.get_int32(_ONE_HOT_CAT_FEATURE)
        for category in feature.get_array(_ONE_HOT_CATEGORIES, "<i4").tolist():
            yield _Ctr(
                elements=(_Element(KIND_EQUALS, feature_index, category),),
                buckets=_ONE_HOT_BUCKETS,
                values=_ONE_HOT_VALUES,
                thresholds=_ONE_HOT_THRESHOLDS,
            )


def _iter_statistic_ctrs(buffer: bytes, trees: FlatBufferTable) -> Iterator[_Ctr]:
    ctr_features = trees.get_tables(_TREES_CTR_FEATURES)
    if not ctr_features:
        return
    # The kernel has no bounds checks, so it must never get buckets in an unknown format.
    if b"static_provider_v1" not in buffer:
        raise UnsupportedModelError(
            "the installed CatBoost version stores its CTR tables in an unknown format"
        )

    count_tables = _parse_count_tables(buffer)
    buckets = {
        key: counts.get_array(_COUNTS_BUCKETS, np.uint8).view(_BUCKET_DTYPE)
        for key, counts in count_tables.items()
    }
    for feature in ctr_features:
        params = feature.get_table(_CTR_FEATURE_PARAMS)
        key = _parse_key(params.get_table(_PARAMS_KEY))
        yield _Ctr(
            elements=key.elements,
            buckets=buckets[key],
            values=_compute_ctr_values(key.ctr_type, params, count_tables[key]),
            thresholds=feature.get_array(_CTR_FEATURE_THRESHOLDS, "<f4"),
        )


def _parse_count_tables(buffer: bytes) -> dict[_CountTableKey, FlatBufferTable]:
    position = HEADER_SIZE + parse_uint32(buffer, HEADER_SIZE - UINT32_SIZE)
    n_tables = parse_uint32(buffer, position)
    position += UINT32_SIZE
    count_tables = {}
    for _ in range(n_tables):
        counts = FlatBufferTable(buffer, position + UINT32_SIZE)
        count_tables[_parse_key(counts.get_table(_COUNTS_KEY))] = counts
        position += UINT32_SIZE + parse_uint32(buffer, position)
    return count_tables


def _parse_key(key: FlatBufferTable) -> _CountTableKey:
    combination = key.get_table(_KEY_COMBINATION)
    cat_features = combination.get_array(_COMBINATION_CAT_FEATURES, "<i4")
    float_splits = combination.get_array(_COMBINATION_FLOAT_SPLITS, _FLOAT_SPLIT_DTYPE)
    one_hot_splits = combination.get_array(_COMBINATION_ONE_HOT_SPLITS, _ONE_HOT_SPLIT_DTYPE)
    elements = (
        *(_Element(KIND_CATEGORY, feature, 0.0) for feature in cat_features.tolist()),
        *(_Element(KIND_GREATER, *split) for split in float_splits.tolist()),
        *(_Element(KIND_EQUALS, *split) for split in one_hot_splits.tolist()),
    )
    return _CountTableKey(elements, key.get_int8(_KEY_CTR_TYPE), key.get_int32(_KEY_TARGET))


def _compute_ctr_values(
    ctr_type: int, params: FlatBufferTable, counts: FlatBufferTable
) -> np.ndarray:
    """Compute a CTR's value for unseen combinations, followed by that for each entry of `counts`.

    The arithmetic is in float32 and in CatBoost's order, so that each value is on the same side of
    every threshold as in the model.
    """
    data = counts.get_array(_COUNTS_DATA, np.uint8).view("<i4")
    unseen_denominator = 0
    if ctr_type in (_TYPE_BORDERS, _TYPE_BUCKETS):
        class_counts = data.reshape(-1, counts.get_int32(_COUNTS_N_CLASSES))
        class_index = params.get_int32(_PARAMS_CLASS)
        if ctr_type == _TYPE_BUCKETS:
            numerators = class_counts[:, class_index]
        else:
            numerators = class_counts[:, class_index + 1 :].sum(axis=1)
        denominators = class_counts.sum(axis=1)
    elif ctr_type in (_TYPE_BINARIZED_MEAN, _TYPE_FLOAT_MEAN):
        # Each entry is a float32 sum and an int32 count.
        numerators = data[::2].view("<f4")
        denominators = data[1::2]
    else:
        unseen_denominator = counts.get_int32(_COUNTS_DENOMINATOR)
        numerators = data
        denominators = np.full(len(data), unseen_denominator)

    numerators = np.append(0, numerators).astype(np.float32)
    denominators = np.append(unseen_denominator, denominators).astype(np.float32)
    numerators += params.get_float32(_PARAMS_PRIOR_NUMERATOR)
    denominators += params.get_float32(_PARAMS_PRIOR_DENOMINATOR, default=1.0)
    shift = params.get_float32(_PARAMS_SHIFT)
    scale = params.get_float32(_PARAMS_SCALE, default=1.0)
    return (numerators / denominators + shift) * scale


def _encode_numeric_columns(
    table: Table, columns: np.ndarray, low_nan_columns: np.ndarray
) -> np.ndarray:
    """Round `columns` to float32, and replace NaN by -inf in `low_nan_columns`, else by +inf."""
    with np.errstate(over="ignore"):
        values = table.map_columns(columns, {}).astype(np.float32)
    fill_values = np.where(np.isin(columns, low_nan_columns), -np.inf, np.inf)
    return np.where(np.isnan(values), fill_values[:, None], values)


def _hash_columns(table: Table, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the category hashes, `(n_columns, n_rows)`, and each column's number of categories."""
    categories: list[Category] = []  # of all columns, so that CatBoost is called once
    category_indices = np.empty((len(columns), table.n_rows), dtype=np.intp)
    n_categories = np.empty(len(columns))
    for i, column in enumerate(columns):
        encoded_values = table.get_encoded_columns(columns[[i]])[0]
        unique_values, inverse = np.unique(encoded_values, return_inverse=True)
        if not np.isfinite(unique_values).all():
            raise UnsupportedModelError(f"categorical column {column} of X has missing values")
        category_indices[i] = len(categories) + inverse
        n_categories[i] = len(unique_values)
        if column in table.encoding.categories:
            categories += table.encoding.categories[column][unique_values.astype(np.intp)].tolist()
        else:
            categories += unique_values.tolist()
    return hash_categories(categories)[category_indices], n_categories
