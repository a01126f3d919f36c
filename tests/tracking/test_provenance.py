import pytest

from diptych.tracking import provenance


@pytest.mark.parametrize(
    ("file", "invalidates_cache"),
    [
        ("models/losses.py", True),
        ("errors.py", True),
        ("new_package/module.py", True),
        ("tracking/client.py", False),
        ("server/app.py", False),
        ("cli/x.py", False),
    ],
)
def test_code_above_the_training_layer_does_not_invalidate_the_step_cache(monkeypatch, file, invalidates_cache):
    original_digest = provenance.compute_training_code_digest()
    sources = provenance._hash_source_files()
    monkeypatch.setattr(provenance, "_hash_source_files", lambda: sources | {file: "changed"})
    assert (provenance.compute_training_code_digest.__wrapped__() != original_digest) == invalidates_cache


def test_cpu_and_cuda_builds_of_one_version_have_the_same_training_code_digest(monkeypatch):
    def compute_digest(torch_version):
        monkeypatch.setattr(provenance, "_list_installed_packages", lambda: {"torch": torch_version})
        return provenance.compute_training_code_digest.__wrapped__()

    assert compute_digest("2.14.1+cpu") == compute_digest("2.14.1+cu126") != compute_digest("2.14.2+cpu")
