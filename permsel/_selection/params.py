"""Validate the selection parameters, and resolve them against the columns of X."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import islice
from numbers import Real
from typing import Any, Self

import numpy as np

from permsel._data.features.grouping import ColumnResolver, FeatureGrouping
from permsel._importance.inference import CORRECTIONS
from permsel._selection.budget import Budget, Costs, check_costs
from permsel._selection.constraints import SelectionConstraints
from permsel._utils.validation import check_option, check_param, is_count, is_fraction, is_number

# The name or index of one column, or several of them.
type ColumnSpecifier = Hashable | Iterable[Hashable]

# The parameters that `PermutationSelector.select` accepts.
RESELECTION_PARAM_NAMES: tuple[str, ...] = (
    "threshold",
    "alpha",
    "correction",
    "tolerance",
    "min_features",
    "max_features",
    "keep",
    "costs",
    "max_cost",
    "prefer",
)
FEWEST = "fewest"  # the value of `max_features` that searches for the smallest adequate size

_MAX_SIZES_LENGTH = 10_000  # each entry of `sizes` requires one fit per fold
_RELATIVE_THRESHOLD_PATTERN = re.compile(
    r"\s*(?:(?P<factor>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*\*\s*)?"
    r"(?P<statistic>mean|median)\s*"
)


@dataclass(frozen=True)
class SelectionParams:
    """The parameters of `PermutationSelector` that determine the selection.

    The field names are part of the saved format.
    """

    threshold: float | str | None
    alpha: float | None
    correction: str | None
    tolerance: float
    min_features: int
    max_features: float | str | None
    keep: ColumnSpecifier | None
    sizes: Collection[int] | None
    rescue: bool
    costs: Costs | None
    max_cost: float | None
    prefer: ColumnSpecifier | None

    @classmethod
    def from_params(cls, selector_params: Mapping[str, Any]) -> Self:
        """Extract the selection parameters, and run all checks that do not depend on X.

        Mutable containers are copied, so that later changes by the user have no effect.
        """
        params = cls(**{field.name: selector_params[field.name] for field in fields(cls)})
        _check_threshold(params.threshold)
        params._check_test_params()
        params._check_size_limits()
        params._check_max_cost()
        params._check_sizes()
        return replace(
            params,
            keep=_copy_if_mutable(params.keep),
            prefer=_copy_if_mutable(params.prefer),
            sizes=_copy_if_mutable(params.sizes),
            costs=check_costs(params.costs),
        )

    def make_constraints(
        self, column_names: list[Hashable] | None, features: FeatureGrouping
    ) -> SelectionConstraints:
        """Resolve the parameters that refer to columns, and run all checks that depend on X."""
        n_columns = len(features.feature_of_column)
        max_columns = self._resolve_max_features(n_columns)
        if self.min_features > n_columns:
            raise ValueError(
                f"min_features={self.min_features}, but X has only {n_columns} feature(s). "
                "Decrease min_features."
            )
        resolver = ColumnResolver(column_names, n_columns)
        is_forced = _resolve_feature_mask("keep", self.keep, resolver, features)
        is_in_prefer = _resolve_feature_mask("prefer", self.prefer, resolver, features)

        size_budget = Budget.from_column_counts(features, max_columns)
        if not size_budget.allows_support(is_forced):
            raise ValueError(
                f"keep contains {features.sizes[is_forced].sum()} columns, including the other "
                f"members of their feature groups, which is more than max_features={max_columns}. "
                "Increase max_features or remove columns from keep."
            )
        cost_budget = None
        if self.costs is not None:
            cost_budget = Budget.from_costs(self.costs, resolver, features, self.max_cost)
            if not cost_budget.allows_support(is_forced):
                raise ValueError(
                    f"keep costs {cost_budget.compute_cost(is_forced):g}, which is more than "
                    f"max_cost={self.max_cost}. Increase max_cost or remove columns from keep."
                )
        return SelectionConstraints(
            is_forced=is_forced,
            is_in_prefer=is_in_prefer,
            min_columns=self.min_features,
            size_budget=size_budget,
            cost_budget=cost_budget,
            is_excluded=np.zeros_like(is_forced),
        )

    def requires_surrogate(self, features: FeatureGrouping) -> bool:
        """Return whether the selection uses additive surrogates."""
        if self.costs is not None or self.prefer is not None:
            return True
        has_size_limit = self.max_features is not None or bool(self.sizes)
        # With `rescue=False` and no feature groups, a size limit keeps the most important columns.
        return has_size_limit and bool(self.rescue or features.sizes.max() > 1)

    def _resolve_max_features(self, n_columns: int) -> float | None:
        """Return `max_features` as a number of columns, or None if it sets no fixed limit."""
        if self.max_features is None or isinstance(self.max_features, str):
            return None
        if not is_fraction(self.max_features):
            return self.max_features
        # The offset compensates for rounding, as in 0.29 * 100 < 29.
        max_columns = max(1, int(self.max_features * n_columns + 1e-9))
        if max_columns < self.min_features:
            raise ValueError(
                f"max_features={self.max_features} allows {max_columns} of {n_columns} columns, "
                f"which is fewer than min_features={self.min_features}. Increase max_features or "
                "decrease min_features."
            )
        return max_columns

    def _check_test_params(self) -> None:
        """Validate the parameters of the significance test and of the rescue."""
        alpha = self.alpha
        is_valid = alpha is None or (isinstance(alpha, Real) and 0 < float(alpha) < 1)
        check_param(is_valid, "alpha", alpha, "None or a number in (0, 1)")
        check_option("correction", self.correction, CORRECTIONS)
        check_option("rescue", self.rescue, (False, True))
        is_valid = is_number(self.tolerance) and 0 <= self.tolerance < np.inf
        check_param(is_valid, "tolerance", self.tolerance, "a finite number >= 0")

    def _check_size_limits(self) -> None:
        """Validate `min_features` and `max_features`."""
        min_features = self.min_features
        max_features = self.max_features
        check_param(is_count(min_features, 0), "min_features", min_features, "an integer >= 0")
        is_fewest = isinstance(max_features, str) and max_features == FEWEST
        check_param(
            max_features is None
            or is_fewest
            or is_count(max_features, max(min_features, 1))
            or is_fraction(max_features),
            "max_features",
            max_features,
            "None, 'fewest', a fraction in (0, 1], or a positive integer >= "
            f"min_features={min_features}",
        )
        if is_fewest and not self.rescue:
            raise ValueError(
                "max_features='fewest' requires rescue=True, because it refits the estimator. "
                "Set rescue=True, or set max_features to a number."
            )

    def _check_max_cost(self) -> None:
        if self.max_cost is None:
            return
        is_valid = is_number(self.max_cost) and self.max_cost >= 0
        check_param(is_valid, "max_cost", self.max_cost, "None or a number >= 0")
        check_param(self.costs is not None, "max_cost", self.max_cost, "None without costs")

    def _check_sizes(self) -> None:
        if self.sizes is None:
            return
        expected = "None or a list of integers >= 1"
        check_param(isinstance(self.sizes, Collection), "sizes", self.sizes, expected)
        # `len` overflows for a very long range.
        if list(islice(self.sizes, _MAX_SIZES_LENGTH, _MAX_SIZES_LENGTH + 1)):
            raise ValueError(
                f"sizes has more than {_MAX_SIZES_LENGTH:,} entries, each of which requires one "
                "fit per fold. Pass fewer sizes."
            )
        check_param(all(is_count(size, 1) for size in self.sizes), "sizes", self.sizes, expected)
        check_param(self.rescue, "sizes", self.sizes, "None if rescue=False, which disables refits")


def resolve_threshold(threshold: float | str | None, importances: np.ndarray) -> float | None:
    """Convert a validated `threshold`, such as "0.1*mean", to a number."""
    if threshold is None:
        return None
    match = _RELATIVE_THRESHOLD_PATTERN.fullmatch(threshold) if isinstance(threshold, str) else None
    if match is None:
        return float(threshold)
    statistic = np.mean(importances) if match["statistic"] == "mean" else np.median(importances)
    return float(match["factor"] or 1) * float(statistic)


def _check_threshold(threshold: float | str | None) -> None:
    if isinstance(threshold, str):
        is_valid = _RELATIVE_THRESHOLD_PATTERN.fullmatch(threshold) is not None
    else:
        is_valid = threshold is None or (is_number(threshold) and not np.isnan(float(threshold)))
    expected = "None, a number, 'mean', 'median' or a multiple such as '0.1*mean'"
    check_param(is_valid, "threshold", threshold, expected)


def _resolve_feature_mask(
    param_name: str,
    columns: ColumnSpecifier | None,
    resolver: ColumnResolver,
    features: FeatureGrouping,
) -> np.ndarray:
    """Return the mask of the features that contain any of `columns`."""
    mask = np.zeros(features.n_features, dtype=bool)
    if columns is not None:
        indices = resolver.resolve_columns(columns, param_name)
        mask[features.feature_of_column[indices]] = True
    return mask


def _copy_if_mutable(container: Any) -> Any:
    """Copy a mutable iterable to a list, and return any other value unchanged."""
    is_mutable = isinstance(container, Iterable) and not isinstance(container, str | tuple | range)
    return list(container) if is_mutable else container
