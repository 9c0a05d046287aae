"""Draw importances with one row per feature."""

from typing import NamedTuple

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.stats import rankdata

from permsel._data.features.grouping import FeatureGrouping
from permsel._reporting.figures.layout import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    PlottedFeatures,
    make_panel_grid,
)
from permsel._reporting.formatting import format_number
from permsel._reporting.report import compute_confidence_intervals, get_confidence_level
from permsel._reporting.result import Result
from permsel._reporting.summary import format_selection_size
from permsel._selection.reasons import Reason

# A few features that are this many times as important as the next one would make the others
# unreadable, so they are left beyond the axis limit.
_DOMINANCE_RATIO = 5
_MAX_DOMINANT_FEATURES = 3


class _Style(NamedTuple):
    """The legend label and the appearance of a category of features."""

    label: str
    color: str
    face_color: str
    marker: str
    hatch: str


_SIGNIFICANT_STYLE = _Style("significant", BLUE, face_color=BLUE, marker="o", hatch="")
_RESCUED_STYLE = _Style("rescued", GREEN, face_color="#B2E2D5", marker="D", hatch="..")
_OTHER_SELECTED_STYLE = _Style("otherwise selected", GRAY, face_color="0.8", marker="^", hatch="xx")
_DROPPED_STYLE = _Style("dropped", ORANGE, face_color="white", marker="s", hatch="////")
_LEGEND_ORDER = (_SIGNIFICANT_STYLE, _RESCUED_STYLE, _OTHER_SELECTED_STYLE, _DROPPED_STYLE)
_STYLE_BY_REASON = {Reason.SIGNIFICANT: _SIGNIFICANT_STYLE, Reason.RESCUED: _RESCUED_STYLE}


def draw_importances(result: Result, *, top: int | None, ax: Axes | None) -> Axes:
    """Draw the mean importances with error bars, and the importances of the folds as ticks."""
    features = PlottedFeatures(result, top)
    if ax is None:
        _, ax = plt.subplots(figsize=(8, features.figure_height), layout="constrained")
    _, fold_rows = np.indices(features.fold_importances.shape)
    ax.scatter(features.fold_importances, fold_rows, marker="|", color=GRAY, label="single fold")

    bounds = np.array(compute_confidence_intervals(result))[:, features.column_indices]
    margins = np.abs(bounds - features.importances)
    for style, rows in _group_rows_by_style(result, features).items():
        ax.errorbar(
            features.importances[rows],
            rows,
            xerr=margins[:, rows],
            fmt=style.marker,
            color=style.color,
            markerfacecolor=style.face_color,
            label=style.label,
        )
    is_dominant = _find_dominant_features(features.importances, features.is_selected)
    _clip_axis(
        ax, features.importances, is_dominant, np.vstack([features.fold_importances, bounds])
    )
    if result.decision.threshold_ is not None:
        ax.axvline(result.decision.threshold_, color="black", linestyle="--", label="threshold")

    _format_axes(ax, features)
    _label_directions(ax, result, features)
    ax.set_title(_format_title(result, features))
    level = 100 * get_confidence_level(result)
    ax.set_xlabel(f"{features.importance_label} ({level:g}% CI)", parse_math=False)
    ax.legend(loc="lower right")
    return ax


def draw_fold_importances(result: Result, *, top: int | None) -> Figure:
    """Draw one bar chart per fold, and one for the mean."""
    features = PlottedFeatures(result, top)
    rows_by_style = _group_rows_by_style(result, features)
    is_dominant = _find_dominant_features(features.importances, features.is_selected)
    values_by_title = {
        f"fold {number}": values for number, values in enumerate(features.fold_importances, 1)
    }
    values_by_title["mean"] = features.importances

    figure, panels = make_panel_grid(len(values_by_title), 3.4, features.figure_height - 0.7)
    for ax, (title, values) in zip(panels, values_by_title.items(), strict=True):
        _draw_bars(ax, values, rows_by_style)
        _format_axes(ax, features)
        _clip_axis(ax, values, is_dominant, features.fold_importances)
        ax.set_title(title)
    figure.supxlabel(features.importance_label, parse_math=False, fontsize="medium")
    _add_figure_header(figure, _format_title(result, features), list(rows_by_style))
    return figure


def draw_importance_comparison(result: Result, *, top: int | None) -> Figure:
    """Draw the model's built-in importances and the permutation importances side by side."""
    if result.performance.model_importances_ is None:
        raise ValueError(
            "plots.compare requires an estimator with built-in importances, such as "
            "feature_importances_ or coef_, but model_importances_ is None. Use plots.importances."
        )
    grouping = FeatureGrouping(result.importances.feature_of_column)
    column_importances = result.performance.model_importances_.mean(axis=0)
    built_in = np.bincount(grouping.feature_of_column, weights=column_importances)
    permutation = result.importances.feature_importances_[grouping.first_column_indices]
    # The figure is meant to show disagreement, so a good rank by either importance is enough.
    best_ranks = rankdata([-built_in, -permutation], axis=1, nan_policy="omit").min(axis=0)
    features = PlottedFeatures(result, top, np.argsort(best_ranks, kind="stable")[:top])
    rows_by_style = _group_rows_by_style(result, features)
    plotted_indices = grouping.feature_of_column[features.column_indices]
    built_in_fractions = built_in[plotted_indices] / (built_in.sum() or 1)

    figure, (left_ax, right_ax) = plt.subplots(
        1, 2, sharey=True, figsize=(10, features.figure_height), layout="constrained"
    )
    for ax, values in [(left_ax, built_in_fractions), (right_ax, features.importances)]:
        _draw_bars(ax, values, rows_by_style)
        _format_axes(ax, features)
        _clip_axis(ax, values, _find_dominant_features(values, features.is_selected), values)
    left_ax.set_title("built-in importance (training set)")
    left_ax.set_xlabel("fraction of the total")
    right_ax.set_title("permutation importance (test set)")
    right_ax.set_xlabel(features.importance_label, parse_math=False)
    _add_figure_header(figure, _format_title(result, features), list(rows_by_style))
    return figure


def _label_directions(ax: Axes, result: Result, features: PlottedFeatures) -> None:
    """Write each feature's direction to the right of the axes."""
    for row, column in enumerate(features.column_indices.tolist()):
        if direction := result.effects.directions.get(column):
            transform = ax.get_yaxis_transform()
            ax.text(1.01, row, direction, transform=transform, va="center", fontsize="small")


def _format_title(result: Result, features: PlottedFeatures) -> str:
    title = f"{format_selection_size(result)} selected"
    if features.is_truncated:
        title += f" (top {len(features.names):,} shown)"
    return title


def _group_rows_by_style(result: Result, features: PlottedFeatures) -> dict[_Style, list[int]]:
    """Return the y positions for each style that occurs, in the order of the legend."""
    rows_by_style: dict[_Style, list[int]] = {style: [] for style in _LEGEND_ORDER}
    for row, j in enumerate(features.column_indices):
        style = _DROPPED_STYLE
        if features.is_selected[row]:
            style = _STYLE_BY_REASON.get(result.decision.reasons[j], _OTHER_SELECTED_STYLE)
        rows_by_style[style].append(row)
    return {style: rows for style, rows in rows_by_style.items() if rows}


def _find_dominant_features(values: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return the mask of the few `values` that dwarf all others, if any other one is selected."""
    order = np.argsort(-values, kind="stable")
    for n_dominant in range(min(_MAX_DOMINANT_FEATURES, len(values) - 1), 0, -1):
        min_dominant = values[order[n_dominant - 1]]
        max_other = values[order[n_dominant]]
        if (
            min_dominant > _DOMINANCE_RATIO * max_other > 0
            and is_selected[order[n_dominant:]].any()
        ):
            return values >= min_dominant
    return np.zeros(len(values), dtype=bool)


def _clip_axis(ax: Axes, values: np.ndarray, is_dominant: np.ndarray, extents: np.ndarray) -> None:
    """Fit the x axis to the features that are not dominant, and annotate `values` beyond it.

    `extents` has shape (..., n_plotted), and holds everything that must be visible of each feature.
    """
    if not is_dominant.any():
        return
    visible_extents = extents[..., ~is_dominant]
    low = min(0, visible_extents.min())
    high = visible_extents.max()
    upper_limit = high + 0.2 * (high - low)  # with space for the annotations
    ax.set_xlim(low - 0.05 * (high - low), upper_limit)
    background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row in np.flatnonzero(values > upper_limit).tolist():
        text = f"{format_number(values[row])} → "
        ax.text(upper_limit, row, text, ha="right", va="center", bbox=background)


def _format_axes(ax: Axes, features: PlottedFeatures) -> None:
    """List the features from top to bottom, and add the zero line and the grid."""
    features.set_tick_labels(ax)
    ax.set_ylim(len(features.names) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.xaxis.set_major_locator(MaxNLocator(5))


def _draw_bars(ax: Axes, values: np.ndarray, rows_by_style: dict[_Style, list[int]]) -> None:
    for style, rows in rows_by_style.items():
        ax.barh(
            rows, values[rows], facecolor=style.face_color, edgecolor=style.color, hatch=style.hatch
        )


def _add_figure_header(figure: Figure, title: str, styles: list[_Style]) -> None:
    """Add the title on the left, and a legend of the bar `styles` on the right."""
    handles = [
        Patch(
            label=style.label, facecolor=style.face_color, edgecolor=style.color, hatch=style.hatch
        )
        for style in styles
    ]
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    figure.suptitle(title, x=0.01, ha="left")
