"""`PermutationSelector`: its parameters and its public methods."""

import sys
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from copy import copy, deepcopy
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from permsel._adapters.cloning import clone_estimator
from permsel._adapters.introspection import unfreeze_estimator
from permsel._adapters.routing import make_selector_request
from permsel._data.lazy.readers import make_batch_reader
from permsel._data.samples.fit_inputs import FitInputs
from permsel._fit_context import make_fit_context
from permsel._fitting import fit_selection
from permsel._importance.inference import DEFAULT_ALPHA
from permsel._inputs import exclude_unmodeled_columns, sample_lazy_frame
from permsel._params import ImportanceParams
from permsel._reporting.changes import build_changes
from permsel._reporting.effects import build_interactions, build_partial_dependence
from permsel._reporting.export import build_dict
from permsel._reporting.feature_summary import explain_feature
from permsel._reporting.messages import (
    NoSignalWarning,
    Notes,
    describe_futile_budget,
    make_no_signal_warning,
)
from permsel._reporting.report import build_report
from permsel._reporting.result import Result, get_result
from permsel._reporting.serialization import pack_state, unpack_state
from permsel._reporting.sklearn_export import make_column_transformer, make_subset_estimator
from permsel._reporting.summary import build_summary
from permsel._reporting.transform import ColumnSelector
from permsel._selection.params import RESELECTION_PARAM_NAMES, SelectionParams
from permsel._selection.rescue import DEFAULT_TOLERANCE
from permsel._selection.signal import SIGNAL_PRESENT
from permsel._utils.validation import check_model, check_param, draw_seed, has_splits, is_count


class PermutationSelector(CallbackSupportMixin, SelectorMixin, BaseEstimator):
    """Keep the columns that a model relies on, by cross-validated permutation importance.

    A model is fitted in each fold, and a feature's importance is the decrease of the test score
    when the feature is permuted. A feature is kept if its importance is significant, or if the
    model needs it together with others. The model is then refitted to score the selection.

    Parameters
    ----------
    estimator : model or Pipeline, default=None
        Cloned and fitted on each training fold. None averages an additive model and a LightGBM.
        A `FrozenEstimator` is never fitted; X must then hold rows that it has not seen.
    cv : int, splitter or iterable of index pairs, default=5
        An int gives shuffled folds, stratified for classes, of whole groups if `groups` is given.
        With `time`, each fold trains on the times before its own. At most 1,000 splits.
    scoring : str or callable, default=None
        Any scikit-learn scorer, "concordance", "ndcg" or such as "ndcg@10". None is log loss,
        recalibrated if necessary, or what the model is trained for; the default model's regression
        loss is chosen from y.
    threshold : float or str, default=None
        Drop features whose importance is below this number, in the score's units, or below
        "mean", "median" or a multiple such as "0.1*mean".
    alpha : float or None, default=0.05
        The level of the test against zero. None keeps every feature that passes `threshold`.
    correction : {"fdr_bh", "fdr_by", "holm", None}, default="fdr_bh"
        The correction for testing many features.
    rescue : bool, default=True
        Also keep the insignificant features that hold much of the importance, keep only one of
        several near duplicates, and refit to check and score the selection.
    tolerance : float, default=0.015
        The fraction of the model's gain over a dummy baseline that the selection may lose. A
        smaller value keeps more features. Up to the default, the selection must also not be
        significantly worse than all features.
    sizes : list of int, default=None
        Further numbers of columns to refit and score in `rescue_path_`; at most 10,000. They do
        not change the selection.
    min_features : int, default=1
        The minimum number of columns to keep.
    max_features : int, float or "fewest", default=None
        The maximum number of columns to keep. A float is a fraction of all, rounded down to at
        least 1. "fewest" also drops significant columns, as long as the loss stays within
        `tolerance`.
    keep : list of names or positions, default=None
        Columns that always stay.
    prefer : list of names or positions, default=None
        Columns that stay unless the evidence against them is clear, such as an earlier selection.
        Others then enter only on clear evidence.
    costs : dict, default=None
        ``{"column": price, "source": (price, [columns])}``. A source is paid once if any of its
        columns is kept. A column may need several, and the others are free. Only what is shown to
        add to the other kept columns is paid for. At most 10,000 entries.
    max_cost : float, default=None
        The maximum total cost of the kept columns.
    feature_groups : dict or "auto", default=None
        Columns that are permuted, tested and kept as one: ``{"name": [columns]}``.
    conditional : bool, default=False
        Draw a feature given the other features, not from its marginal distribution.
    method : {"auto", "exact", "sampled"}, default="auto"
        "auto" is exact wherever it can be; "exact" raises where it cannot.
    n_repeats : int, default=4
        The number of permutations per feature for the sampled method; at most 10,000.
    max_samples : int or float, default=None
        Use only this number or fraction of the rows, in whole groups and with every class. Of a
        lazy table, None takes up to 200,000.
    task : {"auto", "regression", "classification", "ranking", "survival"}, default="auto"
        For the default model. A regressor may be given the last two.
    memory : str or joblib.Memory, default=None
        Caches the fold results, for a search over the selection parameters.
    n_jobs : int, default=None
        The number of joblib workers. None works in this process, on all cores.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the permutations, an unseeded splitter, and every unset `random_state` in
        the estimator's clones.
    verbose : bool, default=False
        Show a progress bar. Its total is an estimated upper bound on the number of fits.

    Attributes
    ----------
    support_, ranking_ : ndarray of shape (n_columns,)
        The mask of kept columns; and rank 1 for those, then 2, 3, … for the others.
    feature_importances_ : ndarray of shape (n_columns,)
        The decrease in score, averaged over the folds.
    fold_importances_, model_importances_ : ndarray of shape (n_folds, n_columns)
        The decrease in score per fold; and the model's built-in importance, or None if it has none.
    standard_errors_, pvalues_, adjusted_pvalues_ : ndarray of shape (n_columns,)
        The one-sided test against zero.
    cv_scores_, test_indices_, oof_predictions_ : one entry per fold
        With all columns: the score, the held-out rows and their predictions, or probabilities in
        the order of `classes_`.
    constant_score_ : float
        The cross-validated score of a dummy baseline, which predicts a constant. NaN if the scorer
        is undefined for a constant, as a correlation is.
    rescue_path_ : dict of ndarray
        For each number of columns that was refitted, its "size", its nested "score" with a
        "standard_error", the "difference" from all columns between "low" and "high", and whether
        it was "chosen". With `costs`, also its "cost". Empty without rescue.
    selection_score_ : dict or None
        "score", "difference", "low" and "high" for the columns that `transform` returns. The score
        is nested: each fold chooses its own columns. The interval is a 95% one. None without
        rescue, without columns, or where `select` has no score.
    elimination_order_ : ndarray of shape (n_columns,)
        1 for the column that a shrinking selection would drop last, 2 for the one before, and so
        on. Under a size limit or with `sizes`, that accounts for collinearity.
    selection_frequency_ : ndarray of shape (n_columns,) or None
        The fraction of the folds whose own selection keeps the column; None without rescue.
    segments_, segment_weights_ : ndarray of shape (n_segments,) or None
        The labels in `by`, and their fractions of the held-out rows.
    segment_importances_, segment_errors_ : ndarray of shape (n_segments, n_columns) or None
        Importance within each segment, and its standard error.
    output_importances_, output_errors_ : ndarray of shape (n_outputs, n_columns) or None
        With several outputs: importance for each, and its standard error.
    cost_ : float or None
        The total cost of the kept columns; None without `costs`.
    feature_groups_ : dict
        Each group's columns, by name if X had names.
    notes_ : list of str
        A sentence for each assumption about the input: a task that was inferred from y; a loss
        other than squared error that was chosen for it; text that was parsed as numbers, dates or
        codes, or is unusable; duplicate rows that were grouped; subsampling; splits that are not
        random; scores that were pooled; refits that had to change the estimator; and each
        warning about the input. Empty for a clean table and a stated task.
    method_, task_, scoring_, threshold_
        What the automatic settings resolved to.
    classes_, n_features_in_, feature_names_in_
        As elsewhere in scikit-learn.

    See Also
    --------
    measure_importance : Importance for a model that is already fitted.
    sklearn.feature_selection.RFECV : Selection by a model's own importance.

    Notes
    -----
    Rows are assumed to be independent. If they are not, pass `groups` or `time` to `fit`, or noise
    will seem significant.

    A dropped column may be collinear with a kept one, and so be strongly related to y.

    A cross-validated score on the output of `transform` is optimistic, because the columns were
    selected on its test rows. Put the selector inside the Pipeline.

    `set_params` changes nothing about a fitted selector until the next fit. The selector
    holds no fold model and no rows of X or y, only summaries and what its notes quote. Saved with
    pickle or joblib, it opens in every later release; that does not cover an estimator or scorer
    that you put in it.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from permsel import PermutationSelector
    >>> X, y = make_friedman1(1000, n_features=20, random_state=0)
    >>> PermutationSelector().fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3, 4])
    """

    _result: Result  # set by `fit`
    support_: np.ndarray
    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["groups", "sample_weight", "by", "time"], True
    )

    def __init__(
        self,
        estimator: Any = None,
        *,
        cv: Any = 5,
        scoring: Any = None,
        threshold: float | str | None = None,
        alpha: float | None = DEFAULT_ALPHA,
        correction: str | None = "fdr_bh",
        rescue: bool = True,
        tolerance: float = DEFAULT_TOLERANCE,
        sizes: Collection[int] | None = None,
        min_features: int = 1,
        max_features: float | str | None = None,
        keep: Iterable[Hashable] | None = None,
        prefer: Iterable[Hashable] | None = None,
        costs: Mapping[Any, Any] | None = None,
        max_cost: float | None = None,
        feature_groups: Mapping[Any, Any] | str | None = None,
        conditional: bool = False,
        method: str = "auto",
        n_repeats: int = 4,
        max_samples: float | None = None,
        task: str = "auto",
        memory: joblib.Memory | str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.scoring = scoring
        self.threshold = threshold
        self.alpha = alpha
        self.correction = correction
        self.rescue = rescue
        self.tolerance = tolerance
        self.sizes = sizes
        self.min_features = min_features
        self.max_features = max_features
        self.keep = keep
        self.prefer = prefer
        self.costs = costs
        self.max_cost = max_cost
        self.feature_groups = feature_groups
        self.conditional = conditional
        self.method = method
        self.n_repeats = n_repeats
        self.max_samples = max_samples
        self.task = task
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        by: Any = None,
        time: Any = None,
        **params: Any,
    ) -> Self:
        """Measure importance in cross-validation, and select.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_columns)
            Of a lazy frame or a pyarrow Dataset, a sample is drawn. With a frame, `y`, `groups` and
            `sample_weight` may name its columns, which are then not features.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            With several outputs, values may be missing. For survival, records of (event, time).
        groups : array-like of shape (n_rows,), default=None
            Labels of dependent rows. A group is never split, and is one observation in the test.
            For ranking, the queries.
        sample_weight : array-like of shape (n_rows,), default=None
            Acts on the fit and on the score. Rows of weight 0 are removed.
        by : array-like of shape (n_rows,) or column name, default=None
            Labels of segments, such as regions or periods, to get importance for each. None takes
            a classifier's classes. It does not change the selection.
        time : array-like of shape (n_rows,) or column name, default=None
            Dates, periods or numbers. An int `cv` then gives forward folds, and a splitter splits
            the distinct times. `groups` are series, and may lie on both sides of a split.
        **params : dict
            For the estimator's `fit`; under metadata routing, also for a scorer or splitter that
            requests them. Those with one entry per row are sliced for each fold.

        Returns
        -------
        PermutationSelector
            This one, fitted.

        See Also
        --------
        select : Apply other selection parameters without another fit.
        """
        importance_params = self._make_importance_params()
        constructor_params = self._get_constructor_params()
        selection_params = SelectionParams.from_params(constructor_params)

        inputs = FitInputs(X=X, y=y, groups=groups, sample_weight=sample_weight, by=by, time=time)
        reader = make_batch_reader(X, self.verbose)
        inputs = exclude_unmodeled_columns(self.estimator, inputs, reader)
        lazy_sample = None
        if reader is not None:
            lazy_sample = sample_lazy_frame(self.estimator, importance_params, inputs, reader)
        notes = Notes()
        context = make_fit_context(
            self.estimator, importance_params, inputs, params, lazy_sample, notes
        )
        result = fit_selection(
            self, context, importance_params, selection_params, constructor_params, notes
        )
        # The result is stored last, so that a failed fit leaves the earlier state intact.
        return self._store_result(result, notes.warnings)

    def select(self, **rules: Any) -> Self:
        """Return a fitted copy with other selection parameters, without fitting a model.

        Where its `selection_score_` is not None, it equals a fresh fit. A set of columns that was
        not refitted has no score and is not checked against `tolerance`; `sizes` refits more sets.

        Parameters
        ----------
        **rules : dict
            Any of `threshold`, `alpha`, `correction`, `tolerance`, `min_features`, `max_features`,
            `keep`, `prefer`, `costs` and `max_cost`. The others stay as they are.

        Returns
        -------
        PermutationSelector
            A fitted copy. This one is unchanged.

        See Also
        --------
        fit : Measure importance again, for any other parameter.

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from permsel import PermutationSelector
        >>> selector = PermutationSelector(sizes=[2]).fit(*make_friedman1(1000, random_state=0))
        >>> selector.select(max_features=2).get_support().sum()
        np.int64(2)
        """
        check_is_fitted(self)
        for name in rules:
            if name not in RESELECTION_PARAM_NAMES:
                raise ValueError(
                    f"select takes only {', '.join(RESELECTION_PARAM_NAMES)}. For {name}, use "
                    "set_params and fit."
                )
        result = self._result.apply_selection_params(rules)

        selector = copy(self)
        known_names = {*self._get_constructor_params(), *result.get_fitted_attributes(), "_result"}
        # Any other state, such as that of `set_output`, must not be shared with the copy.
        other_state = {name: value for name, value in vars(self).items() if name not in known_names}
        selector.__dict__.update(deepcopy(other_state | vars(result.selection_params)))
        selector.estimator = self._clone_estimator()
        return selector._store_result(result, [])

    def transform(self, X: Any) -> Any:
        """Return the kept columns.

        Parameters
        ----------
        X : array, sparse matrix or frame
            Frames are matched by name, so they need only hold the kept columns, in any order.

        Returns
        -------
        array, sparse matrix or frame
            The same kind of container as X. A lazy frame stays lazy.

        See Also
        --------
        get_feature_names_out : The names of those columns.
        """
        return self._make_column_selector().transform(
            X, self._get_output_library(), get_result(self).requires_finite
        )

    def inverse_transform(self, X: Any) -> Any:
        """Put the kept columns back at their original positions.

        Parameters
        ----------
        X : array, sparse matrix or frame
            As from `transform`.

        Returns
        -------
        array or sparse matrix
            It has zeros in the dropped columns.

        See Also
        --------
        transform : The reverse.
        """
        return (
            super().inverse_transform(X)
            if sparse.issparse(X)
            else self._make_column_selector().inverse_transform(X)
        )

    def report(self) -> pd.DataFrame:
        """Return a row per column, the kept ones first, with the evidence and the reason.

        Returns
        -------
        pandas.DataFrame
            Its columns are:

            - `kept` and `reason`: the decision, and its cause. A dropped column may instead
              be "constant", "unusable", "a copy of" a kept one (it puts the rows in the same order,
              its reverse, or the same classes), or "nearly a copy of" one (correlated from 0.99).
              "not significant" is followed by ": covered by" a kept column, ": unrelated to the
              target" or ": too few rows to tell".
            - `importance`, `low` and `high`: the decrease in score, between one-sided bounds at
              `alpha`. By default that is a 90% interval.
            - `direction`: "increasing", "decreasing" or "non-monotonic"; empty if the column is
              unordered, or the evidence is not clear.
            - `pvalue` and `adjusted_pvalue`: before and after `correction`.
            - `suspicion`: a sign of a leak, a row number or drift; else empty.
            - `selection_frequency`: as the attribute, or NaN.
            - `rows_changed`: the fraction of rows that a permutation changes.
            - `closest_correlate` and `correlation`: the most strongly associated column, among the
              2,000 best ranked.
            - `group`: only with `feature_groups`.

        See Also
        --------
        summary : The same in a few lines.

        Notes
        -----
        Under a scorer such as F1, a smoother loss is tested too. So a column may be significant
        though its `low` is below zero. `rows_changed` and `correlation` come from up to 2,000 rows.
        """
        return build_report(get_result(self))

    def summary(self) -> str:
        """Summarize the selection, its effect on the score, and what to check.

        Returns
        -------
        str
            A few lines. Long names are shortened, and a list stops at twelve.

        See Also
        --------
        to_html : The same in full, with plots.
        """
        return build_summary(get_result(self))

    def explain(self, feature: Hashable) -> str:
        """Describe one feature in a few sentences: its effect, or why it was dropped.

        Parameters
        ----------
        feature : name or position
            Of a column; or the name of a feature group.

        Returns
        -------
        str
            For a kept feature: its importance, its direction and its main interaction. For a
            dropped one: whether a kept feature covers it, it is unrelated to the target, the rows
            are too few to tell, or a constraint removed it.

        See Also
        --------
        report : The same in brief, for all columns.
        """
        return explain_feature(get_result(self), feature)

    @property
    def partial_dependence_(self) -> dict[Hashable, dict[str, np.ndarray]]:
        """The out-of-fold partial dependence of up to 20 kept columns, most important first.

        Each has up to 20 "grid_values", which are quantiles or labels of X. Its "average" has the
        shape (n_outputs, n_values) and the units of the prediction, as in scikit-learn: there is a
        row per class or output, or one for the second of two classes. Its "fold_averages" hold the
        same for each fold. Members of a feature group have no curve, and neither has a column with
        a category that a fold's model rejects as unknown.

        See Also
        --------
        permsel.plots.partial_dependence : Plot the curves.
        """
        return build_partial_dependence(get_result(self))

    @property
    def interactions_(self) -> pd.DataFrame:
        """The interactions among the 8 most important kept features, strongest first.

        The columns are "feature", "other_feature" and "strength": the fraction of the variance of
        the predictions that is due to the pair, on the model's additive scale. A pair is listed
        only if the test rows confirm it.

        See Also
        --------
        explain : The main interaction of one feature, in words.
        """
        return build_interactions(get_result(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the whole decision, with its evidence, settings and versions.

        Returns
        -------
        dict
            Ready for `json.dump`. Its "kept" lists the columns.

        See Also
        --------
        changes : Compare a later fit with it.
        """
        return build_dict(get_result(self))

    def to_sklearn(self) -> ColumnTransformer:
        """Return a fitted scikit-learn transformer that gives the same columns as `transform`.

        Returns
        -------
        sklearn.compose.ColumnTransformer
            It holds no permsel object. If X had names, it matches them and returns a pandas frame,
            unless `set_output` asks for another container.

        See Also
        --------
        make_estimator : The estimator itself, for the kept columns.
        """
        return make_column_transformer(get_result(self), self._get_output_library())

    def make_estimator(self) -> Any:
        """Return an unfitted clone of `estimator` that needs only the kept columns.

        Returns
        -------
        estimator
            Its column lists, categorical features and constraints refer to the output of
            `transform`, on which it is to be fitted. It holds no permsel object.

        Raises
        ------
        ValueError
            With the default model, or if a parameter that refers to columns cannot be remapped.

        See Also
        --------
        to_sklearn : Only the choice of columns.
        """
        return make_subset_estimator(get_result(self), self.estimator)

    def to_html(self) -> str:
        """Return an HTML report with the selection, its evidence, plots and parameters.

        Returns
        -------
        str
            One HTML document that loads nothing from outside.

        See Also
        --------
        to_dict : The same for a program.

        Notes
        -----
        Write it with ``encoding="utf-8"``. Columns beyond the first 500 are in tables that open on
        a click, and are printed only if they are open.
        """
        from permsel._reporting.html.render import render_html  # matplotlib is slow to import

        return render_html(get_result(self))

    def changes(self, earlier: PermutationSelector | Mapping[str, Any]) -> pd.DataFrame:
        """Return a row per column of either fit: how its selection and its importance changed.

        Parameters
        ----------
        earlier : fitted PermutationSelector, or the result of its `to_dict`
            It must have the same scoring as this one.

        Returns
        -------
        pandas.DataFrame
            `change` is "entered", "left", "kept" or "dropped". `adjusted_pvalue` tests the
            difference between `earlier_importance` and `importance`, under "fdr_bh".

        See Also
        --------
        to_dict : What to store for a later comparison.

        Notes
        -----
        The test assumes that the two fits are on independent rows. If they share rows, it is
        conservative.
        """
        if isinstance(earlier, PermutationSelector):
            earlier = earlier.to_dict()
        return build_changes(earlier, self.to_dict())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the kept columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the columns of X, if it had none.

        Returns
        -------
        ndarray of objects
            Names that are not text stay as they are, except under polars output.

        See Also
        --------
        transform : The columns themselves.
        """
        if input_features is not None:
            return super().get_feature_names_out(input_features)
        names = get_result(self).columns.labels[self.support_]
        # Polars accepts only string names, and so does scikit-learn's HTML diagram. Overriding
        # `_repr_html_` would not cover the diagram of an enclosing Pipeline, so check the caller.
        is_for_html = "._repr_html" in sys._getframe(1).f_globals.get("__name__", "")
        if is_for_html or self._get_output_library() == "polars":
            return np.fromiter(map(str, names), dtype=object)
        return names

    def set_params(self, **params: Any) -> Self:
        """Set parameters; `estimator__*` ones need an explicit estimator."""
        nested = [name for name in params if name.startswith("estimator__")]
        if nested and params.get("estimator", self.estimator) is None:
            raise ValueError(
                f"{nested[0]} needs an explicit estimator: the default model has no parameters. "
                "Pass one, as in PermutationSelector(LGBMRegressor())."
            )
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what `fit` requests: for itself, the estimator, the scorer and the splitter."""
        # From scikit-learn 1.10 on, `CallbackSupportMixin` would return a router.
        return make_selector_request(self, BaseEstimator.get_metadata_routing(self))

    def _get_constructor_params(self) -> dict[str, Any]:
        """Return all parameters, including those that a subclass's `__init__` does not expose."""
        base_params = {name: getattr(self, name) for name in _get_default_params()}
        return dict(sorted((base_params | self.get_params(deep=False)).items()))

    def _make_importance_params(self) -> ImportanceParams:
        if self.estimator is not None:
            check_model(self.estimator)
        check_param(
            is_count(self.cv, 2) or has_splits(self.cv),
            "cv",
            self.cv,
            "2 or more folds, a splitter or a list of splits",
        )
        is_bool = isinstance(self.verbose, Integral | np.bool_)
        check_param(is_bool, "verbose", self.verbose, "a bool")
        return ImportanceParams(
            cv=self.cv,
            scorings=[self.scoring],
            feature_groups=self.feature_groups,
            conditional=self.conditional,
            method=self.method,
            n_repeats=self.n_repeats,
            max_samples=self.max_samples,
            n_jobs=self.n_jobs,
            seed=draw_seed(self.random_state),
            verbose=self.verbose,
            task=self.task,
            memory=self.memory,
            is_selector=True,
        )

    def _store_result(self, result: Result, fit_warnings: list[Warning]) -> Self:
        """Set the fitted attributes, and issue the warnings on behalf of the calling method."""
        for name in ("classes_", "feature_names_in_"):  # an earlier fit may have set them
            self.__dict__.pop(name, None)
        self.__dict__.update(result.get_fitted_attributes(), _result=result)
        if result.decision.signal != SIGNAL_PRESENT:
            reasons = [result.decision.reasons[j] for j in result.selected_indices]
            no_signal_warning = make_no_signal_warning(result.decision.signal, reasons)
            fit_warnings = [*fit_warnings, no_signal_warning]
        if result.decision.is_budget_futile:
            fit_warnings = [*fit_warnings, NoSignalWarning(describe_futile_budget(result.decision))]
        for warning in fit_warnings:
            warnings.warn(warning, stacklevel=3)
        return self

    def _make_column_selector(self) -> ColumnSelector:
        return ColumnSelector(self, get_result(self).columns, np.flatnonzero(self.support_))

    def _get_output_library(self) -> str:
        """Return the container that `set_output` or the global configuration asks for."""
        library = getattr(self, "_sklearn_output_config", {}).get("transform")
        return library or get_config()["transform_output"]

    def _clone_estimator(self) -> Any:
        return None if self.estimator is None else clone_estimator(self.estimator)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_.copy()

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's `clone` fails on some estimators that `clone_estimator` handles.
        without_estimator = copy(self)
        without_estimator.estimator = None
        selector = super(PermutationSelector, without_estimator).__sklearn_clone__()
        selector.estimator = self._clone_estimator()
        return selector

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        result = state.pop("_result", None)
        return pack_state(state, result)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, result = unpack_state(state, _get_default_params())
        if result is not None:
            state |= result.get_fitted_attributes() | {"_result": result}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        estimator = unfreeze_estimator(self.estimator)
        has_tags = hasattr(estimator, "__sklearn_tags__")
        for name in ("allow_nan", "sparse", "string"):
            is_supported = getattr(get_tags(estimator).input_tags, name) if has_tags else True
            setattr(tags.input_tags, name, is_supported)
        return tags


def _get_default_params() -> dict[str, Any]:
    parameters = signature(PermutationSelector.__init__).parameters
    return {name: parameters[name].default for name in sorted(parameters) if name != "self"}
