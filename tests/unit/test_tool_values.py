"""What tools return from pandas, numpy and databases reaches the model as its figures."""

import sqlite3
from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from regie_worker.tools.values import to_plain

SALES = pd.DataFrame({"item": ["jam", "tea", "jam"], "sold": [1, 2, 3]})
DAY = pd.Timestamp("2027-01-02")


@dataclass
class Summary:
    total: object


def database_row():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("select 1 as id").fetchone()


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (SALES[:2], [{"item": "jam", "sold": 1}, {"item": "tea", "sold": 2}]),
        (SALES[:0], []),
        (SALES[2:], [{"index": 2, "item": "jam", "sold": 3}]),
        (SALES.groupby("item").sum(), [{"item": "jam", "sold": 4}, {"item": "tea", "sold": 2}]),
        (SALES[:1].groupby("item").agg(["min", "max"]), [{"item": "jam", "sold, min": 1, "sold, max": 1}]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [["a", "a"], [1, 2]]),
        (pd.DataFrame({"at": [DAY, pd.NaT]}), [{"at": "2027-01-02T00:00:00"}, {"at": None}]),
        (
            pd.DataFrame({"n": pd.array([1, None]), "x": [np.inf, np.nan]}),
            [{"n": 1, "x": None}, {"n": None, "x": None}],
        ),
        (SALES["item"].value_counts(), {"jam": 2, "tea": 1}),
        (SALES.set_index("item")["sold"], [["jam", 1], ["tea", 2], ["jam", 3]]),
        (pd.Series([1], index=pd.PeriodIndex(["2027-01"], freq="M")), {"2027-01": 1}),
        (SALES["item"].unique(), ["jam", "tea"]),
        (SALES.columns, ["item", "sold"]),
        ({"sold": SALES["sold"].sum(), "any": SALES["sold"].any()}, {"sold": 6, "any": True}),
        ({np.int64(1): np.array([[0.1, np.nan]], dtype="float32")}, {"1": [[0.1, None]]}),
        ([np.float32(0.1), np.array(2), np.str_("a"), np.float64("nan")], [0.1, 2, "a", None]),
        (np.array(["2027-01-02", "NaT"], dtype="datetime64[ns]"), ["2027-01-02T00:00:00.000000000", None]),
        (np.array([(1, "a")], dtype=[("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (Summary(np.int64(3)), {"total": 3}),
        ([database_row(), MappingProxyType({"a": 1})], [{"id": 1}, {"a": 1}]),
        ([deque([1]), range(2), {"a": 1}.keys(), Fraction(1, 3)], [[1], [0, 1], ["a"], "1/3"]),
        ({"n": 1, "odd": object()}, {"n": 1, "odd": "[object: cannot be put into JSON]"}),
        ({"n": 1, "raw": b"\xff\xfe"}, {"n": 1, "raw": "[2 bytes that are not text]"}),
    ],
)
def test_a_value_keeps_its_figures(value, plain):
    assert to_plain(value) == plain


def test_of_a_huge_table_only_the_first_rows_are_read():
    plain = to_plain(pd.DataFrame(np.zeros((20_000, 100))))
    assert (plain["rows_in_all"], len(plain["first_rows"])) == (20_000, 1000)
