"""Fill the template of the HTML report."""

import json
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from permsel._data.features.association import COLLINEARITY_THRESHOLD
from permsel._data.targets.target import CLASSIFICATION
from permsel._metrics.reference import REFERENCE_METRICS
from permsel._reporting.effects import build_interactions
from permsel._reporting.formatting import MetricLabel, format_number
from permsel._reporting.html.images import render_images
from permsel._reporting.html.statements import describe_checks, describe_target
from permsel._reporting.names import FeatureNameFormatter, escape_unprintable
from permsel._reporting.report import build_unsorted_report, get_confidence_level, get_report_order
from permsel._reporting.result import Result
from permsel._reporting.summary import SummaryFormatter, format_selection_size
from permsel._utils.jsonable import JsonValue

# Further rows go into collapsed tables, which a browser does not lay out until they are opened.
_ROWS_PER_TABLE = 500


class _ScoreRow(NamedTuple):
    """One row of the table of scores. They have scikit-learn's sign, and are None if unknown."""

    metric: MetricLabel
    dummy: float | None
    all_features: float
    selection: float | None


def render_html(result: Result) -> str:
    """Return the report as one HTML document without scripts or external resources."""
    environment = Environment(
        loader=PackageLoader("permsel._reporting.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _format_optional_number
    environment.filters["score"] = _format_optional_score
    environment.filters["setting"] = _format_setting

    summary = SummaryFormatter(result, shorten=False)
    metric = MetricLabel.from_scoring(result.importances.scoring_)
    feature_rows = _build_feature_table(result, summary.feature_names).itertuples()
    page = environment.get_template("report.html").render(
        result=result,
        summary=summary,
        target=describe_target(result),
        checks=describe_checks(result),
        selection_size=format_selection_size(result),
        score_rows=_build_score_rows(result, metric),
        collinear_pairs=_find_selected_collinear_pairs(result, summary.feature_names),
        collinearity_threshold=COLLINEARITY_THRESHOLD,
        interactions=build_interactions(result).to_numpy().tolist(),
        images=render_images(result),
        importance_label=metric.importance_label,
        confidence_level=f"{100 * get_confidence_level(result):g}%",
        feature_tables=list(batched(feature_rows, _ROWS_PER_TABLE, strict=False)),
    )
    return escape_unprintable(page)


def _build_score_rows(result: Result, metric: MetricLabel) -> list[_ScoreRow]:
    """Return the row of the scoring metric, and that of R² or ROC AUC if it adds information."""
    performance = result.performance
    selection_score = result.decision.selection_score_
    scoring_row = _ScoreRow(
        metric=metric,
        dummy=performance.constant_score_,
        all_features=performance.cv_scores_.mean(),
        selection=None if selection_score is None else selection_score["score"],
    )
    dummy_reference, full_reference = performance.reference_scores
    if not np.isfinite(full_reference):
        return [scoring_row]
    reference_metric = MetricLabel.from_scoring(REFERENCE_METRICS[performance.task_])
    if reference_metric == metric:
        return [scoring_row]
    if performance.task_ == CLASSIFICATION and len(performance.classes_) > 2:
        reference_metric = MetricLabel("one-vs-rest ROC AUC", 1)
    reference_row = _ScoreRow(
        metric=reference_metric,
        dummy=dummy_reference,
        all_features=full_reference,
        selection=result.decision.selection_reference_score,
    )
    return [scoring_row, reference_row]


def _build_feature_table(result: Result, names: FeatureNameFormatter) -> pd.DataFrame:
    """Return the table of `report()` with display names, and with row numbers as its index."""
    columns = result.columns
    table = build_unsorted_report(result).assign(
        feature=names.column_names,
        group=[names.group_names.get(group, "") for group in columns.group_of_column],
        closest_correlate=[
            names.column_names[j] if j >= 0 else "" for j in columns.closest_correlate
        ],
    )
    return table.iloc[get_report_order(result)].set_axis(range(1, len(table) + 1))


def _find_selected_collinear_pairs(
    result: Result, names: FeatureNameFormatter
) -> list[tuple[str, str, float]]:
    """Return the two names and the association of each collinear pair of selected columns."""
    support = result.decision.support_
    return [
        (names.column_names[j], names.column_names[other], association)
        for j, (other, association) in result.columns.collinear_pairs.items()
        if support[j] and support[other]
    ]


def _format_optional_number(value: float | None) -> str:
    return "–" if value is None or np.isnan(value) else format_number(value)


def _format_optional_score(score: float | None, metric: MetricLabel) -> str:
    return _format_optional_number(None if score is None else metric.sign * score)


def _format_setting(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
