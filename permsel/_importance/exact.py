"""Expected loss increases over all source rows, for tree ensembles and linear models."""

import threading
from functools import partial
from itertools import pairwise

import numpy as np
from sklearn.utils import gen_batches

from permsel._data.splits.holdout import Holdout, SufficientStatistics
from permsel._importance.predictors import ParsedModelPredictor
from permsel._importance.statistics import ImportanceAccumulator
from permsel._metrics.losses import Loss
from permsel._metrics.multioutput import get_squared_error_factors
from permsel._predictors.first_layer import FirstLayerPredictor, LinearPredictor
from permsel._predictors.trees.kernel import N_BIT_LANES
from permsel._utils.threads import map_in_threads

_LINEAR_ELEMENTS_PER_BATCH = 2**15
_TARGET_CHUNK_COUNT = 16
_BLOCKS_PER_CHUNK_RANGE = (2, 32)  # a block has N_BIT_LANES rows
# In rows × leaves, or rows × splits of oblivious trees. Less work ends before a thread has started.
_MIN_WORK_FOR_THREADS = 2_000_000


def accumulate_exact_importances(
    accumulators: list[ImportanceAccumulator],
    predictor: ParsedModelPredictor,
    holdout: Holdout,
    n_threads: int,
    *,
    allows_skipping: bool,
) -> np.ndarray:
    """Fill in the accumulators, and return the features that were skipped.

    For trees, the cost of a feature group grows with its distinct value combinations, which can be
    as many as the rows. With `allows_skipping`, expensive groups are left to the sampled method.
    """
    if isinstance(predictor.raw, LinearPredictor):
        _accumulate_linear(accumulators, predictor.raw, holdout)
        return predictor.used_features[:0]
    max_combinations = N_BIT_LANES if allows_skipping else np.inf
    return _accumulate_trees(accumulators, predictor, holdout, max_combinations, n_threads)


class _ResponseCache(threading.local):
    """Convert raw predictions to responses once per thread, however many losses use them."""

    def __init__(self, predictor: ParsedModelPredictor) -> None:
        self._predictor = predictor
        self._raw: np.ndarray | None = None
        self._method = ""

    def compute_loss(
        self, loss: Loss, method: str, y_true: np.ndarray, raw: np.ndarray
    ) -> np.ndarray:
        if raw is not self._raw or method != self._method:
            self._response = self._predictor.convert_to_response(raw, method)
            self._raw = raw
            self._method = method
        return loss(y_true, self._response)


def _accumulate_trees(
    accumulators: list[ImportanceAccumulator],
    predictor: ParsedModelPredictor,
    holdout: Holdout,
    max_combinations: float,
    n_threads: int,
) -> np.ndarray:
    """Integrate over chunks of whole clusters, whose bounds do not depend on `n_threads`."""
    trees = predictor.raw
    assert not isinstance(trees, FirstLayerPredictor)
    value_distribution, skipped_features = trees.make_value_distribution(max_combinations)
    response_cache = _ResponseCache(predictor)
    raw_losses: list[Loss] = [
        partial(response_cache.compute_loss, loss, accumulator.response_method)
        for accumulator in accumulators
        for loss in accumulator.losses
    ]

    n_rows = len(holdout.rows)
    is_parallel = n_rows * trees.work_per_row > _MIN_WORK_FOR_THREADS
    row_bounds = np.append(holdout.cell_starts[holdout.first_cell_indices], n_rows)  # of clusters
    cell_sizes = np.diff(holdout.cell_starts, append=n_rows)
    cell_ids = np.repeat(np.arange(len(cell_sizes)), cell_sizes)
    thread_state = threading.local()

    def integrate_chunk(clusters: slice) -> tuple[list[SufficientStatistics], np.ndarray]:
        if not hasattr(thread_state, "integrate"):  # an integrator owns scratch buffers
            thread_state.integrate = trees.make_integrator(
                value_distribution,  # type: ignore[arg-type]  # it is that of the same predictor
                holdout.target.y_encoded,
                holdout.weights,
                raw_losses,
            )
        span = slice(row_bounds[clusters.start], row_bounds[clusters.stop])
        cell_totals, null_variances, baseline_losses = thread_state.integrate(
            holdout.cell_order[span], cell_ids[span] - cell_ids[span.start]
        )
        statistics = [
            holdout.summarize_cells(totals, null_variance, clusters)
            for totals, null_variance in zip(cell_totals, null_variances, strict=True)
        ]
        return statistics, baseline_losses

    zeros = SufficientStatistics.zeros(len(trees.used_features), 1 + holdout.n_segments)
    statistics = [zeros] * len(raw_losses)
    baseline_losses = np.zeros(len(raw_losses))
    chunks = _make_cluster_chunks(row_bounds, is_parallel)
    for chunk_statistics, chunk_losses in map_in_threads(
        integrate_chunk, chunks, n_threads if is_parallel else 1
    ):
        statistics = list(map(SufficientStatistics.add, statistics, chunk_statistics, strict=True))
        baseline_losses += chunk_losses

    loss_results = zip(statistics, baseline_losses, strict=True)
    for accumulator in accumulators:
        for loss_statistics in accumulator.statistics:  # the last loss is the metric's own
            used_statistics, accumulator.baseline_loss = next(loss_results)
            loss_statistics.set_items(trees.used_features, used_statistics)
    return skipped_features


def _make_cluster_chunks(row_bounds: np.ndarray, is_parallel: bool) -> list[slice]:
    """Return slices of the clusters with about equally many rows; smaller ones for threads."""
    min_blocks, max_blocks = _BLOCKS_PER_CHUNK_RANGE
    n_blocks = max_blocks
    if is_parallel:
        n_rows = row_bounds[-1]
        n_blocks = np.clip(n_rows // (N_BIT_LANES * _TARGET_CHUNK_COUNT), min_blocks, max_blocks)
    _, first_clusters = np.unique(row_bounds[:-1] // (N_BIT_LANES * n_blocks), return_index=True)
    bounds = [*first_clusters.tolist(), len(row_bounds) - 1]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _accumulate_linear(
    accumulators: list[ImportanceAccumulator], linear: LinearPredictor, holdout: Holdout
) -> None:
    """Apply the closed form for losses that are weighted sums of the outputs' squared errors."""
    features = linear.used_features
    if not len(features):
        return
    errors = linear.predict_baseline(holdout.rows) - holdout.target.y_encoded
    source_weights = holdout.source_weights
    batch_size = max(1, _LINEAR_ELEMENTS_PER_BATCH // (len(errors) * len(source_weights)))
    targets = [
        (statistics, get_squared_error_factors(loss, len(errors)))
        for accumulator in accumulators
        for statistics, loss in zip(accumulator.statistics, accumulator.losses, strict=True)
    ]
    for batch in gen_batches(len(features), batch_size):
        terms = linear.compute_feature_terms(features[batch]).transpose(1, 0, 2)
        terms = terms - terms[..., :1]  # exactly 0 for a constant column
        terms -= np.einsum("fki,i->fk", terms, source_weights)[..., None]
        for statistics, factors in targets:
            assert factors is not None
            outputs = factors > 0
            scales = np.sqrt(factors[outputs, None])
            means, variances = _compute_squared_error_moments(
                terms[:, outputs] * scales, errors[outputs] * scales, source_weights
            )
            statistics.set_items(features[batch], holdout.summarize_rows(means, variances))


def _compute_squared_error_moments(
    terms: np.ndarray, errors: np.ndarray, source_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance, over the source rows, of each row's loss increase.

    `terms` has shape (n_features, n_outputs, n_table_rows) and holds each feature's centered term
    t. `errors` has shape (n_outputs, n_rows). With r = error - t, source row s gives row i the loss
    r(i)² + 2 r(i) t(s) + t(s)², whose moments follow from those of t.
    """
    n_rows = errors.shape[1]
    row_terms = terms[..., :n_rows]
    squares = np.einsum("fki,fki->fi", terms, terms)
    mean_square = np.einsum("fi,i->f", squares, source_weights)[:, None]
    means = squares[:, :n_rows] + mean_square - 2 * np.einsum("fki,ki->fi", row_terms, errors)

    squares -= mean_square
    weighted_terms = terms * source_weights
    remainders = errors - row_terms
    term_covariances = np.einsum("fki,fli->fkl", weighted_terms, terms)
    coefficients = np.einsum("fkl,fli->fki", term_covariances, remainders)
    coefficients += np.einsum("fki,fi->fk", weighted_terms, squares)[..., None]
    square_variance = np.einsum("fi,fi,i->f", squares, squares, source_weights)[:, None]
    return means, 4 * np.einsum("fki,fki->fi", coefficients, remainders) + square_variance
