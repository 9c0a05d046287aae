"""Validate the `time` argument, sort the rows by it, and split its distinct values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from permsel._data.hashing import hash_non_feature_columns, hash_rows_until_distinct
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.containers import as_table
from permsel._data.tables.frame import convert_to_pandas_series
from permsel._data.targets.target import as_vector


class TimeIndex(NamedTuple):
    """The time of each row of the user's X."""

    ranks: np.ndarray  # (n_input_rows,) indices into `unique_times`; -1 for a missing time
    unique_times: pd.Index  # in chronological order

    def iter_splits(self, cv: Any, dataset: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Apply `cv` to the distinct times, and yield train and test indices into the user's X.

        `cv` is a splitter, or the number of splits of a `TimeSeriesSplit`.
        """
        splitter = cv if hasattr(cv, "split") else TimeSeriesSplit(cv)
        ranks = self.ranks.copy()
        ranks[dataset.input_indices] = dataset.time_ranks  # a ranking query has a single time
        time_ids = np.arange(len(self.unique_times))
        if splitter is not cv:  # these splits are not the user's, so they ignore the unused rows
            time_ids = np.unique(self.ranks[dataset.input_indices])
        times = self.unique_times[time_ids].to_frame(name="time")
        try:
            for train_times, test_times in splitter.split(times):
                train = np.flatnonzero(np.isin(ranks, time_ids[flatten_indices(train_times)]))
                test = np.flatnonzero(np.isin(ranks, time_ids[flatten_indices(test_times)]))
                yield train, test
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"If time is passed, cv splits the {len(times):,} distinct times, "
                f"without y or groups. That failed: {error} For other folds, pass a list of "
                "(train, test) index pairs as cv."
            ) from error


def flatten_indices(indices: Any) -> np.ndarray:
    """Convert the train or test indices of a splitter, possibly a list of blocks, to a 1D array."""
    is_block_list = (
        isinstance(indices, list | tuple) and len(indices) > 0 and np.ndim(indices[0]) > 0
    )
    return np.concatenate(indices) if is_block_list else as_vector(indices).ravel()


def read_times(time: Any) -> pd.Index:
    """Convert the one-dimensional `time` to an index, with its time zone or its category order."""
    series = nw.from_native(time, allow_series=True, pass_through=True)
    if isinstance(series, nw.DataFrame):
        series = series[:, 0]
    if isinstance(series, nw.Series):
        return pd.Index(convert_to_pandas_series(series))
    return pd.Index(time if isinstance(time, pd.Index | pd.Categorical) else as_vector(time))


def make_time_index(time: Any, values: np.ndarray) -> TimeIndex:
    """Rank the times of the rows.

    `time` is the user's argument, whose dtype may define an order, and `values` is its array form.
    """
    if values.ndim != 1:
        raise ValueError(
            "time must hold one value per row or name one column of X, but it has shape "
            f"{values.shape}."
        )
    times = read_times(time)
    if getattr(times, "ordered", False):
        sort_keys = np.where(times.codes < 0, np.nan, times.codes)
    else:
        sort_keys = _encode_times(values)

    ranks, unique_keys = pd.factorize(sort_keys, sort=True)
    if len(unique_keys) < 2:
        raise ValueError(
            f"time has {len(unique_keys)} distinct value(s), but the test requires at least 2. "
            "Pass time=None if the rows have no temporal order."
        )
    unique_ranks, first_rows = np.unique(ranks, return_index=True)
    return TimeIndex(ranks, times[first_rows[unique_ranks >= 0]])


def sort_by_time(dataset: Dataset, time_index: TimeIndex) -> Dataset:
    """Sort the rows by time, group and content, so that results do not depend on the input order.

    `groups` becomes `series_ids`, unless it holds ranking queries. A query is kept whole, at its
    earliest time.
    """
    time_ranks = time_index.ranks[dataset.input_indices]
    if time_ranks.min() < 0:
        raise ValueError(
            f"time is missing in {np.count_nonzero(time_ranks < 0):,} rows. Remove those rows, or "
            "give them sample_weight 0."
        )
    groups = dataset.groups
    queries = dataset.target.queries
    if queries is not None:
        time_ranks = pd.Series(time_ranks).groupby(queries).transform("min").to_numpy()

    group_keys = [] if groups is None else [groups]
    initial_hashes = hash_non_feature_columns(
        np.array(
            [pd.factorize(time_ranks, sort=True)[0], *dataset.target.y_encoded, *group_keys],
            dtype=np.float64,
        )
    )
    row_hashes = hash_rows_until_distinct(dataset.table, initial_hashes).hashes
    order = np.lexsort((row_hashes, *group_keys, time_ranks))
    dataset = dataset._replace(time_ranks=time_ranks, series_ids=groups, groups=None).take(order)
    if queries is None:
        return dataset

    queries, _ = pd.factorize(queries[order])
    target = dataset.target._replace(queries=queries)
    return dataset._replace(groups=queries, series_ids=None, target=target)


def _encode_times(values: np.ndarray) -> np.ndarray:
    """Convert dates, periods, numbers or their string forms to floats in the same order."""
    table = as_table(values[:, None])
    parsed_column = table.parsed_string_columns.get(0)
    if parsed_column is not None and parsed_column.alternative_format:
        _, ambiguous_value = parsed_column.alternative_format
        raise ValueError(
            f"time holds strings such as {ambiguous_value!r}, whose format is ambiguous. Convert "
            "it with pd.to_datetime(time, format=...)."
        )
    encoded_table = table.to_encoded_table()
    if encoded_table.encoding.categorical_columns:
        example = next(iter(values[~pd.isna(values)]), None)
        raise ValueError(
            f"time must hold dates, periods or numbers, not values such as {example!r}. Convert "
            "it, for example to an ordered pd.Categorical."
        )
    return encoded_table.get_encoded_columns(np.array([0]))[0]
