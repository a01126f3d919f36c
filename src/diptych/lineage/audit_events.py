"""The parts of an audit that come from the logs: gate results, approvals, promotions, evaluations and withdrawals."""

from typing import Any

from diptych.registry.events import ApprovalEvent, EvaluationEvent, PolicyEvent, PurgeEndEvent, PurgeStartEvent
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.withdrawals import WithdrawalLog


def summarize_events(state: ModelState, number: int) -> dict[str, Any]:
    """Return a version's entries in the model's log. Approvals and evaluations include those of its weights."""
    transitions = [event for event in state.transitions if number in (event.from_version, event.to_version)]
    versions = {number, *state.find_versions_with_same_weights(number)}
    promotion_statuses = state.approvals.promotion_statuses
    return {
        "stage": state.get_stage(number),
        "verdicts": [event.entry for event in state.get_gate_results(number)],
        "key_verdicts": [event.entry for event in state.get_significant_gate_results(number)],
        "gate_history": state.describe_gate_history(number),
        "policy": state.approvals.policy._asdict(),
        "policy_requests": [event.entry for event in state.log.filter_events(PolicyEvent)],
        "authors": state.approvals.get_status(number).authors,
        "approvals": [event.entry for event in state.log.filter_events(ApprovalEvent) if event.version in versions],
        "promotions": [event.entry for event in transitions],
        "promotion_approvals": [
            {"entry": event.number, "required": status.required, "approvers": status.approvers}
            for event in transitions
            if (status := promotion_statuses.get(event.number))
        ],
        "production": state.get_production_periods(number),
        "retired": state.retired[number].entry if number in state.retired else None,
        "evaluations": [event.entry for event in state.log.filter_events(EvaluationEvent) if event.version in versions],
    }


def summarize_withdrawals(withdrawals: WithdrawalLog, version: ModelVersion) -> dict[str, Any]:
    """Return the version's `withdrawn` record ids, and each of the `withdrawals` that covers any of them."""
    withdrawn_ids: set[str] = set()
    summaries = []
    purge_times = _find_purge_times(withdrawals)
    for event in withdrawals.events:
        frame = version.snapshot.frame
        training_ids = withdrawals.match_event(event, version.name, version.snapshot)
        if record_ids := training_ids | withdrawals.match_event(event, version.name, version.index_snapshot):
            withdrawn_ids |= record_ids
            summaries.append(
                {
                    "number": event.number,
                    "at": event.timestamp,
                    "by": event.user,
                    "kind": event.kind,
                    "reason": event.reason,
                    "records": len(record_ids),
                    "fitted_records": len(training_ids.intersection(frame["id"][frame["split"] != "test"])),
                    "last_purge": purge_times.get(event.number),
                }
            )
    return {"withdrawn": sorted(withdrawn_ids), "withdrawals": summaries}


def _find_purge_times(withdrawals: WithdrawalLog) -> dict[int, str]:
    """Return the time of the last purge without errors, by withdrawal number."""
    starts = {event.number: event for event in withdrawals.log.filter_events(PurgeStartEvent)}
    ends = (event for event in withdrawals.log.filter_events(PurgeEndEvent) if not event.error_count)
    return {number: end.timestamp for end in ends for number in starts[end.purge].withdrawals}
