"""Predict a fold's test rows under other values of one feature, and of two features at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from permsel._cross_validation.context import FitContext
from permsel._cross_validation.fold_model import FoldModel, get_effect_method
from permsel._data.splits.folds import Fold
from permsel._data.tables.base import ColumnReplacement
from permsel._data.tables.containers import as_table
from permsel._data.targets.target import REGRESSION, Target
from permsel._effects.grids import GRID_SIZE, Grid
from permsel._importance.predictors import ParsedModelPredictor, Predictor
from permsel._metrics.losses import sigmoid, softmax
from permsel._metrics.registry import GAMMA_DEVIANCE, POISSON_DEVIANCE, TWEEDIE_NAME
from permsel._metrics.responses import PREDICT, PREDICT_PROBA
from permsel._predictors.base import UnsupportedModelError, identity_link

# The test rows of a fold that a curve averages over. A model that is expensive to evaluate gets a
# number in the range, such that a curve costs about half as much as the feature's importance.
_MAX_CURVE_ROWS = 1_000
_EXPENSIVE_ROW_RANGE = (32, 250)
_EXPENSIVE_ROW_FRACTION = 0.1
_MAX_COPIED_ELEMENTS = 1_000_000  # the rows are copied twice for each interacting feature
_MIN_RESPONSE = 1e-6  # before a logarithm
_LOG_LINK_LOSSES = (POISSON_DEVIANCE.name, GAMMA_DEVIANCE.name, TWEEDIE_NAME)


class EffectRequest(NamedTuple):
    """What to compute for each fold."""

    grids: Sequence[Grid] = ()
    paired_features: np.ndarray = np.empty(0, np.intp)  # whose interactions are estimated
    max_paired_rows: int = 0


class InteractionSample(NamedTuple):
    """Estimates of each pair's interaction term in some test rows.

    The pairs are those of `np.tril_indices(n_features, -1)`. Each has two independent estimates, so
    that their product has no bias from the random replacement values.
    """

    rows: np.ndarray  # (n_rows,): of the dataset
    terms: np.ndarray  # (n_pairs, 2, n_raw_outputs, n_rows), on the model's additive scale
    response_terms: np.ndarray  # (n_pairs, 2, n_responses, n_rows): their effect on the response
    raw_deviations: np.ndarray  # (n_raw_outputs, n_rows): of the predictions, from their mean
    residuals: np.ndarray | None  # (n_responses, n_rows); None if y has another scale


class FoldEffects(NamedTuple):
    """What one fold's model shows."""

    curves: list[np.ndarray]  # for each grid: (n_responses, n_values)
    interactions: InteractionSample | None


def compute_fold_effects(
    context: FitContext, fold_model: FoldModel, request: EffectRequest
) -> FoldEffects:
    """Compute the curves and the interactions in `request`."""
    try:
        return _predict_effects(context, fold_model, request)
    except UnsupportedModelError:  # these rows show what the test rows did not, such as a tie
        fold_model.discard_parsed_model()
        return _predict_effects(context, fold_model, request)


def _predict_effects(
    context: FitContext, fold_model: FoldModel, request: EffectRequest
) -> FoldEffects:
    grids, paired_features, max_paired_rows = request
    table = context.trainer.estimator_table
    features = context.config.features
    rng = np.random.default_rng(fold_model.fold.seed)
    test_rows = _sample_test_rows(fold_model, rng)

    # One table holds the test rows, their copies for the interactions, and the rows of the grids.
    n_paired_rows = _MAX_COPIED_ELEMENTS // (2 * len(paired_features) * table.elements_per_row + 1)
    n_paired_rows = int(min(len(test_rows), n_paired_rows, max_paired_rows))
    if n_paired_rows < 2:
        paired_features = paired_features[:0]
    paired_rows = test_rows[:n_paired_rows]
    replacements = [
        ColumnReplacement(test_rows, np.empty(0, np.intp), test_rows),
        *(
            ColumnReplacement(
                paired_rows, features.get_columns(feature), rng.permutation(paired_rows)
            )
            for feature in paired_features[1:].repeat(2)
        ),
    ]
    predicted_rows = np.concatenate([replacement.rows for replacement in replacements])
    replacements += [_make_grid_rows(grid, fold_model.fold, table.n_rows) for grid in grids]
    target = context.data.target.take(predicted_rows)
    predictor = fold_model.make_predictor(
        context, as_table(table.stack_replacements(replacements)), target
    )

    curves = _compute_curves(context, predictor, test_rows, grids, len(predicted_rows))
    if len(paired_features) < 2:
        return FoldEffects(curves, None)
    scale = _get_additive_scale(context, predictor)
    terms, raw = _estimate_terms(scale, paired_features, len(test_rows), n_paired_rows, rng)
    response = scale.link(raw)
    response_terms = response[:, None, None] - scale.link(raw[:, None, None] - terms)
    observed = _encode_like_response(
        target.take(np.arange(n_paired_rows)), get_effect_method(context)
    )
    has_residuals = observed is not None and observed.shape == response.shape
    sample = InteractionSample(
        rows=paired_rows,
        terms=np.moveaxis(terms, 0, 2),
        response_terms=np.moveaxis(response_terms, 0, 2),
        raw_deviations=raw - raw.mean(axis=1, keepdims=True),
        residuals=observed - response if has_residuals else None,
    )
    return FoldEffects(curves, sample)


class _AdditiveScale(NamedTuple):
    """A predictor's raw predictions, on which its effects add up, and the link to its response."""

    predict_baseline: Callable[[np.ndarray], np.ndarray]
    predict_replaced: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    link: Callable[[np.ndarray], np.ndarray]
    used_features: np.ndarray


def _sample_test_rows(fold_model: FoldModel, rng: np.random.Generator) -> np.ndarray:
    test_rows = fold_model.fold.test
    n_rows = _MAX_CURVE_ROWS
    if not fold_model.is_cheap:
        n_rows = int(np.clip(_EXPENSIVE_ROW_FRACTION * len(test_rows), *_EXPENSIVE_ROW_RANGE))
    return rng.choice(test_rows, min(n_rows, len(test_rows)), replace=False)


def _make_grid_rows(grid: Grid, fold: Fold, n_rows: int) -> ColumnReplacement:
    """Return rows with the values of `grid`, whose other values the fold's model accepts."""
    if len(fold.train) + len(fold.test) == n_rows:  # whole rows are faster to copy
        return ColumnReplacement(grid.rows, np.empty(0, np.intp), grid.rows)
    test_rows = np.resize(fold.test, len(grid.rows))
    return ColumnReplacement(test_rows, np.array([grid.column]), grid.rows)


def _compute_curves(
    context: FitContext,
    predictor: Predictor,
    test_rows: np.ndarray,
    grids: Sequence[Grid],
    first_grid_row: int,
) -> list[np.ndarray]:
    """Average the responses of the table's first rows, with each value of each grid."""
    method = get_effect_method(context)
    target = context.data.target
    rows = np.arange(len(test_rows))
    weights = context.get_population_weights(test_rows)

    def average_rows(response: np.ndarray) -> np.ndarray:
        if method == PREDICT and target.n_classes > 2 and len(response) == 1:
            response = np.equal.outer(np.arange(target.n_classes), response[0])
        return np.einsum("...i,i->...", response, weights / weights.sum())

    sizes = np.array([len(grid.rows) for grid in grids], np.intp)
    features = context.config.features.feature_of_column[[grid.column for grid in grids]]
    baseline = average_rows(predictor.predict_baseline(rows)(method))
    averages = np.empty((len(baseline), len(grids), GRID_SIZE))
    averages[:] = baseline[:, None, None]
    is_used = np.isin(features, predictor.used_features)
    starts = first_grid_row + np.cumsum(sizes) - sizes
    for size in np.unique(sizes[is_used]).tolist():
        indices = np.flatnonzero(is_used & (sizes == size))
        indices = indices[np.argsort(features[indices])]
        source_rows = (starts[indices, None] + np.arange(size))[..., None].repeat(len(rows), axis=2)
        responses = predictor.predict_replaced(rows, features[indices], source_rows)
        averages[:, indices, :size] = average_rows(responses(method))
    return [averages[:, i, :size] for i, size in enumerate(sizes)]


def _get_additive_scale(context: FitContext, predictor: Predictor) -> _AdditiveScale:
    """Use a parsed model's own sums, and for any other the usual link of its response."""
    method = get_effect_method(context)
    if isinstance(predictor, ParsedModelPredictor) and predictor.has_exact_form:
        raw = predictor.raw
        return _AdditiveScale(
            raw.predict_baseline,
            raw.predict_replaced,
            lambda values: predictor.convert_to_response(values, method),
            raw.used_features,
        )

    def compute_log(response: np.ndarray) -> np.ndarray:
        return np.log(response.clip(_MIN_RESPONSE))

    def compute_logits(response: np.ndarray) -> np.ndarray:
        if context.data.target.n_classes == 2:
            return compute_log(response) - compute_log(1 - response)
        return compute_log(response) - compute_log(response).mean(axis=0)

    invert: Callable[[np.ndarray], np.ndarray] = identity_link
    link: Callable[[np.ndarray], np.ndarray] = identity_link
    if method == PREDICT_PROBA:
        invert = compute_logits
        link = sigmoid if context.data.target.n_classes == 2 else softmax
    elif context.objective.loss.name in _LOG_LINK_LOSSES:
        invert = compute_log
        link = np.exp
    return _AdditiveScale(
        lambda rows: invert(predictor.predict_baseline(rows)(method)),
        lambda *args: invert(predictor.predict_replaced(*args)(method)),
        link,
        predictor.used_features,
    )


def _estimate_terms(
    scale: _AdditiveScale,
    features: np.ndarray,
    first_copy_row: int,
    n_rows: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms as (n_raw_outputs, n_pairs, 2, n_rows), and the raw predictions.

    A term is by how much one feature's effect changes if the other feature is replaced too. That
    is 0 for an additive model, however its features are correlated.
    """
    rows = np.tile(np.arange(n_rows), 2)
    source_rows = rng.permuted(np.tile(np.arange(n_rows), (len(features), 2, 1)), axis=2)
    source_rows = source_rows.reshape(len(features), 1, -1)
    is_used = np.isin(features, scale.used_features)

    def compute_changes(rows: np.ndarray, baseline: np.ndarray, n_features: int) -> np.ndarray:
        """Return the change of `rows` under the replacement of each of the first features."""
        changes = np.zeros((len(baseline), n_features, len(rows)))
        used = np.flatnonzero(is_used[:n_features])
        used = used[np.argsort(features[used])]
        if len(used):
            replaced = scale.predict_replaced(rows, features[used], source_rows[used])
            changes[:, used] = baseline[:, None] - replaced[:, :, 0]
        return changes

    baseline = scale.predict_baseline(rows)
    changes = compute_changes(rows, baseline, len(features) - 1)
    terms = []
    for k in range(1, len(features)):  # in copy k, feature k is already replaced
        copy_rows = first_copy_row + (k - 1) * len(rows) + np.arange(len(rows))
        terms.append(
            changes[:, :k] - compute_changes(copy_rows, scale.predict_baseline(copy_rows), k)
        )
    return np.hstack(terms).reshape(len(baseline), -1, 2, n_rows), baseline[:, :n_rows]


def _encode_like_response(target: Target, method: str) -> np.ndarray | None:
    """Return y in the layout of the response, if that estimates it."""
    if target.task == REGRESSION:
        return target.y_encoded
    if method != PREDICT_PROBA:
        return None
    y = np.where(target.observed_mask, target.y_encoded, np.nan)
    if target.n_classes == 2:
        return y
    labels = y[:, None]
    indicators = np.where(np.isnan(labels), np.nan, labels == np.arange(target.n_classes)[:, None])
    return indicators.reshape(-1, y.shape[1])
