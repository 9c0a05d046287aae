"""The hour, weekday and month of datetime columns in the default model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive import fit_selector

from permsel._data.tables.calendar import find_calendar_columns
from permsel._data.tables.containers import as_table

pytestmark = pytest.mark.filterwarnings("error")


def make_timestamp_frame(n_samples=1000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_samples, 2)), columns=["a", "b"])
    hours = rng.integers(10 * 365 * 24, size=n_samples)
    X["time"] = pd.Timestamp("2012") + pd.to_timedelta(hours, "h")
    return X, X["a"] + rng.normal(size=n_samples)


CALENDAR_EFFECTS = {
    "hour": lambda times: np.sin(times.dt.hour * np.pi / 12),
    "weekday": lambda times: times.dt.day_of_week >= 5,
    "month": lambda times: times.dt.month == 12,
    "hour_by_weekday": lambda times: (times.dt.hour < 12) ^ (times.dt.day_of_week < 3),
}


@pytest.mark.parametrize("make_effect", CALENDAR_EFFECTS.values(), ids=CALENDAR_EFFECTS)
def test_calendar_effect_importance(make_effect):
    X, y = make_timestamp_frame(3000)
    effect = 3 * make_effect(X["time"])
    selector = fit_selector(X, y + effect)
    assert list(selector.get_feature_names_out()) == ["a", "time"]
    assert selector.method_ == "exact"
    assert selector.feature_importances_[2] == pytest.approx(2 * effect.var(), rel=0.25)


CONVERTERS = {
    "polars": pl.from_pandas,
    "strings": lambda X: X.astype({"time": str}),
    "objects": lambda X: X.astype({"time": object}),
    "periods": lambda X: X.assign(time=X["time"].dt.to_period("h")),
    "utc": lambda X: X.assign(time=X["time"].dt.tz_localize("UTC")),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_calendar_effect_independent_of_dtype(convert):
    X, y = make_timestamp_frame(400)
    y = (y + 3 * CALENDAR_EFFECTS["hour"](X["time"])).to_numpy()
    np.testing.assert_array_equal(
        fit_selector(convert(X), y).feature_importances_, fit_selector(X, y).feature_importances_
    )


def test_datetime_not_replaced_by_row_number():
    X, y = make_timestamp_frame()
    X.insert(0, "row_number", X["time"].rank())
    selector = fit_selector(X, y + 3 * CALENDAR_EFFECTS["weekday"](X["time"]))
    assert list(selector.get_feature_names_out()) == ["a", "time"]


@pytest.mark.parametrize(
    ("frequency", "n_periods", "expected_count"),
    [("h", 20, 0), ("h", 100, 1), ("h", 400, 2), ("D", 100, 1), ("D", 500, 2), ("7D", 40, 0)],
)
def test_only_recurring_calendar_columns_derived(frequency, n_periods, expected_count):
    X = pd.DataFrame({"time": pd.date_range("2020", periods=n_periods, freq=frequency)})
    calendar_columns = find_calendar_columns(as_table(X).encoding)
    assert (len(calendar_columns.sources) if calendar_columns else 0) == expected_count
