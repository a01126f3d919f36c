"""The withdrawal log: records and groups that no later run, index or search may use, in any model or version."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

from diptych.data.pseudonyms import check_comparable
from diptych.data.records import Record
from diptych.registry.event_log import EMPTY_HEAD, EventLog, append_event
from diptych.registry.events import WITHDRAWAL_LOG, WithdrawEvent
from diptych.registry.record_matching import ContentHashes, RecordTable, Subject
from diptych.registry.snapshot_search import SnapshotCatalog, SnapshotRef, load_tables

if TYPE_CHECKING:
    from diptych.data.snapshot import Snapshot

logger = logging.getLogger(__name__)

_REFRESH_INTERVAL_SECONDS = 2.0
_REFRESH_TIMEOUT_SECONDS = 1.0
# A cached log older than this, as in an idle server, is stale. Its refresh uses this value as the timeout.
_STALE_SECONDS = 10.0

_local_withdrawal_count = 0
# Events and snapshots are immutable, so both caches stay valid for the life of the process.
_subjects_by_event_hash: dict[str, Subject] = {}
_tables_by_snapshot: "WeakKeyDictionary[Snapshot, RecordTable]" = WeakKeyDictionary()


@dataclass(frozen=True)
class WithdrawalLog:
    """A view of the withdrawal log, as of the time when it was read."""

    log: EventLog

    @classmethod
    def read(cls) -> Self:
        return cls(EventLog.read(WITHDRAWAL_LOG))

    @cached_property
    def events(self) -> list[WithdrawEvent]:
        """The withdrawals, oldest first, without the log's other events."""
        return self.log.filter_events(WithdrawEvent)

    @cached_property
    def subjects(self) -> list[tuple[WithdrawEvent, Subject]]:
        """Each withdrawal with its subject. Content hashes that an event lacks are read from the snapshots."""
        uncached = [event for event in self.events if event.hash not in _subjects_by_event_hash]
        subjects = {event.hash: _parse_subject(event) for event in uncached}
        if unresolved := [event for event in uncached if event.content is None]:
            catalog = SnapshotCatalog.read(registered_before=max(event.timestamp for event in unresolved))
            results = catalog.resolve_subjects([subjects[event.hash] for event in unresolved])
            subjects |= {event.hash: subject for event, (subject, _) in zip(unresolved, results, strict=True)}
        _subjects_by_event_hash.update(subjects)
        return [(event, _subjects_by_event_hash[event.hash]) for event in self.events]

    def find_withdrawn_ids(self, name: str, snapshot: "Snapshot") -> set[str]:
        """Return the withdrawn ids in a snapshot of the model `name`. A server needs no group secret for this."""
        return set().union(*(_match_snapshot(subject, name, snapshot) for _, subject in self.subjects))

    def match_event(self, event: WithdrawEvent, name: str, snapshot: "Snapshot") -> set[str]:
        """Return the ids of the records in a snapshot of the model `name` that one withdrawal covers."""
        subject = next(subject for candidate, subject in self.subjects if candidate.hash == event.hash)
        return _match_snapshot(subject, name, snapshot)

    def build_filter(self, name: str) -> "WithdrawalFilter":
        """Return the filter for datasets of the model `name`."""
        self.check_keys()
        return WithdrawalFilter(name, [subject for _, subject in self.subjects])

    def check_keys(self) -> None:
        """Raise InputError if a withdrawal was keyed with another group secret."""
        check_comparable(event.key for event in self.events if event.key)


@dataclass
class WithdrawalFilter:
    """Selects the withdrawn records of a dataset for the model `name`."""

    name: str
    subjects: list[Subject]

    def select(self, records: Sequence[Record]) -> set[int]:
        """Return the indices of the withdrawn records. Detecting templates and renamed groups needs all records."""
        table = RecordTable.from_records(records if self.subjects else [])
        return {index for subject in self.subjects for index in subject.match(self.name, table)}

    def __call__(self, record: Record) -> bool:
        return bool(self.select([record]))


def build_withdrawal_filter(name: str) -> WithdrawalFilter:
    """Read the withdrawal log, and return its filter for datasets of the model `name`."""
    return WithdrawalLog.read().build_filter(name)


def add_withdrawal(event: WithdrawEvent) -> WithdrawEvent:
    """Append `event` to the log, invalidate every `WithdrawalCache` of this process, and return the appended event."""
    global _local_withdrawal_count
    event = append_event(WITHDRAWAL_LOG, event)
    _local_withdrawal_count += 1
    return event


class WithdrawalCache:
    """A callable that returns the withdrawn ids of one version, and refreshes them when they expire.

    The refresh runs in a thread, so that an unresponsive tracking server cannot block searches. After a timeout or an
    error, the cached ids are returned. An id is never removed from them.
    """

    def __init__(self, name: str, get_snapshot: Callable[[], "Snapshot"]) -> None:
        self._name = name
        self._get_snapshot = get_snapshot
        self._withdrawn_ids: set[str] = set()
        self._head = EMPTY_HEAD
        self._is_failing = False
        self._local_withdrawal_count = _local_withdrawal_count
        self._lock = threading.Lock()
        self._refresh_thread = threading.Thread()
        self._refresh_start_time = time.monotonic()
        self._read_log()

    def __call__(self) -> set[str]:
        local_count = _local_withdrawal_count
        if local_count != self._local_withdrawal_count:
            self._read_log()
            self._local_withdrawal_count = local_count
        with self._lock:
            is_expired = time.monotonic() - self._refresh_start_time > _REFRESH_INTERVAL_SECONDS
            if is_expired and not self._refresh_thread.is_alive():
                self._refresh_start_time = time.monotonic()
                self._refresh_thread = threading.Thread(target=self._refresh, daemon=True)
                self._refresh_thread.start()
            is_stale = self._refresh_start_time - self._last_read_time > _STALE_SECONDS
            deadline = self._refresh_start_time + (_STALE_SECONDS if is_stale else _REFRESH_TIMEOUT_SECONDS)
            thread = self._refresh_thread
        if thread.is_alive() and not self._is_failing:
            thread.join(max(0, deadline - time.monotonic()))
        return self._withdrawn_ids

    def _read_log(self) -> None:
        withdrawals = WithdrawalLog.read()
        if withdrawals.log.head != self._head:
            withdrawn_ids = withdrawals.find_withdrawn_ids(self._name, self._get_snapshot())
            self._withdrawn_ids = self._withdrawn_ids | withdrawn_ids
            self._head = withdrawals.log.head
        self._last_read_time = time.monotonic()

    def _refresh(self) -> None:
        try:
            self._read_log()
            self._is_failing = False
        except Exception as error:
            if not self._is_failing:
                logger.warning("searching with the last withdrawal log that could be read. %s", error)
            self._is_failing = True


def _parse_subject(event: WithdrawEvent) -> Subject:
    has_content = event.content is not None
    return Subject(
        is_group=event.kind == "group",
        model=event.model,
        # Without content hashes, the id is the only way to find the record, and it applies in every model.
        record_id=None if has_content else event.record,
        id_keys=[event.key] if event.key and event.kind != "group" else [],
        group_keys=[] if event.kind == "record" else event.group_keys,
        members=event.members,
        verify_members=has_content,
        content=ContentHashes(**{name: frozenset(hashes) for name, hashes in (event.content or {}).items()}),
        load_sources=partial(load_tables, [SnapshotRef(**ref) for ref in event.sources]),
    )


def _match_snapshot(subject: Subject, name: str, snapshot: "Snapshot") -> set[str]:
    table = _tables_by_snapshot.get(snapshot)
    if table is None:
        table = RecordTable.from_columns(snapshot.frame)
        _tables_by_snapshot[snapshot] = table
    return {table.rows[index].id for index in subject.match(name, table)}
