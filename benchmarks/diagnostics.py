"""List the warnings and suspicions that unmodified public datasets trigger.

python benchmarks/diagnostics.py [--data-dir DIR]
"""

import warnings

import cli
import datasets
import pandas as pd
from result_tables import publish_table
from sklearn.model_selection import TimeSeriesSplit

from permsel import PermutationSelector


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_data_dir_option(parser)
    args = parser.parse_args()

    dataset_names = datasets.list_dataset_names(args.data_dir)
    findings = []
    for dataset_name in dataset_names:
        dataset = datasets.load_dataset(dataset_name, args.data_dir)
        cv = TimeSeriesSplit() if dataset_name in datasets.TIME_SERIES_DATASETS else 5
        selector = PermutationSelector(cv=cv, rescue=False)
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            report = selector.fit(dataset.X, dataset.y, groups=dataset.groups).report()
        # A warning is identified by its first sentence.
        findings += [
            (dataset_name, None, str(warning.message).partition(". ")[0])
            for warning in caught_warnings
        ]
        findings += [
            (dataset_name, name, message)
            for name, message in report["suspicion"].items()
            if message
        ]
    table = pd.DataFrame(findings, columns=["dataset", "feature", "message"])
    publish_table(args, "diagnostics", table, {})


if __name__ == "__main__":
    main()
