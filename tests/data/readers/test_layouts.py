import hashlib
import io
import json
import tarfile
import unicodedata
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diptych.config.data import DataConfig
from diptych.data.dataset import serialize_record
from diptych.data.images.decoding import read_image_bytes
from diptych.data.readers.loader import read_dataset
from diptych.errors import InputError


def read_and_reopen(path):
    dataset = read_dataset(path, DataConfig())
    assert read_dataset(dataset.source, DataConfig()).digest == dataset.digest
    return dataset


@pytest.mark.parametrize("prefix", ["", "images/"])
def test_recipe1m(dataset_directory, prefix):
    def build_text_items(*items):
        return [{"text": item} for item in items]

    recipes = [
        {"id": name, "title": "Toast", "instructions": build_text_items("Slice.", "Grill."), "partition": partition}
        for name, partition in [("00a", "val"), ("00b", "train")]
    ]
    dataset_directory.write_text("layer1.json", json.dumps(recipes))
    dataset_directory.write_text("layer2.json", json.dumps([{"id": "00a", "images": [{"id": "3e2f1.jpg", "url": ""}]}]))
    detected = [{"id": "00a", "ingredients": build_text_items("bread", "2 cups"), "valid": [True, False]}]
    dataset_directory.write_text("det_ingrs.json", json.dumps(detected))
    photo = dataset_directory.write_image(f"{prefix}val/3/e/2/f/3e2f1.jpg")
    (record,) = read_and_reopen(dataset_directory.path).records
    assert (record.id, record.title, record.steps, record.split) == ("00a", "Toast", ("Slice.", "Grill."), "val")
    assert (record.ingredients, record.images[0].location) == (("bread",), str(dataset_directory.path / photo))


def write_coco(dataset_directory, subset, ids):
    images = [
        {"id": number, "file_name": Path(dataset_directory.write_image(f"{subset}/{number}.jpg")).name}
        for number in ids
    ]
    captions = [{"id": 9 - n, "image_id": number, "caption": f"caption {n} "} for number in ids for n in (1, 2)]
    instances = {
        "categories": [{"id": 5, "name": "bus"}],
        "annotations": [{"image_id": ids[0], "category_id": 5}] * 2,
    }
    dataset_directory.write_text(f"annotations/instances_{subset}.json", json.dumps(instances))
    return dataset_directory.write_text(
        f"annotations/captions_{subset}.json", json.dumps({"images": images, "annotations": captions})
    )


def test_coco_directory_and_file(dataset_directory):
    write_coco(dataset_directory, "train2017", range(10, 20))
    file = write_coco(dataset_directory, "val2017", [1, 2])
    dataset = read_and_reopen(dataset_directory.path)
    assert [(record.id, record.labels) for record in dataset.get_split("test")] == [("1", ("bus",)), ("2", ())]
    assert {record.text for record in dataset.records} == {"caption 2\ncaption 1"}
    assert len(dataset.get_split("val")) >= 2
    assert [Path(record.images[0].location).parent.name for record in read_and_reopen(file).records] == ["val2017"] * 2


def test_coco_without_captions_is_rejected(dataset_directory):
    path = dataset_directory.write_text("boxes.json", json.dumps({"images": [], "annotations": [{"image_id": 1}]}))
    with pytest.raises(InputError, match=r"COCO.*caption"):
        read_and_reopen(path)


def test_imagefolder_with_splits(dataset_directory):
    dataset_directory.write_image("train/cats/1.png")
    dataset_directory.write_image("validation/1.png")
    dataset_directory.write_image("test/1.png")
    dataset_directory.write_manifest([{"file_name": "cats/1.png", "text": "a cat", "label": 3}], "train/metadata.jsonl")
    dataset_directory.write_text("validation/metadata.csv", "file_name,text\n1.png,a dog\n,\n")
    dataset_directory.write_manifest([{"file_name": "1.png", "text": "a bird"}], "test/metadata.jsonl")
    records = read_dataset(dataset_directory.path, DataConfig(hash_path_ids=False)).records
    assert [(record.id, record.text, record.labels, record.split) for record in records] == [
        ("test/1.png", "a bird", (), "test"),
        ("train/cats/1.png", "a cat", ("3",), "train"),
        ("validation/1.png", "a dog", (), "val"),
    ]


def test_flat_imagefolder(dataset_directory):
    dataset_directory.write_text("metadata.csv", f"file_name,caption\n{dataset_directory.write_image('a.png')},a cat\n")
    (record,) = read_and_reopen(dataset_directory.path).records
    assert (record.id, record.text) == ("image-" + hashlib.sha256(b"a.png").hexdigest()[:16], "a cat")


def test_a_directory_needs_exactly_one_manifest(dataset_directory):
    with pytest.raises(InputError, match="does not exist or is empty"):
        read_and_reopen(dataset_directory.path / "nowhere")
    dataset_directory.write_text("exams_2025.csv", "")
    dataset_directory.write_text("exams_2026.csv", "")
    with pytest.raises(InputError, match=r"Give the file itself: exams_2025\.csv, exams_2026\.csv"):
        read_and_reopen(dataset_directory.path)
    dataset_directory.write_text("manifest.csv", "")
    dataset_directory.write_text("manifest.xlsx", "")
    with pytest.raises(InputError, match=r"manifest\.csv and manifest\.xlsx"):
        read_and_reopen(dataset_directory.path)


def test_an_aliased_id_column_takes_precedence_over_file_name(dataset_directory):
    first = dataset_directory.write_image("Doe_1.png")
    second = dataset_directory.write_image("Doe_2.png")
    table = dataset_directory.write_text(
        "exams.csv", f"exam_id,PatientID,file_name,report\n7,P1,{first},a cyst\n7,P1,{second},a cyst\n"
    )
    (record,) = read_dataset(table, DataConfig()).records
    assert (record.id, record.group, len(record.images)) == ("7", "P1", 2)


CAPTIONS = {
    "1.jpg": ['"Stop" is on a sign , in red .', "A sign ."],
    "2.jpg": ["A dog .", "A dog ."],
    "3.jpg": ["A cat .", "A pet ."],
}
CAPTION_ROWS = [(name, number, text) for name, texts in CAPTIONS.items() for number, text in enumerate(texts)]
CAPTION_FRAME = pd.DataFrame(CAPTION_ROWS, columns=["image", "number", "caption"]).drop(columns="number")
KARPATHY_IMAGES = [
    {"filename": name, "imgid": 0, "sentences": [{"raw": text, "tokens": []} for text in texts]}
    for name, texts in CAPTIONS.items()
]
CAPTION_FILES = {
    "results.csv": "image_name| comment_number| comment\n"
    + "".join(f"{name}| {number}| {text}\n" for name, number, text in CAPTION_ROWS[::-1]),
    "results_20130124.token": "".join(f"{name}#{number}\t{text}\n" for name, number, text in CAPTION_ROWS),
    "captions.txt": CAPTION_FRAME.to_csv(index=False),
    "pairs.csv": CAPTION_FRAME.set_axis(["Path", "text"], axis=1).to_csv(index=False),
    "pairs.jsonl": "\n".join(
        json.dumps({"image": name, "caption": texts} | ({"image_id": name} if name == "1.jpg" else {}))
        for name, texts in CAPTIONS.items()
    ),
    "annotations/captions.json": json.dumps(CAPTIONS),
    "dataset_flickr30k.json": json.dumps({"images": KARPATHY_IMAGES, "dataset": "flickr30k"}),
}


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_caption_files_give_a_record_per_image(dataset_directory, name):
    for image in CAPTIONS:
        dataset_directory.write_image(f"flickr30k_images/{image}")
    path = dataset_directory.write_text(name, CAPTION_FILES[name])
    dataset_directory.write_text("readme.txt", "Images and captions.")
    for source in path, dataset_directory.path:
        records = read_dataset(source, DataConfig(hash_path_ids=False)).records
        assert {record.id: record.text.split("\n") for record in records} == CAPTIONS


def test_images_in_two_directories_are_ambiguous(dataset_directory):
    dataset_directory.write_image("images_small/1.jpg")
    dataset_directory.write_image("images_large/1.jpg")
    with pytest.raises(InputError, match=r"images_large and in .*images_small.*data\.image_root"):
        read_and_reopen(dataset_directory.write_text("m.csv", "image,text\n1.jpg,a\n"))


def test_flickr8k_split_lists(dataset_directory):
    for image in CAPTIONS:
        dataset_directory.write_image(f"Flicker8k_Dataset/{image}")
    dataset_directory.write_text("Flickr8k_text/Flickr8k.token.txt", CAPTION_FILES["results_20130124.token"])
    dataset_directory.write_text("Flickr8k_text/Flickr_8k.devImages.txt", "1.jpg\n")
    dataset_directory.write_text("Flickr8k_text/Flickr_8k.testImages.txt", "3.jpg\n")
    records = read_and_reopen(dataset_directory.path).records
    assert {Path(record.images[0].location).name: record.split for record in records} == {
        "1.jpg": "val",
        "3.jpg": "test",
    }


def test_karpathy_coco_splits(dataset_directory):
    images = [
        image | {"cocoid": number, "filepath": "val2014", "split": split}
        for number, (image, split) in enumerate(zip(KARPATHY_IMAGES, ["restval", "val", "test"], strict=True))
    ]
    for image in CAPTIONS:
        dataset_directory.write_image(f"val2014/{image}")
    records = read_and_reopen(dataset_directory.write_text("d.json", json.dumps({"images": images}))).records
    assert [(record.id, record.split) for record in records] == [("0", "train"), ("1", "val"), ("2", "test")]


def test_r2gen_annotations(dataset_directory):
    annotation = {
        split: [{"id": number, "subject_id": number, "report": "Clear.", "image_path": [f"{number}/0.png", "a.png"]}]
        for number, split in enumerate(["train", "val", "test"])
    }
    for path in "0/0.png", "1/0.png", "2/0.png", "a.png":
        dataset_directory.write_image(f"images/{path}")
    dataset_directory.write_text("annotation.json", json.dumps(annotation))
    records = read_and_reopen(dataset_directory.path).records
    assert [(record.group, record.split, len(record.images)) for record in records] == [
        ("0", "train", 2),
        ("1", "val", 2),
        ("2", "test", 2),
    ]


def test_a_table_and_an_image_directory_per_split(dataset_directory):
    for split in "train", "valid", "test":
        dataset_directory.write_image(f"{split}_images/1.jpg")
        dataset_directory.write_text(f"{split}_captions.csv", f"name,Caption\n1.jpg,{split}\n")
        dataset_directory.write_text(f"{split}_concepts.csv", "name,CUIs\n1.jpg,C1\n")
    records = read_and_reopen(dataset_directory.path).records
    assert {(record.text, record.split, Path(record.images[0].location).parent.name) for record in records} == {
        ("train", "train", "train_images"),
        ("valid", "val", "valid_images"),
        ("test", "test", "test_images"),
    }


@pytest.fixture
def image_files(dataset_directory):
    paths = [dataset_directory.path / dataset_directory.write_image(f"{number}.png") for number in range(3)]
    contents = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    return contents


def assert_images_are_readable(dataset, expected):
    """Check the images by text, also after the round trip that `reproduce` makes through their locations."""
    assert {record.text: list(map(read_image_bytes, record.images)) for record in dataset.records} == expected
    rows = [serialize_record(record, [image.location for image in record.images]) for record in dataset.records]
    assert read_dataset(pd.DataFrame(rows), DataConfig.for_stored_records("report")).digest == dataset.digest


def test_hugging_face_parquet_shards(dataset_directory, image_files):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    shards = {
        "train-00000-of-00002-3fa2": [(0, "a", 0), (1, "b", 1)],
        "train-00001-of-00002-b1c0": [(1, "c", 1)],
        "test-00000-of-00001-77de": [(2, "d", -1)],
    }
    (dataset_directory.path / "data").mkdir()
    for name, rows in shards.items():
        table = pa.Table.from_pylist(
            [
                {"image": {"bytes": image_files[i], "path": "x.png"}, "filename": "x.png", "caption": text, "label": c}
                for i, text, c in rows
            ],
            metadata={"huggingface": json.dumps({"info": {"features": features}})},
        )
        pq.write_table(table, dataset_directory.path / f"data/{name}.parquet", row_group_size=1)
    dataset = read_and_reopen(dataset_directory.path)
    assert_images_are_readable(dataset, {"a": [image_files[0]], "b\nc": [image_files[1]], "d": [image_files[2]]})
    assert {record.text: record.labels for record in dataset.records} == {"a": ("cat",), "b\nc": ("dog",), "d": ()}
    assert [record.text for record in dataset.get_split("test")] == ["d"]


def test_a_rewritten_parquet_file_is_read_again(dataset_directory, image_files):
    path = dataset_directory.path / "m.parquet"
    pd.DataFrame({"scans": [image_files[:2]], "text": "a"}).to_parquet(path)
    old_dataset = read_and_reopen(path)
    assert_images_are_readable(old_dataset, {"a": image_files[:2]})
    pd.DataFrame({"scans": [image_files[2:]], "text": "a"}).to_parquet(path)
    assert_images_are_readable(read_and_reopen(path), {"a": image_files[2:]})
    with pytest.raises(InputError, match="was removed"):
        read_image_bytes(old_dataset.records[0].images[1])


def test_partitioned_parquet(dataset_directory):
    images = [dataset_directory.write_image(f"images/{number}.png") for number in range(3)]
    frame = pd.DataFrame({"id": list("abc"), "text": "t", "image": images, "patient": ["007", "a/b c", None]})
    frame["split"] = ["train", "val", "test"]
    frame.to_parquet(dataset_directory.path / "whole.parquet")
    frame.to_parquet(dataset_directory.path / "manifest.parquet", partition_cols=["split", "patient"])
    expected = read_and_reopen(dataset_directory.path / "whole.parquet")
    for source in dataset_directory.path, dataset_directory.path / "manifest.parquet":
        assert read_and_reopen(source).records == expected.records
    (dataset_directory.path / images[0]).unlink()
    with pytest.raises(InputError, match="does not exist") as caught:
        read_and_reopen(dataset_directory.path)
    assert "007" not in caught.value.public


@pytest.mark.parametrize(("suffix", "mode"), [("tar", "w"), ("tar.gz", "w:gz")])
def test_webdataset_shards(dataset_directory, image_files, suffix, mode):
    shards = {
        "train-000": {"./00.10.png": image_files[1], "./00.2.png": image_files[0], "00.txt": b"a", "00.cls": b"3"},
        "test-000": {"00.png": image_files[2], "00.json": b'{"text": "b", "site": "A"}', "._00.png": b"x"},
    }
    for name, members in shards.items():
        (dataset_directory.path / f"{name}.parquet").touch()
        with tarfile.open(dataset_directory.path / f"{name}.{suffix}", mode) as archive:
            for member_name, content in members.items():
                member = tarfile.TarInfo(member_name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    dataset = read_and_reopen(dataset_directory.path)
    assert_images_are_readable(dataset, {"a": image_files[:2], "b": image_files[2:]})
    assert [(record.id, record.labels) for record in dataset.records] == [("test/00", ()), ("train/00", ("3",))]


def test_caption_files_beside_their_images(dataset_directory):
    for split in "train", "val", "test":
        dataset_directory.write_image(f"{split}/_scan 1.2.png")
        dataset_directory.write_text(f"{split}/_scan 1.2.txt", f"{split}\r\n")
    records = read_and_reopen(dataset_directory.path).records
    assert {record.text: record.split for record in records} == {"train": "train", "val": "val", "test": "test"}


@pytest.mark.parametrize(("disk_form", "manifest_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_file_names_match_across_unicode_normal_forms(dataset_directory, disk_form, manifest_form):
    path = dataset_directory.write_image(unicodedata.normalize(disk_form, "été/갑상선 café.png"))
    manifests = [
        dataset_directory.write_manifest([{"image": unicodedata.normalize(form, path), "text": "t"}], f"{form}.jsonl")
        for form in (disk_form, manifest_form)
    ]
    assert read_and_reopen(manifests[0]).records == read_and_reopen(manifests[1]).records
