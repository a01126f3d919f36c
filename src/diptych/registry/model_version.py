"""A version's files, which are verified against their checksums whenever they are read.

MLmodel, requirements.txt   what plain MLflow needs
version.json                the metadata: config, data, code, steps, metrics
model/, export/             the weights, and the index of their embeddings
evidence/                   the data snapshot, the validation and evaluation reports
encoders/                   only with `lineage.bundle_encoders`
checksums.json              the SHA-256 of each of the above. Its own SHA-256 is the version's digest, kept in the log
checksums.sig               only with a signing key
purged.json                 only after a purge: the new hash of each file that it changed, as in the log

An appended version stores only its own segment in export/, and that segment's snapshot in evidence/. Its parents have
the other segments, and the oldest of them, the base, has model/, encoders/ and the rest of evidence/.
"""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.store.artifact.artifact_repo import ArtifactRepository

from diptych.config import Config
from diptych.errors import InputError, IntegrityError, RefusedError
from diptych.evaluation.summary import METRICS_FORMAT, REPORT_FILE, SCORES_FILE
from diptych.registry import signing
from diptych.registry.downloader import Downloader
from diptych.registry.events import FileHash
from diptych.registry.purge_log import PurgeChanges
from diptych.registry.version_metadata import (
    VERSION_METADATA_FORMAT,
    RetrievalMetadata,
    VersionMetadata,
    parse_version_metadata,
)
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import hash_directory, hash_file

if TYPE_CHECKING:
    from diptych.data.snapshot import Snapshot
    from diptych.registry.indexed_records import IndexedDataset
    from diptych.retrieval.index import Index

CHECKSUMS_FORMAT = DocumentFormat("checksums.json")
CHECKSUMS_PATH = CHECKSUMS_FORMAT.file_name
SIGNATURE_PATH = "checksums.sig"
SNAPSHOT_PATH = "evidence/validation/snapshot.parquet"
SCORES_PATH = f"evidence/evaluation/{SCORES_FILE}"
REPORT_PATH = f"evidence/evaluation/{REPORT_FILE}"
INDEX_SNAPSHOT_PATH = "evidence/indexed.parquet"
"""Exists only in a reindexed version."""

_MODEL_PREFIXES = ("model/", "encoders/")
_DOWNLOAD_THREAD_COUNT = 4
_SERVED_METRIC_NAMES = ("map", "mrr", "recall_at_1", "recall_at_5", "recall_at_10")


def write_checksums(directory: Path) -> str:
    """Write checksums.json for the files in `directory`, sign it if there is a key, and return its SHA-256."""
    CHECKSUMS_FORMAT.write(directory, {"files": hash_directory(directory)})
    if signing.can_sign():
        (directory / SIGNATURE_PATH).write_text(signing.sign_content((directory / CHECKSUMS_PATH).read_bytes()))
    return hash_file(directory / CHECKSUMS_PATH)


@dataclass(frozen=True)
class ModelVersion:
    """One version of a model. Files are downloaded on first use, and one that fails its check raises IntegrityError."""

    name: str
    number: int | None
    """None for a copy that was loaded without its registry."""
    digest: str
    root: Path
    """The artifact directory of an embedded store, or the download cache for a remote one."""
    remote: ArtifactRepository | None = None
    purge_changes: PurgeChanges = field(default_factory=PurgeChanges, compare=False)
    open_parents: Callable[[], list["ModelVersion"]] = field(default=list, compare=False)

    def __str__(self) -> str:
        return self.name if self.number is None else f"{self.name}/{self.number}"

    @cached_property
    def parents(self) -> list["ModelVersion"]:
        """The versions whose index segments precede this one's, oldest first. Empty unless it was appended."""
        return self.open_parents()

    @property
    def base(self) -> "ModelVersion":
        """The version that stores the weights and the training evidence."""
        return self.parents[0] if self.parents else self

    @cached_property
    def checksums(self) -> dict[str, str]:
        """`stored_checksums`, and those of the files that an appended version inherits from its base."""
        base_checksums = self.base.stored_checksums
        return {path: base_checksums[path] for path in filter(_is_inherited, base_checksums)} | self.stored_checksums

    @cached_property
    def stored_checksums(self) -> dict[str, str]:
        """The SHA-256 of each file in this version's directory: as registered, or as the last purge left it."""
        content = self.fetch_file_with_hash(CHECKSUMS_PATH, self.digest).read_bytes()
        hashes = CHECKSUMS_FORMAT.parse(content)["files"] | self.purge_changes.hashes
        return {path: digest for path, digest in hashes.items() if digest is not None}

    @property
    def known_paths(self) -> set[str]:
        """Every path that the checksums or a purge account for, deleted files included."""
        return {*self.stored_checksums, *self.purge_changes.hashes, CHECKSUMS_PATH, SIGNATURE_PATH}

    @property
    def has_weights(self) -> bool:
        """False once a purge has erased the weights, which it does only to retired versions."""
        return not any(path.startswith("model/") for path in self.base.purge_changes.hashes)

    @cached_property
    def metadata(self) -> VersionMetadata:
        return parse_version_metadata(self.fetch_file(VERSION_METADATA_FORMAT.file_name).read_bytes())

    @property
    def retrieval_metadata(self) -> RetrievalMetadata:
        """`metadata`, with the fields that only a retrieval model has. Raises InputError for a classifier."""
        if not isinstance(self.metadata, RetrievalMetadata):
            raise self.build_classifier_error()
        return self.metadata

    @cached_property
    def config(self) -> Config:
        return Config.model_validate(self.retrieval_metadata.config)

    @cached_property
    def snapshot(self) -> "Snapshot":
        """The records that the model was trained and tested on."""
        return self._load_snapshot(SNAPSHOT_PATH)

    @cached_property
    def index_snapshot(self) -> "Snapshot":
        """The records in the index, over all its segments."""
        from diptych.registry.indexed_records import merge_snapshots

        return merge_snapshots([version._segment_snapshot for version in (*self.parents, self)])

    @cached_property
    def indexed_datasets(self) -> list["IndexedDataset"]:
        """The datasets that the records in the index came from, oldest first."""
        from diptych.registry.indexed_records import IndexedDataset, select_current_records

        return select_current_records(
            [
                IndexedDataset(version.retrieval_metadata.indexed_data, version._segment_snapshot)
                for version in (*self.parents, self)
            ]
        )

    @property
    def indexed_record_count(self) -> int:
        """The length of `index_snapshot`, without reading it."""
        return self.retrieval_metadata.indexed_data.records + self.retrieval_metadata.inherited_records

    @cached_property
    def index_directories(self) -> list[Path]:
        """The index's segments, oldest first. The first access calls `download_and_verify`."""
        self.download_and_verify()
        return [version.root / "export" for version in (*self.parents, self)]

    @cached_property
    def evaluation(self) -> dict[str, Any]:
        """The content of the evaluate step's metrics.json."""
        return METRICS_FORMAT.parse(self.fetch_file(f"evidence/evaluation/{METRICS_FORMAT.file_name}").read_bytes())

    @property
    def served_metrics(self) -> dict[str, float]:
        """The main test metrics of the served ranking, re-ranker included. Empty without test records."""
        metrics = self.evaluation["metrics"]
        if not metrics:
            return {}
        return {name: metrics.get(f"reranked_{name}", metrics[name]) for name in _SERVED_METRIC_NAMES}

    @property
    def encoders_directory(self) -> Path | None:
        """The directory of the bundled encoders after `fetch_model_directory`, or None if the version has none."""
        return self.base.root / "encoders" if any(path.startswith("encoders/") for path in self.checksums) else None

    def open_index(self, record_ids: Collection[str] | None = None) -> "Index":
        """Verify the version and open its index. If `record_ids` is given, only those records are loaded."""
        from diptych.retrieval.index import Index

        directory, *appended_directories = self.index_directories
        return Index(directory, self.base.root / "model", record_ids, appended_directories)

    def fetch_model_directory(self) -> Path:
        """Download and verify only the weights and any bundled encoders. Raises like `download_and_verify`."""
        self._check_weights()
        if errors := self.base._find_stored_file_errors(_MODEL_PREFIXES):
            raise self.base._build_integrity_error(errors)
        return self.base.root / "model"

    def fetch_file(self, path: str) -> Path:
        """Download and verify one file, and return its local path."""
        return self.fetch_file_with_hash(path, self._get_storing_version(path).stored_checksums[path])

    def fetch_file_with_hash(self, path: str, expected_hash: str) -> Path:
        """Download one file, verify it against `expected_hash` instead of checksums.json, and return its local path."""
        version = self._get_storing_version(path)
        if error := version.find_file_error(path, expected_hash):
            raise version._build_integrity_error([error])
        return version.root / path

    def fetch_files(self) -> Path:
        """Download and verify every file that the version and its parents still have, and return `root`."""
        if errors := self.find_integrity_errors():
            raise self._build_integrity_error(errors)
        return self.root

    def download_and_verify(self) -> Path:
        """Call `fetch_files` in order to run the model. Raises RefusedError if a purge has erased its weights."""
        self._check_weights()
        return self.fetch_files()

    def find_integrity_errors(self) -> list[str]:
        """Download every file, and return a message for each one that is missing, changed or added."""
        errors = self._find_stored_file_errors()
        for parent in self.parents:
            errors += [f"{error} in its parent {parent}" for error in parent._find_stored_file_errors()]
        return errors

    def find_file_error(self, path: str, expected_hash: FileHash) -> str | None:
        """Download `path` unless the local copy matches, and return a message if its hash is not `expected_hash`."""
        # Paths come from the store, so path traversal would let its writers overwrite files on this machine.
        if not (self.root / path).resolve().is_relative_to(self.root.resolve()):
            return f"{path} is outside the version's directory"
        actual_hash = self._hash_local_file(path)
        # A file that a purge deleted is requested too, to detect that a backup has restored it.
        if self._downloader and (actual_hash != expected_hash or expected_hash is None):
            if not self._downloader.fetch(path, self.root) and path in self.purge_changes.hashes:
                (self.root / path).unlink(missing_ok=True)
            actual_hash = self._hash_local_file(path)
        if actual_hash == expected_hash or actual_hash in self.purge_changes.pending_hashes.get(path, ()):
            return None
        if actual_hash is None:
            return f"{path} is missing"
        if actual_hash in self.purge_changes.previous_hashes.get(path, ()):
            return f"{path} is as it was before a purge (run `diptych purge` again)"
        return f"{path} was added" if expected_hash is None else f"{path} was changed"

    def build_classifier_error(self) -> InputError:
        """Return the error for an operation that needs a retrieval model and was given this classifier."""
        return InputError(
            f"{self.name} is a classifier, and this needs a retrieval model: try "
            f"{self.name.removesuffix('-classifier')}. A classifier loads with mlflow.pyfunc.load_model."
        )

    @cached_property
    def _downloader(self) -> Downloader | None:
        return Downloader(self.remote) if self.remote else None

    @cached_property
    def _segment_snapshot(self) -> "Snapshot":
        return (
            self._load_snapshot(INDEX_SNAPSHOT_PATH) if INDEX_SNAPSHOT_PATH in self.stored_checksums else self.snapshot
        )

    def _get_storing_version(self, path: str) -> "ModelVersion":
        return self.base if _is_inherited(path) else self

    def _check_weights(self) -> None:
        if not self.has_weights:
            raise RefusedError(
                f"{self} is retired, and `diptych purge` erased its weights, which were fitted on withdrawn records. "
                "It can still be audited and verified. Use another version."
            )

    def _find_stored_file_errors(self, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        """Return the errors of the files in this version's own directory whose path starts with one of `prefixes`."""
        if error := self.find_file_error(CHECKSUMS_PATH, self.digest):
            return [error]
        hashes = self.stored_checksums | self.purge_changes.hashes
        paths = [path for path in hashes if path.startswith(prefixes)]
        with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
            errors = list(pool.map(self.find_file_error, paths, map(hashes.get, paths)))
        added_paths = sorted(_list_local_files(self.root) - self.known_paths)
        return [*filter(None, errors), *(f"{path} was added" for path in added_paths if path.startswith(prefixes))]

    def _load_snapshot(self, path: str) -> "Snapshot":
        from diptych.data.snapshot import Snapshot

        return Snapshot.load(self.fetch_file(path))

    def _hash_local_file(self, path: str) -> FileHash:
        return hash_file(self.root / path) if (self.root / path).is_file() else None

    def _build_integrity_error(self, errors: list[str]) -> IntegrityError:
        return IntegrityError(
            f"{self} does not match its registered checksums: {'; '.join(errors)}. "
            "Restore its files from a backup, or use another version."
        )


def _is_inherited(path: str) -> bool:
    """Return whether an appended version takes the file at `path` from its base."""
    return path.startswith((*_MODEL_PREFIXES, "evidence/")) and path != INDEX_SNAPSHOT_PATH


def _list_local_files(root: Path) -> set[str]:
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
