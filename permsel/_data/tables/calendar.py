"""Derive the hour, weekday and month from the datetime columns of an encoded table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from permsel._data.tables.base import EncodedTable, Table
from permsel._data.tables.encoding import EncodedColumns


class CalendarColumns(NamedTuple):
    """Categorical columns that are each a function of a datetime column."""

    sources: np.ndarray  # the datetime column of each
    lookups: list[np.ndarray]  # for each, its value by the code of the datetime

    def append_to(self, table: Table) -> Table:
        """Return `table`, which must have the model's codes, and the calendar columns."""
        columns = table.get_encoded_columns(np.arange(table.n_columns))
        derived_columns = [
            np.append(lookup, np.nan)[np.nan_to_num(columns[source], nan=-1).astype(np.intp)]
            for source, lookup in zip(self.sources, self.lookups, strict=True)
        ]
        values = np.vstack([columns, *derived_columns]).T
        categorical_columns = [
            *table.encoding.categorical_columns,
            *range(table.n_columns, values.shape[1]),
        ]
        return EncodedTable(EncodedColumns(values, {}, categorical_columns))

    def select_sources(self, columns: np.ndarray) -> CalendarColumns | None:
        """Return the calendar columns of a table that has only the sorted `columns`."""
        indices = np.flatnonzero(np.isin(self.sources, columns))
        if len(indices) == 0:
            return None
        sources = columns.searchsorted(self.sources[indices])
        return CalendarColumns(sources, [self.lookups[i] for i in indices])

    def list_sources(self, n_table_columns: int) -> np.ndarray:
        """Return the original column for each column of the result of `append_to`."""
        return np.r_[np.arange(n_table_columns), self.sources]


def find_calendar_columns(encoding: EncodedColumns) -> CalendarColumns | None:
    """Return the calendar columns that recur in time. The order of the times covers any other."""
    sources = []
    lookups = []
    for column in find_datetime_columns(encoding):
        if column in encoding.categorical_columns:
            continue
        times = _convert_to_utc(encoding.categories[column])
        for values in map(np.asarray, (times.hour, times.day_of_week, times.month)):
            n_runs = 1 + np.count_nonzero(np.diff(values))
            if n_runs > len(np.unique(values)):
                sources.append(column)
                lookups.append(values)
    return CalendarColumns(np.array(sources), lookups) if sources else None


def find_datetime_columns(encoding: EncodedColumns) -> list[int]:
    """Return the indices of the columns of dates, datetimes or periods."""
    return [
        column
        for column, categories in encoding.categories.items()
        if categories.inferred_type.startswith(("date", "period"))
    ]


def _convert_to_utc(categories: pd.Index) -> pd.DatetimeIndex:
    if isinstance(categories, pd.PeriodIndex):
        categories = categories.to_timestamp()
    return pd.to_datetime(categories, utc=True)
