"""The schema of the event logs: one class for each value of an entry's `event` key.

A model's log contains `ModelLogEvent`s. The withdrawal log, which all models share, contains `WithdrawalLogEvent`s.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, TypeAdapter

from diptych.config.migrations import CONFIG_FORMAT_VERSION, migrate_config_section
from diptych.config.registry import GateConfig
from diptych.registry.check_result import CheckOutcome, CheckResult
from diptych.registry.version_metadata import ClassifierReference, VersionKind
from diptych.utils.documents import Document

WITHDRAWAL_LOG = "withdrawal list"  # A model's name cannot contain a space.

FileHash = str | None
"""A SHA-256, or None for a file that does not exist."""
TransitionAction = Literal["promote", "rollback", "retire"]

# The JSON key of each field whose name differs from it.
_JSON_KEYS = {
    "timestamp": "at",
    "user": "by",
    "from_version": "from",
    "to_version": "to",
    "alias_version": "alias",
    "champion_event_number": "since",
    "comparisons": "figures",
    "gate_result_number": "verdict",
    "transition_number": "move",
}


class BaseEvent(BaseModel):
    """The fields that `EventLog.append` assigns. They have their defaults only in an event that is not appended yet."""

    model_config = ConfigDict(
        frozen=True, populate_by_name=True, alias_generator=lambda name: _JSON_KEYS.get(name, name)
    )

    log: str = ""
    number: int = 0
    """The position in the log, from 1."""
    timestamp: str = ""
    """In ISO 8601, UTC."""
    user: str = ""
    via: str | None = None
    """The account of the server that authenticated `user` and wrote the entry."""
    requested_by: str | None = None
    """The comma-separated users who started the run that wrote the entry under a service account."""
    hash: str = ""
    entry: SkipValidation[Document] = Field(default_factory=dict, repr=False)
    """The entry as it is stored, before migration and without its signature. `hash` covers its other keys."""

    def dump_payload(self) -> Document:
        """Return `event` and the subclass's fields, by JSON key."""
        return self.model_dump(mode="json", by_alias=True, exclude=set(BaseEvent.model_fields))


class VersionContent(BaseModel):
    """The identity of a version's files, as an upload and its registration both record it."""

    key: str
    """The idempotency key: a hash of the inputs that determine the files."""
    digest: str
    """The SHA-256 of checksums.json."""
    kind: VersionKind
    classifier: ClassifierReference | None
    hashes: dict[str, str]
    """The SHA-256 of the signature and of each snapshot, so that `trace` need not download checksums.json."""
    weights: str | None
    """A hash of the files in model/, or None if the release that uploaded them recorded none."""
    appended_to: int | None = None
    """The version whose index this one extends. Its own index snapshot then has only the appended records."""


class UploadEvent(BaseEvent, VersionContent):
    """A version's files were stored as the MLflow logged model `model_id`."""

    event: Literal["upload"] = "upload"
    model_id: str
    run_id: str


class DiscardEvent(BaseEvent):
    """A purge deleted an upload that was never registered."""

    event: Literal["discard"] = "discard"
    model_id: str


class RegisterEvent(BaseEvent, VersionContent):
    """An upload was given the number `version`."""

    event: Literal["register"] = "register"
    version: int


class GateResult(BaseEvent):
    """The gate ran on `version`."""

    event: Literal["verdict"] = "verdict"
    version: int
    champion: int | None
    champion_event_number: int
    """The number of the latest transition when the gate ran, or 0. A later transition invalidates the result."""
    passed: bool
    outcome: CheckOutcome
    metric: str
    checks: list[CheckResult]
    comparisons: dict[str, dict[str, Any]]
    """The result of `PairedScores.summarize` for each of "baseline", "champion" and "reference" that was scored."""
    data: str
    """The dataset's digest."""
    reference: str | None
    """The digest of `gate.reference`."""
    settings: dict[str, Any]
    """The config's `gate` section, in the format `config_format`."""
    config_format: int = CONFIG_FORMAT_VERSION
    is_obsolete: bool = Field(default=False, exclude=True)
    """Set by a migration if the release that ran the gate had weaker checks. The result supports no promotion."""

    @property
    def config(self) -> GateConfig:
        return GateConfig.model_validate(migrate_config_section("gate", self.settings, self.config_format))


class EvaluationEvent(BaseEvent):
    """`diptych evaluate` scored `version` on a dataset."""

    event: Literal["evaluate"] = "evaluate"
    version: int
    run_id: str
    """The MLflow run with every metric."""
    source: str
    data: str
    """The digest of the scored records."""
    snapshot: str
    """The SHA-256 of their snapshot."""
    records: int
    metric: str
    """The primary metric, for which `value` and its 95% `interval` are given."""
    value: float | None
    interval: tuple[float | None, float | None]


class PolicyEvent(BaseEvent):
    """A user requested an approval policy. `ApprovalState` decides when it applies."""

    event: Literal["policy"] = "policy"
    approvals: int = Field(ge=0)
    exempt_reindex: bool
    reason: str


class ApprovalEvent(BaseEvent):
    """A user approved replacing `champion` with the version that has this digest."""

    event: Literal["approve"] = "approve"
    version: int
    digest: str
    champion: int | None
    champion_event_number: int
    """The number of the latest transition, or 0. A later transition invalidates the approval."""
    reason: str


class TransitionEvent(BaseEvent):
    """The champion changed. None as a version means that there is no champion."""

    event: Literal["move"] = "move"
    action: TransitionAction
    from_version: int | None
    to_version: int | None
    reason: str
    alias_version: int | None
    """The version that the champion alias pointed to beforehand."""
    digest: str | None
    gate_result_number: int | None
    override: bool
    withdrawn_count: int
    """The number of withdrawn records that `to_version` was fitted on."""


class AliasSyncEvent(BaseEvent):
    """The champion alias was updated to match a transition."""

    event: Literal["mirror"] = "mirror"
    transition_number: int


class AliasRepairEvent(BaseEvent):
    """The champion alias, which another client had set to `alias_version`, is about to be reset to `version`."""

    event: Literal["repair"] = "repair"
    alias_version: int | None
    version: int
    reason: str


class RetireEvent(BaseEvent):
    """`version` is permanently excluded from production."""

    event: Literal["retire"] = "retire"
    version: int
    reason: str


class VersionPurgeStartEvent(BaseEvent):
    """A purge is about to replace or delete files of a version."""

    event: Literal["purge"] = "purge"
    version: int
    digest: str
    files: dict[str, dict[str, FileHash]]
    """The "old" and the "new" hash of each path."""


class VersionPurgeEndEvent(BaseEvent):
    """A purge has replaced every file that its `VersionPurgeStartEvent` lists."""

    event: Literal["purged"] = "purged"
    version: int
    digest: str
    withdrawals: list[int]
    """The numbers of the withdrawals whose records were removed from the index."""
    records_sha256: str
    """A hash of those records' ids."""
    index_size: int
    """The size of export/ afterwards, in bytes."""


class SignEvent(BaseEvent):
    """The owner of a signing key endorsed every earlier entry."""

    event: Literal["sign"] = "sign"
    reason: str


class WithdrawEvent(BaseEvent):
    """A record or a group was withdrawn."""

    event: Literal["withdraw"] = "withdraw"
    kind: Literal["record", "group", "either"]
    """It is "either" for an id that no version contained."""
    record: str | None = None
    """The id of a known record."""
    key: str | None = None
    """The keyed hash of any other id, which may be a patient number."""
    group_keys: list[str] = Field(default_factory=list)
    """The keyed hash of each spelling of the group."""
    model: str | None
    """The only model in which the id and the keys apply, or None for every model."""
    members: dict[str, list[str]]
    """The ids of the matched records, by model."""
    content: dict[str, list[str]] | None
    """The fields of those records' `ContentHashes`. If None, they are derived from the registered snapshots."""
    sources: list[dict[str, Any]]
    """The fields of each `SnapshotRef` that `content` came from."""
    reason: str


class PurgeStartEvent(BaseEvent):
    """A purge is about to erase `targets`."""

    event: Literal["purge"] = "purge"
    withdrawals: list[int]
    targets: dict[str, list[str]]
    """The targets to erase, by store name."""


class PurgeEndEvent(BaseEvent):
    """The purge that started with the entry numbered `purge` has ended."""

    event: Literal["purged"] = "purged"
    purge: int
    error_count: int


ModelLogEvent = Annotated[
    UploadEvent
    | DiscardEvent
    | RegisterEvent
    | GateResult
    | EvaluationEvent
    | PolicyEvent
    | ApprovalEvent
    | TransitionEvent
    | AliasSyncEvent
    | AliasRepairEvent
    | RetireEvent
    | VersionPurgeStartEvent
    | VersionPurgeEndEvent
    | SignEvent,
    Field(discriminator="event"),
]
WithdrawalLogEvent = Annotated[
    WithdrawEvent | PurgeStartEvent | PurgeEndEvent | SignEvent, Field(discriminator="event")
]
LogEvent = ModelLogEvent | WithdrawalLogEvent

_MODEL_LOG_ADAPTER: TypeAdapter[LogEvent] = TypeAdapter(ModelLogEvent)
_WITHDRAWAL_LOG_ADAPTER: TypeAdapter[LogEvent] = TypeAdapter(WithdrawalLogEvent)


def validate_event(document: Document, entry: Document) -> LogEvent:
    """Build the event for a stored `entry` from its migrated form, `document`. Raises pydantic's ValidationError."""
    adapter = _WITHDRAWAL_LOG_ADAPTER if document["log"] == WITHDRAWAL_LOG else _MODEL_LOG_ADAPTER
    return adapter.validate_python({**document, "entry": entry})
