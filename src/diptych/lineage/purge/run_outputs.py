"""Erasing the MLflow artifacts that belong to no version: step outputs and unregistered uploads."""

from collections.abc import Iterator
from functools import partial

from mlflow.entities import LoggedModel

from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.inventory import Inventory
from diptych.lineage.purge.matching import WithdrawalMatch
from diptych.registry.event_log import append_event
from diptych.registry.events import DiscardEvent, UploadEvent
from diptych.registry.model_state import ModelState
from diptych.registry.registration import get_classifier_name
from diptych.tracking.artifact_store import list_file_sizes, open_artifact_repository
from diptych.tracking.client import get_client
from diptych.tracking.pagination import iter_search_results
from diptych.tracking.pipeline_runs import PARENT_TAG, REUSED_TAG, STEP_TAG
from diptych.tracking.step_cache import delete_output, get_output_size


def plan_output_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for each step output that derives from a withdrawn record, or from an unknown dataset."""
    active_run_ids = inventory.active_run_ids
    all_withdrawal_numbers = inventory.matcher.all_withdrawal_numbers
    for run in inventory.step_runs:
        run_id = run.info.run_id
        match = inventory.run_matches[run_id]
        withdrawal_numbers = _select_withdrawals(run.data.tags[STEP_TAG], match, all_withdrawal_numbers)
        if withdrawal_numbers and REUSED_TAG not in run.data.tags:
            with collect_error(inventory.errors, f"run {run_id}"):
                if get_output_size(run):
                    is_deferred = run.data.tags[PARENT_TAG] in active_run_ids
                    yield Erasure("step_output", run_id, withdrawal_numbers, partial(delete_output, run), is_deferred)


def _select_withdrawals(step_name: str, match: WithdrawalMatch | None, all_withdrawal_numbers: set[int]) -> set[int]:
    if step_name in ("validate", "features"):  # Their outputs contain only ids, hashes and encoder pins.
        return set()
    if match is None:
        return all_withdrawal_numbers
    if step_name in ("vocabulary", "classifier", "train"):
        return match.fitted_withdrawals
    return match.tested_withdrawals if step_name == "evaluate" else match.withdrawal_numbers


def plan_upload_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for each unregistered upload, unless its dataset is known to have no withdrawn record."""
    experiment_ids = {run.info.experiment_id for run in inventory.parent_runs}
    for experiment in inventory.experiments:
        if experiment.experiment_id in experiment_ids or experiment.name in inventory.states:
            with collect_error(inventory.errors, f"the uploads of {experiment.name}"):
                uploads = list(iter_search_results(get_client().search_logged_models, [experiment.experiment_id]))
                for name in (experiment.name, get_classifier_name(experiment.name)):
                    yield from _plan_model_uploads(inventory, name, uploads)


def _plan_model_uploads(inventory: Inventory, name: str, uploads: list[LoggedModel]) -> Iterator[Erasure]:
    # The inventory omits unreadable logs. Here one must raise, or all of its uploads would seem unregistered.
    state = ModelState.read(name)
    registered_digests = {event.digest for event in state.versions.values()}
    logged_digests = {event.model_id: event.digest for event in state.log.filter_events(UploadEvent)}
    for upload in uploads:
        if upload.name != name.replace(".", "-") or logged_digests.get(upload.model_id) in registered_digests:
            continue
        # Skip a model of the same name that was logged outside Diptych.
        if upload.model_id not in logged_digests and upload.source_run_id not in inventory.run_matches:
            continue
        match = inventory.run_matches.get(upload.source_run_id)
        withdrawal_numbers = match.withdrawal_numbers if match else inventory.matcher.all_withdrawal_numbers
        if withdrawal_numbers and list_file_sizes(open_artifact_repository(upload.artifact_location)):
            discard = partial(_discard_upload, name, upload, is_logged=upload.model_id in logged_digests)
            is_deferred = bool(inventory.active_run_ids)
            yield Erasure("upload", upload.model_id, withdrawal_numbers, discard, is_deferred)


def _discard_upload(name: str, upload: LoggedModel, *, is_logged: bool) -> None:
    if is_logged:  # A retry would otherwise register the deleted files.
        append_event(name, DiscardEvent(model_id=upload.model_id))
    open_artifact_repository(upload.artifact_location).delete_artifacts()
