"""Fit clones of the user's estimator on folds."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.dummy import DummyClassifier

from permsel._adapters.booster_fit import BoosterFitContext, patch_booster_fits
from permsel._adapters.cloning import clone_estimator, clone_with_seed, list_unshared_estimators
from permsel._adapters.fit_params import check_fit_params, index_fit_params, route_fit_params
from permsel._adapters.input_checks import convert_unsupported_dtypes, rejects_column_names
from permsel._adapters.introspection import get_final_estimator, list_estimators
from permsel._adapters.libraries import get_adapter
from permsel._adapters.libraries.base import ObjectiveInfo
from permsel._adapters.objectives import get_metric_objective
from permsel._adapters.subsetting import EstimatorSubsetter, StepColumns, reads_column_names
from permsel._adapters.wrapping import wrap_estimator
from permsel._data.samples.dataset import Dataset
from permsel._data.splits.folds import Fold, get_cluster_ids
from permsel._data.tables.base import make_default_names
from permsel._training.base import Trainer


class EstimatorTrainer(Trainer):
    """Fit a seeded clone of the user's estimator, on a table in a form that it accepts."""

    may_require_all_columns = True

    def __init__(
        self,
        estimator: Any,
        data: Dataset,
        fit_params: dict[str, Any],
        seed: int,
        has_user_weights: bool = True,
    ) -> None:
        check_fit_params(fit_params)
        # Raises before any fit if the estimator does not accept sample_weight.
        route_fit_params(estimator, {}, data.sample_weight, None, has_user_weights=has_user_weights)
        self._has_user_weights = has_user_weights

        table = convert_unsupported_dtypes(estimator, data.table)
        self.parsed_string_columns = {} if table is data.table else data.table.parsed_string_columns
        self.unusable_columns = {}
        self.data = data._replace(table=table.consolidate_storage())
        self.estimator = clone_with_seed(estimator, seed)
        self.fit_params = fit_params
        self._original_step_columns: StepColumns = {}  # under the names that X had
        if rejects_column_names(self.estimator, table) and not reads_column_names(self.estimator):
            self._use_default_column_names()
        self.model_spec = (self.estimator, self.fit_params)
        self._subsetter = self._make_subsetter()

    def fit(self, fold: Fold, n_threads: int) -> Any:
        train_rows = self._order_train_rows(fold)
        train = self.data.take(train_rows)
        booster_context = BoosterFitContext(
            get_cluster_ids(self.data, train_rows), fold.is_ordered, fold.seed, train.target.queries
        )
        final_estimator = get_final_estimator(self.estimator)
        y = get_adapter(final_estimator).format_target(final_estimator, train.target)

        classes = train.target.classes
        if len(classes) != 1:  # not a single-output classifier
            model = self._fit_clone(train, y, booster_context, n_threads)
            return model if classes else wrap_estimator(model, None)

        class_codes = np.unique(train.target.y_encoded[0])
        train_classes = classes[0][class_codes[class_codes >= 0]]
        if len(train_classes) == 1:
            return _SingleClassClassifier().fit(train.input_indices, train_classes.repeat(len(y)))
        try:
            model = self._fit_clone(train, y, booster_context, n_threads)
            return wrap_estimator(model, train_classes)
        except ValueError as error:
            if not self._requires_encoded_labels(error):
                raise
        train = self.data.take(train_rows)  # the failed fit may have modified the rows in place
        model = self._fit_clone(train, train_classes.searchsorted(y), booster_context, n_threads)
        return wrap_estimator(model, train_classes, is_recoded=True)

    def subset_columns(self, columns: np.ndarray, fill_dropped: bool) -> tuple[Trainer, np.ndarray]:
        subset = None if fill_dropped else self._subsetter(columns)
        if subset is None:
            return super().subset_columns(columns, fill_dropped)
        trainer = self.with_data(self.data._replace(table=self.data.table.select_columns(columns)))
        trainer.estimator = subset.estimator
        trainer.fit_params = subset.fit_params
        return trainer, columns

    def get_clipped_params(self, columns: np.ndarray) -> Mapping[str, int] | None:
        subset = self._subsetter(columns)
        return None if subset is None else subset.clipped_params

    def find_step_columns(self) -> StepColumns:
        return self._original_step_columns or self._subsetter.find_step_columns()

    def get_fitted_objective(self, model: Any) -> ObjectiveInfo | None:
        return None if isinstance(model, _SingleClassClassifier) else get_metric_objective(model)

    def _make_subsetter(self) -> EstimatorSubsetter:
        return EstimatorSubsetter(self.estimator, self.fit_params, self.data.table.names, self.data)

    def _use_default_column_names(self) -> None:
        """Rename the columns to x0, x1, ..., if the parameters that name them can be remapped."""
        table = self.data.table
        default_names = make_default_names(table.n_columns)
        name_mapping = dict(zip(table.names or (), default_names, strict=True))
        subsetter = self._make_subsetter()
        self._original_step_columns = subsetter.find_step_columns()
        renamed = subsetter(np.arange(table.n_columns), name_mapping)
        if renamed is not None:
            self.estimator = renamed.estimator
            self.fit_params = renamed.fit_params
            self.data = self.data._replace(table=table.rename_columns(default_names))

    def _order_train_rows(self, fold: Fold) -> np.ndarray:
        """Return the training rows, in time order for a series and grouped by query for ranking."""
        rows = np.sort(fold.train) if fold.is_ordered else fold.train
        queries = self.data.target.queries
        return rows if queries is None else rows[np.argsort(queries[rows], kind="stable")]

    def _requires_encoded_labels(self, error: ValueError) -> bool:
        estimators = list_estimators(self.estimator)
        return any(get_adapter(inner).is_label_encoding_error(error) for inner in estimators)

    def _fit_clone(
        self, train: Dataset, y: np.ndarray, booster_context: BoosterFitContext, n_threads: int
    ) -> Any:
        model = clone_estimator(self.estimator)
        patch_booster_fits(
            list_unshared_estimators(model, self.estimator), booster_context, n_threads
        )
        fit_params = index_fit_params(self.fit_params, train.input_indices, train.n_input_rows)
        fit_params = deepcopy(fit_params)  # callbacks are stateful
        groups = train.groups if train.series_ids is None else train.series_ids
        fit_params, uses_routing = route_fit_params(
            model, fit_params, train.sample_weight, groups, has_user_weights=self._has_user_weights
        )
        with config_context(enable_metadata_routing=uses_routing):
            model.fit(train.table.native, train.target.to_native(y), **fit_params)
        return model


class _SingleClassClassifier(DummyClassifier):
    """The model of a training fold with one class, which most classifiers refuse to fit."""

    def decision_function(self, X: Any) -> np.ndarray:
        return np.zeros_like(self.predict_proba(X))
