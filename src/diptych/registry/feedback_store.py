"""Relevance judgments from the search service, stored in a directory or a bucket apart from MLflow.

    LOCATION/NAME/REQUEST_ID/query.json         the query, if the client sent it with its judgments
    LOCATION/NAME/REQUEST_ID/images/SHA256      the query's images
    LOCATION/NAME/REQUEST_ID/ID_HASH.json       one judgment

No file is read in order to be modified, so any number of servers can share a location without a lock.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from mlflow import MlflowException

from diptych.data import storage
from diptych.data.dataset import hash_text, serialize_record
from diptych.data.images.decoding import read_image_bytes
from diptych.data.records import ImageRef, Modality, Record
from diptych.errors import DiptychError, InputError
from diptych.registry.data_archive import write_archive_file
from diptych.registry.record_matching import SNAPSHOT_COLUMNS, RecordTable, Subject
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.client import get_client
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import hash_json

REQUEST_ID_PATTERN = r"[1-9][0-9]{0,8}-[0-9a-f]{32}"
"""The number of the version that served the request, then 128 random bits."""
ROW_COLUMNS = [*SNAPSHOT_COLUMNS, "record_sha256"]

SnapshotRow = dict[str, Any]
"""The `ROW_COLUMNS` of an indexed record. They let withdrawals match it without the version that indexed it."""

QUERY_FORMAT = DocumentFormat("query.json")
JUDGMENT_FORMAT = DocumentFormat("judgment.json")

_LOCATION_TAG_PREFIX = "diptych.feedback."
_DOCUMENT_PATTERN = re.compile(rf"/(?P<request_id>{REQUEST_ID_PATTERN})/(?P<stem>query|[0-9a-f]{{64}})\.json$")


@dataclass(frozen=True)
class Judgment:
    """Whether one indexed record was relevant to a query."""

    row: SnapshotRow
    relevant: bool
    at: str


@dataclass
class Feedback:
    """The judgments of one search. At most one of `query` and `query_row` is set, and `target` is set with it."""

    request_id: str
    judgments: list[Judgment] = field(default_factory=list)
    query: Record | None = None
    """The text or the images that were searched with."""
    query_row: SnapshotRow | None = None
    """The indexed record that was searched from."""
    target: Modality | None = None


def parse_request_version(request_id: str) -> int:
    """Return the number of the version that served the request."""
    return int(request_id.partition("-")[0])


@dataclass(frozen=True)
class FeedbackStore:
    """The feedback on the model `name` under `location`, which is an absolute path or a URL in object storage."""

    name: str
    location: str

    @classmethod
    def list_registered(cls, name: str) -> list["FeedbackStore"]:
        """Return every store that a server of the model `name` has registered."""
        tags = get_client().get_registered_model(name).tags
        locations = sorted(value for key, value in tags.items() if key.startswith(_LOCATION_TAG_PREFIX))
        return [cls(name, storage.resolve_location(location)) for location in locations]

    def register(self) -> None:
        """Check that the location is writable, and tag the registered model with it, so that `purge` finds it."""
        write_archive_file(f"{self._root}/.writable", b"")
        if self in self.list_registered(self.name):
            return
        key = _LOCATION_TAG_PREFIX + hash_json(self.location)[:12]
        try:
            get_client().set_registered_model_tag(self.name, key, self.location)
        except MlflowException as error:
            raise DiptychError(
                f"The feedback location cannot be recorded on {self.name}, so `purge` would not find it. The first "
                f"start with a new location needs the EDIT permission on the registered model. {error}"
            ) from error

    def write(self, feedback: Feedback) -> None:
        """Store `feedback`, replacing earlier judgments of the same request and records.

        Raises:
            InputError: The request already has another query.
        """
        if feedback.target:
            self._write_query(feedback)
        for judgment in feedback.judgments:
            location = self._get_judgment_location(feedback.request_id, judgment)
            write_archive_file(location, JUDGMENT_FORMAT.serialize(asdict(judgment)).encode())

    def read(self) -> list[Feedback]:
        """Return all stored feedback, that of withdrawn records included. Images stay in storage."""
        filesystem, root = storage.get_filesystem(self._root)
        matches = {path: match for path in filesystem.find(root) if (match := _DOCUMENT_PATTERN.search(path))}
        paths = sorted(matches)
        contents = filesystem.cat_ranges(paths, None, None, on_error="raise") if paths else []
        entries: dict[str, Feedback] = {}
        for path, content in zip(paths, contents, strict=True):
            request_id = matches[path]["request_id"]
            feedback = entries.setdefault(request_id, Feedback(request_id))
            if matches[path]["stem"] == "query":
                self._parse_query(feedback, QUERY_FORMAT.parse(content))
            else:
                feedback.judgments.append(Judgment(**JUDGMENT_FORMAT.parse(content)))
        return list(entries.values())

    def read_permitted(self, withdrawals: WithdrawalLog) -> tuple[list[Feedback], int]:
        """Return the feedback that no withdrawal covers, and the number of judgments that were omitted."""
        entries, withdrawn = self._read_and_match(withdrawals)
        total_count = sum(len(feedback.judgments) for feedback in entries)
        permitted = [feedback for feedback in entries if self._get_directory(feedback.request_id) not in withdrawn]
        for feedback in permitted:
            feedback.judgments = [
                judgment
                for judgment in feedback.judgments
                if self._get_judgment_location(feedback.request_id, judgment) not in withdrawn
            ]
        return permitted, total_count - sum(len(feedback.judgments) for feedback in permitted)

    def find_withdrawn(self, withdrawals: WithdrawalLog) -> set[int]:
        """Return the numbers of the withdrawals that cover stored feedback."""
        return set().union(*self._read_and_match(withdrawals)[1].values())

    def erase_withdrawn(self, withdrawals: WithdrawalLog) -> None:
        """Delete each judgment of a withdrawn record, and each request whose query is withdrawn. It is idempotent."""
        for location in self._read_and_match(withdrawals)[1]:
            filesystem, path = storage.get_filesystem(location)
            # query.json is deleted last, because it identifies its images after an interruption.
            for file_path in sorted(filesystem.find(path), key=lambda name: name.endswith(QUERY_FORMAT.file_name)):
                filesystem.rm_file(file_path)

    def match_withdrawals(self, entries: Sequence[Feedback], withdrawals: WithdrawalLog) -> dict[str, set[int]]:
        """Return the numbers of the withdrawals that cover a request's directory or a judgment's file, by location."""
        return self.match_subjects(entries, {event.number: subject for event, subject in withdrawals.subjects})

    def match_subjects(self, entries: Sequence[Feedback], subjects: Mapping[int, Subject]) -> dict[str, set[int]]:
        """Return the keys of the subjects that match a request's directory or a judgment's file, by location."""
        located_rows = [
            (self._get_judgment_location(feedback.request_id, judgment), judgment.row)
            for feedback in entries
            for judgment in feedback.judgments
        ]
        located_rows += [
            (self._get_directory(entry.request_id), entry.query_row) for entry in entries if entry.query_row
        ]
        # Each record is one row of the table. Repeated rows would make its content look like a template.
        rows = {}
        locations = defaultdict(list)
        for location, row in located_rows:
            key = row["id"], row["record_sha256"], row["group_key"]
            rows[key] = row
            locations[key].append(location)
        table = RecordTable.from_columns({name: [row[name] for row in rows.values()] for name in SNAPSHOT_COLUMNS})
        row_locations = list(locations.values())
        numbers = defaultdict(set)
        for number, subject in subjects.items():
            for index in subject.match(self.name, table):
                for location in row_locations[index]:
                    numbers[location].add(number)
            for feedback in entries:
                if feedback.query and _is_query_of_subject(feedback.query, subject, self.name):
                    numbers[self._get_directory(feedback.request_id)].add(number)
        return dict(numbers)

    @property
    def _root(self) -> str:
        return f"{self.location}/{self.name}"

    def _get_directory(self, request_id: str) -> str:
        return f"{self._root}/{request_id}"

    def _get_judgment_location(self, request_id: str, judgment: Judgment) -> str:
        # A record's id is arbitrary text, so it cannot be a file name.
        return f"{self._get_directory(request_id)}/{hash_json(judgment.row['id'])}.json"

    def _get_image_location(self, request_id: str, sha256: str) -> str:
        return f"{self._get_directory(request_id)}/images/{sha256}"

    def _read_and_match(self, withdrawals: WithdrawalLog) -> tuple[list[Feedback], dict[str, set[int]]]:
        entries = self.read()
        if any(feedback.query and feedback.query.group for feedback in entries):
            withdrawals.check_keys()
        return entries, self.match_withdrawals(entries, withdrawals)

    def _write_query(self, feedback: Feedback) -> None:
        query = feedback.query
        images = query.images if query else ()
        record = serialize_record(query, [image.sha256 for image in images]) if query else None
        content = QUERY_FORMAT.serialize({"target": feedback.target, "record": record, "row": feedback.query_row})
        location = f"{self._get_directory(feedback.request_id)}/{QUERY_FORMAT.file_name}"
        filesystem, path = storage.get_filesystem(location)
        if not filesystem.exists(path):
            write_archive_file(location, content.encode())
        elif filesystem.cat_file(path) != content.encode():
            raise InputError("Feedback with this request_id has another query. Send the query that was searched with.")
        for image in images:
            write_archive_file(self._get_image_location(feedback.request_id, image.sha256), read_image_bytes(image))

    def _parse_query(self, feedback: Feedback, document: Mapping[str, Any]) -> None:
        feedback.target = document["target"]
        feedback.query_row = document["row"]
        if fields := document["record"]:
            sha256s = fields.get("images", ())
            images = tuple(
                ImageRef(sha256, self._get_image_location(feedback.request_id, sha256)) for sha256 in sha256s
            )
            feedback.query = Record(**{**fields, "images": images, "steps": tuple(fields.get("steps", ()))})


def _is_query_of_subject(query: Record, subject: Subject, name: str) -> bool:
    """Return whether `query` has the subject's group, or a text or an image of the subject that is not a template."""
    content = subject.content
    for digest in (hash_text(query), *(image.sha256 for image in query.images)):
        is_known = digest == subject.image or digest in content.images or digest in content.texts
        if is_known and digest not in content.templates:
            return True
    return bool(query.group and subject.match_identifiers(name, RecordTable.from_records([query])))
