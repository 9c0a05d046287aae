"""Write the notes and warnings about the assumptions that a fit makes."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from permsel._cross_validation.runner import RefitFailure
from permsel._data.samples.dataset import Dataset
from permsel._data.tables.string_columns import CODES, DATES, ParsedStringColumn
from permsel._data.targets.target import CLASSIFICATION, REGRESSION, Target
from permsel._data.targets.task import may_be_classes
from permsel._importance.statistics import FoldImportances
from permsel._metrics.outliers import SelectedLoss
from permsel._metrics.registry import HUBER_NAME, TWEEDIE_NAME
from permsel._reporting.formatting import format_count, format_list
from permsel._reporting.names import shorten_text
from permsel._selection.decision import Decision
from permsel._selection.reasons import Reason
from permsel._selection.signal import SIGNAL_INCONCLUSIVE

_MAX_LISTED_ITEMS = 10  # rows or columns in one warning


class NoSignalWarning(UserWarning):
    """Warning that no feature is significant and the model is not shown to beat a dummy baseline.

    It is also issued if that holds for the selection, because the budget allows nothing that helps.

    See Also
    --------
    PermutationSelector : Issues this warning in `fit` and `select`.
    """


def make_no_signal_warning(signal: str, selected_reasons: list[Reason]) -> Warning:
    """Return the warning for a `signal` that is absent or inconclusive."""
    finding = "No feature is significant and the model predicts no better than a dummy baseline"
    selected = format_count(len(selected_reasons), "feature is", "features are")
    if signal == SIGNAL_INCONCLUSIVE:
        finding = (
            "No feature is significant, and the rows are too few to tell whether the model beats a "
            "dummy baseline"
        )
    elif set(selected_reasons) <= {Reason.MIN_FEATURES, Reason.FORCED}:
        return NoSignalWarning(
            f"{finding}, so only {selected} selected, as min_features and keep require. X may have "
            "too few rows, or its features may be unrelated to y."
        )
    return NoSignalWarning(
        f"{finding}. {selected} selected, but the selection may be unrelated to y."
    )


def describe_futile_budget(decision: Decision) -> str:
    """State that the selection is useless because of its budget."""
    budget = " or ".join(decision.binding_constraints) or "costs"
    return (
        f"No selection within {budget} is shown to beat a dummy baseline, although X has a signal. "
        "Allow more, or do without a model."
    )


class Notes:
    """Collect the `messages` for `notes_`, and `warnings` for those that need attention."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self.warnings: list[Warning] = []
        self._has_listed_outliers = False
        self._subsampling_indices: list[int] = []  # in `messages`

    @property
    def messages_without_subsampling(self) -> list[str]:
        """The notes for a result on all rows, where the sample only supplied replacement values."""
        return [
            message
            for index, message in enumerate(self.messages)
            if index not in self._subsampling_indices
        ]

    def add_misaligned_index(self, argument_name: str) -> None:
        self._add_warning(
            f"{argument_name} has the same index labels as X in another order, and rows are "
            f"matched by position. To match them by label, pass {argument_name}.loc[X.index]."
        )

    def add_inferred_task(self, target: Target, has_task_param: bool) -> None:
        """Note the task inferred from y. With `has_task_param`, say how to override it."""
        message = f"The task was inferred from y as {target.task}"
        if target.classes:
            message += f", with {format_count(target.n_classes, 'class', 'classes')}"
        message += "."
        if has_task_param and target.y.dtype.kind in "iuf" and not (target.y % 1).any():
            if target.classes:
                message += f" If its integers are quantities, set task={REGRESSION!r}."
            else:
                message += f" If its integers are class labels, set task={CLASSIFICATION!r}."
        if has_task_param and may_be_classes(target):
            self._add_warning(f"{message} Otherwise, task={REGRESSION!r} silences this warning.")
        else:
            self.messages.append(message)

    def add_confusable_labels(self, labels: list[str]) -> None:
        self._add_warning(
            f"y has the classes {_quote_names(labels)}, which differ only "
            "in letter case or whitespace. Any feature that predicts which variant a row has will "
            "look important. If they mean the same, use y.str.strip().str.lower()."
        )

    def add_calibration(self) -> None:
        self.messages.append(
            "The estimator's predictions are not calibrated probabilities, as is usual with class "
            "weights, a single tree or an overfitted model. They are recalibrated before the log "
            "loss is computed, so that the selection does not depend on that. For the log loss of "
            "the raw probabilities, set scoring='neg_log_loss'."
        )

    def add_unexpected_fallbacks(self, folds: Sequence[FoldImportances]) -> None:
        """Note why a kind of model that is normally parsed had to be called instead."""
        for reason in dict.fromkeys(fold.fallback_reason for fold in folds):
            message = (
                "Importance was sampled by calling the model, which is slower than usual for this "
                f"kind of model, because {reason}."
            )
            if reason is not None and message not in self.messages:
                self.messages.append(message)

    def add_reversed_scorer(self, metric_name: str) -> None:
        self._add_warning(
            f"The scorer {metric_name} improves when the features that the model needs are "
            "permuted, so it is probably a loss. scoring must be greater for a better model: pass "
            "greater_is_better=False to make_scorer, or negate the value."
        )

    def add_interpolated_rows(self, label: object) -> None:
        self._add_warning(
            f"Many rows of class {shorten_text(str(label))!r} lie exactly on a line between two "
            "others, as the synthetic rows of SMOTE do. They leak across the folds, which makes "
            "noise features look significant. Pass the original rows, and oversample inside the "
            "estimator, in a Pipeline of imbalanced-learn."
        )

    def add_repeated_measures(self, column_names: Sequence[Hashable], n_entities: int) -> None:
        self._add_warning(
            f"The rows look like repeated measures of {n_entities:,} entities with a similar y, "
            f"which the columns {_quote_names(column_names)} identify. The model can memorize the "
            "entities, which makes such columns look significant. If it is to predict for new "
            "entities, pass their IDs as groups."
        )

    def add_cancelling_columns(self, column_names: Sequence[Hashable]) -> None:
        self._add_warning(
            f"The collinear columns {_quote_names(column_names)} have large effects that cancel, "
            "so permuting one of them overstates its importance. Regularize the estimator, or set "
            "feature_groups='auto' to test them together."
        )

    def add_subsampling(self, n_sampled_rows: int, n_total_rows: int, is_reweighted: bool) -> None:
        message = f"max_samples drew a sample of {n_sampled_rows:,} of the {n_total_rows:,} rows."
        if is_reweighted:
            message += " A rare class was oversampled, and is down-weighted to compensate."
        self._subsampling_indices.append(len(self.messages))
        self.messages.append(message)

    def add_uncorrected_oversampling(self) -> None:
        self._subsampling_indices.append(len(self.messages))
        self._add_warning(
            "max_samples oversampled a rare class. The estimator or a scorer accepts no "
            "sample_weight to compensate, so scores and importances describe data in which that "
            "class is more frequent than in y. Increase max_samples to avoid this."
        )

    def add_duplicate_rows(self, duplicate_ids: np.ndarray, are_grouped: bool) -> None:
        """Note how duplicate rows were kept from leaking between training and test sets."""
        if are_grouped:
            handling = "Each row is grouped with its duplicates, in the folds and in the test."
        else:
            handling = (
                "Duplicates link too many groups to merge those, so each fold trains without the "
                "duplicates of its test rows."
            )
        self.messages.append(
            f"{_describe_duplicates(duplicate_ids)}, with the same X and a matching y. {handling}"
        )

    def add_duplicate_leakage(self, duplicate_ids: np.ndarray, has_explicit_splits: bool) -> None:
        """Warn of duplicates across a split. `has_explicit_splits` means a non-integer `cv`."""
        if has_explicit_splits:
            remedy = "Use an integer cv, which keeps duplicates together, or remove them."
        else:
            remedy = "Duplicates link too many groups for any folds to avoid that. Remove them."
        self._add_warning(
            f"{_describe_duplicates(duplicate_ids)}, and cv puts duplicates in both the training "
            "and the test set of a split. The model can memorize them, which makes noise features "
            f"look significant. {remedy}"
        )

    def add_selected_loss(
        self, data: Dataset, output_index: int, selected: SelectedLoss, scores: bool
    ) -> None:
        """Note the default model's loss for one output, unless it is squared error.

        `scores` is True if the loss is also the scoring metric. Otherwise the user's scorer is, and
        the loss serves only training and the significance test.
        """
        loss = selected.loss
        usage = "trained and scored" if scores else "trained and tested"
        if loss.name == TWEEDIE_NAME:
            self.messages.append(
                f"{_describe_output(data.target, output_index)} is skewed and non-negative, so the "
                f"default model is {usage} by a Tweedie deviance of power {loss.params['power']:g}."
                " For squared error, set scoring='neg_mean_squared_error'."
            )
        elif loss.name == HUBER_NAME:
            self._has_listed_outliers = True
            self._add_warning(
                f"{_describe_outliers(data, selected.outlier_rows)} Outliers would dominate the "
                f"squared error, so the default model is {usage} by a Huber loss with delta "
                f"{loss.params['delta']:g}."
            )

    def add_dominant_outliers(self, data: Dataset, outlier_rows: np.ndarray) -> None:
        if len(outlier_rows) == 0 or self._has_listed_outliers:
            return
        self._add_warning(
            f"{_describe_outliers(data, outlier_rows)} Outliers account for most of the test loss, "
            "which reduces the power to detect features that matter for the other rows. Use "
            "scoring='neg_mean_absolute_error' with an estimator trained for it, or a Tweedie "
            "deviance if y is non-negative and long-tailed."
        )

    def add_block_splits(self, n_blocks: int) -> None:
        self.messages.append(
            "The splits of cv are not random samples of rows, so the test treats rows that are "
            f"held out together as one cluster: {format_count(n_blocks, 'block')} in all. With "
            "time or groups passed to fit, the test would have more power."
        )

    def add_date_leakage(self, column_name: Hashable) -> None:
        self._add_warning(
            f"Column {column_name!r} has the same dates in the training and test sets of the "
            "folds. If these are the dates of the observations, the model can memorize them, which "
            f"makes noise features look significant. In that case, pass time={column_name!r}."
        )

    def add_pooled_metric(self, metric_name: str) -> None:
        self.messages.append(
            f"The metric {metric_name} is undefined on the test rows of at least one fold, so it "
            "is computed on the test rows of all folds together. Every fold reports that pooled "
            "score and those importances."
        )

    def add_mixed_objectives(self, metric_name: str) -> None:
        self.messages.append(
            "The models of the folds have different training objectives. All are scored with "
            f"{metric_name}."
        )

    def add_modified_refits(
        self,
        n_selected: int,
        clipped_params: Mapping[str, int] | None,
        failure: RefitFailure | None,
    ) -> None:
        """Note how the refits differed from fitting the estimator on the selected columns.

        `clipped_params` is None if the estimator could not be restricted to those columns.
        """
        consequence = (
            "Refits replaced the dropped columns by constants (their median or mode), so "
            "selection_score_ may differ from the score of a model fitted on the selection alone."
        )
        if failure is not None:
            columns = format_count(failure.n_columns, "column")
            message = f"On {columns}, the estimator raised {failure.error}. {consequence}"
            if failure.is_lookup_error:
                self.messages.append(message)
            else:
                self._add_warning(message)
        elif clipped_params is None:
            self.messages.append(
                f"A step or parameter of the estimator may refer to column indices. {consequence}"
            )
        for name, value in (clipped_params or {}).items():
            self.messages.append(
                f"The estimator's {name} is too large for "
                f"{format_count(n_selected, 'selected feature')}. The selection was scored with "
                f"{name}={value}; use that value to fit the estimator on it."
            )

    def add_column_conversions(
        self,
        column_names: Sequence[Hashable],
        parsed_columns: Mapping[int, ParsedStringColumn],
        unusable_columns: Mapping[int, str],
    ) -> None:
        """Note each parsed or unusable column, and warn once of all ambiguous formats."""
        ambiguity_messages = []
        for j, parsed in parsed_columns.items():
            message = _describe_parsed_column(column_names[j], parsed)
            self.messages.append(message)
            if parsed.alternative_format is not None:
                ambiguity_messages.append(message)

        if ambiguity_messages:
            lines = ambiguity_messages[:_MAX_LISTED_ITEMS]
            n_omitted = len(ambiguity_messages) - len(lines)
            if n_omitted > 0:
                lines.append(f"The notes list {format_count(n_omitted, 'more ambiguous column')}.")
            self.warnings.append(UserWarning("\n".join(lines)))

        for j, description in unusable_columns.items():
            self.messages.append(
                f"Column {column_names[j]!r} is {description}. The model can use only its repeated "
                "values, and whether a value is missing."
            )

    def _add_warning(self, message: str) -> None:
        self.messages.append(message)
        self.warnings.append(UserWarning(message))


def _quote_names(names: Sequence[Hashable]) -> str:
    return format_list(list(map(repr, names)), _MAX_LISTED_ITEMS)


def _describe_duplicates(duplicate_ids: np.ndarray) -> str:
    """Count the rows beyond the first of each ID. The IDs are consecutive from 0."""
    n_rows = len(duplicate_ids)
    n_duplicates = n_rows - duplicate_ids.max() - 1
    predicate = "is a duplicate" if n_duplicates == 1 else "are duplicates"
    return f"{n_duplicates:,} of {n_rows:,} rows {predicate}"


def _describe_output(target: Target, output_index: int) -> str:
    if len(target.y_encoded) == 1:
        return "y"
    name = target.output_names[output_index] if target.output_names else output_index
    return f"Output {name!r} of y"


def _describe_outliers(data: Dataset, rows: np.ndarray) -> str:
    items = [f"row {data.input_indices[i]} (y = {data.target.y[i]})" for i in rows]
    return (
        f"y has {format_count(len(rows), 'outlier')}, by position: "
        f"{format_list(items, _MAX_LISTED_ITEMS)}. Check for data errors or missing-value codes."
    )


def _describe_parsed_column(name: Hashable, parsed: ParsedStringColumn) -> str:
    if parsed.kind == CODES:
        message = (
            f"Column {name!r} holds numbers as text that may be codes, and is treated as "
            "categorical. If it is numeric, convert it with pd.to_numeric."
        )
    else:
        message = f"Column {name!r} is text, and is read as {parsed.kind} {parsed.format}."
    if parsed.placeholders is not None:
        n_placeholders, example = parsed.placeholders
        n_values = format_count(n_placeholders, "unparseable value is", "unparseable values are")
        message += f" {n_values} treated as missing, for example {shorten_text(example)!r}."
    if parsed.alternative_format is not None:
        alternative_format, example = parsed.alternative_format
        dtype = "datetime" if parsed.kind == DATES else "numeric"
        message += (
            f" A value such as {shorten_text(example)!r} can also be read {alternative_format}. To "
            f"remove the ambiguity, convert the column to a {dtype} dtype."
        )
    return message
