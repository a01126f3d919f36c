"""Verifying a dataset's archive and source against the hashes in its snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.dataset import Dataset, hash_record, hash_text
from diptych.data.pseudonyms import compute_group_keys, uses_current_secret
from diptych.data.readers.loader import parse_dataset
from diptych.data.readers.parser import ParsedRecord
from diptych.data.records import Kind
from diptych.data.snapshot import Snapshot
from diptych.errors import InputError
from diptych.registry.version_metadata import DatasetMetadata

# Their messages quote only an image's location. Those of other rules can quote a cell.
_IMAGE_RULE_NAMES = ("missing_image", "unreadable_image")


@dataclass(frozen=True)
class VerifiedData:
    """The result for one location."""

    dataset: Dataset
    """The snapshot's records that are unchanged there, with its splits and metadata. Later additions are omitted."""
    errors: list[str]
    """A message for each other record of the snapshot, or one for a location that cannot be read."""


def verify_data_sources(
    data: DatasetMetadata, kind: Kind, snapshot: Snapshot, withdrawn_ids: set[str]
) -> Iterator[VerifiedData]:
    """Lazily rehash the archive of `data` and then its source, where it has them. `withdrawn_ids` are skipped."""
    if data.archive:
        yield _verify_location("archive", data.archive, DataConfig.for_stored_records(kind), snapshot, withdrawn_ids)
    if data.source:
        config = data.config.model_copy(update={"kind": kind})
        yield _verify_location("source", data.source, config, snapshot, withdrawn_ids)


def _verify_location(
    role: str, location: str, config: DataConfig, snapshot: Snapshot, withdrawn_ids: set[str]
) -> VerifiedData:
    assert config.kind
    try:
        parsed_records = parse_dataset(location, config, inspect=False).entries
    except InputError as error:
        cause = getattr(error, "public", error)  # The full message can quote cells, and the console shows this one.
        return VerifiedData(Dataset([], config.kind), [f"the {role} {location} cannot be read: {cause}"])
    # Valid records sort last, so that they replace invalid ones with the same id.
    parsed_by_id = {parsed.record.id: parsed for parsed in sorted(parsed_records, key=lambda parsed: not parsed.errors)}
    intact_records = []
    errors = []
    for row in snapshot.frame.itertuples():
        if row.id in withdrawn_ids:
            continue
        if parsed := parsed_by_id.get(row.id):
            # The misalignment heuristic is redundant here: the hashes determine whether the record has changed.
            parsed.errors.pop("shifted_cells", None)
            if not snapshot.has_perceptual_hashes and not row.group_key:
                # The release that stored no perceptual hashes read neither merged cells nor headers such as `pid`.
                parsed.record = replace(parsed.record, group=None)
        if mismatch := _describe_mismatch(parsed, row):
            errors.append(f"record {row.id!r} in {location} {mismatch}")
        else:
            intact_records.append(replace(parsed_by_id[row.id].record, split=row.split, metadata=row.metadata))
    return VerifiedData(Dataset(intact_records, config.kind, location), errors)


def _describe_mismatch(parsed: ParsedRecord | None, row: Any) -> str | None:
    """Return how a record differs from its snapshot row, as a message suffix, or None if it matches."""
    if parsed is None:
        return "is missing"
    if parsed.errors:
        details = (
            detail.rstrip(".") if rule_name in _IMAGE_RULE_NAMES else f"it fails the rule {rule_name}"
            for rule_name, detail in parsed.errors.items()
        )
        return f"cannot be used: {'; '.join(details)}"
    record = parsed.record
    if [image.sha256 for image in record.images] != row.image_sha256s:
        changed_locations = [image.location for image in record.images if image.sha256 not in row.image_sha256s]
        if changed_locations:
            return f"has a changed image: {changed_locations[0]}"
        return "has missing or reordered images"
    if hash_text(record) != row.text_sha256:
        return "has a changed text"
    if hash_record(record) != row.record_sha256:
        return "has changed labels or ingredients"
    if bool(record.group) != bool(row.group_key) or (
        record.group and uses_current_secret(row.group_key) and row.group_key not in compute_group_keys(record.group)
    ):
        return "has changed its group"
    return None
