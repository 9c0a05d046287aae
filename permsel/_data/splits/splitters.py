"""Evaluate the user's `cv`, once and on all rows of the user's X.

The splits are therefore the ones that the user gets from `cv` elsewhere. A model that was fitted on
one of them is scored on unseen rows, whichever rows `sample_weight` and `max_samples` remove.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from permsel._data.samples.dataset import Dataset
from permsel._data.samples.time_index import flatten_indices
from permsel._data.targets.target import SURVIVAL, as_vector

MIN_SPLIT_ROWS = 2  # in the training set, and in the test set: one row cannot be permuted
_MAX_SPLITS = 1_000  # each split costs several fits and an index array over all rows

type Split = tuple[np.ndarray, np.ndarray]  # train indices and test indices


def materialize_splits(
    cv: Any, X: Any, y: Any, groups: Any, dataset: Dataset, seed: int, /, **split_params: Any
) -> list[Split]:
    """Convert a splitter or an iterable of index pairs to validated splits of the user's X.

    `X`, `y` and `groups` are the user's arguments, and `dataset` is their validated form.
    """
    if hasattr(cv, "split"):
        cv = _run_splitter(copy_splitter_with_seed(cv, seed), X, y, groups, dataset, split_params)
    rows = np.arange(dataset.n_input_rows)
    splits: list[Split] = []
    for train_indexer, test_indexer in cv:
        try:
            train = rows[flatten_indices(train_indexer)]
            test = rows[flatten_indices(test_indexer)]
        except IndexError as error:
            raise ValueError(f"cv must yield integer positions of rows of X: {error}") from error
        check_split_size(train, test)
        if np.isin(test, train).any():
            raise ValueError(
                f"The train and test indices of split {len(splits)} of cv overlap, so importance "
                "would be measured on training rows. Make them disjoint."
            )
        splits.append((train, test))
        check_split_count(len(splits))  # inside the loop, because `cv` may be infinite
    if not splits:
        raise ValueError("cv yielded no splits. A generator can be used only once; pass a list.")
    return splits


def map_splits_to_dataset(splits: list[Split], dataset: Dataset) -> dict[int, Split]:
    """Convert `splits` of the user's X to row indices of `dataset`, keyed by split index.

    Skip the splits that retain fewer than 2 training rows or 2 labeled test rows.
    """
    row_of_input = np.full(dataset.n_input_rows, -1)
    row_of_input[dataset.input_indices] = np.arange(len(dataset.input_indices))

    def map_indices(input_indices: np.ndarray) -> np.ndarray:
        rows = row_of_input[input_indices]
        rows = rows[rows >= 0]
        return rows if dataset.time_ranks is None else np.sort(rows)

    mapped_splits = {}
    for split_index, (input_train, input_test) in enumerate(splits):
        train = map_indices(input_train)
        test = dataset.target.filter_labeled_rows(map_indices(input_test))
        if has_enough_rows(train, test):
            mapped_splits[split_index] = (train, test)
    if not mapped_splits:
        raise ValueError(
            "sample_weight and max_samples leave no split of cv with at least 2 training rows and "
            "2 test rows. Use fewer splits, or keep more rows."
        )
    return mapped_splits


def copy_splitter_with_seed(cv: Any, seed: int) -> Any:
    """Copy `cv`, and set its `random_state` to `seed` if it is None."""
    cv = deepcopy(cv)
    if hasattr(cv, "random_state") and cv.random_state is None:
        cv.random_state = seed
    return cv


def has_enough_rows(train: np.ndarray, test: np.ndarray) -> bool:
    return min(len(train), len(test)) >= MIN_SPLIT_ROWS


def check_split_size(train: np.ndarray, test: np.ndarray) -> None:
    if not has_enough_rows(train, test):
        raise ValueError(
            f"A split of cv has {len(train)} training rows and {len(test)} test rows, but needs at "
            "least 2 of each: a test set of one row, as in LeaveOneOut, is too small to permute. "
            "Use larger folds."
        )


def check_split_count(n_splits: int) -> None:
    if n_splits > _MAX_SPLITS:
        raise ValueError(f"cv has more than {_MAX_SPLITS:,} splits. Use at most {_MAX_SPLITS:,}.")


def _run_splitter(
    splitter: Any, X: Any, y: Any, groups: Any, dataset: Dataset, split_params: dict[str, Any]
) -> Iterable[tuple[Any, Any]]:
    """Call `splitter.split`.

    A custom splitter gets the user's arguments. One of scikit-learn gets equivalent integer arrays,
    because it rejects some containers and labels that permsel supports.
    """
    class_name = type(splitter).__name__
    if type(splitter) is getattr(model_selection, class_name, None):
        X = np.arange(dataset.n_input_rows)
        y = _encode_strata(y, dataset)
        uses_groups = groups is not None and "Group" in class_name  # other splitters would warn
        groups = _encode_labels(groups) if uses_groups else None
        check_split_count(splitter.get_n_splits(X, y, groups))
    return splitter.split(X, y, groups, **split_params)


def _encode_strata(y: Any, dataset: Dataset) -> np.ndarray:
    """Return a `y` that scikit-learn can stratify by: for survival, the event indicator."""
    y = as_vector(y)
    if dataset.target.task == SURVIVAL:
        has_event = np.zeros(dataset.n_input_rows, dtype=bool)
        has_event[dataset.input_indices] = dataset.target.strata
        return has_event
    return _encode_labels(y) if y.ndim == 1 else y


def _encode_labels(labels: Any) -> np.ndarray:
    """Convert `labels` of any type to integer codes in the same order, which split identically."""
    codes, _ = pd.factorize(as_vector(labels), sort=True)
    return codes.clip(min=0)  # the label of a row of weight 0 may be missing
