"""Draw the importances per segment or per output as a heatmap."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from permsel._importance.aggregation import Importances
from permsel._reporting.figures.layout import PlottedFeatures, estimate_label_overflow
from permsel._reporting.formatting import format_number
from permsel._reporting.names import format_names
from permsel._reporting.result import Result
from permsel._reporting.summary import HIGHLIGHT_STANDARD_ERRORS

_HEIGHT_FACTOR = 1.2  # rows with annotations need more height than rows with bars
_MAX_FIGURE_WIDTH = 14  # inches
_MAX_ANNOTATED_SEGMENTS = 12
_MAX_TICK_LABELS = 40
_MAX_HORIZONTAL_CHARACTERS = 45  # of all tick labels together; longer labels are rotated


class _Breakdown(NamedTuple):
    """Importances and their standard errors, of shape (n_segments or n_outputs, n_columns)."""

    axis_label: str
    labels: list[str]
    values: np.ndarray
    errors: np.ndarray


def draw_segment_importances(
    result: Result, *, top: int | None, by_output: bool, ax: Axes | None
) -> Axes:
    """Draw one row per feature, and one column per segment or output."""
    features = PlottedFeatures(result, top)
    breakdown = _get_breakdown(result.importances, by_output)
    labels = breakdown.labels
    values = breakdown.values[:, features.column_indices].T
    errors = breakdown.errors[:, features.column_indices].T
    if ax is None:
        width = 4.5 + 0.85 * len(labels) + estimate_label_overflow([*features.names, *labels])
        height = compute_heatmap_height(result, top=top, by_output=by_output)
        _, ax = plt.subplots(figsize=(min(width, _MAX_FIGURE_WIDTH), height), layout="constrained")

    # Including the standard error in the scale keeps the row of a noise feature pale.
    magnitudes = np.abs(values) + HIGHLIGHT_STANDARD_ERRORS * np.nan_to_num(errors)
    row_scales = np.nan_to_num(magnitudes).max(axis=1, keepdims=True)
    scaled_values = values / np.where(row_scales > 0, row_scales, 1)
    ax.imshow(scaled_values, cmap="RdBu", vmin=-1.2, vmax=1.2, aspect="auto")

    title = f"{features.importance_label}\ncolors are scaled per feature"
    if len(labels) <= _MAX_ANNOTATED_SEGMENTS:
        _annotate_values(ax, values, errors, scaled_values)
        title += f"; bold: beyond {HIGHLIGHT_STANDARD_ERRORS} standard errors"
    ax.set_title(title, fontsize="medium", parse_math=False)
    ax.set_xlabel(breakdown.axis_label)
    _set_x_tick_labels(ax, labels)
    features.set_tick_labels(ax)
    return ax


def compute_heatmap_height(result: Result, *, top: int | None, by_output: bool) -> float:
    """Return the figure height in inches for `draw_segment_importances`."""
    labels = _get_breakdown(result.importances, by_output).labels
    features = PlottedFeatures(result, top)
    return _HEIGHT_FACTOR * features.figure_height + estimate_label_overflow(labels)


def _get_breakdown(importances: Importances, by_output: bool) -> _Breakdown:
    """Return the segments, or the outputs if `by_output` is True or there are no segments."""
    segments = importances.get_breakdown("segment")
    outputs = importances.get_breakdown("output")
    if segments and not by_output:
        names = format_names(segments["segments"], shorten=True)
        weights = segments["segment_weights"]
        return _Breakdown(
            axis_label="segment (fraction of the test rows)",
            labels=[f"{name} ({weight:.0%})" for name, weight in zip(names, weights, strict=True)],
            values=segments["segment_importances"],
            errors=segments["segment_errors"],
        )
    if outputs:
        return _Breakdown(
            axis_label="output",
            labels=format_names(outputs["output_names"], shorten=True),
            values=outputs["output_importances"],
            errors=outputs["output_errors"],
        )
    if segments:
        raise ValueError(
            "outputs=True requires a selector fitted with a multi-output y. Use outputs=False to "
            "plot the segments."
        )
    raise ValueError(
        "plots.segments requires a selector fitted with by, a classification target or a "
        "multi-output y."
    )


def _annotate_values(
    ax: Axes, values: np.ndarray, errors: np.ndarray, scaled_values: np.ndarray
) -> None:
    """Write each value on the heatmap. All arrays have shape (n_plotted, n_segments)."""
    for (row, column), value in np.ndenumerate(values):
        is_dark = abs(scaled_values[row, column]) > 0.65
        is_highlighted = abs(value) > HIGHLIGHT_STANDARD_ERRORS * errors[row, column]
        ax.text(
            column,
            row,
            "–" if np.isnan(value) else format_number(value),
            ha="center",
            va="center",
            fontsize="small",
            color="white" if is_dark else "black",
            weight="bold" if is_highlighted else "normal",
        )


def _set_x_tick_labels(ax: Axes, labels: list[str]) -> None:
    step = math.ceil(len(labels) / _MAX_TICK_LABELS)
    ticks = range(0, len(labels), step)
    tick_labels = labels[::step]
    if sum(map(len, tick_labels)) > _MAX_HORIZONTAL_CHARACTERS:
        ax.set_xticks(ticks, tick_labels, parse_math=False, rotation=45, ha="right")
    else:
        ax.set_xticks(ticks, tick_labels, parse_math=False)
