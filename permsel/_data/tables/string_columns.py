"""Detect and parse string columns that represent numbers or dates.

One format parses all values of a column, so that a malformed value cannot change the others. The
few values that it does not parse, such as "?", are *placeholders* for missing values.
"""

import math
import re
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from permsel._data.tables.date_strings import parse_dates
from permsel._data.tables.encoding import EncodedColumns, ValueMapping
from permsel._data.tables.numeric_strings import parse_numbers

# The values of `ParsedStringColumn.kind`.
NUMBERS = "numbers"
DATES = "dates"
CODES = "codes"  # Numbers that identify categories, such as postal codes. They stay categorical.

_MIN_DISTINCT_STRINGS = 3  # With fewer, a categorical column allows the same splits.
# A format must parse this fraction of the distinct strings. A column has few distinct placeholders,
# however many rows contain them.
_MIN_PARSED_FRACTION = 0.8
# A format must also parse this fraction of the strings that the best format parses.
_MIN_FRACTION_OF_BEST = 0.95
# A sample of the distinct strings, with a lower threshold, rejects free text before a full parse.
_SAMPLE_SIZE = 50
_MIN_SAMPLE_FRACTION = _MIN_PARSED_FRACTION / 2
_MAX_STRING_LENGTH = 80  # No number or date is longer, and long strings are slow to match.
_STRINGIFIED_MISSING_VALUES = {"", "nan", "None", "<NA>"}  # Results of `astype(str)` or an export.
_MIN_CODE_LENGTH = 4  # Shorter integers of equal length can be counts or ages.
_MIN_ROWS_PER_CODE = 2  # On average. A model learns nothing from categories that do not repeat.
_PLAIN_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?")


class Placeholders(NamedTuple):
    """The strings of a column that do not parse, and are treated as missing."""

    n_rows: int
    most_common: str


class AlternativeFormat(NamedTuple):
    """Another format that fits a column, and a string to which it gives a different value."""

    format: str
    example: str


class ParsedStringColumn(NamedTuple):
    """The result of parsing the distinct strings of a column."""

    kind: str  # NUMBERS, DATES or CODES
    format: str  # A description for notes, such as "with a decimal comma".
    values: np.ndarray  # (n_categories,), with NaN for a placeholder
    placeholders: Placeholders | None = None
    alternative_format: AlternativeFormat | None = None


def parse_string_columns(encoding: EncodedColumns) -> dict[int, ParsedStringColumn]:
    """Parse the string columns that represent numbers, dates or codes, by column index."""
    excluded_columns = {*encoding.categorical_dtype_columns, *encoding.nested_columns}
    parsed_columns = {}
    for j in sorted(set(encoding.categorical_columns) - excluded_columns):
        categories = encoding.categories[j]
        if len(categories) < _MIN_DISTINCT_STRINGS:
            continue
        codes = encoding.values[:, j]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(categories))
        parsed_column = _parse_column(categories, counts)
        if parsed_column is not None:
            parsed_columns[j] = parsed_column
    return parsed_columns


def apply_parsed_columns(
    encoding: EncodedColumns, parsed_columns: dict[int, ParsedStringColumn]
) -> EncodedColumns:
    """Return the encoding that the table would have if `parsed_columns` held numbers and dates."""
    mappings = {}
    categories = dict(encoding.categories)
    for j, parsed_column in parsed_columns.items():
        if parsed_column.kind == CODES:
            continue
        strings = categories.pop(j)
        values = parsed_column.values
        if parsed_column.kind == DATES:  # Dates are encoded by their rank.
            codes, unique_seconds = pd.factorize(values, sort=True)
            values = np.where(codes < 0, np.nan, codes)
            categories[j] = pd.Index((unique_seconds * 1e6).astype("datetime64[us]"))
        mappings[j] = ValueMapping(strings, np.append(values, np.nan))

    return encoding.apply_mappings(mappings)._replace(
        categories=categories,
        categorical_columns=[j for j in encoding.categorical_columns if j not in mappings],
    )


def parse_numeric_labels(labels: pd.Index) -> np.ndarray | None:
    """Parse distinct `labels` to numbers or NaN. Return None if no number format fits them."""
    values_by_format = _filter_formats(parse_numbers(_normalize_strings(labels)))
    return next(iter(values_by_format.values()), None)


def _parse_column(categories: pd.Index, counts: np.ndarray) -> ParsedStringColumn | None:
    """Parse the `categories` of a column, which occur in `counts` rows; None if no format fits."""
    sample = _normalize_strings(categories[:: math.ceil(len(categories) / _SAMPLE_SIZE)])
    if np.mean([any(map(str.isdigit, string)) for string in sample]) < _MIN_SAMPLE_FRACTION:
        return None

    is_subsample = len(sample) < len(categories)
    code_column = None
    for kind, parse_strings in [(NUMBERS, parse_numbers), (DATES, parse_dates)]:
        if is_subsample and not _filter_formats(parse_strings(sample), _MIN_SAMPLE_FRACTION):
            continue
        strings = _normalize_strings(categories)
        values_by_format = _filter_formats(parse_strings(strings))
        if not values_by_format:
            continue

        best_format = next(iter(values_by_format))
        values = values_by_format.pop(best_format)
        is_placeholder = np.isnan(values)
        if kind == NUMBERS and _is_code_column(strings, values, counts):
            # Dates take precedence, because "20210925" also looks like a code.
            code_column = ParsedStringColumn(CODES, best_format, values)
            continue
        return ParsedStringColumn(
            kind=kind,
            format=best_format,
            values=values,
            placeholders=_summarize_placeholders(strings, is_placeholder, counts),
            alternative_format=_find_alternative_format(strings, values, values_by_format),
        )
    return code_column


def _filter_formats(
    values_by_format: dict[str, np.ndarray], min_fraction: float = _MIN_PARSED_FRACTION
) -> dict[str, np.ndarray]:
    """Keep the formats that parse `min_fraction` of the strings and nearly as many as the best."""
    fractions = {name: np.mean(~np.isnan(values)) for name, values in values_by_format.items()}
    threshold = max(min_fraction, _MIN_FRACTION_OF_BEST * max(fractions.values(), default=0))
    return {
        name: values for name, values in values_by_format.items() if fractions[name] >= threshold
    }


def _summarize_placeholders(
    strings: np.ndarray, is_placeholder: np.ndarray, counts: np.ndarray
) -> Placeholders | None:
    n_rows = int(counts[is_placeholder].sum())
    if n_rows == 0:
        return None
    return Placeholders(n_rows, most_common=strings[np.argmax(counts * is_placeholder)])


def _find_alternative_format(
    strings: np.ndarray, values: np.ndarray, other_values_by_format: dict[str, np.ndarray]
) -> AlternativeFormat | None:
    """Return the first other format that parses one of `strings` to a different value."""
    for other_format, other_values in other_values_by_format.items():
        differs = (other_values < values) | (other_values > values)  # Unlike `!=`, ignores NaN.
        if differs.any():
            return AlternativeFormat(other_format, example=strings[differs.argmax()])
    return None


def _is_code_column(strings: np.ndarray, values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether `strings` may be codes, which their numeric `values` would not represent.

    That holds for repeated plain numbers if parsing would lose digits, as of the versions "1.1" and
    "1.10" or of the postal code "01234". It also holds for integers that are long and of equal
    length, or whose string type no placeholder such as "?" explains.
    """
    is_parsed = ~np.isnan(values)
    numbers = [number.removesuffix(".0") for number in strings[is_parsed]]
    if not all(map(_PLAIN_NUMBER_PATTERN.fullmatch, numbers)):
        return False
    if counts[is_parsed].sum() < _MIN_ROWS_PER_CODE * len(numbers):
        return False

    digits = (number.lstrip("+-") for number in numbers)  # rounding writes "-0.0" beside "0.0"
    value_digit_pairs = set(zip(values[is_parsed].tolist(), digits, strict=True))
    merges_strings = len(value_digit_pairs) > len(np.unique(values[is_parsed]))
    has_leading_zeros = any(re.match(r"0\d", number) for number in numbers)
    has_fractions = any("." in number for number in numbers)
    has_placeholders = not set(strings[~is_parsed]) <= _STRINGIFIED_MISSING_VALUES
    lengths = set(map(len, numbers))
    has_code_length = len(lengths) == 1 and min(lengths) >= _MIN_CODE_LENGTH
    are_integer_codes = not has_fractions and (has_code_length or not has_placeholders)
    return merges_strings or has_leading_zeros or are_integer_codes


def _normalize_strings(labels: pd.Index) -> np.ndarray:
    """Convert `labels` to stripped NFKC strings, and replace long ones by a placeholder."""
    strings = (normalize("NFKC", str(label)).strip() for label in labels.tolist())
    return np.array(
        [string if len(string) <= _MAX_STRING_LENGTH else "…" for string in strings], dtype=object
    )
