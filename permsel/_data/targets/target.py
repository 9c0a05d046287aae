"""Define `Target`, and validate and encode y for regression, classification and ranking."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from permsel._data.tables.encoding import convert_to_array, series_to_numpy, unify_object_types

REGRESSION = "regression"
CLASSIFICATION = "classification"
RANKING = "ranking"
SURVIVAL = "survival"
TASKS = REGRESSION, CLASSIFICATION, RANKING, SURVIVAL

# The variance of a squared error involves the fourth power of y, which must fit float64.
_MAX_SCALE = 1e70


class Target(NamedTuple):
    """A validated y, in the form for estimators and in a numeric form for losses.

    `y_encoded` has the outputs on its *first* axis. For classification it contains indices into
    `classes`, or -1 if the label is missing. Otherwise it contains floats, or NaN if missing.
    """

    task: str
    y: np.ndarray  # (n_rows,) or (n_rows, n_outputs), as estimators receive it
    y_encoded: np.ndarray  # (n_outputs, n_rows)
    classes: list[np.ndarray]  # The sorted labels of each output; empty unless classification.
    strata: np.ndarray | None = None  # (n_rows,); the codes by which folds are stratified
    queries: np.ndarray | None = None  # (n_rows,); only for ranking
    row_index: pd.Index | None = None  # The index of a pandas y.
    output_names: Sequence[Hashable] = ()  # The name or column names of y, if it has any.
    n_predictions_per_output: int = 1  # More if, for example, a model predicts several quantiles.

    @property
    def n_classes(self) -> int:
        """The largest number of classes of any output, or 0 unless the task is classification."""
        return max(map(len, self.classes), default=0)

    @property
    def observed_mask(self) -> np.ndarray:
        """The mask of the non-missing elements of `y_encoded`, computed on each access.

        Use `get_observed_mask` for one output.
        """
        return self._is_observed(self.y_encoded)

    def get_observed_mask(self, output: int) -> np.ndarray:
        """Return the mask of the rows in which `output` is not missing, in O(n_rows) time."""
        return self._is_observed(self.y_encoded[output])

    def filter_labeled_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that can be scored, because at least one output is not missing."""
        return rows[self._is_observed(self.y_encoded.take(rows, axis=1)).any(axis=0)]

    def take(self, rows: np.ndarray) -> Target:
        """Return the target of `rows`, with all `classes` even if some no longer occur."""
        return self._replace(
            y=self.y[rows],
            y_encoded=self.y_encoded[:, rows],
            strata=None if self.strata is None else self.strata[rows],
            queries=None if self.queries is None else self.queries[rows],
            row_index=None if self.row_index is None else self.row_index[rows],
        )

    def select_output(self, output: int, filled: bool = False) -> Target:
        """Return a single-output target. If `filled` is set, missing values are encoded as 0."""
        y_encoded = self.y_encoded[output]
        if filled:
            y_encoded = np.where(self.get_observed_mask(output), y_encoded, 0)
        return Target(
            task=self.task,
            y=self.y.reshape(len(self.y), -1)[:, output],
            y_encoded=y_encoded[None],
            classes=self.classes[output : output + 1],
        )

    def to_native(self, y: np.ndarray | None = None) -> Any:
        """Return `y`, by default `self.y`, with the index and names of the user's pandas y."""
        if y is None:
            y = self.y
        if self.row_index is None or y.dtype.names or y.shape != self.y.shape:
            return y
        if y.ndim == 1:
            return pd.Series(y, index=self.row_index, name=self.output_names[0])
        return pd.DataFrame(y, index=self.row_index, columns=self.output_names)

    def _is_observed(self, encoded_values: np.ndarray) -> np.ndarray:
        return encoded_values >= 0 if self.classes else ~np.isnan(encoded_values)


def make_regression_target(y: np.ndarray) -> Target:
    """Build a regression target from a numeric `y` without missing values."""
    y = validate_y(y)
    outputs = y.reshape(len(y), -1).T
    if outputs.dtype.kind not in "biuf":
        raise ValueError(
            f"Regression requires a numeric y, but y contains labels such as {outputs[0, 0]!r}. "
            "Convert y to numbers, or use a classifier and a classification metric."
        )
    y_encoded = np.ascontiguousarray(outputs, dtype=np.float64)
    # Halving first prevents overflow.
    half_range = (y_encoded.max(axis=1) / 2 - y_encoded.min(axis=1) / 2).max()
    if half_range and not 1 / _MAX_SCALE < half_range < _MAX_SCALE:
        raise ValueError(
            f"y is too {'large' if half_range > 1 else 'small'}: it varies by about "
            f"{half_range:.0e}, and the significance test needs the fourth power of that in "
            "float64. Rescale y."
        )
    return Target(task=REGRESSION, y=y, y_encoded=y_encoded, classes=[])


def make_classification_target(
    y: np.ndarray, fitted_classes: Any = None, min_classes: int = 2
) -> Target:
    """Build a classification target from a `y` without missing values.

    `fitted_classes` is the `classes_` attribute of a fitted model, and extends the classes of `y`.
    At least one output must have `min_classes` classes.
    """
    y = validate_y(y)
    _check_class_labels(y)
    outputs = y.reshape(len(y), -1).T
    classes = [np.sort(pd.unique(labels)) for labels in outputs]
    if fitted_classes is not None:
        classes = _add_fitted_classes(classes, fitted_classes)
    if max(map(len, classes)) < min_classes:
        raise ValueError(
            f"y has only one class, {classes[0][0]!r}. Classification requires at least two."
        )
    y_encoded = np.array([encode_labels(*pair) for pair in zip(outputs, classes, strict=True)])
    strata = y_encoded[0] if len(y_encoded) == 1 else None
    return Target(task=CLASSIFICATION, y=y, y_encoded=y_encoded, classes=classes, strata=strata)


def make_semi_supervised_target(
    y: np.ndarray, unlabeled_value: int, fitted_classes: Any = None
) -> Target:
    """Build a classification target in which the rows with `unlabeled_value` have no label."""
    is_labeled = (y != unlabeled_value).ravel()
    labeled_target = make_classification_target(y[is_labeled], fitted_classes)
    y_encoded = np.full((1, len(y)), -1)
    y_encoded[:, is_labeled] = labeled_target.y_encoded
    return labeled_target._replace(y=y, y_encoded=y_encoded, strata=y_encoded[0] + 1)


def make_partially_observed_target(y: np.ndarray, task: str, fitted_classes: Any = None) -> Target:
    """Build a regression or classification target from a 2D `y` that has missing values."""
    is_observed = ~pd.isna(y).T
    counts = is_observed.sum(axis=1)
    if counts.min() < 2:
        raise ValueError(
            f"Output {counts.argmin()} of y is observed in only {counts.min()} row(s), but at "
            "least 2 are required. Remove that output."
        )

    output_targets = []
    for output, mask in enumerate(is_observed):
        values = y[mask, output]
        if task == REGRESSION:
            output_targets.append(make_regression_target(values))
        else:
            classes = fitted_classes[output] if isinstance(fitted_classes, list) else None
            output_targets.append(make_classification_target(values, classes, min_classes=1))

    y_encoded = np.full(is_observed.shape, np.nan if task == REGRESSION else -1)
    y_encoded[is_observed] = np.concatenate([target.y_encoded[0] for target in output_targets])
    if y.dtype == object and all(target.y.dtype.kind in "biuf" for target in output_targets):
        y = np.where(is_observed.T, y, np.nan).astype(np.float64)
    all_classes = [classes for target in output_targets for classes in target.classes]
    return Target(task=task, y=y, y_encoded=y_encoded, classes=all_classes)


def make_ranking_target(y: np.ndarray, groups: np.ndarray | None) -> Target:
    """Build a ranking target from the relevance `y` and the query `groups` of each row."""
    if groups is None:
        raise ValueError("Ranking needs groups, but groups is None. Pass the query ID of each row.")
    target = make_regression_target(y)
    if len(target.y_encoded) > 1 or target.y_encoded.min() < 0:
        raise ValueError(
            "For ranking, y must be one relevance per row, 0 or more, but it has "
            f"{len(target.y_encoded)} column(s) and a minimum of {target.y_encoded.min():g}."
        )
    return target._replace(task=RANKING, queries=groups)


def validate_y(y: np.ndarray) -> np.ndarray:
    """Check that `y` has only finite numbers or labels, and convert it to a standard dtype."""
    if y.ndim > 2 or y.dtype.kind in "cV":
        raise ValueError(
            "y must be a 1D or 2D array of real numbers or labels, not "
            f"{y.ndim}D data of type {y.dtype}."
        )
    is_missing = pd.isna(y).reshape(len(y), -1).any(axis=1)
    if is_missing.any():
        raise ValueError(
            f"y is missing (NaN) in {is_missing.sum()} of {len(y)} rows. Remove those rows, or "
            "give them sample_weight 0."
        )
    y = _normalize_dtype(y)
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError(
            f"y contains infinity in {np.isinf(y).sum()} element(s). Remove those rows, or give "
            "them sample_weight 0."
        )
    return y


def as_vector(values: Any) -> np.ndarray:
    """Convert a per-row argument in any container to an array, which is 1D for a single column."""
    if not isinstance(values, np.ndarray):
        values = nw.from_native(values, allow_series=True, pass_through=True)
        if isinstance(values, nw.LazyFrame):
            raise TypeError(
                "y, groups and sample_weight cannot be lazy frames. Collect them first."
            )
        if isinstance(values, nw.DataFrame):
            values = values[:, 0] if values.shape[1] == 1 else values.to_numpy()
        if isinstance(values, nw.Series):
            values = series_to_numpy(values)
    array = values.toarray() if sparse.issparse(values) else convert_to_array(values)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def is_categorical(y: Any) -> bool:
    """Return whether all columns of the user's `y` have a categorical dtype."""
    data = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(data, nw.DataFrame):
        return all(dtype in (nw.Categorical, nw.Enum) for dtype in data.schema.values())
    if isinstance(data, nw.Series):
        return data.dtype in (nw.Categorical, nw.Enum)
    return isinstance(y, pd.Categorical)


def as_class_labels(y: np.ndarray) -> np.ndarray:
    """Convert categories that scikit-learn rejects as classes (intervals, 0.5) to strings."""
    kind = pd.api.types.infer_dtype(y.ravel())
    if kind == "interval" or (kind == "floating" and (y[~pd.isna(y)] % 1 != 0).any()):
        return np.where(pd.isna(y), np.array(None), y.astype(str))
    return y


def encode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the index of each of `labels` in the sorted `classes`, which must contain it."""
    return np.searchsorted(classes, np.asarray(labels).astype(classes.dtype, copy=False))


def _normalize_dtype(y: np.ndarray) -> np.ndarray:
    """Convert bytes and intervals to strings, and numeric objects to a numeric dtype."""
    kind = pd.api.types.infer_dtype(y.ravel())
    if kind.startswith(("time", "date", "period")):
        raise ValueError(
            f"y contains times ({kind}), not numbers or labels. Convert it to a numeric unit, as "
            "in y / pd.Timedelta(days=1)."
        )
    if kind == "bytes":
        return np.strings.decode(y.astype(bytes), "utf-8", "backslashreplace")
    if kind == "interval":
        return as_class_labels(y)
    if y.dtype != object:
        return y
    objects = pd.Series(unify_object_types(y.ravel()), dtype=object)
    y = objects.infer_objects().to_numpy().reshape(y.shape)
    return y.astype(np.float64) if kind == "decimal" else y


def _check_class_labels(y: np.ndarray) -> None:
    """Check that a validated `y` contains neither fractions nor objects other than strings."""
    if y.dtype.kind == "f" and (y != np.round(y)).any():
        # scikit-learn's estimator checks match the first words.
        raise ValueError(
            "Unknown label type: y is continuous, but the task is classification. Convert y to "
            "class labels, or use a regressor and a regression metric."
        )
    if y.dtype == object and pd.api.types.infer_dtype(y.ravel()) != "string":
        type_names = sorted({type(label).__name__ for label in y.ravel()})
        raise ValueError(
            f"y contains labels of type {' and '.join(type_names)}. Convert all labels to strings "
            "or all to integers."
        )


def _add_fitted_classes(classes: list[np.ndarray], fitted_classes: Any) -> list[np.ndarray]:
    """Return, for each output, the union of its `classes` and those of a fitted model."""
    if len(classes) == 1:
        fitted_classes = [fitted_classes]
    elif not isinstance(fitted_classes, list):
        # The `classes_` of a multilabel model enumerates its outputs, which are all binary.
        return [np.array([0, 1])] * len(classes)

    merged_classes = []
    for y_classes, model_classes in zip(classes, fitted_classes, strict=True):
        if set(y_classes.tolist()).isdisjoint(np.asarray(model_classes).tolist()):
            raise ValueError(
                f"The labels in y, {y_classes}, are not the model's classes, {model_classes}. "
                "Encode y as it was encoded to fit the model."
            )
        merged_classes.append(np.union1d(y_classes, model_classes))
    return merged_classes
