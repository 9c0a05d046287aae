"""Format results as Markdown tables, and write them into `docs/benchmarks.md`."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def publish_table(
    args: argparse.Namespace, name: str, table: pd.DataFrame, formats: Mapping[str, str] | str
) -> None:
    """Print `table`, and with `--write` also replace the page's table that is marked `name`."""
    markdown = format_table(table, formats)
    print(f"{name}\n\n{markdown}", flush=True)
    if args.write:
        page = replace_table(PAGE_PATH.read_text("utf-8"), name, markdown)
        PAGE_PATH.write_text(page, "utf-8")


def format_table(table: pd.DataFrame, formats: Mapping[str, str] | str) -> str:
    """Return the columns of `table` as Markdown. `formats` has format specifications by column."""

    def format_cell(column: str, value: object) -> str:
        if isinstance(value, str):
            return value
        if pd.isna(value):
            return "–"
        specification = formats if isinstance(formats, str) else formats.get(column, ",.0f")
        return format(value, specification).replace("-", "−")

    rows = [
        list(table.columns),
        *([format_cell(*cell) for cell in row.items()] for row in table.to_dict("records")),
    ]
    header, *lines = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * table.shape[1], "|\n", *lines])


def replace_table(page: str, name: str, markdown: str) -> str:
    """Return `page` with `markdown` between the comments that mark the table `name`."""
    start = f"<!-- table {name} -->"
    end = "<!-- end -->"
    table = f"{start}\n\n{markdown}\n{end}"
    page, n_matches = re.subn(f"{start}.*?{end}", lambda _: table, page, flags=re.DOTALL)
    if n_matches != 1:
        raise ValueError(f"The page must have one table that is marked {name!r}, not {n_matches}.")
    return page


def format_shape(shape: tuple[int, int]) -> str:
    n_rows, n_features = shape
    return f"{n_rows:,} × {n_features:,}"
