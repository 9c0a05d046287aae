"""Parse CatBoost's binary format. Exporting its JSON takes as long as 100 calls of `predict`.

The format is "CBM1", a uint32 size, and a FlatBuffer whose schema is CatBoost's `model.fbs`. Trees
refer to splits by a *split ID*. The IDs enumerate the thresholds of all numeric columns first, and
then the splits on categorical columns, which `parse_ctr` handles.
"""

from typing import Any

import numpy as np

from permsel._adapters.libraries.catboost import get_loss_function
from permsel._data.tables.base import Table
from permsel._metrics.losses import sigmoid, softmax
from permsel._predictors.base import Link, UnsupportedModelError, identity_link
from permsel._predictors.trees.flatbuffer import FlatBufferTable
from permsel._predictors.trees.forest import ObliviousForest, compute_start_offsets
from permsel._predictors.trees.parse_ctr import HEADER_SIZE, parse_ctr_features

_LINKS: dict[str, Link] = {
    "CrossEntropy": sigmoid,
    "Focal": sigmoid,
    "Logloss": sigmoid,
    "MultiClassOneVsAll": sigmoid,
    "MultiCrossEntropy": sigmoid,
    "MultiLogloss": sigmoid,
    "LogLinQuantile": np.exp,
    "Poisson": np.exp,
    "Tweedie": np.exp,
    "MultiClass": softmax,
    "RMSEWithUncertainty": lambda raw: np.stack([raw[0], np.exp(2 * raw[1])]),
}

# Field indices, prefixed by the table that they belong to.
_MODEL_TREES = 1
_TREES_SPLIT_IDS = 1
_TREES_DEPTHS = 2
_TREES_FLOAT_FEATURES = 5
_TREES_LEAF_VALUES = 8
_TREES_NON_SYMMETRIC_NODES = 10
_FLOAT_FEATURE_COLUMN = 2
_FLOAT_FEATURE_THRESHOLDS = 3
_FLOAT_FEATURE_NAN_TREATMENT = 5

_NAN_GOES_RIGHT = 2  # a value of the NaN treatment


def parse_catboost_model(model: Any, table: Table) -> ObliviousForest:
    """Parse a CatBoost model with symmetric trees on numeric and categorical columns."""
    buffer = model.__getstate__()["__model"]
    trees = FlatBufferTable(buffer, HEADER_SIZE).get_table(_MODEL_TREES)
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnsupportedModelError("the model has text_features or embedding_features")
    if len(trees.get_array(_TREES_NON_SYMMETRIC_NODES, np.uint8)):
        raise UnsupportedModelError(
            "the model's trees are not symmetric, as grow_policy='SymmetricTree' would make them"
        )

    float_features = trees.get_tables(_TREES_FLOAT_FEATURES)
    numeric_columns = np.array(
        [feature.get_int32(_FLOAT_FEATURE_COLUMN) for feature in float_features], dtype=np.intp
    )
    nan_treatments = [feature.get_int8(_FLOAT_FEATURE_NAN_TREATMENT) for feature in float_features]
    missing_goes_left = np.array(nan_treatments) != _NAN_GOES_RIGHT
    thresholds = [feature.get_array(_FLOAT_FEATURE_THRESHOLDS, "<f4") for feature in float_features]
    threshold_counts = np.array(list(map(len, thresholds)), dtype=np.intp)
    float_feature_of_id = np.repeat(np.arange(len(float_features)), threshold_counts)
    threshold_of_id = np.concatenate([np.empty(0), *thresholds])

    depths = trees.get_array(_TREES_DEPTHS, "<i4").astype(np.intp)
    split_ids = trees.get_array(_TREES_SPLIT_IDS, "<i4").astype(np.intp)
    split_trees = np.repeat(np.arange(len(depths)), depths)
    split_bits = 1 << (np.arange(len(split_trees)) - compute_start_offsets(depths)[split_trees])
    is_numeric = split_ids < len(threshold_of_id)

    ctr_features = None
    if not is_numeric.all():
        ctr_splits = np.flatnonzero(~is_numeric)[np.argsort(split_ids[~is_numeric])]
        ctr_features = parse_ctr_features(
            buffer,
            trees,
            table,
            numeric_columns=numeric_columns,
            missing_goes_left=missing_goes_left,
            split_ids=split_ids[ctr_splits] - len(threshold_of_id),
            split_trees=split_trees[ctr_splits],
            split_bits=split_bits[ctr_splits],
        )

    scale, bias = model.get_scale_and_bias()
    n_leaves = (1 << depths).sum()
    leaf_values = scale * trees.get_array(_TREES_LEAF_VALUES, "<f8").reshape(n_leaves, -1)
    loss_name, _ = get_loss_function(model)
    numeric_ids = split_ids[is_numeric]
    return ObliviousForest(
        depths=depths,
        tree=split_trees[is_numeric],
        bit=split_bits[is_numeric],
        column=numeric_columns[float_feature_of_id[numeric_ids]],
        threshold=threshold_of_id[numeric_ids],
        missing_goes_left=missing_goes_left[float_feature_of_id[numeric_ids]],
        ctr_features=ctr_features,
        value=leaf_values,
        base=np.zeros(leaf_values.shape[1]) + bias,
        link=_LINKS.get(loss_name, identity_link),
    )
