"""Draw up to `max_samples` rows, with whole groups and with every class.

The sample is a function of seeded hashes, so it is the same whether the rows arrive at once or in
the batches of a lazy table:

1. `count_rows` summarizes each batch, and `RowCounts.merge` combines the summaries.
2. `SamplingPlan.find_candidates` picks a superset of the sample from each batch.
3. `SamplingPlan.draw_sample` selects among all candidates.

A group's priority is the hash of its label. A row's is the hash of its values, which makes the
sample independent of the order of the rows. If rows repeat, it is the hash of its position.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from permsel._data.hashing import convert_to_uniform, find_ties, hash_values
from permsel._data.samples.dataset import check_sample_weight
from permsel._data.samples.fit_inputs import FitInputs
from permsel._data.tables.base import ArrayTable
from permsel._data.tables.containers import as_table
from permsel._data.targets.survival import split_events_and_times
from permsel._data.targets.target import CLASSIFICATION, RANKING, SURVIVAL, as_vector
from permsel._utils.validation import is_count

_MAX_CLASSES = 1_000  # a y with more distinct values is not stratified
# A rare class is oversampled to this many rows, which are 4 in each of 5 folds, or to this fraction
# of the sample if that is more. All rare classes together get at most half of the sample.
_MIN_CLASS_ROWS = 20
_MIN_CLASS_FRACTION = 0.01
_MAX_GROUPS_PER_CLASS = 2_000  # the lowest priorities that the counts keep for each class
# The number of candidates is random. Its expectation exceeds the required number by this many
# standard deviations.
_CANDIDATE_MARGIN = 6


def resolve_sample_size(max_samples: float, n_rows: int) -> int:
    """Convert `max_samples`, a row count or a fraction of `n_rows`, to a row count."""
    return int(max_samples) if is_count(max_samples, 2) else max(2, int(max_samples * n_rows))


class RowBatch:
    """The rows of a batch whose weight is not 0. `inputs` has values instead of column names."""

    def __init__(self, inputs: FitInputs, offset: int, task: str | None, seed: int) -> None:
        """`offset` is the position of the first row in the whole table."""
        self._inputs = inputs
        self._offset = offset
        self._task = task
        self._seed = seed
        y = as_vector(inputs.y)
        self.rows = np.arange(len(y))
        if inputs.sample_weight is not None:
            weights = check_sample_weight(inputs.sample_weight, len(y), allow_all_zero=True)
            self.rows = np.flatnonzero(weights)
        self.y = y[self.rows]

    @cached_property
    def labels(self) -> np.ndarray:
        """The values by which the sample may be stratified."""
        if self._task == SURVIVAL and len(self.y):
            return split_events_and_times(self.y)[0]
        has_classes = self._task in (None, CLASSIFICATION) and self.y.ndim == 1
        return self.y if has_classes else np.zeros(len(self.y))

    @cached_property
    def keys(self) -> pd.DataFrame:
        """The "label" hash of each row, and its group's "priority" if groups are sampled."""
        keys = pd.DataFrame({"label": _hash_array(self.labels)})
        # With `time`, the groups are series, which need not stay whole.
        if self._inputs.groups is not None and (self._inputs.time is None or self._task == RANKING):
            keys["priority"] = convert_to_uniform(
                self._hash_argument(self._inputs.groups), self._seed
            )
        return keys

    def compute_row_priorities(self) -> pd.DataFrame:
        """Return `keys` with each row's priority by "value" and by "position"."""
        inputs = self._inputs
        hashes = hash_values(as_table(inputs.X))[self.rows]
        for argument in (inputs.y, inputs.groups, inputs.time):
            if argument is not None and not np.isscalar(argument):
                hashes = pd.util.hash_array(hashes) + self._hash_argument(argument)
        return self.keys.assign(
            value=convert_to_uniform(hashes, self._seed),
            position=convert_to_uniform(self._offset + self.rows, self._seed),
        )

    def _hash_argument(self, values: Any) -> np.ndarray:
        return _hash_array(as_vector(values)[self.rows])


class RowCounts(NamedTuple):
    """A summary of bounded size of one or more batches."""

    n_rows: int
    checksum: int  # of the labels and the groups, in any order
    # By label hash: its "count" of rows and its "value". None if there are too many.
    classes: pd.DataFrame | None
    # The rows per group, for the `max_groups` lowest priorities. None unless groups are sampled.
    group_sizes: pd.Series | None
    class_group_sizes: pd.Series | None  # the same by label and priority, for each class
    max_groups: int | None

    def merge(self, other: RowCounts) -> RowCounts:
        classes = None
        if self.classes is not None and other.classes is not None:
            classes = pd.concat([self.classes, other.classes])
            classes = classes.groupby(level=0).agg({"count": "sum", "value": "first"})
        counts = self._replace(
            n_rows=self.n_rows + other.n_rows,
            checksum=(self.checksum + other.checksum) % 2**64,
            classes=classes,
            group_sizes=_add_sizes(self.group_sizes, other.group_sizes),
            class_group_sizes=_add_sizes(self.class_group_sizes, other.class_group_sizes),
        )
        return _truncate_counts(counts)


def count_rows(batch: RowBatch, max_groups: int | None) -> RowCounts:
    """Summarize `batch`. `max_groups` must be None or at least the size of the sample."""
    keys = batch.keys
    classes = None
    if keys["label"].head(10 * _MAX_CLASSES).nunique() <= _MAX_CLASSES:
        labels, first_rows, sizes = np.unique(keys["label"], return_index=True, return_counts=True)
        values = pd.Series(batch.labels[first_rows], labels, dtype=object)
        classes = pd.DataFrame({"count": sizes, "value": values}, labels)
    group_sizes = class_group_sizes = None
    if "priority" in keys:
        group_sizes = keys.groupby("priority").size()
        class_group_sizes = None if classes is None else keys.groupby(["label", "priority"]).size()
    return _truncate_counts(
        RowCounts(
            len(keys), compute_checksum(batch), classes, group_sizes, class_group_sizes, max_groups
        )
    )


def compute_checksum(batch: RowBatch) -> int:
    """Return a sum modulo 2**64 over the rows of `batch`, of their labels and groups."""
    return (
        sum(int(column.to_numpy().view(np.uint64).sum()) for _, column in batch.keys.items())
        % 2**64
    )


class RowSample(NamedTuple):
    """The outcome of sampling."""

    rows: np.ndarray  # sorted indices
    weights: np.ndarray | None  # that undo the oversampling of rare classes; None without any
    n_total_rows: int  # whose weight is not 0


class SamplingPlan:
    """What is known about the sample once all rows are counted."""

    def __init__(self, counts: RowCounts, sample_size: int, is_stratified: bool) -> None:
        self._n_total_rows = counts.n_rows
        self._sample_size = sample_size
        self._class_sizes = pd.Series([counts.n_rows])
        self._is_stratified = is_stratified and counts.classes is not None
        if is_stratified and counts.classes is not None:
            self._class_sizes = counts.classes["count"]
        min_rows = max(_MIN_CLASS_ROWS, _MIN_CLASS_FRACTION * sample_size)
        min_rows = max(1, int(min(min_rows, sample_size / 2 / len(self._class_sizes))))
        self._min_class_rows = self._class_sizes.clip(upper=min_rows)

        self._groups = None
        self._class_rates = pd.Series(0.0, self._class_sizes.index)
        if counts.group_sizes is None:
            self._quotas = _allocate_quotas(self._class_sizes, self._min_class_rows, sample_size)
            return
        sizes = counts.group_sizes
        self._groups = sizes.index[_take_greedily(sizes.to_numpy(), sample_size)]
        if self._is_stratified and counts.class_group_sizes is not None:
            self._add_groups_of_rare_classes(counts.class_group_sizes)

    def find_candidates(self, batch: RowBatch) -> pd.DataFrame:
        """Return the keys of the candidates in `batch`, indexed by their row in it."""
        if self._groups is not None:
            keys = batch.keys.set_axis(batch.rows)
            return keys[keys["priority"].isin(self._groups)]
        keys = batch.compute_row_priorities().set_axis(batch.rows)
        quotas = self._quotas.to_numpy()
        margins = _CANDIDATE_MARGIN * np.sqrt(quotas) + _CANDIDATE_MARGIN**2 / 2
        rates = ((quotas + margins) / self._class_sizes.to_numpy())[self._get_strata(keys)]
        by_value = keys["value"].to_numpy() < rates
        # Two copies of a row show that rows repeat, so further ones need not be stored.
        by_value[by_value] = keys[by_value].groupby("value").cumcount().to_numpy() < 2
        return keys[by_value | (keys["position"] < rates)]

    def draw_sample(self, candidates: pd.DataFrame) -> RowSample:
        """Return indices into `candidates`, which are those of all batches in order."""
        strata = self._get_strata(candidates)
        if self._groups is None:
            rows, weights = self._draw_rows(candidates, strata)
        else:
            rows, weights = self._draw_groups(candidates["priority"].to_numpy(), strata)
        n_clusters = (
            len(rows) if self._groups is None else candidates["priority"].iloc[rows].nunique()
        )
        if n_clusters < 2 or len(np.unique(strata[rows])) < len(self._class_sizes):
            raise ValueError(
                f"max_samples allows {self._sample_size:,} rows, too few to include 2 groups and "
                "every class. Increase max_samples."
            )
        return RowSample(rows, weights, self._n_total_rows)

    def _get_strata(self, keys: pd.DataFrame) -> np.ndarray:
        if not self._is_stratified:
            return np.zeros(len(keys), np.intp)
        return self._class_sizes.index.get_indexer(keys["label"])

    def _draw_rows(
        self, candidates: pd.DataFrame, strata: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        has_repeats = find_ties(candidates["value"].to_numpy()).any()
        priorities = candidates["position" if has_repeats else "value"]
        quotas = self._quotas.to_numpy()
        rows = np.flatnonzero(priorities.groupby(strata).rank(method="first") <= quotas[strata])
        class_sizes = self._class_sizes.to_numpy()
        # An excess of 1 is due to rounding.
        if (quotas <= class_sizes * self._sample_size / self._n_total_rows + 1).all():
            return rows, None
        return rows, (class_sizes / quotas)[strata[rows]]

    def _add_groups_of_rare_classes(self, class_group_sizes: pd.Series) -> None:
        """Add each class's first groups, and record the priority up to which they are included."""
        assert self._groups is not None
        max_groups = max(1, len(self._groups) // 2 // len(self._class_sizes))
        for label, sizes in class_group_sizes.groupby(level=0):
            priorities = sizes.index.get_level_values(1)
            n_groups = min(
                max_groups,
                _MAX_GROUPS_PER_CLASS,
                1 + sizes.cumsum().searchsorted(self._min_class_rows[label]),
            )
            if not priorities[:n_groups].isin(self._groups).all():
                self._groups = self._groups.union(priorities[:n_groups])
                self._class_rates[label] = np.append(priorities, 1)[n_groups]

    def _draw_groups(
        self, priorities: np.ndarray, strata: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Take the groups that a rare class needs, then the others, as far as they fit."""
        groups = pd.Series(self._class_rates.to_numpy()[strata]).groupby(priorities)
        rates = groups.max()
        order = np.argsort(rates.index >= rates.to_numpy(), kind="stable")
        taken = rates.index[
            order[_take_greedily(groups.size().to_numpy()[order], self._sample_size)]
        ]
        rows = np.flatnonzero(np.isin(priorities, taken))
        if not rates.any():
            return rows, None
        # The groups without a rare class stand for what the others leave of the table.
        row_rates = rates[priorities[rows]].to_numpy()
        is_oversampled = row_rates > len(rows) / self._n_total_rows
        weights = 1 / np.where(is_oversampled, row_rates, 1)
        n_other_rows = max(self._n_total_rows - weights[is_oversampled].sum(), len(rows))
        weights[~is_oversampled] = n_other_rows / ((~is_oversampled).sum() or 1)
        return rows, weights


def sample_rows(inputs: FitInputs, task: str, max_samples: float, seed: int) -> RowSample | None:
    """Sample the validated `inputs`, which are in memory. Return None if all rows fit."""
    batch = RowBatch(inputs, 0, task, seed)
    sample_size = resolve_sample_size(max_samples, len(batch.rows))
    if sample_size >= len(batch.rows):
        return None
    plan = SamplingPlan(count_rows(batch, sample_size), sample_size, is_stratified=True)
    candidates = plan.find_candidates(batch)
    sample = plan.draw_sample(candidates)
    return sample._replace(rows=candidates.index.to_numpy()[sample.rows])


def _hash_array(values: np.ndarray) -> np.ndarray:
    """Hash the rows of a per-sample argument, which may have several columns or fields."""
    if values.dtype.names:
        values = pd.DataFrame(values).to_numpy()
    if len(values) == 0:
        return np.empty(0, np.uint64)
    return hash_values(ArrayTable(values.reshape(len(values), -1)))


def _add_sizes(left: pd.Series | None, right: pd.Series | None) -> pd.Series | None:
    if left is None or right is None:
        return None
    return left.add(right, fill_value=0).sort_index().astype(np.intp)


def _truncate_counts(counts: RowCounts) -> RowCounts:
    if counts.classes is None or len(counts.classes) > _MAX_CLASSES:
        counts = counts._replace(classes=None, class_group_sizes=None)
    if counts.group_sizes is not None and counts.max_groups is not None:
        counts = counts._replace(group_sizes=counts.group_sizes.head(counts.max_groups))
    if counts.class_group_sizes is not None:
        sizes = counts.class_group_sizes.groupby(level=0).head(_MAX_GROUPS_PER_CLASS + 1)
        counts = counts._replace(class_group_sizes=sizes)
    return counts


def _allocate_quotas(class_sizes: pd.Series, min_rows: pd.Series, sample_size: int) -> pd.Series:
    """Divide the sample among the classes in proportion to their sizes, with `min_rows` each."""
    is_rare = class_sizes * sample_size / class_sizes.sum() < min_rows
    quotas = min_rows.where(is_rare, 0)
    cumulative_sizes = class_sizes[~is_rare].cumsum()
    cumulative_quotas = (
        cumulative_sizes * max(sample_size - quotas.sum(), 0) // cumulative_sizes.max()
    )
    quotas[~is_rare] = np.diff(cumulative_quotas, prepend=0)
    return quotas


def _take_greedily(sizes: np.ndarray, max_total: int) -> np.ndarray:
    """Return indices of `sizes` in order, skipping any that would make the sum too large."""
    candidates = np.arange(len(sizes))
    taken = candidates[:0]
    while len(candidates := candidates[sizes[candidates] <= max_total]):
        prefix = candidates[np.cumsum(sizes[candidates]) <= max_total]
        taken = np.concatenate([taken, prefix])
        candidates = candidates[len(prefix) :]
        max_total -= sizes[prefix].sum()
    return taken
