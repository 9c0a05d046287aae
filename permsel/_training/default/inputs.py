"""The views of a table that the default models of all folds and outputs share."""

import numpy as np

from permsel._data.features.duplicates import CONSTANT_COLUMN
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.calendar import CalendarColumns
from permsel._training.default.basis import make_basis
from permsel._training.default.binning import BinnedColumns, Bins, apply_bins, find_bins
from permsel._training.default.boosting import TreeDataset, make_tree_dataset
from permsel._training.default.hyperparameters import make_binning_params
from permsel._training.default.screening import requires_screening


class ModelInputs:
    """The binned columns of `data`, for the additive model and for the trees.

    Of the columns with the same `duplicate_of`, only the first is used. They would otherwise share
    their importance and all be kept.
    """

    def __init__(
        self,
        data: Dataset,
        duplicate_of: np.ndarray,
        calendar_columns: CalendarColumns | None,
        n_threads: int,
    ) -> None:
        self._sample_weight = data.sample_weight
        self.table = data.table
        self.calendar_columns = calendar_columns
        if self.calendar_columns is not None:
            self.table = self.calendar_columns.append_to(data.table)

        originals, first_columns = np.unique(duplicate_of, return_index=True)
        columns = np.sort(first_columns[originals != CONSTANT_COLUMN])
        columns = np.r_[columns, data.table.n_columns : self.table.n_columns]
        self.binned = apply_bins(self.table, find_bins(self.table, columns))
        self.basis = make_basis(self.binned, data.groups)

        self.is_screened = requires_screening(self.table)  # then each fold has its own dataset
        self.tree_dataset = (
            None if self.is_screened else self._convert_to_dataset(self.binned, n_threads)
        )

    def make_tree_dataset(self, bins: Bins, n_threads: int) -> TreeDataset | None:
        """Return the dataset of the columns of `bins`, or None if there are none."""
        return self._convert_to_dataset(apply_bins(self.table, bins), n_threads)

    def _convert_to_dataset(self, binned: BinnedColumns, n_threads: int) -> TreeDataset | None:
        if len(binned.bins.columns) == 0:
            return None
        elements_per_row = len(binned.codes) / binned.n_rows
        params = make_binning_params(binned.n_rows, elements_per_row) | {"num_threads": n_threads}
        return make_tree_dataset(binned, self._sample_weight, params)
