"""Test that numbers and dates stored as strings give the same results as parsed ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from naive import fit_selector

from permsel._data.tables.containers import as_table

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
PRICES = (RNG.normal(size=300) * 10.0 ** RNG.integers(1, 8, 300)).round(2)
TIMESTAMPS = pd.Timestamp("1995") + pd.to_timedelta(RNG.integers(15_000_000, size=300), "min")


def make_string_table(strings):
    return as_table(pd.DataFrame({"value": pd.Series(list(strings), dtype=object)}))


def encode_strings(strings):
    """Return the values that the default model sees, and assert that they are not categorical."""
    table = make_string_table(strings).to_encoded_table()
    assert table.encoding.categorical_columns == []
    return table.get_encoded_columns(np.array([0]))[0]


def swap_separators(string):
    """Exchange commas and points."""
    return string.translate(str.maketrans(",.", ".,"))


def make_regression_frame(n_rows=400):
    """Return X with columns a, b and c, a y that depends on a and b, and the generator."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    y = (X["a"] + X["b"] + rng.normal(size=n_rows)).to_numpy()
    return X, y, rng


def score_using_native_rows(model, X, y):
    """Compute the negative MSE in a way that requires the real X, not stored predictions."""
    return -np.mean((model.predict(X.copy()) - y) ** 2)


NUMBER_FORMATTERS = {
    "str": str,
    "thousands": "{:,.2f}".format,
    "decimal_comma": lambda x: swap_separators(f"{x:.2f}"),
    "german": lambda x: swap_separators(f"{x:,.2f} €"),
    "french": lambda x: swap_separators(f"{x:,.2f} EUR").replace(".", "\N{NARROW NO-BREAK SPACE}"),
    "swiss": lambda x: f"CHF {x:,.2f}".replace(",", "'"),
    "brazilian": lambda x: swap_separators(f"R$ {x:,.2f}"),
    "sign_before_currency": lambda x: f"-£{-x:,.2f}" if x < 0 else f"£{x:,.2f}",
    "parentheses": lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
    "accounting": lambda x: f" $ ({-x:,.2f})" if x < 0 else f" $ {x:,.2f} ",
    "parentheses_before_unit": lambda x: f"({-x:.2f})%" if x < 0 else f"{x:.2f}%",
    "trailing_minus": lambda x: swap_separators(f"{-x:,.2f}-" if x < 0 else f"{x:,.2f}"),
    "typographic_minus": lambda x: f"{x:+.2f}".replace("-", "\N{MINUS SIGN}"),
    "full_width": lambda x: "".join(chr(ord(char) + 0xFEE0) for char in f"{x:,.2f}"),
    "scientific": lambda x: swap_separators(f"{x:.12E}"),
    "unit": "{:.2f} mg/dL".format,
}


@pytest.mark.parametrize("format_number", NUMBER_FORMATTERS.values(), ids=NUMBER_FORMATTERS)
def test_numeric_strings_formats(format_number):
    strings = [*map(format_number, PRICES.tolist()), "n/a", "", "-", None]
    np.testing.assert_allclose(encode_strings(strings), np.r_[PRICES, [np.nan] * 4], rtol=1e-12)
    assert make_string_table(strings).parsed_string_columns[0].alternative_format is None


NUMBER_EDGE_CASES = {
    "indian_grouping": (["12,34,567.5", "1,000", ".5"], [1234567.5, 1000, 0.5]),
    "accounting_zero": (["$ -  ", "$1.50", "$2.25", "0"], [0, 1.5, 2.25, 0]),
    "three_decimals": (["0.512", "1.234", "12.500"], [0.512, 1.234, 12.5]),
    "grouping_points": (["1.234.567", "1.234", "999"], [1234567, 1234, 999]),
    "infinity": (["1.5", "2.5", "inf", "-inf"], [1.5, 2.5, np.inf, -np.inf]),
    "other_currency": (["$1.5", "$2", "$3", "$4", "¥500"], [1.5, 2, 3, 4, np.nan]),
    "other_unit": (["1.5", "2", "3", "4", "1.2K"], [1.5, 2, 3, 4, np.nan]),
    "integers_with_placeholder": (
        ["23", "24", "25", "100", "?"] * 9,
        [23, 24, 25, 100, np.nan] * 9,
    ),
    "large_integers": (["1" + "0" * 30, "1" + "0" * 31, "5"], [1e30, 1e31, 5]),
    "repeated_prices": (["$5", "$10", "$20"] * 9, [5, 10, 20] * 9),
}


@pytest.mark.parametrize(("strings", "expected"), NUMBER_EDGE_CASES.values(), ids=NUMBER_EDGE_CASES)
def test_numeric_strings_edge_cases(strings, expected):
    np.testing.assert_allclose(encode_strings(strings), expected, rtol=1e-15)


def test_numeric_strings_censored_order():
    strings = ["< -1", "-1", "0", "<0,5", "0,5", "0,6", "99,5", "100", ">100", "≥101", "101+"]
    assert (np.diff(encode_strings(strings)) > 0).all()


@pytest.mark.parametrize("malformed", ["3,5", "1.234,5", "1,2,3", "12-15"])
@pytest.mark.parametrize("template", ["{:g}", "{:,.0f}"])
def test_numeric_strings_malformed_value(malformed, template):
    strings = [template.format(x) for x in np.random.default_rng(0).uniform(0, 5000, 300)]
    expected = np.r_[encode_strings(strings), np.nan]
    np.testing.assert_array_equal(encode_strings([*strings, malformed]), expected)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y/%m/%d %H:%M",
        "%Y.%m.%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y%m%d",
        "%d/%m/%Y",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y",
        "%d/%m/%y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%b %d, %Y",
        "%A, %d %B %Y",
        "%d%b%Y:%H:%M:%S",
        "%B %dth %Y",
        "%Y-%m",
        "%b-%Y",
        "%b-%y",
        "%m/%Y",
        "%H:%M",
    ],
)
def test_date_strings_formats(date_format):
    strings = list(TIMESTAMPS.strftime(date_format)) * 2
    ranks, _ = pd.factorize(pd.to_datetime(strings, format=date_format), sort=True)
    np.testing.assert_array_equal(encode_strings([*strings, "unknown"]), np.r_[ranks, np.nan])
    assert make_string_table(strings).parsed_string_columns[0].alternative_format is None


ASCENDING_DATES = {
    "omitted_midnight": ["25/9/2021", "25/9/2021 0:01", "25/9/2021 14:10", "1/10/2021"],
    "utc_offsets": ["2021-09-25 14:00+02:00", "2021-09-25 13:00+00:00", "2021-09-25 09:00-05:00"],
    "two_digit_years": ["25/09/45", "25/09/68", "25/09/69", "25/09/99", "25/09/04"],
    "ordinal_suffixes": ["1st Sept 2021", "2nd Sept 2021", "13th October 2021"],
}


@pytest.mark.parametrize("strings", ASCENDING_DATES.values(), ids=ASCENDING_DATES)
def test_date_strings_order(strings):
    assert encode_strings(strings).tolist() == list(range(len(strings)))


CATEGORICAL_STRINGS = {
    "prefixed_ids": [f"p{i}" for i in range(99)],
    "leading_zeros": [f"{i:05}" for i in range(99)] * 2,
    "versions": ["1.1", "1.10", "1.2", "1.9"] * 2,
    "postal_codes": [*map(str, range(10115, 10145)), "unknown"] * 3,
    "repeated_integers": [*map(str, range(99)), "", "nan"] * 3,
    "ranges": [f"{i}-{i + 9}" for i in range(10, 99, 10)],
    "seat_numbers": [f"{i}{'ABCDEF'[i % 6]}" for i in range(99)],
    "addresses": [f"{i} {street} Street" for i, street in enumerate(["Main", "High", "Mill"] * 9)],
    "ip_addresses": [f"10.0.{i}.{i + 7}" for i in range(99)],
    "phone_numbers": [f"(555) 123-{i:04}" for i in range(99)],
    "product_codes": [f"SKU-{i}-{i % 9}" for i in range(99)],
    "diagnosis_codes": [f"E{i}.{i % 9}" for i in range(99)],
    "mixed_units": ["950", "1.2K", "3.4K", "5M", "12", "2.2M"],
    "month_names": ["May", "June", "March"],
    "long_strings": [f"{i}{char * 20_000}{i}!" for i in range(9) for char in " 1-,:"],
}


@pytest.mark.parametrize("strings", CATEGORICAL_STRINGS.values(), ids=CATEGORICAL_STRINGS)
def test_string_columns_categorical(strings):
    assert make_string_table(strings).to_encoded_table().encoding.categorical_columns == [0]


def test_padded_numbers_without_repeats_are_parsed():
    encoding = make_string_table([f"{i:05}" for i in range(99)]).to_encoded_table().encoding
    np.testing.assert_array_equal(encoding.values[:, 0], np.arange(99))


def test_string_columns_object_dtype():
    dates = [f"2020-01-{day:02}" for day in (3, 1, 2, 9, 5)]
    X = pd.DataFrame({"mixed": ["a", 1, 2.5, "b", 1], "dates": dates, "digits": list("13529")})
    encoding = as_table(X).to_encoded_table().encoding
    assert encoding.categorical_columns == [0]
    assert encoding.values[:, 1:].T.argsort().tolist() == [[1, 2, 0, 4, 3], [0, 3, 1, 2, 4]]


def test_string_columns_repeated_dates_and_integers():
    X = pd.DataFrame({"day": ["2020-01-03", "2020-01-01", "2020-01-02"], "code": ["7", "3", "5"]})
    assert as_table(pd.concat([X] * 3)).to_encoded_table().encoding.categorical_columns == [1]


@pytest.mark.parametrize(
    ("params", "rtol"),
    [
        pytest.param({}, 0, id="default_model"),
        pytest.param({"estimator": LGBMRegressor(n_estimators=20, verbose=-1)}, 0, id="lightgbm"),
        # Permutations of native rows depend on the order of the strings, so the draws differ.
        pytest.param({"scoring": score_using_native_rows}, 0.1, id="native_scorer"),
    ],
)
def test_fit_string_columns_match_parsed_columns(params, rtol):
    X, y, _ = make_regression_frame()
    dates = pd.Timestamp("2020") + pd.to_timedelta((400 * X["b"]).round(), "D")
    X_parsed = X.assign(a=(3000 * X["a"]).round(2), b=dates)
    X_strings = X.assign(
        a=X_parsed["a"].map(NUMBER_FORMATTERS["german"]), b=dates.dt.strftime("%d.%m.%Y")
    )
    expected = fit_selector(X_parsed, y, task="regression", **params)
    selector = fit_selector(X_strings, y, task="regression", **params)
    np.testing.assert_allclose(
        selector.feature_importances_, expected.feature_importances_, rtol=rtol
    )
    assert expected.notes_ == []
    assert selector.notes_ == [
        "Column 'a' is text, and is read as numbers with a decimal comma.",
        "Column 'b' is text, and is read as dates with the day first.",
    ]


@pytest.mark.parametrize(
    ("format_rank", "message"),
    [
        pytest.param(
            lambda rank: f"{5 * rank + 500:,}",
            "decimal point.*'1,000' can also be read with a decimal comma",
            id="decimal_point",
        ),
        pytest.param(
            lambda rank: swap_separators(f"{5 * rank + 500:,}"),
            "decimal comma.*'1.000' can also",
            id="decimal_comma",
        ),
        pytest.param(
            lambda rank: f"{rank // 12 % 12 + 1}/{rank % 12 + 1}/{2020 + rank // 144}",
            "month first.*'1/10/2020'",
            id="month_first",
        ),
    ],
)
def test_fit_ambiguous_format_warning(format_rank, message):
    X, y, _ = make_regression_frame()
    X["a"] = [format_rank(rank) for rank in X["a"].argsort().argsort()]
    with pytest.warns(UserWarning, match=f"Column 'a'.*{message}"):
        selector = fit_selector(pl.from_pandas(X), y)
    assert selector.feature_importances_[0] > 1.5


@pytest.mark.parametrize("rows_per_string", [1, 2])
@pytest.mark.parametrize(
    "params", [{}, {"scoring": score_using_native_rows}], ids=["default_scorer", "native_scorer"]
)
def test_fit_free_text_informative_missingness(rows_per_string, params):
    X, y, rng = make_regression_frame(n_rows=1200)
    is_present = rng.random(1200) < 0.3
    strings = pd.Series([f"note {i // rows_per_string}" for i in is_present.cumsum()])
    selector = fit_selector(X.assign(note=strings.where(is_present)), y + 2 * is_present, **params)
    # A permutation adds twice the variance of the effect, which is 2² × 0.3 × 0.7.
    assert selector.feature_importances_[3] == pytest.approx(2 * 4 * 0.21, rel=0.3)
