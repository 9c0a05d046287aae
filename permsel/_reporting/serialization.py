"""Convert a fitted selector's result to and from its saved state.

The saved state is one flat dict. It holds the selector's parameters, and each field of `Result` and
of its components; a field that is not a public attribute gets a leading underscore. Its values are
arrays and built-in types, so a pickle names no permsel class other than the selector, and all other
classes can be renamed or moved.

To change a field, increase `FORMAT`, add an upgrade to `migrations`, and add fixtures with
tests/saved/generate_fixtures.py.
"""

from dataclasses import fields
from typing import Any

from permsel._effects.effects import Effects
from permsel._importance.aggregation import Importances
from permsel._reporting.diagnostics.checks import Suspicion
from permsel._reporting.fit_statistics import ColumnDiagnostics, Performance
from permsel._reporting.migrations import State, upgrade_fitted_state
from permsel._reporting.result import Result
from permsel._selection.decision import Decision
from permsel._selection.params import SelectionParams
from permsel._selection.reasons import Reason
from permsel._selection.refit_results import RefitResults
from permsel._selection.surrogate import AdditiveSurrogate

FORMAT = 7

# The fields of `Result` that are dataclasses, and whose own fields are saved as separate keys.
_COMPONENT_CLASSES: dict[str, Any] = {
    "columns": ColumnDiagnostics,
    "importances": Importances,
    "performance": Performance,
    "selection_params": SelectionParams,
    "decision": Decision,
    "effects": Effects,
}


def pack_state(state: State, result: Result | None) -> State:
    """Return the state to save. `state` has all attributes of the selector except its `result`."""
    result_state = {} if result is None else _flatten_result(result)
    return {"_format": FORMAT} | result_state | state


def unpack_state(state: State, default_params: dict[str, Any]) -> tuple[State, Result | None]:
    """Invert `pack_state` for a state of any released format.

    `default_params` supplies the parameters of the selector that the state's release did not have.
    """
    state = default_params | state
    saved_format = state.pop("_format")
    if saved_format > FORMAT:
        raise ValueError(
            f"This selector was saved in format {saved_format} by a later release of permsel, and "
            f"the installed release reads formats up to {FORMAT}. Upgrade permsel."
        )
    if "support_" not in state:  # not fitted
        return state, None
    upgrade_fitted_state(state, saved_format, list(default_params))
    return state, _pop_result(state)


def _flatten_result(result: Result) -> State:
    values: State = {}
    for name, value in vars(result).items():
        values |= vars(value) if name in _COMPONENT_CLASSES else {name: value}

    values["reasons"] = [reason.value for reason in result.decision.reasons]
    values["suspicions"] = {j: kind.value for j, kind in result.columns.suspicions.items()}
    if result.refit_results is not None:
        values["refit_results"] = result.refit_results._asdict()
    if result.surrogates is not None:
        values["surrogates"] = [tuple(surrogate) for surrogate in result.surrogates]
    return {_get_state_key(name): value for name, value in values.items()}


def _pop_result(state: State) -> Result:
    """Remove the keys of the result from `state`, and return the result."""
    reason_by_value = {reason.value: reason for reason in Reason}  # faster than calling `Reason`
    state["_reasons"] = [reason_by_value[value] for value in state["_reasons"]]
    state["_suspicions"] = {j: Suspicion(value) for j, value in state["_suspicions"].items()}
    if state["_refit_results"] is not None:
        state["_refit_results"] = RefitResults(**state["_refit_results"])
    if state["_surrogates"] is not None:
        state["_surrogates"] = [AdditiveSurrogate(*values) for values in state["_surrogates"]]

    values = {}
    for field in fields(Result):
        if field.name in _COMPONENT_CLASSES:
            values[field.name] = _pop_component(state, _COMPONENT_CLASSES[field.name])
        else:
            values[field.name] = state.pop(_get_state_key(field.name))
    return Result(**values)


def _pop_component(state: State, component_class: Any) -> Any:
    names = [field.name for field in fields(component_class)]
    return component_class(**{name: state.pop(_get_state_key(name)) for name in names})


def _get_state_key(field_name: str) -> str:
    return field_name if field_name.endswith("_") else f"_{field_name}"
