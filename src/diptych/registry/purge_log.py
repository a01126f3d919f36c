"""The purge events of the logs, which distinguish a purge from tampering.

In a model's log, a `VersionPurgeStartEvent` precedes any change to a version's files, and a `VersionPurgeEndEvent`
follows the last. In the withdrawal log, a `PurgeStartEvent` names everything else that is erased.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from diptych.errors import IntegrityError
from diptych.registry import signing
from diptych.registry.event_log import EventLog
from diptych.registry.events import BaseEvent, FileHash, PurgeStartEvent, VersionPurgeEndEvent, VersionPurgeStartEvent
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import hash_file, hash_json

_PURGE_CHANGES_FORMAT = DocumentFormat("purged.json")
PURGE_CHANGES_FILE = _PURGE_CHANGES_FORMAT.file_name
"""The file with a version's purge changes, for loading it without a registry."""


@dataclass
class PurgeChanges:
    """How purges changed the files of one version. It is empty for a version that was never purged."""

    hashes: dict[str, FileHash] = field(default_factory=dict)
    """The hash that each changed file has after the last purge."""
    previous_hashes: dict[str, set[FileHash]] = field(default_factory=lambda: defaultdict(set))
    pending_hashes: dict[str, set[FileHash]] = field(default_factory=lambda: defaultdict(set))
    """The previous hashes that are still valid, because the purge that replaces them has not finished."""
    last_event: VersionPurgeStartEvent | VersionPurgeEndEvent | None = None

    @classmethod
    def from_log(cls, log: EventLog, digest: str) -> Self:
        """Replay the purge events of the version with this digest."""
        purge_changes = cls()
        for event in log.events:
            if not isinstance(event, (VersionPurgeStartEvent, VersionPurgeEndEvent)) or event.digest != digest:
                continue
            purge_changes.last_event = event
            if isinstance(event, VersionPurgeEndEvent):
                purge_changes.pending_hashes.clear()
                continue
            for path, change in event.files.items():
                purge_changes.hashes[path] = change["new"]
                purge_changes.previous_hashes[path].add(change["old"])
                purge_changes.pending_hashes[path].add(change["old"])
        return purge_changes

    @classmethod
    def from_directory(cls, directory: Path, digest: str) -> Self:
        """Read the purge changes inside a copy of a version.

        Raises:
            IntegrityError: The file is damaged, or lacks a required signature for this digest.
        """
        path = directory / PURGE_CHANGES_FILE
        if not path.is_file():
            return cls()
        try:
            document = _PURGE_CHANGES_FORMAT.read(directory)
            hashes = dict(document["files"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise IntegrityError(f"{path} is damaged. Download the version again.") from None
        payload = _get_signed_payload(digest, hashes)
        if signing.is_signature_required() and not signing.is_signature_valid(payload, document.get("signature")):
            raise IntegrityError(f"{path} is not signed with the team's key, and no signed log records that purge.")
        return cls({**hashes, PURGE_CHANGES_FILE: hash_file(path)})

    @property
    def is_pending(self) -> bool:
        return isinstance(self.last_event, VersionPurgeStartEvent)


def write_purge_changes(directory: Path, digest: str, hashes: dict[str, FileHash]) -> None:
    """Write the file that `PurgeChanges.from_directory` reads, signed if there is a signing key."""
    files = {path: hashes[path] for path in sorted(hashes) if path != PURGE_CHANGES_FILE}
    signature = signing.sign_content(_get_signed_payload(digest, files)) if signing.can_sign() else None
    _PURGE_CHANGES_FORMAT.write(directory, {"files": files, "signature": signature})


def find_purged_targets(withdrawal_log: EventLog, store: str) -> dict[str, PurgeStartEvent]:
    """Return the last purge of each target in `store`."""
    events = withdrawal_log.filter_events(PurgeStartEvent)
    return {target: event for event in events for target in event.targets.get(store, ())}


def describe_purge_entry(event: BaseEvent) -> str:
    """Return an event's date, user and position in its log, as a clause."""
    return f"on {event.timestamp[:10]} by {event.user} (entry {event.number} of the log of {event.log})"


def _get_signed_payload(digest: str, hashes: dict[str, FileHash]) -> bytes:
    return hash_json(["purge", digest, hashes]).encode()
