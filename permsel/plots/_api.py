"""Define the public plot functions, which pass a selector's result to `_reporting.figures`."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from permsel._reporting.figures.importances import (
    draw_fold_importances,
    draw_importance_comparison,
    draw_importances,
)
from permsel._reporting.figures.partial_dependence import draw_partial_dependence
from permsel._reporting.figures.predictions import draw_predictions
from permsel._reporting.figures.score_path import draw_score_path
from permsel._reporting.figures.segments import draw_segment_importances
from permsel._reporting.result import get_result

if TYPE_CHECKING:
    from permsel._selector import PermutationSelector


def importances(
    selector: PermutationSelector, *, top: int | None = 25, ax: Axes | None = None
) -> Axes:
    """Plot each feature's importance with its confidence interval and its value in each fold.

    Up to three features that are over five times as important as all others lie beyond the axis
    limit, and are annotated with their values.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    top : int or None, default=25
        The number of features to show, the kept ones first. None shows all.
    ax : Axes, default=None
        The axes to draw on. None creates a new figure.

    Returns
    -------
    Axes
        The axes with the plot.

    See Also
    --------
    folds : Plot one panel per fold.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from permsel import PermutationSelector, plots
    >>> selector = PermutationSelector().fit(*load_diabetes(return_X_y=True, as_frame=True))
    >>> plots.importances(selector).get_yticklabels()[0].get_text()
    's5'
    """
    return draw_importances(get_result(selector), top=top, ax=ax)


def folds(selector: PermutationSelector, *, top: int | None = 15) -> Figure:
    """Plot a bar chart of the importances for each fold, and one for their mean.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    top : int or None, default=15
        The number of features to show, the kept ones first. None shows all.

    Returns
    -------
    Figure
        The new figure.

    See Also
    --------
    importances : Plot all folds in one panel.
    """
    return draw_fold_importances(get_result(selector), top=top)


def compare(selector: PermutationSelector, *, top: int | None = 20) -> Figure:
    """Plot the model's built-in importance, such as split gain, next to permutation importance.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    top : int or None, default=20
        The number of features to show: those that rank best by either importance. None shows all.

    Returns
    -------
    Figure
        The new figure.

    See Also
    --------
    importances : Plot permutation importance with its confidence interval.

    Notes
    -----
    The built-in importance is computed on the training set, so noise features also get some.
    """
    return draw_importance_comparison(get_result(selector), top=top)


def rescue_path(
    selector: PermutationSelector, *, money: bool = False, ax: Axes | None = None
) -> Axes:
    """Plot the cross-validated score against the number of features, and mark the selection.

    The band is the 95% confidence interval of the paired difference from the score with all
    features. Where it covers the dashed line, that difference is not significant.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    money : bool, default=False
        Plot the score against the cost of the features. Requires a selector with `costs`.
    ax : Axes, default=None
        The axes to draw on. None creates a new figure.

    Returns
    -------
    Axes
        The axes with the plot.

    See Also
    --------
    permsel.PermutationSelector.select : Select another point of the path.

    Notes
    -----
    By default, only a few subsets are scored. Fit with `sizes` to get a complete curve.
    """
    return draw_score_path(get_result(selector), by_cost=money, ax=ax)


def partial_dependence(selector: PermutationSelector, *, top: int | None = 9) -> Figure:
    """Plot how the mean prediction depends on each kept feature, with the range over the folds.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    top : int or None, default=9
        The number of features to show, by decreasing importance. None shows all that have a curve.

    Returns
    -------
    Figure
        The new figure. Of many classes or outputs, it shows the six that vary most.

    See Also
    --------
    permsel.PermutationSelector.explain : Describe one feature in words.
    """
    return draw_partial_dependence(get_result(selector), top=top, figure=None)


def predictions(selector: PermutationSelector, y: ArrayLike) -> Figure:
    """Plot the out-of-fold predictions of the model with all features against the target.

    A binary target gets the ROC and calibration curves of the minority class, or one confusion
    matrix if the model predicts no probabilities. Other targets get one panel per fold: a
    confusion matrix for classes, and a scatter plot otherwise.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    y : array-like of shape (n_samples,)
        The target that was passed to `fit`. The selector does not store it.

    Returns
    -------
    Figure
        The new figure.

    See Also
    --------
    rescue_path : Plot the score with fewer features.
    """
    return draw_predictions(get_result(selector), y)


def segments(
    selector: PermutationSelector,
    *,
    top: int | None = 15,
    outputs: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the importances per segment as a heatmap, with a separate color scale for each feature.

    Bold values are more than two standard errors from zero. The segments are the labels that were
    passed to `fit` as `by`, or else the classes of a classification target.

    Parameters
    ----------
    selector : PermutationSelector
        A fitted selector.
    top : int or None, default=15
        The number of features to show, the kept ones first. None shows all.
    outputs : bool, default=False
        Show the outputs of y instead of the segments. They are also shown if there are no segments.
    ax : Axes, default=None
        The axes to draw on. None creates a new figure.

    Returns
    -------
    Axes
        The axes with the plot.

    See Also
    --------
    importances : Plot the importances over all samples.
    """
    return draw_segment_importances(get_result(selector), top=top, by_output=outputs, ax=ax)
