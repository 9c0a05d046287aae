"""Collect the partial dependence, the directions and the interactions of the main features."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_model import FoldModel
from permsel._effects.direction import find_direction
from permsel._effects.fold_effects import EffectRequest, FoldEffects, compute_fold_effects
from permsel._effects.grids import Grid, make_grids
from permsel._effects.interactions import Interaction, PairEstimate, estimate_interactions
from permsel._importance.aggregation import Importances
from permsel._importance.inference import find_default_discoveries

MAX_CURVES = 20
_MAX_PAIRED_FEATURES = 8
# Per fold. All pairs get few rows, so that they add little to the time of a fit.
_MAX_PAIRED_ROWS = 100
_MAX_RETEST_ROWS = 500
# All folds fit the same noise, so their agreement alone does not show that an effect is real.
_DIRECTION_ALPHA = 0.002

type Curve = dict[str, np.ndarray]  # "grid_values", "average" and "fold_averages"


@dataclass(frozen=True)
class Effects:
    """How the folds' models use some columns. The field names are part of the saved format."""

    curves: dict[int, Curve]  # by column index
    directions: dict[int, str]  # for the ordered columns that have a curve; "" if it is unclear
    interactions: list[Interaction]


def compute_curves(
    context: FitContext,
    fold_models: list[FoldModel],
    column_importances: np.ndarray,
    column_pvalues: np.ndarray,
) -> dict[int, Curve]:
    """Return the curves of the most important significant columns."""
    columns = _select_curve_columns(
        context, column_importances, find_default_discoveries(column_pvalues)
    )
    grids = make_grids(context, columns)
    if not grids or _has_row_dependent_model(fold_models):
        return {}
    curves, _ = _evaluate_folds(context, fold_models, EffectRequest(grids))
    return curves


def compute_effects(
    context: FitContext, fold_models: list[FoldModel], importances: Importances, support: np.ndarray
) -> Effects:
    """Describe the most important columns in `support`, and the most important significant ones.

    The latter do not depend on the selection parameters, and only they get a direction.
    """
    features = context.config.features
    first_columns = features.first_column_indices
    values = importances.feature_importances_
    pvalues = importances.pvalues_[first_columns]
    is_clear = find_default_discoveries(pvalues) & (pvalues < _DIRECTION_ALPHA)
    clear_columns = _select_curve_columns(context, values, is_clear[features.feature_of_column])
    grids = make_grids(
        context, np.union1d(_select_curve_columns(context, values, support), clear_columns)
    )
    order = np.argsort(-values[first_columns], kind="stable")
    paired_features = order[support[first_columns[order]]][:_MAX_PAIRED_FEATURES]
    has_effects = bool(grids) or len(paired_features) > 1
    if not has_effects or _has_row_dependent_model(fold_models):
        return Effects({}, {}, [])

    request = EffectRequest(grids, paired_features, _MAX_PAIRED_ROWS)
    curves, folds = _evaluate_folds(context, fold_models, request)
    directions = {grid.column: "" for grid in grids if grid.is_ordered and grid.column in curves}
    for column in directions.keys() & set(clear_columns.tolist()):
        directions[column] = find_direction(curves[column]["fold_averages"])

    interactions = _find_interactions(context, fold_models, folds, paired_features)
    return Effects(curves, directions, interactions)


def _find_interactions(
    context: FitContext,
    fold_models: list[FoldModel],
    folds: list[FoldEffects],
    features: np.ndarray,
) -> list[Interaction]:
    """Return the confirmed pairs, after testing the strongest unconfirmed one on more rows."""
    columns = context.config.features.first_column_indices[features]

    def estimate_pairs(folds: list[FoldEffects], columns: np.ndarray) -> list[PairEstimate]:
        samples = [fold.interactions for fold in folds if fold.interactions is not None]
        if not samples:
            return []
        return estimate_interactions(samples, context.data.table, columns, comb(len(features), 2))

    estimates = estimate_pairs(folds, columns)
    confirmed = [pair for pair in estimates if pair.is_confirmed]
    unconfirmed = next((pair for pair in estimates if not pair.is_confirmed), None)
    if unconfirmed and any(len(model.fold.test) > _MAX_PAIRED_ROWS for model in fold_models):
        indices = [unconfirmed.first, unconfirmed.second]
        request = EffectRequest(paired_features=features[indices], max_paired_rows=_MAX_RETEST_ROWS)
        _, folds = _evaluate_folds(context, fold_models, request)
        confirmed += [
            unconfirmed._replace(strength=pair.strength)
            for pair in estimate_pairs(folds, columns[indices])
            if pair.is_confirmed
        ]
    confirmed.sort(key=lambda pair: -pair.strength)
    return [(int(columns[i]), int(columns[j]), strength) for i, j, strength, _ in confirmed]


def _has_row_dependent_model(fold_models: list[FoldModel]) -> bool:
    """Return whether a model reads other rows, so that a constant column would mislead it."""
    return any(model.requires_full_table for model in fold_models)


def _evaluate_folds(
    context: FitContext, fold_models: list[FoldModel], request: EffectRequest
) -> tuple[dict[int, Curve], list[FoldEffects]]:
    """Return the curves of the grids that all models accept, and the effects of each fold.

    A strict encoder rejects a category that is in neither the training nor the test rows of a fold.
    """

    def is_accepted(grid: Grid) -> bool:
        try:
            for model in fold_models:
                compute_fold_effects(context, model, EffectRequest([grid]))
        except ValueError:
            return False
        return True

    try:
        folds = [compute_fold_effects(context, model, request) for model in fold_models]
    except ValueError:
        request = request._replace(grids=list(filter(is_accepted, request.grids)))
        folds = [compute_fold_effects(context, model, request) for model in fold_models]
    return _collect_curves(request.grids, folds), folds


def _select_curve_columns(
    context: FitContext, column_importances: np.ndarray, is_candidate: np.ndarray
) -> np.ndarray:
    """Return the most important candidates that are not in a feature group."""
    features = context.config.features
    columns = np.flatnonzero(is_candidate & (features.sizes[features.feature_of_column] == 1))
    return columns[np.argsort(-column_importances[columns], kind="stable")[:MAX_CURVES]]


def _collect_curves(grids: Sequence[Grid], folds: list[FoldEffects]) -> dict[int, Curve]:
    curves = {}
    for i, grid in enumerate(grids):
        fold_averages = np.array([fold.curves[i] for fold in folds])
        curves[grid.column] = {
            "grid_values": grid.values,
            "average": fold_averages.mean(axis=0),
            "fold_averages": fold_averages,
        }
    return curves
