"""Measure the regret, size and stability of feature selections on public datasets.

Each selector runs on the training rows of an outer cross-validation. The regret is the relative
increase in the boosted evaluation model's test loss when it uses only the selected features.
`best_model_regret` takes the better of that model and a tuned linear one, for each feature set.

    python benchmarks/quality.py [--data-dir DIR] [--selectors permsel boruta ...] [--table NAME]

To compare with another version of permsel, run that version first, with the same --log-file and a
--label.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import cli
import datasets
import joblib
import numpy as np
import pandas as pd
from datasets import Dataset
from evaluation import compute_jaccard_index, compute_regret, compute_test_loss, make_linear_model
from peers import PEERS, Selection, make_splits
from result_tables import publish_table
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from permsel import PermutationSelector

PERMSEL_VARIANTS = {
    "permsel": {},
    "significant_only": {"rescue": False},
    "conditional": {"conditional": True},
    "auto_groups": {"feature_groups": "auto"},
    "linear": {},  # Uses a linear model both as the estimator and as the evaluation model.
}

# The heading and the format of each published metric.
COLUMNS = {
    "n_datasets": ("count", "d"),
    "regret": ("regret", "z.1%"),
    "n_regret_over_10_percent": ("datasets over 10%", "d"),
    "best_model_regret": ("best-model regret", "z.1%"),
    "n_selected": ("features selected", ".1f"),
    "noise_selected": ("noise features selected", ".1%"),
    "log_size_std": ("SD of log size", ".2f"),
    "jaccard": ("Jaccard index", ".2f"),
    "time_ratio": ("time ÷ permsel's", ".2f"),
}

# A dataset belongs to the first of these categories that applies, or else to "other".
WEAK_MAX_RELATIVE_GAIN = 0.15  # The evaluation model's gain, as a fraction of the dummy loss.
WIDE_MIN_FEATURES = 150  # Includes the appended features.
SMALL_MAX_SAMPLES = 600


def run_permsel(variant: str, dataset: Dataset, **params: object) -> tuple[Selection, float]:
    """Fit a variant of permsel, and return its selection and the CPU time of `fit` in seconds."""
    estimator = make_linear_model(dataset) if variant == "linear" else None
    selector = PermutationSelector(estimator, **PERMSEL_VARIANTS[variant], **params)
    start_time = time.process_time()
    selector.fit(dataset.X, dataset.y, groups=dataset.groups)
    cpu_time = time.process_time() - start_time

    def get_top_indices(n_features: int) -> np.ndarray:
        selection, _ = run_permsel(
            variant, dataset, min_features=n_features, max_features=n_features
        )
        return np.flatnonzero(selection.support)

    return Selection(selector.support_, get_top_indices), cpu_time


def run_peer(peer_name: str, dataset: Dataset) -> tuple[Selection, float]:
    """Fit a third-party selector, and return its selection and its CPU time in seconds."""
    peer = PEERS[peer_name]
    params = {"estimator": peer.make_estimator(dataset)} if peer.make_estimator else {}
    start_time = time.process_time()
    selection = peer.select_features(dataset, **params)
    return selection, time.process_time() - start_time


def iter_outer_folds(dataset: Dataset) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the train and test sets of a 3-fold split, which is repeated for a small dataset."""
    n_repeats = 2 if len(dataset.y) < SMALL_MAX_SAMPLES else 1
    for seed in range(n_repeats):
        for train_indices, test_indices in make_splits(dataset, n_splits=3, seed=seed):
            yield dataset.take_rows(train_indices), dataset.take_rows(test_indices)


def evaluate_selector(
    dataset_name: str, selector_name: str, args: argparse.Namespace
) -> list[dict[str, object]]:
    """Run one selector on one dataset, and return one record per outer fold.

    On the first fold, permsel is fitted again with another seed to measure its stability.
    """
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    PermutationSelector().fit(np.eye(20), np.arange(20.0))  # Load the JIT kernels before timing.

    dataset = datasets.load_dataset_with_noise(dataset_name, args.data_dir)
    n_samples, n_features = dataset.X.shape
    is_noise = dataset.X.columns.str.startswith(datasets.NOISE_PREFIX)
    is_permsel = selector_name in PERMSEL_VARIANTS
    run_selector = run_permsel if is_permsel else run_peer
    compute_cached_loss = joblib.Memory(args.cache_dir, verbose=0).cache(compute_test_loss)

    records = []
    for fold_index, (train, test) in islice(enumerate(iter_outer_folds(dataset)), *args.folds):
        selection, cpu_time = run_selector(selector_name, train)
        support = np.asarray(selection.support)
        record = {
            "dataset": dataset_name,
            "selector": args.label + selector_name,
            "fold": fold_index,
            "n_samples": n_samples,
            "n_features": n_features,
            "n_selected": int(support.sum()),
            "noise_selected": support[is_noise].mean(),
            "cpu_time": cpu_time,
        }
        if is_permsel and fold_index == 0:
            reseeded_selection, _ = run_permsel(selector_name, train, random_state=1)
            record["jaccard"] = compute_jaccard_index(support, reseeded_selection.support)

        masks = {
            "loss": support,
            "full_loss": np.ones(n_features, dtype=bool),
            "dummy_loss": np.zeros(n_features, dtype=bool),
        }
        for budget in args.budgets:
            top_indices = selection.get_top_indices(min(budget, n_features))
            masks[f"loss_at_{budget}"] = np.isin(range(n_features), top_indices)
        for loss_name, mask in masks.items():
            model = "linear" if selector_name == "linear" else "boosted"
            record[loss_name] = compute_cached_loss(train, test, mask, model=model)
        for loss_name in ("loss", "full_loss"):
            record[f"linear_{loss_name}"] = compute_cached_loss(
                train, test, masks[loss_name], model="tuned_linear"
            )
        records.append(record)
    return records


def aggregate_folds(records: pd.DataFrame) -> pd.DataFrame:
    """Reduce the records of the outer folds to one row per dataset and selector."""
    folds = records.drop_duplicates(["dataset", "selector", "fold"], keep="last")
    # Attach permsel's time on the same fold, which is the reference for `time_ratio`.
    permsel_times = folds.loc[folds["selector"] == "permsel", ["dataset", "fold", "cpu_time"]]
    folds = folds.merge(
        permsel_times, how="left", on=["dataset", "fold"], suffixes=("", "_permsel")
    )
    folds = folds.reindex(columns=folds.columns.union(["jaccard"], sort=False))
    folds["log_size"] = np.log(folds["n_selected"].clip(lower=1))

    grouped_folds = folds.groupby(["dataset", "selector"])
    results = grouped_folds.mean()
    results["log_size_std"] = grouped_folds["log_size"].std()
    results = results.reset_index()

    for loss_name in results.filter(regex="^loss").columns:
        results[loss_name.replace("loss", "regret")] = compute_regret(
            results[loss_name], results["full_loss"], results["dummy_loss"]
        )
    results["best_model_regret"] = compute_regret(
        np.minimum(results["loss"], results["linear_loss"]),
        np.minimum(results["full_loss"], results["linear_full_loss"]),
        results["dummy_loss"],
    )
    results["n_selected"] = np.exp(results["log_size"])  # The geometric mean over the folds.
    results["time_ratio"] = results["cpu_time"] / results["cpu_time_permsel"]
    results["category"] = categorize_datasets(results)
    is_tuning = results["dataset"].isin(datasets.TUNING_DATASETS)
    results["subset"] = np.where(is_tuning, "tuning", "held_out")
    return results


def categorize_datasets(results: pd.DataFrame) -> np.ndarray:
    """Label the dataset of each row of `results` as "weak", "wide", "small" or "other"."""
    relative_gain = 1 - results["full_loss"] / results["dummy_loss"]
    max_relative_gain = relative_gain.groupby(results["dataset"]).transform("max")
    conditions = {
        "weak": max_relative_gain < WEAK_MAX_RELATIVE_GAIN,
        "wide": results["n_features"] >= WIDE_MIN_FEATURES,
        "small": results["n_samples"] < SMALL_MAX_SAMPLES,
    }
    return np.select(list(conditions.values()), list(conditions), default="other")


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    """Average each selector's results per category, per subset and over all datasets."""
    labeled_results = pd.concat(
        [
            results.assign(datasets=results["category"]),
            results.assign(datasets=results["subset"]),
            results.assign(datasets="all"),
        ]
    )
    return labeled_results.groupby(["selector", "datasets"]).agg(
        n_datasets=("regret", "size"),
        regret=("regret", "mean"),
        n_regret_over_10_percent=("regret", lambda regrets: (regrets > 0.1).sum()),
        best_model_regret=("best_model_regret", "mean"),
        n_selected=("n_selected", gmean),
        noise_selected=("noise_selected", "mean"),
        log_size_std=("log_size_std", "mean"),
        jaccard=("jaccard", "mean"),
        time_ratio=("time_ratio", gmean),
        **{name: (name, "mean") for name in results.filter(like="regret_at").columns},
    )


def publish_results(results: pd.DataFrame, args: argparse.Namespace) -> None:
    """Publish a comparison of several selectors, or the results of one by kind of dataset."""
    columns = COLUMNS | {f"regret_at_{k}": (f"regret at {k}", "z.1%") for k in args.budgets}

    def publish_metrics(name: str, table: pd.DataFrame) -> None:
        headings = {key: heading for key, (heading, _) in columns.items()}
        publish_table(args, name, table.rename(columns=headings), dict(columns.values()))

    summary = summarize_results(results).reset_index()
    if summary["selector"].nunique() > 1:
        summary = summary[summary["datasets"] == "all"].sort_values("time_ratio")
        publish_metrics(args.table, summary.drop(columns=["datasets", "log_size_std", "jaccard"]))
        return
    summary["datasets"] = summary["datasets"].str.replace("_", " ")
    publish_metrics(args.table, summary.drop(columns=["selector", "time_ratio"]))
    by_dataset = results.assign(tuning=np.where(results["subset"] == "tuning", "yes", "no"))
    by_dataset = by_dataset[["dataset", "category", "tuning", "regret", "n_selected"]]
    publish_metrics(f"{args.table}_by_dataset", by_dataset)


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = cli.make_parser(__doc__)
    cli.add_data_dir_option(parser)
    cli.add_jobs_option(parser, default=1)
    parser.add_argument("--datasets", nargs="*", help="dataset names (default: all)")
    parser.add_argument(
        "--subset",
        choices=["tuning", "held_out"],
        help="use only the datasets on which permsel was tuned, or only the others",
    )
    parser.add_argument(
        "--selectors",
        nargs="*",
        choices=[*PERMSEL_VARIANTS, *PEERS],
        default=["permsel"],
    )
    parser.add_argument("--exclude", nargs="*", default=[], help="dataset names to leave out")
    parser.add_argument("--table", default="quality", help="the prefix of the tables' names")
    parser.add_argument(
        "--folds",
        type=int,
        nargs="+",
        default=[None],
        help="range of outer folds, as [START] STOP (default: all)",
    )
    parser.add_argument(
        "--budgets",
        type=int,
        nargs="*",
        default=[],
        help="also evaluate each selector's top k features, for these values of k",
    )
    cli.add_log_options(parser)
    parser.add_argument("--cache-dir", type=Path, help="cache of the evaluation model's losses")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    dataset_names = args.datasets or [
        *datasets.list_dataset_names(args.data_dir),
        *datasets.ENGINEERED_DATASETS,
    ]
    if args.subset == "tuning":
        dataset_names = [name for name in dataset_names if name in datasets.TUNING_DATASETS]
    elif args.subset == "held_out":
        dataset_names = [name for name in dataset_names if name not in datasets.TUNING_DATASETS]

    tasks = (
        joblib.delayed(evaluate_selector)(dataset_name, selector_name, args)
        for dataset_name, selector_name in product(dataset_names, args.selectors)
        if dataset_name not in args.exclude
    )
    parallel = joblib.Parallel(args.n_jobs, return_as="generator_unordered", batch_size=1)
    publish_results(aggregate_folds(cli.collect_records(parallel(tasks), args.log_file)), args)


if __name__ == "__main__":
    main()
