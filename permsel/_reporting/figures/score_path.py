"""Draw the score of each refitted subset against its size or its cost."""

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from permsel._reporting.figures.layout import BLUE, ORANGE
from permsel._reporting.formatting import MetricLabel, format_count
from permsel._reporting.result import Result

_MAX_LINEAR_SIZE_RATIO = 10  # of the largest subset to the smallest; beyond it, the axis is log


def draw_score_path(result: Result, *, by_cost: bool, ax: Axes | None) -> Axes:
    """Draw `rescue_path_` with the sign of the metric, so that a loss is positive."""
    decision = result.decision
    if by_cost and decision.cost_ is None:
        raise ValueError(
            "money=True requires a selector with costs, but this one has costs=None. Fit it with "
            "costs, or use money=False."
        )
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    metric = MetricLabel.from_scoring(result.importances.scoring_)
    ax.set_xlabel("cost" if by_cost else "number of features")
    ax.set_ylabel(f"cross-validated {metric.name_with_direction}", parse_math=False)
    if len(decision.rescue_path_["size"]) == 0:
        ax.text(0.5, 0.5, "No feature subset was scored.", ha="center", transform=ax.transAxes)
        return ax

    x_key = "cost" if by_cost else "size"
    order = np.lexsort((-decision.rescue_path_["score"], -decision.rescue_path_[x_key]))
    path = {key: values[order] for key, values in decision.rescue_path_.items()}
    x = path[x_key]
    full_value = metric.sign * result.performance.cv_scores_.mean()
    # With costs, selections of similar size can have very different budgets. So the line joins only
    # those that no smaller or cheaper one beats.
    is_joined = np.ones(len(x), dtype=bool)
    if decision.cost_ is not None:
        is_joined = np.array(
            [
                not (path["score"][x <= point] > score).any()
                for point, score in zip(x, path["score"], strict=True)
            ]
        )
    ax.fill_between(
        x[is_joined],
        full_value + metric.sign * path["low"][is_joined],
        full_value + metric.sign * path["high"][is_joined],
        color=BLUE,
        alpha=0.2,
        linewidth=0,
        label="95% CI of the paired difference",
    )
    ax.axhline(full_value, color="black", linestyle="--", linewidth=0.8, label="all features")
    values = metric.sign * path["score"]
    ax.plot(x[is_joined], values[is_joined], "o-", color=BLUE)
    if not is_joined.all():
        ax.plot(x[~is_joined], values[~is_joined], "o", color=BLUE, markerfacecolor="white")

    if by_cost and decision.cost_ is not None:
        selection_x = decision.cost_
        label = f"selection: cost {selection_x:,g}"
    else:
        selection_x = len(result.selected_indices)
        label = f"selection: {format_count(selection_x, 'feature')}"
    is_chosen = path["chosen"]
    if selection_x in x[is_chosen]:
        score = path["score"][is_chosen][0]
        label += f", {metric.name} {metric.format_score(score)}"
        ax.plot(selection_x, metric.sign * score, "*", color=ORANGE, markersize=18, label=label)
    elif selection_x > 0:
        ax.axvline(selection_x, color=ORANGE, label=f"{label}, not scored")

    if not by_cost and x.max() > _MAX_LINEAR_SIZE_RATIO * x.min():
        _set_log_x_axis(ax)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=not by_cost))
    ax.legend()
    return ax


def _set_log_x_axis(ax: Axes) -> None:
    """Use a log scale with the ticks 1, 2, 5, 10, ..., labeled without exponents."""
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
