"""Present the stored effects of the selected features under their names."""

from collections.abc import Hashable
from copy import deepcopy

import numpy as np
import pandas as pd

from permsel._data.targets.target import CLASSIFICATION, RANKING, SURVIVAL
from permsel._effects.effects import MAX_CURVES, Curve
from permsel._effects.interactions import Interaction
from permsel._reporting.names import format_names
from permsel._reporting.result import Result


def list_curve_columns(result: Result) -> list[int]:
    """Return the selected columns that have a curve, most important first."""
    columns = [j for j in result.effects.curves if result.decision.support_[j]]
    return sorted(columns, key=lambda j: -result.importances.feature_importances_[j])[:MAX_CURVES]


def build_partial_dependence(result: Result) -> dict[Hashable, Curve]:
    labels = result.columns.labels
    return {labels[j]: deepcopy(result.effects.curves[j]) for j in list_curve_columns(result)}


def list_selected_interactions(result: Result) -> list[Interaction]:
    support = result.decision.support_
    return [pair for pair in result.effects.interactions if support[pair[0]] and support[pair[1]]]


def build_interactions(result: Result) -> pd.DataFrame:
    """Return one row per pair, in which a feature group has its own name."""
    columns = result.columns
    names = columns.labels
    for j, group in enumerate(columns.group_of_column):
        if group is not None:
            names[j] = group
    pairs = list_selected_interactions(result)
    return pd.DataFrame(
        {
            "feature": pd.Series([names[j] for j, _, _ in pairs], dtype=object),
            "other_feature": pd.Series([names[k] for _, k, _ in pairs], dtype=object),
            "strength": np.array([strength for _, _, strength in pairs]),
        }
    )


def describe_responses(result: Result, curve: Curve) -> tuple[str, list[str]]:
    """Return what `curve` shows, and if it has several rows the name of each."""
    performance = result.performance
    n_responses = len(curve["average"])
    names = format_names(result.importances.output_names or (), shorten=True)
    quantity = {SURVIVAL: "survival prediction", RANKING: "relevance score"}.get(
        performance.task_, "prediction"
    )
    if performance.task_ == CLASSIFICATION:
        has_probabilities = performance.oof_predictions_[0].ndim == 2 or bool(names)
        quantity = "predicted probability" if has_probabilities else "class score"
        if not names:
            names = format_names(performance.classes_.tolist(), shorten=True)
            if n_responses == 1:
                return f"{quantity} of {names[-1]}", []
        elif n_responses > len(names):  # each output is padded to the largest number of classes
            width = n_responses // len(names)
            names = [
                f"{name}: {label}" if label else ""
                for name, classes in zip(names, performance.classes_, strict=True)
                for label in [*format_names(classes.tolist(), shorten=True), *[""] * width][:width]
            ]
    if len(names) != n_responses:  # as for several quantiles
        names = [f"column {k}" for k in range(n_responses)]
    return quantity, names if n_responses > 1 else []
