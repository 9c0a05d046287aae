"""The examples and the code in the README and the manual run, and print what is shown."""

import re
import runpy
from contextlib import chdir
from pathlib import Path

import pytest
from naive import run_python

from permsel._cli.main import main

ROOT = Path(__file__).parents[2]
CODE_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
EXAMPLE = re.compile(rf"{CODE_BLOCK.pattern}(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK.search(page.read_text("utf-8"))
]
# The page that quotes an example's output, and the pattern of the quoted figures.
QUOTED_FIGURES = {
    "correlated": ("docs/correlated.md", r"(?m)^(?:total|avg)_inten_ch_2 +([\d.]+)"),
    "panel": ("docs/time.md", r"(?:RMSE|R²|Selected) (0\.\d+|\d+ of \d+)"),
}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_script(script, capsys):
    namespace = runpy.run_path(str(script))
    output = capsys.readouterr().out
    assert output
    if script.stem in QUOTED_FIGURES:
        page, pattern = QUOTED_FIGURES[script.stem]
        figures = re.findall(pattern, output)
        assert figures
        assert all(figure in (ROOT / page).read_text("utf-8") for figure in figures)
    if script.stem == "boston":
        importance = namespace["selector"].report()["importance"]
        assert set(importance.nlargest(2).index) == {"lstat", "rm"}
        assert importance[["zn", "chas"]].abs().max() < 0.02 * importance.max()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_documentation_page(page, capsys):
    """A code block prints the text block that follows it. Each page shows some output."""
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    assert any(expected for _, expected in examples)
    namespace = {}
    for code, expected in examples:
        exec(code, namespace)
        lines = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
        assert lines == expected.splitlines()


def test_serving_recipe_without_permsel():
    *steps, serving = CODE_BLOCK.findall((ROOT / "docs/after-the-fit.md").read_text("utf-8"))
    exec("\n".join(steps), {})
    result = run_python(
        f"import sys; sys.modules['permsel'] = None\n{serving}\nprint(served.shape[0])"
    )
    assert result.stdout == "442\n"


def test_readme_command(capsys):
    (arguments,) = re.findall(r"&& permsel (.*)", (ROOT / "README.md").read_text("utf-8"))
    with chdir(ROOT):
        assert main(arguments.split()) == 0
    assert re.match(r"Selected \d of 10 features: (s5, bmi|bmi, s5)", capsys.readouterr().out)
