"""Combine the batches of a lazy frame into the frame that its engine's users would get."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import narwhals as nw
import pandas as pd

from permsel._data.tables.frame import convert_to_pandas


def concat_batches(batches: Sequence[nw.DataFrame]) -> nw.DataFrame:
    """Concatenate `batches` under one schema, as polars if they are polars and else as pandas."""
    if batches[0].implementation.is_polars():
        return nw.concat(batches)
    if all(batch.implementation.is_pyarrow() for batch in batches):
        batches = [nw.concat(batches)]  # a column's pandas dtype depends on all of its values
    frames = [convert_to_pandas(batch) for batch in batches]
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = _merge_categorical_dtypes([frame[name].dtype for frame in frames], name)
            frames = [frame.astype({name: dtype}) for frame in frames]
    return nw.from_native(pd.concat(frames, ignore_index=True), eager_only=True)


def _merge_categorical_dtypes(dtypes: list[pd.CategoricalDtype], name: str) -> pd.CategoricalDtype:
    """Return a dtype with all categories: in an order that suits each ordered one, or sorted."""
    first = dtypes[0]
    if all(dtype.categories.equals(first.categories) for dtype in dtypes):
        return first
    categories = first.categories.append([dtype.categories for dtype in dtypes[1:]]).unique()
    if not first.ordered:
        return pd.CategoricalDtype(categories.sort_values())
    sorter = TopologicalSorter[object]({category: [] for category in categories})
    for dtype in dtypes:
        for lower, higher in pairwise(dtype.categories):
            sorter.add(higher, lower)
    try:
        return pd.CategoricalDtype(list(sorter.static_order()), ordered=True)
    except CycleError as error:
        raise ValueError(
            f"The partitions of X order the categories of column {name!r} differently. Write all "
            "partitions with the same dtype."
        ) from error
