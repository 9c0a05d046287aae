"""Format metric names, numbers, counts and lists in text for users."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_METRIC_ABBREVIATIONS = {
    "mean_squared_error": "MSE",
    "root_mean_squared_error": "RMSE",
    "mean_absolute_error": "MAE",
    "mean_absolute_percentage_error": "MAPE",
    "r2": "R²",
}
_ACRONYMS = re.compile(r"\b(roc|auc|ndcg|f1|d2)\b")
_PROPER_NAMES = re.compile(r"\b(brier|huber|poisson|tweedie|jaccard|matthews)\b")


class MetricLabel(NamedTuple):
    """The display name and the sign of the metric behind a scikit-learn score.

    scikit-learn negates losses. All text shows `sign * score`, both for scores and for changes in
    score, so a number always has the sign of the metric that the text names.
    """

    name: str
    sign: int  # -1 for a loss, otherwise 1

    @classmethod
    def from_scoring(cls, scoring: str) -> MetricLabel:
        """Parse `scoring_`, which is a scorer name or the repr of a callable."""
        if scorer_match := re.match(r"make_scorer\((\w+)", scoring):
            identifier = scorer_match[1]
            is_loss = "greater_is_better=False" in scoring
        else:
            identifier = scoring.removeprefix("neg_")
            is_loss = scoring.startswith("neg_")
        if not identifier.replace("@", "").isidentifier():  # a lambda or a callable object
            return cls("score", 1)
        words = identifier.replace("_", " ")
        words = _ACRONYMS.sub(lambda match: match[0].upper(), words)
        words = _PROPER_NAMES.sub(lambda match: match[0].title(), words)
        return cls(_METRIC_ABBREVIATIONS.get(identifier, words), -1 if is_loss else 1)

    @property
    def importance_label(self) -> str:
        """The meaning of a positive importance, in terms of this metric."""
        direction = "increase" if self.sign < 0 else "decrease"
        return f"{direction} in {self.name} after permutation"

    @property
    def name_with_direction(self) -> str:
        return f"{self.name} ({'lower' if self.sign < 0 else 'higher'} is better)"

    def format_score(self, score: float) -> str:
        return format_number(self.sign * score)

    def format_change(self, score_change: float) -> str:
        return format_number(self.sign * score_change, signed=True)


def format_number(value: float, *, signed: bool = False) -> str:
    """Format `value` with three significant digits, or as an integer from 1,000 to 1e9."""
    if value == 0:  # includes negative zero
        return "0"
    sign_option = "+" if signed else ""
    if 999.5 <= abs(value) < 1e9:
        return f"{value:{sign_option},.0f}"
    return f"{value:{sign_option}#.3g}".rstrip(".")


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Format `count` followed by the matching form of a noun. `plural` defaults to adding "s"."""
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


def format_list(items: Sequence[str], max_items: int) -> str:
    """Join the first `max_items` items with commas, and state how many are omitted."""
    text = ", ".join(items[:max_items])
    if len(items) > max_items:
        text += f" and {len(items) - max_items:,} more"
    return text
