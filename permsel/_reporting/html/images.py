"""Render the figures of the HTML report as SVG data URIs."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.figure import Figure

from permsel._reporting.effects import list_curve_columns
from permsel._reporting.figures.importances import draw_importances
from permsel._reporting.figures.layout import PlottedFeatures
from permsel._reporting.figures.partial_dependence import (
    compute_figure_height,
    draw_partial_dependence,
)
from permsel._reporting.figures.score_path import draw_score_path
from permsel._reporting.figures.segments import compute_heatmap_height, draw_segment_importances
from permsel._reporting.result import Result

_MAX_PLOTTED_FEATURES = 25
_MAX_HEATMAP_FEATURES = 15
_MAX_CURVES = 9
_FIGURE_WIDTH = 8  # inches
_SCORE_PATH_HEIGHT = 3.6
# Text is not converted to paths, so the browser's fonts can render any script. The fixed salt makes
# the element IDs reproducible.
_MATPLOTLIB_STYLE: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "permsel"}]
_STYLE_LOCK = threading.Lock()  # matplotlib reads these settings only from its global `rcParams`


class Image(NamedTuple):
    """A figure that is embedded in the report."""

    caption: str
    data_uri: str


def render_images(result: Result) -> list[Image]:
    """Render each figure that applies to `result`."""
    images = [_render_importances(result)]
    if list_curve_columns(result):
        images.append(_render_partial_dependence(result))
    if len(result.decision.rescue_path_["size"]) > 0:
        images.append(_render_score_path(result, by_cost=False))
        if result.decision.cost_ is not None:
            images.append(_render_score_path(result, by_cost=True))
    if result.importances.segments_ is not None:
        images.append(_render_heatmap(result, by_output=False))
    if result.importances.output_names is not None:
        images.append(_render_heatmap(result, by_output=True))
    return images


def _render_importances(result: Result) -> Image:
    features = PlottedFeatures(result, _MAX_PLOTTED_FEATURES)
    draw = partial(draw_importances, result, top=_MAX_PLOTTED_FEATURES)
    caption = f"Importance: the {features.importance_label} of a feature, on the test sets."
    return Image(caption, _render_data_uri(draw, features.figure_height))


def _render_partial_dependence(result: Result) -> Image:
    caption = (
        "Partial dependence: the mean prediction for the test rows if a feature had each value, "
        "with the range over the folds. It describes the model, and not a causal effect."
    )
    draw = partial(draw_partial_dependence, result, top=_MAX_CURVES)
    height = compute_figure_height(result, _MAX_CURVES)
    return Image(caption, _render_data_uri(draw, height, has_panels=True))


def _render_score_path(result: Result, *, by_cost: bool) -> Image:
    draw = partial(draw_score_path, result, by_cost=by_cost)
    caption = (
        f"The cross-validated score of each evaluated subset, by {'cost' if by_cost else 'size'}. "
        "Where the band covers the dashed line, the difference from all features is not "
        "significant."
    )
    return Image(caption, _render_data_uri(draw, _SCORE_PATH_HEIGHT))


def _render_heatmap(result: Result, *, by_output: bool) -> Image:
    draw = partial(draw_segment_importances, result, top=_MAX_HEATMAP_FEATURES, by_output=by_output)
    height = compute_heatmap_height(result, top=_MAX_HEATMAP_FEATURES, by_output=by_output)
    caption = f"Importance per {'output' if by_output else 'segment'}."
    return Image(caption, _render_data_uri(draw, height))


def _render_data_uri(
    draw: Callable[..., object], height: float, *, has_panels: bool = False
) -> str:
    """Pass `draw` a figure or its axes. pyplot does not know the figure, so it is never shown."""
    buffer = io.BytesIO()
    with _STYLE_LOCK, style.context(_MATPLOTLIB_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        figure = Figure((_FIGURE_WIDTH, height), layout="constrained")
        if has_panels:
            draw(figure=figure)
        else:
            draw(ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
