"""Sample a lazy frame in two passes: the first counts its rows, and the second collects some."""

from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from permsel._data.lazy.batches import concat_batches
from permsel._data.lazy.readers import CHANGED_TABLE_MESSAGE, BatchReader
from permsel._data.samples.dataset import ALL_WEIGHTS_ZERO_MESSAGE, MISSING_GROUPS_MESSAGE
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.samples.subsampling import (
    RowBatch,
    RowCounts,
    RowSample,
    SamplingPlan,
    compute_checksum,
    count_rows,
    resolve_sample_size,
)
from permsel._data.targets.target import CLASSIFICATION, SURVIVAL, as_vector
from permsel._data.targets.task import infer_task
from permsel._utils.validation import is_count

# Without `max_samples`, the sample has this many elements, within the bounds on its rows.
_DEFAULT_SAMPLE_ELEMENTS = 20_000_000
_MIN_DEFAULT_ROWS = 10_000
_MAX_DEFAULT_ROWS = 200_000
_MAX_ROWS_PER_INFERRED_CLASS = 100  # more make no difference to the task


class LazyFrameSample(NamedTuple):
    """Rows of a lazy frame, in its order."""

    frame: Any  # a polars or pandas DataFrame
    sample: RowSample | None  # its `rows` are those of `frame`; None if that has all rows
    task: str | None  # as inferred from all rows; None if the sample is to decide

    @property
    def is_complete(self) -> bool:
        """Whether `frame` has all rows whose weight is not 0."""
        return self.sample is None or self.sample.n_total_rows == len(self.frame)


class _Candidates(NamedTuple):
    """The result of the second pass over one or more batches."""

    frames: list[nw.DataFrame]
    keys: list[pd.DataFrame]
    checksum: int

    def merge(self, other: _Candidates) -> _Candidates:
        checksum = (self.checksum + other.checksum) % 2**64
        return _Candidates(self.frames + other.frames, self.keys + other.keys, checksum)


class _BatchParser(NamedTuple):
    """Find the arguments of `fit` in a batch."""

    arguments: FitInputs  # with column names, and without X
    task: str | None
    seed: int

    def parse_batch(self, frame: nw.DataFrame, offset: int) -> RowBatch:
        inputs = self.arguments._replace(X=frame.to_native(), by=None).extract_named_columns()
        batch = RowBatch(inputs, offset, self.task, self.seed)
        if inputs.groups is not None and pd.isna(as_vector(inputs.groups)[batch.rows]).any():
            raise ValueError(MISSING_GROUPS_MESSAGE)
        if batch.y.ndim == 1 and pd.isna(batch.y).any():
            raise ValueError(
                f"y is missing (NaN) in some rows of column {self.arguments.y!r}. Remove those "
                "rows, or give them sample_weight 0."
            )
        return batch

    def count_batch(self, max_groups: int | None, frame: nw.DataFrame, offset: int) -> RowCounts:
        return count_rows(self.parse_batch(frame, offset), max_groups)

    def filter_batch(
        self, plan: SamplingPlan | None, frame: nw.DataFrame, offset: int
    ) -> _Candidates:
        batch = self.parse_batch(frame, offset)
        if plan is None:
            return _Candidates([frame], [], compute_checksum(batch))
        keys = plan.find_candidates(batch)
        return _Candidates([frame[keys.index.to_numpy(), :]], [keys], compute_checksum(batch))


def sample_batches(
    reader: BatchReader,
    arguments: FitInputs,
    task: str | None,
    max_samples: float | None,
    seed: int,
) -> LazyFrameSample:
    """Draw the rows that `sample_rows` would draw from the table in memory.

    `arguments` names the columns that are not features.
    """
    if max_samples is None:
        default_size = _DEFAULT_SAMPLE_ELEMENTS // len(reader.column_names)
        max_samples = int(np.clip(default_size, _MIN_DEFAULT_ROWS, _MAX_DEFAULT_ROWS))
    parser = _BatchParser(arguments._replace(X=None), task, seed)
    max_groups = int(max_samples) if is_count(max_samples, 2) else None
    counted_names = arguments.find_non_feature_columns(reader.column_names).names
    counts = reader.map_reduce(
        partial(parser.count_batch, max_groups), RowCounts.merge, counted_names, "counting"
    )
    if counts.n_rows == 0:
        raise ValueError(ALL_WEIGHTS_ZERO_MESSAGE)

    sample_size = resolve_sample_size(max_samples, counts.n_rows)
    plan = None
    if task is None and isinstance(arguments.y, str):
        task = _infer_task_from_counts(counts)
    if sample_size < reader.n_rows:
        sample_size = min(sample_size, counts.n_rows)
        if counts.group_sizes is not None:
            counts = counts._replace(group_sizes=counts.group_sizes.head(sample_size))
        plan = SamplingPlan(counts, sample_size, is_stratified=task in (CLASSIFICATION, SURVIVAL))
    candidates = reader.map_reduce(
        partial(parser.filter_batch, plan), _Candidates.merge, reader.column_names, "sampling"
    )
    if candidates.checksum != counts.checksum:
        raise ValueError(CHANGED_TABLE_MESSAGE)
    frame = concat_batches(candidates.frames)
    if plan is None:
        return LazyFrameSample(frame.to_native(), None, None)
    sample = plan.draw_sample(pd.concat(candidates.keys))
    frame = nw.maybe_reset_index(frame[sample.rows, :])
    return LazyFrameSample(frame.to_native(), sample._replace(rows=np.arange(len(frame))), task)


def _infer_task_from_counts(counts: RowCounts) -> str | None:
    """Apply `infer_task` to the distinct values of y; None if there are too many to count."""
    if counts.classes is None:
        return None
    sizes = counts.classes["count"].clip(upper=_MAX_ROWS_PER_INFERRED_CLASS)
    return infer_task(counts.classes["value"].to_numpy().repeat(sizes))
