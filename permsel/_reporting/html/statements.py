"""Write the sentences that only the HTML report has: on the target, and on the checks that ran."""

from permsel._data.targets.target import SURVIVAL
from permsel._reporting.formatting import format_count, format_list, format_number
from permsel._reporting.names import format_names, shorten_text
from permsel._reporting.result import Result

_MAX_LISTED_ITEMS = 30  # outputs, or classes of one output

# For each of `CHECK_NAMES`: its title, the columns that it examines, and when it does not run.
_CHECK_TEXTS = {
    "leakage": (
        "Target leakage",
        "the most important significant ones",
        "it needs a significant feature",
    ),
    "row_id": (
        "Row numbers and IDs",
        "the significant ones",
        "it needs a significant feature, and folds that are not ordered in time",
    ),
    "drift": ("Drift", "all", "it needs several folds that are ordered in time, as with time=..."),
}


def describe_target(result: Result) -> list[str]:
    """State the number of rows, and each output's name with its class balance or its mean."""
    performance = result.performance
    summaries = performance.output_summaries
    lines = [f"Task: {performance.task_}, on {format_count(performance.n_rows, 'row')}."]
    for output, (name, statistics) in enumerate(summaries[:_MAX_LISTED_ITEMS]):
        if performance.classes_ is not None:
            classes = performance.classes_[output] if len(summaries) > 1 else performance.classes_
            labels = format_names(classes.tolist(), shorten=True)
            fractions = [
                f"{label} {fraction:.1%}"
                for label, fraction in zip(labels, statistics, strict=True)
            ]
            description = f"classes {format_list(fractions, _MAX_LISTED_ITEMS)}"
        elif performance.task_ == SURVIVAL:
            description = f"an event in {statistics[0]:.1%} of the rows"
        else:
            description = f"mean {format_number(statistics[0])}"
        default_name = f"y{output}" if len(summaries) > 1 else "y"
        lines.append(f"Target {shorten_text(name or default_name)}: {description}.")
    if len(summaries) > _MAX_LISTED_ITEMS:
        lines.append(f"y has {format_count(len(summaries) - _MAX_LISTED_ITEMS, 'more output')}.")
    return lines


def describe_checks(result: Result) -> list[str]:
    """State for each check whether it ran, and on which columns."""
    checked_counts = result.columns.checked_counts
    if checked_counts is None:
        return ["The release that fitted this selector did not record which checks ran."]
    lines = []
    for name, count in checked_counts.items():
        title, scope, requirement = _CHECK_TEXTS[name]
        if count > 0:
            lines.append(f"{title}: checked on {format_count(count, 'column')} ({scope}).")
        else:
            lines.append(f"{title}: not checked, because {requirement}.")
    return lines
