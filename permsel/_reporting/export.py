"""Export a result as the strict JSON that `to_dict()` returns."""

from permsel._importance.aggregation import Importances
from permsel._reporting.effects import build_interactions
from permsel._reporting.report import build_unsorted_report, get_confidence_level
from permsel._reporting.result import Result
from permsel._utils.jsonable import JsonValue, to_jsonable


def build_dict(result: Result) -> dict[str, JsonValue]:
    """Return the selection with its evidence. All keys are public, including the nested ones."""
    sections = {
        "kept": result.columns.labels[result.selected_indices],
        "kept_positions": result.selected_indices,
        "has_names": result.columns.names is not None,
        "columns": _export_columns(result),
        "scores": _export_scores(result),
        "evidence": _export_evidence(result),
        "interactions": build_interactions(result).to_dict("records"),
        "cost": result.decision.cost_,
        "sources": result.decision.sources,
        "notes": result.notes_,
        "segments": _export_segments(result.importances),
        "outputs": _export_outputs(result.importances),
        "settings": result.settings,
        "versions": result.versions,
    }
    return {key: to_jsonable(section) for key, section in sections.items()}


def _export_columns(result: Result) -> list[dict[str, object]]:
    table = build_unsorted_report(result).assign(
        standard_error=result.importances.standard_errors_,
        rank=result.decision.ranking_,
        elimination_order=result.decision.elimination_order_,
        fold_importances=result.importances.fold_importances_.T.tolist(),
    )
    rows = table.to_dict("records")
    return [{"name": name, **row} for name, row in zip(result.columns.labels, rows, strict=True)]


def _export_scores(result: Result) -> dict[str, object]:
    decision = result.decision
    performance = result.performance
    gain_retained = None
    if decision.gain_retained is not None:
        gain_retained = dict(zip(("share", "low", "high"), decision.gain_retained, strict=True))
    return {
        "scoring": result.importances.scoring_,
        "all_columns": performance.cv_scores_.mean(),
        "constant": performance.constant_score_,
        "skill_kept": gain_retained,
        "folds": performance.cv_scores_,
        "selection": decision.selection_score_,
        "path": decision.rescue_path_,
    }


def _export_evidence(result: Result) -> dict[str, object]:
    return {
        "task": result.performance.task_,
        "method": result.importances.method_,
        "rows": result.performance.n_rows,
        "unit": result.performance.cluster_kind,
        "freedom": result.importances.degrees_of_freedom,
        "threshold": result.decision.threshold_,
        "interval_level": get_confidence_level(result),
    }


def _export_segments(importances: Importances) -> dict[str, object] | None:
    if importances.segments_ is None:
        return None
    return {
        "labels": importances.segments_,
        "importances": importances.segment_importances_,
        "errors": importances.segment_errors_,
        "weights": importances.segment_weights_,
    }


def _export_outputs(importances: Importances) -> dict[str, object] | None:
    if importances.output_names is None:
        return None
    return {
        "names": importances.output_names,
        "importances": importances.output_importances_,
        "errors": importances.output_errors_,
    }
