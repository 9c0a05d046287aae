"""Run every benchmark in turn. With --write, that renews all tables of docs/benchmarks.md.

    python benchmarks/run_all.py [--write] [--data-dir DIR] [--only TEXT]

It takes hours on two cores. Run nothing else meanwhile, because half of it is timed.
"""

import platform
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import cli
import joblib
import pandas as pd
from result_tables import publish_table

PEER_SELECTORS = "permsel ipss greedy_boruta_matched boruta_matched rfecv_matched lasso"
# {data} stands for the option --data-dir, if that is given.
COMMANDS = [
    *(f"speed.py {suite}" for suite in ("lightgbm", "models", "non_tree", "composite")),
    "task_speed.py",
    "option_speed.py",
    "calibration.py",
    "recovery.py",
    "quality.py {data} --jobs -1 --exclude isolet",
    "quality.py {data} --jobs -1 --exclude isolet diamonds --table peers --subset held_out "
    f"--folds 1 --budgets 5 10 20 --selectors {PEER_SELECTORS}",
    "quality.py {data} --jobs -1 --exclude isolet --table peer_speed --folds 1 "
    "--selectors permsel greedy_boruta_matched",
    "feature_screening.py",
    "selection_bias.py",
    "budgets.py best_subset --seeds 30",
    "budgets.py fewest",
    "budgets.py select_time",
    *(f"budgets.py {name} {{data}}" for name in ("seed_stability", "rolling_windows", "changes")),
    "diagnostics.py {data}",
    "effects.py accuracy",
    "effects.py time",
    "correlated.py conditional",
    "correlated.py groups",
    *(f"scale.py {suite} {{data}}" for suite in ("memory", "ratios", "disk")),
]


def describe_environment() -> pd.DataFrame:
    packages = ["permsel", "scikit-learn", "lightgbm", "numba"]
    record = {"cores": joblib.cpu_count(), "Python": platform.python_version()}
    return pd.DataFrame([record | {package: version(package) for package in packages}])


def main() -> None:
    parser = cli.make_parser(__doc__)
    cli.add_data_dir_option(parser)
    cli.add_filter_option(parser)
    args = parser.parse_args()

    publish_table(args, "environment", describe_environment(), {})
    data_option = shlex.join(["--data-dir", str(args.data_dir)]) if args.data_dir else ""
    for command in COMMANDS:
        if cli.matches_filter(command, args.only):
            script, *arguments = shlex.split(command.format(data=data_option))
            arguments += ["--write"] if args.write else []
            subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)


if __name__ == "__main__":
    main()
