"""Select the fastest predictor whose responses match those of the model itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from permsel._adapters.libraries import get_adapter
from permsel._adapters.meta_estimators import combines_members
from permsel._adapters.transformers import runs_user_code
from permsel._data.features.grouping import FeatureGrouping
from permsel._data.tables.base import Table
from permsel._data.targets.target import Target
from permsel._importance.composite import CompositePredictor, MemberCall
from permsel._importance.predictor_validation import PredictorValidator
from permsel._importance.predictors import (
    BlackBoxPredictor,
    ParsedModelPredictor,
    Predictor,
    RawPredictor,
)
from permsel._metrics.responses import PREDICT, PREDICT_PROBA
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.parse_first_layer import make_first_layer_predictor, parse_first_layer
from permsel._predictors.trees.forest import ObliviousForest
from permsel._predictors.trees.oblivious import ObliviousTreePredictor
from permsel._predictors.trees.parsers import TreeParser
from permsel._predictors.trees.predictor import TreeEnsemblePredictor
from permsel._predictors.unwrap import UnwrappedEstimator, unwrap_estimator

# Binds a parsed model to its input, its features and the weights of the source rows.
type _RawPredictorFactory = Callable[[Table, FeatureGrouping, np.ndarray], RawPredictor]

_MISMATCH_REASON = "its predictions differ from those of its trees or coefficients"


class SelectedPredictor(NamedTuple):
    predictor: Predictor
    unsupported_reason: str | None = None  # why the model is called instead of parsed
    is_unexpected: bool = False  # whether that is a failure, and not a known limit
    # Makes the same kind of predictor for other rows of X, without parsing or validating again.
    # It takes a black box on those rows, and their weights as source rows.
    rebind: Callable[[BlackBoxPredictor, np.ndarray], Predictor] | None = None


class _FinalStep(NamedTuple):
    """The last estimator of a pipeline, and its input."""

    model: Any
    table: Table
    features: FeatureGrouping


def select_predictor(
    black_box: BlackBoxPredictor,
    source_weights: np.ndarray,
    methods: set[str],
    parse_trees: TreeParser,
) -> SelectedPredictor:
    """Return a parsed model if it matches `black_box` under all `methods`, else a black box.

    Calling the model is correct whatever goes wrong in parsing it.
    """
    validator = PredictorValidator(black_box, methods)
    try:
        return _select_validated_predictor(black_box, source_weights, parse_trees, validator)
    except MemoryError:
        raise
    except Exception as error:  # a bug, or a change in another library; the notes report it
        black_box.requires_full_table = not black_box.is_row_independent(methods)
        return SelectedPredictor(black_box, f"parsing it raised {error!r}", is_unexpected=True)


def _select_validated_predictor(
    black_box: BlackBoxPredictor,
    source_weights: np.ndarray,
    parse_trees: TreeParser,
    validator: PredictorValidator,
) -> SelectedPredictor:
    methods = validator.methods
    unwrapped = unwrap_estimator(black_box.model, black_box.table)
    # The transformers run only once for a parsed model, which hides any dependence between rows.
    has_user_transformers = bool(unwrapped.steps) and runs_user_code(black_box.model)
    if has_user_transformers and not black_box.is_row_independent(methods):
        return _select_full_table_calls(black_box)

    final_step = None
    try:
        if get_adapter(unwrapped.model).uses_openmp:
            validator.predict_expected()  # early, as its threads keep spinning afterwards
        final_step = _transform_input(unwrapped, black_box)
        make_raw = _parse_model(final_step, black_box.target, parse_trees, validator)
        raw = make_raw(final_step.table, final_step.features, source_weights)
        parsed = ParsedModelPredictor(raw, black_box.model, final_step.features, black_box.target)
        if validator.matches_model(parsed):
            return SelectedPredictor(parsed, rebind=partial(_rebind_parsed, unwrapped, make_raw))
        reason = _MISMATCH_REASON
    except UnsupportedModelError as error:
        reason = str(error)

    if final_step is not None and combines_members(final_step.model):
        try:
            return _select_composite(black_box, unwrapped, final_step, parse_trees, validator)
        except UnsupportedModelError as error:
            reason = str(error)
    if not has_user_transformers and not black_box.is_row_independent(methods):
        return _select_full_table_calls(black_box)
    predictor = _skip_transformers(black_box, final_step, validator)
    return SelectedPredictor(predictor, reason, is_unexpected=reason == _MISMATCH_REASON)


def _select_full_table_calls(black_box: BlackBoxPredictor) -> SelectedPredictor:
    black_box.requires_full_table = True
    return SelectedPredictor(black_box, "its prediction for a row depends on the other rows")


def _transform_input(unwrapped: UnwrappedEstimator, black_box: BlackBoxPredictor) -> _FinalStep:
    table, features = unwrapped.transform_input(black_box.table, black_box.features)
    if len(features.feature_of_column) != table.n_columns:
        raise UnsupportedModelError("its preprocessing has other output columns than expected")
    return _FinalStep(unwrapped.model, table, features)


def _parse_model(
    final_step: _FinalStep,
    target: Target,
    parse_trees: TreeParser,
    validator: PredictorValidator,
) -> _RawPredictorFactory:
    model, table, _ = final_step
    methods = validator.methods
    if len(target.classes) > 1 and methods != {PREDICT_PROBA}:
        raise UnsupportedModelError("it is a classifier with several outputs")
    if first_layer := parse_first_layer(model, table, PREDICT in methods):
        return lambda table, features, _: make_first_layer_predictor(first_layer, table, features)
    forest = parse_trees(model, table)
    if not isinstance(forest, ObliviousForest):
        return partial(TreeEnsemblePredictor, forest)
    if forest.ctr_features is None:
        return partial(ObliviousTreePredictor, forest)
    validator.include_all_rows()  # a misparsed category shows only in its own rows

    def make_ctr_predictor(
        rows: Table, features: FeatureGrouping, source_weights: np.ndarray
    ) -> RawPredictor:
        # The parsed CTR features hold the values of the rows, so other rows are parsed again.
        rows_forest = forest if rows is table else parse_trees(model, rows)
        assert isinstance(rows_forest, ObliviousForest)
        return ObliviousTreePredictor(rows_forest, rows, features, source_weights)

    return make_ctr_predictor


def _rebind_parsed(
    unwrapped: UnwrappedEstimator,
    make_raw: _RawPredictorFactory,
    black_box: BlackBoxPredictor,
    source_weights: np.ndarray,
) -> Predictor:
    _, table, features = _transform_input(unwrapped, black_box)
    raw = make_raw(table, features, source_weights)
    return ParsedModelPredictor(raw, black_box.model, features, black_box.target)


def _select_composite(
    black_box: BlackBoxPredictor,
    unwrapped: UnwrappedEstimator,
    final_step: _FinalStep,
    parse_trees: TreeParser,
    validator: PredictorValidator,
) -> SelectedPredictor:
    """Select a predictor for each member of the meta-estimator in `final_step`."""
    members: dict[MemberCall, SelectedPredictor] = {}

    def bind_member(call: MemberCall, member: BlackBoxPredictor) -> Predictor:
        weights = np.full(member.table.n_rows, 1 / member.table.n_rows)  # sampling ignores them
        if call in members:
            rebind = members[call].rebind
            return member if rebind is None else rebind(member, weights)
        members[call] = select_predictor(member, weights, {call.method}, parse_trees)
        if member.requires_full_table:
            raise UnsupportedModelError("a member's prediction for a row depends on other rows")
        black_box.has_float32_member |= member.uses_float32(call.method)
        return members[call].predictor

    def make_composite(step: _FinalStep, target: Target) -> CompositePredictor:
        meta_estimator = BlackBoxPredictor(*step, target)
        return CompositePredictor(meta_estimator, black_box.model, validator.methods, bind_member)

    def rebind_composite(other: BlackBoxPredictor, _: np.ndarray) -> Predictor:
        return make_composite(_transform_input(unwrapped, other), other.target)

    composite = make_composite(final_step, black_box.target)
    failure = next((member for member in members.values() if member.is_unexpected), None)
    is_parsed = [member.rebind is not None for member in members.values()]
    if not any(is_parsed) and failure is None:
        raise UnsupportedModelError("none of its members is a supported model")
    if not (validator.matches_model(composite) and validator.is_row_independent(composite)):
        raise UnsupportedModelError(_MISMATCH_REASON)
    return (failure or SelectedPredictor(composite))._replace(
        predictor=composite, rebind=rebind_composite
    )


def _skip_transformers(
    black_box: BlackBoxPredictor, final_step: _FinalStep | None, validator: PredictorValidator
) -> BlackBoxPredictor:
    """Return a black box of the final step on its converted input, if that matches the model."""
    if final_step is None:
        return black_box
    model = final_step.model
    table = get_adapter(model).convert_for_prediction(model, final_step.table)
    if table is black_box.table:
        return black_box
    predictor = BlackBoxPredictor(model, table, final_step.features, black_box.target)
    return predictor if validator.matches_model(predictor) else black_box
