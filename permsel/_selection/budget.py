"""Budgets that limit a selection by its number of columns or by its cost."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from permsel._data.features.grouping import ColumnResolver, FeatureGrouping
from permsel._utils.validation import check_param, is_number

# Maps a column to its price, or the name of a source to its price and its columns.
type Costs = dict[Hashable, float | tuple[float, list[Hashable]]]

# A floating-point sum of prices is within this fraction of the exact one, which alone decides.
_COST_RTOL = 1e-11
_MAX_SOURCES = 10_000


class Budget(NamedTuple):
    """An upper limit on the total price of the data sources that the selected features require.

    A source is paid once, however many features require it. To limit the number of columns, each
    feature is a separate source whose price is its number of columns.

    The `support` argument of the methods is a boolean mask of shape (n_features,).
    """

    # (n_sources, n_features): 1 where the feature requires the source.
    requirements: sparse.csc_array
    prices: np.ndarray  # (n_sources,)
    limit: float  # infinity if there is none

    @classmethod
    def from_column_counts(cls, features: FeatureGrouping, max_columns: float | None) -> Self:
        """Make the budget in which each column costs 1."""
        return cls(
            requirements=sparse.eye_array(features.n_features, format="csc"),
            prices=features.sizes.astype(float),
            limit=np.inf if max_columns is None else max_columns,
        )

    @classmethod
    def from_costs(
        cls,
        costs: Costs,
        resolver: ColumnResolver,
        features: FeatureGrouping,
        max_cost: float | None,
    ) -> Self:
        """Make the budget that has one source for each entry of `costs`, in the same order."""
        prices = np.empty(len(costs))
        source_features = []
        for source, (name, value) in enumerate(costs.items()):
            prices[source], columns = value if isinstance(value, Sequence) else (value, [name])
            indices = resolver.resolve_columns(columns, f"costs[{name!r}]")
            source_features.append(sorted(set(features.feature_of_column[indices].tolist())))
        starts = np.cumsum([0, *map(len, source_features)])
        requirements = sparse.csr_array(
            (np.ones(starts[-1]), np.fromiter(chain(*source_features), np.intp), starts),
            shape=(len(costs), features.n_features),
        )
        return cls(requirements.tocsc(), prices, np.inf if max_cost is None else max_cost)

    def find_paid_sources(self, support: np.ndarray) -> np.ndarray:
        """Return the mask of the sources that the features in `support` require."""
        return self.requirements @ support > 0

    def find_dependent_features(self, source: int) -> np.ndarray:
        """Return the mask of the features that require `source`."""
        return (np.arange(len(self.prices)) == source) @ self.requirements > 0

    def get_source_masks(self, features: np.ndarray) -> np.ndarray:
        """Return for each source an integer whose bit i is set if `features[i]` requires it."""
        matrix = self.requirements
        bits = np.zeros(matrix.shape[1], np.int64)
        bits[features] = 1 << np.arange(len(features))
        masks = np.zeros(len(self.prices), np.int64)
        np.bitwise_or.at(masks, matrix.indices, bits.repeat(np.diff(matrix.indptr)))
        return masks

    def compute_cost(self, support: np.ndarray) -> float:
        """Return the total price of the sources that the features in `support` require."""
        return float(self._compute_exact_cost(support))

    def allows_support(self, support: np.ndarray) -> bool:
        """Return whether the cost of `support` is within the limit, however large the numbers."""
        approximate_cost = self.prices @ self.find_paid_sources(support)
        if not math.isclose(approximate_cost, self.limit, rel_tol=_COST_RTOL):
            return bool(approximate_cost < self.limit)
        return self._compute_exact_cost(support) <= Fraction(str(self.limit))

    def compute_marginal_costs(self, support: np.ndarray) -> np.ndarray:
        """Return, for each feature, the cost of adding it to `support`."""
        matrix = self.requirements  # a product from the left would build its transpose each time
        unpaid_prices = self.prices * ~self.find_paid_sources(support)
        features = np.arange(len(support)).repeat(np.diff(matrix.indptr))
        return np.bincount(features, unpaid_prices[matrix.indices], len(support))

    def compute_remaining(self, support: np.ndarray) -> float:
        """Return an upper bound on the unspent budget, which exceeds it only by rounding."""
        return self.limit * (1 + _COST_RTOL) - self.prices @ self.find_paid_sources(support)

    def _compute_exact_cost(self, support: np.ndarray) -> Fraction:
        """Add the prices as the decimals that the user wrote, so that 0.1 and 0.2 make 0.3."""
        counts = Counter(self.prices[self.find_paid_sources(support)].tolist())
        return sum((Fraction(str(price)) * count for price, count in counts.items()), Fraction())


def is_within_budgets(budgets: list[Budget], support: np.ndarray) -> bool:
    """Return whether the features in the mask `support` exceed none of `budgets`."""
    return all(budget.allows_support(support) for budget in budgets)


def fill_budgets(budgets: list[Budget], support: np.ndarray, queue: np.ndarray) -> np.ndarray:
    """Return a copy of `support` extended, in order, by each affordable feature in `queue`."""
    support = support.copy()
    queue = queue[~support[queue]]
    while len(queue):
        with_entire_queue = support.copy()
        with_entire_queue[queue] = True
        if is_within_budgets(budgets, with_entire_queue):
            return with_entire_queue
        for budget in budgets:
            costs = budget.compute_marginal_costs(support)
            queue = queue[costs[queue] <= budget.compute_remaining(support)]
        support[queue[:1]] = True
        support[queue[:1]] = is_within_budgets(budgets, support)
        queue = queue[1:]
    return support


def check_costs(costs: Mapping[Hashable, Any] | None) -> Costs | None:
    """Validate the `costs` parameter, and return a copy that shares no container with it."""
    if costs is None:
        return None
    check_param(hasattr(costs, "items"), "costs", costs, "None or a dict")
    if len(costs) > _MAX_SOURCES:
        raise ValueError(
            f"costs has {len(costs):,} entries, but may have at most {_MAX_SOURCES:,}. Combine "
            "columns into sources, or use max_features if all have the same price."
        )
    validated_costs: Costs = {}
    for name, value in costs.items():
        is_source = isinstance(value, tuple | list) and len(value) == 2
        price, columns = value if is_source else (value, None)
        check_param(
            is_number(price) and 0 <= price < np.inf,
            f"costs[{name!r}]",
            value,
            "a finite price of 0 or more, or a pair of such a price and a list of columns",
        )
        if not is_source:
            validated_costs[name] = float(price)
        elif np.iterable(columns) and not isinstance(columns, str):
            validated_costs[name] = (float(price), list(columns))
        else:
            validated_costs[name] = (float(price), [columns])
    return validated_costs
