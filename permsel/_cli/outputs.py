"""Write the output files atomically, and never where they would be read as input."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from permsel._cli.reading import PARQUET_SUFFIXES, InputTable, has_table_suffix, select_columns


def get_output_paths(args: Namespace, input_files: Sequence[Path]) -> dict[str, Path]:
    """Return the checked paths of the requested outputs, by option name."""
    paths = {
        option: path.resolve()
        for option in ("json", "html", "output")
        if (path := getattr(args, option)) is not None
    }
    if len(set(paths.values())) < len(paths):
        raise ValueError("--json, --html and --output must be different files.")
    if args.output and args.output.suffix.lower() not in (".csv", *PARQUET_SUFFIXES):
        raise ValueError(f"--output must end in .csv or .parquet, got {str(args.output)!r}.")
    for option, path in paths.items():
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise ValueError(f"--{option} {path} is not a regular file in an existing directory.")
        is_input = path.exists() and any(map(path.samefile, input_files))
        if is_input or any(_matches_input(path, Path(pattern).resolve()) for pattern in args.files):
            raise ValueError(f"--{option} {path} would be part of the input. Choose another path.")
    return paths


@contextmanager
def stage_outputs(paths: Mapping[str, Path]) -> Iterator[dict[str, Path]]:
    """Yield temporary paths, whose files replace `paths` if the block raises no error."""
    with ExitStack() as stack:
        staged_paths = {}
        for option, path in paths.items():
            directory = stack.enter_context(TemporaryDirectory(prefix=".permsel-", dir=path.parent))
            staged_paths[option] = Path(directory, "staged")
        yield staged_paths
        for option, path in paths.items():
            os.replace(staged_paths[option], path)


def write_table(table: InputTable, columns: Sequence[str], path: Path, suffix: str) -> None:
    """Write `columns` to `path`, in the format of `suffix`."""
    if suffix.lower() in PARQUET_SUFFIXES:
        select_columns(table.typed, columns).write_parquet(str(path))
    else:
        select_columns(table.verbatim, columns).write_csv(str(path), header=True)


def _matches_input(path: Path, pattern: Path) -> bool:
    return path.full_match(pattern) or (path.is_relative_to(pattern) and has_table_suffix(path))
