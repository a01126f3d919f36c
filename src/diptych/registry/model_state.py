"""A model's state, derived from its event log: its versions, their gate results, and the champion."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from diptych.errors import InputError, IntegrityError
from diptych.registry.approval_state import ApprovalState
from diptych.registry.check_result import CheckOutcome
from diptych.registry.event_log import EventLog, list_log_names
from diptych.registry.events import (
    WITHDRAWAL_LOG,
    AliasSyncEvent,
    GateResult,
    RegisterEvent,
    RetireEvent,
    TransitionEvent,
)
from diptych.tracking.client import get_client, validate_model_name

DIGEST_TAG = "diptych.digest"

VersionStatus = Literal["retired", "champion", "former champion", "never promoted"]
VersionStage = VersionStatus | CheckOutcome | Literal["awaiting approval", "not gated"]


@dataclass(frozen=True)
class ModelState:
    """A view of one model's log, as of the time when it was read."""

    log: EventLog

    @classmethod
    def read(cls, name: str) -> Self:
        """Read the state of the model `name`, which is empty if it was never registered.

        Raises:
            IntegrityError: The log is broken, or is missing although MLflow has versions of the model.
        """
        log = EventLog.read(validate_model_name(name))
        if log.logged_model_id is None and _has_versions(name):
            log = EventLog.read(name)  # Another process may have registered the first version since the first read.
            if log.logged_model_id is None:
                raise IntegrityError(
                    f"{name} has versions in MLflow, but its log is missing, and the withdrawal log may be too. "
                    "Restore MLflow's database from a backup."
                )
        return cls(log)

    @classmethod
    def read_registered(cls, name: str) -> Self:
        """Read the state of the model `name`. Raises InputError if it has no version."""
        state = cls.read(name)
        if state.versions:
            return state
        names = ", ".join(list_model_names())
        hint = f"Registered models: {names}." if names else "Train one with `diptych run DATA`, or check DIPTYCH_HOME."
        raise InputError(f"No model is named {name!r}. {hint}")

    @property
    def name(self) -> str:
        return self.log.name

    @cached_property
    def versions(self) -> dict[int, RegisterEvent]:
        return {event.version: event for event in self.log.filter_events(RegisterEvent)}

    @cached_property
    def retired(self) -> dict[int, RetireEvent]:
        return {event.version: event for event in self.log.filter_events(RetireEvent)}

    @cached_property
    def transitions(self) -> list[TransitionEvent]:
        return self.log.filter_events(TransitionEvent)

    @cached_property
    def approvals(self) -> ApprovalState:
        return ApprovalState(self.log.events)

    @property
    def champion(self) -> int | None:
        return self.transitions[-1].to_version if self.transitions else None

    @property
    def champion_event_number(self) -> int:
        """The number of the latest transition, or 0."""
        return self.transitions[-1].number if self.transitions else 0

    @property
    def pending_transition(self) -> TransitionEvent | None:
        """The latest transition, unless the log records that the champion alias was updated for it."""
        synced_numbers = {event.transition_number for event in self.log.filter_events(AliasSyncEvent)}
        if self.transitions and self.champion_event_number not in synced_numbers:
            return self.transitions[-1]
        return None

    @property
    def active_promotions(self) -> list[TransitionEvent]:
        """The promotions that no rollback has undone, oldest first."""
        stack: list[TransitionEvent] = []
        for transition in self.transitions:
            if transition.action == "promote":
                stack.append(transition)
            elif transition.action == "rollback":
                while stack and stack[-1].to_version != transition.to_version:
                    stack.pop()
        return stack

    def find_versions_with_same_weights(self, version: int) -> set[int]:
        """Return the other versions that differ from `version` only in their index or their lineage settings."""
        weights = self.versions[version].weights
        if weights is None:
            return set()
        return {number for number, event in self.versions.items() if event.weights == weights} - {version}

    def list_parents(self, version: int) -> list[int]:
        """Return the versions whose index segments an appended `version` includes, newest first."""
        parents = []
        while parent := self.versions[version].appended_to:
            parents.append(parent)
            version = parent
        return parents

    def get_gate_results(self, version: int | None) -> list[GateResult]:
        """Return every gate result of `version`, oldest first."""
        return self._gate_results_by_version.get(version, [])

    def get_gate_outcome(self, version: int) -> CheckOutcome | None:
        """Return the outcome of the latest gate result of `version`, or None if it has none."""
        results = self.get_gate_results(version)
        return results[-1].outcome if results else None

    def get_significant_gate_results(self, version: int) -> list[GateResult]:
        """Return the results that a promotion cites, each distinct refusal, and the latest.

        Each scheduled run on unchanged data appends another result, so repeats are omitted.
        """
        results = self.get_gate_results(version)
        first_refusals: dict[tuple[int | None, str], int] = {}
        for result in results:
            if not result.passed:
                first_refusals.setdefault((result.champion, result.data), result.number)
        numbers = {*first_refusals.values(), *(transition.gate_result_number for transition in self.transitions)}
        return [result for result in results if result.number in numbers or result is results[-1]]

    def get_current_gate_result(self, version: int) -> GateResult | None:
        """Return the latest result that can support a promotion: one since the last transition, and not obsolete."""
        for result in reversed(self.get_gate_results(version)):
            if result.champion_event_number == self.champion_event_number and not result.is_obsolete:
                return result
        return None

    def describe_gate_history(self, version: int) -> list[str]:
        """Return a sentence for each refusal and each override of `version`. No later gate result removes one."""
        sentences = {
            result.number: f"On {result.timestamp[:10]} it did not pass the gate (entry {result.number})."
            for result in self.get_significant_gate_results(version)
            if not result.passed
        }
        for transition in self.transitions:
            if transition.to_version == version and transition.override:
                sentences[transition.number] = (
                    f"On {transition.timestamp[:10]} it was promoted by override (entry {transition.number}): "
                    f"{transition.reason}"
                )
        return [sentences[number] for number in sorted(sentences)]

    def get_production_periods(self, version: int) -> list[dict[str, str | None]]:
        """Return the "from" and "until" timestamps of each period as champion. "until" is None for the current one."""
        end_times = [*(transition.timestamp for transition in self.transitions[1:]), None]
        return [
            {"from": transition.timestamp, "until": end_time}
            for transition, end_time in zip(self.transitions, end_times, strict=False)
            if transition.to_version == version
        ]

    def get_status(self, version: int) -> VersionStatus:
        if version in self.retired:
            return "retired"
        if version == self.champion:
            return "champion"
        return "former champion" if version in self._transitions_by_target else "never promoted"

    def get_stage(self, version: int) -> VersionStage:
        """Return `get_status`, with "never promoted" replaced by the state of the version's gate and approvals."""
        status = self.get_status(version)
        if status != "never promoted":
            return status
        gate_result = self.get_current_gate_result(version)
        if gate_result and gate_result.passed and self.approvals.get_status(version).missing:
            return "awaiting approval"
        return self.get_gate_outcome(version) or "not gated"

    def was_overridden(self, version: int) -> bool:
        """Return whether `version` was ever promoted by override."""
        return any(transition.override for transition in self._transitions_by_target.get(version, ()))

    def get_approvers(self, version: int) -> list[str]:
        """Return the users whose approval of `version` is valid, or was when it was promoted."""
        numbers = (transition.number for transition in self._transitions_by_target.get(version, ()))
        statuses = [*map(self.approvals.promotion_statuses.get, numbers), self.approvals.get_status(version)]
        return sorted({user for status in filter(None, statuses) for user in status.approvers})

    @cached_property
    def _gate_results_by_version(self) -> dict[int | None, list[GateResult]]:
        results: dict[int | None, list[GateResult]] = {}
        for result in self.log.filter_events(GateResult):
            results.setdefault(result.version, []).append(result)
        return results

    @cached_property
    def _transitions_by_target(self) -> dict[int | None, list[TransitionEvent]]:
        transitions: dict[int | None, list[TransitionEvent]] = {}
        for transition in self.transitions:
            transitions.setdefault(transition.to_version, []).append(transition)
        return transitions


def list_model_names() -> list[str]:
    """Return the name of every model that has a log, classifiers included."""
    return [name for name in list_log_names() if name != WITHDRAWAL_LOG]


def _has_versions(name: str) -> bool:
    return bool(get_client().search_model_versions(f"name = '{name}' and tags.`{DIGEST_TAG}` != ''", max_results=1))
