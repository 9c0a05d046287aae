"""Measure how well selectors recover known relevant features.

`recall` is the fraction of the relevant features that a selector finds. `fdr` is the mean fraction
of its findings that are not relevant, which on pure noise is the fraction of runs with a finding.

    python benchmarks/recovery.py [--seeds N] [--designs ...] [--selectors ...] [--log-file FILE]

To compare with another version of permsel, run that version first, with the same --log-file and a
--label.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product

import cli
import numpy as np
import pandas as pd
from datasets import Dataset
from joblib import Parallel, delayed
from recovery_designs import DESIGNS
from result_tables import publish_table
from threadpoolctl import threadpool_limits

from permsel import PermutationSelector

ALPHA = 0.05
SLOW_PEER_NAMES = ["ipss", "greedy_boruta", "boruta"]
PEER_NAMES = [*SLOW_PEER_NAMES, "abess", "select_fdr"]


def select_with_permsel(dataset: Dataset, seed: int, rescue: bool) -> dict[str, np.ndarray]:
    """Return the significant features, and with `rescue` also the whole selection."""
    selector = PermutationSelector(rescue=rescue, random_state=seed).fit(dataset.X, dataset.y)
    masks = {"permsel significant": selector.adjusted_pvalues_ <= ALPHA}
    if rescue:
        masks["permsel selection"] = selector.support_
    return masks


def select_with_peer(name: str, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
    from peers import PEERS  # importing all peers takes seconds

    peer = PEERS[name]
    params = {"estimator": peer.make_estimator(dataset)} if peer.make_estimator else {}
    return {name: np.asarray(peer.select_features(dataset, **params).support)}


SELECTORS = {
    "permsel": partial(select_with_permsel, rescue=True),
    "permsel_test": partial(select_with_permsel, rescue=False),
    **{name: partial(select_with_peer, name) for name in PEER_NAMES},
}


def run_simulation(
    design: str, selector_name: str, seed: int, args: argparse.Namespace
) -> list[dict[str, object]]:
    """Run a selector on one draw of a design, and return a record for each of its selections."""
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    dataset, n_relevant = DESIGNS[design](np.random.default_rng(seed))
    dataset = dataset.take_rows(slice(round(args.row_fraction * len(dataset.y))))
    start_time = time.process_time()
    masks = SELECTORS[selector_name](dataset, seed)
    cpu_time = time.process_time() - start_time
    return [
        {
            "design": design,
            "selector": args.label + name,
            "seed": seed,
            "recall": mask[:n_relevant].mean() if n_relevant else np.nan,
            "fdr": mask[n_relevant:].sum() / max(mask.sum(), 1),
            "cpu_time": cpu_time,
        }
        for name, mask in masks.items()
    ]


def publish_results(records: pd.DataFrame, args: argparse.Namespace) -> None:
    """Publish each metric by design and selector, and its mean over the designs with a signal."""
    runs = records.drop_duplicates(["design", "selector", "seed"]).groupby(["design", "selector"])
    results = runs.agg(
        recall=("recall", "mean"),
        fdr=("fdr", "mean"),
        seeds=("seed", "size"),
        cpu_time=("cpu_time", "median"),
    )
    summary = results.dropna().groupby("selector").mean().sort_values("recall", ascending=False)
    summary = summary.rename(columns={"fdr": "false discovery rate", "cpu_time": "CPU seconds"})
    formats = {"recall": ".0%", "false discovery rate": ".1%", "CPU seconds": ".2f"}
    publish_table(args, "recovery_summary", summary.reset_index(), formats)
    for metric, specification in {"recall": ".0%", "fdr": ".1%"}.items():
        table = results[metric].unstack().reindex(index=DESIGNS, columns=summary.index)
        table = table.dropna(how="all").rename(index=lambda name: name.replace("_", " "))
        publish_table(args, f"recovery_{metric}", table.reset_index(), specification)


def parse_arguments() -> argparse.Namespace:
    parser = cli.make_parser(__doc__)
    cli.add_seeds_option(parser, default=50)
    parser.add_argument(
        "--peer-seeds", type=int, default=3, help="number of seeds for the slow peers"
    )
    cli.add_jobs_option(parser, default=-1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--row-fraction", type=float, default=1, help="use only the first rows")
    parser.add_argument("--designs", nargs="*", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument(
        "--selectors", nargs="*", choices=SELECTORS, default=["permsel", *PEER_NAMES]
    )
    cli.add_log_options(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    seeds = range(args.first_seed, args.first_seed + args.n_seeds)
    tasks = (
        delayed(run_simulation)(design, selector_name, seed, args)
        for seed, design, selector_name in product(seeds, args.designs, args.selectors)
        if selector_name not in SLOW_PEER_NAMES or seed in seeds[: args.peer_seeds]
    )
    parallel = Parallel(args.n_jobs, return_as="generator_unordered")
    publish_results(cli.collect_records(parallel(tasks), args.log_file), args)


if __name__ == "__main__":
    main()
