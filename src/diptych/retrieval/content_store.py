"""Record content for search results. It is read from the dataset and verified against the hashes in the index."""

import functools
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.dataset import hash_text
from diptych.data.images.decoding import read_image_bytes
from diptych.data.records import MODALITIES, ImageRef, Record
from diptych.errors import DiptychError, InputError
from diptych.retrieval.index import Index
from diptych.retrieval.results import RecordContent


class ContentUnavailableError(DiptychError):
    """A record's content cannot be returned. The message contains no path, because the server sends it to clients."""


class DatasetUnavailableError(ContentUnavailableError):
    """No record of a dataset can be returned."""


class ContentStore:
    """A thread-safe cache of the dataset at `source`. `source` is "" if the data was a DataFrame."""

    def __init__(self, source: str, config: DataConfig) -> None:
        self.source = source
        self._config = config
        self._lock = threading.Lock()
        self._version_key: str | None = None
        self._records: dict[str, Record] | None = None

    def get_records(self) -> dict[str, Record]:
        """Return the dataset's current records by id, reloading them if `source` has changed.

        Raises:
            DatasetUnavailableError: The dataset cannot be read.
        """
        from diptych.data.readers.loader import read_dataset

        if not self.source:
            raise DatasetUnavailableError("the data came from a DataFrame, so there is no file to read")
        version_key = _get_version_key(self.source)
        if version_key is None:
            raise DatasetUnavailableError("the dataset has moved, or cannot be reached")
        with self._lock:
            if version_key != self._version_key:
                try:
                    records = read_dataset(self.source, self._config, hash_images=False).records
                    self._records = {record.id: record for record in records}
                except InputError:
                    self._records = None
                except DiptychError as error:  # Not cached, because a storage error can be transient.
                    raise DatasetUnavailableError("the dataset cannot be reached") from error
                self._version_key = version_key
            if self._records is None:
                raise DatasetUnavailableError("the dataset has changed and can no longer be read")
            return self._records


class ContentReader:
    """Reads indexed records from the datasets that the index's segments were built from.

    Args:
        index: Supplies each record's segment and hashes.
        datasets: The source of each segment with its config, oldest first.
    """

    def __init__(self, index: Index, datasets: Sequence[tuple[str, DataConfig]]) -> None:
        self._index = index
        stores: dict[tuple[str, str], ContentStore] = {}
        self._stores = [
            stores.setdefault((source, config.model_dump_json()), ContentStore(source, config))
            for source, config in datasets
        ]

    def warm_up(self) -> None:
        """Read every dataset that is available."""
        for store in set(self._stores):
            with suppress(DatasetUnavailableError):
                store.get_records()

    def read_records(self, record_ids: Iterable[str]) -> list[Record | ContentUnavailableError]:
        """Return each record with its indexed content, or the reason why that is unavailable."""

        @functools.cache
        def read_store(store: ContentStore) -> Mapping[str, Record] | DatasetUnavailableError:
            try:
                return store.get_records()
            except DatasetUnavailableError as error:
                return error

        def read_record(record_id: str) -> Record | ContentUnavailableError:
            indexes = (self._index[modality] for modality in MODALITIES)
            index = next((index for index in indexes if record_id in index.rows), None)
            if index is None:
                return ContentUnavailableError("the record is not in the index")
            row = index.rows[record_id]
            hashes = index.get_value(row, "text_sha256"), index.get_value(row, "image_sha256s")
            errors: list[ContentUnavailableError] = []
            # The newest dataset can be the whole collection at a new location.
            for store in dict.fromkeys([self._stores[index.segments[row]], self._stores[-1]]):
                records = read_store(store)
                if isinstance(records, DatasetUnavailableError):
                    errors.append(records)
                    continue
                try:
                    return _verify_record(records.get(record_id), *hashes)
                except ContentUnavailableError as error:
                    errors.append(error)
            return errors[0]

        return list(map(read_record, record_ids))


def describe_content(record: Record) -> RecordContent:
    """Return the `content` field of a search hit."""
    images = [image.location for image in record.images]
    return {"title": record.title, "text": record.text, "steps": list(record.steps), "images": images}


def _verify_record(record: Record | None, text_hash: str, image_hashes: Sequence[str]) -> Record:
    """Check `record` against its indexed hashes, and return it with the image hashes set.

    Raises:
        ContentUnavailableError: `record` is None, or its text or images do not match the hashes.
    """
    if record is None:
        raise ContentUnavailableError("the record was removed from the dataset after it was indexed")
    if hash_text(record) != text_hash:
        raise ContentUnavailableError("the record's text has changed since it was indexed")
    images = tuple(ImageRef(sha256, image.location) for sha256, image in zip(image_hashes, record.images, strict=False))
    has_same_count = len(record.images) == len(image_hashes)
    if not has_same_count or not all(_is_intact(image, _get_version_key(image.location)) for image in images):
        raise ContentUnavailableError("the record's images have moved or changed since it was indexed")
    return replace(record, images=images)


def _get_version_key(location: str) -> str | None:
    """Return a key that changes whenever the file does, from one stat call. Returns None if the call fails."""
    try:
        filesystem, path = storage.get_filesystem(storage.get_container(location))
        return filesystem.ukey(path)
    except Exception:  # Each fsspec backend has its own exception types, and none may fail a search.
        return None


@functools.lru_cache(maxsize=100_000)
def _is_intact(image: ImageRef, version_key: str | None) -> bool:
    """Return whether the file matches `image.sha256`. `version_key` invalidates the cached result."""
    if version_key is None:
        return False
    try:
        read_image_bytes(image)
    except DiptychError:
        return False
    return True
