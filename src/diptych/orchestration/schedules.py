"""Recurring runs on Kubeflow: one per model and job, identified by the model's name."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kfp
from kfp_server_api import V2beta1RecurringRun

from diptych import __version__
from diptych.config import Config
from diptych.config.cluster import ClusterConfig
from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.errors import InputError
from diptych.orchestration.cluster import prepare_run_request
from diptych.orchestration.cron import compute_next_times, convert_to_kubeflow_cron
from diptych.orchestration.kfp_client import connect_to_kubeflow
from diptych.orchestration.naming import resolve_model_name
from diptych.pipelines.appending import build_append_pipeline
from diptych.pipelines.retraining import build_pipeline
from diptych.utils.files import hash_file

# Job -> description prefix that identifies Diptych's recurring runs. The original crontab expression follows it.
_DESCRIPTION_PREFIXES = {"retrain": "Diptych retraining, crontab: ", "append": "Diptych index append, crontab: "}
_PIPELINE_BUILDERS = {"retrain": build_pipeline, "append": build_append_pipeline}
# The fields of a recurring run that its creator sets.
_DEFINITION_FIELDS = (
    *("display_name", "description", "experiment_id", "pipeline_spec", "pipeline_version_reference"),
    *("runtime_config", "service_account", "trigger", "max_concurrency", "no_catchup"),
)
_PAGE_SIZE = 100


def schedule(
    action: str,
    data: str | None = None,
    *,
    name: str | None = None,
    cron: str | None = None,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
    promote: bool = False,
    job: str = "retrain",
) -> dict[str, Any]:
    """Manage recurring runs on Kubeflow. The arguments shared with `diptych.submit` have the same meaning.

    Args:
        action: "create", which requires `data` and `cron` and replaces the model's existing schedule; "pause",
            "resume" or "remove", which require `name`; or "list".
        cron: A five-field crontab expression, in UTC.
        job: "retrain" runs the pipeline. "append" adds the new records of `data` to the index, as `diptych.reindex`
            does with `append=True`. A model can have one schedule of each.

    Returns:
        The schedule's description. For "list", `schedules` holds one per schedule.
    """
    resolved_config = resolve_config(preset, config, overrides)
    cluster = resolved_config.cluster
    if job not in _PIPELINE_BUILDERS:
        raise InputError(f"job={job!r} is not supported. Use retrain or append.")
    if action == "create" and data and cron:
        return _create_schedule(data, resolve_model_name(name, data), job, cron, resolved_config, promote)
    if action == "list":
        with connect_to_kubeflow(cluster) as client:
            return {"schedules": [_summarize_schedule(run) for run in _iter_recurring_runs(client, cluster)]}
    if action in ("pause", "resume", "remove") and name:
        return _update_schedule(action, name, job, cluster)
    raise InputError(
        f"action={action!r} is unknown or lacks an argument. "
        "Use create with data and cron; pause, resume or remove with name; or list."
    )


def _create_schedule(data: str, name: str, job: str, cron: str, config: Config, promote: bool) -> dict[str, Any]:
    cluster = config.cluster
    cron_expression = convert_to_kubeflow_cron(cron)
    with (
        prepare_run_request(data, name, config, promote, _PIPELINE_BUILDERS[job]) as request,
        connect_to_kubeflow(cluster, check_version=True) as client,
    ):
        old_runs = _find_recurring_runs(client, cluster, name, job)
        pipeline_id, version_id = _upload_pipeline(client, cluster, job, request.pop("pipeline_package_path"))
        new_run = client.create_recurring_run(
            client.create_experiment(name, namespace=cluster.namespace).experiment_id,
            name,
            description=_DESCRIPTION_PREFIXES[job] + cron,
            cron_expression=cron_expression,
            no_catchup=True,
            max_concurrency=1,
            enabled=False,
            pipeline_id=pipeline_id,
            version_id=version_id,
            **request,
        )
        # A paused schedule stays paused when its config changes.
        enable = not old_runs or any(map(_is_enabled, old_runs))
        return {**_replace_recurring_runs(client, old_runs, new_run, enable=enable), "updated": bool(old_runs)}


def _update_schedule(action: str, name: str, job: str, cluster: ClusterConfig) -> dict[str, Any]:
    with connect_to_kubeflow(cluster) as client:
        runs = _find_recurring_runs(client, cluster, name, job)
        if not runs:
            raise InputError(f"There is no schedule for {name!r} with job={job}. `diptych schedule list` lists them.")
        if action == "remove":
            _delete_recurring_runs(client, runs)
            return {**_summarize_schedule(runs[0]), "state": "removed", "next": []}
        if action == "pause":
            for run in runs:
                client.disable_recurring_run(run.recurring_run_id)
            return _summarize_schedule(client.get_recurring_run(runs[0].recurring_run_id))
        if enabled_run := next(filter(_is_enabled, runs), None):
            return _summarize_schedule(enabled_run)
        # Enabling it would start the latest missed run at once, even with `no_catchup`. A copy has missed none.
        old_run = client.get_recurring_run(runs[0].recurring_run_id)
        definition = V2beta1RecurringRun(mode="DISABLE", **{key: getattr(old_run, key) for key in _DEFINITION_FIELDS})
        new_run = client._recurring_run_api.recurring_run_service_create_recurring_run(definition)
        return _replace_recurring_runs(client, runs, new_run, enable=True)


def _upload_pipeline(client: kfp.Client, cluster: ClusterConfig, job: str, package_path: str) -> tuple[str, str]:
    """Return the ids of a pipeline version with this content, which is uploaded unless it exists.

    A recurring run cannot carry its own spec: with a server plugin enabled, it would never start a run.
    """
    pipeline_name = f"diptych-{job}"
    version_name = f"{pipeline_name}-{__version__.replace('.', '-')}-{hash_file(Path(package_path))[:12]}"
    namespace = _get_namespace(client, cluster)
    pipelines = client.list_pipelines(filter=_build_name_filter(pipeline_name), namespace=namespace).pipelines
    pipeline = pipelines[0] if pipelines else client.upload_pipeline(package_path, pipeline_name, namespace=namespace)
    pipeline_id = pipeline.pipeline_id
    versions = client.list_pipeline_versions(pipeline_id, filter=_build_name_filter(version_name)).pipeline_versions
    version = versions[0] if versions else client.upload_pipeline_version(package_path, version_name, pipeline_id)
    return pipeline_id, version.pipeline_version_id


def _build_name_filter(name: str) -> str:
    return json.dumps({"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]})


def _replace_recurring_runs(client: kfp.Client, old_runs: list[Any], new_run: Any, *, enable: bool) -> dict[str, Any]:
    """KFP cannot edit a recurring run. The new one is enabled after the old are deleted, so only one can trigger."""
    _delete_recurring_runs(client, old_runs)
    if enable:
        client.enable_recurring_run(new_run.recurring_run_id)
    return _summarize_schedule(client.get_recurring_run(new_run.recurring_run_id))


def _delete_recurring_runs(client: kfp.Client, runs: list[Any]) -> None:
    for run in runs:
        # `kfp.Client.delete_recurring_run` has no such option, and also deletes the runs that are in progress.
        client._recurring_run_api.recurring_run_service_delete_recurring_run(
            run.recurring_run_id, propagation_policy="ORPHAN"
        )


def _find_recurring_runs(client: kfp.Client, cluster: ClusterConfig, name: str, job: str) -> list[Any]:
    return [run for run in _iter_recurring_runs(client, cluster) if run.display_name == name and _get_job(run) == job]


def _get_namespace(client: kfp.Client, cluster: ClusterConfig) -> str | None:
    return cluster.namespace or client.get_user_namespace() or None


def _get_job(recurring_run: Any) -> str | None:
    """Return the job of a recurring run, or None if Diptych did not create it."""
    description = recurring_run.description or ""
    return next((job for job, prefix in _DESCRIPTION_PREFIXES.items() if description.startswith(prefix)), None)


def _is_enabled(recurring_run: Any) -> bool:
    return recurring_run.status == "ENABLED"


def _iter_recurring_runs(client: kfp.Client, cluster: ClusterConfig) -> Iterator[Any]:
    """Yield the namespace's recurring runs that Diptych created."""
    namespace = _get_namespace(client, cluster)
    page_token = ""
    while True:
        page = client.list_recurring_runs(page_token, _PAGE_SIZE, namespace=namespace)
        yield from filter(_get_job, page.recurring_runs or ())
        page_token = page.next_page_token
        if not page_token:
            return


def _summarize_schedule(recurring_run: Any) -> dict[str, Any]:
    job = str(_get_job(recurring_run))
    cron = recurring_run.description.removeprefix(_DESCRIPTION_PREFIXES[job])
    is_enabled = _is_enabled(recurring_run)
    parameters = recurring_run.runtime_config.parameters
    return {
        "name": recurring_run.display_name,
        "job": job,
        "id": recurring_run.recurring_run_id,
        "cron": cron,
        "data": parameters["data"],
        "promote": parameters["promote"],
        "state": "active" if is_enabled else "paused",
        "next": compute_next_times(cron) if is_enabled else [],
    }
