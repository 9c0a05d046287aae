"""Convert responses between scikit-learn's layout and permsel's; see the package docstring."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from permsel._data.targets.target import Target, encode_labels

PREDICT = "predict"
PREDICT_PROBA = "predict_proba"
DECISION_FUNCTION = "decision_function"
# The `decision_function` value for a class that was absent from the model's training rows.
UNSEEN_CLASS_MARGIN = -1e30

# Maps the name of a response method to its response, in permsel's layout.
type Responses = Callable[[str], np.ndarray]


def to_response_layout(raw_response: Any, model: Any, method: str, target: Target) -> np.ndarray:
    """Convert the result of `model`'s `method` to shape `(n_outputs * width, n_samples)`."""
    if method == PREDICT:
        return _encode_predictions(_move_samples_last(raw_response), target)
    if isinstance(raw_response, list):  # one array per output
        outputs = zip(raw_response, model.classes_, strict=True)
        return np.vstack(
            [
                align_classes(_move_samples_last(response), model_classes, method, target, i)
                for i, (response, model_classes) in enumerate(outputs)
            ]
        )
    response = _move_samples_last(raw_response)
    if len(target.classes) > 1:  # multilabel, with one column per output
        return response.astype(np.float64)
    return align_classes(response, model.classes_, method, target)


def align_classes(
    response: np.ndarray,
    model_classes: np.ndarray,
    method: str,
    target: Target,
    output_index: int = 0,
) -> np.ndarray:
    """Reindex the first axis of one output's `response` from `model_classes` to the target's.

    `response` holds probabilities or margins. If the model has two classes, it may hold the second
    class only. The result has one row if the target has two classes, and one per class otherwise.
    """
    response = response.astype(np.float64, copy=False)
    if len(model_classes) == 2 and len(response) == 1:
        if target.n_classes == 2:
            return response
        first_class = 1 - response if method == PREDICT_PROBA else np.zeros_like(response)
        response = np.concatenate([first_class, response])

    class_indices = encode_labels(model_classes, target.classes[output_index])
    if not np.array_equal(class_indices, np.arange(target.n_classes)):
        fill_value = UNSEEN_CLASS_MARGIN if method == DECISION_FUNCTION else 0.0
        padded_response = np.full((target.n_classes, *response.shape[1:]), fill_value)
        padded_response[class_indices] = response
        response = padded_response

    if target.n_classes > 2:
        return response
    if method == PREDICT_PROBA:
        return response[1:]
    return response[1:] - response[:1]


def get_output_slice(target: Target, output_index: int, method: str) -> slice:
    """Return one output's part of the first axis of a multi-output response.

    If any output has over two classes, the probabilities or margins of every output are padded to
    `target.n_classes` rows. The slice excludes that padding and a binary output's first class.
    """
    if method == PREDICT or target.n_classes <= 2:
        return slice(output_index, output_index + 1)
    start = output_index * target.n_classes
    n_output_classes = len(target.classes[output_index])
    if n_output_classes == 2:
        return slice(start + 1, start + 2)
    return slice(start, start + n_output_classes)


def to_sklearn_layout(response: np.ndarray, method: str, target: Target) -> np.ndarray:
    """Convert a 2D `response` to the shape and labels that scikit-learn's `method` returns."""
    if method == PREDICT and target.classes:
        outputs = zip(target.classes, response.astype(np.intp), strict=True)
        response = np.array([classes[class_indices] for classes, class_indices in outputs])
    if len(response) != 1:
        return response.T
    if method == PREDICT_PROBA:
        return np.column_stack([1 - response[0], response[0]])
    return response[0]


def _encode_predictions(y_pred: np.ndarray, target: Target) -> np.ndarray:
    """Validate the result of `predict`, and return it as floats; labels become class indices."""
    if not target.classes:
        n_expected = len(target.y_encoded) * target.n_predictions_per_output
        if len(y_pred) != n_expected:
            raise ValueError(
                f"The model predicts {len(y_pred)} outputs; y has {len(target.y_encoded)}. Pass a "
                "y with the outputs that the model was fitted on."
            )
        return y_pred.astype(np.float64)

    outputs = list(zip(y_pred, target.classes, strict=True))
    if not all(set(pd.unique(labels)) <= set(classes) for labels, classes in outputs):
        raise ValueError(
            "The task is classification, but predict returns values that are not among the "
            "labels. If the model is a regressor, set task='regression'."
        )
    class_indices = [encode_labels(labels, classes) for labels, classes in outputs]
    return np.array(class_indices, dtype=np.float64)


def _move_samples_last(raw_response: Any) -> np.ndarray:
    """Transpose an array-like of shape `(n_samples, ...)` to `(n_values, n_samples)`."""
    response = np.asarray(raw_response)
    return response.reshape(len(response), -1).T
