"""Open the input files as one lazy DuckDB relation."""

import glob
from argparse import Namespace
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from permsel._reporting.formatting import format_list

PARQUET_SUFFIXES = (".parquet", ".pq")
_TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
# Dates stay text, so that permsel's parser reads them, and warns of an ambiguous format.
_CSV_TYPES = ["BIGINT", "DOUBLE", "VARCHAR"]
_MAX_LISTED_COLUMNS = 8


class InputTable(NamedTuple):
    """Two views of the same rows."""

    typed: duckdb.DuckDBPyRelation
    verbatim: duckdb.DuckDBPyRelation  # of a CSV file, every value is its text


def find_input_files(patterns: Sequence[str]) -> list[Path]:
    """Expand directories and globs. Each pattern must match a file."""
    files = []
    for pattern in patterns:
        path = Path(pattern)
        if path.is_dir():
            matches = [file for file in path.rglob("*") if has_table_suffix(file)]
        else:
            matches = [path] if path.exists() else [*map(Path, glob.glob(pattern, recursive=True))]
        matches = sorted(file for file in matches if file.is_file())
        if not matches:
            raise FileNotFoundError(f"No CSV or Parquet file is found at {pattern!r}.")
        files += matches
    return list({file.resolve(): file for file in files}.values())


def has_table_suffix(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_SUFFIXES)


def open_table(files: Sequence[Path], args: Namespace) -> InputTable:
    """Open `files`, and check that they have the columns that `args` name."""
    parquet_files = [file for file in files if file.suffix.lower() in PARQUET_SUFFIXES]
    if 0 < len(parquet_files) < len(files):
        raise ValueError("The input has both CSV and Parquet files. Pass one kind, as with a glob.")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    paths = [glob.escape(str(file.absolute())) for file in files]
    if parquet_files:
        table = connection.read_parquet(paths)
        _check_named_columns(table.columns, args, "")
        return InputTable(table, table)

    options: dict[str, Any] = {
        "header": True,
        "encoding": args.encoding,
        "delim": args.delimiter,
        "skip": args.skip_rows,
    }
    try:
        verbatim = _read_csv(connection, paths, all_varchar=True, **options)
    except duckdb.InvalidInputException as error:
        raise ValueError(
            "The input cannot be read as CSV. Check --encoding, --delimiter and --skip-rows, and "
            f"that all rows have the same number of values. DuckDB reports:\n{error}"
        ) from error
    hint = " If those are not the header, set --skip-rows or --delimiter."
    _check_named_columns(verbatim.columns, args, hint)
    typed = _read_csv(
        connection,
        paths,
        decimal_separator=args.decimal,
        auto_type_candidates=_CSV_TYPES,
        types=dict.fromkeys(args.passthrough, "VARCHAR") or None,  # a long ID is no float
        sample_size=-1,
        **options,
    )
    # Spreadsheets save an empty row as a line of delimiters.
    has_value = " OR ".join(f"{quote_name(name)} IS NOT NULL" for name in typed.columns)
    typed = typed.filter(has_value)
    for option in ("target", "weights"):
        if (name := getattr(args, option)) and (option, args.task) != ("target", "classification"):
            _check_number_format(typed, option, name)
    return InputTable(typed, verbatim.filter(has_value))


def select_columns(table: duckdb.DuckDBPyRelation, names: Sequence[str]) -> duckdb.DuckDBPyRelation:
    return table.project(", ".join(map(quote_name, names)))


def quote_name(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _read_csv(
    connection: duckdb.DuckDBPyConnection, paths: list[str], **options: object
) -> duckdb.DuckDBPyRelation:
    """Call the SQL function, because the method of the same name accepts only UTF-8."""
    options = {name: value for name, value in options.items() if value is not None}
    arguments = ", ".join(f"{name} = ${name}" for name in options)
    return connection.sql(f"FROM read_csv($paths, {arguments})", params={"paths": paths} | options)


def _check_named_columns(columns: list[str], args: Namespace, hint: str) -> None:
    named_columns = [
        *((option, getattr(args, option)) for option in ("target", "groups", "time", "weights")),
        *((option, name) for option in ("passthrough", "keep") for name in getattr(args, option)),
    ]
    column_by_key = {column.casefold(): column for column in columns}
    for option, name in named_columns:
        if name is None or name in columns:
            continue
        matches = [column_by_key[key] for key in get_close_matches(name.casefold(), column_by_key)]
        names = format_list([repr(column) for column in matches or columns], _MAX_LISTED_COLUMNS)
        remedy = f"The nearest are {names}." if matches else f"The columns are {names}.{hint}"
        raise ValueError(f"--{option} names {name!r}, which is not a column. {remedy}")


def _check_number_format(table: duckdb.DuckDBPyRelation, option: str, name: str) -> None:
    """Reject a column of numbers that was read as text, whose values would be taken for labels."""
    column = quote_name(name)
    if table.types[table.columns.index(name)] != "VARCHAR":
        return
    number_fraction, example = table.aggregate(
        f"avg(regexp_full_match({column}, '[^\\pL]*\\d[^\\pL]*')::INT), "
        f"min({column}) FILTER (TRY_CAST({column} AS DOUBLE) IS NULL)"
    ).fetchall()[0]
    if example is not None and number_fraction > 0.5:
        raise ValueError(
            f"--{option} names {name!r}, whose values are mostly numbers, but {example!r} is not "
            "read as one. For decimal commas, set --decimal ','. Otherwise correct the value, or "
            "for class labels set --task classification."
        )
