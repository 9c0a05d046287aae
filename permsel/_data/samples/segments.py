"""Assign rows to the segments of `by`, for each of which importance is reported separately."""

from typing import Any

import numpy as np
import pandas as pd

from permsel._data.samples.dataset import Dataset, check_per_sample_array, resolve_column_argument
from permsel._data.tables.base import Table

MAX_SEGMENTS = 1_000


def assign_segments(
    dataset: Dataset, by: Any, table: Table, *, is_aggregated: bool = False
) -> Dataset:
    """Set the segments of `dataset` from `by`, which holds labels or names a column of `table`.

    `table` has all rows of the user's X. With `is_aggregated`, its rows are aggregates of the
    user's rows, so a segment may have only one. Missing labels form a last segment, labeled None.
    """
    if by is None:
        return dataset
    by = resolve_column_argument(by, "by", table)
    values = check_per_sample_array(by, "by", table.n_rows)[dataset.input_indices]
    if values.ndim != 1:
        raise ValueError(
            f"by must hold one label per row or name one column of X, but it has {values.ndim} "
            "dimensions."
        )

    codes, labels = pd.factorize(values, sort=True)
    max_segments = MAX_SEGMENTS if is_aggregated else min(MAX_SEGMENTS, len(values) // 2)
    if len(labels) > max_segments:
        raise ValueError(
            f"by has {len(labels):,} distinct labels in {len(values):,} rows. It may have up to "
            f"{MAX_SEGMENTS:,}, with at least 2 rows per label on average. Bin it, for example "
            "with pd.qcut(values, 4)."
        )
    if labels.dtype == object:
        labels[:] = [convert_to_builtin(label) for label in labels]
    if codes.min() < 0:
        codes = np.where(codes < 0, len(labels), codes)
        labels = np.array([*labels, None], dtype=object)
    return dataset._replace(segments=codes, segment_labels=labels)


def segment_by_class(dataset: Dataset) -> Dataset:
    """Use the classes as segments if the task is classification with a single output."""
    target = dataset.target
    if len(target.classes) != 1:
        return dataset
    return dataset._replace(segments=target.y_encoded[0], segment_labels=target.classes[0])


def convert_to_builtin(label: object) -> object:
    """Convert `label` to str, int, float or bool, so that pickles hold only built-in types."""
    if isinstance(label, np.generic):
        label = label.item()
    return label if type(label) in (str, int, float, bool) else str(label)
