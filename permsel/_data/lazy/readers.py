"""Map-reduce over the batches of a lazy frame, in this process or on Dask workers.

The engine remains responsible for reading, scheduling and retries, and its errors pass through.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial, reduce
from itertools import accumulate, batched, chain, repeat
from typing import Any, NamedTuple

import narwhals as nw
import pandas as pd
from tqdm import tqdm

from permsel._data.tables.containers import as_frame, is_arrow_dataset, project_duckdb_relation

CHANGED_TABLE_MESSAGE = (
    "X changed between two passes over it. Read files that are not being written, and use no query "
    "with a random result."
)

_MAX_ELEMENTS_PER_BATCH = 5_000_000
_MIN_BATCH_ROWS = 1_000
_MIN_ELEMENTS_PER_ROW = 10  # limits the number of rows in a batch of a narrow table
_DASK_FAN_IN = 8  # number of results that one Dask task merges
# The client merges this many results, so that no worker holds and serializes the whole sample.
_MAX_GATHERED_RESULTS = 32


# Substrings of dtype names, by the kind of values; None means that the dtype does not reveal it.
# Within a kind, dtypes may differ between valid partitions: missing values turn integers to floats.
_DTYPE_SUBSTRINGS: dict[str | None, tuple[str, ...]] = {
    "numeric": ("int", "float", "double", "decimal"),
    "datetime": ("date", "timestamp"),
    "string": ("str",),
    None: ("null", "object", "category"),
}

# It takes a batch and the position of its first row.
type MapFunction[T] = Callable[[nw.DataFrame, int], T]
type MergeFunction[T] = Callable[[T, T], T]
type ColumnKinds = dict[Hashable, str | None]


class _Reduction[T](NamedTuple):
    """The merged result of consecutive batches or partitions, and their numbers of rows."""

    result: T | None  # None if there are no rows
    row_counts: list[int]


class BatchReader(ABC):
    """Read a lazy table. Each pass must find as many rows as the first."""

    is_local = True  # whether the batches are processed in this process

    def __init__(self, table: Any, column_names: list[str], verbose: bool) -> None:
        self.table = table
        self.column_names = column_names
        self.n_rows = 0  # known after the first pass
        self._verbose = verbose

    def map_reduce[T](
        self,
        map_batch: MapFunction[T],
        merge: MergeFunction[T],
        column_names: list[str],
        description: str,
    ) -> T:
        """Apply `map_batch` to every non-empty batch, and `merge` the results in row order.

        The batches have only the columns `column_names`. `description` labels the progress bar.
        """
        result, row_counts = self._reduce_batches(map_batch, merge, column_names, description)
        if self.n_rows not in (0, sum(row_counts)):
            raise ValueError(CHANGED_TABLE_MESSAGE)
        if result is None:
            raise ValueError("X has 0 rows.")
        self.n_rows = sum(row_counts)
        return result

    @abstractmethod
    def _reduce_batches[T](
        self,
        map_batch: MapFunction[T],
        merge: MergeFunction[T],
        column_names: list[str],
        description: str,
    ) -> _Reduction[T]: ...


class LocalBatchReader(BatchReader):
    """Read a polars LazyFrame, a DuckDB relation or a pyarrow Dataset in this process."""

    def _reduce_batches[T](
        self,
        map_batch: MapFunction[T],
        merge: MergeFunction[T],
        column_names: list[str],
        description: str,
    ) -> _Reduction[T]:
        indices = pd.Index(self.column_names).get_indexer(column_names).tolist()
        batch_size = _compute_batch_size(len(indices))
        if is_arrow_dataset(self.table):
            batches = _iter_arrow_batches(self.table, column_names, batch_size)
        elif nw.dependencies.is_duckdb_relation(self.table):
            names: dict[int, Hashable] = dict(zip(indices, column_names, strict=True))
            batches = _iter_duckdb_batches(project_duckdb_relation(self.table, names), batch_size)
        else:  # by position, because polars interprets some names as regular expressions
            projection = nw.from_native(self.table).select(nw.nth(indices)).to_native()
            batches = projection.collect_batches(chunk_size=batch_size)
        if self._verbose:
            batches = _track_progress(batches, description)
        return _map_batches(map_batch, merge, batches, 0)


class DaskBatchReader(BatchReader):
    """Read a Dask DataFrame on the workers that hold its partitions, and transfer only results."""

    is_local = False
    _partition_sizes: Sequence[int] = ()  # known after the first pass, in which all offsets are 0

    def _reduce_batches[T](
        self,
        map_batch: MapFunction[T],
        merge: MergeFunction[T],
        column_names: list[str],
        description: str,
    ) -> _Reduction[T]:
        from dask import compute, delayed
        from tqdm.dask import TqdmCallback

        # As a node of the graph, the function and the model in it are serialized once, instead of
        # once per partition.
        expected_kinds = _get_column_kinds(self.table.dtypes[column_names])
        reduce_partition = delayed(
            partial(_reduce_partition, map_batch, merge, expected_kinds), pure=False, traverse=False
        )
        offsets = chain(accumulate(self._partition_sizes, initial=0), repeat(0))
        results = [
            delayed(_call_function)(reduce_partition, partition, index, next(offsets))
            for index, partition in enumerate(self.table[column_names].to_delayed())
        ]
        while len(results) > _MAX_GATHERED_RESULTS:
            results = [
                delayed(_merge_reductions)(merge, list(group))
                for group in batched(results, _DASK_FAN_IN, strict=False)
            ]
        with TqdmCallback(desc=description) if self._verbose else nullcontext():
            reduction = _merge_reductions(merge, compute(*results))
        self._partition_sizes = reduction.row_counts
        return reduction


def make_batch_reader(X: Any, verbose: bool) -> BatchReader | None:
    """Return the reader for a lazy `X`, or None if `X` is in memory."""
    frame = as_frame(X)
    if is_arrow_dataset(X):
        _check_arrow_files(X)
        return LocalBatchReader(X, X.schema.names, verbose)
    if not isinstance(frame, nw.LazyFrame):
        return None
    engine = frame.implementation
    if engine.is_dask():
        return DaskBatchReader(X, list(X.columns), verbose)
    if engine.is_duckdb():
        return LocalBatchReader(X, X.columns, verbose)
    if engine.is_polars():
        return LocalBatchReader(X, X.collect_schema().names(), verbose)
    raise TypeError(
        f"X is a lazy frame of {engine}, which cannot be read in batches. Collect a sample of it, "
        "or read it with polars, DuckDB, pyarrow or Dask."
    )


def _compute_batch_size(n_columns: int) -> int:
    return max(_MIN_BATCH_ROWS, _MAX_ELEMENTS_PER_BATCH // max(n_columns, _MIN_ELEMENTS_PER_ROW))


def _track_progress(batches: Iterable[Any], description: str) -> Iterator[Any]:
    """Yield `batches`, and advance a progress bar by the rows of each once it is processed."""
    with tqdm(desc=description, unit="row", unit_scale=True) as progress_bar:
        for batch in batches:
            yield batch
            progress_bar.update(len(batch))


@cache
def _connect_duckdb() -> Any:
    """Open one empty database for all conversions, because that takes longer than a small pass."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def _iter_duckdb_batches(relation: Any, batch_size: int) -> Iterator[pd.DataFrame]:
    """Yield the parts of `relation.df()`. DuckDB streams only Arrow, so it converts each back."""
    casts = ", ".join(f"#{j + 1}::{dtype}" for j, dtype in enumerate(relation.types))
    dtypes = relation.limit(0).df().dtypes
    zoned_dtypes = {name: dtype for name, dtype in dtypes.items() if hasattr(dtype, "tz")}

    def convert_batch(record_batch: Any) -> pd.DataFrame:
        batch = connection.from_arrow(record_batch).project(casts).df()
        return batch.set_axis(dtypes.index, axis=1).astype(zoned_dtypes)

    # The next batch is converted while the caller processes the current one.
    with _connect_duckdb().cursor() as connection, ThreadPoolExecutor(1) as executor:
        yield from executor.map(convert_batch, relation.to_arrow_reader(batch_size), buffersize=1)


def _check_arrow_files(dataset: Any) -> None:
    """Check that all files have the dataset's columns; pyarrow fills a missing one with nulls."""
    names = set(dataset.schema.names)
    expected_kinds = None
    for path in getattr(dataset, "files", ()):
        schema = dataset.format.inspect(path, dataset.filesystem)
        kinds = {field.name: _get_dtype_kind(field.type) for field in schema if field.name in names}
        expected_kinds = expected_kinds or kinds
        _check_partition_schema(kinds, expected_kinds, path)


def _iter_arrow_batches(dataset: Any, column_names: list[str], batch_size: int) -> Iterator[Any]:
    """Yield Arrow tables of at least half of `batch_size` rows, except for the last."""
    import pyarrow.compute

    columns = {name: pyarrow.compute.field(name) for name in column_names}
    pending = []
    for record_batch in dataset.to_batches(
        columns=columns, batch_size=batch_size, batch_readahead=1, fragment_readahead=1
    ):
        pending.append(record_batch)
        if 2 * sum(map(len, pending)) >= batch_size:
            yield pyarrow.Table.from_batches(pending)
            pending = []
    if pending:
        yield pyarrow.Table.from_batches(pending)


def _map_batches[T](
    map_batch: MapFunction[T], merge: MergeFunction[T], batches: Iterable[Any], offset: int
) -> _Reduction[T]:
    """Reduce consecutive native `batches`, of which the first starts at the row `offset`."""
    result = None
    n_rows = 0
    for batch in filter(len, batches):
        batch_result = map_batch(nw.from_native(batch, eager_only=True), offset + n_rows)
        result = batch_result if result is None else merge(result, batch_result)
        n_rows += len(batch)
    return _Reduction(result, [n_rows])


def _merge_reductions[T](merge: MergeFunction[T], parts: Sequence[_Reduction[T]]) -> _Reduction[T]:
    results = [part.result for part in parts if part.result is not None]
    row_counts = [count for part in parts for count in part.row_counts]
    return _Reduction(reduce(merge, results) if results else None, row_counts)


def _reduce_partition[T](
    map_batch: MapFunction[T],
    merge: MergeFunction[T],
    expected_kinds: ColumnKinds,
    partition: pd.DataFrame,
    index: int,
    offset: int,
) -> _Reduction[T]:
    """Check the schema of one Dask partition, and map-reduce over its batches."""
    kinds = _get_column_kinds(partition.dtypes)
    _check_partition_schema(kinds, expected_kinds, f"partition {index}")
    batch_size = _compute_batch_size(len(expected_kinds))
    starts = range(0, len(partition), batch_size)
    batches = (partition.iloc[start : start + batch_size] for start in starts)
    return _map_batches(map_batch, merge, batches, offset)


def _call_function[T](function: Callable[..., T], *args: object) -> T:
    return function(*args)


def _get_column_kinds(dtypes: pd.Series) -> ColumnKinds:
    return {name: _get_dtype_kind(dtype) for name, dtype in dtypes.items()}


def _get_dtype_kind(dtype: object) -> str | None:
    """Classify an Arrow or pandas `dtype`; the kind of an unlisted dtype is its name."""
    name = str(getattr(dtype, "value_type", dtype)).lower()
    for kind, substrings in _DTYPE_SUBSTRINGS.items():
        if any(substring in name for substring in substrings):
            return kind
    return name


def _check_partition_schema(
    kinds: ColumnKinds, expected_kinds: ColumnKinds, partition_name: str
) -> None:
    """Raise if a partition differs from the first one in its columns or their kinds of values."""
    mismatched_names = list(kinds.keys() ^ expected_kinds.keys())
    if mismatched_names:
        raise ValueError(
            f"The partitions of X have different columns: {partition_name} lacks or adds "
            f"{mismatched_names[:5]}. Write all partitions with the same schema."
        )
    for name, kind in kinds.items():
        expected_kind = expected_kinds[name]
        if kind is not None and expected_kind is not None and kind != expected_kind:
            raise ValueError(
                f"The partitions of X have different dtypes: column {name!r} is {kind} in "
                f"{partition_name}, but {expected_kind} in the first partition. Write all "
                "partitions with the same schema."
            )
