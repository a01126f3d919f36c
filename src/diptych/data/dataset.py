"""A dataset: records in a fixed order, identified by a digest of their content."""

import copy
import hashlib
import hmac
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from diptych.data.pseudonyms import get_group_secret
from diptych.data.records import ImageRef, Kind, Record
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import hash_json, write_atomically

DATASET_FORMAT = DocumentFormat("dataset.json")
_RECORDS_FILE = "records.jsonl"


def hash_text(record: Record) -> str:
    """Return the SHA-256 of a record's title and passages."""
    return hash_json([record.title, record.passages])


def hash_record(record: Record) -> str:
    """Return the SHA-256 of a record's content, excluding its split, group and metadata.

    A snapshot exposes nearly every other input of this hash, so including the group would allow a brute-force search
    for the patient number.
    """
    image_hashes = [image.sha256 for image in record.images]
    return hash_json(
        [record.id, hash_text(record), image_hashes, record.labels, record.ingredients, record.image_ingredients]
    )


def serialize_record(record: Record, images: list[Any]) -> dict[str, Any]:
    """Return a manifest row with the non-empty fields of `record`, and `images` as its images field."""
    fields = {name: getattr(record, name) for name in Record.__dataclass_fields__} | {"images": images}
    return {name: value for name, value in fields.items() if value}


class Dataset:
    """Records sorted by id.

    Attributes:
        source: The location that the records can be read from again. Empty for a DataFrame.
        versions: The object store's version or ETag of each remote image, by location.
        declares_splits: Whether the manifest assigned splits itself.
        excluded_count: The number of records that the `exclude` argument of `read_dataset` removed.
    """

    def __init__(
        self,
        records: Iterable[Record],
        kind: Kind,
        source: str = "",
        versions: Mapping[str, str] | None = None,
        declares_splits: bool = False,
    ) -> None:
        self.records = sorted(records, key=lambda record: record.id)
        self.kind = kind
        self.source = source
        self.versions = dict(versions or {})
        self.declares_splits = declares_splits
        self.excluded_count = 0

    @cached_property
    def record_hashes(self) -> list[str]:
        return [hash_record(record) for record in self.records]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the kind, records, groups, splits and metadata, but not of file format, order or location."""
        hasher = hashlib.sha256(self.kind.encode())
        for record, record_hash in zip(self.records, self.record_hashes, strict=True):
            hasher.update(json.dumps([record_hash, record.group, record.split]).encode())
            if record.metadata:
                hasher.update(json.dumps(record.metadata, sort_keys=True).encode())
        return hasher.hexdigest()

    def with_keyed_digest(self) -> Self:
        """Return a copy whose digest is an HMAC under the group secret, if any record has a group.

        A snapshot has every other input of the digest, so that of a few groups could be reversed by brute force.
        """
        dataset = copy.copy(self)
        if any(record.group for record in self.records):
            dataset.digest = hmac.new(get_group_secret(), f"dataset:{self.digest}".encode(), "sha256").hexdigest()
        return dataset

    def get_split(self, name: str) -> list[Record]:
        """Return the records of the split `name`, sorted by id."""
        return [record for record in self.records if record.split == name]

    def save(self, directory: Path) -> None:
        """Write the records, including their text and plain groups. Never log `directory` to MLflow."""
        with (
            write_atomically(directory / _RECORDS_FILE) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            for record in self.records:
                fields = serialize_record(record, [(image.sha256, image.location) for image in record.images])
                file.write(json.dumps(fields, ensure_ascii=False) + "\n")
        metadata = {
            "kind": self.kind,
            "source": self.source,
            "digest": self.digest,
            "versions": self.versions,
            "declares_splits": self.declares_splits,
        }
        DATASET_FORMAT.write(directory, metadata)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the dataset that `save` wrote to `directory`."""
        metadata = DATASET_FORMAT.read(directory)
        digest = metadata.pop("digest")
        with (directory / _RECORDS_FILE).open("rb") as file:
            dataset = cls((_deserialize_record(json.loads(line)) for line in file), **metadata)
        dataset.digest = digest
        return dataset


def _deserialize_record(fields: dict[str, Any]) -> Record:
    fields["images"] = tuple(ImageRef(*image) for image in fields.get("images", ()))
    fields["image_ingredients"] = tuple(
        None if names is None else tuple(names) for names in fields.get("image_ingredients", ())
    )
    for name in "steps", "labels", "ingredients":
        fields[name] = tuple(fields.get(name, ()))
    return Record(**fields)
