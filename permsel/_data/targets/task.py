"""Build the `Target` for a task, and infer the task from y if nothing else determines it."""

from typing import Any

import numpy as np
import pandas as pd

from permsel._data.tables.string_columns import parse_numeric_labels
from permsel._data.targets.survival import make_survival_target
from permsel._data.targets.target import (
    CLASSIFICATION,
    RANKING,
    REGRESSION,
    SURVIVAL,
    Target,
    make_classification_target,
    make_partially_observed_target,
    make_ranking_target,
    make_regression_target,
    make_semi_supervised_target,
    validate_y,
)

# A classifier can learn a count or a score, but a regressor cannot learn classes, whose order is
# arbitrary. So numbers are classes wherever that is feasible. Only the frequencies decide, which
# makes the result independent of the labels.
_MAX_INFERRED_CLASSES = 30  # the time of a fit grows with the classes
_MIN_CLASS_SIZE = 3  # with fewer rows, a class cannot be both learned and tested
_MAX_CLASSES_WITH_RARE_ONES = 10  # beyond this, rare values are the tail of a count or a score


def make_target(
    y: np.ndarray,
    groups: np.ndarray | None,
    task: str | None,
    fitted_classes: Any,
    unlabeled_value: int | None = None,
) -> Target:
    """Validate and encode `y` for `task`, which is inferred from `y` if it is None.

    `fitted_classes` is the `classes_` attribute of a fitted model, or None. `unlabeled_value` marks
    the unlabeled rows for a semi-supervised classifier.
    """
    task = task or infer_task(y)
    if task == SURVIVAL:
        return make_survival_target(y)
    if y.dtype.names:
        raise ValueError(
            f"y contains records, as for survival, but the task is {task}. Use a survival "
            f"estimator and metric, or pass one of the fields {y.dtype.names}."
        )
    if task == RANKING:
        return make_ranking_target(y, groups)
    if _has_missing_outputs(y):
        return make_partially_observed_target(y, task, fitted_classes)
    if task == REGRESSION:
        return make_regression_target(y)
    if unlabeled_value is not None:
        return make_semi_supervised_target(y, unlabeled_value, fitted_classes)
    return make_classification_target(y, fitted_classes)


def check_learnable(target: Target) -> None:
    """Check that at most half of the labeled rows are the only row of their class.

    Such a class is never in both the training set and the test set.
    """
    if not target.classes:
        return
    for codes in target.y_encoded:
        observed_codes = codes[codes >= 0]
        n_singletons = np.count_nonzero(np.bincount(observed_codes) == 1)
        if 2 * n_singletons > len(observed_codes):
            raise ValueError(
                f"{n_singletons:,} of the {len(observed_codes):,} rows are the only one of their "
                "class in y, so no model can learn them. At most half may be. Check whether y is "
                "an ID, or a regression target."
            )


def infer_task(y: np.ndarray) -> str:
    """Infer survival, classification or regression from the dtype and the values of `y`."""
    if y.dtype.names:
        return SURVIVAL
    if _has_missing_outputs(y):
        observed_outputs = (values[~pd.isna(values)] for values in y.T)
        tasks = {infer_task(values) for values in observed_outputs if len(values)}
        return CLASSIFICATION if tasks == {CLASSIFICATION} else REGRESSION

    y = validate_y(y)
    if y.dtype.kind in "OU" and pd.api.types.infer_dtype(y.ravel()) == "string":
        _check_string_labels(y.ravel())
    outputs = y.reshape(len(y), -1).T
    return CLASSIFICATION if all(map(_is_class_labels, outputs)) else REGRESSION


def may_be_classes(target: Target) -> bool:
    """Return whether a regression target has so few integers that they could be class labels."""
    if target.task != REGRESSION or (target.y_encoded % 1 > 0).any():
        return False
    n_values = max(len(np.unique(y)) for y in target.y_encoded)
    return n_values <= min(_MAX_INFERRED_CLASSES, len(target.y) / _MIN_CLASS_SIZE)


def find_confusable_labels(target: Target) -> list[str]:
    """Return the class labels that differ from another one only in letter case or whitespace."""
    confusable_labels = []
    for classes in target.classes:
        labels = pd.Series(classes, dtype=object).map(str)
        is_confusable = labels.str.casefold().str.split().str.join(" ").duplicated(keep=False)
        confusable_labels += labels[is_confusable].tolist()
    return confusable_labels


def _has_missing_outputs(y: np.ndarray) -> bool:
    return y.ndim == 2 and bool(pd.isna(y).any())


def _check_string_labels(labels: np.ndarray) -> None:
    """Reject numeric strings and free text, which would become hundreds of classes by mistake."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) <= _MAX_CLASSES_WITH_RARE_ONES:
        return

    numbers = parse_numeric_labels(pd.Index(classes))
    if numbers is not None and ((numbers % 1 > 0).any() or not _are_class_sizes(counts)):
        raise ValueError(
            f"y contains {len(classes)} distinct numeric strings, such as {str(labels[0])!r}. "
            "Convert y with pd.to_numeric; or if they are classes, set task='classification'."
        )
    if 2 * len(classes) > len(labels):
        raise ValueError(
            f"y contains {len(classes)} distinct strings in {len(labels)} rows, such as "
            f"{str(labels[0])!r}. If they are classes, set task='classification'."
        )


def _is_class_labels(values: np.ndarray) -> bool:
    """Return whether one output is non-numeric, or has integers that a classifier can learn."""
    if values.dtype.kind not in "iuf":
        return True
    return not (values % 1).any() and _are_class_sizes(np.unique(values, return_counts=True)[1])


def _are_class_sizes(counts: np.ndarray) -> bool:
    """Return whether distinct values with these frequencies can be learned as classes."""
    if len(counts) <= _MAX_CLASSES_WITH_RARE_ONES:
        return len(counts) <= 2 or bool(counts.mean() >= _MIN_CLASS_SIZE)
    return len(counts) <= _MAX_INFERRED_CLASSES and bool(counts.min() >= _MIN_CLASS_SIZE)
