"""Test the notes and warnings about the input."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from naive import fit_selector, make_data
from sklearn.linear_model import Ridge

from permsel import PermutationSelector, measure_importance
from permsel._data.tables.string_columns import NUMBERS, ParsedStringColumn
from permsel._reporting.messages import Notes, make_no_signal_warning
from permsel._selection.reasons import Reason
from permsel._selection.signal import SIGNAL_ABSENT, SIGNAL_INCONCLUSIVE


def test_notes_empty_for_clean_input(regression_frame, regression_data):
    assert fit_selector(*regression_frame, task="regression").notes_ == []
    assert fit_selector(*regression_frame, scoring="r2").notes_ == []
    assert fit_selector(*regression_data, estimator=Ridge()).notes_ == []


@pytest.mark.parametrize(
    ("convert_target", "expected"),
    [
        pytest.param(lambda y: y, "regression.", id="floats"),
        pytest.param(
            lambda y: np.where(y > 0, "a", "b"), "classification, with 2 classes.", id="strings"
        ),
        pytest.param(
            lambda y: (y > 0).astype(int),
            "classification, with 2 classes. "
            "If its integers are quantities, set task='regression'.",
            id="few_integers",
        ),
        pytest.param(
            lambda y: (9 * y).round(),
            "regression. If its integers are class labels, set task='classification'.",
            id="many_integers",
        ),
    ],
)
def test_notes_inferred_task(regression_data, convert_target, expected):
    X, y = regression_data
    selector = fit_selector(X, convert_target(y), rescue=False)
    assert selector.notes_ == [f"The task was inferred from y as {expected}"]


def test_notes_propagate_to_all_outputs():
    X, y = make_data(n_samples=600)
    X = pd.DataFrame(X).assign(
        price=["?"] * 60 + [f"${i}.50" for i in range(540)],
        store=[str(i % 30) for i in range(600)],
        remark=[f"remark {i}" for i in range(600)],
    )
    selector = fit_selector(X, np.exp(y / y.std()), max_samples=500)
    notes = selector.notes_
    expected_fragments = [
        "regression",
        "500 of the 600 rows",
        "Tweedie",
        "'price' is text, and is read as numbers with a decimal point.",
        "'store' holds numbers as text",
        "'remark' is unusable",
    ]
    for fragment, note in zip(expected_fragments, notes, strict=True):
        assert fragment in note
    n_placeholders = np.sum(np.hstack(selector.test_indices_) < 60)
    assert (
        f"{n_placeholders} unparseable values are treated as missing, for example '?'" in notes[3]
    )
    assert selector.summary().splitlines()[-6:] == [f"Note: {note}" for note in notes]
    assert json.loads(json.dumps(selector.to_dict()))["notes"] == notes
    assert selector.select(alpha=0.01).notes_ == notes
    assert pickle.loads(pickle.dumps(selector)).notes_ == notes


def test_notes_many_ambiguous_columns_truncated():
    X, y = make_data(n_features=30)
    with pytest.warns(UserWarning, match="The notes list 20 more ambiguous columns") as caught:
        selector = fit_selector(np.char.mod("%.3f", X + 9), y, task="regression")
    assert len(caught) == 1
    assert len(selector.notes_) == 30
    assert selector.summary().endswith("See notes_ for 18 more notes.")


@pytest.mark.parametrize("name", ["y", "groups", "sample_weight", "by"])
@pytest.mark.filterwarnings("ignore::permsel.NoSignalWarning")
def test_misaligned_index_warning(regression_data, name):
    X_array, y = regression_data
    X = pd.DataFrame(X_array, index=[f"r{i}" for i in range(300)])
    arguments = {
        "y": pd.Series(y, index=X.index),
        "groups": pd.Series(np.arange(300) // 3, index=X.index),
        "sample_weight": pd.Series(1.0, index=X.index),
        "by": pd.Series(y > 0, index=X.index),
    }
    assert PermutationSelector(Ridge()).fit(X, **arguments).notes_ == []

    arguments[name] = arguments[name].reset_index(drop=True)
    assert PermutationSelector(Ridge()).fit(X, **arguments).notes_ == []

    arguments[name] = arguments[name].set_axis(X.index)[::-1]
    with pytest.warns(UserWarning, match=rf"another order.*{name}\.loc\[X\.index\]"):
        PermutationSelector(Ridge()).fit(X, **arguments)
    with pytest.warns(UserWarning, match="another order"):
        (note,) = measure_importance(Ridge().fit(X_array, y), X, **arguments).notes
    assert note.startswith(name)


def test_messages_without_subsampling_keeps_other_notes():
    notes = Notes()
    notes.add_block_splits(5)
    assert notes.messages_without_subsampling == notes.messages
    notes.add_subsampling(100, 1000, is_reweighted=True)
    notes.add_pooled_metric("roc_auc")
    block_note, _, pooling_note = notes.messages
    assert notes.messages_without_subsampling == [block_note, pooling_note]


@pytest.mark.parametrize("signal", [SIGNAL_ABSENT, SIGNAL_INCONCLUSIVE])
@pytest.mark.parametrize(
    ("n_selected", "expected"),
    [
        (0, " 0 features are selected"),
        (1, " 1 feature is selected"),
        (2, " 2 features are selected"),
    ],
)
def test_no_signal_warning_plural(signal, n_selected, expected):
    assert expected in str(make_no_signal_warning(signal, [Reason.MIN_FEATURES] * n_selected))


@pytest.mark.parametrize(
    ("count", "expected_fragments"),
    [
        (1, ["1 of 5 rows is a duplicate,", "1 selected feature.", "1 unparseable value is "]),
        (2, ["2 of 5 rows are duplicates,", "2 selected features.", "2 unparseable values are "]),
    ],
    ids=["singular", "plural"],
)
def test_notes_plural(count, expected_fragments):
    notes = Notes()
    notes.add_duplicate_rows(np.arange(5) % (5 - count), are_grouped=True)
    notes.add_modified_refits(count, clipped_params={"n_components": count}, failure=None)
    parsed = ParsedStringColumn(NUMBERS, "with a decimal point", np.zeros(3), (count, "?"))
    notes.add_column_conversions(["price"], parsed_columns={0: parsed}, unusable_columns={})
    for fragment, message in zip(expected_fragments, notes.messages, strict=True):
        assert fragment in message
