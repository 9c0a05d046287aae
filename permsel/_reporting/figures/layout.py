"""Provide the colors, the feature axis and the panel grid that the figures share."""

import math

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from permsel._reporting.formatting import MetricLabel
from permsel._reporting.names import FeatureNameFormatter
from permsel._reporting.result import Result

# The Okabe–Ito palette, which is legible with color blindness.
BLUE = "#0072B2"
GREEN = "#009E73"
ORANGE = "#D55E00"
GRAY = "#777777"

_CHARACTER_WIDTH = 0.075  # inches, on average at the default font size
_RESERVED_LABEL_WIDTH = 1.5  # inches that the base figure sizes leave for tick labels


class PlottedFeatures:
    """The features on the y axis of a figure, with a group shown once.

    The selected features come first, and each part is sorted by decreasing importance. The plot has
    the first `top` features, or those in `feature_indices` if it is not None.
    Each is represented by its first column, and the last axis of every array is (n_plotted,).
    """

    def __init__(
        self, result: Result, top: int | None, feature_indices: np.ndarray | None = None
    ) -> None:
        if top is not None and top < 1:
            raise ValueError(f"top must be None or at least 1, got {top!r}.")
        importances = result.importances
        formatter = FeatureNameFormatter(result.columns, shorten=True)
        name_by_column = formatter.format_features(range(result.columns.n_features_in_))
        columns = np.fromiter(name_by_column, dtype=np.intp)
        is_dropped = ~result.decision.support_[columns]
        columns = columns[np.lexsort((-importances.feature_importances_[columns], is_dropped))]
        if feature_indices is None:
            plotted = columns[:top]
        else:
            plotted = columns[np.isin(importances.feature_of_column[columns], feature_indices)]

        self.column_indices = plotted
        self.is_truncated = len(plotted) < len(columns)
        self.names = [name_by_column[j] for j in plotted]
        self.importances = importances.feature_importances_[plotted]
        self.fold_importances = importances.fold_importances_[:, plotted]
        self.is_selected = result.decision.support_[plotted]
        self.importance_label = MetricLabel.from_scoring(importances.scoring_).importance_label
        self.figure_height = 1.7 + 0.22 * len(plotted)  # in inches

    def set_tick_labels(self, ax: Axes) -> None:
        # `parse_math=False` keeps matplotlib from interpreting dollar signs in names as TeX.
        ax.set_yticks(range(len(self.names)), self.names, parse_math=False)


def estimate_label_overflow(labels: list[str]) -> float:
    """Return the inches to add to a figure so that long tick labels do not collapse its axes."""
    return max(0, _CHARACTER_WIDTH * max(map(len, labels)) - _RESERVED_LABEL_WIDTH)


def make_panel_grid(
    n_panels: int, panel_width: float, panel_height: float
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of `n_panels` axes that share their limits. Sizes are inches."""
    n_columns = min(n_panels, 3 if n_panels <= 9 else 4)
    n_rows = math.ceil(n_panels / n_columns)
    figure, grid = plt.subplots(
        n_rows,
        n_columns,
        figsize=(1.5 + panel_width * n_columns, 0.6 + panel_height * n_rows),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for ax in grid.flat[n_panels:]:
        ax.remove()
    panels = list(grid.flat[:n_panels])
    for ax in panels:
        ax.tick_params(labelbottom=True)
    return figure, panels
