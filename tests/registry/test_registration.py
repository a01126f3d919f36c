import pytest

import diptych
from diptych.errors import IntegrityError
from diptych.registry.registration import get_classifier_name, register_classifier, register_version
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import validate_model_name


def test_a_version_contains_no_pickle_code_text_or_plaintext_group(registry):
    group = registry.get_first_row("train")["group"]
    diptych.withdraw(group, reason=f"requested by {group}")
    suffixes = {path.suffix for path in resolve_version("scans/1").download_and_verify().rglob("*") if path.is_file()}
    assert not suffixes & {".pkl", ".pt", ".pth", ".py", ".bin"}
    files = [registry.home / "mlflow.db", *(registry.home / "artifacts").rglob("*")]
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert registry.rows[0]["id"].encode() in stored
    assert not [row[field] for row in registry.rows for field in ("text", "group") if row[field].encode() in stored]


def test_long_model_names_with_a_common_prefix_get_different_classifiers():
    names = ["n" * 89, "n" * 89 + "a", "n" * 89 + "b", "n" * 100]
    classifier_names = {validate_model_name(get_classifier_name(name)) for name in names}
    assert len(classifier_names) == len(names)
    assert "n" * 89 + "-classifier" in classifier_names


def test_bundled_encoders_are_part_of_the_version(registry):
    register_version("scans", **registry.build_register_kwargs(**{"lineage.bundle_encoders": True}))
    assert diptych.load("scans/2").search(images=[registry.data / registry.rows[0]["images"][0]])["results"]
    (resolve_version("scans/2").encoders_directory / "resnet" / "model.safetensors").write_bytes(b"")
    with pytest.raises(IntegrityError, match=r"encoders/resnet/model\.safetensors was changed"):
        diptych.load("scans/2")


def test_registering_again_replaces_a_corrupted_classifier(registry):
    arguments = registry.build_register_kwargs()
    next((resolve_version("scans-classifier/1").download_and_verify() / "model").glob("*.safetensors")).unlink()
    assert not diptych.verify("scans/1")["ok"]
    classifier = arguments["outputs"]["classifier"]
    register_classifier("scans", classifier.directory, classifier.run_id)
    assert register_version("scans", **arguments)["version"] == 2
    assert diptych.verify("scans/2")["problems"] == []
