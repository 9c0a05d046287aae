"""The benchmark scripts format their tables, and replace only the marked one in the page."""

import numpy as np
import pandas as pd
import pytest
from result_tables import format_table, replace_table

PAGE = "<!-- table a -->\nold a\n<!-- end -->\ntext\n<!-- table a_b -->\nold b\n<!-- end -->\n"


def test_format_table():
    table = pd.DataFrame({"case": ["x-y", "z"], "rows": [1000, 5], "regret": [-0.012, np.nan]})
    assert format_table(table, {"regret": ".1%"}).splitlines() == [
        "| case | rows | regret |",
        "|---|---|---|",
        "| x-y | 1,000 | −1.2% |",
        "| z | 5 | – |",
    ]


def test_replace_table_keeps_other_text():
    assert replace_table(PAGE, "a", "new \\1\n") == PAGE.replace("old a\n", "\nnew \\1\n\n")


def test_replace_table_rejects_unknown_name():
    with pytest.raises(ValueError, match="marked 'c', not 0"):
        replace_table(PAGE, "c", "")
