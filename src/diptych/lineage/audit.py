"""A version's lineage. It is read only from the version's files and the logs, so it survives deletion of the runs."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from diptych.config import Config
from diptych.data.records import ImageRef
from diptych.errors import InputError
from diptych.lineage import verification
from diptych.lineage.audit_events import summarize_events, summarize_withdrawals
from diptych.lineage.diff import compare_versions, diff_dicts
from diptych.lineage.heads import LogHeads
from diptych.registry import signing
from diptych.registry.aliases import CHAMPION_ALIAS, get_aliases
from diptych.registry.data_archive import get_archived_image_location
from diptych.registry.licenses import read_licenses
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version, require_retrieval_version, resolve_version, resolve_version_number
from diptych.registry.version_metadata import DatasetMetadata
from diptych.registry.withdrawals import WithdrawalLog
from diptych.utils.files import hash_json

_METADATA_KEYS = ("kind", "run_id", "code", "config", "data", "classifier", "derived_from", "steps", "metrics")
_VALIDATION_KEYS = ("passed", "images", "labels", "errors", "warnings", "problems")


def audit(
    model: str,
    *,
    against: str | None = None,
    record: str | None = None,
    verify: bool = False,
    skip: Collection[str] = (),
) -> dict[str, Any]:
    """Return a version's lineage: data, encoders, config, code, runs, metrics, gate results, approvals and promotions.

    Args:
        model: NAME (its champion), NAME@alias or NAME/VERSION.
        against: Another version, in the same notation or as a bare number. Adds the differences as `comparison`.
        record: A record id. Adds that record's hashes and the current locations of its images as `record`.
        verify: Add the result of `diptych.verify`, with its time in `at`, as `verification`.
        skip: The parts that this verification skips.

    Raises:
        InputError: `model` or `against` is not a retrieval version, or the version has no such record.
        IntegrityError: The log or a file that the audit reads fails its hash check.
    """
    state, number = resolve_version_number(model)
    version = require_retrieval_version(get_version(state, number))
    withdrawals = WithdrawalLog.read()
    result = {
        "name": version.name,
        "version": number,
        "digest": version.digest,
        **_summarize_registration(state, number),
        **_summarize_metadata(version),
        "validation": _summarize_validation(version),
        **summarize_withdrawals(withdrawals, version),
        "evaluation": version.evaluation,
        "served_metrics": version.served_metrics,
        **summarize_events(state, number),
        "files": version.checksums,
        "head": str(LogHeads(state.log.head, withdrawals.log.head)),
    }
    if against:
        other_model = f"{version.name}/{against}" if against.isdecimal() else against
        result["comparison"] = compare_versions(require_retrieval_version(resolve_version(other_model)), version)
    if record is not None:
        result["record"] = _audit_record(version, record)
    if verify:
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        result["verification"] = {**verification.verify(str(version), skip=skip), "at": timestamp}
    return result


def _summarize_registration(state: ModelState, number: int) -> dict[str, Any]:
    # The event log, not MLflow's alias, is the source of truth for the champion.
    aliases = [CHAMPION_ALIAS] if number == state.champion else []
    aliases += sorted(
        {alias for alias, target in get_aliases(state.name).items() if target == number} - {CHAMPION_ALIAS}
    )
    event = state.versions[number]
    return {
        "aliases": aliases,
        "status": state.get_status(number),
        "registered": {"at": event.timestamp, "by": event.user},
        "signature": _get_signature_status(state),
    }


def _get_signature_status(state: ModelState) -> str:
    if signing.is_signature_required():
        return "checked"
    return "not checked" if state.log.signature else "none"


def _summarize_metadata(version: ModelVersion) -> dict[str, Any]:
    metadata = version.retrieval_metadata
    document = metadata.model_dump(mode="json")
    default_settings = Config().model_dump(mode="json", exclude={"seed", "model_card"})
    settings = version.config.model_dump(mode="json", exclude={"seed", "model_card"})
    vocabulary_hashes = metadata.steps["vocabulary"].outputs
    return {
        **{key: document[key] for key in _METADATA_KEYS},
        "seed": version.config.seed,
        "changed_settings": {key: value for key, (_, value) in diff_dicts(default_settings, settings).items()},
        "indexed_data": document["indexed_data"],
        "indexed_datasets": [dataset.model_dump(mode="json") for dataset, _ in version.indexed_datasets],
        "indexed_records": version.indexed_record_count,
        "appended_to": [parent.number for parent in version.parents],
        "model_card": version.config.model_card.model_dump(),
        "encoders": metadata.encoder_pins,
        "licenses": read_licenses(version),
        "training_image": metadata.steps["train"].tags.get("diptych.image"),
        "vocabulary": {"digest": hash_json(vocabulary_hashes), "files": vocabulary_hashes},
    }


def _summarize_validation(version: ModelVersion) -> dict[str, Any]:
    from diptych.data.validation.validator import VALIDATION_FORMAT

    path = version.fetch_file(f"evidence/validation/{VALIDATION_FORMAT.file_name}")
    validation = VALIDATION_FORMAT.parse(path.read_bytes())
    return {key: validation[key] for key in _VALIDATION_KEYS}


def _audit_record(version: ModelVersion, record_id: str) -> dict[str, Any]:
    """Return a record's snapshot row, with the locations where each image still has its recorded hash."""
    metadata = version.retrieval_metadata
    is_in_training_data = record_id in set(version.snapshot.frame["id"])
    frame = version.snapshot.frame if is_in_training_data else version.index_snapshot.frame
    rows = frame[frame["id"] == record_id]
    if rows.empty:
        example_ids = ", ".join(map(repr, frame["id"][:3]))
        raise InputError(f"{version} has no record {record_id!r}. Examples of its record ids: {example_ids}.")
    row = rows.iloc[0]
    dataset = metadata.data
    if not is_in_training_data:
        dataset = next(data for data, snapshot in version.indexed_datasets if record_id in set(snapshot.frame["id"]))

    source_locations = _find_source_images(dataset, record_id)
    images = []
    for digest, object_version in zip(row["image_sha256s"], row["image_versions"], strict=True):
        locations = list(source_locations)
        if dataset.archive:
            locations.append(get_archived_image_location(dataset.archive, ImageRef(digest)))
        intact_locations = [location for location in locations if _is_image_intact(ImageRef(digest, location))]
        images.append({"sha256": digest, "object_version": object_version, "found_at": intact_locations})
    return {
        **{key: row[key] for key in ("id", "labels", "record_sha256", "text_sha256")},
        "split": row["split"] if is_in_training_data else None,
        "images": images,
    }


def _find_source_images(dataset: DatasetMetadata, record_id: str) -> list[str]:
    """Return the image locations that the source manifest now lists for a record, or none if it is unreadable."""
    from diptych.data.readers.loader import read_dataset

    try:
        records = read_dataset(dataset.source, dataset.config, hash_images=False).records
    except InputError:
        return []
    return [image.location for record in records if record.id == record_id for image in record.images]


def _is_image_intact(image: ImageRef) -> bool:
    from diptych.data.images.decoding import read_image_bytes

    try:
        return bool(read_image_bytes(image))
    except InputError:
        return False
