from dataclasses import replace
from hashlib import sha256

import pytest

from diptych.registry.record_matching import ContentHashes, RecordTable, Subject


def build_table(*specs):
    """Build a table from "ID GROUP IMAGE,IMAGE TEXT" strings. The group "-" is none, and the image "blank" is blank."""
    ids, groups, images, texts = zip(*map(str.split, specs), strict=True)
    image_lists = [names.split(",") for names in images]
    columns = {
        "id": ids,
        "split": ["train"] * len(ids),
        "group_key": [None if group == "-" else group for group in groups],
        "image_sha256s": image_lists,
        "text_sha256": texts,
        "image_phashes": [
            [None if name == "blank" else sha256(name.encode()).hexdigest()[:32] for name in names]
            for names in image_lists
        ],
    }
    return RecordTable.from_columns(columns)


SOURCE = build_table(
    "1 A a1,logo own",
    "2 A a2,crest normal",
    "3 A blank normal",
    "4 B b1,logo normal",
    "5 C c1 normal",
)
PATIENT = Subject(
    is_group=True,
    group_keys={"A"},
    members={"scans": ["1", "2", "3"]},
    content=ContentHashes.from_rows(SOURCE, {0, 1, 2}, by_group=True),
    load_sources=lambda: [SOURCE],
)


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        pytest.param(["x - a1 edited"], {"x"}, id="image with another text"),
        pytest.param(["x X a2 normal", "y X new1 later", "z Z new2 later"], {"x", "y"}, id="renamed group"),
        pytest.param(["1 A a1,logo own", "x X a1,logo own"], {"1", "x"}, id="copy beside the original"),
        pytest.param([f"{index} - a2 normal" for index in "wxyz"], set("wxyz"), id="four copies"),
        pytest.param(["x X new1,logo normal"], set(), id="template of the source"),
        pytest.param(["x X new1,crest normal", "y Y new2,crest normal"], set(), id="template of the new data"),
        pytest.param(["x X blank normal"], set(), id="blank image"),
        pytest.param(["x X new1 own"], set(), id="text alone"),
        pytest.param(["x B a1 own", "y B b1,logo normal"], {"x"}, id="group of a known other patient"),
        pytest.param(["x site a1 own", *(f"n{n} site new{n} text{n}" for n in range(11))], {"x"}, id="site as group"),
        pytest.param(["1 - recompressed own", "2 - recompressed2 normal"], {"1", "2"}, id="same ids, new bytes"),
        pytest.param(["1 - new1 other", "2 - c1 normal"], set(), id="renumbered"),
    ],
)
def test_a_group_matches_its_copies_and_no_other_patient(specs, expected):
    table = build_table(*specs)
    assert {table.rows[index].id for index in PATIENT.match("scans", table)} == expected


def test_an_equal_id_with_a_template_text_is_not_enough_in_another_model():
    assert PATIENT.match("other", build_table("2 - new1 normal", "1 - recompressed own")) == {1}


def test_a_group_key_applies_in_every_model_unless_one_is_named():
    table = build_table("x A new1 other")
    assert PATIENT.match("other", table) == {0}
    assert replace(PATIENT, model="scans").match("other", table) == set()
