from kfp.dsl import HTML, Dataset, Input, Markdown, Metrics, Output

from diptych.components.base import component


@component
def gate(
    job_id: str,
    name: str,
    settings: str,
    version: int,
    promote: bool,
    dataset: Input[Dataset],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
) -> str:
    """Compare the version with the champion, promote it if requested, and return the promotion's outcome."""
    from diptych.execution.registry_steps import run_gate_and_promote_steps
    from diptych.execution.task import initialize_task
    from diptych.execution.ui_artifacts import ReportArtifacts

    context = initialize_task(job_id, name, settings)
    artifacts = ReportArtifacts(metrics, report, summary)
    return run_gate_and_promote_steps(context, int(version), dataset, promote, artifacts)
