import datetime

import numpy as np
import pytest

from diptych.errors import InputError
from diptych.retrieval.filters import MetadataColumn, parse_conditions

COLUMNS = {
    "site": ["A", "B", "Boston, MA", None, "a=b"],
    "age": [9, 10, 40.5, None, 100],
    "date": ["2023-12-31", "2024-01-01", "2024-01-31T10:30:00", None, "2024-02-01"],
    "ward": [7, "007", "7", None, "true"],  # Numeric in one appended batch, and text in another.
}


def select_rows(where):
    conditions = parse_conditions(where)
    return np.flatnonzero(MetadataColumn(COLUMNS[conditions[0].column]).select_rows(conditions)).tolist()


@pytest.mark.parametrize(
    ("expressions", "mapping", "expected"),
    [
        ("site=A", {"site": "A"}, [0]),
        ("site = A, B", {"site": ["A", "B"]}, [0, 1]),
        (["site=A", "site==B"], {"site": {"eq": ("A", "B")}}, [0, 1]),
        ("site=Boston, MA", {"site": "Boston, MA"}, [2]),
        ("site=a=b", {"site": "a=b"}, [4]),
        ("site=Z", {"site": []}, []),
        ("site=", {"site": None}, [3]),
        ("site!=A,B", {"site": {"ne": ["A", "B"]}}, [2, 3, 4]),
        ("age=10.0", {"age": 10}, [1]),
        ("age>9", {"age": {"gt": 9}}, [1, 2, 4]),
        (["age>=10", "age<100"], {"age": {"gte": 10, "lt": 100}}, [1, 2]),
        ("date<=2024-01-31", {"date": {"lte": datetime.date(2024, 1, 31)}}, [0, 1, 2]),
        ("date<=2024-01-31T00:00", {"date": {"lte": datetime.datetime(2024, 1, 31)}}, [0, 1]),
        ("date>2024/1/31", {"date": {"gt": "2024-01"}}, [4]),
        ("date=2023,2024-01", {"date": ["2023", "2024-01"]}, [0, 1, 2]),
        ("date!=", {"date": {"ne": None}}, [0, 1, 2, 4]),
        ("ward=7", {"ward": 7}, [0, 2]),
        ("ward=TRUE", {"ward": True}, [4]),
    ],
)
def test_both_syntaxes_select_the_expected_rows(expressions, mapping, expected):
    assert select_rows(expressions) == select_rows(mapping) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site", "is not COLUMN=VALUE"),
        ([3], "is not COLUMN=VALUE"),
        ("age>", "exactly one value"),
        ({"age": {"gt": [1, 2]}}, "exactly one value"),
        ({"age": {"above": 1}}, "eq, ne, gt"),
        ({"age": {}}, "eq, ne, gt"),
        ({"age": [[1]]}, "nested"),
        ("age>=old", "'age'.*not a number"),
        ({"age": float("nan")}, "not a number"),
        ("ward>=10", "'ward'.*text, because '007'"),
        ("date>01/05/2024", "'date'.*not a date"),
    ],
)
def test_invalid_filter_raises_an_error_with_the_cause(where, message):
    with pytest.raises(InputError, match=message):
        select_rows(where)
