"""Test the numeric encoding of y."""

import numpy as np
import pytest

from permsel._data.targets.survival import count_survived_event_times, make_survival_target
from permsel._data.targets.target import make_classification_target, make_partially_observed_target

EVENTS = np.array([True, False, True, False, True])
TIMES = np.array([5.0, 5, 2, 1, 9])
RECORDS = list(zip(EVENTS, TIMES, strict=True))
SIGNED_TIMES = np.where(EVENTS, TIMES, -TIMES)


@pytest.mark.parametrize(
    ("y", "expected_y"),
    [
        pytest.param(np.rec.fromarrays([EVENTS, TIMES]), RECORDS, id="event_time_records"),
        pytest.param(
            np.rec.fromarrays([TIMES, EVENTS.astype(int)]), RECORDS, id="time_event_records"
        ),
        pytest.param(np.c_[EVENTS, TIMES], RECORDS, id="two_columns"),
        pytest.param(SIGNED_TIMES, SIGNED_TIMES.tolist(), id="signed_times"),
    ],
)
def test_survival_target_input_forms(y, expected_y):
    target = make_survival_target(y)
    assert target.y_encoded.tolist() == [[3, -3, 2, -1, 4]]
    assert target.strata.tolist() == EVENTS.tolist()
    assert count_survived_event_times(target.y_encoded[0]).tolist() == [1, 2, 0, 0, 2]
    assert target.y.tolist() == expected_y


@pytest.mark.parametrize(
    "y", [np.c_[TIMES, TIMES], np.c_[EVENTS, TIMES, TIMES]], ids=["no_event", "three_columns"]
)
def test_survival_target_invalid_fields(y):
    with pytest.raises(ValueError, match="two fields"):
        make_survival_target(y)


def test_classification_target_strata():
    assert make_classification_target(np.array(["b", "a", "b"])).strata.tolist() == [1, 0, 1]
    assert make_classification_target(np.eye(3, dtype=int)).strata is None


@pytest.mark.parametrize(
    ("y", "fitted_classes", "expected"),
    [([3, 3, 1], [1, 2, 3], [2, 2, 0]), ([3, 5], np.arange(6), [3, 5])],
    ids=["list", "array"],
)
def test_classification_target_fitted_classes(y, fitted_classes, expected):
    target = make_classification_target(np.array(y), fitted_classes=fitted_classes)
    assert target.y_encoded.tolist() == [expected]


def test_classification_target_constant_output():
    assert make_classification_target(np.c_[[0, 1], [0, 0]]).n_classes == 2


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_observed_mask_missing_outputs(task):
    y = np.c_[[0, 1, np.nan, np.nan, 0], [np.nan, 1, 0, np.nan, 1]]
    target = make_partially_observed_target(y, task)
    np.testing.assert_array_equal(target.observed_mask, ~np.isnan(y.T))
    np.testing.assert_array_equal(target.get_observed_mask(1), ~np.isnan(y[:, 1]))
    assert target.filter_labeled_rows(np.array([4, 3, 0])).tolist() == [4, 0]
