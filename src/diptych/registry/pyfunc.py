"""Versions as plain MLflow models, which contain no code or pickle.

Every stored MLmodel file names this module as its loader and is checksummed, so the module must never move.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow import MlflowException

from diptych.errors import InputError, IntegrityError
from diptych.registry import signing
from diptych.registry.aliases import read_state_and_alias, warn_on_alias_drift
from diptych.registry.input_example import write_input_example
from diptych.registry.loading import build_retriever
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import CHECKSUMS_PATH, SIGNATURE_PATH, ModelVersion
from diptych.registry.purge_log import PurgeChanges
from diptych.registry.resolution import list_storage_locations, open_parents, warn_if_retired
from diptych.registry.version_metadata import VersionMetadata
from diptych.retrieval.queries import decode_base64_images
from diptych.tracking import sqlite_store
from diptych.tracking.client import is_embedded
from diptych.utils.files import hash_file
from diptych.utils.paths import get_home_directory

if TYPE_CHECKING:
    import pandas as pd
    from mlflow.models import ModelSignature

    from diptych.retrieval.results import SearchResult
    from diptych.retrieval.retriever import Retriever

logger = logging.getLogger(__name__)

# Diptych itself is omitted: an installer would resolve it on a public index, where anyone could own that name.
_REQUIREMENTS = ("mlflow", "numpy", "safetensors", "timm", "torch", "torch-geometric", "torchvision", "transformers")


def write_mlmodel(directory: Path, metadata: VersionMetadata) -> None:
    """Write MLmodel and requirements.txt into a version's directory."""
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    signature = _build_classifier_signature() if metadata.kind == "classifier" else _build_search_signature()
    model = Model(run_id=metadata.run_id, signature=signature)
    add_to_model(model, loader_module=__name__)
    write_input_example(model, directory, metadata.kind)
    model.save(str(directory / "MLmodel"))
    packages = metadata.code["packages"]
    pins = (f"{name}=={packages[name].partition('+')[0]}\n" for name in _REQUIREMENTS if name in packages)
    (directory / "requirements.txt").write_text("".join(pins))


class SearchModel:
    """The pyfunc interface of a retrieval model."""

    def __init__(self, retriever: "Retriever") -> None:
        self.retriever = retriever

    def predict(self, frame: "pd.DataFrame") -> "list[SearchResult]":
        """Search for each value of the column `query`. Content is omitted: MLflow's server has no authentication."""
        with _translate_input_errors():
            return self.retriever.search_batch(map(_build_search_arguments, frame["query"]), content=False)


class ClassifierModel:
    """The pyfunc interface of an image classifier."""

    def __init__(self, model_directory: Path) -> None:
        from diptych.retrieval.embedder import ImageClassifier

        self.classifier = ImageClassifier(model_directory)

    def predict(self, frame: "pd.DataFrame") -> list[dict[str, dict[str, float]]]:
        """Return the class probabilities of each base64 value of the column `image`."""
        from diptych.data.images.decoding import reference_image_bytes

        with _translate_input_errors():
            images = [reference_image_bytes(content) for content in decode_base64_images(frame["image"])]
            return [{"probabilities": probabilities} for probabilities in self.classifier.classify(images)]


def _load_pyfunc(path: str) -> SearchModel | ClassifierModel:
    """MLflow's entry point. It passes only a directory, so the registry comes from the environment."""
    version = _open_unregistered_version(Path(path))
    state = ModelState.read(version.name) if _has_registry() else None
    if state and state.versions:
        version = _match_registered_version(version, state)
    elif version.metadata.kind != "classifier" and version.retrieval_metadata.is_appended:
        raise InputError(
            f"{path} is an appended version, whose weights are stored with its parents. Point MLFLOW_TRACKING_URI or "
            "DIPTYCH_HOME at its registry, or run `diptych reindex` without --append for a self-contained version."
        )
    elif signing.is_signature_required() and not _is_signed(version.root):
        raise IntegrityError(f"{path} is not signed with the team's key, and no signed log records it.")
    else:
        version = replace(version, purge_changes=PurgeChanges.from_directory(version.root, version.digest))
    if state:
        _check_storage_location(version)
    if version.metadata.kind == "classifier":
        return ClassifierModel(version.download_and_verify() / "model")
    if state:
        return SearchModel(build_retriever(version))
    logger.warning(
        "the registry of %s is not configured, so searches include records that were withdrawn after its creation. "
        "Set MLFLOW_TRACKING_URI or DIPTYCH_HOME.",
        version,
    )
    return SearchModel(build_retriever(version, get_excluded_ids=set))


def _open_unregistered_version(root: Path) -> ModelVersion:
    """Open the version in `root`, with the name and digest read from its files. Neither is authenticated yet."""
    try:
        version = ModelVersion(str(root), None, hash_file(root / CHECKSUMS_PATH), root)
        return replace(version, name=version.metadata.name)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise IntegrityError(
            f"{root} does not match its registered checksums: {CHECKSUMS_PATH} is missing or damaged."
        ) from None


def _match_registered_version(version: ModelVersion, state: ModelState) -> ModelVersion:
    """Return `version` with the number and the purge changes that the log has for its digest."""
    numbers_by_digest = {event.digest: number for number, event in state.versions.items()}
    if version.digest not in numbers_by_digest:
        raise IntegrityError(
            f"{version.root} does not match its registered checksums: they are not in the log of {version}. If it is "
            "a copy from another registry, point MLFLOW_TRACKING_URI at that one."
        )
    number = numbers_by_digest[version.digest]
    warn_on_alias_drift(*read_state_and_alias(state))
    warn_if_retired(state, number)
    purge_changes = PurgeChanges.from_log(state.log, version.digest)
    return replace(
        version, number=number, purge_changes=purge_changes, open_parents=partial(open_parents, state, number)
    )


def _check_storage_location(version: ModelVersion) -> None:
    """Raise IntegrityError if an intact version is in another version's directory, as after a faulty restore."""
    uri = version.root.resolve().as_uri()
    for name, locations in list_storage_locations().items():
        for number, location in locations.items():
            if location == uri and (name, number) != (version.name, version.number):
                raise IntegrityError(
                    f"{name}/{number} does not match its registered checksums: its directory contains {version}."
                )


def _has_registry() -> bool:
    return not is_embedded() or sqlite_store.has_database(get_home_directory())


def _is_signed(root: Path) -> bool:
    signature_path = root / SIGNATURE_PATH
    signature = signature_path.read_text(errors="replace") if signature_path.is_file() else None
    return signing.is_signature_valid((root / CHECKSUMS_PATH).read_bytes(), signature)


def _build_search_arguments(query: dict[str, Any]) -> dict[str, Any]:
    # MLflow passes NumPy arrays and scalars, and None for a field that only other rows have.
    arguments = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in query.items()}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if "steps" in arguments:
        if "text" in arguments:
            raise InputError("A query has `text` or `steps`, and this one has both.")
        arguments["text"] = arguments.pop("steps")
    if "images" in arguments:
        arguments["images"] = decode_base64_images(arguments["images"])
    return arguments


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    """Convert InputError to MlflowException, the only type whose message MLflow's scoring server returns."""
    try:
        yield
    except InputError as error:
        raise MlflowException.invalid_parameter_value(str(error)) from error


def _build_search_signature() -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, Map, Object, Property, Schema

    field_types = {
        "text": "string",
        "steps": Array("string"),
        "title": "string",
        "images": Array("string"),
        "k": "long",
        "labels": Array("string"),
        "max_distance": "double",
        "explain": "boolean",
        "where": Array("string"),
        "target": "string",
        "id": "string",
        "offset": "long",
    }
    # MLflow silently drops an unknown column or param, but rejects an unknown property. So there is one column.
    query = Object([Property(name, dtype, required=False) for name, dtype in field_types.items()])
    outputs = [ColSpec("string", "name"), ColSpec("long", "version"), ColSpec(Array(Map(AnyType())), "results")]
    return ModelSignature(Schema([ColSpec(query, "query")]), Schema(outputs))


def _build_classifier_signature() -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, Map, Schema

    return ModelSignature(Schema([ColSpec("string", "image")]), Schema([ColSpec(Map("double"), "probabilities")]))
