"""Test the formatting of metric names, numbers and user-defined names."""

from itertools import product

import numpy as np
import pytest
from sklearn.metrics import make_scorer, max_error

from permsel._reporting.formatting import MetricLabel, format_count, format_number
from permsel._reporting.names import format_names

PREFIX = "How satisfied were you, overall, with the "
SUFFIX = " during your most recent visit to our store?"


@pytest.mark.parametrize(
    ("scoring", "name", "sign"),
    [
        ("neg_log_loss", "log loss", -1),
        ("roc_auc", "ROC AUC", 1),
        ("ndcg@10", "NDCG@10", 1),
        ("neg_brier_score", "Brier score", -1),
        (repr(make_scorer(max_error, greater_is_better=False)), "max error", -1),
        ("<lambda>", "score", 1),
    ],
)
def test_metric_label_from_scoring(scoring, name, sign):
    assert MetricLabel.from_scoring(scoring) == MetricLabel(name=name, sign=sign)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3.191, "3.19"),
        (0.8, "0.800"),
        (312.2, "312"),
        (31234.5, "31,234"),
        (-0.0, "0"),
        (2e-7, "2.00e-07"),
    ],
)
def test_format_number_significant_digits(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("count", "expected"), [(0, "0 rows"), (1, "1 row"), (2, "2 rows"), (1000, "1,000 rows")]
)
def test_format_count_plural(count, expected):
    assert format_count(count, "row") == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        pytest.param(["a\nb", 1, ("a", 2)], ["a b", "1", "('a', 2)"], id="no_collision"),
        pytest.param(
            [f"{PREFIX}price{SUFFIX}"], ["How satisfied were…sit to our store?"], id="long"
        ),
        pytest.param([1, "1", 2], ["1", "'1'", "2"], id="type"),
        pytest.param([None, "None"], ["None", "'None'"], id="missing_label"),
        pytest.param(
            np.array(["a b", "a  b", "a\tb", "a b "]),
            ["'a b'", "'a  b'", r"'a\tb'", "'a b '"],
            id="whitespace",
        ),
        pytest.param(
            [f"{PREFIX}price{SUFFIX}", f"{PREFIX}staff{SUFFIX}"],
            ["How satisfie…the price dur…o our store?", "How satisfie…the staff dur…o our store?"],
            id="middle",
        ),
        pytest.param(["y", "y", "z"], ["'y' [0]", "'y' [1]", "z"], id="equal"),
    ],
)
def test_format_names_shortened(names, expected):
    assert format_names(names, shorten=True) == expected


@pytest.mark.parametrize("shorten", [True, False])
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["a" * length for length in range(30, 130)], id="length"),
        pytest.param(
            [("-" * 40).join(["", *digits, ""]) for digits in product("01", repeat=4)],
            id="several_spans",
        ),
        pytest.param([f"{PREFIX} {SUFFIX}", f"{PREFIX}{SUFFIX}"], id="long_whitespace"),
        pytest.param([1, "1", "'1'", "'1' [1]"], id="name_equals_repr"),
        pytest.param(["a" * 60, "a" * 18 + "…" + "a" * 17], id="name_equals_shortened_name"),
    ],
)
def test_format_names_distinct(names, shorten):
    texts = format_names(names, shorten=shorten)
    assert len(set(texts)) == len(names)
    if shorten:
        assert max(map(len, texts)) <= 60
