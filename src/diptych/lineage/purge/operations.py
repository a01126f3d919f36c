"""The public functions `withdrawals` and `purge`: reporting the outstanding erasures, and executing them."""

from dataclasses import dataclass, field

from filelock import FileLock

from diptych.lineage.purge.archives import plan_archive_erasures
from diptych.lineage.purge.caches import plan_cache_erasures
from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.feedback import plan_feedback_erasures
from diptych.lineage.purge.home_files import plan_copy_erasures, plan_run_directory_erasures
from diptych.lineage.purge.inventory import Inventory
from diptych.lineage.purge.run_outputs import plan_output_erasures, plan_upload_erasures
from diptych.lineage.purge.version_files import plan_version_erasures
from diptych.lineage.results import PurgeResult, PurgeTarget, WithdrawalsResult, WithdrawalStatus
from diptych.registry.event_log import append_event
from diptych.registry.events import WITHDRAWAL_LOG, PurgeEndEvent, PurgeStartEvent, WithdrawEvent
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.run_locks import close_abandoned_runs
from diptych.utils.paths import get_home_directory

_NOT_RECALLABLE = (
    "Downloaded copies of a version, the output of `embed`, exported feedback, and past search results.",
    "Other machines' homes and caches: run `diptych purge` on each. A running server's memory: restart it.",
    "Backups, earlier object versions in a bucket with versioning, and freed disk blocks.",
    "Kubeflow's pipeline root, which has each cluster run's step outputs. Earlier releases also stored records there.",
    "The source dataset. Diptych never writes to it.",
    "The records' ids, labels, metadata, hashes and keyed group hashes, which stay in the snapshots.",
)


@dataclass
class _Plan:
    events: list[WithdrawEvent]
    erasures: list[Erasure] = field(default_factory=list)
    versions_to_retire: dict[str, set[int]] = field(default_factory=dict)
    """For each NAME/VERSION, the numbers of the withdrawals whose records it was fitted on."""
    active_runs: dict[str, set[int]] = field(default_factory=dict)
    """The pipeline runs in progress, each with the numbers of the withdrawals whose records it has read."""
    errors: list[str] = field(default_factory=list)


def withdrawals() -> WithdrawalsResult:
    """List each withdrawal with what is outstanding: versions to retire, and data to purge. Nothing is changed."""
    return _summarize_plan(_build_plan())


def purge() -> PurgeResult:
    """Erase the data of withdrawn records from every store that this machine can access, and log the erasures.

    Weights are erased only from retired versions. The call is idempotent, and finishes an interrupted purge.

    Returns:
        What `withdrawals` returns afterwards, and in `purged` the store and target of each erasure. `complete` is
        False while a version is to be retired, a run is in progress or `errors` names a store that failed.
    """
    get_home_directory().mkdir(parents=True, exist_ok=True)
    with FileLock(get_home_directory() / "purge.lock"):
        close_abandoned_runs()
        plan = _build_plan()
        erasures = [erasure for erasure in plan.erasures if not erasure.is_deferred]
        if not erasures:
            return {"purged": [], **_summarize_plan(plan)}
        targets: dict[str, list[str]] = {}
        for erasure in erasures:
            targets.setdefault(erasure.store, []).append(erasure.target)
        # Write-ahead logging: `verify` must never find an erasure that the log lacks.
        withdrawal_numbers = [event.number for event in plan.events]
        start_event = append_event(WITHDRAWAL_LOG, PurgeStartEvent(withdrawals=withdrawal_numbers, targets=targets))
        errors: list[str] = []
        purged = []
        for erasure in erasures:
            with collect_error(errors, f"{erasure.store} {erasure.target}"):
                erasure.execute()
                purged.append(_summarize_erasure(erasure))
        append_event(WITHDRAWAL_LOG, PurgeEndEvent(purge=start_event.number, error_count=len(errors)))
        # Scan the stores again, so that a deletion that silently failed is reported as outstanding.
        remaining_plan = _build_plan()
        remaining_plan.errors = errors + remaining_plan.errors
        return {"purged": purged, **_summarize_plan(remaining_plan)}


def _build_plan() -> _Plan:
    withdrawal_log = WithdrawalLog.read()
    plan = _Plan(withdrawal_log.events)
    if not plan.events:
        return plan
    inventory = Inventory(withdrawal_log, plan.errors)
    plan.erasures += plan_version_erasures(inventory)
    outstanding_versions = {erasure.target: erasure.withdrawal_numbers for erasure in plan.erasures}
    plan.erasures += plan_copy_erasures(inventory, outstanding_versions)
    plan.erasures += plan_output_erasures(inventory)
    plan.erasures += plan_upload_erasures(inventory)
    plan.erasures += plan_run_directory_erasures(inventory)
    plan.erasures += plan_cache_erasures(inventory)
    plan.erasures += plan_archive_erasures(inventory)
    plan.erasures += plan_feedback_erasures(inventory)
    for stored_version in inventory.versions:
        fitted_withdrawals = stored_version.training_match.fitted_withdrawals
        # A classifier that has parents is retired together with them.
        if fitted_withdrawals and not (stored_version.is_retired or stored_version.parents):
            plan.versions_to_retire[str(stored_version.version)] = fitted_withdrawals
    for run_id in inventory.active_run_ids:
        match = inventory.run_matches.get(run_id)
        plan.active_runs[run_id] = match.withdrawal_numbers if match else set()
    return plan


def _summarize_plan(plan: _Plan) -> WithdrawalsResult:
    summaries = [_summarize_withdrawal(event, plan) for event in plan.events]
    return {
        "complete": all(summary["complete"] for summary in summaries),
        "withdrawals": summaries,
        "versions_to_retire": list(plan.versions_to_retire),
        "data_to_purge": list(map(_summarize_erasure, plan.erasures)),
        "runs_in_progress": list(plan.active_runs),
        "errors": plan.errors,
        "not_recallable": list(_NOT_RECALLABLE),
    }


def _summarize_withdrawal(event: WithdrawEvent, plan: _Plan) -> WithdrawalStatus:
    number = event.number
    versions = [version for version, numbers in plan.versions_to_retire.items() if number in numbers]
    targets = [_summarize_erasure(erasure) for erasure in plan.erasures if number in erasure.withdrawal_numbers]
    is_in_use = any(number in numbers for numbers in plan.active_runs.values())
    return {
        "number": number,
        "at": event.timestamp,
        "by": event.user,
        "reason": event.reason,
        "kind": event.kind,
        "record": event.record,
        "complete": not (versions or targets or is_in_use or plan.errors),
        "versions_to_retire": versions,
        "data_to_purge": targets,
    }


def _summarize_erasure(erasure: Erasure) -> PurgeTarget:
    return {"store": erasure.store, "target": erasure.target}
