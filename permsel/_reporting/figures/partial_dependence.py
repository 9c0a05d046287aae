"""Draw the partial dependence of the selected features, one panel for each."""

import math

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from permsel._effects.effects import Curve
from permsel._reporting.effects import describe_responses, list_curve_columns
from permsel._reporting.figures.layout import BLUE, GRAY, GREEN, ORANGE
from permsel._reporting.names import format_names
from permsel._reporting.result import Result

_N_PANEL_COLUMNS = 3
_PANEL_HEIGHT = 2.4  # inches
_MAX_HORIZONTAL_CHARACTERS = 24  # of all tick labels together; longer labels are rotated
# The color and the marker of each class or output that is shown.
_STYLES = (
    (BLUE, "o"),
    (ORANGE, "s"),
    (GREEN, "D"),
    (GRAY, "^"),
    ("#CC79A7", "v"),
    ("#E69F00", "P"),
)


def compute_figure_height(result: Result, top: int | None) -> float:
    return 0.6 + _PANEL_HEIGHT * math.ceil(len(list_curve_columns(result)[:top]) / _N_PANEL_COLUMNS)


def draw_partial_dependence(result: Result, *, top: int | None, figure: Figure | None) -> Figure:
    """Draw the mean curves, with the range over the folds."""
    if top is not None and top < 1:
        raise ValueError(f"top must be None or at least 1, got {top!r}.")
    columns = list_curve_columns(result)[:top]
    if not columns:
        raise ValueError(
            "partial_dependence_ is empty, because no single column is kept or an earlier release "
            "fitted this selector. Fit it again."
        )
    if figure is None:
        figure = plt.figure(figsize=(9, compute_figure_height(result, top)), layout="constrained")
    n_rows = math.ceil(len(columns) / _N_PANEL_COLUMNS)
    grid = figure.subplots(n_rows, min(len(columns), _N_PANEL_COLUMNS), sharey=True, squeeze=False)
    for ax in grid.flat[len(columns) :]:
        ax.remove()

    curves = [result.effects.curves[j] for j in columns]
    quantity, response_names = describe_responses(result, curves[0])
    ranges = np.max([np.ptp(curve["average"], axis=1) for curve in curves], axis=0)
    responses = np.sort(np.argsort(-ranges, kind="stable")[: len(_STYLES)]).tolist()
    responses = [k for k in responses if not response_names or response_names[k]]
    names = format_names(result.columns.labels, shorten=True)
    for ax, column, curve in zip(grid.flat, columns, curves, strict=False):
        _draw_curve(ax, curve, responses, is_ordered=column in result.effects.directions)
        ax.set_xlabel(names[column], parse_math=False)
    figure.supylabel(f"mean {quantity}", parse_math=False, fontsize="medium")
    if response_names:
        labels = [response_names[k] for k in responses]
        legend = figure.legend(
            grid[0, 0].get_lines(), labels, loc="outside upper center", ncols=3, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _draw_curve(ax: Axes, curve: Curve, responses: list[int], *, is_ordered: bool) -> None:
    x = curve["grid_values"]
    if not is_ordered or x.dtype.kind not in "iufM":
        labels = format_names(x.tolist(), shorten=True)
        is_long = sum(map(len, labels)) > _MAX_HORIZONTAL_CHARACTERS
        x = np.arange(len(labels))
        ax.set_xticks(
            x,
            labels,
            parse_math=False,
            rotation=40 * is_long,
            ha="right" if is_long else "center",
            fontsize="small",
        )
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=2, maxticks=5)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=not (x % 1).any()))

    for response, (color, marker) in zip(responses, _STYLES, strict=False):
        folds = curve["fold_averages"][:, response]
        if is_ordered:
            ax.fill_between(
                x, folds.min(axis=0), folds.max(axis=0), color=color, alpha=0.2, linewidth=0
            )
        else:
            ax.vlines(x, folds.min(axis=0), folds.max(axis=0), color=color, alpha=0.35, linewidth=4)
        linestyle = "-" if is_ordered else "none"
        ax.plot(
            x,
            curve["average"][response],
            color=color,
            marker=marker,
            markersize=3 if is_ordered else 6,
            linestyle=linestyle,
        )
    ax.grid(axis="y", color="0.92")
