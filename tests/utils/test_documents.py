import json

import pytest

from diptych.errors import InputError
from diptych.utils.documents import DocumentFormat

FIRST = DocumentFormat("example.json")
THIRD = DocumentFormat(
    "example.json", [lambda document: {"sizes": [document["size"]]}, lambda document: {**document, "unit": "px"}]
)


def test_an_earlier_format_is_migrated_on_read_and_left_unchanged_on_disk(tmp_path):
    FIRST.write(tmp_path, {"size": 3})
    assert THIRD.read(tmp_path) == {"sizes": [3], "unit": "px"}
    assert json.loads((tmp_path / "example.json").read_bytes()) == {"format": 1, "size": 3}


def test_only_the_later_migrations_run():
    assert THIRD.parse('{"format": 2, "sizes": [1, 2]}') == {"sizes": [1, 2], "unit": "px"}


def test_the_current_format_is_read_as_written(tmp_path):
    THIRD.write(tmp_path, {"sizes": [], "unit": "mm"})
    assert THIRD.read(tmp_path) == {"sizes": [], "unit": "mm"}


def test_a_later_format_is_rejected(tmp_path):
    THIRD.write(tmp_path, {})
    with pytest.raises(InputError, match=r"example\.json has format 3, and this release reads up to 1"):
        FIRST.read(tmp_path)
