"""An append-only, hash-chained event log inside MLflow, with optimistic concurrency.

Entries are the numbered params of one logged model. A param can be written once, so exactly one of several concurrent
writers gets the next number. A logged model belongs to no run, so deleting runs and `mlflow gc` do not affect it.
"""

import json
import random
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self, TypeVar, cast

from mlflow import MlflowException
from mlflow.entities import LoggedModel
from pydantic import ValidationError

from diptych.errors import InputError, IntegrityError
from diptych.registry import signing
from diptych.registry.actor import build_identity_fields
from diptych.registry.event_migrations import EVENT_FORMAT_VERSION, EVENT_MIGRATIONS
from diptych.registry.events import BaseEvent, LogEvent, validate_event
from diptych.tracking.client import get_client, get_or_create_experiment
from diptych.tracking.pagination import iter_search_results
from diptych.utils.documents import migrate_document
from diptych.utils.files import hash_json

EventT = TypeVar("EventT", bound=BaseEvent)

LOG_EXPERIMENT = "diptych logs"  # A model's name, and so its experiment's, cannot contain a space.
EMPTY_HEAD = "0:"
_MAX_TEXT_LENGTH = 2000
_MAX_BACKOFF_SECONDS = 0.2
_STATE_PARAM = "state"
_NAME_TAG = "diptych.log"


@dataclass
class EventLog:
    """The events of one log, as of the time when it was read."""

    name: str
    logged_model_id: str | None = None
    """The MLflow logged model that stores the entries. None until the first append."""
    events: list[LogEvent] = field(default_factory=list)
    signature: str | None = None
    """The signature of the last entry's hash, which covers all earlier entries."""

    @classmethod
    def read(cls, name: str, *, check_signature: bool = True) -> Self:
        """Read and verify the log `name`. One that does not exist is empty.

        Raises:
            IntegrityError: The hash chain is broken or truncated, or lacks a required signature.
            InputError: A later release wrote an entry.
        """
        log = cls(name)
        # The experiment's tag has a copy of the head. It is fetched first, so that it is never ahead of the entries.
        experiment = get_client().get_experiment_by_name(LOG_EXPERIMENT)
        if experiment is None:
            return log
        if logged_model := next(filter(_is_live, _search_logged_models(experiment.experiment_id, name)), None):
            log.logged_model_id = logged_model.model_id
            for key in sorted(set(logged_model.params) - {_STATE_PARAM}):
                log._load_event(logged_model.params[key])
        tagged_head = experiment.tags.get(_build_storage_key(name))
        if tagged_head and not log.contains_head(tagged_head):
            raise log._build_integrity_error(f"its recorded head {tagged_head} is missing or was rewritten")
        if check_signature and signing.is_signature_required() and not log.is_signed():
            raise IntegrityError(
                f"The log of {name} does not end in an entry signed with the team's key: entry {len(log.events)} is "
                f"by {log.events[-1].user!r}. If the key is new and the log is trusted, endorse it with `diptych sign`."
            )
        return log

    @property
    def head(self) -> str:
        """The last entry's NUMBER:HASH."""
        return f"{len(self.events)}:{self._last_hash}"

    def contains_head(self, head: str) -> bool:
        """Return whether the log that had `head` is a prefix of this one."""
        return head == EMPTY_HEAD or any(head == f"{event.number}:{event.hash}" for event in reversed(self.events))

    def is_signed(self) -> bool:
        """Return whether the log is empty, or its last entry has a valid signature."""
        return not self.events or signing.is_signature_valid(self._last_hash.encode(), self.signature)

    def filter_events(self, event_type: type[EventT]) -> list[EventT]:
        """Return the events of one type, oldest first."""
        return [cast(EventT, event) for event in self.events if type(event) is event_type]

    def check_writable(self) -> None:
        """Raise InputError if the log must be signed, and there is no signing key."""
        if not signing.can_sign() and (self.signature or signing.is_signature_required()):
            raise InputError(f"The log of {self.name} is signed. Set {signing.SIGNING_KEY_VARIABLE} to add to it.")

    def append(self, event: EventT) -> EventT | None:
        """Append `event` unless another writer has appended since this log was read.

        Returns:
            The event with its number, timestamp, user and hash, or None after a conflict.

        Raises:
            InputError: The log must be signed, and there is no signing key.
        """
        self.check_writable()
        number = len(self.events) + 1
        experiment_id = get_or_create_experiment(LOG_EXPERIMENT)
        body = {
            "format": EVENT_FORMAT_VERSION,
            "log": self.name,
            "number": number,
            "previous": self._last_hash,
            "id": uuid.uuid4().hex,
            "at": datetime.now(UTC).isoformat(timespec="microseconds"),
            **build_identity_fields(),
            **event.dump_payload(),
        }
        validate_event(body, body)  # An entry that cannot be parsed would make the log unreadable forever.
        digest = hash_json(body)
        signature = signing.sign_content(digest.encode()) if signing.can_sign() else None
        serialized = json.dumps({**body, "hash": digest, "signature": signature}, allow_nan=False)
        if _write_once(self.get_or_create_logged_model(), f"{number:09d}", serialized) != serialized:
            return None
        self._load_event(serialized)
        with suppress(MlflowException):  # The entry is committed, and the next append updates the tag.
            get_client().set_experiment_tag(experiment_id, _build_storage_key(self.name), self.head)
        return cast(EventT, self.events[-1])

    def get_or_create_logged_model(self) -> str:
        """Return `logged_model_id`, after creating the logged model if there is none.

        MLflow lets logged models share a name. So each concurrent creator first marks every other candidate as void,
        and only then marks its own as live. Of any two, at least one sees the other, so at most one becomes live.
        """
        client = get_client()
        while self.logged_model_id is None:
            experiment_id = get_or_create_experiment(LOG_EXPERIMENT)
            tags = {_NAME_TAG: self.name}
            created_id = client.create_logged_model(experiment_id, _build_storage_key(self.name), tags=tags).model_id
            for candidate in _search_logged_models(experiment_id, self.name):
                if candidate.model_id != created_id and _write_once(candidate.model_id, _STATE_PARAM, "void") == "live":
                    self.logged_model_id = candidate.model_id
                    return candidate.model_id
            if _write_once(created_id, _STATE_PARAM, "live") == "live":
                self.logged_model_id = created_id
                client.finalize_logged_model(created_id, "READY")
            else:
                time.sleep(random.SystemRandom().uniform(0, _MAX_BACKOFF_SECONDS))
        return self.logged_model_id

    @property
    def _last_hash(self) -> str:
        return self.events[-1].hash if self.events else ""

    def _load_event(self, serialized: str) -> None:
        """Verify the next entry against the chain as it is stored, then migrate and parse it."""
        number = len(self.events) + 1
        try:
            body = json.loads(serialized)
            digest = body.pop("hash")
            signature = body.pop("signature")
            position = (body["log"], body["number"], body["previous"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self._build_integrity_error(f"entry {number} cannot be read") from None
        if hash_json(body) != digest:
            raise self._build_integrity_error(f"entry {number} was changed")
        if body["number"] != number:
            raise self._build_integrity_error(f"entry {number} is missing")
        if position != (self.name, number, self._last_hash):
            raise self._build_integrity_error(f"entry {number} does not match the previous entry's hash")
        entry = {**body, "hash": digest}
        try:
            document = migrate_document(entry, entry["format"], EVENT_MIGRATIONS, f"The log of {self.name}")
            self.events.append(validate_event(document, entry))
        except (ValidationError, KeyError, TypeError) as error:
            raise self._build_integrity_error(f"entry {number} is not a valid event") from error
        self.signature = signature

    def _build_integrity_error(self, cause: str) -> IntegrityError:
        return IntegrityError(f"The log of {self.name} is broken: {cause}. Restore MLflow's database from a backup.")


def append_event(name: str, event: EventT) -> EventT:
    """Append an event that is valid whatever precedes it to the log `name`, retrying after each conflict."""
    while True:
        if appended := EventLog.read(name).append(event):
            return appended


def validate_text(text: str, parameter: str) -> str:
    """Return a user's text, stripped, for an entry. Raises InputError if it is too long or not valid Unicode."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"The {parameter} has {len(text):,} characters, and the limit is {_MAX_TEXT_LENGTH:,}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The {parameter} is not valid Unicode. Set the terminal to UTF-8.") from None
    return text.strip()


def list_log_names() -> list[str]:
    """Return the name of every log in the registry, sorted."""
    client = get_client()
    experiment = client.get_experiment_by_name(LOG_EXPERIMENT)
    if experiment is None:
        return []
    logged_models = iter_search_results(client.search_logged_models, [experiment.experiment_id])
    return sorted(model.tags[_NAME_TAG] for model in logged_models if _is_live(model) and _NAME_TAG in model.tags)


def _search_logged_models(experiment_id: str, name: str) -> list[LoggedModel]:
    oldest_first = [{"field_name": "creation_timestamp", "ascending": True}]
    filter_string = f"name = '{_build_storage_key(name)}'"
    return get_client().search_logged_models([experiment_id], filter_string, order_by=oldest_first)


def _is_live(logged_model: LoggedModel) -> bool:
    return logged_model.params.get(_STATE_PARAM) == "live"


def _write_once(logged_model_id: str, key: str, value: str) -> str:
    """Try to set a param, and return its stored value. A lost response and a conflict raise the same exception."""
    try:
        get_client().log_model_params(logged_model_id, {key: value})
    except MlflowException:
        stored_value = get_client().get_logged_model(logged_model_id).params.get(key)
        if stored_value is None:
            raise
        return stored_value
    return value


def _build_storage_key(name: str) -> str:
    """Return a string that is valid as a logged model's name, as a tag's key and inside a filter string."""
    return f"{re.sub('[^A-Za-z0-9]', '-', name)}-{hash_json(name)[:12]}"
