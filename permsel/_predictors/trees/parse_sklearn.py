"""Parse the trees, forests and gradient boosting models of scikit-learn and scikit-survival.

scikit-survival uses scikit-learn's low-level `Tree`, with different leaf values.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree

from permsel._adapters.introspection import get_library_class
from permsel._data.tables.base import Table
from permsel._metrics.losses import sigmoid, softmax
from permsel._predictors.base import Link, UnsupportedModelError, identity_link
from permsel._predictors.trees.forest import Forest, decode_bitset

_BITSET_SPLIT = 1  # a value of `Tree.split_kind`


def parse_random_forest(model: Any, table: Table) -> Forest:
    """Parse a random forest, an extra-trees ensemble or a single tree."""
    trees = [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]
    forest = _concatenate_trees(trees, [tree.value for tree in trees], _make_mean_link(len(trees)))
    if getattr(model, "is_categorical_", None) is not None:
        _add_categorical_splits(forest, model, trees)
    if is_classifier(model) and forest.value.shape[1] == 2:  # keep only the positive class
        forest.value = forest.value[:, 1:]
        forest.base = forest.base[1:]
    return forest


def parse_bagged_trees(model: Any, table: Table) -> Forest:
    """Parse a `Bagging*` model of single trees, which is a forest on subsets of the columns."""
    for member in model.estimators_:
        is_tree = issubclass(get_library_class(member), BaseDecisionTree)
        if not is_tree or getattr(member, "is_categorical_", None) is not None:
            raise UnsupportedModelError("its members are not single trees on numeric columns")
        if is_classifier(model) and len(member.classes_) < len(model.classes_):
            raise UnsupportedModelError("a member was fitted without some class")
    forest = parse_random_forest(model, table)
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    forest.column = np.concatenate(
        [columns[tree.tree_.feature.clip(0)] for tree, columns in members]
    )
    return forest


def parse_gradient_boosting(model: Any, table: Table) -> Forest:
    n_outputs = model.estimators_.shape[1]
    trees = [estimator.tree_ for estimator in model.estimators_.ravel()]
    link = _get_boosting_link(model, n_outputs)
    forest = _concatenate_trees(trees, [tree.value for tree in trees], link, n_outputs)
    forest.value *= model.learning_rate
    if model.init is None:
        forest.base = _compute_initial_raw_prediction(model, n_outputs)
    elif model.init != "zero":
        raise UnsupportedModelError(f"init={model.init!r} is a custom initial estimator")
    return forest


def parse_hist_gradient_boosting(model: Any, table: Table) -> Forest:
    # scikit-learn has no public API for these trees. If the private attributes change, either this
    # raises or the validation against `predict` fails, and the model is called instead.
    try:
        trees = [tree for iteration_trees in model._predictors for tree in iteration_trees]
        base = model._baseline_prediction.ravel()
        preprocessor = model._preprocessor  # None without categorical columns
        nodes = np.concatenate([tree.nodes for tree in trees])
        category_sets = [] if preprocessor is None else _decode_left_categories(trees)
    except AttributeError as error:
        raise UnsupportedModelError(
            "the installed scikit-learn version stores its trees in an unknown format"
        ) from error

    column = nodes["feature_idx"]
    value_mappings = {}
    if preprocessor is not None:
        # The preprocessor ordinal-encodes the categorical columns, and moves them to the front.
        column = np.argsort(~model.is_categorical_, kind="stable")[column]
        value_mappings = _get_fitted_categories(model)

    categorical_nodes = np.flatnonzero(nodes["is_categorical"]).tolist()
    return Forest(
        tree_sizes=np.array([len(tree.nodes) for tree in trees]),
        tree_outputs=np.arange(len(trees)) % len(base),
        column=column,
        threshold=nodes["num_threshold"],
        left_child=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.intp)),
        right_child=nodes["right"].astype(np.intp),
        missing_goes_left=nodes["missing_go_to_left"] > 0,
        value=nodes["value"][:, None],
        base=base,
        link=_get_boosting_link(model, n_outputs=len(base)),
        left_categories=dict(zip(categorical_nodes, category_sets, strict=True)),
        value_mappings=value_mappings,
    )


def parse_survival_forest(model: Any, table: Table) -> Forest:
    """Parse a forest or a single tree of scikit-survival, which predicts a risk score."""
    trees = [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]
    if model.low_memory:
        risks = [tree.value[:, 0, 0] for tree in trees]
    else:
        # A leaf stores a cumulative hazard function. The risk is its sum over the event times.
        is_event_time = model.is_event_time_.astype(np.float64)
        risks = [np.einsum("nt,t->n", tree.value[:, :, 0], is_event_time) for tree in trees]
    return _concatenate_trees(trees, risks, _make_mean_link(len(trees)))


def parse_survival_gradient_boosting(model: Any, table: Table) -> Forest:
    trees = [estimator.tree_ for estimator in model.estimators_.ravel()]
    node_values = [model.learning_rate * tree.value for tree in trees]
    link = identity_link if model.loss == "coxph" else np.exp
    return _concatenate_trees(trees, node_values, link)


def _make_mean_link(n_trees: int) -> Link:
    """Return a link that averages the trees.

    Dividing only the total keeps vote counts integral, so classes tie exactly as in the model.
    """
    return lambda raw: raw / n_trees


def _get_boosting_link(model: Any, n_outputs: int) -> Link:
    if not is_classifier(model):
        return np.exp if model.loss in ("poisson", "gamma") else identity_link
    if model.loss == "exponential":
        return lambda raw: sigmoid(2 * raw)
    return sigmoid if n_outputs == 1 else softmax


def _compute_initial_raw_prediction(model: Any, n_outputs: int) -> np.ndarray:
    """Compute the raw prediction of the default `init_` of a `GradientBoosting*` model."""
    if not is_classifier(model):
        return model.init_.constant_.ravel().astype(np.float64)
    if n_outputs == 1:
        log_odds = logit(model.init_.class_prior_[1:])
        return log_odds / 2 if model.loss == "exponential" else log_odds
    log_priors = np.log(model.init_.class_prior_)
    return log_priors - log_priors.mean()


def _decode_left_categories(trees: list[Any]) -> list[np.ndarray]:
    """List the categories that go left at each categorical split of histogram-based `trees`."""
    return [
        decode_bitset(tree.raw_left_cat_bitsets[bitset_index])
        for tree in trees
        for bitset_index in tree.nodes["bitset_idx"][tree.nodes["is_categorical"] > 0]
    ]


def _add_categorical_splits(forest: Forest, model: Any, trees: list[Any]) -> None:
    """Complete `forest`, which holds the `trees` of a `model` that has categorical features."""
    forest.value_mappings = _get_fitted_categories(model)
    split_kinds = np.concatenate([tree.split_kind for tree in trees])
    bitsets = np.concatenate([tree._left_cat_bitset for tree in trees])
    is_split = forest.left_child >= 0
    for node in np.flatnonzero(is_split & model.is_categorical_[forest.column.clip(0)]).tolist():
        if split_kinds[node] == _BITSET_SPLIT:
            forest.left_categories[node] = decode_bitset(bitsets[node])
        else:  # a random split stores only the seed of a hash function
            codes = np.arange(len(forest.value_mappings[forest.column[node]]), dtype=np.uint32)
            forest.left_categories[node] = np.flatnonzero(_hash_codes(codes ^ bitsets[node, 0]) & 1)


def _hash_codes(codes: np.ndarray) -> np.ndarray:
    """Apply the integer hash "lowbias32" to an array of uint32."""
    codes = (codes ^ codes >> 16) * np.uint32(0x7FEB352D)
    codes = (codes ^ codes >> 15) * np.uint32(0x846CA68B)
    return codes ^ codes >> 16


def _get_fitted_categories(model: Any) -> dict[int, pd.Index]:
    """Return the categories of each categorical column, which the model encodes in that order."""
    (encoder,) = (
        step
        for step in model._preprocessor.named_transformers_.values()
        if hasattr(step, "categories_")
    )
    columns = np.flatnonzero(model.is_categorical_).tolist()
    return {
        j: pd.Index(categories).dropna()
        for j, categories in zip(columns, encoder.categories_, strict=True)
    }


def _concatenate_trees(
    trees: list[Any], node_values: list[np.ndarray], link: Link, n_trees_per_iteration: int = 1
) -> Forest:
    """Build a forest with a base of zero from low-level `trees` and their `node_values`."""
    value = np.concatenate(node_values)
    value = value.reshape(len(value), -1)
    return Forest(
        tree_sizes=np.array([tree.node_count for tree in trees]),
        tree_outputs=np.arange(len(trees)) % n_trees_per_iteration,
        column=np.concatenate([tree.feature for tree in trees]),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        left_child=np.concatenate([tree.children_left for tree in trees]),
        right_child=np.concatenate([tree.children_right for tree in trees]),
        missing_goes_left=np.concatenate([tree.missing_go_to_left for tree in trees]) > 0,
        value=value,
        base=np.zeros(n_trees_per_iteration * value.shape[1]),
        link=link,
        casts_to_float32=True,
    )
