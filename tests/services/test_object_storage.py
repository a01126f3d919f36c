"""A dataset and the scan cache in real S3."""

import shutil

import pytest

from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.data.validation.validator import validate_dataset

pytestmark = pytest.mark.services


def test_only_changed_objects_are_downloaded_again(bucket, report_data, tmp_path, monkeypatch):
    local_directory = shutil.copytree(report_data, tmp_path / "data")
    data_uri = bucket.upload_dataset(local_directory)
    first_result = validate_dataset(data_uri, DataConfig())
    assert first_result.passed
    assert first_result.dataset.digest == read_dataset(local_directory, DataConfig()).digest
    assert all(map(all, first_result.snapshot.frame["image_versions"]))

    # Change one byte of the JPEG's density field, so that the name and the size stay the same.
    image_path = local_directory / "images/phantom-0003_0.jpg"
    content = image_path.read_bytes()
    image_path.write_bytes(content[:15] + b"\x02" + content[16:])
    bucket.filesystem.put_file(image_path, f"{data_uri}/images/{image_path.name}")
    downloaded_paths = []
    cat_file = bucket.filesystem.cat_file

    def record_download(path):
        downloaded_paths.append(path)
        return cat_file(path)

    monkeypatch.setattr(bucket.filesystem, "cat_file", record_download)
    second_result = validate_dataset(data_uri, DataConfig())
    assert [path.rpartition("/")[2] for path in downloaded_paths if path.endswith(".jpg")] == [image_path.name]
    assert second_result.dataset.digest != first_result.dataset.digest
    assert second_result.dataset.digest == read_dataset(local_directory, DataConfig()).digest
