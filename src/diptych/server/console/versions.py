"""The routes that list the model's versions and its promotion history."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from diptych.errors import IntegrityError
from diptych.promotion.preconditions import list_rollback_targets
from diptych.registry.events import ApprovalEvent, BaseEvent, GateResult, PolicyEvent, RetireEvent, TransitionEvent
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import get_version
from diptych.registry.withdrawals import WithdrawalLog
from diptych.server.authentication import list_available_permissions
from diptych.server.console.estimates import list_metric_estimates
from diptych.server.console.mlflow_links import describe_mlflow_ui
from diptych.server.console.redaction import redact_paths
from diptych.server.console.routing import ModelAccess, create_router
from diptych.server.settings import ServerSettings

_HISTORY_EVENT_TYPES = (TransitionEvent, ApprovalEvent, RetireEvent, PolicyEvent)
_HISTORY_KEYS = ("event", "action", "from", "to", "version", "approvals", "reason", "override")


def build_versions_router(model: ModelAccess, settings: ServerSettings) -> APIRouter:
    """Build the routes /api/log and /api/versions."""
    router = create_router()

    @router.get("/log")
    def get_log_summary() -> dict[str, Any]:
        """Return the heads of the model's log and the withdrawal log, and each version's stage, newest first."""
        state = model.read_state()
        return {
            "name": model.name,
            "head": state.log.head,
            "withdrawals_head": WithdrawalLog.read().log.head,
            "champion": state.champion,
            "versions": [{"version": number, "stage": state.get_stage(number)} for number in reversed(state.versions)],
        }

    @router.get("/versions")
    def list_versions(limit: Annotated[int, Query(ge=1)] = 30) -> dict[str, Any]:
        """List the newest versions and the champion, with their metrics and gate results, and the promotion history."""
        state = model.read_state()
        served_version = model.watcher.version
        numbers = {*sorted(state.versions)[-limit:], *filter(None, (state.champion, served_version))}
        history = [event for event in reversed(state.log.events) if isinstance(event, _HISTORY_EVENT_TYPES)]
        return {
            "name": model.name,
            "version": served_version,
            "version_count": len(state.versions),
            "champion": state.champion,
            "rollback_targets": list_rollback_targets(state)[0],
            "required_approvals": state.approvals.policy.approvals,
            "can_release": "release" in list_available_permissions(settings),
            "mlflow": describe_mlflow_ui(settings),
            "versions": [_summarize_version(state, number) for number in sorted(numbers, reverse=True)],
            "history": list(map(_summarize_event, history)),
        }

    return router


def _summarize_version(state: ModelState, number: int) -> dict[str, Any]:
    approvals = state.approvals.get_status(number)
    overrides = [event for event in state.transitions if event.to_version == number and event.override]
    summary = {
        "version": number,
        "stage": state.get_stage(number),
        **_describe_attribution(state.versions[number]),
        "gate_results": list(map(_summarize_gate_result, state.get_significant_gate_results(number))),
        "overrides": list(map(_summarize_event, overrides)),
        "approvals": {"required": approvals.required, "missing": approvals.missing, "approvers": approvals.approvers},
    }
    try:
        version = get_version(state, number)
        evaluation = version.evaluation
        metadata = version.retrieval_metadata
        indexed_record_count = version.indexed_record_count
    except IntegrityError:
        return {**summary, "damaged": True}
    return {
        **summary,
        "metrics": list_metric_estimates(evaluation, (evaluation.get("headline", ""), "recall_at_1", "recall_at_10")),
        "test_records": evaluation["records"],
        "indexed_records": indexed_record_count,
        "derived_from": metadata.derived_from.version if metadata.derived_from else None,
    }


def _summarize_gate_result(result: GateResult) -> dict[str, Any]:
    return {
        "number": result.number,
        "at": result.timestamp,
        "outcome": result.outcome,
        "champion": result.champion,
        "checks": [{"outcome": check.outcome, "text": redact_paths(check.text)} for check in result.checks],
    }


def _summarize_event(event: BaseEvent) -> dict[str, Any]:
    payload = event.dump_payload()
    return {**_describe_attribution(event), **{key: payload[key] for key in _HISTORY_KEYS if key in payload}}


def _describe_attribution(event: BaseEvent) -> dict[str, str]:
    """A pipeline run writes its entries under a service account, and names the user who started it."""
    requester = event.entry.get("requested_by")
    return {"at": event.timestamp, "by": f"{event.user} for {requester}" if requester else event.user}
