import pytest

from diptych.data import limits
from diptych.data.images.decoding import reference_image_bytes
from diptych.data.readers.cells import BadCellError, parse_text
from diptych.data.records import Record
from diptych.errors import InputError


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"text": " "}, "is empty"),
        ({"text": "\ud83d"}, "not valid Unicode"),
        ({"text": "a" * 100_000, "title": "a"}, "100,001 characters of text"),
        ({"text": "\ufdfa" * 100_000}, "1,800,000 characters of text after Unicode normalization"),
        ({"steps": ("a",) * 501}, "501 steps"),
        ({"images": (reference_image_bytes(b""),) * 501}, "501 images"),
    ],
)
def test_query_limits(fields, cause):
    limits.check_query(Record("query", steps=("a" * 200,) * 500))
    with pytest.raises(InputError, match=cause):
        limits.check_query(Record("query", **fields))


def test_a_long_run_of_combining_marks_is_rejected_before_normalization():
    assert parse_text("e\u0301" * 300) == "é" * 300
    with pytest.raises(BadCellError, match="more than 255 combining marks"):
        parse_text("e" + "\u0301\u0316" * 50_000)
