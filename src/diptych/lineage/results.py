"""The results of the public lineage functions. Each is also the document that its command prints with `--json`."""

from typing import Any, Literal, TypedDict

SubjectKind = Literal["record", "group"]
WithdrawalKind = Literal["record", "group", "either"]
"""It is "either" for an id that no version contained."""
Role = Literal["trained", "validated", "tested", "indexed", "evaluated"]
Store = Literal["version", "local_copy", "upload", "step_output", "run_directory", "cache", "archive", "feedback"]


class HistoryResult(TypedDict):
    name: str
    at: str | None
    """The requested time in ISO 8601, UTC, or None for the present."""
    champion: int | None
    promotions: list[dict[str, Any]]
    """The entries that changed the champion."""
    entries: list[dict[str, Any]]
    """The log's entries up to `at`, as they are stored."""
    alias: int | None
    """The version that MLflow's champion alias points to now."""
    alias_warning: str | None
    """Set if the alias was changed outside Diptych."""
    head: str
    """The current heads of the model's log and the withdrawal log, for `verify(head=...)`."""


class Finding(TypedDict):
    part: str
    """One of registry, log, files, runs, classifier, encoders and data."""
    message: str


class VerificationResult(TypedDict):
    ok: bool
    """True if `problems` is empty."""
    signature_checked: bool
    model: str
    """The argument of `verify`."""
    name: str | None
    """None, like `version`, if the log is too damaged to resolve `model`."""
    version: int | None
    checked: list[str]
    """The parts that were checked."""
    problems: list[Finding]
    notes: list[Finding]
    """Findings that are not integrity errors, such as a logged purge."""


class RecordUsage(TypedDict):
    id: str
    matched_by: list[str]
    """The interpretations of the subject that match this record: record, group or image."""
    roles: list[Role]


class EvaluationUsage(TypedDict):
    run_id: str
    at: str
    by: str


class VersionUsage(TypedDict):
    name: str
    version: int
    status: str
    roles: list[Role]
    """The union of the records' roles."""
    records: list[RecordUsage]
    classifier: str | None
    """NAME/VERSION of the version's classifier, if it was fitted on one of the records."""
    production: list[dict[str, str | None]]
    """The "from" and "until" timestamps of each period as champion. "until" is None for the current one."""
    evaluations: list[EvaluationUsage]
    """Each `evaluate` call that scored one of the records."""


class UsageSummary(TypedDict):
    versions: list[VersionUsage]
    unsearched: list[str]
    """A message for each reason why `versions` may be incomplete."""


class WithdrawalSummary(TypedDict):
    kind: WithdrawalKind
    at: str
    by: str
    reason: str


class FeedbackUsage(TypedDict):
    name: str
    location: str
    items: int
    """The number of stored judgments and queries that match the subject."""


class TraceResult(UsageSummary):
    id: str
    feedback: list[FeedbackUsage]
    withdrawn: list[WithdrawalSummary]
    """The withdrawals that cover the subject or one of its records."""


class WithdrawResult(UsageSummary):
    id: str
    kind: WithdrawalKind
    at: str
    by: str


class PurgeTarget(TypedDict):
    store: Store
    target: str


class WithdrawalStatus(WithdrawalSummary):
    number: int
    """The entry's position in the withdrawal log."""
    record: str | None
    """The id of a known record. Any other id is stored only as a keyed hash."""
    complete: bool
    versions_to_retire: list[str]
    data_to_purge: list[PurgeTarget]


class WithdrawalsResult(TypedDict):
    complete: bool
    """True if every withdrawal is complete."""
    withdrawals: list[WithdrawalStatus]
    versions_to_retire: list[str]
    """NAME/VERSION of each version that was fitted on a withdrawn record and is not retired."""
    data_to_purge: list[PurgeTarget]
    runs_in_progress: list[str]
    errors: list[str]
    """A message for each store that could not be read or changed."""
    not_recallable: list[str]
    """The kinds of copy that no purge can erase."""


class PurgeResult(WithdrawalsResult):
    purged: list[PurgeTarget]
