"""The routes that list and start pipeline runs, and list schedules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request

from diptych.config.base import Section
from diptych.errors import DiptychError
from diptych.orchestration.run_listing import list_runs
from diptych.server.authentication import require_permission
from diptych.server.console.mlflow_links import describe_mlflow_ui
from diptych.server.console.redaction import redact_paths
from diptych.server.console.routing import ModelAccess, create_router
from diptych.server.console.run_launcher import RunLauncher, RunTarget
from diptych.server.settings import ServerSettings
from diptych.tracking.client import check_reachable, strip_credentials

_RECENT_RUN_COUNT = 10


class RunRequest(Section):
    dataset: str
    """A NAME from the server's `--dataset NAME=DATA` options."""
    preset: str = "default"
    place: RunTarget = "local"
    """Where the pipeline runs."""
    promote: bool = False
    """Promote the new version if it passes the gate."""


def build_runs_router(model: ModelAccess, launcher: RunLauncher, settings: ServerSettings) -> APIRouter:
    """Build the routes /api/runs and /api/schedules."""
    router = create_router()
    dataset_names = {_normalize_source(source): name for name, source in settings.datasets.items()}

    def get_dataset_name(source: str) -> str | None:
        return dataset_names.get(_normalize_source(source))

    def summarize_run(run: Mapping[str, Any]) -> dict[str, Any]:
        summary = redact_paths(dict(run))
        if run["dataset"]:
            del summary["dataset"]["source"]
            summary["dataset"]["name"] = get_dataset_name(run["dataset"]["source"])
        return summary

    def summarize_schedule(schedule: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **{key: schedule[key] for key in ("job", "cron", "promote", "state")},
            "dataset": get_dataset_name(schedule["data"]),
            "next": next(iter(schedule["next"]), None),
        }

    @router.get("/runs")
    def list_recent_runs() -> dict[str, Any]:
        """List recent runs with their results and steps, and the options for a new run."""
        check_reachable()
        return {
            "datasets": list(settings.datasets),
            "targets": launcher.targets,
            "mlflow": describe_mlflow_ui(settings),
            # Read before the runs, so that a launch that has ended is never listed with an older state of its run.
            "launch": launcher.get_status(),
            "runs": list(map(summarize_run, list_runs(model.name, _RECENT_RUN_COUNT))),
        }

    @router.post("/runs", status_code=202)
    def start_run(run: RunRequest, request: Request) -> dict[str, Any]:
        """Start a run of the served model. Needs an operator's token."""
        session = require_permission(request.headers, settings, "train")
        launcher.start(run.dataset, run.preset, run.place, run.promote, requester=session.user)
        return {"name": model.name, "version": model.watcher.version, "launch": launcher.get_status()}

    @router.get("/schedules")
    def list_schedules() -> dict[str, Any]:
        """List the model's recurring runs on Kubeflow, each with the time of its next run."""
        if "kubeflow" not in launcher.targets:
            return {"has_endpoint": False, "schedules": []}
        # Imported here, because KFP takes seconds to load.
        from diptych.orchestration.schedules import schedule

        try:
            schedules = schedule("list", config=settings.config_file)["schedules"]
        except DiptychError as error:
            raise HTTPException(503, redact_paths(str(error))) from error
        model_schedules = [entry for entry in schedules if entry["name"] == model.name]
        return {"has_endpoint": True, "schedules": list(map(summarize_schedule, model_schedules))}

    return router


def _normalize_source(source: str) -> str:
    return strip_credentials(source).rstrip("/") if "://" in source else str(Path(source).expanduser().resolve())
