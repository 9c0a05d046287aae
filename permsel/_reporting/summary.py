"""Describe a result in sentences, for `summary()` and for the HTML report."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from permsel._reporting.explanations import format_reason_counts, format_suspicion
from permsel._reporting.fit_statistics import ROW_CLUSTERS
from permsel._reporting.formatting import MetricLabel, format_count, format_list
from permsel._reporting.messages import describe_futile_budget
from permsel._reporting.names import FeatureNameFormatter, format_names
from permsel._reporting.report import get_report_order
from permsel._reporting.result import Result
from permsel._selection.reasons import Reason
from permsel._selection.signal import SIGNAL_ABSENT, SIGNAL_INCONCLUSIVE

# An importance within one output or segment is highlighted beyond this many standard errors.
HIGHLIGHT_STANDARD_ERRORS = 2

_MAX_LISTED_ITEMS = 12
# A feature is unstable if at least this fraction of the folds decides differently about it.
_MIN_UNSTABLE_FRACTION = 1 / 3
# A change that is not significant is inconclusive unless the lower confidence bound of the retained
# gain reaches this fraction.
_MIN_CONCLUSIVE_GAIN = 0.9
_WEAK_EVIDENCE_REASONS = frozenset({Reason.RESCUED, Reason.PROXY, Reason.MIN_FEATURES})
_SIGNAL_WARNINGS = {
    SIGNAL_ABSENT: "No signal: the model predicts no better than a dummy baseline.",
    SIGNAL_INCONCLUSIVE: (
        "No clear signal: the rows are too few to tell whether the model beats a dummy baseline."
    ),
}


def build_summary(result: Result) -> str:
    formatter = SummaryFormatter(result, shorten=True)
    lines = [
        formatter.describe_selection(),
        *formatter.describe_outputs(),
        *formatter.describe_signal(),
        *formatter.describe_scores(),
        *formatter.describe_costs(),
        formatter.describe_test(),
        *formatter.describe_uncertain_features(),
        *formatter.describe_suspicions(),
        *(f"Note: {note}" for note in result.notes_[:_MAX_LISTED_ITEMS]),
    ]
    n_omitted_notes = len(result.notes_) - _MAX_LISTED_ITEMS
    if n_omitted_notes > 0:
        lines.append(f"See notes_ for {format_count(n_omitted_notes, 'more note')}.")
    return "\n".join(lines)


class SummaryFormatter:
    """Write the sections of the summary, each as a sentence or a possibly empty list of them.

    If `shorten` is True, long names are shortened and long lists are truncated.
    """

    def __init__(self, result: Result, *, shorten: bool) -> None:
        self.feature_names = FeatureNameFormatter(result.columns, shorten=shorten)
        self._result = result
        self._shorten = shorten
        self._metric = MetricLabel.from_scoring(result.importances.scoring_)
        self._column_order = get_report_order(result)

    def describe_selection(self) -> str:
        """List the selected features, and count their reasons."""
        decision = self._result.decision
        text = f"Selected {format_selection_size(self._result)}"
        selected = self._get_ordered_indices(decision.support_)
        if selected:
            reason_counts = format_reason_counts(decision.reasons[j] for j in selected)
            text += f": {self._list_features(selected)} ({reason_counts})"
        return f"{text}."

    def describe_outputs(self) -> list[str]:
        """List the selected features that are clearly important to each output of y."""
        importances = self._result.importances
        values = importances.output_importances_
        errors = importances.output_errors_
        if importances.output_names is None or values is None or errors is None:
            return []
        output_names = format_names(importances.output_names, shorten=self._shorten)
        is_important = self._result.decision.support_ & (
            values > HIGHLIGHT_STANDARD_ERRORS * errors
        )
        lines = []
        for k, name in enumerate(output_names[: self._count_listed(output_names)]):
            indices = np.flatnonzero(is_important[k])
            features = self._list_features(indices[np.argsort(-values[k, indices])].tolist())
            lines.append(f"For {name}: {features or 'no individually important feature'}.")
        n_omitted = len(output_names) - len(lines)
        if n_omitted > 0:
            lines.append(f"See output_importances_ for {format_count(n_omitted, 'more output')}.")
        return lines

    def describe_signal(self) -> list[str]:
        """Warn if the model is not shown to beat the dummy baseline."""
        if self._result.decision.is_budget_futile:
            return [describe_futile_budget(self._result.decision)]
        warning = _SIGNAL_WARNINGS.get(self._result.decision.signal)
        return [] if warning is None else [warning]

    def describe_scores(self) -> list[str]:
        """Compare the score of the selection with those of all features and the dummy baseline."""
        decision = self._result.decision
        selection_score = decision.selection_score_
        if decision.support_.all():
            return [self._describe_cv_scores(None)]
        if selection_score is None or decision.gain_retained is None:
            return [self._describe_cv_scores(None), self._describe_missing_score()]
        retained, retained_low, retained_high = decision.gain_retained
        return [
            self._describe_cv_scores(selection_score["score"]),
            self._describe_score_change(selection_score, retained_low),
            self._describe_retained_gain(retained, retained_low, retained_high),
        ]

    def describe_costs(self) -> list[str]:
        """State the cost of the selection, and the effect of each scored source on the metric."""
        decision = self._result.decision
        if decision.cost_ is None:
            return []
        max_cost = self._result.selection_params.max_cost
        budget = "" if max_cost is None else f" (max_cost={max_cost:,g})"
        lines = [f"Cost of the selection: {decision.cost_:,g}{budget}."]
        names = format_names((source["name"] for source in decision.sources), shorten=self._shorten)
        for name, source in zip(names, decision.sources, strict=True):
            if source["adds"] is None:
                continue
            status = "paid" if source["paid"] else "not paid"
            effect = "having it changes" if source["paid"] else "having it for free would change"
            lines.append(
                f"Source {name} (cost {source['price']:,g}, {status}): "
                f"{effect} {self._metric.name} by {self._metric.format_change(source['adds'])}."
            )
        return lines

    def describe_test(self) -> str:
        """State the sample, the independent unit and the parameters of the significance test."""
        performance = self._result.performance
        params = self._result.selection_params
        n_test_rows = len(np.unique(np.concatenate(performance.test_indices_)))
        folds = format_count(len(performance.test_indices_), "fold")
        if performance.cluster_kind == ROW_CLUSTERS:
            parts = [f"{n_test_rows:,} independent rows in {folds}"]
        else:
            parts = [f"{n_test_rows:,} rows in {folds}"]
            if performance.cluster_kind is not None:
                parts.append(f"clustered by {performance.cluster_kind}")
        if params.alpha is None:
            parts.append("not applied because alpha=None")
        else:
            correction = f'"{params.correction}"' if params.correction else "None"
            parts.append(f"alpha={params.alpha:g}, correction={correction}")
        return f"Test: {', '.join(parts)}."

    def describe_uncertain_features(self) -> list[str]:
        """List the features that are selected on weak evidence, or on which the folds disagree."""
        decision = self._result.decision
        support = decision.support_
        frequency = decision.selection_frequency_
        is_weak = np.array([reason in _WEAK_EVIDENCE_REASONS for reason in decision.reasons])
        is_unstable = np.zeros_like(support)
        if frequency is not None:
            is_unstable = np.abs(frequency - support) >= _MIN_UNSTABLE_FRACTION
        masks = {
            "Selected on weak evidence": is_weak,
            "Selected but unstable": support & is_unstable & ~is_weak,
            "Dropped but unstable": ~support & is_unstable,
        }
        return [
            self._describe_selection_frequencies(heading, mask)
            for heading, mask in masks.items()
            if mask.any()
        ]

    def describe_suspicions(self) -> list[str]:
        """List the features of each suspicion."""
        suspicions = self._result.columns.suspicions
        indices_by_suspicion = defaultdict(list)
        for j in self._column_order.tolist():
            if j in suspicions:
                indices_by_suspicion[suspicions[j]].append(j)
        return [
            f"Check {self._list_features(indices)}: {format_suspicion(suspicion)}."
            for suspicion, indices in indices_by_suspicion.items()
        ]

    def _describe_cv_scores(self, selection_score: float | None) -> str:
        scores = {
            "with the selection": selection_score,
            "with all features": self._result.performance.cv_scores_.mean(),
            "for a dummy baseline": self._get_dummy_score(),
        }
        parts = [
            f"{self._metric.format_score(score)} {model}"
            for model, score in scores.items()
            if score is not None
        ]
        return f"Cross-validated {self._metric.name}: {', '.join(parts)}."

    def _describe_missing_score(self) -> str:
        if not self._result.decision.support_.any():
            return "The selection is empty, so it was not scored."
        if self._result.selection_params.rescue:
            return "The selection was not scored: that requires a new fit with these parameters."
        return "The selection was not scored: that requires rescue=True."

    def _describe_score_change(self, selection_score: dict[str, float], retained_low: float) -> str:
        metric = self._metric
        low = selection_score["low"]
        high = selection_score["high"]
        if high < 0:
            conclusion = "significantly worse"
        elif low > 0:
            conclusion = "significantly better"
        elif retained_low >= _MIN_CONCLUSIVE_GAIN:
            conclusion = "not significant"
        else:
            conclusion = "inconclusive: too few rows to rule out a much worse score"
        # Negating the score to get a loss reverses the order of the bounds.
        bounds = [low, high] if metric.sign > 0 else [high, low]
        interval = " to ".join(map(metric.format_change, bounds))
        change = metric.format_change(selection_score["difference"])
        capitalized_name = metric.name[0].upper() + metric.name[1:]
        return (
            f"{capitalized_name} change from selection: {change} (95% CI {interval}), {conclusion}."
        )

    def _describe_retained_gain(self, fraction: float, low: float, high: float) -> str:
        if self._get_dummy_score() is None:
            retained = "unknown, because the dummy baseline has no score"
        elif np.isnan(fraction):
            retained = "undefined, because the model with all features has no gain"
        elif np.isnan(low):
            retained = f"{fraction:z.0%} (95% CI unbounded)"
        else:
            retained = f"{fraction:z.0%} (95% CI {low:z.0%} to {high:z.0%})"
        return f"Gain over the dummy baseline retained: {retained}."

    def _describe_selection_frequencies(self, heading: str, mask: np.ndarray) -> str:
        indices = self._get_ordered_indices(mask)
        frequency = self._result.decision.selection_frequency_
        if frequency is None:
            return f"{heading}: {self._list_features(indices)}."
        n_folds = len(self._result.performance.cv_scores_)
        items = [
            f"{name} ({round(frequency[j] * n_folds)}/{n_folds})"
            for j, name in self.feature_names.format_features(indices).items()
        ]
        listed = format_list(items, self._count_listed(items))
        return f"{heading} (folds that select it): {listed}."

    def _get_dummy_score(self) -> float | None:
        """Return None if the score was not saved, or if the scorer has none for a constant."""
        score = self._result.performance.constant_score_
        return score if score is not None and np.isfinite(score) else None

    def _get_ordered_indices(self, mask: np.ndarray) -> list[int]:
        """Return the indices of the columns in `mask`, in the order of the report."""
        return self._column_order[mask[self._column_order]].tolist()

    def _list_features(self, column_indices: Iterable[int]) -> str:
        names = list(self.feature_names.format_features(column_indices).values())
        return format_list(names, self._count_listed(names))

    def _count_listed(self, items: list[str]) -> int:
        """Return the maximum number of `items` to show."""
        return _MAX_LISTED_ITEMS if self._shorten else len(items)


def format_selection_size(result: Result) -> str:
    """Count the selected columns and all columns, as in "4 of 10 features"."""
    all_features = format_count(result.columns.n_features_in_, "feature")
    return f"{len(result.selected_indices):,} of {all_features}"
