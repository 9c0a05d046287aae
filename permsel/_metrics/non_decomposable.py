"""Apply an arbitrary scorer to permuted holdouts, with standard errors from a block jackknife."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer_names

from permsel._data.samples.strata import rank_classes_by_frequency
from permsel._data.splits.folds import assign_stratified_folds
from permsel._data.splits.holdout import ClusterContributions, Holdout, SufficientStatistics
from permsel._data.tables.base import ColumnReplacement
from permsel._metrics.base import BoundMetric, Metric, PermutationScorer
from permsel._metrics.binary import VectorizedMetric
from permsel._metrics.precomputed import is_sklearn_scorer, score_responses
from permsel._metrics.responses import Responses

# Maps row indices of the user's X to the metadata that the scorer requests for those rows.
type ScoreParamsGetter = Callable[[np.ndarray], dict[str, Any]]

# Each block costs one call of the scorer, and adds one degree of freedom.
_MAX_JACKKNIFE_BLOCKS = 10
# A feature's jackknife variance is worth those calls only if its mean score decrease exceeds this
# many standard deviations of the repeats.
_MIN_JACKKNIFE_Z_SCORE = 2


@dataclass(frozen=True)
class NonDecomposableMetric(Metric):
    """A scorer whose score is not a function of a mean loss.

    The inherited fields describe the surrogate loss, except for `name`, which is the scorer's.
    """

    scorer: Any = None
    vectorized_metric: VectorizedMetric | None = None  # a faster equivalent of the scorer
    get_score_params: ScoreParamsGetter | None = None

    @property
    def may_read_X(self) -> bool:
        return not is_sklearn_scorer(self.scorer)

    @property
    def supports_sample_weight(self) -> bool:
        """Whether the scorer is one of scikit-learn's, which are known to accept sample weights."""
        accepts_weights = self.name in get_scorer_names() and self.name != "neg_max_error"
        return accepts_weights and self.get_score_params is None

    def bind_to_holdout(
        self,
        holdout: Holdout,
        model: Any,
        available_methods: frozenset[str],
        baseline_responses: Responses,
    ) -> BoundMetric:
        return BoundNonDecomposableMetric(
            self, holdout, model, available_methods, baseline_responses
        )


class Jackknife(NamedTuple):
    """The leave-one-block-out samples of a holdout; empty if any of them cannot be scored."""

    samples: list[np.ndarray]  # per block, the indices of the rows outside it
    baseline_scores: np.ndarray  # shape (n_blocks,)


class BoundNonDecomposableMetric(BoundMetric):
    """A non-decomposable metric that scores one model on one holdout.

    It takes the fastest of three paths that the scorer allows: `vectorized_metric`; the scorer on
    precomputed responses; or, if `requires_X`, the scorer on the model and a permuted X.
    """

    metric: NonDecomposableMetric

    def __init__(
        self,
        metric: NonDecomposableMetric,
        holdout: Holdout,
        model: Any,
        available_methods: frozenset[str],
        baseline_responses: Responses,
    ) -> None:
        super().__init__(metric, holdout)
        self.requires_permutations = True
        self._model = model
        self._available_methods = available_methods
        self._baseline_responses = baseline_responses
        self._target = holdout.target
        if metric.name in get_scorer_names():
            # These scorers ignore the index, and would spend a third of their time on a Series.
            self._target = holdout.target._replace(row_index=None)
        self._scorer_methods: set[str] = set()
        self._baseline_score, self.requires_X = self._probe_scorer()
        self.response_methods |= self._scorer_methods
        self.check_finite(self._baseline_score)

    def compute_score(self, mean_loss: float) -> float:
        """Return the scorer's baseline score. `mean_loss` is the surrogate's, and is ignored."""
        return self._baseline_score

    def compute_contributions(self, losses: np.ndarray) -> ClusterContributions:
        """Split the baseline score into the jackknife pseudo-values of the blocks."""
        scores = self._jackknife.baseline_scores
        n_blocks = len(scores)
        if n_blocks == 0:
            return ClusterContributions.from_total(self._baseline_score)
        pseudo_values = self._baseline_score - (n_blocks - 1) * (scores - scores.mean())
        return ClusterContributions(pseudo_values / n_blocks, np.full(n_blocks, 1 / n_blocks))

    def make_permutation_scorer(self, baseline_responses: Responses) -> PermutationScorer:
        """Return a function that scores permutations against `baseline_responses`.

        The baseline must come from the same predictor as the permuted responses, so that a feature
        without effect has a decrease of exactly 0.
        """
        self.n_jackknife_blocks = max(1, len(self._jackknife.samples))
        if self.requires_X:
            baseline_score = self._baseline_score
        else:
            baseline_score = self._score_subset(baseline_responses, None, self._holdout.rows)
        return partial(self._summarize_score_decreases, baseline_score)

    def compute_score_decreases(self, baseline_loss: float, increases: np.ndarray) -> np.ndarray:
        """Return `increases`, which the permutation scorer reports as score decreases already."""
        return increases

    def _probe_scorer(self) -> tuple[float, bool]:
        """Return the baseline score, and whether the scorer requires the model and X.

        Record the response methods that the scorer calls in `_scorer_methods`.
        """

        def record_response(method: str) -> np.ndarray:
            self._scorer_methods.add(method)
            return self._baseline_responses(method)

        # `PrecomputedEstimator` cannot represent a classifier with several outputs.
        is_multioutput_classifier = len(self._target.classes) > 1
        if not self.metric.may_read_X and not is_multioutput_classifier:
            return self._score_responses(record_response), False

        score = self._score_model(self._holdout.table.take(self._holdout.rows).native)
        if is_multioutput_classifier:
            return score, True
        try:
            return score, self._score_responses(record_response) != score
        except Exception:  # the same call succeeded with the model and X, so it requires them
            return score, True

    def _summarize_score_decreases(
        self,
        baseline_score: float,
        permuted_responses: Responses,
        feature_columns: list[np.ndarray],
        source_rows: np.ndarray,
    ) -> SufficientStatistics:
        """Return the statistics of each feature's score decrease; see `PermutationScorer`."""
        scores = self._score_permutations(permuted_responses, feature_columns, source_rows)
        decreases = baseline_score - scores
        mean_decreases = decreases.mean(axis=1)
        n_features, n_repeats = decreases.shape
        # Under the null hypothesis, the baseline score is as noisy as one permuted score.
        variances = decreases.var(axis=1) * (n_repeats + 1) / max(n_repeats - 1, 1)

        if self._jackknife.samples:
            is_large = np.abs(mean_decreases) > _MIN_JACKKNIFE_Z_SCORE * decreases.std(axis=1)
            for i in np.flatnonzero(is_large).tolist():
                # The first repeat alone estimates the variance due to the choice of samples.
                jackknife_variance = self._compute_jackknife_variance(
                    partial(_select_permutation, permuted_responses, i, 0),
                    ColumnReplacement(self._holdout.rows, feature_columns[i], source_rows[i, 0]),
                )
                if not np.isfinite(jackknife_variance):
                    jackknife_variance = mean_decreases[i] ** 2
                variances[i] = max(variances[i], jackknife_variance)

        # These are the statistics of equally weighted blocks that imply this mean and variance.
        n_blocks = self.n_jackknife_blocks
        sum_of_squares = (mean_decreases**2 + variances * max(n_blocks - 1, 1)) / n_blocks
        weighted_total = mean_decreases / n_blocks
        null_variance = np.zeros(n_features)
        return SufficientStatistics(mean_decreases, sum_of_squares, weighted_total, null_variance)

    def _score_permutations(
        self,
        permuted_responses: Responses,
        feature_columns: list[np.ndarray],
        source_rows: np.ndarray,
    ) -> np.ndarray:
        """Return the score of each permutation, with shape `(n_features, n_repeats)`."""
        shape = source_rows.shape[:2]
        if not self.requires_X and self.metric.vectorized_metric is not None:
            return self._score_vectorized(permuted_responses, slice(None)).reshape(shape)
        holdout = self._holdout
        scores = np.empty(shape)
        for feature, repeat in np.ndindex(shape):
            if self.requires_X:
                replacement = ColumnReplacement(
                    holdout.rows, feature_columns[feature], source_rows[feature, repeat]
                )
                X_permuted = holdout.table.stack_replacements([replacement])
                scores[feature, repeat] = self._score_model(X_permuted)
            else:
                responses = partial(_select_permutation, permuted_responses, feature, repeat)
                scores[feature, repeat] = self._score_responses(responses)
        return scores

    @cached_property
    def _jackknife(self) -> Jackknife:
        """The jackknife over stratified blocks of whole clusters."""
        holdout = self._holdout
        n_blocks = min(_MAX_JACKKNIFE_BLOCKS, len(holdout.cluster_weights))
        strata = rank_classes_by_frequency(holdout.target)
        rng = np.random.default_rng(holdout.seed)
        block_ids = assign_stratified_folds(holdout.cluster_ids, strata, n_blocks, rng)
        samples = [np.flatnonzero(block_ids != block) for block in range(n_blocks)]
        samples_have_all_classes = all(np.isin(strata, strata[rows]).all() for rows in samples)
        if samples_have_all_classes:
            scores = self._score_subsets(self._baseline_responses, None, samples)
            if np.isfinite(scores).all():
                return Jackknife(samples, scores)
        return Jackknife([], np.empty(0))

    def _compute_jackknife_variance(
        self, responses: Responses, replacement: ColumnReplacement
    ) -> float:
        """Return the jackknife variance of one permutation's score decrease, or NaN."""
        jackknife = self._jackknife
        scores = self._score_subsets(responses, replacement, jackknife.samples)
        return (len(scores) - 1) * np.var(jackknife.baseline_scores - scores)

    def _score_subsets(
        self, responses: Responses, replacement: ColumnReplacement | None, subsets: list[np.ndarray]
    ) -> np.ndarray:
        """Return the score on each subset of rows, or all NaN if the scorer fails on any."""
        try:
            return np.array([self._score_subset(responses, replacement, rows) for rows in subsets])
        except ValueError, LookupError:  # the scorer requires more rows, as precision at k does
            return np.full(len(subsets), np.nan)

    def _score_subset(
        self, responses: Responses, replacement: ColumnReplacement | None, rows: np.ndarray
    ) -> float:
        """Return the score of one permutation on the holdout's `rows`.

        `responses` and `replacement` describe the same permutation, for all rows of the holdout.
        `replacement` is None for the baseline.
        """
        target = self._target.take(rows)
        score_params = self._make_score_params(rows)
        if self.requires_X:
            X = self._make_permuted_X(replacement, rows)
            return float(self.metric.scorer(self._model, X, target.to_native(), **score_params))
        if self.metric.vectorized_metric is not None:
            return float(self._score_vectorized(responses, rows)[0])
        return score_responses(
            self.metric.scorer,
            lambda method: responses(method)[:, rows],
            target,
            score_params,
            self._available_methods,
        )

    def _make_permuted_X(self, replacement: ColumnReplacement | None, rows: np.ndarray) -> Any:
        """Return the holdout's `rows` after `replacement`, in the container of the user's X."""
        table = self._holdout.table
        if replacement is None:
            return table.take(rows).native
        source_rows = replacement.source_rows[rows]
        return table.stack_replacements([ColumnReplacement(rows, replacement.columns, source_rows)])

    def _score_vectorized(self, responses: Responses, rows: np.ndarray | slice) -> np.ndarray:
        """Return `vectorized_metric` on `rows` for all permutations, with shape `(n_scores,)`."""
        assert self.metric.vectorized_metric is not None
        (method,) = self._scorer_methods
        weights = self._holdout.weights[rows]
        positive_weights = weights * self._holdout.target.y_encoded[0, rows]
        response = responses(method)[0][..., rows].reshape(-1, len(weights))
        return self.metric.vectorized_metric(positive_weights, weights - positive_weights, response)

    def _score_responses(self, responses: Responses) -> float:
        """Call the scorer on precomputed `responses` for the whole holdout."""
        score_params = self._make_score_params(self._holdout.rows)
        return score_responses(
            self.metric.scorer, responses, self._target, score_params, self._available_methods
        )

    def _score_model(self, X: Any) -> float:
        """Call the scorer on the model and `X`, which has one row per row of the holdout."""
        score_params = self._make_score_params(self._holdout.rows)
        return float(self.metric.scorer(self._model, X, self._target.to_native(), **score_params))

    def _make_score_params(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the scorer's keyword arguments for `rows`: sample weights and routed metadata."""
        holdout = self._holdout
        score_params = {}
        if holdout.sample_weight is not None:
            score_params["sample_weight"] = holdout.sample_weight[rows]
        if self.metric.get_score_params is not None:
            score_params |= self.metric.get_score_params(holdout.input_indices[rows])
        return score_params


def _select_permutation(
    permuted_responses: Responses, feature: int, repeat: int, method: str
) -> np.ndarray:
    """Return the response for one feature and repeat, in the shape of a baseline response."""
    return permuted_responses(method)[:, feature, repeat]
