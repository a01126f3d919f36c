import hashlib
import os

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support.dicom_files import RAMP, encode_dicom

from diptych.config.data import DataConfig
from diptych.data.images.decoding import decode_image, load_image, reference_image_file
from diptych.data.images.near_duplicates import compute_signature
from diptych.data.images.scanning import load_signatures
from diptych.data.readers.loader import parse_dataset, read_dataset
from diptych.errors import DiptychError, InputError


@pytest.fixture
def bucket(dataset_directory, monkeypatch):
    """A dataset in fsspec's memory store, which is made to list ETags and to count downloads."""
    store = MemoryFileSystem()
    ls = MemoryFileSystem.ls
    cat_file = MemoryFileSystem.cat_file
    dataset_directory.write_manifest(dataset_directory.generate_reports(10))
    store.put(f"{dataset_directory.path}/", "/bucket", recursive=True)
    store.downloads = []
    store.on_download = lambda path: None

    def list_with_etags(self, path, detail=True):
        listing = ls(self, path, detail)
        for entry in listing if detail else ():
            if entry["type"] == "file":
                entry["ETag"] = f'"{hashlib.md5(cat_file(self, entry["name"])).hexdigest()}"'
        return listing

    def download_file(self, path):
        if path.endswith(".png"):
            store.downloads.append(path)
            store.on_download(path)
        return cat_file(self, path)

    monkeypatch.setattr(MemoryFileSystem, "ls", list_with_etags)
    monkeypatch.setattr(MemoryFileSystem, "cat_file", download_file)
    yield store
    store.rm("/bucket", recursive=True)


def read_source(source="memory://bucket", **settings):
    return read_dataset(source, DataConfig(**settings))


def test_object_storage_gives_the_same_dataset_and_records_versions(bucket, dataset_directory):
    dataset = read_source()
    assert (dataset.digest, dataset.source) == (
        read_source(dataset_directory.path).digest,
        "memory://bucket/manifest.jsonl",
    )
    etag = hashlib.md5((dataset_directory.path / "images/0.png").read_bytes()).hexdigest()
    assert dataset.versions["memory://bucket/images/0.png"] == etag
    assert load_image(dataset.records[0].images[0]).size == (64, 64)


@pytest.mark.parametrize("remote_cache", [False, True])
def test_only_a_changed_object_is_downloaded_again(bucket, dataset_directory, monkeypatch, remote_cache):
    if remote_cache:
        monkeypatch.setenv("DIPTYCH_CACHE", "memory://bucket/cache")
    before = parse_dataset("memory://bucket", DataConfig()).scan.hashes
    bucket.put_file(dataset_directory.path / dataset_directory.write_image("new.png"), "/bucket/images/3.png")
    bucket.downloads.clear()
    after = parse_dataset("memory://bucket", DataConfig()).scan.hashes
    assert bucket.downloads == ["/bucket/images/3.png"]
    assert [location for location in before if before[location] != after[location]] == ["memory://bucket/images/3.png"]


def test_an_object_replaced_while_it_is_read_is_not_cached(bucket, dataset_directory):
    original = (dataset_directory.path / "images/3.png").read_bytes()
    bucket.on_download = lambda path: path.endswith("3.png") and bucket.pipe_file(path, b"replaced")
    with pytest.raises(InputError, match=r"3\.png changed while it was read"):
        read_source()
    bucket.on_download = lambda path: None
    bucket.pipe_file("/bucket/images/3.png", original)
    assert read_source().digest == read_source(dataset_directory.path).digest


def test_a_storage_error_is_raised_and_skips_no_record(bucket):
    def raise_connection_error(path):
        raise ConnectionError("reset by peer")

    bucket.on_download = raise_connection_error
    with pytest.raises(DiptychError, match="reset by peer") as caught:
        read_source(on_bad_record="skip", max_skipped_fraction=1)
    assert caught.value.exit_code == 1


def test_a_remote_manifest_cannot_name_files_on_disk(bucket, dataset_directory):
    bucket.pipe_file("/bucket/m.csv", f"id,images\n1,{dataset_directory.path}/images/0.png\n".encode())
    with pytest.raises(InputError, match="a file on disk, though the manifest is in object storage"):
        read_source("memory://bucket/m.csv")


def test_no_image_is_downloaded_without_hash_images(bucket):
    assert len(read_dataset("memory://bucket", DataConfig(), hash_images=False).records) == 10
    assert bucket.downloads == []


def test_changed_content_is_detected_with_the_same_size_and_mtime(dataset_directory):
    path = dataset_directory.path / dataset_directory.write_image("a.bmp")
    manifest = dataset_directory.write_manifest([{"id": 1, "images": ["a.bmp"]}])
    status = path.stat()
    before = read_source(manifest).digest
    dataset_directory.write_image("a.bmp")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and read_source(manifest).digest != before


def test_a_cache_that_cannot_be_written_does_not_stop_reading(dataset_directory, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory should be")
    assert (
        len(
            parse_dataset(
                dataset_directory.write_manifest(dataset_directory.generate_reports(3)), DataConfig()
            ).scan.signatures
        )
        == 3
    )


def test_signatures_follow_the_decoder_version(dataset_directory, tmp_path):
    (tmp_path / "scan.dcm").write_bytes(encode_dicom(RAMP, PresentationLUTShape="INVERSE"))
    scan = reference_image_file(tmp_path / "scan.dcm")
    photo = reference_image_file(dataset_directory.path / dataset_directory.write_image("photo.png"))
    current = load_signatures([scan, photo])
    version_1 = load_signatures([scan, photo], decoder_version=1)
    assert current[scan.sha256] == compute_signature(decode_image(encode_dicom(255 - RAMP)))
    assert version_1 == {
        scan.sha256: compute_signature(decode_image(encode_dicom(RAMP))),
        photo.sha256: current[photo.sha256],
    }


def test_a_cine_loop_with_a_blank_middle_frame_is_not_blank(tmp_path):
    (tmp_path / "loop.dcm").write_bytes(encode_dicom(np.stack([RAMP, RAMP * 0, RAMP * 0])))
    loop = reference_image_file(tmp_path / "loop.dcm")
    assert load_signatures([loop]) == {loop.sha256: compute_signature(decode_image(encode_dicom(RAMP)))}
