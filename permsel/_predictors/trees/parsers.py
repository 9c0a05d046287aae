"""Select the parser for a fitted tree ensemble."""

import re
from collections.abc import Callable
from typing import Any

from permsel._adapters.introspection import get_library_class
from permsel._adapters.libraries import get_package_name
from permsel._data.tables.base import Table
from permsel._predictors.base import UnsupportedModelError
from permsel._predictors.trees.forest import Forest, ObliviousForest, stack_output_forests
from permsel._predictors.trees.parse_catboost import parse_catboost_model
from permsel._predictors.trees.parse_lightgbm import parse_lightgbm_model
from permsel._predictors.trees.parse_sklearn import (
    parse_bagged_trees,
    parse_gradient_boosting,
    parse_hist_gradient_boosting,
    parse_random_forest,
    parse_survival_forest,
    parse_survival_gradient_boosting,
)
from permsel._predictors.trees.parse_xgboost import parse_xgboost_model

type TreeParser = Callable[[Any, Table], Forest | ObliviousForest]

_PARSERS_BY_PACKAGE: dict[str, TreeParser] = {
    "catboost": parse_catboost_model,
    "lightgbm": parse_lightgbm_model,
    "xgboost": parse_xgboost_model,
}
# A family is a class name without the suffix "Regressor" or "Classifier".
_PARSERS_BY_FAMILY: dict[str, TreeParser] = {
    "DecisionTree": parse_random_forest,
    "ExtraTree": parse_random_forest,
    "ExtraTrees": parse_random_forest,
    "RandomForest": parse_random_forest,
    "Bagging": parse_bagged_trees,
    "GradientBoosting": parse_gradient_boosting,
    "HistGradientBoosting": parse_hist_gradient_boosting,
    "SurvivalTree": parse_survival_forest,
    "ExtraSurvivalTree": parse_survival_forest,
    "ExtraSurvivalTrees": parse_survival_forest,
    "RandomSurvivalForest": parse_survival_forest,
    "GradientBoostingSurvivalAnalysis": parse_survival_gradient_boosting,
}


def parse_trees(model: Any, table: Table) -> Forest | ObliviousForest:
    """Extract the trees of `model`, with the input conversions that it applies to `table`."""
    model_class = get_library_class(model)
    family = re.sub("(Regressor|Classifier)$", "", model_class.__name__)
    if family == "MultiOutput":
        parsed_outputs = [parse_trees(estimator, table) for estimator in model.estimators_]
        forests = [forest for forest in parsed_outputs if isinstance(forest, Forest)]
        if len(forests) == len(parsed_outputs):  # oblivious forests cannot be stacked
            return stack_output_forests(forests)

    parser = _PARSERS_BY_PACKAGE.get(get_package_name(model_class), _PARSERS_BY_FAMILY.get(family))
    if parser is None:
        raise UnsupportedModelError(
            f"{type(model).__name__} is not a supported tree ensemble or linear model"
        )
    return parser(model, table)
