"""Locate the files of pretrained checkpoints, and pin them by commit and SHA-256."""

import functools
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from diptych.config import Config
from diptych.data.records import Kind
from diptych.encoders.commits import find_verified_commit
from diptych.encoders.specs import ENCODER_SPECS, list_required_files
from diptych.errors import DiptychError, InputError, IntegrityError
from diptych.utils.files import hash_file, hash_json, write_atomically
from diptych.utils.paths import get_local_cache_directory

logger = logging.getLogger(__name__)

Pin = dict[str, Any]
"""What a model version records of a checkpoint: `source`, `revision` and the SHA-256 of its `files`."""

DEFAULT_COMMITS = {
    "google-bert/bert-base-multilingual-cased": "3f076fdb1ab68d5b2880cb87a0886f315b8146f8",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
"""The commit to download for each preset's encoder, unless the config names one. A pod has an empty hub cache, so it
would otherwise follow the hub's main branch."""

_HUB_CONNECT_TIMEOUT_SECONDS = 5
# Both are filled only within `use_bundled_encoders`.
_bundled_directories: dict[str, Path] = {}
_bundled_pins: list[Pin] = []


@dataclass(frozen=True)
class PretrainedCheckpoint:
    """The local files of a pretrained model.

    Args:
        name: A hub id or an absolute path.
        revision: The hub commit, if it is known.
        directory: The directory that holds the files.
        files: The SHA-256 of each file, by name.
        overlay: A safetensors file of fine-tuned weights that replace some of the checkpoint's.
    """

    name: str
    revision: str | None
    directory: Path
    files: dict[str, str]
    overlay: Path | None = None

    @property
    def pin(self) -> Pin:
        return {"source": self.name, "revision": self.revision, "files": self.files}

    def with_overlay(self, weights_path: Path) -> "PretrainedCheckpoint":
        """Return a copy in which the tensors of `weights_path` take precedence."""
        files = {**self.files, "overlay": _hash_file_cached(weights_path)}
        return replace(self, files=files, overlay=weights_path)

    def read_config(self, file_name: str = "config.json") -> dict[str, Any]:
        """Parse one of the checkpoint's JSON files."""
        return json.loads((self.directory / file_name).read_bytes())


def resolve_checkpoints(config: Config, kind: Kind) -> dict[str, PretrainedCheckpoint]:
    """Return the checkpoint of each enabled encoder by role, downloading any that is missing."""
    if kind == "procedure" and config.procedure.nodes == "siglip" and not config.encoders.siglip:
        raise InputError("procedure.nodes is siglip, but encoders.siglip is null. Set procedure.nodes=words or bert.")
    names = {spec.role: getattr(config.encoders, spec.role) for spec in ENCODER_SPECS if spec.is_enabled(config, kind)}
    return {role: resolve_checkpoint(role, name) for role, name in names.items() if name}


def get_encoder_identity(config: Config, kind: Kind) -> dict[str, Any]:
    """Return what determines the features but is not in `config`, for the step cache key."""
    pins = {role: checkpoint.pin for role, checkpoint in resolve_checkpoints(config, kind).items()}
    return {"encoders": pins, "precision": os.environ.get("DIPTYCH_PRECISION")}


def resolve_checkpoint(role: str, name: str) -> PretrainedCheckpoint:
    """Return the checkpoint that the config value `encoders.ROLE` names, downloading it if necessary.

    Args:
        role: An `EncoderSpec.role`.
        name: A directory, a hub id or `ID@COMMIT`.

    Raises:
        InputError: A required file is missing, or the local files are of another commit.
        DiptychError: The download failed.
    """
    if Path(name).is_dir():
        return _locate_checkpoint(role, str(Path(name).resolve()), None)
    repository, _, revision = name.partition("@")
    checkpoint = _locate_checkpoint(role, repository, revision or None)
    for pin in _bundled_pins:
        if pin["source"] == checkpoint.name and pin["files"] == checkpoint.files:
            return replace(checkpoint, revision=pin["revision"])
    if revision and checkpoint.revision is None:
        _warn_unverified_revision(name, checkpoint.directory)
    elif re.fullmatch("[0-9a-f]{7,40}", revision) and not str(checkpoint.revision).startswith(revision):
        raise InputError(
            f"encoders.{role} specifies commit {revision}, but {checkpoint.directory} holds commit "
            f"{checkpoint.revision}. Download the specified commit to that directory, or change encoders.{role}."
        )
    return checkpoint


def resolve_pinned_checkpoint(role: str, pin: Pin, bundle_directory: Path | None = None) -> PretrainedCheckpoint:
    """Return the exact checkpoint that a model was trained with.

    Args:
        role: An `EncoderSpec.role`.
        pin: The `PretrainedCheckpoint.pin` that the model recorded.
        bundle_directory: The output of `bundle_encoders`, to read instead of the pin's source.

    Raises:
        IntegrityError: A file's SHA-256 differs from the pin's.
    """
    directory = bundle_directory / role if bundle_directory else None
    checkpoint = _locate_checkpoint(role, pin["source"], pin["revision"], directory)
    changed_files = [name for name, digest in pin["files"].items() if checkpoint.files.get(name) != digest]
    if changed_files:
        raise IntegrityError(
            f"{checkpoint.directory}: {', '.join(changed_files)} of the encoder {pin['source']} is not the file that "
            "this model was trained with. Restore it, or delete it so that it is downloaded again."
        )
    return replace(checkpoint, revision=pin["revision"])


def bundle_encoders(pins: dict[str, Pin], output_directory: Path) -> None:
    """Copy each pinned checkpoint to `output_directory/ROLE`, for serving without access to the hub."""
    for role, pin in pins.items():
        checkpoint = resolve_pinned_checkpoint(role, pin)
        (output_directory / role).mkdir(parents=True, exist_ok=True)
        for name in checkpoint.files:
            shutil.copyfile(checkpoint.directory / name, output_directory / role / name)


@contextmanager
def use_bundled_encoders(pins: dict[str, Pin], bundle_directory: Path) -> Iterator[None]:
    """Within the context, resolve each pin's source to its copy in `bundle_directory`, if there is one."""
    for role, pin in pins.items():
        if (bundle_directory / role).is_dir():
            _bundled_directories[pin["source"]] = bundle_directory / role
    _bundled_pins.extend(pins.values())
    try:
        yield
    finally:
        _bundled_directories.clear()
        _bundled_pins.clear()


@functools.cache
def _warn_unverified_revision(name: str, directory: Path) -> None:
    logger.warning(
        "%s has no download metadata that shows it to be %s, so lineage records only the files' SHA-256. "
        "To record the commit, fill the directory with `hf download ID --revision COMMIT --local-dir DIRECTORY`.",
        directory,
        name,
    )


def _locate_checkpoint(
    role: str, name: str, revision: str | None, directory: Path | None = None
) -> PretrainedCheckpoint:
    file_names = list_required_files(role)
    directory = directory or _find_local_directory(name)
    commit = None
    if directory is None:
        directory = _download_from_hub(role, name, revision or DEFAULT_COMMITS.get(name), file_names)
        commit = directory.name
    missing_files = [file_name for file_name in file_names if not (directory / file_name).is_file()]
    if missing_files:
        raise InputError(
            f"The {role} encoder's directory {directory} lacks {', '.join(missing_files)}. Check encoders.{role}."
        )
    digests = {file_name: _hash_file_cached(directory / file_name) for file_name in file_names}
    if commit is None and not Path(name).is_absolute():
        commit = find_verified_commit(directory, digests)
    return PretrainedCheckpoint(name, commit, directory, digests)


def _find_local_directory(name: str) -> Path | None:
    if name in _bundled_directories:
        return _bundled_directories[name]
    mirror_directory = os.environ.get("DIPTYCH_ENCODERS")
    if mirror_directory and (Path(mirror_directory) / name).is_dir():
        return Path(mirror_directory) / name
    return Path(name) if Path(name).is_absolute() else None


def _download_from_hub(role: str, repository: str, revision: str | None, file_names: list[str]) -> Path:
    """Return the snapshot directory in the hub cache, whose name is the commit."""
    from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache

    try:
        # A cached snapshot is never refreshed, so that scheduled runs do not follow the hub's main branch.
        cached_paths = [try_to_load_from_cache(repository, name, revision=revision) for name in file_names]
        if all(isinstance(path, str) for path in cached_paths):
            return Path(str(cached_paths[0])).parent
        # Fail fast: `hf_hub_download` retries an unreachable endpoint for minutes.
        get_session().head(constants.ENDPOINT, timeout=_HUB_CONNECT_TIMEOUT_SECONDS)
        downloaded_paths = [hf_hub_download(repository, name, revision=revision) for name in file_names]
    except Exception as error:
        raise DiptychError(
            f"Could not download the {role} encoder {repository!r} ({type(error).__name__}). Check encoders.{role} "
            "and the network, set HF_ENDPOINT to a mirror, or put the model's files in $DIPTYCH_ENCODERS/"
            f"{repository}."
        ) from error
    return Path(downloaded_paths[-1]).parent


def _hash_file_cached(path: Path) -> str:
    """Return the file's SHA-256, memoized on disk by its `stat`. Unlike mtime, ctime cannot be reset by a writer."""
    stat = path.stat()
    key = hash_json([str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    entry_path = get_local_cache_directory() / "hashes" / key
    if entry_path.exists():
        digest, _, checksum = entry_path.read_text("latin-1").partition(" ")
        if checksum == hash_json([key, digest]):
            return digest
    digest = hash_file(path)
    with write_atomically(entry_path) as temporary_path:
        temporary_path.write_text(f"{digest} {hash_json([key, digest])}")
    return digest
