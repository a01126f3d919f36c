"""The descriptions, tags, params and metrics that MLflow's pages show for a version.

They are for display only: no decision reads them, and a failure to write them is a warning.
"""

import html
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowException
from mlflow.entities import LoggedModelOutput, Metric

from diptych.registry.events import UploadEvent
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.tracking.client import get_client
from diptych.tracking.pagination import iter_search_results

logger = logging.getLogger(__name__)

_STATUS_TAGS = ("status", "override", "approved_by")
_MAX_DESCRIPTION_LENGTH = 5000
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_\[\]#|~!]")


def sync_status_tags(name: str) -> None:
    """Update the status tags of every version of the model `name` to match its log."""
    client = get_client()
    with _warn_on_failure(name):
        synced_head = None
        # A concurrent writer's newer tags may have been overwritten, so repeat until the log is unchanged.
        while (state := ModelState.read(name)).log.head != synced_head:
            synced_head = state.log.head
            for entity in iter_search_results(client.search_model_versions, f"name = '{name}'"):
                if int(entity.version) not in state.versions:
                    continue
                tags = _build_status_tags(state, int(entity.version))
                for key in _STATUS_TAGS:
                    if key in tags and tags[key] != entity.tags.get(key):
                        client.set_model_version_tag(name, entity.version, key, tags[key])
                    elif key not in tags and key in entity.tags:
                        client.delete_model_version_tag(name, entity.version, key)


def annotate_version(state: ModelState, version: ModelVersion) -> None:
    """Link a version's logged model to its params, metrics and run, and describe it, unless it has a description."""
    client = get_client()
    upload = next(event for event in state.log.filter_events(UploadEvent) if event.digest == version.digest)
    with _warn_on_failure(version.name):
        if client.get_model_version(version.name, str(version.number)).description:
            return
        client.update_model_version(version.name, str(version.number), _build_description(version))
        client.log_model_params(upload.model_id, _select_params(version))
        # Without this tag, the logged model's page says "Not registered".
        registrations = json.dumps([{"name": version.name, "version": version.number}])
        client.set_logged_model_tags(
            upload.model_id, {"mlflow.modelVersions": registrations, "mlflow.user": upload.user}
        )
        client.log_outputs(upload.run_id, [LoggedModelOutput(upload.model_id, step=0)])
        _link_metrics(version, upload.model_id)
    sync_status_tags(version.name)


@contextmanager
def _warn_on_failure(name: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        logger.warning("MLflow's pages of %s were not updated. %s", name, error)


def _build_status_tags(state: ModelState, number: int) -> dict[str, str]:
    if state.versions[number].kind == "classifier":
        return {"status": "retired"} if number in state.retired else {}
    tags: dict[str, str] = {"status": state.get_stage(number)}
    if state.was_overridden(number):
        tags["override"] = "promoted by override"
    if approvers := state.get_approvers(number):
        tags["approved_by"] = ", ".join(approvers)
    return tags


def _build_description(version: ModelVersion) -> str:
    if version.metadata.kind == "classifier":
        return "An image classifier, which is a component of a retrieval model and is not promoted by itself."
    metadata = version.retrieval_metadata
    sentences = []
    if parent := metadata.derived_from:
        sentences.append(f"Reindex of version {parent.version} with {version.indexed_record_count:,} records.")
    if metric := version.evaluation.get("headline"):
        test_count = metadata.data.splits["test"]
        sentences.append(f"{metric} {version.served_metrics[metric]:.3f} on {test_count:,} test records.")
    sentences.append(f"{metadata.kind.capitalize()} model, trained on {metadata.data.splits['train']:,} records.")
    paragraphs = [" ".join(sentences)]
    paragraphs += [f"{title}: {text}" for title, text in version.config.model_card.list_entries()]
    markdown = _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", "\n\n".join(paragraphs))
    return html.escape(markdown, quote=False)[:_MAX_DESCRIPTION_LENGTH]


def _select_params(version: ModelVersion) -> dict[str, str]:
    """Return the params of the step that fitted the weights, and the version's identity."""
    steps = version.metadata.steps
    step = steps.get("train") or steps["classifier"]
    return {**step.params, "version": str(version.number), "kind": version.metadata.kind}


def _link_metrics(version: ModelVersion, model_id: str) -> None:
    """Log the final metrics again with `model_id`. Identical values and timestamps leave the run unchanged."""
    client = get_client()
    steps = version.metadata.steps
    step = steps.get("evaluate") or steps["classifier"]
    keys = set(step.metrics)
    if "evaluate" in steps:
        keys &= {prefix + name for name in version.served_metrics for prefix in ("", "reranked_")}
    metrics = []
    for key in sorted(keys):
        history = client.get_metric_history(step.source_run_id, key)
        for metric in sorted(history, key=lambda metric: (metric.step, metric.timestamp))[-1:]:
            metrics.append(Metric(key, metric.value, metric.timestamp, metric.step, model_id=model_id))
    # The run of a reindexed version's weights may have been deleted, and then accepts no metrics.
    if metrics and client.get_run(step.source_run_id).info.lifecycle_stage == "active":
        client.log_batch(step.source_run_id, metrics)
