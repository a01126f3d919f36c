"""The task of a scheduled append: index the new records, then gate and promote the version."""

import tempfile
from dataclasses import replace
from pathlib import Path

from diptych.errors import InputError
from diptych.execution.locations import check_storage_drivers, get_pod_locations
from diptych.execution.registry_steps import run_gate_and_promote_steps, tag_registration
from diptych.execution.reindexing import resolve_reindex_parent, run_reindex_steps
from diptych.execution.run_guard import ensure_runs_are_closed
from diptych.execution.ui_artifacts import ReportArtifacts, write_input_error
from diptych.registry.datasets import build_data_config
from diptych.tracking.pipeline_runs import PipelineRunContext
from diptych.tracking.step_runs import track_step


def run_append_task(context: PipelineRunContext, data: str, promote: bool, artifacts: ReportArtifacts) -> str:
    """Append `data` to the champion's index. `config.data` overrides the champion's data config.

    Returns:
        The outcome of `run_gate_and_promote_steps`, or "invalid", since Kubeflow would retry after an exception.
    """
    try:
        with track_step(context, "append") as step, tempfile.TemporaryDirectory() as directory:
            check_storage_drivers(get_pod_locations(context.config, data))
            ensure_runs_are_closed(context)
            parent = resolve_reindex_parent(context.name, append=True)
            data_config = build_data_config(parent, context.config.data.model_dump(exclude_defaults=True))
            parent_context = replace(context, config=parent.config.model_copy(update={"data": data_config}))
            summary = run_reindex_steps(parent_context, parent, data, Path(directory), append=True)
            step.log_summary(summary)
            tag_registration(step.parent.info.run_id, summary)
        return run_gate_and_promote_steps(context, summary["version"], None, promote, artifacts)
    except InputError as error:
        write_input_error(artifacts, error)
        return "invalid"
