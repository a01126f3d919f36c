"""A purge through a tracking server, with its artifacts, the cache and the archive in S3."""

import pytest
from support import traces

from diptych.tracking.client import get_client

pytestmark = [pytest.mark.services, pytest.mark.slow]


def test_purge_erases_withdrawn_records_from_s3_and_home(bucket, home, tmp_path, monkeypatch, tiny_config_file):
    monkeypatch.setenv("DIPTYCH_CACHE", "s3://team/purge/cache")
    data_directory = tmp_path / "data"
    group_rows = traces.write_dataset(data_directory, "report")

    def read_stores():
        experiment_id = get_client().get_experiment_by_name("purged").experiment_id
        paths = bucket.filesystem.find("team/purge") + bucket.filesystem.find(f"mlflow/{experiment_id}")
        assert any(path.endswith("export/images.parquet") for path in paths)
        return bucket.filesystem.cat(paths) | traces.read_directories(home)

    traces.check_complete_withdrawal(
        name="purged",
        data_source=bucket.upload_dataset(data_directory),
        data_directory=data_directory,
        group_rows=group_rows,
        config_file=tiny_config_file,
        archive="s3://team/purge/archive",
        read_stores=read_stores,
    )
