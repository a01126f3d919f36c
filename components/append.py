from kfp.dsl import HTML, Markdown, Metrics, Output

from diptych.components.base import component


@component
def append(
    job_id: str,
    name: str,
    settings: str,
    data: str,
    promote: bool,
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
) -> str:
    """Add the new records to the champion's index, then gate and promote. Return the promotion's outcome."""
    from diptych.execution.appending import run_append_task
    from diptych.execution.task import initialize_task
    from diptych.execution.ui_artifacts import ReportArtifacts

    context = initialize_task(job_id, name, settings)
    return run_append_task(context, data, promote, ReportArtifacts(metrics, report, summary))
