"""The lineage's record of a dataset: ids, hashes and statistics, but no text, pixels, paths or plain groups."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from diptych.data.dataset import Dataset, hash_text
from diptych.data.images.decoding import DECODER_VERSION
from diptych.data.images.near_duplicates import compute_perceptual_hashes
from diptych.data.images.scanning import load_signatures
from diptych.data.pseudonyms import compute_group_key, normalize_group
from diptych.data.validation.vocabulary_sketch import VocabularySketch
from diptych.utils.documents import Document, migrate_document
from diptych.utils.files import write_atomically

_METADATA_KEY = b"diptych"
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "split": pa.string(),
        "record_sha256": pa.string(),
        "text_sha256": pa.string(),
        "image_sha256s": pa.list_(pa.string()),
        "image_phashes": pa.list_(pa.string()),
        "image_versions": pa.list_(pa.string()),
        "group_key": pa.string(),
        "labels": pa.list_(pa.string()),
        "text_length": pa.int32(),
        "step_count": pa.int32(),
        "image_count": pa.int32(),
        "metadata": pa.string(),  # A JSON object.
    }
)
# pandas would convert lists to arrays, and a missing group key to NaN, which is truthy.
_OBJECT_COLUMNS = "image_sha256s", "image_phashes", "image_versions", "group_key", "labels"


def _add_perceptual_hashes(document: Document) -> Document:
    """Migrate format 1, whose table may lack `image_phashes`. `document` is the file's metadata plus its `table`."""
    table = document["table"]
    has_perceptual_hashes = "image_phashes" in table.column_names
    if not has_perceptual_hashes:
        field = _SCHEMA.field("image_phashes")
        table = table.append_column(field, pa.array([[]] * len(table), field.type))
    sketch = document["wording"]
    return {
        "table": table,
        "digest": document["digest"],
        "has_perceptual_hashes": has_perceptual_hashes,
        "vocabulary_sketch": {"word_hashes": sketch["words"], "oov_rate": sketch["unknown_share"]},
    }


def _add_record_metadata(document: Document) -> Document:
    """Migrate format 2, which has no `metadata` column, and whose images the first decoder read."""
    table = document["table"].select(_SCHEMA.names[: _SCHEMA.get_field_index("metadata")])
    table = table.append_column("metadata", pa.array(["{}"] * len(table), pa.string()))
    return document | {"table": table, "decoder_version": 1}


_MIGRATIONS = _add_perceptual_hashes, _add_record_metadata


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A table of per-record hashes and statistics, stored as one Parquet file."""

    frame: pd.DataFrame
    """One row per record, sorted by id. List columns hold lists, and `group_key` is None for an ungrouped record.

    `image_phashes` has each image's perceptual hash, or None for a blank or unreadable image. `metadata` has each
    record's `Record.metadata`.
    """
    digest: str
    vocabulary_sketch: VocabularySketch
    has_perceptual_hashes: bool = True
    """False if the snapshot predates perceptual hashes. Every `image_phashes` list is then empty."""
    decoder_version: int = DECODER_VERSION
    """The version of the image decoder that the perceptual hashes were computed with."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, signatures: Mapping[str, bytes] | None = None) -> Self:
        """Build the snapshot of `dataset`. `signatures`, by image SHA-256, are loaded if None."""
        records = dataset.records
        images = [image for record in records for image in record.images]
        if signatures is None:
            signatures = load_signatures(images)
        nonblank = {image.sha256: signatures[image.sha256] for image in images if signatures.get(image.sha256)}
        phashes = dict(zip(nonblank, compute_perceptual_hashes(list(nonblank.values())), strict=True))
        groups = {record.group for record in records if record.group}
        group_keys = {group: compute_group_key(normalize_group(group)) for group in groups}
        columns = {
            "id": [record.id for record in records],
            "split": [record.split for record in records],
            "record_sha256": dataset.record_hashes,
            "text_sha256": [hash_text(record) for record in records],
            "image_sha256s": [[image.sha256 for image in record.images] for record in records],
            "image_phashes": [[phashes.get(image.sha256) for image in record.images] for record in records],
            "image_versions": [[dataset.versions.get(image.location) for image in record.images] for record in records],
            "group_key": [group_keys.get(record.group or "") for record in records],
            "labels": [record.labels for record in records],
            "text_length": [sum(map(len, record.passages)) for record in records],
            "step_count": [len(record.steps) for record in records],
            "image_count": [len(record.images) for record in records],
            "metadata": [json.dumps(record.metadata) for record in records],
        }
        sketch = VocabularySketch.from_records(dataset.get_split("train"), dataset.get_split("val"))
        return cls(_convert_to_frame(pa.table(columns, _SCHEMA)), dataset.digest, sketch)

    def save(self, path: Path) -> None:
        """Write the snapshot atomically, in the current format."""
        metadata = {
            "format": len(_MIGRATIONS) + 1,
            "digest": self.digest,
            "has_perceptual_hashes": self.has_perceptual_hashes,
            "decoder_version": self.decoder_version,
            "vocabulary_sketch": asdict(self.vocabulary_sketch),
        }
        frame = self.frame.assign(metadata=self.frame["metadata"].map(json.dumps))
        table = pa.Table.from_pandas(frame, _SCHEMA, preserve_index=False)
        table = table.replace_schema_metadata({_METADATA_KEY: json.dumps(metadata)})
        with write_atomically(path) as temporary_path:
            pq.write_table(table, temporary_path, compression="zstd")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a snapshot of any earlier format. Raises InputError if a later release wrote it."""
        table = pq.ParquetFile(path).read()
        metadata = json.loads(table.schema.metadata[_METADATA_KEY])
        document = migrate_document({**metadata, "table": table}, metadata["format"], _MIGRATIONS, str(path))
        return cls(
            _convert_to_frame(document["table"]),
            document["digest"],
            VocabularySketch(**document["vocabulary_sketch"]),
            document["has_perceptual_hashes"],
            document["decoder_version"],
        )


def _convert_to_frame(table: pa.Table) -> pd.DataFrame:
    columns = {
        name: pd.Series(table[name].to_pylist(), dtype=object) if name in _OBJECT_COLUMNS else table[name].to_pandas()
        for name in _SCHEMA.names
    }
    columns["metadata"] = pd.Series(list(map(json.loads, table["metadata"].to_pylist())), dtype=object)
    return pd.DataFrame(columns)
