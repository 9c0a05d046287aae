"""Parse the command line, and turn the outcome into an exit code.

This module imports only the standard library, so that `--help` answers at once.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from permsel import __version__

EXIT_SUCCESS = 0
EXIT_BAD_INPUT = 2  # as for an error that argparse finds
EXIT_NO_SIGNAL = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit code."""
    parser = make_parser()
    args = parser.parse_args(argv)
    if not (find_spec("duckdb") and find_spec("pyarrow")):
        parser.error('the command line needs DuckDB and pyarrow: pip install "permsel[cli]"')

    import duckdb

    from permsel._cli.select_command import run_selection

    try:
        has_signal = run_selection(args)
    except (ValueError, OSError, duckdb.Error) as error:
        print(f"permsel: error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    return EXIT_SUCCESS if has_signal else EXIT_NO_SIGNAL


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="permsel", description="Feature selection by cross-validated permutation importance."
    )
    parser.add_argument("--version", action="version", version=f"permsel {__version__}")
    select = parser.add_subparsers(dest="command", required=True).add_parser(
        "select",
        help="select the features of a table",
        description="Select the features of a table, and print a summary.",
        epilog=f"Exit codes: {EXIT_SUCCESS} for success, {EXIT_BAD_INPUT} for bad input, "
        f"{EXIT_NO_SIGNAL} if no signal was found.",
    )
    select.add_argument(
        "files", nargs="+", metavar="FILE", help="a CSV or Parquet file, a directory or a glob"
    )
    select.add_argument("--quiet", action="store_true", help="show no progress")
    _add_column_options(select)
    _add_output_options(select)
    _add_parameter_options(select)
    _add_csv_options(select)
    return parser


def _add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns")
    group.add_argument("--target", required=True, metavar="NAME", help="the column to predict")
    group.add_argument("--groups", metavar="NAME", help="labels of dependent rows")
    group.add_argument("--time", metavar="NAME", help="dates or numbers, for forward folds")
    group.add_argument("--weights", metavar="NAME", help="sample weights")
    add_names = partial(group.add_argument, nargs="+", action="extend", default=[], metavar="NAME")
    add_names(
        "--passthrough", help="columns that are not modeled, such as an ID; --output has them"
    )
    add_names("--keep", help="features that are always selected")


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outputs")
    add_path = partial(group.add_argument, type=Path, metavar="PATH")
    add_path("--json", help="write the result, as from to_dict()")
    add_path("--html", help="write the report")
    add_path("--output", help="write the table without the dropped features, as .csv or .parquet")
    add_path("--previous", help="an earlier --json: prefer its features, and print what changed")


def _add_parameter_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("parameters of PermutationSelector")
    group.add_argument("--task", choices=["classification", "regression"], help="if not inferred")
    group.add_argument("--scoring", metavar="NAME", help="a scikit-learn scorer")
    group.add_argument("--alpha", type=float, metavar="LEVEL", help="the false discovery rate")
    group.add_argument(
        "--tolerance", type=float, metavar="FRACTION", help="the acceptable loss of score"
    )
    group.add_argument(
        "--max-features", type=_parse_size, metavar="N", help='a number of features, or "fewest"'
    )
    add_integer = partial(group.add_argument, type=int, metavar="N")
    add_integer("--min-features", help="the minimum number of features")
    add_integer("--cv", help="the number of folds")
    add_integer("--max-samples", help="the number of rows to sample from a large table")
    add_integer("--n-jobs", help="the number of parallel jobs")
    add_integer("--random-state", help="the seed")


def _add_csv_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("CSV files")
    group.add_argument("--encoding", default="utf-8", choices=["utf-8", "utf-16", "latin-1"])
    group.add_argument("--delimiter", metavar="CHARACTER", help="if it is not detected")
    group.add_argument(
        "--decimal", default=".", choices=[".", ","], metavar="CHARACTER", help='"." or ","'
    )
    group.add_argument(
        "--skip-rows", type=int, metavar="N", help="lines above the header, if not detected"
    )


def _parse_size(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
