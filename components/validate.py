from kfp.dsl import HTML, Artifact, Dataset, Markdown, Metrics, Output

from diptych.components.base import component


@component
def validate(
    job_id: str,
    name: str,
    settings: str,
    data: str,
    on_cluster: bool,
    dataset: Output[Dataset],
    validation: Output[Artifact],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
) -> str:
    """Read, hash, split and check every record, and return "changed", "unchanged" or "invalid"."""
    from diptych.execution.task import initialize_task
    from diptych.execution.ui_artifacts import ReportArtifacts
    from diptych.execution.validation import run_validate_step

    context = initialize_task(job_id, name, settings)
    artifacts = ReportArtifacts(metrics, report, summary)
    return run_validate_step(context, data, dataset, validation, artifacts, on_cluster=on_cluster)
