"""Describe one feature in a few sentences, for `explain()`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from permsel._data.features.grouping import ColumnResolver
from permsel._effects.direction import DECREASING, INCREASING, NON_MONOTONIC
from permsel._reporting.drop_causes import CauseKind, find_covering_column, find_drop_causes
from permsel._reporting.effects import describe_responses, list_selected_interactions
from permsel._reporting.explanations import (
    describe_dropped_columns,
    format_reasons,
    format_suspicion,
)
from permsel._reporting.formatting import MetricLabel, format_number
from permsel._reporting.names import FeatureNameFormatter, shorten_text
from permsel._reporting.report import compute_confidence_intervals, get_confidence_level
from permsel._reporting.result import Result
from permsel._selection.reasons import Reason

_DIRECTION_PHRASES = {
    INCREASING: "rises with it",
    DECREASING: "falls as it rises",
    NON_MONOTONIC: "both rises and falls with it",
}


def explain_feature(result: Result, feature: Hashable) -> str:
    """Describe a feature, which is the name of a group, or the name or the position of a column."""
    columns = result.columns
    if (
        isinstance(feature, Hashable)
        and feature in columns.feature_groups_
        and feature not in (columns.names or ())
    ):
        column = columns.group_of_column.index(feature)
    else:
        (column,) = (
            ColumnResolver(columns.names, columns.n_features_in_)
            .resolve_columns([feature], "feature")
            .tolist()
        )
    writer = _FeatureWriter(result, column)
    if result.decision.support_[column]:
        sentences = [
            writer.describe_selection(),
            writer.describe_importance(),
            writer.describe_curve(),
            writer.describe_interaction(),
        ]
    else:
        sentences = [writer.describe_removal(), writer.describe_importance()]
    if suspicion := format_suspicion(columns.suspicions.get(column)):
        sentences.append(f"Check it: {suspicion}.")
    return " ".join(filter(None, sentences))


class _FeatureWriter:
    """Write the sentences on the feature of one column. One that does not apply is empty."""

    def __init__(self, result: Result, column: int) -> None:
        self._result = result
        self._column = column
        self._formatter = FeatureNameFormatter(result.columns, shorten=False)
        self._name = self._format_name(column)
        self._reason = format_reasons(result)[column]

    def describe_selection(self) -> str:
        return f"{self._name} is kept ({self._reason})."

    def describe_importance(self) -> str:
        importances = self._result.importances
        metric = MetricLabel.from_scoring(importances.scoring_)
        low, high = (bounds[self._column] for bounds in compute_confidence_intervals(self._result))
        value = format_number(importances.feature_importances_[self._column])
        level = 100 * get_confidence_level(self._result)
        return (
            f"Its importance, the {metric.importance_label}, is {value} ({level:g}% CI "
            f"{format_number(low)} to {format_number(high)})."
        )

    def describe_curve(self) -> str:
        effects = self._result.effects
        curve = effects.curves.get(self._column)
        if curve is None:
            return ""
        direction = effects.directions.get(self._column)
        if direction == "":
            return "The folds do not support a direction of its effect."
        quantity, response_names = describe_responses(self._result, curve)
        response = int(np.ptp(curve["average"], axis=1).argmax())
        if response_names:
            quantity += f" for {response_names[response]}"
        average = curve["average"][response]
        extremes = [int(average.argmin()), int(average.argmax())]
        lowest, highest = (
            f"{format_number(average[i])} at {_format_value(curve['grid_values'][i])}"
            for i in extremes
        )
        if direction is None:
            return f"The mean {quantity} ranges from {lowest} to {highest}."
        if direction == DECREASING:
            lowest, highest = highest, lowest
        return f"The mean {quantity} {_DIRECTION_PHRASES[direction]}, from {lowest} to {highest}."

    def describe_interaction(self) -> str:
        feature_of_column = self._result.importances.feature_of_column
        for first, second, strength in list_selected_interactions(self._result):
            for column, other in [(first, second), (second, first)]:
                if feature_of_column[column] == feature_of_column[self._column]:
                    return (
                        f"It interacts most with {self._format_name(other)}, which accounts for "
                        f"{strength:.1%} of the variance of the predictions."
                    )
        return ""

    def describe_removal(self) -> str:
        result = self._result
        column = self._column
        cause = find_drop_causes(result).get(column)
        if cause is None or column in describe_dropped_columns(result.columns, result.decision):
            is_over_budget = result.decision.reasons[column] is Reason.OVER_BUDGET
            cause_phrase = (
                " by a constraint" if is_over_budget and self._reason.startswith("cut") else ""
            )
            sentence = f"{self._name} is dropped{cause_phrase} ({self._reason})."
            covering_column = find_covering_column(result, column)
            if (
                covering_column is not None
                and (name := self._format_name(covering_column)) not in self._reason
            ):
                sentence += f" The kept feature {name} carries similar information."
            return sentence
        if cause.kind is CauseKind.COVERED:
            return (
                f"{self._name} is dropped because {self._format_name(cause.covering_column)}, "
                "which is kept, covers it: the two are associated, and the model gains little from "
                "having both."
            )
        assert result.columns.association_bound is not None
        if cause.kind is CauseKind.UNRELATED:
            bound = result.columns.association_bound[column]
            return (
                f"{self._name} is dropped because it appears unrelated to the target: the model "
                f"does not need it, and its own correlation with y is below {bound:.2f}."
            )
        sentence = (
            f"{self._name} is dropped because there are too few rows to tell whether it helps."
        )
        if result.columns.is_related is not None and result.columns.is_related[column]:
            sentence += " On its own, it is associated with the target."
        return sentence

    def _format_name(self, column: int) -> str:
        feature_of_column = self._result.importances.feature_of_column
        members = np.flatnonzero(feature_of_column == feature_of_column[column]).tolist()
        return next(iter(self._formatter.format_features(members).values()))


def _format_value(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else format_number(value)
    return repr(shorten_text(value)) if isinstance(value, str) else str(value)
