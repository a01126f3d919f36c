from kfp.dsl import Markdown, Output, PipelineTaskFinalStatus

from diptych.components.base import component


@component
def close(
    job_id: str,
    name: str,
    settings: str,
    last_step: str,
    promote: bool,
    status: PipelineTaskFinalStatus,
    outcome: Output[Markdown],
) -> None:
    """Close the parent MLflow run, delete staged records, and report the outcome."""
    from diptych.execution.exit_handler import run_exit_handler
    from diptych.execution.task import initialize_task

    # `status` is unused, but KFP's local orchestrator identifies an exit handler by it.
    context = initialize_task(job_id, name, settings)
    run_exit_handler(context, "promote" if promote else last_step, outcome)
