"""Plot the results of a fitted selector.

A feature group has one row. Significant, rescued and dropped features differ in color. The colors
are from the Okabe–Ito palette, and each distinction is also made by marker or hatch.
"""

from permsel.plots._api import (
    compare,
    folds,
    importances,
    partial_dependence,
    predictions,
    rescue_path,
    segments,
)

__all__ = [
    "compare",
    "folds",
    "importances",
    "partial_dependence",
    "predictions",
    "rescue_path",
    "segments",
]
