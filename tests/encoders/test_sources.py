import re
import shutil
import socket

import huggingface_hub
import pytest
from huggingface_hub._local_folder import write_download_metadata
from huggingface_hub.utils.sha import git_hash

from diptych.config.loading import resolve_config
from diptych.encoders import sources
from diptych.encoders.sources import resolve_checkpoint, resolve_pinned_checkpoint, use_bundled_encoders
from diptych.errors import DiptychError, InputError
from diptych.utils.files import hash_file

COMMIT = "a" * 40


@pytest.fixture
def directory(tiny_config, tmp_path, monkeypatch):
    """The checkpoint `team/resnet` in DIPTYCH_ENCODERS."""
    monkeypatch.setenv("DIPTYCH_ENCODERS", str(tmp_path))
    return shutil.copytree(tiny_config.encoders.resnet, tmp_path / "team/resnet")


def write_metadata(directory):
    write_download_metadata(directory, "config.json", COMMIT, git_hash((directory / "config.json").read_bytes()))
    write_download_metadata(directory, "model.safetensors", COMMIT, hash_file(directory / "model.safetensors"))


def test_unverified_commit_is_not_recorded(directory, capsys):
    assert resolve_checkpoint("resnet", f"team/resnet@{COMMIT}").pin["revision"] is None
    assert "records only the files' SHA-256" in capsys.readouterr().err


def test_downloaded_commit_is_recorded_until_file_changes(directory):
    write_metadata(directory)
    for name in "team/resnet", "team/resnet@main", f"team/resnet@{COMMIT[:8]}":
        assert resolve_checkpoint("resnet", name).revision == COMMIT
    (directory / "config.json").write_text("{}")
    assert resolve_checkpoint("resnet", f"team/resnet@{COMMIT}").revision is None


def test_commit_mismatch_is_rejected(directory):
    write_metadata(directory)
    with pytest.raises(InputError, match=f"holds commit {COMMIT}"):
        resolve_checkpoint("resnet", f"team/resnet@{'b' * 40}")


def test_pinned_commit_applies_only_to_pinned_files(directory, tmp_path):
    pin = resolve_checkpoint("resnet", "team/resnet").pin | {"revision": COMMIT}
    assert resolve_pinned_checkpoint("resnet", pin).pin == pin
    with use_bundled_encoders({"resnet": pin}, tmp_path / "no-bundle"):
        assert resolve_checkpoint("resnet", f"team/resnet@{COMMIT}").pin == pin
        (directory / "config.json").write_text("{}")
        assert resolve_checkpoint("resnet", f"team/resnet@{COMMIT}").revision is None


def test_unreachable_hub_error_names_remedy(monkeypatch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        _, port = non_listening_socket.getsockname()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{port}")
        with pytest.raises(DiptychError, match=r"nobody/nothing.*HF_ENDPOINT"):
            resolve_checkpoint("resnet", "nobody/nothing")


def test_mirror_directory_replaces_hub(checkpoints, tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/resnet").symlink_to(checkpoints["resnet"].directory)
    monkeypatch.setenv("DIPTYCH_ENCODERS", str(tmp_path))
    assert resolve_checkpoint("resnet", "team/resnet").files == checkpoints["resnet"].files
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        resolve_checkpoint("siglip", "team/resnet")


def test_pin_of_unregistered_encoder_is_rejected(checkpoints):
    with pytest.raises(InputError, match=r"'dino'.*Upgrade Diptych"):
        resolve_pinned_checkpoint("dino", checkpoints["resnet"].pin)


@pytest.mark.parametrize("preset", ["default", "small", "classic", "tuned"])
def test_every_preset_downloads_a_fixed_commit(preset, checkpoints, monkeypatch):
    revisions = []

    def download_from_hub(role, repository, revision, file_names):
        revisions.append(revision)
        return checkpoints[role].directory

    monkeypatch.delenv("DIPTYCH_ENCODERS", raising=False)
    monkeypatch.setattr(sources, "_download_from_hub", download_from_hub)
    sources.resolve_checkpoints(resolve_config(preset=preset), "procedure")
    assert revisions
    assert all(re.fullmatch("[0-9a-f]{40}", revision) for revision in revisions)
    sources.resolve_checkpoint("resnet", "timm/resnet50.a1_in1k@main")
    assert revisions[-1] == "main"
