"""`permsel select`: fit a selector on files, print its summary and write the outputs."""

import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path

from permsel._cli.outputs import get_output_paths, stage_outputs, write_table
from permsel._cli.reading import InputTable, find_input_files, open_table, select_columns
from permsel._reporting.messages import NoSignalWarning
from permsel._selector import PermutationSelector


def run_selection(args: Namespace) -> bool:
    """Run the command, and return whether a signal was found."""
    role_columns = _list_role_columns(args)
    files = find_input_files(args.files)
    output_paths = get_output_paths(args, files)
    previous = None if args.previous is None else _read_kept_features(args.previous)
    table = open_table(files, args)

    with stage_outputs(output_paths) as paths:
        with warnings.catch_warnings(record=True) as fit_warnings:
            warnings.simplefilter("always", NoSignalWarning)
            selector = _fit_selector(table, args, role_columns, previous)
        for warning in fit_warnings:
            print(f"permsel: warning: {warning.message}", file=sys.stderr)
        result = selector.to_dict()
        if "json" in paths:
            paths["json"].write_text(json.dumps(result, indent=2, allow_nan=False), "utf-8")
        if "html" in paths:
            paths["html"].write_text(selector.to_html(), "utf-8")
        if "output" in paths:
            dropped = set(selector.feature_names_in_) - {*result["kept"], args.time}
            columns = [name for name in table.typed.columns if name not in dropped]
            write_table(table, columns, paths["output"], args.output.suffix)

    print(selector.summary())
    if previous is not None:
        print(_describe_changes(previous, result["kept"]))
    return not any(warning.category is NoSignalWarning for warning in fit_warnings)


def _list_role_columns(args: Namespace) -> list[str]:
    """Return the columns that are arguments of `fit`, which must be distinct."""
    names = [args.target, args.groups, args.time, args.weights]
    names = [name for name in names if name is not None]
    if len(set(names)) < len(names):
        raise ValueError("--target, --groups, --time and --weights must name different columns.")
    return names


def _fit_selector(
    table: InputTable, args: Namespace, role_columns: list[str], previous: list[str] | None
) -> PermutationSelector:
    columns = [
        name for name in table.typed.columns if name in role_columns or name not in args.passthrough
    ]
    features = {*columns} - {args.target, args.groups, args.weights}
    prefer = previous and [name for name in previous if name in features]
    selector = PermutationSelector(verbose=not args.quiet, prefer=prefer or None)
    options = {name: getattr(args, name, None) for name in selector.get_params()}
    selector.set_params(
        **{name: value for name, value in options.items() if value not in (None, [])}
    )
    return selector.fit(
        select_columns(table.typed, columns),
        args.target,
        groups=args.groups,
        sample_weight=args.weights,
        time=args.time,
    )


def _read_kept_features(path: Path) -> list[str]:
    message = f"--previous {path} is not a file that --json has written."
    try:
        result = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{message} {error}") from error
    match result:
        case {"kept": [*names]}:
            return [str(name) for name in names]
    raise ValueError(f'{message} It has no list "kept".')


def _describe_changes(previous: list[str], kept: list[str]) -> str:
    changes = {
        "Entered": [name for name in kept if name not in previous],
        "Left": [name for name in previous if name not in kept],
    }
    lines = [f"{change}: {', '.join(names)}." for change, names in changes.items() if names]
    return "\n".join(lines) or "The selection is the same as the previous one."
