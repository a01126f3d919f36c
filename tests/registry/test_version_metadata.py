import json

import pytest

from diptych.config.migrations import CONFIG_FORMAT_VERSION
from diptych.errors import InputError
from diptych.registry.resolution import resolve_version
from diptych.registry.version_metadata import parse_version_metadata


@pytest.fixture
def document(registry):
    return json.loads(resolve_version("scans/1").fetch_file("version.json").read_bytes())


def test_the_current_format_round_trips(document):
    metadata = parse_version_metadata(json.dumps(document))
    assert {"format": document["format"], **metadata.model_dump(mode="json")} == document
    assert metadata.data.config.hash_path_ids


def test_format_1_migration_adds_missing_fields_and_settings(document):
    for key in "config_format", "indexed_data", "pipeline_run":
        del document[key]
    del document["config"]["data"]["hash_path_ids"]
    del document["data"]["settings"]["hash_path_ids"]
    metadata = parse_version_metadata(json.dumps(document | {"format": 1}))
    assert metadata.pipeline_run is None
    assert metadata.indexed_data == metadata.data
    assert metadata.config["data"]["hash_path_ids"] is metadata.data.config.hash_path_ids is False
    assert metadata.config_format == CONFIG_FORMAT_VERSION


@pytest.mark.parametrize("key", ["format", "config_format"])
def test_a_later_format_requires_an_upgrade(document, key):
    with pytest.raises(InputError, match="Upgrade Diptych"):
        parse_version_metadata(json.dumps(document | {key: document[key] + 1}))


def test_a_classifier_has_no_retrieval_metadata(registry):
    version = resolve_version("scans-classifier/1")
    assert version.metadata.kind == "classifier"
    with pytest.raises(InputError, match="is a classifier"):
        _ = version.retrieval_metadata
