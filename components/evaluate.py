from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from diptych.components.base import component


@component
def evaluate(
    job_id: str,
    name: str,
    settings: str,
    use_cache: bool,
    dataset: Input[Dataset],
    model: Input[Model],
    export: Input[Artifact],
    output: Output[Artifact],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
) -> None:
    """Evaluate the model and the untrained baseline on the test split."""
    from diptych.execution.executor import run_cached_step
    from diptych.execution.task import initialize_task
    from diptych.execution.ui_artifacts import ReportArtifacts, write_evaluation_artifacts

    context = initialize_task(job_id, name, settings)
    run_cached_step(
        context, "evaluate", dataset=dataset, model=model, export=export, output=output, use_cache=use_cache
    )
    write_evaluation_artifacts(ReportArtifacts(metrics, report, summary), output)
