"""Choose between exact and Monte Carlo importance for one model, and run the choice."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from permsel._adapters.introspection import get_response_methods
from permsel._data.splits.holdout import Holdout
from permsel._importance.composite import CompositePredictor
from permsel._importance.conditional import (
    N_SUPPORT_POINTS,
    ConditionalDistribution,
    ConditionalSampler,
)
from permsel._importance.exact import accumulate_exact_importances
from permsel._importance.monte_carlo import accumulate_sampled_importances, make_feature_batches
from permsel._importance.out_of_fold import make_black_box_predictor
from permsel._importance.predictor_selection import SelectedPredictor, select_predictor
from permsel._importance.predictors import ParsedModelPredictor, Predictor
from permsel._importance.samplers import MarginalSampler, QueryLevelSampler, ReplacementSampler
from permsel._importance.statistics import (
    EXACT,
    SAMPLED,
    FoldImportances,
    ImportanceAccumulator,
    ImportanceConfig,
    finalize_importances,
)
from permsel._metrics.base import BoundMetric
from permsel._metrics.losses import Loss, log_loss, make_log_losses
from permsel._metrics.multioutput import get_squared_error_factors
from permsel._metrics.responses import PREDICT_PROBA
from permsel._predictors.base import FLEXIBLE_MODEL_DF, UnsupportedModelError, identity_link
from permsel._predictors.first_layer import LinearPredictor
from permsel._predictors.trees.parsers import TreeParser

_N_PROBABILITY_CHECK_ROWS = 128


class ImportanceCalculator:
    """Measure the importances of one fitted model on one holdout."""

    def __init__(
        self, model: Any, holdout: Holdout, config: ImportanceConfig, parse_trees: TreeParser
    ) -> None:
        self.holdout = holdout
        self.black_box = make_black_box_predictor(
            model, holdout.table, config.features, holdout.target
        )
        self._config = config
        self._parse_trees = parse_trees
        baseline = self.black_box.predict_baseline(holdout.rows)
        response_methods = get_response_methods(model)
        self._bound_metrics = [
            metric.bind_to_holdout(holdout, model, response_methods, baseline)
            for metric in (config.metric, *config.extra_metrics)
        ]
        self.bound_metric = self._bound_metrics[0]

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        arguments = (self.black_box.model, self.holdout, self._config, self._parse_trees)
        return ImportanceCalculator, arguments

    @property
    def requires_model_calls(self) -> bool:
        """Whether each permutation calls the model, which is worth distributing over workers."""
        calls_model = self._selected.predictor.calls_model
        return calls_model or all(metric.requires_X for metric in self._bound_metrics)

    @property
    def model_df(self) -> np.ndarray:
        """For each feature, the degrees of freedom with which the model fits it; 0 if unused."""
        predictor = self._selected.predictor
        if not isinstance(predictor, ParsedModelPredictor):
            return np.full(predictor.features.n_features, np.inf)
        # A group or a one-hot encoding has several columns, and a target encoding hides them.
        n_inputs = np.maximum(predictor.features.sizes, self._config.n_categories - 1)
        used = predictor.used_features
        target = self.holdout.target
        if target.n_classes > 2:  # simulations need this many, even for a linear model
            n_inputs = np.maximum(n_inputs, FLEXIBLE_MODEL_DF)
        model_df = np.zeros(len(n_inputs))
        model_df[used] = np.maximum(n_inputs[used], predictor.raw.degrees_of_freedom)
        return model_df * len(target.y_encoded)

    def compute_baseline_losses(self) -> list[np.ndarray]:
        """Return the per-row losses of the model's own responses.

        The first is the tested loss, and the last is the metric's own.
        """
        get_response = self.black_box.predict_baseline(self.holdout.rows)
        response = get_response(self._config.metric.response_method)
        losses = [
            loss(self.holdout.target.y_encoded, response)
            for loss in self._select_losses(self.bound_metric, self.black_box)
        ]
        self.bound_metric.check_finite(*losses)
        return losses

    def compute_importances(
        self,
        distribution: ConditionalDistribution | None,
        n_threads: int,
        shard: slice = slice(None),
        method: str | None = None,
    ) -> list[FoldImportances]:
        """Return the importances under each metric; conditional ones if `distribution` is given.

        `shard` selects among the feature batches of the sampled method.
        """
        method = method or self._config.method
        try:
            return self._measure_metrics(method, distribution, n_threads, shard)
        except UnsupportedModelError as error:  # on a row that the predictor's validation lacked
            self._selected = SelectedPredictor(self.black_box, str(error))
            return self._measure_metrics(method, distribution, n_threads, shard)

    def compute_marginal_importances(
        self, n_threads: int, shard: slice = slice(None)
    ) -> FoldImportances:
        """Return the first metric's marginal importances, by the fastest method."""
        return self.compute_importances(None, n_threads, shard, "auto")[0]

    def select_predictor_for(self, method: str) -> SelectedPredictor:
        """Return the fastest predictor that is validated for the response `method`."""
        if any(method in metric.response_methods for metric in self._bound_metrics):
            return self._selected
        return select_predictor(
            self.black_box, self.holdout.source_weights, {method}, self._parse_trees
        )

    def reuse_parsed_model(self, other: ImportanceCalculator) -> None:
        """Skip parsing and validation if `other`, of the same model and metrics, has done both."""
        selected = other._selected
        if selected.rebind is None:
            return
        with suppress(UnsupportedModelError):  # then the selection for these rows finds the cause
            predictor = selected.rebind(self.black_box, self.holdout.source_weights)
            self._selected = selected._replace(predictor=predictor)
            self.black_box.response_epsilons |= other.black_box.response_epsilons

    def make_accumulators(self) -> list[ImportanceAccumulator]:
        """Return an empty accumulator for each metric."""
        return [
            ImportanceAccumulator(
                metric,
                self._select_losses(metric, self._selected.predictor),
                self._config.features.n_features,
                self.holdout.n_segments,
            )
            for metric in self._bound_metrics
        ]

    @cached_property
    def _selected(self) -> SelectedPredictor:
        methods = {method for metric in self._bound_metrics for method in metric.response_methods}
        return select_predictor(
            self.black_box, self.holdout.source_weights, methods, self._parse_trees
        )

    def _select_losses(self, metric: BoundMetric, predictor: Predictor) -> list[Loss]:
        """Return the metric's loss, after a bounded log loss if probabilities reach 0 or 1."""
        if metric.metric.response_method != PREDICT_PROBA:
            return [metric.loss]
        rows = self.holdout.rows
        rows = rows[:: ceil(len(rows) / _N_PROBABILITY_CHECK_ROWS)]
        y_proba = predictor.predict_baseline(rows)(PREDICT_PROBA)
        if np.abs(y_proba - 0.5).max() > 0.5001:
            raise ValueError(
                "The estimator returns probabilities outside [0, 1]. Use a scoring that does not "
                "need probabilities, or correct its predict_proba."
            )
        if metric.loss is not log_loss:
            return [metric.loss]
        epsilon = self.black_box.get_response_epsilon(PREDICT_PROBA)
        return make_log_losses(self.holdout.target, y_proba, epsilon)

    def _measure_metrics(
        self,
        method: str,
        distribution: ConditionalDistribution | None,
        n_threads: int,
        shard: slice,
    ) -> list[FoldImportances]:
        """Group the metrics by what they need, and run one pass over the features per group."""
        accumulators = self.make_accumulators()
        passes: dict[tuple[bool, bool], list[ImportanceAccumulator]] = defaultdict(list)
        for accumulator in accumulators:
            reason = self._explain_no_exact_method(accumulator.bound_metric, distribution)
            if reason and method == EXACT:
                raise ValueError(f"method='exact' cannot be used: {reason}. Use method='auto'.")
            is_exact = not reason and method != SAMPLED
            passes[is_exact, accumulator.bound_metric.requires_X].append(accumulator)

        results = {}
        for (is_exact, requires_X), members in passes.items():
            # A scorer that reads X may use columns that the model ignores.
            predictor = self.black_box if requires_X else self._selected.predictor
            sampled_features = predictor.used_features
            if is_exact and distribution is None:
                assert isinstance(predictor, ParsedModelPredictor)
                sampled_features = accumulate_exact_importances(
                    members, predictor, self.holdout, n_threads, allows_skipping=method != EXACT
                )
                is_exact = len(sampled_features) == 0
            if len(sampled_features):
                # A conditional distribution is discrete, so all of its support points are exact.
                n_repeats = N_SUPPORT_POINTS if is_exact else self._config.n_repeats
                batches = make_feature_batches(predictor, sampled_features, self.holdout, n_repeats)
                self._run_sampled_pass(
                    members, predictor, batches[shard], distribution, n_repeats, n_threads
                )
            for accumulator in members:
                results[accumulator] = self._finalize_metric(accumulator, predictor, is_exact)
        return [results[accumulator] for accumulator in accumulators]

    def _run_sampled_pass(
        self,
        accumulators: list[ImportanceAccumulator],
        predictor: Predictor,
        feature_batches: list[np.ndarray],
        distribution: ConditionalDistribution | None,
        n_repeats: int,
        n_threads: int,
    ) -> None:
        samplers = [
            self._make_sampler(accumulator.bound_metric, distribution, n_repeats)
            for accumulator in accumulators
        ]
        if predictor.calls_model:
            n_threads = 1  # the model has its own threads, and may not be thread-safe
        accumulate_sampled_importances(
            accumulators,
            samplers,
            predictor,
            feature_batches,
            holdout=self.holdout,
            grouping=self._config.features,
            n_threads=n_threads,
        )

    def _finalize_metric(
        self, accumulator: ImportanceAccumulator, predictor: Predictor, is_exact: bool
    ) -> FoldImportances:
        holdout = self.holdout
        if accumulator.baseline_loss is None:
            response = predictor.predict_baseline(holdout.rows)(accumulator.response_method)
            losses = accumulator.losses[-1](holdout.target.y_encoded, response)
            accumulator.baseline_loss = float(losses @ holdout.weights)
        importances = finalize_importances(
            accumulator,
            holdout,
            EXACT if is_exact else SAMPLED,
            self.model_df,
            self._config.low_variance_features,
        )
        if self._selected.is_unexpected:
            return importances._replace(fallback_reason=self._selected.unsupported_reason)
        return importances

    def _explain_no_exact_method(
        self, metric: BoundMetric, distribution: ConditionalDistribution | None
    ) -> str | None:
        """Return why importance cannot be exact, or None if it can."""
        predictor = self._selected.predictor
        if metric.requires_permutations:
            return f"{metric.metric.name} is not a mean of losses per row"
        if isinstance(predictor, CompositePredictor):
            return "a meta-estimator's combination of its members has no exact form"
        if not isinstance(predictor, ParsedModelPredictor):
            return f"the model cannot be parsed, as {self._selected.unsupported_reason}"
        if not predictor.has_exact_form:
            return "only trees and linear models have an exact form"
        if distribution is None and isinstance(predictor.raw, LinearPredictor):
            factors = get_squared_error_factors(metric.loss, len(self.holdout.target.y_encoded))
            if factors is None or predictor.raw.link is not identity_link:
                return "a linear model has a closed form for squared error only"
        return None

    def _make_sampler(
        self, metric: BoundMetric, distribution: ConditionalDistribution | None, n_repeats: int
    ) -> ReplacementSampler:
        holdout = self.holdout
        features = self._config.features
        sampler: ReplacementSampler
        if distribution is None:
            is_permutation = metric.requires_permutations or self.black_box.requires_full_table
            sampler = MarginalSampler(holdout, features, n_repeats, enumerates=not is_permutation)
        else:
            sampler = ConditionalSampler(distribution, len(holdout.rows), n_repeats, holdout.seed)
        if holdout.target.queries is None:
            return sampler
        return QueryLevelSampler(sampler, holdout, features)
