"""The reindex steps: build a full index with a version's weights, or append a segment to its index."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from diptych.data.dataset import Dataset, hash_text
from diptych.data.metadata import format_metadata_value
from diptych.data.pseudonyms import compute_group_keys
from diptych.data.records import MetadataValue, Record
from diptych.errors import InputError
from diptych.registry.datasets import read_dataset_without_withdrawals
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.pseudonym_secret import claim_group_secret
from diptych.registry.registration import register_reindexed_version
from diptych.registry.resolution import get_version, require_retrieval_version, resolve_version_number
from diptych.tracking.pipeline_runs import PipelineRunContext, log_step_result
from diptych.tracking.step_runs import track_step

logger = logging.getLogger(__name__)

_MIN_COLLIDING_IDS = 10

RecordStatus = Literal["added", "changed", "unchanged"]


def resolve_reindex_parent(model: str, *, append: bool) -> ModelVersion:
    """Return the version to reindex. Raises InputError if it is retired.

    With `append`, a bare NAME means the champion's newest append that is still to be promoted, if there is one.
    Otherwise each append would drop the batches since the last promotion.
    """
    state, number = resolve_version_number(model)
    if append and model.removeprefix("models:/") == state.name:
        number = _find_pending_append(state, number)
    parent = require_retrieval_version(get_version(state, number))
    if number in state.retired:
        raise InputError(f"{parent} is retired, so its weights cannot be used again. Reindex another version.")
    return parent


def run_reindex_steps(
    context: PipelineRunContext, parent: ModelVersion, data: Any, directory: Path, *, append: bool
) -> dict[str, Any]:
    """Track the export and register steps, and return what `reindex` returns. The caller closes the parent run.

    Args:
        context: Its `config.data` is used to read `data`.
        parent: The version that provides the weights.
        directory: An empty directory for the index.
        append: Keep the parent's other records. If `data` has nothing new, no run is opened.
    """
    dataset, withdrawn_count = read_dataset_without_withdrawals(parent.name, data, context.config.data)
    if not dataset.records and not (append and withdrawn_count):
        raise InputError("The dataset has no records to index.")
    if any(record.group for record in dataset.records):
        claim_group_secret()
    frame = parent.index_snapshot.frame
    indexed_rows = {
        row.id: row for row in frame[frame["id"].isin([record.id for record in dataset.records])].itertuples()
    }
    statuses = {
        record.id: _compare_record(record, record_hash, indexed_rows.get(record.id))
        for record, record_hash in zip(dataset.records, dataset.record_hashes, strict=True)
    }
    counts = Counter(statuses.values())
    summary = {
        "name": parent.name,
        "version": parent.number,
        "created": False,
        "derived_from": parent.number,
        "appended": append,
        "run_id": None,
        "records": len(frame) + counts["added"] if append else len(dataset.records),
        "added": counts["added"],
        "removed": 0 if append else len(frame) - len(indexed_rows),
        "changed": counts["changed"],
        "unchanged": counts["unchanged"],
        "withdrawn": withdrawn_count,
    }
    if append:
        _check_id_collisions(parent, dataset, indexed_rows)
        new_records = [record for record in dataset.records if statuses[record.id] != "unchanged"]
        if not new_records:
            return summary
        dataset = Dataset(new_records, dataset.kind, dataset.source, dataset.versions, dataset.declares_splits)
        dataset = dataset.with_keyed_digest()
    reusable_ids = {record.id for record in dataset.records} & indexed_rows.keys()
    _export_records(context, parent, dataset, directory, reusable_ids)
    with track_step(context, "register") as step:
        run_id = step.parent.info.run_id
        registration = register_reindexed_version(
            parent,
            run_id=run_id,
            dataset=dataset,
            export=directory,
            config=context.config,
            inherited_records=len(frame) - counts["changed"] if append else None,
        )
        step.log_summary(registration)
    return summary | registration | {"run_id": run_id}


def _export_records(
    context: PipelineRunContext, parent: ModelVersion, dataset: Dataset, directory: Path, reusable_ids: set[str]
) -> None:
    """Index `dataset`. The parent's index is read only if it has some of the records, which are `reusable_ids`."""
    from diptych.training.steps.export import export_index

    model_directory = parent.fetch_model_directory()
    previous = parent.open_index(reusable_ids) if reusable_ids else None
    with track_step(context, "export") as step:
        result = export_index(
            dataset, model_directory, context.config, directory, encoders=parent.encoders_directory, previous=previous
        )
        result.params.update(reindexed_version=parent.number, data_digest=dataset.digest)
        log_step_result(step.run_id, result)


def _find_pending_append(state: ModelState, number: int) -> int:
    """Return the newest append that descends from `number` and is not retired, rolled back or failed, or `number`."""
    former_champions = {transition.to_version for transition in state.transitions if transition.to_version}
    # A rollback also undoes the batches that the champion inherited from unpromoted parents.
    served_numbers = former_champions.union(*map(state.list_parents, former_champions))
    pending_numbers = [number]
    for candidate, event in state.versions.items():
        if event.appended_to not in pending_numbers or candidate in state.retired:
            continue
        gate_results = state.get_gate_results(candidate)
        if candidate in served_numbers or (gate_results and gate_results[-1].outcome == "failed"):
            logger.warning("%s/%s failed the gate or was rolled back, so its batch is excluded.", state.name, candidate)
        else:
            pending_numbers.append(candidate)
    return pending_numbers[-1]


def _compare_record(record: Record, record_hash: str, indexed_row: Any) -> RecordStatus:
    """Compare a record with its row in the parent's snapshot, which is None if the id is new."""
    if indexed_row is None:
        return "added"
    is_unchanged = (
        record_hash == indexed_row.record_sha256
        and _format_metadata(record.metadata) == _format_metadata(indexed_row.metadata)
        and indexed_row.group_key in (compute_group_keys(record.group) if record.group else [None])
    )
    return "unchanged" if is_unchanged else "changed"


def _format_metadata(metadata: dict[str, MetadataValue]) -> dict[str, str]:
    """A column's type is inferred per dataset, so the same cell can be a number in one and text in another."""
    return {column: format_metadata_value(value) for column, value in metadata.items() if value is not None}


def _check_id_collisions(parent: ModelVersion, dataset: Dataset, indexed_rows: dict[str, Any]) -> None:
    """Raise InputError if the ids seem to restart in each batch, so that unrelated records would be replaced."""
    colliding_ids = [
        record.id
        for record in dataset.records
        if (row := indexed_rows.get(record.id))
        and record.images
        and row.image_sha256s  # Otherwise, editing a text-only record would count as a collision.
        and not (record.passages and hash_text(record) == row.text_sha256)
        and {image.sha256 for image in record.images}.isdisjoint(row.image_sha256s)
    ]
    if len(colliding_ids) >= _MIN_COLLIDING_IDS and 2 * len(colliding_ids) > len(indexed_rows):
        raise InputError(
            f"{len(colliding_ids):,} records, such as {colliding_ids[0]!r}, have the id of a record in {parent} but "
            "neither its text nor any of its images, so appending would replace unrelated records. Make the ids unique "
            "across batches, or reindex all of the data without --append."
        )
