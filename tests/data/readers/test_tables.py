"""Every table format gives the same records."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from diptych.config.data import DataConfig
from diptych.config.migrations import migrate_config_section
from diptych.data.dataset import Dataset
from diptych.data.readers.loader import read_dataset
from diptych.errors import InputError

RECIPES = [
    {
        "id": "007",
        "title": "None",
        "steps": ["Chop the egg, finely.", 'Say "done"; serve.'],
        "images": ["img/a.png", "img/b.png"],
        "labels": ["hot", "soup"],
        "ingredients": ["egg", "salt"],
        "image_ingredients": [["egg"], None],
        "group": "12",
        "split": "train",
    },
    {
        "id": "NA",
        "title": "番茄炒蛋",
        "steps": ["打蛋。", "炒番茄，加盐。", "=1+1"],
        "images": ["img/c.png", "img/d.png", "img/e.png"],
        "labels": ["hot"],
        "ingredients": ["蛋"],
        "image_ingredients": [["蛋"], [], ["蛋", "盐"]],
        "group": None,
        "split": "val",
    },
]
FRAME = pd.DataFrame(RECIPES)


def serialize_list_cells(serialize):
    frame = FRAME.drop(columns="image_ingredients").map(
        lambda cell: serialize(cell) if isinstance(cell, list) else cell
    )
    frame["image_ingredients"] = FRAME["image_ingredients"].map(json.dumps)
    return frame


AS_JSON = serialize_list_cells(json.dumps)
CSV = AS_JSON.to_csv(index=False)


def build_long_frame():
    """One row for each step, last step first."""
    rows = [
        {
            **{name: recipe[name] for name in ("id", "title", "group", "split")},
            "labels": "|".join(recipe["labels"]),
            "ingredients": "|".join(recipe["ingredients"]),
            "step": position + 9,
            "text": step,
            "image": image,
            "image_ingredients": None if ingredients is None else json.dumps(ingredients),
        }
        for recipe in RECIPES
        for position, (step, image, ingredients) in enumerate(
            zip(recipe["steps"], recipe["images"], recipe["image_ingredients"], strict=True)
        )
    ]
    return pd.DataFrame(rows[::-1])


def build_numbered_frame():
    steps = pd.DataFrame([dict(zip(["Step 2", "Step 9", "Step 10"], steps, strict=False)) for steps in FRAME["steps"]])
    return AS_JSON.drop(columns="steps").join(steps)


TEXT_FORMS = {
    "reversed.jsonl": "\n".join(map(json.dumps, RECIPES[::-1])),
    "windows.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECIPES)).replace("img/", ".\\\\img\\\\"),
    "lines.json": "\n".join(map(json.dumps, RECIPES)),
    "list.json": json.dumps(RECIPES, indent=2),
    "wrapped.json": json.dumps({"version": 3, "records": RECIPES}),
    "by-id.json": json.dumps(
        {record["id"]: {k: v for k, v in record.items() if k != "id"} for record in RECIPES}, indent=1
    ),
    "plain.csv": CSV,
    "excel.CSV": "\ufeffsep=;\r\n" + AS_JSON.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "titled.csv": "Export of recipes,,\n\n" + CSV.replace("\n", "\n,,,\n\n", 2),
    "headers.csv": AS_JSON.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ").to_csv(index=False),
    "split-names.csv": CSV.replace("train", "Training").replace(",val", ", validation "),
    "indexed.csv": AS_JSON.to_csv(),
    "float-groups.csv": AS_JSON.assign(group=[12, None]).to_csv(index=False),
    "python-lists.csv": FRAME.to_csv(index=False),
    "numpy-lists.csv": serialize_list_cells(lambda cell: str(np.array(cell, object))).to_csv(index=False),
    "pipes.tsv": serialize_list_cells(" | ".join).to_csv(index=False, sep="\t"),
    "lines-in-cells.csv": serialize_list_cells("\r\n".join).to_csv(index=False),
    "row-per-step.csv": build_long_frame().to_csv(index=False),
    "numbered-columns.csv": build_numbered_frame().to_csv(index=False),
}


@pytest.fixture
def expected(dataset_directory):
    for name in "abcde":
        dataset_directory.write_image(f"img/{name}.png")
    return read_dataset(dataset_directory.write_manifest(RECIPES), DataConfig())


def read_records(path, **settings):
    return read_dataset(path, DataConfig(**settings), hash_images=False).records


def test_json_lines_give_the_fields_as_written(expected, dataset_directory):
    first, second = expected.records
    assert (expected.kind, expected.source) == ("procedure", str(dataset_directory.path / "manifest.jsonl"))
    assert (first.id, first.title, first.group, first.split) == ("007", "None", "12", "train")
    assert first.steps == ("Chop the egg, finely.", 'Say "done"; serve.')
    assert first.image_ingredients == (("egg",), None)
    assert second.image_ingredients == (("蛋",), (), ("蛋", "盐"))
    assert [image.location for image in first.images] == [
        str(dataset_directory.path / f"img/{name}.png") for name in "ab"
    ]


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_text_formats_give_the_same_dataset(name, dataset_directory, expected):
    dataset = read_dataset(dataset_directory.write_text(name, TEXT_FORMS[name]), DataConfig())
    assert (dataset.records, dataset.digest) == (expected.records, expected.digest)


def test_parquet_workbook_and_data_frames(dataset_directory, expected, monkeypatch):
    FRAME.to_parquet(dataset_directory.path / "m.parquet")
    AS_JSON.to_excel(dataset_directory.path / "m.xlsx", index=False, startrow=2, startcol=1)
    monkeypatch.chdir(dataset_directory.path)
    for source in "m.parquet", "m.xlsx", FRAME, FRAME.set_index("id"), pd.read_parquet("m.parquet"), build_long_frame():
        assert read_dataset(source, DataConfig()).digest == expected.digest


def test_digest_depends_on_content_and_not_location(dataset_directory, expected, tmp_path):
    assert (
        read_dataset(shutil.copytree(dataset_directory.path, tmp_path / "moved"), DataConfig()).digest
        == expected.digest
    )
    changes = {"title": "x", "steps": ["x"], "labels": ["x"], "ingredients": ["x"], "group": "x", "split": "test"}
    changes |= {"id": "7", "images": ["img/b.png", "img/a.png"], "image_ingredients": [["egg"], []]}
    manifests = (
        dataset_directory.write_manifest([{**RECIPES[0], name: value}, RECIPES[1]]) for name, value in changes.items()
    )
    assert len({expected.digest, *(read_dataset(path, DataConfig()).digest for path in manifests)}) == len(changes) + 1


def test_dataset_round_trip(expected, tmp_path):
    expected.save(tmp_path / "saved")
    loaded = Dataset.load(tmp_path / "saved")
    assert (loaded.records, loaded.source, loaded.declares_splits) == (expected.records, expected.source, True)
    assert Dataset(loaded.records, loaded.kind).digest == loaded.digest == expected.digest


def test_a_decoding_error_names_the_encoding_setting(dataset_directory, expected):
    path = dataset_directory.write_text("gb.csv", CSV, "gb18030")
    with pytest.raises(InputError, match=r"row 3: .* data\.encoding: gb18030"):
        read_records(path)
    assert read_dataset(path, DataConfig(encoding="gb18030")).digest == expected.digest


def test_columns_can_be_mapped(dataset_directory):
    path = dataset_directory.write_text("m.csv", "检查号,Seen,text,Scan\n1,a cyst,not this,a.png\n")
    (record,) = read_records(path, columns={"id": "检查号", "text": "seen", "images": "Scan"}, image_root="scans")
    assert (record.id, record.text, record.images[0].location) == (
        "1",
        "a cyst",
        str(dataset_directory.path / "scans/a.png"),
    )


def test_one_row_for_each_image(dataset_directory):
    path = dataset_directory.write_text(
        "m.csv", "id,image,report,label\n1,a.png,cyst,x\n2,c.png,none,x\n1,b.png,,y\n3,d.png,none,x\n"
    )
    first = read_records(path)[0]
    assert [image.location[-5:] for image in first.images] == ["a.png", "b.png"]
    assert (first.text, first.labels) == ("cyst", ("x", "y"))


def test_one_row_for_each_step_with_one_dish_photo(dataset_directory):
    (record,) = read_records(
        dataset_directory.write_text("m.csv", "id,step,image\n1,stir; wait,a.png\n1,fry,a.png\n1,stir; wait,a.png\n")
    )
    assert (record.steps, len(record.images)) == (("stir; wait", "fry", "stir; wait"), 1)


@pytest.mark.parametrize(
    ("column", "settings", "labels"),
    [
        (["cat, dog", "dog"], {}, ("cat", "dog")),
        (["cat；dog", "bird"], {}, ("cat", "dog")),
        (["tench, Tinca|dog", "bird"], {}, ("dog", "tench, Tinca")),
        (["tench, Tinca", "bird"], {"list_separator": "|"}, ("tench, Tinca",)),
        (["cat/dog", "bird"], {"list_separator": "/"}, ("cat", "dog")),
        (["[1, 2]", "3.0"], {}, ("1", "2")),
    ],
)
def test_lists_in_one_cell(column, settings, labels):
    assert read_records(pd.DataFrame({"id": [1, 2], "text": "t", "labels": column}), **settings)[0].labels == labels


def test_punctuation_in_a_file_name_is_not_a_separator():
    def parse_file_names(column):
        record = read_records(pd.DataFrame({"id": [1], "images": column}))[0]
        return [image.location.rpartition("/")[2] for image in record.images]

    assert parse_file_names(["Smith, left lobe.png"]) == ["Smith, left lobe.png"]
    assert parse_file_names(["12.05.2021 scan.jpg"]) == ["12.05.2021 scan.jpg"]
    assert parse_file_names(["v1.02, left.png; 12.05.2021 b.jpg"]) == ["v1.02, left.png", "12.05.2021 b.jpg"]
    assert parse_file_names(["a.png, b.png"]) == parse_file_names(["a.png;b.png"]) == ["a.png", "b.png"]


def test_workbook_keeps_displayed_zeros_and_selects_its_sheet(dataset_directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this export"])
    for row in ["ID", "Text"], [7, "a"], [8.0, "b"]:
        (workbook["Exams"] if "Exams" in workbook else workbook.create_sheet("Exams")).append(row)
    workbook["Exams"]["A2"].number_format = "000"
    path = dataset_directory.path / "m.xlsx"
    workbook.save(path)
    assert [record.id for record in read_records(path)] == ["007", "8"]
    workbook.copy_worksheet(workbook["Exams"])["A3"] = 9
    workbook.save(path)
    with pytest.raises(InputError, match=r"Exams, Exams Copy\. Name one with data\.sheet"):
        read_records(path)
    assert read_records(path, sheet="Exams Copy")[1].id == "9"


def test_workbook_gives_a_formulas_result_or_else_its_text(dataset_directory):
    titles = ["=1+1", "=2+2", "=3+3"]
    buffer = io.BytesIO()
    pd.DataFrame({"id": [1, 2, 3], "text": "t", "title": titles}).to_excel(buffer, index=False)
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(dataset_directory.path / "m.xlsx", "w") as computed:
        for name in source.namelist():
            part = re.sub(rb"><f>2\+2</f>.*?</c>", b"><f>2+2</f><v>4</v></c>", source.read(name))
            computed.writestr(name, re.sub(rb"><f>3\+3</f>.*?</c>", b' t="str"><f>""</f><v></v></c>', part))
    assert [record.title for record in read_records(dataset_directory.path / "m.xlsx")] == ["=1+1", "4", None]


def test_kind_can_be_overridden(dataset_directory):
    path = dataset_directory.write_manifest([{"id": 1, "steps": ["a", "b"]}, {"id": 2, "text": "c. d."}])
    with pytest.raises(InputError, match=r"text \(row 2\) and steps \(row 1\).*data\.kind"):
        read_records(path)
    assert [(record.text, record.steps) for record in read_records(path, kind="report")] == [
        ("a\nb", ()),
        ("c. d.", ()),
    ]
    assert [(record.text, record.steps) for record in read_records(path, kind="procedure")] == [
        (None, ("a", "b")),
        ("c. d.", ()),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.csv", "", "contains no records"),
        ("m.csv", "id,text\n", "contains no records"),
        ("m.csv", "dish,step\n1,a\n", r"no id column.*data\.columns\.id.*It has: dish, step"),
        ("m.csv", "exam no,image,text\n1,a.png,x\n1,b.png,x\n", r'their "exam_no".*data\.columns\.id'),
        ("m.csv", "image,report\na.png,x\na.png,y\n", "rows 2, 3 have this image"),
        ("m.csv", "front,side,text\na.png,b.png,x\n", r"Several columns .* data\.columns\.images"),
        ("m.csv", "id,text,label\n1,a,x\n2,b, and more,\n", r'row 3 \(id "2"\): .* unquoted delimiter'),
        ("m.csv", "id,text\n#N/A,a\n2,b\n", "row 2: it has no id"),
        ("m.tsv", 'id\ttext\tlabel\n1\t"a\n2\tb\n3\tc"\n', r"row 2: .* next rows.*data\.quoting"),
        ("m.csv.gz", "id,text", "cannot be decompressed"),
        ("m.tar", "id,text", "not a readable tar archive"),
        ("m.csv", "id,words\n1,a\n", "no images, text or steps column"),
        ("m.csv", "id,text,Text\n1,a,b\n", 'two columns named "text"'),
        ("m.csv", "id,caption,report\n1,a,b\n", "several candidate columns for the text: caption, report"),
        ("m.csv", 'id,text\n1,a\n2,"open\n3,c\n', "row 3: a quotation mark is not closed"),
        ("m.csv", "id,text\n1,a\n2,b, and more\n", r'row 3 \(id "2"\): it has more cells than the header'),
        ("m.csv", "id,text\n1.23457E+17,a\n2,b\n", "row 2: id is .* a spreadsheet has rounded"),
        ("m.csv", "id,text,split\n1,a,fold3\n", 'split is "fold3", and must be train, val or test'),
        ("m.csv", 'id,text,labels\n1,a,"tench, Tinca"\n2,b,dog\n', r"may be punctuation.*data\.list_separator"),
        ("m.csv", "id,steps\n1,stir; wait\n2,fry\n", r"may be punctuation.*data\.list_separator"),
        ("m.csv", 'id,steps\n1,"[""a"", ""b"\n', "steps starts like a list"),
        ("m.csv", "id,text\n1,a\n1,b\n2,c\n", "rows 2, 3 have this id"),
        ("m.csv", "id,step,title\n1,a,x\n1,b,y\n", "differ in their title"),
        ("m.csv", "id,order,step\n1,1,a\n1,1,b\n", "two steps the same position"),
        ("m.csv", "id,images\n1,https://example.invalid/a.png\n", "neither a file nor in object storage"),
        ("m.jsonl", '{"id": 1, "text": "a"}\n{"id": 2, "te', "row 2: it is not valid JSON"),
        ("m.jsonl", '{"id": 1, "text": "\\ud83d"}', "unpaired Unicode surrogate"),
        ("m.jsonl", '{"id": 1, "text": {"en": "a"}}', "text must be text, not a dict"),
        ("m.jsonl", '{"id": 1, "text": "a", "image_ingredients": [[], []]}', "2 entries for 0 images"),
        ("m.json", "[" * 100_000, "not valid JSON"),
        ("m.json", '{"id": {"0": 1}, "text": {"0": "a"}}', "contains columns, not records"),
        ("m.xlsx", "id,text", "not a readable workbook"),
        ("m.parquet", "id,text", "not a readable Parquet file"),
        ("m.xls", "id,text", "is not a manifest"),
    ],
    ids=lambda value: value[:30],
)
def test_read_errors_name_their_cause(name, text, cause, dataset_directory):
    with pytest.raises(InputError, match=cause):
        read_dataset(dataset_directory.write_text(name, text), DataConfig())


def test_a_headerless_table_keeps_its_cells_out_of_the_public_message(dataset_directory):
    with pytest.raises(InputError, match="confidential") as caught:
        read_records(dataset_directory.write_text("m.csv", "1,confidential\n2,other\n"))
    assert "confidential" not in caught.value.public


words = st.text("aZ07 ,;|\"'\\[]{}=<\t\n\u2028é油", min_size=1).map(lambda text: f"x{text}x")
recipes = st.lists(
    st.fixed_dictionaries({"id": words, "title": words, "steps": st.lists(words, min_size=1, max_size=3)}),
    min_size=1,
    max_size=5,
    unique_by=lambda recipe: recipe["id"],
)
hypothesis_settings = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@hypothesis_settings
@given(recipes, st.sampled_from(",;\t"), st.sampled_from([json.dumps, repr]))
def test_any_text_round_trips_through_any_format(dataset_directory, recipes, delimiter, serialize_list):
    frame = pd.DataFrame(recipes)
    frame.to_parquet(dataset_directory.path / "m.parquet")
    delimited = frame.assign(steps=frame["steps"].map(serialize_list)).to_csv(index=False, sep=delimiter)
    lines = dataset_directory.write_manifest(json.dumps(recipe, ensure_ascii=False) for recipe in recipes)
    expected_fields = sorted((recipe["id"], recipe["title"], tuple(recipe["steps"])) for recipe in recipes)
    for source in frame, lines, dataset_directory.path / "m.parquet", dataset_directory.write_text("m.csv", delimited):
        # A quoted cell with both tabs and line breaks is ambiguous.
        records = read_records(source, quoting="csv" if delimiter == "\t" else "auto")
        assert [(record.id, record.title, record.steps) for record in records] == expected_fields


@settings(hypothesis_settings, max_examples=150)
@given(
    st.sampled_from(sorted(TEXT_FORMS)),
    st.integers(0, 600),
    st.integers(0, 20),
    st.text('",;|[]{}:\n\r0\0', max_size=3),
)
def test_a_damaged_table_is_read_or_rejected_but_never_crashes(dataset_directory, name, start, length, inserted):
    text = TEXT_FORMS[name]
    try:
        records = read_records(dataset_directory.write_text(name, text[:start] + inserted + text[start + length :]))
    except InputError as error:
        assert name in str(error) and "COCO" not in str(error)
    else:
        assert len({record.id for record in records} - {""}) == len(records)


@pytest.mark.parametrize("position", ["inf", "nan"])
def test_a_non_finite_position_is_rejected(dataset_directory, position):
    table = dataset_directory.write_text("steps.csv", f"id,step_number,step\nr1,{position},Chop.\nr1,2,Fry.\n")
    with pytest.raises(InputError, match=r"row 2 .*position is not a number"):
        read_dataset(table, DataConfig())


def test_compressed_tables_give_the_same_dataset(dataset_directory, expected):
    compressors = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    compressors["zst"] = lambda content: pa.compress(content, "zstd", asbytes=True)
    for suffix, compress in compressors.items():
        (dataset_directory.path / f"m.csv.{suffix}").write_bytes(compress(CSV.encode()))
    FRAME.to_json(dataset_directory.path / "m.jsonl.zip", orient="records", lines=True)
    digests = [read_dataset(path, DataConfig()).digest for path in dataset_directory.path.glob("m.*")]
    assert digests == [expected.digest] * 5


def test_decompression_stops_at_the_size_limit(dataset_directory, monkeypatch):
    monkeypatch.setattr("diptych.data.readers.files.MAX_MANIFEST_BYTES", 1000)
    (dataset_directory.path / "m.csv.gz").write_bytes(gzip.compress(b"id,text\n" * 1000))
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_records(dataset_directory.path / "m.csv.gz")


def test_unquoted_markers_are_missing_values_except_in_the_id(dataset_directory):
    text = 'id,text,label,patient,split,image\nNA,NULL,NA,NA,NA,a.png\n"b","NA","#N/A",\\N,test,NA\n'
    path = dataset_directory.write_text("m.csv", text)
    first, second = read_records(path)
    assert (first.id, first.text, first.labels, first.group) == ("NA", None, (), None)
    assert (second.text, second.labels, second.group, second.images) == ("NA", (), None, ())
    assert read_records(path, missing_values=[], ignore_columns=["split"])[0].labels == ("NA",)
    frame = pd.DataFrame({"id": ["NA"], "text": "t", "label": "#N/A", "title": "NULL"})
    frame.to_excel(dataset_directory.path / "m.xlsx", index=False)
    (record,) = read_records(dataset_directory.path / "m.xlsx")
    assert (record.id, record.labels, record.title) == ("NA", (), None)


@pytest.mark.parametrize("delimiter", ["\t", "|"])
@pytest.mark.parametrize("texts", [['"Open', "b", 'a size of 5"'], ['"Starry night" by a painter', '"b"', '"c']])
def test_a_literal_quotation_mark_does_not_join_rows(dataset_directory, delimiter, texts):
    lines = [f"{number}{delimiter}{text}{delimiter}x\n" for number, text in enumerate(texts)]
    path = dataset_directory.write_text("m.tsv", delimiter.join(["id", "text", "label\n"]) + "".join(lines))
    assert [record.text for record in read_records(path)] == texts


@pytest.mark.parametrize("labels", [["Carcinoma, papillary", "Carcinoma, follicular"], ["Cyst, simple", "Cyst"]])
def test_a_comma_before_a_qualifier_needs_a_setting(labels):
    frame = pd.DataFrame({"id": [1, 2], "steps": "chop, stir|fry", "labels": labels})
    with pytest.raises(InputError, match=r"data\.list_separator\.labels"):
        read_records(frame)
    assert [record.labels for record in read_records(frame, list_separator={"labels": "|"})] == list(zip(labels))
    record = read_records(frame, list_separator={"labels": ","})[0]
    assert (len(record.labels), record.steps) == (2, ("chop, stir", "fry"))


@pytest.mark.parametrize(
    "columns",
    [
        {"labels": [[1, 0], [0, 1]]},
        {"labels": ["[1. 0.]", "[-1.  1.]"]},
        {"labels": ["1,0", "0,1"]},
        {"labels": ["[true, false]", "[False  True]"]},
        {"label_1": [1, 0], "label_2": [0, 1]},
        {"label_1": [1, None], "label_2": [None, 1]},
    ],
)
def test_flags_are_not_label_names(columns):
    frame = pd.DataFrame({"id": [1, 2], "text": "t", **columns})
    with pytest.raises(InputError, match=r"data\.label_flags"):
        read_records(frame)
    assert [record.labels for record in read_records(frame, label_flags=["cyst", "mass"])] == [("cyst",), ("mass",)]


def test_flag_columns_and_class_indices():
    frame = pd.DataFrame({"id": [1, 2], "text": "t", "Edema": [1.0, -1.0], "No Finding": [None, 1.0]})
    records = read_records(frame, label_flags=["Edema", "No Finding"])
    assert [record.labels for record in records] == [("Edema",), ("No Finding",)]
    assert [record.labels for record in read_records(frame.assign(labels=[[0, 1], [1]]))] == [("0", "1"), ("1",)]


@pytest.mark.parametrize("header", ["sequence", "position", "order"])
def test_a_non_numeric_column_is_not_the_position(header):
    (record,) = read_records(pd.DataFrame({"id": 1, header: ["T2", "T1"], "image": ["a.png", "b.png"], "text": "t"}))
    assert [image.location[-5:] for image in record.images] == ["a.png", "b.png"]


def test_a_table_without_a_header_or_an_images_column(dataset_directory):
    dataset_directory.write_image("images/ROCO_1.jpg")
    path = dataset_directory.write_text("captions.txt", "ROCO_1\t A cyst, on the left\n")
    (record,) = read_dataset(path, DataConfig(header=["id", "text"], image_suffix=".jpg")).records
    assert (record.id, record.text, len(record.images)) == ("ROCO_1", "A cyst, on the left", 1)


def test_a_stored_config_reads_its_source_as_it_was_read(dataset_directory):
    path = dataset_directory.write_text("m.csv", 'id,text,labels\n1,NA,"a, b"\n2,t,"a, c"\n')
    record = read_records(path, **migrate_config_section("data", {}, 1))[0]
    assert (record.text, record.labels) == ("NA", ("a", "b"))
