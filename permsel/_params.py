"""The validated parameters that the selector and `measure_importance` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import joblib
from sklearn.utils.validation import check_memory

from permsel._data.targets.target import TASKS
from permsel._utils.validation import check_option, check_param, is_count, is_fraction

_MAX_REPEATS = 10_000  # all permutations of one feature are in memory at once


@dataclass(frozen=True, kw_only=True)
class ImportanceParams:
    """How importance is measured. Each public entry point validates its own kinds of `cv`."""

    cv: Any  # None for a single fold whose test set is all rows
    scorings: Sequence[Any]
    feature_groups: Mapping[Any, Any] | str | None
    conditional: bool
    method: str
    n_repeats: int
    max_samples: float | None
    n_jobs: int | None
    seed: int
    verbose: bool
    task: str = "auto"
    memory: joblib.Memory | str | None = None
    is_selector: bool = False  # False for `measure_importance`

    def __post_init__(self) -> None:
        for scoring in self.scorings:
            check_param(
                scoring is None or isinstance(scoring, str) or callable(scoring),
                "scoring",
                scoring,
                "None, the name of one scorer or a callable",
            )
        max_samples = self.max_samples
        check_param(
            max_samples is None or is_count(max_samples, 2) or is_fraction(max_samples),
            "max_samples",
            max_samples,
            "None, a fraction in (0, 1], or 2 or more rows",
        )
        groups = self.feature_groups
        check_param(
            groups == "auto" if isinstance(groups, str) else isinstance(groups, Mapping | None),
            "feature_groups",
            groups,
            "None, 'auto' or a dict of lists of columns",
        )
        check_param(
            is_count(self.n_repeats, 1) and self.n_repeats <= _MAX_REPEATS,
            "n_repeats",
            self.n_repeats,
            f"an integer from 1 to {_MAX_REPEATS:,}",
        )
        check_param(
            self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0),
            "n_jobs",
            self.n_jobs,
            "None or an integer other than 0",
        )
        check_option("conditional", self.conditional, (False, True))
        check_option("method", self.method, ("auto", "exact", "sampled"))
        check_option("task", self.task, ("auto", *TASKS))
        check_memory(self.memory)
