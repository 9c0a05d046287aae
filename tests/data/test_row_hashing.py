"""Test the row hashes, on which seeded results depend."""

import numpy as np
import pandas as pd
import pytest

from permsel._data.hashing import hash_elements, hash_rows_until_distinct, hash_values
from permsel._data.tables.containers import as_table

pytestmark = pytest.mark.filterwarnings("error")

SIGNALING_NAN = np.uint64(0x7FF00000000007A2).view(np.float64)
EQUIVALENT_VALUES = [
    pytest.param(0.0, np.nan, id="canonical"),
    pytest.param(-0.0, -np.nan, id="negative"),
    pytest.param(0.0, SIGNALING_NAN, id="signaling_nan"),
]


@pytest.mark.parametrize(("zero", "nan"), EQUIVALENT_VALUES)
def test_hash_elements_reference_values(zero, nan):
    hashes = hash_elements(np.array([[1.5, zero, nan]]), column_indices=np.array([0]))
    assert hashes.tolist() == [[3000422612176285566, 16808009861968932849, 9889893948320267111]]


@pytest.mark.parametrize(("zero", "nan"), EQUIVALENT_VALUES)
def test_hash_values_independent_of_other_rows(zero, nan):
    frame = pd.DataFrame(
        {"number": [1.5, zero, nan], "label": ["a", None, "b"], "integer": [1, 2, 10**18 + 1]}
    )
    expected = hash_values(as_table(frame.assign(number=[1.5, 0, None])))
    assert [hash_values(as_table(frame[i : i + 1]))[0] for i in range(3)] == expected.tolist()
    assert hash_values(as_table(frame.assign(integer=[1, 2, 10**18])))[2] != expected[2]


@pytest.mark.parametrize(
    ("is_excluded", "expected_chunks", "has_ties"),
    [
        pytest.param(None, [[0, 1], [2, 3, 4, 5]], False, id="all_columns"),
        pytest.param(np.any, [[0, 1], [2, 4, 5], [6, 7]], True, id="excluded_column"),
    ],
)
def test_hash_rows_until_distinct_stopping(is_excluded, expected_chunks, has_ties):
    X = np.zeros((10, 8))
    X[:, 3] = np.arange(10)
    initial_hashes = np.zeros(10, dtype=np.uint64)
    result = hash_rows_until_distinct(as_table(X), initial_hashes, is_excluded=is_excluded)
    assert [chunk.tolist() for chunk in result.column_chunks] == expected_chunks
    assert result.has_ties == has_ties
