import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from naive import run_python

from permsel import PermutationSelector
from permsel._cli.main import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)).round(3), columns=["size", 'a "b".c', "noise"])
    table["city"] = rng.choice(["Zürich", "NA"], 300)
    signal = 2 * table["size"] - table['a "b".c'] + (table["city"] == "NA")
    table["price"] = (signal + 0.3 * rng.normal(size=300)).round(3)
    table.to_csv("table.csv", index=False)
    return table


def run_select(*args, target="price"):
    return main(["select", *args, "--target", target, "--quiet"])


def read_importances(path="result.json"):
    with open(path) as file:
        return {column["name"]: column["importance"] for column in json.load(file)["columns"]}


def test_outputs_equal_the_library(table, tmp_path, capsys):
    outputs = ["--json", "result.json", "--html", "result.html", "--output", "small.parquet"]
    assert run_select("table.csv", *outputs) == 0
    expected = PermutationSelector().fit(table, "price")
    assert capsys.readouterr().out == expected.summary() + "\n"
    assert read_importances() == pytest.approx(expected.report()["importance"].to_dict())
    assert "3 of 4 features" in (tmp_path / "result.html").read_text("utf-8")
    pd.testing.assert_frame_equal(pd.read_parquet("small.parquet"), table.drop(columns="noise"))
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("csv_options", "prefix", "suffix", "args"),
    [
        ({"sep": ";"}, "", "", []),
        ({"sep": ";", "decimal": ","}, "", "", ["--decimal", ","]),
        ({"lineterminator": "\r\n"}, "\ufeff", "", []),
        ({}, "Prices in 2026\n\n", "", []),
        ({}, "Prices in 2026,,,,\n", "", ["--skip-rows", "1"]),
        ({}, "", ",,,,\n\n,,,,\n", []),
        ({}, "", "", ["--encoding", "latin-1"]),
        ({"sep": "\t"}, "", "", ["--encoding", "utf-16"]),
    ],
)
def test_spreadsheet_file_equals_clean_file(table, tmp_path, csv_options, prefix, suffix, args):
    encoding = args[1] if "--encoding" in args else "utf-8"
    text = prefix + table.to_csv(index=False, **csv_options) + suffix
    (tmp_path / "saved.csv").write_bytes(text.encode(encoding))
    assert run_select("saved.csv", "--json", "result.json", *args) == 0
    expected = PermutationSelector().fit(table, "price").report()["importance"]
    assert read_importances() == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("pattern", ["parts [1]", "parts*/*.parquet"])
def test_directory_and_glob(table, tmp_path, pattern):
    (tmp_path / "parts [1]").mkdir()
    (tmp_path / "parts [1]" / "_SUCCESS").touch()
    table[:100].to_parquet("parts [1]/0.parquet", index=False)
    table[100:].to_parquet("parts [1]/1.parquet", index=False)
    assert run_select(pattern, "--output", "small.parquet") == 0
    pd.testing.assert_frame_equal(pd.read_parquet("small.parquet"), table.drop(columns="noise"))
    assert run_select(pattern, "--output", "parts [1]/small.parquet") == 2


def test_column_roles_reach_the_fit_and_keep_their_text(table):
    table = table.assign(
        id=[f"{i}.10" for i in range(300)],
        site=np.arange(300) % 30,
        day=pd.date_range("2026-01-01", periods=300).strftime("%Y-%m-%d"),
        weight=1 + np.arange(300) % 3,
    )
    table.to_csv("table.csv", index=False)
    roles = ["--groups", "site", "--time", "day", "--weights", "weight", "--passthrough", "id"]
    outputs = ["--output", "small.csv", "--json", "result.json"]
    assert run_select("table.csv", *roles, *outputs, "--max-features", "1", "--cv", "3") == 0
    expected = PermutationSelector(cv=3).fit(
        table.drop(columns="id"), "price", groups="site", sample_weight="weight", time="day"
    )
    assert read_importances() == pytest.approx(expected.report()["importance"].to_dict())
    columns = ["size", "price", "id", "site", "day", "weight"]
    assert pd.read_csv("small.csv", dtype=str).equals(pd.read_csv("table.csv", dtype=str)[columns])


def test_previous_selection(table, tmp_path, capsys):
    (tmp_path / "result.json").write_text('{"kept": ["size", "city", "retired"]}')
    args = ["table.csv", "--previous", "result.json", "--json", "result.json"]
    assert run_select(*args) == 0
    assert capsys.readouterr().out.endswith('Entered: a "b".c.\nLeft: retired.\n')
    assert run_select(*args) == 0
    assert capsys.readouterr().out.endswith("the same as the previous one.\n")


def test_no_signal(table, capsys):
    assert run_select("table.csv", target="noise") == 3
    assert "permsel: warning:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.csv"], "No CSV or Parquet file"),
        (["table.csv", "--groups", "Ctiy"], "The nearest are 'city'"),
        (["table.csv", "--groups", "price"], "different columns"),
        (["table.csv", "--output", "./table.csv"], "part of the input"),
        (["table.csv", "--html", "missing/report.html"], "existing directory"),
        (["table.csv", "--output", "small.xlsx"], ".csv or .parquet"),
        (["table.csv", "--previous", "table.csv"], "--json has written"),
        (["table.csv", "--alpha", "2"], "alpha"),
        (["comma.csv"], "--decimal"),
        (["latin.csv"], "--encoding"),
        (["title.csv"], "--skip-rows"),
    ],
)
def test_bad_input_changes_no_file(table, tmp_path, capsys, args, message):
    table.to_csv("comma.csv", index=False, sep=";", decimal=",")
    table.to_csv("latin.csv", index=False, encoding="latin-1")
    (tmp_path / "title.csv").write_text("Report,,,,\n" + table.to_csv(index=False), "utf-8")
    (tmp_path / "result.json").write_text("earlier")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_select(*args, "--json", "result.json") == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_module_shows_progress_on_standard_error(table):
    command = [sys.executable, "-m", "permsel", "select", "table.csv", "--target", "price"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Selected 3 of 4 features")
    assert "fit" in result.stderr


def test_help_imports_no_numeric_library():
    result = run_python(
        "import sys\nfrom permsel._cli.main import make_parser\nmake_parser().format_help()\n"
        "print('numpy' in sys.modules)"
    )
    assert result.stdout == "False\n"


def test_fit_rejects_a_path(table):
    with pytest.raises(TypeError, match="X is the path"):
        PermutationSelector().fit("table.csv", "price")
