import pytest
from support import traces

import diptych
from diptych.data.readers.loader import read_dataset
from diptych.registry.resolution import resolve_version
from diptych.retrieval.embedder import Embedder


@pytest.mark.parametrize("kind", ["report", "procedure"])
def test_purged_records_leave_no_trace_in_any_store(kind, empty_home, tmp_path, monkeypatch, tiny_config_file):
    data_directory = tmp_path / "data"
    cache_directory = tmp_path / "cache"
    archive_directory = tmp_path / "archive"
    monkeypatch.setenv("DIPTYCH_CACHE", str(cache_directory))
    group_rows = traces.write_dataset(data_directory, kind)
    traces.check_complete_withdrawal(
        name=kind,
        data_source=data_directory,
        data_directory=data_directory,
        group_rows=group_rows,
        config_file=tiny_config_file,
        archive=str(archive_directory),
        read_stores=lambda: traces.read_directories(empty_home, cache_directory, archive_directory),
    )

    # The other records' features stay cached. Only the model's self-test inputs are encoded again.
    version = resolve_version(kind)
    embedder = Embedder.load(version.download_and_verify() / "model")
    embedder.compute_self_test_outputs("images")
    embedder.compute_self_test_outputs("texts")
    cached_paths = set(cache_directory.glob("features/*/*"))
    retained_records = read_dataset(data_directory, version.config.data).records[len(group_rows) :]
    embedder.embed_images(retained_records)
    embedder.embed_texts(retained_records)
    assert set(cache_directory.glob("features/*/*")) == cached_paths
    assert [usage["version"] for usage in diptych.trace(traces.WITHDRAWN_GROUP)["versions"]] == [1]
