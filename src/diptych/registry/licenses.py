"""The licenses that the publishers of the pretrained encoders declare in their model cards."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from diptych.registry.model_version import ModelVersion
from diptych.utils.documents import DocumentFormat

_LICENSES_FORMAT = DocumentFormat("licenses.json")
_EVIDENCE_DIRECTORY = "evidence"
_MODEL_CARD_FILE = "README.md"
_HUB_TIMEOUT_SECONDS = 5
# The presets' encoders, which need no request to the hub.
_PRESET_LICENSES = {
    "google-bert/bert-base-multilingual-cased": "apache-2.0",
    "google/siglip2-base-patch16-224": "apache-2.0",
    "timm/resnet18.a1_in1k": "apache-2.0",
    "timm/resnet50.a1_in1k": "apache-2.0",
}


def write_licenses(version_directory: Path, pins: dict[str, dict[str, Any]]) -> None:
    """Store the license of each pinned encoder in a new version, so that an audit needs no access to the hub."""
    licenses = {role: _find_license(pin) for role, pin in pins.items()}
    _LICENSES_FORMAT.write(version_directory / _EVIDENCE_DIRECTORY, {"licenses": licenses})


def read_licenses(version: ModelVersion) -> dict[str, str | None]:
    """Return the license of each of a version's encoders by role, or None where it is unknown."""
    path = f"{_EVIDENCE_DIRECTORY}/{_LICENSES_FORMAT.file_name}"
    if path in version.checksums:
        return _LICENSES_FORMAT.parse(version.fetch_file(path).read_bytes())["licenses"]
    return {role: _PRESET_LICENSES.get(pin["source"]) for role, pin in version.retrieval_metadata.encoder_pins.items()}


def _find_license(pin: dict[str, Any]) -> str | None:
    if pin["source"] in _PRESET_LICENSES:
        return _PRESET_LICENSES[pin["source"]]
    from huggingface_hub.repocard import metadata_load

    with suppress(Exception):  # A missing, unreachable or malformed model card must not fail a registration.
        card = metadata_load(_locate_model_card(pin)) or {}
        declared = card.get("license_name") or card["license"]
        return " AND ".join(declared) if isinstance(declared, list) else str(declared) if declared else None
    return None


def _locate_model_card(pin: dict[str, Any]) -> Path:
    from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache

    source = pin["source"]
    local_directory = Path(os.environ.get("DIPTYCH_ENCODERS", ""), source)
    if Path(source).is_absolute() or local_directory.is_dir():
        return local_directory / _MODEL_CARD_FILE
    if not isinstance(try_to_load_from_cache(source, _MODEL_CARD_FILE, revision=pin["revision"]), str):
        get_session().head(constants.ENDPOINT, timeout=_HUB_TIMEOUT_SECONDS)  # A download retries for minutes.
    return Path(hf_hub_download(source, _MODEL_CARD_FILE, revision=pin["revision"]))
