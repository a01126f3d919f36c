"""The approval policy and the valid approvals, derived by replaying a model's log.

Writers and `verify` share this code. An entry that breaks a rule therefore has no effect, whoever appended it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from diptych.registry.actor import normalize_user
from diptych.registry.events import (
    ApprovalEvent,
    LogEvent,
    PolicyEvent,
    RegisterEvent,
    TransitionEvent,
    UploadEvent,
)


class ApprovalPolicy(NamedTuple):
    approvals: int = 0
    exempt_reindex: bool = False
    """A version with the champion's weights needs no approval, unless it is promoted by override."""

    def is_weaker_than(self, other: "ApprovalPolicy") -> bool:
        """Return whether this policy allows a promotion that `other` refuses."""
        adds_exemption = self.exempt_reindex and not other.exempt_reindex and other.approvals > 0
        return self.approvals < other.approvals or adds_exemption


@dataclass(frozen=True)
class ApprovalStatus:
    """The approvals of one version against one champion."""

    required: int
    events: list[ApprovalEvent]
    """The valid approvals: one for each user who is not an author."""
    authors: list[str]

    @property
    def approvers(self) -> list[str]:
        return [event.user for event in self.events]

    @property
    def missing(self) -> int:
        return max(0, self.required - len(self.events))


class PolicyViolation(NamedTuple):
    transition: TransitionEvent
    cause: str


class ApprovalState:
    """The state after the last of `events`.

    Attributes:
        policy: The policy in effect.
        policy_requests: The requests for each weaker policy that too few users have requested so far.
        promotion_statuses: The approvals that each promotion had, by the number of its entry.
        violations: The transitions that violated the policy in effect when they were logged.
        authorized_champions: The versions that have had a valid promotion. A rollback may restore only these.
    """

    def __init__(self, events: Iterable[LogEvent]) -> None:
        self.policy = ApprovalPolicy()
        self.policy_requests: dict[ApprovalPolicy, dict[str, PolicyEvent]] = {}
        self.promotion_statuses: dict[int, ApprovalStatus] = {}
        self.violations: list[PolicyViolation] = []
        self._versions: dict[int | None, RegisterEvent] = {}
        self._first_digest_by_weights: dict[str | None, str] = {}
        self._authors_by_digest: dict[str, set[str]] = defaultdict(set)
        self._approvals: list[ApprovalEvent] = []
        self._champion: int | None = None
        self._champion_event_number = 0
        self.authorized_champions: set[int] = set()
        for event in events:
            match event:
                case UploadEvent() | RegisterEvent():
                    self._apply_registration(event)
                case PolicyEvent():
                    self._apply_policy_request(event)
                case ApprovalEvent() if event.champion_event_number == self._champion_event_number:
                    self._approvals.append(event)
                case TransitionEvent():
                    self._apply_transition(event)

    def get_status(self, version: int, *, override: bool = False) -> ApprovalStatus:
        """Return what promoting a registered version against the current champion requires, and what it has."""
        registration = self._versions[version]
        champion = self._versions.get(self._champion)
        has_champion_weights = bool(champion and champion.weights and champion.weights == registration.weights)
        authors = set(self._authors_by_digest[registration.digest])
        if registration.weights and not has_champion_weights:
            # Otherwise a reindex by another user would let the user who trained the weights approve them.
            authors |= self._authors_by_digest[self._first_digest_by_weights[registration.weights]]
        parent = self._versions.get(registration.appended_to)
        while parent and parent.version not in self.authorized_champions:
            authors |= self._authors_by_digest[parent.digest]
            parent = self._versions.get(parent.appended_to)
        excluded_users = set(map(normalize_user, authors))
        events = []
        for event in self._approvals:
            user = normalize_user(event.user)
            if (event.version, event.digest) == (version, registration.digest) and user not in excluded_users:
                excluded_users.add(user)
                events.append(event)
        is_exempt = self.policy.exempt_reindex and has_champion_weights and not override
        return ApprovalStatus(0 if is_exempt else self.policy.approvals, events, sorted(authors))

    def _apply_registration(self, event: UploadEvent | RegisterEvent) -> None:
        requesters = (event.requested_by or "").split(",")
        self._authors_by_digest[event.digest].update(filter(None, (event.user, *requesters)))
        if isinstance(event, RegisterEvent):
            self._versions[event.version] = event
            self._first_digest_by_weights.setdefault(event.weights, event.digest)

    def _apply_policy_request(self, event: PolicyEvent) -> None:
        """A weaker policy needs as many users as a promotion does: its requester, and the required approvers."""
        requested = ApprovalPolicy(event.approvals, event.exempt_reindex)
        if requested.is_weaker_than(self.policy):
            requests = self.policy_requests.setdefault(requested, {})
            requests.setdefault(normalize_user(event.user), event)
            if len(requests) <= self.policy.approvals:
                return
        self.policy = requested
        self.policy_requests = {}

    def _apply_transition(self, event: TransitionEvent) -> None:
        version = event.to_version
        if version is not None:
            if event.action == "promote" and version in self._versions:
                self.promotion_statuses[event.number] = self.get_status(version, override=event.override)
            if cause := self._describe_violation(event):
                self.violations.append(PolicyViolation(event, cause))
            else:
                self.authorized_champions.add(version)
        self._champion = version
        self._champion_event_number = event.number
        self._approvals = []

    def _describe_violation(self, event: TransitionEvent) -> str | None:
        registration = self._versions.get(event.to_version)
        if registration is None or registration.digest != event.digest:
            return "no version was registered with that number and digest"
        if status := self.promotion_statuses.get(event.number):
            return f"it had {len(status.events)} of {status.required} required approvals" if status.missing else None
        return None if event.to_version in self.authorized_champions else "it had no earlier valid promotion"
