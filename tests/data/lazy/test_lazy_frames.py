"""Test sampling and streaming of Parquet files on each engine, and column names as arguments."""

from contextlib import nullcontext

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
from container_cases import check_case
from lightgbm import LGBMClassifier, LGBMRegressor
from naive import BlackBoxEstimator, collect_outputs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

from permsel import PermutationSelector, measure_importance
from permsel._data.lazy import readers, sampling
from permsel._data.samples.fit_inputs import FitInputs

SCANNERS = {
    "polars": lambda directory: pl.scan_parquet(directory / "*.parquet"),
    "duckdb": lambda directory: duckdb.connect().read_parquet(str(directory / "*.parquet")),
    "pyarrow": pyarrow.dataset.dataset,
    "dask": dd.read_parquet,
}
N_ROWS = 12_000
FEATURES = ["a", "b", "with_nan", "noise"]


def make_table():
    """Return a table whose target depends on a and b. It is sorted by y, so its files differ."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N_ROWS, 4)), columns=FEATURES)
    table["with_nan"] = table["with_nan"].mask(rng.random(N_ROWS) < 0.1)
    table["y"] = 2 * table["a"] + table["b"] + rng.normal(size=N_ROWS)
    table["rare"] = np.where(table["y"] > 6.5, "yes", "no")
    table["kind"] = np.select([table["y"] > 3, table["b"] > 0], ["high", "middle"], "low")
    table["group"] = rng.integers(600, size=N_ROWS)
    table["weight"] = rng.integers(3, size=N_ROWS)
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=N_ROWS), "D")
    return table.sort_values("y", ignore_index=True)


TABLE = make_table()
REGRESSION_TABLE = TABLE[[*FEATURES, "y"]]


def write_and_scan(table, directory, engine, n_files=5):
    """Write `table` to Parquet files in `directory`, and open them as a lazy frame of `engine`."""
    for index, rows in enumerate(np.array_split(np.arange(len(table)), n_files)):
        partition = table.iloc[rows]
        if "kind" in partition:  # each file has only the categories that occur in it
            partition = partition.astype({"kind": "category"})
        partition.to_parquet(directory / f"part{index}.parquet", index=False)
    return SCANNERS[engine](directory)


def draw_sample(lazy_frame, y, groups=None, max_samples=2000):
    """Return a `LazyFrameSample` whose frame is converted to pandas."""
    reader = readers.make_batch_reader(lazy_frame, verbose=False)
    arguments = FitInputs(X=None, y=y, groups=groups, sample_weight=None, by=None, time=None)
    sample = sampling.sample_batches(reader, arguments, task=None, max_samples=max_samples, seed=0)
    if isinstance(sample.frame, pl.DataFrame):
        return sample._replace(frame=sample.frame.to_pandas())
    return sample


def assert_results_close(actual, expected, standard_error_rtol=0.25):
    assert actual.score == pytest.approx(expected.score)
    assert actual.method == expected.method
    np.testing.assert_allclose(
        actual.importances_mean, expected.importances_mean, rtol=0.05, atol=2e-3
    )
    np.testing.assert_allclose(
        actual.standard_errors[:2], expected.standard_errors[:2], rtol=standard_error_rtol
    )
    assert not actual.notes


@pytest.fixture(params=SCANNERS)
def engine(request, monkeypatch):
    """The name of each engine, with batches so small that `TABLE` has several."""
    monkeypatch.setattr(readers, "_MAX_ELEMENTS_PER_BATCH", 25_000)
    return request.param


@pytest.fixture
def small_default_sample(monkeypatch):
    """Make the default sample smaller than `TABLE`, so that `measure_importance` streams."""
    monkeypatch.setattr(sampling, "_MIN_DEFAULT_ROWS", 4000)
    monkeypatch.setattr(sampling, "_MAX_DEFAULT_ROWS", 4000)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_named_columns_excluded_from_features(convert):
    table = TABLE[::20]
    frame = convert(table[[*FEATURES, "y", "group", "weight", "kind"]])
    selector = PermutationSelector()
    selector.fit(frame, "y", groups="group", sample_weight="weight", by="kind")
    expected = PermutationSelector().fit(
        table[[*FEATURES, "kind"]],
        table["y"],
        groups=table["group"],
        sample_weight=table["weight"],
        by="kind",
    )
    np.testing.assert_array_equal(collect_outputs(selector), collect_outputs(expected))
    assert list(selector.transform(frame).columns) == list(expected.get_feature_names_out())
    assert PermutationSelector(cv=2).fit(frame, ["y", "b"]).output_importances_.shape == (2, 6)
    with pytest.raises(ValueError, match="y names 'target'"):
        selector.fit(frame, "target")


def test_lazy_fit_sorted_table(engine, tmp_path):
    lazy_frame = write_and_scan(REGRESSION_TABLE, tmp_path, engine)
    selector = PermutationSelector(max_samples=1500, correction="holm").fit(lazy_frame, "y")
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert "1,500 of the 12,000 rows" in selector.summary()
    assert selector.constant_score_ == pytest.approx(-TABLE["y"].var(), rel=0.1)
    output_package = type(selector.transform(lazy_frame)).__module__.split(".")[0]
    assert output_package in type(lazy_frame).__module__


@pytest.mark.parametrize("groups", [None, "group"])
def test_sample_independent_of_engine_and_row_order(engine, tmp_path_factory, groups):
    shuffled = TABLE.sample(frac=1, random_state=0)
    reference = write_and_scan(shuffled, tmp_path_factory.mktemp("shuffled"), "polars", n_files=2)
    expected = draw_sample(reference, y="rare", groups=groups).frame
    lazy_frame = write_and_scan(TABLE, tmp_path_factory.mktemp("sorted"), engine)
    actual = draw_sample(lazy_frame, y="rare", groups=groups).frame
    assert actual["y"].tolist() == sorted(expected["y"])  # in the order of each table
    assert actual["kind"].tolist() == TABLE.set_index("y")["kind"][actual["y"]].tolist()


@pytest.mark.parametrize("groups", [None, "group"])
def test_sample_rare_class_oversampled_and_reweighted(tmp_path, groups):
    lazy_frame = write_and_scan(TABLE, tmp_path, "pyarrow")
    sample = draw_sample(lazy_frame, y="rare", groups=groups, max_samples=6000)
    is_rare_in_sample = sample.frame["rare"] == "yes"
    is_rare_in_table = TABLE["rare"] == "yes"
    assert is_rare_in_sample.sum() == is_rare_in_table.sum()
    weighted_fraction = np.average(is_rare_in_sample, weights=sample.sample.weights)
    assert weighted_fraction == pytest.approx(is_rare_in_table.mean(), rel=0.15)
    assert 5900 < len(sample.frame) <= 6000
    if groups is not None:
        assert TABLE[groups].isin(sample.frame[groups]).sum() == len(sample.frame)


def test_sample_duplicate_rows_uniform(tmp_path):
    table = pd.DataFrame({"a": np.arange(N_ROWS) % 3, "y": np.arange(N_ROWS) % 2})
    sample = draw_sample(write_and_scan(table, tmp_path, "polars"), y="y")
    np.testing.assert_allclose(sample.frame.value_counts(normalize=True), [1 / 6] * 6, atol=0.03)


def test_sample_row_order_preserved_for_splitter(tmp_path):
    lazy_frame = write_and_scan(TABLE, tmp_path, "polars").select(*FEATURES, "y")
    selector = PermutationSelector(cv=TimeSeriesSplit(3), max_samples=600, rescue=False)
    selector.fit(lazy_frame, "y")
    mean_predictions = [y_pred.mean() for y_pred in selector.oof_predictions_]
    assert np.diff(mean_predictions).min() > 0.3


@pytest.mark.usefixtures("small_default_sample")
@pytest.mark.parametrize(
    ("column_arguments", "standard_error_rtol"),
    [
        pytest.param({}, 0.25, id="independent_rows"),
        pytest.param(
            {"groups": "group", "sample_weight": "weight", "by": "group"},
            0.5,
            id="groups_weights_segments",
        ),
    ],
)
def test_streaming_matches_in_memory(engine, tmp_path, column_arguments, standard_error_rtol):
    model = LGBMRegressor(n_estimators=15, verbose=-1).fit(TABLE[FEATURES], TABLE["y"])
    columns = [*FEATURES, "y", *dict.fromkeys(column_arguments.values())]
    table = TABLE.assign(group=TABLE["group"] % 300)[columns]
    lazy_frame = write_and_scan(table, tmp_path, engine)
    scoring = ["r2", "neg_mean_absolute_error"]
    actual = measure_importance(model, lazy_frame, "y", scoring=scoring, **column_arguments)
    expected = measure_importance(model, table, "y", scoring=scoring, **column_arguments)
    for name in scoring:
        assert_results_close(actual[name], expected[name], standard_error_rtol)
    if "by" in column_arguments:
        np.testing.assert_array_equal(actual["r2"].segments, expected["r2"].segments)
        np.testing.assert_allclose(actual["r2"].segment_weights, expected["r2"].segment_weights)
        np.testing.assert_allclose(
            actual["r2"].segment_importances,
            expected["r2"].segment_importances,
            rtol=0.1,
            atol=0.02,
        )


@pytest.mark.usefixtures("small_default_sample")
@pytest.mark.parametrize("is_black_box", [False, True], ids=["parsed", "black_box"])
def test_streaming_classes_categories_and_time_across_files(tmp_path, is_black_box):
    X = TABLE[["a", "b", "kind"]].assign(t=np.arange(N_ROWS) % 200).astype({"kind": "category"})
    y = TABLE["y"] > 0
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)
    if is_black_box:
        model = BlackBoxEstimator(model)
    lazy_frame = write_and_scan(X.astype({"kind": str}).assign(label=y), tmp_path, "dask")
    actual = measure_importance(model, lazy_frame, "label", time="t")
    expected = measure_importance(model, X, y, time="t")
    assert_results_close(actual, expected, standard_error_rtol=0.6)


@pytest.mark.usefixtures("small_default_sample")
def test_streaming_multioutput_and_non_decomposable_metric(tmp_path):
    outputs = ["y", "noise"]
    table = TABLE[["a", "b", *outputs]]
    model = Ridge().fit(table[["a", "b"]], table[outputs])
    lazy_frame = write_and_scan(table, tmp_path, "pyarrow")
    scoring = ["neg_mean_squared_error", "explained_variance"]
    results = measure_importance(model, lazy_frame, outputs, scoring=scoring)

    streamed = results["neg_mean_squared_error"]
    expected = measure_importance(model, table, outputs, scoring="neg_mean_squared_error")
    assert_results_close(streamed, expected)
    np.testing.assert_allclose(
        streamed.output_importances, expected.output_importances, rtol=0.05, atol=1e-3
    )
    # This metric is not a mean over rows, so it is computed on the sample.
    assert "4,000 of the 12,000 rows" in results["explained_variance"].notes[0]


@pytest.mark.parametrize(
    "write_invalid_file",
    [
        pytest.param(lambda path: path.write_bytes(b"PAR1 without a footer"), id="corrupt"),
        pytest.param(
            lambda path: REGRESSION_TABLE[:50].drop(columns="b").to_parquet(path, index=False),
            id="missing_column",
        ),
        pytest.param(
            lambda path: REGRESSION_TABLE[:50].assign(b="x").to_parquet(path, index=False),
            id="string_column",
        ),
    ],
)
def test_lazy_fit_invalid_file_error(engine, tmp_path, write_invalid_file):
    lazy_frame = write_and_scan(REGRESSION_TABLE, tmp_path, engine)
    write_invalid_file(tmp_path / "part3.parquet")
    with pytest.raises(Exception, match=r"(?i)part3|partition 3|\bb\b|parquet"):
        PermutationSelector().fit(lazy_frame, "y")


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        pytest.param(TABLE["y"], None, "y must name", id="y_values"),
        pytest.param("y", TABLE["group"], "groups must be the name", id="groups_values"),
        pytest.param("with_nan", None, "y is missing", id="missing_y"),
        pytest.param("y", "rare", "2 groups", id="oversized_group"),
    ],
)
def test_lazy_fit_invalid_argument_error(tmp_path, y, groups, message):
    lazy_frame = write_and_scan(TABLE, tmp_path, "polars")
    with pytest.raises(ValueError, match=message):
        PermutationSelector(max_samples=500).fit(lazy_frame, y, groups=groups)


def test_lazy_fit_verbose_progress_bars(engine, tmp_path, capsys):
    lazy_frame = write_and_scan(TABLE[["a", "y"]], tmp_path, engine)
    PermutationSelector(max_samples=200, verbose=True, rescue=False).fit(lazy_frame, "y")
    stderr = capsys.readouterr().err
    assert "counting" in stderr
    assert "sampling" in stderr


@pytest.mark.parametrize("seed", [*range(30), 285])  # 285 needs weights that are equal bit for bit
def test_generated_table_same_in_every_container(seed):
    check_case(seed)


# polars and pyarrow cache the metadata of a file, and raise their own errors if it is rewritten.
@pytest.mark.parametrize("engine", ["duckdb", "dask"])
@pytest.mark.parametrize("change", ["fewer_rows", "other_labels"])
def test_table_changed_between_passes_error(engine, tmp_path, monkeypatch, change):
    table = TABLE[["a", "rare"]]
    lazy_frame = write_and_scan(table, tmp_path, engine)
    map_reduce = readers.BatchReader.map_reduce

    def read_and_change(*args):
        result = map_reduce(*args)
        changed = table[:100] if change == "fewer_rows" else table[:2400].assign(rare="yes")
        changed.to_parquet(tmp_path / "part0.parquet", index=False)
        return result

    monkeypatch.setattr(readers.BatchReader, "map_reduce", read_and_change)
    with pytest.raises(ValueError, match="changed between two passes"):
        PermutationSelector(max_samples=500).fit(lazy_frame, "rare")


def test_duplicate_names_error():
    relation = duckdb.sql("select * from (select 1 as id, 2 as a), (select 1 as ID, 3 as y)")
    selector = PermutationSelector(Ridge(), rescue=False).fit(TABLE[["a"]], TABLE["y"])
    with pytest.raises(ValueError, match=r"duplicate column names: \['id'\]"):
        selector.transform(relation)
    with pytest.raises(ValueError, match="duplicate column names"):
        selector.fit(relation, "y")


def test_arrow_dataset_with_index_metadata_filter_and_extra_column(tmp_path):
    REGRESSION_TABLE[::2].set_index("a").to_parquet(tmp_path / "0.parquet")
    REGRESSION_TABLE[1::2].assign(extra=1).set_index("a").to_parquet(tmp_path / "1.parquet")
    dataset = pyarrow.dataset.dataset(tmp_path).filter(pyarrow.dataset.field("b") > 0)
    selector = PermutationSelector(correction="holm", rescue=False).fit(dataset, "y")
    assert sum(map(len, selector.test_indices_)) == (TABLE["b"] > 0).sum()
    assert selector.transform(dataset).to_table().equals(dataset.to_table(["b", "a"]))
    with pytest.raises(ValueError, match="filter of X uses a column that is not selected"):
        selector.select(max_features=1).transform(dataset)


def test_duckdb_batches_equal_df():
    connection = duckdb.connect()
    connection.sql("set TimeZone = 'Asia/Tokyo'")
    relation = connection.sql("""
        select i::DECIMAL(9, 2) a, i::HUGEINT b, date '2020-01-01' + i::int c, to_days(i::int) d,
        to_timestamp(i) e, (['z', 'y'][i % 2 + 1])::ENUM('z', 'y') f, nullif(i, 2999) g, [i] h,
        nullif(i % 3, 2)::boolean j, i::double y from range(3000) t(i)
    """)
    pd.testing.assert_frame_equal(draw_sample(relation, "y", max_samples=3000).frame, relation.df())


def test_ordered_categories_merged_across_partitions(tmp_path):
    for index, categories in enumerate([["low", "middle"], ["middle", "high"]]):
        grade = pd.Categorical(categories * 5, categories, ordered=True)
        pd.DataFrame({"grade": grade, "y": np.arange(10) / 3}).to_parquet(
            tmp_path / f"{index}.parquet"
        )
    grade = draw_sample(dd.read_parquet(tmp_path), "y").frame["grade"]
    assert grade.dtype == pd.CategoricalDtype(["low", "middle", "high"], ordered=True)


def test_time_column_that_estimator_rejects_error(engine, tmp_path):
    lazy_frame = write_and_scan(TABLE[["a", "day", "y"]], tmp_path, engine)
    # polars converts its dates to numbers for scikit-learn.
    with (
        nullcontext()
        if engine == "polars"
        else pytest.raises(ValueError, match=r"time='day'.*drop")
    ):
        assert (
            PermutationSelector(Ridge(), rescue=False).fit(lazy_frame, "y", time="day").support_[0]
        )


@pytest.mark.usefixtures("small_default_sample")
def test_time_and_by_columns_excluded_for_fitted_model(engine, tmp_path):
    model = Ridge().fit(TABLE[["a", "b"]], TABLE["y"])
    lazy_frame = write_and_scan(TABLE[["a", "day", "b", "kind", "y"]], tmp_path, engine)
    actual = measure_importance(model, lazy_frame, "y", time="day", by="kind")
    expected = measure_importance(model, TABLE[["a", "b"]], TABLE["y"], time=TABLE["day"])
    assert_results_close(actual, expected, standard_error_rtol=0.6)
    assert actual.segments.tolist() == ["high", "low", "middle"]


@pytest.mark.usefixtures("small_default_sample")
def test_streaming_groups_duplicate_rows():
    frame = pl.from_pandas(TABLE[["a", "b", "y"]])[np.arange(N_ROWS) % 1500 * 8]
    model = Ridge().fit(frame.drop("y"), frame["y"])
    actual = measure_importance(model, frame.lazy(), "y")
    expected = measure_importance(model, frame, "y")
    np.testing.assert_allclose(actual.standard_errors, expected.standard_errors, rtol=0.25)


@pytest.mark.usefixtures("small_default_sample")
def test_streaming_output_missing_in_partition():
    table = TABLE[["a", "b", "y", "noise"]].copy()
    model = Ridge().fit(table[["a", "b"]], table[["y", "noise"]])
    table.loc[:5000, "noise"] = np.nan
    actual = measure_importance(model, dd.from_pandas(table, npartitions=3), ["y", "noise"])
    expected = measure_importance(model, table, ["y", "noise"])
    np.testing.assert_allclose(actual.importances_mean, expected.importances_mean, rtol=0.1)


def test_dask_sample_with_merges_on_workers():
    n_partitions = 2 * readers._MAX_GATHERED_RESULTS + 1
    actual = draw_sample(dd.from_pandas(REGRESSION_TABLE, npartitions=n_partitions), "y")
    expected = draw_sample(dd.from_pandas(REGRESSION_TABLE, npartitions=1), "y")
    assert len(actual.frame) == 2000
    pd.testing.assert_frame_equal(actual.frame, expected.frame)


@pytest.mark.filterwarnings("ignore:max_samples oversampled")
@pytest.mark.usefixtures("small_default_sample")
def test_streaming_independent_of_other_scorer():
    frame = pl.from_pandas(TABLE[["a", "b", "rare"]])
    model = LogisticRegression().fit(frame.drop("rare"), frame["rare"])
    scoring = {"loss": "neg_log_loss", "other": lambda model, X, y: model.score(X, y)}
    actual = measure_importance(model, frame.lazy(), "rare", scoring=scoring)["loss"]
    expected = measure_importance(model, frame.lazy(), "rare")
    np.testing.assert_allclose(actual.importances_mean, expected.importances_mean)
    assert actual.notes == []
