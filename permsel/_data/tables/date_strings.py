"""Parse strings as dates and times, once for each order of day, month and year.

This module normalizes the strings and chooses the formats, and `pd.to_datetime` does the parsing.
Format inference by a library fails cases of `test_string_columns.py`. `guess_datetime_format` fails
11 of the 26 date cases: it finds no format for two-digit years, "Sep-2021" or "14:10". With
`format="mixed"` or dateutil, 9 fail: these choose the order and the century for each string
separately, not for the column.
"""

import calendar
import re

import numpy as np
import pandas as pd

# An optional date, an optional time, and an optional time zone name, which is ignored.
_DATETIME_PATTERN = re.compile(
    r"(?P<date>[-\w/., ]*?)(?:(?:^|[T:, ]+)(?P<time>\d\d?:\d\d[-+:.,\w ]*?)(?: [A-Z]{3,4})?)?"
)
_UNMATCHED = "?", None  # The date and time of a string that does not match `_DATETIME_PATTERN`.
_TOKEN_PATTERN = re.compile(r"\d+|[^\W\d]+")
_IGNORED_TOKEN_PATTERN = re.compile(r"st|nd|rd|th|at|of|(mon|tue|wed|thu|fri|sat|sun)\w*")
_NORMALIZED_DATE_PATTERN = re.compile(r"\d{8}|(\d+|[a-z]{3})( \d+| [a-z]{3}){1,2}")
_MONTH_ABBREVIATIONS = {name.lower(): name[:3].lower() for name in [*calendar.month_name, "Sept"]}

# The descriptions complete the sentence "The column is parsed as dates ..." in notes.
_YEAR_FIRST = "with the year first"
_MONTH_FIRST = "with the month first"
_DAY_FIRST = "with the day first"
_TIME_OF_DAY = "that are times of day"
_STRPTIME_FORMATS = {
    _YEAR_FIRST: ["%Y %m %d", "%Y%m%d", "%Y %b %d", "%Y %m", "%Y %b", "%y %m %d"],
    _MONTH_FIRST: ["%m %d %Y", "%m %d %y", "%b %d %Y", "%b %d %y", "%m %Y", "%b %Y", "%b %y"],
    _DAY_FIRST: ["%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y"],
}
_SECONDS_PER_CENTURY = 36_525 * 86_400
_SECONDS_PER_YEAR = _SECONDS_PER_CENTURY / 100


def parse_dates(strings: np.ndarray) -> dict[str, np.ndarray]:
    """Parse `strings` to seconds since the Unix epoch, with NaN for those that do not parse.

    Return one array per format description, with the most likely format first.
    """
    matches = (_DATETIME_PATTERN.fullmatch(" ".join(string.split())) for string in strings)
    parts = [match.groups() if match else _UNMATCHED for match in matches]
    date_strings, time_strings = np.array(parts, dtype=object).T
    if np.mean(date_strings == "") > 0.5:
        return {_TIME_OF_DAY: np.where(pd.isna(time_strings), np.nan, _parse_times(time_strings))}

    codes, unique_dates = pd.factorize(date_strings)
    normalized_dates = [_normalize_date(date) for date in unique_dates]
    if not any(map(_NORMALIZED_DATE_PATTERN.fullmatch, normalized_dates)):
        return {}

    dates = pd.Series(normalized_dates, dtype=object)
    seconds_by_order = {
        order: max((_parse_with_format(dates, format_) for format_ in formats), key=_count_parsed)
        for order, formats in _STRPTIME_FORMATS.items()
    }
    has_dots = "." in unique_dates[len(unique_dates) // 2]
    time_seconds = _parse_times(time_strings)
    return {
        order: seconds_by_order[order][codes] + time_seconds
        for order in _rank_orders(seconds_by_order, has_dots)
    }


def _rank_orders(seconds_by_order: dict[str, np.ndarray], has_dots: bool) -> list[str]:
    """Return the plausible orders of day, month and year, by decreasing number of parsed dates."""
    # The initial order breaks ties. Countries that separate with dots put the day first.
    orders = [_DAY_FIRST, _MONTH_FIRST] if has_dots else [_MONTH_FIRST, _DAY_FIRST]

    # "25/09/21" could start with the year. Rule that out if another order parses as many dates
    # with fewer distinct years.
    n_parsed = {order: _count_parsed(seconds) for order, seconds in seconds_by_order.items()}
    min_year_count = min(
        _count_distinct_years(seconds)
        for order, seconds in seconds_by_order.items()
        if n_parsed[order] >= n_parsed[_YEAR_FIRST]
    )
    if _count_distinct_years(seconds_by_order[_YEAR_FIRST]) == min_year_count:
        orders.append(_YEAR_FIRST)
    return sorted(orders, key=lambda order: -n_parsed[order])


def _normalize_date(date: str) -> str:
    """Reduce a date to its numbers and abbreviated month: "Mon, 1st March" becomes "1 mar"."""
    return " ".join(
        _MONTH_ABBREVIATIONS.get(token, token)
        for token in _TOKEN_PATTERN.findall(date.lower())
        if not _IGNORED_TOKEN_PATTERN.fullmatch(token)
    )


def _parse_with_format(dates: pd.Series, strptime_format: str) -> np.ndarray:
    """Parse normalized `dates` to seconds, with the centuries that minimize their range."""
    if strptime_format == "%Y%m%d":  # This format would also accept fewer than 8 digits.
        dates = dates.where(dates.str.len() == 8)
    timestamps = pd.to_datetime(dates, format=strptime_format, errors="coerce")
    seconds = _convert_to_seconds(timestamps)
    if "%y" in strptime_format and timestamps.notna().any():
        # Two-digit years are cyclic. The range ends before the largest gap between them.
        years = np.unique(timestamps.dropna().dt.year)
        last_year = years[np.diff(years, append=years[0] + 100).argmax()]
        seconds[timestamps.dt.year > last_year] -= _SECONDS_PER_CENTURY
    return seconds


def _parse_times(time_strings: np.ndarray) -> np.ndarray:
    """Parse times of day to seconds after midnight UTC.

    None becomes 0, because spreadsheets omit the time at midnight.
    """
    codes, unique_times = pd.factorize(time_strings)
    datetimes = pd.Series([f"1970-01-01 {time}" for time in unique_times], dtype=object)
    timestamps = pd.to_datetime(datetimes, format="mixed", errors="coerce", utc=True)
    return np.append(_convert_to_seconds(timestamps.dt.tz_localize(None)), 0)[codes]


def _convert_to_seconds(timestamps: pd.Series) -> np.ndarray:
    return timestamps.to_numpy("datetime64[us]").view("timedelta64[us]") / np.timedelta64(1, "s")


def _count_parsed(seconds: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnan(seconds)))


def _count_distinct_years(seconds: np.ndarray) -> int:
    return len(np.unique(seconds[~np.isnan(seconds)] // _SECONDS_PER_YEAR))
