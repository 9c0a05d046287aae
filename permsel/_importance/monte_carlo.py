"""Loss increases and score decreases over sampled source rows, for any model and any metric."""

from math import ceil

import numpy as np

from permsel._data.features.grouping import FeatureGrouping
from permsel._data.splits.holdout import Holdout
from permsel._importance.composite import CompositePredictor
from permsel._importance.predictors import ParsedModelPredictor, Predictor
from permsel._importance.samplers import ReplacementSampler
from permsel._importance.statistics import ImportanceAccumulator
from permsel._predictors.trees.predictor import TreeEnsemblePredictor
from permsel._utils.chunking import split_into_chunks
from permsel._utils.threads import map_in_threads

_RESPONSES_PER_BATCH = 2**17
# Trees and nonlinear first layers repeat their baseline work in each batch, so theirs are larger.
_LARGE_BATCH_FACTOR = 4
_MAX_MEMBERS_PER_FULL_BATCH = 32
# Enough batches to distribute over workers or threads.
_N_BLACK_BOX_BATCHES = 8
_N_FIRST_LAYER_BATCHES = 4
_MIN_ROWS_TO_DISTRIBUTE = 100


def make_feature_batches(
    predictor: Predictor, features: np.ndarray, holdout: Holdout, n_repeats: int
) -> list[np.ndarray]:
    """Split `features` into batches, which depend only on sizes and never on the workers."""
    n_rows = len(holdout.rows)
    responses_per_row = len(holdout.target.y_encoded) * max(1, holdout.target.n_classes - 1)
    batch_size = max(1, _RESPONSES_PER_BATCH // (n_repeats * n_rows * responses_per_row))
    if predictor.calls_model:
        if n_rows >= _MIN_ROWS_TO_DISTRIBUTE:
            batch_size = min(batch_size, max(2, ceil(len(features) / _N_BLACK_BOX_BATCHES)))
    elif isinstance(predictor, CompositePredictor):
        batch_size *= _LARGE_BATCH_FACTOR
    elif isinstance(predictor, ParsedModelPredictor):
        if isinstance(predictor.raw, TreeEnsemblePredictor):
            batch_size *= _LARGE_BATCH_FACTOR
        elif not predictor.has_exact_form:
            max_size = max(2, ceil(len(features) / _N_FIRST_LAYER_BATCHES))
            batch_size = min(_LARGE_BATCH_FACTOR * batch_size, max_size)
    if isinstance(predictor, CompositePredictor):  # it holds the responses of all members at once
        batch_size = ceil(batch_size / ceil(len(predictor.members) / _MAX_MEMBERS_PER_FULL_BATCH))
    return split_into_chunks(features, batch_size)


def accumulate_sampled_importances(
    accumulators: list[ImportanceAccumulator],
    samplers: list[ReplacementSampler],
    predictor: Predictor,
    feature_batches: list[np.ndarray],
    *,
    holdout: Holdout,
    grouping: FeatureGrouping,
    n_threads: int,
) -> None:
    """Fill in each accumulator with its sampler. Equal samples share their predictions."""
    y_true = holdout.target.y_encoded
    baseline = predictor.predict_baseline(holdout.rows)
    baseline_losses = []
    permutation_scorers = []
    for accumulator in accumulators:
        response = baseline(accumulator.response_method)
        row_losses = [loss(y_true, response) for loss in accumulator.losses]
        accumulator.baseline_loss = float(row_losses[-1] @ holdout.weights)
        baseline_losses.append(row_losses)
        permutation_scorers.append(accumulator.bound_metric.make_permutation_scorer(baseline))

    def measure_batch(features: np.ndarray) -> None:
        predicted_sources = np.empty(0)
        for i, accumulator in enumerate(accumulators):
            source_rows, repeat_weights = samplers[i].draw_sources(features)
            if not np.array_equal(source_rows, predicted_sources):
                responses = predictor.predict_replaced(holdout.rows, features, source_rows)
                predicted_sources = source_rows
            response = responses(accumulator.response_method)
            for loss, baseline_loss, statistics in zip(
                accumulator.losses, baseline_losses[i], accumulator.statistics, strict=True
            ):
                increases = loss(y_true[:, None, None], response)
                increases -= baseline_loss
                means = np.einsum("fri,fr->fi", increases, repeat_weights)
                squares = np.square(increases, out=increases)
                variances = np.einsum("fri,fr->fi", squares, repeat_weights) - means**2
                statistics.set_items(features, holdout.summarize_rows(means, variances))
            if score_permutations := permutation_scorers[i]:
                columns = [grouping.get_columns(feature) for feature in features]
                block_statistics = score_permutations(responses, columns, source_rows)
                accumulator.block_statistics.set_items(features, block_statistics)

    list(map_in_threads(measure_batch, feature_batches, n_threads))
