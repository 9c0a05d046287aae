"""Upgrade the saved state of a fitted selector from earlier formats, one format at a time.

Each function changes the state in place. The keys and the English texts in this module are the ones
that the earlier releases saved, so they must not follow renames or changes of wording.
"""

import re
from typing import Any

import numpy as np

from permsel._adapters.introspection import rejects_missing_values, unfreeze_estimator
from permsel._data.features.association import COLLINEARITY_THRESHOLD, are_near_duplicates
from permsel._data.features.grouping import FeatureGrouping
from permsel._importance.inference import MeanEstimate, find_default_discoveries
from permsel._reporting.diagnostics.checks import Suspicion
from permsel._reporting.jsonable import params_to_jsonable
from permsel._selection.numerics import move_to_front
from permsel._selection.reasons import Reason
from permsel._selection.rescue import accumulate_importance, compute_critical_tolerances
from permsel._selection.signal import SIGNAL_ABSENT, SIGNAL_PRESENT

type State = dict[str, Any]

_FORMAT_4_SELECTION_PARAMS = (
    "threshold",
    "alpha",
    "correction",
    "tolerance",
    "min_features",
    "max_features",
    "keep",
    "sizes",
    "rescue",
)
_FORMAT_6_SURROGATE_LENGTH = 5
_FORMAT_6_NOISE_ROWS = 10  # its search took this number over the rows for noise in the R²

_FORMAT_7_KEYS = {
    "_closest": "_closest_correlate",
    "_dependence": "_association",
    "_near_copies": "_collinear_pairs",
    "_equivalents": "_duplicate_of",
    "_of_column": "_feature_of_column",
    "_freedom": "_degrees_of_freedom",
    "_unit": "_cluster_kind",
    "_familiar": "_reference_scores",
    "_kept_familiar": "_selection_reference_score",
    "_skill_kept": "_gain_retained",
    "_record": "_refit_results",
    "_sketches": "_surrogates",
}
_FORMAT_7_REFIT_KEYS = {
    "needs": "critical_tolerances",
    "core": "n_significant",
    "used": "n_used",
    "by_importance": "order_by_importance",
    "by_pvalue": "order_by_pvalue",
    "by_need": "order_by_tolerance",
    "staked": "tolerance_scale_ratio",
}

# Formats 1 to 6 save reasons and suspicions as text. These are the starts of the reasons' texts.
_REASON_BY_PREFIX = {
    "listed in keep": Reason.FORCED,
    "significant": Reason.SIGNIFICANT,
    "not below the threshold": Reason.ABOVE_THRESHOLD,
    "preferred": Reason.PREFERRED,
    "rescued": Reason.RESCUED,
    "a stand-in": Reason.PROXY,
    "needed to reach min_features": Reason.MIN_FEATURES,
    "cut by": Reason.OVER_BUDGET,
    "below the threshold": Reason.BELOW_THRESHOLD,
    "it adds too little": Reason.REDUNDANT_WITH_PREFERRED,
    "not significant": Reason.NOT_SIGNIFICANT,
    "no signal in the data": Reason.NO_SIGNAL,
}
_SUSPICION_BY_TEXT = {
    "possible leak: it alone predicts y almost perfectly": Suspicion.LEAKAGE,
    "a row number or ID that predicts y: the table is probably sorted": Suspicion.ROW_ID,
    "drift: its importance fades in the later folds": Suspicion.IMPORTANCE_DECLINE,
    "drift: its effect flips in the later folds": Suspicion.EFFECT_REVERSAL,
}


def upgrade_fitted_state(state: State, saved_format: int, param_names: list[str]) -> None:
    """Upgrade `state` to the current format. It must have a value for each of `param_names`."""
    if saved_format < 2:
        _upgrade_to_format_2(state)
    if saved_format < 3:
        _upgrade_to_format_3(state)
    if saved_format < 4:
        _upgrade_to_format_4(state, param_names)
    if saved_format < 5:
        state["notes_"] = []
    if saved_format < 6:
        _upgrade_to_format_6(state)
    if saved_format < 7:
        _upgrade_to_format_7(state)
    for key, value in _make_empty_fields().items():
        state.setdefault(key, value)
    if state["_refit_results"] and "n_used" in state["_refit_results"]:
        _merge_elimination_steps(state)
    for i, surrogate in enumerate(state["_surrogates"] or ()):
        if len(surrogate) == _FORMAT_6_SURROGATE_LENGTH:
            features, *_, n_rows = surrogate
            noise_gain = _FORMAT_6_NOISE_ROWS / n_rows
            state["_surrogates"][i] = (*surrogate, np.zeros(len(features)), noise_gain)


def _make_empty_fields() -> State:
    """Return the value of each field that earlier states lack, and that cannot be derived."""
    return {
        "_replacements": {},
        "_checked_counts": None,
        "_output_summaries": [],
        "_is_related": None,
        "_association_bound": None,
        "_covers": {},
        "_curves": {},
        "_directions": {},
        "_interactions": [],
        "_is_sparse": False,
        "_step_columns": {},
    }


def _upgrade_to_format_2(state: State) -> None:
    """Mark the results of nested cross-validation as unknown."""
    state |= dict.fromkeys(["selection_score_", "elimination_order_", "selection_frequency_"])
    # The scores of format 1 have selection bias, so differences between them would mislead.
    path = state["rescue_path_"]
    unknown = {key: np.full(len(path["size"]), np.nan) for key in ("difference", "low", "high")}
    state["rescue_path_"] = path | unknown


def _upgrade_to_format_3(state: State) -> None:
    """Reconstruct what `select` needs. Of the feature elimination, only the order was saved."""
    reasons = state["_reasons"]
    groups = {
        name: np.flatnonzero([group == name for group in state["_group_of_column"]])
        for name in state["feature_groups_"]
    }
    features = FeatureGrouping.from_groups(groups, len(reasons))
    sort_keys = [state["elimination_order_"]]
    if state["elimination_order_"] is None:
        sort_keys = [-state["feature_importances_"], state["ranking_"]]
    order = np.lexsort([key[features.first_column_indices] for key in sort_keys])

    state |= dict.fromkeys(["segments_", "segment_importances_", "segment_errors_"])
    state |= dict.fromkeys(["segment_weights_", "_unit", "_versions"])
    state["_freedom"] = np.inf
    state["_suspicions"] = {}
    state["_twins"] = np.arange(len(reasons))
    state["_unusable"] = {j: text for j, text in enumerate(reasons) if text.startswith("unusable")}
    state["_findings"] = {
        "of_column": features.feature_of_column,
        "beats_constant": Reason.NO_SIGNAL not in _parse_reasons(reasons),
        "record": _make_refits_from_order(order) if state["rescue"] else None,
    }


def _upgrade_to_format_4(state: State, param_names: list[str]) -> None:
    """Add the parameters of the fit and the signal. The dummy baseline's score is unknown."""
    findings = state.pop("_findings")
    refits = findings["record"]
    if refits is None and np.any(findings.get("needed", False)):  # format 2, saved again as 3
        refits = _make_refits_from_order(findings["order"])
    if refits is not None:
        refits = _upgrade_refits_to_format_4(refits)
        refits["needs"] = _estimate_critical_tolerances(state, findings["of_column"])
    has_signal = Reason.NO_SIGNAL not in _parse_reasons(state["_reasons"])

    state |= {f"_{name}": state[name] for name in _FORMAT_4_SELECTION_PARAMS}
    state["_settings"] = params_to_jsonable({name: state[name] for name in param_names})
    state["_names"] = state.pop("_columns")
    state["_equivalents"] = state.pop("_twins")
    state["_of_column"] = findings["of_column"]
    state["_record"] = refits
    state["_signal"] = SIGNAL_PRESENT if has_signal else SIGNAL_ABSENT
    state["_model_signal"] = SIGNAL_PRESENT if findings["beats_constant"] else SIGNAL_ABSENT
    state["_skill_kept"] = (np.nan, np.nan, np.nan) if state["selection_score_"] else None
    state["constant_score_"] = None
    state.setdefault("classes_", None)


def _make_refits_from_order(feature_order: np.ndarray) -> State:
    """Return format 3 refit results with one elimination step, on all rows and in no fold."""
    n_features = len(feature_order)
    no_fold_orders = np.empty((0, n_features), dtype=np.intp)
    return {
        "core": 0,
        "used": n_features,
        "hidden": np.zeros(n_features, dtype=bool),
        "scores": {},
        "by_importance": no_fold_orders,
        "by_pvalue": no_fold_orders,
        "orders": {n_features: feature_order[None]},
    }


def _upgrade_refits_to_format_4(refits: State) -> State:
    """Convert the refit results of format 3, which selected among the elimination steps."""
    n_features = len(refits["hidden"])
    # Merge the steps above the number of significant features into one order, of which every subset
    # that format 3 could select is a prefix. The last row is for all samples, the others for folds.
    merged_order = refits["orders"][n_features].copy()
    for step_size in sorted(refits["orders"], reverse=True):
        if step_size > refits["core"]:
            merged_order[:, :step_size] = refits["orders"][step_size]

    upgraded = {key: value for key, value in refits.items() if key != "importances"}
    upgraded["orders"] = refits["orders"] | {n_features: merged_order}
    upgraded["by_need"] = merged_order[:-1]
    # Of the nested tuple that starts each entry, only the first element, the size, is retained.
    upgraded["scores"] = {
        key: (score_summary[0], *statistics)
        for key, (score_summary, *statistics) in refits["scores"].items()
    }
    return upgraded


def _estimate_critical_tolerances(state: State, feature_of_column: np.ndarray) -> np.ndarray:
    """Apply the current rescue rule, clipped so that the saved `tolerance` gives the saved mask."""
    first_columns = FeatureGrouping(feature_of_column).first_column_indices
    importance = MeanEstimate(
        value=state["feature_importances_"][first_columns],
        standard_error=state["standard_errors_"][first_columns],
        degrees_of_freedom=1,
    )
    is_significant = find_default_discoveries(state["pvalues_"][first_columns])
    tolerances = compute_critical_tolerances(accumulate_importance(importance, is_significant), 1)

    selecting = {Reason.SIGNIFICANT, Reason.ABOVE_THRESHOLD, Reason.RESCUED, Reason.OVER_BUDGET}
    was_selected = np.array([reason in selecting for reason in _parse_reasons(state["_reasons"])])
    saved_tolerance = state["tolerance"]
    return np.where(
        was_selected[first_columns],
        tolerances.clip(np.nextafter(saved_tolerance, np.inf)),
        tolerances.clip(0, saved_tolerance),
    )


def _upgrade_to_format_6(state: State) -> None:
    """Add empty values for outputs, costs, `prefer` and the reference metric."""
    state |= dict.fromkeys(["_output_names", "output_importances_", "output_errors_"])
    state |= dict.fromkeys(["_costs", "_max_cost", "_prefer", "cost_", "_kept_familiar"])
    state["_sources"] = []
    state["_sketches"] = []  # without surrogates, budgets follow the elimination order alone
    state["_familiar"] = (np.nan, np.nan)
    state["_near_copies"] = _find_collinear_pairs(state["_closest"], state["_dependence"])
    if refits := state["_record"]:
        # "hidden" marks features that were rescued by a refit alone. Every tolerance keeps those.
        is_selected = np.bincount(state["_of_column"], state["support_"]) > 0
        refits["needs"] = np.where(refits.pop("hidden") & is_selected, np.inf, refits["needs"])


def _find_collinear_pairs(
    closest_correlate: np.ndarray, association: np.ndarray
) -> dict[int, tuple[int, float]]:
    """Return each collinear pair of a column and its closest correlate once."""
    pairs = {}
    for j in np.flatnonzero(association >= COLLINEARITY_THRESHOLD).tolist():
        other = int(closest_correlate[j])
        if closest_correlate[other] != j or other < j:
            pairs[j] = (other, float(association[j]))
    return pairs


def _upgrade_to_format_7(state: State) -> None:
    """Rename the keys, and replace the texts of reasons and suspicions by enum values."""
    for old_key, new_key in _FORMAT_7_KEYS.items():
        state[new_key] = state.pop(old_key)
    if refits := state["_refit_results"]:
        state["_refit_results"] = {
            _FORMAT_7_REFIT_KEYS.get(key, key): value for key, value in refits.items()
        }

    state["_requires_finite"] = rejects_missing_values(unfreeze_estimator(state["estimator"]))

    texts = state["_reasons"]
    reasons = _parse_reasons(texts)
    # The rule that dropped a constant, duplicate or unusable column was not saved. The report
    # describes such a column instead of naming the rule, so any reason for dropping it will do.
    state["_reasons"] = [(reason or Reason.NOT_SIGNIFICANT).value for reason in reasons]
    state["_binding_constraints"] = _parse_binding_constraints(texts, reasons)
    state["_suspicions"] = {
        j: _SUSPICION_BY_TEXT[text].value for j, text in state["_suspicions"].items()
    }

    # Formats 1 and 2 name the rule even for a near duplicate of a selected column. Keep that text.
    closest = state["_closest_correlate"]
    support = state["support_"]
    names_rule = np.array([reason is not None for reason in reasons])
    is_unreported = names_rule & ~support & support[closest]
    rows_changed = state["_rows_changed"]
    is_near_duplicate = are_near_duplicates(
        state["_association"], rows_changed, rows_changed[closest]
    )
    state["_is_near_duplicate"] = is_near_duplicate & ~is_unreported


def _merge_elimination_steps(state: State) -> None:
    """Replace the steps of a recursive elimination by one ranking that starts with each."""
    refits = state["_refit_results"]
    steps = refits["orders"]
    orders = steps[max(steps)].copy()
    for size in sorted(steps, reverse=True):
        for order, step_order in zip(orders, steps[size], strict=True):
            order[:] = move_to_front(order, step_order)
    del refits["n_significant"], refits["n_used"]
    refits |= {"orders": orders, "alternatives": {}}
    if state["_surrogates"] and state["_costs"] is None and state["_prefer"] is None:
        state["_surrogates"] = []  # the saved scores are those of that ranking


def _parse_reasons(texts: list[str]) -> list[Reason | None]:
    """Return the reason for each text, or None if it describes the column instead of a rule."""
    reason_by_text = {
        text: reason
        for text in set(texts)
        for prefix, reason in _REASON_BY_PREFIX.items()
        if text.startswith(prefix)
    }
    return [reason_by_text.get(text) for text in texts]


def _parse_binding_constraints(texts: list[str], reasons: list[Reason | None]) -> tuple[str, ...]:
    """Extract the parameter names from a text such as "cut by max_features or max_cost"."""
    for text, reason in zip(texts, reasons, strict=True):
        if reason in (Reason.OVER_BUDGET, Reason.PROXY):
            return tuple(re.findall(r"max_\w+", text))
    return ()
