"""Draw the out-of-fold predictions of the model with all features."""

import math

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from permsel._data.targets.survival import split_events_and_times
from permsel._data.targets.target import (
    CLASSIFICATION,
    REGRESSION,
    SURVIVAL,
    as_vector,
    encode_labels,
)
from permsel._reporting.figures.layout import (
    BLUE,
    GRAY,
    ORANGE,
    estimate_label_overflow,
    make_panel_grid,
)
from permsel._reporting.formatting import MetricLabel
from permsel._reporting.names import format_names
from permsel._reporting.result import Result

_MIN_CALIBRATION_BINS = 3
_MAX_CALIBRATION_BINS = 10
_POSITIVES_PER_BIN = 10
_MAX_CLASS_TICKS = 15
_MAX_ANNOTATED_CLASSES = 8
_MAX_HORIZONTAL_CHARACTERS = 30  # of all tick labels together; longer labels are rotated


def draw_predictions(result: Result, y: ArrayLike) -> Figure:
    """Draw the predictions against `y`, in the form that suits the task."""
    performance = result.performance
    task = performance.task_
    classes = performance.classes_
    y_true_folds = _split_target(result, y)
    y_pred_folds = performance.oof_predictions_
    score_by_panel = {f"fold {k}": score for k, score in enumerate(performance.cv_scores_, 1)}
    if task == CLASSIFICATION and len(classes) == 2:
        if y_pred_folds[0].ndim == 2:  # probabilities
            return _draw_binary_curves(y_true_folds, y_pred_folds, classes)
        y_true_folds = [np.concatenate(y_true_folds)]
        y_pred_folds = [np.concatenate(y_pred_folds)]
        score_by_panel = {"all folds": performance.cv_scores_.mean()}

    metric = MetricLabel.from_scoring(result.importances.scoring_)
    panel_height = 3.5
    if task == CLASSIFICATION:  # long class names are rotated below each panel
        panel_height += estimate_label_overflow(format_names(classes, shorten=True))
    figure, panels = make_panel_grid(len(score_by_panel), 3.6, panel_height)
    for ax, y_true, y_pred, (name, score) in zip(
        panels, y_true_folds, y_pred_folds, score_by_panel.items(), strict=True
    ):
        if task == CLASSIFICATION:
            _draw_confusion_matrix(ax, y_true, y_pred, classes)
        else:
            _draw_scatter(ax, y_true, y_pred, task)
        ax.set_title(f"{name}: {metric.name} {metric.format_score(score)}", parse_math=False)
    figure.suptitle("Out-of-fold predictions with all features")
    figure.supxlabel("time (hollow: censored)" if task == SURVIVAL else "true", fontsize="medium")
    figure.supylabel("predicted", fontsize="medium")
    return figure


def _split_target(result: Result, y: ArrayLike) -> list[np.ndarray]:
    """Return `y` on each test set, with class labels encoded as indices into `classes_`."""
    performance = result.performance
    values = as_vector(y)
    if len(values) != performance.n_rows or (values.ndim > 1 and performance.task_ != SURVIVAL):
        raise ValueError(
            f"y must be the single-output target of the {performance.n_rows:,} rows that were "
            f"passed to fit, got shape {values.shape}."
        )
    y_folds = [values[rows] for rows in performance.test_indices_]
    if performance.task_ != CLASSIFICATION:
        return y_folds
    if performance.classes_.dtype.kind in "OU":  # `fit` converts labels such as intervals to text
        y_folds = [y_fold.astype(str) for y_fold in y_folds]
    return [encode_labels(y_fold, performance.classes_) for y_fold in y_folds]


def _draw_scatter(ax: Axes, y_true: np.ndarray, y_pred: np.ndarray, task: str) -> None:
    size = np.clip(3000 / len(y_true), 2, 16)
    if task == SURVIVAL:
        has_event, times = split_events_and_times(y_true)
        ax.scatter(
            times[~has_event],
            y_pred[~has_event],
            s=size,
            c="none",
            edgecolors=ORANGE,
            alpha=0.5,
            rasterized=True,
        )
        y_true = times[has_event]
        y_pred = y_pred[has_event]
    ax.scatter(y_true, y_pred, s=size, color=BLUE, linewidths=0, alpha=0.5, rasterized=True)
    if task == REGRESSION:
        anchor = float(y_true[0])  # the axes are extended to include this point
        ax.axline((anchor, anchor), slope=1, color="black", linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _draw_confusion_matrix(
    ax: Axes, y_true: np.ndarray, y_pred: np.ndarray, classes: np.ndarray
) -> None:
    """Draw the counts, with colors normalized per true class.

    `y_true` holds indices into `classes`, and `y_pred` holds either probabilities or labels.
    """
    n_classes = len(classes)
    predicted = y_pred.argmax(axis=1) if y_pred.ndim == 2 else pd.Index(classes).get_indexer(y_pred)
    counts = confusion_matrix(y_true, predicted, labels=range(n_classes)).T
    fractions = counts / np.maximum(counts.sum(axis=0), 1)
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")

    step = math.ceil(n_classes / _MAX_CLASS_TICKS)
    ticks = range(0, n_classes, step)
    names = format_names(classes, shorten=True)[::step]
    rotation = 90 if sum(map(len, names)) > _MAX_HORIZONTAL_CHARACTERS else 0
    ax.set_xticks(ticks, names, parse_math=False, rotation=rotation)
    ax.set_yticks(ticks, names, parse_math=False)
    if n_classes <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.55 else "black"
            ax.text(column, row, str(count), ha="center", va="center", color=color)


def _draw_binary_curves(
    y_true_folds: list[np.ndarray], y_proba_folds: list[np.ndarray], classes: np.ndarray
) -> Figure:
    """Draw the ROC and calibration curves, with the minority class as the positive one."""
    positive_index = int(np.concatenate(y_true_folds).mean() <= 0.5)
    y_true_folds = [(y_true == positive_index).astype(int) for y_true in y_true_folds]
    y_proba_folds = [y_proba[:, positive_index] for y_proba in y_proba_folds]
    y_true = np.concatenate(y_true_folds)

    figure, (roc_ax, calibration_ax) = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
    _draw_roc_curves(roc_ax, y_true_folds, y_proba_folds)
    _draw_calibration_curve(calibration_ax, y_true, np.concatenate(y_proba_folds))
    for ax in (roc_ax, calibration_ax):
        ax.axline((0, 0), slope=1, color="black", linestyle="--", linewidth=0.8)
    name = format_names(classes, shorten=True)[positive_index]
    figure.suptitle(
        f"Out-of-fold predictions of class {name} ({y_true.mean():.1%} of rows) with all features",
        parse_math=False,
    )
    return figure


def _draw_roc_curves(
    ax: Axes, y_true_folds: list[np.ndarray], y_proba_folds: list[np.ndarray]
) -> None:
    """Draw the ROC curve of each fold that has both classes, and that of all folds pooled."""
    fold_label: str | None = "single fold"
    for y_true, y_proba in zip(y_true_folds, y_proba_folds, strict=True):
        if np.ptp(y_true) > 0:
            false_positive_rate, true_positive_rate, _ = roc_curve(y_true, y_proba)
            ax.plot(
                false_positive_rate, true_positive_rate, color=GRAY, linewidth=0.6, label=fold_label
            )
            fold_label = None  # one legend entry covers all folds

    y_true = np.concatenate(y_true_folds)
    y_proba = np.concatenate(y_proba_folds)
    false_positive_rate, true_positive_rate, _ = roc_curve(y_true, y_proba)
    label = f"all folds: AUC {roc_auc_score(y_true, y_proba):.3f}"
    ax.plot(false_positive_rate, true_positive_rate, color=BLUE, linewidth=2, label=label)
    ax.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")


def _draw_calibration_curve(ax: Axes, y_true: np.ndarray, y_proba: np.ndarray) -> None:
    """Draw the fraction of positives in bins that have equal expected numbers of positives.

    With the quantile bins of `sklearn.calibration`, a class of 2% can fall into the last bin alone.
    """
    order = np.argsort(y_proba, kind="stable")
    expected_positives = np.cumsum(y_proba[order] + 1e-9)  # positive even if all are zero
    n_bins = int(
        np.clip(y_true.sum() // _POSITIVES_PER_BIN, _MIN_CALIBRATION_BINS, _MAX_CALIBRATION_BINS)
    )
    bin_indices = np.minimum(n_bins * expected_positives // expected_positives[-1], n_bins - 1)
    bins = pd.DataFrame({"y_proba": y_proba[order], "y_true": y_true[order]}).groupby(bin_indices)
    means = bins.mean()
    margins = 1.96 * bins["y_true"].sem().fillna(0)
    ax.errorbar(means["y_proba"], means["y_true"], margins, fmt="o-", color=BLUE)
    ax.set(
        title="calibration (95% CI)",
        xlabel="mean predicted probability",
        ylabel="fraction of positives",
    )
