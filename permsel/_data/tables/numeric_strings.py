"""Parse strings as numbers, once with a decimal point and once with a decimal comma.

A string consists of digits between two *affixes*, which may contain a sign, a currency, a unit or
an inequality: "(€1.234,50)", "<0.5 mg/dL".

This module interprets the affixes and validates the digit grouping, and `pd.to_numeric` converts
the digits. If the separators are removed without validation, both formats accept "1,234.5" and
"1,2,3", and 15 of the 35 number cases in `test_string_columns.py` fail. Validating with Babel's
`parse_decimal(strict=True)` fails 3 of them, and takes about 10 times as long.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd

# Fragments of regular expressions. Those named *_CHARS go inside a character class.
_CURRENCY = r"[A-Z]{0,2}[$¢£¤¥₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr\.?|Rs\.?"
_MINUS_CHARS = "\\-\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"
_SIGN_OR_SPACE = rf"[{_MINUS_CHARS}+()<>≤≥=\s]"
_GROUPING_CHARS = "\\s'\N{RIGHT SINGLE QUOTATION MARK}"  # Never decimal separators.

_NUMBER_PATTERN = re.compile(
    rf"(?P<prefix>(?:{_SIGN_OR_SPACE}|{_CURRENCY}){{0,20}})"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUPING_CHARS}]*[0-9])?(?:[eE][-+]?[0-9]+)?|inf)"
    r"(?P<suffix>\D{0,16})"
)
# The accounting format writes zero as "$ -".
_ACCOUNTING_ZERO_PATTERN = re.compile(
    rf"(?:{_CURRENCY})\s*[{_MINUS_CHARS}]|[{_MINUS_CHARS}]\s*(?:{_CURRENCY})"
)
# A leading minus, a trailing minus, or parentheses. "#" stands for the digits.
_NEGATIVE_PATTERN = re.compile(rf"[{_MINUS_CHARS}].*#|[{_MINUS_CHARS}]$|\(.*#.*\)")

# A censored value, such as "<0.5", is moved beyond its limit by this fraction of the limit.
_CENSORING_OFFSET = 1e-6
# The limit's magnitude is clipped to this range, so that the offset is nonzero and finite.
_CENSORING_SCALE_RANGE = 1e-9, 1e300


def _compile_digits_pattern(decimal_separator: str, thousands_separator: str) -> re.Pattern[str]:
    """Compile a pattern for digits that are ungrouped, or grouped with one kind of separator.

    Inner groups may have two digits, as in the Indian "12,34,567".
    """
    return re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?P<grouping>[{thousands_separator}{_GROUPING_CHARS}])"
        r"(?:\d{2,3}(?P=grouping))*\d{3})"
        rf"(?:(?P<decimal>[{decimal_separator}])(?P<fraction>\d+))?(?:[eE].*)?|inf"
    )


# The descriptions complete the sentence "The column is parsed as numbers ..." in notes.
_DIGITS_PATTERNS = {
    "with a decimal point": _compile_digits_pattern(".", ","),
    "with a decimal comma": _compile_digits_pattern(",", "."),
}


def parse_numbers(strings: np.ndarray) -> dict[str, np.ndarray]:
    """Parse `strings` to floats, with NaN for those that do not parse.

    Return one array per format description, with the most likely format first. "1,234" and "999"
    fit both formats; the more likely one gives more strings the same number of decimal places.
    """
    matched_indices = []
    digit_strings = []
    affix_codes = []
    code_of_affixes: dict[tuple[str, str], int] = {}
    zero_indices = []
    for i, match in enumerate(map(_NUMBER_PATTERN.fullmatch, strings)):
        if match:
            prefix, digits, suffix = match.groups()
            matched_indices.append(i)
            digit_strings.append(digits)
            affix_codes.append(code_of_affixes.setdefault((prefix, suffix), len(code_of_affixes)))
        elif _ACCOUNTING_ZERO_PATTERN.fullmatch(strings[i]):
            zero_indices.append(i)
    if not matched_indices:
        return {}

    affixes = list(code_of_affixes)
    signs = _parse_signs(affixes, np.bincount(affix_codes))[affix_codes]
    censoring_sides = np.array([_parse_censoring_side(*pair) for pair in affixes])[affix_codes]

    values_by_format = {}
    consistency = {}
    for description, pattern in _DIGITS_PATTERNS.items():
        magnitudes, decimal_counts = _parse_digits(digit_strings, pattern)
        numbers = signs * magnitudes
        scales = np.abs(numbers).clip(*_CENSORING_SCALE_RANGE)
        values = np.full(len(strings), np.nan)
        values[matched_indices] = numbers + censoring_sides * _CENSORING_OFFSET * scales
        values[zero_indices] = 0
        values_by_format[description] = values
        consistency[description] = np.bincount(
            decimal_counts[~np.isnan(numbers)], minlength=1
        ).max()

    descriptions = sorted(values_by_format, key=lambda description: -consistency[description])
    return {description: values_by_format[description] for description in descriptions}


def _parse_digits(
    digit_strings: list[str], pattern: re.Pattern[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each string's value, or NaN if `pattern` rejects it, and its number of decimals."""
    normalized = np.full(len(digit_strings), None)
    decimal_counts = np.zeros(len(digit_strings), dtype=np.intp)
    for i, match in enumerate(map(pattern.fullmatch, digit_strings)):
        if match:
            thousands_separator, decimal_separator, fraction = match.groups("")
            ungrouped = match.group().replace(thousands_separator, "")
            normalized[i] = ungrouped.replace(decimal_separator or ".", ".")
            decimal_counts[i] = len(fraction)
    return pd.to_numeric(normalized).astype(np.float64), decimal_counts


def _parse_signs(affixes: list[tuple[str, str]], counts: np.ndarray) -> np.ndarray:
    """Return the sign, -1 or 1, of each `(prefix, suffix)`; `counts` are their frequencies.

    The sign is NaN if the unit is not the column's most common one, as for "3M" among "4K" and
    "5K". A currency or a percent sign may be omitted.
    """
    units = [re.sub(_SIGN_OR_SPACE, "", prefix + suffix) for prefix, suffix in affixes]
    unit_counts = Counter[str]()
    for unit, count in zip(units, counts, strict=True):
        unit_counts[unit] += count
    ranked_units = [unit for unit, _ in unit_counts.most_common()]
    omittable_units = [unit for unit in ranked_units if re.fullmatch(f"{_CURRENCY}|%", unit)]
    accepted_units = ["", *omittable_units[:1]]
    if ranked_units[0] not in accepted_units:
        accepted_units = ranked_units[:1]

    signs = np.full(len(affixes), np.nan)
    for i, (prefix, suffix) in enumerate(affixes):
        if units[i] in accepted_units:
            signs[i] = -1 if _NEGATIVE_PATTERN.search(f"{prefix}#{suffix}") else 1
    return signs


def _parse_censoring_side(prefix: str, suffix: str) -> int:
    """Return 1 for the affixes of ">5" or "5+", -1 for those of "<5", and otherwise 0."""
    if "=" in prefix:
        return 0
    is_above = ">" in prefix or suffix == "+"
    is_below = "<" in prefix
    return int(is_above) - int(is_below)
