"""Express concordance, ROC AUC and NDCG as per-sample influence losses.

These scores compare samples with each other, so none is a mean of independent losses. Within a
holdout, however, each sample has an influence on 1 − score. The sum of 1 − score and that influence
serves as a loss: its weighted mean is exactly 1 − score, and its variance over the clusters gives
the standard error. For ROC AUC, this is DeLong's standard error.

Each `make_*` function builds the loss for one holdout. The loss ignores its `y_true` argument, and
the last axis of its response must hold all samples of that holdout, in order.
"""

from collections.abc import Callable

import numpy as np

from permsel._data.splits.holdout import Holdout
from permsel._data.targets.survival import count_survived_event_times
from permsel._metrics.losses import Loss
from permsel._utils.jit import jit_kernel

# Weights are multiplied by this and rounded. Sums of these integers are exact in float64, so two
# responses with the same ranking give bit-identical losses.
_WEIGHT_SCALE = 2.0**50
# Lookup tables of `_sum_concordant_weights`, indexed by [is_event, is_right_child] to avoid
# branches: the factor for reading a node's sibling, and the factor for updating the node.
_QUERY_FACTORS = np.array([[0.0, 1.0], [1.0, 1.0]])
_INSERT_FACTORS = np.array([[0.0, 1.0], [-1.0, 1.0]])


def make_concordance_loss(holdout: Holdout, sign: float = 1) -> Loss:
    """Return the influence loss of Harrell's concordance index.

    `sign` is 1 for a model that predicts risks, and -1 for one that predicts survival times.
    """
    signed_time_ranks = holdout.target.y_encoded[0]
    is_event = signed_time_ranks > 0
    time_codes = count_survived_event_times(signed_time_ranks)
    pairwise_loss = _make_pairwise_loss(time_codes, is_event, holdout.weights)

    def concordance_loss(y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        return pairwise_loss(sign * response[0])

    return concordance_loss


def make_auc_loss(holdout: Holdout, weight_by_prevalence: bool = False) -> Loss:
    """Return the influence loss of ROC AUC, averaged one-vs-rest if there are over two classes."""
    labels = holdout.target.y_encoded[0]
    n_classes = holdout.target.n_classes
    positive_classes = [1] if n_classes == 2 else range(n_classes)
    class_masks = [labels == label for label in positive_classes]
    # AUC is the concordance of data in which the positives are events at the earlier of two times.
    class_losses = [
        _make_pairwise_loss(np.where(is_positive, 0, 1), is_positive, holdout.weights)
        for is_positive in class_masks
    ]
    if weight_by_prevalence:
        class_weights = np.array([holdout.weights @ is_positive for is_positive in class_masks])
    else:
        class_weights = np.ones(len(class_masks))
    class_weights = class_weights / class_weights.sum()

    def auc_loss(y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        terms = [class_weights[i] * loss(response[i]) for i, loss in enumerate(class_losses)]
        return np.sum(terms, axis=0)

    return auc_loss


def make_ndcg_loss(holdout: Holdout, k: float = np.inf) -> Loss:
    """Return the influence loss of NDCG over the top `k` ranks, with the relevance as the gain.

    A query's weight is the mean weight of its samples. A query without any relevant sample has an
    NDCG of 1.
    """
    assert holdout.target.queries is not None
    _, query_ids, query_sizes = np.unique(
        holdout.target.queries, return_inverse=True, return_counts=True
    )
    gains = holdout.target.y_encoded[0]
    ranks = np.arange(query_sizes.max())
    discounts = np.where(ranks < k, 1 / np.log2(ranks + 2), 0.0)
    cumulative_discounts = np.r_[0, np.cumsum(discounts)]
    weight_sums = np.bincount(query_ids, weights=holdout.weights)
    query_weights = weight_sums / query_sizes
    query_weights /= query_weights.sum()

    def compute_dcg(y_score: np.ndarray) -> np.ndarray:
        y_score, order = _flatten_and_argsort(y_score)
        n_queries = len(query_sizes)
        return _sum_discounted_gains(
            query_ids, n_queries, gains, cumulative_discounts, y_score, order
        )

    ideal_dcg = compute_dcg(gains)

    def ndcg_loss(y_true: np.ndarray, response: np.ndarray) -> np.ndarray:
        query_losses = (ideal_dcg - compute_dcg(response)) / np.where(ideal_dcg > 0, ideal_dcg, 1)
        mean_loss = (query_losses * query_weights).sum(axis=1, keepdims=True)
        influences = (query_losses - mean_loss) * (query_weights / weight_sums)
        return (mean_loss + influences)[:, query_ids].reshape(response.shape[1:])

    return ndcg_loss


def _make_pairwise_loss(
    time_codes: np.ndarray, is_event: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from scores of shape `(..., n_samples)` to their influence losses.

    `time_codes` are ordinal codes from 0. An event and any sample with a higher code form a
    comparable pair, which is concordant if the event has the higher score. The losses are NaN if
    there is no comparable pair, or if any score is not finite.
    """
    integer_weights = np.round(weights * _WEIGHT_SCALE)
    n_times = time_codes.max() + 1
    weight_by_time = np.bincount(time_codes, integer_weights, n_times)
    event_weight_by_time = np.bincount(time_codes, integer_weights * is_event, n_times)
    later_weight = integer_weights.sum() - np.cumsum(weight_by_time)
    earlier_event_weight = np.r_[0, np.cumsum(event_weight_by_time)]
    # Per sample, the total weight of the samples with which it forms a comparable pair.
    comparable = is_event * later_weight[time_codes] + earlier_event_weight[time_codes]

    def pairwise_loss(y_score: np.ndarray) -> np.ndarray:
        if not comparable.any() or not np.isfinite(y_score).all():
            return np.full(y_score.shape, np.nan)
        flat_scores, order = _flatten_and_argsort(y_score)
        event_flags = is_event.astype(np.uint8)
        concordant = _sum_concordant_weights(
            time_codes, event_flags, integer_weights, earlier_event_weight, flat_scores, order
        )
        total_comparable = (comparable * weights).sum()
        concordance = (concordant * weights).sum(axis=1, keepdims=True) / total_comparable
        influences = (concordant - concordance * comparable) * (2 / total_comparable)
        return (1 - concordance - influences).reshape(y_score.shape)

    return pairwise_loss


def _flatten_and_argsort(y_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `y_score` as a contiguous `(n_permutations, n_samples)` array, and its argsort."""
    y_score = np.require(y_score.reshape(-1, y_score.shape[-1]), np.float64, ["C", "W"])
    return y_score, np.argsort(y_score, axis=1)


@jit_kernel
def _sum_concordant_weights(
    time_codes: np.ndarray,
    is_event: np.ndarray,
    weights: np.ndarray,
    earlier_event_weight: np.ndarray,
    y_score: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Return, per sample, the weight of the samples that are concordant with it; ties count half.

    `y_score`, `order` and the result have shape `(n_permutations, n_samples)`.

    The samples are inserted by ascending score into a binary tree with one leaf per time code. A
    sample queries the siblings along its path, which cover all other times. A right child holds the
    weight of its inserted samples, which are concordant with an earlier event that queries it. A
    left child holds the negative weight of its inserted events: they are discordant with a later
    sample that queries it, so they must be subtracted from that sample's `earlier_event_weight`.
    """
    n_permutations, n_samples = y_score.shape
    n_times = len(earlier_event_weight) - 1
    depth = int(np.ceil(np.log2(n_times)))
    tree = np.empty(2 << depth)
    concordant = np.zeros(y_score.shape)
    for i in range(n_permutations):
        scores = y_score[i]
        sorted_rows = order[i]
        tree[:] = 0
        start = 0
        while start < n_samples:
            stop = start + 1
            while stop < n_samples and scores[sorted_rows[stop]] == scores[sorted_rows[start]]:
                stop += 1
            # Tied samples take three passes: query, insert, query. The two queries are averaged.
            is_tie = stop - start > 1
            for step in range(3 if is_tie else 1):
                query_weight = 1.0
                insert_weight = 1.0
                if is_tie:
                    query_weight = 0.0 if step == 1 else 0.5
                    insert_weight = 1.0 if step == 1 else 0.0
                for row in sorted_rows[start:stop]:
                    node = np.uintp(time_codes[row] + (1 << depth))
                    total = earlier_event_weight[time_codes[row]]
                    for _ in range(depth):
                        side = np.uintp(node & np.uintp(1))
                        total += tree[node ^ np.uintp(1)] * _QUERY_FACTORS[is_event[row], side]
                        insert_factor = _INSERT_FACTORS[is_event[row], side]
                        tree[node] += insert_weight * weights[row] * insert_factor
                        node >>= np.uintp(1)
                    concordant[i, row] += query_weight * total
            start = stop
    return concordant


@jit_kernel
def _sum_discounted_gains(
    query_ids: np.ndarray,
    n_queries: int,
    gains: np.ndarray,
    cumulative_discounts: np.ndarray,
    y_score: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Return the DCG of each query, with shape `(n_permutations, n_queries)`.

    `cumulative_discounts[r]` is the sum of the discounts of the top r ranks. Samples with tied
    scores get the mean discount of their ranks.
    """
    dcg = np.zeros((len(y_score), n_queries))
    for i in range(len(y_score)):
        n_ranked = np.zeros(n_queries, np.intp)
        # The current run of tied scores in each query.
        tie_score = np.full(n_queries, np.nan)
        tie_size = np.zeros(n_queries, np.intp)
        tie_gain = np.zeros(n_queries)
        dcg_before_tie = np.zeros(n_queries)
        for row in order[i, ::-1]:
            query = query_ids[row]
            if y_score[i, row] != tie_score[query]:
                tie_score[query] = y_score[i, row]
                tie_size[query] = 0
                tie_gain[query] = 0
                dcg_before_tie[query] = dcg[i, query]
            tie_gain[query] += gains[row]
            tie_size[query] += 1
            n_ranked[query] += 1
            stop = n_ranked[query]
            start = stop - tie_size[query]
            discount = (cumulative_discounts[stop] - cumulative_discounts[start]) / tie_size[query]
            dcg[i, query] = dcg_before_tie[query] + tie_gain[query] * discount
    return dcg
