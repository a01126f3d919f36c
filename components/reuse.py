from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Output

from diptych.components.base import component


@component
def reuse(
    job_id: str,
    name: str,
    settings: str,
    promote: bool,
    dataset: Input[Dataset],
    validation: Input[Artifact],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
) -> str:
    """Restore every step's output on a CPU, then register, gate and promote. Return the promotion's outcome."""
    from diptych.execution.registry_steps import run_reuse_task
    from diptych.execution.task import initialize_task
    from diptych.execution.ui_artifacts import ReportArtifacts

    context = initialize_task(job_id, name, settings)
    return run_reuse_task(context, dataset, validation, promote, ReportArtifacts(metrics, report, summary))
